//! The keys behind one lock.

use std::{
    borrow::Borrow,
    hash::{BuildHasher, Hash},
};

use hashbrown::HashTable;

use super::{
    budget::KeyBudget,
    compact_keys::CompactKeys,
    entry::{Compact, Full, MOST_PLANS},
};
use crate::{
    engine::{Algorithm, LimitState, Rules},
    local::Slot,
    quota::Quota,
    units::Time,
};

/// A key is in at most one of the two tables.
// In this order, what a call writes shares the lock's cache line.
#[repr(C)]
pub struct Shard<K> {
    /// Keys are judged no earlier than the latest time seen, so dropping an idle key changes no answer
    /// even if the clock then steps back.
    pub latest: Time,
    pub compact: CompactKeys<K>,
    pub default_quota: Quota,
    /// The quotas that compact keys have named, by their number less one.
    pub plans: Vec<Quota>,
    pub full: HashTable<(K, Box<Full>)>,
    /// How many in `full` do not count against the cap.
    pub uncounted: usize,
    /// From the budget: one for each counted key, and at times one spare.
    pub allowance: usize,
    /// Where, in each table, the last search for a key to drop ended.
    pub hands: [usize; 2],
    /// The key that the next search starts with: the last newcomer, or the next to be idle.
    pub candidate: Option<Location>,
}

/// A bucket of one of the tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Compact(usize),
    Full(usize),
}

/// What all shards of a limiter share.
pub struct Context<'a, S> {
    pub algorithm: Algorithm,
    pub hasher: &'a S,
    pub budget: &'a KeyBudget,
}

/// One caller's key.
pub struct Lookup<'a, Q: ?Sized> {
    pub key: &'a Q,
    pub hash: u64,
    pub choice: QuotaChoice<'a>,
}

/// The quota that a caller goes by.
#[derive(Clone, Copy, Debug)]
pub enum QuotaChoice<'a> {
    /// The key's own, or else the limiter's default.
    Default,
    /// The key's own, or else this one.
    OtherDefault(&'a Quota),
    Named(&'a Quota),
}

impl<Q: Eq + ?Sized> Lookup<'_, Q> {
    /// A copy for a call that is not inlined, so that this one can stay in registers.
    #[inline(always)]
    #[allow(clippy::needless_match, reason = "a plain copy is made through memory")]
    pub fn copied(&self) -> Self {
        let choice = match self.choice {
            QuotaChoice::Default => QuotaChoice::Default,
            QuotaChoice::OtherDefault(quota) => QuotaChoice::OtherDefault(quota),
            QuotaChoice::Named(quota) => QuotaChoice::Named(quota),
        };
        Self { key: self.key, hash: self.hash, choice }
    }

    /// Recognises the key's entry in the table of full keys.
    #[inline(always)]
    pub fn is_entry<K: Borrow<Q>, V>(&self) -> impl Fn(&(K, V)) -> bool {
        |(key, _)| key.borrow() == self.key
    }
}

impl<K> Shard<K> {
    pub fn new(default_quota: Quota) -> Self {
        Self {
            latest: Time(0),
            compact: CompactKeys::new(),
            default_quota,
            plans: Vec::new(),
            full: HashTable::new(),
            uncounted: 0,
            allowance: 0,
            hands: [0; 2],
            candidate: None,
        }
    }

    pub fn rules(&self, algorithm: Algorithm, choice: QuotaChoice<'_>) -> Rules {
        match choice {
            QuotaChoice::Default => Rules::new(algorithm, self.default_quota),
            QuotaChoice::OtherDefault(quota) => Rules::new(algorithm, *quota),
            QuotaChoice::Named(quota) => Rules { algorithm, quota: *quota, is_named: true },
        }
    }

    pub fn quota_of(&self, entry: &Compact) -> &Quota {
        entry.plan().checked_sub(1).map_or(&self.default_quota, |index| &self.plans[index])
    }

    /// The number of a plan that compact keys have named.
    pub fn number_of(&self, quota: &Quota) -> Option<usize> {
        self.plans.iter().position(|plan| plan == quota).map(|index| index + 1)
    }

    pub fn expand(&self, algorithm: Algorithm, entry: &Compact) -> Full {
        let quota = self.quota_of(entry);
        Full {
            slot: Slot::new(LimitState::plain(*quota, entry.meter(algorithm, quota))),
            has_plan: entry.plan() != 0,
            was_refused: entry.was_refused(),
            is_counted: true,
            visited_at: entry.charged_at,
        }
    }

    /// `None` if the key needs its full form.
    pub fn compress(&mut self, full: &Full) -> Option<Compact> {
        let state = &full.slot.state;
        if !full.slot.is_plain() || !full.is_counted {
            return None;
        }
        if !full.has_plan {
            let is_default = state.quota == self.default_quota;
            return Compact::of(&state.meter, 0, full.was_refused).filter(|_| is_default);
        }
        let known = self.number_of(&state.quota);
        let plan = known.or(Some(self.plans.len() + 1)).filter(|&plan| plan <= MOST_PLANS)?;
        let compact = Compact::of(&state.meter, plan, full.was_refused)?;
        if known.is_none() {
            self.plans.push(state.quota);
        }
        Some(compact)
    }

    /// Takes a key out of its table. The shard's allowance stays as it is.
    pub fn take_key(&mut self, location: Location) -> Option<K> {
        match location {
            Location::Compact(index) => self.compact.take(index),
            Location::Full(index) => self.take_full_key(index),
        }
    }

    /// As [`take_key`](Self::take_key), for a key that is no longer needed.
    pub fn discard(&mut self, location: Location) {
        match location {
            Location::Compact(index) => self.compact.discard(index),
            Location::Full(index) => drop(self.take_full_key(index)),
        }
    }

    fn take_full_key(&mut self, index: usize) -> Option<K> {
        let ((key, full), _) = self.full.get_bucket_entry(index).ok()?.remove();
        self.uncounted -= usize::from(!full.is_counted);
        Some(key)
    }

    /// The keys that count against the cap.
    pub fn counted_keys(&self) -> usize {
        self.compact.len() + self.full.len() - self.uncounted
    }

    /// Ends a turn with the lock.
    pub fn return_spare(&mut self, budget: &KeyBudget) {
        let needed = self.counted_keys();
        budget.return_spare(&mut self.allowance, needed);
    }
}

impl<K: Hash> Shard<K> {
    /// Stores a key that is in neither table, in the smallest form that holds it.
    pub fn insert(&mut self, hasher: &impl BuildHasher, hash: u64, key: K, full: Full) -> Location {
        if let Some(compact) = self.compress(&full) {
            return Location::Compact(self.compact.insert(hasher, hash, key, compact));
        }
        let is_counted = full.is_counted;
        let index =
            self.full.insert_unique(hash, (key, Box::new(full)), rehash(hasher)).bucket_index();
        self.uncounted += usize::from(!is_counted);
        Location::Full(index)
    }
}

pub fn rehash<K: Hash, V>(hasher: &impl BuildHasher) -> impl Fn(&(K, V)) -> u64 {
    |(key, _)| hasher.hash_one(key)
}
