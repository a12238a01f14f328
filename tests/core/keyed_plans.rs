//! Which quota a key goes by.

use rateweir::*;

use crate::{keyed::*, support::*};

#[test]
fn a_change_of_plan_keeps_usage_and_a_refusal_charges_nothing() {
    for algorithm in COUNTING {
        let limiter = builder("10/s").0.algorithm(algorithm).build();
        let on_plan = |cost, plan| {
            limiter.try_acquire_with(&1, cost, quota(plan)).map(|granted| granted.remaining()).ok()
        };
        limiter.try_acquire(&1, 10).unwrap();
        assert_eq!(limiter.key(&1).with_quota(quota("100/s")).available(), 90);
        assert_eq!(
            [on_plan(40, "100/s"), on_plan(1, "100/s"), on_plan(1, "5/s")],
            [Some(50), Some(49), None]
        );
        assert!(limiter.try_acquire(&1, 1).is_err());
        assert_eq!(
            [on_plan(7, "unlimited"), on_plan(1, "100/s"), on_plan(1, "200/s")],
            [Some(u64::MAX), Some(48), Some(147)]
        );
        assert_eq!(limiter.len(), 1);
    }
}

#[test]
fn one_plan_follows_another_with_a_different_period() {
    let (limiter, _) = limiter("10/s");
    limiter.try_acquire_with(&1, 40, quota("100/s")).unwrap();
    assert_eq!(limiter.try_acquire_with(&1, 1, quota("200/h")).unwrap().remaining(), 159);
}

#[test]
fn a_pause_holds_a_key_on_a_plan() {
    let (limiter, _) = limiter("10/s");
    limiter.try_acquire_with(&1, 1, quota("100/s")).unwrap();
    limiter.key(&1).pause(secs(1));
    assert_eq!(
        limiter.try_acquire_with(&1, 1, quota("100/s")).unwrap_err().reason(),
        Reason::Paused
    );
}

#[test]
fn a_plan_that_equals_the_default_is_still_a_plan() {
    let ((limiter, clock), plan) = (limiter("10/day"), quota("10/day"));
    limiter.try_acquire(&1, 7).unwrap();
    limiter.key(&1).pause(NS);
    clock.advance(secs(2));
    keep_calling(&limiter);
    limiter.try_acquire_with(&1, 1, plan).unwrap();
    limiter.set_quota(quota("1/day"));
    assert_eq!(limiter.key(&1).with_quota(plan).available(), 2);
}

#[test]
fn debt_is_recorded_under_the_grants_plan() {
    let (limiter, _) = limiter("10/s");
    limiter.key(&1).settle(limiter.try_acquire_with(&1, 50, quota("100/s")).unwrap(), 60);
    assert_eq!(limiter.key(&1).with_quota(quota("100/s")).available(), 40);
    limiter.key(&1).with_quota(quota("200/s")).settle(limiter.key(&1).peek(0).unwrap(), 10);
    assert_eq!(limiter.key(&1).with_quota(quota("200/s")).peek(0).unwrap().reset_after(), ms(350));
}

#[test]
fn a_new_default_reaches_only_the_keys_that_follow_it() {
    let (limiter, clock) = limiter("10/s");
    limiter.key(&3).set_quota(quota("20/s"));
    (1..=3).for_each(|key| _ = limiter.try_acquire(&key, 8).unwrap());
    limiter.key(&2).pause(NS);
    limiter.try_acquire_with(&4, 8, quota("10/s")).unwrap();
    limiter.set_quota(quota("4/s"));
    clock.advance(ms(250));
    assert_eq!([1, 2, 3, 5].map(|key| limiter.key(&key).available()), [1, 1, 17, 4]);
    assert_eq!(
        (limiter.key(&4).with_quota(quota("10/s")).available(), limiter.quota()),
        (4, quota("4/s"))
    );

    limiter.set_quota(Quota::UNLIMITED);
    assert!(limiter.try_acquire(&1, u64::MAX).is_ok());
    assert_eq!(limiter.len(), 2, "only the keys with a quota of their own or a plan are left");
}

#[test]
fn a_keys_own_quota_lasts_until_it_is_set_back() {
    let (limiter, clock) = limiter("10/s");
    limiter.key(&1).set_quota(quota("3/s"));
    clock.advance(YEAR);
    limiter.reset(&1);
    keep_calling(&limiter);
    assert_eq!(drain(&limiter.key(&1)), 3);
    limiter.key(&1).set_quota(quota("10/s"));
    assert_eq!(limiter.key(&1).available(), 7);
    limiter.reset(&1);
    assert!(limiter.is_empty());
}

#[test]
fn more_plans_than_a_shard_can_number_still_count() {
    let limiter = builder("1/h").0.max_keys(400).build();
    let plan = |key: u64| Quota::per_hour(key + 2);
    (0..300).for_each(|key| _ = limiter.try_acquire_with(&key, 2, plan(key)).unwrap());
    assert!((0..300).all(|key| limiter.key(&key).with_quota(plan(key)).available() == key));
}

#[test]
fn a_key_that_a_servers_count_moved_to_a_plan_stays_when_the_default_changes() {
    let ((limiter, clock), plan) = (limiter("5/day"), quota("10/day"));
    let key = limiter.key(&1).with_quota(plan);
    key.sync(ServerCount { remaining: 3, reset_after: None, in_flight: 0 });
    limiter.set_quota(quota("1000/s"));
    clock.advance(secs(1));
    assert_eq!(key.available(), 3);
}

#[test]
fn a_quota_that_is_named_comes_before_the_keys_own() {
    let (limiter, _) = limiter("10/s");
    limiter.key(&1).set_quota(quota("3/s"));
    let on_plan = limiter.key(&1).with_quota(quota("50/s"));
    assert_eq!(on_plan.try_acquire(20).unwrap().remaining(), 30);
}

#[test]
fn a_key_that_leaves_its_plan_brings_its_usage_to_the_default() {
    let (limiter, _) = limiter("100/s");
    limiter.try_acquire_with(&1, 40, quota("100/h")).unwrap();
    assert_eq!(limiter.try_acquire(&1, 1).unwrap().remaining(), 59);
}

#[test]
fn only_its_last_charge_says_whether_a_key_follows_the_default() {
    let plan = quota("10/day");
    for algorithm in [Algorithm::TokenBucket, Algorithm::SlidingLog] {
        let (builder, clock) = builder("10/day");
        let limiter = builder.algorithm(algorithm).build();
        limiter.try_acquire(&1, 9).unwrap();
        limiter.try_acquire_with(&1, 1, plan).unwrap();
        limiter.try_acquire_with(&2, 9, plan).unwrap();
        limiter.try_acquire(&2, 1).unwrap();
        limiter.try_acquire(&3, 10).unwrap();
        assert_eq!(limiter.key(&3).with_quota(quota("20/day")).available(), 10);
        limiter.try_acquire_with(&3, 1, Quota::UNLIMITED).unwrap();

        limiter.set_quota(quota("10/s"));
        clock.advance(secs(1));
        let still_throttled: Vec<_> = limiter.throttled().iter().map(|(key, _)| *key).collect();
        assert_eq!(still_throttled, [1], "{algorithm:?}");
    }
}

#[test]
fn a_new_default_counts_the_keys_that_are_in_use() {
    for algorithm in COUNTING {
        let (builder, clock) = builder("10/s");
        let limiter = builder.algorithm(algorithm).build();
        limiter.try_acquire(&0, 1).unwrap();
        clock.set(ms(2_000));
        (1..=3).for_each(|key| _ = limiter.try_acquire(&key, 1).unwrap());
        limiter.set_quota(quota("20/s"));
        assert_eq!(limiter.len(), 3, "{algorithm:?}");
    }
}

#[test]
fn a_key_that_was_idle_at_a_change_of_default_counts_again_when_it_is_used() {
    let (builder, clock) = builder("1/ms");
    let limiter = builder.algorithm(Algorithm::SlidingLog).build();
    limiter.try_acquire(&1, 1).unwrap();
    clock.advance(ms(1));
    limiter.set_quota(quota("2/ms"));
    assert_eq!(limiter.len(), 0);
    limiter.try_acquire(&1, 1).unwrap();
    assert_eq!(limiter.len(), 1);
}

#[test]
fn a_grant_from_before_an_unlimited_default_earns_no_refund_after_it() {
    let (limiter, _) = limiter("10/s");
    let early = limiter.try_acquire(&1, 10).unwrap();
    limiter.set_quota(Quota::UNLIMITED);
    limiter.set_quota(quota("10/s"));
    limiter.try_acquire(&1, 10).unwrap();
    limiter.key(&1).settle(early, 0);
    assert_eq!(limiter.key(&1).available(), 0);
}
