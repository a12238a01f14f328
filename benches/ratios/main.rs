mod cases;
mod direct;
mod keyed;
mod measure;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use std::alloc::System;
#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;
fn heap_in_use() -> usize {
    ALLOCATOR.stats().bytes_allocated - ALLOCATOR.stats().bytes_deallocated
}
fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    for (name, f) in [
        ("direct", direct::ratios as fn(&mut _)),
        ("contention", direct::contention),
        ("flat", direct::constant_time),
        ("keyed", keyed::ratios),
        ("memory", keyed::memory),
    ] {
        if wanted.iter().any(|w| w == name) {
            f(&mut measure::Report::default())
        }
    }
}
