//! Every operation on one limit, locked at one instant. Direct limiters and keys share it.

use super::{
    Access,
    ledger::{Gate, Ledger, is_idle, requote},
    queue::{Queue, Wakeups},
};
use crate::{
    algorithm::{self, Rule},
    decision::{Denied, Granted, Reason, Receipt, Reservation, Verdict},
    quota::Quota,
    ratio::Ratio,
};

/// An [`Account`] with its algorithm hidden.
pub trait Slot {
    /// The clock's reading.
    fn now(&self) -> u64;
    fn quota(&self) -> Quota;
    fn capacity(&self) -> u64;
    fn queue(&self) -> Option<&Queue>;
    fn gate(&mut self) -> &mut Gate;

    /// Whether `cost` would pass once `ahead` tokens have gone to others.
    fn judge(&self, ahead: u64, cost: u64) -> Result<(), Denied>;
    /// Charges without judging.
    fn charge(&mut self, cost: u64) -> Granted;
    /// What `charge` would answer.
    fn preview(&self, cost: u64) -> Granted;
    fn settle(&mut self, receipt: Receipt, actual: u64, wakeups: &mut Wakeups);
    fn reserve(&mut self, cost: u64) -> Result<Reservation, Denied>;
    fn cancel(&mut self, reservation: &Reservation, wakeups: &mut Wakeups);
    fn set_quota(&mut self, quota: Quota, wakeups: &mut Wakeups);
    fn pause(&mut self, nanos: u64, wakeups: &mut Wakeups);
    fn reset(&mut self, wakeups: &mut Wakeups);

    /// The tokens that waiters want.
    fn queued(&self) -> u64 {
        self.queue().map_or(0, Queue::cost)
    }

    /// Whether a newcomer's `cost` passes now.
    fn admit(&self, cost: u64, manner: Manner) -> Result<(), Denied> {
        self.judge(self.queued(), cost)?;
        match manner {
            Manner::InTurn if cost > 0 && self.queued() > 0 => {
                Err(Denied::new(Reason::Exhausted, Ratio::ZERO))
            }
            _ => Ok(()),
        }
    }

    fn grant(&mut self, cost: u64, manner: Manner) -> Granted {
        if manner == Manner::Peek { self.preview(cost) } else { self.charge(cost) }
    }

    fn take(&mut self, cost: u64, manner: Manner) -> Result<Granted, Denied> {
        self.admit(cost, manner)?;
        Ok(self.grant(cost, manner))
    }
}

/// How a request goes about taking tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    /// Takes what the waiters do not need.
    Try,
    /// Takes nothing while anyone waits, since the caller will queue.
    InTurn,
    Peek,
}

impl Manner {
    /// [`Slot::take`] for a limit with no gate and no change of plan, where the algorithm alone
    /// decides. This is the common call.
    #[inline(always)]
    pub fn decide<R: Rule>(
        self,
        rule: &R,
        quota: &Quota,
        state: &mut R::State,
        now: u64,
        cost: u64,
        issuer: u64,
    ) -> Verdict {
        rule.advance(quota, state, now);
        let wait = algorithm::wait(rule, quota, quota, state, now, 0, cost);
        if !wait.is_zero() && cost > 0 {
            return Verdict::of(Err(Denied::new(Reason::Exhausted, wait)));
        }
        let mut granted =
            algorithm::report(rule, quota, state, now, cost, Receipt { issuer, cost: 0, stamp: 0 });
        if self.charges(cost) {
            granted.receipt = Receipt { issuer, cost, stamp: rule.charge(quota, state, now, cost) };
        }
        Verdict::of(Ok(granted))
    }

    #[inline]
    pub fn charges(self, cost: u64) -> bool {
        self != Self::Peek && cost > 0
    }

    pub fn access(self) -> Access {
        if self == Self::Peek { Access::Existing } else { Access::Create }
    }
}

/// A ledger as one caller sees it.
pub struct Account<'a, R: Rule> {
    pub rule: &'a R,
    pub ledger: &'a mut Ledger<R>,
    /// The caller's quota. The ledger moves to it only when charged, so a refusal changes nothing.
    pub quota: Quota,
    pub now: u64,
    /// How far the clock reads behind `now`, having stepped back.
    pub lag: u64,
    pub issuer: u64,
    /// For a key that cannot be stored: how long until there may be room.
    pub no_room: Option<Ratio>,
    /// Set once the ledger has been moved to `quota`.
    pub charged: bool,
}

impl<'a, R: Rule> Account<'a, R> {
    #[inline]
    pub fn open(
        rule: &'a R,
        ledger: &'a mut Ledger<R>,
        quota: Quota,
        now: u64,
        issuer: u64,
    ) -> Self {
        ledger.advance(rule, now);
        Self { rule, ledger, quota, now, lag: 0, issuer, no_room: None, charged: false }
    }

    fn pause_left(&self) -> u64 {
        self.ledger.gate.as_ref().map_or(0, |gate| gate.paused_until.saturating_sub(self.now))
    }

    fn on_clock(&self, wait: Ratio) -> Ratio {
        if wait.is_zero() { wait } else { wait.plus(self.lag) }
    }

    fn refusal(&self, reason: Reason, wait: Ratio) -> Result<(), Denied> {
        if wait.is_zero() { Ok(()) } else { Err(Denied::new(reason, wait.plus(self.lag))) }
    }

    fn receipt(&self, cost: u64, stamp: u64) -> Receipt {
        Receipt { issuer: self.issuer, cost, stamp }
    }

    /// Reports `state`, kept under the caller's quota, as the pause and the queue leave it.
    fn report(&self, state: &R::State, extra: u64, receipt: Receipt) -> Granted {
        let mut granted = match self.quota.is_unlimited() {
            true => Granted::unlimited(receipt.cost),
            false => algorithm::report(
                self.rule,
                &self.quota,
                state,
                self.now,
                extra.saturating_add(self.queued()),
                receipt,
            ),
        };
        if let paused @ 1.. = self.pause_left() {
            granted.remaining = Ratio::ZERO;
            if granted.reset_after.rank() < paused.into() {
                granted.reset_after = Ratio::whole(paused.into());
            }
        }
        if self.no_room.is_some() {
            granted.remaining = Ratio::ZERO;
        }
        granted.reset_after = self.on_clock(granted.reset_after);
        granted
    }

    /// Charges as of `at`, which is now or the end of a pause.
    fn charge_at(&mut self, at: u64, cost: u64) -> Receipt {
        if cost == 0 || self.quota.is_unlimited() {
            return Granted::unlimited(cost).receipt;
        }
        self.ledger.requote(self.rule, self.quota, self.now);
        self.charged = true;
        let stamp = self.rule.charge(&self.quota, &mut self.ledger.state, at, cost);
        self.receipt(cost, stamp)
    }

    /// Runs `read` on the state as a charge under the caller's quota would find it.
    fn as_asked<T>(&self, read: impl FnOnce(&R::State) -> T) -> T {
        if self.ledger.quota == self.quota {
            return read(&self.ledger.state);
        }
        let mut state = self.ledger.state.clone();
        requote(self.rule, &self.ledger.quota, &self.quota, &mut state, self.now);
        read(&state)
    }
}

impl<R: Rule> Slot for Account<'_, R> {
    fn now(&self) -> u64 {
        self.now - self.lag
    }

    fn quota(&self) -> Quota {
        self.quota
    }

    fn capacity(&self) -> u64 {
        if self.quota.is_unlimited() { u64::MAX } else { self.rule.capacity(&self.quota) }
    }

    fn queue(&self) -> Option<&Queue> {
        self.ledger.gate.as_ref().map(|gate| &gate.queue)
    }

    fn gate(&mut self) -> &mut Gate {
        self.ledger.gate.get_or_insert_default()
    }

    fn judge(&self, ahead: u64, cost: u64) -> Result<(), Denied> {
        if cost == 0 {
            return Ok(());
        }
        let wait = |kept, state: &_| {
            algorithm::wait(self.rule, kept, &self.quota, state, self.now, ahead, cost)
        };
        let wait = match (self.quota.is_unlimited(), self.ledger.quota.is_unlimited()) {
            (true, _) => Ratio::ZERO,
            (false, true) => self.as_asked(|state| wait(&self.quota, state)),
            (false, false) => wait(&self.ledger.quota, &self.ledger.state),
        };
        match (self.no_room, self.pause_left()) {
            (Some(until_room), _) if wait.is_zero() => {
                Err(Denied::new(Reason::TooManyKeys, until_room))
            }
            (_, paused @ 1..) if wait.rank() <= paused.into() => {
                self.refusal(Reason::Paused, Ratio::whole(paused.into()))
            }
            _ => self.refusal(Reason::Exhausted, wait),
        }
    }

    fn charge(&mut self, cost: u64) -> Granted {
        let receipt = self.charge_at(self.now, cost);
        self.as_asked(|state| self.report(state, 0, receipt))
    }

    fn preview(&self, cost: u64) -> Granted {
        self.as_asked(|state| self.report(state, cost, self.receipt(0, 0)))
    }

    fn settle(&mut self, receipt: Receipt, actual: u64, wakeups: &mut Wakeups) {
        let Ledger { quota, state, .. } = self.ledger;
        match actual.checked_sub(receipt.cost) {
            // The debt belongs to the grant's plan, which the key is still kept under.
            Some(more)
                if receipt.issuer == self.issuer
                    && receipt.cost > 0
                    && !is_idle(self.rule, quota, state, self.now) =>
            {
                self.rule.charge(quota, state, self.now, more);
            }
            Some(more) => _ = self.charge_at(self.now, more),
            None if receipt.issuer == self.issuer && !quota.is_unlimited() => {
                self.rule.refund(quota, state, self.now, receipt, receipt.cost - actual);
            }
            None => {}
        }
        self.ledger.wake(1, wakeups);
    }

    fn reserve(&mut self, cost: u64) -> Result<Reservation, Denied> {
        let at = self.now + self.pause_left();
        let delay = match self.judge(self.queued(), cost) {
            Ok(()) => None,
            // Tokens booked now would be taken from those who wait.
            Err(denied)
                if self.queued() > 0
                    || !matches!(denied.reason(), Reason::Exhausted | Reason::Paused) =>
            {
                return Err(denied);
            }
            Err(denied) if self.quota.is_unlimited() => Some(denied.wait),
            Err(denied) => {
                let booking = self.rule.booking(&self.quota, cost).ok_or(denied)?;
                let until = |level| {
                    self.as_asked(|state| self.rule.until(&self.quota, state, at, 0, level))
                };
                let from_now = |wait: Ratio| {
                    if wait.is_zero() {
                        Ratio::whole((at - self.now).into())
                    } else {
                        wait.plus(at - self.now)
                    }
                };
                if !until(booking.accept).is_zero() {
                    self.refusal(Reason::Exhausted, from_now(until(booking.accept)))?;
                }
                Some(self.on_clock(from_now(until(booking.start))))
            }
        };
        let never = Denied::new(Reason::NeverFits, Ratio::ENDLESS);
        let delay = delay.unwrap_or(Ratio::ZERO).duration().ok_or(never)?;
        let receipt = self.charge_at(at, cost);
        Ok(Reservation { delay, receipt, mark: self.rule.mark(&self.ledger.state) })
    }

    fn cancel(&mut self, reservation: &Reservation, wakeups: &mut Wakeups) {
        // Later bookings keep their times, so tokens freed before them could be used twice at once.
        if reservation.mark == self.rule.mark(&self.ledger.state) {
            self.settle(reservation.receipt, 0, wakeups);
        }
    }

    fn set_quota(&mut self, quota: Quota, wakeups: &mut Wakeups) {
        (self.quota, self.charged) = (quota, true);
        self.ledger.requote(self.rule, quota, self.now);
        self.ledger.wake(usize::MAX, wakeups);
    }

    fn pause(&mut self, nanos: u64, wakeups: &mut Wakeups) {
        let until = self.now.saturating_add(nanos);
        if until > self.gate().paused_until {
            self.gate().paused_until = until;
            // Any of them may now be unable to meet its timeout.
            self.ledger.wake(usize::MAX, wakeups);
        }
    }

    fn reset(&mut self, wakeups: &mut Wakeups) {
        self.ledger.state = R::State::default();
        self.ledger.advance(self.rule, self.now);
        if let Some(gate) = &mut self.ledger.gate {
            gate.paused_until = 0;
        }
        self.ledger.wake(1, wakeups);
    }
}
