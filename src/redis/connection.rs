//! Runs the script on whatever connection the store was given.

use std::{pin::Pin, sync::LazyLock};

use redis::{
    AsyncConnectionConfig, Client, Cmd, ErrorKind, RedisResult, Script, ServerErrorKind,
    aio::{ConnectionLike, MultiplexedConnection},
};
use tokio::sync::Mutex;

use super::wire::{Call, SCRIPT};

static SHA: LazyLock<String> = LazyLock::new(|| Script::new(SCRIPT).get_hash().into());

type Reply<'a> = Pin<Box<dyn Future<Output = RedisResult<Vec<u8>>> + Send + 'a>>;

pub trait Connection: Send + Sync {
    fn run<'a>(&'a self, call: &'a Call<'a>) -> Reply<'a>;

    /// Called after a call has failed or timed out.
    fn distrust(&self) {}
}

async fn run_on(mut connection: impl ConnectionLike, call: &Call<'_>) -> RedisResult<Vec<u8>> {
    let command = |name: &str, script: &str| {
        let mut command = Cmd::with_capacity(
            call.keys.len() + 4,
            64 * call.keys.len() + call.argument.len() + 64,
        );
        command.arg(name).arg(script).arg(call.keys.len()).arg(&call.keys).arg(&call.argument);
        command
    };
    match command("EVALSHA", &SHA).query_async(&mut connection).await {
        // Not `SCRIPT LOAD`, which on a cluster needs every node to be up.
        Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
            command("EVAL", SCRIPT).query_async(&mut connection).await
        }
        reply => reply,
    }
}

/// The user's connection, which sees to its own reconnecting.
pub struct Given<C>(pub C);

impl<C: ConnectionLike + Clone + Send + Sync> Connection for Given<C> {
    fn run<'a>(&'a self, call: &'a Call<'a>) -> Reply<'a> {
        Box::pin(run_on(self.0.clone(), call))
    }
}

/// Connects on first use and after any failure. `ConnectionManager` would keep a connection that has
/// gone silent, and would fail the first call after a server is back.
pub struct Lazy {
    client: Client,
    connection: Mutex<Option<MultiplexedConnection>>,
}

impl Lazy {
    pub fn new(client: Client) -> Self {
        Self { client, connection: Mutex::new(None) }
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let mut current = self.connection.lock().await;
        if let Some(connection) = &*current {
            return Ok(connection.clone());
        }
        // The store's deadline covers both.
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        // Boxed, so that the common call does not carry room for a handshake.
        Ok(current
            .insert(
                Box::pin(self.client.get_multiplexed_async_connection_with_config(&config)).await?,
            )
            .clone())
    }
}

impl Connection for Lazy {
    fn run<'a>(&'a self, call: &'a Call<'a>) -> Reply<'a> {
        Box::pin(async move {
            match run_on(self.connect().await?, call).await {
                // Servers close idle connections. Running a call twice can only overcharge.
                Err(error) if error.is_connection_dropped() => {
                    self.distrust();
                    run_on(self.connect().await?, call).await
                }
                reply => reply,
            }
        })
    }

    fn distrust(&self) {
        // If the lock is held, someone is already connecting.
        if let Ok(mut connection) = self.connection.try_lock() {
            *connection = None;
        }
    }
}
