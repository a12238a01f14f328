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
    decision::{Denied, Granted},
    limit::{
        Access, Address, Guard, Limit,
        ledger::Ledger,
        new_issuer,
        slot::{Account, Manner, Slot},
        unerase,
    },
    quota::Quota,
};

/// A way to decide without the lock. While it is open, it holds the true state.
pub trait Front<R: Rule>: Default + Send + Sync {
    const EXISTS: bool = true;

    /// `None` sends the caller to the lock.
    fn take(
        &self,
        rule: &R,
        clock: &impl Clock,
        cost: u64,
        manner: Manner,
        issuer: u64,
    ) -> Option<Result<Granted, Denied>>;
    fn close(&self, state: &mut R::State);
    fn open(&self, quota: &Quota, state: &R::State);
}

impl<R: Rule> Front<R> for () {
    const EXISTS: bool = false;

    fn take(
        &self,
        _: &R,
        _: &impl Clock,
        _: u64,
        _: Manner,
        _: u64,
    ) -> Option<Result<Granted, Denied>> {
        None
    }

    fn close(&self, _: &mut R::State) {}

    fn open(&self, _: &Quota, _: &R::State) {}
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
    now: u64,
}

impl<R: Rule, C: Clock, F: Front<R>> Direct<R, C, F> {
    fn new(rule: R, quota: Quota, clock: C) -> Self {
        let (front, ledger) = (F::default(), Ledger::new(quota));
        front.open(&quota, &ledger.state);
        Self {
            front,
            rule,
            clock,
            issuer: new_issuer(),
            max_waiters: usize::MAX,
            core: Mutex::new(Core { ledger, now: 0 }),
        }
    }

    #[cold]
    fn take_slowly(&self, cost: u64, manner: Manner) -> Result<Granted, Denied> {
        // If the front was closed only for a moment, closing it again would send the next thread
        // here too, and so on without end.
        if F::EXISTS && self.core.lock().ledger.gate.is_none() {
            if let Some(verdict) =
                self.front.take(&self.rule, &self.clock, cost, manner, self.issuer)
            {
                return verdict;
            }
        }
        <dyn Limit>::with(self, Access::Existing, |slot, _| slot.take(cost, manner))
    }
}

impl<R: Rule, C: Clock, F: Front<R>> Limit for Direct<R, C, F> {
    #[inline(always)]
    fn take(&self, cost: u64, manner: Manner) -> Result<Granted, Denied> {
        if F::EXISTS {
            if let Some(verdict) =
                self.front.take(&self.rule, &self.clock, cost, manner, self.issuer)
            {
                return verdict;
            }
        } else if let Ledger { quota, state, gate: None } = &mut self.core.lock().ledger {
            if !quota.is_unlimited() {
                return manner.decide(
                    &self.rule,
                    quota,
                    state,
                    self.clock.now_nanos(),
                    cost,
                    self.issuer,
                );
            }
        }
        self.take_slowly(cost, manner)
    }

    fn set_quota(&self, quota: Quota) {
        <dyn Limit>::with(self, Access::Existing, |slot, wakeups| slot.set_quota(quota, wakeups));
    }

    fn address(&self) -> Address {
        Address { lock: ptr::from_ref(&self.core).addr(), key_hash: None }
    }

    fn clock(&self) -> &dyn Clock {
        &self.clock
    }

    fn max_waiters(&self) -> usize {
        self.max_waiters
    }

    fn lock(&self) -> Guard<'_> {
        let mut core = self.core.lock();
        if core.ledger.gate.is_none() {
            self.front.close(&mut core.ledger.state);
        }
        core.now = self.clock.now_nanos();
        MutexGuard::map(core, |core| core as &mut dyn Any)
    }

    fn visit(&self, locked: &mut dyn Any, _: Access, visitor: &mut dyn FnMut(&mut dyn Slot)) {
        let Core::<R> { ledger, now } = unerase(locked);
        let quota = ledger.quota;
        visitor(&mut Account::open(&self.rule, ledger, quota, *now, self.issuer));
    }

    fn unlock(&self, locked: &mut dyn Any) {
        let Core::<R> { ledger, now } = unerase(locked);
        ledger.tidy(*now);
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
