use rateweir::*;

use crate::support::*;

fn guard(algorithm: Algorithm) -> (KeyedLimiter<u8>, ManualClock) {
    let (clock, lockout) = (ManualClock::new(), Lockout::new(secs(60), secs(200)));
    let builder = KeyedLimiter::builder(quota("2/s")).algorithm(algorithm).lockout(lockout);
    (builder.clock(clock.clone()).build(), clock)
}

fn breach(limiter: &KeyedLimiter<u8>) -> (Reason, u64) {
    limiter.try_acquire(&1, 2).unwrap();
    let denied = limiter.try_acquire(&1, 1).unwrap_err();
    (denied.reason(), denied.retry_after().unwrap().as_secs())
}

#[test]
fn blocks_double_up_to_the_most_and_are_forgiven() {
    for algorithm in CORE {
        let (limiter, clock) = guard(algorithm);
        for (block, quiet) in [(60, 0), (120, 199), (200, 0), (200, 200), (60, 0)] {
            assert_eq!(breach(&limiter), (Reason::LockedOut, block));
            clock.advance(secs(block) - NS);
            assert_eq!(limiter.try_acquire(&1, 1).unwrap_err().retry_after(), Some(NS));
            clock.advance(NS + secs(quiet));
        }
    }
}

#[test]
fn looking_waiting_and_asking_for_too_much_are_no_breach() {
    let (limiter, _) = guard(Algorithm::TokenBucket);
    let key = limiter.key(&1);
    key.try_acquire(2).unwrap();
    assert!(key.peek(1).is_err() && key.try_acquire(3).is_err());
    assert!(key.acquire_blocking_timeout(1, NS).is_err());
    assert_eq!(key.usage().pause_left, secs(0));
}

#[test]
fn a_joint_locks_out_only_the_key_that_refused() {
    let (limiter, _) = guard(Algorithm::TokenBucket);
    let (spent, fresh) = (limiter.key(&1), limiter.key(&2));
    spent.try_acquire(2).unwrap();
    let denied = Joint::new([(&fresh, 1), (&spent, 1)]).try_acquire().unwrap_err();
    assert_eq!((denied.reason(), denied.index(), fresh.available()), (Reason::LockedOut, 1, 2));
}

#[test]
fn resuming_lifts_the_block_and_forgives() {
    let (limiter, clock) = guard(Algorithm::TokenBucket);
    breach(&limiter);
    assert_eq!(limiter.key(&1).usage().pause_left, secs(60));
    limiter.key(&1).resume();
    assert_eq!(limiter.key(&1).usage().used, 2);
    clock.advance(secs(1));
    assert_eq!(breach(&limiter), (Reason::LockedOut, 60));
}

#[test]
fn a_block_that_came_from_a_charge_that_was_never_due_is_taken_back() {
    for algorithm in COUNTING {
        let (limiter, clock) = guard(algorithm);
        let key = limiter.key(&1);
        for block in [60, 120] {
            let [running, other] = [(); 2].map(|()| key.try_acquire(1).unwrap());
            assert_eq!(key.try_acquire(1).unwrap_err().retry_after(), Some(secs(block)));
            key.settle(other, 1);
            assert_eq!(key.usage().pause_left, secs(block));
            key.settle(running, 0);
            assert!(key.try_acquire(1).is_ok(), "{algorithm:?}");
            // The next breach takes its place in the count.
            assert_eq!(key.try_acquire(1).unwrap_err().retry_after(), Some(secs(block)));
            clock.advance(secs(block));
        }
    }
}

#[test]
fn a_partial_or_a_late_refund_leaves_a_block_alone() {
    for algorithm in CORE {
        for (wait, actual) in [(0, 1), (10, 0)] {
            let (limiter, clock) = guard(algorithm);
            let key = limiter.key(&1);
            let running = key.try_acquire(2).unwrap();
            key.try_acquire(2).unwrap_err();
            clock.advance(secs(wait));
            key.settle(running, actual);
            assert_eq!(key.usage().pause_left, secs(60 - wait), "{algorithm:?}");
        }
    }
}

#[test]
fn requests_during_a_block_do_not_lengthen_it_even_if_the_tokens_take_longer() {
    let (limiter, clock) = guard(Algorithm::TokenBucket);
    let key = limiter.key(&1).with_quota(quota("1/h"));
    key.try_acquire(1).unwrap();
    for left in [60, 50, 40] {
        assert_eq!(key.try_acquire(1).unwrap_err().reason(), Reason::Exhausted);
        assert_eq!(key.usage().pause_left, secs(left));
        clock.advance(secs(10));
    }
}

#[test]
fn a_refund_that_gives_nothing_back_leaves_a_block_alone() {
    let (limiter, clock) = guard(WARM_UP);
    let key = limiter.key(&1);
    let first = key.try_acquire(1).unwrap();
    clock.advance(wait_for(&key, 1).unwrap());
    key.try_acquire(1).unwrap();
    key.try_acquire(1).unwrap_err();
    key.settle(first, 0);
    assert_eq!(key.usage().pause_left, secs(60));
}

#[test]
fn a_flood_that_is_locked_out_frees_no_key_with_a_longer_lockout() {
    let (clock, lockout) = (ManualClock::new(), Lockout::new(secs(60), secs(200)));
    let builder = KeyedLimiter::builder(quota("2/s")).lockout(lockout).max_keys(20);
    let limiter = builder.clock(clock.clone()).build();
    breach(&limiter);
    clock.advance(secs(60));
    assert_eq!(breach(&limiter), (Reason::LockedOut, 120));
    // Its bucket is now full again, so by usage alone it would be the first to go.
    clock.advance(secs(10));

    for key in 2..=255 {
        limiter.try_acquire(&key, 2).unwrap();
        limiter.try_acquire(&key, 1).unwrap_err();
    }
    assert_eq!(limiter.evicted(), 235);
    assert_eq!(limiter.key(&1).usage().pause_left, secs(110));
}
