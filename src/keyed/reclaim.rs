//! Getting memory back from a shard: sweeping out idle keys, and making room at the cap.

use std::hash::{BuildHasher, Hash};

use hashbrown::HashTable;

use super::shard::{Context, Shard, rehash};
use crate::{
    algorithm::Rule,
    limit::{Access, ledger::is_idle},
    quota::Quota,
    ratio::{Ratio, wide},
};

/// A key is swept only after it has been idle this long, so that a busy key under a generous quota
/// is not dropped and stored again all the time.
const GRACE_NANOS: u64 = 250_000_000;
/// At the cap, at least this many keys are compared to find the one that owes least.
const FEWEST_SAMPLES: usize = 8;
/// The search goes on to this many while the best so far has used more than half of its capacity, and
/// owes more than the newcomer.
const MOST_SAMPLES: usize = 128;
const WHOLE_CAPACITY: u64 = 1 << 32;

/// What forgetting a key would give away. Less sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owed {
    /// Out of [`WHOLE_CAPACITY`].
    share: u64,
    nanos_until_idle: u128,
}

impl Owed {
    pub const NOTHING: Self = Self { share: 0, nanos_until_idle: 0 };

    const ANYTHING: Self = Self { share: u64::MAX, nanos_until_idle: u128::MAX };

    pub fn of<R: Rule>(rule: &R, quota: &Quota, state: &mut R::State, now: u64) -> Self {
        if is_idle(rule, quota, state, now) {
            return Self::NOTHING;
        }
        let capacity = rule.capacity(quota);
        let used = capacity - rule.room(quota, state, now, 0, capacity).tokens();
        let share = Ratio::new(wide(used, WHOLE_CAPACITY), capacity).tokens();
        Self { share, nanos_until_idle: rule.until_idle(quota, state, now, 0).rank() }
    }
}

/// The buckets of both tables are numbered as one run, the plain table's first.
impl<K: Hash + Eq, R: Rule> Shard<K, R> {
    fn buckets(&self) -> usize {
        self.plain.num_buckets() + self.special.num_buckets()
    }

    fn remove(&mut self, bucket: usize) {
        match bucket.checked_sub(self.plain.num_buckets()) {
            None => _ = self.plain.get_bucket_entry(bucket).map(|found| found.remove()),
            Some(bucket) => _ = self.special.get_bucket_entry(bucket).map(|found| found.remove()),
        }
    }

    /// Drops the idle keys in up to `count` buckets from `first` on. Returns where to go on, or
    /// `None` at the end of the shard.
    pub fn sweep(
        &mut self,
        context: &Context<'_, R, impl BuildHasher>,
        first: usize,
        count: usize,
    ) -> Option<usize> {
        let (rule, then) = (context.rule, self.moment.now.saturating_sub(GRACE_NANOS));
        let end = self.buckets().min(first + count);
        for bucket in first..end {
            let is_fresh = match bucket.checked_sub(self.plain.num_buckets()) {
                None => self
                    .plain
                    .get_bucket_mut(bucket)
                    .is_some_and(|(_, state)| is_idle(rule, &self.default_quota, state, then)),
                Some(bucket) => self
                    .special
                    .get_bucket_mut(bucket)
                    .is_some_and(|(_, entry)| entry.ledger.is_fresh(rule, then)),
            };
            if is_fresh {
                self.remove(bucket);
            }
        }
        if end < self.buckets() {
            return Some(end);
        }
        shrink(&mut self.plain, context.hasher);
        shrink(&mut self.special, context.hasher);
        None
    }

    /// Whether a new key can be stored; if not, how long until it may be.
    pub fn room_for(
        &mut self,
        context: &Context<'_, R, impl BuildHasher>,
        access: Access,
        was_promised: bool,
    ) -> Result<(), Ratio> {
        let Context { census, .. } = context;
        if access == Access::Create && !census.evicts {
            // Another shard could take the room meanwhile, so it is held until the lock is released.
            return if was_promised { Ok(()) } else { self.make_room(context, || Owed::NOTHING) };
        }
        // Nothing is dropped until the key is stored, since the request may yet be refused.
        if census.has_room(self.permits) || census.evicts && !self.plain.is_empty() {
            Ok(())
        } else {
            self.victim(context, Owed::ANYTHING).map(drop)
        }
    }

    /// Gains one spare permit.
    pub fn make_room(
        &mut self,
        context: &Context<'_, R, impl BuildHasher>,
        newcomer: impl FnOnce() -> Owed,
    ) -> Result<(), Ratio> {
        if context.census.try_take_permit(&mut self.permits) {
            return Ok(());
        }
        let (bucket, owed) = self.victim(context, newcomer())?;
        if owed.nanos_until_idle > 0 {
            context.census.count_eviction();
        }
        self.remove(bucket);
        Ok(())
    }

    /// The key to drop for a newcomer.
    fn victim(
        &mut self,
        context: &Context<'_, R, impl BuildHasher>,
        newcomer: Owed,
    ) -> Result<(usize, Owed), Ratio> {
        let (sizes, evicts) =
            ([self.plain.num_buckets(), self.special.num_buckets()], context.census.evicts);
        let (mut least, mut samples) = (None::<(usize, Owed)>, 0);
        // The tables take turns, since one may hold all the throttled keys and the other a flood.
        let turns = (0..sizes[0].max(sizes[1]))
            .flat_map(|turn| (0..2).filter(move |&table| turn < sizes[table]));
        for table in turns {
            // Sizes are powers of two.
            self.hands[table] = (self.hands[table] + 1) & (sizes[table] - 1);
            let sample = table * sizes[0] + self.hands[table];
            let Some(owed) = self.owed(context, sample) else { continue };
            let (bucket, owed) =
                *least.insert(least.filter(|&(_, least)| least <= owed).unwrap_or((sample, owed)));
            samples += 1;
            let is_cheap = evicts
                && samples >= FEWEST_SAMPLES
                && (owed.share <= WHOLE_CAPACITY / 2 || owed <= newcomer);
            if is_cheap || owed.nanos_until_idle == 0 {
                return Ok((bucket, owed));
            } else if samples == MOST_SAMPLES {
                break;
            }
        }
        match least {
            Some(least) if evicts => Ok(least),
            Some((_, owed)) if owed.nanos_until_idle < u128::MAX => {
                Err(Ratio::whole(owed.nanos_until_idle))
            }
            Some(_) => Err(Ratio::ENDLESS),
            None => Err(Ratio::whole(GRACE_NANOS.into())),
        }
    }

    /// `None` for an empty bucket, and for a key that must stay.
    fn owed(&mut self, context: &Context<'_, R, impl BuildHasher>, bucket: usize) -> Option<Owed> {
        let (key, owed) = match bucket.checked_sub(self.plain.num_buckets()) {
            None => {
                let (key, state) = self.plain.get_bucket_mut(bucket)?;
                (key, Owed::of(context.rule, &self.default_quota, state, self.moment.now))
            }
            Some(bucket) => {
                let (key, entry) = self.special.get_bucket_mut(bucket)?;
                let ledger = &mut entry.ledger;
                ledger.tidy(self.moment.now);
                let mut owed =
                    Owed::of(context.rule, &ledger.quota, &mut ledger.state, self.moment.now);
                match &ledger.gate {
                    Some(gate) if gate.is_held() => return None,
                    Some(gate) => {
                        let pause_left = (gate.paused_until - self.moment.now).into();
                        owed = Owed {
                            share: WHOLE_CAPACITY,
                            nanos_until_idle: owed.nanos_until_idle.max(pause_left),
                        };
                    }
                    None => {}
                }
                (key, owed)
            }
        };
        (self.promised.is_empty() || !self.promised.contains(&context.hasher.hash_one(key)))
            .then_some(owed)
    }
}

/// Leaves room to double, so that a steady load does not shrink and grow in turn.
fn shrink<K: Hash, V>(table: &mut HashTable<(K, V)>, hasher: &impl BuildHasher) {
    table.shrink_to(table.len() * 2, rehash(hasher));
}
