//! Noticing a key that may have moved to another plan, and knowing where to look for its usage.
//!
//! Only a list of quotas keeps usage away from the main key. So a limit that has no lists needs no
//! watching, and learns that from its first few keys.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
};

use parking_lot::Mutex;

use super::{
    charge::{Debit, Role},
    plan::{suffix_of_period, usual_suffixes},
    seen::SeenKeys,
};

/// How many of a process's first keys are searched for what another process's lists have left.
const SEARCHES: u32 = 256;
/// Each is one more key to read when a customer is first seen.
const MOST_SUFFIXES: usize = 16;

/// Where a method takes debits, they are those of one charge.
pub struct PlanWatch {
    /// Whether either family has lists, which is all that the usual request needs to know.
    has_lists: AtomicBool,
    addresses: Family,
    names: Family,
    /// Those of the lists that have been charged or found.
    suffixes: Mutex<BTreeSet<Vec<u8>>>,
    seen: SeenKeys,
}

/// Keys that start with an address are watched apart from the rest. They are often countless, and
/// seldom have lists.
struct Family {
    has_lists: AtomicBool,
    searches_left: AtomicU32,
}

impl PlanWatch {
    pub fn new() -> Self {
        let family = || Family { has_lists: false.into(), searches_left: SEARCHES.into() };
        Self {
            has_lists: false.into(),
            addresses: family(),
            names: family(),
            suffixes: Mutex::default(),
            seen: SeenKeys::new(),
        }
    }

    /// Whether the key may have usage that these debits would miss.
    #[inline(always)]
    pub fn may_have_moved(&self, debits: &[Debit]) -> bool {
        self.may_be_watched(debits[0].quota.is_some())
            && self.is_watched(debits)
            && !self.seen.contains(debits)
    }

    /// The first test of `may_have_moved`, which spares most requests the rest.
    #[inline(always)]
    pub fn may_be_watched(&self, names_quota: bool) -> bool {
        names_quota || self.has_lists.load(Relaxed)
    }

    #[inline(always)]
    fn is_watched(&self, debits: &[Debit]) -> bool {
        let Family { has_lists, searches_left } = self.family_of(&debits[0]);
        let is_searched = || debits[0].quota.is_some() && searches_left.load(Relaxed) > 0;
        is_list(debits) || has_lists.load(Relaxed) || is_searched()
    }

    /// Whether the charge is among the first few, which look under the usual periods too.
    pub fn is_searching(&self, debits: &[Debit]) -> bool {
        self.family_of(&debits[0]).searches_left.load(Relaxed) > 0
    }

    /// The suffixes under which the key may have usage.
    pub fn suffixes_to_try(&self, debits: &[Debit], with_usual: bool) -> BTreeSet<Vec<u8>> {
        let mut suffixes = self.suffixes.lock().clone();
        let own = debits.iter().filter_map(|debit| debit.quota).filter(|it| !it.is_unlimited());
        suffixes.extend(own.map(|quota| suffix_of_period(quota.period()).into_bytes()));
        if with_usual {
            suffixes.extend(usual_suffixes().map(String::into_bytes));
        }
        suffixes
    }

    /// Notes that the debits now count all of the key's usage, some of which was `found` elsewhere.
    pub fn note<'a>(&self, debits: &'a [Debit], found: impl Iterator<Item = &'a Debit>) {
        let (main, family) = (&debits[0], self.family_of(&debits[0]));
        for part in debits.iter().chain(found).filter(|debit| debit.role == Role::PlanPart) {
            let mut suffixes = self.suffixes.lock();
            if suffixes.len() < MOST_SUFFIXES {
                suffixes.insert(part.key.suffix_after(&main.key).to_vec());
            }
            family.has_lists.store(true, Relaxed);
            self.has_lists.store(true, Relaxed);
        }
        _ = family.searches_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        self.seen.insert(debits);
    }

    #[inline(always)]
    fn family_of(&self, main: &Debit) -> &Family {
        if main.key.has_address() { &self.addresses } else { &self.names }
    }
}

#[inline(always)]
fn is_list(debits: &[Debit]) -> bool {
    debits.last().is_some_and(|debit| debit.role == Role::PlanPart)
}
