//! A request for tokens on one or more keys.

use std::sync::Arc;

use super::{
    error::{StoreError, invalid},
    limit::KeyRef,
};
use crate::{
    answer::Granted,
    engine::{Mode, Take},
    local::queue::Caller,
};

/// Keeps one call on a store short.
const MAX_JOINED: usize = 64;

/// A key, and what the request costs there.
pub type Part<'a> = (KeyRef<'a>, u64);

#[derive(Clone, Copy)]
pub struct Request<'r, 'a> {
    pub parts: &'r [Part<'a>],
    /// Makes each part's request from its index and its cost.
    pub take: &'r (dyn Fn(usize, u64) -> Take + Sync),
}

/// The request of `try_acquire`.
pub fn charge(_: usize, cost: u64) -> Take {
    Take::exactly(cost)
}

/// The request of `peek`.
pub fn peek(_: usize, cost: u64) -> Take {
    Take::exactly(cost).in_mode(Mode::Peek)
}

impl Request<'_, '_> {
    #[inline]
    pub fn check(&self) -> Result<(), StoreError> {
        if self.parts.len() > MAX_JOINED {
            return invalid(format!("at most {MAX_JOINED} limits can be joined on a store"));
        }
        self.parts.iter().try_for_each(|(key, _)| key.check())?;
        let limits = self.parts.iter().map(|(key, _)| key.limit);
        let mut links = limits.filter(|limit| limit.remote().is_some()).map(|limit| limit.link());
        match links.next() {
            Some(first) if links.any(|link| !Arc::ptr_eq(link, first)) => invalid(
                "limits outside the process can be joined only if they are built from the same \
                 `RedisStore` or `SharedStore`, or clones of it",
            ),
            _ => Ok(()),
        }
    }

    /// The request for `cost` on the key at `index`, with what its limiter adds.
    #[inline]
    pub fn take_at(&self, index: usize, cost: u64) -> Take {
        let (key, _) = &self.parts[index];
        let mut take = (self.take)(index, cost);
        take.lockout = key.limit.settings.lockout;
        if let Some(remote) = key.limit.remote() {
            take.ahead = key.ahead_of(remote, Caller::of(&take));
        }
        take
    }

    pub fn is_peek(&self) -> bool {
        (self.take)(0, 1).mode == Mode::Peek
    }

    /// Whether it charges its exact cost, as a lease can.
    pub fn is_plain_charge(&self) -> bool {
        let take = (self.take)(0, 2);
        take.mode == Mode::Charge && take.least == take.most
    }
}

/// Adds the outcome of a request to the stats of its limits.
#[inline]
pub fn count(parts: &[Part<'_>], outcome: Result<&[Granted], &StoreError>) {
    for (index, (key, _)) in parts.iter().enumerate() {
        match outcome {
            Ok(grants) => key.limit.counters.count(Ok(&grants[index])),
            Err(StoreError::Denied(denied)) if denied.index() != index => {}
            Err(error) => key.limit.counters.count(Err(error)),
        }
    }
}
