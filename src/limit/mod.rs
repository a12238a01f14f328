//! One limit behind a lock: what direct limiters and keys offer to the layers above.

mod group;
pub mod ledger;
pub mod queue;
pub mod slot;

use std::{any::Any, sync::atomic::Ordering};

use parking_lot::MappedMutexGuard;
use portable_atomic::AtomicU64;

pub use self::group::{Grants, Group, Locked};
use self::{
    queue::Wakeups,
    slot::{Manner, Slot},
};
use crate::{
    clock::Clock,
    decision::{Denied, Granted},
    quota::Quota,
};

pub type Guard<'a> = MappedMutexGuard<'a, dyn Any>;

/// Locking is apart from visiting, because two keys of a joint limit can share a lock.
pub trait Limit: Send + Sync {
    /// [`Slot::take`] by the quickest route that this limit has.
    fn take(&self, cost: u64, manner: Manner) -> Result<Granted, Denied>;

    fn set_quota(&self, quota: Quota);
    fn address(&self) -> Address;
    fn clock(&self) -> &dyn Clock;
    fn max_waiters(&self) -> usize;

    /// Takes the lock and reads the clock.
    fn lock(&self) -> Guard<'_>;
    /// Calls `visitor` once. `locked` comes from `lock` on a limit with the same lock.
    fn visit(&self, locked: &mut dyn Any, access: Access, visitor: &mut dyn FnMut(&mut dyn Slot));
    /// Called last, before the guard is dropped. If a panic skips it, the next call makes up for it.
    fn unlock(&self, locked: &mut dyn Any);

    /// A copy of the key, for [`has_key`](Self::has_key).
    fn key(&self) -> Box<dyn Any> {
        Box::new(())
    }

    /// Tells apart limits with the same address.
    fn has_key(&self, _key: &dyn Any) -> bool {
        true
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// Locks are always taken in this order.
    pub lock: usize,
    pub key_hash: Option<u64>,
}

/// Whether a visit may need to store a key that is not stored yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Existing,
    Create,
}

impl Access {
    /// A cost of zero stores nothing, so it must not make room for a key.
    pub fn for_cost(self, cost: u64) -> Self {
        if cost == 0 { Self::Existing } else { self }
    }
}

impl dyn Limit + '_ {
    /// Runs `action` under this limit's lock alone.
    pub fn with<T>(
        &self,
        access: Access,
        action: impl FnOnce(&mut dyn Slot, &mut Wakeups) -> T,
    ) -> T {
        let mut wakeups = Wakeups::default();
        let mut guard = self.lock();
        let result = self.visit_once(&mut *guard, access, |slot| action(slot, &mut wakeups));
        self.unlock(&mut *guard);
        result
    }

    /// Takes as many as are there, from `least` up to `most`.
    pub fn take_between(&self, least: u64, most: u64) -> Result<Granted, Denied> {
        self.with(Access::Create.for_cost(most), |slot, _| {
            let cost = slot.preview(0).remaining().clamp(least, most);
            slot.take(cost, Manner::Try)
        })
    }

    #[inline]
    fn visit_once<T>(
        &self,
        locked: &mut dyn Any,
        access: Access,
        action: impl FnOnce(&mut dyn Slot) -> T,
    ) -> T {
        let (mut action, mut result) = (Some(action), None);
        self.visit(locked, access, &mut |slot| result = action.take().map(|action| action(slot)));
        result.expect("`visit` calls its visitor once")
    }
}

/// The data behind a guard, in the type that it was locked as.
pub fn unerase<T: Any>(locked: &mut dyn Any) -> &mut T {
    locked.downcast_mut().expect("limits with the same lock guard the same type")
}

/// A number that tells one limiter's grants from every other's. It is even and never zero.
pub fn new_issuer() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(2);
    NEXT.fetch_add(2, Ordering::Relaxed)
}

/// The same for one key of a limiter.
#[inline]
pub fn issuer_for_key(limiter: u64, key_hash: u64) -> u64 {
    limiter ^ (key_hash << 1)
}
