//! What every algorithm promises, in every form.

use std::time::Duration;

use proptest::prelude::*;
use rateweir::*;

use crate::support::*;

#[test]
fn a_new_limiter_holds_its_capacity_and_idling_earns_no_more() {
    each(&COUNTING, quota("7/s"), |limiter, clock| {
        assert_eq!((limiter.available(), drain(&limiter)), (7, 7));
        clock.advance(YEAR);
        assert_eq!((limiter.available(), drain(&limiter)), (7, 7));
    });
}

#[test]
fn only_buckets_use_the_burst() {
    each(&[Algorithm::TokenBucket, LEAKY], quota("7/s burst 20"), |limiter, _| {
        assert_eq!(limiter.available(), 20)
    });
    each(&WINDOWS, quota("7/s burst 20"), |limiter, _| assert_eq!(limiter.available(), 7));
}

#[test]
fn a_cost_that_can_never_fit_says_so() {
    each(&CORE, quota("7/s"), |limiter, _| {
        for cost in [8, 1 << 63, u64::MAX] {
            let denied = limiter.try_acquire(cost).unwrap_err();
            assert_eq!((denied.reason(), denied.retry_after()), (Reason::NeverFits, None));
            assert_eq!(limiter.acquire_blocking(cost).unwrap_err(), denied);
            assert_eq!(limiter.reserve(cost).unwrap_err(), denied);
        }
        assert_eq!(limiter.available(), 7);
    });
}

#[test]
fn a_cost_of_zero_always_passes_and_charges_nothing() {
    each(&ALL, quota("7/s"), |limiter, _| {
        let before = limiter.available();
        assert_eq!(limiter.try_acquire(0).unwrap().remaining(), before);
        limiter.settle(limiter.try_acquire(7).unwrap(), 100);
        let wait = wait_for(&limiter, 1);
        assert_eq!(limiter.try_acquire(0).unwrap().remaining(), 0);
        limiter.pause(NS);
        assert!(limiter.try_acquire(0).is_ok() && limiter.acquire_blocking(0).is_ok());
        assert_eq!(wait_for(&limiter, 1), wait);
    });
}

#[test]
fn a_count_of_zero_never_refills() {
    each(&ALL, quota("0/s"), |limiter, clock| {
        assert_eq!((limiter.available(), wait_for(&limiter, 1)), (0, None));
        limiter.settle(limiter.try_acquire(0).unwrap(), 5);
        clock.advance(YEAR);
        assert_eq!(limiter.peek(0).unwrap().reset_after(), Duration::MAX);
    });
    each(&[Algorithm::TokenBucket], quota("0/s burst 3"), |limiter, clock| {
        assert_eq!(drain(&limiter), 3);
        clock.advance(YEAR);
        assert_eq!(wait_for(&limiter, 1), None);
        assert_eq!(limiter.reserve(1).unwrap_err().reason(), Reason::NeverFits);
    });
}

#[test]
fn unlimited_passes_everything() {
    each(&ALL, Quota::UNLIMITED, |limiter, clock| {
        for _ in 0..3 {
            let granted = limiter.try_acquire(u64::MAX).unwrap();
            assert_eq!((granted.remaining(), granted.reset_after()), (u64::MAX, Duration::ZERO));
            limiter.settle(granted, 1);
            limiter.settle(limiter.try_acquire(1).unwrap(), u64::MAX);
            assert_eq!(limiter.reserve(u64::MAX).unwrap().delay(), Duration::ZERO);
            clock.advance(secs(1));
        }
    });
}

#[test]
fn a_clock_that_steps_back_creates_nothing() {
    each(&ALL, quota("5/s"), |limiter, clock| {
        clock.set(secs(100));
        drain(&limiter);
        let due = secs(100) + wait_for(&limiter, 1).unwrap();
        for time in [99, 0, 50, 100] {
            clock.set(secs(time));
            assert_eq!((drain(&limiter), wait_for(&limiter, 1)), (0, Some(due - secs(time))));
        }
        clock.set(due);
        assert!(limiter.try_acquire(1).is_ok());
    });
}

#[test]
fn every_verb_sees_the_same_time_after_a_step_back() {
    each(&ALL, quota("5/s"), |limiter, clock| {
        clock.set(secs(100));
        limiter.reset();
        clock.set(secs(1));
        drain(&limiter);
        assert!(limiter.try_acquire_up_to(5).is_err());
    });
}

#[test]
fn the_largest_quota_is_exact_after_a_century() {
    let most = 1_000_000_000_000_000;
    for period in [NS, secs(1), YEAR * 10] {
        each(&COUNTING, Quota::new(most, period).unwrap(), |limiter, clock| {
            clock.set(YEAR * 100);
            assert_eq!(limiter.try_acquire(most - 1).unwrap().remaining(), 1);
            assert!(limiter.try_acquire(2).is_err());
            clock.advance(limiter.try_acquire(1).unwrap().reset_after() - NS);
            assert!(limiter.available() < most);
            clock.advance(NS);
            assert_eq!(limiter.available(), most);
        });
    }
}

#[test]
fn endless_debt_saturates_at_the_end_of_time() {
    for text in
        ["1/10y burst 1000000000000000", "1000000000000000/ns", "1000000000000000/10y", "1/ns"]
    {
        each(&ALL, quota(text), |limiter, clock| {
            clock.set(Duration::MAX - Duration::from_secs(u64::MAX - 18_000_000_000));
            for _ in 0..100 {
                limiter.settle(limiter.try_acquire(0).unwrap(), u64::MAX);
            }
            for other in ["1/10y", "1000000000000000/ns", text] {
                limiter.set_quota(quota(other));
                assert!(limiter.try_acquire(1).is_err() && limiter.available() == 0);
            }
            clock.set(Duration::MAX);
            limiter.pause(Duration::MAX);
            assert!(limiter.try_acquire(0).is_ok());
        });
    }
}

#[test]
fn a_refusal_explains_itself() {
    let bucket =
        TokenBucket::with_clock(quota("1/10y burst 1000"), ManualClock::new()).starting_at(0);
    let denied = bucket.try_acquire(1000).unwrap_err();
    assert_eq!(denied.retry_after(), Some(YEAR * 10_000));
    assert_eq!(denied.to_string(), "rate limit exceeded; retry after 315576000000s");
    assert_ne!(denied, bucket.try_acquire(999).unwrap_err());
    assert!(bucket.try_acquire(1001).unwrap_err().to_string().contains("never fit"));
}

fn any_algorithm() -> impl Strategy<Value = Algorithm> {
    prop_oneof![6 => prop::sample::select(&ALL[..]), 1 => (0..9u64).prop_map(|delay_after| Algorithm::LeakyBucket { delay_after })]
}

/// From one up to `10^digits`, with every magnitude as likely.
fn magnitude(digits: u32) -> impl Strategy<Value = u64> {
    (0..=digits).prop_flat_map(|digits| 1..=10u64.pow(digits))
}

proptest! {
    #![proptest_config(seeded(300))]

    /// Holds each figure to its definition, by moving a second limiter's clock to that nanosecond.
    #[test]
    fn figures_are_true_to_the_nanosecond(
        algorithm in any_algorithm(),
        (count, period, burst) in (magnitude(15), magnitude(17), magnitude(15)),
        history in prop::collection::vec((0..1500u32, 0..=1000u64, 0..4u64), 1..8),
        share in 0..=1000u64,
        is_keyed: bool,
    ) {
        let quota = Quota::new(count, Duration::from_nanos(period)).unwrap().with_burst(burst);
        let capacity = if WINDOWS.contains(&algorithm) { count } else { burst };
        let cost_of = |share: u64| (capacity * share / 1000).max(1);
        let replay = |later: Duration| {
            let clock = ManualClock::new();
            let limiter = if is_keyed { keyed(algorithm, quota, clock.clone()) } else { direct(algorithm, quota, clock.clone()) };
            for &(gap, share, times) in &history {
                clock.advance(quota.period() * gap / 1000);
                if let Ok(granted) = limiter.try_acquire(cost_of(share)) {
                    limiter.settle(granted, cost_of(share) * times);
                }
            }
            clock.advance(later);
            limiter
        };
        let (limiter, cost) = (replay(Duration::ZERO), cost_of(share));

        let available = limiter.available();
        prop_assert!(limiter.peek(available).is_ok());
        prop_assert!(available == u64::MAX || limiter.peek(available + 1).is_err());

        let until_idle = limiter.peek(0).unwrap().reset_after();
        if !until_idle.is_zero() && until_idle < YEAR * 100 {
            prop_assert_eq!(replay(until_idle - NS).peek(0).unwrap().reset_after(), NS);
            let idle = replay(until_idle).peek(0).unwrap();
            prop_assert!(idle.reset_after().is_zero() && idle.remaining() >= capacity);
            prop_assert!(algorithm == WARM_UP || replay(until_idle - NS).available() < capacity);
        }

        match (limiter.peek(cost), limiter.try_acquire(cost)) {
            (Ok(peeked), Ok(granted)) => {
                prop_assert_eq!((peeked.remaining(), peeked.reset_after()), (granted.remaining(), granted.reset_after()));
                prop_assert_eq!((peeked.cost(), granted.cost(), granted.remaining()), (0, cost, limiter.available()));
            }
            (Err(peeked), Err(denied)) => {
                prop_assert_eq!((peeked, limiter.available()), (denied, available));
                let wait = denied.retry_after().unwrap();
                prop_assert!(wait > YEAR * 100 || replay(wait).try_acquire(cost).is_ok() && replay(wait - NS).try_acquire(cost).is_err());
            }
            differing => prop_assert!(false, "{differing:?}"),
        }
    }
}

#[test]
fn answers_show_their_figures_when_debugged() {
    let bucket = TokenBucket::with_clock(quota("10/s"), ManualClock::new());
    assert_eq!(
        format!("{:?}", [7, 5].map(|cost| bucket.try_acquire(cost))),
        "[Ok(Granted { cost: 7, remaining: 3, reset_after: 700ms }), \
         Err(Denied { reason: Exhausted, retry_after: Some(200ms), index: 0 })]"
    );
}

#[test]
fn a_key_with_work_in_flight_is_never_forgotten() {
    let builder = KeyedLimiter::<u8>::builder(quota("1 in flight")).clock(ManualClock::new());
    let keys = builder.max_keys(4).build();
    let permits: Vec<_> = (0..=255).map(|key| keys.try_acquire(&key, 1)).collect();
    assert_eq!((permits.iter().flatten().count(), keys.evicted()), (4, 0));
}
