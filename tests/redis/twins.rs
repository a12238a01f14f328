//! The same keys in the engine and on Redis, driven at the same times.

use std::time::Duration;

use rateweir::{
    engine::{LimitState, Operation, Receipt, Reply, Rules, Take, apply_all},
    store::{LimitName, Step, Store},
    *,
};

use crate::support::*;

pub const MICRO: Duration = Duration::from_micros(1);

pub struct Twins {
    pub clock: ManualClock,
    store: RedisStore,
    limit: LimitName,
    states: [LimitState; 2],
}

/// One side's answer to a request.
pub type Outcome = Result<Vec<Reply>, Denied>;

/// An operation on one of the two keys. The engine gets the first form and Redis the second, as
/// each has its own receipts.
#[derive(Clone, Copy, Debug)]
pub struct Order {
    pub key: usize,
    pub rules: Rules,
    pub operations: [Operation; 2],
}

pub fn limit_name(name: &str, algorithm: Algorithm) -> LimitName {
    LimitName::new("rateweir", name, algorithm)
}

/// One operation, with no limiter in between.
pub async fn apply_on(
    store: &RedisStore,
    limit: &LimitName,
    quota: Quota,
    operation: Operation,
) -> Result<Reply, StoreError> {
    let step = Step { limit, key: b"k", rules: Rules::new(limit.algorithm, quota), operation };
    Ok(store.apply(&[step], secs(20)).await?.remove(0))
}

pub fn take(cost: u64) -> Operation {
    Operation::Take(Take::exactly(cost))
}

impl Twins {
    pub fn new(store: &RedisStore, clock: &ManualClock, name: &str, algorithm: Algorithm) -> Self {
        let (limit, states) = (limit_name(name, algorithm), Default::default());
        Self { clock: clock.clone(), store: store.clone(), limit, states }
    }

    pub fn advance(&self, by: Duration) {
        self.clock.advance(Duration::from_micros(by.as_micros() as u64));
    }

    /// Both keys must have just been written, so that Redis sees the whole step.
    pub fn set_back(&mut self, step: Duration) {
        self.clock.set(Duration::from_nanos(self.clock.now_nanos()) - step);
        self.states.iter_mut().for_each(|state| state.move_deadlines_back(step));
    }

    /// One operation on the first key.
    pub async fn ask(&mut self, quota: Quota, operation: Operation) -> [Outcome; 2] {
        let rules = Rules::new(self.limit.algorithm, quota);
        self.run(&[Order { key: 0, rules, operations: [operation; 2] }]).await
    }

    /// The engine's outcome and Redis's, which must agree.
    pub async fn run(&mut self, request: &[Order]) -> [Outcome; 2] {
        self.run_at_once(&[request]).await.remove(0)
    }

    /// The requests go to Redis in one batch.
    pub async fn run_at_once(&mut self, requests: &[&[Order]]) -> Vec<[Outcome; 2]> {
        let on_redis = requests.iter().map(|request| self.on_redis(request));
        let on_redis = futures_util::future::join_all(on_redis).await;
        let each = requests.iter().zip(on_redis).map(|(request, redis)| {
            let before = self.states.clone();
            let engine = self.in_engine(request);
            let now = self.clock.now_nanos();
            assert!(
                agree(&engine, &redis),
                "at {now}: {request:?}\nengine: {:?}\nRedis:  {:?}\nbefore: {before:?}",
                figures(&engine),
                figures(&redis)
            );
            [engine, redis]
        });
        each.collect()
    }

    /// The orders of a request name the keys in order.
    fn in_engine(&mut self, request: &[Order]) -> Outcome {
        let states = self.states.iter_mut().skip(request[0].key);
        let each = states.zip(request).map(|(state, it)| (state, it.rules, it.operations[0]));
        apply_all(&mut each.collect::<Vec<_>>(), self.clock.now_nanos())
    }

    async fn on_redis(&self, request: &[Order]) -> Outcome {
        let step = |order: &Order| Step {
            limit: &self.limit,
            key: [b"k", b"l"][order.key],
            rules: order.rules,
            operation: order.operations[1],
        };
        let steps: Vec<_> = request.iter().map(step).collect();
        self.store.apply(&steps, secs(20)).await.map_err(|error| match error {
            StoreError::Denied(denied) => denied,
            other => panic!("{request:?}: {other}"),
        })
    }
}

pub fn receipt(reply: Reply) -> Receipt {
    reply.into_result().unwrap().receipt()
}

/// What must be equal, as text, and the lengths of time, which Redis rounds up to its microsecond.
fn figures(outcome: &Outcome) -> (String, Vec<Duration>) {
    let replies = match outcome {
        Ok(replies) => replies,
        Err(denied) => {
            let Balance { capacity, remaining, reset_after } = denied.balance();
            let exact = (denied.reason(), denied.index(), capacity, remaining);
            let wait = denied.retry_after().unwrap_or(Duration::MAX);
            return (format!("refused {exact:?}"), vec![wait, reset_after]);
        }
    };
    let (mut exact, mut times) = (String::new(), Vec::new());
    for reply in replies {
        exact += &match reply {
            Reply::Granted(granted) => {
                times.push(granted.reset_after());
                let counts = (granted.cost(), granted.remaining(), granted.balance().capacity);
                format!("granted {counts:?}; ")
            }
            Reply::Reserved(reservation) => {
                times.push(reservation.delay());
                "reserved; ".into()
            }
            Reply::Usage(it) => {
                times.extend([it.reset_after, it.pause_left]);
                let counts = (it.capacity, it.used, it.remaining, it.debt);
                let last =
                    it.last_quota.map(|it| (it.count(), it.period(), it.burst(), it.calendar()));
                format!(
                    "usage {counts:?} under {} with {:?} after {last:?}; ",
                    it.quota, it.own_quota
                )
            }
            other => format!("{other:?}; "),
        };
    }
    (exact, times)
}

fn agree(engine: &Outcome, redis: &Outcome) -> bool {
    let ((engine, exact_times), (redis, rounded_times)) = (figures(engine), figures(redis));
    let is_close = |(exact, rounded): (Duration, Duration)| {
        // A double holds the microseconds of a few centuries.
        let are_both_far = exact > YEAR * 100 && rounded > YEAR * 100;
        are_both_far || (exact..exact + MICRO).contains(&rounded)
    };
    engine == redis && exact_times.into_iter().zip(rounded_times).all(is_close)
}
