//! Lines up one process's waiters on a key, so that only the first of them asks Redis.

use std::sync::Arc;

use ahash::AHashMap;
use parking_lot::Mutex;

/// Tokio's mutex is first come, first served.
type Line = tokio::sync::Mutex<()>;

/// A line, and how many are in it.
type Counted = (Arc<Line>, usize);

#[derive(Default)]
pub struct Turns(Mutex<AHashMap<Vec<u8>, Counted>>);

pub struct Place<'a> {
    turns: &'a Turns,
    key: &'a [u8],
    pub line: Arc<Line>,
}

impl Turns {
    pub fn has_waiters(&self, key: &[u8]) -> bool {
        self.0.lock().contains_key(key)
    }

    pub fn join<'a>(&'a self, key: &'a [u8]) -> Place<'a> {
        let mut lines = self.0.lock();
        let (line, waiters) = lines.entry(key.to_vec()).or_default();
        *waiters += 1;
        Place { turns: self, key, line: Arc::clone(line) }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut lines = self.turns.0.lock();
        match lines.get_mut(self.key) {
            Some((_, waiters @ 2..)) => *waiters -= 1,
            _ => _ = lines.remove(self.key),
        }
    }
}
