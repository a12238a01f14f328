//! Asking a request's limits: at once if that is possible, and otherwise in a future.

use std::{array, slice, sync::Arc, time::Duration};

use http::request::Parts;
use tokio::time::Instant;

use super::{
    answer::{Answer, Answering},
    carry_over::{any_may_have_moved, carry_over},
    charge::{Charge, Debit, Debits},
    cors,
    grants::Grants,
    headers::Notice,
    held::{HeldRequests, hopeless},
    http_limit::ChargeSource,
    limit::{Limit, joint_of, key_of},
    settings::Settings,
};
use crate::{Denied, Granted, SharedJoint, StoreError};

pub struct Checker {
    pub limits: Arc<[Limit]>,
    settings: Settings,
    held: HeldRequests,
}

pub enum Check {
    /// The usual answer, which leaves only headers to write.
    Passed(Notice),
    Answered(Answer),
    /// It needs a store's reply, a lookup, a delay or usage from an earlier plan. Nothing has been charged.
    Later(Box<Unfinished>),
}

pub struct Unfinished {
    /// On the limits before `next_limit`.
    debits: Debits,
    /// The first limit that has a lookup, if any has.
    next_limit: usize,
    /// The refusal that these debits have had already.
    denied: Option<Denied>,
}

impl Checker {
    pub fn new(limits: Vec<Limit>, settings: Settings) -> Self {
        Self { limits: limits.into(), held: HeldRequests::new(settings.max_held), settings }
    }

    /// Answers without a future if it can.
    #[inline(always)]
    pub fn check_now(&self, request: &Parts) -> Check {
        if cors::is_preflight(request) && !self.settings.counts_preflights {
            return Check::Answered(Ok(self.answer(request).exempt()));
        }
        let ChargeSource::Request(first) = &self.limits[0].settings.source else {
            return later(&[], 0, None);
        };
        let charge = first(request);
        // The usual case, kept clear of the cost of filling a list.
        match charge.only_debit().filter(|_| self.limits.len() == 1) {
            Some(debit) if !self.limits[0].plans.may_have_moved(slice::from_ref(debit)) => {
                self.take_one_now(request, debit)
            }
            _ => self.check_several_now(request, charge),
        }
    }

    fn check_several_now(&self, request: &Parts, first: Charge) -> Check {
        let mut debits = Debits::new();
        let mut may_be_watched = self.limits[0].plans.may_be_watched(first.names_quota());
        if let Err(fault) = first.add_to(&mut debits, 0) {
            return Check::Answered(self.answer(request).on_fault(0, fault));
        }
        for (index, limit) in self.limits.iter().enumerate().skip(1) {
            let ChargeSource::Request(charge) = &limit.settings.source else {
                return later(&debits, index, None);
            };
            let charge = charge(request);
            may_be_watched |= limit.plans.may_be_watched(charge.names_quota());
            if let Err(fault) = charge.add_to(&mut debits, index) {
                return Check::Answered(self.answer(request).on_fault(index, fault));
            }
        }
        if may_be_watched && any_may_have_moved(&self.limits, &debits) {
            return later(&debits, self.limits.len(), None);
        }
        // A joint of a fixed size allocates nothing.
        match debits.len() {
            0 => Check::Answered(Ok(self.answer(request).exempt())),
            1 => self.take_one_now(request, &debits[0]),
            2 => self.take_now::<2>(request, &debits),
            3 => self.take_now::<3>(request, &debits),
            4 => self.take_now::<4>(request, &debits),
            _ => self.conclude(
                request,
                &debits,
                &mut joint_of(&self.limits, &debits).try_acquire_now(),
            ),
        }
    }

    #[inline(always)]
    fn take_one_now(&self, request: &Parts, debit: &Debit) -> Check {
        let outcome = &mut key_of(&self.limits, debit).try_acquire_now(debit.cost);
        self.conclude(request, slice::from_ref(debit), outcome)
    }

    #[inline(never)]
    fn take_now<const N: usize>(&self, request: &Parts, debits: &[Debit]) -> Check {
        let part = |index: usize| (key_of(&self.limits, &debits[index]), debits[index].cost);
        self.conclude(
            request,
            debits,
            &mut SharedJoint::<N>::new(array::from_fn(part)).try_acquire_now(),
        )
    }

    #[inline(always)]
    fn conclude(
        &self,
        request: &Parts,
        debits: &[Debit],
        outcome: &mut Option<Result<impl Grants, StoreError>>,
    ) -> Check {
        let answer = self.answer(request);
        match outcome {
            // The usual grants are read where they lie, as they are large.
            Some(Ok(grants)) if !answer.stays_open(debits) => {
                Check::Passed(answer.pass(debits, grants.as_slice()))
            }
            _ => match outcome.take() {
                Some(Ok(grants)) => Check::Answered(Ok(answer.admit(debits, grants.into_vec()))),
                Some(Err(error)) => self.refuse_or_hold(request, debits, error),
                None => later(debits, self.limits.len(), None),
            },
        }
    }

    fn refuse_or_hold(&self, request: &Parts, debits: &[Debit], error: StoreError) -> Check {
        let error = match (error, self.settings.longest_delay()) {
            (StoreError::Denied(denied), Some(longest)) => match hopeless(denied, longest) {
                Some(denied) => denied.into(),
                None => return later(debits, self.limits.len(), Some(denied)),
            },
            (error, _) => error,
        };
        Check::Answered(self.answer(request).on_error(debits, &error))
    }

    /// Takes the debits so far. Only then does it run the lookups, and take the remaining debits.
    pub async fn check_later(&self, request: &Parts, unfinished: Box<Unfinished>) -> Answer {
        let Unfinished { mut debits, next_limit, denied } = *unfinished;
        let mut delay_left = self.settings.longest_delay();
        let mut grants = match self.take(&debits, denied, &mut delay_left).await {
            Ok(grants) => grants,
            Err(error) => return self.answer(request).on_error(&debits, &error),
        };
        let taken = debits.len();
        for (index, limit) in self.limits.iter().enumerate().skip(next_limit) {
            let charge = match &limit.settings.source {
                ChargeSource::Request(charge) => charge(request),
                ChargeSource::Lookup(charge) => charge(request).await,
            };
            if let Err(fault) = charge.add_to(&mut debits, index) {
                return self.answer(request).on_fault(index, fault);
            }
        }
        match self.take(&debits[taken..], None, &mut delay_left).await {
            Ok(more) => grants.extend(more),
            Err(StoreError::Denied(denied)) => {
                return self
                    .answer(request)
                    .on_error(&debits, &denied.at(taken + denied.index()).into());
            }
            Err(error) => return self.answer(request).on_error(&debits[taken..], &error),
        }
        Ok(self.answer(request).admit(&debits, grants))
    }

    /// Tries before it waits, so that only a request that must wait counts as held.
    async fn take(
        &self,
        debits: &[Debit],
        denied: Option<Denied>,
        delay_left: &mut Option<Duration>,
    ) -> Result<Vec<Granted>, StoreError> {
        if debits.is_empty() {
            return Ok(Vec::new());
        }
        carry_over(&self.limits, debits).await;
        let joint = joint_of(&self.limits, debits);
        let outcome = match denied {
            Some(denied) => Err(denied.into()),
            None => joint.try_acquire().await,
        };
        let (&Err(StoreError::Denied(denied)), Some(left)) = (&outcome, delay_left) else {
            return outcome;
        };
        let start = Instant::now();
        // Boxed, so that the future of a request that only goes to the store stays small.
        let outcome = Box::pin(self.held.wait(&joint, denied, *left)).await;
        *left = left.saturating_sub(start.elapsed());
        outcome
    }

    #[inline(always)]
    fn answer<'a>(&'a self, request: &'a Parts) -> Answering<'a> {
        Answering { limits: &self.limits, settings: &self.settings, request }
    }
}

fn later(debits: &[Debit], next_limit: usize, denied: Option<Denied>) -> Check {
    Check::Later(Box::new(Unfinished { debits: debits.into(), next_limit, denied }))
}
