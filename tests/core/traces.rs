//! Replays of the answers that Go's x/time/rate, nginx and Guava gave. Each file's header has its columns.

use std::time::Duration;

use rateweir::*;

use crate::support::*;

struct Row<'a>(Vec<&'a str>);

impl Row<'_> {
    fn number(&self, column: usize) -> u64 {
        self.0[column].parse().unwrap()
    }

    fn nanos(&self, column: usize) -> Duration {
        Duration::from_nanos(self.number(column))
    }

    fn quota(&self) -> Quota {
        Quota::new(self.number(1), self.nanos(2)).unwrap()
    }
}

/// Returns the number of rows replayed.
fn replay(
    trace: &str,
    settings: impl Fn(&Row) -> (Algorithm, Quota),
    check: impl Fn(&Limiter, &ManualClock, &Row),
) -> usize {
    let rows: Vec<_> = trace
        .lines()
        .filter(|line| !line.starts_with('#'))
        .skip(1)
        .map(|line| Row(line.split('\t').collect()))
        .collect();
    for case in rows.chunk_by(|a, b| a.0[0] == b.0[0]) {
        let (algorithm, quota) = settings(&case[0]);
        each(&[algorithm], quota, |limiter, clock| {
            case.iter().for_each(|row| check(&limiter, &clock, row))
        });
    }
    rows.len()
}

fn go(row: &Row) -> (Algorithm, Quota) {
    (Algorithm::TokenBucket, row.quota().with_burst(row.number(3)))
}

#[test]
fn go_allow() {
    let rows = replay(include_str!("../traces/go_allow.tsv"), go, |bucket, clock, row| {
        clock.set(row.nanos(4));
        assert_eq!(bucket.try_acquire(row.number(5)).is_ok(), row.number(6) == 1, "{:?}", row.0);
    });
    assert_eq!(rows, 1200);
}

#[test]
fn go_reserve() {
    let rows = replay(include_str!("../traces/go_reserve.tsv"), go, |bucket, clock, row| {
        clock.set(row.nanos(4));
        match bucket.reserve(row.number(5)) {
            // Go rounds the wait down, and we round it up.
            Ok(booked) => assert!(booked.delay() - row.nanos(6) <= NS, "{:?}", row.0),
            Err(denied) => assert_eq!((row.0[6], denied.retry_after()), ("-1", None)),
        }
    });
    assert_eq!(rows, 1200);
}

#[test]
fn nginx_limit_req() {
    let settings = |row: &Row| {
        let delay_after = if row.0[4] == "nodelay" { u64::MAX } else { row.number(4) };
        (Algorithm::LeakyBucket { delay_after }, row.quota().with_burst(row.number(3) + 1))
    };
    let rows =
        replay(include_str!("../traces/nginx_limit_req.tsv"), settings, |shaper, clock, row| {
            clock.set(ms(row.number(5)));
            let delays: Vec<_> = (0..row.number(6))
                .filter_map(|_| shaper.reserve(1).ok())
                .map(|booked| booked.delay())
                .collect();
            assert_eq!(delays.len() as u64, row.number(7), "{:?}", row.0);
            for (delay, observed) in delays.iter().zip(row.0[8].split(',')) {
                assert!(delay.abs_diff(ms(observed.parse().unwrap())) <= ms(7), "{:?}", row.0);
            }
        });
    assert_eq!(rows, 92);
}

#[test]
fn guava_warmup() {
    let settings = |row: &Row| (Algorithm::WarmUp(row.nanos(3)), row.quota());
    let rows =
        replay(include_str!("../traces/guava_warmup.tsv"), settings, |limiter, clock, row| {
            clock.set(row.nanos(4));
            let delay = limiter.reserve(row.number(5)).unwrap().delay();
            assert!(
                delay.abs_diff(row.nanos(6)) <= Duration::from_micros(50),
                "{delay:?} for {:?}",
                row.0
            );
        });
    assert_eq!(rows, 300);
}
