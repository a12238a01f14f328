//! Who is forgotten or refused when a limiter holds all the keys that it may.

use std::{
    hash::{BuildHasherDefault, Hasher},
    thread,
};

use rateweir::*;

use crate::{keyed::*, support::*};

#[test]
fn a_flood_of_one_off_keys_frees_no_throttled_one() {
    for (algorithm, cap) in COUNTING.into_iter().zip([2_048, 30, 1_000, 100, 300]) {
        let limiter = builder("5/15m").0.algorithm(algorithm).max_keys(cap).build();
        let throttled = cap as u64 / 2;
        (2..throttled).for_each(|key| _ = limiter.try_acquire(&key, 5).unwrap());
        limiter.try_acquire_with(&1, 2, quota("2/s")).unwrap();
        limiter.key(&0).pause(secs(1));
        for key in throttled..5_000 {
            limiter.try_acquire(&key, 1).unwrap();
            assert_eq!(limiter.len(), cap.min(key as usize + 1));
        }
        assert_eq!(limiter.evicted(), 5_000 - cap as u64);
        assert!((2..throttled).chain([0]).all(|key| limiter.try_acquire(&key, 1).is_err()));
        assert!(limiter.try_acquire_with(&1, 1, quota("2/s")).is_err());
    }
}

#[test]
fn a_flood_frees_no_throttled_key_of_another_plan() {
    let (plan, keys) = (quota("6/h"), Vec::from_iter(0..2_000));
    for flood_has_plan in [false, true] {
        let limiter = builder("5/h").0.max_keys(400).build();
        let on = |key, has_plan| {
            if has_plan { limiter.key(key).with_quota(plan) } else { limiter.key(key) }
        };
        let (throttled, flood) = keys.split_at(300);
        throttled.iter().for_each(|key| _ = drain(&on(key, !flood_has_plan)));
        flood.iter().for_each(|key| _ = on(key, flood_has_plan).try_acquire(1).unwrap());
        assert!(throttled.iter().all(|key| on(key, !flood_has_plan).available() == 0));
    }
}

#[test]
fn at_the_cap_the_key_that_owes_least_goes() {
    for least in 0..8 {
        let limiter = builder("100/h").0.max_keys(8).build();
        (0..8).for_each(|key| {
            _ = limiter.try_acquire(&key, if key == least { 1 } else { 2 }).unwrap()
        });
        assert!(limiter.key(&8).peek(1).is_ok() && limiter.try_acquire(&8, 0).is_ok());
        assert_eq!(limiter.evicted(), 0);
        limiter.try_acquire(&8, 1).unwrap();
        assert_eq!((limiter.key(&least).available(), limiter.evicted()), (100, 1));
    }
}

#[test]
fn the_search_for_a_key_to_drop_is_short_while_a_cheap_one_is_at_hand() {
    // Each case: what residents have used, what the newcomer takes, and whether the search goes on.
    for (used, newcomer, is_thorough) in [(50, 1, false), (51, 1, true), (90, 90, false)] {
        let found_the_least = (0..20).filter(|&least| {
            let limiter = builder("100/h").0.max_keys(100).build();
            (0..100).for_each(|key| {
                _ = limiter.try_acquire(&key, if key == least { 2 } else { used }).unwrap()
            });
            limiter.try_acquire(&100, newcomer).unwrap();
            limiter.key(&least).available() == 100
        });
        assert_eq!(found_the_least.count() == 20, is_thorough, "{used} used, and {newcomer} taken");
    }
}

#[test]
fn a_joint_needs_room_for_each_new_key_only_once() {
    let limiter = builder("2/s").0.max_keys(2).refuse_when_full().build();
    let (a, b) = (limiter.key(&1), limiter.key(&2));
    let granted = Joint::new([(&a, 1), (&b, 1), (&TokenBucket::new(Quota::UNLIMITED), 1)])
        .try_acquire()
        .unwrap();
    assert_eq!((granted[0].remaining(), granted[1].remaining(), limiter.len()), (1, 1, 2));
}

#[test]
fn a_joint_at_the_cap_evicts_for_each_new_key() {
    let limiter = builder("5/h").0.max_keys(2).build();
    (0..2).for_each(|key| _ = limiter.try_acquire(&key, 1).unwrap());
    let (a, b) = (limiter.key(&8), limiter.key(&9));
    Joint::new([(&a, 5), (&b, 5)]).try_acquire().unwrap();
    assert_eq!((a.available(), b.available(), limiter.evicted()), (0, 0, 2));
}

#[test]
fn a_refused_newcomer_evicts_nobody() {
    for plan in ["5/h", "6/h"] {
        let limiter = builder("5/h").0.max_keys(1).build();
        let resident =
            if plan == "5/h" { limiter.key(&1) } else { limiter.key(&1).with_quota(quota(plan)) };
        drain(&resident);
        assert!(limiter.try_acquire(&2, 6).is_err());
        assert_eq!((resident.available(), limiter.evicted()), (0, 0));
        assert!(limiter.try_acquire(&2, 5).is_ok() && limiter.try_acquire(&2, 1).is_err());
    }
}

#[test]
fn a_short_pause_does_not_hide_a_keys_debt_at_the_cap() {
    let limiter = builder("1/h").0.max_keys(4).build();
    limiter.key(&0).settle(limiter.try_acquire(&0, 1).unwrap(), 1_000);
    limiter.key(&0).pause(secs(2));
    (1..20).for_each(|key| _ = limiter.try_acquire(&key, 1).unwrap());
    assert_eq!(wait_for(&limiter.key(&0), 1), Some(secs(3_600_000)));
}

#[test]
fn of_paused_keys_the_one_that_resumes_first_goes() {
    let (builder, clock) = builder("1/s");
    let limiter = builder.max_keys(2).refuse_when_full().build();
    clock.advance(secs(7));
    limiter.key(&1).pause(secs(9));
    limiter.key(&2).pause(secs(3));
    assert_eq!(limiter.try_acquire(&3, 1).unwrap_err().retry_after(), Some(secs(3)));
}

#[test]
fn newcomers_can_be_refused_until_a_key_is_idle() {
    let (builder, clock) = builder("1/s");
    let limiter = builder.max_keys(3).refuse_when_full().build();
    (0..3).for_each(|key| _ = limiter.try_acquire(&key, 1).unwrap());
    let newcomer = limiter.key(&9);
    for denied in [newcomer.try_acquire(1), newcomer.peek(1), newcomer.acquire_blocking(1)]
        .map(Result::unwrap_err)
    {
        assert_eq!((denied.reason(), denied.retry_after()), (Reason::TooManyKeys, Some(secs(1))));
    }
    assert_eq!(
        (newcomer.available(), newcomer.reserve(1).unwrap_err().reason()),
        (0, Reason::TooManyKeys)
    );
    assert_eq!(wait_for(&newcomer, 2), None);
    clock.advance(secs(1));
    assert!(newcomer.try_acquire(1).is_ok() && newcomer.try_acquire(1).is_err());
    assert_eq!((limiter.len(), limiter.evicted()), (3, 0));
}

#[test]
fn no_room_for_good_says_so() {
    let limiter = builder("0/s burst 1").0.max_keys(1).refuse_when_full().build();
    limiter.try_acquire(&1, 1).unwrap();
    assert_eq!(limiter.try_acquire(&2, 1).unwrap_err().retry_after(), None);
}

#[test]
fn a_ban_or_a_quota_that_finds_no_place_is_kept_all_the_same() {
    for refuses in [false, true] {
        let (builder, clock) = builder("5/h");
        let limiter =
            if refuses { builder.refuse_when_full() } else { builder }.max_keys(3).build();
        (0..3).for_each(|key| limiter.key(&key).set_quota(quota("9/h")));
        limiter.key(&7).pause(secs(60));
        limiter.key(&8).set_quota(quota("2/h"));
        (0..3).for_each(|key| limiter.key(&key).clear_quota());
        assert_eq!(limiter.try_acquire(&7, 1).unwrap_err().reason(), Reason::Paused);
        assert_eq!((drain(&limiter.key(&8)), limiter.evicted()), (2, 0));
        clock.advance(secs(60));
        assert_eq!(drain(&limiter.key(&7)), 5);
    }
}

#[test]
fn no_flood_lifts_a_ban() {
    let limiter = builder("1/h").0.max_keys(4).build();
    (0..3).for_each(|key| limiter.key(&key).pause(secs(1)));
    (3..200).for_each(|key| _ = drain(&limiter.key(&key)));
    assert!((0..3).all(|key| limiter.key(&key).usage().pause_left == secs(1)));
}

#[test]
fn a_refused_key_outlives_any_number_that_never_were() {
    for algorithm in COUNTING {
        for (cap, refused) in [(10, 9), (300, 299), (3_000, 2_500)] {
            let limiter = builder("1/h").0.algorithm(algorithm).max_keys(cap).build();
            (0..refused).for_each(|key| _ = drain(&limiter.key(&key)));
            (refused..refused + 4_000).for_each(|key| _ = limiter.try_acquire(&key, 1).unwrap());
            let freed = (0..refused).filter(|key| limiter.key(key).available() > 0).count();
            assert_eq!((freed, limiter.len()), (0, cap), "{algorithm:?}");
        }
    }
}

#[test]
fn an_own_quota_can_be_read_and_expires_and_newcomers_are_told_when() {
    let (builder, clock) = builder("1/s");
    let limiter = builder.max_keys(2).build();
    limiter.key(&1).set_quota(quota("5/s"));
    limiter.key(&2).set_quota_for(quota("7/s"), secs(90));
    let own = |key| limiter.key(&key).usage().own_quota;
    assert_eq!([1, 2, 3].map(own), [Some(quota("5/s")), Some(quota("7/s")), None]);
    let denied = limiter.try_acquire(&3, 1).unwrap_err();
    assert_eq!((denied.reason(), denied.retry_after()), (Reason::TooManyKeys, Some(secs(90))));
    clock.advance(secs(90));
    assert_eq!((own(2), limiter.key(&2).available()), (None, 1));
    limiter.try_acquire(&3, 1).unwrap();
    limiter.key(&3).set_quota(quota("5/s"));
    assert_eq!(limiter.try_acquire(&4, 1).unwrap_err().retry_after(), None);
}

#[test]
fn a_key_with_its_own_quota_is_never_evicted() {
    let limiter = builder("1/s").0.max_keys(1).build();
    limiter.key(&1).set_quota(quota("5/s"));
    assert_eq!(limiter.try_acquire(&2, 1).unwrap_err().reason(), Reason::TooManyKeys);
    assert_eq!(limiter.key(&1).available(), 5);
}

#[test]
fn a_joint_at_the_cap_finds_room_for_all_its_keys_or_none() {
    let (builder, clock) = builder("1/s");
    let limiter = builder.max_keys(2).refuse_when_full().build();
    let both = |a, b| {
        Joint::new([(&limiter.key(&a), 1), (&limiter.key(&b), 1)])
            .try_acquire()
            .map(drop)
            .map_err(|denied| denied.index())
    };
    limiter.try_acquire(&1, 1).unwrap();
    assert_eq!((both(2, 3), limiter.len()), (Err(1), 1));
    limiter.try_acquire_with(&2, 1, quota("1/day")).unwrap();
    clock.advance(secs(1));
    assert_eq!(both(1, 3), Err(1), "the idle key is part of the request, so it cannot make way");
    limiter.reset(&1);
    limiter.reset(&2);
    assert_eq!((both(4, 5), both(4, 5), limiter.len(), limiter.evicted()), (Ok(()), Err(0), 2, 0));
}

#[test]
fn a_key_that_comes_and_goes_does_not_drain_its_shard() {
    let limiter = builder("5/h").0.max_keys(1_000).build();
    (1..50).for_each(|key| _ = limiter.try_acquire(&key, 5).unwrap());
    for key in 50..5_000 {
        limiter.try_acquire(&0, 1).unwrap();
        // The room that this frees is there for any shard to take.
        limiter.reset(&0);
        limiter.try_acquire(&key, 1).unwrap();
        assert!(limiter.len() <= 1_000);
    }
    assert!((1..50).all(|key| limiter.try_acquire(&key, 1).is_err()));
}

/// Hashes a `u64` to its thousands.
#[derive(Default)]
struct Coarse(u64);

impl Hasher for Coarse {
    fn finish(&self) -> u64 {
        self.0 / 1_000
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = u64::from_ne_bytes(bytes.try_into().unwrap());
    }
}

#[test]
fn a_shard_that_takes_the_whole_pool_leaves_the_other_its_own_share() {
    let limiter = builder("5/h")
        .0
        .max_keys(420)
        .refuse_when_full()
        .hasher(BuildHasherDefault::<Coarse>::default())
        .build();
    let fill = |first: u64| {
        (first..first + 420)
            .filter(|key| {
                limiter.key(key).peek(1).map(|_| limiter.try_acquire(key, 1).unwrap()).is_ok()
            })
            .count()
    };
    assert_eq!([fill(0), fill(1_000)], [315, 105]);
    (0..2_000).for_each(|key| limiter.reset(&key));
    assert_eq!([fill(1_000), fill(0)], [315, 105]);
}

#[test]
fn threads_never_pass_the_cap() {
    let limiter = builder("5/h").0.max_keys(1_000).build();
    thread::scope(|scope| {
        for thread in 0..4 {
            let limiter = &limiter;
            scope.spawn(move || {
                (0..2_000).for_each(|key| {
                    assert!(
                        limiter.try_acquire(&(key * 4 + thread), 1).is_ok()
                            && limiter.len() <= 1_000
                    )
                })
            });
        }
    });
    assert_eq!((limiter.len(), limiter.evicted()), (1_000, 7_000));
}

/// Whether a key that has made `calls` is forgotten before one that has used more of its 9 tokens.
fn goes_first(algorithm: Algorithm, has_had_a_refund: bool, calls: fn(&dyn RateLimiter)) -> bool {
    let limiter = builder("9/h").0.algorithm(algorithm).max_keys(2).build();
    let key = limiter.key(&1);
    key.settle(key.try_acquire(1 + u64::from(has_had_a_refund)).unwrap(), 1);
    calls(&key);
    limiter.try_acquire(&2, 8).unwrap();
    limiter.try_acquire(&3, 1).unwrap();
    key.available() == 9
}

#[test]
fn a_key_counts_as_refused_from_its_first_refusal_and_never_for_a_look() {
    for algorithm in COUNTING {
        for has_had_a_refund in [false, true] {
            println!("{algorithm:?}, with a refund: {has_had_a_refund}");
            let goes_first = |calls| goes_first(algorithm, has_had_a_refund, calls);
            assert!(goes_first(|key| assert!(key.try_acquire(1).is_ok())));
            assert!(goes_first(|key| assert!(key.peek(9).is_err() && key.peek(1).is_ok())));
            assert!(!goes_first(|key| assert!(key.try_acquire(9).is_err())));
            assert!(!goes_first(|key| {
                assert!(key.try_acquire(9).is_err() && key.try_acquire(1).is_ok());
            }));
        }
    }
}

#[test]
fn a_full_limiter_serves_all_that_needs_no_new_place() {
    let limiter = builder("5/h").0.max_keys(1).refuse_when_full().build();
    limiter.try_acquire(&1, 1).unwrap();
    limiter.key(&2).set_quota(quota("2/h"));
    assert!(limiter.key(&1).reserve(1).is_ok(), "a key that it holds");
    assert!(limiter.try_acquire(&2, 1).is_ok(), "a key with a quota of its own");
    assert!(limiter.try_acquire_with(&3, 1, Quota::UNLIMITED).is_ok(), "an unlimited plan");
    assert!(limiter.try_acquire(&3, 0).is_ok(), "a cost of zero");
    assert_eq!(limiter.try_acquire(&3, 1).unwrap_err().reason(), Reason::TooManyKeys);
}

#[test]
fn debt_that_finds_no_room_is_lost_and_counts_as_evicted() {
    let limiter = builder("5/h").0.max_keys(1).refuse_when_full().build();
    limiter.try_acquire(&1, 1).unwrap();
    limiter.key(&2).settle(limiter.try_acquire(&2, 0).unwrap(), 3);
    limiter.reset(&1);
    assert_eq!((limiter.evicted(), limiter.key(&2).available()), (1, 5));
}
