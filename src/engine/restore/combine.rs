//! Adding a saved state to one that is in use. They counted different requests, so usage adds up.

use alloc::vec::Vec;

use crate::{
    engine::{
        extras::{Extras, Remembered},
        meter::{AnyMeter, Bucket, FixedWindow, MOST_PARTS, Meter, SlidingLog},
        state::LimitState,
    },
    units::{Time, Tokens},
};

/// Both are under the same quota, and have been advanced to `now`.
pub fn add_state(live: &mut LimitState, saved: LimitState, now: Time) {
    let extras = live.extras.get_or_insert_default();
    let mut saved_extras = saved.extras.unwrap_or_default();
    keep_stricter_settings(extras, &saved_extras);

    // A remembered meter stands for all the usage, so it needs the other side's as well.
    let (ours, theirs) = (&mut extras.remembered, &mut saved_extras.remembered);
    for meter in &mut ours.meters {
        let counterpart = theirs.take_like(meter);
        add_to_remembered(meter, counterpart.as_ref().unwrap_or(&saved.meter), now);
    }
    for mut meter in theirs.meters.drain(..) {
        add_to_remembered(&mut meter, &live.meter, now);
        ours.keep(meter, now);
    }
    add_remembered_debt(ours, theirs, now);

    let debt_before = live.meter.debt(now) + saved.meter.debt(now);
    add_usage(&mut live.meter, &saved.meter, now);
    let new_debt = live.meter.debt(now) - debt_before;
    for meter in ours.meters.iter_mut().filter(|meter| meter.is_like(&live.meter)) {
        if let AnyMeter::SlidingLog(log) = meter {
            leave_out(log, new_debt);
        }
    }
}

/// A log's debt counts on top of what is remembered, so tokens that became debt must leave that.
fn leave_out(summary: &mut SlidingLog, debt: Tokens) {
    let mut rest = SlidingLog::new(summary.rate, summary.charged_at);
    summary.grants().for_each(|(time, tokens)| rest.append(time, tokens - debt));
    *summary = rest;
}

/// A quota or a server's count that this process was given is newer than a saved one.
fn keep_stricter_settings(live: &mut Extras, saved: &Extras) {
    live.own_quota = live.own_quota.or(saved.own_quota);
    live.ceiling = live.ceiling.or(saved.ceiling);
    live.paused_until = live.paused_until.max(saved.paused_until);
    let slowdowns = live.slowdown.into_iter().chain(saved.slowdown);
    live.slowdown = slowdowns.max_by_key(|slowdown| slowdown.ends_at());
    match (&mut live.breaches, saved.breaches) {
        (Some(ours), Some(theirs)) => {
            ours.count = ours.count.saturating_add(theirs.count);
            ours.locked_until = ours.locked_until.max(theirs.locked_until);
            ours.forgiven_at = ours.forgiven_at.max(theirs.forgiven_at);
        }
        (ours, theirs) => *ours = ours.or(theirs),
    }
}

fn add_remembered_debt(ours: &mut Remembered, theirs: &Remembered, now: Time) {
    ours.incomplete_until = ours.incomplete_until.max(theirs.incomplete_until);
    match (&mut ours.debt, theirs.debt) {
        (Some(ours), Some(theirs)) => {
            let both = ours.parts_at(now) + ours.parts_of(&theirs, now);
            ours.charged_at = ours.charged_at.min(theirs.charged_at);
            ours.set_parts(now, both);
        }
        (ours, theirs) => *ours = ours.or(theirs),
    }
}

/// A remembered log is one entry, and leaves debt out, since that counts on top of it.
fn add_to_remembered(meter: &mut AnyMeter, other: &AnyMeter, now: Time) {
    let are_alike = meter.is_like(other);
    match (meter, other) {
        (AnyMeter::SlidingLog(ours), AnyMeter::SlidingLog(theirs)) if are_alike => {
            let theirs = theirs.summary();
            ours.rate.count += theirs.used(now);
            add_log(ours, &theirs, now);
            *ours = ours.summary();
        }
        (meter, _) => add_usage(meter, other, now),
    }
}

/// It does nothing unless the two are alike.
fn add_usage(meter: &mut AnyMeter, other: &AnyMeter, now: Time) {
    if !meter.is_like(other) {
        return;
    }
    match (meter, other) {
        (AnyMeter::Bucket(ours), AnyMeter::Bucket(theirs)) => add_bucket(ours, theirs, now),
        (AnyMeter::FixedWindow(ours), AnyMeter::FixedWindow(theirs)) => add_window(ours, theirs),
        (AnyMeter::SlidingWindow(ours), AnyMeter::SlidingWindow(theirs)) => {
            add_window(&mut ours.current, &theirs.current);
            ours.previous += theirs.previous;
        }
        (AnyMeter::SlidingLog(ours), AnyMeter::SlidingLog(theirs)) => add_log(ours, theirs, now),
        (AnyMeter::WarmUp(ours), AnyMeter::WarmUp(theirs)) => {
            // It stays as warm as this process has made it.
            ours.charge(now, Tokens::ZERO);
            add_bucket(&mut ours.backlog, &theirs.backlog, now);
        }
        // Places in flight are not saved.
        _ => {}
    }
}

fn add_bucket(ours: &mut Bucket, theirs: &Bucket, now: Time) {
    ours.parts = (ours.parts_at(now) + ours.parts_of(theirs, now)).min(MOST_PARTS);
    ours.charged_at = now;
}

fn add_window(ours: &mut FixedWindow, theirs: &FixedWindow) {
    ours.used += theirs.used;
    ours.end = ours.end.max(theirs.end);
    ours.charged_at = ours.charged_at.max(theirs.charged_at);
}

/// Charges the grants of both to a new log, in order of time. What does not fit is debt.
fn add_log(ours: &mut SlidingLog, theirs: &SlidingLog, now: Time) {
    let mut grants: Vec<_> = ours.grants().chain(theirs.grants()).collect();
    grants.sort_unstable();
    let mut both = SlidingLog::new(ours.rate, now);
    for (time, tokens) in grants {
        both.charge(time.min(now), tokens);
    }
    both.charge(now, ours.debt + theirs.debt);
    both.charged_at = ours.charged_at.max(theirs.charged_at);
    *ours = both;
}
