//! The token bucket and the leaky bucket.
//!
//! Both count in *parts*. A token is `period` parts, and each nanosecond drains `count` of them, so
//! any rate is exact and deciding needs no division.

use super::{Booking, Meter, Refund, TakeOver};
use crate::{
    answer::{Delay, Level},
    units::{Nanos, Rate, Time, Tokens, Wide, divide_down, divide_up, product, saturate},
};

/// Debt saturates here, which is 10^17 tokens at the least and leaves room to add to.
pub const MOST_PARTS: u128 = 1 << 116;

#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    pub rate: Rate,
    pub burst: Tokens,
    /// For a leaky bucket: the backlog that passes without delay.
    pub delay_after: Option<Tokens>,
    pub charged_at: Time,
    /// The usage at `charged_at`.
    pub parts: u128,
}

impl Bucket {
    #[inline(always)]
    pub fn new(rate: Rate, burst: Tokens, delay_after: Option<Tokens>, now: Time) -> Self {
        Self { rate, burst, delay_after, charged_at: now, parts: 0 }
    }

    #[inline(always)]
    pub fn parts_in(&self, tokens: Tokens) -> u128 {
        product(tokens.0, self.rate.period.0)
    }

    #[inline(always)]
    pub fn drained_in(&self, time: Nanos) -> u128 {
        product(time.0, self.rate.count.0)
    }

    #[inline(always)]
    pub fn parts_at(&self, now: Time) -> u128 {
        self.parts.saturating_sub(self.drained_in(now - self.charged_at))
    }

    /// Sets the usage as of `now`, and leaves the time of the last charge alone.
    pub fn set_parts(&mut self, now: Time, parts: u128) {
        let drained = if parts == 0 { 0 } else { self.drained_in(now - self.charged_at) };
        self.parts = (parts + drained).min(MOST_PARTS);
    }

    /// The usage of `other` in this bucket's parts, rounded up.
    pub fn parts_of(&self, other: &Self, now: Time) -> u128 {
        let (theirs, ours) = (u128::from(other.rate.period.0), u128::from(self.rate.period.0));
        let parts = other.parts_at(now);
        let whole_tokens = (parts / theirs).saturating_mul(ours).min(MOST_PARTS);
        whole_tokens + (parts % theirs * ours).div_ceil(theirs)
    }

    #[inline(always)]
    fn add(&mut self, now: Time, cost: Tokens) {
        self.parts = (self.parts_at(now) + self.parts_in(cost)).min(MOST_PARTS);
        self.charged_at = now;
    }

    #[inline(always)]
    fn tokens_in(&self, parts: u128) -> Tokens {
        Tokens(saturate(divide_up(parts, self.rate.period.0)))
    }
}

impl Meter for Bucket {
    #[inline(always)]
    fn capacity(&self) -> Tokens {
        self.burst
    }

    #[inline(always)]
    fn spacing_level(&self) -> Option<Tokens> {
        self.delay_after
    }

    fn rate(&self) -> Option<Rate> {
        Some(self.rate)
    }

    fn refill_within(&self, time: Nanos) -> Tokens {
        self.rate.tokens_in(time)
    }

    #[inline(always)]
    fn charged_at(&self) -> Time {
        self.charged_at
    }

    #[inline(always)]
    fn used(&self, now: Time) -> Tokens {
        self.tokens_in(self.parts_at(now))
    }

    #[inline(always)]
    fn until(&self, now: Time, extra: Tokens, level: Tokens) -> Delay {
        let usage = self.parts_at(now) + self.parts_in(extra);
        let allowed = self.parts_in(level);
        if usage <= allowed {
            return Delay::Now;
        }
        Delay::to_drain(usage - allowed, self.rate.count.0)
    }

    #[inline(always)]
    fn charge(&mut self, now: Time, cost: Tokens) -> u64 {
        self.add(now, cost);
        saturate(divide_down(self.parts, self.rate.period.0))
    }

    #[inline(always)]
    fn charge_to_level(&mut self, now: Time, cost: Tokens) -> Option<Level> {
        self.add(now, cost);
        let undelayed = self.delay_after.unwrap_or(Tokens::MAX);
        Some(Level { parts: Wide::new(self.parts), rate: self.rate, burst: self.burst, undelayed })
    }

    /// Had the true cost been charged, the bucket would now hold less by the amount, or by the
    /// lowest usage since the charge if that is less: from there on it would have been full. Usage
    /// has been no lower than the level after the charge, less other refunds and what has drained.
    fn refund(&mut self, now: Time, refund: &Refund) -> Tokens {
        let Refund { receipt, amount, refunded_since } = *refund;
        let level = (Tokens(receipt.note) - refunded_since).max(Tokens(receipt.cost));
        let lowest = self.parts_in(level).saturating_sub(self.drained_in(now - Time(receipt.at)));
        let given = self.parts_in(amount).min(lowest).min(self.parts_at(now));
        self.parts -= given;
        self.tokens_in(given)
    }

    fn booking(&self, cost: Tokens) -> Option<Booking> {
        let fits = self.burst - cost;
        Some(match self.delay_after {
            Some(undelayed) => Booking { accept: fits, start: undelayed },
            None => Booking { accept: Tokens::MAX, start: fits },
        })
    }

    fn rewind(&mut self, now: Time) {
        self.charged_at = self.charged_at.min(now);
    }
}

impl TakeOver for Bucket {
    fn merge(self, other: Self, now: Time) -> Self {
        if self.parts_of(&other, now) > self.parts_at(now) { other } else { self }
    }

    fn take_over(&mut self, whole: Self, debt: Tokens, now: Time) -> Option<Self> {
        let (total, debt) = (self.parts_of(&whole, now), self.parts_in(debt));
        let exhausted = Self { parts: self.parts_in(self.burst), ..*self }.parts_at(now);
        let kept = total.saturating_sub(debt).min(exhausted) + debt;
        self.set_parts(now, kept);
        (kept < total).then_some(whole)
    }
}
