use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

use rateweir::*;

use crate::support::*;

fn sum_over_threads(threads: usize, work: impl Fn(usize) -> usize + Sync) -> usize {
    let work = &work;
    thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|index| scope.spawn(move || work(index))).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).sum()
    })
}

#[test]
fn threads_get_exactly_the_limit_on_a_frozen_clock() {
    each(&COUNTING, quota("8_000/s"), |limiter, _| {
        assert_eq!(sum_over_threads(8, |_| drain(&limiter)), 8_000)
    });
}

#[test]
fn control_calls_lose_no_charge() {
    each(&COUNTING, quota("4_000/s"), |limiter, _| {
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    limiter.set_quota(quota("4_000/min"));
                    limiter.set_quota(quota("4_000/s"));
                }
            });
            let taken = sum_over_threads(3, |_| drain(&limiter));
            done.store(true, Relaxed);
            assert_eq!(taken, 4_000);
        });
    });
}

#[test]
fn leases_spend_exactly_the_bucket() {
    let bucket = TokenBucket::with_clock(quota("10_000/s"), ManualClock::new());
    let spend = |_| {
        let mut lease = bucket.lease(64);
        (0..20_000).take_while(|_| lease.try_acquire(1).is_ok()).count()
    };
    assert_eq!(sum_over_threads(4, spend), 10_000);
}

#[test]
fn a_lease_goes_to_the_bucket_only_when_it_holds_too_few() {
    let bucket = TokenBucket::with_clock(quota("100/s"), ManualClock::new());
    let mut lease = bucket.lease(10);
    lease.try_acquire(3).unwrap();
    assert_eq!(format!("{lease:?}"), "Lease { batch: 10, held: 7, .. }");
    lease.try_acquire(7).unwrap();
    assert_eq!(bucket.available(), 90);
}

#[test]
fn overlapping_joints_neither_deadlock_nor_refuse_each_other() {
    let clock = ManualClock::new();
    let [a, b] = [Algorithm::TokenBucket, Algorithm::SlidingLog]
        .map(|algorithm| direct(algorithm, quota("2_000/s"), clock.clone()));
    let empty = keyed(Algorithm::FixedWindow, quota("1/s"), clock);
    drain(&empty);
    let admitted = sum_over_threads(4, |index| {
        let attempt = || match index {
            0 => Joint::new([(&a, 1), (&b, 1)]).try_acquire().is_ok(),
            1 => Joint::new([(&b, 1), (&a, 1)]).try_acquire().is_ok(),
            _ => Joint::new([(&a, 900), (&b, 900), (&empty, 1)]).try_acquire().is_ok(),
        };
        (0..1_000).filter(|_| attempt()).count()
    });
    assert_eq!((admitted, a.available(), b.available()), (2_000, 0, 0));
}

/// Runs a hook between reading the time and returning it, as if the thread were preempted there.
#[derive(Default)]
struct Preempting {
    time: ManualClock,
    is_steady: bool,
    meanwhile: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl Clock for Preempting {
    fn now_nanos(&self) -> u64 {
        let now = self.time.now_nanos();
        let meanwhile = self.meanwhile.lock().unwrap().take();
        meanwhile.into_iter().for_each(|run| run());
        now
    }

    fn can_step_back(&self) -> bool {
        !self.is_steady
    }
}

#[test]
fn a_preempted_thread_is_not_refused_by_a_bucket_with_tokens() {
    for make in [direct, keyed] {
        let clock = Arc::new(Preempting::default());
        let bucket = make(Algorithm::TokenBucket, quota("10/s"), clock.clone());
        let (other, time) = (bucket.clone(), clock.time.clone());
        *clock.meanwhile.lock().unwrap() = Some(Box::new(move || {
            time.advance(secs(60));
            other.try_acquire(1).unwrap();
        }));
        let granted = bucket.try_acquire(1).unwrap();
        assert_eq!((granted.remaining(), granted.reset_after()), (8, ms(200)));
    }
}

#[test]
fn a_preempted_thread_never_reads_old_usage_under_a_new_quota() {
    let clock = Arc::new(Preempting { is_steady: true, ..Preempting::default() });
    let bucket = direct(Algorithm::TokenBucket, quota("10/s"), clock.clone());
    bucket.try_acquire(4).unwrap();
    let (other, time) = (bucket.clone(), clock.time.clone());
    *clock.meanwhile.lock().unwrap() = Some(Box::new(move || {
        time.advance(secs(1));
        other.set_quota(quota("20/s"));
    }));
    let available = bucket.available();
    assert!([6, 20].contains(&available), "{available} is right neither before nor after");
}

#[test]
fn a_blocked_thread_wakes_when_the_manual_clock_moves() {
    each(&ALL, quota("2/s"), |limiter, clock| {
        drain(&limiter);
        let (wait, alone) = (wait_for(&limiter, 2).unwrap(), wait_for(&limiter, 1));
        assert_eq!(
            limiter.acquire_blocking_timeout(2, wait - NS).unwrap_err().reason(),
            Reason::TimedOut
        );
        thread::scope(|scope| {
            let waiter = scope
                .spawn(|| limiter.acquire_blocking_timeout(2, wait).map(|_| clock.now_nanos()));
            eventually(|| wait_for(&limiter, 1) != alone);
            clock.advance(wait - NS);
            clock.advance(NS);
            assert_eq!(waiter.join().unwrap(), Ok(wait.as_nanos() as u64));
        });
    });
}

#[test]
fn blocking_on_a_real_clock_is_never_early() {
    let clock = MonotonicClock::new();
    let (start, pace, cap) =
        (clock.now_nanos(), LeakyBucket::new(quota("500/s")), SlidingLog::new(quota("100/s")));
    sum_over_threads(3, |_| {
        (0..4).filter(|_| Joint::new([(&pace, 1), (&cap, 1)]).acquire_blocking().is_ok()).count()
    });
    assert!(clock.now_nanos() - start >= 22_000_000);
}
