//! Who goes first, under arrivals that never stop.

use std::{sync::Arc, time::Duration};

use proptest::prelude::*;
use rateweir::*;
use tokio::time::{sleep, timeout};

use crate::{support::*, tasks::*};

fn paused_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

/// Keeps asking for one token of each limit, and holds each grant for a while.
fn keep_busy(limits: Vec<Limiter>) {
    tokio::spawn(async move {
        let joint = JointList::new(limits.into_iter().map(|limit| (limit, 1)));
        loop {
            let _grants = joint.acquire().await.unwrap();
            sleep(ms(29)).await;
        }
    });
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_joint_of_busy_limits_never_starves(
        algorithms in prop::array::uniform2(prop::sample::select(&ALL[..])),
        crowd in prop::collection::vec(prop::collection::btree_set(0..5usize, 1..3), 2..14),
        wanted in Just(vec![0, 1, 2, 3, 4]).prop_shuffle(),
        (size, cost) in (2..=5usize, 1..=2u64),
    ) {
        paused_runtime().block_on(async {
            let clock = TokioClock::new();
            let keys = KeyedLimiter::<u8>::builder(quota("10/s burst 2")).algorithm(algorithms[0]);
            let keys = Arc::new(keys.clock(clock).build());
            let limits: [Limiter; 5] = [
                Arc::new(keys.owned_key(0)),
                Arc::new(keys.owned_key(1)),
                direct(algorithms[1], quota("7/s burst 3"), clock),
                Arc::new(InFlight::with_clock(2, clock)),
                keyed(Algorithm::TokenBucket, Quota::in_flight(3), clock),
            ];
            for set in &crowd {
                keep_busy(set.iter().map(|&index| limits[index].clone()).collect());
            }
            let joint = JointList::new(wanted[..size].iter().map(|&index| (&limits[index], cost)));
            for _ in 0..3 {
                sleep(ms(1_234)).await;
                assert!(timeout(secs(20), joint.acquire()).await.is_ok());
            }
        });
    }
}

#[test]
fn a_joint_that_waits_a_day_holds_up_nobody_on_its_other_limit() {
    each(&ALL, quota("10/s"), |quick, clock| {
        let daily = TokenBucket::with_clock(quota("1/day"), clock.clone()).starting_at(0);
        let mut joint = [start(Joint::new([(&quick, 1), (&daily, 1)]).acquire())];
        assert_eq!(start(quick.acquire(1)).outcome, Some(Ok(())));
        clock.advance(secs(86_400));
        assert_eq!(passed(&mut joint), [0]);
    });
}

#[test]
fn a_later_caller_goes_first_only_if_that_delays_nobody() {
    each(&[Algorithm::TokenBucket], quota("10/s"), |shared, clock| {
        let slow = TokenBucket::with_clock(quota("1/2s"), clock.clone()).starting_at(0);
        let mut joint = [start(Joint::new([(&shared, 8), (&slow, 1)]).acquire())];
        let mut taken = 0;
        for _ in 0..20 {
            taken += drain(&shared);
            clock.advance(ms(100));
        }
        // It starts with 10, refills 20, and must have 8 left.
        assert_eq!((passed(&mut joint), taken), (vec![0], 22));
    });
}

/// How many of a crowd under a limit for each client and a global one are let in or held, and how
/// many of those are served.
fn held_and_served(algorithm: Algorithm, quotas: [&str; 2], clients: &[usize]) -> (usize, usize) {
    let clock = ManualClock::new();
    let builder = KeyedLimiter::<usize>::builder(quota(quotas[0])).algorithm(algorithm);
    let per_client = builder.clock(clock.clone()).build();
    let global = direct(algorithm, quota(quotas[1]), clock.clone());
    let keys: Vec<_> = clients.iter().map(|client| per_client.key(client)).collect();
    let ask = |key| start(Joint::new([(key, 1), (&global, 1)]).acquire_timeout(secs(5)));
    let mut tasks: Vec<_> = keys.iter().map(|key| ask(key as &dyn RateLimiter)).collect();
    tasks.retain(|task| task.outcome != Some(Err(Reason::TimedOut)));
    for _ in 0..500 {
        clock.advance(ms(10));
        passed(&mut tasks);
    }
    (tasks.len(), passed(&mut tasks).len())
}

#[test]
fn what_cannot_be_served_in_time_is_refused_at_once() {
    let in_runs = |count: usize, each: usize| (0..count).map(|it| it / each).collect::<Vec<_>>();
    let in_turn = |count: usize, clients| (0..count).map(|it| it % clients).collect::<Vec<_>>();
    let scattered = |count: usize| (0..count).map(|it| it * it / 7 % 23).collect::<Vec<_>>();
    for algorithm in [Algorithm::TokenBucket, Algorithm::FixedWindow, Algorithm::SlidingLog] {
        for (quotas, clients, most) in [
            (["10/s", "50/s"], in_turn(1_500, 50), 300),
            (["10/s", "50/s"], in_runs(1_500, 30), 300),
            (["10/s", "50/s"], in_runs(1_500, 60), 300),
            (["10/s", "50/s"], in_runs(1_500, 100), 300),
            (["10/s", "50/s"], scattered(1_500), 300),
            (["1/s", "2/s"], in_runs(24, 6), 12),
        ] {
            let outcome = held_and_served(algorithm, quotas, &clients);
            assert_eq!(outcome, (most, most), "{algorithm:?}, {quotas:?}, {:?}", clients.last());
        }
    }
}

#[test]
fn leaky_buckets_keep_no_turn_empty_for_a_senior_who_comes_much_later() {
    let leaky = Algorithm::LeakyBucket { delay_after: 0 };
    for each_sends in [10, 60] {
        let clients: Vec<_> = (0..600).map(|it| it / each_sends).collect();
        let (held, served) = held_and_served(leaky, ["10/s", "50/s"], &clients);
        // One passes at once, and then one each 20 ms for five seconds. One more may be held for the
        // 25 ms that a leaky bucket allows a late timer.
        assert!(served == 251 && held <= 252, "{each_sends}: {held} held, {served} served");
    }
}

#[test]
fn a_timeout_allows_for_the_line_and_for_a_senior_who_comes_as_it_ends() {
    for (timeout, at_once) in [(699, Some(Err(Reason::TimedOut))), (700, None)] {
        let clock = ManualClock::new();
        let empty = |text| TokenBucket::with_clock(quota(text), clock.clone()).starting_at(0);
        let (shared, own) = (empty("10/s burst 1"), empty("1/600ms"));
        let _senior = start(Joint::new([(&own, 1), (&shared, 1)]).acquire());
        let _line: Vec<_> = (0..5).map(|_| start(shared.acquire(1))).collect();
        assert_eq!(start(shared.acquire_timeout(1, ms(timeout))).outcome, at_once);
    }
}

#[test]
fn a_crowd_that_times_out_behind_a_blocked_waiter_is_told_in_linear_time() {
    let clock = ManualClock::new();
    let bucket = TokenBucket::with_clock(quota("1/s burst 40_000"), clock.clone());
    let first = bucket.try_acquire(40_000).unwrap();
    let _never_polled = start(bucket.acquire(20_000));
    bucket.settle(first, 0);
    let mut crowd: Vec<_> =
        (1..=20_000).map(|it| start(bucket.acquire_timeout(1, ms(it)))).collect();
    for task in &mut crowd {
        clock.advance(ms(1));
        assert_eq!((task.run(), task.polls), (Some(Ok(())), 2));
    }
}

#[test]
fn higher_priority_goes_first_and_each_level_keeps_its_order() {
    use Priority::{High, Low, Normal};
    each(&ALL, quota("1/s"), |limiter, clock| {
        drain(&limiter);
        let other = TokenBucket::with_clock(quota("9/s"), clock.clone());
        let mut tasks: Vec<_> =
            [Low, Normal, High].map(|it| start(limiter.acquire(1).priority(it))).into();
        let joint = Joint::new([(&other, 1), (&limiter, 1)]);
        tasks.extend([Low, Normal, High].map(|it| start(joint.priority(it).acquire())));
        let mut order = Vec::new();
        for _ in 0..6 {
            clock.advance(secs(100));
            let newly: Vec<_> =
                passed(&mut tasks).into_iter().filter(|it| !order.contains(it)).collect();
            order.extend(newly);
        }
        assert_eq!(order, [2, 5, 1, 4, 0, 3]);
    });
}

#[test]
fn a_full_queue_never_says_to_retry_at_once() {
    let clock = ManualClock::new();
    let bucket =
        TokenBucket::with_clock(quota("10/s"), clock.clone()).starting_at(0).max_waiters(1);
    let _not_yet_run = start(bucket.acquire(1));
    clock.advance(secs(9));
    let denied = bucket.acquire_blocking(1).unwrap_err();
    assert_eq!(denied.reason(), Reason::QueueFull);
    assert!(denied.retry_after() > Some(Duration::ZERO));
}

#[tokio::test]
async fn a_loop_that_always_finds_tokens_lets_a_timeout_fire() {
    let bucket = TokenBucket::new(Quota::UNLIMITED);
    let alone = async {
        for _ in 0..u32::MAX {
            bucket.acquire(1).await.unwrap();
        }
    };
    let joined = async {
        for _ in 0..u32::MAX {
            Joint::new([(&bucket, 1)]).acquire().await.unwrap();
        }
    };
    assert!(timeout(ms(5), alone).await.is_err() && timeout(ms(5), joined).await.is_err());
}

#[test]
fn a_window_that_reopens_before_a_joint_is_due_keeps_nothing_back() {
    each(&[Algorithm::FixedWindow], quota("1/day"), |daily, clock| {
        clock.set(secs(80_000));
        let slow = TokenBucket::with_clock(quota("1/3h"), clock.clone()).starting_at(0);
        let mut joint = [start(Joint::new([(&daily, 1), (&slow, 1)]).acquire())];
        daily.try_acquire(1).unwrap();
        clock.advance(secs(3 * 3_600));
        assert_eq!(passed(&mut joint), [0]);
    });
}

#[test]
fn a_waiter_on_a_new_plan_is_not_held_behind_one_on_the_old() {
    let clock = ManualClock::new();
    let keys = KeyedLimiter::<u8>::builder(quota("1/day")).clock(clock.clone()).build();
    let (old, new) = (keys.key(&1), keys.key(&1).with_quota(quota("100/s burst 2")));
    old.try_acquire(1).unwrap();
    let (_not_yet_run, mut waiter) = (start(old.acquire(1)), start(new.acquire(1)));
    clock.advance(ms(200));
    assert_eq!(waiter.run(), Some(Ok(())));
}

#[test]
fn a_wait_ends_with_the_temporary_quota_that_caused_it() {
    for text in ["1/day", "0/s"] {
        each(&COUNTING, quota("100/s"), |limiter, clock| {
            limiter.set_quota_for(quota(text), secs(10));
            drain(&limiter);
            let mut task = [start(limiter.acquire(1))];
            assert_eq!(wait_for(&limiter, 1), Some(secs(10)));
            clock.advance(secs(10));
            assert_eq!(passed(&mut task), [0]);
        });
    }
}
