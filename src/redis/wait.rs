//! Waiting for tokens that are kept on Redis.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::{
    RedisLimitError,
    decide::{Claim, Ruling, decide, take_turn},
};
use crate::{decision::Reason, limit::Manner};

/// The first waiter asks at least this often, so that it notices a reset or a refund on another machine.
const LONGEST_NAP: Duration = Duration::from_secs(1);

/// Retries until the claims pass, or cannot within `patience`. Waiters line up by their first key.
pub async fn acquire_within(
    claims: &[Claim<'_>],
    patience: Duration,
) -> Result<Ruling, RedisLimitError> {
    let start = Instant::now();
    let left = || patience.saturating_sub(start.elapsed());
    // The wait after a refusal, if there is time for it.
    let worth_waiting =
        |ruling: &Ruling| ruling.denied?.retry_after().filter(|&wait| wait <= left());

    let mut ruling = decide(claims, Manner::Try).await?;
    if let Some(&(first, cost)) = worth_waiting(&ruling).and(claims.first()) {
        let key = first.limiter.namespace.key(first.key);
        let place = first.limiter.store.lines.join(&key, cost);
        while place.is_first() || timeout(left(), place.called()).await.is_ok() {
            let is_first = place.is_first();
            ruling = take_turn(claims).await?;
            match worth_waiting(&ruling) {
                Some(wait) if is_first => sleep(wait.min(LONGEST_NAP)).await,
                Some(_) => {}
                None if is_first && ruling.denied.is_none() => {
                    place.release(spare(claims, &ruling));
                    break;
                }
                None => break,
            }
        }
    }
    ruling.denied = ruling.denied.map(|denied| denied.because(Reason::TimedOut));
    Ok(ruling)
}

/// The first key's tokens that are left for requests like this one, as far as the other keys allow.
fn spare(claims: &[Claim<'_>], granted: &Ruling) -> u64 {
    let others = claims.iter().zip(&granted.states).skip(1);
    let requests =
        others.filter_map(|((_, cost), state)| state.remaining().checked_div(*cost)).min();
    granted.states[0]
        .remaining()
        .min(requests.map_or(u64::MAX, |requests| requests.saturating_mul(claims[0].1)))
}
