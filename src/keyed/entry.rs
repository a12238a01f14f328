//! What is stored for one key: 16 bytes for most, and a whole slot for the rest.

use crate::{
    engine::{
        Algorithm,
        meter::{AnyMeter, Bucket, FixedWindow, Meter, Period, SlidingWindow},
    },
    local::Slot,
    quota::Quota,
    units::{Time, Tokens, within_bits},
};

/// A key with all that a limit can hold.
#[derive(Debug, Default)]
pub struct Full {
    pub slot: Slot,
    /// Whether its last charge named a quota. If so, a change of the default does not touch it.
    pub has_plan: bool,
    pub was_refused: bool,
    /// Whether it counts against the cap. Those that do not are kept only for their waiters, for a
    /// pause or quota that found no room, or for refunds.
    pub is_counted: bool,
    pub visited_at: Time,
}

/// A key whose meter alone decides, and is small.
#[derive(Clone, Copy, Debug)]
pub struct Compact {
    pub charged_at: Time,
    /// From the top: the plan's number, whether the key was refused, and the usage.
    bits: u64,
}

const USAGE_BITS: u32 = 56;
const USAGE_MASK: u64 = (1 << USAGE_BITS) - 1;
const WAS_REFUSED: u64 = 1 << USAGE_BITS;
/// The highest number that a plan can have. The default quota's is zero.
pub const MOST_PLANS: usize = 127;

impl Compact {
    pub fn unused(plan: usize, now: Time) -> Self {
        Self { charged_at: now, bits: (plan as u64) << (USAGE_BITS + 1) }
    }

    /// `None` if the meter is too large.
    pub fn of(meter: &AnyMeter, plan: usize, was_refused: bool) -> Option<Self> {
        let usage = match meter {
            AnyMeter::Bucket(bucket) => bucket.usage(),
            AnyMeter::FixedWindow(window) => window.usage(),
            AnyMeter::SlidingWindow(window) => window.usage(),
            _ => None,
        };
        let refused = if was_refused { WAS_REFUSED } else { 0 };
        let unused = Self::unused(plan, meter.charged_at());
        Some(Self { bits: unused.bits | refused | usage?, ..unused })
    }

    #[inline(always)]
    pub fn plan(&self) -> usize {
        (self.bits >> (USAGE_BITS + 1)) as usize
    }

    #[inline(always)]
    pub fn was_refused(&self) -> bool {
        self.bits & WAS_REFUSED != 0
    }

    #[inline(always)]
    pub fn mark_refused(&mut self) {
        self.bits |= WAS_REFUSED;
    }

    /// Puts the usage into a meter that was made new at `charged_at`.
    #[inline(always)]
    pub fn load_into(&self, meter: &mut impl Small) {
        meter.set_usage(self.bits & USAGE_MASK);
    }

    /// Takes the usage from a meter that has just been charged; `None` if it is now too large.
    #[inline(always)]
    pub fn store(&mut self, meter: &impl Small) -> Option<()> {
        self.bits = self.bits & !USAGE_MASK | meter.usage()?;
        self.charged_at = meter.charged_at();
        Some(())
    }

    /// The meter as it was at `charged_at`.
    #[inline(always)]
    pub fn meter(&self, algorithm: Algorithm, quota: &Quota) -> AnyMeter {
        let mut meter = AnyMeter::new(algorithm, quota, self.charged_at);
        match &mut meter {
            AnyMeter::Bucket(bucket) => self.load_into(bucket),
            AnyMeter::FixedWindow(window) => self.load_into(window),
            AnyMeter::SlidingWindow(window) => self.load_into(window),
            _ => {}
        }
        meter
    }
}

/// A meter that a [`Compact`] can hold, as its usage at the last charge.
pub trait Small: Meter {
    fn usage(&self) -> Option<u64>;
    fn set_usage(&mut self, usage: u64);
}

impl Small for Bucket {
    #[inline(always)]
    fn usage(&self) -> Option<u64> {
        within_bits(self.parts, USAGE_BITS)
    }

    #[inline(always)]
    fn set_usage(&mut self, usage: u64) {
        self.parts = usage.into();
    }
}

impl Small for FixedWindow {
    /// The window must be the one of the last charge, and quick to find from its time.
    #[inline(always)]
    fn usage(&self) -> Option<u64> {
        let Period::Fixed(length) = self.period else { return None };
        within_bits(self.used.0.into(), USAGE_BITS).filter(|_| self.end - self.charged_at <= length)
    }

    #[inline(always)]
    fn set_usage(&mut self, usage: u64) {
        self.used = Tokens(usage);
    }
}

impl Small for SlidingWindow {
    #[inline(always)]
    fn usage(&self) -> Option<u64> {
        let current = within_bits(self.current.usage()?.into(), USAGE_BITS / 2)?;
        Some(within_bits(self.previous.0.into(), USAGE_BITS / 2)? << (USAGE_BITS / 2) | current)
    }

    #[inline(always)]
    fn set_usage(&mut self, usage: u64) {
        self.previous = Tokens(usage >> (USAGE_BITS / 2));
        self.current.used = Tokens(usage & (USAGE_MASK >> (USAGE_BITS / 2)));
    }
}
