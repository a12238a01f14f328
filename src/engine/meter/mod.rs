//! The arithmetic of each algorithm, one to a file.

mod any;
mod bucket;
mod fixed_window;
mod in_flight;
mod period;
mod sliding_log;
mod sliding_window;
mod unlimited;
mod warm_up;

pub(crate) use self::any::with_meter;
#[cfg(any(feature = "serde", feature = "store"))]
pub use self::bucket::MOST_PARTS;
pub use self::{
    any::AnyMeter, bucket::Bucket, fixed_window::FixedWindow, in_flight::InFlight, period::Period,
    sliding_log::SlidingLog, sliding_window::SlidingWindow, unlimited::Unlimited, warm_up::WarmUp,
};
use crate::{
    answer::{Delay, Level, Receipt},
    units::{Nanos, Rate, Time, Tokens},
};

/// One algorithm under one quota, with its *usage*: a number that charges raise and time lowers.
///
/// Judging a request, its `retry_after`, a reservation's delay and the wait behind a queue all ask
/// one question, [`until`](Self::until), with different levels.
///
/// Every method expects [`advance`](Self::advance) to have been called for `now`. `extra` is usage
/// to count as if it were charged now, such as the waiters ahead or the cost of a peek.
pub trait Meter {
    /// The largest cost that can ever pass.
    fn capacity(&self) -> Tokens;

    /// For a meter that spaces requests: the usage above which they wait even though they fit.
    #[inline(always)]
    fn spacing_level(&self) -> Option<Tokens> {
        None
    }

    /// `None` for a meter that time does not refill.
    fn rate(&self) -> Option<Rate>;

    /// For a new meter: the tokens that are sure to come back within `time`, were they in use.
    fn refill_within(&self, time: Nanos) -> Tokens {
        self.rate().map_or(Tokens::ZERO, |rate| rate.count.times(time.0 / rate.period.0))
    }

    /// The time of the last charge.
    fn charged_at(&self) -> Time;

    /// Lets go of what has expired. It changes no answer.
    #[inline(always)]
    fn advance(&mut self, _now: Time) {}

    /// The usage, rounded up, with any debt.
    fn used(&self, now: Time) -> Tokens;

    /// What is left of `ceiling` tokens once the usage and `extra` are taken from it.
    #[inline(always)]
    fn room(&self, now: Time, extra: Tokens, ceiling: Tokens) -> Tokens {
        ceiling - self.used(now) - extra
    }

    /// The wait until usage is down to `level`.
    fn until(&self, now: Time, extra: Tokens, level: Tokens) -> Delay;

    /// The wait until a new meter would give the same answers.
    #[inline(always)]
    fn until_idle(&self, now: Time, extra: Tokens) -> Delay {
        self.until(now, extra, Tokens::ZERO)
    }

    /// Adds usage without judging it; beyond the capacity it is debt. Returns the receipt's note.
    fn charge(&mut self, now: Time, cost: Tokens) -> u64;

    /// For a bucket: charges, and returns all that the receipt and the figures follow from. `None`
    /// means that nothing was charged, and that the caller must use `charge`.
    #[inline(always)]
    fn charge_to_level(&mut self, _now: Time, _cost: Tokens) -> Option<Level> {
        None
    }

    /// When a charge that has just been made stops counting.
    #[inline(always)]
    fn expiry(&self, now: Time) -> Time {
        self.until_idle(now, Tokens::ZERO).end(now)
    }

    /// Gives back as much of the refund as would not have come back anyway, and says how much that
    /// was, rounded up. The receipt has not expired.
    fn refund(&mut self, now: Time, refund: &Refund) -> Tokens;

    /// How `cost`, which fits the capacity, is booked ahead; `None` if this meter cannot.
    fn booking(&self, _cost: Tokens) -> Option<Booking> {
        None
    }

    /// Makes the state one that `now` could have led to, after a clock was set back.
    fn rewind(&mut self, now: Time);
}

/// Part of a charge that is to be given back.
pub struct Refund {
    pub receipt: Receipt,
    pub amount: Tokens,
    /// What other refunds have given back since the charge.
    pub refunded_since: Tokens,
}

/// The levels of usage at which a reservation is accepted, and at which it may act.
pub struct Booking {
    pub accept: Tokens,
    pub start: Tokens,
}

/// How a meter takes over usage when the quota changes. See `engine/change.rs`.
pub trait TakeOver: Sized {
    /// One meter that counts no less than either, now or later. Both have the same period.
    fn merge(self, other: Self, now: Time) -> Self;

    /// Fills this new meter with as much of `whole` as a key that it had exhausted at its last
    /// charge would have, and then with the debt. Returns what to remember, if that was not all.
    fn take_over(&mut self, whole: Self, debt: Tokens, now: Time) -> Option<Self>;
}
