//! A change of quota counts from the last charge, which a limiter without a lock must still date.

use std::time::Duration;

use rateweir::*;

use crate::support::*;

/// Says that it never steps back, as the default clock does.
struct Steady(ManualClock);

impl Clock for Steady {
    fn now_nanos(&self) -> u64 {
        self.0.now_nanos()
    }

    fn can_step_back(&self) -> bool {
        false
    }
}

#[test]
fn a_refusal_or_a_look_is_no_charge_and_a_charge_is_never_dated_early() {
    let clock = ManualClock::new();
    let bucket = TokenBucket::with_clock(quota("100/100s"), Steady(clock.clone()));
    clock.set(secs(1));
    bucket.try_acquire(100).unwrap();
    clock.set(secs(6));
    assert!(bucket.try_acquire(100).is_err() && bucket.peek(1).is_ok());
    bucket.set_quota(quota("1/min"));
    let wait = wait_for(&bucket, 1).unwrap();
    assert!((secs(55)..=secs(55) + Duration::from_micros(10)).contains(&wait), "{wait:?}");
}

#[test]
fn a_charge_at_the_very_end_of_a_window_stays_in_that_window() {
    let clock = ManualClock::new();
    let window = SlidingWindow::with_clock(quota("100/s"), Steady(clock.clone()));
    clock.set(secs(1) - NS);
    window.try_acquire(100).unwrap();
    clock.set(ms(1_500));
    window.set_quota(quota("10/s"));
    assert_eq!(window.available(), 5, "the last window is full, and counts by half");
}
