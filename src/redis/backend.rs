//! Redis as a [`Store`].

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    batcher::Batcher,
    calendars::{RedisClock, windows_around},
    connection::Source,
    keys::Keys,
    wire::{Part, Request, ScriptReply, ScriptRules, Wanted, algorithm_tag, calendar_named},
};
use crate::{
    Calendar, Quota,
    engine::Rules,
    store::{LimitName, Replies, Step, Store, StoreError, StoreFuture},
};

/// Keeps one script call short.
const MAX_STEPS: usize = 64;
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

/// Clones share the connections.
#[derive(Clone)]
pub struct Redis {
    batcher: Arc<Batcher>,
    clock: Arc<RedisClock>,
}

impl Redis {
    pub fn new(source: Source) -> Self {
        Self { batcher: Arc::new(Batcher::new(source)), clock: Arc::default() }
    }

    async fn run(&self, steps: &[Step<'_>], timeout: Duration) -> Result<Replies, StoreError> {
        if steps.is_empty() {
            return Ok(Replies::new());
        }
        if steps.len() > MAX_STEPS {
            let why = format!("at most {MAX_STEPS} limits can be joined on Redis");
            return Err(StoreError::Invalid(why));
        }
        let timeout = timeout.min(MAX_TIMEOUT);
        let (started, mut time_left) = (Instant::now(), timeout);
        let deadline = started + timeout;
        let mut asked_for = Vec::new();
        loop {
            let request = self.request(steps, &asked_for, timeout)?;
            match self.batcher.submit(&request, time_left, deadline).await? {
                ScriptReply::Applied(replies) => return Ok(replies.into_vec()),
                ScriptReply::Refused(denied) => return Err(denied.into()),
                ScriptReply::Unreadable(key) => return Err(StoreError::Unreadable(key)),
                ScriptReply::UnknownQuota(text) => return Err(unknown_here(&text)),
                ScriptReply::NeedsCalendar { name, wanted, redis_time } => {
                    let calendar = calendar_named(&name).ok_or_else(|| unknown_here(&name))?;
                    self.clock.correct(redis_time);
                    asked_for.extend(windows_around(calendar, wanted));
                }
            }
            time_left = timeout.saturating_sub(started.elapsed());
            if time_left < timeout / 4 {
                let why = "there was no time left to tell Redis when a calendar's windows start";
                return Err(StoreError::Overloaded(why.into()));
            }
        }
    }

    fn request(
        &self,
        steps: &[Step<'_>],
        asked_for: &[(Calendar, i64)],
        timeout: Duration,
    ) -> Result<Arc<Request>, StoreError> {
        let mut request = Request::default();
        for step in steps {
            request.parts.push(Part::new(step, timeout)?);
        }
        let around_now = |calendar| windows_around(calendar, Wanted::Holding(self.clock.guess()));
        let windows = request.calendars().flat_map(around_now).chain(asked_for.iter().copied());
        request.windows = windows.collect();
        Ok(Arc::new(request))
    }
}

fn unknown_here(text: &str) -> StoreError {
    StoreError::Invalid(format!(
        "another process has put this key under {text:?}, which this one cannot read; a time zone needs the feature `time-zones`"
    ))
}

impl Store for Redis {
    fn apply<'a>(&'a self, steps: &'a [Step<'a>], timeout: Duration) -> StoreFuture<'a, Replies> {
        Box::pin(self.run(steps, timeout))
    }

    fn can_hold(&self, limit: &LimitName, quota: Quota) -> Result<(), StoreError> {
        ScriptRules::new(Rules::new(limit.algorithm, quota)).map(drop)
    }

    fn can_join(&self, one: &LimitName, other: &LimitName) -> bool {
        (one.group.is_some() && one.group == other.group) || !self.batcher.topology.has_slots()
    }

    fn server_of(&self, limit: &LimitName, key: &[u8]) -> u64 {
        let keys = Keys::new(limit, algorithm_tag(limit.algorithm).unwrap_or_default(), key);
        self.batcher.topology.server_of(keys.main())
    }
}
