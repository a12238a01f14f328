//! The verbs that ask for no tokens. No outage policy hides their errors.

use super::{
    cache::Lease,
    error::{StoreError, invalid},
    leasing,
    limit::{Home, KeyRef, check_quota},
    outage::fallback_key,
    permit,
    remote::Remote,
    settings::OnOutage,
};
use crate::{
    answer::{Granted, Usage},
    engine::{Operation, Reply},
    local::queue::{Caller, Queue},
    rate_limiter::RateLimiter,
    units::Nanos,
};

pub async fn usage(key: KeyRef<'_>) -> Result<Usage, StoreError> {
    key.check()?;
    let remote = match &key.limit.home {
        Home::Memory(memory) => return Ok(key.in_memory(memory).usage()),
        Home::Remote(remote) => remote,
    };
    finish_releases(key).await?;
    let ahead = key.ahead_of(remote, Caller::newcomer());
    match key.call_unless_open(Operation::Usage { ahead }).await? {
        Reply::Usage(usage) => Ok(Usage { waiters: remote.queues.waiters(key.key), ..usage }),
        _ => invalid("the store answered a request for a usage with something else"),
    }
}

/// Waits until the store has heard of every permit on the key that this process has dropped.
pub async fn finish_releases(key: KeyRef<'_>) -> Result<(), StoreError> {
    let Some(remote) = key.limit.remote() else { return Ok(()) };
    permit::release_each(key, &remote.releases.pending(key.key, u64::MAX)).await
}

/// Applies `Settle` or `Cancel` where the grant came from, and drops the grant.
pub async fn correct(
    key: KeyRef<'_>,
    granted: Granted,
    operation: Operation,
) -> Result<(), StoreError> {
    key.check()?;
    let (receipt, is_fallback) = (granted.receipt(), granted.is_fallback());
    let permit = granted.permit;
    let actual = match operation {
        Operation::Settle { actual, .. } => actual,
        _ => 0,
    };
    if permit.holds_places() {
        drop(permit);
        return if is_fallback { Ok(()) } else { finish_releases(key).await };
    }
    match &key.limit.home {
        _ if actual == receipt.cost => {}
        Home::Memory(memory) => drop(key.in_memory(memory).apply(operation)),
        Home::Remote(remote) if is_fallback => {
            fallback_key(key, remote)?.apply(operation);
            key.after_change(remote);
        }
        Home::Remote(remote) => {
            let earns_refund = receipt.issuer == key.issuer() && receipt.was_counted();
            let is_needed = earns_refund || actual > receipt.cost;
            if is_needed && !leasing::settle(key, remote, receipt, actual) {
                let _change = Change { key, remote, operation };
                key.call_unless_open(operation.for_issuer(key.issuer())).await?;
            }
        }
    }
    Ok(())
}

/// Applies a pause, a reset, a new quota or the like.
pub async fn apply(key: KeyRef<'_>, operation: Operation) -> Result<(), StoreError> {
    key.check()?;
    let key = match operation {
        Operation::SetQuota { quota, .. } => {
            quota.map_or(Ok(()), |quota| check_quota(&key.limit.store, &key.limit.name, quota))?;
            // The default is what a key's own quota is compared with, and goes back to.
            KeyRef { quota: None, ..key }
        }
        _ => key,
    };
    let remote = match &key.limit.home {
        Home::Memory(memory) => {
            key.in_memory(memory).apply(operation);
            return Ok(());
        }
        Home::Remote(remote) => remote,
    };
    let change = Change { key, remote, operation };
    change.end_leases();
    let outcome = key.call_unless_open(operation).await;
    if bears_on_fallback(key, remote, operation, outcome.is_err()) {
        fallback_key(key, remote)?.apply(operation);
    }
    outcome.map(drop)
}

/// Whether the limiter that decides during an outage must hear of the operation too.
fn bears_on_fallback(
    key: KeyRef<'_>,
    remote: &Remote,
    operation: Operation,
    has_failed: bool,
) -> bool {
    let policy = key.limit.store.settings.on_outage;
    let decides_here = matches!(policy, OnOutage::Allow | OnOutage::Local { .. });
    match operation {
        Operation::Reset | Operation::Resume => remote.fallback.get().is_some(),
        Operation::Pause(_) | Operation::Sync(_) | Operation::SlowDown => {
            decides_here && has_failed
        }
        _ => false,
    }
}

/// Makes an operation take effect in this process when its call ends, however it ends.
struct Change<'a> {
    key: KeyRef<'a>,
    remote: &'a Remote,
    operation: Operation,
}

impl Change<'_> {
    fn end_leases(&self) {
        self.remote.cache.for_each_lease(self.key.hash(), self.key.key, Lease::end);
    }
}

impl Drop for Change<'_> {
    fn drop(&mut self) {
        let Self { key, remote, operation } = *self;
        if !matches!(operation, Operation::Settle { .. } | Operation::Cancel(_)) {
            self.end_leases();
        }
        key.after_change(remote);
        match operation {
            Operation::SetQuota { .. } => remote.queues.wake(key.key, Queue::wake_all),
            Operation::Pause(duration) => {
                let end = key.limit.link().now() + Nanos::from(duration);
                remote
                    .queues
                    .wake(key.key, |queue, wakeups| queue.wake_giving_up_before(end, wakeups));
            }
            _ => {}
        }
    }
}
