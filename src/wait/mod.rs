//! Waiting for tokens: one state machine, driven by a thread or by a task.

#[cfg(feature = "tokio")]
mod future;
mod waiter;

use std::{
    sync::Arc,
    task::{Wake, Waker},
    thread::{self, Thread},
    time::Duration,
};

#[cfg(feature = "tokio")]
pub use self::future::{Acquire, asleep};
use self::waiter::{Step, Waiter};
use crate::{
    decision::{Denied, Granted},
    limit::{Grants, Group, Limit, Part},
};

/// Parks this thread until the group passes or cannot.
pub fn blocking(group: Group<'_, '_>, timeout: Option<Duration>) -> Result<Grants, Denied> {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut waiter = Waiter::new(group, timeout);
    loop {
        match waiter.step(&waker) {
            Step::Break(verdict) => return verdict,
            Step::Continue(alarm) => match alarm.and_then(|alarm| alarm.set(&waker)) {
                Some(nap) => thread::park_timeout(nap),
                None => thread::park(),
            },
        }
    }
}

#[cold]
pub fn blocking_on(
    limit: &dyn Limit,
    cost: u64,
    timeout: Option<Duration>,
) -> Result<Granted, Denied> {
    blocking(Group::of(&mut [Part::new(limit, cost)]), timeout).map(|mut grants| grants.remove(0))
}
