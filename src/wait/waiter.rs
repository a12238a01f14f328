//! One caller's progress through the queues of its limits. It neither sleeps nor blocks.
//!
//! A waiter is charged only at the moment it is let through, by itself. So a dropped waiter has
//! nothing to give back, and a late timer cannot release more than the limit then allows.
//!
//! A waiter joins all its shared queues under all their locks, so any two waiters stand in the same
//! order everywhere and the oldest is first in each of its queues. That rules out deadlock.

use std::{ops::ControlFlow, task::Waker, time::Duration};

use smallvec::{SmallVec, smallvec};

use crate::{
    clock::Clock,
    decision::{Denied, Reason},
    limit::{
        Access, Grants, Group, Locked,
        queue::{Place, Ticket, Wakeups},
        slot::Slot,
    },
    ratio::{Ratio, saturate},
};

/// The answer, or else: step again when woken or at the alarm.
pub type Step<'a> = ControlFlow<Result<Grants, Denied>, Option<Alarm<'a>>>;

pub struct Alarm<'a> {
    pub clock: &'a dyn Clock,
    pub at: u64,
}

impl Alarm<'_> {
    /// How long to sleep on a timer; `None` if the clock will call `waker` itself.
    pub fn set(&self, waker: &Waker) -> Option<Duration> {
        let left = || Duration::from_nanos(self.at.saturating_sub(self.clock.now_nanos()));
        (!self.clock.wake_at(self.at, waker)).then(left)
    }
}

pub struct Waiter<'a> {
    group: Group<'a>,
    line: Line,
    timeout: Option<Duration>,
    /// On the first limit's clock, from the first step.
    deadline: Option<u64>,
}

/// Where a waiter stands.
struct Line {
    tickets: SmallVec<[Option<Ticket>; 4]>,
    /// The first key among the limits. The waiter queues there alone until that key would pass, so
    /// that one throttled key does not hold up the limits that it shares.
    own: Option<usize>,
    /// Whether it has given up its place on its own key to stand in order with guests there.
    has_yielded: bool,
}

/// What one limit says to the waiter.
struct Standing {
    now: u64,
    is_next: bool,
    refusal: Option<Denied>,
}

impl Standing {
    fn passes(&self) -> bool {
        self.is_next && self.refusal.is_none()
    }
}

impl<'a> Waiter<'a> {
    pub fn new(group: Group<'a>, timeout: Option<Duration>) -> Self {
        let own =
            group.parts.iter().position(|part| part.need > 0 && part.address.key_hash.is_some());
        let line = Line { tickets: smallvec![None; group.parts.len()], own, has_yielded: false };
        Self { group, line, timeout, deadline: None }
    }

    pub fn step(&mut self, waker: &Waker) -> Step<'a> {
        let mut wakeups = Wakeups::default();
        let Self { group, line, timeout, deadline } = self;
        group.locked(|locked| {
            let standings = line.standings(group, locked);
            let now = standings.first().map_or(0, |first| first.now);
            *deadline =
                deadline.or(timeout.map(|timeout| saturate(u128::from(now) + timeout.as_nanos())));
            let left = deadline.map(|deadline| deadline.saturating_sub(now));

            let verdict = match verdict(&standings, left) {
                None if left == Some(0) => Some(line.last_chance(group, locked)),
                None => {
                    line.take_places(group, locked, &standings, waker, &mut wakeups).err().map(Err)
                }
                verdict => verdict,
            };
            let Some(verdict) = verdict else {
                let timeout = deadline.map(|at| Alarm { clock: group.parts[0].limit.clock(), at });
                return Step::Continue(line.alarm(group, &standings).or(timeout));
            };
            let mut grants = Grants::new();
            for (index, part) in group.parts.iter().enumerate() {
                locked.visit(index, Access::Create, |slot| {
                    line.leave(index, slot, &mut wakeups);
                    grants.extend(verdict.is_ok().then(|| slot.charge(part.cost)));
                });
            }
            Step::Break(verdict.map(|()| grants))
        })
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        for (index, part) in self.group.parts.iter().enumerate() {
            if self.line.tickets[index].is_some() {
                part.limit
                    .with(Access::Existing, |slot, wakeups| self.line.leave(index, slot, wakeups));
            }
        }
    }
}

/// The answer, if it is already certain.
fn verdict(standings: &[Standing], time_left: Option<u64>) -> Option<Result<(), Denied>> {
    if standings.iter().all(Standing::passes) {
        return Some(Ok(()));
    }
    let refusals = || standings.iter().filter_map(|standing| standing.refusal);
    if let Some(hopeless) =
        refusals().find(|denied| matches!(denied.reason(), Reason::NeverFits | Reason::TooManyKeys))
    {
        return Some(Err(hopeless));
    }
    let longest = refusals().reduce(|longest, denied| denied.or_longer(Some(longest)))?;
    (longest.wait.rank() > time_left?.into()).then_some(Err(longest.because(Reason::TimedOut)))
}

impl Line {
    fn standings(&self, group: &Group<'_>, locked: &mut Locked<'_, '_>) -> SmallVec<[Standing; 4]> {
        let standing = |index: usize, slot: &mut dyn Slot| {
            let need = group.parts[index].need;
            let (is_next, ahead) = match (self.tickets[index], slot.queue()) {
                // Counting those ahead would take a walk along the queue at every step.
                (Some(ticket), Some(queue)) => (queue.is_first(ticket), 0),
                _ => (need == 0 || slot.queued() == 0, slot.queued()),
            };
            Standing {
                now: slot.now(),
                is_next,
                refusal: slot.judge(ahead, need).err().map(|denied| denied.at(index)),
            }
        };
        (0..group.parts.len())
            .map(|index| locked.visit(index, Access::Create, |slot| standing(index, slot)))
            .collect()
    }

    /// At the deadline, passes out of turn if there is enough for those ahead as well: they may be
    /// due at the same instant and merely not have run yet.
    fn last_chance(&self, group: &Group<'_>, locked: &mut Locked<'_, '_>) -> Result<(), Denied> {
        group.parts.iter().enumerate().try_for_each(|(index, part)| {
            locked.visit(index, Access::Create, |slot| {
                let ahead = slot.queue().map_or(0, |queue| {
                    queue.cost_before(self.tickets[index].unwrap_or(Ticket::MAX))
                });
                slot.judge(ahead, part.need)
                    .map_err(|denied| denied.because(Reason::TimedOut).at(index))
            })
        })
    }

    /// Joins the queues that the waiter belongs in now, and leaves the others.
    fn take_places(
        &mut self,
        group: &Group<'_>,
        locked: &mut Locked<'_, '_>,
        standings: &[Standing],
        waker: &Waker,
        wakeups: &mut Wakeups,
    ) -> Result<(), Denied> {
        let shares = self.has_yielded || self.own.is_none_or(|own| standings[own].passes());
        let needed = || group.parts.iter().enumerate().filter(|(_, part)| part.need > 0);
        let starts_sharing = shares && needed().any(|(index, _)| self.tickets[index].is_none());
        for (index, part) in needed() {
            locked.visit(index, Access::Create, |slot| {
                let is_own = self.own == Some(index);
                // A guest behind us here may be ahead of us elsewhere, and each would wait for the other.
                if is_own && starts_sharing && slot.gate().queue.has_guests() {
                    self.leave(index, slot, wakeups);
                    self.has_yielded = true;
                }
                if !is_own && !shares {
                    self.leave(index, slot, wakeups);
                } else if let Some(ticket) = self.tickets[index] {
                    slot.gate().queue.set_waker(ticket, waker, wakeups);
                } else if slot.gate().queue.len() < part.limit.max_waiters() {
                    let place = Place {
                        cost: part.need,
                        waker: waker.clone(),
                        is_guest: !is_own || self.has_yielded,
                    };
                    self.tickets[index] = Some(slot.gate().queue.join(place));
                } else {
                    let wait = standings[index].refusal.map_or(Ratio::ZERO, |denied| denied.wait);
                    return Err(Denied::new(Reason::QueueFull, wait).at(index));
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn leave(&mut self, index: usize, slot: &mut dyn Slot, wakeups: &mut Wakeups) {
        if let Some(ticket) = self.tickets[index].take() {
            slot.gate().queue.leave(ticket, wakeups);
        }
    }

    /// When the tokens will be there, if nobody is ahead in any queue that the waiter is in.
    fn alarm<'a>(&self, group: &Group<'a>, standings: &[Standing]) -> Option<Alarm<'a>> {
        let queued = || {
            standings
                .iter()
                .zip(&self.tickets)
                .filter_map(|(standing, ticket)| ticket.and(Some(standing)))
        };
        if !queued().all(|standing| standing.is_next) {
            return None;
        }
        let longest = queued()
            .filter_map(|standing| standing.refusal)
            .max_by_key(|denied| denied.wait.rank())?;
        let at = saturate(u128::from(standings[longest.index()].now) + longest.wait.rank());
        Some(Alarm { clock: group.parts[longest.index()].limit.clock(), at })
    }
}
