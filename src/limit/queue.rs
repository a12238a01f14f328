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
    guests: usize,
}

#[derive(Debug)]
pub struct Place {
    pub cost: u64,
    pub waker: Waker,
    /// A joint waiter that holds places in other queues while it is behind someone in this one.
    pub is_guest: bool,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn has_guests(&self) -> bool {
        self.guests > 0
    }

    /// The tokens that all waiters want.
    pub fn cost(&self) -> u64 {
        saturate(self.cost)
    }

    /// The tokens wanted by those ahead of `ticket`.
    pub fn cost_before(&self, ticket: Ticket) -> u64 {
        self.places.range(..ticket).fold(0, |sum, (_, place)| sum.saturating_add(place.cost))
    }

    pub fn is_first(&self, ticket: Ticket) -> bool {
        self.places.first_key_value().is_none_or(|(&first, _)| first >= ticket)
    }

    pub fn join(&mut self, place: Place) -> Ticket {
        self.cost += u128::from(place.cost);
        self.guests += usize::from(place.is_guest);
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
            self.guests -= usize::from(place.is_guest);
            if self.is_first(ticket) {
                self.wake(1, wakeups);
            }
        }
    }

    /// Has the first `count` waiters look again.
    pub fn wake(&self, count: usize, wakeups: &mut Wakeups) {
        wakeups.0.extend(self.places.values().take(count).map(|place| place.waker.clone()));
    }
}

/// Wakers that run when this is dropped. A waker is someone else's code, so it must outlive the
/// locks under which it was filled.
#[derive(Debug, Default)]
pub struct Wakeups(SmallVec<[Waker; 2]>);

impl Drop for Wakeups {
    fn drop(&mut self) {
        while let Some(waker) = self.0.pop() {
            waker.wake();
        }
    }
}
