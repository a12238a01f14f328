//! A server that is far away, behind a proxy that delays each direction.

use std::time::Duration;

use futures_util::future::join_all;
use rateweir::*;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    limiter,
    support::{redis_server::Server, *},
};

async fn distant(server: &Server, round_trip: Duration) -> RedisStore {
    let (listener, port) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), server.port);
    let url = format!("redis://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let far = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            let [(near_in, near_out), (far_in, far_out)] = [near, far]
                .map(|socket| socket.set_nodelay(true).map(|()| socket.into_split()).unwrap());
            relay(near_in, far_out, round_trip / 2);
            relay(far_in, near_out, round_trip / 2);
        }
    });
    RedisStore::open(url).unwrap()
}

fn relay(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) {
    let (sender, mut in_transit) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(read @ 1..) = from.read(&mut buffer).await {
            sender.send((Instant::now() + delay, buffer[..read].to_vec())).ok();
        }
    });
    tokio::spawn(async move {
        while let Some((due, bytes)) = in_transit.recv().await {
            sleep_until(due).await;
            to.write_all(&bytes).await.ok();
        }
    });
}

#[tokio::test]
async fn it_connects_even_if_the_handshake_outlasts_the_deadline() {
    let server = Server::running();
    let per_key = limiter(&distant(&server, ms(300)).await.timeout(ms(500)), "n", "100/s");
    for _ in 0..20 {
        if per_key.try_acquire("k", 1).await.is_ok() {
            return;
        }
    }
    panic!("it never got through");
}

#[tokio::test]
async fn steady_load_is_served_again_after_a_stall() {
    let server = Server::running();
    let per_key = limiter(&distant(&server, ms(40)).await, "n", "1_000_000/s");
    let mut calls = Vec::new();
    for tick in 0..500 {
        match tick {
            50 => server.signal("STOP"),
            200 => server.signal("CONT"),
            _ => sleep(ms(4)).await,
        }
        calls.extend(
            std::iter::repeat_n(per_key.clone(), 20).map(|per_key| {
                tokio::spawn(async move { per_key.try_acquire("k", 1).await.is_ok() })
            }),
        );
    }
    let served_at_the_end = join_all(calls.drain(8_000..))
        .await
        .into_iter()
        .filter(|served| matches!(served, Ok(true)))
        .count();
    assert!(served_at_the_end > 1_000, "{served_at_the_end} of 2,000");
}

#[tokio::test]
async fn a_line_of_waiters_moves_many_to_a_round_trip() {
    let server = Server::running();
    let per_key =
        limiter(&distant(&server, ms(10)).await.timeout(secs(20)), "n", "2000/s burst 100");
    per_key.try_acquire("k", 1).await.unwrap();
    let before = server.statistic("cmdstat_evalsha:calls");
    let outcomes = join_all((0..500).map(|_| per_key.key("k").acquire_timeout(1, secs(60)))).await;
    assert!(outcomes.iter().all(Result::is_ok));
    assert!(server.statistic("cmdstat_evalsha:calls") - before < 200.0);
}
