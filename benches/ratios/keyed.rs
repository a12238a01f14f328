//! Keyed limiters beside governor and rate-net.

use std::{
    hash::Hash,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use governor::DefaultKeyedRateLimiter as Governor;
use rateweir::*;

use crate::{
    cases::{BURST, Case, LIVE, Timed, case, governor_live, scramble, text, threaded},
    measure::{Report, alternate, geometric_mean, grouped},
};

/// Unevenly spaced, so that they fall at different points between the doublings of a hash table.
const SIZES: [u64; 8] = [1_000, 3_500, 15_000, 75_000, 200_000, 600_000, 1_300_000, 3_000_000];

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
            // The ranks start at ten, so that the hottest key stays within its burst.
            (10.0 * (keys as f64 / 10.0 + 1.0).powf(uniform)) as u64 - 10
        } else {
            (uniform * keys as f64) as u64
        }
    };
    Arc::new(Traffic {
        all: (0..keys).map(key).collect(),
        requests: (0..(keys * 4).next_power_of_two().min(1 << 22)).map(pick).map(key).collect(),
    })
}

/// Requests that point at the caller's own list of keys in no order, so that reading a key is
/// itself a cache miss.
fn cold_strings(keys: u64) -> [Timed; 2] {
    let traffic = traffic(keys, false, |index| index as usize);
    let names: Arc<[String]> = (0..keys).map(text).collect();
    let (limiter, our_names) = (with_room_for::<String>(keys as usize), names.clone());
    [
        replay(&traffic, 1, limiter, move |limiter, &index| {
            limiter.try_acquire(&our_names[index], 1).is_ok()
        }),
        replay(&traffic, 1, Governor::<String>::keyed(governor_live()), move |limiter, &index| {
            limiter.check_key(&names[index]).is_ok()
        }),
    ]
}

fn with_room_for<K: Hash + Eq + Clone + Send + Sync + 'static>(keys: usize) -> KeyedLimiter<K> {
    let builder = KeyedLimiter::builder(LIVE);
    let is_past_default_cap = keys > 1_000_000;
    if is_past_default_cap { builder.max_keys(1 << 22).build() } else { builder.build() }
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
    replay(traffic, threads, with_room_for::<K>(traffic.all.len()), |limiter, key| {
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

pub fn sizes(report: &mut Report) {
    let sides = |case: Case| [case.ours, case.peer];
    report.table(&[
        "keys: times faster (ns, ours / governor's)",
        "u64",
        "strings",
        "strings that are cold in the caller",
    ]);
    let mut ratios = [const { Vec::new() }; 3];
    for keys in SIZES {
        let mut cells = vec![grouped(keys)];
        for (kind, ratios) in ratios.iter_mut().enumerate() {
            let measure = || {
                let mut sides = match kind {
                    0 => sides(against_governor(String::new(), traffic(keys, false, scramble), 1)),
                    1 => sides(against_governor(String::new(), traffic(keys, false, text), 1)),
                    _ => cold_strings(keys),
                };
                alternate(&mut sides.each_mut())
            };
            // Where a table's pages happen to lie decides how well it fits the cache.
            let mut runs = [measure(), measure(), measure()];
            runs.sort_by(|a, b| (a[1] / a[0]).total_cmp(&(b[1] / b[0])));
            let [_, nanos, _] = runs;
            ratios.push(nanos[1] / nanos[0]);
            cells.push(format!("{:.2} ({:.0} / {:.0})", nanos[1] / nanos[0], nanos[0], nanos[1]));
        }
        report.row(&cells);
    }
    let mut summary = |name: &str, of: fn(&[f64]) -> f64| {
        let cells = ratios.iter().map(|ratios| format!("{:.2}", of(ratios)));
        report.row(&[name.to_owned()].into_iter().chain(cells).collect::<Vec<_>>());
    };
    summary("geometric mean", geometric_mean);
    summary("least", |ratios| ratios.iter().copied().fold(f64::MAX, f64::min));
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
