//! From what the limits said to an admission or a response, with the hooks told on the way.
#![allow(clippy::result_large_err, reason = "a box would cost each refusal an allocation")]

use std::sync::Arc;

use bytes::Bytes;
use http::{Response, request::Parts};

use super::{
    admission::{Admission, OpenCharges},
    charge::{Debit, Fault},
    charged::Charged,
    decision::Decision,
    grpc,
    headers::{Binding, Notice, RateLimitHeaders},
    limit::{Limit, count_error, count_fallbacks, quota_of},
    refusal::{Refusal, explain},
    settings::{Enforcement, Settings},
};
use crate::{Granted, StoreError};

pub type Answer = Result<Admission, Response<Bytes>>;

/// Makes the answer to one request.
#[derive(Clone, Copy)]
pub struct Answering<'a> {
    pub limits: &'a Arc<[Limit]>,
    pub settings: &'a Settings,
    pub request: &'a Parts,
}

impl Answering<'_> {
    pub fn admit(self, debits: &[Debit], grants: Vec<Granted>) -> Admission {
        let mut admission = Admission { notice: self.pass(debits, &grants), open: None };
        if self.stays_open(debits) {
            let charged = Charged::new(self.limits, debits, grants);
            let style = self.settings.headers_when_admitted();
            admission.open = Some(Box::new(OpenCharges { charged, style }));
        }
        admission
    }

    /// Whether a charge may need settling, or holds a place.
    #[inline(always)]
    pub fn stays_open(self, debits: &[Debit]) -> bool {
        debits.iter().any(|debit| {
            self.limits[debit.limit].settings.true_cost.is_some()
                || quota_of(self.limits, debit).is_in_flight()
        })
    }

    /// All of `admit` that charges need if they do not stay open.
    #[inline(always)]
    pub fn pass(self, debits: &[Debit], grants: &[Granted]) -> Notice {
        let Self { limits, settings, .. } = self;
        let is_fallback = count_fallbacks(limits, debits, grants);
        let is_silent =
            settings.headers == RateLimitHeaders::None && settings.on_decision.is_none();
        if is_silent { Notice::default() } else { self.announce(debits, grants, is_fallback) }
    }

    /// Tells the hook about the debit that binds, and makes the headers for it.
    #[inline(always)]
    fn announce(self, debits: &[Debit], grants: &[Granted], is_fallback: bool) -> Notice {
        let Self { limits, settings, request } = self;
        let balances = grants.iter().map(Granted::balance);
        let Some(binding) = Binding::tightest(limits, debits, balances) else {
            return self.exempt().notice;
        };
        if let Some(hook) = &settings.on_decision {
            let limit = limits[debits[binding.index].limit].name();
            let remaining = binding.balance.remaining;
            hook(request, &Decision::Allowed { limit, remaining, is_fallback });
        }
        let style = settings.headers_when_admitted();
        if style == RateLimitHeaders::None {
            return Notice::default();
        }
        let mut notice = Notice::new(style, request);
        notice.describe(style, limits, debits, &binding);
        notice
    }

    pub fn exempt(self) -> Admission {
        if let Some(hook) = &self.settings.on_decision {
            hook(self.request, &Decision::Exempt);
        }
        Admission::default()
    }

    pub fn on_error(self, debits: &[Debit], error: &StoreError) -> Answer {
        count_error(self.limits, debits, error);
        let style = self.settings.headers;
        let mut notice = Notice::new(style, self.request);
        let StoreError::Denied(denied) = *error else {
            let refusal = Refusal::of_error(error);
            let decision = Decision::Failed { status: refusal.status, message: &error.to_string() };
            return self.refuse(&decision, refusal, &notice);
        };
        notice.describe(style, self.limits, debits, &Binding::refused(&denied));
        let limit = self.limits[debits[denied.index()].limit].name();
        let decision = Decision::Refused { limit, denied };
        self.refuse(&decision, Refusal::of_denial(&denied), &notice)
    }

    #[cold]
    pub fn on_fault(self, limit: usize, fault: Fault) -> Answer {
        self.limits[limit].count_failure();
        let refusal = Refusal::of_fault(fault);
        let decision = Decision::Failed { status: refusal.status, message: explain(fault) };
        self.refuse(&decision, refusal, &Notice::default())
    }

    fn refuse(self, decision: &Decision<'_>, refusal: Refusal, notice: &Notice) -> Answer {
        if let Some(hook) = &self.settings.on_decision {
            hook(self.request, decision);
        }
        if self.settings.enforcement == Enforcement::DryRun {
            return Ok(Admission::default());
        }
        let (mut response, edit) = match grpc::content_type(self.request) {
            Some(content_type) => (refusal.into_grpc(content_type), None),
            None => (refusal.into_http(), self.settings.on_refusal.as_ref()),
        };
        notice.write(response.headers_mut());
        if let Some(edit) = edit {
            edit(decision, &mut response);
        }
        Err(response)
    }
}
