//! The requests that a key's meter decides alone, without the steps in `visit`.
//!
//! Each function returns `None`, with nothing changed, for a request that is not its case. The
//! benchmarks "keyed" and "surface" show what they gain.

use std::{
    borrow::Borrow,
    hash::{BuildHasher, Hash},
    mem::ManuallyDrop,
};

use super::{
    entry::{Compact, Full, Small},
    shard::{Context, Location, Lookup, QuotaChoice, Shard},
};
use crate::{
    answer::Permit,
    engine::{
        self, Algorithm, Decision, Reply, Take,
        meter::{AnyMeter, with_meter},
    },
    quota::Quota,
    units::{Time, Tokens},
};

impl<K: Hash> Shard<K> {
    /// For a compact key that is under the caller's quota.
    #[inline(always)]
    pub fn take_compact<Q>(
        &mut self,
        algorithm: Algorithm,
        lookup: &Lookup<'_, Q>,
        request: &Take,
        locks_out: impl Fn() -> bool,
    ) -> Option<Decision>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let entry = self.compact.find_mut(lookup.hash, lookup.key)?;
        let quota = match lookup.choice {
            QuotaChoice::Default => Some(&self.default_quota).filter(|_| entry.plan() == 0)?,
            QuotaChoice::OtherDefault(asked) | QuotaChoice::Named(asked) => {
                let kept = self.plans.get(entry.plan().checked_sub(1)?)?;
                Some(kept).filter(|kept| *kept == asked)?
            }
        };
        entry.take(algorithm, quota, self.latest, request, locks_out)
    }

    /// For a key that is under the caller's quota and can never be compact, or for a new key.
    #[inline]
    pub fn take_other<Q>(
        &mut self,
        context: &Context<'_, impl BuildHasher>,
        lookup: &Lookup<'_, Q>,
        request: &Take,
    ) -> Option<Reply>
    where
        K: Borrow<Q>,
        Q: Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let (quota, has_plan) = match lookup.choice {
            QuotaChoice::Default => (&self.default_quota, false),
            QuotaChoice::OtherDefault(quota) | QuotaChoice::Named(quota) => (quota, true),
        };
        if let Some((_, full)) = self.full.find_mut(lookup.hash, lookup.is_entry()) {
            return full.take_plainly(quota, has_plan, self.latest, request);
        }
        if !request.charges() || self.compact.index_of(lookup.hash, lookup.key).is_some() {
            return None;
        }
        let plan = if has_plan { self.number_of(quota)? } else { 0 };
        let (entry, decision) = first_charge(context.algorithm, quota, plan, self.latest, request)?;

        let rules = self.rules(context.algorithm, lookup.choice);
        let room = self.find_room(context, &rules, Tokens(request.least)).ok()?;
        self.make_room(context, room);
        let index = self.compact.insert_copy(context.hasher, lookup.hash, lookup.key, entry);
        self.candidate = Some(Location::Compact(index));
        Some(decision.into_reply(request.mode))
    }
}

/// A new key's entry after `request`, if that is charged.
fn first_charge(
    algorithm: Algorithm,
    quota: &Quota,
    plan: usize,
    now: Time,
    request: &Take,
) -> Option<(Compact, Decision)> {
    let mut entry = Compact::unused(plan, now);
    let decision = entry.take(algorithm, quota, now, request, || false)?;
    (decision.record.cost > 0).then_some((entry, decision))
}

impl Compact {
    #[inline(always)]
    fn take(
        &mut self,
        algorithm: Algorithm,
        quota: &Quota,
        now: Time,
        request: &Take,
        locks_out: impl Fn() -> bool,
    ) -> Option<Decision> {
        if quota.calendar().is_some() {
            return None;
        }
        // A new meter owns no memory, and a call to drop it would keep it out of registers.
        match *ManuallyDrop::new(AnyMeter::new(algorithm, quota, self.charged_at)) {
            AnyMeter::Bucket(meter) => self.take_on(meter, now, request, locks_out),
            AnyMeter::FixedWindow(meter) => self.take_on(meter, now, request, locks_out),
            AnyMeter::SlidingWindow(meter) => self.take_on(meter, now, request, locks_out),
            _ => None,
        }
    }

    #[inline(always)]
    fn take_on(
        &mut self,
        mut meter: impl Small,
        now: Time,
        request: &Take,
        locks_out: impl Fn() -> bool,
    ) -> Option<Decision> {
        self.load_into(&mut meter);
        let decision = engine::take(&mut meter, None, now, request);
        if decision.is_granted && request.charges() {
            self.store(&meter)?;
        } else if !decision.is_granted && !request.only_looks() {
            if locks_out() {
                return None;
            }
            self.mark_refused();
        }
        Some(decision)
    }
}

impl Full {
    fn take_plainly(
        &mut self,
        quota: &Quota,
        has_plan: bool,
        now: Time,
        request: &Take,
    ) -> Option<Reply> {
        // One that may fit the compact table goes the long way, which moves it there.
        if !self.is_counted || self.has_plan != has_plan || self.slot.state.meter.may_be_small() {
            return None;
        }
        let mut permit = Permit::none();
        let decision = self.slot.take_plainly(quota, request, &mut permit, |meter| {
            Some(with_meter!(meter, |meter| engine::take(meter, None, now, request)))
        })?;
        self.visited_at = now;
        self.was_refused |= !decision.is_granted && !request.only_looks();
        Some(decision.with_permit(permit, request.mode))
    }
}
