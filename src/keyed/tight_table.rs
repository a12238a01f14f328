//! A hash table that puts off doubling.
//!
//! A table that has just doubled is more than half empty. So when the main table is full, newcomers
//! first go to a small one beside it. That saves a sixth of the memory, and costs a second search for
//! about one key in thirty. The benchmark "heap" shows the gain.

use std::hint::black_box;

use hashbrown::HashTable;

/// The side table grows until the main one is this many times as large.
const MAIN_TO_SIDE: usize = 4;
/// hashbrown's smallest table.
const FEWEST_BUCKETS: usize = 4;

/// An index names a bucket, counting those of the main table first. It holds until the next insertion
/// or shrinking.
pub struct TightTable<T> {
    main: HashTable<T>,
    side: HashTable<T>,
}

impl<T> TightTable<T> {
    pub fn new() -> Self {
        Self { main: HashTable::new(), side: HashTable::new() }
    }

    pub fn len(&self) -> usize {
        self.main.len() + self.side.len()
    }

    pub fn num_buckets(&self) -> usize {
        let in_side = if self.side.is_empty() { 0 } else { self.side.num_buckets() };
        self.main.num_buckets() + in_side
    }

    /// Those of the buckets that hold an entry.
    pub fn indexes(&self) -> impl Iterator<Item = usize> {
        let in_side = self.side.iter_buckets().map(|index| self.main.num_buckets() + index);
        self.main.iter_buckets().chain(in_side)
    }

    pub fn get(&self, index: usize) -> Option<&T> {
        match index.checked_sub(self.main.num_buckets()) {
            None => self.main.get_bucket(index),
            Some(index) => self.side.get_bucket(index),
        }
    }

    pub fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        let (table, index) = self.locate(index);
        table.get_bucket_mut(index)
    }

    pub fn remove(&mut self, index: usize) -> Option<T> {
        let (table, index) = self.locate(index);
        Some(table.get_bucket_entry(index).ok()?.remove().0)
    }

    fn locate(&mut self, index: usize) -> (&mut HashTable<T>, usize) {
        match index.checked_sub(self.main.num_buckets()) {
            None => (&mut self.main, index),
            Some(index) => (&mut self.side, index),
        }
    }

    pub fn index_of(&self, hash: u64, is_it: impl Fn(&T) -> bool) -> Option<usize> {
        let in_side = || Some(self.main.num_buckets() + self.side.find_bucket_index(hash, &is_it)?);
        self.main.find_bucket_index(hash, &is_it).or_else(in_side)
    }

    #[inline(always)]
    pub fn find_mut(&mut self, hash: u64, is_it: impl Fn(&T) -> bool + Copy) -> Option<&mut T> {
        match self.main.find_mut(hash, is_it) {
            Some(entry) => Some(entry),
            None => self.side.find_mut(hash, is_it),
        }
    }

    /// Reads a `word` of the bucket where the search for `hash` starts, which most entries are in or
    /// next to. In a large table that cache miss then overlaps with the one for the table's index. The
    /// benchmark "key-sizes" shows the gain.
    #[inline(always)]
    pub fn start_fetching(&self, hash: u64, word: impl Fn(&T) -> u64) {
        if let Some(entry) = self.main.get_bucket(hash as usize & (self.main.num_buckets() - 1)) {
            black_box(word(entry));
        }
    }

    pub fn extract_if(
        &mut self,
        is_taken: impl Fn(&mut T) -> bool + Copy,
    ) -> impl Iterator<Item = T> {
        self.main.extract_if(is_taken).chain(self.side.extract_if(is_taken))
    }

    /// Stores an entry that is not in the table, and returns its index.
    pub fn insert(&mut self, hash: u64, entry: T, rehash: impl Fn(&T) -> u64) -> usize {
        if is_full(&self.main) {
            let next_side_size = (self.side.num_buckets() * 2).max(FEWEST_BUCKETS);
            let side_may_grow = next_side_size * MAIN_TO_SIDE <= self.main.num_buckets();
            if side_may_grow || !is_full(&self.side) {
                let index = self.side.insert_unique(hash, entry, rehash).bucket_index();
                return self.main.num_buckets() + index;
            }
            self.merge(&rehash);
        }
        self.main.insert_unique(hash, entry, rehash).bucket_index()
    }

    /// Gives back memory, if a smaller table would hold `capacity` entries. That is no fewer than it has.
    pub fn shrink_to(&mut self, capacity: usize, rehash: impl Fn(&T) -> u64) {
        if capacity <= self.main.num_buckets() / 2 {
            self.merge(&rehash);
            self.main.shrink_to(capacity, rehash);
        }
    }

    /// Each entry is hashed before it is moved, so that a key whose `Hash` panics loses none.
    fn merge(&mut self, rehash: &impl Fn(&T) -> u64) {
        self.main.reserve(self.side.len(), rehash);
        for index in 0..self.side.num_buckets() {
            if let Ok(found) = self.side.get_bucket_entry(index) {
                let hash = rehash(found.get());
                self.main.insert_unique(hash, found.remove().0, rehash);
            }
        }
        self.side = HashTable::new();
    }
}

fn is_full<T>(table: &HashTable<T>) -> bool {
    table.len() == table.capacity()
}
