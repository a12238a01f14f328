//! The script's reply: Redis's time, then an answer for each request that ran.
//!
//! An answer is a record for each step, or a single record that speaks for the whole request. A
//! record starts with one of the codes below.

use std::time::Duration;

use smallvec::SmallVec;

use super::{EXACT, request::Part};
use crate::{
    Balance, Calendar, Denied, Granted, Quota, Reason, Reservation, Usage, Wait,
    engine::{Mode, Operation, Receipt, Reply, Take},
};

const QUICK_GRANT: u8 = 0;
const GRANTED: u8 = 1;
const USAGE: u8 = 2;
const DONE: u8 = 3;
const REFUSED: u8 = 4;
const UNREADABLE: u8 = 5;
const NEEDS_CALENDAR: u8 = 6;
const FAILED: u8 = 7;
const GRANT_AFTER_REFUNDS: u8 = 8;

const REASONS: [Reason; 5] =
    [Reason::Exhausted, Reason::NeverFits, Reason::Busy, Reason::LockedOut, Reason::Paused];

/// What the script says to one request.
#[derive(Debug)]
pub enum ScriptReply {
    Applied(SmallVec<[Reply; 1]>),
    Refused(Denied),
    /// The name of a key that holds something else.
    Unreadable(String),
    /// A key's own quota, which this build cannot parse.
    UnknownQuota(String),
    /// Nothing was written. The request can run once the script knows more of this calendar.
    NeedsCalendar {
        name: String,
        wanted: Wanted,
        redis_time: Duration,
    },
}

/// Redis's error for a command that a request needed.
pub struct CommandError(pub String);

/// A window of a calendar.
#[derive(Clone, Copy, Debug)]
pub enum Wanted {
    Number(i64),
    Holding(Duration),
}

pub struct Answers<'a> {
    /// Redis's time, in microseconds.
    pub now: u64,
    rest: &'a [u8],
}

impl<'a> Answers<'a> {
    pub fn new(reply: &'a [u8]) -> Option<Self> {
        let mut answers = Self { now: 0, rest: reply };
        let [now] = answers.numbers()?;
        Some(Self { now: now as u64, ..answers })
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    /// The answer to the request with these parts; `None` if the reply makes no sense.
    pub fn answer(&mut self, parts: &[Part]) -> Option<Result<ScriptReply, CommandError>> {
        if let Some(rest) = self.rest.strip_prefix(&[FAILED]) {
            self.rest = rest;
            return Some(Err(CommandError(self.text()?)));
        }
        self.records(parts).map(Ok)
    }

    fn records(&mut self, parts: &[Part]) -> Option<ScriptReply> {
        let mut replies = SmallVec::with_capacity(parts.len());
        let mut unknown_quota = None;
        for part in parts {
            match self.byte()? {
                QUICK_GRANT => replies.push(self.quick_grant(part, 0)?),
                GRANT_AFTER_REFUNDS => {
                    let [refunds_before] = self.numbers()?;
                    replies.push(self.quick_grant(part, refunds_before as u64)?);
                }
                GRANTED => replies.push(self.grant(part)?),
                USAGE => match self.usage(part)? {
                    Ok(usage) => replies.push(Reply::Usage(usage)),
                    Err(text) => unknown_quota = Some(text),
                },
                DONE => replies.push(Reply::Done),
                REFUSED => return self.refusal().map(ScriptReply::Refused),
                UNREADABLE => return self.text().map(ScriptReply::Unreadable),
                NEEDS_CALENDAR => return self.question(),
                _ => return None,
            }
        }
        Some(unknown_quota.map_or(ScriptReply::Applied(replies), ScriptReply::UnknownQuota))
    }

    fn quick_grant(&mut self, part: &Part, refunds_before: u64) -> Option<Reply> {
        let Operation::Take(take) = &part.operation else { return None };
        let [remaining, until_idle, used] = self.numbers()?;
        let now = self.now as f64;
        let receipt = Receipt {
            at: nanos(now),
            expires: nanos(now + until_idle),
            note: used as u64,
            refunds_before,
            ..Receipt::unrefundable(take.most)
        };
        let balance = balance([part.script_rules.capacity as f64, remaining, until_idle]);
        Some(Reply::Granted(granted(take, receipt, balance)))
    }

    fn grant(&mut self, part: &Part) -> Option<Reply> {
        let Operation::Take(take) = &part.operation else { return None };
        let balance = balance(self.numbers()?);
        let [delay, cost, at, expires, note, refunds_before] = self.numbers()?;
        let receipt = Receipt {
            issuer: 0,
            // Only an unlimited quota grants more than the script can count.
            cost: if cost as u64 >= EXACT { take.most } else { cost as u64 },
            at: nanos(at),
            expires: nanos(expires),
            note: note as u64,
            refunds_before: refunds_before as u64,
        };
        let granted = granted(take, receipt, balance);
        Some(match take.mode {
            Mode::Reserve => Reply::Reserved(Reservation::new(granted, duration(delay))),
            _ => Reply::Granted(granted),
        })
    }

    /// The error is the text of a quota that does not parse.
    fn usage(&mut self, part: &Part) -> Option<Result<Usage, String>> {
        let balance = balance(self.numbers()?);
        let [used, debt, pause_left] = self.numbers()?;
        let text = self.text()?;
        let (has_usage, numbers, calendar) = (self.byte()? == 1, self.numbers()?, self.text()?);
        let Ok(own_quota) = (!text.is_empty()).then(|| text.parse()).transpose() else {
            return Some(Err(text));
        };
        let quota =
            own_quota.filter(|_| !part.script_rules.is_named).unwrap_or(part.script_rules.quota);
        let mut usage = Usage::new(quota, balance);
        usage.own_quota = own_quota;
        usage.last_quota = has_usage.then(|| quota_of_meter(numbers, &calendar)).flatten();
        usage.used = used as u64;
        usage.debt = debt as u64;
        usage.pause_left = duration(pause_left);
        Some(Ok(usage))
    }

    fn refusal(&mut self) -> Option<Denied> {
        let (index, reason) = (self.byte()?, *REASONS.get(usize::from(self.byte()?))?);
        let wait = match self.numbers()? {
            [f64::INFINITY] => Wait::Never,
            [micros] if micros < 1.0 => Wait::UntilReleased,
            [micros] => Wait::After(duration(micros)),
        };
        Some(Denied::new(reason, wait, balance(self.numbers()?)).at(index.into()))
    }

    fn question(&mut self) -> Option<ScriptReply> {
        let (name, [wanted]) = (self.text()?, self.numbers()?);
        let wanted = match self.byte()? {
            0 => Wanted::Number(wanted as i64),
            _ => Wanted::Holding(duration(wanted)),
        };
        Some(ScriptReply::NeedsCalendar {
            name,
            wanted,
            redis_time: Duration::from_micros(self.now),
        })
    }

    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(*bytes)
    }

    fn byte(&mut self) -> Option<u8> {
        self.bytes().map(u8::from_le_bytes)
    }

    fn numbers<const N: usize>(&mut self) -> Option<[f64; N]> {
        let mut numbers = [0.0; N];
        for number in &mut numbers {
            *number = f64::from_le_bytes(self.bytes()?);
        }
        Some(numbers)
    }

    fn text(&mut self) -> Option<String> {
        let length = u16::from_le_bytes(self.bytes()?);
        let (text, rest) = self.rest.split_at_checked(length.into())?;
        self.rest = rest;
        Some(String::from_utf8_lossy(text).into())
    }
}

/// `None` for a calendar that this build does not know.
fn quota_of_meter([count, period, capacity]: [f64; 3], calendar: &str) -> Option<Quota> {
    let (count, period, capacity) = (count as u64, duration(period), capacity as u64);
    if !calendar.is_empty() {
        Some(Quota::per_calendar(count, calendar_named(calendar)?))
    } else if period.is_zero() {
        Some(Quota::in_flight(capacity))
    } else {
        Some(Quota::new(count, period).ok()?.with_burst(capacity))
    }
}

/// The calendar that prints as `name`.
pub fn calendar_named(name: &str) -> Option<Calendar> {
    format!("1/{name}").parse::<Quota>().ok()?.calendar()
}

/// The script's infinity becomes `u64::MAX`.
fn balance([capacity, remaining, reset_after]: [f64; 3]) -> Balance {
    let reset_after = duration(reset_after);
    Balance { capacity: capacity as u64, remaining: remaining as u64, reset_after }
}

fn duration(micros: f64) -> Duration {
    if micros.is_finite() { Duration::from_micros(micros as u64) } else { Duration::MAX }
}

fn nanos(micros: f64) -> u64 {
    (micros as u64).saturating_mul(1_000)
}

/// The script's quick paths answer a peek as if it had been charged.
fn granted(take: &Take, receipt: Receipt, balance: Balance) -> Granted {
    Granted::new(if take.mode == Mode::Peek { Receipt::default() } else { receipt }, balance)
}
