//! The settings of a keyed limiter.

use std::{
    fmt,
    hash::{BuildHasher, Hash},
    marker::PhantomData,
    sync::Arc,
};

use ahash::RandomState;

use super::{AnyClock, KeyedLimiter, table::AnyTable};
use crate::{
    algorithm::Algorithm,
    clock::{Clock, MonotonicClock},
    limit::unique_number,
    quota::Quota,
};

const DEFAULT_MAX_KEYS: usize = 1 << 20;

/// Sets up a [`KeyedLimiter`].
///
/// ```
/// use rateweir::{Algorithm, KeyedLimiter, ManualClock, Quota, Reason};
///
/// let limiter = KeyedLimiter::<u64>::builder(Quota::per_minute(60))
///     .algorithm(Algorithm::SlidingWindow)
///     .clock(ManualClock::new())
///     .max_keys(1)
///     .refuse_when_full()
///     .build();
/// assert!(limiter.try_acquire(&1, 1).is_ok());
/// assert_eq!(limiter.try_acquire(&2, 1).unwrap_err().reason(), Reason::TooManyKeys);
/// ```
#[must_use]
pub struct KeyedBuilder<K, S = RandomState> {
    settings: Settings,
    hasher: S,
    key: PhantomData<fn() -> K>,
}

struct Settings {
    quota: Quota,
    algorithm: Algorithm,
    clock: Option<Arc<dyn Clock>>,
    max_keys: usize,
    max_waiters: usize,
    evicts: bool,
}

impl<K> KeyedBuilder<K> {
    pub(super) fn new(quota: Quota) -> Self {
        let settings = Settings {
            quota,
            algorithm: Algorithm::default(),
            clock: None,
            max_keys: DEFAULT_MAX_KEYS,
            max_waiters: usize::MAX,
            evicts: true,
        };
        Self { settings, hasher: RandomState::new(), key: PhantomData }
    }
}

impl<K: Hash + Eq, S: BuildHasher> KeyedBuilder<K, S> {
    /// The algorithm for every key. The default is the token bucket.
    pub fn algorithm(mut self, algorithm: Algorithm) -> Self {
        self.settings.algorithm = algorithm;
        self
    }

    /// The clock. The default is [`MonotonicClock`]. It does not change the limiter's type.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.settings.clock = Some(Arc::new(clock));
        self
    }

    /// The most keys to store. The default is 1,048,576.
    pub fn max_keys(mut self, most: usize) -> Self {
        self.settings.max_keys = most;
        self
    }

    /// At the cap, refuses new keys with [`Reason::TooManyKeys`](crate::Reason::TooManyKeys) and
    /// never forgets a live one. By default the newcomer is served and a key that owes little goes.
    ///
    /// A pause, debt or quota for a key that there is no room for cannot be kept, and counts as
    /// [`evicted`](KeyedLimiter::evicted).
    pub fn refuse_when_full(mut self) -> Self {
        self.settings.evicts = false;
        self
    }

    /// Bounds each key's queue of waiters. By default there is no bound.
    pub fn max_waiters(mut self, most: usize) -> Self {
        self.settings.max_waiters = most;
        self
    }

    /// The hasher. The default is aHash with a random seed, which resists keys chosen to collide.
    pub fn hasher<H: BuildHasher>(self, hasher: H) -> KeyedBuilder<K, H> {
        KeyedBuilder { settings: self.settings, hasher, key: PhantomData }
    }

    /// Makes the limiter.
    pub fn build(self) -> KeyedLimiter<K, S> {
        let Settings { quota, algorithm, clock, max_keys, max_waiters, evicts } = self.settings;
        KeyedLimiter {
            table: AnyTable::new(algorithm, quota, max_keys, evicts),
            hasher: self.hasher,
            clock: clock.map_or_else(|| AnyClock::Default(MonotonicClock::new()), AnyClock::Chosen),
            issuer: unique_number(),
            max_waiters,
            rank: Default::default(),
            default_quota: quota.into(),
        }
    }
}

impl<K, S> fmt::Debug for KeyedBuilder<K, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedBuilder").field("quota", &self.settings.quota).finish_non_exhaustive()
    }
}
