//! One key of a keyed limiter, as a limiter of its own.

use std::{
    any::Any,
    borrow::{Borrow, Cow},
    fmt,
    hash::{BuildHasher, Hash},
    ptr,
    sync::Arc,
};

use ahash::RandomState;
use parking_lot::MutexGuard;

use super::{
    KeyedLimiter,
    shard::{Lookup, Shard},
    table::{AnyTable, Table, with_table},
};
use crate::{
    algorithm::Rule,
    clock::Clock,
    decision::{Denied, Granted},
    limit::{
        Access, Address, Guard, Limit, Manner, queue::Wakeups, slot::Slot, unerase, unique_number,
    },
    quota::Quota,
    rate_limiter::{AsLimit, RateLimiter},
};

/// One key of a [`KeyedLimiter`], with all the verbs of [`RateLimiter`]. Each key has its own queue
/// of waiters.
///
/// ```
/// use rateweir::{Joint, KeyedLimiter, Quota, RateLimiter, TokenBucket};
///
/// let per_user = KeyedLimiter::<String>::new(Quota::per_hour(1));
/// let global = TokenBucket::new(Quota::per_hour(100));
///
/// let ada = per_user.key("ada").with_quota(Quota::per_hour(3));
/// let admitted = (0..10).filter(|_| Joint::new([(&ada, 1), (&global, 1)]).try_acquire().is_ok());
/// assert_eq!(admitted.count(), 3);
/// assert_eq!(global.available(), 97);
/// ```
pub struct Key<'a, K, Q: ToOwned + ?Sized = K, S = RandomState> {
    limiter: Owner<'a, KeyedLimiter<K, S>>,
    key: Cow<'a, Q>,
    hash: u64,
    plan: Option<Quota>,
}

pub enum Owner<'a, T> {
    Borrowed(&'a T),
    Shared(Arc<T>),
}

impl<T> Owner<'_, T> {
    #[inline]
    fn get(&self) -> &T {
        match self {
            Self::Borrowed(limiter) => limiter,
            Self::Shared(limiter) => limiter,
        }
    }
}

impl<'a, K: Hash + Eq, Q: Hash + ToOwned + ?Sized, S: BuildHasher> Key<'a, K, Q, S> {
    #[inline]
    pub(super) fn new(limiter: Owner<'a, KeyedLimiter<K, S>>, key: Cow<'a, Q>) -> Self {
        Self { hash: limiter.get().hasher.hash_one(&*key), limiter, key, plan: None }
    }

    /// Makes calls through this handle under `quota`, as
    /// [`try_acquire_with`](KeyedLimiter::try_acquire_with) does.
    #[must_use]
    #[inline]
    pub fn with_quota(self, quota: Quota) -> Self {
        Self { plan: Some(quota), ..self }
    }

    #[inline]
    fn lookup(&self) -> Lookup<'_, Q> {
        self.limiter.get().lookup(&self.key, self.hash, self.plan.as_ref())
    }
}

/// The shard behind a guard. The table is passed to name its type.
fn shard_of<'a, K: 'static, R: Rule>(
    _: &Table<K, R>,
    locked: &'a mut dyn Any,
) -> &'a mut Shard<K, R> {
    unerase(locked)
}

impl<K, Q, S> Limit for Key<'_, K, Q, S>
where
    K: Hash + Eq + Borrow<Q> + Send + 'static,
    Q: Hash + Eq + ToOwned<Owned: Into<K> + Send + Sync> + Sync + ?Sized,
    S: BuildHasher + Send + Sync,
{
    #[inline(always)]
    fn take(&self, cost: u64, manner: Manner) -> Result<Granted, Denied> {
        self.limiter.get().take(&self.lookup(), cost, manner)
    }

    fn set_quota(&self, quota: Quota) {
        let default_quota = self.limiter.get().quota();
        <dyn Limit>::with(self, Access::Create, |slot| {
            slot.gate().0.own_quota = Some(quota).filter(|&quota| quota != default_quota);
            slot.set_quota(quota);
        });
    }

    fn address(&self) -> Address {
        let lock =
            with_table!(&self.limiter.get().table, |table| ptr::from_ref(table.shard(self.hash))
                .addr());
        Address { lock, key_hash: self.hash }
    }

    fn clock(&self) -> &dyn Clock {
        self.limiter.get().clock.as_dyn()
    }

    fn max_waiters(&self) -> usize {
        self.limiter.get().max_waiters
    }

    fn lock(&self) -> Guard<'_> {
        let KeyedLimiter { table, hasher, clock, .. } = self.limiter.get();
        with_table!(table, |table| MutexGuard::map(table.lock(self.hash, hasher, clock), |shard| {
            shard as &mut dyn Any
        }))
    }

    fn visit(
        &self,
        locked: &mut dyn Any,
        access: Access,
        wakeups: &mut Wakeups,
        visitor: &mut dyn FnMut(&mut dyn Slot),
    ) {
        let KeyedLimiter { table, hasher, .. } = self.limiter.get();
        with_table!(table, |table| shard_of(table, locked).visit(
            &table.context(hasher),
            &self.lookup(),
            access,
            wakeups,
            |account| visitor(account)
        ));
    }

    fn unlock(&self, locked: &mut dyn Any) {
        with_table!(&self.limiter.get().table, |table| shard_of(table, locked)
            .finish(&table.census));
    }

    fn rank(&self) -> Option<(u64, u64)> {
        Some((*self.limiter.get().rank.get_or_init(unique_number), self.hash))
    }

    fn key(&self) -> Box<dyn Any> {
        Box::new(Into::<K>::into(Q::to_owned(&self.key)))
    }

    fn has_key(&self, key: &dyn Any) -> bool {
        key.downcast_ref::<K>().is_some_and(|key| key.borrow() == &*self.key)
    }
}

impl<K, Q: ToOwned + ?Sized, S> AsLimit for Key<'_, K, Q, S>
where
    Self: Limit,
{
    #[inline]
    fn as_limit(&self) -> &dyn Limit {
        self
    }

    #[inline(always)]
    fn take_from_limit(&self, cost: u64, manner: Manner) -> Result<Granted, Denied> {
        Limit::take(self, cost, manner)
    }
}

impl<K, Q, S> RateLimiter for Key<'_, K, Q, S>
where
    K: Hash + Eq + Borrow<Q> + Send + 'static,
    Q: Hash + Eq + ToOwned<Owned: Into<K> + Send + Sync> + Sync + ?Sized,
    S: BuildHasher + Send + Sync,
{
}

// The key itself is left out, as it is often a secret.
impl<K, Q: ToOwned + ?Sized, S> fmt::Debug for Key<'_, K, Q, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").field("quota", &self.plan).finish_non_exhaustive()
    }
}
