//! What a limiter and its clones share, and one key of it.

use std::{
    hash::{BuildHasher, Hasher},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

use super::{
    cache::{Lease, Lookup},
    contract::{LimitName, Step, StoreKey},
    error::{StoreError, invalid},
    key_formats::KeyFormat,
    link::Link,
    memory::{MemoryKey, PlainKey, with_chosen_clock},
    random::HASHER,
    remote::Remote,
    settings::LimiterSettings,
    shared_store::SharedStore,
    stats::Counters,
    striped::{Stripe, Striped},
};
use crate::{
    engine::{Algorithm, Operation, Reply, Rules},
    keyed::{KeyedBuilder, KeyedLimiter},
    local::{
        new_issuer,
        queue::{Caller, Queue},
    },
    quota::Quota,
    units::Nanos,
};

pub const MAX_KEY_BYTES: usize = 1024;

/// It is aligned so that a thread which clones a limiter does not disturb those that read it.
#[repr(align(128))]
pub struct Limit {
    pub store: SharedStore,
    pub name: LimitName,
    pub settings: LimiterSettings,
    pub home: Home,
    pub counters: Counters,
    /// How long a batch may be spent; `None` if this limit is never leased.
    pub lease: Option<Nanos>,
    pub timeout: Nanos,
    _key_format: Arc<KeyFormat>,
    number: u64,
    name_hash: u64,
    /// Every stripe holds the same, so that readers share no lock.
    default_quota: Striped<Mutex<Quota>>,
}

/// Where a limit's keys are kept.
pub enum Home {
    Memory(InMemory),
    Remote(Arc<Remote>),
}

pub struct InMemory {
    pub keys: Arc<KeyedLimiter<StoreKey>>,
    /// Whether this limiter's default is that of `keys`, so that a call need not name it.
    has_same_default: AtomicBool,
}

impl Limit {
    pub fn new(
        store: SharedStore,
        name: LimitName,
        quota: Quota,
        settings: LimiterSettings,
    ) -> Result<Self, StoreError> {
        check_quota(&store, &name, quota)?;
        let home = match store.link.store.in_memory(&name, keyed_builder(&name, quota, settings)) {
            Some(keys) => {
                let has_same_default = (keys.quota() == quota).into();
                Home::Memory(InMemory { keys, has_same_default })
            }
            None => Home::Remote(store.remotes.get_or_make(&name, Remote::default)),
        };
        // A batch would undo the spacing of requests, and one node's batch could lock out another.
        let spaces = matches!(name.algorithm, Algorithm::LeakyBucket { .. } | Algorithm::WarmUp(_));
        let lease = store.settings.leases.filter(|_| !spaces && settings.lockout.is_none());
        Ok(Self {
            lease: lease.map(Nanos::from),
            timeout: store.settings.timeout.into(),
            _key_format: store.key_formats.check(&name, settings.key_format),
            number: new_issuer(),
            name_hash: HASHER.hash_one(&name),
            default_quota: Striped::new(|| Mutex::new(quota)),
            counters: Counters::default(),
            store,
            name,
            settings,
            home,
        })
    }

    #[inline]
    pub fn link(&self) -> &Arc<Link> {
        &self.store.link
    }

    #[inline]
    pub fn remote(&self) -> Option<&Remote> {
        match &self.home {
            Home::Memory(_) => None,
            Home::Remote(remote) => Some(remote),
        }
    }

    pub fn default_quota(&self) -> Quota {
        *self.default_quota.get(Stripe::of_this_thread()).lock()
    }

    pub fn set_default_quota(&self, quota: Quota) -> Result<(), StoreError> {
        check_quota(&self.store, &self.name, quota)?;
        // All are locked together, so that two changes cannot leave the copies different.
        let mut copies: Vec<_> = self.default_quota.iter().map(Mutex::lock).collect();
        copies.iter_mut().for_each(|copy| **copy = quota);
        if let Home::Memory(InMemory { keys, has_same_default }) = &self.home {
            has_same_default.store(keys.quota() == quota, Relaxed);
        }
        drop(copies);
        match &self.home {
            Home::Memory(memory) => memory.keys.wake_all(),
            Home::Remote(remote) => {
                remote.cache.clear();
                remote.queues.wake_everyone();
            }
        }
        Ok(())
    }

    /// The limiter that decides during an outage. Every call on it names a quota.
    pub fn fallback<'a>(&self, remote: &'a Remote) -> &'a KeyedLimiter<StoreKey> {
        remote.fallback.get_or_init(|| {
            let builder = keyed_builder(&self.name, Quota::UNLIMITED, self.settings);
            with_chosen_clock(builder, self.link().chosen_clock.as_ref()).build()
        })
    }
}

fn keyed_builder(
    name: &LimitName,
    quota: Quota,
    settings: LimiterSettings,
) -> KeyedBuilder<StoreKey> {
    let builder = KeyedLimiter::builder(quota).algorithm(name.algorithm);
    let builder = builder.max_waiters(settings.max_waiters.unwrap_or(usize::MAX));
    match settings.max_keys {
        Some(most) => builder.max_keys(most),
        None => builder,
    }
}

/// Checks the share for an outage too, so that a bad one shows before the outage does.
pub fn check_quota(store: &SharedStore, name: &LimitName, quota: Quota) -> Result<(), StoreError> {
    store.settings.on_outage.share_of(quota)?;
    store.link.store.can_hold(name, quota)
}

/// One key of a limit, and the quota that the caller has named for it.
#[derive(Clone, Copy)]
pub struct KeyRef<'a> {
    pub limit: &'a Arc<Limit>,
    pub key: &'a [u8],
    pub quota: Option<Quota>,
}

/// A [`KeyRef`] for work in the background.
pub struct OwnedKey {
    pub limit: Arc<Limit>,
    key: StoreKey,
    quota: Option<Quota>,
}

impl OwnedKey {
    pub fn as_ref(&self) -> KeyRef<'_> {
        KeyRef { limit: &self.limit, key: self.key.as_ref(), quota: self.quota }
    }
}

impl<'a> KeyRef<'a> {
    pub fn owned(self) -> OwnedKey {
        OwnedKey { limit: Arc::clone(self.limit), key: self.key.into(), quota: self.quota }
    }

    #[inline]
    pub fn check(&self) -> Result<(), StoreError> {
        if self.key.len() > MAX_KEY_BYTES {
            let length = self.key.len();
            return invalid(format!(
                "the key is {length} bytes long and the most is {MAX_KEY_BYTES}; use a digest of it"
            ));
        }
        Ok(())
    }

    pub fn rules(&self) -> Rules {
        let quota = self.quota.unwrap_or_else(|| self.limit.default_quota());
        Rules { algorithm: self.limit.name.algorithm, quota, is_named: self.quota.is_some() }
    }

    #[inline]
    pub fn in_memory(&self, memory: &'a InMemory) -> MemoryKey<'a> {
        let key = memory.keys.key(self.key);
        match self.quota {
            Some(quota) => key.with_quota(quota),
            None if memory.has_same_default.load(Relaxed) => key,
            None => key.with_default(self.limit.default_quota()),
        }
    }

    /// The key, if it is in memory and has no quota or lockout to add to a request.
    #[inline(always)]
    pub fn plain(&self) -> Option<PlainKey<'a>> {
        let Home::Memory(memory) = &self.limit.home else { return None };
        let adds_nothing = self.quota.is_none()
            && self.limit.settings.lockout.is_none()
            && memory.has_same_default.load(Relaxed);
        let key = PlainKey { keys: &memory.keys, key: self.key };
        (adds_nothing && self.key.len() <= MAX_KEY_BYTES).then_some(key)
    }
}

/// For keys of a remote store.
impl<'a> KeyRef<'a> {
    #[inline(always)]
    pub fn hash(&self) -> u64 {
        let mut hasher = HASHER.build_hasher();
        hasher.write_u64(self.limit.name_hash);
        hasher.write(self.key);
        hasher.finish()
    }

    /// What tells this key's grants from any other's. It is never zero.
    pub fn issuer(&self) -> u64 {
        self.hash() | 1
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.key == other.key && self.limit.name == other.limit.name
    }

    #[inline(always)]
    pub fn lookup(&self) -> Lookup<'_> {
        let (limiter, named_quota) = (self.limit.number, self.quota.as_ref());
        Lookup { hash: self.hash(), key: self.key, limiter, named_quota }
    }

    pub fn ahead_of(&self, remote: &Remote, caller: Caller) -> u64 {
        let read = || (self.rules(), self.limit.link().now());
        remote.queues.ahead_of(self.key, caller, read).tokens.0
    }

    pub fn step(&self, operation: Operation) -> Step<'a> {
        Step { limit: &self.limit.name, key: self.key, rules: self.rules(), operation }
    }

    #[inline]
    pub fn open_circuit(&self) -> Option<StoreError> {
        let Limit { store, name, .. } = &**self.limit;
        store.link.open_circuit(name, self.key, store.settings.timeout)
    }

    pub async fn call(self, operation: Operation) -> Result<Reply, StoreError> {
        let (steps, timeout) = ([self.step(operation)], self.limit.store.settings.timeout);
        Ok(self.limit.link().call(&steps, timeout).await?.remove(0))
    }

    pub async fn call_unless_open(self, operation: Operation) -> Result<Reply, StoreError> {
        match self.open_circuit() {
            Some(fault) => Err(fault),
            None => self.call(operation).await,
        }
    }

    /// Makes the next request ask the store, since this process has changed the key.
    pub fn after_change(&self, remote: &Remote) {
        remote.cache.forget_refusals(self.hash());
        remote.cache.for_each_lease(self.hash(), self.key, Lease::end_rest);
        remote.queues.wake(self.key, Queue::wake_first);
    }
}
