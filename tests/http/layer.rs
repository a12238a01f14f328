use std::{
    future::poll_fn,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use axum::{body::Body, extract::connect_info::MockConnectInfo};
use http::{Request, Response};
use rateweir::*;
use tower::{Layer, Service, ServiceExt};

use crate::{apps::*, summary, support::*};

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
    let inner =
        tower::service_fn(|_| std::future::ready(Ok::<_, ()>(Response::new(Body::empty()))));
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

#[tokio::test]
async fn a_refused_request_keeps_no_permit_of_the_inner_service() {
    let inner =
        tower::service_fn(|_| std::future::ready(Ok::<_, ()>(Response::new(Body::empty()))));
    let layer = with(global("0/s")).build().unwrap();
    let mut refused = layer.layer(tower::limit::ConcurrencyLimit::new(inner, 1));
    let mut other = refused.clone();
    let response = refused.ready().await.unwrap().call(request("::1", "/")).await.unwrap();
    assert_eq!(response.status(), 429);
    assert!(futures_util::poll!(other.ready()).is_ready());
}

#[tokio::test]
async fn windows_lie_on_utc_boundaries_by_default() {
    let left_of_day = || 86_400 - std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() % 86_400;
    let app =
        app(RateLimitLayer::builder().limit(global("5/day").algorithm(Algorithm::FixedWindow)));
    let (before, response) = (left_of_day(), send(&app, request("::1", "/")).await);
    let reset: u64 = header(&response, "x-ratelimit-reset").parse().unwrap();
    assert!([before, left_of_day()].iter().any(|left| left.abs_diff(reset) <= 5), "{reset}");
}

#[tokio::test]
async fn a_new_quota_locks_nobody_out_and_its_headers_agree() {
    let clock = ManualClock::new();
    let limit = HttpLimit::new("plan", quota("1/s"), |request| match request.uri.path() {
        "/spend" => Charge::key("ada").quota(quota("1000/day")).cost(1_000),
        "/old" => Charge::key("ada").quota(quota("1000/day")),
        _ => Charge::key("ada").quota(quota("100/s")),
    });
    let app = app(with(limit).clock(clock.clone()));
    assert_eq!(get(&app, "::1", "/spend").await, "200 - 1000 0 86400");
    assert_eq!(get(&app, "::1", "/new").await, "429 1 100 0 1");
    clock.advance(ms(10));
    assert_eq!(get(&app, "::1", "/new").await, "200 - 100 0 1");
    assert!(get(&app, "::1", "/old").await.starts_with("429"));
}

#[tokio::test]
async fn a_place_in_flight_is_held_until_the_body_ends() {
    use futures_util::StreamExt;

    let layer = with(global("1 in flight")).limit(per_address("9/min")).build().unwrap();
    let chunks = || futures_util::stream::iter(["a", "b"].map(Ok::<_, std::io::Error>));
    let app = axum::Router::new().fallback(async move || Body::from_stream(chunks())).layer(layer);
    let start = async || app.clone().oneshot(request("::1", "/")).await.unwrap();

    let response = start().await;
    assert_eq!(summary(&response), "200 - 9 8 7");
    let mut body = response.into_body().into_data_stream();
    body.next().await.unwrap().unwrap();
    assert_eq!(get(&app, "::1", "/").await, "429 1 1 0 1");
    while body.next().await.is_some() {}
    // This response is dropped unread, which frees its place too.
    assert_eq!(summary(&start().await), "200 - 9 7 14");
    assert_eq!(get(&app, "::1", "/").await, "200 - 9 6 20");
}
