//! Waiting on one limit, and on several.

use std::{sync::Arc, time::Duration};

use proptest::prelude::*;
use rateweir::*;
use tokio::time::Instant;

use crate::{support::*, tasks::*};

const NONE: [usize; 0] = [];

#[test]
fn a_large_request_is_not_overtaken() {
    each(&ALL, quota("10/s"), |limiter, clock| {
        drain(&limiter);
        let due = wait_for(&limiter, 10).unwrap();
        let mut tasks = vec![start(limiter.acquire(10))];
        for tenth in 1..10 {
            clock.set(due * tenth / 10);
            tasks.push(start(limiter.acquire(1)));
            assert!(
                limiter.try_acquire(1).is_err()
                    && limiter.reserve(1).is_err()
                    && limiter.try_acquire_up_to(5).is_err()
            );
            assert_eq!((passed(&mut tasks), limiter.available()), (vec![], 0));
        }
        clock.set(due - NS);
        assert_eq!(passed(&mut tasks), NONE);
        clock.set(due);
        assert_eq!(passed(&mut tasks), [0]);
    });
}

#[test]
fn waiters_pass_in_order_with_three_polls_each_and_late_timers_add_nothing() {
    each(&ALL, quota("1/s"), |limiter, clock| {
        drain(&limiter);
        let mut tasks: Vec<_> = (0..20).map(|_| start(limiter.acquire(1))).collect();
        for done in 1..=20 {
            clock.advance(secs(100));
            assert_eq!(passed(&mut tasks), (0..done).collect::<Vec<_>>());
        }
        assert!(tasks.iter().all(|task| task.polls <= 3));
    });
}

#[test]
fn only_what_no_waiter_needs_can_be_taken_and_a_newcomer_still_queues() {
    each(&COUNTING, quota("10/s"), |limiter, clock| {
        drain(&limiter);
        let first = start(limiter.acquire(4));
        clock.advance(secs(5));
        assert_eq!(limiter.try_acquire(2).unwrap().remaining(), 4);
        let mut tasks =
            [first, start(limiter.acquire(1)), start(Joint::new([(&limiter, 1)]).acquire())];
        assert!(tasks.iter().all(|task| task.outcome.is_none()));
        assert_eq!(start(limiter.acquire(0)).outcome, Some(Ok(())));
        assert_eq!((passed(&mut tasks), limiter.available()), (vec![0, 1, 2], 2));
    });
}

#[test]
fn a_dropped_waiter_is_charged_nothing_and_the_next_moves_up() {
    each(&COUNTING, quota("10/s"), |limiter, _| {
        limiter.try_acquire(7).unwrap();
        let (large, middle, mut small) =
            (start(limiter.acquire(10)), start(limiter.acquire(9)), start(limiter.acquire(2)));
        drop((middle, limiter.acquire(1)));
        assert_eq!((small.run(), small.polls), (None, 1));
        drop(large);
        assert_eq!((small.run(), limiter.available()), (Some(Ok(())), 1));
    });
}

#[test]
fn a_timeout_counts_the_queue_and_fails_at_once() {
    each(
        &[Algorithm::TokenBucket, LEAKY, Algorithm::FixedWindow, Algorithm::SlidingLog],
        quota("1/s"),
        |limiter, clock| {
            drain(&limiter);
            let mut tasks = vec![start(limiter.acquire(1)), start(limiter.acquire(1))];
            assert_eq!(wait_for(&limiter, 1), Some(secs(3)));
            assert_eq!(
                start(limiter.acquire_timeout(1, secs(3) - NS)).outcome,
                Some(Err(Reason::TimedOut))
            );
            tasks.push(start(limiter.acquire_timeout(1, secs(3))));
            tasks.push(start(limiter.acquire_timeout(1, Duration::MAX)));
            for done in 1..=4 {
                clock.advance(secs(1));
                assert_eq!(passed(&mut tasks).len(), done);
            }
        },
    );
}

#[test]
fn waiters_due_exactly_at_their_deadline_all_pass() {
    each(&[Algorithm::FixedWindow], quota("3/s"), |limiter, clock| {
        drain(&limiter);
        let mut tasks: Vec<_> =
            (0..3).map(|_| start(limiter.acquire_timeout(1, secs(1)))).collect();
        clock.advance(secs(1));
        assert_eq!(passed(&mut tasks), [0, 1, 2]);
    });
}

#[test]
fn a_waiter_stuck_behind_another_times_out_on_time() {
    each(&[Algorithm::TokenBucket], quota("10/s"), |limiter, clock| {
        drain(&limiter);
        let (_never_polled, mut second) =
            (start(limiter.acquire(10)), start(limiter.acquire_timeout(1, secs(5))));
        clock.advance(secs(5) - NS);
        assert_eq!(second.run(), None);
        clock.advance(NS);
        assert_eq!(second.run(), Some(Err(Reason::TimedOut)));
    });
}

#[test]
fn control_reaches_those_already_waiting() {
    each(&COUNTING, quota("10/h"), |limiter, clock| {
        let granted = limiter.try_acquire(10).unwrap();
        let mut tasks = [1, 5, 10, 2, 10].map(|cost| start(limiter.acquire(cost)));
        limiter.settle(granted, 9);
        assert_eq!(passed(&mut tasks), [0]);
        limiter.set_quota(quota("15/h"));
        assert_eq!(passed(&mut tasks), [0, 1]);
        limiter.reset();
        assert_eq!(passed(&mut tasks), [0, 1, 2, 3]);

        let (mut hasty, mut small) =
            (start(limiter.acquire_timeout(1, secs(86_400))), start(limiter.acquire(1)));
        limiter.pause(YEAR);
        assert_eq!(hasty.run(), Some(Err(Reason::TimedOut)));
        limiter.set_quota(quota("9/h"));
        assert_eq!(tasks[4].run(), Some(Err(Reason::NeverFits)));
        clock.advance(YEAR - NS);
        assert_eq!(small.run(), None);
        clock.advance(NS);
        assert_eq!(small.run(), Some(Ok(())));
    });
}

#[test]
fn a_new_default_reaches_a_keys_waiters_and_one_queue_holds_up_no_other() {
    let limiter = KeyedLimiter::<u64>::builder(quota("1/h")).clock(ManualClock::new()).build();
    let (one, two) = (limiter.key(&1), limiter.key(&2));
    let mut tasks = [start(one.acquire(1)), start(one.acquire(1)), start(two.acquire(1))];
    assert_eq!(passed(&mut tasks), [0, 2]);
    limiter.set_quota(quota("2/h"));
    assert_eq!(passed(&mut tasks), [0, 1, 2]);
}

#[test]
fn a_waiter_on_a_plan_queues_under_an_unlimited_default() {
    let clock = ManualClock::new();
    let limiter = KeyedLimiter::<u64>::builder(Quota::UNLIMITED).clock(clock.clone()).build();
    limiter.key(&1).pause(secs(1));
    let planned = limiter.key(&1).with_quota(quota("1/h"));
    let mut tasks = [start(planned.acquire(1)), start(planned.acquire(1))];
    clock.advance(secs(1));
    assert_eq!(passed(&mut tasks), [0]);
}

#[test]
fn the_queue_can_be_bounded() {
    let bucket = TokenBucket::with_clock(quota("1/s"), ManualClock::new()).max_waiters(2);
    let per_key =
        KeyedLimiter::<u64>::builder(quota("1/s")).clock(ManualClock::new()).max_waiters(2).build();
    for limiter in [&bucket as &dyn RateLimiter, &per_key.key(&1)] {
        let mut tasks: Vec<_> = (0..4).map(|_| start(limiter.acquire(1))).collect();
        assert_eq!(
            tasks.iter().map(|task| task.outcome).collect::<Vec<_>>(),
            [Some(Ok(())), None, None, Some(Err(Reason::QueueFull))]
        );
        tasks.remove(1);
        assert_eq!(start(limiter.acquire(1)).outcome, None);
    }
}

#[test]
fn a_throttled_user_does_not_hold_up_the_global_limit() {
    let clock = ManualClock::new();
    let users = KeyedLimiter::<u64>::builder(quota("1/min")).clock(clock.clone()).build();
    let global = TokenBucket::with_clock(quota("1/s"), clock.clone());
    let keys = [&0, &1, &2].map(|key| users.key(key));
    let mut tasks =
        [0, 0, 1, 2].map(|user| start(Joint::new([(&global, 1), (&keys[user], 1)]).acquire()));
    keys[1].pause(secs(3600));
    assert_eq!(passed(&mut tasks), [0]);
    clock.advance(secs(1));
    assert_eq!(passed(&mut tasks), [0, 3]);
    clock.advance(secs(59));
    assert_eq!(passed(&mut tasks), [0, 1, 3]);
    assert_eq!(keys[2].available(), 0);
}

#[test]
fn waiters_whose_own_and_shared_keys_cross_do_not_deadlock() {
    let clock = ManualClock::new();
    let users = KeyedLimiter::<u64>::builder(quota("1/s")).clock(clock.clone()).build();
    let global = TokenBucket::with_clock(quota("100/s"), clock.clone());
    let (a, b) = (users.key(&0), users.key(&1));
    drain(&a);
    let mut tasks = [
        start(Joint::new([(&a, 1), (&global, 1)]).acquire()),
        start(Joint::new([(&b, 1), (&a, 1), (&global, 1)]).acquire()),
        start(Joint::new([(&a, 1), (&global, 1)]).acquire()),
    ];
    for done in 1..=3 {
        clock.advance(secs(1));
        assert_eq!(passed(&mut tasks).len(), done);
    }
}

#[test]
fn no_key_of_a_throttled_user_holds_up_the_limits_after_it() {
    let clock = ManualClock::new();
    let [daily, shared, quick] = ["1/day", "100/s", "9/s"]
        .map(|text| KeyedLimiter::<u64>::builder(quota(text)).clock(clock.clone()).build());
    let (all, global) = (shared.key(&0), TokenBucket::with_clock(quota("100/s"), clock.clone()));
    let users = [&0, &1].map(|user| (quick.key(user), daily.key(user)));
    let mut tasks = [0, 0, 0, 1].map(|user| {
        start(
            Joint::new([(&global, 1), (&users[user].0, 1), (&users[user].1, 1), (&all, 1)])
                .acquire(),
        )
    });
    assert_eq!((passed(&mut tasks), global.available(), all.available()), (vec![0, 3], 98, 98));
    assert_eq!(users[0].0.available(), 8, "it has refilled long before the waiters are due");
    clock.advance(secs(86_400));
    assert_eq!(passed(&mut tasks), [0, 1, 3]);
}

#[test]
fn a_late_waiter_on_a_leaky_bucket_is_not_pushed_back() {
    each(&[Algorithm::LeakyBucket { delay_after: 10 }], quota("1000/s"), |limiter, clock| {
        limiter.try_acquire(20).unwrap();
        let mut waiter = start(limiter.acquire(1));
        clock.advance(ms(13));
        assert_eq!(
            (limiter.available(), limiter.try_acquire(4).is_err(), limiter.try_acquire(3).is_ok()),
            (3, true, true)
        );
        assert_eq!(waiter.run(), Some(Ok(())));
    });
}

#[test]
fn a_change_of_plan_wakes_the_keys_waiter() {
    let clock = ManualClock::new();
    let limiter = KeyedLimiter::<u64>::builder(quota("1/h")).clock(clock.clone()).build();
    let key = limiter.key(&1);
    let mut tasks = [start(key.acquire(1)), start(key.acquire(1))];
    limiter.try_acquire_with(&1, 1, quota("1000/s")).unwrap();
    clock.advance(ms(2));
    assert_eq!(passed(&mut tasks), [0, 1]);
}

#[test]
fn a_storm_of_pauses_wakes_only_the_first_waiter() {
    each(&[Algorithm::TokenBucket], quota("1/s"), |limiter, _| {
        drain(&limiter);
        let mut tasks = [
            start(limiter.acquire(1)),
            start(limiter.acquire(1)),
            start(limiter.acquire_timeout(1, secs(10))),
        ];
        for length in 1..=10 {
            limiter.pause(secs(length));
            limiter.set_quota(quota("1/s"));
            passed(&mut tasks);
        }
        assert_eq!((tasks[1].polls, tasks[2].polls), (1, 1));
    });
}

#[test]
fn one_who_leaves_from_behind_wakes_nobody() {
    each(&[Algorithm::TokenBucket], quota("1/s"), |limiter, _| {
        drain(&limiter);
        let first = start(limiter.acquire(1));
        drop(start(limiter.acquire(1)));
        assert!(!first.is_woken());
    });
}

#[test]
fn a_waiter_at_its_deadline_leaves_tokens_only_for_those_ahead() {
    each(&[Algorithm::FixedWindow], quota("3/s"), |limiter, clock| {
        drain(&limiter);
        let _ahead = start(limiter.acquire(2));
        let mut waiter = start(limiter.acquire_timeout(1, secs(1)));
        let _behind = start(limiter.acquire(3));
        clock.advance(secs(1));
        assert_eq!(waiter.run(), Some(Ok(())));
    });
}

#[test]
fn a_refusal_counts_a_long_line_but_not_lower_priorities() {
    let bucket = TokenBucket::with_clock(quota("1/s"), ManualClock::new()).starting_at(0);
    let _low = start(bucket.acquire(1).priority(Priority::Low));
    let _line: Vec<_> = (0..1_100).map(|_| start(bucket.acquire(1))).collect();
    assert_eq!(wait_for(&bucket, 1), Some(secs(1_101)));
}

#[test]
fn usage_leaves_out_the_tokens_that_waiters_need() {
    each(&COUNTING, quota("10/s"), |limiter, clock| {
        drain(&limiter);
        let _not_yet_run = start(limiter.acquire(4));
        clock.advance(secs(5));
        let usage = limiter.usage();
        assert_eq!((usage.waiters, usage.remaining), (1, 6));
    });
}

#[test]
fn a_waiter_whose_cost_no_longer_fits_is_told_wherever_it_stands() {
    each(&COUNTING, quota("10/h"), |limiter, _| {
        drain(&limiter);
        let (_first, mut second) = (start(limiter.acquire(1)), start(limiter.acquire(10)));
        limiter.set_quota(quota("9/h"));
        assert_eq!(second.run(), Some(Err(Reason::NeverFits)));
    });
}

#[test]
fn a_future_and_a_queue_can_be_printed() {
    let bucket = TokenBucket::new(quota("9/s"));
    let future = bucket.acquire_timeout(3, secs(2));
    assert_eq!(format!("{future:?}"), "Acquire { cost: 3, timeout: Some(2s), .. }");
    assert_eq!(format!("{:?}", bucket.queue().unwrap()), "WaitQueue { .. }");
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn overlapping_waiters_all_finish_within_every_limit(
        requests in prop::collection::vec((prop::array::uniform3((0..6usize, 0..=1u64)), 0..300u64, prop::bool::weighted(0.2)), 1..25),
    ) {
        let clock = ManualClock::new();
        let keys = Arc::new(KeyedLimiter::<u64>::builder(quota("3/s")).algorithm(Algorithm::SlidingLog).clock(clock.clone()).max_keys(9).build());
        let mut limits: Vec<Limiter> = (0..4).map(|key| Arc::new(keys.owned_key(key)) as Limiter).collect();
        limits.extend([Algorithm::TokenBucket, Algorithm::SlidingWindow].map(|algorithm| direct(algorithm, quota("3/s"), clock.clone())));
        let grants = std::sync::Mutex::new(Vec::new());
        let mut tasks = Vec::new();
        for (parts, gap, cancels) in requests {
            let (limits, grants, clock) = (&limits, &grants, &clock);
            tasks.push(start(async move {
                Joint::new(parts.map(|(limit, cost)| (&*limits[limit], cost))).acquire().await?;
                grants.lock().unwrap().push((clock.now_nanos(), parts));
                Ok(())
            }));
            if cancels {
                tasks.remove(tasks.len() / 2);
            }
            clock.advance(ms(gap));
            passed(&mut tasks);
        }
        for _ in 0..tasks.len() * 3 {
            clock.advance(secs(1));
            passed(&mut tasks);
        }
        prop_assert_eq!(passed(&mut tasks).len(), tasks.len());
        clock.advance(secs(2));
        prop_assert!(limits.iter().all(|limit| limit.available() == 3), "a place was left behind");

        let time = ManualClock::new();
        let mut algorithms = vec![Algorithm::SlidingLog; 4];
        algorithms.extend([Algorithm::TokenBucket, Algorithm::SlidingWindow]);
        let referees: Vec<_> = algorithms.iter().map(|&it| direct(it, quota("3/s"), time.clone())).collect();
        for &(granted_at, parts) in grants.lock().unwrap().iter() {
            time.set(Duration::from_nanos(granted_at));
            prop_assert!(parts.iter().all(|&(limit, cost)| referees[limit].try_acquire(cost).is_ok()));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn tokio_time_needs_no_real_sleep() {
    let (bucket, start) =
        (Arc::new(TokenBucket::with_clock(quota("1/h"), TokioClock::new())), Instant::now());
    let wait = |bucket: Arc<TokenBucket<_>>| async move {
        bucket.acquire(1).await.map(|_| start.elapsed())
    };
    let tasks: Vec<_> = (0..5).map(|_| tokio::spawn(wait(bucket.clone()))).collect();
    for (hours, task) in tasks.into_iter().enumerate() {
        assert_eq!(task.await.unwrap(), Ok(secs(3600) * hours as u32));
    }
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_stands_still_admits_no_waiter() {
    struct Frozen;

    impl Clock for Frozen {
        fn now_nanos(&self) -> u64 {
            0
        }
    }

    let bucket = TokenBucket::with_clock(quota("1/s"), Frozen).starting_at(0);
    assert!(tokio::time::timeout(secs(100), bucket.acquire(1)).await.is_err());
}
