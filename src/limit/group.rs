//! Several limits, locked together and charged all or nothing.

use smallvec::SmallVec;

use super::{Access, Address, Guard, Limit, Manner, once, queue::Wakeups, slot::Slot};
use crate::decision::{Denied, Granted};

/// Joint limits up to this size allocate nothing.
const INLINE: usize = 4;

pub type Grants = SmallVec<[Granted; INLINE]>;

#[derive(Default)]
pub struct Group<'a> {
    pub parts: SmallVec<[Part<'a>; INLINE]>,
}

pub struct Part<'a> {
    pub limit: &'a dyn Limit,
    address: Address,
    pub cost: u64,
    /// What must fit. A limit that is named twice needs the sum at its first mention, and nothing
    /// at the others.
    pub need: u64,
}

impl<'a> Group<'a> {
    #[inline(always)]
    pub fn of(parts: impl IntoIterator<Item = (&'a dyn Limit, u64)>) -> Self {
        let mut group = Self::default();
        for (limit, cost) in parts {
            let (address, mut need) = (limit.address(), cost);
            if let Some(same) = group
                .parts
                .iter_mut()
                .find(|part| part.address == address && part.limit.has_key(&*limit.key()))
            {
                (same.need, need) = (same.need.saturating_add(cost), 0);
            }
            group.parts.push(Part { limit, address, cost, need });
        }
        group
    }

    /// Runs `action` with every lock held. Taking them in address order rules out deadlock.
    #[inline(always)]
    pub fn locked<T>(&self, action: impl FnOnce(&mut Locked<'_, 'a>) -> T) -> T {
        let parts = &self.parts[..];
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
    #[inline]
    pub fn take(
        &self,
        manner: Manner,
        mut granted: impl FnMut(usize, Granted),
    ) -> Result<(), Denied> {
        let mut worst = None;
        self.locked(|locked| {
            for (index, part) in locked.parts.iter().enumerate() {
                locked.visit(index, manner.access(part.need), |slot| {
                    if let Err(denied) = slot.admit(part.need, manner) {
                        worst = Some(denied.at(index).or_longer(worst));
                    }
                });
            }
            for (index, part) in locked.parts.iter().enumerate().filter(|_| worst.is_none()) {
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
