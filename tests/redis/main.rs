//! Redis limiters against real servers, which each test starts and stops.

mod agreement;
mod cluster;
mod distance;
mod failure;
mod meddler;
mod storage;
#[path = "../support/mod.rs"]
mod support;
mod verbs;

use rateweir::*;
use support::{redis_server::Server, *};

/// With a deadline that a busy test machine does not miss.
fn store(server: &Server) -> RedisStore {
    RedisStore::open(server.url()).unwrap().timeout(secs(20))
}

fn limiter(store: &RedisStore, name: &str, text: &str) -> RedisLimiter {
    RedisLimiter::new(store, name, quota(text)).unwrap()
}

fn denied<T: std::fmt::Debug>(outcome: Result<T, RedisLimitError>) -> Denied {
    match outcome {
        Err(RedisLimitError::Denied(denied)) => denied,
        other => panic!("not a refusal: {other:?}"),
    }
}

fn invalid<T: std::fmt::Debug>(outcome: Result<T, RedisLimitError>) -> String {
    match outcome {
        Err(RedisLimitError::Invalid(why)) => why,
        other => panic!("not refused as invalid: {other:?}"),
    }
}
