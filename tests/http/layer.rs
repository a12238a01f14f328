use std::{
    future::poll_fn,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use axum::{Router, body::Body, extract::connect_info::MockConnectInfo};
use futures_util::future::join_all;
use http::{Request, Response};
use rateweir::*;
use tower::{Layer, Service, ServiceExt};

use crate::{read, summary, support::*};

fn per_address(text: &str) -> HttpLimit {
    let clients = ClientAddress::peer();
    HttpLimit::new("client", quota(text), move |request| clients.charge(request))
}

fn global(text: &str) -> HttpLimit {
    HttpLimit::new("global", quota(text), |_| Charge::key("all"))
}

fn with(limit: HttpLimit) -> LayerBuilder {
    RateLimitLayer::builder().clock(ManualClock::new()).limit(limit)
}

fn app(builder: LayerBuilder) -> Router {
    Router::new().fallback(async || "hello").layer(builder.build().unwrap())
}

fn request(peer: &str, path: &str) -> Request<Body> {
    Request::get(path)
        .extension(SocketAddr::new(peer.parse().unwrap(), 4000))
        .body(Body::empty())
        .unwrap()
}

async fn send(app: &Router, request: Request<Body>) -> Response<String> {
    read(app.clone().oneshot(request).await.unwrap()).await
}

async fn get(app: &Router, peer: &str, path: &str) -> String {
    summary(&send(app, request(peer, path)).await)
}

#[tokio::test]
async fn a_client_who_obeys_retry_after_gets_through() {
    let clock = ManualClock::new();
    let app = app(with(per_address("2/3s")).clock(clock.clone()));
    for expected in ["200 - 2 1 2", "200 - 2 0 3", "429 2 2 0 3"] {
        assert_eq!(get(&app, "1.1.1.1", "/").await, expected);
    }
    clock.advance(ms(1499));
    assert_eq!(get(&app, "1.1.1.1", "/").await, "429 1 2 0 2");
    clock.advance(secs(1));
    assert_eq!(get(&app, "1.1.1.1", "/").await, "200 - 2 0 3");
}

#[tokio::test]
async fn clones_share_one_state_and_readiness_is_free() {
    let layer = with(per_address("2/s")).build().unwrap();
    let inner = tower::service_fn(async |_| Ok::<_, ()>(Response::new(Body::empty())));
    let mut services = [layer.layer(inner), layer.clone().layer(inner), layer.layer(inner).clone()];
    for (service, status) in services.iter_mut().zip([200, 200, 429]) {
        for _ in 0..5 {
            poll_fn(|cx| service.poll_ready(cx)).await.unwrap();
        }
        assert_eq!(service.call(request("1.1.1.1", "/")).await.unwrap().status(), status);
    }
}

#[tokio::test]
async fn ipv6_is_keyed_by_network_after_unmapping() {
    for (clients, admitted) in [
        (ClientAddress::peer(), "TFTTFT"),
        (ClientAddress::peer().ipv6_prefix(48), "TFFTFT"),
        (ClientAddress::peer().ipv6_prefix(200), "TTTTFT"),
    ] {
        let app = app(with(HttpLimit::new("client", quota("1/s"), move |request| {
            clients.charge(request)
        })));
        let peers = [
            "2001:db8::1",
            "2001:db8::ffff:2",
            "2001:db8:0:1::1",
            "1.1.1.1",
            "::ffff:1.1.1.1",
            "::ffff:1.1.1.2",
        ];
        for (peer, admitted) in peers.into_iter().zip(admitted.chars()) {
            assert_eq!(get(&app, peer, "/").await.starts_with("200"), admitted == 'T', "{peer}");
        }
    }
}

#[tokio::test]
async fn refused_requests_drain_nothing_and_headers_describe_the_limit_that_binds() {
    let app =
        app(with(per_address("2/min")).limit(global("3/h").algorithm(Algorithm::FixedWindow)));
    for (peer, expected) in [
        ("1.1.1.1", "200 - 2 1 30"),
        ("1.1.1.1", "200 - 2 0 60"),
        ("1.1.1.1", "429 30 2 0 60"),
        ("1.1.1.1", "429 30 2 0 60"),
        ("2.2.2.2", "200 - 3 0 3600"),
        ("2.2.2.2", "429 3600 3 0 3600"),
        ("1.1.1.1", "429 3600 3 0 3600"),
    ] {
        assert_eq!(get(&app, peer, "/").await, expected);
    }
}

#[tokio::test]
async fn of_nested_layers_the_tighter_is_described() {
    for (inner, outer) in [("1/s", "9/s"), ("9/s", "1/s")] {
        let app = app(with(global(inner))).layer(with(global(outer)).build().unwrap());
        assert_eq!(
            [get(&app, "::1", "/").await, get(&app, "::1", "/").await],
            ["200 - 1 0 1", "429 1 1 0 1"]
        );
    }
}

#[tokio::test]
async fn the_request_picks_key_plan_cost_or_exemption() {
    let app = app(with(HttpLimit::new("route", quota("10/s burst 20"), |request| {
        match request.uri.path() {
            "/health" => Charge::exempt(),
            "/staff" => Charge::key("staff").quota(Quota::UNLIMITED),
            "/pro" => Charge::key("pro").quota(quota("100_000/s")),
            "/export" => Charge::key("shared").cost(15),
            "/huge" => Charge::key("shared").cost(21),
            "/parts" => Charge::key("a").and("b").cost(20),
            "/joined" => Charge::key("a@b").cost(20),
            "/escaped" => Charge::key("a\\").and("b").cost(20),
            path => Charge::key(path),
        }
    })));
    for (path, expected) in [
        ("/health", "200 - - - -"),
        ("/staff", "200 - - - -"),
        ("/pro", "200 - 100000 99999 1"),
        ("/export", "200 - 20 5 2"),
        ("/export", "429 1 20 5 2"),
        ("/huge", "429 - 20 5 2"),
        ("/parts", "200 - 20 0 2"),
        ("/joined", "200 - 20 0 2"),
        ("/escaped", "200 - 20 0 2"),
        (&"/".repeat(960), "200 - 20 19 1"),
        (&"/".repeat(961), "400 - - - -"),
    ] {
        assert_eq!(get(&app, "1.1.1.1", path).await, expected, "{path}");
    }
}

#[tokio::test]
async fn a_server_without_peer_addresses_is_told_the_fix() {
    let (app, bare) = (app(with(per_address("1/s"))), || Request::new(Body::empty()));
    let response = send(&app, bare()).await;
    assert!(
        response.status() == 500 && response.body().contains("into_make_service_with_connect_info")
    );
    assert_eq!(
        send(&app.layer(MockConnectInfo(SocketAddr::from(([1, 1, 1, 1], 1)))), bare())
            .await
            .status(),
        200
    );
}

#[tokio::test]
async fn headers_can_be_ietf_or_off() {
    for (style, expected, ietf) in [
        (RateLimitHeaders::IetfDraft11, "429 1 - - -", true),
        (RateLimitHeaders::Both, "429 1 1 0 1", true),
        (RateLimitHeaders::None, "429 1 - - -", false),
    ] {
        let app = app(with(global("100/min burst 1")).headers(style));
        let responses =
            [send(&app, request("::1", "/")).await, send(&app, request("::1", "/")).await];
        assert_eq!(summary(&responses[1]), expected);
        for response in responses {
            let fields = ["ratelimit-policy", "ratelimit"]
                .map(|name| response.headers().get(name).map(|value| value.to_str().unwrap()));
            assert_eq!(
                fields,
                [r#""global";q=100;w=60"#, r#""global";r=0;t=1"#]
                    .map(|field| ietf.then_some(field))
            );
        }
    }
}

#[tokio::test]
async fn the_refusal_can_be_customised() {
    let app = app(with(global("0/s")).on_refusal(|decision, response| {
        *response.status_mut() = http::StatusCode::IM_A_TEAPOT;
        if let Decision::Refused { limit, .. } = decision {
            *response.body_mut() = limit.to_string().into();
        }
    }));
    let response = send(&app, request("::1", "/")).await;
    assert_eq!((summary(&response), response.body().as_str()), ("418 - 0 0 0".into(), "global"));
}

#[tokio::test]
async fn a_dry_run_only_reports() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let app = app(with(per_address("1/s")).enforcement(Enforcement::DryRun).on_decision(
        move |request, decision| {
            let kind = match decision {
                Decision::Allowed { limit, remaining, .. } => {
                    format!("{remaining} left on {limit}")
                }
                Decision::Refused { limit, denied, .. } => {
                    format!("{:?} on {limit}", denied.retry_after())
                }
                Decision::Failed { status, .. } => status.to_string(),
                _ => "other".into(),
            };
            log.lock().unwrap().push(format!("{}: {kind}", request.uri));
        },
    ));
    for request in [request("::1", "/a"), request("::1", "/b"), Request::new(Body::empty())] {
        assert_eq!(summary(&send(&app, request).await), "200 - - - -");
    }
    assert_eq!(
        *seen.lock().unwrap(),
        ["/a: 0 left on client", "/b: Some(1s) on client", "/: 500 Internal Server Error"]
    );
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
    let inner = tower::service_fn(async |_| Ok::<_, ()>(Response::new(Body::empty())));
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

#[tokio::test]
async fn the_ietf_policy_keeps_the_rate_of_a_short_period() {
    let app = app(with(global("10/100ms")).headers(RateLimitHeaders::IetfDraft11));
    assert_eq!(
        send(&app, request("::1", "/")).await.headers()["ratelimit-policy"],
        r#""global";q=100;w=1"#
    );
}

#[tokio::test]
async fn the_cap_on_keys_can_be_set() {
    let app = app(with(per_address("1/s").max_keys(1)));
    for peer in ["1.1.1.1", "2.2.2.2", "1.1.1.1"] {
        assert_eq!(get(&app, peer, "/").await, "200 - 1 0 1");
    }
}

#[test]
fn bad_settings_are_named() {
    let error = |builder: LayerBuilder| builder.build().unwrap_err().to_string();
    assert!(error(RateLimitLayer::builder()).contains("no limit"));
    assert!(error(with(global("1/s")).limit(global("1/s"))).contains("two limits"));
    assert!(
        error(with(HttpLimit::new("a\"\r\nb", quota("1/s"), |_| Charge::exempt())))
            .contains("cannot name")
    );
}
