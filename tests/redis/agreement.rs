//! The script and the Rust rules, driven at the same times.

use std::{
    cell::Cell,
    sync::Arc,
    task::{Context, Wake, Waker},
    time::Duration,
};

use proptest::{prelude::*, test_runner::TestRunner};
use rateweir::*;
use tokio::{sync::Notify, task::unconstrained};

use crate::{
    meddler::{START, store_on},
    support::{redis_server::Server, *},
};

const MICRO: Duration = Duration::from_micros(1);

/// The same key in memory and on Redis.
struct Twins {
    clock: ManualClock,
    memory: KeyedLimiter<u8>,
    redis: RedisLimiter,
}

impl Twins {
    fn new(
        store: &RedisStore,
        clock: &ManualClock,
        name: &str,
        algorithm: Algorithm,
        quota: Quota,
    ) -> Self {
        let memory = KeyedLimiter::builder(quota).algorithm(algorithm).clock(clock.clone()).build();
        Self {
            clock: clock.clone(),
            memory,
            redis: RedisLimiter::with_algorithm(store, name, quota, algorithm).unwrap(),
        }
    }

    /// Both give the same verdict and count, and Redis rounds times up to its microsecond.
    async fn ask(
        &self,
        quota: Quota,
        cost: u64,
        peeks: bool,
    ) -> Result<[Granted; 2], Option<Duration>> {
        let (memory, redis) =
            (self.memory.key(&0).with_quota(quota), self.redis.key("k").with_quota(quota));
        let close = |exact: Duration, rounded: Duration| {
            exact > YEAR * 100 || (exact..=exact + MICRO).contains(&rounded)
        };
        match if peeks {
            (memory.peek(cost), redis.peek(cost).await)
        } else {
            (memory.try_acquire(cost), redis.try_acquire(cost).await)
        } {
            (Ok(memory), Ok(redis))
                if (memory.cost(), memory.remaining()) == (redis.cost(), redis.remaining())
                    && close(memory.reset_after(), redis.reset_after()) =>
            {
                Ok([memory, redis])
            }
            (Err(memory), Err(RedisLimitError::Denied(redis)))
                if memory
                    .retry_after()
                    .zip(redis.retry_after())
                    .map_or(memory == redis, |(memory, redis)| close(memory, redis)) =>
            {
                Err(redis.retry_after())
            }
            differing => {
                panic!("{cost} under {quota} at {}: {differing:?}", self.clock.now_nanos())
            }
        }
    }

    /// Puts a waiter for `cost`, which must not pass now, in both lines. They stay until dropped.
    async fn line_up(&self, cost: u64) -> impl Sized {
        struct Replied(Notify);

        impl Wake for Replied {
            fn wake(self: Arc<Self>) {
                self.0.notify_one();
            }
        }

        let mut memory = Box::pin(async move { self.memory.key(&0).acquire(cost).await });
        let mut redis =
            Box::pin(unconstrained(self.redis.key("k").acquire_timeout(cost, Duration::MAX)));
        assert!(memory.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        let replied = Arc::new(Replied(Notify::new()));
        let waker = Waker::from(Arc::clone(&replied));
        // It asks once as a newcomer, and once more at the front of the line.
        for _ in 0..2 {
            assert!(redis.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
            replied.0.notified().await;
        }
        (memory, redis)
    }

    fn advance(&self, by: Duration) {
        self.clock.advance(Duration::from_micros(by.as_micros() as u64));
    }
}

#[derive(Clone, Debug)]
enum Step {
    /// Thousandths of the period.
    Wait(u32),
    /// Thousandths of the capacity; whether under the second quota; whether only to peek.
    Ask(u64, bool, bool),
    /// Asks, and if refused comes back one microsecond early and then on time.
    Insist(u64),
    /// Which grant, and the actual cost in quarters of it.
    Settle(prop::sample::Index, u64),
    Reset,
}

fn any_quota() -> impl Strategy<Value = Quota> {
    let named = [
        "1/year",
        "1_000_000_000/s",
        "999_983/day",
        "3/s burst 10",
        "12.5/s",
        "7/min burst 2",
        "700_000_000/s burst 65536",
        "1000000000000000/year",
    ];
    let random = (0..=12u32, 0..=13u32)
        .prop_flat_map(|(count, period)| (1..=10u64.pow(count), 1..=10u64.pow(period)));
    prop_oneof![
        prop::sample::select(named.map(quota).to_vec()),
        random
            .prop_map(|(count, micros)| Quota::new(count, Duration::from_micros(micros)).unwrap()),
    ]
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => prop_oneof![0..30u32, 0..1500u32].prop_map(Step::Wait),
        16 => (prop_oneof![0..300u64, 0..1100u64], prop::bool::weighted(0.15), prop::bool::weighted(0.2)).prop_map(|(share, other, peeks)| Step::Ask(share, other, peeks)),
        4 => (0..1000u64).prop_map(Step::Insist),
        6 => (any::<prop::sample::Index>(), prop_oneof![0..6u64, 0..60u64]).prop_map(|(which, quarters)| Step::Settle(which, quarters)),
        1 => Just(Step::Reset),
    ]
}

async fn run(twins: Twins, algorithm: Algorithm, quotas: [Quota; 2], steps: Vec<Step>) {
    let cost = |quota: Quota, share: u64| {
        (if WINDOWS.contains(&algorithm) { quota.count() } else { quota.burst() } * share)
            .div_ceil(1000)
    };
    let mut grants = Vec::new();
    for step in steps {
        match step {
            Step::Wait(thousandths) => twins.advance(quotas[0].period() * thousandths / 1000),
            Step::Ask(share, other, peeks) => {
                let quota = quotas[usize::from(other)];
                grants.extend(
                    twins
                        .ask(quota, cost(quota, share), peeks)
                        .await
                        .map(|granted| (quota, granted)),
                );
            }
            Step::Insist(share) => {
                let ask = || twins.ask(quotas[0], cost(quotas[0], share), false);
                if let Some(wait) = ask().await.err().flatten().filter(|&wait| wait < YEAR) {
                    twins.advance(wait - MICRO);
                    assert!(ask().await.is_err());
                    twins.advance(MICRO);
                    assert!(ask().await.is_ok());
                }
            }
            Step::Settle(which, quarters) if !grants.is_empty() => {
                let (quota, [memory, redis]) = grants.remove(which.index(grants.len()));
                // The script's debt saturates at 2^52 tokens, sooner than the Rust's.
                let actual = (memory.cost() * quarters / 4).min(memory.cost() + (1 << 46));
                twins.memory.key(&0).with_quota(quota).settle(memory, actual);
                twins.redis.key("k").with_quota(quota).settle(redis, actual).await.unwrap();
            }
            Step::Settle(..) => {}
            Step::Reset => {
                twins.memory.reset(&0);
                twins.redis.reset("k").await.unwrap();
            }
        }
    }
}

#[test]
fn the_script_agrees_with_the_rust() {
    let (server, runtime, clock) =
        (Server::running(), tokio::runtime::Runtime::new().unwrap(), ManualClock::new());
    let (store, case) = (runtime.block_on(store_on(&server, &clock, 1)), Cell::new(0));
    let algorithm = prop_oneof![5 => prop::sample::select(&CORE[..]), 1 => Just(Algorithm::LeakyBucket { delay_after: 2 })];
    let quotas = (any_quota(), prop::option::of(any_quota()), 1..20u64).prop_map(
        |(first, second, tenths)| {
            [
                first,
                second.unwrap_or(
                    Quota::new(
                        (first.count() * tenths / 10).clamp(1, 10u64.pow(15)),
                        first.period(),
                    )
                    .unwrap(),
                ),
            ]
        },
    );
    let cases = (algorithm, quotas, 0..1u64 << 40, prop::collection::vec(any_step(), 1..40));
    let outcome = TestRunner::new(seeded(400)).run(&cases, |(algorithm, quotas, phase, steps)| {
        clock.set(START + Duration::from_micros(phase));
        let twins = Twins::new(
            &store,
            &clock,
            &case.replace(case.get() + 1).to_string(),
            algorithm,
            quotas[0],
        );
        runtime.block_on(run(twins, algorithm, quotas, steps));
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn newcomers_leave_the_same_tokens_for_a_waiter() {
    let (server, runtime, clock) =
        (Server::running(), tokio::runtime::Runtime::new().unwrap(), ManualClock::new());
    let (store, case) = (runtime.block_on(store_on(&server, &clock, 1)), Cell::new(0));
    let algorithm = prop_oneof![
        2 => prop::sample::select(&CORE[..]),
        1 => (1..20u64).prop_map(|delay_after| Algorithm::LeakyBucket { delay_after })
    ];
    let asks = prop::collection::vec((0..400u64, 0..22u64, any::<[bool; 2]>()), 1..12);
    let cases = (algorithm, 1..=20u64, asks);
    let outcome = TestRunner::new(seeded(200)).run(&cases, |(algorithm, wanted, asks)| {
        clock.set(START);
        let (name, quota) = (case.replace(case.get() + 1).to_string(), quota("20/s"));
        let twins = Twins::new(&store, &clock, &name, algorithm, quota);
        runtime.block_on(async {
            twins.ask(quota, 20, false).await.unwrap();
            let waiters = twins.line_up(wanted).await;
            for (gap, cost, [peeks, refunds]) in asks {
                twins.advance(ms(gap));
                if let (Ok([memory, redis]), true) = (twins.ask(quota, cost, peeks).await, refunds)
                {
                    twins.memory.key(&0).settle(memory, 0);
                    twins.redis.key("k").settle(redis, 0).await.unwrap();
                }
            }
            drop(waiters);
            twins.ask(quota, 0, true).await.unwrap();
        });
        Ok(())
    });
    outcome.unwrap();
}

#[tokio::test]
async fn nothing_drifts_over_thousands_of_calls() {
    let (server, clock) = (Server::running(), ManualClock::new());
    let store = store_on(&server, &clock, 1).await;
    clock.set(START);
    let awkward = quota("999_983/day");
    let twins = Twins::new(&store, &clock, "bucket", Algorithm::TokenBucket, awkward);
    twins.ask(awkward, 999_983, false).await.unwrap();
    let mut admitted = 0;
    for _ in 0..2_000 {
        twins.advance(Duration::from_micros(43_200_000));
        admitted +=
            twins.ask(awkward, twins.memory.key(&0).available(), false).await.unwrap()[1].cost();
    }
    assert_eq!(admitted, 999_983);
}

#[tokio::test]
async fn a_crowded_log_merges_the_same_way() {
    let (server, clock) = (Server::running(), ManualClock::new());
    let (store, quota) = (store_on(&server, &clock, 1).await, quota("4_500/s"));
    clock.set(START);
    let twins = Twins::new(&store, &clock, "log", Algorithm::SlidingLog, quota);
    for _ in 0..5_500 {
        twins.advance(Duration::from_micros(190));
        twins.ask(quota, 1, false).await.ok();
    }
    // Each of these repacks the whole log, so the script stops early and the client sends the rest again.
    let (calls, shorter) = (
        server.statistic("cmdstat_evalsha:calls"),
        twins.redis.key("k").with_quota(Quota::new(9_000, ms(500)).unwrap()),
    );
    let peeks = futures_util::future::join_all((1..=5).map(|cost| shorter.peek(cost))).await;
    assert!(
        peeks
            .iter()
            .flatten()
            .map(Granted::remaining)
            .eq((1..=5).map(|cost| 4_500 + twins.memory.key(&0).available() - cost))
    );
    assert_eq!(server.statistic("cmdstat_evalsha:calls") - calls, 5.0);
    for cost in (1..4_500).step_by(37) {
        twins.ask(quota, cost, true).await.ok();
    }
}

#[tokio::test]
async fn requests_in_one_batch_see_each_other() {
    let (server, clock) = (Server::running(), ManualClock::new());
    let (store, quotas) = (store_on(&server, &clock, 1).await, [quota("20/s"), quota("30/2s")]);
    clock.set(START);
    for (index, algorithm) in CORE.into_iter().enumerate() {
        let twins = Twins::new(&store, &clock, &index.to_string(), algorithm, quotas[0]);
        twins.ask(quotas[0], 0, true).await.unwrap();
        for round in 0..20 {
            twins.advance(ms(330));
            let ask = |at: u64| {
                twins.ask(
                    quotas[usize::from(at == round)],
                    [2, 2, 2, 9, 1, 1][at as usize % 6],
                    at % 5 == 4,
                )
            };
            futures_util::future::join_all((0..12).map(ask)).await;
        }
    }
}

#[tokio::test]
async fn a_run_of_equal_requests_stops_at_a_waiters_tokens() {
    let (server, clock) = (Server::running(), ManualClock::new());
    let (store, quota) = (store_on(&server, &clock, 1).await, quota("20/s"));
    clock.set(START);
    let twins = Twins::new(&store, &clock, "bucket", Algorithm::TokenBucket, quota);
    twins.ask(quota, 20, false).await.unwrap();
    let _waiters = twins.line_up(15).await;
    twins.advance(secs(1));
    let run = futures_util::future::join_all((0..12).map(|_| twins.ask(quota, 1, false))).await;
    assert_eq!(run.iter().flatten().count(), 5);
}

#[tokio::test]
async fn a_clock_that_steps_back_creates_nothing() {
    let (server, clock) = (Server::running(), ManualClock::new());
    let (store, quota) = (store_on(&server, &clock, 1).await, quota("5/s"));
    for (index, algorithm) in CORE.into_iter().enumerate() {
        clock.set(START);
        let twins = Twins::new(&store, &clock, &index.to_string(), algorithm, quota);
        twins.ask(quota, 5, false).await.unwrap();
        clock.set(START - secs(100));
        assert!(twins.ask(quota, 1, false).await.unwrap_err() > Some(secs(100)));
    }
}
