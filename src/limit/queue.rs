//! The line of callers waiting on one limit.

use std::{collections::BTreeMap, mem, task::Waker};

use smallvec::SmallVec;

use crate::ratio::saturate;

/// A place in one queue. Lower is earlier.
pub type Ticket = u64;

#[derive(Debug, Default)]
pub struct Queue {
    places: BTreeMap<Ticket, Place>,
    next_ticket: Ticket,
    cost: u128,
}

#[derive(Debug)]
pub struct Place {
    pub cost: u64,
    /// When the waiter gives up, on this limit's clock.
    pub deadline: u64,
    pub waker: Waker,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// The tokens that all waiters want.
    pub fn cost(&self) -> u64 {
        saturate(self.cost)
    }

    /// The cost of each waiter ahead of `ticket`.
    pub fn costs_before(&self, ticket: Ticket) -> impl Iterator<Item = u64> {
        self.places.range(..ticket).map(|(_, place)| place.cost)
    }

    pub fn is_first(&self, ticket: Ticket) -> bool {
        self.places.first_key_value().is_none_or(|(&first, _)| first >= ticket)
    }

    pub fn join(&mut self, place: Place) -> Ticket {
        self.cost += u128::from(place.cost);
        self.next_ticket += 1;
        self.places.insert(self.next_ticket, place);
        self.next_ticket
    }

    pub fn set_waker(&mut self, ticket: Ticket, waker: &Waker, wakeups: &mut Wakeups) {
        if let Some(place) =
            self.places.get_mut(&ticket).filter(|place| !place.waker.will_wake(waker))
        {
            wakeups.0.push(mem::replace(&mut place.waker, waker.clone()));
        }
    }

    /// Only the first waiter watches the clock, so when it leaves the next must be told.
    pub fn leave(&mut self, ticket: Ticket, wakeups: &mut Wakeups) {
        if let Some(place) = self.places.remove(&ticket) {
            self.cost -= u128::from(place.cost);
            if self.is_first(ticket) {
                self.wake(Wake::First, wakeups);
            }
        }
    }

    /// Wakes, in order, as many of those behind `ticket` as `tokens` will serve.
    #[cfg(feature = "redis")]
    pub fn wake_behind(&self, ticket: Ticket, tokens: u64, wakeups: &mut Wakeups) {
        let served = self.places.range(ticket + 1..).scan(tokens, |left, (_, place)| {
            *left = left.checked_sub(place.cost)?;
            Some(place.waker.clone())
        });
        wakeups.0.extend(served);
        wakeups.0.reverse();
    }

    pub fn wake(&self, whom: Wake, wakeups: &mut Wakeups) {
        let mut places = self.places.values();
        let first = places.next();
        let others = places
            .take_while(|_| whom != Wake::First)
            .filter(|place| !matches!(whom, Wake::GivingUpBefore(time) if place.deadline >= time));
        wakeups.0.extend(first.into_iter().chain(others).map(|place| place.waker.clone()));
    }
}

/// Who should look again. The first waiter always does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    First,
    GivingUpBefore(u64),
    All,
}

/// Wakers that run, last first, when this is dropped. A waker is someone else's code, so this must
/// outlive the locks under which it was filled.
#[derive(Debug, Default)]
pub struct Wakeups(SmallVec<[Waker; 2]>);

impl Drop for Wakeups {
    #[inline]
    fn drop(&mut self) {
        while let Some(waker) = self.0.pop() {
            waker.wake();
        }
    }
}
