//! All that is stored for one limit.

use super::queue::{Queue, Wake, Wakeups};
use crate::{algorithm::Rule, quota::Quota};

pub struct Ledger<R: Rule> {
    /// The quota that `state` is kept, and refills, under.
    pub quota: Quota,
    pub state: R::State,
    /// `None` nearly always, and then the algorithm alone decides.
    pub gate: Option<Box<Gate>>,
}

/// What can stand between a caller and the algorithm.
#[derive(Debug, Default)]
pub struct Gate {
    pub paused_until: u64,
    pub queue: Queue,
    /// A quota that was set on this key alone.
    pub own_quota: Option<Quota>,
}

impl Gate {
    /// Whether it holds something that waiting would not make obsolete.
    pub fn is_held(&self) -> bool {
        self.queue.len() > 0 || self.own_quota.is_some()
    }
}

impl<R: Rule> Ledger<R> {
    pub fn new(quota: Quota) -> Self {
        Self { quota, state: R::State::default(), gate: None }
    }

    #[inline]
    pub fn advance(&mut self, rule: &R, now: u64) {
        if !self.quota.is_unlimited() {
            rule.advance(&self.quota, &mut self.state, now);
        }
    }

    pub fn requote(&mut self, rule: &R, quota: Quota, now: u64) {
        requote(rule, &self.quota, &quota, &mut self.state, now);
        self.quota = quota;
    }

    pub fn wake(&self, whom: Wake, wakeups: &mut Wakeups) {
        if let Some(gate) = &self.gate {
            gate.queue.wake(whom, wakeups);
        }
    }

    /// Drops a gate that no longer holds anyone back.
    #[inline]
    pub fn tidy(&mut self, now: u64) {
        self.gate.take_if(|gate| !gate.is_held() && gate.paused_until <= now);
    }

    /// Whether a new ledger would give the same answers.
    pub fn is_fresh(&mut self, rule: &R, now: u64) -> bool {
        self.tidy(now);
        self.gate.is_none() && is_idle(rule, &self.quota, &mut self.state, now)
    }
}

pub fn is_idle<R: Rule>(rule: &R, quota: &Quota, state: &mut R::State, now: u64) -> bool {
    quota.is_unlimited() || {
        rule.advance(quota, state, now);
        rule.until_idle(quota, state, now, 0).is_zero()
    }
}

/// A change of quota, with or without limit on either side.
pub fn requote<R: Rule>(rule: &R, old: &Quota, new: &Quota, state: &mut R::State, now: u64) {
    if new.is_unlimited() {
        *state = R::State::default();
        return;
    }
    if !old.is_unlimited() && old != new {
        rule.advance(old, state, now);
        rule.requote(old, new, state, now);
    }
    rule.advance(new, state, now);
}
