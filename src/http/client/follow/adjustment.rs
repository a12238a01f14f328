//! What goes into following a count, and what comes out.

use std::time::Duration;

use tokio::time::Instant;

use crate::{Quota, ServerCount, http::client::advice::CountUnit};

/// A pace is written as so many calls in a span of whole milliseconds, which any store can hold.
const CALLS_IN_QUOTA: u64 = 100;
const FASTEST_GAP: Duration = Duration::from_micros(10);
const SLOWEST_GAP: Duration = Duration::from_secs(3600);
const LARGEST_BURST: f64 = 100_000.0;

/// The call that a count came with.
#[derive(Clone, Copy, Debug)]
pub struct Answered {
    pub sent_at: Instant,
    pub at: Instant,
    /// What it was expected to cost, if the request said.
    pub tokens: Option<u64>,
    pub is_success: bool,
    pub is_refused: bool,
    pub retry_after: Option<Duration>,
    /// Calls of any process on the store, which the count may not include.
    pub others_in_flight: u64,
    /// Whether any process has lately made a call of high priority.
    pub has_urgent_calls: bool,
}

impl Answered {
    pub fn latency(&self) -> Duration {
        self.at - self.sent_at
    }
}

/// What to do after one response.
#[derive(Debug, Default)]
pub struct Adjustment {
    /// At most one for each unit.
    pub caps: Vec<Cap>,
    pub pace: Option<Pace>,
    /// For calls of high priority.
    pub urgent_pace: Option<Pace>,
}

impl Adjustment {
    /// Keeps the tightest cap of each unit.
    pub fn add_cap(&mut self, cap: Cap) {
        match self.caps.iter_mut().find(|earlier| earlier.unit == cap.unit) {
            Some(earlier) if cap.is_tighter_than(earlier) => *earlier = cap,
            Some(_) => {}
            None => self.caps.push(cap),
        }
    }

    /// Keeps the slowest pace.
    pub fn add_pace(&mut self, pace: Pace) {
        self.pace = Some(pace.or_slower(self.pace));
    }

    pub fn add_urgent_pace(&mut self, pace: Pace) {
        self.urgent_pace = Some(pace.or_slower(self.urgent_pace));
    }
}

/// A count for the client's own limit of that unit to follow.
#[derive(Clone, Copy, Debug)]
pub struct Cap {
    pub unit: CountUnit,
    pub count: ServerCount,
    /// Whether the limit may still hold a lower count that is known to have ended.
    pub replaces_earlier: bool,
}

impl Cap {
    fn is_tighter_than(&self, other: &Self) -> bool {
        let (own, other) = (self.count, other.count);
        own.remaining < other.remaining
            || own.remaining == other.remaining && own.reset_after > other.reset_after
    }
}

/// How fast calls may go for a while.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    gap: Duration,
    burst: u64,
    pub lasts: Duration,
}

impl Pace {
    /// The pace that steers `spare` towards zero, where `refill` calls come free each second.
    ///
    /// `spare` is the calls that are left beyond what should be kept. If there are some, half may go
    /// at once and half within a round trip. If some are missing, each call waits for them to come
    /// back, so the pace settles at what others leave of the refill.
    pub fn steering(spare: f64, refill: f64, latency: Duration, lasts: Duration) -> Self {
        let half = spare.max(0.0) / 2.0;
        let calls_per_second = if spare < 0.0 {
            refill / (1.0 - spare)
        } else {
            refill + half / latency.as_secs_f64().max(FASTEST_GAP.as_secs_f64())
        };
        let gap = Duration::try_from_secs_f64(1.0 / calls_per_second).unwrap_or(SLOWEST_GAP);
        // A waiter sleeps for a whole gap, even if the pace lapses meanwhile.
        let gap = gap.min(lasts).clamp(FASTEST_GAP, SLOWEST_GAP);
        Self { gap, burst: (1.0 + half).min(LARGEST_BURST) as u64, lasts }
    }

    fn or_slower(self, other: Option<Self>) -> Self {
        other.filter(|other| other.gap > self.gap).unwrap_or(self)
    }

    pub fn quota(&self) -> Quota {
        let millis = (self.gap * CALLS_IN_QUOTA as u32).as_millis() as u64;
        Quota::new(CALLS_IN_QUOTA, Duration::from_millis(millis))
            .expect("the gap is within bounds")
            .with_burst(self.burst)
    }
}
