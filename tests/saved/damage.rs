//! Bytes that no limiter wrote.

use proptest::{
    prelude::*,
    sample::{Index, select},
};
use rateweir::*;

use crate::{Subject, any_events, any_quota, clock_at, play, support::*, view};

fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

fn without_checksum(saved: &Saved) -> Vec<u8> {
    saved.as_bytes()[..saved.as_bytes().len() - 4].to_vec()
}

fn sample() -> Saved {
    let limiter = KeyedLimiter::<String>::builder(quota("9/day")).clock(ManualClock::new()).build();
    limiter.try_acquire("ada", 3).unwrap();
    limiter.key("bob").pause(secs(5));
    limiter.save().unwrap()
}

#[test]
fn every_flipped_bit_every_cut_and_any_addition_is_an_error() {
    let bytes = sample().as_bytes().to_vec();
    for bit in 0..bytes.len() * 8 {
        let mut flipped = bytes.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert!(Saved::from_bytes(flipped).is_err(), "bit {bit}");
    }
    for length in 0..bytes.len() {
        assert!(matches!(Saved::from_bytes(&bytes[..length]), Err(SavedError::Damaged(_))));
    }
    assert!(Saved::from_bytes([&bytes[..], b"\n"].concat()).is_err());
}

#[test]
fn a_later_format_is_named() {
    let mut bytes = without_checksum(&sample());
    bytes[4] = 2;
    assert!(matches!(Saved::from_bytes(with_checksum(bytes)), Err(SavedError::OtherVersion(2))));
}

#[test]
fn a_zone_that_is_not_here_is_named() {
    let limiter = FixedWindow::new(quota("5/month"));
    let mut bytes = without_checksum(&limiter.save());
    let zone = bytes.windows(3).position(|it| it == b"UTC").unwrap();
    bytes[zone..zone + 3].copy_from_slice(b"Moo");
    let error = limiter.restore(&Saved::from_bytes(with_checksum(bytes)).unwrap()).unwrap_err();
    assert!(matches!(&error, SavedError::UnknownZone(why) if why.contains("Moo")), "{error}");
}

#[test]
fn a_fault_in_the_last_key_restores_none() {
    let mut bytes = without_checksum(&sample());
    bytes.pop();
    let limiter = KeyedLimiter::<String>::builder(quota("9/day")).clock(ManualClock::new()).build();
    assert!(limiter.restore(&Saved::from_bytes(with_checksum(bytes)).unwrap()).is_err());
    assert!(limiter.is_empty());
}

/// Puts `number` in place of the one that covers `at`. Each ends with a byte below 128.
fn replace_number(bytes: &mut Vec<u8>, at: usize, number: u128) {
    let start = bytes[..at].iter().rposition(|&byte| byte < 128).map_or(0, |last| last + 1);
    let end = bytes[at..].iter().position(|&byte| byte < 128).map_or(at, |last| at + last);
    bytes.splice(start..=end, encode(number));
}

fn encode(mut number: u128) -> Vec<u8> {
    let mut encoded = Vec::new();
    while number >= 128 {
        encoded.push(number as u8 | 128);
        number >>= 7;
    }
    encoded.push(number as u8);
    encoded
}

const SECOND: u128 = 1_000_000_000;
const TEN_YEARS: u128 = 3_660 * 86_400 * SECOND;
/// A steady quota: its count, period, burst, and the parts that it is a share of.
const TEN_A_SECOND: &[u128] = &[1, 10, SECOND, 10, 1];
const NO_EXTRAS: &[u128] = &[0];

/// Whether a direct limiter reads these numbers as a save. They are its algorithm, the time, its
/// quota, its usage and its extras.
fn is_sound(algorithm: Algorithm, numbers: &[&[u128]]) -> bool {
    let body = numbers.concat().into_iter().flat_map(encode);
    let saved =
        Saved::from_bytes(with_checksum(b"RWLS\x01\x02".iter().copied().chain(body).collect()));
    let limiter = AnyLimiter::with_clock(quota("10/s"), algorithm, ManualClock::new());
    match limiter.restore(&saved.unwrap()) {
        Ok(()) => true,
        Err(SavedError::Damaged(_)) => false,
        Err(other) => panic!("{other}"),
    }
}

#[test]
fn a_quota_that_could_not_be_made_is_damage() {
    let reads = |(count, period, parts)| {
        is_sound(
            Algorithm::TokenBucket,
            &[&[1, 0], &[1, count, period, 10, parts], &[0, 0], NO_EXTRAS],
        )
    };
    for sound in [(0, SECOND, 1), (10, 3 * SECOND, 3), (10, 1, 1), (10, TEN_YEARS, 1)] {
        assert!(reads(sound), "{sound:?}");
    }
    for damaged in
        [(10, SECOND, 0), (10, SECOND, 3), (0, SECOND, 2), (10, 0, 1), (10, TEN_YEARS + 1, 1)]
    {
        assert!(!reads(damaged), "{damaged:?}");
    }
}

#[test]
fn usage_that_no_window_or_log_could_have_is_damage() {
    let window =
        |end| is_sound(Algorithm::FixedWindow, &[&[3, 0], TEN_A_SECOND, &[0, end, 1], NO_EXTRAS]);
    assert_eq!([0, SECOND].map(window), [false, true]);
    let log = |tokens| {
        is_sound(
            Algorithm::SlidingLog,
            &[&[5, 0], TEN_A_SECOND, &[0, 0, 0, 1, 0, tokens], NO_EXTRAS],
        )
    };
    assert_eq!([0, 1, 10, 11].map(log), [false, true, true, false]);
}

#[test]
fn a_warm_up_period_that_could_not_be_made_is_damage() {
    let reads = |period: [u128; 2], remembered: u128| {
        let extras =
            [&[1][..], &[0; 8], &[1, 6, 10, SECOND, remembered, 0, 0, 0], &[0, 0]].concat();
        is_sound(WARM_UP, &[&[6], &period, &[0], TEN_A_SECOND, &[0, 0, 0], &extras])
    };
    assert!(reads([4, 0], TEN_YEARS));
    assert!(!reads([4, 0], TEN_YEARS + 1));
    assert!(!reads([3, SECOND], TEN_YEARS));
}

fn awkward_number() -> impl Strategy<Value = u128> {
    let limits = [10u128.pow(15), u64::MAX.into(), u128::from(u64::MAX) - 1, 1 << 116, u128::MAX];
    prop_oneof![0..9u128, select(limits.to_vec()), (0..118u32).prop_map(|power| 1 << power)]
}

proptest! {
    #![proptest_config(seeded(10_000))]

    /// The checksum is put right, so that the change reaches the checks behind it.
    #[test]
    fn changed_numbers_are_refused_or_harmless(
        algorithm in select(&ALL[..]),
        is_keyed: bool,
        quota in any_quota(),
        events in [any_events(), any_events()],
        changes in proptest::collection::vec((any::<Index>(), awkward_number()), 1..3),
        is_in_use: bool,
    ) {
        let clock = clock_at(secs(100));
        let [first, second] = [(); 2].map(|()| Subject::new(is_keyed, algorithm, quota, &clock));
        play(&first.limiter(), &clock, &events[0]);
        let mut bytes = without_checksum(&first.save());
        for (index, number) in changes {
            let at = 6 + index.index(bytes.len() - 6);
            replace_number(&mut bytes, at, number);
        }
        let saved = Saved::from_bytes(with_checksum(bytes)).unwrap();

        let limiter = second.limiter();
        if is_in_use {
            _ = limiter.try_acquire(1);
        }
        let before = view(&limiter);
        if second.restore(&saved).is_err() {
            prop_assert_eq!(view(&limiter), before);
        }
        for gap in [ms(0), secs(7), YEAR * 400] {
            clock.advance(gap);
            view(&limiter);
            play(&limiter, &clock, &events[1]);
            Subject::new(is_keyed, algorithm, quota, &clock).restore(&second.save()).unwrap();
        }
    }
}
