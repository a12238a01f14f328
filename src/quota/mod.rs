//! How much is allowed, and how often.

mod calendar;
#[cfg(any(feature = "serde", feature = "store"))]
pub(crate) mod codec;
mod error;
mod parse;
mod print;
#[cfg(feature = "time-zones")]
mod zone;

use core::time::Duration;

use self::error::Cause;
pub(crate) use self::parse::parse_length;
pub use self::{calendar::Calendar, error::QuotaError};
use crate::units::{Nanos, Rate, Tokens};

/// Below 2^50, so that a count times any clock reading leaves spare bits in a `u128`.
pub(crate) const MAX_COUNT: u64 = 1_000_000_000_000_000;
/// Ten years, however many of them are leap years.
pub(crate) const MAX_PERIOD: Nanos = Nanos::DAY.times(3660);

/// How many tokens are allowed: so many each period, each calendar month, or in flight at once.
///
/// A rate is kept as an exact fraction. Counts and bursts go up to 10^15, and periods up to ten
/// years. Only the two buckets use the burst, which defaults to the count. A count of zero never
/// refills.
///
/// ```
/// use rateweir::Quota;
///
/// let quota = Quota::per_second(10).with_burst(50);
/// assert_eq!("10/s burst 50".parse(), Ok(quota));
/// assert_eq!(quota.to_string(), "10/s burst 50");
/// ```
///
/// # Text
///
/// A quota parses from text such as `10/s`, `100 per minute`, `60 rpm`, `5/15m`, `12.5/s`, `1k/s`,
/// `512KiB/s`, `10/s burst 50`, `100/s split 7`, `1000/month`, `8 in flight` or `unlimited`, up to
/// 256 bytes long. What it prints parses as the same quota, and two quotas are equal when they print
/// the same. The `serde` feature uses the same text.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Quota(pub(crate) Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Unlimited,
    Steady(Steady),
    Calendar(Tokens, Calendar),
    InFlight(Tokens),
}

/// A count for each period of a fixed length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Steady {
    /// In lowest terms, which keeps a bucket's numbers small.
    pub rate: Rate,
    /// What `rate` was divided by.
    scale: u64,
    pub burst: Tokens,
    /// How many times the period was lengthened to make a share or a decimal count whole.
    stretch: u64,
}

impl Quota {
    /// Lets everything through.
    ///
    /// ```
    /// use rateweir::{Quota, RateLimiter, TokenBucket};
    ///
    /// assert!(TokenBucket::new(Quota::UNLIMITED).try_acquire(u64::MAX).is_ok());
    /// ```
    pub const UNLIMITED: Self = Self(Kind::Unlimited);

    /// `count` tokens a second. A count above 10^15 becomes 10^15.
    pub const fn per_second(count: u64) -> Self {
        Self::steady(count, Nanos::SECOND)
    }

    /// `count` tokens a minute. A count above 10^15 becomes 10^15.
    pub const fn per_minute(count: u64) -> Self {
        Self::steady(count, Nanos::MINUTE)
    }

    /// `count` tokens an hour. A count above 10^15 becomes 10^15.
    pub const fn per_hour(count: u64) -> Self {
        Self::steady(count, Nanos::HOUR)
    }

    /// `count` tokens every 24 hours. A count above 10^15 becomes 10^15.
    pub const fn per_day(count: u64) -> Self {
        Self::steady(count, Nanos::DAY)
    }

    /// `count` tokens each day, week or month of a calendar. They all come back when the next one
    /// starts, whatever the limiter's algorithm. A count above 10^15 becomes 10^15.
    ///
    /// ```
    /// use rateweir::{Calendar, Quota};
    ///
    /// assert_eq!("1000/month".parse(), Ok(Quota::per_calendar(1_000, Calendar::MONTH)));
    /// ```
    pub const fn per_calendar(count: u64, calendar: Calendar) -> Self {
        Self(Kind::Calendar(at_most_max(count), calendar))
    }

    /// At most `places` tokens in use at once, whatever the limiter's algorithm. Each grant holds
    /// its cost until it is dropped. A number above 10^15 becomes 10^15.
    ///
    /// ```
    /// use rateweir::{KeyedLimiter, Quota};
    ///
    /// let per_host = KeyedLimiter::<String>::new(Quota::in_flight(1));
    /// let permit = per_host.try_acquire("example.com", 1)?;
    /// assert!(per_host.try_acquire("example.com", 1).is_err());
    /// drop(permit);
    /// assert!(per_host.try_acquire("example.com", 1).is_ok());
    /// # Ok::<(), rateweir::Denied>(())
    /// ```
    pub const fn in_flight(places: u64) -> Self {
        Self(Kind::InFlight(at_most_max(places)))
    }

    /// `count` tokens every `period`.
    ///
    /// # Errors
    ///
    /// If the count is above 10^15, or the period is zero or longer than ten years.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let logins = rateweir::Quota::new(5, Duration::from_secs(15 * 60))?;
    /// assert_eq!(logins.to_string(), "5/15min");
    /// # Ok::<(), rateweir::QuotaError>(())
    /// ```
    pub fn new(count: u64, period: Duration) -> Result<Self, QuotaError> {
        Ok(Self(Kind::Steady(Steady::fraction(count.into(), 1, period.as_nanos())?)))
    }

    /// Sets how many tokens a bucket holds. A burst above 10^15 becomes 10^15. Unlimited, calendar
    /// and in-flight quotas have no burst, and stay as they are.
    #[must_use]
    pub const fn with_burst(self, burst: u64) -> Self {
        match self.0 {
            Kind::Steady(steady) => {
                Self(Kind::Steady(Steady { burst: at_most_max(burst), ..steady }))
            }
            _ => self,
        }
    }

    /// One node's share of this quota. The shares together never admit more than the whole would,
    /// unless a share is below one token, which is then rounded up to one.
    ///
    /// A bucket gets its exact share of the rate. A window or a log keeps the period of the whole,
    /// and its count is rounded down.
    ///
    /// # Errors
    ///
    /// If `nodes` is zero, or one token of the share would take more than ten years.
    ///
    /// ```
    /// use rateweir::{FixedWindow, Quota, RateLimiter};
    ///
    /// let share = Quota::per_second(100).split(8)?;
    /// assert_eq!(share.to_string(), "12.5/s");
    /// assert_eq!(FixedWindow::new(share).available(), 12);
    /// assert_eq!(Quota::per_second(100).split(7)?.to_string(), "100/s split 7");
    /// # Ok::<(), rateweir::QuotaError>(())
    /// ```
    pub fn split(self, nodes: u64) -> Result<Self, QuotaError> {
        if nodes == 0 {
            return Err(Cause::ZeroNodes.into());
        }
        let share = |tokens: Tokens| whole_share(tokens.0.into(), nodes.into());
        Ok(Self(match self.0 {
            Kind::Unlimited => Kind::Unlimited,
            Kind::Calendar(count, calendar) => Kind::Calendar(share(count), calendar),
            Kind::InFlight(places) => Kind::InFlight(share(places)),
            Kind::Steady(whole) => {
                let Rate { count, period } = whole.as_written();
                let part = Steady::fraction(count.0.into(), nodes.into(), period.0.into())?;
                let stretch = whole.stretch * part.stretch;
                Kind::Steady(Steady { burst: share(whole.burst), stretch, ..part })
            }
        }))
    }

    /// The tokens allowed each period, or in flight; `u64::MAX` when unlimited.
    pub const fn count(&self) -> u64 {
        match self.0 {
            Kind::Unlimited => u64::MAX,
            Kind::Steady(steady) => steady.as_written().count.0,
            Kind::Calendar(count, _) | Kind::InFlight(count) => count.0,
        }
    }

    /// The period. It is 30 days for a calendar month, and zero for a quota that has none.
    pub const fn period(&self) -> Duration {
        Duration::from_nanos(match self.0 {
            Kind::Unlimited | Kind::InFlight(_) => 0,
            Kind::Steady(steady) => steady.as_written().period.0,
            Kind::Calendar(_, calendar) => calendar.usual_length().0,
        })
    }

    /// The tokens that a bucket holds. For a quota that has no burst it is the count.
    pub const fn burst(&self) -> u64 {
        match self.0 {
            Kind::Steady(steady) => steady.burst.0,
            _ => self.count(),
        }
    }

    /// The calendar of a quota made by [`per_calendar`](Self::per_calendar).
    pub const fn calendar(&self) -> Option<Calendar> {
        match self.0 {
            Kind::Calendar(_, calendar) => Some(calendar),
            _ => None,
        }
    }

    /// Whether this is a quota made by [`in_flight`](Self::in_flight).
    #[inline]
    pub const fn is_in_flight(&self) -> bool {
        matches!(self.0, Kind::InFlight(_))
    }

    /// Whether this is [`UNLIMITED`](Self::UNLIMITED).
    #[inline]
    pub const fn is_unlimited(&self) -> bool {
        matches!(self.0, Kind::Unlimited)
    }

    pub(crate) const fn steady(count: u64, period: Nanos) -> Self {
        Self(Kind::Steady(Steady::new(at_most_max(count), period)))
    }
}

impl Steady {
    const fn new(count: Tokens, period: Nanos) -> Self {
        let scale = gcd(count.0, period.0);
        let rate = Rate { count: Tokens(count.0 / scale), period: Nanos(period.0 / scale) };
        Self { rate, scale, burst: count, stretch: 1 }
    }

    /// `count / parts` tokens a period. The period lengthens until the count is whole.
    fn fraction(count: u128, parts: u128, period: u128) -> Result<Self, Cause> {
        let common: u128 = match u64::try_from(parts) {
            Ok(parts) => gcd(parts, (count % u128::from(parts)) as u64).into(),
            Err(_) => return Err(Cause::PeriodTooLong),
        };
        let whole_count = count / common;
        let period = period.saturating_mul(parts / common);
        if whole_count > MAX_COUNT.into() {
            Err(Cause::TooLarge("count"))
        } else if period == 0 {
            Err(Cause::ZeroPeriod)
        } else if period > MAX_PERIOD.0.into() {
            Err(Cause::PeriodTooLong)
        } else {
            let steady = Self::new(Tokens(whole_count as u64), Nanos(period as u64));
            let stretch = (parts / common) as u64;
            Ok(Self { burst: whole_share(count, parts), stretch, ..steady })
        }
    }

    #[inline]
    const fn as_written(&self) -> Rate {
        let count = Tokens(self.rate.count.0 * self.scale);
        Rate { count, period: Nanos(self.rate.period.0 * self.scale) }
    }

    /// The count and period for a window or a log, which cannot hand out a fraction of a token.
    #[inline(always)]
    pub fn for_window(&self) -> Rate {
        let written = self.as_written();
        if self.stretch == 1 {
            written
        } else if written.count.0 >= self.stretch {
            let count = Tokens(written.count.0 / self.stretch);
            Rate { count, period: Nanos(written.period.0 / self.stretch) }
        } else {
            Rate { count: Tokens::ONE, period: written.time_for(Tokens::ONE) }
        }
    }
}

const fn at_most_max(count: u64) -> Tokens {
    Tokens(if count < MAX_COUNT { count } else { MAX_COUNT })
}

/// Rounded down, but not from something to nothing.
fn whole_share(tokens: u128, parts: u128) -> Tokens {
    Tokens((tokens / parts).max(tokens.min(1)) as u64)
}

const fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
