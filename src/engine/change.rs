//! Moving a limit to another quota.
//!
//! Two rules hold together.
//!
//! *It locks nobody out.* The new meter takes over what is in use, but no more than it would hold
//! had it been exhausted at the last charge. Debt comes on top of that.
//!
//! *It mints nothing.* Whatever the new meter did not take over is remembered until it would have
//! drained, and counts again under any quota that has room for it.

use core::mem;

use super::{
    algorithm::Algorithm,
    extras::{Refunds, Remembered},
    meter::{AnyMeter, Bucket, Meter, TakeOver},
    state::LimitState,
};
use crate::{
    quota::Quota,
    units::{Time, Tokens},
};

/// The state has been advanced to `now`.
pub fn change_quota(state: &mut LimitState, algorithm: Algorithm, quota: Quota, now: Time) {
    if state.quota == quota {
        return;
    }
    state.quota = quota;
    if state.extras.is_none() && state.meter.is_idle(now) {
        state.meter = AnyMeter::new(algorithm, &quota, now);
        return;
    }

    let extras = state.extras.get_or_insert_default();
    let remembered = &mut extras.remembered;
    let charged_at = last_charge(&state.meter, remembered).min(now);
    let mut old = mem::replace(&mut state.meter, AnyMeter::new(algorithm, &quota, charged_at));
    let new = &mut state.meter;
    // Places in flight are never refunded.
    let refundable_until = if old.rate().is_some() { old.idle_at(now) } else { now };
    let keeps_pace = old.is_like(new) && !drains_faster(&old, new);

    let was_remembered = remembered.take_like(new);
    let had_memory = was_remembered.is_some();
    unlog_debt(&mut old, remembered, now);
    let debt = carry_debt(&old, remembered, now);
    let mut whole = counted_like(old, new, debt, remembered, now);
    if let Some(earlier) = was_remembered {
        whole = merge(whole, earlier, now);
    }
    if remembered.incomplete_until.is_some() && new.rate().is_some() {
        whole = merge(whole, charged(new, new.capacity(), now), now);
    }
    new.advance(now);
    let left_over = take_over(new, whole, debt, now);

    // A refund rests on the usage having drained no faster than it does now, with nothing cut off.
    if refundable_until > now || extras.refunds.is_some() {
        let refunds = Refunds::kept_until(&mut extras.refunds, refundable_until, now);
        if !keeps_pace || had_memory || left_over.is_some() {
            refunds.void();
        }
    }
    if let Some(left_over) = left_over {
        remembered.keep(left_over, now);
    }
    if quota.is_unlimited() {
        remembered.forget();
    }
}

/// A limit on work in flight does not know when the rate before it was last charged.
fn last_charge(meter: &AnyMeter, remembered: &Remembered) -> Time {
    remembered.meters.iter().map(Meter::charged_at).fold(meter.charged_at(), Time::max)
}

fn drains_faster(old: &AnyMeter, new: &AnyMeter) -> bool {
    match (old, new) {
        (AnyMeter::Bucket(old), AnyMeter::Bucket(new)) => old.rate.is_faster_than(new.rate),
        (AnyMeter::WarmUp(_), _) => true,
        _ => false,
    }
}

/// A log's debt counts on top of its entries, so what it logged of the remembered debt must leave
/// them, or it would count twice. That is sure to be there for one period after the last change.
fn unlog_debt(old: &mut AnyMeter, remembered: &Remembered, now: Time) {
    if let (AnyMeter::SlidingLog(log), Some(debt)) = (old, remembered.debt) {
        if now - debt.charged_at < log.rate.period {
            log.owe_again(debt.used(now) - log.debt, debt.charged_at);
        }
    }
}

/// The debt that the new meter starts with. It is remembered too, because under a larger capacity
/// it looks like any other usage.
fn carry_debt(old: &AnyMeter, remembered: &mut Remembered, now: Time) -> Tokens {
    let earlier = remembered.debt.map_or(Tokens::ZERO, |debt| debt.used(now));
    let present = old.debt(now);
    if let Some(rate) = old.rate().filter(|_| present > earlier) {
        let mut debt = Bucket::new(rate, Tokens::ZERO, None, now);
        debt.charge(now, present);
        remembered.debt = Some(debt);
    } else if let Some(debt) = &mut remembered.debt {
        // This notes the time of the change.
        debt.charge(now, Tokens::ZERO);
    }
    present.max(earlier)
}

/// The old meter's usage as a meter like `new` counts it. If that is another way of counting, the
/// old meter is remembered.
fn counted_like(
    old: AnyMeter,
    new: &AnyMeter,
    debt: Tokens,
    remembered: &mut Remembered,
    now: Time,
) -> AnyMeter {
    if old.is_like(new) {
        return old;
    }
    let old = match remembered.take_like(&old) {
        Some(earlier) => merge(old, earlier, now),
        None => old,
    };
    let carried = match (&old, new) {
        (AnyMeter::SlidingLog(old), AnyMeter::SlidingLog(new)) => {
            AnyMeter::SlidingLog(old.with_period(new.rate.period, now))
        }
        // Places in flight and tokens of a rate are different things.
        (AnyMeter::InFlight(_), _) | (_, AnyMeter::InFlight(_)) => charged(new, Tokens::ZERO, now),
        _ => {
            let mut carried = charged(new, (old.used(now) - debt).min(new.capacity()), now);
            // A log's debt is no part of its entries.
            if debt > Tokens::ZERO && !matches!(new, AnyMeter::SlidingLog(_)) {
                carried.charge(now, debt);
            }
            carried
        }
    };
    match old {
        AnyMeter::SlidingLog(log) => remembered.keep(AnyMeter::SlidingLog(log.summary()), now),
        other => remembered.keep(other, now),
    }
    carried
}

/// What the idle meter `new` would hold now, had it been charged `tokens` at the last charge.
fn charged(new: &AnyMeter, tokens: Tokens, now: Time) -> AnyMeter {
    let mut meter = new.clone();
    meter.charge(new.charged_at(), tokens);
    meter.advance(now);
    meter
}

/// The two are alike.
fn merge(one: AnyMeter, other: AnyMeter, now: Time) -> AnyMeter {
    use AnyMeter::{Bucket, FixedWindow, InFlight, SlidingLog, SlidingWindow, WarmUp};
    match (one, other) {
        (Bucket(one), Bucket(other)) => Bucket(one.merge(other, now)),
        (FixedWindow(one), FixedWindow(other)) => FixedWindow(one.merge(other, now)),
        (SlidingWindow(one), SlidingWindow(other)) => SlidingWindow(one.merge(other, now)),
        (SlidingLog(one), SlidingLog(other)) => SlidingLog(one.merge(other, now)),
        (WarmUp(one), WarmUp(other)) => WarmUp(one.merge(other, now)),
        (InFlight(one), InFlight(other)) => InFlight(one.merge(other, now)),
        (unlimited, _) => unlimited,
    }
}

/// The two are alike.
fn take_over(new: &mut AnyMeter, whole: AnyMeter, debt: Tokens, now: Time) -> Option<AnyMeter> {
    use AnyMeter::{Bucket, FixedWindow, InFlight, SlidingLog, SlidingWindow, WarmUp};
    match (new, whole) {
        (Bucket(new), Bucket(whole)) => new.take_over(whole, debt, now).map(Bucket),
        (FixedWindow(new), FixedWindow(whole)) => new.take_over(whole, debt, now).map(FixedWindow),
        (SlidingWindow(new), SlidingWindow(whole)) => {
            new.take_over(whole, debt, now).map(SlidingWindow)
        }
        (SlidingLog(new), SlidingLog(whole)) => new.take_over(whole, debt, now).map(SlidingLog),
        (WarmUp(new), WarmUp(whole)) => new.take_over(whole, debt, now).map(WarmUp),
        (InFlight(new), InFlight(whole)) => new.take_over(whole, debt, now).map(InFlight),
        _ => None,
    }
}
