//! The verbs on one key of a Redis limiter, and on several at once.

use std::{
    fmt,
    sync::{LazyLock, atomic::Ordering::Relaxed},
    time::Duration,
};

use ahash::RandomState;
use futures_util::future::join_all;
use portable_atomic::AtomicU64;
use smallvec::smallvec;

use super::{
    RedisLimitError, Shared,
    decide::{Claim, decide},
    error::invalid,
    local_share,
    wait::acquire_within,
    wire::{Answer, Once, Part, Plan, Request, Verb},
};
use crate::{
    decision::{Granted, Receipt},
    keyed::Key,
    limit::{Manner, issuer_for_key},
    quota::Quota,
    rate_limiter::RateLimiter,
};

const MAX_KEY_BYTES: usize = 1024;
/// How much longer than its deadline a request is remembered, to allow for a change of Redis's clock.
const REMEMBER_LONGER: Duration = Duration::from_secs(5);

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

pub(super) fn issuer_of(redis_key: &[u8]) -> u64 {
    issuer_for_key(0, HASHER.hash_one(redis_key))
}

/// One key of a [`RedisLimiter`](crate::RedisLimiter). Its verbs are [`RateLimiter`]'s, and each fails
/// with a [`RedisLimitError`].
///
/// A call that is cancelled or times out after it was sent may still be charged.
///
/// ```
/// use rateweir::{OnOutage, Quota, RedisLimiter, RedisStore};
/// use std::time::Duration;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), rateweir::RedisLimitError> {
/// # let store = RedisStore::open("redis+unix:///nonexistent/redis.sock")?.on_outage(OnOutage::Local { nodes: 1 });
/// let tokens = RedisLimiter::new(&store, "tokens", Quota::per_day(1_000))?;
/// let ada = tokens.key("ada");
/// let estimate = ada.acquire_timeout(600, Duration::from_secs(5)).await?;
/// ada.settle(estimate, 250).await?;
/// assert_eq!(ada.available().await?, 750);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy)]
pub struct RedisKey<'a> {
    pub(super) limiter: &'a Shared,
    pub(super) key: &'a [u8],
    pub(super) quota: Option<Quota>,
}

impl<'a> RedisKey<'a> {
    /// Makes calls through this handle under `quota`, in place of the default.
    #[must_use]
    pub fn with_quota(self, quota: Quota) -> Self {
        Self { quota: Some(quota), ..self }
    }

    /// As [`RateLimiter::try_acquire`].
    pub async fn try_acquire(self, cost: u64) -> Result<Granted, RedisLimitError> {
        decide(&[(self, cost)], Manner::Try).await?.granted().map(|[granted]| granted)
    }

    /// As [`RateLimiter::peek`].
    pub async fn peek(self, cost: u64) -> Result<Granted, RedisLimitError> {
        decide(&[(self, cost)], Manner::Peek).await?.granted().map(|[granted]| granted)
    }

    /// As [`RateLimiter::available`].
    pub async fn available(self) -> Result<u64, RedisLimitError> {
        Ok(decide(&[(self, 0)], Manner::Peek).await?.states[0].remaining())
    }

    /// As [`RateLimiter::acquire_timeout`]. It returns within `timeout` plus the store's deadline.
    ///
    /// Waiters on one store take turns in order. Across machines there is no order: whoever asks
    /// first when the tokens are there gets them, so a large cost can be overtaken until it times out.
    pub async fn acquire_timeout(
        self,
        cost: u64,
        timeout: Duration,
    ) -> Result<Granted, RedisLimitError> {
        acquire_within(&[(self, cost)], timeout).await?.granted().map(|[granted]| granted)
    }

    /// As [`RateLimiter::settle`]. It counts once even if the connection sends it twice.
    pub async fn settle(self, granted: Granted, actual_cost: u64) -> Result<(), RedisLimitError> {
        if granted.is_fallback() {
            self.local()?.settle(granted.without_fallback(), actual_cost);
            return Ok(());
        }
        let (mut part, mut receipt) = (self.part(actual_cost)?, granted.receipt);
        if receipt.issuer != issuer_of(&part.key) {
            // Another key's grant earns no refund here.
            (part.cost, receipt.cost) = (actual_cost.saturating_sub(receipt.cost), 0);
        }
        if part.cost == receipt.cost || !part.plan.needs_redis() {
            return Ok(());
        }
        self.run_once(Verb::Settle, part, receipt).await
    }

    /// As [`RateLimiter::reset`]. It also clears a value that cannot be read.
    pub async fn reset(self) -> Result<(), RedisLimitError> {
        if let Some(local) = self.limiter.local.get() {
            local.reset(self.key);
        }
        // Any plan will do, but the default may be one that the script is never given.
        let part = self.with_quota(Quota::per_second(1)).part(0)?;
        self.run_once(Verb::Reset, part, Granted::unlimited(0).receipt).await
    }

    pub(super) fn plan(&self) -> Result<Plan, RedisLimitError> {
        self.quota.map_or_else(
            || Ok(*self.limiter.default_plan.read()),
            |quota| Plan::new(self.limiter.algorithm, quota),
        )
    }

    /// This key in memory, under the quota that the outage policy gives it.
    pub(super) fn local(&self) -> Result<Key<'a, Vec<u8>, [u8]>, RedisLimitError> {
        let share = local_share(&self.limiter.store, self.plan()?.quota)?;
        Ok(self.limiter.local().key(self.key).with_quota(share))
    }

    pub(super) fn part(&self, cost: u64) -> Result<Part, RedisLimitError> {
        if self.key.len() > MAX_KEY_BYTES {
            return invalid(format!(
                "the key is {} bytes long and the most is {MAX_KEY_BYTES}; use a digest of it",
                self.key.len()
            ));
        }
        Ok(Part {
            key: self.limiter.namespace.key(self.key),
            plan: self.plan()?,
            cost,
            ahead: 0,
            once: None,
        })
    }

    pub(super) fn check_readable(&self, answer: &Answer) -> Result<(), RedisLimitError> {
        let key = || String::from_utf8_lossy(&self.limiter.namespace.key(self.key)).into();
        if answer.is_unreadable() { Err(RedisLimitError::Unreadable(key())) } else { Ok(()) }
    }

    async fn run_once(
        self,
        verb: Verb,
        mut part: Part,
        receipt: Receipt,
    ) -> Result<(), RedisLimitError> {
        static REQUESTS: AtomicU64 = AtomicU64::new(0);
        let store = &self.limiter.store;
        // The hasher's random seed tells this process from the others.
        let id = format!(
            "#{:x}-{:x}",
            HASHER.hash_one(std::process::id()),
            REQUESTS.fetch_add(1, Relaxed)
        );
        let (marker, remember) =
            ([&part.key, id.as_bytes()].concat(), store.timeout + REMEMBER_LONGER);
        part.once =
            Some(Box::new(Once { marker, remember, granted: receipt.cost, stamp: receipt.stamp }));
        let answers =
            store.batcher.submit(Request { verb, parts: smallvec![part] }, store.timeout).await?;
        answers.iter().try_for_each(|answer| self.check_readable(answer))
    }
}

// The key itself is left out, as it is often a secret.
impl fmt::Debug for RedisKey<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisKey").field("quota", &self.quota).finish_non_exhaustive()
    }
}

/// A [`Joint`](crate::Joint) of up to 64 Redis keys: all are charged in one atomic step, or none.
///
/// The limiters must come from one [`RedisStore`](crate::RedisStore) or its clones, and on a cluster
/// must name the same [`group`](crate::RedisStore::group). In an outage the strictest policy decides.
///
/// ```
/// use rateweir::{OnOutage, Quota, RedisJoint, RedisLimiter, RedisStore};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), rateweir::RedisLimitError> {
/// # let store = RedisStore::open("redis+unix:///nonexistent/redis.sock")?.on_outage(OnOutage::Local { nodes: 1 });
/// let per_user = RedisLimiter::new(&store, "user", Quota::per_hour(10))?;
/// let global = RedisLimiter::new(&store, "global", Quota::per_hour(1_000))?;
/// let [user, _] = RedisJoint::new([(per_user.key("ada"), 1), (global.key("all"), 1)]).try_acquire().await?;
/// assert_eq!(user.remaining(), 9);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct RedisJoint<'a, const N: usize> {
    claims: [Claim<'a>; N],
}

impl<'a, const N: usize> RedisJoint<'a, N> {
    /// Pairs each key with its cost. A key that is named twice must fit the sum.
    pub fn new(parts: [(RedisKey<'a>, u64); N]) -> Self {
        Self { claims: parts }
    }

    /// As [`RedisKey::try_acquire`], on all the keys at one instant.
    pub async fn try_acquire(self) -> Result<[Granted; N], RedisLimitError> {
        decide(&self.claims, Manner::Try).await?.granted()
    }

    /// As [`RedisKey::peek`], on all the keys at one instant.
    pub async fn peek(self) -> Result<[Granted; N], RedisLimitError> {
        decide(&self.claims, Manner::Peek).await?.granted()
    }

    /// As [`RedisKey::acquire_timeout`]. Waiters line up by their first key.
    pub async fn acquire_timeout(self, timeout: Duration) -> Result<[Granted; N], RedisLimitError> {
        acquire_within(&self.claims, timeout).await?.granted()
    }

    /// As [`RedisKey::settle`], with one actual cost for each key. If one fails, the rest are still settled.
    pub async fn settle(
        self,
        granted: [Granted; N],
        actual_costs: [u64; N],
    ) -> Result<(), RedisLimitError> {
        let each = self.claims.iter().zip(granted).zip(actual_costs);
        join_all(each.map(|(((key, _), granted), actual)| key.settle(granted, actual)))
            .await
            .into_iter()
            .collect()
    }
}
