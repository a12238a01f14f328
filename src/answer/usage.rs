//! How a limit stands.

use core::time::Duration;

use super::delay::LongNanos;
use crate::{quota::Quota, units::Tokens};

/// The figures that come with every grant and refusal, and that rate-limit headers report.
///
/// ```
/// use rateweir::{Quota, RateLimiter, TokenBucket};
///
/// let balance = TokenBucket::new(Quota::per_day(10)).try_acquire(3)?.balance();
/// assert_eq!((balance.capacity, balance.remaining), (10, 7));
/// # Ok::<(), rateweir::Denied>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Balance {
    /// The largest cost that can ever pass: a bucket's burst, or else the count.
    pub capacity: u64,
    /// The largest cost that would pass now.
    pub remaining: u64,
    /// The time until the limit is as good as new. It is `Duration::MAX` if it never refills, and
    /// zero for a limit on work in flight, which time does not free.
    pub reset_after: Duration,
}

impl Balance {
    /// The balance under [`Quota::UNLIMITED`].
    pub const UNLIMITED: Self =
        Self { capacity: u64::MAX, remaining: u64::MAX, reset_after: Duration::ZERO };
}

/// A [`Balance`] as the engine counts it.
#[derive(Clone, Copy, Debug)]
pub struct Figures {
    pub capacity: Tokens,
    pub remaining: Tokens,
    pub reset_after: LongNanos,
}

impl From<Balance> for Figures {
    #[inline]
    fn from(Balance { capacity, remaining, reset_after }: Balance) -> Self {
        let (capacity, remaining) = (Tokens(capacity), Tokens(remaining));
        Self { capacity, remaining, reset_after: reset_after.into() }
    }
}

impl From<Figures> for Balance {
    #[inline]
    fn from(Figures { capacity, remaining, reset_after }: Figures) -> Self {
        Self { capacity: capacity.0, remaining: remaining.0, reset_after: reset_after.into() }
    }
}

/// How a limit stands, for a dashboard or a customer's usage page. Looking charges nothing.
///
/// ```
/// use rateweir::{Quota, RateLimiter, TokenBucket};
///
/// let bucket = TokenBucket::new(Quota::per_day(10));
/// bucket.settle(bucket.try_acquire(3)?, 12);
/// let usage = bucket.usage();
/// assert_eq!((usage.used, usage.remaining, usage.debt), (10, 0, 2));
/// # Ok::<(), rateweir::Denied>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The quota in force.
    pub quota: Quota,
    /// The key's own quota, if one was set and has not expired.
    pub own_quota: Option<Quota>,
    /// The quota that the key was last charged under or moved to, while any of its usage lasts.
    pub last_quota: Option<Quota>,
    /// The largest cost that can ever pass: a bucket's burst, or else the count.
    pub capacity: u64,
    /// The tokens in use, rounded up, and not counting debt.
    pub used: u64,
    /// The largest cost that would pass now. It allows for a pause and for waiters.
    pub remaining: u64,
    /// The tokens in use beyond the capacity, which later callers wait out.
    pub debt: u64,
    /// The time until the limit is as good as new, as in [`Balance::reset_after`].
    pub reset_after: Duration,
    /// What is left of a pause or a lockout.
    pub pause_left: Duration,
    /// How many callers in this process are waiting for the limit.
    pub waiters: usize,
}

impl Usage {
    /// A usage with this balance and nothing used, for a store or a fake limiter to fill in.
    pub fn new(quota: Quota, balance: Balance) -> Self {
        let Balance { capacity, remaining, reset_after } = balance;
        Self {
            quota,
            own_quota: None,
            last_quota: None,
            capacity,
            used: 0,
            remaining,
            debt: 0,
            reset_after,
            pause_left: Duration::ZERO,
            waiters: 0,
        }
    }
}
