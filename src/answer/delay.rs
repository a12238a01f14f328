//! Waits as the engine counts them: in whole nanoseconds, which need no conversion until someone
//! reads them.

use core::time::Duration;

use super::wait::Wait;
use crate::units::{Nanos, Time, Wide, divide_up, saturate};

/// Nanoseconds that may be too many for a [`Nanos`], as deep debt under a slow quota is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LongNanos(Wide);

/// A [`Wait`], in the same order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Delay {
    Now,
    UntilReleased,
    After(LongNanos),
    Never,
}

impl LongNanos {
    pub const ZERO: Self = Self::new(0);
    pub const MAX: Self = Self::new(u128::MAX);

    #[inline(always)]
    pub const fn new(nanos: u128) -> Self {
        Self(Wide::new(nanos))
    }

    #[inline(always)]
    pub const fn get(self) -> u128 {
        self.0.get()
    }

    /// Zero stays zero, since no wait stays no wait.
    pub fn longer_by(self, lag: Nanos) -> Self {
        if self == Self::ZERO { self } else { Self::new(self.get().saturating_add(lag.0.into())) }
    }

    #[cfg(feature = "store")]
    pub fn shorter_by(self, passed: Nanos) -> Self {
        Self::new(self.get().saturating_sub(passed.0.into()))
    }
}

impl Delay {
    /// The time in which `amount` drains, at `rate` each nanosecond.
    #[inline(always)]
    pub fn to_drain(amount: u128, rate: u64) -> Self {
        match (amount, rate) {
            (0, _) => Self::Now,
            (_, 0) => Self::Never,
            // In lowest terms, most rates have a count of one.
            (_, 1) => Self::after_nanos(amount),
            _ => Self::after_nanos(divide_up(amount, rate)),
        }
    }

    #[inline(always)]
    pub fn after_nanos(nanos: u128) -> Self {
        Self::After(LongNanos::new(nanos))
    }

    #[inline]
    pub fn until(time: Time, now: Time) -> Self {
        if time <= now { Self::Now } else { Self::After((time - now).into()) }
    }

    #[inline(always)]
    pub fn is_now(self) -> bool {
        matches!(self, Self::Now)
    }

    /// The most there is, if the end is not known.
    #[inline(always)]
    pub fn length(self) -> LongNanos {
        match self {
            Self::Now => LongNanos::ZERO,
            Self::After(length) => length,
            Self::UntilReleased | Self::Never => LongNanos::MAX,
        }
    }

    /// When a wait that starts `now` ends; the last of all times if that is not known.
    #[inline(always)]
    pub fn end(self, now: Time) -> Time {
        now + Nanos(saturate(self.length().get()))
    }

    /// The same wait, seen from `lag` earlier.
    pub fn longer_by(self, lag: Nanos) -> Self {
        match self {
            Self::After(length) => Self::After(length.longer_by(lag)),
            other => other,
        }
    }
}

impl From<Nanos> for LongNanos {
    #[inline]
    fn from(nanos: Nanos) -> Self {
        Self::new(nanos.0.into())
    }
}

impl From<Duration> for LongNanos {
    #[inline]
    fn from(duration: Duration) -> Self {
        Self::new(duration.as_nanos())
    }
}

impl From<LongNanos> for Duration {
    #[inline]
    fn from(nanos: LongNanos) -> Self {
        let nanos = nanos.get();
        if let Ok(nanos) = u64::try_from(nanos) {
            return Self::from_nanos(nanos);
        }
        let second = u128::from(Nanos::SECOND.0);
        u64::try_from(nanos / second)
            .map_or(Self::MAX, |secs| Self::new(secs, (nanos % second) as u32))
    }
}

impl From<Wait> for Delay {
    #[inline]
    fn from(wait: Wait) -> Self {
        match wait {
            Wait::Now | Wait::After(Duration::ZERO) => Self::Now,
            Wait::UntilReleased => Self::UntilReleased,
            Wait::After(duration) => Self::After(duration.into()),
            Wait::Never => Self::Never,
        }
    }
}

impl From<Delay> for Wait {
    #[inline]
    fn from(delay: Delay) -> Self {
        match delay {
            Delay::Now => Self::Now,
            Delay::UntilReleased => Self::UntilReleased,
            Delay::After(length) => Self::After(length.into()),
            Delay::Never => Self::Never,
        }
    }
}
