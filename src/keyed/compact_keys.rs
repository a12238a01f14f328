//! A shard's table of compact keys. An index names one of its buckets.

use std::{
    borrow::Borrow,
    hash::{BuildHasher, Hash},
    hint::black_box,
};

use hashbrown::HashTable;

use super::{
    entry::Compact,
    stored_key::{AnyKey, StoredKey, TextKey, is_string},
};

/// The type of the keys decides which table is used. The other stays empty.
pub struct CompactKeys<K> {
    any: HashTable<AnyKey<K>>,
    text: HashTable<TextKey>,
}

/// Evaluates `$body` with `$table` bound to the table in use.
macro_rules! with_table {
    ($keys:expr, |$table:ident| $body:expr) => {{
        let CompactKeys { any, text } = $keys;
        if is_string::<K>() {
            let $table = text;
            $body
        } else {
            let $table = any;
            $body
        }
    }};
}

impl<K> CompactKeys<K> {
    pub fn new() -> Self {
        Self { any: HashTable::new(), text: HashTable::new() }
    }

    pub fn len(&self) -> usize {
        with_table!(self, |table| table.len())
    }

    #[inline(always)]
    pub fn num_buckets(&self) -> usize {
        with_table!(self, |table| table.num_buckets())
    }

    /// The index and the state of each key.
    pub fn states(&self) -> impl Iterator<Item = (usize, &Compact)> {
        let indexes = self.any.iter_buckets().chain(self.text.iter_buckets());
        indexes.filter_map(|index| Some((index, self.get(index)?)))
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&Compact> {
        with_table!(self, |table| Some(&table.get_bucket(index)?.state))
    }

    pub fn get_mut(&mut self, index: usize) -> Option<&mut Compact> {
        with_table!(self, |table| Some(&mut table.get_bucket_mut(index)?.state))
    }

    pub fn key_at(&self, index: usize) -> Option<K>
    where
        K: Clone,
    {
        with_table!(self, |table| Some(table.get_bucket(index)?.clone().into_key()))
    }

    pub fn index_of<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<usize>
    where
        K: Borrow<Q>,
    {
        with_table!(self, |table| table.find_bucket_index(hash, is_for::<K, _, _>(key)))
    }

    #[inline(always)]
    pub fn find_mut<Q: Eq + ?Sized>(&mut self, hash: u64, key: &Q) -> Option<&mut Compact>
    where
        K: Borrow<Q>,
    {
        self.start_fetching(hash);
        with_table!(self, |table| Some(&mut table.find_mut(hash, is_for::<K, _, _>(key))?.state))
    }

    /// Reads the bucket where the search for `hash` starts, which most keys are in or next to. In a
    /// large table that cache miss then overlaps with the one for the table's index. The benchmark
    /// "key-sizes" shows the gain.
    #[inline(always)]
    fn start_fetching(&self, hash: u64) {
        if let Some(state) = self.get(hash as usize & (self.num_buckets() - 1)) {
            black_box(state.charged_at);
        }
    }

    /// Takes a key out, and hands it over.
    pub fn take(&mut self, index: usize) -> Option<K> {
        with_table!(self, |table| Some(table.get_bucket_entry(index).ok()?.remove().0.into_key()))
    }

    pub fn discard(&mut self, index: usize) {
        with_table!(self, |table| {
            if let Ok(entry) = table.get_bucket_entry(index) {
                entry.remove();
            }
        });
    }

    /// Takes out every key that follows the default quota.
    pub fn take_followers(&mut self) -> Vec<(Compact, K)> {
        with_table!(self, |table| {
            let followers = table.extract_if(|stored| stored.state.plan() == 0);
            followers.map(|stored| (stored.state, stored.into_key())).collect()
        })
    }
}

impl<K: Hash> CompactKeys<K> {
    /// Stores a key that is not in the table, and returns its index.
    pub fn insert(
        &mut self,
        hasher: &impl BuildHasher,
        hash: u64,
        key: K,
        state: Compact,
    ) -> usize {
        with_table!(self, |table| {
            let stored = StoredKey::new(key, state);
            table.insert_unique(hash, stored, rehash::<K, _>(hasher)).bucket_index()
        })
    }

    /// As [`insert`](Self::insert), for a key that the caller keeps.
    pub fn insert_copy<Q: ToOwned<Owned: Into<K>> + ?Sized>(
        &mut self,
        hasher: &impl BuildHasher,
        hash: u64,
        key: &Q,
        state: Compact,
    ) -> usize {
        with_table!(self, |table| {
            let stored = StoredKey::<K>::copy_of(key, state);
            table.insert_unique(hash, stored, rehash::<K, _>(hasher)).bucket_index()
        })
    }

    pub fn shrink_to(&mut self, capacity: usize, hasher: &impl BuildHasher) {
        with_table!(self, |table| table.shrink_to(capacity, rehash::<K, _>(hasher)));
    }
}

#[inline(always)]
fn is_for<K: Borrow<Q>, Q: Eq + ?Sized, T: StoredKey<K>>(key: &Q) -> impl Fn(&T) -> bool {
    |stored| stored.is(key)
}

fn rehash<K: Hash, T: StoredKey<K>>(hasher: &impl BuildHasher) -> impl Fn(&T) -> u64 {
    |stored| stored.hash(hasher)
}
