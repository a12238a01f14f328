//! A quota as text.

use alloc::{format, string::String};
use core::fmt;

use super::{Kind, Quota, Steady, parse::may_mark_thousands, whole_share};
use crate::units::{Nanos, Rate};

const UNITS: [(Nanos, &str); 6] = [
    (Nanos::DAY, "day"),
    (Nanos::HOUR, "h"),
    (Nanos::MINUTE, "min"),
    (Nanos::SECOND, "s"),
    (Nanos::MILLISECOND, "ms"),
    (Nanos(1_000), "us"),
];

/// A count that needs more decimals than this is written as a share.
const MOST_DECIMALS: u32 = 6;

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Kind::Unlimited => f.pad("unlimited"),
            Kind::Steady(steady) => f.pad(&steady_text(&steady)),
            Kind::Calendar(count, calendar) => f.pad(&format!("{}/{calendar}", count.0)),
            Kind::InFlight(places) => f.pad(&format!("{} in flight", places.0)),
        }
    }
}

fn steady_text(steady: &Steady) -> String {
    let Rate { count, period } = steady.as_written();
    let (count, parts) = (u128::from(count.0), u128::from(steady.stretch));
    let period = period_text(Nanos(period.0 / steady.stretch));
    let rate = match decimal_text(count, parts) {
        Some(count) => format!("{count}/{period}"),
        None => format!("{count}/{period} split {parts}"),
    };
    let has_usual_burst = steady.burst == whole_share(count, parts);
    if has_usual_burst { rate } else { format!("{rate} burst {}", steady.burst.0) }
}

/// `count / parts`, if a few decimals hold it exactly.
fn decimal_text(count: u128, parts: u128) -> Option<String> {
    let decimals = (0..=MOST_DECIMALS).find(|&power| 10u128.pow(power).is_multiple_of(parts))?;
    if decimals == 0 {
        return Some(format!("{count}"));
    }
    let fraction = count % parts * 10u128.pow(decimals) / parts;
    let text = format!("{}.{fraction:0width$}", count / parts, width = decimals as usize);
    Some(if may_mark_thousands(&text) { text + "0" } else { text })
}

fn period_text(period: Nanos) -> String {
    let largest_exact = UNITS.into_iter().find(|(size, _)| period.0.is_multiple_of(size.0));
    let (size, unit) = largest_exact.unwrap_or((Nanos(1), "ns"));
    match period.0 / size.0 {
        1 => unit.into(),
        length => format!("{length}{unit}"),
    }
}

impl fmt::Debug for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Quota({self})")
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Quota {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
