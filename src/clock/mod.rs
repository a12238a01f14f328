//! Where time comes from.

mod manual;
mod monotonic;

use std::{
    sync::Arc,
    task::Waker,
    time::{SystemTime, UNIX_EPOCH},
};

pub use self::{manual::ManualClock, monotonic::MonotonicClock};
use crate::ratio::saturate;

/// A source of time.
///
/// A clock that steps back creates no tokens and reopens no window: refill stops until it has
/// caught up.
///
/// ```
/// use rateweir::{Clock, Quota, RateLimiter, TokenBucket};
///
/// struct Frozen;
///
/// impl Clock for Frozen {
///     fn now_nanos(&self) -> u64 {
///         0
///     }
/// }
///
/// let bucket = TokenBucket::with_clock(Quota::per_second(1), Frozen);
/// assert!(bucket.try_acquire(1).is_ok() && bucket.try_acquire(1).is_err());
/// ```
pub trait Clock: Send + Sync + 'static {
    /// Nanoseconds since this clock's zero. Windows start at multiples of their period from there.
    fn now_nanos(&self) -> u64;

    /// For clocks that do not follow real time: arranges to wake `waker` once the clock reads
    /// `nanos`, and returns `true`.
    ///
    /// The default returns `false`. A waiter then sleeps on a timer and reads the clock again.
    fn wake_at(&self, nanos: u64, waker: &Waker) -> bool {
        let _ = (nanos, waker);
        false
    }
}

impl<C: Clock + ?Sized> Clock for Arc<C> {
    #[inline]
    fn now_nanos(&self) -> u64 {
        (**self).now_nanos()
    }

    fn wake_at(&self, nanos: u64, waker: &Waker) -> bool {
        (**self).wake_at(nanos, waker)
    }
}

/// The wall clock. Zero is the Unix epoch, so windows are UTC minutes, hours and days.
///
/// It counts time spent suspended, and follows any change to the system's time.
///
/// ```
/// use rateweir::{FixedWindow, Quota, RateLimiter, SystemClock};
///
/// let per_utc_day = FixedWindow::with_clock(Quota::per_day(1_000), SystemClock);
/// assert!(per_utc_day.try_acquire(1).is_ok());
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now_nanos(&self) -> u64 {
        saturate(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos())
    }
}

/// Tokio's clock, which stands still and skips ahead under `tokio::time::pause`. Zero is the moment
/// it was made.
///
/// [`RateLimiter::acquire`](crate::RateLimiter::acquire) has an example.
#[cfg(feature = "tokio")]
#[derive(Clone, Copy, Debug)]
pub struct TokioClock(tokio::time::Instant);

#[cfg(feature = "tokio")]
impl TokioClock {
    /// A clock that starts at zero now.
    pub fn new() -> Self {
        Self(tokio::time::Instant::now())
    }
}

#[cfg(feature = "tokio")]
impl Default for TokioClock {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(feature = "tokio")]
impl Clock for TokioClock {
    fn now_nanos(&self) -> u64 {
        saturate(self.0.elapsed().as_nanos())
    }
}
