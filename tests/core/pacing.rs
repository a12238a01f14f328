//! Late timers.

use std::time::Duration;

use rateweir::*;

use crate::{support::*, tasks::*};

/// How many acquires in a row pass without waiting.
fn run_of_acquires(limiter: &Limiter) -> usize {
    (0..100_000).take_while(|_| start(limiter.acquire(1)).outcome.is_some()).count()
}

#[test]
fn a_loop_on_a_leaky_bucket_keeps_its_rate_on_a_coarse_timer() {
    for rate in [10, 333, 20_000, 100_000] {
        each(&[LEAKY], Quota::per_second(rate), |limiter, clock| {
            let (mut task, mut granted) = (start(limiter.acquire(1)), 0);
            let length = if rate > 1_000 { ms(110) } else { secs(11) };
            while Duration::from_nanos(clock.now_nanos()) < length {
                clock.advance(Duration::from_micros(1_100));
                while task.run().is_some() {
                    (task, granted) = (start(limiter.acquire(1)), granted + 1);
                }
            }
            let ideal = rate as f64 * length.as_secs_f64();
            assert!(
                (0.98 * ideal..=ideal + 1.0).contains(&f64::from(granted)),
                "{granted} of {ideal}"
            );
        });
    }
}

#[test]
fn it_makes_up_for_25_ms_at_most_and_never_for_idle_time() {
    each(&[LEAKY], quota("1000/s"), |limiter, clock| {
        for (lateness, idle, extra) in [(5, 0, 5), (9_000, 0, 25), (5, 20, 5), (5, 25, 0)] {
            clock.advance(secs(10));
            assert_eq!(run_of_acquires(&limiter), 1);
            let mut waiter = start(limiter.acquire(1));
            clock.advance(ms(1 + lateness));
            assert_eq!(waiter.run(), Some(Ok(())));
            clock.advance(ms(idle));
            let due_anyway = usize::from(idle > 0);
            assert_eq!(
                run_of_acquires(&limiter),
                extra + due_anyway,
                "{lateness} late, {idle} idle"
            );
        }
    });
}

#[test]
fn it_makes_up_for_no_wait_that_had_another_cause() {
    each(&[LEAKY], quota("1000/s"), |limiter, clock| {
        let other = TokenBucket::with_clock(quota("1/s"), clock.clone()).starting_at(0);
        let mut joint = start(Joint::new([(&limiter, 1), (&other, 1)]).acquire());
        clock.advance(secs(1));
        assert_eq!((joint.run(), run_of_acquires(&limiter)), (Some(Ok(())), 0));

        limiter.pause(secs(1));
        let mut paused = start(limiter.acquire(1));
        clock.advance(secs(2));
        assert_eq!((paused.run(), run_of_acquires(&limiter)), (Some(Ok(())), 0));
    });
}

#[test]
fn a_token_bucket_and_a_log_stay_strict() {
    for (algorithm, text) in
        [(Algorithm::TokenBucket, "1000/s burst 1"), (Algorithm::SlidingLog, "1/ms")]
    {
        each(&[algorithm], quota(text), |limiter, clock| {
            drain(&limiter);
            let mut waiter = start(limiter.acquire(1));
            clock.advance(ms(10));
            assert_eq!((waiter.run(), run_of_acquires(&limiter)), (Some(Ok(())), 0));
        });
    }
}

#[test]
fn a_late_timer_times_out_nobody_who_was_due_in_time() {
    each(&[LEAKY], quota("100/s burst 101"), |limiter, clock| {
        let mut tasks: Vec<_> =
            (0..102).map(|_| start(limiter.acquire_timeout(1, secs(1)))).collect();
        assert_eq!(tasks[101].outcome, Some(Err(Reason::TimedOut)));
        for _ in 0..59 {
            clock.advance(ms(17));
            passed(&mut tasks);
        }
        assert_eq!(passed(&mut tasks).len(), 101);
    });
}
