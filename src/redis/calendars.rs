//! Tells the script when the windows of a calendar start, since it knows no calendars.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, SystemTime},
};

use portable_atomic::AtomicI64;

use super::wire::Wanted;
use crate::Calendar;

/// A guess at Redis's time. A wrong one costs a round trip, and is then put right.
#[derive(Default)]
pub struct RedisClock {
    seconds_ahead: AtomicI64,
}

impl RedisClock {
    pub fn guess(&self) -> Duration {
        let seconds = unix_seconds().saturating_add(self.seconds_ahead.load(Relaxed));
        Duration::from_secs(seconds.max(0) as u64)
    }

    pub fn correct(&self, redis_time: Duration) {
        self.seconds_ahead.store(redis_time.as_secs() as i64 - unix_seconds(), Relaxed);
    }
}

fn unix_seconds() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs() as i64)
}

/// The wanted window and its neighbours.
pub fn windows_around(calendar: Calendar, wanted: Wanted) -> impl Iterator<Item = (Calendar, i64)> {
    let number = match wanted {
        Wanted::Number(number) => number,
        Wanted::Holding(time) => calendar.number_at(time),
    };
    (-1..=3).map(move |offset| (calendar, number.saturating_add(offset)))
}
