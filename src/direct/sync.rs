//! The primitives of the lock-free bucket, which the model check replaces with loom's.

pub use std::sync::atomic::fence;

pub use portable_atomic::{AtomicU64, AtomicU128};
