//! All shards of one limiter, and the sweep that goes round them.

use std::{
    hash::{BuildHasher, Hash},
    sync::atomic::Ordering::Relaxed,
};

use parking_lot::{Mutex, MutexGuard};
use portable_atomic::AtomicU64;

use super::{
    AnyClock,
    census::Census,
    shard::{Context, Shard},
};
use crate::{
    algorithm::{Algorithm, Fixed, Leaky, Log, Rule, Sliding, Token, Warming},
    quota::{Quota, SECOND},
    ratio::wide,
};

const ROUGH_SHARDS: usize = 64;
/// A full shard holds hundreds of keys, so that it has a fair choice of key to drop.
const FEWEST_BUCKETS: usize = 512;
/// The buckets that one call sweeps: a few microseconds of work at most.
const SWEEP_STEP: usize = 128;
/// The rest between the end of one round of sweeping and the start of the next.
const SWEEP_REST_NANOS: u64 = SECOND;

/// Keeps each lock on cache lines of its own.
#[repr(align(128))]
struct Padded<T>(T);

pub struct Table<K, R: Rule> {
    pub rule: R,
    shards: Vec<Padded<Mutex<Shard<K, R>>>>,
    next_round: AtomicU64,
    /// The shard and the bucket that the sweep has reached.
    cursor: Padded<Mutex<(usize, usize)>>,
    pub census: Census,
}

impl<K: Hash + Eq, R: Rule> Table<K, R> {
    fn new(rule: R, quota: Quota, max_keys: usize, evicts: bool) -> Self {
        // Tables come in powers of two, so the shards are as many as leave them four fifths full at the cap.
        let buckets = (max_keys / ROUGH_SHARDS).next_power_of_two().max(FEWEST_BUCKETS);
        let count = max_keys.div_ceil(buckets / 5 * 4).max(1);
        let shards = (0..count).map(|_| Padded(Mutex::new(Shard::new(quota)))).collect();
        Self {
            rule,
            shards,
            next_round: 0.into(),
            cursor: Padded(Mutex::default()),
            census: Census::new(max_keys, count, evicts),
        }
    }

    pub fn context<'a, S>(&'a self, hasher: &'a S) -> Context<'a, R, S> {
        Context { rule: &self.rule, hasher, census: &self.census }
    }

    pub fn shards(&self) -> impl Iterator<Item = &Mutex<Shard<K, R>>> {
        self.shards.iter().map(|shard| &shard.0)
    }

    #[inline]
    pub fn shard(&self, hash: u64) -> &Mutex<Shard<K, R>> {
        // Mixed again, so that the choice is apart from the bits that hashbrown uses.
        let share = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        &self.shards[(wide(share, self.shards.len() as u64) >> 64) as usize].0
    }

    /// Locks a key's shard and sets its time, after doing this call's share of the clean-up. Any call
    /// sweeps any shard, so memory comes back even if only one key is still in use.
    #[inline(always)]
    pub(super) fn lock(
        &self,
        hash: u64,
        hasher: &impl BuildHasher,
        clock: &AnyClock,
    ) -> MutexGuard<'_, Shard<K, R>> {
        let mut now = clock.now_nanos();
        if now >= self.next_round.load(Relaxed) {
            self.sweep(hasher, now);
        }
        let mut shard = self.shard(hash).lock();
        // Another thread may have got in first, which is no reason to think the clock stepped back.
        if now < shard.moment.now {
            now = read_again(clock);
        }
        shard.moment.update(now);
        shard
    }

    /// It never waits for a lock, so it is safe while others are held.
    #[cold]
    fn sweep(&self, hasher: &impl BuildHasher, now: u64) {
        let Some(mut cursor) = self.cursor.0.try_lock() else { return };
        let (index, bucket) = *cursor;
        let Some(mut shard) = self.shards[index].0.try_lock() else { return };
        // Moved on first, so that a key whose `Hash` panics cannot stop every later call here.
        *cursor = ((index + 1) % self.shards.len(), 0);
        shard.moment.update(now);
        match shard.sweep(&self.context(hasher), bucket, SWEEP_STEP) {
            Some(next) => *cursor = (index, next),
            None if cursor.0 == 0 => {
                self.next_round.store(now.saturating_add(SWEEP_REST_NANOS), Relaxed)
            }
            None => {}
        }
        shard.finish(&self.census);
    }
}

#[cold]
fn read_again(clock: &AnyClock) -> u64 {
    clock.now_nanos()
}

/// A table of whichever algorithm was chosen, so that the limiter's type need not name it.
pub enum AnyTable<K> {
    Token(Table<K, Token>),
    Leaky(Table<K, Leaky>),
    Fixed(Table<K, Fixed>),
    Sliding(Table<K, Sliding>),
    Log(Table<K, Log>),
    Warming(Table<K, Warming>),
}

impl<K: Hash + Eq> AnyTable<K> {
    pub fn new(algorithm: Algorithm, quota: Quota, max_keys: usize, evicts: bool) -> Self {
        match algorithm {
            Algorithm::TokenBucket => Self::Token(Table::new(Token, quota, max_keys, evicts)),
            Algorithm::LeakyBucket { delay_after } => {
                Self::Leaky(Table::new(Leaky { delay_after }, quota, max_keys, evicts))
            }
            Algorithm::FixedWindow => Self::Fixed(Table::new(Fixed, quota, max_keys, evicts)),
            Algorithm::SlidingWindow => Self::Sliding(Table::new(Sliding, quota, max_keys, evicts)),
            Algorithm::SlidingLog => Self::Log(Table::new(Log, quota, max_keys, evicts)),
            Algorithm::WarmUp(period) => {
                Self::Warming(Table::new(Warming::new(period), quota, max_keys, evicts))
            }
        }
    }
}

/// Evaluates `$body` with `$table` bound to the table inside an [`AnyTable`].
macro_rules! with_table {
    ($any:expr, |$table:ident| $body:expr) => {
        match $any {
            AnyTable::Token($table) => $body,
            AnyTable::Leaky($table) => $body,
            AnyTable::Fixed($table) => $body,
            AnyTable::Sliding($table) => $body,
            AnyTable::Log($table) => $body,
            AnyTable::Warming($table) => $body,
        }
    };
}

pub(super) use with_table;
