//! A limit for each key.
//!
//! From the bottom up: `entry` is what is stored for a key, `stored_key`, `tight_table` and
//! `compact_keys` hold most keys, `shard` has all those behind one lock, `room` and `sweep` get memory
//! back, `visit` carries out any operation, `quick` decides the common requests, and `table` holds all
//! the shards.

mod budget;
mod builder;
mod compact_keys;
mod directory;
mod entry;
mod key;
mod limiter;
mod quick;
mod room;
#[cfg(feature = "serde")]
mod saving;
mod shard;
mod stored_key;
mod sweep;
mod table;
mod tight_table;
mod visit;

pub use self::{builder::KeyedBuilder, key::Key, limiter::KeyedLimiter};
