//! The queue in which a key's callers wait, in the form that the core's waiter takes.

use std::sync::OnceLock;

use super::{
    estimate::Estimate,
    limit::{Home, KeyRef},
    memory::MemoryKey,
    remote::Remote,
};
use crate::{
    answer::Denied,
    clock::Clock,
    engine::{Algorithm, Operation, Take, Turn},
    local::{Entry, HasQueue, Position},
    rate_limiter::RateLimiter,
};

pub enum KeyQueue<'a> {
    Memory(MemoryKey<'a>),
    Remote(RemoteQueue<'a>),
}

pub struct RemoteQueue<'a> {
    key: KeyRef<'a>,
    remote: &'a Remote,
    estimate: OnceLock<Box<Estimate>>,
}

impl<'a> KeyQueue<'a> {
    pub fn of(key: KeyRef<'a>) -> Self {
        match &key.limit.home {
            Home::Memory(memory) => Self::Memory(key.in_memory(memory)),
            Home::Remote(remote) => {
                Self::Remote(RemoteQueue { key, remote, estimate: OnceLock::new() })
            }
        }
    }

    /// Has forecasts for this waiter go by `estimate`.
    pub fn go_by(&self, estimate: Estimate) {
        if let Self::Remote(queue) = self {
            _ = queue.estimate.set(Box::new(estimate));
        }
    }

    /// The refusal that `peek` would get behind those who wait now, as far as is known here.
    pub fn refusal(&self, peek: Take) -> Option<Denied> {
        match self {
            Self::Memory(key) => key.apply(Operation::Take(peek)).into_result().err(),
            Self::Remote(queue) => {
                queue.estimate.get()?.refusal(peek, queue.key.limit.link().now())
            }
        }
    }

    pub fn as_dyn(&self) -> &dyn HasQueue {
        match self {
            Self::Memory(queue) => queue,
            Self::Remote(queue) => queue,
        }
    }
}

/// A refusal counts the waiters, so each that comes or goes makes those remembered wrong.
impl HasQueue for RemoteQueue<'_> {
    fn id(&self) -> u64 {
        self.key.issuer()
    }

    fn clock(&self) -> &dyn Clock {
        self.key.limit.link().clock()
    }

    fn enter(&self, entry: &Entry<'_>) -> Option<Position> {
        let Self { key, remote, estimate } = self;
        let (rules, now) = (key.rules(), key.limit.link().now());
        let most = key.limit.settings.max_waiters.unwrap_or(usize::MAX);
        let meter = estimate.get().map(|estimate| estimate.meter());
        let position = remote.queues.enter(key.key, entry, &rules, meter, most, now)?;
        remote.cache.forget_refusals(key.hash());
        let catches_up = matches!(rules.algorithm, Algorithm::LeakyBucket { .. });
        Some(Position { catches_up, ..position })
    }

    fn leave(&self, turn: Turn) {
        self.remote.queues.leave(self.key.key, turn);
        self.remote.cache.forget_refusals(self.key.hash());
    }
}
