//! Every operation on one limit, locked at one instant. Direct limiters and keys share it.

use super::{
    Manner,
    ledger::{Gate, Ledger, is_idle, requote},
    queue::{Queue, Wake, Wakeups},
};
use crate::{
    algorithm::{self, Rule},
    decision::{Denied, Granted, Reason, Receipt, Reservation},
    quota::Quota,
    ratio::Ratio,
};

/// An [`Account`] with its algorithm hidden.
pub trait Slot {
    /// The clock's reading.
    fn now(&self) -> u64;
    fn quota(&self) -> Quota;
    fn capacity(&self) -> u64;
    fn is_paused(&self) -> bool;
    fn queue(&self) -> Option<&Queue>;
    /// The gate, made if need be.
    fn gate(&mut self) -> (&mut Gate, &mut Wakeups);

    /// Whether `cost` would pass once `ahead` tokens have gone to others.
    fn judge(&self, ahead: u64, cost: u64) -> Result<(), Denied>;
    /// Charges without judging, or for a peek answers as if it had.
    fn grant(&mut self, cost: u64, manner: Manner) -> Granted;
    fn settle(&mut self, receipt: Receipt, actual: u64);
    fn reserve(&mut self, cost: u64) -> Result<Reservation, Denied>;
    fn cancel(&mut self, reservation: &Reservation);
    fn set_quota(&mut self, quota: Quota);
    fn pause(&mut self, nanos: u64);
    fn reset(&mut self);

    /// The tokens that waiters want.
    #[inline]
    fn queued(&self) -> u64 {
        self.queue().map_or(0, Queue::cost)
    }

    /// Whether `cost` can go before waiters who want `ahead`, and delay none of them.
    #[inline]
    fn judge_out_of_turn(&self, ahead: u64, cost: u64) -> Result<(), Denied> {
        self.judge(ahead, cost)?;
        // On a leaky bucket, a cost that fits can still push the backlog past what goes undelayed.
        if ahead > 0 && cost > 0 { self.judge(ahead.saturating_add(cost - 1), 1) } else { Ok(()) }
    }

    /// Whether a newcomer's `cost` passes now.
    #[inline]
    fn admit(&self, cost: u64, manner: Manner) -> Result<(), Denied> {
        match self.queued() {
            1.. if manner == Manner::InTurn && cost > 0 => {
                Err(Denied::new(Reason::Exhausted, Ratio::ZERO))
            }
            queued => self.judge_out_of_turn(queued, cost),
        }
    }

    fn take(&mut self, cost: u64, manner: Manner) -> Result<Granted, Denied> {
        self.admit(cost, manner)?;
        Ok(self.grant(cost, manner))
    }
}

/// The time of a turn with a lock. It never steps back.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    /// The latest time seen.
    pub now: u64,
    /// How far the clock reads behind that.
    pub lag: u64,
}

impl Moment {
    #[inline]
    pub fn update(&mut self, reading: u64) {
        self.now = self.now.max(reading);
        self.lag = self.now - reading;
    }
}

/// A ledger as one caller sees it.
pub struct Account<'a, R: Rule> {
    rule: &'a R,
    ledger: &'a mut Ledger<R>,
    wakeups: &'a mut Wakeups,
    /// The caller's quota. The ledger moves to it only when charged, so a refusal changes nothing.
    quota: Quota,
    now: u64,
    lag: u64,
    issuer: u64,
    /// For a key that cannot be stored: how long until there may be room.
    pub no_room: Option<Ratio>,
    /// Set once the ledger has been moved to the caller's quota.
    pub has_adopted: bool,
}

impl<'a, R: Rule> Account<'a, R> {
    #[inline]
    pub fn open(
        rule: &'a R,
        ledger: &'a mut Ledger<R>,
        wakeups: &'a mut Wakeups,
        quota: Quota,
        Moment { now, lag }: Moment,
        issuer: u64,
    ) -> Self {
        ledger.advance(rule, now);
        Self { rule, ledger, wakeups, quota, now, lag, issuer, no_room: None, has_adopted: false }
    }

    /// Whether the rule alone has a say, as it nearly always does.
    #[inline]
    fn is_plain(&self) -> bool {
        self.ledger.gate.is_none()
            && self.ledger.quota == self.quota
            && !self.quota.is_unlimited()
            && self.lag == 0
            && self.no_room.is_none()
    }

    fn pause_left(&self) -> u64 {
        self.ledger.gate.as_ref().map_or(0, |gate| gate.paused_until.saturating_sub(self.now))
    }

    fn on_clock(&self, wait: Ratio) -> Ratio {
        if wait.is_zero() { wait } else { wait.plus(self.lag) }
    }

    #[inline]
    fn refusal(&self, reason: Reason, wait: Ratio) -> Result<(), Denied> {
        if wait.is_zero() { Ok(()) } else { Err(Denied::new(reason, wait.plus(self.lag))) }
    }

    #[inline]
    fn adopt(&mut self) {
        self.has_adopted = true;
        if self.ledger.quota != self.quota {
            self.ledger.requote(self.rule, self.quota, self.now);
            self.ledger.wake(Wake::First, self.wakeups);
        }
    }

    #[inline]
    fn charge(&mut self, cost: u64) -> Receipt {
        if cost == 0 || self.quota.is_unlimited() {
            return Granted::unlimited(cost).receipt;
        }
        self.adopt();
        Receipt {
            issuer: self.issuer,
            cost,
            stamp: self.rule.charge(&self.quota, &mut self.ledger.state, self.now, cost),
        }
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

    /// How the limit would stand with `extra` charged, allowing for the pause and the queue.
    #[inline(never)]
    fn report(&self, extra: u64, receipt: Receipt) -> Granted {
        let Self { rule, quota, now, .. } = self;
        let (mut granted, queued) = (Granted { receipt, ..Granted::unlimited(0) }, self.queued());
        if !quota.is_unlimited() {
            // See `judge_out_of_turn`.
            let out_of_turn =
                rule.threshold(quota, 1).filter(|_| queued > 0).map(|level| level + 1);
            let (extra, capacity) =
                (extra.saturating_add(queued), out_of_turn.unwrap_or(self.capacity()));
            (granted.remaining, granted.reset_after) = self.as_asked(|state| {
                (
                    rule.room(quota, state, *now, extra, capacity),
                    rule.until_idle(quota, state, *now, extra),
                )
            });
        }
        let paused = self.pause_left();
        if paused > 0 || self.no_room.is_some() {
            granted.remaining = Ratio::ZERO;
        }
        if paused > 0 && granted.reset_after.rank() < paused.into() {
            granted.reset_after = Ratio::whole(paused.into());
        }
        granted.reset_after = self.on_clock(granted.reset_after);
        granted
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

    fn is_paused(&self) -> bool {
        self.pause_left() > 0
    }

    #[inline]
    fn queue(&self) -> Option<&Queue> {
        self.ledger.gate.as_ref().map(|gate| &gate.queue)
    }

    fn gate(&mut self) -> (&mut Gate, &mut Wakeups) {
        (self.ledger.gate.get_or_insert_default(), self.wakeups)
    }

    #[inline]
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

    #[inline]
    fn grant(&mut self, cost: u64, manner: Manner) -> Granted {
        let (extra, receipt) =
            if manner == Manner::Peek { (cost, self.charge(0)) } else { (0, self.charge(cost)) };
        if self.is_plain() {
            algorithm::report(self.rule, &self.quota, &self.ledger.state, self.now, extra, receipt)
        } else {
            self.report(extra, receipt)
        }
    }

    fn settle(&mut self, receipt: Receipt, actual: u64) {
        let Ledger { quota, state, .. } = self.ledger;
        let is_ours = receipt.issuer == self.issuer && receipt.cost > 0 && !quota.is_unlimited();
        match actual.checked_sub(receipt.cost) {
            // The debt belongs to the grant's plan, which the key is still kept under.
            Some(more) if is_ours && !is_idle(self.rule, quota, state, self.now) => {
                _ = self.rule.charge(quota, state, self.now, more)
            }
            Some(more) => _ = self.charge(more),
            None if is_ours => {
                self.rule.refund(quota, state, self.now, receipt, receipt.cost - actual)
            }
            None => {}
        }
        self.ledger.wake(Wake::First, self.wakeups);
    }

    fn reserve(&mut self, cost: u64) -> Result<Reservation, Denied> {
        let delay = match self.admit(cost, Manner::Try) {
            Ok(()) => Ratio::ZERO,
            // Bookings would take tokens from those who wait, or bunch up at the end of a pause.
            Err(denied)
                if self.queued() > 0
                    || self.is_paused()
                    || denied.reason() != Reason::Exhausted =>
            {
                return Err(denied);
            }
            Err(denied) => {
                let booking = self.rule.booking(&self.quota, cost).ok_or(denied)?;
                let until = |level| {
                    self.as_asked(|state| self.rule.until(&self.quota, state, self.now, 0, level))
                };
                self.refusal(Reason::Exhausted, until(booking.accept))?;
                self.on_clock(until(booking.start))
            }
        };
        let delay = delay.duration().ok_or(Denied::new(Reason::NeverFits, Ratio::ENDLESS))?;
        Ok(Reservation {
            delay,
            receipt: self.charge(cost),
            mark: self.rule.mark(&self.ledger.state),
        })
    }

    fn cancel(&mut self, reservation: &Reservation) {
        // Later bookings keep their times, so tokens freed before them could be used twice at once.
        if reservation.mark == self.rule.mark(&self.ledger.state) {
            self.settle(reservation.receipt, 0);
        }
    }

    fn set_quota(&mut self, quota: Quota) {
        let is_change = self.quota != quota;
        self.quota = quota;
        self.adopt();
        if is_change {
            self.ledger.wake(Wake::All, self.wakeups);
        }
    }

    fn pause(&mut self, nanos: u64) {
        let until = self.now.saturating_add(nanos);
        let (gate, wakeups) = self.gate();
        gate.paused_until = gate.paused_until.max(until);
        gate.queue.wake(Wake::GivingUpBefore(until), wakeups);
    }

    fn reset(&mut self) {
        self.ledger.state = R::State::default();
        self.ledger.advance(self.rule, self.now);
        if let Some(gate) = &mut self.ledger.gate {
            gate.paused_until = 0;
        }
        self.ledger.wake(Wake::First, self.wakeups);
    }
}
