//! Waiting for tokens on any store.
//!
//! The core's [`Waiter`] decides where to stand in line and when to give up. This adds what a
//! remote store needs: nobody announces a change on another machine, so the first in line polls.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Poll, Waker},
    time::Duration,
};

use smallvec::SmallVec;

use super::{
    background::Signal,
    cache::aged,
    claims::Claims,
    decide::{decide, decide_now},
    earlier_refusals::EarlierRefusals,
    error::StoreError,
    estimate::{estimate_each, needs_estimates},
    key_queue::KeyQueue,
    limit::KeyRef,
    request::{Part, Request, count},
};
use crate::{
    answer::{Denied, Wait},
    engine::{Mode, Priority, Turn},
    joint::attempt::Grants,
    local::queue::Caller,
    units::{Nanos, Time},
    wait::{
        Patience,
        timer::{cooperatively, sleep},
        waiter::{Alarm, Next, Waiter},
    },
};

/// How late the first waiter may notice a reset or a refund on another machine.
const LONGEST_NAP: Duration = Duration::from_secs(1);
/// A waiter for a place asks again after an eighth of the time that it has waited, within these.
const SHORTEST_NAP_FOR_PLACE: Duration = Duration::from_millis(4);
const LONGEST_NAP_FOR_PLACE: Duration = Duration::from_millis(250);

pub async fn acquire(parts: &[Part<'_>], patience: Patience) -> Result<Grants, StoreError> {
    let mut answer = pin!(ask_or_line_up(parts, patience));
    let outcome = poll_fn(|cx| cooperatively(cx, |cx| answer.as_mut().poll(cx))).await;
    count(parts, outcome.as_deref());
    outcome
}

async fn ask_or_line_up(parts: &[Part<'_>], patience: Patience) -> Result<Grants, StoreError> {
    let first_request = |_, cost| patience.first_request(cost);
    let refusal = match decide_now(Request { parts, take: &first_request }) {
        // A remembered refusal may be for lack of tokens that a high priority would get.
        Some(Err(StoreError::Denied(_))) if patience.priority == Priority::High => None,
        Some(Err(StoreError::Denied(denied))) => Some(denied),
        Some(answer) => return answer.map(|decision| decision.grants),
        None => None,
    };
    // Boxed, so that a future that need not wait stays small.
    Box::pin(line_up(parts, patience, refusal)).await
}

/// `refusal` stands in for the answer to its first request.
async fn line_up(
    parts: &[Part<'_>],
    patience: Patience,
    mut refusal: Option<Denied>,
) -> Result<Grants, StoreError> {
    let queues: SmallVec<[_; 2]> = parts.iter().map(|(key, _)| KeyQueue::of(*key)).collect();
    let each = queues.iter().zip(parts).map(|(queue, (_, cost))| (Some(queue.as_dyn()), *cost));
    let mut waiter = Waiter::new(each, patience);
    let turn = waiter.turn();
    let mut claims = Claims::new(turn);
    let mut earlier = EarlierRefusals::default();
    let signal = Arc::new(Signal::default());
    let waker = Waker::from(Arc::clone(&signal));
    // Counts it among the waiters in each limit's stats, from its first refusal until it returns.
    let mut counted = None;
    let mut first_since = None;
    let mut has_slept = false;
    let mut timeout_to_judge = patience.timeout;

    loop {
        waiter.look(&waker);
        signal.clear();
        let sent_at = remote_time(parts);
        let ahead_when_sent = has_slept.then(|| tokens_ahead(parts, turn));
        let repeated = earlier.repeat(parts, turn, sent_at).filter(|_| !may_overtake(&waiter));
        let answer = match refusal.take().or(repeated) {
            Some(denied) => Err(denied.into()),
            None => {
                decide(Request { parts, take: &|index, cost| waiter.request(index, cost) }).await
            }
        };
        let mut denied = match answer {
            Ok(decision) => {
                claims.after_grant();
                after_grant(parts, &decision.grants, turn, counted.is_some());
                return Ok(decision.grants);
            }
            Err(StoreError::Denied(denied)) => denied,
            Err(error) => return Err(error),
        };
        // Seniors whose calls were on their way have counted twice: as charged, and as waiting.
        if ahead_when_sent.is_some_and(|ahead| tokens_ahead(parts, turn) < ahead) {
            continue;
        }
        let may_be_served = timeout_to_judge
            .take()
            .is_some_and(|timeout| !denied.is_fallback() && denied.wait() <= Wait::After(timeout));
        if may_be_served && needs_estimates(parts) {
            denied = look_at_each_key(parts, &queues, &waiter, denied).await;
            waiter.look(&waker);
        } else if denied.is_fallback() {
            // The call may have taken its whole timeout, which counts against the waiter's.
            waiter.look(&waker);
        }
        let next = waiter.refused(denied);
        let (key, _) = parts[denied.index()];
        if let Next::GiveUp(denied) = next {
            return Err(denied.into());
        }
        counted.get_or_insert_with(|| {
            parts.iter().map(|(key, _)| key.limit.counters.count_waiter()).collect::<Vec<_>>()
        });
        let Next::Sleep(alarm) = next else { continue };
        earlier.note(denied, remote_time(parts));

        // Only the first in a remote line polls the store, and keeps its turn against other machines.
        let mut nap = None;
        if key.limit.remote().is_some_and(|remote| remote.queues.is_first(key.key, turn)) {
            claims.after_refusal(key, cost_on(key, parts), denied, sent_at).await;
            nap = Some(nap_of_first(denied, sent_at - *first_since.get_or_insert(sent_at)));
        }
        sleep_until_called(alarm, nap, &signal, &waker).await;
        has_slept = true;
    }
}

/// Gives each queue an estimate of its key, and returns the longest refusal that is then known.
async fn look_at_each_key(
    parts: &[Part<'_>],
    queues: &[KeyQueue<'_>],
    waiter: &Waiter<'_>,
    denied: Denied,
) -> Denied {
    let asked_at = remote_time(parts);
    for (queue, estimate) in queues.iter().zip(estimate_each(parts).await) {
        estimate.into_iter().for_each(|estimate| queue.go_by(estimate));
    }
    let peek = |index, cost| waiter.request(index, cost).in_mode(Mode::Peek);
    let request = Request { parts, take: &peek };
    let mut longest = aged(denied, remote_time(parts) - asked_at);
    for (index, (queue, &(_, cost))) in queues.iter().zip(parts).enumerate() {
        let refusal = queue.refusal(request.take_at(index, cost));
        longest = longest.or_longer(refusal.map(|denied| denied.at(index)));
    }
    longest
}

/// At its deadline a waiter may pass its seniors, so what it was told behind them no longer holds.
fn may_overtake(waiter: &Waiter<'_>) -> bool {
    waiter.request(0, 0).waiting.is_some_and(|waiting| waiting.may_overtake)
}

fn tokens_ahead(parts: &[Part<'_>], turn: Turn) -> u64 {
    let caller = Caller::with_any_cost(turn);
    let each = parts.iter().filter_map(|(key, _)| Some(key.ahead_of(key.limit.remote()?, caller)));
    each.fold(0, u64::saturating_add)
}

/// Remote keys all have one store, and so one clock.
fn remote_time(parts: &[Part<'_>]) -> Time {
    let remote = parts.iter().find(|(key, _)| key.limit.remote().is_some());
    remote.map_or(Time(0), |(key, _)| key.limit.link().now())
}

fn cost_on(key: KeyRef<'_>, parts: &[Part<'_>]) -> u64 {
    let mentions = parts.iter().filter(|(other, _)| other.is_same_as(&key));
    mentions.fold(0, |sum, (_, cost)| sum.saturating_add(*cost))
}

fn after_grant(parts: &[Part<'_>], grants: &Grants, turn: Turn, has_waited: bool) {
    for ((key, _), granted) in parts.iter().zip(grants).filter(|_| has_waited) {
        key.limit.counters.count_delay();
        if let Some(remote) = key.limit.remote() {
            remote.queues.call_next(key.key, turn, granted.remaining());
        }
    }
}

fn nap_of_first(denied: Denied, waited: Nanos) -> Duration {
    match denied.wait() {
        Wait::UntilReleased => {
            (Duration::from(waited) / 8).clamp(SHORTEST_NAP_FOR_PLACE, LONGEST_NAP_FOR_PLACE)
        }
        _ => LONGEST_NAP,
    }
}

/// Ends at the alarm, after the nap or on the signal, whichever is first.
async fn sleep_until_called(
    alarm: Option<Alarm<'_>>,
    nap: Option<Duration>,
    signal: &Signal,
    waker: &Waker,
) {
    let until_alarm = alarm.and_then(|alarm| alarm.set(waker));
    let mut timer = pin!(until_alarm.into_iter().chain(nap).min().map(sleep));
    poll_fn(|cx| match (signal.poll(cx), timer.as_mut().as_pin_mut()) {
        (Poll::Pending, Some(timer)) => timer.poll(cx),
        (signalled, _) => signalled,
    })
    .await;
}
