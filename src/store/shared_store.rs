//! A handle on any store, with the settings that limiters take from it.

use std::{fmt, sync::Arc, time::Duration};

use super::{
    contract::{LimitName, Step, Store},
    error::StoreError,
    key_formats::KeyFormats,
    link::Link,
    memory::MemoryStore,
    registry::Registry,
    remote::Remote,
    settings::{OnOutage, StoreSettings},
};
use crate::{
    clock::Clock,
    engine::{Algorithm, Operation, Rules, Take},
    quota::Quota,
};

const LONGEST_SETTING: Duration = Duration::from_secs(3600);
/// A permit is renewed three times in this time.
const SHORTEST_PERMIT: Duration = Duration::from_millis(30);

/// Any [`Store`], with the settings for limiters that are built on it.
///
/// Choose the store at start-up. The rest of the program names only this type. Clones share the
/// store, and each has its own settings.
///
/// ```
/// use rateweir::{OnOutage, Quota, SharedLimiter, SharedStore};
///
/// fn per_user(store: &SharedStore) -> Result<SharedLimiter, rateweir::StoreError> {
///     SharedLimiter::new(store, "api", Quota::per_second(100))
/// }
///
/// // In production: `RedisStore::open(url)?.into()`.
/// let store = SharedStore::memory().prefix("shop").on_outage(OnOutage::Local { nodes: 8 });
/// per_user(&store)?;
/// # Ok::<(), rateweir::StoreError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct SharedStore {
    pub(super) link: Arc<Link>,
    pub(super) remotes: Arc<Registry<Remote>>,
    pub(super) key_formats: Arc<KeyFormats>,
    pub(super) settings: StoreSettings,
}

impl SharedStore {
    /// A handle on `store`, with the default settings.
    pub fn new(store: impl Store) -> Self {
        Self::on(Link::new(Box::new(store), None))
    }

    /// A handle on a new [`MemoryStore`].
    pub fn memory() -> Self {
        Self::new(MemoryStore::new())
    }

    /// As [`new`](Self::new), for tests of a store outside the process. `clock` times what this
    /// process does by itself: waits, leases, remembered refusals and [`OnOutage::Local`].
    ///
    /// The limits run on the store's own clock. See [`MemoryStore::with_clock`].
    pub fn with_clock(store: impl Store, clock: impl Clock) -> Self {
        Self::on(Link::new(Box::new(store), Some(Arc::new(clock))))
    }

    fn on(link: Link) -> Self {
        Self {
            link: Arc::new(link),
            remotes: Arc::default(),
            key_formats: Arc::default(),
            settings: StoreSettings::default(),
        }
    }

    /// Keeps this application's limits apart from any other's. The default is `rateweir`.
    pub fn prefix(mut self, prefix: &str) -> Self {
        self.settings.prefix = prefix.into();
        self
    }

    /// Keeps all keys on one server of a cluster, so that limiters with the same group can be
    /// joined. By default keys spread over the servers. A single server needs no group.
    pub fn group(mut self, group: &str) -> Self {
        self.settings.group = Some(group.into());
        self
    }

    /// The deadline of each call, connecting included. The default is 500 ms, and the most an hour.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout.min(LONGEST_SETTING);
        self
    }

    /// What to do when the store is unavailable. The default is to return an error.
    pub fn on_outage(mut self, policy: OnOutage) -> Self {
        self.settings.on_outage = policy;
        self
    }

    /// Takes the tokens of a busy key in batches, and spends each batch in this process for at most
    /// `duration`. The most is an hour, and zero, the default, turns leases off.
    ///
    /// What is not spent goes back. No token is spent that the store did not grant, but a burst can
    /// be larger by the batches that nodes hold, and a pause made elsewhere takes up to `duration`
    /// to arrive. Quiet keys and small quotas stay exact, as do calls made outside a tokio runtime.
    pub fn leases(mut self, duration: Duration) -> Self {
        self.settings.leases = Some(duration.min(LONGEST_SETTING)).filter(|it| !it.is_zero());
        self
    }

    /// Whether a refusal is repeated without asking the store, for at most 100 ms and never past
    /// its `retry_after`. The default is `true`.
    ///
    /// A change made in this process takes effect at once. Turn this off in a test that steps the
    /// store's clock, or that must see another process's change at once.
    pub fn remember_refusals(mut self, remembers: bool) -> Self {
        self.settings.remembers_refusals = remembers;
        self
    }

    /// How long a process that has died keeps its places [in flight](Quota::in_flight). The default
    /// is 10 s, the least 30 ms and the most an hour. A live permit is renewed three times as often.
    pub fn permits_lapse_after(mut self, duration: Duration) -> Self {
        self.settings.permits_lapse_after = duration.clamp(SHORTEST_PERMIT, LONGEST_SETTING);
        self
    }

    /// Charges one token to a limit named `rateweir-check`, to show at start-up that the store can
    /// be reached and written to.
    ///
    /// # Errors
    ///
    /// Whatever went wrong. The outage policy does not apply.
    pub async fn check(&self) -> Result<(), StoreError> {
        let limit = &self.name("rateweir-check", Algorithm::TokenBucket);
        let rules = Rules::new(limit.algorithm, Quota::per_second(1).with_burst(1 << 20));
        let step = Step { limit, key: b"", rules, operation: Operation::Take(Take::exactly(1)) };
        match self.link.call(&[step], self.settings.timeout).await {
            Ok(_) | Err(StoreError::Denied(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// The latest fault of the store, even if an outage policy hid it or the store has recovered.
    pub fn last_fault(&self) -> Option<StoreError> {
        self.link.last_fault()
    }

    pub(super) fn name(&self, name: &str, algorithm: Algorithm) -> LimitName {
        let StoreSettings { prefix, group, .. } = self.settings.clone();
        LimitName { prefix, group, name: name.into(), algorithm }
    }
}

impl AsRef<SharedStore> for SharedStore {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl From<MemoryStore> for SharedStore {
    fn from(store: MemoryStore) -> Self {
        Self::new(store)
    }
}

// The store is left out, as it may hold a password.
impl fmt::Debug for SharedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedStore").field("settings", &self.settings).finish_non_exhaustive()
    }
}
