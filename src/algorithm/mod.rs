//! The arithmetic: one file per rule, with no clock, lock or I/O.

mod bucket;
mod fixed_window;
mod sliding_log;
mod sliding_window;
mod warm_up;

use std::time::Duration;

pub use self::{
    bucket::{Bucket, FullAt, Leaky, Token},
    fixed_window::Fixed,
    sliding_log::Log,
    sliding_window::Sliding,
    warm_up::Warming,
};
use crate::{
    decision::{Granted, Receipt},
    quota::Quota,
    ratio::Ratio,
};

/// The choice of algorithm, for limiters that take it as a setting. Each behaves exactly as the
/// type of the same name.
///
/// ```
/// use rateweir::{Algorithm, KeyedLimiter, Quota};
///
/// let per_user = KeyedLimiter::<String>::builder(Quota::per_minute(100))
///     .algorithm(Algorithm::SlidingLog)
///     .build();
/// assert!(per_user.try_acquire("ada", 1).is_ok());
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// See [`TokenBucket`](crate::TokenBucket).
    #[default]
    TokenBucket,
    /// See [`LeakyBucket`](crate::LeakyBucket).
    LeakyBucket {
        /// The backlog that passes without delay; zero spaces every request.
        delay_after: u64,
    },
    /// See [`FixedWindow`](crate::FixedWindow).
    FixedWindow,
    /// See [`SlidingWindow`](crate::SlidingWindow).
    SlidingWindow,
    /// See [`SlidingLog`](crate::SlidingLog).
    SlidingLog,
    /// See [`WarmUp`](crate::WarmUp). It holds the warm-up period.
    WarmUp(Duration),
}

#[cfg(any(feature = "redis", feature = "tower"))]
impl Algorithm {
    /// How many tokens it holds under `quota`.
    #[inline]
    pub(crate) fn capacity(self, quota: Quota) -> u64 {
        match self {
            Self::TokenBucket | Self::LeakyBucket { .. } => quota.burst(),
            _ => quota.count(),
        }
    }
}

/// One algorithm, told as a *usage* that charges raise and time lowers.
///
/// Every method takes the quota that the state is kept under, and expects `advance` to have been
/// called for `now`. `extra` is usage to count as if it were charged now: the waiters ahead, or
/// the cost of a peek. `now` may be earlier than on the last call.
pub trait Rule: Copy + Send + Sync + 'static {
    /// The default is an idle limiter's, at any time.
    type State: Clone + Default + Send + Sync + 'static;

    /// The largest cost that can ever pass.
    #[inline]
    fn capacity(&self, quota: &Quota) -> u64 {
        quota.count
    }

    /// The highest usage at which `cost` passes; `None` if it never does.
    #[inline]
    fn threshold(&self, quota: &Quota, cost: u64) -> Option<u64> {
        self.capacity(quota).checked_sub(cost)
    }

    /// Lets go of what has expired. It changes no answer.
    #[inline]
    fn advance(&self, _quota: &Quota, _state: &mut Self::State, _now: u64) {}

    /// Nanoseconds until usage is down to `level`.
    fn until(&self, quota: &Quota, state: &Self::State, now: u64, extra: u64, level: u64) -> Ratio;

    /// Nanoseconds until the state equals the default.
    #[inline]
    fn until_idle(&self, quota: &Quota, state: &Self::State, now: u64, extra: u64) -> Ratio {
        self.until(quota, state, now, extra, 0)
    }

    /// The largest cost that passes now, out of `capacity`.
    fn room(
        &self,
        quota: &Quota,
        state: &Self::State,
        now: u64,
        extra: u64,
        capacity: u64,
    ) -> Ratio;

    /// Adds usage without judging it; beyond the capacity it is debt. Returns a stamp for `refund`.
    fn charge(&self, quota: &Quota, state: &mut Self::State, now: u64, cost: u64) -> u64;

    /// Gives back `amount` of the receipt's cost, if that charge still counts.
    fn refund(
        &self,
        quota: &Quota,
        state: &mut Self::State,
        now: u64,
        receipt: Receipt,
        amount: u64,
    );

    /// Moves the state to a new quota, following [`carry_over`].
    fn requote(&self, old: &Quota, new: &Quota, state: &mut Self::State, now: u64);

    /// How `cost`, which fits the capacity, is booked ahead; `None` if this rule cannot.
    fn booking(&self, _quota: &Quota, _cost: u64) -> Option<Booking> {
        None
    }

    /// For rules that book ahead: a value that every booking changes.
    fn mark(&self, _state: &Self::State) -> u128 {
        0
    }
}

/// The levels of usage at which a reservation is accepted, and at which it may act.
#[derive(Debug)]
pub struct Booking {
    pub accept: u64,
    pub start: u64,
}

/// Usage after a change of quota: what is in use stays so up to the new capacity, and debt is kept.
fn carry_over(usage: u128, old_capacity: u128, new_capacity: u128) -> u128 {
    usage.min(old_capacity).min(new_capacity) + usage.saturating_sub(old_capacity)
}

/// Nanoseconds until `cost` passes under `asked`, for a state that refills under `kept`.
#[inline]
pub fn wait<R: Rule>(
    rule: &R,
    kept: &Quota,
    asked: &Quota,
    state: &R::State,
    now: u64,
    ahead: u64,
    cost: u64,
) -> Ratio {
    match rule.threshold(asked, cost) {
        Some(level) => rule.until(kept, state, now, ahead, level),
        None => Ratio::ENDLESS,
    }
}

/// The state as a grant reports it.
#[inline]
pub fn report<R: Rule>(
    rule: &R,
    quota: &Quota,
    state: &R::State,
    now: u64,
    extra: u64,
    receipt: Receipt,
) -> Granted {
    Granted {
        remaining: rule.room(quota, state, now, extra, rule.capacity(quota)),
        reset_after: rule.until_idle(quota, state, now, extra),
        receipt,
    }
}
