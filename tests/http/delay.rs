//! `Enforcement::Delay`, on tokio's paused clock.

use axum::{Router, body::Body};
use futures_util::future::join_all;
use http::Response;
use rateweir::{
    store::{Replies, Step, Store, StoreFuture},
    *,
};
use tokio::time::{Duration, Instant, sleep, sleep_until};
use tower::{Layer, ServiceExt};

use crate::{apps::*, support::*};

fn delaying(builder: LayerBuilder, most: Duration) -> LayerBuilder {
    builder.clock(TokioClock::new()).enforcement(Enforcement::Delay(most))
}

/// The status, and how long it took.
async fn timed(app: Router, peer: String, path: &str) -> (u16, Duration) {
    let start = Instant::now();
    (send(&app, request(&peer, path)).await.status().as_u16(), start.elapsed())
}

fn client(number: u32) -> String {
    std::net::Ipv4Addr::from(number).to_string()
}

#[tokio::test(start_paused = true)]
async fn delay_spaces_requests_up_to_a_bound_and_then_refuses() {
    let builder = with(per_address("10/s").algorithm(LEAKY)).limit(global("1000/s"));
    let (app, start) = (
        app(builder.clock(TokioClock::new()).enforcement(Enforcement::Delay(ms(300)))),
        tokio::time::Instant::now(),
    );
    let timed = async |peer| {
        (send(&app, request(peer, "/")).await.status().as_u16(), start.elapsed().as_millis())
    };
    let outcomes = join_all(["1.1.1.1"; 5].into_iter().chain(["2.2.2.2"]).map(timed)).await;
    assert_eq!(outcomes, [(200, 0), (200, 100), (200, 200), (200, 300), (429, 0), (200, 0)]);
}

#[tokio::test(start_paused = true)]
async fn a_delayed_request_holds_no_permit_of_the_inner_service() {
    let builder =
        with(per_address("1/s")).clock(TokioClock::new()).enforcement(Enforcement::Delay(secs(9)));
    let inner =
        tower::service_fn(|_| std::future::ready(Ok::<_, ()>(Response::new(Body::empty()))));
    let service = builder.build().unwrap().layer(tower::limit::ConcurrencyLimit::new(inner, 1));
    let start = tokio::time::Instant::now();
    let timed = async |peer| {
        service.clone().oneshot(request(peer, "/")).await.map(|_| start.elapsed().as_secs())
    };
    assert_eq!(
        join_all(["1.1.1.1", "1.1.1.1", "1.1.1.1", "2.2.2.2"].map(timed)).await,
        [0, 1, 2, 0].map(Ok)
    );
}

/// The manual's recipe for `limit_req`.
fn like_nginx(rate: Quota, burst: u64, delay: Option<u64>) -> Router {
    let limit = HttpLimit::new("zone", rate.with_burst(burst + 1), |_| Charge::key("all"));
    let Some(delay_after) = delay else { return app(with(limit).clock(TokioClock::new())) };
    let most = rate.period() * burst.saturating_sub(delay_after) as u32 / rate.count() as u32;
    app(delaying(with(limit.algorithm(Algorithm::LeakyBucket { delay_after })), most))
}

#[tokio::test(start_paused = true)]
async fn the_nginx_trace_replays_through_the_layer() {
    let lines = include_str!("../traces/nginx_limit_req.tsv").lines();
    let rows = lines.filter(|line| !line.starts_with('#')).skip(1);
    let rows: Vec<Vec<_>> = rows.map(|line| line.split('\t').collect()).collect();
    assert_eq!(rows.len(), 92);
    let number = |text: &str| text.parse::<u64>().unwrap();

    for case in rows.chunk_by(|one, other| one[0] == other[0]) {
        let first = &case[0];
        let rate = Quota::new(number(first[1]), Duration::from_nanos(number(first[2]))).unwrap();
        let (app, start) =
            (like_nginx(rate, number(first[3]), first[4].parse().ok()), Instant::now());
        let wave = async |row: &Vec<&str>| {
            sleep_until(start + ms(number(row[5]))).await;
            let sent =
                (0..number(row[6])).map(|_| tokio::spawn(timed(app.clone(), client(1), "/")));
            let outcomes = join_all(sent).await.into_iter().map(Result::unwrap);
            let mut delays: Vec<_> = outcomes.filter(|it| it.0 == 200).map(|it| it.1).collect();
            delays.sort();
            assert_eq!(delays.len() as u64, number(row[7]), "{row:?}");
            for (delay, observed) in delays.iter().zip(row[8].split(',')) {
                // The trace is within 7 ms of exact, and tokio's timer rounds up to 1 ms.
                assert!(delay.abs_diff(ms(number(observed))) <= ms(8), "{delays:?} for {row:?}");
            }
        };
        join_all(case.iter().map(wave)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn nginxs_whole_burst_passes_though_timers_are_late() {
    for tick in [1, 3, 7] {
        let app = like_nginx(quota("100/s"), 100, Some(0));
        let sent: Vec<_> =
            (0..102).map(|_| tokio::spawn(timed(app.clone(), client(1), "/"))).collect();
        while sent.iter().any(|task| !task.is_finished()) {
            // Everything that is due runs, and then the clock jumps past the next timer.
            for _ in 0..10 {
                tokio::task::yield_now().await;
            }
            tokio::time::advance(ms(tick)).await;
        }
        let outcomes = join_all(sent).await.into_iter().map(Result::unwrap);
        assert_eq!(outcomes.filter(|it| it.0 == 200).count(), 101, "ticks of {tick} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_served_in_time_is_refused_at_once() {
    let orders: [fn(u32) -> u32; 3] = [|it| it % 100, |it| it / 30, |it| it / 60];
    for sender in orders {
        let app = app(delaying(with(per_address("10/s")).limit(global("100/s")), secs(5)));
        let sent = (0..3_000).map(|it| tokio::spawn(timed(app.clone(), client(sender(it)), "/")));
        let outcomes = join_all(sent).await.into_iter().map(Result::unwrap);
        let (served, refused): (Vec<_>, Vec<_>) = outcomes.partition(|it| it.0 == 200);
        assert_eq!(served.len(), 600);
        assert_eq!(refused.iter().map(|it| it.1).max(), Some(Duration::ZERO));
    }
}

/// A store outside the process, which takes this long to answer.
struct Distant(MemoryStore, Duration);

impl Store for Distant {
    fn apply<'a>(&'a self, steps: &'a [Step<'a>], timeout: Duration) -> StoreFuture<'a, Replies> {
        Box::pin(async move {
            if !self.1.is_zero() {
                sleep(self.1).await;
            }
            self.0.apply(steps, timeout).await
        })
    }
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_served_in_time_is_refused_at_once_on_a_remote_store() {
    for (algorithm, each_sends, latency) in [
        (Algorithm::TokenBucket, 30, ms(0)),
        (Algorithm::TokenBucket, 30, ms(1)),
        (Algorithm::TokenBucket, 60, ms(1)),
        (Algorithm::FixedWindow, 60, ms(0)),
        (Algorithm::SlidingLog, 60, ms(0)),
    ] {
        let clock = TokioClock::new();
        let store =
            SharedStore::with_clock(Distant(MemoryStore::with_clock(clock), latency), clock);
        let limits = [per_address("10/s"), global("100/s")].map(|it| it.algorithm(algorithm));
        let builder = limits.into_iter().fold(RateLimitLayer::builder(), LayerBuilder::limit);
        let app = app(delaying(builder.store(store), ms(5_008)));
        let send = |number: u32| tokio::spawn(timed(app.clone(), client(number / each_sends), "/"));
        let outcomes = join_all((0..1_000).map(send)).await.into_iter().map(Result::unwrap);
        let (served, refused): (Vec<_>, Vec<_>) = outcomes.partition(|it| it.0 == 200);
        let late = refused.iter().filter(|it| it.1 > latency * 5).count();
        assert_eq!((served.len(), late), (600, 0), "{algorithm:?}, {each_sends}, {latency:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_that_owes_two_limits_is_served_under_endless_arrivals() {
    let limit = |name: &'static str| {
        HttpLimit::new(name, quota("20/s burst 1"), move |request| {
            if request.uri.path().contains(name) { Charge::key("all") } else { Charge::exempt() }
        })
    };
    let app = app(delaying(with(limit("org")).limit(limit("user")), secs(2)));
    for (path, pause) in [("/org", 0), ("/org", 0), ("/user", 17), ("/user", 0)] {
        sleep(ms(pause)).await;
        let app = app.clone();
        tokio::spawn(async move {
            loop {
                assert_eq!(timed(app.clone(), client(1), path).await.0, 200);
            }
        });
    }
    for attempt in 0..20 {
        let (status, took) = timed(app.clone(), client(1), "/org/user").await;
        assert!(status == 200 && took < ms(500), "attempt {attempt}: {status} after {took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn held_requests_are_bounded_across_keys() {
    for (bound, clients) in [(None, 10_050), (Some(3), 9)] {
        let builder = delaying(with(per_address("1/s")), secs(5));
        let layer = bound.into_iter().fold(builder, LayerBuilder::max_held).build().unwrap();
        let app = Router::new().fallback(async || "hello").layer(layer.clone());
        // A second round shows that the first gave its places back.
        for _ in 0..2 {
            let twice_each = (0..clients * 2).map(|number| client(number / 2));
            let sent = twice_each.map(|peer| tokio::spawn(timed(app.clone(), peer, "/")));
            let outcomes: Vec<_> = join_all(sent).await.into_iter().map(Result::unwrap).collect();
            let count = |outcome| outcomes.iter().filter(|&&it| it == outcome).count();
            let (held, clients) = (bound.unwrap_or(10_000), clients as usize);
            let counts = [(200, secs(0)), (200, secs(1)), (429, secs(0))].map(count);
            assert_eq!(counts, [clients, held, clients - held]);
            sleep(secs(5)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_delayed_request_is_counted_once() {
    let layer = delaying(with(global("1/s")), secs(1)).build().unwrap();
    let app = Router::new().fallback(async || "hello").layer(layer.clone());
    let sent = [(); 3].map(|()| tokio::spawn(timed(app.clone(), client(1), "/")));
    sleep(ms(500)).await;
    let global = layer.handle("global").unwrap();
    assert_eq!(global.stats().waiters, 1);
    join_all(sent).await;
    let stats = global.stats();
    assert_eq!((stats.allowed, stats.delayed, stats.refused, stats.waiters), (2, 1, 1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_for_a_place_in_flight() {
    let layer = delaying(with(global("1 in flight")), ms(1_500)).build().unwrap();
    let app = Router::new().fallback(async || sleep(secs(1)).await).layer(layer);
    let outcomes = join_all([(); 3].map(|()| timed(app.clone(), client(1), "/"))).await;
    assert_eq!(outcomes, [(200, secs(1)), (200, secs(2)), (429, ms(1_500))]);
}

#[tokio::test(start_paused = true)]
async fn a_delay_does_not_get_round_a_lockout() {
    let limit = global("1/s").lockout(Lockout::new(secs(60), secs(60)));
    let app = app(delaying(with(limit), secs(5)));
    assert_eq!(get(&app, "::1", "/").await, "200 - 1 0 1");
    assert_eq!(get(&app, "::1", "/").await, "429 60 1 0 60");
}
