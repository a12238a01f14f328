//! Restoring over a limiter that is in use counts each token of both sides once.

use rateweir::*;

use crate::{Subject, restoring::each_form, support::*};

/// Leaves `live` with the usage of both.
fn add(live: &Subject, saved: &Subject) -> Limiter {
    live.restore(&saved.save()).unwrap();
    live.limiter()
}

#[test]
fn usage_that_both_sides_remember_adds_up() {
    each_form(&COUNTING, |new| {
        let clock = ManualClock::new();
        let [live, saved] = [60, 70].map(|cost| {
            let subject = new("100/day", &clock);
            subject.limiter().try_acquire(cost).unwrap();
            subject.limiter().set_quota(quota("10/day"));
            subject
        });
        let both = add(&live, &saved);
        both.set_quota(quota("200/day"));
        assert_eq!(both.available(), 70);
    });
}

#[test]
fn debt_on_both_sides_adds_to_remembered_usage_once() {
    each_form(&COUNTING, |new| {
        let clock = ManualClock::new();
        let (live, saved) = (new("100/day", &clock), new("10/day", &clock));
        let estimate = live.limiter().try_acquire(60).unwrap();
        live.limiter().set_quota(quota("10/day"));
        live.limiter().settle(estimate, 63);
        saved.limiter().settle(saved.limiter().try_acquire(1).unwrap(), 15);
        let both = add(&live, &saved);
        both.set_quota(quota("100/day"));
        assert_eq!(both.available(), 100 - 63 - 15);
    });
}

#[test]
fn debt_that_a_larger_capacity_hides_adds_up() {
    each_form(&COUNTING, |new| {
        let clock = ManualClock::new();
        let [live, saved] = [15, 17].map(|actual| {
            let subject = new("10/day", &clock);
            subject.limiter().settle(subject.limiter().try_acquire(1).unwrap(), actual);
            subject.limiter().set_quota(quota("100/day"));
            subject
        });
        let both = add(&live, &saved);
        both.set_quota(quota("10/day"));
        assert_eq!(both.usage().debt, 5 + 7);
    });
}

#[test]
fn the_previous_counts_of_sliding_windows_add_up() {
    each_form(&[Algorithm::SlidingWindow], |new| {
        let clock = ManualClock::new();
        let [live, saved] = [(); 2].map(|()| new("10/min", &clock));
        live.limiter().try_acquire(3).unwrap();
        saved.limiter().try_acquire(4).unwrap();
        clock.advance(secs(60));
        assert_eq!(add(&live, &saved).available(), 3);
    });
}

#[test]
fn the_backlogs_of_warm_ups_add_up() {
    each_form(&[WARM_UP], |new| {
        let clock = ManualClock::new();
        let [live, saved] = [(); 2].map(|()| new("2/s", &clock));
        // Eight tokens take 4 s at the full rate, and 2 s more from cold.
        live.limiter().try_acquire(8).unwrap();
        saved.limiter().try_acquire(8).unwrap();
        assert_eq!(wait_for(&add(&live, &saved), 1), Some(secs(12)));
    });
}

#[test]
fn a_log_that_is_remembered_under_another_period_gets_none_of_the_saved_grants() {
    each_form(&[Algorithm::SlidingLog], |new| {
        let clock = ManualClock::new();
        let (live, saved) = (new("100/day", &clock), new("10/s", &clock));
        live.limiter().try_acquire(60).unwrap();
        live.limiter().set_quota(quota("10/s"));
        clock.advance(secs(5));
        saved.limiter().try_acquire(4).unwrap();
        let both = add(&live, &saved);
        clock.advance(secs(5));
        both.set_quota(quota("100/day"));
        assert_eq!(both.available(), 40);
    });
}

#[test]
fn debt_adds_up() {
    each_form(&COUNTING, |new| {
        let clock = ManualClock::new();
        let [live, saved] = [13, 15].map(|actual| {
            let subject = new("10/day", &clock);
            subject.limiter().settle(subject.limiter().try_acquire(1).unwrap(), actual);
            subject
        });
        assert_eq!(add(&live, &saved).usage().debt, 13 + 15 - 10);
    });
}
