//! A quota as text, in both directions.

use std::{fmt, str::FromStr};

use super::{Cause, DAY, HOUR, MAX_COUNT, MINUTE, Quota, QuotaError, SECOND};

const MAX_TEXT: usize = 256;
/// Enough for ten years in nanoseconds.
const MAX_PERIOD_DIGITS: usize = 18;
/// Words that may follow the count, as in `100r/m` and `100 requests per minute`.
const NOUNS: [&str; 8] = ["", "r", "req", "reqs", "request", "requests", "token", "tokens"];

impl FromStr for Quota {
    type Err = QuotaError;

    fn from_str(text: &str) -> Result<Self, QuotaError> {
        if text.len() > MAX_TEXT {
            return Err(Cause::TextTooLong.into());
        }
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        match text.as_str() {
            "" => return Err(Cause::Empty.into()),
            "unlimited" => return Ok(Self::UNLIMITED),
            _ => {}
        }
        let Some((rate, burst)) = text.split_once("burst") else {
            return parse_rate(&text);
        };
        let quota = parse_rate(rate.trim_end_matches([' ', ',', ';']))?;
        Ok(quota.with_burst(parse_burst(burst.trim_start_matches([' ', '=', ':']))?))
    }
}

fn parse_rate(text: &str) -> Result<Quota, QuotaError> {
    let (count, period) = (text.split_once('/').or_else(|| text.split_once("per")))
        .filter(|(_, period)| !period.is_empty())
        .ok_or_else(|| Cause::NoPeriod(text.into()))?;
    let (count, parts) = parse_count(count.trim())?;
    Quota::fraction(count, parts, parse_period(period.trim())?)
}

/// A decimal count, as a numerator and a power of ten.
fn parse_count(text: &str) -> Result<(u128, u128), Cause> {
    reject_comma(text)?;
    let bad = || Cause::BadCount(text.into());
    let number =
        NOUNS.iter().filter_map(|noun| text.strip_suffix(noun)).min_by_key(|rest| rest.len());
    let number = number.ok_or_else(bad)?.trim_end().replace('_', "");
    let (whole, decimals) = number.split_once('.').unwrap_or((&number, ""));
    if !is_digits(&format!("{whole}{decimals}")) {
        return Err(bad());
    }
    let decimals = decimals.trim_end_matches('0');
    let parts = 10u128.checked_pow(decimals.len() as u32).ok_or(Cause::PeriodTooLong)?;
    let count = format!("0{whole}{decimals}").parse().map_err(|_| Cause::TooLarge("count"))?;
    Ok((count, parts))
}

fn parse_burst(text: &str) -> Result<u64, Cause> {
    reject_comma(text)?;
    let digits = text.replace('_', "");
    if !is_digits(&digits) {
        return Err(Cause::BadBurst(text.into()));
    }
    digits.parse().ok().filter(|&burst| burst <= MAX_COUNT).ok_or(Cause::TooLarge("burst"))
}

fn parse_period(text: &str) -> Result<u128, Cause> {
    if text.contains("month") {
        return Err(Cause::Month);
    }
    let bad = || Cause::BadPeriod(text.into());
    // humantime would read `1 5m` as fifteen minutes, and panics on a sum of exactly 2^64 seconds.
    let has_split_number =
        text.as_bytes().windows(3).any(|w| matches!(w, [b'0'..=b'9' | b'.', b' ', b'0'..=b'9']));
    if has_split_number || text.bytes().filter(u8::is_ascii_digit).count() > MAX_PERIOD_DIGITS {
        return Err(bad());
    }
    let implied_one = if text.starts_with(char::is_alphabetic) { "1" } else { "" };
    let period = humantime::parse_duration(&format!("{implied_one}{}", text.replace('_', "")));
    period.map(|period| period.as_nanos()).map_err(|_| bad())
}

fn reject_comma(number: &str) -> Result<(), Cause> {
    if number.contains(',') { Err(Cause::Comma(number.into())) } else { Ok(()) }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_unlimited() {
            return f.pad("unlimited");
        }
        let units = [
            (DAY, "day"),
            (HOUR, "h"),
            (MINUTE, "min"),
            (SECOND, "s"),
            (1_000_000, "ms"),
            (1_000, "us"),
        ];
        let (size, unit) = units
            .into_iter()
            .find(|(size, _)| self.period.is_multiple_of(*size))
            .unwrap_or((1, "ns"));
        let mut text = match self.period / size {
            1 => format!("{}/{unit}", self.count),
            length => format!("{}/{length}{unit}", self.count),
        };
        if self.burst != self.count {
            text += &format!(" burst {}", self.burst);
        }
        f.pad(&text)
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

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Quota {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;

        impl serde::de::Visitor<'_> for Text {
            type Value = Quota;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a quota with its period, as text like \"100/min\"")
            }

            fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Quota, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_str(Text)
    }
}
