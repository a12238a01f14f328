//! Allowing for seniors who wait at another limit, and are on their way to this one.

use crate::{
    engine::{
        self, Mode, Rules, Take,
        meter::{AnyMeter, Meter},
    },
    units::{Time, Tokens},
};

/// The most gaps between seniors that one forecast looks into, since each means going through the rest.
const MOST_GAPS: usize = 16;

/// When a senior comes, and what it then takes.
pub type Arrival = (Time, Tokens);

/// Tokens that later callers must leave alone.
#[derive(Clone, Copy, Default)]
pub struct Kept {
    pub tokens: Tokens,
    /// When the last senior comes who needs all of them.
    until: Time,
}

/// The tokens that `seniors`, in order of time, will need and that will not refill in time, as far as
/// a charge of `cost` could be in their way. What refills goes first to what the line still lacks.
pub fn kept_for(
    seniors: impl Iterator<Item = Arrival>,
    rules: &Rules,
    line_lacks: Tokens,
    cost: Tokens,
    now: Time,
) -> Kept {
    let meter = AnyMeter::new(rules.algorithm, &rules.quota, now);
    // A limit that spaces requests lets a charge through only when little else is in use.
    let most_in_use = meter.capacity().min(meter.spacing_level().unwrap_or(Tokens::MAX) + cost);
    let (mut needed, mut kept) = (Tokens::ZERO, Kept::default());
    for (they_come, they_take) in seniors {
        let refill = meter.refill_within(they_come - now) - line_lacks;
        // By then the limit is full again, whatever is taken now.
        if refill - needed >= most_in_use {
            break;
        }
        needed += they_take;
        if needed > refill && needed - refill >= kept.tokens {
            kept = Kept { tokens: needed - refill, until: they_come };
        }
    }
    kept
}

/// The tokens that those in line could take without waiting.
pub fn at_hand(meter: &AnyMeter, now: Time) -> Tokens {
    let capacity = meter.capacity();
    let undelayed = meter.spacing_level().map_or(capacity, |level| level.min(capacity));
    meter.room(now, Tokens::ZERO, undelayed)
}

/// The earliest that `cost` can pass `meter`, from `due` on.
///
/// A refusal counts only the seniors who are there already. Without this, a joint would be held for
/// a wait that each of its limits finds short enough, and refused when its time was up.
pub fn earliest_turn(
    mut meter: AnyMeter,
    mut seniors: impl Iterator<Item = Arrival> + Clone,
    rules: &Rules,
    cost: Tokens,
    due: Time,
) -> Time {
    let (mut time, mut gaps, mut kept) = (due, 0, Kept::default());
    while let Some((they_come, they_take)) = seniors.clone().next() {
        if they_come > time {
            let fits_at = passes_at(&mut meter, time, cost, Tokens::ZERO);
            if fits_at < they_come && kept.until < they_come {
                gaps += 1;
                kept = kept_for(seniors.clone(), rules, Tokens::ZERO, cost, fits_at);
                if gaps == MOST_GAPS || passes_at(&mut meter, fits_at, cost, kept.tokens) == fits_at
                {
                    return fits_at;
                }
            }
            time = they_come;
        }
        // What does not fit is debt, which later callers wait out just as they would a line.
        meter.advance(they_come);
        meter.charge(they_come, they_take);
        seniors.next();
    }
    passes_at(&mut meter, time, cost, Tokens::ZERO)
}

fn passes_at(meter: &mut AnyMeter, from: Time, cost: Tokens, ahead: Tokens) -> Time {
    let peek = Take { ahead: ahead.0, ..Take::exactly(cost.0).in_mode(Mode::Peek) };
    engine::take(meter, None, from, &peek).delay.end(from)
}
