//! A shard's table of compact keys. An index names one of its buckets.

use std::{
    borrow::Borrow,
    hash::{BuildHasher, Hash},
};

use super::{
    entry::Compact,
    stored_key::{AnyKey, StoredKey, TextKey, is_string},
    tight_table::TightTable,
};

/// The type of the keys decides which table is used. The other stays empty.
pub struct CompactKeys<K> {
    any: TightTable<AnyKey<K>>,
    text: TightTable<TextKey>,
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
        Self { any: TightTable::new(), text: TightTable::new() }
    }

    pub fn len(&self) -> usize {
        with_table!(self, |table| table.len())
    }

    pub fn num_buckets(&self) -> usize {
        with_table!(self, |table| table.num_buckets())
    }

    /// The index and the state of each key.
    pub fn states(&self) -> impl Iterator<Item = (usize, &Compact)> {
        let indexes = self.any.indexes().chain(self.text.indexes());
        indexes.filter_map(|index| Some((index, self.get(index)?)))
    }

    pub fn get(&self, index: usize) -> Option<&Compact> {
        with_table!(self, |table| Some(&table.get(index)?.state))
    }

    pub fn get_mut(&mut self, index: usize) -> Option<&mut Compact> {
        with_table!(self, |table| Some(&mut table.get_mut(index)?.state))
    }

    pub fn key_at(&self, index: usize) -> Option<K>
    where
        K: Clone,
    {
        with_table!(self, |table| Some(table.get(index)?.clone().into_key()))
    }

    pub fn index_of<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<usize>
    where
        K: Borrow<Q>,
    {
        with_table!(self, |table| table.index_of(hash, is_for::<K, _, _>(key)))
    }

    #[inline(always)]
    pub fn find_mut<Q: Eq + ?Sized>(&mut self, hash: u64, key: &Q) -> Option<&mut Compact>
    where
        K: Borrow<Q>,
    {
        with_table!(self, |table| {
            table.start_fetching(hash, |stored| stored.state.charged_at.0);
            Some(&mut table.find_mut(hash, is_for::<K, _, _>(key))?.state)
        })
    }

    /// Takes a key out, and hands it over.
    pub fn take(&mut self, index: usize) -> Option<K> {
        with_table!(self, |table| Some(table.remove(index)?.into_key()))
    }

    pub fn discard(&mut self, index: usize) {
        with_table!(self, |table| drop(table.remove(index)));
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
            table.insert(hash, stored, rehash::<K, _>(hasher))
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
            table.insert(hash, stored, rehash::<K, _>(hasher))
        })
    }

    pub fn shrink_to(&mut self, capacity: usize, hasher: &impl BuildHasher) {
        with_table!(self, |table| table.shrink_to(capacity, rehash::<K, _>(hasher)));
    }
}

#[inline(always)]
fn is_for<K: Borrow<Q>, Q: Eq + ?Sized, T: StoredKey<K>>(key: &Q) -> impl Fn(&T) -> bool + Copy {
    |stored| stored.is(key)
}

fn rehash<K: Hash, T: StoredKey<K>>(hasher: &impl BuildHasher) -> impl Fn(&T) -> u64 {
    |stored| stored.hash(hasher)
}
