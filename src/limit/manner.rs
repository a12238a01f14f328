//! The ways to ask for tokens, and the whole decision in the common case.

use super::Access;
use crate::{
    algorithm::{self, Rule},
    decision::{Denied, Reason, Receipt, Verdict},
    quota::Quota,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    /// Takes what the waiters do not need.
    Try,
    /// Takes nothing while anyone waits, since the caller will queue.
    InTurn,
    Peek,
}

impl Manner {
    /// Decides for a limit with no gate and no change of plan, where the rule alone has a say.
    #[inline(always)]
    pub fn decide<R: Rule>(
        self,
        rule: &R,
        quota: &Quota,
        state: &mut R::State,
        now: u64,
        cost: u64,
        issuer: u64,
    ) -> Verdict {
        rule.advance(quota, state, now);
        let wait = algorithm::wait(rule, quota, quota, state, now, 0, cost);
        if !wait.is_zero() && cost > 0 {
            return Verdict::of(Err(Denied::new(Reason::Exhausted, wait)));
        }
        let mut granted =
            algorithm::report(rule, quota, state, now, cost, Receipt { issuer, cost: 0, stamp: 0 });
        if self.charges(cost) {
            granted.receipt = Receipt { issuer, cost, stamp: rule.charge(quota, state, now, cost) };
        }
        Verdict::of(Ok(granted))
    }

    #[inline]
    pub fn charges(self, cost: u64) -> bool {
        self != Self::Peek && cost > 0
    }

    #[inline]
    pub fn access(self, cost: u64) -> Access {
        if self.charges(cost) { Access::Create } else { Access::Existing }
    }
}
