//! Saving and restoring a keyed limiter.

use std::hash::{BuildHasher, Hash};

use serde::{Serialize, de::DeserializeOwned};

use super::{
    entry::Full,
    limiter::KeyedLimiter,
    shard::{Context, Lookup, QuotaChoice, Shard},
};
use crate::{
    codec::{Contents, Reader, SavedError, Writer},
    engine::{Algorithm, LimitState},
    local::Wakeups,
    saved::{
        Saved,
        keys::{read_keys, write_keys},
    },
    units::Time,
};

/// What is saved of one key.
struct SavedKey {
    has_plan: bool,
    was_refused: bool,
    state: LimitState,
}

impl SavedKey {
    /// `None` for a key that is as good as new.
    fn of(full: &Full, now: Time) -> Option<Self> {
        let state = full.slot.state.for_saving(now);
        let (has_plan, was_refused) = (full.has_plan, full.was_refused);
        (!state.is_idle(now)).then_some(Self { has_plan, was_refused, state })
    }

    fn write(&self, out: &mut Writer) {
        out.put(&self.has_plan).put(&self.was_refused);
        self.state.write(out);
    }

    fn read(input: &mut Reader<'_>, algorithm: Algorithm) -> Result<Self, SavedError> {
        let (has_plan, was_refused) = (input.get()?, input.get()?);
        Ok(Self { has_plan, was_refused, state: LimitState::read(input, algorithm)? })
    }
}

impl<K, S> KeyedLimiter<K, S>
where
    K: Hash + Eq + Clone + Serialize + DeserializeOwned,
    S: BuildHasher,
{
    /// Every key's usage, plan, own quota, pause and lockout, to [`restore`](Self::restore) in
    /// another process. Waiters and places in flight are left out.
    ///
    /// Calls go on meanwhile: it copies one shard of the keys at a time, and serializes them with
    /// no lock held. A call that is made during the save may or may not be in it.
    ///
    /// # Errors
    ///
    /// If a key cannot be serialized, or does not read back as the same key.
    ///
    /// ```
    /// use rateweir::{KeyedLimiter, Quota, RateLimiter};
    ///
    /// let before = KeyedLimiter::<String>::new(Quota::per_day(10));
    /// before.try_acquire("ada", 7)?;
    /// let saved = before.save()?;
    ///
    /// let after = KeyedLimiter::<String>::new(Quota::per_day(10));
    /// after.restore(&saved)?;
    /// assert_eq!(after.key("ada").available(), 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn save(&self) -> Result<Saved, SavedError> {
        let algorithm = self.table.algorithm;
        let (mut keys, mut states) = (Vec::with_capacity(self.len()), Writer::default());
        let mut saved_at = Time(0);
        self.table.each_shard(|shard, _| {
            saved_at = saved_at.max(shard.latest);
            let mut keep = |key: K, saved: SavedKey| {
                keys.push(key);
                saved.write(&mut states);
            };
            for (index, entry) in shard.compact.states() {
                let saved = SavedKey::of(&shard.expand(algorithm, entry), shard.latest);
                if let (Some(saved), Some(key)) = (saved, shard.compact.key_at(index)) {
                    keep(key, saved);
                }
            }
            for (key, full) in &shard.full {
                if let Some(saved) = SavedKey::of(full, shard.latest) {
                    keep(key.clone(), saved);
                }
            }
        });
        let mut out = Saved::start(Contents::KeyedLimiter, algorithm, saved_at);
        write_keys(&keys, &mut out)?;
        out.append(&states);
        Ok(Saved::finish(out))
    }

    /// Adds what was [saved](Self::save) to what this limiter has counted, less what has refilled
    /// since. So restore each save only once.
    ///
    /// This limiter keeps its default quota. If the saved one had another, the usage carries over
    /// as it does in [`set_quota`](Self::set_quota). At the cap on keys, a saved key is treated as
    /// any newcomer is. Calls go on meanwhile, since it locks for one key at a time.
    ///
    /// # Errors
    ///
    /// If it was saved under another algorithm, with another type of key, or by a direct limiter.
    /// Nothing changes then.
    pub fn restore(&self, saved: &Saved) -> Result<(), SavedError> {
        let table = &self.table;
        let (saved_at, mut input) = saved.open(Contents::KeyedLimiter, table.algorithm)?;
        let keys: Vec<K> = read_keys(&mut input)?;

        // The states are read twice, so that all are checked first without being held in memory.
        let mut trial = input.clone();
        for _ in &keys {
            SavedKey::read(&mut trial, table.algorithm)?;
        }
        trial.finish()?;

        for key in keys {
            let saved = SavedKey::read(&mut input, table.algorithm)?;
            let hash = table.hasher.hash_one(&key);
            let (shard, _) = table.lock(hash);
            table.work_on(shard, |shard, wakeups| {
                let lookup = Lookup { key: &key, hash, choice: QuotaChoice::Default };
                shard.restore(&table.context(), &lookup, saved, saved_at, wakeups);
            });
        }
        Ok(())
    }
}

impl<K: Hash + Eq + Clone> Shard<K> {
    fn restore(
        &mut self,
        context: &Context<'_, impl BuildHasher>,
        lookup: &Lookup<'_, K>,
        saved: SavedKey,
        saved_at: Time,
        wakeups: &mut Wakeups,
    ) {
        let now = self.latest;
        let (location, mut full) = self.take_out(context, lookup);
        full.slot.advance(now, context.algorithm);

        // A key goes by the quota of its last request, which is this process's if it has had one.
        let mut last_quota = full.slot.state.quota;
        if full.slot.state.meter.is_idle(now) {
            (full.has_plan, last_quota) = (saved.has_plan, saved.state.quota);
        }
        let choice =
            if full.has_plan { QuotaChoice::Named(&last_quota) } else { QuotaChoice::Default };
        let rules = self.rules(context.algorithm, choice);

        full.slot.state.restore(saved.state, saved_at, &rules, now);
        full.was_refused |= saved.was_refused;
        full.slot.wake_all(wakeups);
        self.update_count(context, &rules, &mut full, None, false);
        self.put_back(context, lookup, location, full);
    }
}
