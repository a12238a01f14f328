//! Guava's warm-up curve, with a cold factor of three, in the buckets' units.
//!
//! Guava's store of unused permits is kept here as its complement, *warmth*, so that the default
//! state is cold. Each token taken adds one token of warmth, and idle time takes it away.

use std::time::Duration;

use super::{
    Booking, Rule,
    bucket::{FullAt, rescale},
};
use crate::{
    decision::Receipt,
    quota::{MAX_PERIOD, Quota},
    ratio::{Ratio, saturate, wide},
};

#[derive(Clone, Copy, Debug)]
pub struct Warming {
    /// The warm-up period, in nanoseconds.
    period: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Heat {
    /// When the last caller's cost has been waited out.
    free_at: FullAt,
    /// As of `free_at`.
    warmth: u128,
}

impl Warming {
    pub fn new(period: Duration) -> Self {
        Self { period: saturate(period.as_nanos()).min(MAX_PERIOD) }
    }

    /// The surcharge still to be paid on the way from `warmth` to the steady rate. Prices are
    /// differences of this, so its rounding never adds up.
    fn surcharge_left(&self, quota: &Quota, warmth: u128) -> u128 {
        // Twice the store's height above its halfway mark, in nanoseconds of refill.
        let height = self.period.saturating_sub(Ratio::new(2 * warmth, quota.count).tokens());
        wide(Ratio::new(wide(height, height), 2 * self.period.max(1)).tokens(), quota.count)
    }

    /// The time that `cost` takes starting from `warmth`, and the warmth afterwards.
    fn price(&self, quota: &Quota, warmth: u128, cost: u64) -> (u128, u128) {
        let steady = wide(cost, quota.period);
        if cost == 0 {
            return (steady, warmth);
        }
        let warmer = (warmth + steady).min(wide(self.period, quota.count));
        (steady + self.surcharge_left(quota, warmth) - self.surcharge_left(quota, warmer), warmer)
    }

    /// The backlog and the warmth, were `extra` taken now.
    fn after(&self, quota: &Quota, heat: &Heat, now: u64, extra: u64) -> (u128, u128) {
        let idle = wide(now, quota.count).saturating_sub(heat.free_at.0);
        let (price, warmth) = self.price(quota, heat.warmth.saturating_sub(idle), extra);
        (heat.free_at.usage(quota, now) + price, warmth)
    }
}

impl Rule for Warming {
    type State = Heat;

    fn capacity(&self, quota: &Quota) -> u64 {
        if quota.count == 0 { 0 } else { u64::MAX }
    }

    fn threshold(&self, quota: &Quota, _cost: u64) -> Option<u64> {
        (quota.count != 0).then_some(0)
    }

    fn until(&self, quota: &Quota, heat: &Heat, now: u64, extra: u64, level: u64) -> Ratio {
        let (backlog, _) = self.after(quota, heat, now, extra);
        Ratio::new(backlog.saturating_sub(wide(level, quota.period)), quota.count)
    }

    fn until_idle(&self, quota: &Quota, heat: &Heat, now: u64, extra: u64) -> Ratio {
        let (backlog, warmth) = self.after(quota, heat, now, extra);
        Ratio::new(backlog + warmth, quota.count)
    }

    fn room(&self, quota: &Quota, heat: &Heat, now: u64, extra: u64, capacity: u64) -> Ratio {
        if self.until(quota, heat, now, extra, 0).is_zero() {
            Ratio::whole(capacity.into())
        } else {
            Ratio::ZERO
        }
    }

    fn charge(&self, quota: &Quota, heat: &mut Heat, now: u64, cost: u64) -> u64 {
        let (_, before) = self.after(quota, heat, now, 0);
        let (backlog, warmth) = self.after(quota, heat, now, cost);
        *heat = Heat { free_at: FullAt::with_usage(backlog, quota, now), warmth };
        Ratio::new(before, quota.count).tokens()
    }

    fn refund(&self, quota: &Quota, heat: &mut Heat, _now: u64, receipt: Receipt, amount: u64) {
        let before = wide(receipt.stamp.min(self.period), quota.count);
        let (paid, warmed) = self.price(quota, before, receipt.cost);
        let (due, should_warm) = self.price(quota, before, receipt.cost - amount);
        heat.free_at = FullAt(heat.free_at.0.saturating_sub(paid - due));
        heat.warmth = heat.warmth.saturating_sub(warmed - should_warm);
    }

    fn requote(&self, old: &Quota, new: &Quota, heat: &mut Heat, now: u64) {
        let (backlog, warmth) = self.after(old, heat, now, 0);
        heat.free_at = FullAt::with_usage(rescale(backlog, old, new), new, now);
        heat.warmth = warmth.checked_div(old.count.into()).unwrap_or(0) * u128::from(new.count);
    }

    fn booking(&self, _quota: &Quota, _cost: u64) -> Option<Booking> {
        Some(Booking { accept: u64::MAX, start: 0 })
    }

    fn mark(&self, heat: &Heat) -> u128 {
        heat.free_at.0
    }
}
