//! Where a dropped permit leaves its places, so that it needs no way back to its limiter.

use core::{
    sync::atomic::Ordering::{AcqRel, Acquire, Relaxed},
    task::Waker,
};

use crate::{
    answer::Release,
    sync::{AtomicU64, Mutex},
};

/// Set in `places` while somebody waits. Sharing the word means that no release can miss a waiter.
const IS_WATCHED: u64 = 1 << 63;

/// The limit collects the places before each operation.
#[derive(Debug, Default)]
pub struct Returns {
    places: AtomicU64,
    first_waiter: Mutex<Option<Waker>>,
}

impl Returns {
    /// The places that have come back since the last call.
    #[inline]
    pub fn collect(&self) -> u64 {
        if self.places.load(Acquire) & !IS_WATCHED == 0 {
            0
        } else {
            self.places.fetch_and(IS_WATCHED, AcqRel) & !IS_WATCHED
        }
    }

    /// Names the waiter to wake on a release. Returns whether there has been one already.
    pub fn watch(&self, waker: Option<&Waker>) -> bool {
        if waker.is_none() && self.places.load(Relaxed) & IS_WATCHED == 0 {
            return false;
        }
        *self.first_waiter.lock() = waker.cloned();
        let before = match waker {
            Some(_) => self.places.fetch_or(IS_WATCHED, AcqRel),
            None => self.places.fetch_and(!IS_WATCHED, AcqRel),
        };
        before & !IS_WATCHED > 0
    }
}

impl Release for Returns {
    #[inline]
    fn release(&self, places: u64) {
        if self.places.fetch_add(places, AcqRel) & IS_WATCHED != 0 {
            let waker = self.first_waiter.lock().clone();
            waker.into_iter().for_each(Waker::wake);
        }
    }
}
