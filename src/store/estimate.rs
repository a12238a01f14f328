//! Judging on arrival whether a waiter on remote keys can be served within its timeout.
//!
//! A refusal tells too little for that. It describes one key, and counts only the seniors who were
//! in line when the request was sent. So the waiter looks at each of its keys, and keeps a likeness
//! of each state here, where the queues are.

use futures_util::future::join_all;

use super::{error::StoreError, limit::KeyRef, request::Part};
use crate::{
    answer::{Balance, Denied, Reason, Receipt},
    engine::{Algorithm, LimitState, Mode, Operation, Rules, Take, apply, meter::AnyMeter},
    units::{Nanos, Rate, Time, Tokens},
};

/// A remote key's state, as far as one answer tells it. In doubt it holds less usage than the key
/// does, so that nobody who could be served is turned away.
pub struct Estimate {
    state: LimitState,
    rules: Rules,
}

/// Whether a waiter on these keys has seniors whom a refusal may not have counted.
pub fn needs_estimates(parts: &[Part<'_>]) -> bool {
    parts.iter().any(|(key, _)| {
        let Some(remote) = key.limit.remote() else { return false };
        remote.queues.expects_anyone(key.key)
            || parts.len() > 1 && remote.queues.waiters(key.key) > 0
    })
}

/// One for each part that is remote, has a rate and got an answer.
pub async fn estimate_each(parts: &[Part<'_>]) -> Vec<Option<Estimate>> {
    join_all(parts.iter().map(|&(key, _)| Estimate::ask_for(key))).await
}

impl Estimate {
    async fn ask_for(key: KeyRef<'_>) -> Option<Self> {
        let (rules, sent_at) = (key.rules(), key.limit.link().now());
        key.limit.remote().filter(|_| !rules.quota.period().is_zero())?;
        let peek = Operation::Take(Take::exactly(1).in_mode(Mode::Peek));
        match key.call_unless_open(peek).await {
            Ok(reply) => Self::new(rules, reply.into_result().ok()?.balance(), None, sent_at),
            Err(StoreError::Denied(denied)) if denied.reason() == Reason::Exhausted => {
                Self::new(rules, denied.balance(), denied.retry_after().map(Nanos::from), sent_at)
            }
            Err(_) => None,
        }
    }

    /// From the answer to a peek at one token, which has a `wait` if it was refused.
    fn new(rules: Rules, balance: Balance, wait: Option<Nanos>, now: Time) -> Option<Self> {
        let quota = rules.algorithm.counts(rules.quota);
        // Otherwise the key has a quota of its own, which only the store knows.
        if balance.capacity != quota.burst() {
            return None;
        }
        let rate = Rate { count: Tokens(quota.count()), period: quota.period().into() };
        let peeked = Tokens(wait.is_none().into());
        let used = Tokens(balance.capacity) - Tokens(balance.remaining) - peeked;
        let (tokens, charged_at) = match (rules.algorithm, wait) {
            _ if quota.calendar().is_some() => (used, now),
            (Algorithm::FixedWindow, _) => (used, now),
            (Algorithm::TokenBucket | Algorithm::LeakyBucket { .. }, _) => {
                let until_full = Nanos::from(balance.reset_after) - rate.time_for(peeked);
                let tokens = rate.tokens_in(until_full - Nanos(1)) + Tokens::ONE;
                let age = rate.time_for(tokens) - until_full;
                (if until_full == Nanos::ZERO { Tokens::ZERO } else { tokens }, now - age)
            }
            // No entry of a full log ends before the one that the peek waits for.
            (Algorithm::SlidingLog, Some(wait)) => (used, now - (rate.period - wait)),
            _ => (Tokens::ZERO, now),
        };
        let mut state = LimitState::plain(
            rules.quota,
            AnyMeter::new(rules.algorithm, &rules.quota, charged_at),
        );
        let charge = Operation::Settle { receipt: Receipt::unrefundable(0), actual: tokens.0 };
        apply(&mut state, charged_at.0, &rules, &charge);
        Some(Self { state, rules })
    }

    /// What the store would say to `peek`, if that is a refusal.
    pub fn refusal(&self, peek: Take, now: Time) -> Option<Denied> {
        let reply = apply(&mut self.state.clone(), now.0, &self.rules, &Operation::Take(peek));
        reply.into_result().err()
    }

    pub fn meter(&self) -> &AnyMeter {
        &self.state.meter
    }
}
