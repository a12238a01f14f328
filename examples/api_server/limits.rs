//! Who owes what. It is the same in memory and on Redis.

use std::time::Duration;

use axum::http::{StatusCode, request::Parts};
use percent_encoding::percent_decode_str;
use rateweir::{
    Charge, Decision, HttpLimit, LayerError, Lockout, Quota, RateLimitLayer, SharedStore,
};

use crate::config::{LOGIN_ALGORITHM, Limits, Live};

/// The limit on customers, and on clients without a known API key.
pub const CLIENT: &str = "client";
const LONGEST_LOCKOUT: Duration = Duration::from_secs(86_400);

pub fn layer(live: &Live, store: SharedStore) -> Result<RateLimitLayer, LayerError> {
    // Each charge names its quota, so a reload changes the limits and keeps the usage.
    let limit = |name, charge: fn(&Limits, &Parts) -> Option<Charge>| {
        let live = live.clone();
        HttpLimit::new(name, Quota::UNLIMITED, move |request| {
            charge(&live.read().unwrap(), request).unwrap_or_else(Charge::exempt)
        })
    };
    let logins = limit("login", login)
        .algorithm(LOGIN_ALGORITHM)
        .count_if(|status| status == StatusCode::UNAUTHORIZED)
        .lockout(Lockout::new(live.read().unwrap().login.period(), LONGEST_LOCKOUT));
    let global = limit("global", |limits, _| Some(Charge::key("all").quota(limits.global?)));
    let builder =
        RateLimitLayer::builder().limit(limit(CLIENT, client)).limit(logins).limit(global);
    builder.store(store).on_decision(log_failure).build()
}

/// Only a known key gets a bucket of its own. Otherwise each made-up key would be a fresh one.
pub fn customer(limits: &Limits, api_key: &[u8]) -> Option<Charge> {
    Some(Charge::key(api_key).plan(limits.plan_by_key.get(api_key)?))
}

/// Logins count too, or else one client could try a password on every account.
fn client(limits: &Limits, request: &Parts) -> Option<Charge> {
    let known = request.headers.get("x-api-key").and_then(|key| customer(limits, key.as_bytes()));
    let anonymous = || limits.clients.charge(request).quota(limits.anonymous);
    Some(known.unwrap_or_else(anonymous))
}

fn login(limits: &Limits, request: &Parts) -> Option<Charge> {
    Some(Charge::key(account(request)?).quota(limits.login))
}

/// Decoded, or else `/login/%61da` would earn fresh guesses at `ada`.
fn account(request: &Parts) -> Option<Vec<u8>> {
    Some(percent_decode_str(request.uri.path().strip_prefix("/login/")?).collect())
}

fn log_failure(_: &Parts, decision: &Decision<'_>) {
    if let Decision::Failed { message, .. } = decision {
        eprintln!("no decision: {message}");
    }
}
