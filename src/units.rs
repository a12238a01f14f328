//! Tokens, lengths of time and clock readings, as types that cannot be mixed up.
//!
//! All their arithmetic saturates.

use core::{
    ops::{Add, AddAssign, Sub, SubAssign},
    time::Duration,
};

/// A number of tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tokens(pub u64);

/// A length of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Nanos(pub u64);

/// A clock's reading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub u64);

impl Tokens {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(1);
    pub const MAX: Self = Self(u64::MAX);

    #[inline]
    pub fn checked_sub(self, other: Self) -> Option<Self> {
        self.0.checked_sub(other.0).map(Self)
    }

    #[inline]
    pub fn times(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl Nanos {
    pub const ZERO: Self = Self(0);
    pub const MILLISECOND: Self = Self(1_000_000);
    pub const SECOND: Self = Self::MILLISECOND.times(1_000);
    pub const MINUTE: Self = Self::SECOND.times(60);
    pub const HOUR: Self = Self::MINUTE.times(60);
    pub const DAY: Self = Self::HOUR.times(24);

    #[inline]
    pub const fn times(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl Time {
    pub const MAX: Self = Self(u64::MAX);
}

impl From<Duration> for Nanos {
    #[inline]
    fn from(duration: Duration) -> Self {
        let whole_seconds = Self::SECOND.times(duration.as_secs());
        whole_seconds + Self(duration.subsec_nanos().into())
    }
}

impl From<Nanos> for Duration {
    #[inline]
    fn from(nanos: Nanos) -> Self {
        Self::from_nanos(nanos.0)
    }
}

macro_rules! saturating {
    ($($left:ident, $right:ident;)*) => {$(
        impl Add<$right> for $left {
            type Output = Self;

            #[inline]
            fn add(self, other: $right) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }

        impl Sub<$right> for $left {
            type Output = Self;

            #[inline]
            fn sub(self, other: $right) -> Self {
                Self(self.0.saturating_sub(other.0))
            }
        }

        impl AddAssign<$right> for $left {
            #[inline]
            fn add_assign(&mut self, other: $right) {
                *self = *self + other;
            }
        }

        impl SubAssign<$right> for $left {
            #[inline]
            fn sub_assign(&mut self, other: $right) {
                *self = *self - other;
            }
        }
    )*};
}

saturating! {
    Tokens, Tokens;
    Nanos, Nanos;
    Time, Nanos;
}

impl Sub for Time {
    type Output = Nanos;

    #[inline]
    fn sub(self, earlier: Self) -> Nanos {
        Nanos(self.0.saturating_sub(earlier.0))
    }
}

/// The full product.
#[inline]
pub const fn product(a: u64, b: u64) -> u128 {
    a as u128 * b as u128
}

#[inline]
pub fn saturate(value: u128) -> u64 {
    u64::try_from(value).unwrap_or(u64::MAX)
}

/// `None` if `value` needs more than `bits` bits, which are fewer than 64.
#[inline(always)]
pub fn within_bits(value: u128, bits: u32) -> Option<u64> {
    u64::try_from(value).ok().filter(|value| value >> bits == 0)
}

/// The quotient, and whether there is a remainder. Over zero, anything but zero is `u128::MAX`.
#[inline(always)]
pub fn divide(dividend: u128, divisor: u64) -> (u128, bool) {
    // Nearly every figure fits 64 bits, where dividing is one instruction and not a call.
    match u64::try_from(dividend) {
        Ok(small) if divisor != 0 => ((small / divisor).into(), !small.is_multiple_of(divisor)),
        _ if divisor != 0 => {
            (dividend / u128::from(divisor), !dividend.is_multiple_of(divisor.into()))
        }
        Ok(0) => (0, false),
        _ => (u128::MAX, false),
    }
}

#[inline(always)]
pub fn divide_down(dividend: u128, divisor: u64) -> u128 {
    divide(dividend, divisor).0
}

#[inline(always)]
pub fn divide_up(dividend: u128, divisor: u64) -> u128 {
    let (quotient, has_remainder) = divide(dividend, divisor);
    quotient + u128::from(has_remainder)
}

/// A count of tokens each period.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    pub count: Tokens,
    pub period: Nanos,
}

impl Rate {
    /// The time that `tokens` take to refill, rounded up.
    pub fn time_for(self, tokens: Tokens) -> Nanos {
        Nanos(saturate(divide_up(product(tokens.0, self.period.0), self.count.0)))
    }

    /// The whole tokens that refill in `time`.
    pub fn tokens_in(self, time: Nanos) -> Tokens {
        Tokens(saturate(divide_down(product(time.0, self.count.0), self.period.0)))
    }

    pub fn is_faster_than(self, other: Self) -> bool {
        product(self.count.0, other.period.0) > product(other.count.0, self.period.0)
    }
}

/// A `u128` in two words, since the compiler moves one that is inside an enum through memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wide {
    high: u64,
    low: u64,
}

impl Wide {
    #[inline(always)]
    pub const fn new(value: u128) -> Self {
        Self { high: (value >> 64) as u64, low: value as u64 }
    }

    #[inline(always)]
    pub const fn get(self) -> u128 {
        (self.high as u128) << 64 | self.low as u128
    }
}
