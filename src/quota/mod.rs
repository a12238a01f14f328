//! How much is allowed, and how often.

mod text;

use std::time::Duration;

pub(crate) const SECOND: u64 = 1_000_000_000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

/// Below 2^50, so that a count times any clock reading leaves spare bits in a `u128`.
const MAX_COUNT: u64 = 1_000_000_000_000_000;
/// Ten years, however many of them are leap years.
pub(crate) const MAX_PERIOD: u64 = 3660 * DAY;

/// A count of tokens per period, and the burst that a bucket may hold.
///
/// The rate is kept as an exact fraction. Counts and bursts go up to 10^15, and periods up to ten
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
/// A quota parses from `10/s`, `100/min`, `100 per minute`, `100r/m`, `5/15m`, `12.5/s`,
/// `1_000/hour`, `10/s burst 50` or `unlimited`, in any letter case and spacing, up to 256 bytes.
/// `m` is always a minute and a year is 365.25 days. The `serde` feature uses the same text.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Quota {
    pub(crate) count: u64,
    /// In nanoseconds.
    pub(crate) period: u64,
    pub(crate) burst: u64,
}

impl Quota {
    /// Lets everything through.
    ///
    /// ```
    /// use rateweir::{Quota, RateLimiter, TokenBucket};
    ///
    /// assert!(TokenBucket::new(Quota::UNLIMITED).try_acquire(u64::MAX).is_ok());
    /// ```
    // With a period of zero a token weighs nothing, so the bucket's arithmetic needs no special case.
    pub const UNLIMITED: Self = Self { count: 0, period: 0, burst: u64::MAX };

    /// `count` tokens a second. A count above 10^15 becomes 10^15.
    pub const fn per_second(count: u64) -> Self {
        Self::saturating(count, SECOND)
    }

    /// `count` tokens a minute. A count above 10^15 becomes 10^15.
    pub const fn per_minute(count: u64) -> Self {
        Self::saturating(count, MINUTE)
    }

    /// `count` tokens an hour. A count above 10^15 becomes 10^15.
    pub const fn per_hour(count: u64) -> Self {
        Self::saturating(count, HOUR)
    }

    /// `count` tokens a day. A count above 10^15 becomes 10^15.
    pub const fn per_day(count: u64) -> Self {
        Self::saturating(count, DAY)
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
        Self::fraction(count.into(), 1, period.as_nanos())
    }

    /// Sets how many tokens a bucket holds. A burst above 10^15 becomes 10^15, and
    /// [`UNLIMITED`](Self::UNLIMITED) stays unlimited.
    #[must_use]
    pub const fn with_burst(mut self, burst: u64) -> Self {
        if !self.is_unlimited() {
            self.burst = at_most_max(burst);
        }
        self
    }

    /// One node's exact share of this quota.
    ///
    /// The period lengthens where the count does not divide. The burst is divided and rounded
    /// down, but a burst that was not zero stays at least one.
    ///
    /// # Errors
    ///
    /// If `nodes` is zero, or the period would pass ten years.
    ///
    /// ```
    /// let share = rateweir::Quota::per_second(100).split(8)?;
    /// assert_eq!(share, "12.5/s".parse()?);
    /// assert_eq!(share.to_string(), "25/2s burst 12");
    /// # Ok::<(), rateweir::QuotaError>(())
    /// ```
    pub fn split(self, nodes: u64) -> Result<Self, QuotaError> {
        if nodes == 0 {
            return Err(Cause::ZeroNodes.into());
        }
        if self.is_unlimited() {
            return Ok(self);
        }
        let share = Self::fraction(self.count.into(), nodes.into(), self.period.into())?;
        Ok(share.with_burst(burst_share(self.burst.into(), nodes.into())))
    }

    /// The tokens allowed each period; `u64::MAX` when unlimited.
    pub const fn count(&self) -> u64 {
        if self.is_unlimited() { u64::MAX } else { self.count }
    }

    /// The period; zero when unlimited.
    pub const fn period(&self) -> Duration {
        Duration::from_nanos(self.period)
    }

    /// The tokens that a bucket holds; `u64::MAX` when unlimited.
    pub const fn burst(&self) -> u64 {
        self.burst
    }

    #[inline]
    pub(crate) const fn is_unlimited(&self) -> bool {
        self.period == 0
    }

    const fn saturating(count: u64, period: u64) -> Self {
        let count = at_most_max(count);
        Self { count, period, burst: count }
    }

    /// `count / parts` tokens a period, in lowest terms.
    fn fraction(count: u128, parts: u128, period: u128) -> Result<Self, QuotaError> {
        let common = gcd(count, parts);
        let period = period.saturating_mul(parts / common);
        if count / common > MAX_COUNT.into() {
            Err(Cause::TooLarge("count").into())
        } else if period == 0 {
            Err(Cause::ZeroPeriod.into())
        } else if period > MAX_PERIOD.into() {
            Err(Cause::PeriodTooLong.into())
        } else {
            let burst = burst_share(count, parts);
            Ok(Self { count: (count / common) as u64, period: period as u64, burst })
        }
    }
}

const fn at_most_max(count: u64) -> u64 {
    match count {
        ..MAX_COUNT => count,
        _ => MAX_COUNT,
    }
}

fn burst_share(burst: u128, parts: u128) -> u64 {
    (burst / parts).max(burst.min(1)) as u64
}

fn gcd(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Why a [`Quota`] could not be made. The message names the cause and shows a good form.
///
/// ```
/// let error = "100".parse::<rateweir::Quota>().unwrap_err();
/// assert!(error.to_string().contains("no period"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct QuotaError(#[from] Cause);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Cause {
    #[error("the {0} is too large: the most is 10^15; for no limit write `unlimited`")]
    TooLarge(&'static str),
    #[error("the period is zero; give a length of time, as in `10/s` or `5/15m`")]
    ZeroPeriod,
    #[error(
        "the period, once the count is whole, is longer than 10 years; use a quota like `1/year`"
    )]
    PeriodTooLong,
    #[error("a quota cannot be split across zero nodes; pass 1 or more")]
    ZeroNodes,
    #[error("the quota is empty; write it like `10/s` or `unlimited`")]
    Empty,
    #[error("the quota is longer than 256 bytes; write it like `10/s burst 50`")]
    TextTooLong,
    #[error("{0:?} has no period; write it like `100/s` or `100/min`")]
    NoPeriod(String),
    #[error(
        "the comma in {0:?} is ambiguous; write decimals like `1.5/s` and thousands like `1_500/s`"
    )]
    Comma(String),
    #[error(
        "the count {0:?} is not a plain number of zero or more; write it like `10/s`, `12.5/s` or `1_000/s`"
    )]
    BadCount(String),
    #[error("the burst {0:?} is not a whole number; write it like `10/s burst 50`")]
    BadBurst(String),
    #[error(
        "the period {0:?} is not a length of time; write it like `10/s`, `100/min`, `5/15m`, `1/h` or `1/day`"
    )]
    BadPeriod(String),
    #[error("months differ in length; give the period in days, like `1000/30d`")]
    Month,
}
