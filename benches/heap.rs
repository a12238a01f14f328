//! The heap that keys take, and floods of one-off keys. It stands apart from the other benchmarks
//! because counting allocations slows them.

#![allow(dead_code, reason = "the shared modules serve the other benchmarks too")]

#[path = "ratios/cases.rs"]
mod cases;
#[path = "ratios/measure.rs"]
mod measure;

use std::{
    alloc::System,
    time::{Duration, Instant},
};

use cases::{LIVE, governor_live, scramble, text};
use governor::DefaultKeyedRateLimiter as Governor;
use measure::{Report, median};
use rateweir::*;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn heap_in_use() -> usize {
    ALLOCATOR.stats().bytes_allocated - ALLOCATOR.stats().bytes_deallocated
}

fn main() {
    let mut report = Report::default();
    report.table(&["", "rateweir", "governor"]);
    for (keys, count) in [(700_000, "700,000"), (1_000_000, "1 million")] {
        let bytes_per_key = |call: &dyn Fn(u64) -> bool| {
            let before = heap_in_use();
            assert!((0..keys).map(scramble).all(call));
            format!("{:.1} bytes", (heap_in_use() - before) as f64 / keys as f64)
        };
        let (ours, governor) = (KeyedLimiter::<u64>::new(LIVE), Governor::keyed(governor_live()));
        let cells = [
            bytes_per_key(&|key| ours.try_acquire(&key, 1).is_ok()),
            bytes_per_key(&|key| governor.check_key(&key).is_ok()),
        ];
        report.row(&[&format!("heap a key, {count} u64 keys"), &cells[0], &cells[1]]);
    }

    let rounds = [(); 3].map(|()| {
        let (ours, governor) =
            (KeyedLimiter::<String>::new(LIVE), Governor::keyed(governor_live()));
        [
            flood(&|key| ours.try_acquire(key, 1).is_ok()),
            flood(&|key| governor.check_key(key).is_ok()),
        ]
    });
    let labels = [
        ("heap after 2 million one-off string keys", "MB"),
        ("heap after 10 million", "MB"),
        ("slowest call on the way", "ms"),
        ("mean call on the way", "ns"),
    ];
    for (index, (label, unit)) in labels.into_iter().enumerate() {
        let cell = |side: usize| {
            format!("{:.1} {unit}", median(rounds.iter().map(|round| round[side][index]).collect()))
        };
        report.row(&[label.into(), cell(0), cell(1)]);
    }

    let clock = ManualClock::new();
    let (ours, governor) = (
        KeyedLimiter::<u64>::builder(Quota::per_second(1)).clock(clock.clone()).build(),
        Governor::keyed(governor_live()),
    );
    let held = (0..1_000_000).map(|key| {
        clock.advance(Duration::from_millis(1));
        assert!(ours.try_acquire(&key, 1).is_ok() && governor.check_key(&key).is_ok());
        ours.len()
    });
    report.row(&[
        "most keys held: a new one each ms, each live for 1 s, 1 million in all".into(),
        held.max().unwrap().to_string(),
        governor.len().to_string(),
    ]);
    report.publish("heap");
}

fn flood(call: &dyn Fn(&String) -> bool) -> [f64; 4] {
    let before = heap_in_use();
    let (mut slowest, mut total) = (Duration::ZERO, Duration::ZERO);
    let [early, late] = [0..2_000_000, 2_000_000..10_000_000].map(|keys| {
        for key in keys.map(text) {
            let start = Instant::now();
            assert!(call(&key));
            let elapsed = start.elapsed();
            (slowest, total) = (slowest.max(elapsed), total + elapsed);
        }
        (heap_in_use() - before) as f64 / 1e6
    });
    [early, late, slowest.as_secs_f64() * 1e3, total.as_nanos() as f64 / 1e7]
}
