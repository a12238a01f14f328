//! Dropping the keys of a shard that are as good as new.

use std::hash::{BuildHasher, Hash};

use super::shard::{Context, Location, Shard, rehash};
use crate::{engine::Algorithm, units::Nanos};

/// A key is swept only after it has been idle this long, so that a busy key under a generous quota
/// is not dropped and stored again all the time.
const GRACE: Nanos = Nanos::MILLISECOND.times(250);

impl<K: Hash> Shard<K> {
    /// Drops the idle keys in up to `count` buckets from `first` on, counting the compact table's
    /// first. Returns where to go on, or `None` at the end of the shard.
    pub fn sweep(
        &mut self,
        context: &Context<'_, impl BuildHasher>,
        first: usize,
        count: usize,
    ) -> Option<usize> {
        let compact_buckets = self.compact.num_buckets();
        let all_buckets = compact_buckets + self.full.num_buckets();
        let end = all_buckets.min(first + count);
        for bucket in first..end {
            let in_full = bucket.checked_sub(compact_buckets);
            let location = in_full.map_or(Location::Compact(bucket), Location::Full);
            if self.can_go(context.algorithm, location) {
                self.discard(location);
            }
        }
        if end < all_buckets {
            return Some(end);
        }
        // There is room left to double, so that a steady load does not shrink and grow in turn.
        self.compact.shrink_to(self.compact.len() * 2, context.hasher);
        self.full.shrink_to(self.full.len() * 2, rehash(context.hasher));
        if self.compact.len() == 0 {
            self.plans = Vec::new();
        }
        None
    }

    fn can_go(&mut self, algorithm: Algorithm, location: Location) -> bool {
        let now = self.latest;
        match location {
            Location::Compact(index) => self.compact.get(index).is_some_and(|entry| {
                let meter = entry.meter(algorithm, self.quota_of(entry));
                now >= meter.idle_at(entry.charged_at) + GRACE
            }),
            Location::Full(index) => self.full.get_bucket_mut(index).is_some_and(|(_, full)| {
                full.slot.advance(now, algorithm);
                now >= full.visited_at + GRACE && full.slot.is_as_new(now)
            }),
        }
    }
}
