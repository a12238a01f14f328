use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use proptest::prelude::*;
use rateweir::*;

use crate::support::*;

const MAX: u64 = 1_000_000_000_000_000;

fn parts(quota: Quota) -> (u64, Duration, u64) {
    (quota.count(), quota.period(), quota.burst())
}

#[test]
fn parses_as_people_write() {
    for (text, expected) in [
        ("10/s", (10, secs(1), 10)),
        ("100/min", (100, secs(60), 100)),
        ("100 per minute", (100, secs(60), 100)),
        ("100 Requests PER Minute", (100, secs(60), 100)),
        ("100r/m", (100, secs(60), 100)),
        ("100R/M", (100, secs(60), 100)),
        ("5/15m", (5, secs(900), 5)),
        ("5 per 15 minutes", (5, secs(900), 5)),
        ("12.5/s", (25, secs(2), 12)),
        ("12.5000/s", (25, secs(2), 12)),
        ("0.125/s", (1, secs(8), 1)),
        ("1000.000/s", (1000, secs(1), 1000)),
        ("10rps", (10, secs(1), 10)),
        ("60 RPM", (60, secs(60), 60)),
        ("200k tpm", (200_000, secs(60), 200_000)),
        ("10 calls/min", (10, secs(60), 10)),
        ("100 permits per second", (100, secs(1), 100)),
        ("3 operations per 2 hrs", (3, secs(7200), 3)),
        ("1k/s", (1000, secs(1), 1000)),
        ("1.5M tokens/day", (1_500_000, secs(86_400), 1_500_000)),
        ("2G/s burst 1.5k", (2_000_000_000, secs(1), 1_500)),
        ("5 MB/s", (5_000_000, secs(1), 5_000_000)),
        ("5MBps", (5_000_000, secs(1), 5_000_000)),
        ("2 megabytes per second", (2_000_000, secs(1), 2_000_000)),
        ("512KiB/s burst 64 KiB", (524_288, secs(1), 65_536)),
        ("5 per 100 milliseconds", (5, ms(100), 5)),
        ("5 per 2 µs", (5, NS * 2_000, 5)),
        ("1000/month", (1000, secs(30 * 86_400), 1000)),
        ("8 In Flight", (8, Duration::ZERO, 8)),
        ("100/s split 7", (100, secs(7), 14)),
        ("12.5/s, SPLIT: 1_000; burst 3", (1, secs(80), 3)),
        ("1000/month split 7", (142, secs(30 * 86_400), 142)),
        ("0.5/s", (1, secs(2), 1)),
        (".25/h", (1, secs(4 * 3600), 1)),
        ("1_000/hour", (1000, secs(3600), 1000)),
        ("10/s burst 50", (10, secs(1), 50)),
        ("10r/s BURST=1_000", (10, secs(1), 1000)),
        ("10/s, burst: 0", (10, secs(1), 0)),
        ("\t10\u{a0}/  S \r\n", (10, secs(1), 10)),
        ("3/1.5s", (3, ms(1500), 3)),
        ("3/1h 30m", (3, secs(5400), 3)),
        ("7/250ms", (7, ms(250), 7)),
        ("0/day", (0, secs(86_400), 0)),
        ("1/10 years", (1, YEAR * 10, 1)),
        ("1000000000000000/s burst 1000000000000000", (MAX, secs(1), MAX)),
        (" Unlimited ", (u64::MAX, Duration::ZERO, u64::MAX)),
    ] {
        assert_eq!(text.parse().map(parts), Ok(expected), "{text:?}");
    }
    assert_eq!(quota(&format!("{:256}", "1/s")), Quota::per_second(1));
}

#[test]
fn errors_name_the_cause_and_show_a_good_form() {
    for (text, cause) in [
        ("", "empty"),
        ("100", "no period"),
        ("100/", "no period"),
        ("1,5/s", "comma"),
        ("1,000/s", "comma"),
        ("1/s burst 1,000", "comma"),
        ("1 000/s", "not a plain number"),
        ("-1/s", "not a plain number"),
        ("10m/s", "not a plain number"),
        ("1.000/min", "ambiguous"),
        ("12.500/s", "ambiguous"),
        ("1/s burst 1.000", "ambiguous"),
        ("1/1.000ms", "ambiguous"),
        ("10 Mbit/s", "bits"),
        ("10Mb/s", "bits"),
        ("10 mb/s", "bits"),
        ("10 Mbps", "bits"),
        ("10 kilobits per second", "bits"),
        ("1/s burst 8Kb", "bits"),
        ("10/3 months", "one day, week or month"),
        ("10/h in UTC", "one day, week or month"),
        ("1.5/month", "not a whole number"),
        ("10/month burst 2", "no burst"),
        ("10/day in Nowhere/Land", "time zone"),
        ("1.2.3/s", "not a plain number"),
        ("/s", "not a plain number"),
        ("./s", "not a plain number"),
        ("10/0s", "period is zero"),
        ("10/0", "period is zero"),
        ("10/60", "not a length of time"),
        ("10/1 5m", "not a length of time"),
        ("10/ds", "not a length of time"),
        ("10/fortnight", "not a length of time"),
        ("1/18446744073709551615s 1000ms", "10 years"),
        ("1/11y", "10 years"),
        ("0.0000000001/day", "10 years"),
        ("0.0000000000000000000000000000000000000000001/s", "10 years"),
        ("1000000000000001/s", "count is too large"),
        ("9999999999999999999999999999999999999999999/s", "count is too large"),
        ("1/s burst 1000000000000001", "burst is too large"),
        ("1/s split", "number of nodes"),
        ("1/s split 1.5", "number of nodes"),
        ("1/s split 2 split 2", "number of nodes"),
        ("1/s burst 4 split 2", "not a whole number"),
        ("1/s split 0", "zero nodes"),
        ("1/s burst", "not a whole number"),
        ("1/s burst 1.5", "not a whole number"),
        (&format!("{:257}", "1/s"), "256 bytes"),
    ] {
        let message = text.parse::<Quota>().expect_err(text).to_string();
        assert!(message.contains(cause), "{text:?}: {message}");
        let good_form = message.split('`').nth(1).expect("an example");
        assert!(good_form.parse::<Quota>().is_ok(), "{message}");
    }
}

#[test]
fn control_characters_do_not_reach_an_error_message() {
    let message = "1\u{1b}[2J/s".parse::<Quota>().unwrap_err().to_string();
    assert!(!message.contains('\u{1b}'), "{message:?}");
}

#[test]
fn displays_in_the_largest_exact_unit() {
    for text in [
        "1/day",
        "2/3h",
        "5/15min",
        "10/s burst 50",
        "1/1500ms",
        "1/us",
        "9/7ns",
        "unlimited",
        "3/month",
        "3/calendar week",
        "8 in flight",
        "12.5/s",
        "12.5/s burst 25",
        "25/2s burst 12",
        "0.05/min",
        "0.125/s",
        "1.1250/s",
        "0.000001/s",
        "1/s split 128",
        "100/s split 7",
        "100/15min split 7 burst 3",
        "1/ns split 300000000000000000",
    ] {
        assert_eq!(quota(text).to_string(), text);
    }
    assert_eq!(format!("{:?}", Quota::per_hour(2)), "Quota(2/h)");
    assert_eq!(format!("{:?}", Calendar::MONTH), "Calendar(month)");
}

#[test]
fn constructors_saturate_or_refuse() {
    assert_eq!(parts(Quota::per_day(u64::MAX)), (MAX, secs(86_400), MAX));
    assert_eq!(parts(Quota::per_minute(MAX - 1).with_burst(u64::MAX)), (MAX - 1, secs(60), MAX));
    assert_eq!(Quota::UNLIMITED.with_burst(1), Quota::UNLIMITED);
    assert!(Quota::new(MAX, secs(3660 * 86_400)).is_ok());
    for (count, period) in
        [(MAX + 1, secs(1)), (1, Duration::ZERO), (1, secs(3660 * 86_400) + NS), (1, Duration::MAX)]
    {
        assert!(Quota::new(count, period).is_err(), "{count} per {period:?}");
    }
}

#[test]
fn splits_exactly() {
    let split = |text: &str, nodes| quota(text).split(nodes).map(parts);
    assert_eq!(split("100/s", 8), Ok((25, secs(2), 12)));
    assert_eq!(split("100/s burst 3", 4), Ok((25, secs(1), 1)));
    assert_eq!(split("100/s burst 0", 4), Ok((25, secs(1), 0)));
    assert_eq!(split("1000000000000000/s", 10), Ok((MAX / 10, secs(1), MAX / 10)));
    assert_eq!(split("0/s", 4), Ok((0, secs(1), 0)));
    assert_eq!(Quota::UNLIMITED.split(4), Ok(Quota::UNLIMITED));
    assert!(split("1/s", 0).unwrap_err().to_string().contains("zero nodes"));
    assert!(split("1/s", u64::MAX).unwrap_err().to_string().contains("10 years"));
}

#[test]
fn a_decimal_count_admits_no_more_in_its_period_than_it_says() {
    for algorithm in COUNTING {
        for (text, at_once) in [("12.5/s", 12), ("1.5/min", 1), ("0.5/s", 1), ("25/2s", 25)] {
            let limiter = direct(algorithm, quota(text), ManualClock::new());
            assert_eq!(drain(&limiter), at_once, "{algorithm:?} at {text}");
        }
    }
}

#[test]
fn the_shares_together_never_admit_more_than_the_whole() {
    for (text, nodes) in
        [("100/s", 7), ("9/s", 5), ("100/s", 100), ("1000/month", 7), ("12.5/s", 3)]
    {
        let whole = quota(text);
        for algorithm in COUNTING {
            let clock = ManualClock::new();
            let limiter = |quota| direct(algorithm, quota, clock.clone());
            let (share, referee) = (limiter(whole.split(nodes).unwrap()), limiter(whole));
            let mut admitted = 0;
            for _ in 0..400 {
                let all_nodes = drain(&share) as u64 * nodes;
                admitted += all_nodes;
                // Two counters only estimate, and a node's rounding is its own.
                if algorithm != Algorithm::SlidingWindow {
                    assert!(referee.try_acquire(all_nodes).is_ok(), "{algorithm:?} at {text}");
                }
                clock.advance(whole.period() / 20);
            }
            let periods = admitted as f64 / whole.count() as f64;
            assert!((10.0..=21.0).contains(&periods), "{algorithm:?} at {text}: {periods}");
        }
    }
}

#[test]
fn a_share_below_one_token_keeps_its_rate() {
    each(&WINDOWS, quota("2/s").split(8).unwrap(), |limiter, _| {
        assert_eq!(drain(&limiter), 1);
        assert!((secs(4)..=secs(4) + NS).contains(&wait_for(&limiter, 1).unwrap()));
    });
}

#[test]
fn algorithms_parse_and_print() {
    for algorithm in ALL.into_iter().chain([Algorithm::WarmUp(ms(1500)), Algorithm::WarmUp(ms(0))])
    {
        assert_eq!(algorithm.to_string().parse(), Ok(algorithm));
    }
    for (text, period) in
        [("warm_up 0ns", 0), ("warm_up 90s", 90), ("warm_up 316224000s", 316_224_000)]
    {
        assert_eq!(text.parse(), Ok(Algorithm::WarmUp(secs(period))));
        assert_eq!(Algorithm::WarmUp(secs(period)).to_string(), text);
    }
    assert_eq!("warm_up 0s".parse(), Ok(Algorithm::WarmUp(secs(0))));
    for text in ["SlidingLog", "sliding-log", " Sliding Log\r\n"] {
        assert_eq!(text.parse(), Ok(Algorithm::SlidingLog));
    }
    for text in
        ["gcra", "warm_up", "warm_up 11y", "warm_up 3s split 2", "leaky_bucket delay_after -1"]
    {
        assert!(text.parse::<Algorithm>().unwrap_err().to_string().contains("token_bucket"));
    }
}

#[cfg(feature = "serde")]
#[test]
fn serde_uses_the_text() {
    assert_eq!(serde_json::to_string(&Algorithm::SlidingLog).unwrap(), r#""sliding_log""#);
    assert_eq!(serde_json::from_str::<Algorithm>(r#""warm_up 4s""#).unwrap(), WARM_UP);
    let share = Quota::per_second(100).split(8).unwrap();
    assert_eq!(serde_json::to_string(&share).unwrap(), r#""12.5/s""#);
    assert_eq!(serde_json::from_str::<Quota>(r#""12.5/S""#).unwrap(), share);
    assert!(serde_json::from_str::<Quota>("100").unwrap_err().to_string().contains("100/min"));
    assert!(serde_json::from_str::<Quota>(r#""1,5/s""#).unwrap_err().to_string().contains("comma"));
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn display_round_trips(count in 0..=MAX, burst in 0..=MAX, length in 1..316_224_000_000_000_000u64, zeros in 0..15u32) {
        let period = (length - length % 10u64.pow(zeros)).max(1);
        let original = Quota::new(count, Duration::from_nanos(period)).unwrap().with_burst(burst);
        prop_assert_eq!(original.to_string().parse(), Ok(original));
    }

    #[test]
    fn a_share_that_is_printed_and_parsed_behaves_the_same(
        count in prop_oneof![0..3_000u64, 0..=MAX / 10_000],
        decimals in prop_oneof![Just(0), 0..10_000u32],
        period in proptest::sample::select(&["7ns", "ms", "s", "90s", "h"][..]),
        burst in proptest::option::of(0..500u64),
        splits in proptest::collection::vec(prop_oneof![1..17u64, 1..2_000u64], 0..3),
    ) {
        let whole = quota(&format!("{count}.{decimals:04}/{period}"));
        let whole = burst.map_or(whole, |burst| whole.with_burst(burst));
        // A share that would take over ten years is refused.
        let share = splits.iter().fold(whole, |share, &nodes| share.split(nodes).unwrap_or(share));
        let parsed = quota(&share.to_string());
        prop_assert_eq!(parsed, share);
        for algorithm in ALL {
            prop_assert_eq!(answers(algorithm, parsed), answers(algorithm, share));
        }
        #[cfg(feature = "serde")]
        prop_assert_eq!(serde_json::from_value::<Quota>(serde_json::json!(share)).unwrap(), share);
    }
}

/// What a limit says as it is used up twice. That shows its capacity, its rate and its window.
fn answers(algorithm: Algorithm, quota: Quota) -> [Result<Balance, Denied>; 2] {
    let (mut state, rules) = (engine::LimitState::new(), engine::Rules::new(algorithm, quota));
    let take = engine::Operation::Take(engine::Take::between(1, MAX));
    [0, 1].map(|now| {
        engine::apply(&mut state, now, &rules, &take).into_result().map(|it| it.balance())
    })
}

#[test]
fn quotas_of_one_rate_and_different_windows_are_not_equal() {
    let (decimal, longer) = (quota("12.5/s"), quota("25/2s burst 12"));
    assert_ne!(decimal, longer);
    assert_eq!(decimal, quota("100/s split 8"));
    for window in WINDOWS {
        assert_eq!([decimal, longer].map(|it| window.counts(it)), ["12/s", "25/2s"].map(quota));
    }
    assert_eq!(Algorithm::TokenBucket.counts(decimal), decimal);
}

#[test]
fn each_prefix_of_bytes_has_its_size() {
    for (prefix, power) in ["K", "M", "G", "T"].into_iter().zip(1..) {
        assert_eq!(quota(&format!("1 {prefix}B/s")).count(), 1_000u64.pow(power));
        assert_eq!(quota(&format!("1 {prefix}iB/s")).count(), 1_024u64.pow(power));
    }
}

#[test]
fn different_quotas_are_different_keys_of_a_map() {
    let mut texts =
        vec!["10/s", "20/2s burst 10", "10/s burst 9", "12.5/s", "25/2s burst 12", "10/month"];
    if cfg!(feature = "time-zones") {
        texts.extend(["10/month in Europe/Berlin", "10/month in Asia/Tokyo"]);
    }
    let hash = |text| BuildHasherDefault::<DefaultHasher>::default().hash_one(quota(text));
    for one in &texts {
        for other in &texts {
            assert_eq!(quota(one) == quota(other), one == other, "{one} and {other}");
            assert_eq!(hash(one) == hash(other), one == other, "{one} and {other}");
        }
    }
}

#[test]
fn a_quota_says_what_kind_it_is() {
    let kind =
        |text| (quota(text).calendar(), quota(text).is_in_flight(), quota(text).is_unlimited());
    assert_eq!(kind("10/s"), (None, false, false));
    assert_eq!(kind("10/month"), (Some(Calendar::MONTH), false, false));
    assert_eq!(kind("10 in flight"), (None, true, false));
    assert_eq!(kind("unlimited"), (None, false, true));
}
