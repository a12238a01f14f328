//! The engine as a store calls it: on a clock that can be set back, with no limiter in between.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use rateweir::{
    engine::{
        Holder, LimitState, Mode, Operation, Reply, Rules, Take, Turn, WaitQueue, Waiting, apply,
        apply_all,
    },
    *,
};

use crate::support::*;

/// One key of a store.
#[derive(Clone)]
pub struct Stored {
    state: Arc<Mutex<LimitState>>,
    rules: Rules,
    pub clock: ManualClock,
}

impl Stored {
    pub fn new(algorithm: Algorithm, text: &str) -> Self {
        println!("{algorithm} at {text}");
        let rules = Rules::new(algorithm, quota(text));
        Self { state: Arc::default(), rules, clock: ManualClock::new() }
    }

    /// The same key, for calls that name a quota.
    pub fn under(&self, text: &str) -> Self {
        Self { rules: Rules { quota: quota(text), is_named: true, ..self.rules }, ..self.clone() }
    }

    /// Moves the key to a quota with a request that is refused, and so charges nothing.
    pub fn move_to(&self, text: &str) -> Self {
        let moved = self.under(text);
        moved.try_acquire(u64::MAX).unwrap_err();
        moved
    }

    pub fn keep_for(&self) -> Option<Duration> {
        self.state.lock().unwrap().keep_for(self.clock.now_nanos())
    }

    fn take(&self, cost: u64, change: impl FnOnce(&mut Take)) -> Result<Granted, Denied> {
        let mut request = Take::exactly(cost);
        change(&mut request);
        self.apply(Operation::Take(request)).into_result()
    }

    fn hold(&self, places: u64, number: u64, lasts: Duration) {
        self.take(places, |it| it.holder = Some(Holder { number, lasts })).unwrap();
    }
}

impl RateLimiter for Stored {
    fn apply(&self, operation: Operation) -> Reply {
        apply(&mut self.state.lock().unwrap(), self.clock.now_nanos(), &self.rules, &operation)
    }

    fn queue(&self) -> Option<WaitQueue<'_>> {
        None
    }
}

const TURN: Turn = Turn { priority: Priority::Normal, arrival: 1 };

fn waiting(has_waited: bool) -> Option<Waiting> {
    Some(Waiting { turn: TURN, has_waited, may_overtake: false })
}

fn lockout() -> Option<Lockout> {
    Some(Lockout::new(secs(60), secs(600)))
}

#[test]
fn when_the_clock_is_set_back_no_time_has_passed() {
    for algorithm in ALL {
        let key = Stored::new(algorithm, "10/10s");
        key.clock.set(secs(1_000));
        key.try_acquire(10).unwrap();
        let wait = wait_for(&key, 1).unwrap();
        // This is not the start of a window, and no window may reopen early.
        key.clock.set(secs(503));
        assert_eq!(wait_for(&key, 1), Some(wait));
        key.clock.set(secs(100));
        assert_eq!(wait_for(&key, 1), Some(wait));
        key.clock.advance(wait - NS);
        assert!(key.try_acquire(1).is_err());
        key.clock.advance(NS);
        assert!(key.try_acquire(1).is_ok());
    }
}

#[test]
fn remembered_usage_does_not_wait_out_a_step_back_either() {
    for algorithm in COUNTING {
        let key = Stored::new(algorithm, "10/10s");
        key.clock.set(secs(1_000));
        key.try_acquire(10).unwrap();
        let wait = wait_for(&key, 10).unwrap();
        let in_flight = key.move_to("3 in flight");
        key.clock.set(secs(103));
        assert_eq!(in_flight.available(), 3);
        key.clock.advance(secs(2));
        assert_eq!(wait_for(&key, 10), Some(wait - secs(2)));
    }
}

#[test]
fn a_crowded_log_releases_nothing_late_after_a_step_back() {
    let log = Stored::new(Algorithm::SlidingLog, "4097/1000s");
    log.clock.set(secs(5_000));
    for _ in 0..4_096 {
        log.clock.advance(ms(1));
        log.try_acquire(1).unwrap();
    }
    log.clock.set(secs(2_000));
    assert_eq!(log.available(), 1);
    // Grants that are over 0.1% of the period apart share no entry.
    log.clock.advance(secs(2));
    log.try_acquire(1).unwrap();
    assert_eq!(wait_for(&log, 4_096), Some(secs(998)));
}

#[test]
fn a_peek_among_several_limits_brings_no_lockout() {
    let (mut state, rules) = (LimitState::new(), Rules::new(Algorithm::TokenBucket, quota("1/s")));
    let mut ask = |mode| {
        let mut request = Take::exactly(1).in_mode(mode);
        request.lockout = lockout();
        apply_all(&mut [(&mut state, rules, Operation::Take(request))], 0)
            .err()
            .map(|it| it.reason())
    };
    let reasons = [Mode::Charge, Mode::Peek, Mode::Check].map(&mut ask);
    assert_eq!(reasons, [None, Some(Reason::Exhausted), Some(Reason::LockedOut)]);
}

#[test]
fn only_a_charge_or_a_booking_of_something_charges() {
    let modes = [Mode::Charge, Mode::Reserve, Mode::Check, Mode::Peek];
    assert_eq!(
        modes.map(|it| Take::between(0, 1).in_mode(it).charges()),
        [true, true, false, false]
    );
    assert!(!Take::exactly(0).charges());
}

#[test]
fn every_limiter_leaves_the_tokens_that_a_request_says_are_ahead() {
    each(&COUNTING, quota("10/s"), |limiter, _| {
        limiter.try_acquire(1).unwrap();
        let passes = |ahead| {
            let mut request = Take::exactly(5);
            request.ahead = ahead;
            limiter.apply(Operation::Take(request)).into_result().is_ok()
        };
        assert_eq!([5, 4].map(passes), [false, true]);
    });
}

#[test]
fn a_limit_that_spaces_requests_has_none_remaining_until_the_next_is_due() {
    for algorithm in [LEAKY, WARM_UP] {
        let key = Stored::new(algorithm, "10/s");
        key.try_acquire(1).unwrap();
        assert_eq!(key.usage().remaining, 0);
    }
}

#[test]
fn places_are_kept_until_their_last_holder_lapses() {
    let key = Stored::new(Algorithm::TokenBucket, "9 in flight");
    assert_eq!(key.keep_for(), Some(secs(0)));
    key.hold(2, 1, secs(9));
    key.hold(3, 2, secs(5));
    assert_eq!(key.keep_for(), Some(secs(9)));
    key.clock.set(secs(5) - NS);
    assert_eq!(key.available(), 4);
    key.clock.set(secs(5));
    assert_eq!([key.available(), key.available()], [7, 7]);
    // A place with no holder never lapses.
    key.try_acquire(1).unwrap();
    assert_eq!(key.keep_for(), None);
}

#[test]
fn a_renewal_under_a_rate_does_not_move_the_key_to_it() {
    let key = Stored::new(Algorithm::TokenBucket, "10/s");
    let estimate = key.try_acquire(6).unwrap();
    let holder = Holder { number: 1, lasts: secs(1) };
    key.under("10/min").apply(Operation::Renew { places: 1, holder });
    // A move to the slower rate would have ended the claim to this refund.
    key.settle(estimate, 0);
    assert_eq!(key.available(), 10);
}

#[test]
fn a_claim_stands_until_its_waiter_is_charged_or_it_lapses() {
    let key = Stored::new(Algorithm::TokenBucket, "10/day");
    let claim = || key.apply(Operation::Claim { turn: TURN, cost: 4 });
    let ask = |mode| key.take(4, |it| (it.mode, it.waiting) = (mode, waiting(false))).unwrap();
    let left_for_others = || key.peek(0).unwrap().remaining();
    claim();
    ask(Mode::Check);
    assert_eq!(left_for_others(), 6);
    ask(Mode::Charge);
    assert_eq!(left_for_others(), 6);
    claim();
    key.clock.advance(ms(1_500) - NS);
    assert_eq!(left_for_others(), 2);
    key.clock.advance(NS);
    assert_eq!(left_for_others(), 6);
}

#[test]
fn a_waiter_that_is_on_time_leaves_nothing_to_catch_up() {
    let key = Stored::new(LEAKY, "1000/s");
    key.try_acquire(1).unwrap();
    key.clock.advance(ms(1));
    key.take(1, |it| it.waiting = waiting(true)).unwrap();
    assert_eq!(key.keep_for(), Some(ms(1)));
}

#[test]
fn a_window_that_is_refunded_whole_need_not_be_kept_even_after_a_lockout() {
    for algorithm in WINDOWS {
        let key = Stored::new(algorithm, "10/30s");
        let estimate = key.try_acquire(10).unwrap();
        assert_eq!(
            key.take(1, |it| it.lockout = lockout()).unwrap_err().reason(),
            Reason::LockedOut
        );
        key.settle(estimate, 0);
        assert_eq!(key.keep_for(), Some(secs(0)));
    }
}
