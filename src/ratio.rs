//! A division left undone until someone asks for the result.

use std::time::Duration;

use crate::quota::SECOND;

/// A count of tokens or of nanoseconds. Deciding only needs to know whether a wait is zero, so a
/// caller who reads no figure pays for no division. Over zero it stands for "without end".
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed(8))]
pub struct Ratio {
    above: u128,
    below: u64,
}

impl Ratio {
    pub const ZERO: Self = Self::whole(0);
    pub const ENDLESS: Self = Self::new(1, 0);

    #[inline]
    pub const fn new(above: u128, below: u64) -> Self {
        Self { above, below }
    }

    #[inline]
    pub const fn whole(value: u128) -> Self {
        Self::new(value, 1)
    }

    #[inline]
    pub fn is_zero(self) -> bool {
        self.above == 0
    }

    /// Rounded down, as tokens are.
    #[inline]
    pub fn tokens(self) -> u64 {
        divide(self.above, self.below).map_or(u64::MAX, saturate)
    }

    /// Rounded up, as waits are. `None` is a wait without end.
    #[inline]
    pub fn nanos(self) -> Option<u128> {
        match self.above.checked_sub(1) {
            Some(less_one) => Some(divide(less_one, self.below)? + 1),
            None => Some(0),
        }
    }

    #[inline]
    pub fn duration(self) -> Option<Duration> {
        let nanos = self.nanos()?;
        Some(match u64::try_from(nanos) {
            Ok(nanos) => Duration::from_nanos(nanos),
            Err(_) => Duration::new(
                saturate(nanos / u128::from(SECOND)),
                (nanos % u128::from(SECOND)) as u32,
            ),
        })
    }

    /// The wait in a form that sorts, with the endless one last.
    pub fn rank(self) -> u128 {
        self.nanos().unwrap_or(u128::MAX)
    }

    /// The same wait, seen from `nanos` earlier.
    pub fn plus(self, nanos: u64) -> Self {
        Self::new(self.above + wide(nanos, self.below), self.below)
    }
}

/// Nearly every figure fits 64 bits, where dividing is one instruction and not a call.
#[inline]
fn divide(above: u128, below: u64) -> Option<u128> {
    match u64::try_from(above) {
        Ok(small) => small.checked_div(below).map(u128::from),
        Err(_) => above.checked_div(below.into()),
    }
}

/// The full product.
#[inline]
pub fn wide(a: u64, b: u64) -> u128 {
    u128::from(a) * u128::from(b)
}

#[inline]
pub fn saturate(value: u128) -> u64 {
    u64::try_from(value).unwrap_or(u64::MAX)
}
