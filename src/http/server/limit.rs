//! One limit of a layer that has been built, on its store.

use std::sync::atomic::Ordering::Relaxed;

use portable_atomic::AtomicU64;

use super::{
    charge::{Debit, Role},
    http_limit::HttpLimit,
    plan_watch::PlanWatch,
};
use crate::{
    Granted, Quota, SharedJointList, SharedKey, SharedLimiter, SharedStore, StoreError,
    store::Stats,
};

pub struct Limit {
    pub settings: HttpLimit,
    /// Takes the main debit of each charge, so its counters count each request once.
    pub limiter: SharedLimiter,
    /// Takes the other debits. It has the same name, and so the same table of keys.
    plan_limiter: SharedLimiter,
    pub plans: PlanWatch,
    // The layer counts these itself, since a limiter's refusal may end in a delay.
    refused: AtomicU64,
    failed: AtomicU64,
    fallback: AtomicU64,
}

impl Limit {
    pub fn new(settings: HttpLimit, store: &SharedStore) -> Result<Self, StoreError> {
        let mut builder = SharedLimiter::builder(store, &settings.name, settings.quota)
            .algorithm(settings.algorithm)
            .key_format("http");
        if let Some(most) = settings.max_keys {
            builder = builder.max_keys(most);
        }
        if let Some(lockout) = settings.lockout {
            builder = builder.lockout(lockout);
        }
        Ok(Self {
            settings,
            limiter: builder.clone().build()?,
            plan_limiter: builder.build()?,
            plans: PlanWatch::new(),
            refused: AtomicU64::new(0),
            failed: AtomicU64::new(0),
            fallback: AtomicU64::new(0),
        })
    }

    #[inline]
    pub fn name(&self) -> &str {
        &self.settings.name
    }

    fn count_refusal(&self) {
        self.refused.fetch_add(1, Relaxed);
    }

    pub fn count_failure(&self) {
        self.failed.fetch_add(1, Relaxed);
    }

    fn count_fallback(&self) {
        self.fallback.fetch_add(1, Relaxed);
    }

    pub fn stats(&self) -> Stats {
        let mut stats = self.limiter.stats();
        stats.refused = self.refused.load(Relaxed);
        stats.failed = self.failed.load(Relaxed);
        stats.fallback = self.fallback.load(Relaxed);
        stats
    }
}

#[inline(always)]
pub fn key_of<'a>(limits: &'a [Limit], debit: &'a Debit) -> SharedKey<'a> {
    let limit = &limits[debit.limit];
    let limiter = if debit.role == Role::Main { &limit.limiter } else { &limit.plan_limiter };
    let key = limiter.key(&debit.key);
    match debit.quota {
        Some(quota) => key.with_quota(quota),
        None => key,
    }
}

#[inline]
pub fn quota_of<'a>(limits: &'a [Limit], debit: &'a Debit) -> &'a Quota {
    debit.quota.as_ref().unwrap_or(&limits[debit.limit].settings.quota)
}

pub fn joint_of<'a>(limits: &'a [Limit], debits: &'a [Debit]) -> SharedJointList<'a> {
    SharedJointList::new(debits.iter().map(|debit| (key_of(limits, debit), debit.cost)))
}

/// The limit of each charge that the debits came from.
fn limits_of<'a>(limits: &'a [Limit], debits: &'a [Debit]) -> impl Iterator<Item = &'a Limit> {
    debits.iter().filter(|debit| debit.role == Role::Main).map(|debit| &limits[debit.limit])
}

/// Counts a request whose debits were not granted.
pub fn count_error(limits: &[Limit], debits: &[Debit], error: &StoreError) {
    let StoreError::Denied(denied) = error else {
        return limits_of(limits, debits).for_each(Limit::count_failure);
    };
    let limit = &limits[debits[denied.index()].limit];
    limit.count_refusal();
    if denied.is_fallback() {
        limit.count_fallback();
    }
}

/// Counts the grants that an outage policy gave, and says whether there are any.
#[inline]
pub fn count_fallbacks(limits: &[Limit], debits: &[Debit], grants: &[Granted]) -> bool {
    let mut has_any = false;
    for (debit, _) in debits.iter().zip(grants).filter(|(_, granted)| granted.is_fallback()) {
        has_any = true;
        if debit.role == Role::Main {
            limits[debit.limit].count_fallback();
        }
    }
    has_any
}
