//! Any operation on one key of a shard, and storing what is left of the key afterwards.

use std::{
    borrow::Borrow,
    hash::{BuildHasher, Hash},
    mem,
};

use super::{
    entry::Full,
    room::Room,
    shard::{Context, Location, Lookup, QuotaChoice, Shard},
};
use crate::{
    answer::{Delay, Denied, Reason},
    engine::{Mode, Operation, Reply, Rules, Take},
    local::{Reading, Wakeups},
    quota::Quota,
    units::{Nanos, Tokens},
};

/// The most keys that a shard keeps only for refunds, beyond its allowance.
const SPARE_FOR_REFUNDS: usize = 1_024;

impl<K: Hash + Eq> Shard<K> {
    pub fn apply<Q>(
        &mut self,
        context: &Context<'_, impl BuildHasher>,
        lookup: &Lookup<'_, Q>,
        reading: Reading,
        operation: &Operation,
        wakeups: &mut Wakeups,
    ) -> Reply
    where
        K: Borrow<Q>,
        Q: Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let choice = match (operation, lookup.choice) {
            // The default is what a key's own quota is compared with, and goes back to.
            (Operation::SetQuota { .. }, QuotaChoice::Named(_)) => QuotaChoice::Default,
            (_, choice) => choice,
        };
        let rules = self.rules(context.algorithm, choice);
        let has_plan = !matches!(choice, QuotaChoice::Default);
        let (location, mut full) = self.take_out(context, lookup);
        full.slot.advance(reading.now, context.algorithm);
        let mut room = None;
        let reply = match operation {
            Operation::Take(request) => {
                if needs_room(&full, &rules) {
                    room = Some(self.find_room(context, &rules, Tokens(request.least)));
                }
                match room {
                    Some(Err(wait)) => {
                        refuse_for_room(&mut full, reading, &rules, request, wait, wakeups)
                    }
                    _ => take_from(&mut full, reading, &rules, has_plan, request, wakeups),
                }
            }
            other => {
                let quota_before = full.slot.state.quota;
                let reply = full.slot.apply(reading, &rules, other, wakeups);
                let is_set = matches!(other, Operation::SetQuota { .. });
                if is_set || full.slot.state.quota != quota_before {
                    full.has_plan = has_plan;
                }
                reply
            }
        };
        // An idle key that is being asked is not worth dropping and storing again.
        let stays_counted = matches!(operation, Operation::Take(_));
        self.update_count(context, &rules, &mut full, room, stays_counted);
        self.put_back(context, lookup, location, full);
        reply
    }

    /// Runs `action` on a key without charging it, as its waiters do.
    pub fn with_full<Q, T>(
        &mut self,
        context: &Context<'_, impl BuildHasher>,
        lookup: &Lookup<'_, Q>,
        action: impl FnOnce(&mut Full, &Rules) -> T,
    ) -> T
    where
        K: Borrow<Q>,
        Q: Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let rules = self.rules(context.algorithm, lookup.choice);
        let (location, mut full) = self.take_out(context, lookup);
        let result = action(&mut full, &rules);
        self.put_back(context, lookup, location, full);
        result
    }

    /// The key stays in its table meanwhile, with a blank state if it is a full one.
    pub fn take_out<Q: Eq + ?Sized, S>(
        &mut self,
        context: &Context<'_, S>,
        lookup: &Lookup<'_, Q>,
    ) -> (Option<Location>, Full)
    where
        K: Borrow<Q>,
    {
        let index = self.compact.index_of(lookup.hash, lookup.key);
        if let Some(entry) = index.and_then(|index| self.compact.get(index)) {
            return (index.map(Location::Compact), self.expand(context.algorithm, entry));
        }
        let Ok(found) = self.full.find_entry(lookup.hash, lookup.is_entry()) else {
            return (None, Full::default());
        };
        let index = found.bucket_index();
        let (_, full) = found.into_mut();
        let blank = Full { is_counted: full.is_counted, ..Full::default() };
        (Some(Location::Full(index)), mem::replace(full, blank))
    }

    /// Counts the key against the cap if it is now in use, and stops counting it if it is not.
    pub fn update_count<S>(
        &mut self,
        context: &Context<'_, S>,
        rules: &Rules,
        full: &mut Full,
        room: Option<Result<Room, Delay>>,
        stays_counted: bool,
    ) {
        let state = &full.slot.state;
        if state.is_idle(self.latest) {
            full.is_counted &= stays_counted;
            full.was_refused = false;
        } else if !full.is_counted {
            match room.unwrap_or_else(|| self.find_room(context, rules, Tokens::ZERO)) {
                Ok(room) => {
                    self.make_room(context, room);
                    full.is_counted = true;
                }
                // A pause or a quota is kept even if there is no room.
                Err(_) if state.has_settings() || state.has_work_in_flight() => {}
                Err(_) => {
                    context.budget.count_eviction();
                    full.slot.state = Default::default();
                }
            }
        }
    }

    pub fn put_back<Q>(
        &mut self,
        context: &Context<'_, impl BuildHasher>,
        lookup: &Lookup<'_, Q>,
        location: Option<Location>,
        mut full: Full,
    ) where
        Q: ToOwned<Owned: Into<K>> + ?Sized,
    {
        full.visited_at = self.latest;
        let is_kept = full.is_counted || self.is_kept_uncounted(&full);
        let key = match (location, self.compress(&full)) {
            (Some(Location::Compact(index)), Some(compact)) => {
                if let Some(entry) = self.compact.get_mut(index) {
                    *entry = compact;
                }
                return;
            }
            (Some(Location::Full(index)), None) if is_kept => {
                if let Some((_, entry)) = self.full.get_bucket_mut(index) {
                    self.uncounted += usize::from(!full.is_counted);
                    self.uncounted -= usize::from(!entry.is_counted);
                    **entry = full;
                }
                return;
            }
            (Some(location), _) => self.take_key(location),
            (None, _) => is_kept.then(|| lookup.key.to_owned().into()),
        };
        if let Some(key) = key.filter(|_| is_kept) {
            let stored_at = self.insert(context.hasher, lookup.hash, key, full);
            if location.is_none() {
                self.candidate = Some(stored_at);
            }
        }
    }

    fn is_kept_uncounted(&self, full: &Full) -> bool {
        let has_room_for_refunds = self.uncounted < self.allowance + SPARE_FOR_REFUNDS;
        full.slot.waiters() > 0
            || !full.slot.state.is_idle(self.latest)
            || has_room_for_refunds && !full.slot.is_as_new(self.latest)
    }

    /// Moves every key that follows the default to a new one.
    pub fn set_default_quota(
        &mut self,
        context: &Context<'_, impl BuildHasher>,
        quota: Quota,
        wakeups: &mut Wakeups,
    ) {
        if self.default_quota == quota {
            return;
        }
        let compact = self.compact.take_followers();
        let expand = |(entry, key)| (key, self.expand(context.algorithm, &entry));
        let followers: Vec<_> = compact.into_iter().map(expand).collect();
        self.default_quota = quota;

        let rules = Rules::new(context.algorithm, quota);
        let reading = Reading { now: self.latest, lag: Nanos::ZERO };
        let to_default = Operation::SetQuota { quota: None, lasts: None };
        for (_, full) in &mut self.full {
            full.slot.advance(reading.now, context.algorithm);
            if !full.has_plan && full.slot.state.own_quota().is_none() {
                full.slot.apply(reading, &rules, &to_default, wakeups);
            }
            if full.is_counted && full.slot.state.is_idle(reading.now) {
                full.is_counted = false;
                self.uncounted += 1;
            }
            full.slot.wake_all(wakeups);
        }
        for (key, mut full) in followers {
            full.slot.apply(reading, &rules, &to_default, wakeups);
            full.is_counted = !full.slot.state.is_idle(reading.now);
            if full.is_counted || self.is_kept_uncounted(&full) {
                self.insert(context.hasher, context.hasher.hash_one(&key), key, full);
            }
        }
    }
}

/// A key that is kept for a pause or a quota is served even if there is no room.
fn needs_room(full: &Full, rules: &Rules) -> bool {
    let state = &full.slot.state;
    !full.is_counted && !state.has_settings() && !state.quota_under(rules).is_unlimited()
}

fn take_from(
    full: &mut Full,
    reading: Reading,
    rules: &Rules,
    has_plan: bool,
    request: &Take,
    wakeups: &mut Wakeups,
) -> Reply {
    let reply = full.slot.apply(reading, rules, &Operation::Take(*request), wakeups);
    if !request.only_looks() && !full.slot.state.quota_under(rules).is_unlimited() {
        full.has_plan = has_plan;
        full.was_refused |= matches!(reply, Reply::Denied(_));
    }
    reply
}

/// The answer for a key that cannot be stored. A cost of zero still passes.
fn refuse_for_room(
    full: &mut Full,
    reading: Reading,
    rules: &Rules,
    request: &Take,
    wait: Delay,
    wakeups: &mut Wakeups,
) -> Reply {
    let peek = Operation::Take(request.in_mode(Mode::Peek));
    let mut reply = full.slot.apply(reading, rules, &peek, wakeups);
    if let Reply::Granted(granted) = &mut reply {
        granted.record.change_figures(|figures| figures.remaining = Tokens::ZERO);
        if request.most > 0 {
            let wait = wait.longer_by(reading.lag).into();
            return Reply::Denied(Denied::new(Reason::TooManyKeys, wait, granted.balance()));
        }
    }
    reply
}
