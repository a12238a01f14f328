//! Lines up one store's waiters on a key, so that they do not all keep asking Redis.

use std::{collections::BTreeMap, sync::Arc};

use ahash::AHashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::ratio::saturate;

#[derive(Default)]
pub struct Lines(Mutex<AHashMap<Vec<u8>, Line>>);

#[derive(Default)]
struct Line {
    /// Each waiter's cost and bell, by ticket.
    waiters: BTreeMap<u64, (u64, Arc<Notify>)>,
    next_ticket: u64,
    cost: u128,
}

impl Lines {
    /// The tokens that waiters on `key` want.
    pub fn cost(&self, key: &[u8]) -> u64 {
        self.0.lock().get(key).map_or(0, |line| saturate(line.cost))
    }

    pub fn join<'a>(&'a self, key: &'a [u8], cost: u64) -> Place<'a> {
        let (mut lines, bell) = (self.0.lock(), Arc::new(Notify::new()));
        let line = lines.entry(key.to_vec()).or_default();
        (line.next_ticket, line.cost) = (line.next_ticket + 1, line.cost + u128::from(cost));
        line.waiters.insert(line.next_ticket, (cost, Arc::clone(&bell)));
        Place { lines: self, key, ticket: line.next_ticket, bell }
    }
}

pub struct Place<'a> {
    lines: &'a Lines,
    key: &'a [u8],
    ticket: u64,
    /// Rings when it is this waiter's turn to ask.
    pub bell: Arc<Notify>,
}

impl Place<'_> {
    pub fn is_first(&self) -> bool {
        self.lines.0.lock()[self.key].waiters.keys().next() == Some(&self.ticket)
    }

    /// Lets as many of those behind ask at once as `tokens` will serve. One at a time, a line would
    /// move by one waiter a round trip, however many tokens there were.
    pub fn release(&self, mut tokens: u64) {
        let mut bells = Vec::new();
        for (_, (cost, bell)) in self.lines.0.lock()[self.key].waiters.range(self.ticket + 1..) {
            let Some(left) = tokens.checked_sub(*cost) else { break };
            tokens = left;
            bells.push(Arc::clone(bell));
        }
        bells.iter().for_each(|bell| bell.notify_one());
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut lines = self.lines.0.lock();
        let Some(line) = lines.get_mut(self.key) else { return };
        line.cost -= line.waiters.remove(&self.ticket).map_or(0, |(cost, _)| cost.into());
        let Some((&first, (_, bell))) = line.waiters.first_key_value() else {
            lines.remove(self.key);
            return;
        };
        if first > self.ticket {
            let bell = Arc::clone(bell);
            drop(lines);
            bell.notify_one();
        }
    }
}
