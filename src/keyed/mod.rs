//! A limit for each key.

mod builder;
mod census;
mod key;
mod reclaim;
mod shard;
mod table;

use std::{
    borrow::{Borrow, Cow},
    fmt,
    hash::{BuildHasher, Hash},
    sync::{Arc, OnceLock},
};

use ahash::RandomState;
use parking_lot::{Mutex, MutexGuard};

pub use self::{builder::KeyedBuilder, key::Key};
use self::{
    key::Owner,
    shard::{Lookup, Shard},
    table::{AnyTable, Table, with_table},
};
use crate::{
    algorithm::Rule,
    clock::{Clock, MonotonicClock},
    decision::{Denied, Granted, Verdict},
    limit::{Access, Manner, issuer_for_key, queue::Wakeups, slot::Slot},
    quota::Quota,
};

/// A separate limit for each user, API key or address.
///
/// A key is anything `Hash + Eq + Clone`. It is looked up by its borrowed form, and copied only when
/// first stored.
/// [`key`](Self::key) gives one key as a [`RateLimiter`](crate::RateLimiter), to peek, wait, settle, pause or join.
///
/// ```
/// use rateweir::{KeyedLimiter, Quota, RateLimiter};
///
/// let per_user = KeyedLimiter::<String>::new(Quota::per_hour(2));
/// assert!(per_user.try_acquire("ada", 2).is_ok());
/// assert!(per_user.try_acquire("ada", 1).is_err());
/// assert_eq!(per_user.key("bob").available(), 2);
/// ```
///
/// # Memory
///
/// Calls sweep out keys whose state equals a new key's, a few at a time, and the tables shrink.
/// That needs no thread, and changes no decision.
///
/// The number of keys is capped, at 1,048,576 by default. At the cap a newcomer is served, and of a
/// sample of keys the one that has used the least of its capacity is forgotten. Keys with waiters or
/// a quota of their own are never forgotten.
///
/// The cap counts keys, not bytes: memory is bounded by the cap times the longest key. Where
/// strangers choose keys, bound their length, or key by a digest.
pub struct KeyedLimiter<K, S = RandomState> {
    table: AnyTable<K>,
    hasher: S,
    clock: AnyClock,
    issuer: u64,
    max_waiters: usize,
    /// Drawn at the first wait, so that ranks rise in the order in which joint limits name their keys.
    rank: OnceLock<u64>,
    /// Each shard has a copy. This lock keeps two changes from interleaving.
    default_quota: Mutex<Quota>,
}

/// Keeps the clock out of the limiter's type, with no indirect call for the default.
enum AnyClock {
    Default(MonotonicClock),
    Chosen(Arc<dyn Clock>),
}

impl AnyClock {
    #[inline]
    fn now_nanos(&self) -> u64 {
        match self {
            Self::Default(clock) => clock.now_nanos(),
            Self::Chosen(clock) => clock.now_nanos(),
        }
    }

    fn as_dyn(&self) -> &dyn Clock {
        match self {
            Self::Default(clock) => clock,
            Self::Chosen(clock) => clock,
        }
    }
}

impl<K: Hash + Eq> KeyedLimiter<K> {
    /// A token bucket of `quota` for each key, with default settings.
    pub fn new(quota: Quota) -> Self {
        Self::builder(quota).build()
    }

    /// Starts a limiter with other settings. `quota` is the default for every key.
    pub fn builder(quota: Quota) -> KeyedBuilder<K> {
        KeyedBuilder::new(quota)
    }
}

impl<K: Hash + Eq, S: BuildHasher> KeyedLimiter<K, S> {
    /// [`RateLimiter::try_acquire`](crate::RateLimiter::try_acquire) for `key`, under the default quota.
    ///
    /// # Errors
    ///
    /// [`Denied`] says when to retry. A refusal charges nothing.
    #[inline]
    pub fn try_acquire<Q>(&self, key: &Q, cost: u64) -> Result<Granted, Denied>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        self.take(&self.lookup(key, self.hasher.hash_one(key), None), cost, Manner::Try)
    }

    /// [`try_acquire`](Self::try_acquire) under a quota chosen for this call, such as the user's plan.
    ///
    /// A key whose plan changes keeps its usage, as in [`RateLimiter::set_quota`](crate::RateLimiter::set_quota). It refills under
    /// the quota of its last charge.
    ///
    /// # Errors
    ///
    /// [`Denied`] says when to retry. A refusal changes nothing, the plan included.
    ///
    /// ```
    /// # use rateweir::{KeyedLimiter, Quota};
    /// let (free, pro) = (Quota::per_day(10), Quota::per_day(1_000));
    /// let per_user = KeyedLimiter::<String>::new(free);
    /// per_user.try_acquire("ada", 10)?;
    /// assert_eq!(per_user.try_acquire_with("ada", 1, pro)?.remaining(), 989);
    /// # Ok::<(), rateweir::Denied>(())
    /// ```
    #[inline]
    pub fn try_acquire_with<Q>(&self, key: &Q, cost: u64, quota: Quota) -> Result<Granted, Denied>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        self.take(&self.lookup(key, self.hasher.hash_one(key), Some(&quota)), cost, Manner::Try)
    }

    /// One key as a [`RateLimiter`](crate::RateLimiter). Making it stores nothing.
    #[inline]
    pub fn key<'a, Q>(&'a self, key: &'a Q) -> Key<'a, K, Q, S>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        Key::new(Owner::Borrowed(self), Cow::Borrowed(key))
    }

    /// As [`key`](Self::key), but borrowing nothing, so that it can be moved into a task or a stream.
    ///
    /// ```
    /// # use rateweir::{KeyedLimiter, Quota, RateLimiter};
    /// # use std::{sync::{Arc, OnceLock}, thread};
    /// let per_user = Arc::new(KeyedLimiter::<String>::new(Quota::per_hour(5)));
    /// let ada = per_user.owned_key("ada".to_owned());
    /// assert!(thread::spawn(move || ada.try_acquire(5)).join().unwrap().is_ok());
    /// assert!(per_user.try_acquire("ada", 1).is_err());
    /// ```
    pub fn owned_key(self: &Arc<Self>, key: K) -> Key<'static, K, K, S>
    where
        K: Clone,
    {
        Key::new(Owner::Shared(Arc::clone(self)), Cow::Owned(key))
    }

    /// [`RateLimiter::reset`](crate::RateLimiter::reset) for `key`.
    ///
    /// ```
    /// # use rateweir::{KeyedLimiter, Quota};
    /// let attempts = KeyedLimiter::<String>::new(Quota::per_hour(1));
    /// attempts.try_acquire("ada", 1)?;
    /// attempts.reset("ada");
    /// assert!(attempts.is_empty());
    /// # Ok::<(), rateweir::Denied>(())
    /// ```
    pub fn reset<Q>(&self, key: &Q)
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let (lookup, mut wakeups) =
            (self.lookup(key, self.hasher.hash_one(key), None), Wakeups::default());
        with_table!(&self.table, |table| {
            let mut shard = table.lock(lookup.hash, &self.hasher, &self.clock);
            shard.visit(
                &table.context(&self.hasher),
                &lookup,
                Access::Existing,
                &mut wakeups,
                |account| account.reset(),
            );
            shard.finish(&table.census);
        });
    }

    /// Changes the default quota, as [`RateLimiter::set_quota`](crate::RateLimiter::set_quota) does for each key that is under it.
    ///
    /// It takes time in proportion to the number of keys, and locks one shard of them at a time.
    ///
    /// ```
    /// # use rateweir::{KeyedLimiter, Quota, RateLimiter};
    /// let per_user = KeyedLimiter::<u64>::new(Quota::per_day(10));
    /// per_user.try_acquire(&7, 10)?;
    /// per_user.set_quota(Quota::per_day(25));
    /// assert_eq!(per_user.key(&7).available(), 15);
    /// # Ok::<(), rateweir::Denied>(())
    /// ```
    pub fn set_quota(&self, quota: Quota) {
        let mut wakeups = Wakeups::default();
        let mut default_quota = self.default_quota.lock();
        *default_quota = quota;
        with_table!(&self.table, |table| for shard in table.shards() {
            let mut shard = shard.lock();
            shard.moment.update(self.clock.now_nanos());
            shard.set_default_quota(&table.rule, quota, &mut wakeups);
            shard.finish(&table.census);
        });
    }

    /// The default quota in force.
    pub fn quota(&self) -> Quota {
        *self.default_quota.lock()
    }

    /// How many keys are stored, counting idle ones that have not been swept out yet.
    pub fn len(&self) -> usize {
        with_table!(&self.table, |table| table.census.len())
    }

    /// Whether no key is stored.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many live keys have been forgotten for lack of room. If it grows, raise
    /// [`max_keys`](KeyedBuilder::max_keys).
    pub fn evicted(&self) -> u64 {
        with_table!(&self.table, |table| table.census.evicted())
    }

    #[inline]
    fn lookup<'a, Q: ?Sized>(
        &self,
        key: &'a Q,
        hash: u64,
        plan: Option<&'a Quota>,
    ) -> Lookup<'a, Q> {
        Lookup { key, hash, plan, issuer: issuer_for_key(self.issuer, hash) }
    }

    #[inline(always)]
    fn take<Q>(&self, lookup: &Lookup<'_, Q>, cost: u64, manner: Manner) -> Result<Granted, Denied>
    where
        K: Borrow<Q>,
        Q: Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let verdict = match &self.table {
            AnyTable::Token(table) => self.take_from(table, lookup, cost, manner),
            _ => Verdict::of(self.take_from_any(Lookup { ..*lookup }, cost, manner)),
        };
        verdict.result()
    }

    /// Out of line, so that a caller inlines one algorithm and not six.
    #[inline(never)]
    fn take_from_any<Q>(
        &self,
        lookup: Lookup<'_, Q>,
        cost: u64,
        manner: Manner,
    ) -> Result<Granted, Denied>
    where
        K: Borrow<Q>,
        Q: Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        with_table!(&self.table, |table| self.take_from(table, &lookup, cost, manner)).result()
    }

    #[inline(always)]
    fn take_from<R: Rule, Q>(
        &self,
        table: &Table<K, R>,
        lookup: &Lookup<'_, Q>,
        cost: u64,
        manner: Manner,
    ) -> Verdict
    where
        K: Borrow<Q>,
        Q: Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let mut shard = table.lock(lookup.hash, &self.hasher, &self.clock);
        match shard.take(&table.rule, lookup, cost, manner) {
            Some(verdict) => verdict,
            None => Verdict::of(self.take_slowly(table, shard, Lookup { ..*lookup }, cost, manner)),
        }
    }

    #[inline(never)]
    fn take_slowly<R: Rule, Q>(
        &self,
        table: &Table<K, R>,
        mut shard: MutexGuard<'_, Shard<K, R>>,
        lookup: Lookup<'_, Q>,
        cost: u64,
        manner: Manner,
    ) -> Result<Granted, Denied>
    where
        K: Borrow<Q>,
        Q: Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let (context, mut wakeups) = (table.context(&self.hasher), Wakeups::default());
        let verdict =
            shard.visit(&context, &lookup, manner.access(cost), &mut wakeups, |account| {
                account.take(cost, manner)
            });
        shard.finish(&table.census);
        drop(shard);
        verdict
    }
}

impl<K: Hash + Eq, S: BuildHasher> fmt::Debug for KeyedLimiter<K, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedLimiter")
            .field("quota", &self.quota())
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
