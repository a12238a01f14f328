//! Usage from earlier quotas that the present one has no room for.

use alloc::vec::Vec;

use crate::{
    engine::meter::{AnyMeter, Bucket, Meter},
    units::{Rate, Time, Tokens},
};

/// Far more periods than one key goes by at a time, unless a program makes them up.
const MOST_METERS: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Remembered {
    /// No two are [alike](AnyMeter::is_like). Each drains as it would have.
    pub meters: Vec<AnyMeter>,
    /// Debt that a larger capacity has taken in, draining at the rate that it was made under.
    /// Its last charge is at the last change of quota, or before.
    pub debt: Option<Bucket>,
    /// Until when a meter that there was no room for would have counted.
    pub incomplete_until: Option<Time>,
}

impl Remembered {
    pub fn tidy(&mut self, now: Time) {
        self.meters.retain_mut(|meter| {
            meter.advance(now);
            !meter.is_idle(now)
        });
        self.debt.take_if(|debt| debt.parts_at(now) == 0);
        self.incomplete_until.take_if(|until| *until <= now);
    }

    pub fn lapses_at(&self, now: Time) -> Option<Time> {
        let meters = self.meters.iter().map(|meter| meter.idle_at(now));
        let debt = self.debt.map(|debt| debt.expiry(now));
        meters.chain(debt).chain(self.incomplete_until).max()
    }

    /// The time of the latest charge that it holds.
    pub fn charged_at(&self) -> Time {
        let meters = self.meters.iter().map(Meter::charged_at);
        meters.chain(self.debt.map(|debt| debt.charged_at)).max().unwrap_or_default()
    }

    pub fn take_like(&mut self, meter: &AnyMeter) -> Option<AnyMeter> {
        let index = self.meters.iter().position(|known| known.is_like(meter))?;
        Some(self.meters.remove(index))
    }

    pub fn keep(&mut self, meter: AnyMeter, now: Time) {
        if meter.is_idle(now) {
            return;
        }
        if self.meters.len() < MOST_METERS || matches!(meter, AnyMeter::InFlight(_)) {
            self.meters.push(meter);
        } else {
            self.incomplete_until = self.incomplete_until.max(Some(meter.idle_at(now)));
        }
    }

    /// Keeps a remembered bucket in step with the present one, which has just been charged.
    ///
    /// It then stands for one bucket with the highest of the rates, that has seen every charge.
    pub fn follow(&mut self, present: &Bucket, now: Time, charged: Tokens) {
        let Some(index) = self.meters.iter().position(|known| matches!(known, AnyMeter::Bucket(_)))
        else {
            return;
        };
        let AnyMeter::Bucket(known) = &mut self.meters[index] else { return };
        if present.rate.is_faster_than(known.rate) {
            *known = at_rate(known, present.rate, now);
        }
        known.charge(now, charged);
        if present.parts_of(known, now) <= present.parts_at(now) {
            self.meters.remove(index);
        }
    }

    /// Adds debt that the present window has just been charged to a remembered one of its period.
    /// A later change takes only the larger of the two, and would lose it.
    pub fn add_window_debt(&mut self, present: &AnyMeter, now: Time, debt: Tokens) {
        let is_window = matches!(present, AnyMeter::FixedWindow(_) | AnyMeter::SlidingWindow(_));
        if let Some(known) =
            self.meters.iter_mut().find(|known| is_window && known.is_like(present))
        {
            known.charge(now, debt);
        }
    }

    /// Forgets everything but work that is still running.
    pub fn forget(&mut self) {
        self.meters.retain(|meter| matches!(meter, AnyMeter::InFlight(_)));
        self.debt = None;
        self.incomplete_until = None;
    }
}

fn at_rate(bucket: &Bucket, rate: Rate, now: Time) -> Bucket {
    let mut faster = Bucket::new(rate, bucket.burst, None, now);
    faster.parts = faster.parts_of(bucket, now);
    faster
}
