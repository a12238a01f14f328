//! The heap that keys take, and floods of one-off keys. It stands apart from the other benchmarks
//! because counting allocations slows them.

#![allow(dead_code, reason = "the shared modules serve the other benchmarks too")]

#[path = "ratios/cases.rs"]
mod cases;
#[path = "ratios/measure.rs"]
mod measure;

use std::{
    alloc::System,
    hash::Hash,
    iter::successors,
    ops::RangeInclusive,
    time::{Duration, Instant},
};

use cases::{LIVE, governor_live, scramble, text};
use governor::DefaultKeyedRateLimiter as Governor;
use measure::{Report, geometric_mean, grouped, median};
use rateweir::*;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn heap_in_use() -> usize {
    ALLOCATOR.stats().bytes_allocated - ALLOCATOR.stats().bytes_deallocated
}

const SIZES: RangeInclusive<u64> = 1_000..=3_000_000;

/// The heap that an empty limiter has gained, for each key, at every one of `SIZES`.
fn bytes_a_key(call: &dyn Fn(u64) -> bool) -> Vec<f64> {
    let mut bytes = Vec::with_capacity(*SIZES.end() as usize);
    let before = heap_in_use();
    for size in 1..=*SIZES.end() {
        assert!(call(scramble(size)));
        if SIZES.contains(&size) {
            bytes.push((heap_in_use() - before) as f64 / size as f64);
        }
    }
    bytes
}

fn report_sizes<K: Hash + Eq + Clone>(report: &mut Report, kind: &str, key_of: fn(u64) -> K) {
    let ours = KeyedLimiter::<K>::builder(LIVE).max_keys(1 << 22).build();
    let governor = Governor::keyed(governor_live());
    let sides = [
        bytes_a_key(&|key| ours.try_acquire(&key_of(key), 1).is_ok()),
        bytes_a_key(&|key| governor.check_key(&key_of(key)).is_ok()),
    ];
    let mut row = |label: &str, cell: fn(&[f64]) -> String| {
        report.row(&[label.into(), cell(&sides[0]), cell(&sides[1])]);
    };
    row(&format!("heap a {kind} key, at the worst size from 1,000 to 3 million"), |bytes| {
        let (index, most) = bytes.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1)).unwrap();
        format!("{most:.1} bytes, at {}", grouped(SIZES.start() + index as u64))
    });
    row("the same, geometric mean over sizes 1% apart", |bytes| {
        let sizes = successors(Some(*SIZES.start()), |size| Some(size + size / 100));
        let sampled = sizes.map_while(|size| bytes.get((size - SIZES.start()) as usize).copied());
        format!("{:.1} bytes", geometric_mean(&sampled.collect::<Vec<_>>()))
    });
}

fn main() {
    let mut report = Report::default();
    report.table(&["", "rateweir", "governor"]);
    report_sizes(&mut report, "u64", |key| key);
    report_sizes(&mut report, "32-byte string", text);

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
        ("heap after 5 million", "MB"),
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
    let [early, late] = [0..2_000_000, 2_000_000..5_000_000].map(|keys| {
        for key in keys.map(text) {
            let start = Instant::now();
            assert!(call(&key));
            let elapsed = start.elapsed();
            (slowest, total) = (slowest.max(elapsed), total + elapsed);
        }
        (heap_in_use() - before) as f64 / 1e6
    });
    [early, late, slowest.as_secs_f64() * 1e3, total.as_nanos() as f64 / 5e6]
}
