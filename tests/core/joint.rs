use std::time::Duration;

use proptest::prelude::*;
use rateweir::*;

use crate::support::*;

#[test]
fn a_refusal_by_one_charges_none_and_names_the_longest_wait() {
    each(&ALL, quota("2/s"), |second, clock| {
        let day = FixedWindow::with_clock(quota("5/day"), clock);
        let call = |cost| Joint::new([(&second, 2), (&day, cost)]);
        assert_eq!(call(3).peek().unwrap()[1].remaining(), 2);
        assert_eq!(
            call(6)
                .try_acquire()
                .map(drop)
                .map_err(|denied| (denied.index(), denied.retry_after())),
            Err((1, None))
        );
        assert_eq!(call(3).try_acquire().unwrap().map(|granted| granted.cost()), [2, 3]);
        assert_eq!(call(1).try_acquire().unwrap_err(), second.peek(2).unwrap_err());
        let denied = call(3).acquire_blocking_timeout(secs(60)).unwrap_err();
        assert_eq!(
            (denied.index(), denied.retry_after(), day.available()),
            (1, Some(secs(86_400)), 2)
        );
    });
}

#[test]
fn a_limit_named_twice_must_fit_the_sum() {
    each(&COUNTING, quota("10/s"), |limiter, _| {
        assert_eq!(
            Joint::new([(&limiter, 6), (&limiter, 6)]).try_acquire().unwrap_err().retry_after(),
            None
        );
        let call = Joint::new([(&limiter, 6), (&limiter, 4)]);
        call.settle(call.acquire_blocking().unwrap(), [5, 2]);
        assert_eq!(limiter.available(), 3);
    });
}

#[test]
fn many_limits_or_none() {
    let buckets = [(); 9].map(|()| TokenBucket::with_clock(quota("1/s"), ManualClock::new()));
    let call = Joint::new(buckets.each_ref().map(|bucket| (bucket as &dyn RateLimiter, 1)));
    assert!(call.try_acquire().is_ok());
    assert_eq!(call.try_acquire().unwrap_err().index(), 0);
    assert!(Joint::new([]).acquire_blocking().is_ok());
}

#[test]
fn a_joint_lists_and_prints_its_costs() {
    let [first, second] = ["5/h", "7/h"].map(|text| TokenBucket::new(quota(text)));
    let fixed = Joint::new([(&first, 1), (&second, 2)]);
    let list = JointList::new([(&first, 3), (&second, 4)]);
    assert_eq!(format!("{fixed:?}"), "Joint { costs: [1, 2], .. }");
    assert_eq!(format!("{list:?}"), "JointList { costs: [3, 4], .. }");
    let both = (fixed, (list, &first));
    let listed: Vec<_> = both.each().map(|(limit, cost)| (limit.available(), cost)).collect();
    assert_eq!(listed, [(5, 1), (7, 2), (5, 3), (7, 4), (5, 1)]);
}

proptest! {
    #![proptest_config(seeded(50))]

    /// Linux's TBF: a rate with a deep bucket, and a peak rate with a bucket of one packet.
    #[test]
    fn rate_and_peak_rate_bound_every_span(packets in prop::collection::vec((0..3_000u64, 1..=1_500u64), 1..150)) {
        let (rate, burst, peak, mtu) = (100_000, 20_000, 1_000_000, 1_500);
        let clock = ManualClock::new();
        let [slow, fast] = [(rate, burst), (peak, mtu)].map(|(rate, burst)| TokenBucket::with_clock(Quota::per_second(rate).with_burst(burst), clock.clone()));
        let mut sent = Vec::new();
        for (gap, bytes) in packets {
            clock.advance(Duration::from_micros(gap));
            let packet = Joint::new([(&slow, bytes), (&fast, bytes)]);
            if let Err(denied) = packet.try_acquire() {
                clock.advance(denied.retry_after().unwrap());
                prop_assert!(packet.try_acquire().is_ok());
            }
            sent.push((clock.now_nanos(), bytes));
        }
        for (first, (start, _)) in sent.iter().enumerate() {
            let mut total = 0;
            for (time, bytes) in &sent[first..] {
                total += bytes;
                let refill = |rate: u64| rate * (time - start) / 1_000_000_000;
                prop_assert!(total <= (burst + refill(rate)).min(mtu + refill(peak)));
            }
        }
    }
}
