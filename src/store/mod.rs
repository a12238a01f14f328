//! Limits that are kept on a store: in memory, on Redis, or wherever you keep them.
//!
//! An application picks its store at start-up, and builds [`SharedLimiter`]s on it. The limiter,
//! its joints, its waiting and its outage policy are the same on every store.
//!
//! A store of your own is one method. It loads the state of each key, hands the states to
//! [`apply_all`](crate::engine::apply_all), and saves them, all under one lock.
//!
//! ```
//! use rateweir::engine::{LimitState, apply_all};
//! use rateweir::store::{LimitName, Replies, Step, Store, StoreFuture};
//! use rateweir::{Clock, Quota, SharedLimiter, SharedStore, SystemClock};
//! use std::{collections::HashMap, sync::Mutex, time::Duration};
//!
//! #[derive(Default)]
//! struct Table(Mutex<HashMap<(LimitName, Vec<u8>), LimitState>>);
//!
//! impl Store for Table {
//!     fn apply<'a>(&'a self, steps: &'a [Step<'a>], _: Duration) -> StoreFuture<'a, Replies> {
//!         Box::pin(async move {
//!             let mut table = self.0.lock().unwrap();
//!             let ids: Vec<_> = steps.iter().map(|it| (it.limit.clone(), it.key.to_vec())).collect();
//!             let mut states: Vec<_> = ids.iter().map(|id| table.remove(id).unwrap_or_default()).collect();
//!             let each = states.iter_mut().zip(steps);
//!             let mut limits: Vec<_> = each.map(|(state, it)| (state, it.rules, it.operation)).collect();
//!             let outcome = apply_all(&mut limits, SystemClock.now_nanos());
//!             table.extend(ids.into_iter().zip(states)); // after a refusal too
//!             Ok(outcome?)
//!         })
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), rateweir::StoreError> {
//! let per_user = SharedLimiter::new(&SharedStore::new(Table::default()), "api", Quota::per_day(5))?;
//! assert_eq!(per_user.try_acquire("ada", 2).await?.remaining(), 3);
//! # Ok(()) }
//! ```

// Each group uses only itself and those above it.

// The contract, and plumbing.
mod background;
mod bytes;
mod contract;
mod error;
mod key_formats;
mod memory;
mod random;
mod registry;
mod settings;
mod stats;
mod striped;

// What this process holds of a store and of a limit.
mod cache;
mod health;
mod limit;
mod link;
mod queues;
mod remote;
mod shared_store;

// Carrying out a verb.
mod change;
mod claims;
mod decide;
mod earlier_refusals;
mod estimate;
mod key_queue;
mod leasing;
mod locally;
mod outage;
mod permit;
mod remember;
mod request;
mod round_trip;
mod top_up;
mod wait;

// The public verbs.
mod joint;
mod key;
mod limiter;

pub use self::{
    bytes::{Applied, ByteWrite, apply_to_bytes},
    contract::{LimitName, Replies, Step, Store, StoreFuture, StoreKey},
    error::StoreError,
    joint::{SharedJoint, SharedJointList},
    key::SharedKey,
    limiter::{SharedBuilder, SharedLimiter},
    memory::MemoryStore,
    settings::OnOutage,
    shared_store::SharedStore,
    stats::Stats,
};
