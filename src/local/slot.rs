//! One limit in memory: the engine's state, and the callers who wait for it.

use alloc::{boxed::Box, sync::Arc};

use super::{
    queue::{Ahead, Caller, Entry, Position, Queue},
    returns::Returns,
    wakeups::Wakeups,
};
use crate::{
    answer::{Denied, Permit, Reason, Wait},
    engine::{
        self, Algorithm, Decision, LimitState, Mode, Operation, Reply, Rules, Take, Turn,
        meter::AnyMeter,
    },
    quota::Quota,
    units::{Nanos, Time, Tokens},
};

/// The time of an operation, which never steps back.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// The latest time seen.
    pub now: Time,
    /// How far the clock reads behind that.
    pub lag: Nanos,
}

impl Reading {
    #[inline]
    pub fn new(clock_time: Time, latest: Time) -> Self {
        Self { now: clock_time.max(latest), lag: latest - clock_time }
    }
}

#[derive(Debug, Default)]
pub struct Slot {
    pub state: LimitState,
    queue: Option<Box<Queue>>,
    pub returns: Option<Arc<Returns>>,
}

impl Slot {
    #[inline]
    pub fn new(state: LimitState) -> Self {
        Self { state, queue: None, returns: None }
    }

    /// Whether the meter alone decides.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.queue.is_none() && self.state.is_plain()
    }

    pub fn waiters(&self) -> usize {
        self.queue.as_ref().map_or(0, |queue| queue.len())
    }

    /// Whether a new slot would do as well. It has been advanced to `now`.
    pub fn is_as_new(&self, now: Time) -> bool {
        self.is_plain() && self.state.meter.is_idle(now)
    }

    /// Lets go of all that has expired or been released.
    pub fn advance(&mut self, now: Time, algorithm: Algorithm) {
        self.collect_returns(now, &Rules::new(algorithm, self.state.quota));
        self.state.advance(now);
    }

    pub fn apply(
        &mut self,
        reading: Reading,
        rules: &Rules,
        operation: &Operation,
        wakeups: &mut Wakeups,
    ) -> Reply {
        self.collect_returns(reading.now, rules);
        let mut reply = match self.queue {
            None => engine::apply(&mut self.state, reading.now.0, rules, operation),
            Some(_) => self.apply_among_waiters(reading.now, rules, *operation, wakeups),
        };
        if self.state.quota.is_in_flight() {
            reply = self.with_permit(reply, rules, operation);
        }
        if reading.lag > Nanos::ZERO {
            reply.seen_from_behind(reading.lag);
        }
        reply
    }

    /// Runs `decide` if the meter alone decides, and is under `quota`. A grant of places in flight
    /// sets `permit`.
    #[inline(always)]
    pub fn take_plainly(
        &mut self,
        quota: &Quota,
        request: &Take,
        permit: &mut Permit,
        decide: impl FnOnce(&mut AnyMeter) -> Option<Decision>,
    ) -> Option<Decision> {
        let is_plain = self.is_plain() && self.state.quota == *quota;
        if !is_plain || request.may_need_extras() || quota.is_unlimited() {
            return None;
        }
        let mut returns = None;
        if let AnyMeter::InFlight(in_flight) = &mut self.state.meter {
            let known = self.returns.as_ref().filter(|_| request.holder.is_none())?;
            in_flight.release(Tokens(known.collect()), None);
            returns = Some(known);
        }
        let decision = decide(&mut self.state.meter)?;
        if let (Some(returns), places @ 1..) = (returns, decision.record.cost) {
            *permit = Permit::new(returns.clone(), places);
        }
        Some(decision)
    }

    /// Takes back the places of permits that have been dropped.
    #[inline]
    fn collect_returns(&mut self, now: Time, rules: &Rules) {
        if let Some(places @ 1..) = self.returns.as_ref().map(|returns| returns.collect()) {
            let release = Operation::Release { places, holder: None };
            engine::apply(&mut self.state, now.0, rules, &release);
        }
    }

    fn with_permit(&mut self, reply: Reply, rules: &Rules, operation: &Operation) -> Reply {
        let has_holder = matches!(operation, Operation::Take(Take { holder: Some(_), .. }));
        if has_holder || !self.state.quota_under(rules).is_in_flight() {
            return reply;
        }
        match reply {
            Reply::Granted(granted) if granted.cost() > 0 => {
                Reply::Granted(granted.with_release(self.returns.get_or_insert_default().clone()))
            }
            Reply::Reserved(mut booked) if booked.granted.cost() > 0 => {
                let returns = self.returns.get_or_insert_default().clone();
                booked.granted = booked.granted.with_release(returns);
                Reply::Reserved(booked)
            }
            other => other,
        }
    }

    fn apply_among_waiters(
        &mut self,
        now: Time,
        rules: &Rules,
        mut operation: Operation,
        wakeups: &mut Wakeups,
    ) -> Reply {
        let mut must_wait_its_turn = false;
        match &mut operation {
            Operation::Take(request) => {
                must_wait_its_turn = self.put_behind_seniors(request, now, rules, wakeups);
            }
            Operation::Usage { ahead } => {
                let seniors = self.ahead_of(Caller::newcomer(), now, rules, wakeups);
                *ahead = (Tokens(*ahead) + seniors.tokens).0;
            }
            _ => {}
        }
        let quota_before = self.state.quota;
        let mut reply = engine::apply(&mut self.state, now.0, rules, &operation);
        match &mut reply {
            Reply::Granted(granted) if must_wait_its_turn => {
                reply = Reply::Denied(Denied::new(Reason::Exhausted, Wait::Now, granted.balance()));
            }
            Reply::Usage(usage) => usage.waiters = self.waiters(),
            _ => {}
        }
        let has_new_quota = self.state.quota != quota_before;
        self.wake_after(&operation, has_new_quota, now, wakeups);
        self.tidy_queue(wakeups);
        reply
    }

    /// Makes `request` leave the seniors' tokens alone. If it may not pass them even so, it becomes
    /// a mere check, and this returns `true`.
    fn put_behind_seniors(
        &mut self,
        request: &mut Take,
        now: Time,
        rules: &Rules,
        wakeups: &mut Wakeups,
    ) -> bool {
        let ahead = self.ahead_of(Caller::of(request), now, rules, wakeups);
        request.ahead = (Tokens(request.ahead) + ahead.tokens).0;
        let may_overtake = request.waiting.is_none_or(|waiting| waiting.may_overtake);
        let uses_tokens = !self.state.quota_under(rules).is_unlimited();
        let must_wait = ahead.is_partial || ahead.is_in_line && !may_overtake;
        if must_wait && uses_tokens && !request.only_looks() {
            request.mode = Mode::Check;
            return true;
        }
        false
    }

    fn ahead_of(
        &mut self,
        caller: Caller,
        now: Time,
        rules: &Rules,
        wakeups: &mut Wakeups,
    ) -> Ahead {
        let Some(queue) = &mut self.queue else { return Ahead::default() };
        queue.drop_lapsed(now, wakeups);
        self.state.advance(now);
        let quota = self.state.quota_under(rules);
        let meter = (self.state.quota == quota).then_some(&self.state.meter);
        queue.ahead_of(caller, meter, &Rules::new(rules.algorithm, quota), now)
    }

    /// Tells those whose wait the operation may have changed.
    fn wake_after(&self, done: &Operation, has_new_quota: bool, now: Time, wakeups: &mut Wakeups) {
        let Some(queue) = &self.queue else { return };
        match done {
            Operation::SetQuota { .. } if has_new_quota => queue.wake_all(wakeups),
            Operation::Pause(duration) => {
                queue.wake_giving_up_before(now + Nanos::from(*duration), wakeups);
            }
            Operation::Take(_) | Operation::Usage { .. } | Operation::SetQuota { .. }
                if !has_new_quota => {}
            _ => queue.wake_first(wakeups),
        }
    }

    /// [`Queue::enter`], with at most `most` in line.
    pub fn enter(
        &mut self,
        entry: &Entry<'_>,
        rules: &Rules,
        most: usize,
        now: Time,
        wakeups: &mut Wakeups,
    ) -> Option<Position> {
        self.state.advance(now);
        let quota = self.state.quota_under(rules);
        let queue = self.queue.get_or_insert_default();
        let position = queue.enter(entry, &quota, most, now, wakeups);
        let meter = (self.state.quota == quota).then_some(&self.state.meter);
        let served_in = queue.forecast(entry, meter, &Rules::new(rules.algorithm, quota), now);
        if quota.is_in_flight() {
            self.returns.get_or_insert_default();
        }
        self.tidy_queue(wakeups);
        let catches_up = matches!(rules.algorithm, Algorithm::LeakyBucket { .. });
        position.map(|position| Position { catches_up, served_in, ..position })
    }

    pub fn leave(&mut self, turn: Turn, wakeups: &mut Wakeups) {
        if let Some(queue) = &mut self.queue {
            queue.leave(turn, wakeups);
            self.tidy_queue(wakeups);
        }
    }

    pub fn wake_all(&self, wakeups: &mut Wakeups) {
        self.queue.iter().for_each(|queue| queue.wake_all(wakeups));
    }

    /// Drops an empty queue, and tells the permits who is first now.
    fn tidy_queue(&mut self, wakeups: &mut Wakeups) {
        self.queue.take_if(|queue| queue.len() == 0);
        let first = self.queue.as_ref().and_then(|queue| queue.first_waker());
        if self.returns.as_ref().is_some_and(|returns| returns.watch(first)) {
            first.into_iter().for_each(|waker| wakeups.add(waker));
        }
    }
}
