//! What this process holds of a limit that is kept outside it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

use super::{cache::Cache, contract::StoreKey, queues::Queues};
use crate::{keyed::KeyedLimiter, units::Time};

/// Limiters of one name on one store share this.
#[derive(Default)]
pub struct Remote {
    pub cache: Cache,
    pub queues: Queues,
    pub releases: Releases,
    /// When the next batch's unspent tokens may go back.
    pub next_give_back: Mutex<Time>,
    /// Decides during an outage. It is built at the first.
    pub fallback: OnceLock<KeyedLimiter<StoreKey>>,
}

/// Permits that have been dropped, and that the store may not have heard of yet.
#[derive(Default)]
pub struct Releases {
    keys: Mutex<HashMap<StoreKey, BTreeMap<u64, u64>>>,
    /// Spares every decision the lock while there are none.
    has_any: AtomicBool,
}

#[derive(Clone, Copy)]
pub struct HeldPlaces {
    pub holder: u64,
    pub places: u64,
}

impl Releases {
    pub fn add(&self, key: &[u8], held: HeldPlaces) {
        let mut keys = self.keys.lock();
        keys.entry(key.into()).or_default().insert(held.holder, held.places);
        self.has_any.store(true, Relaxed);
    }

    pub fn remove(&self, key: &[u8], held: HeldPlaces) {
        let mut keys = self.keys.lock();
        let Some(holders) = keys.get_mut(key) else { return };
        holders.remove(&held.holder);
        if holders.is_empty() {
            keys.remove(key);
        }
        self.has_any.store(!keys.is_empty(), Relaxed);
    }

    /// Enough of a key's to free `places`, or else all of them.
    pub fn pending(&self, key: &[u8], places: u64) -> Vec<HeldPlaces> {
        let (mut found, mut missing) = (Vec::new(), places);
        if !self.has_any.load(Relaxed) {
            return found;
        }
        for (&holder, &places) in self.keys.lock().get(key).into_iter().flatten() {
            if missing == 0 {
                break;
            }
            missing = missing.saturating_sub(places);
            found.push(HeldPlaces { holder, places });
        }
        found
    }
}
