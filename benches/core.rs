//! The direct limiters beside governor, under criterion. The `ratios` benchmark times the same cases
//! in alternation, which is steadier on a noisy machine.

#[path = "ratios/cases.rs"]
#[allow(dead_code, reason = "the other benchmark uses the rest")]
mod cases;

use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};

fn beside_governor(criterion: &mut Criterion) {
    for mut case in cases::direct() {
        let mut group = criterion.benchmark_group(case.name);
        group.warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1));
        group.bench_function("rateweir", |bencher| bencher.iter_custom(&mut case.ours));
        group.bench_function(case.peer_name, |bencher| bencher.iter_custom(&mut case.peer));
    }
}

criterion_group!(benches, beside_governor);
criterion_main!(benches);
