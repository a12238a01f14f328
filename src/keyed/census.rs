//! The count of keys across all shards, and its cap.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use portable_atomic::AtomicU64;

/// A shard needs a *permit* for each key that it stores, so the total never passes the cap.
#[derive(Debug)]
#[repr(align(128))]
pub struct Census {
    permits: AtomicUsize,
    evicted: AtomicU64,
    max_keys: usize,
    /// Whether a live key may be dropped to make room.
    pub evicts: bool,
}

impl Census {
    pub fn new(max_keys: usize, evicts: bool) -> Self {
        Self { permits: 0.into(), evicted: 0.into(), max_keys, evicts }
    }

    pub fn len(&self) -> usize {
        self.permits.load(Relaxed)
    }

    pub fn try_take_permit(&self) -> bool {
        self.permits
            .fetch_update(Relaxed, Relaxed, |taken| (taken < self.max_keys).then(|| taken + 1))
            .is_ok()
    }

    pub fn has_room(&self) -> bool {
        self.len() < self.max_keys
    }

    pub fn return_permits(&self, count: usize) {
        self.permits.fetch_sub(count, Relaxed);
    }

    pub fn evicted(&self) -> u64 {
        self.evicted.load(Relaxed)
    }

    pub fn count_eviction(&self) {
        self.evicted.fetch_add(1, Relaxed);
    }
}
