use std::time::Duration;

use rateweir::*;

use crate::support::*;

#[test]
fn a_second_hundred_just_after_the_minute() {
    for (algorithm, expected) in [
        (Algorithm::FixedWindow, 100),
        (Algorithm::TokenBucket, 3),
        (Algorithm::SlidingWindow, 2),
        (Algorithm::SlidingLog, 0),
    ] {
        each(&[algorithm], Quota::per_minute(100), |limiter, clock| {
            clock.set(secs(59));
            assert_eq!(drain(&limiter), 100);
            clock.set(secs(61));
            assert_eq!(drain(&limiter), expected);
        });
    }
}

#[test]
fn a_bucket_of_fifty_at_ten_a_second() {
    each(&[Algorithm::TokenBucket], quota("10/s burst 50"), |bucket, clock| {
        assert_eq!(drain(&bucket), 50);
        clock.advance(secs(10));
        assert_eq!(drain(&bucket), 50);
    });
}

#[test]
fn a_leaky_bucket_starts_fifty_requests_100_ms_apart() {
    each(&[LEAKY], quota("10/s burst 50"), |shaper, _| {
        for index in 0..50 {
            assert_eq!(shaper.reserve(1).unwrap().delay(), ms(100 * index));
        }
        assert_eq!(shaper.reserve(1).unwrap_err().retry_after(), Some(ms(100)));
        assert_eq!(wait_for(&shaper, 1), Some(secs(5)));
    });
}

#[test]
fn frequent_polling_loses_no_fraction() {
    for (text, expected) in [("700_000_000/s", 700_000_000), ("12.5/s", 12), ("999_983/s", 999_983)]
    {
        let clock = ManualClock::new();
        let bucket = TokenBucket::with_clock(quota(text), clock.clone()).starting_at(0);
        let mut taken = 0;
        for nanos in (0..1_000_000_000).step_by(333_331).chain([1_000_000_000]) {
            clock.set(Duration::from_nanos(nanos));
            taken += bucket.try_acquire_up_to(u64::MAX).map_or(0, |granted| granted.cost());
        }
        assert_eq!(taken, expected);
    }
}

#[test]
fn a_bucket_starts_at_the_chosen_level() {
    let bucket = || TokenBucket::with_clock(quota("10/s"), ManualClock::new());
    assert_eq!(bucket().starting_at(1).starting_at(4).available(), 4);
    assert_eq!(bucket().starting_at(u64::MAX).available(), 10);
}

#[test]
fn a_log_is_exact_for_4096_grants() {
    each(&[Algorithm::SlidingLog], quota("4096/s"), |log, clock| {
        for micros in 0..4096 {
            clock.set(Duration::from_micros(micros));
            log.try_acquire(1).unwrap();
        }
        for micros in 0..4096 {
            assert_eq!(
                wait_for(&log, micros + 1),
                Some(secs(1) + Duration::from_micros(micros) - Duration::from_micros(4095))
            );
        }
    });
}

#[test]
fn a_crowded_log_errs_late_by_a_thousandth_at_most() {
    each(&[Algorithm::SlidingLog], quota("10_000/s"), |log, clock| {
        let time = |index: u64| Duration::from_micros(index * 100);
        for index in 0..10_000 {
            clock.set(time(index));
            log.try_acquire(1).unwrap();
        }
        let lateness =
            |index| (time(9_999) + wait_for(&log, index + 1).unwrap()) - (time(index) + secs(1));
        assert_eq!((0..4095).map(lateness).max(), Some(Duration::ZERO));
        assert_eq!((4095..10_000).map(lateness).max(), Some(ms(1)));
    });
}

#[test]
fn a_refunded_grant_frees_its_place_in_an_exact_log() {
    each(&[Algorithm::SlidingLog], quota("4096/s"), |log, clock| {
        let take_at =
            |micros| (clock.set(Duration::from_micros(micros)), log.try_acquire(1).unwrap()).1;
        let mut grants: Vec<_> = (0..4096).map(take_at).collect();
        log.settle(grants.remove(7), 0);
        take_at(4096);
        assert_eq!(wait_for(&log, 4095), Some(secs(1) - Duration::from_micros(1)));
    });
}

#[test]
fn a_merged_grant_is_refunded_while_it_counts() {
    each(&[Algorithm::SlidingLog], quota("10_000/s"), |log, clock| {
        let mut grants: Vec<_> = (0..4_106)
            .map(|index| {
                (clock.set(Duration::from_micros(index * 100)), log.try_acquire(1).unwrap()).1
            })
            .collect();
        // The last eleven share an entry, which is dated 1 ms after the first of them.
        log.settle(grants.remove(4_095), 0);
        assert_eq!(log.available(), 5_895);
        clock.advance(secs(1) - Duration::from_micros(900));
        log.settle(grants.remove(4_095), 0);
        assert_eq!(log.available(), 9_990);
    });
}

#[test]
fn warm_up_cools_while_idle() {
    each(&[WARM_UP], quota("2/s"), |limiter, clock| {
        // Eight tokens use the whole store: four seconds at the rate, and two of surcharge.
        assert_eq!(limiter.try_acquire(8).unwrap().reset_after(), secs(10));
        assert_eq!(wait_for(&limiter, 1), Some(secs(6)));
        clock.set(secs(9));
        limiter.try_acquire(1).unwrap();
        assert_eq!(wait_for(&limiter, 1), Some(ms(875)));
    });
    each(&[Algorithm::WarmUp(Duration::ZERO)], quota("2/s"), |limiter, _| {
        assert_eq!(limiter.try_acquire(3).unwrap().reset_after(), ms(1500));
    });
}
