//! Deciding without the lock, on a meter that is kept in one atomic word.
//!
//! Everything else happens under the limiter's lock, whose holder *closes* the word, works on the
//! state, and *opens* the word again. It stays closed while the meter alone does not decide, as
//! when there is a pause or a waiter.

use core::{
    array,
    sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release},
};

use super::word::{InWord, Settings, VALUE_BITS};
use crate::{
    clock::Clock,
    engine::{self, Algorithm, Decision, Take},
    sync::{AtomicU64, fence},
    units::{Nanos, Time},
};

/// Above the value lie the low bits of the settings' version, so that a compare-and-swap fails when
/// they have changed. No value is this high.
const VALUE_MASK: u64 = (1 << VALUE_BITS) - 1;
/// The top bit means nothing. A thread flips it to make another's compare-and-swap fail.
const NUDGE: u64 = 1 << 63;
const VERSION_MASK: u64 = !VALUE_MASK & !NUDGE;
const CLOSED: u64 = VALUE_MASK;
/// On a clock that never steps back, the last charge is dated this much late, so that a busy
/// limiter need not write the time on every call.
const DATING_SLACK: Nanos = Nanos(10_000);
const MOST_TRIES_AT_ONE_TIME: u32 = 8;

#[derive(Debug)]
#[repr(align(64))]
pub struct FastPath {
    word: AtomicU64,
    settings: [AtomicU64; 5],
    /// No earlier than the last charge.
    charged_by: AtomicU64,
    /// The latest reading of a clock that can step back.
    latest: AtomicU64,
}

/// Why the fast path gave no answer.
// A whole word, so that in a `Result` it does not cut a decision's fields into bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Miss {
    Closed,
    /// Another thread changed this word first.
    LostRace(u64),
    NeedsLock,
}

/// What the lock's holder keeps about the word.
#[derive(Debug, Default)]
pub struct Opening {
    version: u64,
    /// The word as it was opened; `None` while it is closed.
    word: Option<u64>,
}

impl Opening {
    pub fn is_open(&self) -> bool {
        self.word.is_some()
    }
}

impl FastPath {
    pub fn closed() -> Self {
        let zero = || AtomicU64::new(0);
        let settings = array::from_fn(|_| zero());
        Self { word: AtomicU64::new(CLOSED), settings, charged_by: zero(), latest: zero() }
    }

    #[inline(always)]
    pub fn take<M: InWord>(
        &self,
        algorithm: Algorithm,
        clock: &impl Clock,
        request: &Take,
    ) -> Result<Decision, Miss> {
        // The word is read before the clock. The other way round, a thread preempted in between would
        // judge a newer state at an older time, and be refused by a limiter that has tokens.
        let word = self.word.load(Acquire);
        if is_closed(word) {
            return Err(Miss::Closed);
        }
        self.take_at::<M>(word, Time(clock.now_nanos()), algorithm, clock, request)
    }

    /// Tries again for a grant, after a race for the word `lost`. A thread that is making a run of
    /// calls would win again and again, so this first makes it lose once.
    ///
    /// This thread has the cache line for only a few nanoseconds at a time, which is too short to
    /// read the clock, so it reads that first. A charge made since then overstates the usage a little.
    /// So this gives only whole grants, and gives up once such a charge is microseconds newer.
    #[inline(always)]
    pub fn grant_after_race<M: InWord>(
        &self,
        lost: u64,
        algorithm: Algorithm,
        clock: &impl Clock,
        request: &Take,
    ) -> Option<Decision> {
        let now = Time(clock.now_nanos());
        self.word.fetch_xor(NUDGE, Relaxed);
        if request.least < request.most {
            return None;
        }
        for _ in 0..MOST_TRIES_AT_ONE_TIME {
            let word = self.word.load(Acquire);
            let is_recent = Time(self.charged_by.load(Relaxed)) <= now + DATING_SLACK.times(2);
            if !is_recent || !has_same_settings(word, lost) {
                break;
            }
            match self.take_at::<M>(word, now, algorithm, clock, request) {
                Ok(decision) if decision.is_granted => return Some(decision),
                Err(Miss::LostRace(_)) => {}
                _ => break,
            }
        }
        None
    }

    #[inline(always)]
    fn take_at<M: InWord>(
        &self,
        word: u64,
        now: Time,
        algorithm: Algorithm,
        clock: &impl Clock,
        request: &Take,
    ) -> Result<Decision, Miss> {
        if clock.can_step_back() && self.see(now) > now {
            return Err(Miss::NeedsLock);
        }
        let settings = self.load_settings();
        if request.charges() && !M::is_current(&settings, now) {
            return Err(Miss::NeedsLock);
        }
        let mut meter = M::from_word(algorithm, &settings, word & VALUE_MASK, now);
        let decision = engine::take(&mut meter, None, now, request);

        fence(Acquire);
        if !decision.is_granted || !request.charges() {
            let again = self.word.load(Relaxed);
            return if again == word || has_same_settings(again, word) {
                Ok(decision)
            } else {
                Err(Miss::LostRace(word))
            };
        }
        let value = meter.value(&settings).ok_or(Miss::NeedsLock)?;
        if now.0 > self.charged_by.load(Relaxed) {
            let slack = if clock.can_step_back() { Nanos::ZERO } else { DATING_SLACK };
            self.charged_by.fetch_max((now + slack).0, Relaxed);
        }
        match self.word.compare_exchange(word, word & !VALUE_MASK | value, AcqRel, Relaxed) {
            Ok(_) => Ok(decision),
            Err(_) => Err(Miss::LostRace(word)),
        }
    }

    /// Notes a reading of the clock, and returns the latest before it.
    #[inline]
    pub fn see(&self, reading: Time) -> Time {
        let latest = self.latest.load(Relaxed);
        Time(if reading.0 > latest { self.latest.fetch_max(reading.0, Relaxed) } else { latest })
    }

    #[inline(always)]
    fn load_settings(&self) -> Settings {
        let [a, b, c, d, e] = &self.settings;
        [a.load(Relaxed), b.load(Relaxed), c.load(Relaxed), d.load(Relaxed), e.load(Relaxed)]
    }

    /// Closes the word, and returns its value if it has been charged.
    pub fn close(&self, opening: &mut Opening) -> Option<u64> {
        let opened = opening.word.take()?;
        let word = self.word.swap(CLOSED, AcqRel);
        Some(word & VALUE_MASK).filter(|&value| value != opened & VALUE_MASK)
    }

    /// The meter of a value from [`close`](Self::close), whose last charge was no later than `now`.
    pub fn meter<M: InWord>(&self, algorithm: Algorithm, value: u64, now: Time) -> M {
        let charged_at = Time(self.charged_by.load(Relaxed)).min(now);
        M::from_word(algorithm, &self.load_settings(), value, charged_at)
    }

    /// Opens the closed word on `meter`, if that fits.
    pub fn open<M: InWord>(&self, meter: &M, opening: &mut Opening) {
        let Some(settings) = meter.settings() else { return };
        let Some(value) = meter.value(&settings) else { return };
        if settings != self.load_settings() {
            opening.version += 1;
            fence(Release);
            self.settings.iter().zip(settings).for_each(|(slot, new)| slot.store(new, Relaxed));
        }
        let word = opening.version << VALUE_BITS | value;
        opening.word = Some(word);
        self.word.store(word, Release);
    }
}

#[inline(always)]
fn has_same_settings(word: u64, open_word: u64) -> bool {
    !is_closed(word) && word & VERSION_MASK == open_word & VERSION_MASK
}

#[inline(always)]
fn is_closed(word: u64) -> bool {
    word & VALUE_MASK == CLOSED
}
