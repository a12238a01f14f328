//! Waiting in a task, on tokio's timer.

use std::{
    fmt,
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::time::{Sleep, sleep};

use super::waiter::{Step, Waiter};
use crate::{
    decision::{Denied, Granted, Verdict},
    limit::{Grants, Group, Limit, Manner, Part},
};

/// Sleeps until the group passes or cannot.
pub async fn asleep(group: Group<'_, '_>, timeout: Option<Duration>) -> Result<Grants, Denied> {
    let mut waiter = Waiter::new(group, timeout);
    let mut timer = pin!(None::<Sleep>);
    poll_fn(|cx| {
        let alarm = match waiter.step(cx.waker()) {
            Step::Break(verdict) => return Poll::Ready(verdict),
            Step::Continue(alarm) => alarm,
        };
        timer.set(alarm.and_then(|alarm| alarm.set(cx.waker())).map(sleep));
        if timer.as_mut().as_pin_mut().is_some_and(|timer| timer.poll(cx).is_ready()) {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    })
    .await
}

type Waiting<'a> = Pin<Box<dyn Future<Output = Result<Granted, Denied>> + Send + 'a>>;

/// The future of [`acquire`](crate::RateLimiter::acquire) and
/// [`acquire_timeout`](crate::RateLimiter::acquire_timeout). It is `Send`, and allocates only if it
/// has to wait.
#[must_use = "futures do nothing unless awaited"]
pub struct Acquire<'a> {
    limit: &'a dyn Limit,
    cost: u64,
    timeout: Option<Duration>,
    waiting: Option<Waiting<'a>>,
}

impl<'a> Acquire<'a> {
    #[inline]
    pub(crate) fn new(limit: &'a dyn Limit, cost: u64, timeout: Option<Duration>) -> Self {
        Self { limit, cost, timeout, waiting: None }
    }
}

#[cold]
fn start_waiting(limit: &dyn Limit, cost: u64, timeout: Option<Duration>) -> Waiting<'_> {
    Box::pin(async move {
        asleep(Group::of(&mut [Part::new(limit, cost)]), timeout)
            .await
            .map(|mut grants| grants.remove(0))
    })
}

impl Future for Acquire<'_> {
    type Output = Result<Granted, Denied>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { limit, cost, timeout, waiting } = &mut *self;
        let at_once = waiting.is_none().then(|| Verdict::of(limit.take(*cost, Manner::InTurn)));
        let verdict = match at_once.filter(|verdict| verdict.passed) {
            Some(granted) => granted,
            None => Verdict::of(ready!(
                waiting
                    .get_or_insert_with(|| start_waiting(*limit, *cost, *timeout))
                    .as_mut()
                    .poll(cx)
            )),
        };
        Poll::Ready(verdict.result())
    }
}

impl fmt::Debug for Acquire<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acquire")
            .field("cost", &self.cost)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
