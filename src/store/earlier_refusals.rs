//! How a waiter on several keys moves between their lines without asking the store.
//!
//! When the first waiter leaves one line, the next is woken, and is often held up by the same other
//! key. Were each to ask, every grant would cost a call for each waiter. So one that would only end
//! up behind a senior goes by what the store told it when it last stood in that line.

use smallvec::SmallVec;

use super::{cache::aged, request::Part};
use crate::{answer::Denied, engine::Turn, local::queue::Caller, units::Time};

#[derive(Default)]
pub struct EarlierRefusals {
    /// The latest of each part, and when it came.
    latest: SmallVec<[(Denied, Time); 2]>,
    /// The part in whose line the waiter has just slept. Being woken there means that it may have
    /// changed, so the store must be asked.
    slept_at: Option<usize>,
}

impl EarlierRefusals {
    /// Call it with the refusal that puts the waiter to sleep.
    pub fn note(&mut self, denied: Denied, now: Time) {
        self.slept_at = Some(denied.index());
        self.latest.retain(|(earlier, _)| earlier.index() != denied.index());
        if !denied.is_fallback() {
            self.latest.push((denied, now));
        }
    }

    /// The longest of those by remote keys where `turn` must wait for a senior.
    pub fn repeat(&mut self, parts: &[Part<'_>], turn: Turn, now: Time) -> Option<Denied> {
        let slept_at = self.slept_at.take();
        let mut longest = None;
        for &(denied, came_at) in &self.latest {
            let (key, _) = parts[denied.index()];
            let Some(remote) = key.limit.remote() else { continue };
            let caller = Caller::with_any_cost(turn);
            let is_behind =
                remote.queues.ahead_of(key.key, caller, || (key.rules(), now)).is_in_line;
            if is_behind && slept_at != Some(denied.index()) {
                longest = Some(aged(denied, now - came_at).or_longer(longest));
            }
        }
        longest
    }
}
