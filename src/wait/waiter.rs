//! One caller's progress through the queues of its limits. It neither sleeps nor blocks.
//!
//! A waiter is charged only at the moment it is let through, by itself. So a dropped waiter has
//! nothing to give back, and a late timer cannot release more than the limit then allows.
//!
//! A waiter goes through its keys in the order given, and queues at the first that would not pass.
//! Only when all would pass does it queue on the direct limits. So a throttled key holds up no limit
//! that comes after it.
//!
//! There is no deadlock. While a waiter queues at a key, it keeps its place at the front only of keys
//! of lower rank, so a chain of waiters climbs in rank and cannot close. Direct limits come last, and
//! are joined all at once under their locks, so any two waiters stand in the same order on each.

use std::{ops::ControlFlow, task::Waker, time::Duration};

use smallvec::{SmallVec, smallvec};

use crate::{
    clock::Clock,
    decision::{Denied, Reason},
    limit::{
        Access, Grants, Group, Locked, Manner,
        queue::{Place, Ticket},
        slot::Slot,
    },
    ratio::{Ratio, saturate},
};

/// The answer, or else: step again when woken or at the alarm.
pub type Step<'a> = ControlFlow<Result<Grants, Denied>, Option<Alarm<'a>>>;

pub struct Alarm<'a> {
    clock: &'a dyn Clock,
    at: u64,
}

impl Alarm<'_> {
    /// How long to sleep on a timer; `None` if the clock will call `waker` itself.
    pub fn set(&self, waker: &Waker) -> Option<Duration> {
        let left = || Duration::from_nanos(self.at.saturating_sub(self.clock.now_nanos()));
        (!self.clock.wake_at(self.at, waker)).then(left)
    }
}

pub struct Waiter<'a> {
    group: Group<'a, 'a>,
    tickets: Tickets,
    timeout: Option<Duration>,
    /// On the first limit's clock, from the first step.
    deadline: Option<u64>,
}

/// A waiter's place on each of its limits.
struct Tickets(SmallVec<[Option<Ticket>; 4]>);

/// What one limit says to the waiter.
struct Standing {
    now: u64,
    rank: Option<(u64, u64)>,
    is_next: bool,
    refusal: Option<Denied>,
}

impl Standing {
    fn passes(&self) -> bool {
        self.is_next && self.refusal.is_none()
    }
}

impl<'a> Waiter<'a> {
    pub fn new(group: Group<'a, 'a>, timeout: Option<Duration>) -> Self {
        Self {
            tickets: Tickets(smallvec![None; group.parts.len()]),
            group,
            timeout,
            deadline: None,
        }
    }

    pub fn step(&mut self, waker: &Waker) -> Step<'a> {
        let Self { tickets, timeout, deadline, .. } = self;
        let group = self.group;
        group.locked(|locked| {
            let standings = tickets.standings(group, locked);
            let now = standings.first().map_or(0, |first| first.now);
            *deadline =
                deadline.or(timeout.map(|timeout| saturate(u128::from(now) + timeout.as_nanos())));
            let left = deadline.map_or(u64::MAX, |deadline| deadline.saturating_sub(now));

            let verdict = match verdict(&standings, deadline.and(Some(left))) {
                None if left == 0 => Some(tickets.last_chance(group, locked)),
                None => tickets.take_places(group, locked, &standings, left, waker).err().map(Err),
                verdict => verdict,
            };
            let Some(verdict) = verdict else {
                let timeout = deadline.map(|at| Alarm { clock: group.parts[0].limit.clock(), at });
                return Step::Continue(tickets.alarm(group, &standings).or(timeout));
            };
            let mut grants = Grants::new();
            for (index, part) in group.parts.iter().enumerate() {
                locked.visit(index, Access::to_charge(part.cost), |slot| {
                    tickets.leave(index, slot);
                    grants.extend(verdict.is_ok().then(|| slot.grant(part.cost, Manner::InTurn)));
                });
            }
            Step::Break(verdict.map(|()| grants))
        })
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        for (index, part) in self.group.parts.iter().enumerate() {
            if self.tickets.0[index].is_some() {
                part.limit.with(Access::Existing, |slot| self.tickets.leave(index, slot));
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

/// Whether the waiter belongs in the queue of its limit `index`.
fn belongs(standings: &[Standing], index: usize) -> bool {
    match standings.iter().position(|standing| standing.rank.is_some() && !standing.passes()) {
        Some(blocker) => {
            index == blocker
                || index < blocker
                    && standings[index]
                        .rank
                        .is_some_and(|rank| Some(rank) < standings[blocker].rank)
        }
        None => true,
    }
}

impl Tickets {
    fn standings(
        &self,
        group: Group<'_, '_>,
        locked: &mut Locked<'_, '_>,
    ) -> SmallVec<[Standing; 4]> {
        let standing = |index: usize, slot: &mut dyn Slot| {
            let part = &group.parts[index];
            let (is_next, ahead) = match (self.0[index], slot.queue()) {
                // Counting those ahead would take a walk along the queue at every step.
                (Some(ticket), Some(queue)) => (queue.is_first(ticket), 0),
                _ => (part.need == 0 || slot.queued() == 0, slot.queued()),
            };
            let refusal = slot.judge(ahead, part.need).err().map(|denied| denied.at(index));
            Standing { now: slot.now(), rank: part.limit.rank(), is_next, refusal }
        };
        let parts = group.parts.iter().enumerate();
        parts
            .map(|(index, part)| {
                locked.visit(index, Access::to_charge(part.need), |slot| standing(index, slot))
            })
            .collect()
    }

    /// At the deadline, passes out of turn if there is enough for those ahead as well: they may be
    /// due at the same instant and merely not have run yet.
    fn last_chance(&self, group: Group<'_, '_>, locked: &mut Locked<'_, '_>) -> Result<(), Denied> {
        group.parts.iter().enumerate().try_for_each(|(index, part)| {
            let outcome = locked.visit(index, Access::to_charge(part.need), |slot| {
                let mut ahead = slot
                    .queue()
                    .into_iter()
                    .flat_map(|queue| queue.costs_before(self.0[index].unwrap_or(Ticket::MAX)));
                // Judged as the sum grows, so that the walk ends where the tokens do.
                ahead.try_fold(0, |sum, cost| {
                    slot.judge_out_of_turn(cost.saturating_add(sum), part.need)
                        .map(|()| cost.saturating_add(sum))
                })
            });
            outcome.map(drop).map_err(|denied| denied.because(Reason::TimedOut).at(index))
        })
    }

    /// Joins the queues that the waiter belongs in now, and leaves the others.
    fn take_places(
        &mut self,
        group: Group<'_, '_>,
        locked: &mut Locked<'_, '_>,
        standings: &[Standing],
        time_left: u64,
        waker: &Waker,
    ) -> Result<(), Denied> {
        for (index, part) in group.parts.iter().enumerate().filter(|(_, part)| part.need > 0) {
            locked.visit(index, Access::Create, |slot| {
                if !belongs(standings, index) {
                    self.leave(index, slot);
                    return Ok(());
                }
                let (gate, wakeups) = slot.gate();
                if let Some(ticket) = self.0[index] {
                    gate.queue.set_waker(ticket, waker, wakeups);
                } else if gate.queue.len() < part.limit.max_waiters() {
                    let deadline = standings[index].now.saturating_add(time_left);
                    self.0[index] = Some(gate.queue.join(Place {
                        cost: part.need,
                        deadline,
                        waker: waker.clone(),
                    }));
                } else {
                    let wait = standings[index].refusal.map_or(Ratio::ZERO, |denied| denied.wait);
                    return Err(Denied::new(Reason::QueueFull, wait).at(index));
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn leave(&mut self, index: usize, slot: &mut dyn Slot) {
        if let Some(ticket) = self.0[index].take() {
            let (gate, wakeups) = slot.gate();
            gate.queue.leave(ticket, wakeups);
        }
    }

    /// When the tokens will be there, if nobody is ahead in any queue that the waiter is in.
    fn alarm<'a>(&self, group: Group<'_, 'a>, standings: &[Standing]) -> Option<Alarm<'a>> {
        let queued = || {
            standings
                .iter()
                .zip(&self.0)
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
