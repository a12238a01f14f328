//! Deciding on a request for tokens. The limiters' fast paths inline this with no extras.

use super::{
    decision::Decision,
    extras::Extras,
    meter::Meter,
    operation::{Mode, Take},
};
use crate::{
    answer::{Delay, Figures, LongNanos, Reason, Receipt, Record},
    units::{Time, Tokens},
};

#[inline(always)]
pub fn take<M: Meter>(
    meter: &mut M,
    extras: Option<&mut Extras>,
    now: Time,
    request: &Take,
) -> Decision {
    meter.advance(now);
    let claimed = extras.as_deref().map_or(Tokens::ZERO, |extras| extras.claimed(request));
    let ahead = Tokens(request.ahead) + claimed;
    let view = View { meter, extras: extras.as_deref(), now, ahead };

    let (least, most) = (Tokens(request.least), Tokens(request.most));
    let cost =
        if least < most { view.figures(Tokens::ZERO).remaining.clamp(least, most) } else { least };
    let delay = match view.judge(cost, request) {
        Ok(delay) => delay,
        Err((reason, wait)) => return Decision::denied(reason, wait, view.figures(Tokens::ZERO)),
    };
    if !request.charges() || cost == Tokens::ZERO {
        return Decision::granted(Record::new(Receipt::default(), view.figures(cost)), delay);
    }

    // With nothing else in the way, the figures follow from the meter as the charge leaves it.
    let is_alone = view.extras.is_none() && ahead == Tokens::ZERO;
    if !is_alone {
        let figures = view.figures(cost);
        return Decision::granted(Record::new(charge(meter, extras, now, cost), figures), delay);
    }
    if let Some(level) = meter.charge_to_level(now, cost) {
        return Decision::granted(Record::on_bucket(cost, now, level), delay);
    }
    let receipt = charge(meter, None, now, cost);
    let figures = View { meter, extras: None, now, ahead }.figures(Tokens::ZERO);
    Decision::granted(Record::new(receipt, figures), delay)
}

/// Adds usage without judging it.
#[inline(always)]
pub fn charge<M: Meter>(
    meter: &mut M,
    extras: Option<&mut Extras>,
    now: Time,
    cost: Tokens,
) -> Receipt {
    let note = meter.charge(now, cost);
    let mut refunds_before = 0;
    if let Some(extras) = extras {
        extras.count_charge(meter.rate(), now, cost);
        refunds_before = extras.refunds.map_or(0, |refunds| refunds.total);
    }
    Receipt {
        issuer: 0,
        cost: cost.0,
        at: now.0,
        expires: meter.expiry(now).0,
        note,
        refunds_before,
    }
}

/// A limit as one caller sees it.
pub struct View<'a, M> {
    pub meter: &'a M,
    pub extras: Option<&'a Extras>,
    pub now: Time,
    /// The tokens to leave for waiters.
    pub ahead: Tokens,
}

impl<M: Meter> View<'_, M> {
    /// The delay before `cost` may be used, which only a reservation has, or else why it may not.
    #[inline(always)]
    fn judge(&self, cost: Tokens, request: &Take) -> Result<Delay, (Reason, Delay)> {
        if cost == Tokens::ZERO {
            return Ok(Delay::Now);
        }
        let wait = self.wait_for_tokens(cost, request.is_repeat);
        if let Some(extras) = self.extras {
            let rate = self.meter.rate().filter(|_| !request.is_repeat);
            let (reason, held_for) = extras.hold_up(rate, self.now, self.ahead, cost);
            // Nothing is booked meanwhile, since the bookings would bunch up at the end.
            if !held_for.is_now() {
                return Err(if held_for >= wait { (reason, held_for) } else { refusal(wait) });
            }
        }
        match wait {
            Delay::Now => Ok(Delay::Now),
            Delay::After(_) if request.mode == Mode::Reserve => self.book(cost, wait),
            _ => Err(refusal(wait)),
        }
    }

    #[inline(always)]
    fn wait_for_tokens(&self, cost: Tokens, is_repeat: bool) -> Delay {
        let Self { meter, now, ahead, .. } = *self;
        let Some(fits) = meter.capacity().checked_sub(cost) else {
            return Delay::Never;
        };
        match meter.spacing_level().filter(|_| !is_repeat) {
            None => meter.until(now, ahead, fits),
            Some(undelayed) if ahead == Tokens::ZERO => {
                meter.until(now, ahead, fits.min(undelayed))
            }
            // A cost that fits can still push the backlog past what lets the waiters go undelayed.
            Some(undelayed) => match meter.until(now, ahead, fits.min(undelayed)) {
                Delay::Now => meter.until(now, ahead + cost - Tokens::ONE, undelayed),
                wait => wait,
            },
        }
    }

    #[inline(always)]
    fn book(&self, cost: Tokens, wait: Delay) -> Result<Delay, (Reason, Delay)> {
        // A booking would take tokens from those who wait.
        let booking = self.meter.booking(cost).filter(|_| self.ahead == Tokens::ZERO);
        let booking = booking.ok_or(refusal(wait))?;
        match self.meter.until(self.now, Tokens::ZERO, booking.accept) {
            Delay::Now => Ok(self.meter.until(self.now, Tokens::ZERO, booking.start)),
            until_room => Err(refusal(until_room)),
        }
    }

    /// Whether a meter that spaces requests would make the next one wait, after `extra`.
    #[inline(always)]
    fn must_be_spaced(&self, extra: Tokens) -> bool {
        match self.meter.spacing_level() {
            Some(undelayed) => !self.meter.until(self.now, extra, undelayed).is_now(),
            None => false,
        }
    }

    /// The largest cost that would pass once `taken` has been charged.
    #[inline(always)]
    fn remaining(&self, taken: Tokens) -> Tokens {
        let Self { meter, now, ahead, extras } = *self;
        let extra = ahead + taken;
        if self.must_be_spaced(extra) {
            return Tokens::ZERO;
        }
        let ceiling = match meter.spacing_level() {
            Some(undelayed) if ahead > Tokens::ZERO => {
                meter.capacity().min(undelayed + Tokens::ONE)
            }
            _ => meter.capacity(),
        };
        let room = meter.room(now, extra, ceiling);
        extras.map_or(room, |extras| room.min(extras.most_allowed(now, extra)))
    }

    /// How the limit would stand once `taken` has been charged.
    #[inline(always)]
    pub fn figures(&self, taken: Tokens) -> Figures {
        let mut reset_after = reset_after(self.meter.until_idle(self.now, self.ahead + taken));
        if let Some(extras) = self.extras {
            reset_after = reset_after.max(extras.pause_left(self.now).into());
        }
        Figures { capacity: self.meter.capacity(), remaining: self.remaining(taken), reset_after }
    }
}

#[inline(always)]
fn refusal(wait: Delay) -> (Reason, Delay) {
    let reason = match wait {
        Delay::Never => Reason::NeverFits,
        Delay::UntilReleased => Reason::Busy,
        Delay::Now | Delay::After(_) => Reason::Exhausted,
    };
    (reason, wait)
}

/// Time does not free places in flight, so they have no reset to wait for.
#[inline(always)]
fn reset_after(until_idle: Delay) -> LongNanos {
    if until_idle == Delay::UntilReleased { LongNanos::ZERO } else { until_idle.length() }
}
