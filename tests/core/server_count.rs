//! Following a server's own count, and slowing down without one.

use rateweir::*;

use crate::{engine_calls::Stored, support::*};

fn left(remaining: u64, seconds: u64, in_flight: u64) -> ServerCount {
    ServerCount { remaining, reset_after: Some(secs(seconds)), in_flight }
}

#[test]
fn no_more_passes_than_the_server_has_left_until_its_reset() {
    each(&COUNTING, quota("100/s"), |limiter, clock| {
        limiter.sync(left(5, 20, 2));
        clock.advance(secs(5));
        assert_eq!((drain(&limiter), wait_for(&limiter, 1)), (3, Some(secs(15))));
        clock.advance(secs(15));
        assert_eq!(drain(&limiter), 100);
    });
}

#[test]
fn a_stale_or_reordered_reply_never_raises_the_count() {
    each(&COUNTING, quota("100/s"), |limiter, clock| {
        limiter.sync(left(3, 20, 0));
        limiter.try_acquire(1).unwrap();
        for stale in [left(9, 20, 0), left(3, 20, 0), left(50, 25, 0), left(0, 1, 0)] {
            limiter.sync(stale);
        }
        clock.advance(secs(10));
        assert_eq!(drain(&limiter), 2);
    });
}

#[test]
fn a_refund_restores_the_count_only_if_the_charge_came_after_the_reply() {
    each(&COUNTING, quota("100/s"), |limiter, clock| {
        let before = limiter.try_acquire(4).unwrap();
        limiter.sync(left(10, 20, 0));
        clock.advance(ms(1));
        let after = limiter.try_acquire(6).unwrap();
        // By now the meter itself has forgotten both.
        clock.advance(secs(5));
        limiter.settle(before, 0);
        limiter.settle(after, 1);
        assert_eq!(limiter.available(), 9);
        assert!(Joint::new([(&limiter, 5), (&limiter, 5)]).try_acquire().is_err());
        assert_eq!(drain(&limiter), 9);
    });
}

#[test]
fn a_server_cannot_raise_the_quota() {
    for reset_after in [None, Some(secs(20))] {
        each(&COUNTING, quota("10/s"), |limiter, _| {
            limiter.try_acquire(4).unwrap();
            limiter.sync(ServerCount { remaining: u64::MAX, reset_after, in_flight: 0 });
            assert_eq!(drain(&limiter), 6);
        });
    }
}

#[test]
fn a_server_that_refills_continuously_lowers_the_bucket() {
    each(&COUNTING[..2], quota("10/s"), |limiter, clock| {
        limiter.sync(ServerCount { remaining: 4, reset_after: None, in_flight: 1 });
        clock.advance(ms(200));
        assert_eq!(drain(&limiter), 5);
    });
}

#[test]
fn a_slowdown_deepens_recovers_and_never_passes_the_quota() {
    each(&COUNTING, quota("100/s"), |limiter, clock| {
        let in_a_second = || -> usize {
            let step = |_| {
                clock.advance(ms(1));
                drain(&limiter)
            };
            (0..1_000).map(step).sum()
        };
        (0..5).for_each(|_| limiter.slow_down());
        let once = in_a_second();
        limiter.slow_down();
        let twice = in_a_second();
        assert!((70..=80).contains(&once) && (55..=65).contains(&twice), "{once}, then {twice}");
        let recovering = [(); 3].map(|()| in_a_second());
        assert!(twice < recovering[0] && recovering.is_sorted() && recovering[2] < 100);
        clock.advance(secs(10));
        assert_eq!(drain(&limiter), 100);
    });
}

#[test]
fn resets_within_a_second_of_each_other_are_the_same_one_and_the_earlier_is_true() {
    for (reset, available, wait) in [
        (secs(19) - NS, 5, secs(20)),
        (secs(19), 2, secs(19)),
        (secs(21), 2, secs(20)),
        (secs(21) + NS, 2, secs(21) + NS),
    ] {
        each(&[Algorithm::TokenBucket], quota("100/s"), |limiter, _| {
            limiter.sync(left(5, 20, 0));
            limiter.sync(ServerCount { remaining: 2, reset_after: Some(reset), in_flight: 0 });
            assert_eq!((drain(&limiter), wait_for(&limiter, 1)), (available, Some(wait)));
        });
    }
}

#[test]
fn a_refund_of_another_limiters_grant_does_not_restore_the_count() {
    each(&COUNTING, quota("100/s"), |limiter, clock| {
        limiter.sync(left(10, 20, 0));
        limiter.try_acquire(6).unwrap();
        limiter.settle(TokenBucket::with_clock(quota("9/s"), clock).try_acquire(5).unwrap(), 0);
        assert_eq!(limiter.available(), 4);
    });
}

#[test]
fn a_server_that_refills_continuously_charges_nothing_where_there_is_no_count_to_lower() {
    let none_left = ServerCount { remaining: 0, reset_after: None, in_flight: 0 };
    for (algorithm, text) in [(WARM_UP, "10/s"), (Algorithm::TokenBucket, "10 in flight")] {
        each(&[algorithm], quota(text), |limiter, _| {
            limiter.sync(none_left);
            assert!(limiter.try_acquire(10).is_ok());
        });
    }
    let key = Stored::new(Algorithm::TokenBucket, "10/s");
    key.try_acquire(1).unwrap();
    key.under("unlimited").sync(none_left);
    assert_eq!(key.available(), 9);
}
