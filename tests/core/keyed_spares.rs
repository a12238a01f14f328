//! The keys that are kept beside the cap, where `len` does not count them.

use std::sync::Arc;

use rateweir::*;

use crate::support::*;

/// Each key holds a clone of one `Arc`, whose count then says how many are stored.
struct Tracked {
    limiter: KeyedLimiter<(u64, Arc<()>)>,
    shared: Arc<()>,
    clock: ManualClock,
}

impl Tracked {
    /// It has one shard, and room for one key.
    fn new() -> Self {
        let clock = ManualClock::new();
        let builder = KeyedLimiter::builder(quota("5/h")).clock(clock.clone());
        Self {
            limiter: builder.max_keys(1).refuse_when_full().build(),
            shared: Arc::new(()),
            clock,
        }
    }

    fn with_key<T>(&self, number: u64, action: impl FnOnce(&dyn RateLimiter) -> T) -> T {
        action(&self.limiter.key(&(number, self.shared.clone())))
    }

    /// Leaves keys that are idle, but whose open grants must earn no refund.
    fn charge_and_reset(&self, keys: u64) {
        for number in 0..keys {
            self.with_key(number, |key| {
                key.try_acquire(1).unwrap();
                key.reset();
            });
        }
    }

    fn stored(&self) -> usize {
        Arc::strong_count(&self.shared) - 1
    }
}

#[test]
fn a_key_with_nothing_to_remember_is_not_kept() {
    let keys = Tracked::new();
    keys.with_key(1, |key| key.usage());
    keys.with_key(2, |key| key.pause(secs(1)));
    assert_eq!(keys.stored(), 1);
    keys.with_key(2, |key| key.resume());
    assert_eq!(keys.stored(), 0);
}

#[test]
fn only_so_many_idle_keys_are_kept_for_their_open_grants() {
    let keys = Tracked::new();
    keys.charge_and_reset(1_100);
    assert_eq!((keys.limiter.len(), keys.stored()), (0, 1_024 + 1));
    keys.clock.advance(secs(3_600));
    (0..100).for_each(|_| _ = keys.with_key(0, |key| key.available()));
    assert_eq!(keys.stored(), 0);
}

#[test]
fn a_ban_is_kept_however_many_idle_keys_are() {
    let keys = Tracked::new();
    keys.charge_and_reset(1_100);
    keys.with_key(2_000, |key| key.try_acquire(1).unwrap());
    keys.with_key(2_001, |key| key.pause(secs(60)));
    assert_eq!(keys.with_key(2_001, |key| key.usage().pause_left), secs(60));
}

#[cfg(feature = "tokio")]
#[test]
fn a_waiter_keeps_its_turn_on_an_idle_key_however_many_others_are_kept() {
    let keys = Tracked::new();
    keys.charge_and_reset(1_100);
    let gate = crate::seniors::gate(secs(1), &keys.clock);
    keys.with_key(2_000, |key| {
        let _waiter = crate::tasks::start(Joint::new([(&gate, 1), (key, 5)]).acquire());
        assert_eq!((key.usage().waiters, key.available()), (1, 0));
    });
}
