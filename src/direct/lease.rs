//! Tokens taken in batches, for a worker's hot loop.

use std::{fmt, mem};

use super::TokenBucket;
use crate::{
    clock::Clock,
    decision::{Denied, Receipt},
    limit::{Access, Limit, Manner},
    rate_limiter::AsLimit,
};

/// One worker's stock of a [`TokenBucket`]'s tokens. Spending them reads no clock and touches no
/// atomic. What is left goes back on drop.
///
/// Tokens count as used when they are leased, not when they are spent. So each lease can add up to
/// its batch to a burst, and a pause or a change of quota reaches it only at its next batch.
///
/// ```
/// use rateweir::{Quota, RateLimiter, TokenBucket};
///
/// let bucket = TokenBucket::new(Quota::per_day(1_000));
/// let mut lease = bucket.lease(64);
/// lease.try_acquire(1)?;
/// assert_eq!(bucket.available(), 936);
/// drop(lease);
/// assert_eq!(bucket.available(), 999);
/// # Ok::<(), rateweir::Denied>(())
/// ```
pub struct Lease<'a> {
    bucket: &'a dyn Limit,
    batch: u64,
    held: u64,
    receipt: Option<Receipt>,
}

impl<C: Clock> TokenBucket<C> {
    /// A [`Lease`] that takes up to `batch` tokens whenever it runs out. It starts empty.
    pub fn lease(&self, batch: u64) -> Lease<'_> {
        Lease { bucket: self.as_limit(), batch, held: 0, receipt: None }
    }
}

impl Lease<'_> {
    /// Spends `cost` tokens. If it holds too few it takes another batch, or as much of one as is there.
    ///
    /// # Errors
    ///
    /// If the lease and the bucket together hold less than `cost`.
    #[inline]
    pub fn try_acquire(&mut self, cost: u64) -> Result<(), Denied> {
        if cost > self.held {
            self.refill(cost)?;
        }
        self.held -= cost;
        Ok(())
    }

    #[inline(never)]
    fn refill(&mut self, cost: u64) -> Result<(), Denied> {
        self.give_back();
        let most = self.batch.max(cost);
        // A whole batch usually fits, and then no lock is needed.
        let granted = self.bucket.take(most, Manner::Try).or_else(|_| {
            self.bucket.take(cost, Manner::Peek)?;
            self.bucket.take_between(cost, most)
        })?;
        (self.held, self.receipt) = (granted.cost(), Some(granted.receipt));
        Ok(())
    }

    fn give_back(&mut self) {
        if let (Some(receipt), unspent @ 1..) = (self.receipt, mem::take(&mut self.held)) {
            self.bucket.with(Access::Existing, |slot| slot.settle(receipt, receipt.cost - unspent));
        }
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.give_back();
    }
}

impl fmt::Debug for Lease<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease")
            .field("batch", &self.batch)
            .field("held", &self.held)
            .finish_non_exhaustive()
    }
}
