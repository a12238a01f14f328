//! When `settle` gives tokens back, and where it puts debt.

use rateweir::{
    engine::{Operation, Receipt},
    *,
};

use crate::{changes::each_route, engine_calls::Stored, support::*};

const BUCKETS: [Algorithm; 2] = [Algorithm::TokenBucket, NODELAY];

#[test]
fn a_refund_survives_a_change_of_burst_but_not_a_slower_rate() {
    let first = quota("10/s");
    for (text, available) in [("10/s burst 11", 10), ("10/min", 3)] {
        each_route(&BUCKETS, first, |under, _| {
            let estimate = under(first).try_acquire(6).unwrap();
            let moved = under(quota(text));
            moved.try_acquire(1).unwrap();
            moved.settle(estimate, 0);
            assert_eq!(moved.available(), available, "{text}");
        });
    }
}

#[test]
fn a_change_to_a_capacity_that_the_usage_does_not_fit_ends_a_refund() {
    let first = quota("10/s");
    for (algorithms, smaller) in [(&BUCKETS[..], "10/s burst 5"), (&WINDOWS, "5/s")] {
        each_route(algorithms, first, |under, _| {
            let estimate = under(first).try_acquire(8).unwrap();
            let moved = under(quota(smaller));
            moved.try_acquire(1).unwrap_err();
            moved.settle(estimate, 0);
            assert_eq!(moved.available(), 0);
        });
    }
}

#[test]
fn going_back_to_a_quota_whose_usage_was_remembered_ends_a_refund() {
    let (large, small) = (quota("10/s burst 100"), quota("10/s"));
    each_route(&BUCKETS, large, |under, clock| {
        under(large).try_acquire(80).unwrap();
        under(small).try_acquire(1).unwrap_err();
        clock.advance(secs(1));
        let estimate = under(small).try_acquire(5).unwrap();
        under(large).try_acquire(1).unwrap();
        under(large).settle(estimate, 0);
        assert_eq!(under(large).usage().used, 80 - 10 + 5 + 1);
    });
}

#[test]
fn any_change_of_quota_ends_a_refund_on_a_warm_up() {
    each(&[WARM_UP], quota("10/s"), |limiter, _| {
        let estimate = limiter.try_acquire(5).unwrap();
        limiter.set_quota(quota("20/s"));
        let before = limiter.usage();
        limiter.settle(estimate, 0);
        assert_eq!(limiter.usage(), before);
    });
}

#[test]
fn a_grant_from_some_time_after_a_reset_is_refunded() {
    each(&COUNTING, quota("10/s"), |limiter, clock| {
        limiter.try_acquire(10).unwrap();
        limiter.reset();
        clock.advance(ms(1));
        limiter.settle(limiter.try_acquire(10).unwrap(), 0);
        assert_eq!(limiter.available(), 10);
    });
}

#[test]
fn a_refund_from_before_a_grant_takes_nothing_from_its_own() {
    each(&BUCKETS, quota("10/s"), |limiter, clock| {
        limiter.settle(limiter.try_acquire(5).unwrap(), 0);
        limiter.try_acquire(2).unwrap();
        let estimate = limiter.try_acquire(8).unwrap();
        clock.advance(ms(300));
        limiter.settle(estimate, 0);
        assert_eq!(limiter.available(), 10);
    });
}

#[test]
fn a_reset_ends_a_refund_however_much_has_been_refunded_before() {
    let key = Stored::new(Algorithm::TokenBucket, "1000000000000000/s");
    let all = key.available();
    for _ in 0..=u64::MAX / all {
        key.settle(key.try_acquire(all).unwrap(), 0);
    }
    let old = key.try_acquire(all).unwrap();
    key.reset();
    key.try_acquire(all).unwrap();
    key.settle(old, 0);
    assert_eq!(key.available(), 0);
}

#[test]
fn a_grant_that_a_store_has_lost_earns_nothing_in_a_window_of_another_period() {
    for algorithm in WINDOWS {
        // Both windows end at the same moment.
        let [lost, key] = ["10/min", "10/s"].map(|text| Stored::new(algorithm, text));
        let [old, _] = [&lost, &key].map(|it| {
            it.clock.set(ms(59_500));
            it.try_acquire(10).unwrap()
        });
        key.settle(old, 0);
        assert_eq!(key.available(), 0);
    }
}

#[test]
fn debt_goes_to_the_plan_that_the_grant_was_made_under() {
    for algorithm in COUNTING {
        let key = Stored::new(algorithm, "unlimited");
        let plan = key.under("10/s");
        let (free, counted) = (key.try_acquire(10).unwrap(), plan.try_acquire(10).unwrap());
        key.settle(free, 50);
        assert_eq!(plan.usage().debt, 0);
        key.settle(counted, 15);
        assert_eq!(plan.usage().debt, 5);
    }
}

#[test]
fn settling_under_another_quota_leaves_the_key_under_its_plan() {
    let key = Stored::new(Algorithm::TokenBucket, "10/s");
    let [estimate, too_low] = [6, 1].map(|cost| key.try_acquire(cost).unwrap());
    let slower = key.under("10/min");
    slower.settle(too_low, 2);
    slower.apply(Operation::Settle { receipt: Receipt::unrefundable(3), actual: 3 });
    // A move to the slower rate would have ended the claim to this refund.
    key.settle(estimate, 0);
    assert_eq!(key.available(), 8);
}

#[test]
fn settling_at_the_estimate_is_no_charge() {
    for algorithm in COUNTING {
        let key = Stored::new(algorithm, "1000/day");
        let exact = key.try_acquire(1_000).unwrap();
        key.clock.advance(secs(2));
        key.apply(Operation::Settle { receipt: exact.receipt(), actual: 1_000 });
        // A new quota counts from the last charge.
        assert_eq!(key.under("100/s").available(), 100);
    }
}
