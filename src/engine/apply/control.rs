//! The operations that steer a limit, and those on the holders of places in flight.

use core::time::Duration;

use super::Limit;
use crate::{
    engine::{
        change::change_quota,
        extras::{Ceiling, OwnQuota, Slowdown},
        meter::{AnyMeter, Meter},
        operation::{Holder, ServerCount},
    },
    quota::Quota,
    units::{Nanos, Tokens},
};

impl Limit<'_> {
    pub(super) fn release(&mut self, places: Tokens, holder: Option<u64>) {
        if let Some(in_flight) = self.state.in_flight_mut() {
            in_flight.release(places, holder);
        }
    }

    pub(super) fn renew(&mut self, places: Tokens, holder: Holder) {
        if self.state.in_flight_mut().is_none() && self.quota.is_in_flight() {
            self.adopt_quota();
        }
        if let Some(in_flight) = self.state.in_flight_mut() {
            in_flight.charge(self.now, places);
            in_flight.hold(holder.number, places, self.now + Nanos::from(holder.lasts));
        }
    }

    pub(super) fn pause(&mut self, duration: Duration) {
        let extras = self.state.extras_mut();
        extras.paused_until = extras.paused_until.max(Some(self.now + Nanos::from(duration)));
    }

    pub(super) fn resume(&mut self) {
        if let Some(extras) = &mut self.state.extras {
            extras.resume();
        }
    }

    /// Work that is in flight goes on, so its places stay taken.
    pub(super) fn reset(&mut self) {
        self.resume();
        if let Some(extras) = &mut self.state.extras {
            extras.remembered.forget();
        }
        if self.state.meter.rate().is_none() {
            return;
        }
        self.void_receipts();
        self.state.meter = AnyMeter::new(self.rules.algorithm, &self.state.quota, self.now);
    }

    pub(super) fn set_quota(&mut self, quota: Option<Quota>, lasts: Option<Duration>) {
        let default = self.rules.quota;
        let until = lasts.map(|lasts| self.now + Nanos::from(lasts));
        let own = quota.filter(|quota| self.rules.is_named || *quota != default);
        let own = own.filter(|_| until != Some(self.now)).map(|quota| OwnQuota { quota, until });
        if own.is_some() || self.state.extras.is_some() {
            self.state.extras_mut().own_quota = own;
        }
        let quota = own.map_or(default, |own| own.quota);
        change_quota(self.state, self.rules.algorithm, quota, self.now);
    }

    pub(super) fn sync(&mut self, count: ServerCount) {
        self.adopt_quota();
        let said = Tokens(count.remaining);
        let allowed = said - Tokens(count.in_flight);
        let Some(reset_after) = count.reset_after else {
            let meter = &self.state.meter;
            let capacity = meter.capacity();
            // A meter that passes any cost has no count to lower.
            if capacity < Tokens::MAX && !self.quota.is_unlimited() {
                self.add_usage(meter.room(self.now, Tokens::ZERO, capacity) - allowed);
            }
            return;
        };
        // A grant of this very instant may have come before the reply, unless there has been none.
        let earlier = self.ceiling();
        let is_unused = earlier.is_none() && self.state.meter.is_idle(self.now);
        let since = if is_unused { self.now } else { self.now + Nanos(1) };
        let until = self.now + Nanos::from(reset_after);
        let reply = Ceiling { said, allowed, charged: Tokens::ZERO, since, until };
        self.state.extras_mut().ceiling = Some(Ceiling::after_reply(earlier, reply));
    }

    pub(super) fn slow_down(&mut self) {
        self.adopt_quota();
        if let Some(rate) = self.state.meter.rate() {
            let extras = self.state.extras_mut();
            extras.slowdown = Some(Slowdown::after_refusal(extras.slowdown, rate, self.now));
        }
    }
}
