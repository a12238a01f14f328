//! The six public limiters.

use std::{fmt, time::Duration};

use super::{Direct, atomic::AtomicBucket};
use crate::{
    algorithm::{Fixed, Leaky, Log, Sliding, Token, Warming},
    clock::{Clock, MonotonicClock},
    decision::{Denied, Granted},
    limit::{Access, Limit, Manner},
    quota::Quota,
    rate_limiter::{AsLimit, RateLimiter},
};

/// Allows bursts, and holds the average to the rate. Choose this unless you have a reason not to.
///
/// It starts with `burst` tokens and refills continuously, so at most `burst + count` pass in any
/// period. [`reserve`](RateLimiter::reserve) borrows from the future. A decision takes no lock.
///
/// ```
/// use rateweir::{ManualClock, Quota, RateLimiter, TokenBucket};
/// use std::time::Duration;
///
/// let clock = ManualClock::new();
/// let bucket = TokenBucket::with_clock(Quota::per_second(10).with_burst(50), clock.clone());
/// assert!(bucket.try_acquire(50).is_ok());
/// clock.advance(Duration::from_secs(1));
/// assert_eq!(bucket.available(), 10);
/// ```
pub struct TokenBucket<C = MonotonicClock>(Direct<Token, C, AtomicBucket>);

/// Spaces requests evenly: a queue of at most `burst` tokens that drains at the rate.
///
/// [`reserve`](RateLimiter::reserve) joins the queue if the cost fits, and gives the delay.
/// [`try_acquire`](RateLimiter::try_acquire) passes only when that delay would be zero.
///
/// ```
/// use rateweir::{LeakyBucket, ManualClock, Quota, RateLimiter};
///
/// let shaper = LeakyBucket::with_clock(Quota::per_second(10).with_burst(3), ManualClock::new());
/// for start in [0, 100, 200] {
///     assert_eq!(shaper.reserve(1)?.delay().as_millis(), start);
/// }
/// assert!(shaper.reserve(1).is_err());
/// # Ok::<(), rateweir::Denied>(())
/// ```
pub struct LeakyBucket<C = MonotonicClock>(Direct<Leaky, C, AtomicBucket>);

/// Allows `count` in each window. Twice that can pass around a boundary.
///
/// Windows start at multiples of the period on the clock's timeline, so a
/// [`SystemClock`](crate::SystemClock) gives UTC minutes and days.
///
/// ```
/// use rateweir::{FixedWindow, ManualClock, Quota, RateLimiter};
/// use std::time::Duration;
///
/// let clock = ManualClock::new();
/// let window = FixedWindow::with_clock(Quota::per_minute(100), clock.clone());
/// clock.set(Duration::from_secs(59));
/// assert!(window.try_acquire(100).is_ok());
/// clock.set(Duration::from_secs(61));
/// assert_eq!(window.available(), 100);
/// ```
pub struct FixedWindow<C = MonotonicClock>(Direct<Fixed, C>);

/// Estimates the last period from two counters: this window's, and the previous one's weighted by
/// the share of this window still to come, rounded down.
///
/// Close to `count` pass in any period on even traffic, and twice that at worst.
///
/// ```
/// use rateweir::{ManualClock, Quota, RateLimiter, SlidingWindow};
/// use std::time::Duration;
///
/// let clock = ManualClock::new();
/// let window = SlidingWindow::with_clock(Quota::per_minute(100), clock.clone());
/// assert!(window.try_acquire(100).is_ok());
/// clock.set(Duration::from_secs(75));
/// assert_eq!(window.available(), 25);
/// ```
pub struct SlidingWindow<C = MonotonicClock>(Direct<Sliding, C>);

/// Never allows more than `count` in any span of one period: each grant counts for exactly that long.
///
/// It is exact up to 4,096 grants a period. Past that, neighbouring grants share an entry and are
/// released late, by 0.1% of the period at most. The log takes 16 bytes an entry, and 128 KiB at most.
///
/// ```
/// use rateweir::{ManualClock, Quota, RateLimiter, SlidingLog};
/// use std::time::Duration;
///
/// let clock = ManualClock::new();
/// let log = SlidingLog::with_clock(Quota::per_minute(100), clock.clone());
/// clock.set(Duration::from_secs(59));
/// assert!(log.try_acquire(100).is_ok());
/// assert_eq!(log.try_acquire(1).unwrap_err().retry_after(), Some(Duration::from_secs(60)));
/// ```
pub struct SlidingLog<C = MonotonicClock>(Direct<Log, C>);

/// Starts at a third of the rate and reaches all of it over a warm-up period, as Guava's
/// `RateLimiter` does. It cools down again while idle.
///
/// Any cost passes when the limiter is free, and the next caller waits for it. A warm-up period
/// above ten years becomes ten years.
///
/// ```
/// use rateweir::{ManualClock, Quota, RateLimiter, WarmUp};
/// use std::time::Duration;
///
/// let cold = WarmUp::with_clock(Quota::per_second(2), Duration::from_secs(4), ManualClock::new());
/// for start in [0, 1375, 2500, 3375, 4000, 4500] {
///     assert_eq!(cold.reserve(1)?.delay().as_millis(), start);
/// }
/// # Ok::<(), rateweir::Denied>(())
/// ```
pub struct WarmUp<C = MonotonicClock>(Direct<Warming, C>);

macro_rules! limiter {
    ($name:ident($($setting:ident: $type:ty)?) => $rule:expr) => {
        impl $name {
            /// An idle limiter on the default clock.
            pub fn new(quota: Quota, $($setting: $type)?) -> Self {
                Self::with_clock(quota, $($setting,)? MonotonicClock::new())
            }
        }

        impl<C: Clock> $name<C> {
            /// An idle limiter on `clock`.
            pub fn with_clock(quota: Quota, $($setting: $type,)? clock: C) -> Self {
                Self(Direct::new($rule, quota, clock))
            }

            /// Bounds the queue: further callers who would have to wait get
            /// [`Reason::QueueFull`](crate::Reason::QueueFull). By default there is no bound.
            #[must_use]
            pub fn max_waiters(mut self, most: usize) -> Self {
                self.0.max_waiters = most;
                self
            }

            /// The quota in force.
            pub fn quota(&self) -> Quota {
                self.0.quota()
            }
        }

        impl<C: Clock> AsLimit for $name<C> {
            #[inline]
            fn as_limit(&self) -> &dyn Limit {
                &self.0
            }

            #[inline(always)]
            fn take_from_limit(&self, cost: u64, manner: Manner) -> Result<Granted, Denied> {
                self.0.take(cost, manner)
            }
        }

        impl<C: Clock> RateLimiter for $name<C> {}

        impl<C> fmt::Debug for $name<C> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.describe(stringify!($name), f)
            }
        }
    };
}

limiter!(TokenBucket() => Token);
limiter!(LeakyBucket() => Leaky { delay_after: 0 });
limiter!(FixedWindow() => Fixed);
limiter!(SlidingWindow() => Sliding);
limiter!(SlidingLog() => Log);
limiter!(WarmUp(warm_up: Duration) => Warming::new(warm_up));

impl<C: Clock> TokenBucket<C> {
    /// Starts with `tokens`, up to the burst, in place of a full bucket.
    ///
    /// ```
    /// # use rateweir::{Quota, RateLimiter, TokenBucket};
    /// assert_eq!(TokenBucket::new(Quota::per_day(100)).starting_at(5).available(), 5);
    /// ```
    #[must_use]
    pub fn starting_at(self, tokens: u64) -> Self {
        self.as_limit().with(Access::Existing, |slot| {
            slot.reset();
            slot.grant(slot.capacity().saturating_sub(tokens), Manner::Try)
        });
        self
    }
}

impl<C: Clock> LeakyBucket<C> {
    /// Lets requests through undelayed while the backlog is at most `backlog` tokens. The default is
    /// zero. It is nginx's `delay=`, and `u64::MAX` is `nodelay`.
    ///
    /// ```
    /// # use rateweir::{LeakyBucket, Quota, RateLimiter};
    /// let shaper = LeakyBucket::new(Quota::per_hour(10)).delay_after(2);
    /// assert_eq!((0..10).filter(|_| shaper.try_acquire(1).is_ok()).count(), 3);
    /// ```
    #[must_use]
    pub fn delay_after(mut self, backlog: u64) -> Self {
        self.0.rule.delay_after = backlog;
        self
    }
}
