use futures_util::future::join_all;
use rateweir::*;

use crate::{
    limiter,
    meddler::{START, store_on},
    store,
    support::{redis_server::Server, *},
};

fn keys(server: &Server) -> Vec<String> {
    let mut keys: Vec<String> = server.ask(("KEYS", "*"));
    keys.sort();
    keys
}

#[tokio::test]
async fn keys_are_named_as_documented() {
    let server = Server::running();
    limiter(&store(&server), "api", "1/h").try_acquire("ada@example.com", 1).await.unwrap();
    limiter(&store(&server).prefix("shop:eu").group("g"), "a:b", "1/h")
        .try_acquire(b"::1 {\xff}\r\n", 1)
        .await
        .unwrap();
    assert_eq!(
        keys(&server),
        ["rateweir:v1:tb:{api:ada@example.com}", "shop:eu:v1:tb:{#g}:a%3Ab:::1%20%7B%FF%7D%0D%0A"]
    );
}

#[tokio::test]
async fn different_names_and_keys_never_collide() {
    let server = Server::running();
    let (plain, texts) =
        (store(&server), ["", "a", ":", "a:", ":a", "%3A", "}", "{a}", "#", "a}:"]);
    for store in [
        plain.clone(),
        plain.clone().group(""),
        plain.clone().group("a"),
        plain.prefix("rateweir:v1:tb:{a"),
    ] {
        for (name, key) in texts.into_iter().flat_map(|name| texts.map(|key| (name, key))) {
            assert!(
                limiter(&store, name, "1/h").try_acquire(key, 1).await.is_ok(),
                "{name:?} {key:?}"
            );
        }
    }
}

#[tokio::test]
async fn every_key_expires_soon_after_it_is_as_good_as_new() {
    let (server, clock) = (Server::running(), ManualClock::new());
    let store = store_on(&server, &clock, 1).await;
    clock.set(START + ms(1234));
    for algorithm in CORE {
        server.ask::<()>("FLUSHALL");
        let per_key = RedisLimiter::with_algorithm(&store, "n", quota("7/min"), algorithm).unwrap();
        per_key.key("only looked at").peek(1).await.unwrap();
        per_key.key("k").settle(per_key.try_acquire("k", 1).await.unwrap(), 30).await.unwrap();
        let idle_at = START + ms(1234) + per_key.key("k").peek(0).await.unwrap().reset_after();
        let [state, marker] = keys(&server).try_into().unwrap();
        assert!(
            (idle_at..idle_at + (idle_at - START) / 4 + ms(1001))
                .contains(&ms(server.ask(("PEXPIRETIME", state))))
        );
        assert!((1..=25_000).contains(&server.ask::<i64>(("PTTL", marker))));
    }
}

#[tokio::test]
async fn a_busy_key_never_expires_early() {
    let (server, clock) = (Server::running(), ManualClock::new());
    let store = store_on(&server, &clock, 1).await;
    clock.set(START);
    for algorithm in COUNTING {
        server.ask::<()>("FLUSHALL");
        let per_key =
            RedisLimiter::with_algorithm(&store, "n", quota("100/20s"), algorithm).unwrap();
        for _ in 0..100 {
            clock.advance(ms(130));
            let idle_at = clock.now_nanos()
                + per_key.try_acquire("k", 1).await.unwrap().reset_after().as_nanos() as u64;
            assert!(server.ask::<u64>(("PEXPIRETIME", &keys(&server)[0])) * 1_000_000 >= idle_at);
        }
    }
}

/// A stored value of format v1: the algorithm's number, then little-endian doubles.
fn value(kind: u8, numbers: &[f64]) -> Vec<u8> {
    [kind].into_iter().chain(numbers.iter().flat_map(|number| number.to_le_bytes())).collect()
}

#[tokio::test]
async fn format_v1_is_written_and_read_as_documented() {
    let (server, clock) = (Server::running(), ManualClock::new());
    let (store, start) = (store_on(&server, &clock, 1).await, START.as_micros() as f64);
    let later = start + 1_250_000.0;
    for (algorithm, tag, kind, state, available) in [
        (Algorithm::TokenBucket, "tb", 1, &[later, 2.0, 500_000.0][..], 7),
        (NODELAY, "lb", 2, &[later, 2.0, 500_000.0], 7),
        (Algorithm::FixedWindow, "fw", 3, &[start + 1e6, 1.0, 0.0], 9),
        (Algorithm::SlidingWindow, "sw", 4, &[start + 1e6, 1.0, 9.0], 3),
        (
            Algorithm::SlidingLog,
            "sl",
            5,
            &[later, 0.0, later, 0.0, 0.0, start + 500_000.0, 9.0, later, 10.0],
            0,
        ),
    ] {
        let per_key = RedisLimiter::with_algorithm(&store, "n", quota("10/s"), algorithm).unwrap();
        for (time, cost) in [(500, 9), (1250, 1)] {
            clock.set(START + ms(time));
            per_key.try_acquire("written", cost).await.unwrap();
        }
        let expiry: f64 = server.ask(("PEXPIRETIME", format!("rateweir:v1:{tag}:{{n:written}}")));
        let expected = value(kind, &[&[10.0, 1e6, 10.0, expiry], state].concat());
        assert_eq!(
            server.ask::<Vec<u8>>(("GET", format!("rateweir:v1:{tag}:{{n:written}}"))),
            expected,
            "{tag}"
        );
        server.ask::<()>(("SET", format!("rateweir:v1:{tag}:{{n:read}}"), expected));
        assert_eq!(per_key.key("read").available().await.unwrap(), available, "{tag}");
    }
}

#[tokio::test]
async fn an_unreadable_value_is_an_error_for_that_key_alone() {
    let server = Server::running();
    let store = store(&server).on_outage(OnOutage::Allow);
    for (algorithm, tag, kind) in
        [(Algorithm::TokenBucket, "tb", 1), (Algorithm::SlidingLog, "sl", 5)]
    {
        let (per_key, key) = (
            RedisLimiter::with_algorithm(&store, "n", quota("100/h"), algorithm).unwrap(),
            format!("rateweir:v1:{tag}:{{n:bad}}"),
        );
        let tail: &[f64] = if kind == 5 { &[0.0, 0.0] } else { &[] };
        let with = |kind, numbers: [f64; 6]| {
            value(kind, &[&numbers[..3], &[0.0], &numbers[3..], tail].concat())
        };
        for (command, stored) in [
            ("SET", b"".to_vec()),
            ("SET", b"12".to_vec()),
            ("SET", vec![b'x'; 57]),
            ("RPUSH", b"a list".to_vec()),
            ("SET", value(kind, &[10.0, 1.0, 10.0, 0.0, 9.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0])),
            ("SET", with(3, [1.0, 1.0, 1.0, 0.0, 0.0, 0.0])),
            ("SET", with(kind, [0.0, 1.0, 1.0, 0.0, 0.0, 0.0])),
            ("SET", with(kind, [1.0, 1.0, 1.0, 0.0, f64::NAN, 0.0])),
            ("SET", with(kind, [1.0, 1.0, 1.0, 0.0, -5.0, 0.0])),
            ("SET", value(kind, &[1.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0])),
        ] {
            server.ask::<()>("FLUSHALL");
            server.ask::<()>((command, &key, &stored));
            // Enough keys in one batch that they are read together.
            let (bad, good, others) = tokio::join!(
                per_key.try_acquire("bad", 1),
                per_key.try_acquire("good", 1),
                join_all(["a", "b", "c"].map(|key| per_key.try_acquire(key, 1)))
            );
            assert!(others.iter().all(Result::is_ok));
            assert!(
                matches!(&bad, Err(RedisLimitError::Unreadable(name)) if *name == key),
                "{stored:?}: {bad:?}"
            );
            assert!(
                RedisJoint::new([(per_key.key("good"), 1), (per_key.key("bad"), 1)])
                    .try_acquire()
                    .await
                    .is_err()
            );
            assert!(per_key.key("bad").settle(good.unwrap(), 9).await.is_err());
            assert_eq!(per_key.key("good").available().await.unwrap(), 99);
            per_key.reset("bad").await.unwrap();
            assert!(!per_key.try_acquire("bad", 1).await.unwrap().is_fallback());
        }
    }
}
