//! What passes between the client and the script, whose end of it is `script/wire.lua`.
//!
//! Numbers travel little-endian, counts and times as doubles, and times in microseconds. Text has
//! two bytes of length in front.

mod answer;
mod call;
mod operands;
mod request;
mod script_rules;

use std::time::Duration;

pub use self::{
    answer::{Answers, CommandError, ScriptReply, Wanted, calendar_named},
    call::encode,
    request::{Part, Request},
    script_rules::{ScriptRules, algorithm_tag},
};

/// The largest count that the script keeps. Costs, debt and lengths of time saturate here.
const EXACT: u64 = 1 << 52;

fn count(number: u64) -> f64 {
    number.min(EXACT) as f64
}

/// Rounded up.
fn micros(duration: Duration) -> f64 {
    duration.as_nanos().div_ceil(1_000).min(EXACT.into()) as f64
}

fn put_numbers(bytes: &mut Vec<u8>, numbers: &[f64]) {
    numbers.iter().for_each(|number| bytes.extend(number.to_le_bytes()));
}

fn put_text(bytes: &mut Vec<u8>, text: &str) {
    bytes.extend((text.len() as u16).to_le_bytes());
    bytes.extend(text.as_bytes());
}
