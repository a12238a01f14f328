//! Asking a remote store about some parts of a request.

use std::{mem, sync::Arc};

use smallvec::SmallVec;

use super::{
    background::Background,
    contract::Step,
    error::StoreError,
    leasing,
    limit::KeyRef,
    locally::Taken,
    outage,
    permit::{self, Permit, is_permit, new_holder},
    remember::{Sent, forget_after_charge, remember_refusal},
    remote::{HeldPlaces, Remote},
    request::{self, Request},
    striped::Stripe,
};
use crate::{
    answer::{Denied, Granted, Reason, Receipt, Release},
    engine::{Operation, Priority, Reply, Take},
    local::queue::Caller,
};

/// One key, which the request may name more than once.
struct Asked<'a> {
    key: KeyRef<'a>,
    remote: &'a Remote,
    /// Of the first part that names it.
    index: usize,
    take: Take,
    sent: Sent,
    /// Releases that this request may get ahead of.
    releases: Vec<HeldPlaces>,
    /// While places may have been taken that no grant holds: where to free them.
    in_doubt: Option<Background>,
}

/// Decides on the parts at `indexes`, which are all remote. There is one grant for each.
pub async fn decide(request: Request<'_, '_>, indexes: &[usize]) -> Result<Taken, StoreError> {
    let mut asked = SmallVec::new();
    merge(request, indexes, &mut asked)?;
    let replies = ask(request, &mut asked).await?;
    share_out(request, indexes, &asked, replies)
}

/// Decides on a plain charge of one key, which this thread's cache could not. It is the commonest
/// request by far, so it is spared the lists that a joint needs.
pub async fn charge(key: &KeyRef<'_>, remote: &Remote, cost: u64) -> Result<Granted, StoreError> {
    if let Some(granted) = leasing::spend_anywhere(*key, remote, cost) {
        return Ok(granted);
    }
    check_named_quota(*key)?;
    let request = Request { parts: &[(*key, cost)], take: &request::charge };
    let mut asked = [Asked::new(request, 0, *key, remote, cost)];
    match ask(request, &mut asked).await {
        Ok(mut replies) => {
            let whole = replies.remove(0).into_result()?;
            Ok(share(*key, cost, &whole, asked[0].granted(request, &whole)))
        }
        Err(error) => Ok(outage::decide(request, &[0], error)?.grants.remove(0)),
    }
}

async fn ask(request: Request<'_, '_>, asked: &mut [Asked<'_>]) -> Result<Vec<Reply>, StoreError> {
    loop {
        let denied = match call(asked).await {
            Err(StoreError::Denied(denied)) => denied,
            outcome => return outcome,
        };
        // A permit that was dropped before this request was made must not hold it up.
        let has_releases = asked.iter().any(|asked| !asked.releases.is_empty());
        if denied.reason() != Reason::Busy || !has_releases {
            return Err(asked[denied.index()].refused(request, denied).into());
        }
        for asked in &mut *asked {
            // Boxed, since every call would otherwise carry its size.
            Box::pin(permit::release_each(asked.key, &mem::take(&mut asked.releases))).await?;
        }
    }
}

/// A store takes each key once. One that is named twice must fit the sum, under the smaller quota.
fn merge<'a>(
    request: Request<'_, 'a>,
    indexes: &[usize],
    asked: &mut SmallVec<[Asked<'a>; 1]>,
) -> Result<(), StoreError> {
    let mut merged = SmallVec::<[(usize, KeyRef<'a>, u64); 2]>::new();
    for &index in indexes {
        let (key, cost) = request.parts[index];
        check_named_quota(key)?;
        match merged.iter_mut().find(|(_, earlier, _)| earlier.is_same_as(&key)) {
            None => merged.push((index, key, cost)),
            Some((_, earlier, sum)) => {
                *sum = sum.saturating_add(cost);
                if key.rules().quota.burst() < earlier.rules().quota.burst() {
                    *earlier = key;
                }
            }
        }
    }
    for &(index, key, cost) in &merged {
        if let Some(remote) = key.limit.remote() {
            asked.push(Asked::new(request, index, key, remote, cost));
        }
    }
    Ok(())
}

fn check_named_quota(key: KeyRef<'_>) -> Result<(), StoreError> {
    key.quota.map_or(Ok(()), |quota| key.limit.link().store.can_hold(&key.limit.name, quota))
}

async fn call(asked: &mut [Asked<'_>]) -> Result<Vec<Reply>, StoreError> {
    let mut steps = SmallVec::<[Step<'_>; 1]>::new();
    for asked in &mut *asked {
        let step = asked.key.step(Operation::Take(asked.take));
        asked.in_doubt = step.rules.quota.is_in_flight().then(Background::of_caller);
        steps.push(step);
    }
    let store = &asked[0].key.limit.store;
    let outcome = store.link.call(&steps, store.settings.timeout).await;
    if !matches!(outcome, Err(StoreError::Unavailable(_))) {
        asked.iter_mut().for_each(|asked| asked.in_doubt = None);
    }
    outcome
}

/// Gives each part its own grant.
fn share_out(
    request: Request<'_, '_>,
    indexes: &[usize],
    asked: &[Asked<'_>],
    replies: Vec<Reply>,
) -> Result<Taken, StoreError> {
    let mut decision = Taken::default();
    let mut wholes = SmallVec::<[_; 2]>::new();
    for (asked, reply) in asked.iter().zip(replies) {
        let booked = reply.into_reservation().map_err(|denied| denied.at(asked.index))?;
        decision.delay = booked.delay;
        let permit = asked.granted(request, &booked.granted);
        wholes.push((asked.key, booked.granted, permit));
    }
    for &index in indexes {
        let (key, cost) = request.parts[index];
        for (_, whole, permit) in wholes.iter().filter(|(asked, ..)| asked.is_same_as(&key)) {
            decision.grants.push(share(key, cost, whole, permit.clone()));
        }
    }
    Ok(decision)
}

/// One part's share of what the store granted on its key.
fn share(key: KeyRef<'_>, cost: u64, whole: &Granted, permit: Option<Arc<dyn Release>>) -> Granted {
    let receipt = Receipt { issuer: key.issuer(), cost: cost.min(whole.cost()), ..whole.receipt() };
    let granted = Granted::new(receipt, whole.balance());
    match permit {
        Some(permit) => granted.with_release(permit),
        None => granted,
    }
}

impl<'a> Asked<'a> {
    #[inline]
    fn new(
        request: Request<'_, '_>,
        index: usize,
        key: KeyRef<'a>,
        remote: &'a Remote,
        cost: u64,
    ) -> Self {
        let sent = Sent::now(key, remote);
        let mut take = request.take_at(index, cost);
        // The key may have its own quota in flight, which only the store knows.
        if take.charges() && key.quota.is_none_or(|quota| quota.is_in_flight()) {
            take.holder = Some(new_holder(key));
        }
        let releases = remote.releases.pending(key.key, cost);
        Self { key, remote, index, take, sent, releases, in_doubt: None }
    }

    /// Returns the permit, if the grant is one.
    fn granted(&self, request: Request<'_, '_>, granted: &Granted) -> Option<Arc<dyn Release>> {
        if let Some(holder) = self.take.holder.filter(|holder| is_permit(granted, holder)) {
            return Some(Arc::new(Permit::new(self.key, holder, granted.cost())));
        }
        if self.take.charges() {
            forget_after_charge(self.key, self.remote);
        }
        if request.is_plain_charge() {
            leasing::learn_demand(self.key, self.remote, granted.cost(), granted.balance());
        }
        None
    }

    fn refused(&self, request: Request<'_, '_>, denied: Denied) -> Denied {
        let Self { key, remote, take, sent, .. } = *self;
        // A waiter's refusal is no breach, and depends on its place in line.
        let is_like_any_callers = take.waiting.is_none_or(|waiting| {
            let is_last = take.ahead == key.ahead_of(remote, Caller::newcomer());
            is_last && waiting.turn.priority == Priority::Normal && take.lockout.is_none()
        });
        if request.is_plain_charge() && is_like_any_callers {
            remember_refusal(key, remote, Stripe::of_this_thread(), take.least, denied, sent);
            leasing::learn_demand(key, remote, take.least, denied.balance());
        }
        denied.at(self.index)
    }
}

impl Drop for Asked<'_> {
    /// The call was cancelled, or its answer was lost.
    fn drop(&mut self) {
        if let (Some(holder), Some(background)) = (self.take.holder, self.in_doubt.take()) {
            permit::release_in_doubt(self.key, holder, self.take.most, background);
        }
    }
}
