//! The limits that a call passes, and how a server's word is put on them.

use std::time::Duration;

use futures_util::future::{OptionFuture, join, join_all, join3};
use tokio::time::Instant;

use super::{
    advice::{AdvisedCount, CountUnit, ServerAdvice},
    follow::{Adjustment, Answered, Cap, Memory},
};
use crate::{
    Granted, KeyedLimiter, Priority, Quota, RateLimiter, SharedJointList, SharedLimiter,
    SharedStore, StoreError, TokioClock,
};

/// Calls in flight are counted even if they are not limited, since a server's count may miss them.
const ANY_NUMBER_OF_PLACES: u64 = 1 << 30;
/// How many calls of one key and priority wait at the limits. A change of pace makes each of them
/// ask the store again, so the rest wait in this process.
const MOST_AT_THE_FRONT: u64 = 8;
/// Slowing down alone would keep knocking on a spent window, and does nothing without a quota.
const PAUSE_AFTER_BARE_REFUSAL: Duration = Duration::from_millis(250);
/// How long after a call of high priority part of each window is kept for more of them.
const URGENCY_LASTS: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub struct Settings {
    pub store: SharedStore,
    pub name: String,
    pub requests: Quota,
    pub tokens: Option<Quota>,
    pub in_flight: Option<u64>,
    pub max_wait: Option<Duration>,
    pub max_pause: Duration,
}

impl Settings {
    fn check(&self) -> Result<(), StoreError> {
        let invalid = |why: &str| Err(StoreError::Invalid(why.to_owned()));
        if self.requests.is_in_flight() || self.tokens.is_some_and(|quota| quota.is_in_flight()) {
            return invalid(
                "a quota of requests or tokens must be a rate, such as 10/s; \
                 limit calls in flight with `in_flight`",
            );
        }
        if self.in_flight == Some(0) {
            return invalid("`in_flight` must be at least 1; leave it out for no limit");
        }
        Ok(())
    }

    /// On a cluster, limits can be joined only within a group. The user's own group is kept.
    fn grouped_store(&self) -> Result<SharedStore, StoreError> {
        let probe = SharedLimiter::new(&self.store, &self.name, Quota::UNLIMITED)?;
        let store = self.store.clone();
        Ok(if probe.name().group.is_some() { store } else { store.group(&self.name) })
    }
}

/// What the limits need to know of a request.
pub struct Call {
    pub key: String,
    /// In tokens; `None` if the request does not say.
    pub cost: Option<u64>,
    pub priority: Priority,
}

pub struct Grants {
    pub permit: Granted,
    pub tokens: Option<Granted>,
}

pub struct Limits {
    pub settings: Settings,
    requests: SharedLimiter,
    pub tokens: Option<SharedLimiter>,
    /// Calls in flight. Every call passes this one, so it also carries a server's pause.
    places: SharedLimiter,
    /// Unlimited, until a server's count gives a key a pace.
    pace: SharedLimiter,
    /// What calls of high priority pass in its place.
    urgent_pace: SharedLimiter,
    /// No call passes this one. A pause on it tells every process that there are urgent calls.
    urgency: SharedLimiter,
    front: KeyedLimiter<(String, Priority)>,
    memory: Memory,
}

impl Limits {
    pub fn new(settings: Settings) -> Result<Self, StoreError> {
        let Settings { requests, tokens, in_flight, .. } = settings;
        settings.check()?;
        // A lease would hide a server's pause from the other processes.
        let store = settings.grouped_store()?.leases(Duration::ZERO);
        let limiter = |part: &str, quota| {
            SharedLimiter::new(&store, &format!("{}-{part}", settings.name), quota)
        };
        let front = KeyedLimiter::builder(Quota::in_flight(MOST_AT_THE_FRONT));
        Ok(Self {
            requests: limiter("requests", requests)?,
            tokens: tokens.map(|quota| limiter("tokens", quota)).transpose()?,
            places: limiter("places", Quota::in_flight(in_flight.unwrap_or(ANY_NUMBER_OF_PLACES)))?,
            pace: limiter("pace", Quota::UNLIMITED)?,
            urgent_pace: limiter("urgent-pace", Quota::UNLIMITED)?,
            urgency: limiter("urgency", Quota::UNLIMITED)?,
            front: front.clock(TokioClock::new()).build(),
            memory: Memory::new(requests, tokens, settings.max_pause),
            settings,
        })
    }

    /// Waits until the call passes every limit at once.
    pub async fn acquire(&self, call: &Call) -> Result<Grants, StoreError> {
        let Call { key, cost, priority } = call;
        let (arrived_at, max_wait) = (Instant::now(), self.settings.max_wait);
        let line = (key.clone(), *priority);
        let line = self.front.key(&line);
        let _at_the_front = match max_wait {
            Some(most) => line.acquire_timeout(1, most).await?,
            None => line.acquire(1).await?,
        };

        let mut parts = vec![(self.places.key(key), 1)];
        parts.extend(self.tokens.as_ref().map(|tokens| (tokens.key(key), cost.unwrap_or(1))));
        parts.push((self.requests.key(key), 1));
        let pace = if *priority == Priority::High { &self.urgent_pace } else { &self.pace };
        parts.push((pace.key(key), 1));
        let joint = SharedJointList::new(parts).priority(*priority);
        let mut grants = match max_wait {
            Some(most) => joint.acquire_timeout(most.saturating_sub(arrived_at.elapsed())).await?,
            None => joint.acquire().await?,
        };
        let permit = grants.remove(0);
        Ok(Grants { permit, tokens: self.tokens.as_ref().map(|_| grants.remove(0)) })
    }

    /// Acts on a response, while its call still holds its permit. If the store fails meanwhile, the
    /// response is still good, and the next request meets the fault.
    pub async fn follow(
        &self,
        call: &Call,
        sent_at: Instant,
        is_success: bool,
        advice: &ServerAdvice,
    ) {
        let at = Instant::now();
        let after_refusal = advice.refused.then(|| self.follow_refusal(call, advice));
        let after_counts = (!advice.counts.is_empty()).then_some(async {
            let (others_in_flight, has_urgent_calls) = self.look_around(call).await;
            let answered = Answered {
                sent_at,
                at,
                tokens: call.cost,
                is_success,
                is_refused: advice.refused,
                retry_after: advice.retry_after,
                others_in_flight,
                has_urgent_calls,
            };
            self.carry_out(&call.key, self.memory.adjustment(&call.key, &advice.counts, &answered))
                .await;
        });
        join(OptionFuture::from(after_refusal), OptionFuture::from(after_counts)).await;
        self.drop_idle_keys(at).await;
    }

    /// Pauses for as long as the server asks, and slows down unless a count explains the refusal.
    async fn follow_refusal(&self, call: &Call, advice: &ServerAdvice) {
        let explains = |count| explains_refusal(count, call, advice.retry_after);
        let is_explained = advice.counts.iter().any(explains);
        let pause = advice.retry_after.or((!is_explained).then_some(PAUSE_AFTER_BARE_REFUSAL));
        let pause = pause.map(|wait| wait.min(self.settings.max_pause));
        let pause = pause.map(|wait| self.places.key(&call.key).pause(wait));
        let rates = self.tokens.iter().chain([&self.requests]).filter(|_| !is_explained);
        let slow_down = join_all(rates.map(|limiter| limiter.key(&call.key).slow_down()));
        _ = join(OptionFuture::from(pause), slow_down).await;
    }

    /// How many other calls of any process are in flight, and whether some have high priority.
    async fn look_around(&self, call: &Call) -> (u64, bool) {
        let urgency = self.urgency.key(&call.key);
        let is_urgent = call.priority == Priority::High;
        let announce = OptionFuture::from(is_urgent.then(|| urgency.pause(URGENCY_LASTS)));
        let (places, urgency, _) =
            join3(self.places.key(&call.key).usage(), urgency.usage(), announce).await;
        let others = places.map_or(0, |places| (places.used + places.debt).saturating_sub(1));
        (others, is_urgent || urgency.is_ok_and(|usage| !usage.pause_left.is_zero()))
    }

    async fn carry_out(&self, key: &str, adjustment: Adjustment) {
        let caps = adjustment.caps.iter().map(|cap| self.set_cap(key, cap));
        let paces = [(&self.pace, adjustment.pace), (&self.urgent_pace, adjustment.urgent_pace)];
        let paces = paces.into_iter().filter_map(|(limiter, pace)| {
            pace.map(|pace| limiter.key(key).set_quota_for(pace.quota(), pace.lasts))
        });
        join(join_all(caps), join_all(paces)).await;
    }

    async fn set_cap(&self, key: &str, cap: &Cap) {
        let limiter = match cap.unit {
            CountUnit::Requests => Some(&self.requests),
            CountUnit::Tokens => self.tokens.as_ref(),
            _ => None,
        };
        let Some(limit) = limiter.map(|limiter| limiter.key(key)) else { return };
        if cap.replaces_earlier {
            _ = limit.resume().await;
        }
        _ = limit.sync(cap.count).await;
    }

    /// A table in memory drops idle keys only as it is used, so this uses those that calls may skip.
    async fn drop_idle_keys(&self, now: Instant) {
        self.memory.sweep(now);
        for limiter in self.seldom_used().into_iter().filter(|it| it.is_in_memory()) {
            _ = limiter.key("any").usage().await;
        }
    }

    fn seldom_used(&self) -> [&SharedLimiter; 3] {
        [&self.pace, &self.urgent_pace, &self.urgency]
    }

    /// The most keys that any one table in this process holds.
    pub fn keys_held(&self) -> usize {
        let shared =
            self.tokens.iter().chain([&self.requests, &self.places]).chain(self.seldom_used());
        let each = shared.map(|limiter| limiter.stats().keys);
        each.chain([self.front.len(), self.memory.len()]).max().unwrap_or(0)
    }
}

/// Whether the count is too low for the call, and the server says for how long it will stay so.
fn explains_refusal(count: &AdvisedCount, call: &Call, retry_after: Option<Duration>) -> bool {
    let cost = if count.unit == CountUnit::Requests { 1 } else { call.cost.unwrap_or(1) };
    let lasts = count.reset_after.or(retry_after);
    count.remaining < cost && lasts.is_some_and(|time| !time.is_zero())
}
