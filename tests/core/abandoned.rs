//! Waiters that are left unpolled, and when others may pass them.

use rateweir::*;

use crate::{seniors::gate, support::*, tasks::*};

const BUCKET: [Algorithm; 1] = [Algorithm::TokenBucket];

fn abandonable(limiter: &Limiter) -> Joint<'_, 1> {
    Joint::new([(limiter, 1)]).may_be_abandoned()
}

#[test]
fn a_waiter_is_passed_over_only_once_it_is_overdue() {
    each(&BUCKET, quota("1/s"), |limiter, clock| {
        drain(&limiter);
        let mut abandoned = start(abandonable(&limiter).acquire());
        for (time, available) in [(1_000, 0), (1_099, 0), (1_200, 1)] {
            clock.set(ms(time));
            assert_eq!(limiter.available(), available, "at {time} ms");
        }
        assert_eq!(abandoned.run(), Some(Ok(())));
    });
}

#[test]
fn other_limits_keep_tokens_for_good_only_for_a_joint_that_is_sure_to_come() {
    // Each case: whether it may be abandoned, whether it is behind another, and what is then free.
    for (may_be_abandoned, is_behind, free) in
        [(false, false, 0), (true, false, 10), (false, true, 10)]
    {
        each(&BUCKET, quota("10/s"), |shared, clock| {
            let gate = gate(ms(if is_behind { 500 } else { 1_000 }), &clock);
            let _ahead = is_behind.then(|| start(gate.acquire(1)));
            let joint = Joint::new([(&gate, 1), (&shared, 10)]);
            let joint = if may_be_abandoned { joint.may_be_abandoned() } else { joint };
            let _never_polled = start(joint.acquire());
            for (time, available) in [(1_000, 0), (1_099, 0), (1_200, free)] {
                clock.set(ms(time));
                assert_eq!(shared.available(), available, "at {time} ms");
            }
        });
    }
}

#[test]
fn a_timeout_ends_on_time_behind_a_waiter_that_was_abandoned() {
    each(&BUCKET, quota("10/s"), |limiter, clock| {
        drain(&limiter);
        let _abandoned = start(abandonable(&limiter).acquire());
        let mut behind = start(limiter.acquire_timeout(1, ms(250)));
        clock.advance(ms(250));
        assert_eq!(behind.run(), Some(Ok(())));
    });
}

#[test]
fn a_waiter_for_a_place_passes_one_that_went_ahead_of_it_and_was_abandoned() {
    each(&BUCKET, Quota::in_flight(1), |places, clock| {
        let permit = places.try_acquire(1).unwrap();
        let mut waiter = start(places.acquire(1));
        let _abandoned = start(abandonable(&places).priority(Priority::High).acquire());
        drop(permit);
        assert_eq!(waiter.run(), None);
        clock.advance(secs(1));
        assert_eq!(waiter.run(), Some(Ok(())));
    });
}

#[test]
fn a_waiter_for_a_place_keeps_it_for_as_long_as_it_is_polled() {
    each(&BUCKET, Quota::in_flight(1), |places, clock| {
        let permit = places.try_acquire(1).unwrap();
        let mut waiter = start(abandonable(&places).acquire());
        for _ in 0..20 {
            clock.advance(ms(50));
            assert_eq!((waiter.run(), places.usage().waiters), (None, 1));
        }
        drop(permit);
        assert_eq!((places.available(), waiter.run()), (0, Some(Ok(()))));
    });
}

#[test]
fn the_line_sleeps_again_once_nobody_in_it_may_be_abandoned() {
    each(&BUCKET, quota("1/s"), |limiter, clock| {
        drain(&limiter);
        let _first = start(limiter.acquire(1));
        drop(start(abandonable(&limiter).acquire()));
        let last = start(limiter.acquire(1));
        clock.advance(YEAR);
        assert!(!last.is_woken());
    });
}

#[test]
fn a_waiter_wakes_by_itself_to_pass_one_that_was_abandoned() {
    let clock = ManualClock::new();
    let bucket = TokenBucket::with_clock(quota("1/s"), clock.clone()).starting_at(0);
    let _abandoned = start(Joint::new([(&bucket, 1)]).may_be_abandoned().acquire());
    let mut behind = start(bucket.acquire(1));
    clock.advance(secs(3));
    assert_eq!(behind.run(), Some(Ok(())));
}
