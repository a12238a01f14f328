//! One limit behind a lock: what direct limiters and keys offer to the layers above.

mod group;
pub mod ledger;
mod manner;
pub mod queue;
pub mod slot;

use std::{any::Any, sync::atomic::Ordering};

use parking_lot::MappedMutexGuard;
use portable_atomic::AtomicU64;

pub use self::{
    group::{Grants, Group, Locked, Part},
    manner::Manner,
};
use self::{queue::Wakeups, slot::Slot};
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
    fn visit(
        &self,
        locked: &mut dyn Any,
        access: Access,
        wakeups: &mut Wakeups,
        visitor: &mut dyn FnMut(&mut dyn Slot),
    );
    /// Called last, before the guard is dropped. If a panic skips it, the next call makes up for it.
    fn unlock(&self, locked: &mut dyn Any);

    /// For a key: where it stands in the order in which waiters may hold keys.
    fn rank(&self) -> Option<(u64, u64)> {
        None
    }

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
    pub key_hash: u64,
}

/// Whether a visit may need to store a key that is not stored yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Existing,
    Create,
}

impl Access {
    /// What it takes to charge `cost`.
    #[inline]
    pub fn to_charge(cost: u64) -> Self {
        Manner::Try.access(cost)
    }
}

impl dyn Limit + '_ {
    /// Runs `action` under this limit's lock alone.
    #[inline]
    pub fn with<T>(&self, access: Access, action: impl FnOnce(&mut dyn Slot) -> T) -> T {
        let mut wakeups = Wakeups::default();
        let mut guard = self.lock();
        let result = once(action, |visitor| self.visit(&mut *guard, access, &mut wakeups, visitor));
        self.unlock(&mut *guard);
        result
    }

    /// Takes as many as are there, from `least` up to `most`.
    pub fn take_between(&self, least: u64, most: u64) -> Result<Granted, Denied> {
        self.with(Access::to_charge(most), |slot| {
            let cost = slot.grant(0, Manner::Peek).remaining().clamp(least, most);
            slot.take(cost, Manner::Try)
        })
    }
}

/// Passes `action` to a `visit`, and brings back its result.
#[inline(always)]
fn once<T>(
    action: impl FnOnce(&mut dyn Slot) -> T,
    visit: impl FnOnce(&mut dyn FnMut(&mut dyn Slot)),
) -> T {
    let (mut action, mut result) = (Some(action), None);
    visit(&mut |slot| result = action.take().map(|action| action(slot)));
    result.expect("`visit` calls its visitor once")
}

/// The data behind a guard, in the type that it was locked as.
#[inline]
pub fn unerase<T: Any>(locked: &mut dyn Any) -> &mut T {
    locked.downcast_mut().expect("limits with the same lock guard the same type")
}

/// A number that no other call returns. It is even, rising and never zero.
pub fn unique_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(2);
    NEXT.fetch_add(2, Ordering::Relaxed)
}

/// What tells one key's grants from those of other keys and limiters. It is even.
#[inline]
pub fn issuer_for_key(limiter: u64, key_hash: u64) -> u64 {
    limiter ^ (key_hash << 1)
}
