//! Telling keys apart, and what the other tests of keys share.

use std::{
    cell::Cell,
    hash::{BuildHasherDefault, Hash, Hasher},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use rateweir::*;

use crate::support::*;

pub fn builder(text: &str) -> (KeyedBuilder<u64>, ManualClock) {
    let clock = ManualClock::new();
    (KeyedLimiter::<u64>::builder(quota(text)).clock(clock.clone()), clock)
}

pub fn limiter(text: &str) -> (KeyedLimiter<u64>, ManualClock) {
    let (builder, clock) = builder(text);
    (builder.build(), clock)
}

/// Enough calls for a whole round of sweeping.
pub fn keep_calling<S: std::hash::BuildHasher + Send + Sync>(limiter: &KeyedLimiter<u64, S>) {
    (0..400).for_each(|_| _ = limiter.key(&u64::MAX).available());
}

#[derive(Default)]
struct Colliding;

impl Hasher for Colliding {
    fn finish(&self) -> u64 {
        0
    }

    fn write(&mut self, _: &[u8]) {}
}

#[test]
fn keys_with_the_same_hash_share_nothing() {
    let limiter = builder("2/s").0.hasher(BuildHasherDefault::<Colliding>::default()).build();
    assert!(
        Joint::new([(&limiter.key(&1), 2), (&limiter.key(&2), 1), (&limiter.key(&2), 1)])
            .try_acquire()
            .is_ok()
    );
    assert!(Joint::new([(&limiter.key(&3), 2), (&limiter.key(&3), 1)]).try_acquire().is_err());
    assert!(
        limiter.try_acquire_with(&4, 9, quota("9/s")).is_ok()
            && limiter.try_acquire_with(&5, 9, quota("9/s")).is_ok()
    );
    assert_eq!([1, 2, 3, 4].map(|key| drain(&limiter.key(&key))), [0, 0, 2, 0]);
    assert!(limiter.try_acquire(&6, 2).is_ok());
}

/// Hashes a `u64` to itself.
#[derive(Default)]
struct Identity(u64);

impl Hasher for Identity {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = u64::from_ne_bytes(bytes.try_into().unwrap());
    }
}

#[test]
fn a_grant_refunds_no_key_with_a_like_hash_and_no_other_limiter() {
    let make = || builder("2/s").0.hasher(BuildHasherDefault::<Identity>::default()).build();
    for key in [0, u64::MAX] {
        let (limiter, other, neighbour) = (make(), make(), key ^ 1);
        limiter.try_acquire(&key, 2).unwrap();
        limiter.key(&key).settle(limiter.try_acquire(&neighbour, 2).unwrap(), 0);
        limiter.key(&key).settle(other.try_acquire(&key, 2).unwrap(), 0);
        assert_eq!(limiter.key(&key).available(), 0);
    }
}

#[test]
fn keys_are_found_by_their_borrowed_form() {
    let boxed = KeyedLimiter::<Box<str>>::new(quota("1/day"));
    assert_eq!(["a", "a", "A"].map(|key| boxed.try_acquire(key, 1).is_ok()), [true, false, true]);
    assert_eq!(format!("{boxed:?}"), "KeyedLimiter { quota: Quota(1/day), len: 2, .. }");
    assert_eq!(format!("{:?}", boxed.key("secret")), "Key { quota: None, .. }");
    assert_eq!(format!("{:?}", builder("1/s").0), "KeyedBuilder { quota: Quota(1/s), .. }");
}

#[test]
fn looking_and_being_refused_store_nothing() {
    let (limiter, _) = limiter("2/s");
    assert!(
        limiter.key(&1).peek(2).is_ok()
            && limiter.try_acquire(&2, 3).is_err()
            && limiter.try_acquire(&3, 0).is_ok()
    );
    assert!(limiter.try_acquire_with(&4, 99, Quota::UNLIMITED).is_ok());
    limiter.reset(&5);
    assert!(limiter.is_empty());
    limiter.try_acquire(&1, 1).unwrap();
    assert!(!limiter.is_empty());
    limiter.reset(&1);
    assert_eq!(limiter.len(), 0);
}

#[test]
fn one_keys_grant_refunds_no_other() {
    let (limiter, _) = limiter("2/s");
    let granted = [1, 2].map(|key| limiter.try_acquire(&key, 2).unwrap());
    granted.into_iter().for_each(|granted| limiter.key(&2).settle(granted, 1));
    assert_eq!([1, 2].map(|key| limiter.key(&key).available()), [0, 1]);
}

/// Counts how often keys are hashed or copied.
#[derive(PartialEq, Eq)]
pub struct Counted(pub u64);

thread_local!(pub static WORK: Cell<u64> = const { Cell::new(0) });

impl Hash for Counted {
    fn hash<H: Hasher>(&self, state: &mut H) {
        WORK.set(WORK.get() + 1);
        self.0.hash(state);
    }
}

impl Clone for Counted {
    fn clone(&self) -> Self {
        WORK.set(WORK.get() + 1);
        Self(self.0)
    }
}

#[test]
fn a_known_key_is_hashed_once_and_never_copied() {
    let clock = ManualClock::new();
    let limiter =
        KeyedLimiter::<Counted>::builder(quota("100/s")).clock(clock.clone()).max_keys(10).build();
    let call = |key| {
        Joint::new([(&limiter.key(&Counted(key)), 1), (&limiter.key(&Counted(9)), 1)])
            .try_acquire()
            .unwrap()
    };
    call(1);
    // Idle, but not for long enough to be swept.
    clock.advance(ms(100));
    WORK.set(0);
    call(1);
    assert_eq!(WORK.get(), 2);
}

#[test]
fn no_call_rehashes_more_than_one_shard() {
    let limiter = KeyedLimiter::<Counted>::builder(quota("1/h")).clock(ManualClock::new()).build();
    for key in 0..8_000 {
        WORK.set(0);
        limiter.try_acquire(&Counted(key), 1).unwrap();
        assert!(WORK.get() < 250, "{} keys were hashed", WORK.get());
    }
}

#[test]
fn keys_may_borrow() {
    let name = String::from("ada");
    let limiter = KeyedLimiter::<&str>::new(quota("1/h"));
    limiter.try_acquire(&&*name, 1).unwrap();
    limiter.reset(&&*name);
    assert!(limiter.is_empty());
}

#[test]
fn the_throttled_keys_can_be_listed() {
    for algorithm in COUNTING {
        let limiter = builder("5/h").0.algorithm(algorithm).build();
        limiter.try_acquire(&1, 5).unwrap();
        limiter.try_acquire(&2, 4).unwrap();
        limiter.try_acquire_with(&3, 2, quota("2/h")).unwrap();
        limiter.try_acquire_with(&4, 6, quota("7/h")).unwrap();
        limiter.key(&5).pause(secs(1));
        let mut found: Vec<_> =
            limiter.throttled().iter().map(|(key, it)| (*key, it.used)).collect();
        found.sort();
        assert_eq!(found, [(1, 5), (3, 2), (5, 0)]);
    }
}

#[derive(Clone)]
struct Fragile(u64, Arc<AtomicBool>);

impl Hash for Fragile {
    fn hash<H: Hasher>(&self, state: &mut H) {
        assert!(!(self.0 == 0 && self.1.load(Relaxed)), "hash");
        self.0.hash(state);
    }
}

impl PartialEq for Fragile {
    fn eq(&self, other: &Self) -> bool {
        assert!(!(self.0 == 1 && self.1.load(Relaxed)), "eq");
        self.0 == other.0
    }
}

impl Eq for Fragile {}

#[test]
fn a_key_that_panics_takes_up_no_room() {
    let broken = Arc::new(AtomicBool::new(false));
    let limiter = KeyedLimiter::<Fragile>::builder(quota("1/h")).max_keys(4).refuse_when_full();
    let limiter = limiter.build();
    let attempt = |key| limiter.try_acquire(&Fragile(key, broken.clone()), 1).is_ok();
    assert!(attempt(0) && attempt(2) && attempt(3));
    broken.store(true, Relaxed);
    // The table grows, and hashes key 0 again.
    assert!(catch_unwind(AssertUnwindSafe(|| attempt(4))).is_err());
    broken.store(false, Relaxed);
    assert_eq!([4, 5].map(attempt), [true, false]);
}

#[test]
fn a_key_that_panics_leaves_the_limiter_usable() {
    let broken = Arc::new(AtomicBool::new(false));
    let limiter = KeyedLimiter::<Fragile>::builder(quota("1/h")).max_keys(100).build();
    let global = TokenBucket::new(quota("1000/h"));
    let attempt = |key| {
        Joint::new([(&global, 1), (&limiter.key(&Fragile(key, broken.clone())), 1)])
            .try_acquire()
            .is_ok()
    };
    assert!(attempt(0) && attempt(1) && attempt(2));
    broken.store(true, Relaxed);
    // Key 0 panics in `Hash`, key 1 in `Eq`, and key 3 when the table grows and hashes key 0 again.
    assert!([0, 1, 3].iter().all(|&key| catch_unwind(AssertUnwindSafe(|| attempt(key))).is_err()));
    broken.store(false, Relaxed);
    assert!(!attempt(0) && !attempt(1) && !attempt(2) && (3..50).all(attempt));
    assert_eq!(limiter.len(), 50);
    assert!(global.try_acquire(900).is_ok());
}
