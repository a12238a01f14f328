//! Reading a quota from text.

use alloc::{format, string::String, vec::Vec};
use core::str::FromStr;

use super::{Calendar, Kind, MAX_COUNT, MAX_PERIOD, Quota, QuotaError, Steady, error::Cause};
use crate::units::Nanos;

const MAX_TEXT: usize = 256;

/// Words that may follow the count, as in `100r/m` and `10 calls/min`. Each may be plural.
const NOUNS: [&str; 20] = [
    "r",
    "req",
    "request",
    "token",
    "call",
    "permit",
    "query",
    "queries",
    "op",
    "operation",
    "event",
    "message",
    "msg",
    "item",
    "attempt",
    "hit",
    "job",
    "connection",
    "time",
    "byte",
];

/// Endings that stand for a noun and a period together.
const SHORTHANDS: [(&str, &str); 12] = [
    ("rps", "s"),
    ("qps", "s"),
    ("tps", "s"),
    ("rpm", "m"),
    ("qpm", "m"),
    ("tpm", "m"),
    ("rph", "h"),
    ("qph", "h"),
    ("tph", "h"),
    ("rpd", "d"),
    ("qpd", "d"),
    ("tpd", "d"),
];

/// Prefixes of a unit of bytes, as in `MB` and `megabytes`.
const PREFIXES: [(&str, &str, u128); 8] = [
    ("k", "kilo", 1_000),
    ("m", "mega", 1_000_000),
    ("g", "giga", 1_000_000_000),
    ("t", "tera", 1_000_000_000_000),
    ("ki", "kibi", 1 << 10),
    ("mi", "mebi", 1 << 20),
    ("gi", "gibi", 1 << 30),
    ("ti", "tebi", 1 << 40),
];

const TIME_UNITS: [(&[&str], Nanos); 9] = [
    (&["ns", "nsec", "nanos", "nanosecond"], Nanos(1)),
    (&["us", "µs", "μs", "usec", "micros", "microsecond"], Nanos(1_000)),
    (&["ms", "msec", "millis", "millisecond"], Nanos::MILLISECOND),
    (&["s", "sec", "second"], Nanos::SECOND),
    (&["m", "min", "minute"], Nanos::MINUTE),
    (&["h", "hr", "hour"], Nanos::HOUR),
    (&["d", "day"], Nanos::DAY),
    (&["w", "wk", "week"], Nanos::DAY.times(7)),
    (&["y", "yr", "year"], Nanos::SECOND.times(31_557_600)),
];

/// A number with decimals: `value / parts`, where `parts` is a power of ten.
struct Decimal {
    value: u128,
    parts: u128,
}

impl FromStr for Quota {
    type Err = QuotaError;

    fn from_str(text: &str) -> Result<Self, QuotaError> {
        if text.len() > MAX_TEXT {
            return Err(Cause::TextTooLong.into());
        }
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        if text.is_empty() {
            return Err(Cause::Empty.into());
        }
        if text.eq_ignore_ascii_case("unlimited") {
            return Ok(Self::UNLIMITED);
        }
        let Some((rate, burst)) = split_at_word(&text, "burst") else {
            return parse_without_burst(&text);
        };
        let quota = parse_without_burst(rate.trim_end_matches([' ', ',', ';']))?;
        let burst = parse_whole("burst", burst.trim_start_matches([' ', '=', ':']))?;
        match quota.0 {
            Kind::Steady(_) => Ok(quota.with_burst(burst)),
            _ => Err(Cause::NoBurst.into()),
        }
    }
}

fn parse_without_burst(text: &str) -> Result<Quota, QuotaError> {
    let Some((whole, nodes)) = split_at_word(text, "split") else {
        return parse_unsplit(text);
    };
    let nodes = nodes.trim_start_matches([' ', '=', ':']);
    let nodes = nodes.replace('_', "").parse().map_err(|_| Cause::BadNodes(nodes.into()))?;
    parse_unsplit(whole.trim_end_matches([' ', ',', ';']))?.split(nodes)
}

fn parse_unsplit(text: &str) -> Result<Quota, QuotaError> {
    for ending in ["in flight", "in-flight", "at once"] {
        if let Some(places) = strip_ending(text, ending) {
            return Ok(Quota::in_flight(parse_whole("count", places)?));
        }
    }
    let (text, zone) = match split_at_word(text, " in ") {
        Some((rate, zone)) => (rate, Some(zone)),
        None => (text, None),
    };
    let (count, period) = count_and_period(text)?;
    let period = period.to_ascii_lowercase();
    if zone.is_some() || period.contains("mo") || period.starts_with("calendar") {
        let calendar = parse_calendar(&period)?.in_zone(zone.unwrap_or("UTC"))?;
        return Ok(Quota::per_calendar(parse_whole("count", count)?, calendar));
    }
    let Decimal { value, parts } = parse_count(count)?;
    Ok(Quota(Kind::Steady(Steady::fraction(value, parts, parse_period(&period)?)?)))
}

fn count_and_period(text: &str) -> Result<(&str, &str), Cause> {
    // The last `per`, since the first may be in `permits`.
    let at_per = || {
        let at = text.to_ascii_lowercase().rfind("per")?;
        Some((&text[..at], &text[at + "per".len()..]))
    };
    let shorthand = || {
        SHORTHANDS.iter().find_map(|&(ending, period)| Some((strip_ending(text, ending)?, period)))
    };
    // In `5 MBps` the B belongs to the count.
    let bytes_a_second =
        || strip_ending(text, "ps").filter(|count| count.ends_with(['b', 'B'])).zip(Some("s"));
    let found = text.split_once('/').or_else(at_per).or_else(shorthand).or_else(bytes_a_second);
    match found {
        Some((count, period)) if !period.is_empty() => Ok((count.trim(), period.trim())),
        _ => Err(Cause::NoPeriod(text.into())),
    }
}

fn parse_calendar(period: &str) -> Result<Calendar, Cause> {
    let unit = period.strip_prefix('1').unwrap_or(period).trim_start();
    match unit.strip_prefix("calendar").unwrap_or(unit).trim_start() {
        "d" | "day" => Ok(Calendar::DAY),
        "w" | "wk" | "week" => Ok(Calendar::WEEK),
        "mo" | "month" => Ok(Calendar::MONTH),
        _ => Err(Cause::BadCalendar(period.into())),
    }
}

fn parse_whole(what: &'static str, text: &str) -> Result<u64, Cause> {
    match parse_count(text) {
        Ok(Decimal { value, parts }) if value.is_multiple_of(parts) => {
            let whole = u64::try_from(value / parts).ok();
            whole.filter(|&whole| whole <= MAX_COUNT).ok_or(Cause::TooLarge(what))
        }
        Ok(_) | Err(Cause::BadCount(_)) => Err(Cause::NotWhole(what, text.into())),
        Err(Cause::TooLarge(_)) => Err(Cause::TooLarge(what)),
        Err(other) => Err(other),
    }
}

/// A number and its unit, such as `12.5`, `1k requests` or `512 KiB`.
fn parse_count(text: &str) -> Result<Decimal, Cause> {
    if text.contains(',') {
        return Err(Cause::Comma(text.into()));
    }
    let (number, unit) = split_number(text);
    let size = unit_size(unit.trim()).ok_or_else(|| unit_error(text, unit.trim()))?;
    if may_mark_thousands(number) {
        return Err(Cause::Point(text.into()));
    }
    let Decimal { value, parts } = parse_decimal(number).ok_or(Cause::BadCount(text.into()))?;
    if value == u128::MAX {
        return Err(Cause::TooLarge("count"));
    }
    Ok(Decimal { value: value.saturating_mul(size), parts })
}

/// Whether the number looks like `1.000` or `250.000`, which much of the world writes for thousands.
pub(super) fn may_mark_thousands(number: &str) -> bool {
    number.split_once('.').is_some_and(|(whole, decimals)| {
        (1..=3).contains(&whole.len())
            && !whole.starts_with('0')
            && decimals.len() == 3
            && decimals.bytes().all(|byte| byte.is_ascii_digit())
    })
}

/// How many tokens one of `unit` is.
fn unit_size(unit: &str) -> Option<u128> {
    let lower = unit.to_ascii_lowercase();
    let is_noun = |word: &str| {
        let singular = word.strip_suffix('s').unwrap_or(word);
        word.is_empty() || NOUNS.contains(&word) || NOUNS.contains(&singular)
    };
    if is_noun(&lower) || unit == "B" {
        return Some(1);
    }
    // Only a capital B is surely a byte.
    let byte_prefix = match unit.strip_suffix('B') {
        Some(prefix) => Some(&lower[..prefix.len()]),
        None => lower.strip_suffix("bytes").or(lower.strip_suffix("byte")),
    };
    if let Some(prefix) = byte_prefix {
        let known = PREFIXES.iter().find(|(short, long, _)| prefix == *short || prefix == *long);
        return known.map(|&(_, _, size)| size);
    }
    // A small m might be a thousandth or a minute.
    let (multiplier, noun) = unit.split_once(' ').unwrap_or((unit, ""));
    let size = match multiplier {
        "k" | "K" => 1_000,
        "M" => 1_000_000,
        "G" => 1_000_000_000,
        _ => return None,
    };
    is_noun(&noun.to_ascii_lowercase()).then_some(size)
}

fn unit_error(text: &str, unit: &str) -> Cause {
    let is_bits = ["b", "bit", "bits"].iter().any(|bits| strip_ending(unit, bits).is_some());
    if is_bits { Cause::Bits(text.into()) } else { Cause::BadCount(text.into()) }
}

/// A length of time in small letters, from zero up to the longest period.
pub(crate) fn parse_length(text: &str) -> Option<Nanos> {
    let nanos = parse_period(text).ok().filter(|_| !text.is_empty())?;
    u64::try_from(nanos).ok().map(Nanos).filter(|&length| length <= MAX_PERIOD)
}

/// The nanoseconds in a period such as `min`, `1.5s` or `1h 30m`.
fn parse_period(text: &str) -> Result<u128, Cause> {
    if text == "0" {
        return Ok(0);
    }
    let bad = || Cause::BadPeriod(text.into());
    let implied_one = if text.starts_with(char::is_alphabetic) { "1" } else { "" };
    let whole_text = format!("{implied_one}{text}");
    let mut rest = whole_text.as_str();
    let mut total = 0u128;
    while !rest.is_empty() {
        let (number, after) = split_number(rest);
        let after = after.trim_start();
        let (unit, after) =
            after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
        if may_mark_thousands(number) {
            return Err(Cause::Point(text.into()));
        }
        let Decimal { value, parts } = parse_decimal(number).ok_or_else(bad)?;
        let nanos = value.checked_mul(time_unit(unit).ok_or_else(bad)?.0.into());
        let nanos = nanos.filter(|nanos| nanos.is_multiple_of(parts)).ok_or_else(bad)?;
        total = total.saturating_add(nanos / parts);
        rest = after.trim_start();
    }
    Ok(total)
}

fn time_unit(word: &str) -> Option<Nanos> {
    let find = |word| TIME_UNITS.iter().find(|(names, _)| names.contains(&word));
    // `ms` is a unit of its own, and `ds` is no plural.
    let singular = word.strip_suffix('s').filter(|singular| singular.len() > 1);
    find(word).or_else(|| find(singular?)).map(|&(_, size)| size)
}

/// The digits, points and underscores at the start of `text`, and the rest.
fn split_number(text: &str) -> (&str, &str) {
    let is_in_number = |c: char| c.is_ascii_digit() || c == '.' || c == '_';
    text.split_at(text.find(|c| !is_in_number(c)).unwrap_or(text.len()))
}

/// Both numbers saturate.
fn parse_decimal(number: &str) -> Option<Decimal> {
    let number: String = number.chars().filter(|&c| c != '_').collect();
    let (whole, decimals) = number.split_once('.').unwrap_or((&number, ""));
    if decimals.contains('.') || whole.is_empty() && decimals.is_empty() {
        return None;
    }
    let decimals = decimals.trim_end_matches('0');
    let value = format!("0{whole}{decimals}").parse().unwrap_or(u128::MAX);
    Some(Decimal { value, parts: 10u128.saturating_pow(decimals.len() as u32) })
}

/// What stands before and after `word`, in any letter case.
fn split_at_word<'a>(text: &'a str, word: &str) -> Option<(&'a str, &'a str)> {
    let at = text.to_ascii_lowercase().find(word)?;
    Some((&text[..at], &text[at + word.len()..]))
}

/// What stands before `ending`, in any letter case.
fn strip_ending<'a>(text: &'a str, ending: &str) -> Option<&'a str> {
    let (before, end) = text.split_at_checked(text.len().checked_sub(ending.len())?)?;
    end.eq_ignore_ascii_case(ending).then(|| before.trim_end())
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Quota {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;

        impl serde::de::Visitor<'_> for Text {
            type Value = Quota;

            fn expecting(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.write_str("a quota with its period, as text like \"100/min\"")
            }

            fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Quota, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_str(Text)
    }
}
