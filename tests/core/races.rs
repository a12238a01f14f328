//! Races on a direct limiter, played out on one thread: a rival acts while the caller reads the clock.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Duration,
};

use rateweir::*;

use crate::support::{ms, secs};

type Move = Box<dyn FnOnce() + Send>;

/// Makes the rival's next move after each of the caller's readings.
#[derive(Clone, Default)]
struct Contested {
    time: ManualClock,
    moves: Arc<Mutex<VecDeque<Move>>>,
}

impl Contested {
    fn then<L: Send + Sync + 'static>(
        &self,
        limiter: &Arc<L>,
        rival: impl FnOnce(&L, &ManualClock) + Send + 'static,
    ) -> &Self {
        let (limiter, time) = (limiter.clone(), self.time.clone());
        self.moves.lock().unwrap().push_back(Box::new(move || rival(&limiter, &time)));
        self
    }

    fn is_played_out(&self) -> bool {
        self.moves.lock().unwrap().is_empty()
    }
}

impl Clock for Contested {
    fn now_nanos(&self) -> u64 {
        let reading = self.time.now_nanos();
        // The rival's own readings find the moves locked.
        if let Ok(mut moves) = self.moves.try_lock() {
            if let Some(rival) = moves.pop_front() {
                rival();
            }
        }
        reading
    }

    fn can_step_back(&self) -> bool {
        false
    }
}

fn take(limiter: &impl RateLimiter, cost: u64) {
    limiter.try_acquire(cost).unwrap();
}

#[test]
fn the_loser_of_a_race_is_charged_once_beside_the_winners() {
    let clock = Contested::default();
    let bucket = Arc::new(TokenBucket::with_clock(Quota::per_hour(10), clock.clone()));
    clock.then(&bucket, |bucket, _| take(bucket, 1)).then(&bucket, |bucket, _| take(bucket, 2));
    assert_eq!(bucket.try_acquire(4).unwrap().remaining(), 3);
    assert!(clock.is_played_out());
    assert_eq!(bucket.available(), 3);
}

#[test]
fn the_loser_of_a_race_is_not_refused_by_an_old_reading() {
    for stall in [Duration::from_micros(2), secs(10)] {
        let (clock, quota) = (Contested::default(), Quota::per_second(1_000_000).with_burst(2));
        let bucket = Arc::new(TokenBucket::with_clock(quota, clock.clone()));
        clock.then(&bucket, |bucket, _| take(bucket, 1)).then(&bucket, move |bucket, time| {
            time.advance(stall);
            take(bucket, 1);
        });
        assert_eq!(bucket.try_acquire(1).unwrap().remaining(), 0);
        assert!(clock.is_played_out());
    }
}

#[test]
fn the_loser_of_a_race_is_charged_in_the_window_that_has_begun_meanwhile() {
    let clock = Contested::default();
    let window = Arc::new(FixedWindow::with_clock(Quota::per_second(5), clock.clone()));
    take(&*window, 1);
    clock.then(&window, |window, _| take(window, 1)).then(&window, |window, time| {
        time.advance(secs(1));
        take(window, 1);
    });
    let granted = window.try_acquire(2).unwrap();
    assert!(clock.is_played_out());
    assert_eq!((granted.remaining(), granted.reset_after()), (2, secs(1)));
}

#[test]
fn a_refusal_under_a_quota_that_has_just_been_raised_does_not_stand() {
    let clock = Contested::default();
    let bucket = Arc::new(TokenBucket::with_clock(Quota::per_hour(2), clock.clone()));
    clock.then(&bucket, |bucket, _| bucket.set_quota(Quota::per_hour(10)));
    assert_eq!(bucket.try_acquire(3).unwrap().remaining(), 7);
    assert!(clock.is_played_out());
}

/// The caller loses a race at `1000/s burst 10`, and stalls for `stall` before it tries again.
fn stalled_for(stall: Duration) -> Arc<TokenBucket<Contested>> {
    let (clock, quota) = (Contested::default(), Quota::per_second(1_000).with_burst(10));
    let bucket = Arc::new(TokenBucket::with_clock(quota, clock.clone()));
    clock.then(&bucket, |bucket, _| take(bucket, 1)).then(&bucket, move |bucket, time| {
        time.advance(stall);
        take(bucket, 1);
    });
    bucket
}

#[test]
fn a_stall_after_a_lost_race_leaves_the_grant_true() {
    let stall = ms(8);
    assert_eq!(stalled_for(stall).try_acquire(1).unwrap().remaining(), 8);
    assert_eq!(stalled_for(stall).try_acquire_up_to(8).unwrap().cost(), 8);
}

#[test]
fn the_loser_of_a_race_gets_all_that_is_there_when_it_asks_for_a_range() {
    let (clock, quota) = (Contested::default(), Quota::per_second(1_000_000).with_burst(10));
    let bucket = Arc::new(TokenBucket::with_clock(quota, clock.clone()));
    let rival = |bucket: &TokenBucket<Contested>, time: &ManualClock| {
        time.advance(Duration::from_micros(2));
        take(bucket, 1);
    };
    clock.then(&bucket, rival).then(&bucket, rival);
    assert_eq!(bucket.try_acquire_up_to(10).unwrap().cost(), 9);
}

#[test]
fn a_lost_race_does_not_open_a_limiter_that_has_been_paused_meanwhile() {
    let clock = Contested::default();
    let bucket = Arc::new(TokenBucket::with_clock(Quota::per_hour(10), clock.clone()));
    clock
        .then(&bucket, |bucket, _| take(bucket, 1))
        .then(&bucket, |bucket, _| bucket.pause(secs(1)));
    for _ in 0..2 {
        assert_eq!(bucket.try_acquire(1).unwrap_err().reason(), Reason::Paused);
    }
    assert!(clock.is_played_out());
    bucket.resume();
    assert_eq!(bucket.available(), 9);
}
