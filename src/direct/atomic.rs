//! A bucket's state in one 128-bit word, so that the common call takes no lock.
//!
//! Everything else happens under the limiter's lock, whose holder *closes* the word, works on the
//! state, and *opens* it again. It stays closed while there is a pause or a waiter.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::sync::{AtomicU64, AtomicU128, fence};
use crate::{
    algorithm::{Bucket, FullAt},
    clock::Clock,
    decision::Verdict,
    direct::Front,
    limit::Manner,
    quota::Quota,
    ratio::{saturate, wide},
};

/// Above the state lie the low bits of the quota's version, so that a compare-and-swap fails when
/// the quota has changed.
const STATE_BITS: u32 = FullAt::MAX.count_ones();
/// The one bit left over.
const CLOSED: u128 = 1 << 127;

#[derive(Debug)]
#[repr(align(64))]
pub struct AtomicBucket {
    word: AtomicU128,
    /// Raised before the quota is rewritten, which happens only while the word is closed.
    version: AtomicU64,
    count: AtomicU64,
    period: AtomicU64,
    burst: AtomicU64,
}

impl Default for AtomicBucket {
    fn default() -> Self {
        let zero = || AtomicU64::new(0);
        Self {
            word: AtomicU128::new(CLOSED),
            version: zero(),
            count: zero(),
            period: zero(),
            burst: zero(),
        }
    }
}

impl AtomicBucket {
    #[inline]
    fn quota(&self) -> Quota {
        Quota {
            count: self.count.load(Relaxed),
            period: self.period.load(Relaxed),
            burst: self.burst.load(Relaxed),
        }
    }

    /// The word and the quota that it was opened under.
    #[inline(always)]
    fn load(&self) -> Option<(u128, Quota)> {
        let version = self.version.load(Acquire);
        let word = self.word.load(Acquire);
        let quota = self.quota();
        fence(Acquire);
        (word < CLOSED && self.version.load(Relaxed) == version).then_some((word, quota))
    }
}

impl<B: Bucket> Front<B> for AtomicBucket {
    #[inline(always)]
    fn take(
        &self,
        rule: &B,
        clock: &impl Clock,
        cost: u64,
        manner: Manner,
        issuer: u64,
    ) -> Option<Verdict> {
        // The state is read before the clock. The other way round, a thread preempted in between would
        // judge a newer state at an older time, and be refused by a bucket that has tokens.
        let (word, quota) = self.load()?;
        let now = clock.now_nanos();
        let mut state = FullAt(word & FullAt::MAX);
        // What is granted without limit is not charged, so it must earn no refund later.
        let issuer = if quota.is_unlimited() { 0 } else { issuer };
        let verdict = manner.decide(rule, &quota, &mut state, now, cost, issuer);
        let charged = word & !FullAt::MAX | state.0;
        let stands = !verdict.passed
            || !manner.charges(cost)
            || self.word.compare_exchange(word, charged, AcqRel, Relaxed).is_ok();
        stands.then_some(verdict)
    }

    fn is_open(&self) -> bool {
        self.word.load(Relaxed) < CLOSED
    }

    fn close(&self, quota: &Quota, state: &mut FullAt) -> Option<u64> {
        let word = self.word.swap(CLOSED, AcqRel);
        if word == CLOSED || word & FullAt::MAX == { state.0 } {
            return None;
        }
        *state = FullAt(word & FullAt::MAX);
        // A grant left no more than the burst in use, which dates it. Without that, a clock that has
        // since stepped back would look like debt to a change of quota.
        let earliest = state.0.saturating_sub(wide(quota.burst, quota.period));
        Some(saturate(earliest.checked_div(quota.count.into()).unwrap_or(0)))
    }

    fn open(&self, quota: &Quota, state: &FullAt) {
        if self.quota() != *quota {
            self.version.store(self.version.load(Relaxed) + 1, Release);
            fence(Release);
            self.count.store(quota.count, Relaxed);
            self.period.store(quota.period, Relaxed);
            self.burst.store(quota.burst, Relaxed);
        }
        let version = u128::from(self.version.load(Relaxed)) << STATE_BITS;
        self.word.store(version & !CLOSED | state.0, Release);
    }
}
