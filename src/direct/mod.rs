//! Limiters of one thing: a ledger behind a lock, and a clock.

mod atomic;
mod lease;
mod limiters;
#[cfg(test)]
mod model;
mod sync;

use std::{any::Any, fmt, ptr};

use parking_lot::{Mutex, MutexGuard};

pub use self::{
    lease::Lease,
    limiters::{FixedWindow, LeakyBucket, SlidingLog, SlidingWindow, TokenBucket, WarmUp},
};
use crate::{
    algorithm::Rule,
    clock::Clock,
    decision::{Denied, Granted, Verdict},
    limit::{
        Access, Address, Guard, Limit, Manner,
        ledger::Ledger,
        queue::Wakeups,
        slot::{Account, Moment, Slot},
        unerase, unique_number,
    },
    quota::Quota,
};

/// A way to decide without the lock. While it is open, it holds the true state.
pub trait Front<R: Rule>: Default + Send + Sync {
    const EXISTS: bool = true;

    /// `None` if it is closed, or another thread changed it first.
    fn take(
        &self,
        rule: &R,
        clock: &impl Clock,
        cost: u64,
        manner: Manner,
        issuer: u64,
    ) -> Option<Verdict>;
    fn is_open(&self) -> bool;
    /// Brings `state` up to date. If it has been charged meanwhile, returns the earliest that can have been.
    fn close(&self, quota: &Quota, state: &mut R::State) -> Option<u64>;
    fn open(&self, quota: &Quota, state: &R::State);
}

impl<R: Rule> Front<R> for () {
    const EXISTS: bool = false;

    fn take(&self, _: &R, _: &impl Clock, _: u64, _: Manner, _: u64) -> Option<Verdict> {
        None
    }

    fn is_open(&self) -> bool {
        false
    }

    fn close(&self, _: &Quota, _: &mut R::State) -> Option<u64> {
        None
    }

    fn open(&self, _: &Quota, _: &R::State) {}
}

/// After this many lost races a thread takes the lock, so none can starve.
const MAX_RACES: u32 = 64;

/// Lets the winner of a race make a run of calls while the cache line is its own.
fn back_off(races_lost: u32) {
    // A few microseconds at first, which outlasts a cache line's trip between distant cores. It halves
    // with each loss, so that a thread's turn comes.
    for _ in 0..(128 >> races_lost.min(4)) {
        std::hint::spin_loop();
    }
}

struct Direct<R: Rule, C, F = ()> {
    front: F,
    rule: R,
    clock: C,
    issuer: u64,
    max_waiters: usize,
    core: Mutex<Core<R>>,
}

struct Core<R: Rule> {
    ledger: Ledger<R>,
    /// When the lock was taken.
    moment: Moment,
}

impl<R: Rule, C: Clock, F: Front<R>> Direct<R, C, F> {
    fn new(rule: R, quota: Quota, clock: C) -> Self {
        let (front, ledger) = (F::default(), Ledger::new(quota));
        front.open(&quota, &ledger.state);
        Self {
            front,
            rule,
            clock,
            issuer: unique_number(),
            max_waiters: usize::MAX,
            core: Mutex::new(Core { ledger, moment: Moment::default() }),
        }
    }

    /// `None` unless the algorithm alone decides.
    #[inline(always)]
    fn take_locked(&self, cost: u64, manner: Manner) -> Option<Verdict> {
        let Core { ledger: Ledger { quota, state, gate }, moment } = &mut *self.core.lock();
        let now = self.clock.now_nanos();
        if gate.is_some() || quota.is_unlimited() || now < moment.now {
            return None;
        }
        moment.now = now;
        Some(manner.decide(&self.rule, quota, state, now, cost, self.issuer))
    }

    #[cold]
    fn take_slowly(&self, cost: u64, manner: Manner) -> Result<Granted, Denied> {
        for lost in 0..if F::EXISTS { MAX_RACES } else { 0 } {
            if self.front.is_open() {
                back_off(lost);
            } else if self.core.lock().ledger.gate.is_some() {
                // Without a gate it was closed only for a moment. Closing it again would send the
                // next thread here too, and so on without end.
                break;
            }
            if let Some(verdict) =
                self.front.take(&self.rule, &self.clock, cost, manner, self.issuer)
            {
                return verdict.result();
            }
        }
        <dyn Limit>::with(self, Access::Existing, |slot| slot.take(cost, manner))
    }
}

impl<R: Rule, C: Clock, F: Front<R>> Limit for Direct<R, C, F> {
    #[inline(always)]
    fn take(&self, cost: u64, manner: Manner) -> Result<Granted, Denied> {
        let quick = if F::EXISTS {
            self.front.take(&self.rule, &self.clock, cost, manner, self.issuer)
        } else {
            self.take_locked(cost, manner)
        };
        quick.unwrap_or_else(|| Verdict::of(self.take_slowly(cost, manner))).result()
    }

    fn set_quota(&self, quota: Quota) {
        <dyn Limit>::with(self, Access::Existing, |slot| slot.set_quota(quota));
    }

    fn address(&self) -> Address {
        Address { lock: ptr::from_ref(&self.core).addr(), key_hash: 0 }
    }

    fn clock(&self) -> &dyn Clock {
        &self.clock
    }

    fn max_waiters(&self) -> usize {
        self.max_waiters
    }

    fn lock(&self) -> Guard<'_> {
        let mut core = self.core.lock();
        let Core { ledger, moment } = &mut *core;
        if ledger.gate.is_none() {
            moment.now = self.front.close(&ledger.quota, &mut ledger.state).unwrap_or(moment.now);
        }
        moment.update(self.clock.now_nanos());
        MutexGuard::map(core, |core| core as &mut dyn Any)
    }

    fn visit(
        &self,
        locked: &mut dyn Any,
        _: Access,
        wakeups: &mut Wakeups,
        visitor: &mut dyn FnMut(&mut dyn Slot),
    ) {
        let Core::<R> { ledger, moment } = unerase(locked);
        let quota = ledger.quota;
        visitor(&mut Account::open(&self.rule, ledger, wakeups, quota, *moment, self.issuer));
    }

    fn unlock(&self, locked: &mut dyn Any) {
        let Core::<R> { ledger, moment } = unerase(locked);
        ledger.tidy(moment.now);
        if ledger.gate.is_none() {
            self.front.open(&ledger.quota, &ledger.state);
        }
    }
}

impl<R: Rule, C, F> Direct<R, C, F> {
    fn quota(&self) -> Quota {
        self.core.lock().ledger.quota
    }

    fn describe(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(name).field("quota", &self.quota()).finish_non_exhaustive()
    }
}
