//! The pace after `slow_down`, to the microsecond.
//!
//! At `100/s` a token takes 10 ms, and the pace regains a tenth of the full rate each second.

use std::time::Duration;

use rateweir::{
    engine::{Operation, Take},
    *,
};

use crate::support::*;

/// The time of `tokens` at so many thousandths of the full rate.
fn gap(tokens: u64, pace: u64) -> Duration {
    Duration::from_micros((tokens * 10_000_000).div_ceil(pace))
}

fn slowed_down(text: &str, check: impl Fn(Limiter, ManualClock)) {
    each(&COUNTING, quota(text), |limiter, clock| {
        limiter.slow_down();
        check(limiter, clock);
    });
}

#[test]
fn nothing_is_available_until_the_next_request_is_due() {
    slowed_down("100/s", |limiter, clock| {
        assert_eq!(wait_for(&limiter, 1), Some(gap(1, 700)));
        clock.advance(gap(1, 700) - NS);
        assert_eq!(limiter.available(), 0);
        clock.advance(NS);
        assert_eq!(limiter.available(), 100);
        assert_eq!(limiter.try_acquire(1).unwrap().remaining(), 0);
    });
}

#[test]
fn tokens_that_are_ahead_are_paced_too() {
    slowed_down("100/s", |limiter, _| {
        let mut request = Take::exactly(1);
        request.ahead = 3;
        let denied = limiter.apply(Operation::Take(request)).into_result().unwrap_err();
        assert_eq!(denied.retry_after(), Some(gap(1, 700) + gap(3, 700)));
    });
}

#[test]
fn refusals_within_half_a_second_count_as_one() {
    for (later, wait) in [(ms(500) - NS, Duration::ZERO), (ms(500), gap(1, 750 * 7 / 10))] {
        slowed_down("100/s", |limiter, clock| {
            clock.advance(later);
            limiter.slow_down();
            assert_eq!(wait_for(&limiter, 1), Some(wait));
        });
    }
}

#[test]
fn a_climb_from_zero_takes_a_thousand_tokens_but_from_ten_seconds_to_five_minutes() {
    for (text, climb) in [("1000/s", secs(10)), ("20/s", secs(50)), ("2/s", secs(300))] {
        for (early, is_over) in [(NS, false), (Duration::ZERO, true)] {
            slowed_down(text, |limiter, clock| {
                clock.advance(climb * 3 / 10 - early);
                assert_eq!(limiter.try_acquire(1).unwrap().remaining() > 0, is_over);
            });
        }
    }
}

#[test]
fn only_a_whole_refund_of_the_last_charge_frees_its_turn() {
    // Up to 10 ms of lateness is made up for.
    let wait = gap(4, 800) - ms(10);
    for (actual, expected) in [(0, Duration::ZERO), (1, wait)] {
        slowed_down("100/s", |limiter, clock| {
            clock.advance(secs(1));
            limiter.settle(limiter.try_acquire(4).unwrap(), actual);
            assert_eq!(wait_for(&limiter, 1), Some(expected));
        });
    }
    slowed_down("100/s", |limiter, clock| {
        clock.advance(ms(500));
        let earlier = limiter.try_acquire(4).unwrap();
        clock.advance(ms(500));
        limiter.try_acquire(4).unwrap();
        limiter.settle(earlier, 0);
        assert_eq!(wait_for(&limiter, 1), Some(wait));
    });
}

#[test]
fn refunding_the_call_that_was_refused_does_not_undo_the_slowdown() {
    each(&COUNTING, quota("100/s"), |limiter, _| {
        let refused = limiter.try_acquire(1).unwrap();
        limiter.slow_down();
        limiter.settle(refused, 0);
        assert_eq!(wait_for(&limiter, 1), Some(gap(1, 700)));
    });
}

#[test]
fn a_request_that_is_due_passes_under_a_count_of_zero() {
    each(&[Algorithm::TokenBucket], quota("100/s"), |limiter, clock| {
        limiter.slow_down();
        limiter.set_quota(quota("0/s burst 5"));
        clock.advance(gap(1, 700));
        assert!(limiter.try_acquire(1).is_ok());
    });
}
