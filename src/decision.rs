//! What a limiter answers.

use std::{fmt, time::Duration};

use crate::ratio::Ratio;

/// What a charge leaves behind, so that it can be given back to the right limit and window.
#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    /// Even; the lowest bit is then set on a grant made while Redis was unavailable.
    pub issuer: u64,
    pub cost: u64,
    /// The algorithm's note of where the charge went.
    pub stamp: u64,
}

/// Permission to go now.
///
/// Dropping it keeps the charge. It cannot be cloned, so it can be
/// [settled](crate::RateLimiter::settle) only once.
///
/// ```
/// use rateweir::{ManualClock, Quota, RateLimiter, TokenBucket};
/// use std::time::Duration;
///
/// let bucket = TokenBucket::with_clock(Quota::per_second(10), ManualClock::new());
/// let granted = bucket.try_acquire(3)?;
/// assert_eq!((granted.cost(), granted.remaining()), (3, 7));
/// assert_eq!(granted.reset_after(), Duration::from_millis(300));
/// # Ok::<(), rateweir::Denied>(())
/// ```
pub struct Granted {
    pub(crate) remaining: Ratio,
    pub(crate) reset_after: Ratio,
    pub(crate) receipt: Receipt,
}

impl Granted {
    /// The largest cost that would have passed just after this grant.
    #[inline]
    pub fn remaining(&self) -> u64 {
        self.remaining.tokens()
    }

    /// The time from this grant until the limiter is as good as new; `Duration::MAX` if it never
    /// refills.
    #[inline]
    pub fn reset_after(&self) -> Duration {
        self.reset_after.duration().unwrap_or(Duration::MAX)
    }

    /// The tokens that were charged: zero for a [`peek`](crate::RateLimiter::peek).
    #[inline]
    pub fn cost(&self) -> u64 {
        self.receipt.cost
    }

    #[inline]
    pub(crate) fn unlimited(cost: u64) -> Self {
        // Nothing was charged, so no limiter issued it and none will refund it.
        let receipt = Receipt { issuer: 0, cost, stamp: 0 };
        Self { remaining: Ratio::ENDLESS, reset_after: Ratio::ZERO, receipt }
    }
}

#[cfg(feature = "redis")]
impl Granted {
    /// Whether Redis was unavailable, and this grant comes from the [`OnOutage`](crate::OnOutage) policy.
    pub fn is_fallback(&self) -> bool {
        self.receipt.issuer & 1 == 1
    }

    pub(crate) fn by_fallback(mut self) -> Self {
        self.receipt.issuer |= 1;
        self
    }

    pub(crate) fn without_fallback(mut self) -> Self {
        self.receipt.issuer &= !1;
        self
    }
}

impl fmt::Debug for Granted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Granted")
            .field("cost", &self.cost())
            .field("remaining", &self.remaining())
            .field("reset_after", &self.reset_after())
            .finish()
    }
}

/// A refusal. Nothing was charged.
///
/// ```
/// use rateweir::{ManualClock, Quota, RateLimiter, Reason, TokenBucket};
/// use std::time::Duration;
///
/// let bucket = TokenBucket::with_clock(Quota::per_second(10), ManualClock::new());
/// bucket.try_acquire(10)?;
/// let denied = bucket.try_acquire(1).unwrap_err();
/// assert_eq!(denied.retry_after(), Some(Duration::from_millis(100)));
///
/// let denied = bucket.try_acquire(11).unwrap_err();
/// assert_eq!((denied.reason(), denied.retry_after()), (Reason::NeverFits, None));
/// # Ok::<(), rateweir::Denied>(())
/// ```
#[derive(Clone, Copy, thiserror::Error)]
pub struct Denied {
    pub(crate) wait: Ratio,
    reason: Reason,
    /// The limit's index, and above it [`FALLBACK`].
    index: usize,
}

/// Marks a refusal made while Redis was unavailable. A field of its own would slow every refusal.
const FALLBACK: usize = 1 << (usize::BITS - 1);

impl Denied {
    /// How long until the same request would pass, to the nanosecond, if nobody else takes tokens
    /// first. `None` means that no wait will help.
    ///
    /// Behind queued waiters it is the earliest time at which the request could pass.
    #[inline]
    pub fn retry_after(&self) -> Option<Duration> {
        self.wait.duration()
    }

    /// Why the request was refused.
    pub fn reason(&self) -> Reason {
        if self.wait.nanos().is_some() { self.reason } else { Reason::NeverFits }
    }

    /// Which limit of a [`Joint`](crate::Joint) refused, counting from zero. Of several, it is the
    /// one with the longest wait. It is zero for a single limiter.
    pub fn index(&self) -> usize {
        self.index & !FALLBACK
    }

    #[inline]
    pub(crate) fn new(reason: Reason, wait: Ratio) -> Self {
        Self { wait, reason, index: 0 }
    }

    pub(crate) fn because(self, reason: Reason) -> Self {
        Self { reason, ..self }
    }

    pub(crate) fn at(self, index: usize) -> Self {
        Self { index, ..self }
    }

    /// Whichever refusal lasts longer; `earlier` on a tie.
    pub(crate) fn or_longer(self, earlier: Option<Self>) -> Self {
        earlier.filter(|earlier| earlier.wait.rank() >= self.wait.rank()).unwrap_or(self)
    }
}

#[cfg(feature = "redis")]
impl Denied {
    /// Whether Redis was unavailable, and this refusal comes from the [`OnOutage`](crate::OnOutage) policy.
    pub fn is_fallback(&self) -> bool {
        self.index & FALLBACK != 0
    }

    pub(crate) fn by_fallback(self) -> Self {
        Self { index: self.index | FALLBACK, ..self }
    }
}

impl PartialEq for Denied {
    fn eq(&self, other: &Self) -> bool {
        (self.reason(), self.retry_after(), self.index)
            == (other.reason(), other.retry_after(), other.index)
    }
}

impl Eq for Denied {}

impl fmt::Debug for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Denied")
            .field("reason", &self.reason())
            .field("retry_after", &self.retry_after())
            .field("index", &self.index())
            .finish()
    }
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.reason() {
            Reason::Exhausted => "rate limit exceeded",
            Reason::NeverFits => {
                "the cost can never fit this quota; lower the cost, or raise the count or burst"
            }
            Reason::Paused => "the limiter is paused",
            Reason::TimedOut => "the wait is longer than the timeout",
            Reason::QueueFull => "too many callers are waiting",
            Reason::TooManyKeys => "the limiter holds its maximum number of keys",
            Reason::Unavailable => "the shared limit cannot be reached",
        })?;
        match self.retry_after() {
            Some(wait) => write!(f, "; retry after {wait:?}"),
            None => Ok(()),
        }
    }
}

/// The cause of a [`Denied`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
// A whole word, so that a `Result` that may hold it is not moved in odd-sized pieces.
#[repr(u64)]
pub enum Reason {
    /// The tokens are not there yet, or are promised to callers who are waiting.
    Exhausted,
    /// The cost is above the capacity, or the quota never refills.
    NeverFits,
    /// A [`pause`](crate::RateLimiter::pause) is in force.
    Paused,
    /// The wait is longer than the timeout.
    TimedOut,
    /// The queue already holds `max_waiters` callers.
    QueueFull,
    /// The key is new, and the [`KeyedLimiter`](crate::KeyedLimiter) has no room for it.
    TooManyKeys,
    /// Redis is unavailable, and the outage policy refuses.
    Unavailable,
}

/// Tokens booked by [`reserve`](crate::RateLimiter::reserve), to be used after a delay.
///
/// Dropping it leaves the tokens booked; [`cancel`](crate::RateLimiter::cancel) gives them back.
#[derive(Debug)]
#[must_use = "the tokens may be used only after `delay()`"]
pub struct Reservation {
    pub(crate) delay: Duration,
    pub(crate) receipt: Receipt,
    /// The state just after booking: while it is unchanged, nobody has booked behind this one.
    pub(crate) mark: u128,
}

impl Reservation {
    /// How long to wait before acting, counted from the call to `reserve`.
    pub fn delay(&self) -> Duration {
        self.delay
    }
}

/// A `Result<Granted, Denied>` laid flat, for the inlined paths.
///
/// Where a `Result` can also come from a call that is not inlined, the compiler keeps it in memory:
/// it fills in figures that nobody reads, and stalls on copying them. This stays in registers.
#[derive(Debug)]
pub struct Verdict {
    pub passed: bool,
    granted: Granted,
    denied: Denied,
}

impl Verdict {
    #[inline(always)]
    pub fn of(result: Result<Granted, Denied>) -> Self {
        match result {
            Ok(granted) => {
                Self { passed: true, granted, denied: Denied::new(Reason::Exhausted, Ratio::ZERO) }
            }
            Err(denied) => Self { passed: false, granted: Granted::unlimited(0), denied },
        }
    }

    #[inline(always)]
    pub fn result(self) -> Result<Granted, Denied> {
        if self.passed { Ok(self.granted) } else { Err(self.denied) }
    }
}
