//! The token bucket and the leaky bucket.
//!
//! Both count in units of `1 / period` of a token. The time is then `now * count` and a cost is
//! `cost * period`, so any rate is exact and deciding needs no division.

use super::{Booking, Rule, carry_over};
use crate::{
    decision::Receipt,
    quota::Quota,
    ratio::{Ratio, wide},
};

/// The moment, in the units above, at which usage has drained to zero.
// Aligned to 8, so that it packs tightly beside a `u64` key.
#[derive(Clone, Copy, Debug, Default)]
#[repr(Rust, packed(8))]
pub struct FullAt(pub u128);

impl FullAt {
    /// Debt saturates here. Time needs 114 bits, and the rest is more than 1,000 years of refill.
    pub const MAX: u128 = (1 << 116) - 1;

    #[inline]
    pub fn usage(self, quota: &Quota, now: u64) -> u128 {
        self.0.saturating_sub(wide(now, quota.count))
    }

    #[inline]
    pub fn with_usage(usage: u128, quota: &Quota, now: u64) -> Self {
        let moment = wide(now, quota.count) + usage;
        if moment > Self::MAX { Self::saturated() } else { Self(moment) }
    }

    #[cold]
    fn saturated() -> Self {
        Self(Self::MAX)
    }
}

/// The same tokens in the units of another quota, rounded up.
pub fn rescale(units: u128, old: &Quota, new: &Quota) -> u128 {
    let (old, new) = (u128::from(old.period), u128::from(new.period));
    (units / old).saturating_mul(new).min(FullAt::MAX) + (units % old * new).div_ceil(old)
}

/// What tells the two buckets apart.
pub trait Bucket: Copy + Send + Sync + 'static {
    /// The backlog above which requests must wait even though they fit.
    fn delay_after(&self) -> Option<u64>;
}

#[derive(Clone, Copy, Debug)]
pub struct Token;

impl Bucket for Token {
    #[inline]
    fn delay_after(&self) -> Option<u64> {
        None
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Leaky {
    pub delay_after: u64,
}

impl Bucket for Leaky {
    #[inline]
    fn delay_after(&self) -> Option<u64> {
        Some(self.delay_after)
    }
}

impl<B: Bucket> Rule for B {
    type State = FullAt;

    #[inline]
    fn capacity(&self, quota: &Quota) -> u64 {
        quota.burst
    }

    #[inline]
    fn threshold(&self, quota: &Quota, cost: u64) -> Option<u64> {
        let fits = quota.burst.checked_sub(cost)?;
        Some(self.delay_after().map_or(fits, |undelayed| fits.min(undelayed)))
    }

    #[inline]
    fn until(&self, quota: &Quota, state: &FullAt, now: u64, extra: u64, level: u64) -> Ratio {
        let usage = state.usage(quota, now) + wide(extra, quota.period);
        Ratio::new(usage.saturating_sub(wide(level, quota.period)), quota.count)
    }

    #[inline]
    fn room(&self, quota: &Quota, state: &FullAt, now: u64, extra: u64, capacity: u64) -> Ratio {
        let usage = state.usage(quota, now) + wide(extra, quota.period);
        let is_delayed =
            self.delay_after().is_some_and(|undelayed| usage > wide(undelayed, quota.period));
        let free = if is_delayed { 0 } else { wide(capacity, quota.period).saturating_sub(usage) };
        Ratio::new(free, quota.period)
    }

    #[inline]
    fn charge(&self, quota: &Quota, state: &mut FullAt, now: u64, cost: u64) -> u64 {
        *state = FullAt::with_usage(state.usage(quota, now) + wide(cost, quota.period), quota, now);
        0
    }

    fn refund(&self, quota: &Quota, state: &mut FullAt, _now: u64, _receipt: Receipt, amount: u64) {
        // A moment in the past means "full", so a refund cannot overfill.
        *state = FullAt(state.0.saturating_sub(wide(amount, quota.period)));
    }

    fn requote(&self, old: &Quota, new: &Quota, state: &mut FullAt, now: u64) {
        let usage = rescale(state.usage(old, now), old, new);
        let usage = carry_over(usage, wide(old.burst, new.period), wide(new.burst, new.period));
        *state = FullAt::with_usage(usage, new, now);
    }

    fn booking(&self, quota: &Quota, cost: u64) -> Option<Booking> {
        let fits = quota.burst - cost;
        Some(match self.delay_after() {
            Some(undelayed) => Booking { accept: fits, start: undelayed },
            None => Booking { accept: u64::MAX, start: fits },
        })
    }

    fn mark(&self, state: &FullAt) -> u128 {
        state.0
    }
}
