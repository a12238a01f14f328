//! Several limits, locked together and charged all or nothing.

use smallvec::SmallVec;

use super::{
    Access, Address, Guard, Limit,
    slot::{Manner, Slot},
};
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
    pub address: Address,
    pub cost: u64,
    /// What must fit. A limit that is named twice needs the sum at its first mention, and nothing
    /// at the others.
    pub need: u64,
}

impl<'a> Group<'a> {
    pub fn of(limit: &'a dyn Limit, cost: u64) -> Self {
        let mut group = Self::default();
        group.push(limit, cost);
        group
    }

    pub fn push(&mut self, limit: &'a dyn Limit, cost: u64) {
        let address = limit.address();
        let mut need = cost;
        if let Some(same) = self
            .parts
            .iter_mut()
            .find(|part| part.address == address && part.limit.has_key(&*limit.key()))
        {
            (same.need, need) = (same.need.saturating_add(cost), 0);
        }
        self.parts.push(Part { limit, address, cost, need });
    }

    /// Runs `action` with every lock held. Taking them in address order rules out deadlock.
    #[inline]
    pub fn locked<T>(&self, action: impl FnOnce(&mut Locked<'_, 'a>) -> T) -> T {
        let mut locked = Locked { group: self, guards: SmallVec::new() };
        let mut last = 0;
        while let Some(next) = self
            .parts
            .iter()
            .filter(|part| part.address.lock > last)
            .min_by_key(|part| part.address.lock)
        {
            last = next.address.lock;
            locked.guards.push((next, next.limit.lock()));
        }
        let result = action(&mut locked);
        for (part, guard) in &mut locked.guards {
            part.limit.unlock(&mut **guard);
        }
        result
    }

    pub fn take(
        &self,
        manner: Manner,
        mut granted: impl FnMut(usize, Granted),
    ) -> Result<(), Denied> {
        let access = manner.access();
        self.locked(|locked| {
            let mut worst = None;
            for (index, part) in self.parts.iter().enumerate() {
                if let Err(denied) =
                    locked.visit(index, access, |slot| slot.admit(part.need, manner))
                {
                    worst = Some(denied.at(index).or_longer(worst));
                }
            }
            worst.map_or(Ok(()), Err)?;
            for (index, part) in self.parts.iter().enumerate() {
                locked.visit(index, access, |slot| granted(index, slot.grant(part.cost, manner)));
            }
            Ok(())
        })
    }
}

pub struct Locked<'g, 'a> {
    group: &'g Group<'a>,
    guards: SmallVec<[(&'g Part<'a>, Guard<'a>); INLINE]>,
}

impl Locked<'_, '_> {
    #[inline]
    pub fn visit<T>(
        &mut self,
        index: usize,
        access: Access,
        action: impl FnOnce(&mut dyn Slot) -> T,
    ) -> T {
        let part = &self.group.parts[index];
        let held =
            self.guards.iter_mut().find(|(holder, _)| holder.address.lock == part.address.lock);
        let (_, guard) = held.expect("every part's lock is held");
        part.limit.visit_once(&mut **guard, access.for_cost(part.cost), action)
    }
}
