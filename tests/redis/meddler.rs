//! A connection that sets the time that the script sees, and can send each call twice.

use std::sync::{Arc, OnceLock};

use rateweir::*;
use redis::{
    Arg, Cmd, Pipeline, RedisFuture, Script, ServerErrorKind, Value,
    aio::{ConnectionLike, MultiplexedConnection},
};

use crate::support::{redis_server::Server, secs};

/// The year 2100, so that no key expires during a test.
pub const START: std::time::Duration = std::time::Duration::from_secs(4_102_444_800);

const WITH_TIME_FROM_ARGUMENTS: &str = "local real = redis
local redis = { pcall = real.pcall, call = function(name, ...)
  if name == 'TIME' then return { ARGV[2], ARGV[3] } end
  return real.call(name, ...)
end }
";

#[derive(Clone)]
struct Meddler {
    inner: MultiplexedConnection,
    clock: ManualClock,
    sends: usize,
    script: Arc<OnceLock<Script>>,
}

pub async fn store_on(server: &Server, clock: &ManualClock, sends: usize) -> RedisStore {
    let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
    let inner = redis::Client::open(server.url())
        .unwrap()
        .get_multiplexed_async_connection_with_config(&config)
        .await
        .unwrap();
    RedisStore::new(Meddler { inner, clock: clock.clone(), sends, script: Arc::default() })
        .timeout(secs(20))
}

impl ConnectionLike for Meddler {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async move {
            let words: Vec<_> = command
                .args_iter()
                .filter_map(|word| if let Arg::Simple(word) = word { Some(word) } else { None })
                .collect();
            if words[0] == b"EVAL" {
                self.script.get_or_init(|| {
                    Script::new(
                        &(WITH_TIME_FROM_ARGUMENTS.to_owned() + str::from_utf8(words[1]).unwrap()),
                    )
                });
            }
            let Some(script) = self.script.get() else {
                return Err((
                    redis::ErrorKind::Server(ServerErrorKind::NoScript),
                    "send the source",
                )
                    .into());
            };
            let (argument, keys) = words[3..].split_last().unwrap();
            let micros = self.clock.now_nanos() / 1_000;
            let mut call = script.key(keys);
            call.arg(argument).arg(micros / 1_000_000).arg(micros % 1_000_000);
            for _ in 1..self.sends {
                call.invoke_async::<Value>(&mut self.inner).await?;
            }
            call.invoke_async(&mut self.inner).await
        })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        self.inner.req_packed_commands(pipeline, offset, count)
    }

    fn get_db(&self) -> i64 {
        0
    }
}
