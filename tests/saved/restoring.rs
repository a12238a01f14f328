//! What holds for direct limiters and keys alike.

use std::time::Duration;

use proptest::{prelude::*, sample::select};
use rateweir::*;

use crate::{BOTH_FORMS, Subject, any_events, any_quota, clock_at, play, support::*, view};

pub fn each_form(algorithms: &[Algorithm], check: impl Fn(&dyn Fn(&str, &ManualClock) -> Subject)) {
    for &algorithm in algorithms {
        for is_keyed in BOTH_FORMS {
            println!("{algorithm}, keyed: {is_keyed}");
            check(&|text, clock| Subject::new(is_keyed, algorithm, quota(text), clock));
        }
    }
}

proptest! {
    #![proptest_config(seeded(1_500))]

    #[test]
    fn a_restored_limiter_answers_as_one_that_never_stopped(
        algorithm in select(&ALL[..]),
        is_keyed: bool,
        quota in any_quota(),
        before in any_events(),
        down in 0..2_000_000_000u64,
        after in proptest::collection::vec((0..700_000_000u64, 1..5u64), 8),
    ) {
        let clock = clock_at(YEAR * 50);
        let first = Subject::new(is_keyed, algorithm, quota, &clock);
        play(&first.limiter(), &clock, &before);
        let saved = Saved::from_bytes(first.save().as_bytes()).unwrap();
        clock.advance(Duration::from_nanos(down));
        let second = Subject::new(is_keyed, algorithm, quota, &clock);
        second.restore(&saved).unwrap();

        let (first, second) = (first.limiter(), second.limiter());
        for (gap, cost) in after {
            prop_assert_eq!(view(&second), view(&first));
            prop_assert_eq!(second.try_acquire(cost).is_ok(), first.try_acquire(cost).is_ok());
            clock.advance(Duration::from_nanos(gap));
        }
    }

    #[test]
    fn whatever_is_restored_over_whatever_can_be_saved_again(
        algorithm in select(&ALL[..]),
        is_keyed: bool,
        quotas in [any_quota(), any_quota()],
        events in [any_events(), any_events(), any_events()],
        starts in [0..9u64, 0..9u64],
    ) {
        let clocks = starts.map(|start| clock_at(secs(start)));
        let [first, second] = [0, 1].map(|n| Subject::new(is_keyed, algorithm, quotas[n], &clocks[n]));
        play(&first.limiter(), &clocks[0], &events[0]);
        play(&second.limiter(), &clocks[1], &events[1]);
        let before = second.limiter().usage();
        second.restore(&first.save()).unwrap();
        let after = second.limiter().usage();
        prop_assert!(after.pause_left >= before.pause_left);
        if after.quota == before.quota {
            prop_assert!(after.used + after.debt >= before.used + before.debt);
        }
        play(&second.limiter(), &clocks[1], &events[2]);
        Subject::new(is_keyed, algorithm, quotas[0], &clocks[1]).restore(&second.save()).unwrap();
    }
}

#[test]
fn a_job_that_runs_each_minute_keeps_its_fractions_of_a_token() {
    let clock = clock_at(YEAR * 50);
    let new = || TokenBucket::with_clock(Quota::per_day(1_000).with_burst(2), clock.clone());
    let mut saved = new().save();
    let mut run = || {
        clock.advance(secs(60));
        let bucket = new();
        bucket.restore(&saved).unwrap();
        let admitted = drain(&bucket);
        saved = bucket.save();
        admitted
    };
    let mut day = || (0..24 * 60).map(|_| run()).sum::<usize>();
    assert_eq!([day(), day(), day()], [1_001, 1_000, 1_000]);
}

#[test]
fn every_direct_limiter_has_both_verbs() {
    let (quota, clock) = (Quota::per_day(5), ManualClock::new);
    macro_rules! check {
        ($($new:expr),*) => {$(
            let (before, after) = ($new, $new);
            before.try_acquire(5).unwrap();
            after.restore(&before.save()).unwrap();
            assert_eq!(after.available(), 0, "{after:?}");
            assert_eq!(wait_for(&after, 1), wait_for(&before, 1));
        )*};
    }
    check!(
        TokenBucket::with_clock(quota, clock()),
        LeakyBucket::with_clock(quota, clock()).delay_after(2),
        FixedWindow::with_clock(quota, clock()),
        SlidingWindow::with_clock(quota, clock()),
        SlidingLog::with_clock(quota, clock()),
        WarmUp::with_clock(quota, secs(60), clock())
    );
}

#[test]
fn another_quota_is_a_change_of_quota() {
    each_form(&COUNTING, |new| {
        let clock = ManualClock::new();
        let first = new("100/day", &clock);
        first.limiter().try_acquire(60).unwrap();

        let larger = new("150/day", &clock);
        larger.restore(&first.save()).unwrap();
        assert_eq!(larger.limiter().available(), 90);

        let smaller = new("10/day", &clock);
        smaller.restore(&first.save()).unwrap();
        let usage = smaller.limiter().usage();
        assert_eq!((usage.quota, usage.used, usage.debt), (quota("10/day"), 10, 0));

        // What did not fit is remembered, and saved in its turn.
        let back = new("100/day", &clock);
        back.restore(&smaller.save()).unwrap();
        assert_eq!(back.limiter().available(), 40);
    });
}

#[test]
fn a_limiter_in_use_adds_the_saved_usage_to_its_own() {
    each_form(&COUNTING, |new| {
        let clock = ManualClock::new();
        let (first, second) = (new("10/day", &clock), new("10/day", &clock));
        first.limiter().try_acquire(4).unwrap();
        let estimate = second.limiter().try_acquire(3).unwrap();
        second.restore(&first.save()).unwrap();
        assert_eq!(second.limiter().available(), 3);
        second.limiter().settle(estimate, 2);
        assert_eq!(second.limiter().available(), 4);

        first.limiter().try_acquire(5).unwrap();
        second.restore(&first.save()).unwrap();
        let usage = second.limiter().usage();
        assert_eq!((usage.used, usage.debt), (10, 5));
    });
}

#[test]
fn remembered_usage_adds_up_too() {
    each_form(&COUNTING, |new| {
        let clock = ManualClock::new();
        let (first, second) = (new("100/day", &clock), new("10/day", &clock));
        first.limiter().try_acquire(60).unwrap();
        second.limiter().try_acquire(7).unwrap();
        second.restore(&first.save()).unwrap();
        second.limiter().set_quota(quota("100/day"));
        assert_eq!(second.limiter().available(), 33);
    });
}

#[test]
fn the_longer_pause_stands() {
    each_form(&ALL, |new| {
        for (saved, live) in [(60, 5), (5, 50)] {
            let clock = ManualClock::new();
            let (first, second) = (new("10/day", &clock), new("10/day", &clock));
            first.limiter().pause(secs(saved));
            let saved = first.save();
            clock.advance(secs(10));
            second.limiter().pause(secs(live));
            second.restore(&saved).unwrap();
            assert_eq!(second.limiter().usage().pause_left, secs(50));
        }
    });
}

#[test]
fn on_a_clock_that_started_again_no_time_has_passed() {
    each_form(&COUNTING, |new| {
        let first = new("10/min", &clock_at(secs(86_400)));
        first.limiter().try_acquire(10).unwrap();
        first.limiter().pause(secs(3));
        let second = new("10/min", &ManualClock::new());
        second.restore(&first.save()).unwrap();
        assert_eq!(view(&second.limiter()), view(&first.limiter()));
    });
}

#[test]
fn a_clock_that_is_a_little_behind_reopens_no_window() {
    each_form(&WINDOWS, |new| {
        let first = new("10/min", &clock_at(ms(60_002)));
        first.limiter().try_acquire(10).unwrap();
        let clock = clock_at(ms(59_998));
        let second = new("10/min", &clock);
        second.restore(&first.save()).unwrap();
        assert_eq!(second.limiter().available(), 0);
        clock.advance(secs(59));
        assert_eq!(second.limiter().available(), 0);
    });
}

#[test]
fn places_in_flight_are_neither_saved_nor_freed() {
    each_form(&[Algorithm::TokenBucket], |new| {
        let clock = ManualClock::new();
        let (first, second) = (new("5 in flight", &clock), new("5 in flight", &clock));
        let _old_permit = first.limiter().try_acquire(3).unwrap();
        first.limiter().pause(secs(1));
        let permit = second.limiter().try_acquire(1).unwrap();
        second.restore(&first.save()).unwrap();
        assert_eq!(second.limiter().available(), 0);
        clock.advance(secs(1));
        assert_eq!(second.limiter().available(), 4);
        drop(permit);
        assert_eq!(second.limiter().available(), 5);
    });
}

#[test]
fn a_long_log_comes_back_whole() {
    let clock = ManualClock::new();
    let new = || SlidingLog::with_clock(Quota::per_minute(20_000), clock.clone());
    let (first, second) = (new(), new());
    for _ in 0..20_000 {
        clock.advance(ms(2));
        first.try_acquire(1).unwrap();
    }
    second.restore(&first.save()).unwrap();
    for cost in [1, 4_000, 5_000, 20_000] {
        assert_eq!(wait_for(&second, cost), wait_for(&first, cost));
    }
}

#[test]
fn another_kind_of_limiter_is_an_error_that_changes_nothing() {
    let clock = ManualClock::new();
    let kinds = || ALL.into_iter().flat_map(|it| BOTH_FORMS.map(|is_keyed| (is_keyed, it)));
    let new = |(is_keyed, algorithm)| Subject::new(is_keyed, algorithm, quota("9/day"), &clock);
    for saving in kinds() {
        let first = new(saving);
        first.limiter().try_acquire(5).unwrap();
        for second in kinds().filter(|&kind| kind != saving).map(new) {
            second.limiter().try_acquire(1).unwrap();
            let before = view(&second.limiter());
            let error = second.restore(&first.save()).unwrap_err();
            assert!(matches!(error, SavedError::OtherLimiter { .. }), "{error}");
            assert_eq!(view(&second.limiter()), before);
        }
    }
    let error = SlidingLog::new(quota("1/s")).restore(&TokenBucket::new(quota("1/s")).save());
    assert_eq!(
        error.unwrap_err().to_string(),
        "the state was saved by a limiter with the algorithm token_bucket, and this one has the \
         algorithm sliding_log"
    );
}

#[test]
fn on_a_clock_that_started_again_what_had_drained_stays_drained() {
    // Both times are equally far into a window.
    let (day, period) = (secs(86_400), "10/11min");
    each_form(&ALL, |new| {
        let clock = clock_at(day * 100 - secs(20));
        let first = new(period, &clock);
        first.limiter().try_acquire(10).unwrap();
        clock.advance(secs(30));
        let second = new(period, &clock_at(day + secs(10)));
        second.restore(&first.save()).unwrap();
        assert_eq!(view(&second.limiter()), view(&first.limiter()));
    });
}

#[test]
fn on_a_clock_that_started_again_a_logs_last_charge_is_as_long_ago() {
    each_form(&[Algorithm::SlidingLog], |new| {
        let clock = clock_at(secs(100 * 86_400 - 20));
        let first = new("10/h", &clock);
        first.limiter().try_acquire(10).unwrap();
        clock.advance(secs(30));
        let second = new("5/calendar day", &clock_at(secs(86_400 + 10)));
        second.restore(&first.save()).unwrap();
        assert_eq!(second.limiter().available(), 5, "the last charge was yesterday");
    });
}

#[test]
fn a_pause_that_has_ended_leaves_nothing_to_save() {
    each_form(&ALL, |new| {
        let clock = ManualClock::new();
        let [paused, plain] = [(); 2].map(|()| new("10/day", &clock));
        for subject in [&paused, &plain] {
            subject.limiter().try_acquire(3).unwrap();
        }
        paused.limiter().pause(secs(1));
        clock.advance(secs(1));
        assert_eq!(paused.save(), plain.save());
    });
}

#[test]
fn on_a_clock_that_started_again_a_refund_restores_a_servers_count() {
    each_form(&COUNTING, |new| {
        let first = new("100/day", &clock_at(secs(86_400)));
        first.limiter().sync(ServerCount {
            remaining: 9,
            reset_after: Some(secs(60)),
            in_flight: 0,
        });
        let second = new("100/day", &clock_at(secs(5)));
        second.restore(&first.save()).unwrap();
        second.limiter().settle(second.limiter().try_acquire(6).unwrap(), 1);
        assert_eq!(second.limiter().available(), 8);
    });
}
