//! Turning a server's counts into what a client may send. Nothing here reads a clock or a store.
//!
//! A count leads to a [`Cap`] on the client's own quota, and often to a [`Pace`](adjustment::Pace). A cap alone
//! is not enough: a client whose own bucket is empty still sends at the full rate, which is too fast if
//! someone else spends the same budget.

mod adjustment;
mod budget;
mod history;
mod memory;

pub use self::{
    adjustment::{Adjustment, Answered, Cap},
    memory::Memory,
};
