//! `apply_to_bytes`, called as a store calls it.

use std::{collections::HashSet, time::Duration};

use proptest::{prelude::*, sample::select};
use rateweir::{
    engine::{Holder, LimitState, Mode, Operation, Rules, Take, Turn, Waiting, apply_all},
    store::{Applied, LimitName, Step, apply_to_bytes},
    *,
};

use crate::support::*;

const SECOND: u64 = 1_000_000_000;

fn run(rules: Rules, operation: Operation, value: Option<&[u8]>, now: u64) -> Applied {
    let limit = &LimitName::new("app", "api", rules.algorithm);
    apply_to_bytes(&[Step { limit, key: b"ada", rules, operation }], &[value], now)
}

fn bucket() -> Rules {
    Rules::new(Algorithm::TokenBucket, quota("10/10s"))
}

fn take(cost: u64) -> Operation {
    Operation::Take(Take::exactly(cost))
}

fn holder(number: u64) -> Holder {
    Holder { number, lasts: secs(1) }
}

fn waiter(has_waited: bool) -> Operation {
    let mut take = Take::exactly(1);
    let turn = Turn { priority: Priority::Low, arrival: 5 };
    take.waiting = Some(Waiting { turn, has_waited, may_overtake: true });
    Operation::Take(take)
}

fn any_quota() -> impl Strategy<Value = Quota> {
    let texts = ["7/s", "20/s burst 3", "3/min", "0/s", "9/month", "3 in flight", "unlimited"];
    select([&texts.map(quota)[..], &[quota("100/s").split(7).unwrap()]].concat())
}

fn any_operation() -> impl Strategy<Value = Operation> {
    let request = (1..5u64, 0..4u64, any::<bool>()).prop_map(|(cost, number, locks_out)| {
        let mut take = Take::exactly(cost);
        take.holder = Some(holder(number));
        take.lockout = locks_out.then(|| Lockout::new(ms(20), ms(300)));
        Operation::Take(take)
    });
    let count = ServerCount { remaining: 2, reset_after: Some(secs(1)), in_flight: 0 };
    let turn = Turn { priority: Priority::High, arrival: 1 };
    let others = vec![
        Operation::Take(Take::exactly(2).in_mode(Mode::Reserve)),
        Operation::Usage { ahead: 0 },
        Operation::Settle { receipt: engine::Receipt::unrefundable(1), actual: 30 },
        Operation::Release { places: 1, holder: Some(1) },
        Operation::Renew { places: 1, holder: holder(2) },
        Operation::Pause(ms(100)),
        Operation::Resume,
        Operation::Reset,
        Operation::Sync(count),
        Operation::SlowDown,
        Operation::Claim { turn, cost: 2 },
        waiter(true),
        waiter(false),
    ];
    let set_quota = (any_quota(), proptest::option::of(Just(secs(1))))
        .prop_map(|(quota, lasts)| Operation::SetQuota { quota: Some(quota), lasts });
    prop_oneof![4 => request, 5 => select(others), 1 => set_quota]
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn a_state_in_bytes_answers_as_one_in_memory(
        algorithm in select(&ALL[..]),
        quotas in [any_quota(), any_quota()],
        calls in proptest::collection::vec((0..SECOND / 3, 0..2usize, any_operation()), 60),
    ) {
        let (mut state, mut value, mut now) = (LimitState::new(), None, 1_800_000_000 * SECOND);
        for (gap, plan, operation) in calls {
            now += gap;
            let mut rules = Rules::new(algorithm, quotas[plan]);
            // A permit is renewed under the quota that gave it.
            if matches!(operation, Operation::Renew { .. }) {
                rules.quota = Quota::in_flight(3);
            }
            let expected = apply_all(&mut [(&mut state, rules, operation)], now);
            let mut applied = run(rules, operation, value.as_deref(), now);
            let expected = expected.map_err(StoreError::Denied);
            prop_assert_eq!(format!("{:?}", applied.outcome), format!("{expected:?}"));
            value = applied.writes.pop().map(|write| write.value).or(value);
        }
    }
}

#[test]
fn a_value_expires_when_a_new_one_would_do() {
    let expiry = |operation| run(bucket(), operation, None, SECOND).writes[0].expires_at;
    assert_eq!(expiry(take(3)), Some(4 * SECOND));
    assert_eq!(expiry(Operation::Pause(secs(60))), Some(61 * SECOND));
    assert_eq!(expiry(Operation::Pause(Duration::MAX)), None);
    assert_eq!(expiry(Operation::SetQuota { quota: Some(quota("1/s")), lasts: None }), None);
}

#[test]
fn a_look_or_a_plain_refusal_writes_nothing() {
    assert!(run(bucket(), Operation::Usage { ahead: 0 }, None, 0).writes.is_empty());
    let value = run(bucket(), take(10), None, 0).writes.remove(0).value;
    let refused = run(bucket(), take(5), Some(&value), SECOND);
    assert!(matches!(refused.outcome, Err(StoreError::Denied(_))) && refused.writes.is_empty());
}

#[test]
fn a_bad_value_is_an_error_until_it_is_reset() {
    let value = run(bucket(), take(10), None, 0).writes.remove(0).value;
    let log = Rules::new(Algorithm::SlidingLog, bucket().quota);
    let mut bad = vec![b"OK".to_vec(), run(log, take(1), None, 0).writes.remove(0).value];
    for index in 0..value.len() {
        bad.push(value[..index].to_vec());
        bad.push([&value[..index], &[value[index] ^ 1], &value[index + 1..]].concat());
    }
    for bad in bad {
        let Applied { writes, outcome, .. } = run(bucket(), take(1), Some(&bad), 0);
        assert!(writes.is_empty());
        assert!(
            matches!(outcome, Err(StoreError::Unreadable(key)) if key == "app:api:token_bucket:ada")
        );
        let cleared = run(bucket(), Operation::Reset, Some(&bad), 0).writes.remove(0);
        assert_eq!(cleared.expires_at, Some(0));
        assert!(run(bucket(), take(10), Some(&cleared.value), 0).outcome.is_ok());
    }
}

#[test]
fn the_wrong_number_of_values_is_an_error() {
    let limit = &LimitName::new("app", "api", Algorithm::TokenBucket);
    let step = Step { limit, key: b"", rules: bucket(), operation: take(1) };
    let outcome = apply_to_bytes(&[step], &[None::<&[u8]>; 0], 0).outcome;
    assert!(matches!(outcome, Err(StoreError::Invalid(_))));
}

#[test]
fn a_log_survives_a_clock_that_is_set_back_to_before_its_debt_was_repaid() {
    let rules = Rules::new(Algorithm::SlidingLog, quota("3/10s"));
    let debt = Operation::Settle { receipt: engine::Receipt::unrefundable(0), actual: 4 };
    let mut value = None;
    let mut call = |operation, second| {
        let mut applied = run(rules, operation, value.as_deref(), second * SECOND);
        value = applied.writes.pop().map(|write| write.value).or(value.take());
        applied.outcome.map(drop)
    };
    call(debt, 100).unwrap();
    call(Operation::Usage { ahead: 0 }, 110).unwrap();
    call(take(2), 101).unwrap();
    assert!(call(take(1), 110).is_err());
    call(take(3), 111).unwrap();
}

#[test]
fn no_two_keys_share_a_storage_key() {
    let texts = ["", "a", "a:", ":a", "%3A", "a b", "token_bucket"];
    let mut names = Vec::new();
    for (prefix, name) in texts.iter().flat_map(|prefix| texts.map(|name| (prefix, name))) {
        for algorithm in ALL {
            let plain = LimitName::new(prefix, name, algorithm);
            for group in texts.map(|text| Some(text.to_owned())).into_iter().chain([None]) {
                let mut grouped = plain.clone();
                grouped.group = group;
                names.push(grouped);
            }
        }
    }
    let mut seen = HashSet::new();
    for limit in &names {
        for key in texts.map(str::as_bytes).into_iter().chain([&b"\xff"[..], b"\xfe"]) {
            let stored = Step { limit, key, rules: bucket(), operation: take(1) }.storage_key();
            assert!(stored.bytes().all(|byte| byte.is_ascii_graphic()));
            assert!(seen.insert(stored), "{limit:?} {key:?}");
        }
    }
}

#[test]
fn each_algorithm_keeps_its_storage_key() {
    for (algorithm, stored) in [
        (Algorithm::TokenBucket, "p:n:token_bucket:k"),
        (Algorithm::LeakyBucket { delay_after: 0 }, "p:n:leaky_bucket:k"),
        (Algorithm::LeakyBucket { delay_after: 5 }, "p:n:leaky_bucket-delay_after-5:k"),
        (Algorithm::FixedWindow, "p:n:fixed_window:k"),
        (Algorithm::SlidingWindow, "p:n:sliding_window:k"),
        (Algorithm::SlidingLog, "p:n:sliding_log:k"),
        (Algorithm::WarmUp(ms(0)), "p:n:warm_up-0ns:k"),
        (Algorithm::WarmUp(ms(1_500)), "p:n:warm_up-1500000000ns:k"),
        (Algorithm::WarmUp(ms(90_000)), "p:n:warm_up-90s:k"),
    ] {
        let limit = &LimitName::new("p", "n", algorithm);
        let step = Step { limit, key: b"k", rules: bucket(), operation: take(1) };
        assert_eq!(step.storage_key(), stored);
    }
}

/// Stores hold these keys and bytes, so they never change. They have what a saved limiter leaves
/// out: a holder, a claim, a record of refunds and a timer's lateness.
#[test]
fn format_1_is_pinned() {
    let mut place = Take::exactly(1);
    place.holder = Some(holder(77));
    let claim = Operation::Claim { turn: Turn { priority: Priority::Low, arrival: 9 }, cost: 2 };
    let histories = [
        (Rules::new(WARM_UP, quota("3 in flight")), [Operation::Take(place), claim]),
        (Rules::new(LEAKY, quota("1/s")), [take(1), waiter(true)]),
        (bucket(), [take(5), Operation::Reset]),
    ];
    let mut lines = String::new();
    for (rules, [first, second]) in histories {
        let value = run(rules, first, None, SECOND).writes.remove(0).value;
        let later = if rules.quota.is_in_flight() { SECOND } else { 2 * SECOND + 9 };
        let write = run(rules, second, Some(&value), later).writes.remove(0);
        let hex: String = write.value.iter().map(|byte| format!("{byte:02x}")).collect();
        lines += &format!("{}\t{hex}\n", write.key);
        assert!(run(rules, Operation::Resume, Some(&write.value), later).outcome.is_ok());
    }
    assert_eq!(lines, include_str!("format-1.tsv"));
}

#[test]
fn a_claim_in_bytes_keeps_its_priority() {
    for (priority, left) in [(Priority::High, 6), (Priority::Normal, 6), (Priority::Low, 10)] {
        let claim = Operation::Claim { turn: Turn { priority, arrival: 1 }, cost: 4 };
        let value = run(bucket(), claim, None, 0).writes.remove(0).value;
        let reply = run(bucket(), take(0), Some(&value), 0).outcome.unwrap().into_iter().next();
        assert_eq!(reply.unwrap().into_result().unwrap().remaining(), left);
    }
}

#[test]
fn places_in_bytes_stay_taken_while_the_key_is_under_a_rate() {
    let places = Rules::new(Algorithm::TokenBucket, quota("3 in flight"));
    let value = run(places, take(3), None, 0).writes.remove(0).value;
    let value = run(bucket(), take(1), Some(&value), 0).writes.remove(0).value;
    let outcome = run(places, take(1), Some(&value), 0).outcome;
    assert!(matches!(outcome, Err(StoreError::Denied(it)) if it.reason() == Reason::Busy));
}
