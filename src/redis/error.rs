//! Why a call on Redis gave no grant.

use std::sync::Arc;

use crate::decision::Denied;

/// Why a call on a [`RedisLimiter`](crate::RedisLimiter) gave no grant. Only
/// [`Denied`](Self::Denied) is a refusal.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RedisLimitError {
    /// The limit refused the request.
    #[error(transparent)]
    Denied(#[from] Denied),
    /// Redis gave no answer in time, or answered with an error. The request may have been charged.
    /// [`OnOutage`](crate::OnOutage) can turn this into a decision.
    #[error("Redis is unavailable: {0}")]
    Unavailable(Arc<str>),
    /// The Redis key named here holds something that is not this limiter's state.
    #[error(
        "the value at Redis key {0:?} is not a rate limit's state; reset the key, or choose another prefix"
    )]
    Unreadable(String),
    /// A setting, quota or key cannot be used on Redis. Nothing was charged.
    #[error("{0}")]
    Invalid(String),
}

pub(super) fn invalid<T>(why: impl Into<String>) -> Result<T, RedisLimitError> {
    Err(RedisLimitError::Invalid(why.into()))
}
