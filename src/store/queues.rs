//! This process's waiters on the keys of one remote limit. `local/queue.rs` says who goes first.

use std::{
    collections::{BTreeSet, HashMap},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::Mutex;

use super::contract::StoreKey;
use crate::{
    engine::{Rules, Turn, meter::AnyMeter},
    local::{
        Entry, Position, Wakeups,
        queue::{Ahead, Caller, Queue},
    },
    units::{Time, Tokens},
};

#[derive(Default)]
pub struct Queues {
    keys: Mutex<HashMap<StoreKey, Waiters>>,
    /// Spares every decision the lock while nobody waits.
    has_waiters: AtomicBool,
}

#[derive(Default)]
struct Waiters {
    queue: Queue,
    /// Those at the front for whom the store was last seen to have tokens. They all ask at once.
    /// One at a time, a line would move by one waiter a round trip, however many tokens there were.
    called: BTreeSet<Turn>,
}

impl Queues {
    /// There is a forecast only if the key's `meter` is known.
    pub fn enter(
        &self,
        key: &[u8],
        entry: &Entry<'_>,
        rules: &Rules,
        meter: Option<&AnyMeter>,
        most: usize,
        now: Time,
    ) -> Option<Position> {
        let mut wakeups = Wakeups::default();
        let mut keys = self.keys.lock();
        let Waiters { queue, called } = keys.entry(key.into()).or_default();
        called.remove(&entry.turn);
        let mut position = queue.enter(entry, &rules.quota, most, now, &mut wakeups);
        if let Some(position) = position.as_mut().filter(|_| meter.is_some()) {
            position.served_in = queue.forecast(entry, meter, rules, now);
        }
        self.tidy(&mut keys, key);
        position
    }

    /// Whether any waiter that stands in another line is on its way to this key.
    pub fn expects_anyone(&self, key: &[u8]) -> bool {
        let expects = |queue: &Queue| queue.len() > queue.in_line().size_hint().0;
        self.visit(key, |waiters, _| expects(&waiters.queue)).unwrap_or(false)
    }

    pub fn leave(&self, key: &[u8], turn: Turn) {
        self.visit(key, |Waiters { queue, called }, wakeups| {
            called.remove(&turn);
            queue.leave(turn, wakeups);
        });
    }

    /// What to leave for those who are senior to `caller`. Only if anyone waits does it `read`
    /// the rules and the time.
    pub fn ahead_of(
        &self,
        key: &[u8],
        caller: Caller,
        read: impl FnOnce() -> (Rules, Time),
    ) -> Ahead {
        let ahead = self.visit(key, |Waiters { queue, called }, wakeups| {
            let (rules, now) = read();
            queue.drop_lapsed(now, wakeups);
            // Its seniors are being charged at this moment, and must not count twice.
            if called.contains(&caller.turn) {
                return Ahead::default();
            }
            queue.ahead_of(caller, None, &rules, now)
        });
        ahead.unwrap_or_default()
    }

    /// Once the first in line has been served, calls as many behind it as `remaining` will serve.
    pub fn call_next(&self, key: &[u8], served: Turn, remaining: u64) {
        self.visit(key, |Waiters { queue, called }, wakeups| {
            called.remove(&served);
            let mut line = queue.in_line();
            if !called.is_empty() || line.next().is_none_or(|(first, ..)| first != served) {
                return;
            }
            let mut left = Tokens(remaining);
            for (turn, cost, waker) in line {
                let Some(rest) = left.checked_sub(cost) else { break };
                left = rest;
                called.insert(turn);
                wakeups.add(waker);
            }
        });
    }

    pub fn is_first(&self, key: &[u8], turn: Turn) -> bool {
        let first = self.visit(key, |waiters, _| Some(waiters.queue.in_line().next()?.0));
        first.flatten() == Some(turn)
    }

    pub fn waiters(&self, key: &[u8]) -> usize {
        self.visit(key, |waiters, _| waiters.queue.len()).unwrap_or(0)
    }

    pub fn wake(&self, key: &[u8], whom: impl FnOnce(&Queue, &mut Wakeups)) {
        self.visit(key, |waiters, wakeups| whom(&waiters.queue, wakeups));
    }

    pub fn wake_everyone(&self) {
        let mut wakeups = Wakeups::default();
        self.keys.lock().values().for_each(|waiters| waiters.queue.wake_all(&mut wakeups));
    }

    /// `None` if nobody waits for the key.
    fn visit<T>(
        &self,
        key: &[u8],
        visit: impl FnOnce(&mut Waiters, &mut Wakeups) -> T,
    ) -> Option<T> {
        if !self.has_waiters.load(Relaxed) {
            return None;
        }
        let mut wakeups = Wakeups::default();
        let mut keys = self.keys.lock();
        let outcome = visit(keys.get_mut(key)?, &mut wakeups);
        self.tidy(&mut keys, key);
        Some(outcome)
    }

    fn tidy(&self, keys: &mut HashMap<StoreKey, Waiters>, key: &[u8]) {
        if keys.get(key).is_some_and(|waiters| waiters.queue.len() == 0) {
            keys.remove(key);
            if keys.len() < keys.capacity() / 8 {
                keys.shrink_to(keys.len() * 2);
            }
        }
        self.has_waiters.store(!keys.is_empty(), Relaxed);
    }
}
