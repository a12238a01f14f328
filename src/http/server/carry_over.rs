//! Making a customer's usage count under their new plan.
//!
//! A single quota is counted on the main key, and each quota of a list on a key for its period. So
//! a move can leave usage on keys that are no longer charged. Carrying it over only ever raises a
//! count to another's level, so any number of processes can do it for the same move.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};

use super::{
    charge::{Debit, Role, each_charge},
    limit::{Limit, key_of, quota_of},
};
use crate::{Quota, ServerCount, StoreError, Usage};

/// Whether any charge among the debits needs [`carry_over`].
#[inline(never)]
pub fn any_may_have_moved(limits: &[Limit], debits: &[Debit]) -> bool {
    each_charge(debits).any(|charge| limits[charge[0].limit].plans.may_have_moved(charge))
}

/// Brings each charge's keys up to the usage that its customer has on other keys.
pub async fn carry_over(limits: &[Limit], debits: &[Debit]) {
    if any_may_have_moved(limits, debits) {
        let each = each_charge(debits).filter(|charge| any_may_have_moved(limits, charge));
        // Boxed, so that the future of any other request stays small.
        Box::pin(join_all(each.map(|charge| carry_over_one(limits, charge)))).await;
    }
}

async fn carry_over_one(limits: &[Limit], debits: &[Debit]) {
    let plans = &limits[debits[0].limit].plans;
    let uncounted = uncounted_keys(limits, debits, plans.is_searching(debits));
    let outcome = async {
        let found = in_use(limits, uncounted).await?;
        let inherited = inherited(limits, debits, &found).await?;
        try_join_all(inherited.iter().map(|(index, usage)| raise(limits, &debits[*index], usage)))
            .await?;
        Ok(found)
    };
    match outcome.await {
        // The request meets the same fault, and the next one tries again.
        Err(
            StoreError::Unavailable(_) | StoreError::Overloaded(_) | StoreError::Misconfigured(_),
        ) => {}
        found => plans.note(debits, found.unwrap_or_default().iter()),
    }
}

async fn raise(limits: &[Limit], debit: &Debit, usage: &Usage) -> Result<(), StoreError> {
    let remaining = usage.capacity.saturating_sub(usage.used);
    key_of(limits, debit).sync(ServerCount { remaining, reset_after: None, in_flight: 0 }).await
}

/// The customer's keys that the debits of one charge do not count on, as far as they are known.
pub fn uncounted_keys(limits: &[Limit], debits: &[Debit], with_usual: bool) -> Vec<Debit> {
    let main = Debit { quota: Some(Quota::UNLIMITED), ..debits[0].clone() };
    let suffixes = limits[main.limit].plans.suffixes_to_try(debits, with_usual);
    let part =
        |suffix| Debit { key: main.key.with_suffix(suffix), role: Role::PlanPart, ..main.clone() };
    let mut keys: Vec<_> = suffixes.iter().map(|suffix| part(suffix)).collect();
    keys.push(main);
    for counted in debits.iter().filter(|debit| !quota_of(limits, debit).is_unlimited()) {
        keys.retain(|other| other.key != counted.key);
    }
    keys
}

/// Those of `keys` that have usage, each under the quota that it was last charged under.
pub async fn in_use(limits: &[Limit], keys: Vec<Debit>) -> Result<Vec<Debit>, StoreError> {
    // Each failure is waited for, so that a silent store is known to be down by the time of the charge.
    let usages = join_all(keys.iter().map(|debit| key_of(limits, debit).usage())).await;
    let usages = usages.into_iter().collect::<Result<Vec<_>, _>>()?;
    let each = keys.into_iter().zip(usages);
    Ok(each
        .filter_map(|(key, usage)| Some(Debit { quota: Some(usage.last_quota?), ..key }))
        .collect())
}

/// The usage that the debits of one charge take over from the keys in `found`, by debit's index.
pub async fn inherited(
    limits: &[Limit],
    debits: &[Debit],
    found: &[Debit],
) -> Result<Vec<(usize, Usage)>, StoreError> {
    let longest = debits.iter().filter_map(|debit| period_of(limits, debit)).max();
    let mut looks = Vec::new();
    for (index, heir) in debits.iter().enumerate() {
        let Some(period) = period_of(limits, heir) else { continue };
        for source in found {
            let Some(its_period) = period_of(limits, source) else { continue };
            // What was used in a day was used in the month too. A single quota's usage goes to the
            // longest period in any case, as it would to another single quota.
            if its_period <= period || source.role == Role::Main && Some(period) == longest {
                let key = key_of(limits, source).with_quota(*quota_of(limits, heir));
                looks.push(async move { Ok((index, key.usage().await?)) });
            }
        }
    }
    try_join_all(looks).await
}

/// `None` unless the debit's quota is a rate.
fn period_of(limits: &[Limit], debit: &Debit) -> Option<Duration> {
    Some(quota_of(limits, debit).period()).filter(|period| !period.is_zero())
}
