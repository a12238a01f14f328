//! Runs the script on whatever connection the store was given.

use std::{
    io, mem,
    pin::Pin,
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use redis::{
    AsyncConnectionConfig, Client, Cmd, ErrorKind, RedisResult, Script, ServerErrorKind,
    aio::{ConnectionLike, MultiplexedConnection},
};

use super::wire::{Call, SCRIPT};

static SHA: LazyLock<String> = LazyLock::new(|| Script::new(SCRIPT).get_hash().into());

type Reply<'a> = Pin<Box<dyn Future<Output = RedisResult<Vec<u8>>> + Send + 'a>>;

pub trait Connection: Send + Sync {
    fn run<'a>(&'a self, call: &'a Call<'a>) -> Reply<'a>;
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

/// The limit on a handshake, and on a connection's silence. It is apart from the callers' deadline,
/// which may be too short for a handshake and a call together.
const GIVE_UP_AFTER: Duration = Duration::from_secs(3);

/// Connects on first use and after any failure. `ConnectionManager` would keep a connection that has
/// gone silent, and would fail the first call after a server is back.
pub struct Lazy {
    client: Client,
    connection: Arc<tokio::sync::Mutex<Option<MultiplexedConnection>>>,
    health: parking_lot::Mutex<Health>,
}

#[derive(Clone, Copy)]
enum Health {
    Answering,
    UnansweredSince(Instant),
    Failed,
}

impl Lazy {
    pub fn new(client: Client) -> Self {
        Self { client, connection: Arc::default(), health: Health::Answering.into() }
    }

    /// Notes that a call is about to be made, and says whether it needs a new connection.
    fn is_broken(&self) -> bool {
        let mut health = self.health.lock();
        match *health {
            Health::UnansweredSince(asked) if asked.elapsed() < GIVE_UP_AFTER => false,
            _ => !matches!(
                mem::replace(&mut *health, Health::UnansweredSince(Instant::now())),
                Health::Answering
            ),
        }
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let mut current = Arc::clone(&self.connection).lock_owned().await;
        current.take_if(|_| self.is_broken());
        if let Some(connection) = &*current {
            return Ok(connection.clone());
        }
        *self.health.lock() = Health::Answering;
        let client = self.client.clone();
        // A task, so that the handshake goes on after this call has timed out.
        let handshake = tokio::spawn(async move {
            let config = AsyncConnectionConfig::new()
                .set_connection_timeout(Some(GIVE_UP_AFTER))
                .set_response_timeout(None);
            Ok(current
                .insert(client.get_multiplexed_async_connection_with_config(&config).await?)
                .clone())
        });
        handshake.await.map_err(io::Error::from)?
    }

    async fn attempt(&self, call: &Call<'_>) -> RedisResult<Vec<u8>> {
        let reply = run_on(self.connect().await?, call).await;
        *self.health.lock() = if reply.is_ok() { Health::Answering } else { Health::Failed };
        reply
    }
}

impl Connection for Lazy {
    fn run<'a>(&'a self, call: &'a Call<'a>) -> Reply<'a> {
        Box::pin(async move {
            match self.attempt(call).await {
                // Servers close idle connections. Running a call twice can only overcharge.
                Err(error) if error.is_connection_dropped() => self.attempt(call).await,
                reply => reply,
            }
        })
    }
}
