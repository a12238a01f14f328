//! The IETF fields, gRPC's pushback and CORS.

use axum::body::Body;
use http::{Method, Request, Response};
use rateweir::*;
use tower::{ServiceBuilder, ServiceExt};
use tower_http::cors::{Any, CorsLayer};

use crate::{apps::*, summary, support::*};

fn ietf(builder: LayerBuilder) -> LayerBuilder {
    builder.headers(RateLimitHeaders::IetfDraft11)
}

/// `RateLimit-Policy` and `RateLimit`, each checked to be a structured list.
fn fields<B>(response: &Response<B>) -> [String; 2] {
    ["ratelimit-policy", "ratelimit"].map(|name| {
        let field = header(response, name);
        sfv::Parser::new(&field).parse::<sfv::List>().unwrap();
        field
    })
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
async fn the_ietf_policy_keeps_the_rate_of_a_short_period() {
    let app = app(with(global("10/100ms")).headers(RateLimitHeaders::IetfDraft11));
    assert_eq!(
        send(&app, request("::1", "/")).await.headers()["ratelimit-policy"],
        r#""global";q=100;w=1"#
    );
}

#[tokio::test]
async fn retry_after_is_never_before_the_end_of_the_ietf_window() {
    for (text, count, wait) in [("100/min", 100, "1"), ("6/min", 6, "10"), ("7/7s", 7, "1")] {
        let app = app(ietf(with(global(text))));
        for _ in 1..count {
            send(&app, request("::1", "/")).await;
        }
        let state = format!(r#""global";r=0;t={wait}"#);
        assert_eq!(fields(&send(&app, request("::1", "/")).await)[1], state);
        let refusal = send(&app, request("::1", "/")).await;
        assert_eq!(
            [header(&refusal, "retry-after"), header(&refusal, "ratelimit")],
            [wait, &state]
        );
    }
}

#[tokio::test]
async fn the_ietf_policy_lists_every_quota_that_applies() {
    let (pro, free) = (plan(&["50/s", "20/month", "4 in flight"]), plan(&["3/min"]));
    let plans = HttpLimit::new("plan", quota("1/s"), move |request| match request.uri.path() {
        "/pro" => Charge::key("ada").plan(&pro),
        "/free" => Charge::key("bob").plan(&free),
        _ => Charge::exempt(),
    });
    let app = app(ietf(with(plans).limit(global("900/s"))));
    let global = r#""global";q=900;w=1"#;
    let pro =
        r#""plan/1s";q=50;w=1, "plan/month";q=20, "plan/in-flight";q=4;qu="concurrent-requests""#;
    for (path, policy, state) in [
        ("/pro", format!("{pro}, {global}"), r#""plan/month";r=19;t=2678400"#),
        ("/free", format!(r#""plan";q=3;w=60, {global}"#), r#""plan";r=2;t=20"#),
        ("/", global.into(), r#""global";r=897;t=1"#),
    ] {
        assert_eq!(fields(&send(&app, request("::1", path)).await), [&policy, state]);
    }
}

#[tokio::test]
async fn nested_layers_never_repeat_an_ietf_name() {
    let layer = |text| with(global(text)).headers(RateLimitHeaders::Both).build().unwrap();
    let app = axum::Router::new().fallback(async || "").layer(layer("2/s")).layer(layer("9/min"));
    let response = send(&app, request("::1", "/")).await;
    assert_eq!(summary(&response), "200 - 2 1 1");
    assert_eq!(
        fields(&response),
        [r#""global";q=2;w=1, "global#2";q=9;w=60"#, r#""global";r=1;t=1, "global#2";r=8;t=7"#]
    );
}

#[tokio::test]
async fn grpc_pushback_fits_32_bits() {
    for (text, pushback) in [("1/24d", "2073600000"), ("1/month", "2147483647"), ("0/s", "-1")] {
        let app = app(with(global(text)));
        let call =
            || Request::post("/").header("content-type", "application/grpc").body(Body::empty());
        send(&app, call().unwrap()).await;
        assert_eq!(header(&send(&app, call().unwrap()).await, "grpc-retry-pushback-ms"), pushback);
    }
}

fn from_a_page(method: Method) -> http::request::Builder {
    Request::builder().method(method).header("origin", "https://app.example")
}

fn preflight() -> http::request::Builder {
    from_a_page(Method::OPTIONS).header("access-control-request-method", "PUT")
}

#[tokio::test]
async fn a_browser_can_read_a_refusal_and_its_headers() {
    let own_list = RateLimitHeaders::default().names().chain([http::header::ETAG]);
    let open = CorsLayer::new().allow_origin(Any);
    for cors in [open.clone(), open.expose_headers(own_list.collect::<Vec<_>>())] {
        let service = ServiceBuilder::new()
            .layer(cors)
            .layer(with(global("1/min")).build().unwrap())
            .service_fn(|_| std::future::ready(Ok::<_, ()>(Response::new(Body::empty()))));
        for (request, status) in
            [(preflight(), 200), (from_a_page(Method::GET), 200), (from_a_page(Method::GET), 429)]
        {
            let is_preflight = request.method_ref() == Some(&Method::OPTIONS);
            let response = service.clone().oneshot(request.body(()).unwrap()).await.unwrap();
            assert_eq!(response.status(), status);
            assert_eq!(header(&response, "access-control-allow-origin"), "*");
            let exposed = header(&response, "access-control-expose-headers");
            for name in
                ["retry-after", "x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"]
            {
                assert_eq!(exposed.contains(name), !is_preflight, "{exposed}");
            }
        }
    }
}

#[tokio::test]
async fn only_a_true_preflight_spends_nothing() {
    let status = async |builder, request: http::request::Builder| {
        send(&app(builder), request.body(Body::empty()).unwrap()).await.status()
    };
    assert_eq!(status(with(global("0/s")), preflight()).await, 200);
    assert_eq!(status(with(global("0/s")).count_preflights(), preflight()).await, 429);
    for not_one in [
        from_a_page(Method::OPTIONS),
        preflight().method(Method::GET),
        preflight().header("authorization", "Bearer secret"),
        preflight().header("content-length", "5"),
        preflight().header("content-type", "application/json"),
    ] {
        assert_eq!(status(with(global("0/s")), not_one).await, 429);
    }
}
