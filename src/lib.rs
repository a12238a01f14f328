//! Exact, fast rate limiting.

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod algorithm;
mod clock;
mod decision;
mod direct;
mod joint;
mod keyed;
mod limit;
mod quota;
mod rate_limiter;
mod ratio;
#[cfg(feature = "redis")]
mod redis;
mod throttle;
#[cfg(feature = "tower")]
mod tower;
mod wait;

#[cfg(feature = "redis")]
pub use crate::redis::{OnOutage, RedisJoint, RedisKey, RedisLimitError, RedisLimiter, RedisStore};
#[cfg(feature = "tower")]
pub use crate::tower::{
    Charge, ClientAddress, Decision, Enforcement, ForwardingHeader, HttpLimit, LayerBuilder,
    LayerError, RateLimitBody, RateLimitFuture, RateLimitHeaders, RateLimitLayer, RateLimitService,
};
pub use crate::{
    algorithm::Algorithm,
    clock::{Clock, ManualClock, MonotonicClock, SystemClock},
    decision::{Denied, Granted, Reason, Reservation},
    direct::{FixedWindow, LeakyBucket, Lease, SlidingLog, SlidingWindow, TokenBucket, WarmUp},
    joint::Joint,
    keyed::{Key, KeyedBuilder, KeyedLimiter},
    quota::{Quota, QuotaError},
    rate_limiter::RateLimiter,
    throttle::{Throttled, ThrottledIter},
};
#[cfg(feature = "tokio")]
pub use crate::{clock::TokioClock, throttle::ThrottledStream, wait::Acquire};
