//! Saving a limiter, and restoring it.

mod adding;
mod damage;
mod files;
mod format;
mod keyed;
mod restoring;
#[path = "../support/mod.rs"]
mod support;

use std::{sync::Arc, time::Duration};

use proptest::prelude::*;
use rateweir::*;
use support::*;

/// A direct limiter, or one key of a keyed one.
enum Subject {
    Direct(Arc<AnyLimiter<ManualClock>>),
    Keyed(Arc<KeyedLimiter<String>>),
}

const BOTH_FORMS: [bool; 2] = [false, true];

impl Subject {
    fn new(is_keyed: bool, algorithm: Algorithm, quota: Quota, clock: &ManualClock) -> Self {
        if is_keyed {
            let builder = KeyedLimiter::builder(quota).algorithm(algorithm);
            Self::Keyed(Arc::new(builder.clock(clock.clone()).build()))
        } else {
            Self::Direct(Arc::new(AnyLimiter::with_clock(quota, algorithm, clock.clone())))
        }
    }

    fn limiter(&self) -> Limiter {
        match self {
            Self::Direct(limiter) => limiter.clone(),
            Self::Keyed(limiter) => Arc::new(limiter.owned_key("ada".into())),
        }
    }

    fn save(&self) -> Saved {
        match self {
            Self::Direct(limiter) => limiter.save(),
            Self::Keyed(limiter) => limiter.save().unwrap(),
        }
    }

    fn restore(&self, saved: &Saved) -> Result<(), SavedError> {
        match self {
            Self::Direct(limiter) => limiter.restore(saved),
            Self::Keyed(limiter) => limiter.restore(saved),
        }
    }
}

fn clock_at(time: Duration) -> ManualClock {
    let clock = ManualClock::new();
    clock.set(time);
    clock
}

/// Something that happens to a limiter.
#[derive(Clone, Debug)]
enum Event {
    Pass(Duration),
    Take(u64),
    Reserve(u64),
    Settle(u64, u64),
    Pause(Duration),
    QuotaFor(Quota, Duration),
    Sync(u64, Duration),
    SlowDown,
}

fn any_quota() -> impl Strategy<Value = Quota> {
    let share = quota("100/s").split(7).unwrap();
    let texts = ["7/s", "20/s burst 3", "3/min", "40/min", "0/s burst 5", "9/month", "unlimited"];
    proptest::sample::select([&texts.map(quota)[..], &[share]].concat())
}

fn any_events() -> impl Strategy<Value = Vec<Event>> {
    let time = || (0..3_000_000_000u64).prop_map(Duration::from_nanos);
    let event = prop_oneof![
        3 => time().prop_map(|time| Event::Pass(time / 4)),
        5 => (1..6u64).prop_map(Event::Take),
        1 => (1..6u64).prop_map(Event::Reserve),
        2 => (1..4u64, 0..40u64).prop_map(|(guess, actual)| Event::Settle(guess, actual)),
        1 => time().prop_map(|time| Event::Pause(time / 8)),
        2 => (any_quota(), time()).prop_map(|(quota, time)| Event::QuotaFor(quota, time)),
        1 => (0..9u64, time()).prop_map(|(left, time)| Event::Sync(left, time)),
        1 => Just(Event::SlowDown),
    ];
    proptest::collection::vec(event, 0..25)
}

fn play(limiter: &Limiter, clock: &ManualClock, events: &[Event]) {
    for event in events {
        match *event {
            Event::Pass(time) => clock.advance(time),
            Event::Take(cost) => drop(limiter.try_acquire(cost)),
            Event::Reserve(cost) => drop(limiter.reserve(cost)),
            Event::Settle(guess, actual) => {
                if let Ok(granted) = limiter.try_acquire(guess) {
                    limiter.settle(granted, actual);
                }
            }
            Event::Pause(time) => limiter.pause(time),
            Event::QuotaFor(quota, time) => limiter.set_quota_for(quota, time),
            Event::Sync(remaining, time) => {
                limiter.sync(ServerCount { remaining, reset_after: Some(time), in_flight: 0 });
            }
            Event::SlowDown => limiter.slow_down(),
        }
    }
}

/// All that a caller can see, to the nanosecond.
fn view(limiter: &Limiter) -> String {
    let mut usage = limiter.usage();
    // A restore moves the limit to its quota at once, where a running one waits for the next call.
    usage.last_quota = None;
    format!("{usage:?} {:?}", [1, 2, 5].map(|cost| wait_for(limiter, cost)))
}
