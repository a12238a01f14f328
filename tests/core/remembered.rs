//! Usage and debt on their way through several quotas.

use rateweir::*;

use crate::{engine_calls::Stored, support::*};

const DAY: std::time::Duration = std::time::Duration::from_secs(86_400);

#[test]
fn places_in_flight_and_tokens_of_a_rate_are_counted_apart() {
    for algorithm in COUNTING {
        let rate_first = Stored::new(algorithm, "10/day");
        rate_first.try_acquire(4).unwrap();
        assert_eq!(rate_first.under("5 in flight").available(), 5);
        let places_first = Stored::new(algorithm, "5 in flight");
        places_first.try_acquire(4).unwrap();
        assert_eq!(places_first.under("10/day").available(), 10);
    }
}

#[test]
fn usage_carries_over_to_a_calendar_quota() {
    for algorithm in COUNTING {
        let key = Stored::new(algorithm, "10/h");
        key.clock.set(YEAR * 50);
        key.try_acquire(7).unwrap();
        assert_eq!(key.under("100/month").available(), 93);
    }
}

#[test]
fn debt_carries_over_from_a_calendar_quota_once() {
    for algorithm in COUNTING {
        let key = Stored::new(algorithm, "10/month");
        key.settle(key.try_acquire(1).unwrap(), 15);
        assert_eq!(key.under("100/day").available(), 85);
    }
}

#[test]
fn debt_that_is_made_under_a_smaller_quota_adds_to_what_is_remembered() {
    for algorithm in COUNTING {
        let key = Stored::new(algorithm, "100/day");
        let estimate = key.try_acquire(60).unwrap();
        key.move_to("10/day").settle(estimate, 90);
        assert_eq!(key.available(), 10);
    }
}

#[test]
fn debt_that_a_larger_capacity_hides_is_repaid_at_the_rate_that_it_was_made_under() {
    let key = Stored::new(Algorithm::TokenBucket, "10/s");
    key.settle(key.try_acquire(10).unwrap(), 35);
    key.move_to("1/s burst 10");
    key.move_to("10/s burst 100");
    key.clock.advance(secs(3));
    assert_eq!(key.usage().debt, 0);
}

#[test]
fn a_change_of_quota_is_no_charge() {
    for algorithm in COUNTING {
        let key = Stored::new(algorithm, "1000/day");
        key.try_acquire(900).unwrap();
        key.move_to("100/h");
        key.clock.advance(secs(10));
        key.move_to("100/day");
        assert_eq!(key.under("5/s").available(), 5);
    }
}

#[test]
fn usage_drains_as_it_would_have_through_two_smaller_quotas() {
    for (algorithm, periods) in
        [(COUNTING[0], 1), (WINDOWS[0], 1), (WINDOWS[1], 2), (WINDOWS[2], 1)]
    {
        let key = Stored::new(algorithm, "1000/day");
        key.try_acquire(900).unwrap();
        key.move_to("100/day");
        key.move_to("50/day");
        assert_eq!(key.available(), 100);
        assert!(key.keep_for().unwrap() <= DAY * periods);
        key.clock.advance(DAY * periods);
        assert_eq!(key.available(), 1_000);
    }
}

#[test]
fn past_eight_earlier_periods_each_further_quota_starts_used_up() {
    for algorithm in WINDOWS {
        let key = Stored::new(algorithm, "100/min");
        key.try_acquire(1).unwrap();
        for minutes in 2..=9 {
            assert_eq!(key.move_to(&format!("100/{minutes}min")).available(), 99);
        }
        assert_eq!(key.move_to("100/10min").available(), 0);
        assert_eq!(key.move_to("500/min").available(), 0);
        key.clock.advance(secs(3_600));
        assert_eq!(key.move_to("100/day").available(), 100);
    }
}

#[test]
fn a_log_that_goes_to_a_smaller_count_and_back_keeps_each_grants_time() {
    let log = Stored::new(Algorithm::SlidingLog, "10/10s");
    for cost in [4, 3, 3] {
        log.clock.advance(secs(1));
        log.try_acquire(cost).unwrap();
    }
    log.move_to("6/10s");
    let waits = [1, 4, 5, 7, 8, 10].map(|cost| wait_for(&log, cost).unwrap());
    assert_eq!(waits, [8, 8, 9, 9, 10, 10].map(secs));
    assert_eq!(log.under("20/10s").available(), 10);
}

#[test]
fn a_grant_that_follows_a_logs_return_at_once_is_refunded_whole() {
    let log = Stored::new(Algorithm::SlidingLog, "20/10s");
    log.try_acquire(7).unwrap();
    log.move_to("6/10s");
    log.settle(log.try_acquire(10).unwrap(), 0);
    assert_eq!(log.available(), 13);
}

#[test]
fn a_warm_up_that_goes_to_a_calendar_and_back_still_has_its_backlog() {
    let key = Stored::new(WARM_UP, "2/s");
    key.try_acquire(8).unwrap();
    key.move_to("3/month");
    // Eight tokens take 4 s at the full rate, and 2 s more from cold.
    assert_eq!(wait_for(&key, 1), Some(secs(6)));
}

/// A sliding window of 20 a second, which has counted `previous` in its first second.
fn after_a_second_of(previous: u64) -> Stored {
    let window = Stored::new(Algorithm::SlidingWindow, "20/s");
    window.try_acquire(previous).unwrap();
    window.clock.set(secs(1));
    window
}

#[test]
fn a_sliding_window_keeps_its_previous_count_beside_debt() {
    let window = after_a_second_of(20);
    window.clock.set(ms(1_500));
    window.settle(window.try_acquire(1).unwrap(), 25);
    assert_eq!(window.under("32/s").usage().remaining, 0);
    // One token fits once the 20 weigh less than 7, which is with under 350 ms to come.
    assert_eq!(wait_for(&window.under("32/s"), 1), Some(ms(150) + NS));
}

#[test]
fn a_sliding_window_that_just_fits_fades_no_sooner() {
    let window = after_a_second_of(16);
    window.clock.set(ms(1_900));
    window.try_acquire(2).unwrap();
    // The 16 weigh one token until a sixteenth of the window is left.
    assert_eq!(wait_for(&window.under("3/s"), 1), Some(ms(100) - secs(1) / 16 + NS));
}

#[test]
fn a_previous_window_counts_as_no_more_than_full_unless_there_has_been_a_charge_since() {
    let idle = after_a_second_of(20);
    idle.clock.set(ms(1_750));
    assert_eq!(idle.move_to("10/s").available(), 10 - 10 / 4);
    assert_eq!(idle.available(), 20 - 20 / 4);

    let charged = after_a_second_of(16);
    charged.try_acquire(1).unwrap();
    charged.clock.set(ms(1_750));
    assert_eq!(charged.under("10/s").available(), 10 - 1 - 16 / 4);
}

#[test]
fn a_usage_names_the_last_quota_while_any_of_its_usage_lasts() {
    let key = Stored::new(Algorithm::TokenBucket, "100/s");
    key.under("10/s").try_acquire(10).unwrap();
    assert_eq!(key.usage().last_quota, Some(quota("10/s")));
    key.clock.advance(secs(1));
    assert_eq!(key.usage().last_quota, None);
}

#[test]
fn debt_counts_once_however_often_the_quota_changes() {
    for algorithm in COUNTING {
        for larger in [["100/day", "200/day"], ["100/h", "200/min"]] {
            let key = Stored::new(algorithm, "10/day");
            key.settle(key.try_acquire(10).unwrap(), 15);
            for text in [larger[0], larger[1], "10/day"].repeat(3) {
                let usage = key.move_to(text).usage();
                assert_eq!(usage.used + usage.debt, 15, "{text}");
            }
        }
    }
}

#[test]
fn a_log_counts_debt_once_for_as_long_as_the_changes_go_on() {
    let log = Stored::new(Algorithm::SlidingLog, "10/day");
    log.settle(log.try_acquire(10).unwrap(), 15);
    log.clock.advance(secs(60));
    for text in ["100/s", "200/s"].repeat(5) {
        assert_eq!(log.move_to(text).usage().used, 5);
        log.clock.advance(ms(600));
    }
}

#[test]
fn a_log_does_not_mistake_its_grants_for_debt() {
    // The debt is logged at the change, and has expired a second later.
    for later in [ms(999), secs(1)] {
        let log = Stored::new(Algorithm::SlidingLog, "10/day");
        log.settle(log.try_acquire(10).unwrap(), 15);
        log.clock.advance(secs(60));
        let larger = log.move_to("100/s");
        log.clock.advance(later);
        larger.try_acquire(20).unwrap();
        assert_eq!(log.move_to("200/s").usage().used, 20 + 5);
    }
    let log = Stored::new(Algorithm::SlidingLog, "10/min");
    log.settle(log.try_acquire(10).unwrap(), 15);
    log.clock.advance(secs(1));
    log.move_to("100/min");
    // The ten that were granted keep their time.
    assert_eq!(wait_for(&log.move_to("200/min"), 195), Some(secs(59)));
}
