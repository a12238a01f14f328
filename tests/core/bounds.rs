//! Every verb at random, held to the rules for changes of quota and refunds with no allowance.

use std::{collections::BTreeMap, time::Duration};

use proptest::prelude::*;
use rateweir::*;

use crate::{changes::each_route, support::*};

#[derive(Clone, Debug)]
enum Step {
    Wait(u64),
    Change(usize),
    Take(u64),
    TakeUpTo(u64),
    Join(u64),
    Peek(u64),
    ReserveAndCancel(u64),
    /// Which grant, and its true cost in quarters.
    Settle(prop::sample::Index, u64),
    Pause(u64),
    Resume,
    Reset,
    Sync(u64, Option<u64>),
    SlowDown,
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        12 => prop_oneof![0..6u64, 0..60u64].prop_map(Step::Wait),
        12 => (0..3usize).prop_map(Step::Change),
        12 => (1..8u64).prop_map(Step::Take),
        12 => (1..30u64).prop_map(Step::TakeUpTo),
        4 => (1..8u64).prop_map(Step::Join),
        2 => (0..8u64).prop_map(Step::Peek),
        2 => (1..8u64).prop_map(Step::ReserveAndCancel),
        14 => (any::<prop::sample::Index>(), prop_oneof![3 => 0..4u64, 1 => 4..40u64]).prop_map(|(which, part)| Step::Settle(which, part)),
        1 => (0..20u64).prop_map(Step::Pause),
        4 => Just(Step::Resume),
        1 => Just(Step::Reset),
        1 => (0..20u64, prop::option::of(0..20u64)).prop_map(|(left, reset)| Step::Sync(left, reset)),
        1 => Just(Step::SlowDown),
    ]
}

fn any_quota() -> impl Strategy<Value = Quota> {
    let period = prop::sample::select(&[10, 14, 60][..]);
    (1..20u64, period, 1..25u64).prop_map(|(count, period, burst)| {
        Quota::new(count, Duration::from_nanos(period)).unwrap().with_burst(burst)
    })
}

/// A grant at its true cost.
struct Charge {
    at: Duration,
    quota: Quota,
    cost: u64,
}

/// The charges since the last reset, before each reset and at the end.
fn run(
    under: &dyn Fn(Quota) -> Limiter,
    clock: &ManualClock,
    quotas: [Quota; 3],
    steps: &[Step],
) -> Vec<Vec<Charge>> {
    let (mut quota, mut limiter) = (quotas[0], under(quotas[0]));
    let (mut spans, mut unsettled) = (vec![Vec::<Charge>::new()], Vec::new());
    let open = TokenBucket::new(Quota::UNLIMITED);
    for step in steps {
        let mut granted = None;
        match *step {
            Step::Wait(nanos) => clock.advance(Duration::from_nanos(nanos)),
            Step::Change(index) => (quota, limiter) = (quotas[index], under(quotas[index])),
            Step::Take(cost) => granted = limiter.try_acquire(cost).ok(),
            Step::TakeUpTo(most) => granted = limiter.try_acquire_up_to(most).ok(),
            Step::Join(cost) => {
                let joint = Joint::new([(&open, 1), (&limiter, cost)]);
                granted = joint.acquire_blocking_timeout(Duration::ZERO).ok().map(|[_, it]| it);
            }
            Step::Peek(cost) => _ = limiter.peek(cost),
            Step::ReserveAndCancel(cost) => _ = limiter.reserve(cost).map(|it| limiter.cancel(it)),
            Step::Settle(which, quarters) if !unsettled.is_empty() => {
                let (span, index, grant): (usize, usize, Granted) =
                    unsettled.remove(which.index(unsettled.len()));
                // Debt is beyond any bound, but must make no room for other grants.
                let actual = grant.cost() * quarters / 4;
                spans[span][index].cost = actual.min(grant.cost());
                limiter.settle(grant, actual);
            }
            Step::Settle(..) => {}
            Step::Pause(nanos) => limiter.pause(Duration::from_nanos(nanos)),
            Step::Resume => limiter.resume(),
            Step::Reset => {
                limiter.reset();
                spans.push(Vec::new());
            }
            Step::Sync(remaining, reset) => {
                let reset_after = reset.map(Duration::from_nanos);
                limiter.sync(ServerCount { remaining, reset_after, in_flight: 0 });
            }
            Step::SlowDown => limiter.slow_down(),
        }
        if let Some(granted) = granted {
            let span = spans.len() - 1;
            let at = Duration::from_nanos(clock.now_nanos());
            spans[span].push(Charge { at, quota, cost: granted.cost() });
            unsettled.push((span, spans[span].len() - 1, granted));
        }
    }
    spans
}

/// The one limiter that must admit all that was admitted under `quota`.
fn envelope(algorithm: Algorithm, quotas: [Quota; 3], quota: Quota) -> Quota {
    if WINDOWS.contains(&algorithm) {
        let alike = quotas.into_iter().filter(|other| other.period() == quota.period());
        return alike.max_by_key(Quota::count).unwrap();
    }
    // 420 is a multiple of every period.
    let fastest =
        quotas.into_iter().max_by_key(|it| it.count() as u128 * 420 / it.period().as_nanos());
    fastest.unwrap().with_burst(quotas.iter().map(Quota::burst).max().unwrap())
}

proptest! {
    #![proptest_config(seeded(std::env::var("PROPTEST_CASES").map_or(400, |it| it.parse().unwrap())))]

    #[test]
    fn no_sequence_of_verbs_mints_tokens(
        algorithm in prop::sample::select(&CORE[..]),
        quotas in prop::array::uniform3(any_quota()),
        steps in prop::collection::vec(any_step(), 1..80),
    ) {
        each_route(&[algorithm], quotas[0], |under, clock| {
            for charges in run(&under, &clock, quotas, &steps) {
                let (time, mut referees) = (ManualClock::new(), BTreeMap::new());
                let judged_as = if algorithm == LEAKY { Algorithm::TokenBucket } else { algorithm };
                for Charge { at, quota, cost } in charges {
                    let bound = envelope(algorithm, quotas, quota);
                    let referee = referees.entry(bound.period()).or_insert_with(|| direct(judged_as, bound, time.clone()));
                    time.set(at);
                    assert!(referee.try_acquire(cost).is_ok(), "{cost} at {at:?} passes {bound}");
                }
            }
        });
    }

    #[test]
    fn no_change_locks_out_and_going_back_frees_nothing(
        algorithm in prop::sample::select(&COUNTING[..]),
        quotas in prop::array::uniform3(any_quota()),
        history in prop::collection::vec((0..3usize, 1..25u64, 0..30u64), 1..12),
        next in 0..3usize,
    ) {
        each_route(&[algorithm], quotas[0], |under, clock| {
            let (mut last_charge, mut last) = (None, quotas[0]);
            for &(index, most, gap) in &history {
                last = quotas[index];
                if under(last).try_acquire_up_to(most).is_ok() {
                    last_charge = Some(Duration::from_nanos(clock.now_nanos()));
                }
                clock.advance(Duration::from_nanos(gap));
            }
            let before = under(last).available();

            let time = ManualClock::new();
            let exhausted = direct(algorithm, quotas[next], time.clone());
            time.set(last_charge.unwrap());
            drain(&exhausted);
            time.set(Duration::from_nanos(clock.now_nanos()));
            let moved = under(quotas[next]);
            moved.try_acquire(u64::MAX).unwrap_err();
            for cost in 1..=moved.usage().capacity {
                assert!(wait_for(&moved, cost) <= wait_for(&exhausted, cost), "a cost of {cost}");
            }
            assert!(under(last).available() <= before);
        });
    }
}
