//! What one request owes to one limit.

use std::net::{IpAddr, Ipv4Addr};

use smallvec::SmallVec;

use super::{key::Key, plan::Plan};
use crate::Quota;

/// What a request owes to one [`HttpLimit`](crate::HttpLimit): a key, a quota or plan, and a cost,
/// or nothing. It is also how a [`LimitHandle`](crate::LimitHandle) is told which key you mean.
///
/// A key of more than 960 bytes gets the request a 400. For a client's address, see
/// [`ClientAddress::charge`](crate::ClientAddress::charge).
///
/// ```
/// use rateweir::{Charge, HttpLimit, Quota};
///
/// let limit = HttpLimit::new("search", Quota::per_minute(60), |request| match request.uri.path() {
///     "/search" => Charge::key("everyone"),
///     "/export" => Charge::key("everyone").cost(20),
///     _ => Charge::exempt(),
/// });
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Charge {
    debit: Debit,
    plan: Option<Plan>,
    status: Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Due,
    Exempt,
    Faulty(Fault),
}

/// Why a charge names nobody.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    NoPeerAddress,
    KeyTooLong,
    LookupFailed,
}

/// Tokens that are owed to one key on a store. A charge under a plan makes several.
#[derive(Clone, Debug)]
pub struct Debit {
    /// Which of the layer's limits it is owed to.
    pub limit: usize,
    pub key: Key,
    /// `None` for the limit's own.
    pub quota: Option<Quota>,
    pub cost: u64,
    pub role: Role,
}

pub type Debits = SmallVec<[Debit; 4]>;

/// The debits of each charge, with the main one first.
#[inline(always)]
pub fn each_charge(debits: &[Debit]) -> impl Iterator<Item = &[Debit]> {
    debits.chunk_by(|_, next| next.role != Role::Main)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The key as the charge names it. Every charge has one, so a ban on it holds under any plan.
    Main,
    /// One of a plan's several quotas.
    PlanPart,
    /// A plan's only quota, which the main debit just before it has too. The main key carries usage
    /// to any other single quota, and this one carries it to a list.
    Twin,
}

impl Charge {
    /// One token from `key`, under the limit's own quota. A constant key makes a global limit.
    #[inline]
    pub fn key(key: impl AsRef<[u8]>) -> Self {
        Self::new(Key::default(), Status::Due).and(key)
    }

    /// This limit does not apply to the request.
    #[inline]
    pub fn exempt() -> Self {
        Self::new(Key::default(), Status::Exempt)
    }

    /// The key or plan cannot be found out just now, as when a database is down. The request gets
    /// a 503.
    pub fn unavailable() -> Self {
        Self::new(Key::default(), Status::Faulty(Fault::LookupFailed))
    }

    /// Narrows the key, as from "this client" to "this client on this route". Different lists of
    /// parts are always different keys.
    #[inline]
    pub fn and(mut self, part: impl AsRef<[u8]>) -> Self {
        if self.status == Status::Due {
            self.debit.key.push_part(part.as_ref());
            if self.debit.key.is_too_long() {
                self.status = Status::Faulty(Fault::KeyTooLong);
            }
        }
        self
    }

    /// Charges under `quota`, in place of the limit's own. A key whose quota changes keeps its
    /// usage, and so does one that moves to or from a [`plan`](Self::plan).
    #[inline]
    pub fn quota(mut self, quota: Quota) -> Self {
        self.debit.quota = Some(quota);
        self.plan = None;
        self
    }

    /// Charges under every quota of `plan`, in place of the limit's own. A quota
    /// [in flight](Quota::in_flight) there counts requests, whatever their cost.
    #[inline]
    pub fn plan(mut self, plan: &Plan) -> Self {
        self.plan = Some(plan.clone());
        self
    }

    /// Charges `cost` tokens in place of one.
    #[inline]
    pub fn cost(mut self, cost: u64) -> Self {
        self.debit.cost = cost;
        self
    }

    #[inline]
    pub(super) fn address(address: Option<IpAddr>) -> Self {
        match address {
            Some(address) => Self::new(Key::address(address), Status::Due),
            None => Self::new(Key::default(), Status::Faulty(Fault::NoPeerAddress)),
        }
    }

    #[inline]
    pub(super) fn ipv4(address: Ipv4Addr) -> Self {
        Self::new(Key::ipv4(address), Status::Due)
    }

    #[inline]
    fn new(key: Key, status: Status) -> Self {
        let debit = Debit { limit: 0, key, quota: None, cost: 1, role: Role::Main };
        Self { debit, plan: None, status }
    }

    /// Whether it has a quota or plan of its own.
    #[inline(always)]
    pub(super) fn names_quota(&self) -> bool {
        self.debit.quota.is_some() || self.plan.is_some()
    }

    /// Its debit on the layer's first limit, if it makes exactly one.
    #[inline]
    pub(super) fn only_debit(&self) -> Option<&Debit> {
        (self.status == Status::Due && self.plan.is_none()).then_some(&self.debit)
    }

    /// Adds its debits on the limit at index `limit`, with the main one first.
    #[inline(always)]
    pub(super) fn add_to(self, debits: &mut Debits, limit: usize) -> Result<(), Fault> {
        match (self.status, self.plan) {
            (Status::Due, None) => {
                // Changing it first would copy it twice.
                let index = debits.len();
                debits.push(self.debit);
                debits[index].limit = limit;
            }
            (Status::Due, Some(plan)) => add_plan(debits, &Debit { limit, ..self.debit }, &plan),
            (Status::Exempt, _) => {}
            (Status::Faulty(fault), _) => return Err(fault),
        }
        Ok(())
    }
}

fn add_plan(debits: &mut Debits, main: &Debit, plan: &Plan) {
    let debit = |key, quota: Quota, role| {
        let cost = if quota.is_in_flight() { main.cost.min(1) } else { main.cost };
        Debit { limit: main.limit, key, quota: Some(quota), cost, role }
    };
    let (main_quota, role) = match plan.parts() {
        [only] => (only.quota, Role::Twin),
        _ => (Quota::UNLIMITED, Role::PlanPart),
    };
    debits.push(debit(main.key.clone(), main_quota, Role::Main));
    for part in plan.parts().iter().filter(|part| !part.quota.is_unlimited()) {
        debits.push(debit(main.key.with_suffix(part.suffix.as_bytes()), part.quota, role));
    }
}
