//! What this process keeps of a remote limit's keys in order to decide without a round trip.
//!
//! Each stripe of threads has its own table, with its own refusals and batches. A hot key therefore
//! costs one lock that no other thread wants.

mod demand;
mod lease;
mod refusals;

use std::sync::{
    OnceLock,
    atomic::{
        AtomicU32,
        Ordering::{AcqRel, Acquire},
    },
};

use hashbrown::HashTable;
use parking_lot::{Mutex, MutexGuard};

use self::refusals::Refusals;
pub use self::{
    demand::Supply,
    lease::{Batch, BatchTimes, Lease, Rest, TopUp},
    refusals::{LONGEST_MEMORY, Refusal, aged},
};
use super::{
    contract::StoreKey,
    striped::{Stripe, Striped},
};
use crate::{
    quota::Quota,
    units::{Nanos, Time},
};

/// Room for about ten thousand keys in each stripe. Further keys are decided by the store.
const BYTES_IN_STRIPE: usize = 8 << 20;
/// Keys share versions, so a change to one key makes a thousandth of the others ask again.
const VERSIONS: usize = 1024;
const SWEEP_EVERY: Nanos = Nanos::SECOND;
const SWEEP_WHEN_FULL_EVERY: Nanos = LONGEST_MEMORY;

pub struct Cache {
    /// Each is made when first needed, so that a search takes no locks for threads that do not exist.
    tables: Striped<OnceLock<Mutex<Table>>>,
    /// A key's version goes up with each change that this process makes to it. A refusal counts
    /// only under the version that it was asked for in, even if it was still on its way.
    versions: Box<[AtomicU32; VERSIONS]>,
}

/// A key as one limiter asks for it.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    pub hash: u64,
    pub key: &'a [u8],
    /// Limiters of one name can differ in their default quota and their settings.
    pub limiter: u64,
    pub named_quota: Option<&'a Quota>,
}

pub struct Entry {
    hash: u64,
    key: StoreKey,
    limiter: u64,
    named_quota: Option<Box<Quota>>,
    pub refusals: Refusals,
    pub lease: Lease,
}

#[derive(Default)]
pub struct Table {
    entries: HashTable<Entry>,
    bytes: usize,
    swept_at: Time,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            tables: Striped::default(),
            versions: Box::new([const { AtomicU32::new(0) }; VERSIONS]),
        }
    }
}

impl Cache {
    #[inline]
    pub fn version(&self, hash: u64) -> u32 {
        self.versions[hash as usize % VERSIONS].load(Acquire)
    }

    pub fn forget_refusals(&self, hash: u64) {
        self.versions[hash as usize % VERSIONS].fetch_add(1, AcqRel);
    }

    /// `None` if nothing has ever been kept in the stripe.
    #[inline(always)]
    pub fn lock(&self, stripe: Stripe) -> Option<MutexGuard<'_, Table>> {
        Some(self.tables.get(stripe).get()?.lock())
    }

    #[inline]
    pub fn with_entry<T>(
        &self,
        stripe: Stripe,
        lookup: Lookup<'_>,
        visit: impl FnOnce(&mut Entry) -> T,
    ) -> Option<T> {
        self.lock(stripe)?.find(lookup).map(visit)
    }

    /// `None` if the key is new and there is no room for it.
    pub fn with_entry_or_new<T>(
        &self,
        stripe: Stripe,
        lookup: Lookup<'_>,
        now: Time,
        visit: impl FnOnce(&mut Entry) -> T,
    ) -> Option<T> {
        let mut table = self.tables.get(stripe).get_or_init(Mutex::default).lock();
        match table.find(lookup) {
            Some(entry) => Some(visit(entry)),
            None => table.insert(lookup, now).map(visit),
        }
    }

    /// Tries the key's lease in this thread's stripe, and then in the others.
    pub fn find_in_leases<T>(
        &self,
        lookup: Lookup<'_>,
        mut visit: impl FnMut(&mut Lease) -> Option<T>,
    ) -> Option<T> {
        let own = Stripe::of_this_thread();
        let mut stripes = std::iter::once(own).chain(Stripe::all().filter(|stripe| *stripe != own));
        stripes.find_map(|stripe| self.with_entry(stripe, lookup, |it| visit(&mut it.lease))?)
    }

    /// The first stripe that knows the key, if that comes before `own`.
    pub fn earlier_stripe(&self, own: Stripe, lookup: Lookup<'_>) -> Option<Stripe> {
        let mut earlier = Stripe::all().take_while(|stripe| *stripe != own);
        earlier.find(|stripe| self.with_entry(*stripe, lookup, |_| ()).is_some())
    }

    /// Visits every lease on a key, whichever limiter, quota and stripe it is for.
    pub fn for_each_lease(&self, hash: u64, key: &[u8], visit: impl Fn(&mut Lease)) {
        for table in self.tables_in_use() {
            let mut table = table.lock();
            let entries = table.entries.iter_hash_mut(hash);
            entries.filter(|entry| entry.key.as_ref() == key).for_each(|it| visit(&mut it.lease));
        }
    }

    pub fn clear(&self) {
        (0..VERSIONS as u64).for_each(|hash| self.forget_refusals(hash));
        self.tables_in_use().for_each(|table| *table.lock() = Table::default());
    }

    fn tables_in_use(&self) -> impl Iterator<Item = &Mutex<Table>> {
        self.tables.iter().filter_map(OnceLock::get)
    }
}

impl Table {
    #[inline(always)]
    pub fn find(&mut self, lookup: Lookup<'_>) -> Option<&mut Entry> {
        self.entries.find_mut(lookup.hash, |entry| entry.is_for(lookup))
    }

    fn insert(&mut self, lookup: Lookup<'_>, now: Time) -> Option<&mut Entry> {
        let bytes = Entry::most_bytes(lookup.key);
        let is_full = self.bytes + bytes > BYTES_IN_STRIPE;
        if now - self.swept_at >= if is_full { SWEEP_WHEN_FULL_EVERY } else { SWEEP_EVERY } {
            self.sweep(now, is_full);
        }
        if self.bytes + bytes > BYTES_IN_STRIPE {
            return None;
        }
        self.bytes += bytes;
        let entry = Entry {
            hash: lookup.hash,
            key: lookup.key.into(),
            limiter: lookup.limiter,
            named_quota: lookup.named_quota.copied().map(Box::new),
            refusals: Refusals::default(),
            lease: Lease::default(),
        };
        Some(self.entries.insert_unique(lookup.hash, entry, |entry| entry.hash).into_mut())
    }

    /// When room is short, quiet keys go too, so that they cannot keep out a busy one.
    fn sweep(&mut self, now: Time, is_full: bool) {
        self.entries.retain(|Entry { refusals, lease, .. }| {
            let is_watched = lease.demand.is_recent(now) && (!is_full || lease.demand.batch() > 0);
            is_watched || lease.is_in_use(now) || !refusals.are_over(now)
        });
        self.entries.shrink_to(self.entries.len() * 2, |entry| entry.hash);
        self.bytes = self.entries.iter().map(|entry| Entry::most_bytes(entry.key.as_ref())).sum();
        self.swept_at = now;
    }
}

impl Entry {
    #[inline(always)]
    fn is_for(&self, lookup: Lookup<'_>) -> bool {
        let has_quota = self.named_quota.as_deref() == lookup.named_quota;
        self.limiter == lookup.limiter && has_quota && self.key.as_ref() == lookup.key
    }

    fn most_bytes(key: &[u8]) -> usize {
        size_of::<Self>() + size_of::<Quota>() + Refusals::most_bytes() + key.len()
    }
}
