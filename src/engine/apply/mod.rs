//! The one function that carries out an operation.
//!
//! Each kind of operation has a file: `taking` for requests, `settling` for corrections, and
//! `control` for the rest.

mod control;
mod settling;
mod taking;

use alloc::vec::Vec;

use super::{
    algorithm::Rules,
    change::change_quota,
    extras::Ceiling,
    meter::{AnyMeter, Meter, Unlimited},
    operation::{Mode, Operation},
    reply::Reply,
    state::LimitState,
    take::{View, charge},
};
use crate::{
    answer::{Denied, Usage},
    quota::Quota,
    units::{Time, Tokens},
};

/// Carries out `operation` on `state` at the time `now`, in nanoseconds on the limit's clock.
///
/// Windows start at multiples of their period on that clock, so a store should give Unix time. If
/// `now` is before the last charge, the clock is taken to have been set back, and no time to have
/// passed. The [module](super) has an example.
pub fn apply(state: &mut LimitState, now: u64, rules: &Rules, operation: &Operation) -> Reply {
    let now = Time(now);
    state.advance(now);
    let quota = state.quota_under(rules);
    let mut limit = Limit { state, rules, quota, now };
    let mut reply = Reply::Done;
    match *operation {
        Operation::Take(ref request) => {
            reply = limit.take(request);
            limit.end_wait_with_own_quota(&mut reply);
        }
        Operation::Usage { ahead } => reply = Reply::Usage(limit.usage(Tokens(ahead))),
        Operation::Settle { receipt, actual } => limit.settle(receipt, Tokens(actual)),
        Operation::Cancel(receipt) => limit.cancel(receipt),
        Operation::Release { places, holder } => limit.release(Tokens(places), holder),
        Operation::Renew { places, holder } => limit.renew(Tokens(places), holder),
        Operation::Pause(duration) => limit.pause(duration),
        Operation::Resume => limit.resume(),
        Operation::Reset => limit.reset(),
        Operation::SetQuota { quota, lasts } => limit.set_quota(quota, lasts),
        Operation::Sync(count) => limit.sync(count),
        Operation::SlowDown => limit.slow_down(),
        Operation::Claim { turn, cost } => {
            limit.state.extras_mut().set_claim(turn, Tokens(cost), now);
        }
    }
    state.tidy(now);
    reply
}

/// Carries out one operation on each of several different limits, all or nothing.
///
/// # Errors
///
/// If any request for tokens is refused, the refusal with the longest wait. Nothing is then
/// charged, but the states must still be saved: a refusal can move a key to another quota, or lock
/// it out.
pub fn apply_all(
    limits: &mut [(&mut LimitState, Rules, Operation)],
    now: u64,
) -> Result<Vec<Reply>, Denied> {
    let mut refusal = None;
    for (index, (state, rules, operation)) in limits.iter_mut().enumerate() {
        let Operation::Take(request) = operation else { continue };
        let reply = match request.mode {
            // Whether a booking is accepted shows only by making it.
            Mode::Reserve => apply(&mut state.clone(), now, rules, operation),
            Mode::Peek => apply(state, now, rules, operation),
            _ => apply(state, now, rules, &Operation::Take(request.in_mode(Mode::Check))),
        };
        if let Reply::Denied(denied) = reply {
            refusal = Some(denied.at(index).or_longer(refusal));
        }
    }
    match refusal {
        Some(denied) => Err(denied),
        None => {
            let each = limits.iter_mut();
            Ok(each.map(|(state, rules, operation)| apply(state, now, rules, operation)).collect())
        }
    }
}

/// One limit during one operation.
struct Limit<'a> {
    state: &'a mut LimitState,
    rules: &'a Rules,
    /// The quota that the caller goes by, which the state may not be under yet.
    quota: Quota,
    now: Time,
}

impl Limit<'_> {
    /// Moves the state to the caller's quota. A call without limit leaves it as it is.
    fn adopt_quota(&mut self) {
        if !self.quota.is_unlimited() {
            change_quota(self.state, self.rules.algorithm, self.quota, self.now);
        }
    }

    /// Runs `look` on the limit under the caller's quota, and leaves the state where it was.
    fn without_moving<T>(&mut self, look: impl FnOnce(&mut Limit<'_>) -> T) -> T {
        if self.quota.is_unlimited() || self.state.quota == self.quota {
            return look(self);
        }
        let mut moved = Limit { state: &mut self.state.clone(), ..*self };
        moved.adopt_quota();
        look(&mut moved)
    }

    fn ceiling(&self) -> Option<Ceiling> {
        self.state.extras.as_ref()?.ceiling
    }

    fn remember_charge(&mut self, cost: Tokens) {
        if let (AnyMeter::Bucket(bucket), Some(extras)) =
            (&self.state.meter, &mut self.state.extras)
        {
            extras.remembered.follow(bucket, self.now, cost);
        }
    }

    /// Charges without judging.
    fn add_usage(&mut self, cost: Tokens) {
        if cost > Tokens::ZERO && self.state.meter.rate().is_some() {
            charge(&mut self.state.meter, self.state.extras.as_deref_mut(), self.now, cost);
            self.remember_charge(cost);
            if let Some(extras) = &mut self.state.extras {
                extras.remembered.add_window_debt(&self.state.meter, self.now, cost);
            }
        }
    }

    fn usage(&mut self, ahead: Tokens) -> Usage {
        let last_quota = (!self.state.meter.is_idle(self.now)).then_some(self.state.quota);
        self.without_moving(|limit| {
            let Limit { state, quota, now, .. } = limit;
            let unlimited = AnyMeter::Unlimited(Unlimited);
            let meter = if quota.is_unlimited() { &unlimited } else { &state.meter };
            let view = View { meter, extras: state.extras.as_deref(), now: *now, ahead };
            let debt = meter.debt(*now);
            Usage {
                own_quota: state.own_quota(),
                last_quota,
                used: (meter.used(*now) - debt).0,
                debt: debt.0,
                pause_left: state.pause_left(*now).into(),
                ..Usage::new(*quota, view.figures(Tokens::ZERO).into())
            }
        })
    }
}
