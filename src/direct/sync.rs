//! The primitives of the lock-free bucket, which the model check replaces with loom's.

pub use std::sync::atomic::fence;

pub use portable_atomic::{AtomicU64, AtomicU128};

/// Lets the winner of a race make a run of calls while the cache line is its own.
#[cold]
pub fn back_off(races_lost: u32) {
    // About half a microsecond at first; shorter once a thread has lost often, so that its turn comes.
    for _ in 0..(32 >> (races_lost / 4).min(5)) {
        std::hint::spin_loop();
    }
}
