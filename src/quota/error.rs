//! Why a quota could not be made.

use alloc::string::String;

/// Why a [`Quota`](crate::Quota) or an [`Algorithm`](crate::Algorithm) could not be made. The message
/// names the cause and shows a good form.
///
/// ```
/// let error = "100".parse::<rateweir::Quota>().unwrap_err();
/// assert!(error.to_string().contains("no period"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct QuotaError(#[from] Cause);

impl QuotaError {
    pub(crate) fn unknown_algorithm(text: &str) -> Self {
        Self(Cause::UnknownAlgorithm(text.chars().take(64).collect()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Cause {
    #[error(
        "{0:?} is not an algorithm; write token_bucket, leaky_bucket, fixed_window, sliding_window, \
         sliding_log, or something like \"leaky_bucket delay_after 5\" or \"warm_up 30s\""
    )]
    UnknownAlgorithm(String),
    #[error("the {0} is too large: the most is 10^15; for no limit write `unlimited`")]
    TooLarge(&'static str),
    #[error("the period is zero; give a length of time, as in `10/s` or `5/15m`")]
    ZeroPeriod,
    #[error(
        "the period, once the count is whole, is longer than 10 years; use a quota like `1/year`"
    )]
    PeriodTooLong,
    #[error("a quota cannot be split across zero nodes; pass 1 or more, as in `100/s split 7`")]
    ZeroNodes,
    #[error("{0:?} is not a number of nodes; write a share like `100/s split 7`")]
    BadNodes(String),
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
        "the point in {0:?} is ambiguous, since it may mark thousands; write those like `1_500/s`, \
         and decimals with more or fewer than three digits, like `1.5/s` or `1.1250/s`"
    )]
    Point(String),
    #[error(
        "{0:?} is in bits, or may be, and a throttle counts bytes; write bytes like `5 MB/s` or \
         `512 KiB/s`, with a capital B (8 Mbit is 1 MB)"
    )]
    Bits(String),
    #[error(
        "the count {0:?} is not a plain number of zero or more; write it like `10/s`, `12.5/s`, `1_000/s` or `1k/s`"
    )]
    BadCount(String),
    #[error("the {0} {1:?} is not a whole number; write it like `10/s burst 50`")]
    NotWhole(&'static str, String),
    #[error(
        "the period {0:?} is not a length of time; write it like `10/s`, `100/min`, `5/15m`, `1/h` or `1/day`"
    )]
    BadPeriod(String),
    #[error(
        "a calendar quota is for one day, week or month, and {0:?} is not; write it like \
         `1000/month` or `100/calendar day`, or give a length of time like `1000/90d`"
    )]
    BadCalendar(String),
    #[error("a calendar or in-flight quota has no burst; write it like `1000/month`")]
    NoBurst,
    #[cfg(feature = "time-zones")]
    #[error("the time zone {0:?} is not known; write it like `1000/month in Europe/Berlin`")]
    UnknownZone(String),
    #[cfg(not(feature = "time-zones"))]
    #[error(
        "the time zone {0:?} needs rateweir's feature \"time-zones\"; without it, write `1000/month` for UTC"
    )]
    UnknownZone(String),
}
