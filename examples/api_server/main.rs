//! An axum server with a limit for each client address or API key, and a global cap.
//!
//! ```sh
//! cargo run --all-features --example api_server -- --listen 127.0.0.1:3000 --quota 5/min
//! cargo run --all-features --example api_server -- --config examples/api_server/limits.toml
//! ```

mod config;

use std::{error::Error, net::SocketAddr, path::PathBuf, process::ExitCode, sync::Arc};

use axum::{Router, routing::get};
use clap::Parser;
use rateweir::{Charge, Decision, HttpLimit, Quota, RateLimitLayer, RedisLimiter, RedisStore};

/// Serves `GET /` behind rate limits.
#[derive(Parser)]
struct Options {
    /// The address to serve on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: String,
    /// The limit for each client address
    #[arg(long, default_value = "10/s")]
    quota: Quota,
    /// A TOML file of API keys, plans, a global cap and trusted proxies; reloaded when it changes
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Shares the limits with other instances through this Redis
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
}

async fn serve(options: Options) -> Result<(), Box<dyn Error>> {
    let store = options.redis.map(RedisStore::open).transpose()?;
    let checked_on = store.clone();
    let check = move |quota| {
        checked_on
            .iter()
            .try_for_each(|store| RedisLimiter::new(store, "check", quota).map(drop))
            .map_err(|error| error.to_string())
    };
    let limits =
        config::Source { path: options.config, anonymous: options.quota, check: Box::new(check) }
            .watch()?;

    // Each request names its quota, so a reload changes the limits and keeps the usage.
    let live = Arc::clone(&limits);
    let per_client = HttpLimit::new("client", options.quota, move |request| {
        let limits = live.read().unwrap();
        match request
            .headers
            .get("x-api-key")
            .and_then(|key| limits.plan_by_key.get_key_value(key.as_bytes()))
        {
            Some((key, &plan)) => Charge::key(key).quota(plan),
            None => limits.clients.charge(request).quota(limits.anonymous),
        }
    });
    let global =
        HttpLimit::new("global", Quota::UNLIMITED, move |_| match limits.read().unwrap().global {
            Some(cap) => Charge::key("all").quota(cap),
            None => Charge::exempt(),
        });

    let mut layer =
        RateLimitLayer::builder().limit(per_client).limit(global).on_decision(|_, decision| {
            if let Decision::Failed { message, .. } = decision {
                eprintln!("no decision: {message}");
            }
        });
    if let Some(store) = store {
        layer = layer.redis(store);
    }
    let app = Router::new().route("/", get(async || "hello\n")).route_layer(layer.build()?);

    let listener = tokio::net::TcpListener::bind(&options.listen)
        .await
        .map_err(|error| format!("cannot listen on {:?}: {error}", options.listen))?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = serve(Options::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
