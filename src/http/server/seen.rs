//! Which keys this process has lately charged, and under which periods.

use std::{
    hash::{BuildHasher, Hasher},
    sync::{OnceLock, atomic::Ordering::Relaxed},
};

use ahash::RandomState;
use portable_atomic::AtomicU64;

use super::charge::Debit;

/// Room for 65,536 keys in 512 KB. One that is pushed out is merely looked at again.
const ROWS: usize = 1 << 14;
const ENTRIES_IN_ROW: usize = 4;

// An entry is a hash of the key, a hash of its periods, and how often those have changed.
const KEY: u64 = 0xffff_ffff_0000_0000;
const PERIODS: u64 = 0xffff_ff00;
const MOVES: u64 = 0xff;

type Row = [AtomicU64; ENTRIES_IN_ROW];

/// Each method takes the debits of one charge.
pub struct SeenKeys {
    hasher: RandomState,
    /// Made at the first use, since most limits never need it.
    rows: OnceLock<Box<[Row]>>,
}

impl SeenKeys {
    pub fn new() -> Self {
        Self { hasher: RandomState::new(), rows: OnceLock::new() }
    }

    /// Whether the key was last seen under the same periods.
    ///
    /// One that never stops moving is charged under two plans by turns, and counts as seen. Usage
    /// that was carried to and fro for ever would be rounded up each time, and never drain.
    #[inline(never)]
    pub fn contains(&self, debits: &[Debit]) -> bool {
        let (row, entry) = self.row_and_entry(debits);
        find(row, entry).is_some_and(|(_, held)| held & !MOVES == entry || held & MOVES == MOVES)
    }

    pub fn insert(&self, debits: &[Debit]) {
        let (row, entry) = self.row_and_entry(debits);
        match find(row, entry) {
            Some((_, held)) if held & !MOVES == entry => {}
            Some((place, held)) => place.store(entry | ((held & MOVES) + 1).min(MOVES), Relaxed),
            None => {
                let any = &row[(entry >> KEY.trailing_zeros()) as usize % ENTRIES_IN_ROW];
                let empty = row.iter().find(|place| place.load(Relaxed) == 0);
                empty.unwrap_or(any).store(entry, Relaxed);
            }
        }
    }

    #[inline]
    fn row_and_entry(&self, debits: &[Debit]) -> (&Row, u64) {
        let rows = self.rows.get_or_init(|| (0..ROWS).map(|_| Row::default()).collect());
        let key = self.hasher.hash_one(debits[0].key.as_ref());
        let mut periods = self.hasher.build_hasher();
        for quota in debits.iter().filter_map(|debit| debit.quota.as_ref()) {
            periods.write_u64(quota.period().as_nanos() as u64);
        }
        (&rows[key as usize % ROWS], key & KEY | periods.finish() & PERIODS)
    }
}

/// The place of the entry's key, and what it holds.
#[inline]
fn find(row: &Row, entry: u64) -> Option<(&AtomicU64, u64)> {
    let mut places = row.iter().map(|place| (place, place.load(Relaxed)));
    places.find(|(_, held)| held & KEY == entry & KEY)
}
