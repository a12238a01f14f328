//! The keys behind one lock.

use std::{
    borrow::Borrow,
    hash::{BuildHasher, Hash},
    mem,
};

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::{census::Census, reclaim::Owed};
use crate::{
    algorithm::Rule,
    decision::Verdict,
    limit::{
        Access, Manner,
        ledger::{Ledger, requote},
        queue::{Wake, Wakeups},
        slot::{Account, Moment},
    },
    quota::Quota,
};

/// A key is in at most one of the two tables. Most keys are plain, and cost only their state.
// In this order, what a call writes shares the lock's cache line.
#[repr(C)]
pub struct Shard<K, R: Rule> {
    /// Keys are judged no earlier than the latest time seen, so dropping an idle key changes no answer
    /// even if the clock then steps back.
    pub moment: Moment,
    /// Keys under the default quota with no gate.
    pub plain: HashTable<(K, R::State)>,
    pub special: HashTable<(K, Special<R>)>,
    pub default_quota: Quota,
    /// Taken from the census: one for each key, and some spare while the lock is held.
    pub permits: usize,
    /// The hashes of the other keys of the lock holder's request, which must keep their room.
    pub promised: SmallVec<[u64; 2]>,
    /// Where, in each table, the last search for a key to drop ended.
    pub hands: [usize; 2],
}

pub struct Special<R: Rule> {
    pub ledger: Ledger<R>,
    /// Whether its last charge named a quota. If so, a change of the default does not touch it.
    pub has_plan: bool,
}

/// What all shards of a limiter share.
pub struct Context<'a, R, S> {
    pub rule: &'a R,
    pub hasher: &'a S,
    pub census: &'a Census,
}

/// One caller's key.
pub struct Lookup<'a, Q: ?Sized> {
    pub key: &'a Q,
    pub hash: u64,
    pub plan: Option<&'a Quota>,
    pub issuer: u64,
}

impl<Q: Eq + ?Sized> Lookup<'_, Q> {
    /// Recognises the key's entry in either table.
    #[inline(always)]
    fn is<K: Borrow<Q>, V>(&self) -> impl Fn(&(K, V)) -> bool {
        |(key, _)| key.borrow() == self.key
    }
}

impl<K: Hash + Eq, R: Rule> Shard<K, R> {
    pub fn new(default_quota: Quota) -> Self {
        let (plain, special) = (HashTable::new(), HashTable::new());
        Self {
            default_quota,
            plain,
            special,
            moment: Moment::default(),
            permits: 0,
            promised: SmallVec::new(),
            hands: [0; 2],
        }
    }

    pub fn len(&self) -> usize {
        self.plain.len() + self.special.len()
    }

    /// Ends a turn with the lock.
    pub fn finish(&mut self, census: &Census) {
        self.promised.clear();
        let needed = self.len();
        census.return_spare_permits(&mut self.permits, needed);
    }

    /// Decides for a stored key where the algorithm alone decides; `None` in every other case.
    #[inline(always)]
    pub fn take<Q>(
        &mut self,
        rule: &R,
        lookup: &Lookup<'_, Q>,
        cost: u64,
        manner: Manner,
    ) -> Option<Verdict>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let Moment { now, lag: 0 } = self.moment else { return None };
        let (quota, state) = match lookup.plan {
            None => (&self.default_quota, &mut self.plain.find_mut(lookup.hash, lookup.is())?.1),
            Some(plan) => {
                let Special { ledger, has_plan } =
                    &mut self.special.find_mut(lookup.hash, lookup.is())?.1;
                if !*has_plan
                    || ledger.gate.is_some()
                    || ledger.quota != *plan
                    || plan.is_unlimited()
                {
                    return None;
                }
                (plan, &mut ledger.state)
            }
        };
        Some(manner.decide(rule, quota, state, now, cost, lookup.issuer))
    }

    /// Takes the key's ledger out, lets `visitor` work on it, and puts it where it then belongs.
    pub fn visit<Q, T>(
        &mut self,
        context: &Context<'_, R, impl BuildHasher>,
        lookup: &Lookup<'_, Q>,
        access: Access,
        wakeups: &mut Wakeups,
        visitor: impl FnOnce(&mut Account<'_, R>) -> T,
    ) -> T
    where
        K: Borrow<Q>,
        Q: Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let (place, mut entry) = self.take_out(lookup);
        let was_promised = self.promised.contains(&lookup.hash);
        self.promised.retain(|hash| *hash != lookup.hash);
        let own_quota = entry.ledger.gate.as_ref().and_then(|gate| gate.own_quota);
        let quota = lookup.plan.copied().or(own_quota).unwrap_or(self.default_quota);
        let mut no_room = None;
        if place == Place::Absent {
            entry.ledger.quota = quota;
            if !quota.is_unlimited() {
                no_room = self.room_for(context, access, was_promised).err();
            }
        }

        let mut account = Account::open(
            context.rule,
            &mut entry.ledger,
            wakeups,
            quota,
            self.moment,
            lookup.issuer,
        );
        account.no_room = no_room;
        let result = visitor(&mut account);
        if account.has_adopted {
            entry.has_plan = lookup.plan.is_some();
        }
        self.put_back(context, lookup, access, place, entry);
        if access == Access::Create {
            self.promised.push(lookup.hash);
        }
        result
    }

    /// The key stays in its table meanwhile, with a blank state.
    fn take_out<Q: Eq + ?Sized>(&mut self, lookup: &Lookup<'_, Q>) -> (Place, Special<R>)
    where
        K: Borrow<Q>,
    {
        let mut entry = Special { ledger: Ledger::new(self.default_quota), has_plan: false };
        if let Ok(found) = self.plain.find_entry(lookup.hash, lookup.is()) {
            let place = Place::Plain(found.bucket_index());
            mem::swap(&mut entry.ledger.state, &mut found.into_mut().1);
            (place, entry)
        } else if let Ok(found) = self.special.find_entry(lookup.hash, lookup.is()) {
            (Place::Special(found.bucket_index()), mem::replace(&mut found.into_mut().1, entry))
        } else {
            (Place::Absent, entry)
        }
    }

    fn put_back<Q>(
        &mut self,
        context: &Context<'_, R, impl BuildHasher>,
        lookup: &Lookup<'_, Q>,
        access: Access,
        place: Place,
        mut entry: Special<R>,
    ) where
        Q: ToOwned<Owned: Into<K>> + ?Sized,
    {
        let is_fresh = entry.ledger.is_fresh(context.rule, self.moment.now);
        let is_plain = entry.ledger.gate.is_none()
            && !entry.has_plan
            && entry.ledger.quota == self.default_quota;
        // An idle key that is about to be charged is not worth dropping and storing again.
        let stays = !is_fresh || access == Access::Create && !entry.ledger.quota.is_unlimited();
        let key = match place {
            Place::Plain(index) => match self.plain.get_bucket_entry(index) {
                Ok(found) if stays && is_plain => return found.into_mut().1 = entry.ledger.state,
                found => found.ok().map(|found| found.remove().0.0),
            },
            Place::Special(index) => match self.special.get_bucket_entry(index) {
                Ok(found) if stays && !is_plain => return found.into_mut().1 = entry,
                found => found.ok().map(|found| found.remove().0.0),
            },
            Place::Absent if is_fresh => None,
            Place::Absent => {
                let (Ledger { quota, state, .. }, now) = (&mut entry.ledger, self.moment.now);
                if self.permits == self.len()
                    && self
                        .make_room(context, || Owed::of(context.rule, quota, state, now))
                        .is_err()
                {
                    return context.census.count_eviction();
                }
                Some(lookup.key.to_owned().into())
            }
        };
        match key.filter(|_| stays) {
            Some(key) if is_plain => {
                _ = self.plain.insert_unique(
                    lookup.hash,
                    (key, entry.ledger.state),
                    rehash(context.hasher),
                )
            }
            Some(key) => {
                _ = self.special.insert_unique(lookup.hash, (key, entry), rehash(context.hasher))
            }
            None => {}
        }
    }

    pub fn set_default_quota(&mut self, rule: &R, quota: Quota, wakeups: &mut Wakeups) {
        let old = mem::replace(&mut self.default_quota, quota);
        if old == quota {
            return;
        }
        if quota.is_unlimited() {
            self.plain = HashTable::new();
        }
        for (_, state) in &mut self.plain {
            requote(rule, &old, &quota, state, self.moment.now);
        }
        for (_, Special { ledger, has_plan }) in &mut self.special {
            if !*has_plan && ledger.gate.as_ref().is_none_or(|gate| gate.own_quota.is_none()) {
                ledger.requote(rule, quota, self.moment.now);
            }
            ledger.wake(Wake::All, wakeups);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Absent,
    Plain(usize),
    Special(usize),
}

pub fn rehash<K: Hash, V>(hasher: &impl BuildHasher) -> impl Fn(&(K, V)) -> u64 {
    |(key, _)| hasher.hash_one(key)
}
