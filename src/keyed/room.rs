//! Finding room for a new key at the cap.

use super::{
    entry::Compact,
    shard::{Context, Location, Shard},
};
use crate::{
    answer::Delay,
    engine::{
        Algorithm, Rules,
        meter::{AnyMeter, Meter, with_meter},
    },
    units::{Nanos, Time, Tokens, divide_down, product, saturate},
};

/// At least this many keys are compared to find the one that is cheapest to forget.
const FEWEST_SAMPLES: usize = 8;
/// The search goes on to this many while the best so far looks like a throttled client.
const MOST_SAMPLES: usize = 128;
/// The most buckets of each table that one search looks at, whatever they hold.
const MOST_BUCKETS: usize = 256;
const WHOLE_CAPACITY: u64 = 1 << 32;

/// How a new key gets its room.
#[derive(Clone, Copy, Debug)]
pub enum Room {
    /// The shard has one spare.
    Spare,
    /// This key must go first.
    Instead { of: Location, is_live: bool },
}

/// What forgetting a key would give away. The cheapest sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct EvictionCost {
    is_live: bool,
    was_refused: bool,
    /// What is left of its lockout.
    locked_for: Nanos,
    /// What it has used, out of [`WHOLE_CAPACITY`].
    share: u64,
    idle_at: Time,
}

/// What a search finds in one bucket.
enum Sample {
    Empty,
    Evictable(EvictionCost),
    /// It cannot go before this time.
    KeptUntil(Time),
}

#[derive(Default)]
struct Search {
    cheapest: Option<(EvictionCost, Location)>,
    soonest_idle: Option<(Time, Location)>,
    samples: usize,
}

fn share_of(used: Tokens, capacity: Tokens) -> u64 {
    saturate(divide_down(product(used.min(capacity).0, WHOLE_CAPACITY), capacity.0.max(1)))
}

impl EvictionCost {
    #[inline(always)]
    fn of(meter: &impl Meter, idle_at: Time, was_refused: bool, now: Time) -> Self {
        let share = share_of(meter.used(now), meter.capacity());
        Self { is_live: idle_at > now, was_refused, locked_for: Nanos::ZERO, share, idle_at }
    }
}

#[inline(always)]
fn cost_of(mut meter: impl Meter, entry: &Compact, now: Time) -> EvictionCost {
    meter.advance(now);
    let idle_at = meter.until_idle(now, Tokens::ZERO).end(now);
    EvictionCost::of(&meter, idle_at, entry.was_refused(), now)
}

impl<K> Shard<K> {
    /// Finds room for a key that is about to take `cost` under `rules`. It drops no key yet,
    /// since the request may still be refused.
    ///
    /// If there is none, the error is the wait until a key that was seen can go.
    pub fn find_room<S>(
        &mut self,
        context: &Context<'_, S>,
        rules: &Rules,
        cost: Tokens,
    ) -> Result<Room, Delay> {
        if self.allowance > self.counted_keys() || context.budget.try_raise(&mut self.allowance) {
            return Ok(Room::Spare);
        }
        let capacity = Tokens(rules.algorithm.counts(rules.quota).burst());
        // A key that has used no more than this does not look like a throttled client.
        let modest_share = share_of(cost, capacity).max(WHOLE_CAPACITY / 2);
        let search = self.search(context, modest_share);
        match search.cheapest {
            Some((cost, of)) if context.budget.evicts || !cost.is_live => {
                Ok(Room::Instead { of, is_live: cost.is_live })
            }
            _ => {
                self.candidate = search.soonest_idle.map(|(_, location)| location);
                Err(match search.soonest_idle {
                    Some((idle_at, _)) if idle_at <= self.latest => Delay::UntilReleased,
                    Some((idle_at, _)) if idle_at < Time::MAX => Delay::until(idle_at, self.latest),
                    _ => Delay::Never,
                })
            }
        }
    }

    pub fn make_room<S>(&mut self, context: &Context<'_, S>, room: Room) {
        if let Room::Instead { of, is_live } = room {
            self.discard(of);
            if is_live {
                context.budget.count_eviction();
            }
        }
    }

    fn search<S>(&mut self, context: &Context<'_, S>, modest_share: u64) -> Search {
        let mut search = Search::default();
        let sizes = [self.compact.num_buckets(), self.full.num_buckets()];
        // The tables take turns, since one may hold all the throttled keys and the other a flood.
        for turn in 0..sizes[0].max(sizes[1]).min(MOST_BUCKETS) {
            for (table, locate) in [Location::Compact, Location::Full].into_iter().enumerate() {
                if turn < sizes[table] {
                    let next = self.hands[table] + 1;
                    self.hands[table] = if next < sizes[table] { next } else { 0 };
                    self.sample(context.algorithm, locate(self.hands[table]), &mut search);
                }
            }
            let Some((cheapest, _)) = search.cheapest else { continue };
            let is_modest = !cheapest.was_refused && cheapest.share <= modest_share;
            let will_do = context.budget.evicts && is_modest && search.samples >= FEWEST_SAMPLES;
            if will_do || !cheapest.is_live {
                return search;
            }
            if search.samples >= MOST_SAMPLES {
                break;
            }
        }
        // A flood replaces its own last key, however few of its keys there are among the others.
        if let Some(candidate) = self.candidate {
            self.sample(context.algorithm, candidate, &mut search);
        }
        let first = self.compact.states().next().map(|(index, _)| Location::Compact(index));
        if let (None, Some(first)) = (search.cheapest, first) {
            self.sample(context.algorithm, first, &mut search);
        }
        search
    }

    fn sample(&mut self, algorithm: Algorithm, location: Location, search: &mut Search) {
        let idle_at = match self.look_at(algorithm, location) {
            Sample::Empty => return,
            Sample::KeptUntil(time) => time,
            Sample::Evictable(cost) => {
                if search.cheapest.is_none_or(|(cheapest, _)| cost < cheapest) {
                    search.cheapest = Some((cost, location));
                }
                cost.idle_at
            }
        };
        search.samples += 1;
        if search.soonest_idle.is_none_or(|(soonest, _)| idle_at < soonest) {
            search.soonest_idle = Some((idle_at, location));
        }
    }

    fn look_at(&mut self, algorithm: Algorithm, location: Location) -> Sample {
        let now = self.latest;
        let index = match location {
            Location::Full(index) => index,
            Location::Compact(index) => {
                let Some(entry) = self.compact.get(index) else { return Sample::Empty };
                let meter = entry.meter(algorithm, self.quota_of(entry));
                return Sample::Evictable(with_meter!(meter, |meter| cost_of(meter, entry, now)));
            }
        };
        let Some((_, full)) = self.full.get_bucket_mut(index).filter(|(_, full)| full.is_counted)
        else {
            return Sample::Empty;
        };
        full.slot.advance(now, algorithm);
        let state = &full.slot.state;
        if full.slot.waiters() > 0 || state.has_work_in_flight() {
            // It may be done at any moment.
            Sample::KeptUntil(now)
        } else if state.has_settings() {
            Sample::KeptUntil(state.idle_at(now))
        } else {
            let cost = EvictionCost::of(&state.meter, state.idle_at(now), full.was_refused, now);
            Sample::Evictable(EvictionCost { locked_for: state.pause_left(now), ..cost })
        }
    }
}
