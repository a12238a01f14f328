//! Several limits that pass together or not at all.

use std::{array, fmt, time::Duration};

use crate::{
    decision::{Denied, Granted},
    limit::{Grants, Group, Manner, Part},
    rate_limiter::RateLimiter,
    wait,
};

/// One request against several limits, each with its own cost: all are charged, or none.
///
/// The limits may be of any algorithm, direct or [keys](crate::Key). A refusal charges none of them,
/// even for a moment, and [`Denied::index`] says which one refused. A grant is one [`Granted`] for
/// each limit, in order. Make a `Joint` for each request: up to four limits allocate nothing.
///
/// ```
/// use rateweir::{Joint, Quota, RateLimiter, TokenBucket};
///
/// let requests = TokenBucket::new(Quota::per_hour(500));
/// let tokens = TokenBucket::new(Quota::per_day(2_000));
///
/// let call = Joint::new([(&requests, 1), (&tokens, 1_500)]);
/// let granted = call.try_acquire()?;
/// assert_eq!(call.try_acquire().unwrap_err().index(), 1);
/// assert_eq!(requests.available(), 499);
///
/// call.settle(granted, [1, 400]);
/// assert_eq!(tokens.available(), 1_600);
/// # Ok::<(), rateweir::Denied>(())
/// ```
///
/// # Waiting
///
/// A waiter holds its place in line on every limit, and overlapping sets cannot deadlock. Name keys
/// from the caller's own to the most shared: a waiter lines up on a key only once those before it
/// would pass, and on direct limits once all its keys would. So one throttled user does not hold up
/// the rest. A timeout runs on the first limit's clock.
#[derive(Clone, Copy)]
pub struct Joint<'a, const N: usize> {
    parts: [(&'a dyn RateLimiter, u64); N],
}

impl<'a, const N: usize> Joint<'a, N> {
    /// Pairs each limit with its cost. A limit that is named twice must fit the sum.
    pub fn new(parts: [(&'a dyn RateLimiter, u64); N]) -> Self {
        Self { parts }
    }

    /// As [`RateLimiter::try_acquire`], on all the limits at one instant.
    ///
    /// # Errors
    ///
    /// The refusal with the longest wait.
    pub fn try_acquire(&self) -> Result<[Granted; N], Denied> {
        self.take(Manner::Try)
    }

    /// As [`RateLimiter::peek`], on all the limits at one instant.
    ///
    /// # Errors
    ///
    /// The refusal with the longest wait.
    pub fn peek(&self) -> Result<[Granted; N], Denied> {
        self.take(Manner::Peek)
    }

    /// As [`RateLimiter::acquire`].
    ///
    /// # Errors
    ///
    /// At once, if a cost can never fit or a queue is full.
    #[cfg(feature = "tokio")]
    pub async fn acquire(self) -> Result<[Granted; N], Denied> {
        self.asleep(None).await
    }

    /// As [`RateLimiter::acquire_timeout`].
    ///
    /// # Errors
    ///
    /// As [`acquire`](Self::acquire), or when the wait is longer than `timeout`.
    #[cfg(feature = "tokio")]
    pub async fn acquire_timeout(self, timeout: Duration) -> Result<[Granted; N], Denied> {
        self.asleep(Some(timeout)).await
    }

    /// As [`RateLimiter::acquire_blocking`].
    ///
    /// # Errors
    ///
    /// At once, if a cost can never fit or a queue is full.
    pub fn acquire_blocking(&self) -> Result<[Granted; N], Denied> {
        self.blocking(None)
    }

    /// As [`RateLimiter::acquire_blocking_timeout`].
    ///
    /// # Errors
    ///
    /// As [`acquire_blocking`](Self::acquire_blocking), or when the wait is longer than `timeout`.
    pub fn acquire_blocking_timeout(&self, timeout: Duration) -> Result<[Granted; N], Denied> {
        self.blocking(Some(timeout))
    }

    /// As [`RateLimiter::settle`], with one actual cost for each limit.
    pub fn settle(&self, granted: [Granted; N], actual_costs: [u64; N]) {
        for (((limiter, _), granted), actual) in self.parts.iter().zip(granted).zip(actual_costs) {
            limiter.settle(granted, actual);
        }
    }

    #[inline(always)]
    fn parts(&self) -> [Part<'a>; N] {
        array::from_fn(|index| Part::new(self.parts[index].0.as_limit(), self.parts[index].1))
    }

    #[inline]
    fn take(&self, manner: Manner) -> Result<[Granted; N], Denied> {
        let mut grants = array::from_fn(|_| Granted::unlimited(0));
        Group::of(&mut self.parts()).take(manner, |index, granted| grants[index] = granted)?;
        Ok(grants)
    }

    fn blocking(&self, timeout: Option<Duration>) -> Result<[Granted; N], Denied> {
        self.take(Manner::InTurn)
            .or_else(|_| wait::blocking(Group::of(&mut self.parts()), timeout).map(in_order))
    }

    #[cfg(feature = "tokio")]
    async fn asleep(self, timeout: Option<Duration>) -> Result<[Granted; N], Denied> {
        match self.take(Manner::InTurn) {
            // Boxed, so that a future that need not wait stays small.
            Err(_) => {
                Box::pin(wait::asleep(Group::of(&mut self.parts()), timeout)).await.map(in_order)
            }
            granted => granted,
        }
    }
}

fn in_order<const N: usize>(mut grants: Grants) -> [Granted; N] {
    array::from_fn(|_| grants.remove(0))
}

impl<const N: usize> fmt::Debug for Joint<'_, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Joint")
            .field("costs", &self.parts.map(|(_, cost)| cost))
            .finish_non_exhaustive()
    }
}
