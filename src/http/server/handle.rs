//! The application's way to one limit of a layer.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::future::try_join_all;

use super::{
    carry_over::{carry_over, uncounted_keys},
    charge::{Charge, Debits, Role},
    charged::Charged,
    limit::{Limit, count_error, count_fallbacks, joint_of, key_of},
    refusal::explain,
    usage::usage_of,
};
use crate::{Granted, StoreError, Usage, store::Stats};

/// One limit of a layer, from [`RateLimitLayer::handle`](crate::RateLimitLayer::handle). It shows a
/// key's usage, bans or unblocks the key, and charges it for work that does not come over HTTP.
///
/// A key is named by the same [`Charge`] as the limit's function gives, so both always mean the same
/// key. Every call fails with a [`StoreError`] if the store is unavailable, or if
/// the charge is one that the layer would answer with an error.
///
/// ```
/// use rateweir::{Charge, HttpLimit, Quota, RateLimitLayer};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let limit = HttpLimit::new("user", Quota::per_day(100), |request| Charge::key(request.uri.path()));
/// let layer = RateLimitLayer::builder().limit(limit).build()?;
///
/// let (users, ada) = (layer.handle("user")?, Charge::key("/ada"));
/// users.try_acquire(&ada.clone().cost(30)).await?;
/// assert_eq!(users.usage(&ada).await?[0].remaining, 70);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct LimitHandle {
    pub(super) limits: Arc<[Limit]>,
    pub(super) index: usize,
}

impl LimitHandle {
    /// How the key stands under each quota of the charge, in the order of its plan. An unlimited
    /// quota in a list is left out, and an exempt charge has none. Looking charges nothing.
    ///
    /// A charge that names no quota or plan shows each quota under which the key still has usage,
    /// from the shortest period to the longest. If there is none, it shows the limit's own.
    pub async fn usage(&self, charge: &Charge) -> Result<Vec<Usage>, StoreError> {
        usage_of(&self.limits, &self.debits(charge)?).await
    }

    /// Forgets the key's usage under the charge's plan, and under earlier plans with
    /// [the usual periods](crate::guide::http_plans#rare-cases). It also ends any ban or lockout.
    pub async fn reset(&self, charge: &Charge) -> Result<(), StoreError> {
        let keys = self.all_keys(charge)?;
        try_join_all(keys.iter().map(|debit| key_of(&self.limits, debit).reset())).await.map(drop)
    }

    /// Refuses the key for `duration`, under any quota or plan. An exempt charge has no key to ban,
    /// and is an error.
    pub async fn ban(&self, charge: &Charge, duration: Duration) -> Result<(), StoreError> {
        match self.debits(charge)?.first() {
            Some(main) => key_of(&self.limits, main).pause(duration).await,
            None => Err(StoreError::Invalid("an exempt charge names no key to ban".into())),
        }
    }

    /// Ends a ban or a lockout. The key's usage stays, so a key that is still over its limit will be
    /// locked out again; [`reset`](Self::reset) clears that too.
    pub async fn unblock(&self, charge: &Charge) -> Result<(), StoreError> {
        let keys = self.all_keys(charge)?;
        try_join_all(keys.iter().map(|debit| key_of(&self.limits, debit).resume())).await.map(drop)
    }

    /// Makes the charge now, or fails with [`StoreError::Denied`] and charges nothing.
    pub async fn try_acquire(&self, charge: &Charge) -> Result<Charged, StoreError> {
        let debits = self.debits(charge)?;
        carry_over(&self.limits, &debits).await;
        let outcome = joint_of(&self.limits, &debits).try_acquire().await;
        self.charged(&debits, outcome)
    }

    /// Makes the charge, and waits its turn for up to `timeout` if it must.
    pub async fn acquire_timeout(
        &self,
        charge: &Charge,
        timeout: Duration,
    ) -> Result<Charged, StoreError> {
        let debits = self.debits(charge)?;
        carry_over(&self.limits, &debits).await;
        let outcome = joint_of(&self.limits, &debits).acquire_timeout(timeout).await;
        self.charged(&debits, outcome)
    }

    /// The limit's counters in this process. Charges made through a handle count too.
    pub fn stats(&self) -> Stats {
        self.limits[self.index].stats()
    }

    fn debits(&self, charge: &Charge) -> Result<Debits, StoreError> {
        let mut debits = Debits::new();
        let added = charge.clone().add_to(&mut debits, self.index);
        added.map(|()| debits).map_err(|fault| StoreError::Invalid(explain(fault).into()))
    }

    /// The charge's own keys, and those on which other plans would have counted.
    fn all_keys(&self, charge: &Charge) -> Result<Debits, StoreError> {
        let mut keys = self.debits(charge)?;
        if !keys.is_empty() {
            let others = uncounted_keys(&self.limits, &keys, true);
            keys.extend(others.into_iter().filter(|other| other.role != Role::Main));
        }
        Ok(keys)
    }

    fn charged(
        &self,
        debits: &Debits,
        outcome: Result<Vec<Granted>, StoreError>,
    ) -> Result<Charged, StoreError> {
        let grants = outcome.inspect_err(|error| count_error(&self.limits, debits, error))?;
        count_fallbacks(&self.limits, debits, &grants);
        Ok(Charged::new(&self.limits, debits, grants))
    }
}

impl fmt::Debug for LimitHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LimitHandle").field(&self.limits[self.index].settings).finish()
    }
}
