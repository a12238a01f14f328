//! A fixed window, plus the previous window's count fading out across it.

use super::{
    Rule,
    fixed_window::{Fixed, Window},
};
use crate::{
    decision::Receipt,
    quota::Quota,
    ratio::{Ratio, saturate, wide},
};

#[derive(Clone, Copy, Debug)]
pub struct Sliding;

#[derive(Clone, Copy, Debug, Default)]
pub struct Windows {
    current: Window,
    previous: u64,
}

impl Windows {
    /// Nanoseconds left in the current window.
    #[inline]
    fn left(&self, quota: &Quota, now: u64) -> u64 {
        quota.period - now.saturating_sub(self.current.start)
    }

    /// The previous window's count once `windows` have ended. Debt fills each window in turn.
    #[inline]
    fn previous_after(&self, quota: &Quota, windows: u64) -> u64 {
        match windows.checked_sub(1) {
            Some(before) => self.current.used_after(quota, before).min(quota.count),
            None => self.previous,
        }
    }
}

impl Rule for Sliding {
    type State = Windows;

    #[inline]
    fn advance(&self, quota: &Quota, state: &mut Windows, now: u64) {
        state.previous = state.previous_after(quota, state.current.ended(quota, now));
        Fixed.advance(quota, &mut state.current, now);
    }

    #[inline]
    fn until(&self, quota: &Quota, state: &Windows, now: u64, extra: u64, level: u64) -> Ratio {
        let state = Windows { current: state.current.plus(extra), ..*state };
        let Some(windows) = state.current.windows_until(quota, level) else {
            return Ratio::ENDLESS;
        };
        let previous = state.previous_after(quota, windows);
        let spare = level - state.current.used_after(quota, windows);
        if previous <= spare {
            return Fixed.until(quota, &state.current, now, 0, level);
        }
        // floor(previous * left / period) <= spare exactly when previous * left < (spare + 1) * period.
        let weight = u128::from(previous) * state.current.until_end(quota, now, windows);
        Ratio::new((weight + 1).saturating_sub(wide(spare + 1, quota.period)), previous)
    }

    #[inline]
    fn room(&self, quota: &Quota, state: &Windows, now: u64, extra: u64, capacity: u64) -> Ratio {
        let free = capacity.saturating_sub(state.current.plus(extra).used);
        // Rounding the weight down is rounding the difference up.
        let free = wide(free + 1, quota.period) - 1;
        Ratio::new(free.saturating_sub(wide(state.previous, state.left(quota, now))), quota.period)
    }

    #[inline]
    fn charge(&self, quota: &Quota, state: &mut Windows, now: u64, cost: u64) -> u64 {
        Fixed.charge(quota, &mut state.current, now, cost)
    }

    fn refund(&self, quota: &Quota, state: &mut Windows, now: u64, receipt: Receipt, amount: u64) {
        Fixed.refund(quota, &mut state.current, now, receipt, amount);
    }

    fn requote(&self, old: &Quota, new: &Quota, state: &mut Windows, now: u64) {
        let left = state.left(old, now);
        let weight = Ratio::new(wide(state.previous, left), old.period).tokens();
        let free = new.count.saturating_sub(state.current.used.min(old.count));
        Fixed.requote(old, new, &mut state.current, now);
        if new.period != old.period {
            // The old windows line up with none of the new, so all that is in use counts as current.
            *state = Windows { current: state.current.plus(weight.min(free)), previous: 0 };
        } else if weight > free {
            state.previous = saturate(wide(free, old.period).div_ceil(left.into()));
        }
    }
}
