//! Keys of the type `String`, which are stored in a way of their own.

use std::{
    borrow::Borrow,
    hash::{Hash, Hasher},
};

use rateweir::*;

use crate::support::secs;

fn limiter(clock: &ManualClock) -> KeyedLimiter<String> {
    KeyedLimiter::builder(Quota::per_hour(10)).clock(clock.clone()).build()
}

/// Every length up to well past what is kept in place, and texts that differ in one byte or in
/// trailing zeros.
fn texts() -> Vec<String> {
    let of_length = |length: usize| {
        let ends = ["a", "b", "\0", "é", "😀"];
        ends.map(|end| "k".repeat(length) + end)
    };
    (0..90).flat_map(of_length).chain([String::new()]).collect()
}

fn throttled_keys(limiter: &KeyedLimiter<String>) -> Vec<String> {
    let mut keys: Vec<_> = limiter.throttled().into_iter().map(|(key, _)| key).collect();
    keys.sort();
    keys
}

#[test]
fn each_text_has_its_own_limit_and_comes_back_whole() {
    let (limiter, mut texts) = (limiter(&ManualClock::new()), texts());
    for text in &texts {
        assert_eq!(limiter.try_acquire(text.as_str(), 4).unwrap().remaining(), 6, "{text:?}");
    }
    for text in &texts {
        assert_eq!(limiter.try_acquire(text, 6).unwrap().remaining(), 0, "{text:?}");
    }
    texts.sort();
    assert_eq!(throttled_keys(&limiter), texts);
}

#[test]
fn a_text_keeps_its_usage_through_a_pause_and_a_change_of_the_default() {
    let (limiter, texts) = (limiter(&ManualClock::new()), texts());
    for text in &texts {
        limiter.try_acquire(text, 4).unwrap();
        limiter.key(text).pause(secs(3_600));
        limiter.key(text).resume();
    }
    limiter.set_quota(Quota::per_hour(20));
    assert_eq!(limiter.len(), texts.len());
    assert!(texts.iter().all(|text| limiter.key(text).available() == 16));
}

#[test]
fn a_text_is_still_found_after_the_table_has_grown_and_shrunk() {
    let clock = ManualClock::new();
    let limiter = KeyedLimiter::builder(Quota::per_hour(10)).max_keys(400).clock(clock.clone());
    let limiter: KeyedLimiter<String> = limiter.build();
    let kept = ["short".to_owned(), "long".repeat(30)];
    for text in &kept {
        limiter.try_acquire(text, 10).unwrap();
    }
    for passing in 0..300 {
        limiter.try_acquire(&passing.to_string(), 1).unwrap();
    }
    clock.advance(secs(1_800));
    for _ in 0..50 {
        assert!(kept.iter().all(|text| limiter.key(text).available() == 5));
    }
    assert_eq!(limiter.len(), 2);
}

/// A caller's own view of a `String`. Without `unsafe` it can only be a trait object.
trait Name {
    fn text(&self) -> &str;
}

impl Name for String {
    fn text(&self) -> &str {
        self
    }
}

impl Borrow<dyn Name> for String {
    fn borrow(&self) -> &(dyn Name + 'static) {
        self
    }
}

impl ToOwned for dyn Name {
    type Owned = String;

    fn to_owned(&self) -> String {
        self.text().into()
    }
}

impl Hash for dyn Name {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.text().hash(hasher);
    }
}

impl PartialEq for dyn Name {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl Eq for dyn Name {}

#[test]
fn a_type_that_a_string_can_be_borrowed_as_finds_the_same_key() {
    let limiter = limiter(&ManualClock::new());
    let name: &dyn Name = &String::from("ada");
    limiter.try_acquire(name, 3).unwrap();
    limiter.try_acquire("ada", 3).unwrap();
    assert_eq!(limiter.try_acquire(name, 4).unwrap().remaining(), 0);
    assert_eq!(throttled_keys(&limiter), ["ada"]);
}
