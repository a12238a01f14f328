//! How a customer stands, from all of their keys.

use futures_util::future::try_join_all;

use super::{
    carry_over::{in_use, inherited, uncounted_keys},
    charge::{Debit, Role},
    limit::{Limit, key_of, quota_of},
};
use crate::{StoreError, Usage};

/// One usage for each quota of the charge that made `debits`. It changes nothing on the store.
pub async fn usage_of(limits: &[Limit], debits: &[Debit]) -> Result<Vec<Usage>, StoreError> {
    let Some(main) = debits.first() else { return Ok(Vec::new()) };
    let found = in_use(limits, uncounted_keys(limits, debits, true)).await?;
    if main.quota.is_none() {
        return as_last_charged(limits, main, found).await;
    }
    let mut usages = look(limits, debits).await?;
    for (index, earlier) in inherited(limits, debits, &found).await? {
        raise(&mut usages[index], &earlier);
    }
    let (main, parts) = (usages[0], &usages[1..]);
    Ok(match debits[debits.len() - 1].role {
        Role::Main => vec![main],
        Role::Twin => vec![under_ban(fuller(main, parts[0]), &main)],
        Role::PlanPart => parts.iter().map(|&part| under_ban(part, &main)).collect(),
    })
}

/// For a charge that names no quota: one usage for each period in use, from the shortest.
async fn as_last_charged(
    limits: &[Limit],
    main: &Debit,
    mut found: Vec<Debit>,
) -> Result<Vec<Usage>, StoreError> {
    let under_default = key_of(limits, main).usage().await?;
    found.retain(|debit| debit.role != Role::Main);
    found
        .extend(under_default.last_quota.map(|quota| Debit { quota: Some(quota), ..main.clone() }));
    if found.is_empty() {
        return Ok(vec![under_default]);
    }
    found.sort_by_key(|debit| (quota_of(limits, debit).period(), debit.role == Role::Main));

    let mut usages: Vec<Usage> = Vec::new();
    for (debit, usage) in found.iter().zip(look(limits, &found).await?) {
        let has_same_period = |part: &&mut Usage| part.quota.period() == usage.quota.period();
        match usages.last_mut().filter(has_same_period) {
            Some(part) if debit.role == Role::Main => *part = fuller(*part, usage),
            _ => usages.push(usage),
        }
    }
    Ok(usages.into_iter().map(|usage| under_ban(usage, &under_default)).collect())
}

async fn look(limits: &[Limit], debits: &[Debit]) -> Result<Vec<Usage>, StoreError> {
    try_join_all(debits.iter().map(|debit| key_of(limits, debit).usage())).await
}

/// Shows what the next request would find, once `earlier` has been carried over.
fn raise(usage: &mut Usage, earlier: &Usage) {
    if earlier.used > usage.used {
        usage.used = earlier.used;
        usage.remaining = usage.remaining.min(usage.capacity.saturating_sub(usage.used));
        usage.reset_after = usage.reset_after.max(earlier.reset_after);
    }
}

/// Of two counts for one period, the one that binds.
fn fuller(one: Usage, other: Usage) -> Usage {
    let load = |usage: &Usage| (usage.used, usage.debt, usage.pause_left);
    if load(&other) > load(&one) { other } else { one }
}

/// A ban is kept on the main key, and holds for every quota.
fn under_ban(mut usage: Usage, main: &Usage) -> Usage {
    if !main.pause_left.is_zero() {
        usage.remaining = 0;
        usage.pause_left = usage.pause_left.max(main.pause_left);
        usage.reset_after = usage.reset_after.max(main.pause_left);
    }
    usage
}
