//! Following one of a server's budgets from reply to reply.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    adjustment::{Adjustment, Answered, Cap, Pace},
    history::{Change, History, ROUNDING},
};
use crate::{
    Quota, ServerCount,
    http::client::advice::{AdvisedCount, CountUnit, Refill},
};

/// What is left in a bucket for others to take between two replies: a few calls and a share of its
/// size, but no more than a part of a small one.
const BUCKET_MARGIN_CALLS: f64 = 3.0;
const BUCKET_MARGIN_SHARE: f64 = 0.02;
const LARGEST_BUCKET_MARGIN: f64 = 0.4;
/// Urgent calls may dip into the margin, so they wait only if they drain the bucket by themselves.
const SHARE_LEFT_BY_URGENT_CALLS: f64 = 0.75;
/// A bucket refills while calls are in flight, so they count for at most this share of it.
const LARGEST_SHARE_IN_FLIGHT: f64 = 0.5;
/// Most limits that name no period are by the minute.
const USUAL_REFILL_TIME: Duration = Duration::from_secs(60);

/// The share of a window's rate that others are assumed to spend during a round trip.
const OTHERS_SHARE: f64 = 0.4;
/// Calls that are spread out go on an older count, so the margin must last this many round trips.
const ROUND_TRIPS_WHEN_SPREAD: f64 = 3.0;
const LARGEST_WINDOW_MARGIN: f64 = 0.125;
/// The share of a window that is given out evenly, so that some is there for urgent calls.
const SPREAD_SHARE: f64 = 0.5;
/// A reset can come sooner than it seems, so the spreading ends early: by this share of the window,
/// and by at most a second.
const EARLY_SHARE: f64 = 0.2;

/// The most of a budget that a call of unknown cost is assumed to take.
const LARGEST_GUESSED_COST: f64 = 0.1;

/// What the client itself knows about a unit.
#[derive(Clone, Copy)]
pub struct Known {
    /// Its own quota, if that is a rate.
    pub quota: Option<Quota>,
    /// What a call typically costs.
    pub cost: Option<f64>,
    pub max_pause: Duration,
}

pub struct Budget {
    unit: CountUnit,
    limit: Option<u64>,
    /// The limit, or else the most that has been seen to remain.
    size: f64,
    /// The least that has been seen in use, which includes the call that saw it.
    least_used: f64,
    longest_reset: Duration,
    history: History,
}

impl Budget {
    pub fn new(count: &AdvisedCount, call: &Answered) -> Self {
        let AdvisedCount { unit, limit, .. } = *count;
        let history = History::new(count, call);
        Self {
            unit,
            limit,
            size: 1.0,
            least_used: f64::MAX,
            longest_reset: Duration::ZERO,
            history,
        }
    }

    pub fn is_the_one_in(&self, count: &AdvisedCount) -> bool {
        (self.unit, self.limit) == (count.unit, count.limit)
    }

    /// Adds to `adjustment` what follows from a count, which is nothing if the count is out of date.
    pub fn follow(
        &mut self,
        count: &AdvisedCount,
        call: &Answered,
        known: Known,
        adjustment: &mut Adjustment,
    ) {
        let count = &self.within_period(*count, known);
        let remaining = count.remaining as f64;
        self.size = self.size.max(count.limit.map_or(remaining + 1.0, |limit| limit as f64));
        self.least_used = self.least_used.min(self.size - remaining);
        let guess = self.least_used.min(self.size * LARGEST_GUESSED_COST).max(1.0);
        let cost = known.cost.unwrap_or(guess);

        let change = self.history.record(count, call, cost, self.size);
        let cap = match (self.history.refill, count.reset_after) {
            (Refill::AtReset, Some(_)) if change == Change::OutOfDate => None,
            (Refill::AtReset, Some(_)) => Some(self.follow_window(call, cost, adjustment)),
            _ => self.follow_bucket(count, call, cost, known, adjustment),
        };
        if let Some(count) = cap {
            adjustment.add_cap(Cap {
                unit: self.unit,
                count,
                replaces_earlier: change == Change::Refilled,
            });
        }
    }

    /// Rounding can put a reset more than a whole window away. If the budget is the client's own
    /// quota in all but that, the quota's period is the better guess.
    fn within_period(&mut self, count: AdvisedCount, known: Known) -> AdvisedCount {
        self.longest_reset = self.longest_reset.max(count.reset_after.unwrap_or_default());
        let is_the_same = |quota: &Quota| {
            count.limit == Some(quota.count()) && self.longest_reset <= quota.period() + ROUNDING
        };
        let Some(quota) = known.quota.filter(is_the_same) else { return count };
        AdvisedCount {
            reset_after: count.reset_after.map(|wait| wait.min(quota.period())),
            ..count
        }
    }

    /// Plans a pace that keeps the server's bucket a little above empty, and returns the cap.
    fn follow_bucket(
        &self,
        count: &AdvisedCount,
        call: &Answered,
        cost: f64,
        known: Known,
        adjustment: &mut Adjustment,
    ) -> Option<ServerCount> {
        let remaining = count.remaining as f64;
        let until_full = count.reset_after.filter(|wait| !wait.is_zero());
        let stated = until_full.map(|wait| (self.size - remaining).max(cost) / wait.as_secs_f64());
        let guess = stated.unwrap_or(self.size / USUAL_REFILL_TIME.as_secs_f64());
        // A much slower quota, such as a daily one, is another budget, which this must not empty.
        let is_this_budget =
            |quota: &Quota| self.limit == Some(quota.count()) || guess <= 2.0 * per_second(*quota);
        let own = known.quota.filter(is_this_budget).map(per_second);
        let refill = stated.into_iter().chain(own).reduce(f64::min).unwrap_or(guess);

        let in_flight = call.others_in_flight as f64 * cost;
        let in_flight = in_flight.min(self.size * LARGEST_SHARE_IN_FLIGHT);
        let margin = BUCKET_MARGIN_CALLS * cost + BUCKET_MARGIN_SHARE * self.size;
        let margin = margin.min(self.size * LARGEST_BUCKET_MARGIN);

        // The pace stands until the next reply, or until the bucket has had time to fill.
        let time_to_fill = Duration::try_from_secs_f64(self.size / refill);
        let lasts = time_to_fill.unwrap_or(Duration::MAX).min(known.max_pause);
        let pace_that_leaves = |margin: f64| {
            let spare = (remaining - in_flight - margin) / cost;
            Pace::steering(spare, refill / cost, call.latency(), lasts)
        };
        adjustment.add_pace(pace_that_leaves(margin));
        if call.has_urgent_calls {
            adjustment.add_urgent_pace(pace_that_leaves(margin * SHARE_LEFT_BY_URGENT_CALLS));
        }
        let (remaining, in_flight) = (count.remaining, in_flight as u64);
        own.map(|_| ServerCount { remaining, reset_after: None, in_flight })
    }

    /// Returns a cap that stops short of the window's end if others spend it too. If there are
    /// urgent calls, it also plans a pace that spreads the window.
    fn follow_window(
        &self,
        call: &Answered,
        cost: f64,
        adjustment: &mut Adjustment,
    ) -> ServerCount {
        let History { first, lowest, resets_at, is_shared, .. } = self.history;
        let (at_first, span) = (first.remaining as f64, seconds_between(first.sent_at, resets_at));
        let mut margin = 0.0;
        if is_shared {
            let round_trips = if call.has_urgent_calls { ROUND_TRIPS_WHEN_SPREAD } else { 1.0 };
            let unseen_for = call.latency().as_secs_f64() * round_trips;
            let spent_unseen = OTHERS_SHARE * at_first * (unseen_for / span);
            margin = (cost + spent_unseen).min(at_first * LARGEST_WINDOW_MARGIN).ceil();
        }
        let held_back = call.others_in_flight as f64 * cost + margin;
        let reset_after = resets_at - call.at;

        if call.has_urgent_calls {
            let early = (span * EARLY_SHARE).min(1.0);
            let release = SPREAD_SHARE * at_first / (span - early);
            let not_yet_released = release * (reset_after.as_secs_f64() - early).max(0.0);
            let spare = lowest.remaining as f64 - held_back - not_yet_released;
            adjustment.add_pace(Pace::steering(
                spare / cost,
                release / cost,
                call.latency(),
                reset_after,
            ));
        }
        let (remaining, in_flight) = (lowest.remaining, held_back as u64);
        ServerCount { remaining, reset_after: Some(reset_after), in_flight }
    }
}

fn per_second(quota: Quota) -> f64 {
    quota.count() as f64 / quota.period().as_secs_f64()
}

/// Never zero, so that it can divide.
fn seconds_between(start: Instant, end: Instant) -> f64 {
    (end - start).max(Duration::from_millis(1)).as_secs_f64()
}
