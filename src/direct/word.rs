//! The meters whose usage fits one word.

use crate::{
    engine::{
        Algorithm,
        meter::{
            AnyMeter, Bucket, FixedWindow, InFlight, Meter, Period, SlidingLog, SlidingWindow,
            WarmUp,
        },
    },
    units::{Nanos, Rate, Time, Tokens, within_bits},
};

/// The bits of a word that hold the usage.
pub const VALUE_BITS: u32 = 52;
/// Two numbers of this many bits add up to a value, and never to the highest.
const HALF_BITS: u32 = VALUE_BITS - 1;

/// The part of a meter that charges seldom change.
///
/// A call that races with a change can read some of the old and some of the new. Its answer is then
/// thrown away, but working it out must not panic.
pub type Settings = [u64; 5];

/// A meter that can be split into [`Settings`] and a value that each charge changes.
pub trait InWord: Meter + Sized {
    /// If not, the meter is decided under the lock, and only `within` is ever used.
    const HAS_WORD: bool = true;
    /// If not, deciding needs no reading of the clock.
    const USES_TIME: bool = true;

    fn within(meter: &mut AnyMeter) -> Option<&mut Self>;

    /// `None` if this meter has no such form.
    fn settings(&self) -> Option<Settings>;

    /// Whether a charge can still be written under `settings` at `now`.
    #[inline(always)]
    fn is_current(_settings: &Settings, _now: Time) -> bool {
        true
    }

    /// `None` if the meter has outgrown `settings`, or the word.
    fn value(&self, settings: &Settings) -> Option<u64>;

    /// A meter that gives the same answers from `now` on, and takes that as its last charge.
    fn from_word(algorithm: Algorithm, settings: &Settings, value: u64, now: Time) -> Self;
}

/// The value is the usage as it would have been at a recent `origin`, had every charge been made then.
/// Charges are written only within a `span` of time from the origin, in which what drains fits the word.
impl InWord for Bucket {
    fn within(meter: &mut AnyMeter) -> Option<&mut Self> {
        if let AnyMeter::Bucket(bucket) = meter { Some(bucket) } else { None }
    }

    fn settings(&self) -> Option<Settings> {
        let count_bits = u64::BITS - self.rate.count.0.leading_zeros();
        let span = 1 << HALF_BITS.checked_sub(count_bits)?;
        // The origin moves on in steps of half the span, so that a charge is always inside it.
        let origin = self.charged_at.0 - self.charged_at.0 % (span / 2u64).max(1);
        let period = within_bits(self.rate.period.0.into(), HALF_BITS)?;
        Some([self.rate.count.0, period, self.burst.0, origin, span])
    }

    #[inline(always)]
    fn is_current(settings: &Settings, now: Time) -> bool {
        drained_since_origin(settings, now).is_some()
    }

    #[inline(always)]
    fn value(&self, settings: &Settings) -> Option<u64> {
        let parts = within_bits(self.parts, HALF_BITS)?;
        Some(drained_since_origin(settings, self.charged_at)?.wrapping_add(parts))
    }

    #[inline(always)]
    fn from_word(algorithm: Algorithm, settings: &Settings, value: u64, now: Time) -> Self {
        let [count, period, burst, origin, _] = *settings;
        let delay_after = match algorithm {
            Algorithm::LeakyBucket { delay_after } => Some(Tokens(delay_after)),
            _ => None,
        };
        // The mask changes nothing. It tells the compiler that adding a token cannot overflow.
        let period = period & ((1 << HALF_BITS) - 1);
        let rate = Rate { count: Tokens(count), period: Nanos(period) };
        // Outside the span, it may be more than any value.
        let saturated = || (now - Time(origin)).0.saturating_mul(count);
        let drained = drained_since_origin(settings, now).unwrap_or_else(saturated);
        let parts = value.saturating_sub(drained);
        Self { parts: parts.into(), ..Self::new(rate, Tokens(burst), delay_after, now) }
    }
}

/// `None` outside the span.
#[inline(always)]
fn drained_since_origin(&[count, .., origin, span]: &Settings, now: Time) -> Option<u64> {
    let elapsed = now.0.wrapping_sub(origin);
    (elapsed < span).then(|| elapsed.wrapping_mul(count))
}

impl InWord for FixedWindow {
    fn within(meter: &mut AnyMeter) -> Option<&mut Self> {
        if let AnyMeter::FixedWindow(window) = meter { Some(window) } else { None }
    }

    fn settings(&self) -> Option<Settings> {
        let Period::Fixed(length) = self.period else { return None };
        Some([self.count.0, length.0, self.end.0, 0, 0])
    }

    #[inline(always)]
    fn value(&self, &[_, _, end, ..]: &Settings) -> Option<u64> {
        (self.end == Time(end)).then(|| within_bits(self.used.0.into(), HALF_BITS))?
    }

    #[inline(always)]
    fn from_word(
        _: Algorithm,
        &[count, length, end, ..]: &Settings,
        value: u64,
        now: Time,
    ) -> Self {
        Self {
            count: Tokens(count),
            period: Period::Fixed(Nanos(length)),
            end: Time(end),
            used: Tokens(value),
            charged_at: now.min(Time(end) - Nanos(1)),
        }
    }
}

impl InWord for SlidingWindow {
    fn within(meter: &mut AnyMeter) -> Option<&mut Self> {
        if let AnyMeter::SlidingWindow(window) = meter { Some(window) } else { None }
    }

    fn settings(&self) -> Option<Settings> {
        let [count, length, end, ..] = self.current.settings()?;
        Some([count, length, end, self.previous.0, 0])
    }

    #[inline(always)]
    fn value(&self, settings: &Settings) -> Option<u64> {
        self.current.value(settings)
    }

    #[inline(always)]
    fn from_word(algorithm: Algorithm, settings: &Settings, value: u64, now: Time) -> Self {
        let current = FixedWindow::from_word(algorithm, settings, value, now);
        Self { current, previous: Tokens(settings[3]) }
    }
}

/// Implements [`InWord`] for a meter that does not fit a word.
macro_rules! under_the_lock {
    ($($meter:ident, uses_time: $uses_time:literal;)*) => {$(
        impl InWord for $meter {
            const HAS_WORD: bool = false;
            const USES_TIME: bool = $uses_time;

            #[inline(always)]
            fn within(meter: &mut AnyMeter) -> Option<&mut Self> {
                if let AnyMeter::$meter(meter) = meter { Some(meter) } else { None }
            }

            fn settings(&self) -> Option<Settings> {
                None
            }

            fn value(&self, _: &Settings) -> Option<u64> {
                None
            }

            fn from_word(_: Algorithm, _: &Settings, _: u64, _: Time) -> Self {
                unreachable!("without settings, the word is never opened")
            }
        }
    )*};
}

under_the_lock! {
    SlidingLog, uses_time: true;
    WarmUp, uses_time: true;
    InFlight, uses_time: false;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        engine::{self, Take},
        quota::Quota,
    };

    fn decide_on_every_mixture<M: InWord>(algorithm: Algorithm) {
        let now = Time(1_800_000_000_000_000_000);
        let slow = Quota::per_day(1).with_burst(u64::MAX);
        let quotas = [slow, Quota::per_second(1_000_000), Quota::per_second(999_999_999_989)];
        let settings = quotas.map(|quota| {
            let mut meter = AnyMeter::new(algorithm, &quota, now);
            M::within(&mut meter).unwrap().settings().unwrap()
        });
        for mixture in 0..settings.len().pow(5) {
            let source = |field: usize| mixture / settings.len().pow(field as u32) % settings.len();
            let torn = core::array::from_fn(|field| settings[source(field)][field]);
            for (value, now) in [(0, now), ((1 << VALUE_BITS) - 2, now + Nanos::HOUR)] {
                let mut meter = M::from_word(algorithm, &torn, value, now);
                let decision = engine::take(&mut meter, None, now, &Take::exactly(1));
                assert_eq!(decision.record.cost, u64::from(decision.is_granted));
                meter.value(&torn);
            }
        }
    }

    #[test]
    fn settings_that_are_read_during_a_change_cause_no_panic() {
        decide_on_every_mixture::<Bucket>(Algorithm::TokenBucket);
        decide_on_every_mixture::<FixedWindow>(Algorithm::FixedWindow);
        decide_on_every_mixture::<SlidingWindow>(Algorithm::SlidingWindow);
    }
}
