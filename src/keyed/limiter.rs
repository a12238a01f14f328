//! The public limiter of many keys.

use std::{
    borrow::Borrow,
    fmt,
    hash::{BuildHasher, Hash},
};

use ahash::RandomState;

use super::{
    shard::{Lookup, QuotaChoice},
    table::Table,
};
use crate::{
    answer::{Denied, Granted, Usage},
    engine::{Operation, Reply, Rules, Take},
    local::{Reading, Slot},
    quota::Quota,
    sync::Mutex,
    units::Nanos,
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
/// The number of keys is capped, at 1,048,576 by default. At the cap a newcomer is served, and a key
/// that has never been refused and has used little is forgotten. Keys with waiters, work in flight,
/// a pause or a quota of their own are never forgotten.
///
/// The cap counts keys, not bytes: memory is bounded by the cap times the longest key. Where
/// strangers choose keys, bound their length, or key by a digest.
pub struct KeyedLimiter<K, S = RandomState> {
    pub(super) table: Table<K, S>,
    pub(super) issuer: u64,
    pub(super) max_waiters: usize,
    /// Each shard has a copy. This lock keeps two changes from interleaving.
    pub(super) default_quota: Mutex<Quota>,
}

impl<K: Hash + Eq, S: BuildHasher> KeyedLimiter<K, S> {
    /// [`RateLimiter::try_acquire`](crate::RateLimiter::try_acquire) for `key`, under the default quota.
    ///
    /// # Errors
    ///
    /// [`Denied`] says when to retry. A refusal charges nothing.
    #[inline(always)]
    pub fn try_acquire<Q>(&self, key: &Q, cost: u64) -> Result<Granted, Denied>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let operation = Operation::Take(Take::exactly(cost));
        self.apply(self.lookup(key, QuotaChoice::Default), operation).into_result()
    }

    /// [`try_acquire`](Self::try_acquire) under a quota chosen for this call, such as the user's plan.
    ///
    /// A key whose plan changes keeps its usage, as in [`RateLimiter::set_quota`](crate::RateLimiter::set_quota). It refills under
    /// the quota of its last request.
    ///
    /// # Errors
    ///
    /// [`Denied`] says when to retry. A refusal charges nothing.
    ///
    /// ```
    /// # use rateweir::{KeyedLimiter, Quota};
    /// let (free, pro) = (Quota::per_day(10), Quota::per_day(1_000));
    /// let per_user = KeyedLimiter::<String>::new(free);
    /// per_user.try_acquire("ada", 10)?;
    /// assert_eq!(per_user.try_acquire_with("ada", 1, pro)?.remaining(), 989);
    /// # Ok::<(), rateweir::Denied>(())
    /// ```
    #[inline(always)]
    pub fn try_acquire_with<Q>(&self, key: &Q, cost: u64, quota: Quota) -> Result<Granted, Denied>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let operation = Operation::Take(Take::exactly(cost));
        self.apply(self.lookup(key, QuotaChoice::Named(&quota)), operation).into_result()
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
        self.apply(self.lookup(key, QuotaChoice::Default), Operation::Reset);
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
        let mut default_quota = self.default_quota.lock();
        *default_quota = quota;
        self.table.set_default_quota(quota);
    }

    /// The default quota in force.
    pub fn quota(&self) -> Quota {
        *self.default_quota.lock()
    }

    /// How many keys count against the cap, including idle ones that have not been swept out yet.
    /// A pause or a quota for a key that found no room is kept apart, and not counted.
    pub fn len(&self) -> usize {
        self.table.budget.len()
    }

    /// Whether no key is stored.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many live keys have been forgotten for lack of room. If it grows, raise
    /// [`max_keys`](crate::KeyedBuilder::max_keys).
    pub fn evicted(&self) -> u64 {
        self.table.budget.evicted()
    }

    /// The keys for which not even one token would pass now, in no order, each with its usage.
    ///
    /// It takes time in proportion to the number of keys, and locks one shard of them at a time.
    ///
    /// ```
    /// # use rateweir::{KeyedLimiter, Quota};
    /// let per_user = KeyedLimiter::<String>::new(Quota::per_day(10));
    /// per_user.try_acquire("ada", 10)?;
    /// per_user.try_acquire("bob", 1)?;
    /// let throttled = per_user.throttled();
    /// assert_eq!((throttled.len(), &*throttled[0].0, throttled[0].1.used), (1, "ada", 10));
    /// # Ok::<(), rateweir::Denied>(())
    /// ```
    pub fn throttled(&self) -> Vec<(K, Usage)>
    where
        K: Clone,
    {
        let algorithm = self.table.algorithm;
        let mut throttled = Vec::new();
        self.table.each_shard(|shard, wakeups| {
            let reading = Reading { now: shard.latest, lag: Nanos::ZERO };
            let default_quota = shard.default_quota;
            let mut usage_if_throttled = |slot: &mut Slot, has_plan: bool| {
                let quota = if has_plan { slot.state.quota } else { default_quota };
                let rules = Rules::new(algorithm, quota);
                match slot.apply(reading, &rules, &Operation::Usage { ahead: 0 }, wakeups) {
                    Reply::Usage(usage) if usage.remaining == 0 => Some(usage),
                    _ => None,
                }
            };
            for (index, entry) in shard.compact.states() {
                let mut slot = shard.expand(algorithm, entry).slot;
                if let Some(usage) = usage_if_throttled(&mut slot, true) {
                    throttled.extend(shard.compact.key_at(index).map(|key| (key, usage)));
                }
            }
            for (key, full) in &mut shard.full {
                if let Some(usage) = usage_if_throttled(&mut full.slot, full.has_plan) {
                    throttled.push((key.clone(), usage));
                }
            }
        });
        throttled
    }

    /// Makes every waiter look again, after a change of the default that its handle names.
    #[cfg(feature = "store")]
    pub(crate) fn wake_all(&self) {
        self.table.each_shard(|shard, wakeups| {
            shard.full.iter().for_each(|(_, full)| full.slot.wake_all(wakeups));
        });
    }

    /// Any operation on `key` under the default quota, without making a [`Key`](super::Key).
    #[cfg(feature = "store")]
    #[inline(always)]
    pub(crate) fn apply_to<Q>(&self, key: &Q, operation: Operation) -> Reply
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        self.apply(self.lookup(key, QuotaChoice::Default), operation)
    }

    #[inline(always)]
    fn lookup<'a, Q: Hash + ?Sized>(&self, key: &'a Q, choice: QuotaChoice<'a>) -> Lookup<'a, Q> {
        Lookup { key, hash: self.table.hasher.hash_one(key), choice }
    }

    /// What tells one key's grants from those of other keys and limiters. It is never zero.
    #[inline(always)]
    pub(super) fn issuer_of(&self, hash: u64) -> u64 {
        (self.issuer.rotate_right(24) ^ hash) << 1 | 1
    }

    #[inline(always)]
    pub(super) fn apply<Q>(&self, lookup: Lookup<'_, Q>, operation: Operation) -> Reply
    where
        K: Borrow<Q>,
        Q: Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let issuer = self.issuer_of(lookup.hash);
        self.table.apply(lookup, operation.for_issuer(issuer)).issued_by(issuer)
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
