//! Threads and tasks mix every operation on the real clock. `SOAK_SECONDS` sets how long; the
//! default is a short run.

use std::{
    alloc::System,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use rateweir::*;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const RATE: u64 = 20_000;
const BURST: u64 = 200;
/// Raising the capacity frees tokens at once, so changes keep the burst and only lower the rate.
const QUOTAS: [Quota; 2] =
    [Quota::per_second(RATE).with_burst(BURST), Quota::per_second(RATE * 9 / 10).with_burst(BURST)];
const MAX_KEYS: usize = 2_000;
const HOT_KEYS: u64 = 8;

struct World {
    global: TokenBucket,
    window: SlidingLog,
    users: KeyedLimiter<u64>,
    is_over: AtomicBool,
    /// What was granted by `global`, after settling.
    used: AtomicU64,
    operations: AtomicU64,
}

/// A small seeded generator: each call gives a number below its argument.
fn dice(mut state: u64) -> impl FnMut(u64) -> u64 {
    move |sides| {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) % sides
    }
}

impl World {
    fn goes_on(&self) -> bool {
        self.operations.fetch_add(1, Relaxed);
        !self.is_over.load(Relaxed)
    }

    fn finish(&self, granted: Result<Granted, Denied>, actual: u64) {
        if let Ok(granted) = granted {
            self.global.settle(granted, actual);
            self.used.fetch_add(actual, Relaxed);
        }
    }

    fn run_thread(&self, seed: u64) {
        let mut roll = dice(seed);
        while self.goes_on() {
            let (cost, key) = (1 + roll(8), roll(HOT_KEYS));
            match roll(1_000) {
                0 => self.global.set_quota(QUOTAS[roll(2) as usize]),
                1 => self.users.set_quota(QUOTAS[roll(2) as usize]),
                2 => self.window.pause(Duration::from_micros(roll(300))),
                3..10 => self.users.reset(&key),
                10..15 => self.finish(self.global.acquire_blocking(cost), roll(10)),
                15..20 => self.finish(
                    self.global.acquire_blocking_timeout(cost, Duration::from_micros(roll(3_000))),
                    cost,
                ),
                20..300 => self.finish(self.global.try_acquire(cost), roll(cost + 1)),
                _ => assert!(
                    self.users.try_acquire(&(HOT_KEYS + roll(1 << 30)), cost).is_ok()
                        && self.users.len() <= MAX_KEYS
                ),
            }
        }
    }

    async fn run_task(self: Arc<Self>, seed: u64) {
        let mut roll = dice(seed);
        while self.goes_on() {
            let (cost, keys) = (1 + roll(8), [roll(HOT_KEYS), roll(HOT_KEYS)]);
            let [own, other] = keys.each_ref().map(|key| self.users.key(key));
            let call =
                Joint::new([(&own, cost), (&self.window, 1), (&other, 1), (&self.global, cost)]);
            let outcome = match roll(3) {
                0 => Some(call.acquire().await),
                1 => Some(call.acquire_timeout(Duration::from_micros(roll(9_000))).await),
                _ => {
                    tokio::time::timeout(Duration::from_millis(roll(5)), call.acquire()).await.ok()
                }
            };
            if let Some(granted) = outcome {
                self.finish(granted.map(|[.., global]| global), roll(10));
            }
            tokio::task::yield_now().await;
        }
    }
}

#[test]
fn soak() {
    let length = Duration::from_secs(
        std::env::var("SOAK_SECONDS").map_or(2, |seconds| seconds.parse().unwrap()),
    );
    let start = Instant::now();
    let world = Arc::new(World {
        global: TokenBucket::new(QUOTAS[0]),
        window: SlidingLog::new(Quota::new(500, Duration::from_millis(100)).unwrap()),
        users: KeyedLimiter::builder(QUOTAS[0]).max_keys(MAX_KEYS).build(),
        is_over: false.into(),
        used: 0.into(),
        operations: 0.into(),
    });
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let tasks: Vec<_> = (0..32).map(|seed| runtime.spawn(world.clone().run_task(seed))).collect();
    let threads = [101, 102, 103]
        .map(|seed| (world.clone(), seed))
        .map(|(world, seed)| thread::spawn(move || world.run_thread(seed)));

    let heap = [(); 10].map(|()| {
        thread::sleep(length / 10);
        ALLOCATOR.stats().bytes_allocated.saturating_sub(ALLOCATOR.stats().bytes_deallocated)
    });
    world.is_over.store(true, Relaxed);
    let ending = Instant::now();
    while !(tasks.iter().all(|task| task.is_finished())
        && threads.iter().all(|thread| thread.is_finished()))
    {
        assert!(ending.elapsed() < Duration::from_secs(20), "a waiter was lost");
        thread::sleep(Duration::from_millis(1));
    }
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());

    // Debt counts against the bound only once it has been waited out.
    world.global.acquire_blocking(1).unwrap();
    let (used, bound) = (
        world.used.load(Relaxed),
        BURST + (start.elapsed().as_micros() as u64 * RATE).div_ceil(1_000_000),
    );
    println!(
        "{} operations; used {used} of at most {bound}; heap {heap:?}",
        world.operations.load(Relaxed)
    );
    assert!(0 < used && used <= bound);
    assert!(heap.iter().all(|&bytes| bytes < 1_000_000), "memory grew");
}
