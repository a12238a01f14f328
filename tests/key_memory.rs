//! The heap that a key takes. One test, because the allocator's counters are shared by all threads.

use std::{alloc::System, time::Duration};

use rateweir::*;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const KEYS: u64 = 5_000;

#[test]
fn key_memory() {
    a_bucket_or_a_window_takes_16_bytes_beside_its_key();
    a_string_of_40_bytes_needs_no_allocation_of_its_own();
}

fn a_string_of_40_bytes_needs_no_allocation_of_its_own() {
    let limiter = KeyedLimiter::<String>::new(Quota::per_day(50));
    let keys: Vec<_> = (0..KEYS).map(|key| format!("{key:040}")).collect();
    let region = Region::new(ALLOCATOR);
    assert!(keys.iter().all(|key| limiter.try_acquire(key, 1).is_ok()));
    // Only the tables have been allocated, as they grew.
    assert!(region.change().allocations < keys.len() / 4);
}

fn a_bucket_or_a_window_takes_16_bytes_beside_its_key() {
    // 8 for the key, 16 for its state and 1 for the index, in tables that are over 5/8 full.
    const MOST_BYTES: usize = (8 + 16 + 1) * 8 / 5 - 1;
    let (default, plan) = (Quota::per_minute(50), Quota::per_minute(70));
    for algorithm in [Algorithm::TokenBucket, Algorithm::FixedWindow, Algorithm::SlidingWindow] {
        let clock = ManualClock::new();
        let builder = KeyedLimiter::<u64>::builder(default).algorithm(algorithm);
        let limiter = builder.clock(clock.clone()).build();
        let region = Region::new(ALLOCATOR);
        for minute in 0..2 {
            // The second round finds each key in use, a window later.
            clock.set(Duration::from_secs(59 + minute));
            for key in 0..KEYS / 2 {
                limiter.try_acquire(&key, 10).unwrap();
                limiter.try_acquire_with(&!key, 10, plan).unwrap();
                // This takes the key out of its table, and puts it back.
                limiter.key(&key).usage();
            }
        }
        let change = region.change();
        let each = (change.bytes_allocated - change.bytes_deallocated) / KEYS as usize;
        assert!(each <= MOST_BYTES, "{algorithm:?} takes {each} bytes for each key");
    }
}
