//! Changes of quota, late refunds, extras and a clock that is set back, as a user meets them.

use std::time::Duration;

use rateweir::{
    engine::{Holder, Operation, Take},
    *,
};

use crate::{
    denied, limiter,
    meddler::{START, store_on},
    store,
    support::{redis_server::Server, *},
    twins::{apply_on, limit_name},
};

/// The tests step Redis's clock, so they remember no refusal.
pub async fn stepped() -> (Server, ManualClock, RedisStore) {
    let (server, clock) = (Server::running(), ManualClock::new());
    clock.set(START);
    let store = store_on(&server, &clock, 1).await.remember_refusals(false);
    (server, clock, store)
}

fn with(store: &RedisStore, name: &str, text: &str, algorithm: Algorithm) -> RedisLimiter {
    RedisLimiter::with_algorithm(store, name, quota(text), algorithm).unwrap()
}

async fn wait_for_one(key: RedisKey<'_>) -> Duration {
    let outcome = key.try_acquire(1).await;
    if outcome.is_ok() { Duration::ZERO } else { denied(outcome).retry_after().unwrap() }
}

#[tokio::test]
async fn a_customer_who_upgrades_is_not_locked_out() {
    let (_server, clock, store) = stepped().await;
    let longest = [ms(10), ms(10), secs(1), ms(1_010), secs(1)];
    for (algorithm, longest) in COUNTING.into_iter().zip(longest) {
        let (plans, paid) = (with(&store, "n", "1000/day", algorithm), quota("100/s"));
        for key in ["named", "own", "default", "later"] {
            plans.try_acquire(key, 1_000).await.unwrap();
        }
        plans.key("own").set_quota(paid).await.unwrap();
        assert!(wait_for_one(plans.key("own")).await <= longest);
        assert!(wait_for_one(plans.key("named").with_quota(paid)).await <= longest);
        plans.set_quota(paid).unwrap();
        let wait = wait_for_one(plans.key("default")).await;
        assert!(wait > Duration::ZERO && wait <= longest, "{algorithm:?}: {wait:?}");
        clock.advance(secs(2));
        assert_eq!(plans.key("later").available().await.unwrap(), 100, "{algorithm:?}");
    }
}

#[tokio::test]
async fn a_smaller_quota_and_back_frees_nothing() {
    let (_server, _, store) = stepped().await;
    for algorithm in COUNTING {
        let plans = with(&store, "n", "1000/day", algorithm);
        plans.try_acquire("k", 900).await.unwrap();
        denied(plans.try_acquire_with("k", 1, quota("100/day")).await);
        assert_eq!(plans.key("k").available().await.unwrap(), 100, "{algorithm:?}");
    }
}

#[tokio::test]
async fn two_versions_that_alternate_quotas_mint_nothing() {
    let (_server, clock, store) = stepped().await;
    for algorithm in COUNTING {
        let versions = ["100/day", "10/day"].map(|text| with(&store, "n", text, algorithm));
        let mut admitted = 0;
        for call in 0..400 {
            clock.advance(ms(1));
            admitted += u64::from(versions[call % 2].try_acquire("k", 1).await.is_ok());
        }
        assert_eq!(admitted, 100, "{algorithm:?}");
    }
}

#[tokio::test]
async fn a_late_refund_gives_nothing_and_a_prompt_one_gives_all() {
    let (_server, clock, store) = stepped().await;
    for algorithm in COUNTING {
        let per_key = with(&store, "n", "10/s", algorithm);
        let key = per_key.key("k");
        let old = key.try_acquire(10).await.unwrap();
        clock.advance(secs(5));
        let new = key.try_acquire(10).await.unwrap();
        key.settle(old, 0).await.unwrap();
        assert_eq!(key.available().await.unwrap(), 0, "{algorithm:?}");
        key.settle(new, 3).await.unwrap();
        assert_eq!(key.available().await.unwrap(), 7, "{algorithm:?}");
    }
}

#[tokio::test]
async fn windows_lie_on_utc_boundaries() {
    let (_server, clock, store) = stepped().await;
    clock.advance(secs(23 * 3600 + 15));
    for (text, left) in [("5/min", 45), ("5/day", 3_585)] {
        let granted = with(&store, text, text, Algorithm::FixedWindow).try_acquire("k", 1).await;
        assert_eq!(granted.unwrap().reset_after(), secs(left));
    }
}

#[tokio::test]
async fn shares_together_admit_no_more_than_the_whole() {
    let (_server, _, up) = stepped().await;
    let down = Server::absent();
    for algorithm in COUNTING {
        let mut admitted = [0, 0];
        for node in 0..7 {
            let local = store(&down).on_outage(OnOutage::Local { nodes: 7 });
            let whole = quota("100/year");
            let in_outage = RedisLimiter::with_algorithm(&local, "n", whole, algorithm);
            let share = quota("100/s").split(7).unwrap();
            let on_redis = RedisLimiter::with_algorithm(&up, &node.to_string(), share, algorithm);
            for (total, limiter) in admitted.iter_mut().zip([in_outage, on_redis]) {
                *total += limiter.unwrap().key("k").try_acquire_up_to(100).await.unwrap().cost();
            }
        }
        assert_eq!(admitted, [98, 98], "{algorithm:?}");
    }
}

#[tokio::test]
async fn a_clock_that_is_set_back_costs_one_refill_at_most() {
    let (_server, clock, store) = stepped().await;
    for algorithm in CORE {
        let per_key = with(&store, "n", "5/s", algorithm);
        clock.set(START);
        per_key.try_acquire("k", 5).await.unwrap();
        clock.set(START - secs(3_600));
        let wait = wait_for_one(per_key.key("k")).await;
        assert!((ms(200)..=ms(1_001)).contains(&wait), "{algorithm:?}: {wait:?}");
        // Only the refusal has come in between, so it must have written the step.
        clock.advance(wait);
        per_key.try_acquire("k", 1).await.unwrap();
    }
}

#[tokio::test]
async fn a_clock_that_is_set_back_lengthens_no_pause_lockout_own_quota_or_permit() {
    let (_server, clock, store) = stepped().await;
    let lockout = Lockout::new(secs(60), secs(60));
    let rates = RedisLimiter::builder(&store, "n", quota("1/s")).lockout(lockout).build().unwrap();
    rates.key("paused").pause(secs(60)).await.unwrap();
    rates.try_acquire("locked out", 1).await.unwrap();
    denied(rates.try_acquire("locked out", 1).await);
    rates.key("own quota").set_quota_for(quota("0/s"), secs(60)).await.unwrap();
    let spent = ServerCount { remaining: 0, reset_after: Some(secs(60)), in_flight: 0 };
    rates.key("synced").sync(spent).await.unwrap();
    // A permit that nobody renews, as that of a process which has died.
    let (places, mut take) = (limit_name("places", Algorithm::TokenBucket), Take::exactly(1));
    take.holder = Some(Holder { number: 1, lasts: secs(60) });
    let take_place = || apply_on(&store, &places, Quota::in_flight(1), Operation::Take(take));
    take_place().await.unwrap();

    let (plain, keys) =
        (limiter(&store, "n", "1/s"), ["paused", "locked out", "own quota", "synced"]);
    clock.set(START - secs(3_600));
    for left in [60, 30] {
        for key in keys {
            assert_eq!(wait_for_one(plain.key(key)).await, secs(left), "{key}");
        }
        denied(take_place().await);
        clock.advance(secs(30));
    }
    for key in keys {
        assert_eq!(wait_for_one(plain.key(key)).await, secs(0), "{key}");
    }
    take_place().await.unwrap();
}

#[tokio::test]
async fn a_lockout_doubles_on_every_node_and_is_forgiven() {
    let (_server, clock, store) = stepped().await;
    let lockout = Lockout::new(secs(60), secs(200));
    let node =
        || RedisLimiter::builder(&store, "n", quota("1/s")).lockout(lockout).build().unwrap();
    let (nodes, without) = ([node(), node()], limiter(&store, "n", "1/s"));
    for (breach, (blocked, quiet)) in
        [(60, 0), (120, 0), (200, 200), (60, 0)].into_iter().enumerate()
    {
        nodes[0].try_acquire("k", 1).await.unwrap();
        let refusal = denied(nodes[breach % 2].try_acquire("k", 1).await);
        assert_eq!(
            (refusal.reason(), refusal.retry_after()),
            (Reason::LockedOut, Some(secs(blocked)))
        );
        clock.advance(secs(blocked - 1));
        assert_eq!(wait_for_one(without.key("k")).await, secs(1));
        clock.advance(secs(1 + quiet));
    }
}

#[tokio::test]
async fn a_pause_and_an_own_quota_reach_other_nodes_and_lapse() {
    let (server, clock, store) = stepped().await;
    let [here, there] = [store, store_on(&server, &clock, 1).await.remember_refusals(false)]
        .map(|it| limiter(&it, "n", "10/h"));
    there.try_acquire("k", 1).await.unwrap();
    here.key("k").set_quota_for(quota("50/h"), secs(60)).await.unwrap();
    here.key("k").pause(secs(5)).await.unwrap();
    assert_eq!(denied(there.try_acquire("k", 1).await).reason(), Reason::Paused);
    clock.advance(secs(5));
    assert_eq!(there.try_acquire("k", 1).await.unwrap().remaining(), 48);
    assert_eq!(there.key("k").usage().await.unwrap().own_quota, Some(quota("50/h")));
    clock.advance(secs(55));
    assert_eq!(there.key("k").usage().await.unwrap().quota, quota("10/h"));
}

#[tokio::test]
async fn the_places_of_a_dead_holder_come_free() {
    use engine::{Holder, Operation, Take};
    let (_server, clock, store) = stepped().await;
    let calls = limiter(&store, "n", "2 in flight");
    let mut dead = Take::exactly(2);
    dead.holder = Some(Holder { number: 7, lasts: secs(10) });
    crate::twins::apply_on(&store, calls.name(), calls.quota(), Operation::Take(dead))
        .await
        .unwrap();

    clock.advance(ms(9_999));
    assert_eq!(denied(calls.try_acquire("k", 1).await).reason(), Reason::Busy);
    clock.advance(ms(1));
    let permits = futures_util::future::join_all([1; 3].map(|it| calls.try_acquire("k", it))).await;
    assert_eq!(permits.iter().flatten().count(), 2);
    drop(permits);
    calls.try_acquire("k", 2).await.unwrap();
}
