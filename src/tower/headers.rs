//! The headers that describe a limit.

use std::{sync::LazyLock, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue, header::Entry};

use super::{HttpLimit, policy::Standing};
use crate::{
    quota::{Quota, SECOND},
    ratio::{Ratio, wide},
};

/// Which headers describe the limit that binds. `Retry-After` is sent whatever the choice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RateLimitHeaders {
    /// `X-RateLimit-Limit` (a bucket's burst, or a window's count), `X-RateLimit-Remaining`, and
    /// `X-RateLimit-Reset` (seconds from now until the limit is whole again).
    #[default]
    XRateLimit,
    /// `RateLimit-Policy: "name";q=100;w=60` and `RateLimit: "name";r=37;t=20`, as in
    /// draft-ietf-httpapi-ratelimit-headers-11.
    IetfDraft11,
    /// Both sets.
    Both,
    /// Neither.
    None,
}

/// The largest integer in a structured field.
const MAX_FIELD_INTEGER: u64 = 999_999_999_999_999;

/// Headers for a response that may not exist yet.
#[derive(Debug, Default)]
pub struct Notice {
    /// The limit, what remains, and the seconds until it resets.
    numbers: Option<[u64; 3]>,
    ietf: Option<Box<[String; 2]>>,
}

impl Notice {
    #[inline(always)]
    pub fn new(style: RateLimitHeaders, limit: &HttpLimit, standing: &Standing) -> Self {
        use RateLimitHeaders::{Both, IetfDraft11, XRateLimit};
        let Standing { quota, remaining, .. } = *standing;
        if quota.is_unlimited() || remaining == u64::MAX {
            return Self::default();
        }
        let reset = whole_seconds(standing.reset_after).min(MAX_FIELD_INTEGER);
        Self {
            numbers: matches!(style, XRateLimit | Both)
                .then(|| [limit.algorithm.capacity(quota), remaining, reset]),
            ietf: matches!(style, IetfDraft11 | Both)
                .then(|| ietf_fields(&limit.name, quota, remaining, reset)),
        }
    }

    pub fn write(&self, headers: &mut HeaderMap) {
        if let Some([limit, remaining, reset]) = self.numbers {
            match headers.entry(const { HeaderName::from_static("x-ratelimit-remaining") }) {
                Entry::Vacant(entry) => _ = entry.insert(number(remaining)),
                // A layer further in may have described a tighter limit.
                Entry::Occupied(inner)
                    if inner.get().to_str().is_ok_and(|text| {
                        text.parse().is_ok_and(|left: u64| left <= remaining)
                    }) =>
                {
                    return;
                }
                Entry::Occupied(mut entry) => _ = entry.insert(number(remaining)),
            }
            headers.insert(const { HeaderName::from_static("x-ratelimit-limit") }, number(limit));
            headers.insert(const { HeaderName::from_static("x-ratelimit-reset") }, number(reset));
        }
        if let Some(fields) = &self.ietf {
            // Names were checked when the layer was built, so the values are valid.
            let values = fields.iter().flat_map(|text| HeaderValue::from_str(text));
            ["ratelimit-policy", "ratelimit"]
                .into_iter()
                .zip(values)
                .for_each(|(name, value)| _ = headers.append(name, value));
        }
    }
}

#[inline(never)]
fn ietf_fields(name: &str, quota: Quota, remaining: u64, reset: u64) -> Box<[String; 2]> {
    // The window is in whole seconds, so the count grows with it.
    let window = whole_seconds(quota.period());
    let count = Ratio::new(wide(quota.count, window * SECOND), quota.period).tokens();
    let [count, remaining] = [count, remaining].map(|number| number.min(MAX_FIELD_INTEGER));
    Box::new([
        format!("\"{name}\";q={count};w={window}"),
        format!("\"{name}\";r={remaining};t={reset}"),
    ])
}

/// Rounded up, so that a client who waits this long has waited enough.
#[inline]
pub fn whole_seconds(duration: Duration) -> u64 {
    duration.as_secs().saturating_add((duration.subsec_nanos() > 0).into())
}

/// Most numbers are small, and those borrow from one table and allocate nothing.
#[inline(always)]
pub fn number(value: u64) -> HeaderValue {
    static FOUR_DIGITS: LazyLock<String> =
        LazyLock::new(|| (0..10_000).map(|number| format!("{number:04}")).collect());
    match value {
        0..10_000 => {
            let (end, length) = (value as usize * 4 + 4, value.max(1).ilog10() as usize + 1);
            HeaderValue::from_static(&FOUR_DIGITS[end - length..end])
        }
        _ => value.into(),
    }
}
