//! Dropping the keys that are as good as new.

use std::time::Duration;

use proptest::prelude::*;
use rateweir::*;

use crate::{keyed::*, support::*};

#[test]
fn calls_on_one_key_sweep_out_the_idle_ones() {
    for algorithm in ALL {
        let (builder, clock) = builder("1/s");
        let limiter = builder.algorithm(algorithm).build();
        for key in 0..3_000 {
            limiter.try_acquire(&key, 1).unwrap();
            limiter
                .try_acquire_with(&(key + 3_000), 1, quota(["2/s", "1/day"][key as usize % 2]))
                .unwrap();
        }
        limiter.key(&0).pause(secs(3600));
        limiter.key(&1).pause(secs(1));
        clock.advance(secs(20));
        keep_calling(&limiter);
        assert_eq!((limiter.len(), limiter.evicted()), (1_501, 0), "{algorithm:?}");
        assert!(
            limiter.try_acquire(&0, 1).is_err()
                && limiter.try_acquire_with(&3_001, 1, quota("1/day")).is_err()
        );
    }
}

#[test]
fn sweeping_spares_a_key_that_was_busy_a_moment_ago_and_rests_between_rounds() {
    // A bucket's grace starts when it is full again, and a log's when it was last asked.
    for (algorithm, spared_at) in [(Algorithm::TokenBucket, 250), (Algorithm::SlidingLog, 249)] {
        let (builder, clock) = builder("1/ms");
        let limiter = builder.algorithm(algorithm).build();
        limiter.try_acquire(&1, 1).unwrap();
        for (later, stored) in [(0, 1), (999, 1), (1_000, 0)] {
            clock.set(ms(spared_at + later));
            keep_calling(&limiter);
            assert_eq!(limiter.len(), stored, "{algorithm:?}");
        }
    }
}

#[test]
fn a_stream_of_new_keys_holds_few() {
    let (limiter, clock) = limiter("1/s");
    for key in 0..15_000 {
        clock.advance(ms(1));
        limiter.try_acquire(&key, 1).unwrap();
        assert!(limiter.len() < 3_000);
    }
}

#[test]
fn a_swept_key_gains_nothing_when_the_clock_steps_back() {
    let (builder, clock) = builder("1/s");
    let limiter = builder.algorithm(Algorithm::FixedWindow).build();
    limiter.try_acquire(&1, 1).unwrap();
    // This ends the round that is under way, which may have passed the key's shard already.
    keep_calling(&limiter);
    clock.set(secs(10));
    keep_calling(&limiter);
    clock.set(Duration::ZERO);
    assert_eq!(
        limiter.try_acquire(&1, 1).unwrap().reset_after(),
        secs(11),
        "it is charged to the latest window"
    );
    clock.set(secs(10));
    assert!(limiter.try_acquire(&1, 1).is_err());
}

#[test]
fn a_table_that_shrinks_keeps_room_to_double() {
    let clock = ManualClock::new();
    let limiter = KeyedLimiter::<Counted>::builder(quota("1/h burst 9"))
        .clock(clock.clone())
        .max_keys(400)
        .build();
    (0..300).for_each(|key| {
        _ = limiter.try_acquire(&Counted(key), if key < 50 { 9 } else { 1 }).unwrap()
    });
    clock.advance(secs(7_200));
    (0..10).for_each(|_| _ = limiter.try_acquire(&Counted(0), 0));
    assert_eq!(limiter.len(), 50);
    WORK.set(0);
    (300..350).for_each(|key| _ = limiter.try_acquire(&Counted(key), 1).unwrap());
    assert_eq!(WORK.get(), 100);
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn sweeping_changes_no_decision(
        algorithm in prop::sample::select(&ALL[..]),
        steps in prop::collection::vec((0..5u64, 0..4u64, prop_oneof![0..50u64, 0..2_000u64]), 0..120),
    ) {
        let (builder, clock) = builder("3/s");
        let limiter = builder.algorithm(algorithm).max_keys(100).build();
        let twins = [(); 5].map(|()| direct(algorithm, quota("3/s"), clock.clone()));
        for (key, cost, gap) in steps {
            clock.advance(ms(gap));
            prop_assert_eq!(format!("{:?}", limiter.try_acquire(&key, cost)), format!("{:?}", twins[key as usize].try_acquire(cost)));
        }
    }
}
