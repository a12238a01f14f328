//! Telling from a run of counts when a window has ended, and whether there are windows at all.
//!
//! The style of a header only suggests how its budget refills: there are token buckets that report
//! in GitHub's style, and windows that report in OpenAI's.

use std::time::Duration;

use tokio::time::Instant;

use super::adjustment::Answered;
use crate::http::client::advice::{AdvisedCount, Refill};

/// How far off a reset in whole seconds can be.
pub const ROUNDING: Duration = Duration::from_secs(1);
/// How far off any other can be.
const EXACT_ROUNDING: Duration = Duration::from_millis(10);
/// No window is this short, so a count that comes back twice in this time is a bucket's.
const SHORTEST_WINDOW: Duration = Duration::from_millis(500);
/// A call that costs more than this share of a bucket may have to wait until it is nearly full.
const SMALL_COST: f64 = 0.1;

/// One reply's count.
#[derive(Clone, Copy)]
pub struct Reading {
    pub remaining: u64,
    pub sent_at: Instant,
    at: Instant,
    reset_after: Duration,
}

/// What a count means for those before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// It adds to them, or they have lapsed.
    None,
    /// The budget has come back before they said that it would.
    Refilled,
    /// It belongs to a window that has ended.
    OutOfDate,
}

/// The counts since the budget was last seen to start again.
#[derive(Clone, Copy)]
pub struct History {
    pub refill: Refill,
    pub first: Reading,
    pub lowest: Reading,
    /// The earliest that any of them gave, since rounding only makes a reset look later.
    pub resets_at: Instant,
    /// Whether the count has ever fallen by more than this process spent.
    pub is_shared: bool,
    /// By this process, from `first` on.
    spent: f64,
    refilled_at: Option<Instant>,
}

impl Reading {
    fn of(count: &AdvisedCount, call: &Answered) -> Self {
        let reset_after = count.reset_after.unwrap_or_default();
        Self { remaining: count.remaining, sent_at: call.sent_at, at: call.at, reset_after }
    }

    fn resets_at(&self) -> Instant {
        self.at + self.reset_after
    }
}

impl History {
    pub fn new(count: &AdvisedCount, call: &Answered) -> Self {
        let first = Reading::of(count, call);
        Self {
            refill: count.refill,
            first,
            lowest: first,
            resets_at: first.resets_at(),
            is_shared: false,
            spent: 0.0,
            refilled_at: None,
        }
    }

    /// Takes in a count of a budget of `size`, from a call that cost about `cost`.
    pub fn record(
        &mut self,
        count: &AdvisedCount,
        call: &Answered,
        cost: f64,
        size: f64,
    ) -> Change {
        let reading = Reading::of(count, call);
        let rounding = if count.reset_is_exact { EXACT_ROUNDING } else { ROUNDING };
        let doubt = rounding + call.latency().max(self.first.at - self.first.sent_at);
        let mut change = Change::None;
        if call.is_refused {
            // Whatever was made of the earlier counts, it has not worked.
            self.is_shared = true;
            if count.refill == Refill::AtReset || must_wait_for_reset(count, call, cost, size) {
                self.refill = Refill::AtReset;
            }
        }

        if reading.sent_at > self.resets_at {
            self.start_again(reading);
        } else if self.has_risen(reading, call) && reading.at + doubt >= self.resets_at {
            let is_too_soon = self.refilled_at.is_some_and(|at| reading.at - at < SHORTEST_WINDOW);
            if self.refill == Refill::AtReset {
                change = Change::Refilled;
            }
            if is_too_soon {
                self.refill = Refill::Continuous;
            }
            self.refilled_at = Some(reading.at);
            self.start_again(reading);
        } else if self.is_from_ended_window(reading, call, cost) {
            return Change::OutOfDate;
        } else if self.refill == Refill::AtReset && self.reset_recedes(reading, doubt) {
            (self.refill, change) = (Refill::Continuous, Change::Refilled);
        } else if count.reset_is_exact && self.reset_stands_still(reading, doubt, size) {
            self.refill = Refill::AtReset;
        }

        if reading.remaining < self.lowest.remaining {
            self.lowest = reading;
        }
        self.resets_at = self.resets_at.min(reading.resets_at());
        self.spent += cost;
        let at_start = count.limit.unwrap_or(self.first.remaining) as f64;
        let own = self.spent + call.others_in_flight as f64 * cost;
        self.is_shared |= at_start - self.lowest.remaining as f64 > own;
        change
    }

    fn start_again(&mut self, first: Reading) {
        *self = Self { first, lowest: first, resets_at: first.resets_at(), spent: 0.0, ..*self };
    }

    /// A call that was sent after the lowest count had arrived cannot bring an older one.
    fn has_risen(&self, reading: Reading, call: &Answered) -> bool {
        let lowest = self.lowest.remaining;
        // A call that succeeded was counted, so an equal count has refilled too.
        let is_higher = reading.remaining > lowest
            || reading.remaining == lowest && lowest > 0 && call.is_success;
        is_higher && reading.sent_at > self.lowest.at
    }

    /// Whether the reset has passed, or the call is older than this window and its count too low.
    fn is_from_ended_window(&self, reading: Reading, call: &Answered, cost: f64) -> bool {
        let fall = self.lowest.remaining.saturating_sub(reading.remaining) as f64;
        let is_too_low = fall > (call.others_in_flight as f64 + 1.0) * cost;
        reading.at >= self.resets_at || reading.sent_at < self.first.sent_at && is_too_low
    }

    /// A bucket takes longer to fill the more is taken from it, which a window never does.
    fn reset_recedes(&self, reading: Reading, doubt: Duration) -> bool {
        reading.remaining < self.first.remaining
            && reading.at + doubt < self.resets_at
            && reading.reset_after > self.first.reset_after + doubt
    }

    /// Whether the reset has stayed put, although a bucket's would clearly have moved.
    fn reset_stands_still(&self, reading: Reading, doubt: Duration, size: f64) -> bool {
        let taken = self.first.remaining.saturating_sub(reading.remaining) as f64;
        let share_of_used = taken / (size - reading.remaining as f64).max(taken).max(1.0);
        let would_have_moved = reading.reset_after.mul_f64(share_of_used);
        let (earlier, later) = (self.first.resets_at(), reading.resets_at());
        let moved = (later - earlier).max(earlier - later);
        moved <= doubt / 2 && would_have_moved > doubt * 2 && reading.at - self.first.at > doubt
    }
}

/// Whether a spent budget has refused a small call until its reset. A bucket would take it sooner.
fn must_wait_for_reset(count: &AdvisedCount, call: &Answered, cost: f64, size: f64) -> bool {
    let Some((reset_after, wait)) = count.reset_after.zip(call.retry_after) else { return false };
    let is_spent = (count.remaining as f64) < cost && cost <= size * SMALL_COST;
    is_spent && reset_after <= wait.saturating_add(ROUNDING)
}
