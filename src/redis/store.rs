//! A connection to Redis, and the settings that limiters take from it.

use std::{any::Any, fmt, sync::Arc, time::Duration};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use redis::{Client, aio::ConnectionLike, cluster_async::ClusterConnection};

use super::{
    batcher::Batcher,
    connection::{Connection, Given, Lazy},
    error::{RedisLimitError, invalid},
    line::Lines,
};

/// Part of every key. A change to what is stored needs a new one, and a migration from the old.
const FORMAT: &str = "v1";
const DEFAULT_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

/// Bytes that are escaped in a name or a group, so that neither can pose as punctuation.
const IN_NAME: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/').remove(b'@');
/// A prefix comes first and a user's key last, so they may keep their colons.
const IN_KEY: &AsciiSet = &IN_NAME.remove(b':');

/// What a [`RedisLimiter`](crate::RedisLimiter) does when Redis is unavailable.
///
/// A decision made this way says so: see [`Granted::is_fallback`](crate::Granted::is_fallback) and
/// [`Denied::is_fallback`](crate::Denied::is_fallback).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnOutage {
    /// Returns [`RedisLimitError::Unavailable`].
    #[default]
    Error,
    /// Lets every request through.
    Allow,
    /// Refuses every request, with [`Reason::Unavailable`](crate::Reason::Unavailable).
    Refuse,
    /// Decides in memory, under this node's share of the quota.
    Local {
        /// How many nodes share the limit.
        nodes: u64,
    },
}

/// A connection to Redis 6.2 or later, with the settings for limiters that are built on it.
///
/// Clones share the connection and batch their calls together, and each has its own settings.
///
/// ```
/// use rateweir::{OnOutage, RedisStore};
/// use std::time::Duration;
///
/// let store = RedisStore::open("redis://127.0.0.1/")?
///     .prefix("shop")
///     .timeout(Duration::from_millis(100))
///     .on_outage(OnOutage::Local { nodes: 8 });
/// # Ok::<(), rateweir::RedisLimitError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct RedisStore {
    pub(super) batcher: Arc<Batcher>,
    pub(super) lines: Arc<Lines>,
    pub(super) timeout: Duration,
    pub(super) on_outage: OnOutage,
    prefix: String,
    group: Option<String>,
}

impl RedisStore {
    /// A store on one server. It connects on first use and after any failure, so the server need not
    /// be up yet.
    ///
    /// # Errors
    ///
    /// If the URL cannot be read.
    pub fn open(url: impl AsRef<str>) -> Result<Self, RedisLimitError> {
        match Client::open(url.as_ref()) {
            Ok(client) => Ok(Self::on(Box::new(Lazy::new(client)), false)),
            Err(error) => invalid(format!(
                "the Redis URL cannot be used ({error}); write it like `redis://127.0.0.1:6379`"
            )),
        }
    }

    /// A store on your own connection from the `redis` crate, such as a `ConnectionManager` or a
    /// `ClusterConnection`. Reconnecting is then the connection's business.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> redis::RedisResult<()> {
    /// let cluster = redis::cluster::ClusterClient::new(["redis://127.0.0.1:7000"])?;
    /// let store = rateweir::RedisStore::new(cluster.get_pending_async_connection_with_config(Default::default()));
    /// # Ok(()) }
    /// ```
    pub fn new(connection: impl ConnectionLike + Clone + Send + Sync + 'static) -> Self {
        let is_cluster = (&connection as &dyn Any).is::<ClusterConnection>();
        Self::on(Box::new(Given(connection)), is_cluster)
    }

    fn on(connection: Box<dyn Connection>, is_cluster: bool) -> Self {
        Self {
            batcher: Arc::new(Batcher::new(connection, is_cluster)),
            lines: Arc::default(),
            timeout: DEFAULT_TIMEOUT,
            on_outage: OnOutage::default(),
            prefix: "rateweir".into(),
            group: None,
        }
    }

    /// What every key starts with. The default is `rateweir`.
    pub fn prefix(mut self, prefix: &str) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// Puts all keys in one slot of a cluster, so that limiters with the same group can be joined.
    /// By default keys spread over the slots. A single server needs no group.
    pub fn group(mut self, group: &str) -> Self {
        self.group = Some(group.into());
        self
    }

    /// The deadline of each call, connecting included. The default is 500 ms, and the most an hour.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(MAX_TIMEOUT);
        self
    }

    /// What to do when Redis is unavailable. The default is to return an error.
    pub fn on_outage(mut self, policy: OnOutage) -> Self {
        self.on_outage = policy;
        self
    }

    /// Whether any two keys can be joined.
    #[cfg(feature = "tower")]
    pub(crate) fn can_join(&self) -> bool {
        self.group.is_some() || self.batcher.slot(b"").is_none()
    }

    pub(super) fn namespace(&self, algorithm: &str, name: &str) -> Namespace {
        let (prefix, name) = (
            percent_encode(self.prefix.as_bytes(), IN_KEY),
            percent_encode(name.as_bytes(), IN_NAME),
        );
        // A cluster hashes what stands between the first braces, unless that is empty.
        match self.group.as_ref().map(|group| percent_encode(group.as_bytes(), IN_NAME)) {
            Some(group) => Namespace {
                before: format!("{prefix}:{FORMAT}:{algorithm}:{{#{group}}}:{name}:"),
                after: "",
            },
            None => {
                Namespace { before: format!("{prefix}:{FORMAT}:{algorithm}:{{{name}:"), after: "}" }
            }
        }
    }
}

// The connection is left out, as it may hold a password.
impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore")
            .field("prefix", &self.prefix)
            .field("group", &self.group)
            .finish_non_exhaustive()
    }
}

/// What surrounds a user's key to make one limiter's Redis key.
#[derive(Debug)]
pub(super) struct Namespace {
    before: String,
    after: &'static str,
}

impl Namespace {
    pub(super) fn key(&self, user_key: &[u8]) -> Vec<u8> {
        let mut key = Vec::with_capacity(self.before.len() + user_key.len() + 1);
        key.extend(self.before.as_bytes());
        percent_encode(user_key, IN_KEY).for_each(|piece| key.extend(piece.as_bytes()));
        key.extend(self.after.as_bytes());
        key
    }
}
