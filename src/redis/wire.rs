//! What passes between the client and `batch.lua`. Numbers travel as little-endian doubles.

use std::time::Duration;

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::error::{RedisLimitError, invalid};
use crate::{
    algorithm::Algorithm,
    quota::{Quota, SECOND},
    ratio::{Ratio, wide},
};

pub const SCRIPT: &str = concat!(include_str!("rules.lua"), include_str!("batch.lua"));

/// The largest whole number that the script keeps. Costs and debt saturate here.
const EXACT: u64 = 1 << 52;
const CENTURY_NANOS: u128 = 100 * 366 * 86_400 * SECOND as u128;

/// An algorithm and a quota that the script can hold exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    kind: u8,
    pub quota: Quota,
    capacity: u64,
    delay_after: u64,
}

/// The algorithm's number in a stored value, and its name in a key.
pub fn identify(algorithm: Algorithm) -> Result<(u8, &'static str), RedisLimitError> {
    match algorithm {
        Algorithm::TokenBucket => Ok((1, "tb")),
        Algorithm::LeakyBucket { .. } => Ok((2, "lb")),
        Algorithm::FixedWindow => Ok((3, "fw")),
        Algorithm::SlidingWindow => Ok((4, "sw")),
        Algorithm::SlidingLog => Ok((5, "sl")),
        Algorithm::WarmUp(_) => {
            invalid("WarmUp does not run on Redis; give each node one with `Quota::split`")
        }
    }
}

impl Plan {
    pub fn new(algorithm: Algorithm, quota: Quota) -> Result<Self, RedisLimitError> {
        let capacity = algorithm.capacity(quota);
        let delay_after = match algorithm {
            Algorithm::LeakyBucket { delay_after } => delay_after.min(EXACT),
            _ => EXACT,
        };
        if !quota.period.is_multiple_of(1_000) {
            return invalid(format!(
                "Redis keeps time in microseconds, and the period of {quota} is not a whole number of them"
            ));
        }
        if wide(capacity, quota.period) > CENTURY_NANOS * u128::from(quota.count) {
            return invalid(format!(
                "{quota} takes over 100 years to refill, and Redis keys must expire; raise the count or lower the burst"
            ));
        }
        Ok(Self { kind: identify(algorithm)?.0, quota, capacity, delay_after })
    }

    /// Unlimited quotas and quotas of nothing keep no state.
    pub fn needs_redis(&self) -> bool {
        self.quota.count > 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Take,
    Peek,
    /// The parts' costs are the actual ones.
    Settle,
    Reset,
}

#[derive(Debug)]
pub struct Request {
    pub verb: Verb,
    pub parts: SmallVec<[Part; 1]>,
}

#[derive(Debug, PartialEq)]
pub struct Part {
    pub key: Vec<u8>,
    pub plan: Plan,
    pub cost: u64,
    /// Tokens to leave for waiters.
    pub ahead: u64,
    /// For settling and resetting.
    pub once: Option<Box<Once>>,
}

#[derive(Debug, PartialEq)]
pub struct Once {
    /// A key that is set when the request runs, so that it runs only once.
    pub marker: Vec<u8>,
    pub remember: Duration,
    pub granted: u64,
    pub stamp: u64,
}

impl Request {
    fn repeats(&self, earlier: &Self) -> bool {
        self.parts.len() == 1 && self.verb == earlier.verb && self.parts == earlier.parts
    }
}

/// The script's keys and its one argument.
pub struct Call<'a> {
    pub keys: Vec<&'a [u8]>,
    pub argument: Vec<u8>,
}

/// `deadline` is on Redis's clock, in microseconds.
pub fn encode<'a>(requests: &[&'a Request], deadline: u64) -> Call<'a> {
    let (mut keys, mut markers, mut plans, mut body) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::with_capacity(requests.len() * 32));
    let mut key_numbers =
        HashMap::with_capacity_and_hasher(requests.len(), ahash::RandomState::new());
    for run in requests.chunk_by(|earlier, later| later.repeats(earlier)) {
        let Request { verb, parts } = run[0];
        for (index, part) in parts.iter().enumerate() {
            let key =
                *key_numbers.entry(&part.key).or_insert_with(|| numbered(&mut keys, &part.key[..]));
            let plan = plans
                .iter()
                .position(|plan| *plan == part.plan)
                .map_or_else(|| numbered(&mut plans, part.plan), |known| known + 1);
            // A key that is named twice must fit the sum.
            let need = parts[index..]
                .iter()
                .filter(|other| other.key == part.key)
                .fold(0, |sum, other| other.cost.saturating_add(sum));
            body.extend([*verb as u8, parts.len() as u8]);
            put(&mut body, [run.len(), key, plan], [part.cost, need, part.ahead]);
            if let Some(once) = &part.once {
                put(
                    &mut body,
                    [numbered(&mut markers, &once.marker[..])],
                    [once.remember.as_millis() as u64, once.granted],
                );
                body.extend(once.stamp.to_le_bytes());
            }
        }
    }
    let mut argument = Vec::with_capacity(12 + plans.len() * 33 + body.len());
    put(&mut argument, [], [deadline]);
    put(&mut argument, [keys.len(), plans.len()], []);
    for Plan { kind, quota, capacity, delay_after } in plans {
        argument.push(kind);
        put(&mut argument, [], [quota.count, quota.period / 1_000, capacity, delay_after]);
    }
    argument.extend(body);
    keys.extend(markers);
    Call { keys, argument }
}

/// Appends `item` and returns its place, counting from one as Lua does.
fn numbered<T>(items: &mut Vec<T>, item: T) -> usize {
    items.push(item);
    items.len()
}

fn put<const S: usize, const L: usize>(bytes: &mut Vec<u8>, small: [usize; S], large: [u64; L]) {
    small.iter().for_each(|&number| bytes.extend((number as u16).to_le_bytes()));
    large.iter().for_each(|&number| bytes.extend((number.min(EXACT) as f64).to_le_bytes()));
}

/// What the script says about one part of a request.
#[derive(Clone, Copy, Debug)]
pub struct Answer([f64; 4]);

impl Answer {
    pub fn is_unreadable(&self) -> bool {
        self.0[0] == -2.0
    }

    pub fn wait(&self) -> Ratio {
        if self.0[0] < 0.0 { Ratio::ENDLESS } else { nanos(self.0[0]) }
    }

    pub fn remaining(&self) -> Ratio {
        Ratio::whole((self.0[1] as u64).into())
    }

    pub fn reset_after(&self) -> Ratio {
        nanos(self.0[2])
    }

    pub fn stamp(&self) -> u64 {
        self.0[3].to_bits()
    }
}

fn nanos(micros: f64) -> Ratio {
    Ratio::whole(wide(micros as u64, 1_000))
}

/// Redis's time in microseconds, and an answer for each part that ran.
pub fn decode(reply: &[u8]) -> Option<(u64, impl ExactSizeIterator<Item = Answer>)> {
    let (now, answers) = reply.split_first_chunk()?;
    let number = |bytes: &[u8], index: usize| {
        f64::from_le_bytes(std::array::from_fn(|byte| bytes[index * 8 + byte]))
    };
    let answers = answers
        .chunks_exact(32)
        .map(move |bytes| Answer(std::array::from_fn(|index| number(bytes, index))));
    Some((f64::from_le_bytes(*now) as u64, answers))
}
