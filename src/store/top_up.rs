//! The life of one batch: taking it from the store, and giving back what is not spent.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use super::{
    background::Background,
    cache::{Batch, BatchTimes, LONGEST_MEMORY, Lease, Rest, Supply, TopUp},
    error::StoreError,
    limit::{KeyRef, OwnedKey},
    permit::{Permit, is_permit, new_holder},
    remember::{Sent, remember_refusal},
    remote::Remote,
    striped::Stripe,
};
use crate::{
    answer::{Balance, Denied, Granted, Reason, Receipt},
    engine::{Algorithm, Operation, Take},
    local::queue::Caller,
    units::{Nanos, Time},
};

const GIVE_BACK_EVERY: Nanos = Nanos(500_000);
const LONGEST_WAIT_TO_GIVE_BACK: Nanos = Nanos::SECOND.times(5);

/// What the limit can spare, going by the store's latest answer.
pub fn supply(key: KeyRef<'_>, balance: Balance, duration: Nanos) -> Supply {
    // Places in flight are the only thing in use that has no time to reset.
    if balance.reset_after.is_zero() && balance.remaining < balance.capacity {
        return Supply::default();
    }
    let rules = key.rules();
    let is_fixed = rules.algorithm == Algorithm::FixedWindow || rules.quota.calendar().is_some();
    Supply::new(balance, !is_fixed, duration)
}

/// A thread for each batch would cost more than it saves, so off tokio the key stays exact.
#[cold]
pub fn spawn(key: KeyRef<'_>, stripe: Stripe, top_up: TopUp) {
    let (background, owned) = (Background::of_caller(), key.owned());
    if !background.uses_threads() {
        background.clone().spawn(async move { _ = run(owned, stripe, top_up, background).await });
    }
}

async fn run(key: OwnedKey, stripe: Stripe, top_up: TopUp, background: Background) -> Option<()> {
    let key = key.as_ref();
    let (remote, duration) = (key.limit.remote()?, key.limit.lease?);
    let task = Task { key, remote, stripe, top_up, duration, sent: Sent::now(key, remote) };
    let granted = task.take().await?;
    let (receipt, received_at) = (granted.receipt(), task.now());

    let until = task.start_spending(&granted);
    let counts_for = Time(receipt.expires) - Time(receipt.at);
    if counts_for <= received_at - task.sent.at {
        // The limit refills so fast that there will be nothing to give back.
        return None;
    }
    let leftover = &task.top_up.leftover;
    background.wait_for(&leftover.is_ready, (until - task.now()).into()).await;
    remote.cache.with_entry(stripe, key.lookup(), |entry| entry.lease.drop_batch(leftover));

    let unspent = leftover.tokens.load(Relaxed);
    let still_counts = || task.now() - received_at < counts_for;
    if unspent > 0 && still_counts() {
        wait_to_give_back(remote, &background, task.now()).await;
    }
    if unspent > 0 && still_counts() {
        let settle = Operation::Settle { receipt, actual: receipt.cost - unspent };
        key.call_unless_open(settle).await.ok()?;
        key.after_change(remote);
    }
    Some(())
}

/// A refund is slow work for a store. If those of many keys went at once, top-ups would be late
/// behind them, and leave yet more to give back.
async fn wait_to_give_back(remote: &Remote, background: &Background, now: Time) {
    let wait = {
        let mut next = remote.next_give_back.lock();
        let wait = (*next - now).min(LONGEST_WAIT_TO_GIVE_BACK);
        *next = now + wait + GIVE_BACK_EVERY;
        wait
    };
    // A timer is no finer than this.
    if wait >= Nanos::MILLISECOND {
        background.sleep(wait.into()).await;
    }
}

struct Task<'a> {
    key: KeyRef<'a>,
    remote: &'a Remote,
    stripe: Stripe,
    top_up: TopUp,
    duration: Nanos,
    sent: Sent,
}

impl Task<'_> {
    fn now(&self) -> Time {
        self.key.limit.link().now()
    }

    /// If there is no batch, it tells the lease why.
    async fn take(&self) -> Option<Granted> {
        let Self { key, remote, ref top_up, .. } = *self;
        let holder = new_holder(key);
        let ahead = key.ahead_of(remote, Caller::newcomer());
        let take = Take { ahead, holder: Some(holder), ..Take::between(top_up.least, top_up.most) };
        let reply = key.call_unless_open(Operation::Take(take)).await;
        match reply.and_then(|reply| Ok(reply.into_result()?)) {
            // The key has been given a quota in flight since this process last heard of it.
            Ok(granted) if is_permit(&granted, &holder) => {
                drop(Permit::new(key, holder, granted.cost()));
                self.update(Lease::end);
            }
            Ok(granted) => return Some(granted),
            Err(StoreError::Denied(denied)) => self.refused(denied),
            Err(_) => {
                let next_at = self.now() + LONGEST_MEMORY;
                self.update(|lease| lease.end_top_up(None, None, next_at));
            }
        }
        None
    }

    /// Hands the batch to the lease, and says until when it may be spent.
    fn start_spending(&self, granted: &Granted) -> Time {
        let Self { key, duration, sent, .. } = *self;
        let (now, balance) = (self.now(), granted.balance());
        let (supply, round_trip) = (supply(key, balance, duration), now - sent.at);
        let (rest, next_at) = if round_trip > Nanos(duration.0 / 2) {
            // The store is too far away for so short a lease, which would waste most of each batch.
            (None, now + round_trip.times(8))
        } else if granted.cost() < self.top_up.most {
            self.rest(supply, balance, granted.cost())
        } else {
            (None, now)
        };

        // A window's tokens may be spent only in that window, or the next would pass its count.
        let window_ends = self.end_of_window(granted.receipt());
        let until = (sent.at + duration).min(window_ends.unwrap_or(Time::MAX));
        let top_up_at = until.min(sent.at + Nanos(duration.0 / 4 * 3));
        let receipt = Receipt { issuer: key.issuer(), ..granted.receipt() };
        let times = BatchTimes { received_at: now, top_up_at, until };
        let batch = Batch::new(receipt, balance, times, Arc::clone(&self.top_up.leftover));
        self.update(|lease| {
            lease.supply = supply;
            lease.window_ends = window_ends.unwrap_or_default();
            lease.end_top_up(Some(batch), rest, next_at);
        });
        until
    }

    /// The earliest that the window of the charge can end on this process's clock, if it has one.
    fn end_of_window(&self, receipt: Receipt) -> Option<Time> {
        let algorithm = self.key.limit.name.algorithm;
        let has_windows = matches!(algorithm, Algorithm::FixedWindow | Algorithm::SlidingWindow);
        // Under any algorithm a key may have a calendar quota, which only the store knows. Those end
        // on a whole second. If another charge happens to, its batch is merely short.
        let may_be_calendar = receipt.expires.is_multiple_of(Nanos::SECOND.0);
        let end = self.sent.at + (Time(receipt.expires) - Time(receipt.at));
        (receipt.expires > 0 && (has_windows || may_be_calendar)).then_some(end)
    }

    fn refused(&self, denied: Denied) {
        let Self { key, remote, stripe, duration, sent, .. } = *self;
        remember_refusal(key, remote, stripe, self.top_up.least, denied, sent);
        if denied.reason() != Reason::Exhausted {
            return self.update(Lease::end);
        }
        let (now, supply) = (self.now(), supply(key, denied.balance(), duration));
        let (rest, rested_at) = self.rest(supply, denied.balance(), 0);
        let next_at = denied.delay.end(now).min(now + LONGEST_MEMORY).max(rested_at);
        self.update(|lease| {
            lease.supply = supply;
            lease.end_top_up(None, rest, next_at);
        });
    }

    /// The rest to give a limit that had only `found` tokens, and when to ask it again.
    fn rest(&self, supply: Supply, balance: Balance, found: u64) -> (Option<Rest>, Time) {
        let now = self.now();
        if supply.rest == Nanos::ZERO {
            return (None, now);
        }
        // With equal rests, a node that always asked just after another would never find anything.
        let scattered = BuildHasherDefault::<DefaultHasher>::default().hash_one((now, found));
        let next_at = now + Nanos(supply.rest.0 / 2 + scattered % supply.rest.0);
        // Refusals go on until the next answer is in, so that callers do not all ask meanwhile.
        let until = (next_at + (now - self.sent.at).times(2)).min(now + LONGEST_MEMORY);
        (Some(Rest { until, balance }), next_at)
    }

    /// Does nothing if the lease was ended while the top-up was on its way.
    fn update(&self, change: impl FnOnce(&mut Lease)) {
        self.remote.cache.with_entry(self.stripe, self.key.lookup(), |entry| {
            if entry.lease.awaits(&self.top_up) {
                change(&mut entry.lease);
            }
        });
    }
}
