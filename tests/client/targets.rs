//! How much of an API's budget a client uses, and how often it is refused.

use std::time::Duration;

use http::Request;
use tokio::time::Instant;
use tower::{BoxError, service_fn};

use crate::{
    load::{Clients, Load, limiter_for},
    mock::{Api, Headers, Headers::*, Kind::*, MOST_IN_FLIGHT, Mock, Tally},
    paused_store,
    support::*,
};

/// Ten seconds of paused time, or five periods if that is longer.
async fn run(api: Api, clients: Clients) -> (Tally, Option<Duration>) {
    let (mock, store) = (Mock::new(api), paused_store());
    let limiters = (0..clients.processes()).map(|_| limiter_for(&api, &store)).collect();
    let until = Instant::now() + secs(10).max(api.period * 5) - ms(1);
    let load = Load { limiters, url: "http://api.test/".into(), clients, until };
    let server = mock.clone();
    let client = service_fn(move |request: Request<String>| {
        let server = server.clone();
        async move { Ok::<_, BoxError>(server.answer(request.headers()).await) }
    });
    let median = load.run(client).await;
    (mock.tally(), median)
}

async fn assert_within(api: Api, clients: Clients, least_used: f64, most_refused: f64) {
    let (tally, median) = run(api, clients).await;
    println!("{api:?}, {clients:?}: {tally:?}, median {median:?}");
    assert!(tally.used >= least_used);
    assert!(tally.refused_share() < most_refused);
    assert!(tally.most_in_flight <= MOST_IN_FLIGHT);
    assert_eq!(median.is_some(), clients == Clients::ThreeAndInteractive);
    assert!(median.unwrap_or_default() <= api.call_time * 2);
}

async fn assert_targets(api: Api, each: &[Clients]) {
    for &clients in each {
        assert_within(api, clients, 0.95, 0.01).await;
    }
}

fn small(api: Api) -> Api {
    Api { requests: api.requests / 5, call_time: ms(100), ..api }
}

#[tokio::test(start_paused = true)]
async fn buckets_that_report_their_counts() {
    let openai = Api::new(Bucket, OpenAi, 1);
    assert_targets(openai, &Clients::EACH).await;
    assert_targets(Api::new(Bucket, Anthropic, 1).short_of_tokens(), &Clients::EACH).await;
    assert_targets(small(openai), &Clients::EACH).await;
    assert_targets(Api { requests: 60, ..Api::new(Bucket, OpenAi, 60) }, &[Clients::Three]).await;
}

#[tokio::test(start_paused = true)]
async fn urgent_calls_that_exceed_the_budget_wait_and_are_not_refused() {
    let api = Api { requests: 60, ..Api::new(Bucket, OpenAi, 60) };
    let (tally, _) = run(api, Clients::ThreeAndInteractive).await;
    println!("{tally:?}");
    assert!(tally.used >= 0.95 && tally.refused_share() < 0.01);
}

#[tokio::test(start_paused = true)]
async fn windows_that_report_their_counts() {
    assert_targets(Api::new(Window, GitHub, 1), &Clients::EACH).await;
    assert_targets(Api::new(Window, GitHub, 2), &[Clients::ThreeAndInteractive]).await;
    assert_targets(small(Api::new(Window, Ietf, 2)), &Clients::EACH).await;
}

#[tokio::test(start_paused = true)]
async fn budgets_that_refill_otherwise_than_their_headers_suggest() {
    assert_targets(Api::new(Bucket, GitHub, 1), &[Clients::ThreeAndInteractive]).await;
    assert_targets(Api::new(Window, OpenAi, 1), &[Clients::ThreeAndInteractive]).await;
    assert_targets(Api::new(Window, Anthropic, 1), &[Clients::One]).await;
    assert_within(Api::new(Window, Anthropic, 1).short_of_tokens(), Clients::Three, 0.9, 0.01)
        .await;
}

#[tokio::test(start_paused = true)]
async fn buckets_that_give_no_counts() {
    for headers in [RetryAfterOnly, Headers::None] {
        assert_targets(Api::new(Bucket, headers, 1), &[Clients::ThreeAndInteractive]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_is_alone_loses_nothing() {
    for (kind, headers) in [(Bucket, OpenAi), (Window, GitHub)] {
        let api = Api { has_outsider: false, ..Api::new(kind, headers, 1) };
        assert_within(api, Clients::One, 0.99, 0.001).await;
    }
}

/// These miss the targets, as the manual says. The bounds keep them from getting worse.
#[tokio::test(start_paused = true)]
async fn windows_that_give_no_counts() {
    assert_within(Api::new(Window, RetryAfterOnly, 1), Clients::Three, 0.6, 0.03).await;
    let longer = Api { requests: 100, ..Api::new(Window, RetryAfterOnly, 10) };
    assert_within(longer, Clients::Three, 0.95, 0.03).await;
    assert_within(Api::new(Window, Headers::None, 1), Clients::Three, 0.85, 0.03).await;
}
