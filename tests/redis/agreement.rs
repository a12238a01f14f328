//! The script gives the engine's answer to every operation.

use std::{cell::Cell, time::Duration};

use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::TestRunner,
};
use rateweir::{engine::*, *};

use crate::{
    meddler::{START, store_on},
    support::{redis_server::Server, *},
    twins::{MICRO, Order, Twins, receipt, take},
};

/// Tokens are in thousandths of the capacity, and times in thousandths of the first quota's period.
#[derive(Clone, Debug)]
enum Action {
    Wait(u32),
    Take(Ask),
    /// On both keys, all or nothing.
    Join(Ask, Ask),
    /// Asks, and if refused comes back one microsecond early and then on time.
    Insist(u64),
    /// Takes a token, and if that passes sets the clock back.
    SetBack(u32),
    /// Which grant, and the actual cost in quarters of it.
    Settle(Index, u64),
    Cancel(Index),
    /// Which grant, and whether to name its holder.
    Release(Index, bool),
    Renew(u64, u64, u32),
    Usage(u64),
    Pause(u32),
    SetQuota(Option<Index>, Option<u32>),
    Sync(u64, Option<u32>, u64),
    Claim(Turn, u64),
    Plain(Operation),
}

#[derive(Clone, Debug)]
struct Ask {
    least: u64,
    more: u64,
    mode: Mode,
    ahead: u64,
    waiting: Option<Waiting>,
    is_repeat: bool,
    lockout: Option<u32>,
    holder: Option<(u64, u32)>,
}

/// An action, and the caller's quota if it is not the first, with whether the call names it.
type Move = (Action, Option<(Index, bool)>);

fn rarely<S: Strategy>(strategy: S) -> impl Strategy<Value = Option<S::Value>> {
    prop::option::weighted(0.15, strategy)
}

fn any_turn() -> impl Strategy<Value = Turn> {
    let priority = select(&[Priority::High, Priority::Normal, Priority::Low][..]);
    (priority, 1..4u64).prop_map(|(priority, arrival)| Turn { priority, arrival })
}

fn any_ask() -> impl Strategy<Value = Ask> {
    let mode = prop_oneof![
        5 => Just(Mode::Charge),
        3 => select(&[Mode::Reserve, Mode::Check, Mode::Peek][..]),
    ];
    let waiting = (any_turn(), any::<bool>()).prop_map(|(turn, has_waited)| Waiting {
        turn,
        has_waited,
        may_overtake: true,
    });
    let costs = (prop_oneof![0..300u64, 0..1100u64], rarely(0..900u64), rarely(0..1500u64));
    let others =
        (prop::bool::weighted(0.1), rarely(0..400u32), prop::option::of((0..4u64, 1..900u32)));
    (costs, mode, prop::option::weighted(0.3, waiting), others).prop_map(
        |((least, more, ahead), mode, waiting, (is_repeat, lockout, holder))| {
            let (more, ahead) = (more.unwrap_or(0), ahead.unwrap_or(0));
            Ask { least, more, mode, ahead, waiting, is_repeat, lockout, holder }
        },
    )
}

/// One that the script's quick paths may decide.
fn plain_ask() -> impl Strategy<Value = Ask> {
    (any_ask(), prop_oneof![1..100u64, 1..1000u64]).prop_map(|(ask, least)| Ask {
        least,
        more: 0,
        mode: Mode::Charge,
        ahead: 0,
        ..ask
    })
}

fn any_move() -> impl Strategy<Value = Move> {
    let (index, span) = (any::<Index>, || 0..1500u32);
    let action = prop_oneof![
        16 => prop_oneof![0..30u32, 0..300u32, span()].prop_map(Action::Wait),
        30 => any_ask().prop_map(Action::Take),
        4 => (any_ask(), any_ask()).prop_map(|(one, other)| Action::Join(one, other)),
        5 => (0..1000u64).prop_map(Action::Insist),
        1 => (0..4000u32).prop_map(Action::SetBack),
        10 => (index(), prop_oneof![0..6u64, 0..60u64]).prop_map(|(it, cost)| Action::Settle(it, cost)),
        2 => index().prop_map(Action::Cancel),
        2 => (index(), any::<bool>()).prop_map(|(it, is_named)| Action::Release(it, is_named)),
        1 => (0..500u64, 0..4u64, span()).prop_map(|(places, it, lasts)| Action::Renew(places, it, lasts)),
        6 => prop_oneof![Just(0), 0..1500u64].prop_map(Action::Usage),
        1 => (0..300u32).prop_map(Action::Pause),
        2 => (prop::option::of(index()), prop::option::of(span())).prop_map(|(it, lasts)| Action::SetQuota(it, lasts)),
        2 => (0..1000u64, prop::option::of(span()), 0..100u64).prop_map(|(left, reset, sent)| Action::Sync(left, reset, sent)),
        2 => (any_turn(), prop_oneof![Just(0), 0..900u64]).prop_map(|(turn, cost)| Action::Claim(turn, cost)),
        4 => select(&[Operation::Resume, Operation::Reset, Operation::SlowDown][..]).prop_map(Action::Plain),
    ];
    (action, prop::option::weighted(0.25, (index(), any::<bool>())))
}

fn one_quota() -> impl Strategy<Value = Vec<Quota>> {
    let named = [
        "1/year",
        "1_000_000_000/s",
        "999_983/day",
        "3/s burst 10",
        "12.5/s",
        "1000/s burst 5",
        "200/50ms",
        "7/min burst 2",
        "700_000_000/s burst 65536",
        "1000000000000000/year",
        "50/month",
        "6 in flight",
    ];
    let random = (0..=12u32, 0..=13u32)
        .prop_flat_map(|(count, period)| (1..=10u64.pow(count), 1..=10u64.pow(period)))
        .prop_map(|(count, micros)| Quota::new(count, Duration::from_micros(micros)).unwrap());
    prop_oneof![select(named.map(quota).to_vec()), random].prop_map(|quota| vec![quota])
}

/// When a bucket changes quota, each side rounds the fraction of a token up to its own smallest
/// part. Within each of these families those parts are the same, so the answers must be too.
fn several_quotas() -> impl Strategy<Value = Vec<Quota>> {
    let families = [
        &["10/s", "3/s burst 10", "25/s", "7/s burst 2", "1000/s burst 40"][..],
        &["7000/s", "11000/min", "13000/day", "17000/2s", "7000/s burst 900", "19000/h"],
        &["10/day", "25/day", "4/day burst 20", "20/calendar day", "40/calendar week", "70/month"],
    ];
    select(families.to_vec()).prop_flat_map(|family| {
        let usual = || select(family).prop_map(quota);
        let odd = select(&["unlimited", "0/s", "5 in flight", "9 in flight", "30/month"][..]);
        let any = prop_oneof![4 => usual(), 1 => odd.prop_map(quota)];
        (usual(), prop::collection::vec(any, 1..4))
            .prop_map(|(first, others)| [vec![first], others].concat())
    })
}

struct Game {
    twins: Twins,
    algorithm: Algorithm,
    quotas: Vec<Quota>,
    /// The engine's receipt and Redis's, for grants on the first key.
    grants: Vec<[Receipt; 2]>,
}

impl Game {
    fn span(&self, thousandths: u32) -> Duration {
        let period = Some(self.quotas[0].period()).filter(|it| !it.is_zero()).unwrap_or(secs(1));
        Duration::from_micros((period * thousandths / 1000).as_micros() as u64)
    }

    fn tokens(&self, rules: Rules, thousandths: u64) -> u64 {
        let capacity = match rules.quota.burst() {
            0 | u64::MAX => 10,
            burst => burst,
        };
        (capacity * thousandths).div_ceil(1000)
    }

    /// A waiter who is late is charged as of when it was due, which Redis rounds to a microsecond.
    fn has_whole_gaps(&self) -> bool {
        matches!(self.quotas[..], [only] if only.period().as_micros() % u128::from(only.count()) == 0)
    }

    fn take(&self, rules: Rules, ask: &Ask) -> Operation {
        let least = self.tokens(rules, ask.least);
        let mut take = Take::between(least, least + self.tokens(rules, ask.more)).in_mode(ask.mode);
        take.ahead = self.tokens(rules, ask.ahead);
        take.waiting = ask.waiting.map(|waiting| Waiting {
            has_waited: waiting.has_waited && self.has_whole_gaps(),
            ..waiting
        });
        take.is_repeat = ask.is_repeat;
        take.lockout = ask.lockout.map(|first| Lockout::new(self.span(first), self.span(900)));
        take.holder = ask.holder.map(|(number, lasts)| Holder { number, lasts: self.span(lasts) });
        Operation::Take(take)
    }

    /// Runs one operation on the first key. A refusal gives Redis's wait.
    async fn run(
        &mut self,
        rules: Rules,
        operations: [Operation; 2],
    ) -> Result<(), Option<Duration>> {
        let [engine, redis] = self.twins.run(&[Order { key: 0, rules, operations }]).await;
        let replies = [redis.map_err(|denied| denied.retry_after())?, engine.unwrap()];
        let [redis, engine] = replies.map(|mut replies| receipt(replies.remove(0)));
        assert_eq!(engine.cost, redis.cost);
        if engine.cost > 0 {
            self.grants.push([engine, redis]);
        }
        Ok(())
    }

    fn with_grant(&mut self, which: Index, make: impl Fn(Receipt) -> Operation) -> [Operation; 2] {
        let receipts = match self.grants.len() {
            0 => [Receipt::unrefundable(1); 2],
            grants => self.grants.remove(which.index(grants)),
        };
        receipts.map(make)
    }

    async fn insist(&mut self, rules: Rules, cost: u64) {
        let Err(Some(wait)) = self.run(rules, [take(cost); 2]).await else { return };
        if wait < YEAR {
            for step in [wait - MICRO, MICRO] {
                self.twins.advance(step);
                _ = self.run(rules, [take(cost); 2]).await;
            }
        }
    }

    async fn play(&mut self, (action, other): Move) {
        let (quota, is_named) = other.map_or((self.quotas[0], false), |(which, is_named)| {
            (*which.get(&self.quotas), is_named)
        });
        let rules = Rules { algorithm: self.algorithm, quota, is_named };
        let tokens = |thousandths| self.tokens(rules, thousandths);
        let operations = match action {
            // Which booking is the last, or which wait is longer, may turn on less than a microsecond.
            Action::Cancel(_) | Action::Join(..) if is_finer_than_redis(self.quotas[0]) => return,
            Action::Wait(span) => return self.twins.advance(self.span(span)),
            Action::Insist(cost) => return self.insist(rules, tokens(cost)).await,
            Action::Join(one, other) => {
                let order = |key, ask| Order { key, rules, operations: [self.take(rules, ask); 2] };
                let request = [order(0, &one), order(1, &other)];
                return drop(self.twins.run(&request).await);
            }
            Action::SetBack(span) => return self.set_back(rules, self.span(span)).await,
            Action::Take(ask) => [self.take(rules, &ask); 2],
            // The script's debt saturates at 2^52 tokens, sooner than the engine's.
            Action::Settle(which, quarters) => self.with_grant(which, |receipt| {
                let actual = (receipt.cost * quarters / 4).min(receipt.cost + (1 << 44));
                Operation::Settle { receipt, actual }
            }),
            Action::Cancel(which) => self.with_grant(which, Operation::Cancel),
            Action::Release(which, is_named) => self.with_grant(which, |receipt| {
                let holder = (is_named && receipt.expires == 0).then_some(receipt.note);
                Operation::Release { places: receipt.cost, holder }
            }),
            Action::Renew(places, number, lasts) => {
                let holder = Holder { number, lasts: self.span(lasts) };
                [Operation::Renew { places: tokens(places), holder }; 2]
            }
            Action::Usage(ahead) => [Operation::Usage { ahead: tokens(ahead) }; 2],
            Action::Pause(span) => [Operation::Pause(self.span(span)); 2],
            Action::SetQuota(which, lasts) => {
                let quota = which.map(|which| *which.get(&self.quotas));
                [Operation::SetQuota { quota, lasts: lasts.map(|span| self.span(span)) }; 2]
            }
            Action::Sync(left, reset, sent) => {
                let (remaining, in_flight) = (tokens(left), tokens(sent));
                let reset_after = reset.map(|span| self.span(span));
                [Operation::Sync(ServerCount { remaining, reset_after, in_flight }); 2]
            }
            Action::Claim(turn, cost) => [Operation::Claim { turn, cost: tokens(cost) }; 2],
            Action::Plain(operation) => [operation; 2],
        };
        _ = self.run(rules, operations).await;
    }

    /// A state in memory lets go of what has expired whenever it is looked at, and one on Redis only
    /// when it is written. So the clock goes back only once both keys have just been written.
    async fn set_back(&mut self, rules: Rules, step: Duration) {
        let both = |operation| [0, 1].map(|key| Order { key, rules, operations: [operation; 2] });
        let [outcome, _] = self.twins.run(&both(take(1))).await;
        if outcome.is_ok() {
            self.twins.set_back(step);
            _ = self.twins.run(&both(Operation::Usage { ahead: 0 })).await;
        }
    }
}

fn is_finer_than_redis(quota: Quota) -> bool {
    !quota.is_in_flight() && quota.period().as_micros() < quota.count().into()
}

fn agrees_under(quotas: impl Strategy<Value = Vec<Quota>>, moves: impl Strategy<Value = Move>) {
    let (server, clock) = (Server::running(), ManualClock::new());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (store, case) = (runtime.block_on(store_on(&server, &clock, 1)), Cell::new(0));
    let algorithm = prop_oneof![
        6 => select(&CORE[..]),
        1 => Just(Algorithm::LeakyBucket { delay_after: 2 }),
    ];
    let cases = (algorithm, quotas, 0..1u64 << 44, prop::collection::vec(moves, 1..50));
    let count = std::env::var("AGREEMENT_CASES").map_or(500, |count| count.parse().unwrap());
    let outcome =
        TestRunner::new(seeded(count)).run(&cases, |(algorithm, quotas, phase, moves)| {
            clock.set(START + Duration::from_micros(phase));
            let twins =
                Twins::new(&store, &clock, &case.replace(case.get() + 1).to_string(), algorithm);
            let quotas = quotas.into_iter().map(|quota| algorithm.counts(quota)).collect();
            let mut game = Game { twins, algorithm, quotas, grants: Vec::new() };
            moves.into_iter().for_each(|next| runtime.block_on(game.play(next)));
            Ok(())
        });
    outcome.unwrap();
}

#[test]
fn under_one_quota() {
    agrees_under(one_quota(), any_move());
}

#[test]
fn under_changing_quotas() {
    agrees_under(several_quotas(), any_move());
}

/// Most runs of mixed moves soon give a key extras, and so leave the script's quick paths.
#[test]
fn on_plain_keys() {
    let action = prop_oneof![
        10 => prop_oneof![0..30u32, 0..300u32, 0..2500u32].prop_map(Action::Wait),
        20 => prop_oneof![1..100u64, 1..1100u64].prop_map(Action::Insist),
        8 => (plain_ask(), plain_ask()).prop_map(|(one, other)| Action::Join(one, other)),
        2 => plain_ask().prop_map(Action::Take),
        1 => (any::<Index>(), 0..12u64).prop_map(|(it, cost)| Action::Settle(it, cost)),
    ];
    agrees_under(one_quota(), action.prop_map(|action| (action, None)));
}

async fn twins(server: &Server, name: &str, algorithm: Algorithm) -> Twins {
    let clock = ManualClock::new();
    clock.set(START);
    Twins::new(&store_on(server, &clock, 1).await, &clock, name, algorithm)
}

#[tokio::test]
async fn nothing_drifts_over_thousands_of_calls() {
    let (server, awkward) = (Server::running(), quota("999_983/day"));
    let mut twins = twins(&server, "n", Algorithm::TokenBucket).await;
    _ = twins.ask(awkward, take(999_983)).await;
    let mut admitted = 0;
    for _ in 0..2_000 {
        twins.advance(Duration::from_micros(43_200_000));
        let [_, redis] = twins.ask(awkward, Operation::Take(Take::between(1, u64::MAX))).await;
        admitted += receipt(redis.unwrap().remove(0)).cost;
    }
    assert_eq!(admitted, 999_983);
}

#[tokio::test]
async fn requests_in_one_batch_see_each_other() {
    let (server, quotas) = (Server::running(), [quota("20/s"), quota("25/s")]);
    for (name, algorithm) in CORE.into_iter().enumerate() {
        let mut twins = twins(&server, &name.to_string(), algorithm).await;
        _ = twins.ask(quotas[0], take(0)).await;
        for round in 0..30 {
            twins.advance(ms(330));
            let order = |at: usize| {
                let mode = if at % 7 == 6 { Mode::Peek } else { Mode::Charge };
                let take = Take::exactly([2, 2, 2, 9, 1, 1][at % 6]).in_mode(mode);
                let rules = Rules::new(algorithm, quotas[usize::from(at == round)]);
                let on = |key| Order { key, rules, operations: [Operation::Take(take); 2] };
                if at % 8 == 5 { vec![on(0), on(1)] } else { vec![on(at / 5 % 2)] }
            };
            let requests: Vec<_> = (0..24).map(order).collect();
            twins.run_at_once(&requests.iter().map(|it| &it[..]).collect::<Vec<_>>()).await;
        }
    }
}

/// Mixed moves seldom settle while a server's count or a slowdown stands.
#[test]
fn on_refunds_under_a_servers_count_or_a_slowdown() {
    let action = prop_oneof![
        8 => prop_oneof![0..30u32, 0..300u32].prop_map(Action::Wait),
        12 => plain_ask().prop_map(|ask| Action::Take(Ask { lockout: None, ..ask })),
        10 => (any::<Index>(), prop_oneof![Just(0), 0..9u64]).prop_map(|(it, cost)| Action::Settle(it, cost)),
        2 => any::<Index>().prop_map(Action::Cancel),
        4 => (0..2000u64, 500..3000u32).prop_map(|(left, reset)| Action::Sync(left, Some(reset), 0)),
        1 => Just(Action::Plain(Operation::SlowDown)),
    ];
    let other_quota = prop::option::weighted(0.15, (any::<Index>(), any::<bool>()));
    agrees_under(several_quotas(), (action, other_quota));
}

#[tokio::test]
async fn a_leaky_bucket_makes_up_for_a_late_timer() {
    let (server, quota) = (Server::running(), quota("1000/s"));
    let mut twins = twins(&server, "n", LEAKY).await;
    let waiter = |has_waited| {
        let mut take = Take::exactly(1);
        let turn = Turn { priority: Priority::Normal, arrival: 1 };
        take.waiting = Some(Waiting { turn, has_waited, may_overtake: false });
        Operation::Take(take)
    };
    _ = twins.ask(quota, take(1)).await;
    twins.advance(ms(5));
    let mut passed = 0;
    while twins.ask(quota, waiter(passed == 0)).await[1].is_ok() {
        passed += 1;
    }
    assert_eq!(passed, 5);
}

#[tokio::test]
async fn debt_under_a_smaller_quota_adds_to_what_is_remembered() {
    let server = Server::running();
    for algorithm in COUNTING {
        let mut twins = twins(&server, "n", algorithm).await;
        let settle = Operation::Settle { receipt: Receipt::unrefundable(0), actual: 30 };
        _ = twins.ask(quota("100/day"), take(60)).await;
        _ = twins.ask(quota("10/day"), settle).await;
        let [_, redis] = twins.ask(quota("100/day"), take(11)).await;
        assert_eq!(redis.unwrap_err().balance().remaining, 10);
    }
}

#[tokio::test]
async fn debt_counts_once_however_often_the_quota_changes() {
    let server = Server::running();
    let mut twins = twins(&server, "n", Algorithm::SlidingLog).await;
    let settle = Operation::Settle { receipt: Receipt::unrefundable(0), actual: 15 };
    _ = twins.ask(quota("10/day"), settle).await;
    for (granted, text) in (1..).zip(["100/day", "100/h", "100/day", "100/min"].repeat(3)) {
        twins.advance(ms(700));
        let [_, redis] = twins.ask(quota(text), take(1)).await;
        let remaining = redis.unwrap().remove(0).into_result().unwrap().remaining();
        assert_eq!(remaining, 100 - 15 - granted);
    }
}

#[tokio::test]
async fn more_periods_than_are_remembered_count_as_exhausted() {
    let server = Server::running();
    for algorithm in WINDOWS {
        let mut twins = twins(&server, "n", algorithm).await;
        for seconds in (10..24).chain(10..24) {
            twins.advance(ms(700));
            _ = twins.ask(Quota::new(40, secs(seconds)).unwrap(), take(2)).await;
        }
    }
}

#[tokio::test]
async fn a_long_log_merges_repays_and_refunds_the_same_way() {
    let (server, full, shorter) = (Server::running(), quota("4_500/s"), quota("3000/500ms"));
    let mut twins = twins(&server, "n", Algorithm::SlidingLog).await;
    let (rules, mut grants) = (Rules::new(Algorithm::SlidingLog, full), Vec::new());
    for call in 0..16_000 {
        twins.advance(Duration::from_micros(190));
        if let [Ok(engine), Ok(redis)] = twins.ask(full, take(1)).await {
            grants.push([engine, redis].map(|mut replies| receipt(replies.remove(0))));
        }
        if call % 500 == 499 {
            let actual = [0, 3, 0, 700][call / 500 % 4];
            let receipts = grants.remove(grants.len() - 1 - call % 97);
            let operations = receipts.map(|receipt| Operation::Settle { receipt, actual });
            _ = twins.run(&[Order { key: 0, rules, operations }]).await;
            _ = twins.ask(shorter, Operation::Usage { ahead: 2_000 }).await;
        }
        if call == 14_000 {
            _ = twins.ask(shorter, take(1)).await;
        }
    }
    for cost in (1..4_500).step_by(37) {
        _ = twins.ask(full, Operation::Take(Take::exactly(cost).in_mode(Mode::Peek))).await;
    }
}
