//! Restoring on a clock that reads less than it did at the save, as one that counts from the last
//! boot does. No time is taken to have passed.

use core::time::Duration;

use crate::{
    engine::{
        meter::{AnyMeter, FixedWindow, Meter, SlidingLog},
        state::LimitState,
    },
    units::{Nanos, Time, Tokens},
};

/// The state has been advanced to `saved_at`.
pub fn set_back(state: &mut LimitState, saved_at: Time, now: Time) {
    set_meter_back(&mut state.meter, saved_at, now);
    let Some(extras) = &mut state.extras else { return };
    let remembered = &mut extras.remembered;
    remembered.meters.iter_mut().for_each(|meter| set_meter_back(meter, saved_at, now));
    if let Some(debt) = &mut remembered.debt {
        let left = debt.parts_at(saved_at);
        debt.charged_at -= saved_at - now;
        debt.set_parts(now, left);
    }

    if let Some(ceiling) = &mut extras.ceiling {
        ceiling.since -= saved_at - now;
    }
    state.move_deadlines_back((saved_at - now).into());
}

impl LimitState {
    /// Moves back whatever ends at a set time, such as a pause, a lockout or a holder's places.
    ///
    /// A store with a single clock can note when it saves each state. If the clock later reads less
    /// than that, it was set back, and this keeps the key from waiting out the `step`. Usage needs
    /// no such help.
    ///
    /// ```
    /// use rateweir::engine::{LimitState, Operation, Rules, apply};
    /// use rateweir::{Algorithm, Quota};
    /// use std::time::Duration;
    ///
    /// let (mut state, minute) = (LimitState::new(), Duration::from_secs(60));
    /// let rules = Rules::new(Algorithm::TokenBucket, Quota::per_second(2));
    /// apply(&mut state, 5_000_000_000, &rules, &Operation::Pause(minute));
    /// state.move_deadlines_back(Duration::from_secs(5));
    /// assert_eq!(state.keep_for(0), Some(minute));
    /// ```
    pub fn move_deadlines_back(&mut self, step: Duration) {
        let shift = |time: &mut Time| *time -= Nanos::from(step);
        if let Some(in_flight) = self.in_flight_mut() {
            in_flight.holders.values_mut().for_each(|held| shift(&mut held.until));
        }
        let Some(extras) = &mut self.extras else { return };
        extras.remembered.incomplete_until.iter_mut().for_each(shift);
        extras.paused_until.iter_mut().for_each(shift);
        extras.own_quota.iter_mut().flat_map(|own| &mut own.until).for_each(shift);
        extras.ceiling.iter_mut().for_each(|ceiling| shift(&mut ceiling.until));
        extras.claim.iter_mut().for_each(|claim| shift(&mut claim.until));
        extras.catch_up.iter_mut().for_each(|catch_up| shift(&mut catch_up.until));
        if let Some(breaches) = &mut extras.breaches {
            shift(&mut breaches.locked_until);
            shift(&mut breaches.forgiven_at);
        }
        if let Some(slowdown) = &mut extras.slowdown {
            shift(&mut slowdown.since);
            shift(&mut slowdown.next_at);
        }
    }
}

fn set_meter_back(meter: &mut AnyMeter, saved_at: Time, now: Time) {
    match meter {
        AnyMeter::Bucket(bucket) => move_level(bucket, saved_at, now),
        AnyMeter::WarmUp(warm) => move_level(warm, saved_at, now),
        AnyMeter::FixedWindow(window) => move_window(window, saved_at, now),
        AnyMeter::SlidingWindow(window) => move_window(&mut window.current, saved_at, now),
        AnyMeter::SlidingLog(log) => move_log(log, saved_at, now),
        AnyMeter::Unlimited(_) | AnyMeter::InFlight(_) => {}
    }
}

fn move_level(meter: &mut impl Meter, saved_at: Time, now: Time) {
    // A charge of nothing takes off what had drained by the save.
    meter.charge(saved_at, Tokens::ZERO);
    meter.rewind(now);
}

/// It ends on the first boundary that leaves it at least the time that it had.
fn move_window(window: &mut FixedWindow, saved_at: Time, now: Time) {
    let last_moment = now + (window.end - saved_at) - Nanos(1);
    window.end = window.period.end_after(last_moment.max(now));
    window.charged_at = window.charged_at.min(now);
}

/// An entry that would lie before the clock's zero counts from there.
fn move_log(log: &mut SlidingLog, saved_at: Time, now: Time) {
    let step = saved_at - now;
    let mut moved = SlidingLog::new(log.rate, log.charged_at - step);
    log.grants().for_each(|(time, tokens)| moved.append(time - step, tokens));
    moved.debt = log.debt;
    *log = moved;
}
