//! Fakes, wrappers, usage views, and limiters that are made at run time.

use std::{
    io::Write,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::UNIX_EPOCH,
};

use rateweir::{
    engine::{Operation, Receipt, Reply, WaitQueue},
    *,
};

use crate::support::*;

struct Counting(Limiter, AtomicU64);

impl RateLimiter for Counting {
    fn apply(&self, operation: Operation) -> Reply {
        let reply = self.0.apply(operation);
        if let Reply::Granted(granted) = &reply {
            self.1.fetch_add(granted.cost(), Relaxed);
        }
        reply
    }

    fn queue(&self) -> Option<WaitQueue<'_>> {
        self.0.queue()
    }
}

/// Refuses a number of requests, and then grants all.
struct Fake(AtomicU64);

impl RateLimiter for Fake {
    fn apply(&self, operation: Operation) -> Reply {
        let Operation::Take(request) = operation else { return Reply::Done };
        match self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)) {
            Ok(_) => Err(Denied::new(Reason::Exhausted, Wait::After(ms(1)), Balance::default())),
            Err(_) => Ok(Granted::new(Receipt::unrefundable(request.most), Balance::UNLIMITED)),
        }
        .into()
    }

    fn queue(&self) -> Option<WaitQueue<'_>> {
        None
    }
}

/// Passes the check, and then loses the tokens to someone else.
struct LosesTheRace(Limiter);

impl RateLimiter for LosesTheRace {
    fn apply(&self, operation: Operation) -> Reply {
        if matches!(operation, Operation::Take(request) if request.charges()) {
            drain(&self.0);
        }
        self.0.apply(operation)
    }

    fn queue(&self) -> Option<WaitQueue<'_>> {
        self.0.queue()
    }
}

#[test]
fn a_wrapper_sees_every_charge() {
    each(&COUNTING, quota("100/s"), |limiter, _| {
        let (counting, other) = (Counting(limiter, 0.into()), Fake(0.into()));
        counting.try_acquire(1).unwrap();
        counting.acquire_blocking(2).unwrap();
        Joint::new([(&other, 1), (&counting, 4)]).try_acquire().unwrap();
        Throttled::new(Vec::new(), &counting).write_all(&[0; 8]).unwrap();
        assert_eq!((counting.1.load(Relaxed), counting.available()), (15, 85));
    });
}

#[test]
fn a_fake_can_refuse_be_waited_for_and_be_joined() {
    let (fake, real) = (Fake(5.into()), TokenBucket::with_clock(quota("5/s"), ManualClock::new()));
    let call = Joint::new([(&real, 2), (&fake, 1)]);
    assert_eq!((call.try_acquire().unwrap_err().index(), real.available()), (1, 5));
    assert_eq!(call.acquire_blocking().unwrap().map(|granted| granted.cost()), [2, 1]);
    assert_eq!((fake.0.load(Relaxed), real.available()), (0, 3));
}

#[test]
fn a_joint_that_loses_a_race_gives_everything_back() {
    each(&ALL, quota("5/s"), |first, clock| {
        let second = LosesTheRace(direct(Algorithm::TokenBucket, quota("5/s"), clock.clone()));
        let (places, before) = (InFlight::with_clock(2, clock), first.usage());
        let denied =
            Joint::new([(&first, 2), (&places, 1), (&second, 1)]).try_acquire().unwrap_err();
        assert_eq!((denied.index(), first.usage(), places.available()), (2, before, 2));
    });
}

/// Passes every check, and refuses a number of charges.
struct Contested(Fake);

impl RateLimiter for Contested {
    fn apply(&self, operation: Operation) -> Reply {
        match operation {
            Operation::Take(request) if request.charges() => self.0.apply(operation),
            _ => Fake(0.into()).apply(operation),
        }
    }

    fn queue(&self) -> Option<WaitQueue<'_>> {
        None
    }
}

#[test]
fn a_joint_tries_again_after_a_lost_race_but_not_for_ever() {
    for (races_lost, passes, left) in [(3, true, 4), (1_000, false, 5)] {
        let first = TokenBucket::with_clock(quota("5/s"), ManualClock::new());
        let second = Contested(Fake(races_lost.into()));
        let answer = Joint::new([(&first, 1), (&second, 1)]).try_acquire();
        assert_eq!((answer.is_ok(), first.available()), (passes, left));
    }
}

#[test]
fn a_joint_that_loses_a_race_for_a_shaper_is_still_spaced() {
    each(&[LEAKY, WARM_UP], quota("5/s"), |shaper, clock| {
        let other = TokenBucket::with_clock(quota("5/s"), clock);
        let racing = LosesTheRace(shaper.clone());
        let parts: [(&dyn RateLimiter, u64); 3] = [(&other, 1), (&shaper, 0), (&racing, 1)];
        assert_eq!(JointList::new(parts).try_acquire().unwrap_err().reason(), Reason::Exhausted);
    });
}

/// Refuses a caller until it has lined up, and notes when it says that it arrived.
struct NotesArrival(AtomicU64);

impl RateLimiter for NotesArrival {
    fn apply(&self, operation: Operation) -> Reply {
        let Operation::Take(request) = operation else { return Reply::Done };
        let arrival = request.waiting.unwrap().turn.arrival;
        self.0.store(arrival, Relaxed);
        Fake(u64::from(arrival == u64::MAX).into()).apply(operation)
    }

    fn queue(&self) -> Option<WaitQueue<'_>> {
        None
    }
}

#[test]
fn a_waiters_turn_is_in_microseconds_of_unix_time() {
    let limiter = NotesArrival(0.into());
    limiter.acquire_blocking(1).unwrap();
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert!(now.abs_diff(limiter.0.load(Relaxed) / 1_000_000) < 3_600);
}

#[test]
fn a_shaper_that_is_named_twice_takes_the_sum_at_once() {
    each(&[LEAKY, WARM_UP], quota("5/s"), |limiter, _| {
        assert!(Joint::new([(&limiter, 2), (&limiter, 3)]).try_acquire().is_ok());
        assert!(limiter.usage().used >= 5);
    });
}

#[test]
fn limits_and_their_algorithms_can_come_from_configuration() {
    let clock = ManualClock::new();
    let config = [("3/s", "token_bucket"), ("4/day", "sliding_log"), ("9/h", "fixed_window")];
    let plan = JointList::new(config.map(|(text, algorithm)| {
        (AnyLimiter::with_clock(quota(text), algorithm.parse().unwrap(), clock.clone()), 2)
    }));
    plan.settle(plan.try_acquire().unwrap(), [2, 2, 1]);
    assert_eq!(plan.peek().unwrap_err().index(), 0);
    clock.advance(secs(1));
    let left: Vec<_> = plan.try_acquire().unwrap().iter().map(Granted::remaining).collect();
    assert_eq!((left, plan.try_acquire().unwrap_err().index()), (vec![1, 0, 6], 1));
}

#[test]
fn usage_tells_all_and_charges_nothing() {
    each(&COUNTING, quota("10/s"), |limiter, _| {
        let granted = limiter.try_acquire(4).unwrap();
        let usage = limiter.usage();
        assert_eq!(
            (usage.quota, usage.capacity, usage.used, usage.remaining),
            (quota("10/s"), 10, 4, 6)
        );
        assert_eq!((usage.reset_after, limiter.usage()), (granted.reset_after(), usage));
        limiter.settle(granted, 13);
        limiter.pause(secs(60));
        let usage = limiter.usage();
        assert_eq!((usage.used, usage.debt, usage.remaining), (10, 3, 0));
        assert_eq!((usage.pause_left, usage.reset_after), (secs(60), secs(60)));
        limiter.resume();
        assert_eq!((limiter.usage().debt, limiter.usage().pause_left), (3, secs(0)));
    });
}
