//! Futures that are polled by hand, and only when woken, so that a lost wake-up fails a test.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
};

use rateweir::{Denied, Reason};

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

pub type Outcome = Result<(), Reason>;

pub struct Task<'a> {
    future: Pin<Box<dyn Future<Output = Outcome> + Send + 'a>>,
    woken: Arc<Flag>,
    pub outcome: Option<Outcome>,
    pub polls: usize,
}

pub fn start<'a, T>(future: impl Future<Output = Result<T, Denied>> + Send + 'a) -> Task<'a> {
    let future = Box::pin(async { future.await.map(drop).map_err(|denied| denied.reason()) });
    let mut task = Task { future, woken: Arc::new(Flag(true.into())), outcome: None, polls: 0 };
    task.run();
    task
}

impl Task<'_> {
    pub fn is_woken(&self) -> bool {
        self.woken.0.load(SeqCst)
    }

    /// Polls if woken, with a new waker each time.
    pub fn run(&mut self) -> Option<Outcome> {
        while self.outcome.is_none() && self.is_woken() {
            self.woken = Arc::new(Flag(false.into()));
            self.polls += 1;
            if let Poll::Ready(outcome) = self
                .future
                .as_mut()
                .poll(&mut Context::from_waker(&Waker::from(self.woken.clone())))
            {
                self.outcome = Some(outcome);
            }
        }
        self.outcome
    }
}

/// Runs until nothing is woken, last task first, and returns which have passed.
pub fn passed(tasks: &mut [Task<'_>]) -> Vec<usize> {
    while tasks.iter().any(|task| task.outcome.is_none() && task.is_woken()) {
        tasks.iter_mut().rev().for_each(|task| _ = task.run());
    }
    (0..tasks.len()).filter(|&index| tasks[index].outcome == Some(Ok(()))).collect()
}
