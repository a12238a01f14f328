//! What all the direct limiters are made of.

use core::marker::PhantomData;

use super::{
    fast_path::{FastPath, Miss, Opening},
    word::InWord,
};
use crate::{
    answer::{Denied, Granted, Permit},
    clock::Clock,
    engine::{
        self, Algorithm, Decision, LimitState, Operation, Reply, Rules, Take, Turn, meter::AnyMeter,
    },
    local::{Entry, HasQueue, Position, Reading, Slot, Wakeups, new_issuer},
    quota::Quota,
    sync::{Mutex, spin_loop},
    units::{Nanos, Time},
};

/// After this many lost races a thread takes the lock, so none can starve.
const MOST_RACES: u32 = 64;

/// `M` is the meter that the common call is inlined for. Under any other it takes the long way.
pub struct Direct<M, C> {
    fast_path: FastPath,
    clock: C,
    pub algorithm: Algorithm,
    pub max_waiters: usize,
    issuer: u64,
    locked: Mutex<Locked>,
    meter: PhantomData<fn() -> M>,
}

struct Locked {
    slot: Slot,
    default_quota: Quota,
    opening: Opening,
    /// The latest time that the slot has seen.
    latest: Time,
}

impl<M: InWord, C: Clock> Direct<M, C> {
    pub fn new(algorithm: Algorithm, quota: Quota, clock: C) -> Self {
        // The clock is not read yet, since one that a test controls may still be set.
        let mut slot =
            Slot::new(LimitState::plain(quota, AnyMeter::new(algorithm, &quota, Time(0))));
        let (fast_path, mut opening) = (FastPath::closed(), Opening::default());
        if let Some(meter) = M::within(&mut slot.state.meter) {
            fast_path.open(meter, &mut opening);
        }
        Self {
            fast_path,
            clock,
            algorithm,
            max_waiters: usize::MAX,
            issuer: new_issuer(),
            locked: Mutex::new(Locked { slot, default_quota: quota, opening, latest: Time(0) }),
            meter: PhantomData,
        }
    }

    /// `algorithm` is the limiter's own, passed in so that it can be a constant.
    #[inline(always)]
    pub fn apply(&self, algorithm: Algorithm, operation: Operation) -> Reply {
        match operation {
            Operation::Take(request) if !request.may_need_extras() => {
                self.take(algorithm, request).into()
            }
            other => self.apply_locked(other).issued_by(self.issuer),
        }
    }

    /// For a request that needs no extras.
    #[inline(always)]
    pub fn take(&self, algorithm: Algorithm, request: Take) -> Result<Granted, Denied> {
        let mut permit = Permit::none();
        let quick = if M::HAS_WORD {
            self.fast_path.take::<M>(algorithm, &self.clock, &request)
        } else {
            self.take_locked(&request, &mut permit).ok_or(Miss::NeedsLock)
        };
        match quick {
            Ok(decision) => decision.issued_by(self.issuer).into_result(permit),
            Err(miss) => {
                let (decision, permit) = Decision::of(self.take_after(miss, Take { ..request }));
                decision.issued_by(self.issuer).into_result(permit)
            }
        }
    }

    /// For a meter that has no word; `None` unless the meter alone decides.
    #[inline(always)]
    fn take_locked(&self, request: &Take, permit: &mut Permit) -> Option<Decision> {
        let Locked { slot, default_quota, latest, .. } = &mut *self.locked.lock();
        if M::USES_TIME {
            let now = Time(self.clock.now_nanos());
            if now < *latest {
                return None;
            }
            *latest = now;
        }
        slot.take_plainly(
            default_quota,
            request,
            permit,
            #[inline(always)]
            |meter| Some(engine::take(M::within(meter)?, None, *latest, request)),
        )
    }

    #[inline(never)]
    fn take_after(&self, mut miss: Miss, request: Take) -> Reply {
        for races_lost in 0..MOST_RACES {
            match miss {
                Miss::NeedsLock => break,
                Miss::LostRace(word) if races_lost == 0 => {
                    back_off();
                    let Self { fast_path, algorithm, clock, .. } = self;
                    let grant = fast_path.grant_after_race::<M>(word, *algorithm, clock, &request);
                    if let Some(grant) = grant {
                        return grant.into_reply(request.mode);
                    }
                }
                Miss::LostRace(_) => {}
                Miss::Closed => {
                    let mut wakeups = Wakeups::default();
                    let mut locked = self.locked.lock();
                    // If it was closed only for a moment, closing it again would send the next
                    // thread here too, and so on without end.
                    if !locked.opening.is_open() {
                        return self.take_in(&mut locked, &request, &mut wakeups);
                    }
                }
            }
            match self.fast_path.take::<M>(self.algorithm, &self.clock, &request) {
                Ok(decision) => return decision.into_reply(request.mode),
                Err(again) => miss = again,
            }
        }
        let mut wakeups = Wakeups::default();
        let mut locked = self.locked.lock();
        self.take_in(&mut locked, &request, &mut wakeups)
    }

    #[inline(never)]
    pub fn apply_locked(&self, operation: Operation) -> Reply {
        let mut wakeups = Wakeups::default();
        let mut locked = self.locked.lock();
        if let Operation::SetQuota { quota: Some(quota), lasts: None } = operation {
            locked.default_quota = quota;
        }
        let operation = operation.for_issuer(self.issuer);
        self.with_slot(&mut locked, |slot, reading, rules| {
            slot.apply(reading, rules, &operation, &mut wakeups)
        })
    }

    /// A request that the word could not take, such as a window's first.
    fn take_in(&self, locked: &mut Locked, request: &Take, wakeups: &mut Wakeups) -> Reply {
        self.with_slot(locked, |slot, reading, rules| {
            let mut permit = Permit::none();
            let decide = |meter: &mut AnyMeter| {
                let meter = M::within(meter).filter(|_| reading.lag == Nanos::ZERO)?;
                Some(engine::take(meter, None, reading.now, request))
            };
            match slot.take_plainly(&rules.quota, request, &mut permit, decide) {
                Some(decision) => decision.with_permit(permit, request.mode),
                None => slot.apply(reading, rules, &Operation::Take(*request), wakeups),
            }
        })
    }

    /// Runs `action` under the lock.
    pub fn with_lock<T>(
        &self,
        action: impl FnOnce(&mut Slot, Reading, &Rules, &mut Wakeups) -> T,
    ) -> T {
        let mut wakeups = Wakeups::default();
        let mut locked = self.locked.lock();
        self.with_slot(&mut locked, |slot, reading, rules| {
            action(slot, reading, rules, &mut wakeups)
        })
    }

    /// Runs `action` with the fast path closed, and its charges brought into the slot.
    #[inline]
    fn with_slot<T>(
        &self,
        locked: &mut Locked,
        action: impl FnOnce(&mut Slot, Reading, &Rules) -> T,
    ) -> T {
        let Locked { slot, default_quota, opening, latest } = locked;
        let charged = self.fast_path.close(opening);
        let clock_time = Time(self.clock.now_nanos());
        if self.clock.can_step_back() {
            *latest = (*latest).max(self.fast_path.see(clock_time));
        }
        let reading = Reading::new(clock_time, *latest);
        *latest = reading.now;
        if let (Some(value), Some(kept)) = (charged, M::within(&mut slot.state.meter)) {
            *kept = self.fast_path.meter(self.algorithm, value, reading.now);
        }

        let result = action(slot, reading, &Rules::new(self.algorithm, *default_quota));

        if slot.is_plain() && slot.state.quota == *default_quota {
            if let Some(meter) = M::within(&mut slot.state.meter) {
                self.fast_path.open(meter, opening);
            }
        }
        result
    }

    pub fn quota(&self) -> Quota {
        self.with_lock(|slot, reading, rules, _| {
            slot.state.advance(reading.now);
            slot.state.quota_under(rules)
        })
    }
}

/// Lets the winner of a race make a run of calls while the cache line is its own.
///
/// It takes about half a microsecond, which is several trips of a cache line between cores, and a call
/// does it only once. The benchmark "contention" shows the trade between the rate and the tail.
fn back_off() {
    let spins = if cfg!(rateweir_loom) { 1 } else { 20 };
    (0..spins).for_each(|_| spin_loop());
}

impl<M: InWord, C: Clock> HasQueue for Direct<M, C> {
    fn id(&self) -> u64 {
        self.issuer
    }

    fn clock(&self) -> &dyn Clock {
        &self.clock
    }

    fn enter(&self, entry: &Entry<'_>) -> Option<Position> {
        self.with_lock(|slot, reading, rules, wakeups| {
            slot.enter(entry, rules, self.max_waiters, reading.now, wakeups)
        })
    }

    fn leave(&self, turn: Turn) {
        self.with_lock(|slot, _, _, wakeups| slot.leave(turn, wakeups));
    }
}
