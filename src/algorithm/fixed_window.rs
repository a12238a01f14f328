//! A counter that each new window lowers by the count.

use super::{Rule, carry_over};
use crate::{
    decision::Receipt,
    quota::Quota,
    ratio::{Ratio, saturate, wide},
};

#[derive(Clone, Copy, Debug)]
pub struct Fixed;

#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    /// A multiple of the period. It never moves back, so no window reopens.
    pub start: u64,
    /// Above the count it is debt.
    pub used: u64,
}

impl Window {
    /// How many windows have ended since `start`.
    #[inline]
    pub fn ended(&self, quota: &Quota, now: u64) -> u64 {
        let elapsed = now.saturating_sub(self.start);
        if elapsed < quota.period { 0 } else { elapsed / quota.period }
    }

    /// What is still used after `windows` have ended.
    #[inline]
    pub fn used_after(&self, quota: &Quota, windows: u64) -> u64 {
        self.used.saturating_sub(windows.saturating_mul(quota.count))
    }

    /// How many windows must end before at most `level` is used; `None` if none are enough.
    #[inline]
    pub fn windows_until(&self, quota: &Quota, level: u64) -> Option<u64> {
        match self.used.saturating_sub(level) {
            0 => Some(0),
            over if over <= quota.count => Some(1),
            over => (over - 1).checked_div(quota.count).map(|whole| whole + 1),
        }
    }

    /// Nanoseconds until the end of the window that is `later` after this one.
    #[inline]
    pub fn until_end(&self, quota: &Quota, now: u64, later: u64) -> u128 {
        u128::from(self.start) + u128::from(quota.period) + wide(later, quota.period)
            - u128::from(now)
    }

    #[inline]
    pub fn plus(self, extra: u64) -> Self {
        Self { used: self.used.saturating_add(extra), ..self }
    }

    /// Names this window, and no window of another length that starts at the same time.
    #[inline]
    fn stamp(&self, quota: &Quota) -> u64 {
        self.start.wrapping_add(quota.period.rotate_left(32))
    }
}

impl Rule for Fixed {
    type State = Window;

    #[inline]
    fn advance(&self, quota: &Quota, window: &mut Window, now: u64) {
        if let ended @ 1.. = window.ended(quota, now) {
            *window = Window {
                start: window.start + ended * quota.period,
                used: window.used_after(quota, ended),
            };
        }
    }

    #[inline]
    fn until(&self, quota: &Quota, window: &Window, now: u64, extra: u64, level: u64) -> Ratio {
        match window.plus(extra).windows_until(quota, level) {
            Some(0) => Ratio::ZERO,
            Some(windows) => Ratio::whole(window.until_end(quota, now, windows - 1)),
            None => Ratio::ENDLESS,
        }
    }

    #[inline]
    fn room(&self, _quota: &Quota, window: &Window, _now: u64, extra: u64, capacity: u64) -> Ratio {
        Ratio::whole(capacity.saturating_sub(window.plus(extra).used).into())
    }

    #[inline]
    fn charge(&self, quota: &Quota, window: &mut Window, _now: u64, cost: u64) -> u64 {
        *window = window.plus(cost);
        window.stamp(quota)
    }

    fn refund(&self, quota: &Quota, window: &mut Window, _now: u64, receipt: Receipt, amount: u64) {
        if receipt.stamp == window.stamp(quota) {
            window.used = window.used.saturating_sub(amount);
        }
    }

    fn requote(&self, old: &Quota, new: &Quota, window: &mut Window, now: u64) {
        let now = now.max(window.start);
        window.start = now - now % new.period;
        window.used = saturate(carry_over(window.used.into(), old.count.into(), new.count.into()));
    }
}
