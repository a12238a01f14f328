//! Keyed limiters: ratios, heap, and floods of one-off keys.

use std::{
    hash::Hash,
    net::IpAddr,
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use governor::DefaultKeyedRateLimiter as Governor;
use rateweir::*;

use crate::{
    cases::{Case, Timed, case, threaded},
    heap_in_use,
    measure::Report,
};

/// So slow a refill that every key stays live, with a burst that no run exhausts.
const BURST: u32 = 1 << 28;
const LIVE: Quota = Quota::per_minute(1).with_burst(BURST as u64);

fn governor_live() -> governor::Quota {
    governor::Quota::per_minute(NonZeroU32::MIN).allow_burst(NonZeroU32::new(BURST).unwrap())
}

fn scramble(index: u64) -> u64 {
    let mixed = (index ^ (index >> 31)).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

fn text(index: u64) -> String {
    format!("{:016x}{index:016x}", scramble(index))
}

fn address(index: u64) -> IpAddr {
    if index.is_multiple_of(4) {
        IpAddr::V6((u128::from(scramble(index)) << 64).into())
    } else {
        IpAddr::V4((index as u32).wrapping_mul(0x9e37_79b9).into())
    }
}

/// The keys of successive requests. Each is its own copy, as if just read from the network.
struct Traffic<K> {
    all: Vec<K>,
    requests: Vec<K>,
}

fn traffic<K>(keys: u64, is_skewed: bool, key: fn(u64) -> K) -> Arc<Traffic<K>> {
    let pick = |request| {
        let uniform = (scramble(request) >> 11) as f64 / (1u64 << 53) as f64;
        // Zipf's law: the chance of a key is inverse to its rank.
        if is_skewed {
            (keys as f64).powf(uniform) as u64 - 1
        } else {
            (uniform * keys as f64) as u64
        }
    };
    Arc::new(Traffic {
        all: (0..keys).map(key).collect(),
        requests: (0..(keys * 4).next_power_of_two()).map(pick).map(key).collect(),
    })
}

fn replay<K: Send + Sync + 'static, L: Sync + 'static>(
    traffic: &Arc<Traffic<K>>,
    threads: u64,
    limiter: L,
    call: impl Fn(&L, &K) -> bool + Sync + 'static,
) -> Timed {
    assert!(traffic.all.iter().all(|key| call(&limiter, key)));
    let (traffic, next) = (traffic.clone(), AtomicUsize::new(0));
    threaded(threads, limiter, move |limiter, _, calls| {
        let (first, mask) =
            (next.fetch_add(calls as usize + 7919, Relaxed), traffic.requests.len() - 1);
        (first..first + calls as usize)
            .all(|request| call(limiter, &traffic.requests[request & mask]))
    })
}

fn ours<K: Hash + Eq + Clone + Send + Sync + 'static>(
    traffic: &Arc<Traffic<K>>,
    threads: u64,
) -> Timed {
    replay(traffic, threads, KeyedLimiter::<K>::new(LIVE), |limiter, key| {
        limiter.try_acquire(key, 1).is_ok()
    })
}

fn against_governor<K: Hash + Eq + Clone + Send + Sync + 'static>(
    name: String,
    traffic: Arc<Traffic<K>>,
    threads: u64,
) -> Case {
    let governor =
        replay(&traffic, threads, Governor::<K>::keyed(governor_live()), |limiter, key| {
            limiter.check_key(key).is_ok()
        });
    case(name, ours(&traffic, threads), "governor", governor)
}

fn rate_net() -> rate_net::RateLimiter {
    rate_net::RateLimiter::builder()
        .per_minute(1)
        .burst(BURST)
        .eviction(rate_net::Eviction::unbounded())
        .build()
}

pub fn ratios(report: &mut Report) {
    let shapes = [("", false, 1), (", 2 threads", false, 2), (", skewed", true, 1)];
    let cases =
        [(1_000, "1,000"), (1_000_000, "1 million")].into_iter().flat_map(|(keys, count)| {
            // Made one at a time, since the large ones take a lot of memory.
            let governor = (0..3).flat_map(move |kind| {
                shapes.into_iter().map(move |(shape, is_skewed, threads)| match kind {
                    0 => against_governor(
                        format!("{count} u64 keys{shape}"),
                        traffic(keys, is_skewed, scramble),
                        threads,
                    ),
                    1 => against_governor(
                        format!("{count} string keys{shape}"),
                        traffic(keys, is_skewed, text),
                        threads,
                    ),
                    _ => against_governor(
                        format!("{count} addresses{shape}"),
                        traffic(keys, is_skewed, address),
                        threads,
                    ),
                })
            });
            let rate_net = [false, true].into_iter().map(move |is_text| {
                if is_text {
                    let traffic = traffic(keys, false, text);
                    let peer = replay(&traffic, 1, rate_net(), |limiter, key| {
                        limiter.check_bytes(key).is_allow()
                    });
                    case(format!("{count} string keys"), ours(&traffic, 1), "rate-net", peer)
                } else {
                    let traffic = traffic(keys, false, scramble);
                    let peer = replay(&traffic, 1, rate_net(), |limiter, &key| {
                        limiter.check(key).is_allow()
                    });
                    case(format!("{count} u64 keys"), ours(&traffic, 1), "rate-net", peer)
                }
            });
            governor.chain(rate_net)
        });
    report.compare(cases);
}

pub fn memory(report: &mut Report) {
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
            format!(
                "{:.1} {unit}",
                crate::measure::median(rounds.iter().map(|round| round[side][index]).collect())
            )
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
