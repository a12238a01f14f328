//! What a limit keeps for a joint that waits at another limit, and will come later.

use std::{sync::Mutex, time::Duration};

use futures_util::FutureExt;
use proptest::prelude::*;
use rateweir::*;

use crate::{support::*, tasks::*};

const BUCKET: [Algorithm; 1] = [Algorithm::TokenBucket];

/// A limit that has its one token after `wait`.
pub fn gate(wait: Duration, clock: &ManualClock) -> Limiter {
    let quota = quota(&format!("1/{}ms", wait.as_millis()));
    let gate = direct(Algorithm::TokenBucket, quota, clock.clone());
    drain(&gate);
    gate
}

/// A joint that wants `cost` tokens of `shared`, and is held up elsewhere for `wait`.
fn senior(shared: &Limiter, cost: u64, wait: Duration, clock: &ManualClock) -> Task<'static> {
    let joint = JointList::new([(gate(wait, clock), 1), (shared.clone(), cost)]);
    start(async move { joint.acquire().await })
}

/// The wait that a caller is told of, if its timeout is found too short at once.
fn turned_away(limiter: &Limiter, cost: u64, timeout: Duration) -> Option<Duration> {
    let denied = limiter.acquire_timeout(cost, timeout).now_or_never()?.err()?;
    assert_eq!(denied.reason(), Reason::TimedOut);
    denied.retry_after()
}

#[test]
fn a_limit_keeps_the_largest_shortfall_of_any_senior() {
    each(&BUCKET, quota("10/s"), |shared, clock| {
        let _first = senior(&shared, 8, ms(300), &clock);
        assert_eq!(shared.available(), 5, "3 of its 8 refill in time");
        let _second = senior(&shared, 1, ms(600), &clock);
        assert_eq!(shared.available(), 5, "6 of their 9 refill in time");
        let _third = senior(&shared, 5, ms(700), &clock);
        assert_eq!(shared.available(), 3, "7 of their 14 refill in time");
    });
}

#[test]
fn tokens_that_are_there_for_the_line_are_not_kept_a_second_time() {
    each(&[Algorithm::TokenBucket, NODELAY], quota("10/s"), |shared, clock| {
        shared.try_acquire(6).unwrap();
        let mut tasks = vec![senior(&shared, 3, ms(600), &clock), start(shared.acquire(5))];
        // The line is through at 100 ms. After one more token at 200 ms, 4 refill for the senior.
        assert_eq!(wait_for(&shared, 1), Some(ms(200)));
        tasks.push(start(shared.acquire_timeout(1, ms(200))));
        for (time, through) in [(100, vec![1]), (200, vec![1, 2]), (600, vec![0, 1, 2])] {
            clock.set(ms(time));
            assert_eq!(passed(&mut tasks), through);
        }
    });
}

#[test]
fn refill_that_the_line_needs_is_not_there_for_a_senior() {
    each(&BUCKET, quota("10/s"), |shared, clock| {
        drain(&shared);
        let _line = start(shared.acquire(6));
        let gate = gate(ms(500), &clock);
        let urgent = Joint::new([(&gate, 1), (&shared, 3)]).priority(Priority::High);
        let _senior = start(urgent.acquire());
        assert_eq!(wait_for(&shared, 1), Some(secs(1)), "6, 3 and its own 1 must refill");
    });
}

#[test]
fn a_caller_who_fits_before_a_senior_need_not_wait_for_it() {
    each(&BUCKET, quota("10/s burst 1"), |shared, clock| {
        drain(&shared);
        let _senior = senior(&shared, 1, secs(1), &clock);
        let mut caller = start(shared.acquire_timeout(1, ms(100)));
        clock.advance(ms(100));
        assert_eq!(caller.run(), Some(Ok(())));
    });
}

#[test]
fn a_caller_is_told_at_once_of_a_run_of_seniors_that_leaves_no_gap() {
    each(&BUCKET, quota("10/s burst 1"), |shared, clock| {
        drain(&shared);
        let _seniors: Vec<_> =
            (1..=40).map(|place| senior(&shared, 1, ms(100 * place), &clock)).collect();
        assert_eq!(turned_away(&shared, 1, ms(4_099)), Some(ms(4_100)));
        assert_eq!(turned_away(&shared, 1, ms(4_100)), None);
    });
}

#[test]
fn a_gap_is_of_no_use_if_the_next_senior_needs_its_tokens() {
    each(&BUCKET, quota("10/s"), |shared, clock| {
        drain(&shared);
        let _senior = senior(&shared, 5, ms(500), &clock);
        assert_eq!(turned_away(&shared, 1, ms(599)), Some(ms(600)));
    });
}

#[test]
fn a_senior_that_is_put_off_frees_its_tokens_and_one_that_is_not_wakes_nobody() {
    each(&BUCKET, quota("10/s"), |shared, clock| {
        let gate = gate(ms(500), &clock);
        let mut senior = start(Joint::new([(&gate, 1), (&shared, 10)]).acquire());
        let mut junior = start(shared.acquire(8));
        gate.pause(ms(100));
        assert_eq!((senior.run(), junior.is_woken()), (None, false));
        gate.pause(secs(60));
        assert_eq!((senior.run(), junior.run()), (None, Some(Ok(()))));
    });
}

#[test]
fn nobody_can_tell_how_long_a_senior_will_keep_a_place() {
    let (clock, held) = (ManualClock::new(), Mutex::new(Vec::new()));
    let [first, second] = [(); 2].map(|()| InFlight::with_clock(1, clock.clone()));
    let permit = first.try_acquire(1).unwrap();
    let both = Joint::new([(&first, 1), (&second, 1)]);
    let mut senior =
        start(async { both.acquire().await.map(|it| held.lock().unwrap().extend(it)) });
    let other_permit = second.try_acquire(1).unwrap();
    drop(permit);
    // It has now missed the first place once, so that is kept for it.
    assert_eq!((senior.run(), first.available()), (None, 0));
    let mut junior = start(first.acquire_timeout(1, ms(1)));
    drop(other_permit);
    assert_eq!((senior.run(), junior.run()), (Some(Ok(())), None));
    held.lock().unwrap().clear();
    assert_eq!(junior.run(), Some(Ok(())));
}

/// When a caller passes who comes after `others`, each a cost and the tenths of a second for which
/// it is held up elsewhere.
fn passes_at(used: u64, others: &[(u64, u64)], cost: u64, timeout: Duration) -> Option<Duration> {
    let clock = ManualClock::new();
    let shared = direct(Algorithm::TokenBucket, quota("10/s"), clock.clone());
    shared.try_acquire(used).unwrap();
    let arrive = |&(cost, tenths): &(u64, u64)| match tenths {
        0 => start(shared.acquire(cost)),
        _ => senior(&shared, cost, ms(100 * tenths), &clock),
    };
    let mut tasks: Vec<_> = others.iter().map(arrive).collect();
    tasks.push(start(shared.acquire_timeout(cost, timeout)));
    (0..100).map(|tenths| ms(100 * tenths)).find(|&time| {
        clock.set(time);
        passed(&mut tasks).contains(&others.len())
    })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_timeout_that_is_long_enough_is_never_refused(
        used in 0..=10u64,
        others in prop::collection::vec((1..=6u64, prop_oneof![Just(0), 1..20u64]), 1..5),
        cost in 1..=4u64,
    ) {
        let needed = passes_at(used, &others, cost, YEAR).unwrap();
        prop_assert!(passes_at(used, &others, cost, needed).is_some(), "it needs {:?}", needed);
    }
}
