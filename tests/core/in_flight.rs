//! Limits on work in progress.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    thread,
};

use rateweir::*;

use crate::{support::*, tasks::*};

const ANY: [Algorithm; 2] = [Algorithm::TokenBucket, Algorithm::SlidingLog];

/// A waiter that keeps its permits in `held`.
fn hold<'a, const N: usize>(joint: Joint<'a, N>, held: &'a Mutex<Vec<Granted>>) -> Task<'a> {
    start(async move { joint.acquire().await.map(|grants| held.lock().unwrap().extend(grants)) })
}

#[test]
fn a_permit_holds_its_weight_until_it_is_dropped_whatever_the_time() {
    each(&ALL, Quota::in_flight(5), |limiter, clock| {
        let (heavy, light) =
            (limiter.try_acquire(3).unwrap(), limiter.try_acquire_up_to(9).unwrap());
        clock.advance(YEAR);
        limiter.reset();
        let denied = limiter.try_acquire(1).unwrap_err();
        assert_eq!(
            (denied.reason(), denied.wait(), light.cost()),
            (Reason::Busy, Wait::UntilReleased, 2)
        );
        assert_eq!(limiter.try_acquire(6).unwrap_err().reason(), Reason::NeverFits);
        drop(heavy);
        assert_eq!(limiter.available(), 3);
        limiter.settle(light, 0);
        assert_eq!((limiter.available(), limiter.usage().used), (5, 0));
    });
}

#[test]
fn a_reservation_is_a_permit_too() {
    each(&ANY, Quota::in_flight(5), |limiter, _| {
        let booked = limiter.reserve(2).unwrap();
        assert_eq!(limiter.available(), 3);
        drop(booked);
        assert_eq!(limiter.available(), 5);
    });
}

#[test]
fn a_place_is_not_lost_with_the_waiter_that_it_woke() {
    each(&ANY, Quota::in_flight(1), |limiter, _| {
        let permit = limiter.try_acquire(1).unwrap();
        let waiter = start(limiter.acquire(1));
        drop(permit);
        drop(waiter);
        assert_eq!(limiter.available(), 1);
    });
}

#[test]
fn a_panic_frees_the_place() {
    let places = InFlight::new(1);
    let work = AssertUnwindSafe(|| {
        let _permit = places.try_acquire(1).unwrap();
        panic!("the work failed");
    });
    assert!(catch_unwind(work).is_err() && places.available() == 1);
}

#[test]
fn waiters_get_places_in_order_and_resizing_reaches_them() {
    each(&ANY, Quota::in_flight(3), |limiter, _| {
        let (first, held) = (limiter.try_acquire(2).unwrap(), Mutex::default());
        let mut tasks = [3, 1, 2].map(|cost| hold(Joint::new([(&limiter, cost)]), &held));
        assert!(passed(&mut tasks).is_empty() && limiter.try_acquire(1).is_err());
        drop(first);
        assert_eq!((passed(&mut tasks), limiter.usage().waiters), (vec![0], 2));
        limiter.set_quota(Quota::in_flight(4));
        assert_eq!(passed(&mut tasks), [0, 1]);
        limiter.set_quota(Quota::in_flight(2));
        drop(held.lock().unwrap().remove(0));
        assert_eq!(passed(&mut tasks), [0, 1]);
        held.lock().unwrap().clear();
        assert_eq!(passed(&mut tasks), [0, 1, 2]);
    });
}

#[test]
fn a_waiter_holds_no_place_for_tokens_and_spends_no_tokens_for_a_place() {
    each(&ANY, Quota::in_flight(1), |places, clock| {
        let rate = TokenBucket::with_clock(quota("1/s"), clock.clone()).starting_at(0);
        let held = Mutex::default();
        let mut task = [hold(Joint::new([(&places, 1), (&rate, 1)]), &held)];
        let other = places.try_acquire(1).unwrap();
        clock.advance(secs(5));
        assert_eq!((passed(&mut task), rate.usage().used), (vec![], 0));
        rate.try_acquire(1).expect("slow work elsewhere does not shut the rate");
        drop(other);
        assert!(passed(&mut task).is_empty());

        let other = places.try_acquire(1).unwrap();
        clock.advance(secs(5));
        assert!(passed(&mut task).is_empty());
        assert!(rate.try_acquire(1).is_err(), "it has missed a place once, so its token is kept");
        drop(other);
        assert_eq!((passed(&mut task), places.available(), rate.usage().used), (vec![0], 0, 1));
    });
}

#[test]
fn callers_stuck_behind_slow_work_lock_no_tokens_away() {
    let (clock, held) = (ManualClock::new(), Mutex::default());
    let (host, all) =
        (InFlight::with_clock(1, clock.clone()), TokenBucket::with_clock(quota("2/s"), clock));
    let mut tasks = [(); 9].map(|()| hold(Joint::new([(&host, 1), (&all, 1)]), &held));
    assert_eq!((passed(&mut tasks), all.available()), (vec![0], 1));
}

#[test]
fn a_wait_for_a_place_times_out() {
    each(&ANY, Quota::in_flight(1), |limiter, clock| {
        let permit = limiter.try_acquire(1).unwrap();
        let mut task = start(limiter.acquire_timeout(1, ms(5)));
        clock.advance(ms(5) - NS);
        assert_eq!(task.run(), None);
        clock.advance(NS);
        assert_eq!(task.run(), Some(Err(Reason::TimedOut)));
        drop(permit);
        assert!(!task.is_woken(), "it has left the line");
    });
}

#[test]
fn places_outlast_a_quota_of_another_kind() {
    each(&ANY, Quota::in_flight(2), |limiter, _| {
        let [first, _second] = [1, 1].map(|cost| limiter.try_acquire(cost).unwrap());
        for other in ["5/s", "unlimited"] {
            limiter.set_quota(quota(other));
            drop(limiter.try_acquire(1).unwrap());
        }
        drop(first);
        limiter.set_quota(Quota::in_flight(2));
        assert_eq!(limiter.available(), 1);
    });
}

#[test]
fn a_busy_key_is_never_forgotten_and_an_idle_one_is() {
    let clock = ManualClock::new();
    let hosts =
        KeyedLimiter::<u64>::builder(Quota::in_flight(1)).clock(clock.clone()).max_keys(4).build();
    let permit = hosts.try_acquire(&0, 1).unwrap();
    (1..100).for_each(|key| drop(hosts.try_acquire(&key, 1).unwrap()));
    let keys_after_a_while = || {
        clock.advance(secs(10));
        (0..10).for_each(|_| _ = hosts.key(&999).available());
        hosts.len()
    };
    assert_eq!((keys_after_a_while(), hosts.key(&0).available(), hosts.evicted()), (1, 0, 0));
    drop(permit);
    assert_eq!(keys_after_a_while(), 0);
}

#[test]
fn a_newcomer_at_the_cap_waits_for_work_in_flight_and_for_waiters() {
    let in_flight = KeyedLimiter::<u64>::builder(Quota::in_flight(1)).max_keys(1).build();
    let _permit = in_flight.try_acquire(&1, 1).unwrap();

    let rate = KeyedLimiter::<u64>::builder(quota("1/h")).clock(ManualClock::new());
    let rate = rate.max_keys(1).build();
    let key = rate.key(&1);
    drain(&key);
    let _waiter = start(key.acquire(1));

    for limiter in [&in_flight, &rate] {
        let denied = limiter.try_acquire(&2, 1).unwrap_err();
        assert_eq!((denied.reason(), denied.wait()), (Reason::TooManyKeys, Wait::UntilReleased));
    }
}

#[test]
fn threads_never_pass_the_places_or_miss_a_release() {
    each(&ANY[..1], Quota::in_flight(3), |limiter, _| {
        let (running, most) = (AtomicU64::new(0), AtomicU64::new(0));
        let work = |cost| {
            for _ in 0..2_000 {
                let _permit = limiter.acquire_blocking(cost).unwrap();
                most.fetch_max(running.fetch_add(cost, SeqCst) + cost, SeqCst);
                thread::yield_now();
                running.fetch_sub(cost, SeqCst);
            }
        };
        thread::scope(|scope| {
            [1, 1, 2, 3].into_iter().for_each(|cost| _ = scope.spawn(move || work(cost)))
        });
        assert_eq!((most.load(SeqCst), limiter.available()), (3, 3));
    });
}
