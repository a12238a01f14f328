//! Changes of quota and late refunds, by every route in memory.

use std::sync::Arc;

use rateweir::*;

use crate::support::*;

/// Gives the limiter to use under another quota.
type Route = Box<dyn Fn(Quota) -> Limiter>;

/// Runs `check` for each algorithm and each way of changing a quota.
pub fn each_route(
    algorithms: &[Algorithm],
    first: Quota,
    mut check: impl FnMut(Route, ManualClock),
) {
    for &algorithm in algorithms {
        for route in ["direct", "own quota", "default", "named"] {
            println!("{route} {algorithm:?}");
            let clock = ManualClock::new();
            let keys = KeyedLimiter::<u8>::builder(first).algorithm(algorithm).clock(clock.clone());
            let keys = Arc::new(keys.build());
            let key: Limiter = Arc::new(keys.owned_key(1));
            let limiter =
                if route == "direct" { direct(algorithm, first, clock.clone()) } else { key };
            let under = move |quota| -> Limiter {
                match route {
                    "named" => return Arc::new(keys.owned_key(1).with_quota(quota)),
                    "default" => keys.set_quota(quota),
                    _ => limiter.set_quota(quota),
                }
                limiter.clone()
            };
            check(Box::new(under), clock);
        }
    }
}

#[test]
fn a_customer_who_upgrades_waits_only_as_the_new_quota_asks() {
    let (free, paid) = (quota("1000/day"), quota("100/s"));
    for (algorithm, wait) in
        COUNTING.into_iter().zip([ms(10), ms(10), secs(1), secs(1) + NS, secs(1)])
    {
        each_route(&[algorithm], free, |under, clock| {
            under(free).try_acquire(1_000).unwrap();
            assert_eq!(under(paid).try_acquire(1).unwrap_err().retry_after(), Some(wait));
            clock.advance(wait - NS);
            assert!(under(paid).try_acquire(1).is_err());
            clock.advance(NS);
            assert!(under(paid).try_acquire(1).is_ok());
        });
    }
}

#[test]
fn the_new_quota_counts_from_the_last_charge() {
    let (free, paid) = (quota("1000/day"), quota("100/s"));
    each_route(&COUNTING, free, |under, clock| {
        under(free).try_acquire(1_000).unwrap();
        clock.advance(secs(2));
        assert_eq!(drain(&under(paid)), 100);
        assert_eq!(under(free).available(), 0);
    });
}

#[test]
fn going_to_another_quota_and_back_frees_nothing() {
    let first = quota("1000/day");
    for other in ["100/day", "100/s", "5000/h", "0/s", "1/10y", "50/month", "3 in flight"] {
        each_route(&COUNTING, first, |under, _| {
            under(first).try_acquire(900).unwrap();
            assert!(under(quota(other)).try_acquire(u64::MAX).is_err());
            assert_eq!(under(first).available(), 100, "by way of {other}");
        });
    }
}

#[test]
fn debt_comes_back_from_a_larger_capacity() {
    let first = quota("10/s");
    each_route(&COUNTING, first, |under, _| {
        under(first).settle(under(first).try_acquire(10).unwrap(), 35);
        let wait = wait_for(&under(first), 1);
        assert_eq!(under(quota("100/s")).try_acquire(66).unwrap_err().balance().remaining, 65);
        assert_eq!((under(first).usage().debt, wait_for(&under(first), 1)), (25, wait));
    });
}

#[test]
fn what_is_remembered_drains_as_it_would_have() {
    let (large, small) = (quota("1000/day"), quota("100/day"));
    each_route(&COUNTING, large, |under, clock| {
        under(large).try_acquire(900).unwrap();
        assert!(under(small).try_acquire(1).is_err());
        clock.advance(secs(2 * 86_400));
        assert_eq!(under(large).available(), 1_000);
    });
}

#[test]
fn more_periods_than_are_remembered_mint_nothing() {
    let first = quota("1000/day");
    let others = || (1..30).map(|minutes| Quota::new(2_000, secs(60 * minutes)).unwrap());
    each_route(&WINDOWS, first, |under, _| {
        for other in others() {
            under(other).try_acquire(1).ok();
        }
        let left = under(first).try_acquire_up_to(900).map_or(0, |granted| granted.remaining());
        for other in others() {
            under(other).try_acquire(u64::MAX).ok();
        }
        assert!(under(first).available() <= left);
    });
}

#[test]
fn a_late_refund_gives_nothing_that_has_refilled() {
    each(&COUNTING, quota("10/s"), |limiter, clock| {
        let old = limiter.try_acquire(10).unwrap();
        clock.advance(secs(5));
        limiter.try_acquire(10).unwrap();
        limiter.settle(old, 0);
        assert_eq!(limiter.available(), 0);
    });
    each(&COUNTING[..2], quota("10/s"), |limiter, clock| {
        let old = limiter.try_acquire(10).unwrap();
        clock.advance(ms(300));
        limiter.try_acquire(3).unwrap();
        limiter.settle(old, 0);
        assert_eq!(limiter.available(), 7);
    });
}

#[test]
fn one_refund_is_not_given_twice_through_another() {
    each(&COUNTING[..2], quota("10/s"), |limiter, clock| {
        let [first, second] = [5, 5].map(|cost| limiter.try_acquire(cost).unwrap());
        limiter.settle(first, 0);
        clock.advance(ms(500));
        limiter.try_acquire(10).unwrap();
        limiter.settle(second, 0);
        assert_eq!(limiter.available(), 0);
    });
}

#[test]
fn prompt_refunds_are_whole_in_any_order() {
    for order in [[0, 1, 2], [2, 1, 0], [1, 2, 0]] {
        each(&COUNTING, quota("7/s"), |limiter, _| {
            let mut grants = [1, 2, 4].map(|cost| limiter.try_acquire(cost).ok());
            order.into_iter().for_each(|index| limiter.settle(grants[index].take().unwrap(), 0));
            assert_eq!(limiter.available(), 7);
        });
    }
}

#[test]
fn a_grant_from_before_a_reset_earns_no_refund() {
    each(&ALL, quota("10/s"), |limiter, _| {
        let old = limiter.try_acquire(10).unwrap();
        limiter.reset();
        let new = limiter.try_acquire(10).unwrap();
        limiter.settle(old, 0);
        assert_eq!(limiter.available(), 0);
        limiter.settle(new, 0);
        assert!(limiter.try_acquire(10).is_ok());
    });
}

#[test]
fn a_refund_survives_an_upgrade() {
    each_route(&COUNTING, quota("1000/day"), |under, _| {
        let estimate = under(quota("1000/day")).try_acquire(600).unwrap();
        let upgraded = under(quota("2000/day"));
        upgraded.try_acquire(1).unwrap();
        upgraded.settle(estimate, 250);
        assert_eq!(upgraded.available(), 1_749);
    });
}

#[test]
fn a_quota_for_a_while_ends_by_itself() {
    each(&COUNTING, quota("10/day"), |limiter, clock| {
        limiter.set_quota_for(quota("50/day"), secs(60));
        assert_eq!(limiter.try_acquire(8).unwrap().remaining(), 42);
        clock.advance(secs(60));
        assert_eq!((limiter.usage().quota, drain(&limiter)), (quota("10/day"), 2));
    });
}

#[test]
fn charges_under_a_smaller_quota_add_to_the_usage_that_is_remembered() {
    let (large, small) = (quota("10/day burst 1000"), quota("10/day"));
    each(&[Algorithm::TokenBucket], large, |limiter, clock| {
        limiter.try_acquire(500).unwrap();
        limiter.set_quota(small);
        clock.advance(secs(86_400));
        limiter.try_acquire(10).unwrap();
        limiter.set_quota(large);
        assert_eq!(limiter.available(), 500);
    });
}

#[test]
fn the_end_of_a_quota_for_a_while_neither_lengthens_a_wait_nor_cuts_a_pause_short() {
    each(&[Algorithm::TokenBucket], quota("10/s"), |limiter, _| {
        limiter.set_quota_for(quota("1/s"), secs(60));
        limiter.try_acquire(1).unwrap();
        assert_eq!(wait_for(&limiter, 1), Some(secs(1)));
        limiter.pause(secs(90));
        assert_eq!(wait_for(&limiter, 1), Some(secs(90)));
    });
}
