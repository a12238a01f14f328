//! Several limits, locked together and charged all or nothing.

use std::mem;

use smallvec::SmallVec;

use super::{Access, Address, Guard, Limit, Manner, once, queue::Wakeups, slot::Slot};
use crate::decision::{Denied, Granted};

/// Joint limits up to this size allocate nothing.
const INLINE: usize = 4;

pub type Grants = SmallVec<[Granted; INLINE]>;

/// Limits that pass together. The parts are borrowed, so that a caller can keep them on its stack.
#[derive(Clone, Copy)]
pub struct Group<'g, 'a> {
    pub parts: &'g [Part<'a>],
}

pub struct Part<'a> {
    pub limit: &'a dyn Limit,
    address: Address,
    pub cost: u64,
    /// What must fit. A limit that is named twice needs the sum at its first mention, and nothing
    /// at the others.
    pub need: u64,
}

impl<'a> Part<'a> {
    #[inline(always)]
    pub fn new(limit: &'a dyn Limit, cost: u64) -> Self {
        Self { limit, address: limit.address(), cost, need: cost }
    }
}

impl<'g, 'a> Group<'g, 'a> {
    #[inline(always)]
    pub fn of(parts: &'g mut [Part<'a>]) -> Self {
        for index in 1..parts.len() {
            let (earlier, [part, ..]) = parts.split_at_mut(index) else { break };
            if let Some(same) = earlier.iter_mut().find(|other| {
                other.address == part.address && other.limit.has_key(&*part.limit.key())
            }) {
                same.need = same.need.saturating_add(mem::take(&mut part.need));
            }
        }
        Self { parts }
    }

    /// Runs `action` with every lock held. Taking them in address order rules out deadlock.
    #[inline(always)]
    pub fn locked<T>(self, action: impl FnOnce(&mut Locked<'g, 'a>) -> T) -> T {
        let Self { parts } = self;
        let mut locked = Locked { parts, guards: SmallVec::new(), wakeups: Wakeups::default() };
        let mut last = 0;
        while let Some(next) = parts
            .iter()
            .filter(|part| part.address.lock > last)
            .min_by_key(|part| part.address.lock)
        {
            last = next.address.lock;
            locked.guards.push((next, next.limit.lock()));
        }
        let result = action(&mut locked);
        while let Some((part, mut guard)) = locked.guards.pop() {
            part.limit.unlock(&mut *guard);
        }
        result
    }

    /// Hands `granted` each limit's grant with its index, or gives the refusal with the longest wait.
    #[inline(always)]
    pub fn take(
        self,
        manner: Manner,
        mut granted: impl FnMut(usize, Granted),
    ) -> Result<(), Denied> {
        let Some(last) = self.parts.len().checked_sub(1) else { return Ok(()) };
        let mut worst = None;
        self.locked(|locked| {
            for (index, part) in self.parts.iter().enumerate() {
                locked.visit(index, manner.access(part.cost.max(part.need)), |slot| {
                    match slot.admit(part.need, manner) {
                        Err(denied) => worst = Some(denied.at(index).or_longer(worst)),
                        // The last to be judged is the first to be charged, which saves a visit.
                        Ok(()) if index == last && worst.is_none() => {
                            granted(index, slot.grant(part.cost, manner))
                        }
                        Ok(()) => {}
                    }
                });
            }
            for (index, part) in self.parts[..last].iter().enumerate().filter(|_| worst.is_none()) {
                locked.visit(index, manner.access(part.cost), |slot| {
                    granted(index, slot.grant(part.cost, manner))
                });
            }
        });
        worst.map_or(Ok(()), Err)
    }
}

pub struct Locked<'g, 'a> {
    parts: &'g [Part<'a>],
    guards: SmallVec<[(&'g Part<'a>, Guard<'a>); INLINE]>,
    /// After the guards, so that it is dropped after them.
    wakeups: Wakeups,
}

impl Locked<'_, '_> {
    #[inline(always)]
    pub fn visit<T>(
        &mut self,
        index: usize,
        access: Access,
        action: impl FnOnce(&mut dyn Slot) -> T,
    ) -> T {
        let part = &self.parts[index];
        let held =
            self.guards.iter_mut().find(|(holder, _)| holder.address.lock == part.address.lock);
        let (_, guard) = held.expect("every part's lock is held");
        once(action, |visitor| part.limit.visit(&mut **guard, access, &mut self.wakeups, visitor))
    }
}
