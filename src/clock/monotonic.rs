//! The default clock: the CPU's counter where it is sound, the operating system's clock elsewhere.

use std::{
    fmt, fs,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use parking_lot::Mutex;

use super::Clock;
use crate::ratio::{saturate, wide};

/// The kernel drops a counter from this list when it finds that cores disagree.
const KERNEL_CLOCKS: &str = "/sys/devices/system/clocksource/clocksource0/available_clocksource";
/// Fractional bits in the nanoseconds-per-tick factor: its rounding is below one part in 10^11.
const SCALE_BITS: u32 = 40;
/// Ticks between checks that the counter has not restarted: about a second on x86.
const CHECK_EVERY: u64 = 1 << 31;
/// A checkpoint that no reading is near, which sends every reading to the slow path.
const ABANDONED: u64 = 1 << 63;

static ZERO: LazyLock<Instant> = LazyLock::new(Instant::now);
// Shared, because quanta calibrates on first use and runs CPUID for each further clock.
static COUNTER: LazyLock<Option<Counter>> = LazyLock::new(|| {
    kernel_trusts_counter(&fs::read_to_string(KERNEL_CLOCKS).ok()?).then(Counter::new)
});

/// The default clock. Zero is the first use in the process.
///
/// It reads the CPU's counter, through quanta, where Linux lists that counter as sound across
/// cores. Elsewhere it reads [`Instant`]. The first one made calibrates the counter, which takes
/// from 0.5 to 200 ms.
///
/// # Suspend
///
/// Time spent suspended may or may not count as refill, depending on the hardware. If it does, a
/// bucket is full on waking, and no more. If the counter restarts on waking, the clock carries on
/// from the operating system's. Use [`SystemClock`](crate::SystemClock) where suspended time must
/// count.
///
/// ```
/// use rateweir::{Clock, MonotonicClock};
///
/// let clock = MonotonicClock::new();
/// let before = clock.now_nanos();
/// std::thread::sleep(std::time::Duration::from_millis(1));
/// assert!(clock.now_nanos() > before);
/// ```
#[derive(Clone, Copy)]
pub struct MonotonicClock {
    counter: Option<&'static Counter>,
}

impl MonotonicClock {
    /// The fastest source that can be trusted on this machine.
    pub fn new() -> Self {
        Self { counter: COUNTER.as_ref() }
    }

    /// The operating system's monotonic clock, whatever the machine. It needs no calibration.
    pub fn os() -> Self {
        Self { counter: None }
    }
}

impl Default for MonotonicClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for MonotonicClock {
    #[inline]
    fn now_nanos(&self) -> u64 {
        match self.counter {
            Some(counter) => counter.nanos(|| counter.source.raw()),
            None => os_nanos(),
        }
    }
}

impl fmt::Debug for MonotonicClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MonotonicClock({})", if self.counter.is_some() { "CPU counter" } else { "OS" })
    }
}

fn os_nanos() -> u64 {
    saturate(ZERO.elapsed().as_nanos())
}

fn kernel_trusts_counter(listed: &str) -> bool {
    listed.split_whitespace().any(|name| matches!(name, "tsc" | "arch_sys_counter"))
}

struct Counter {
    source: quanta::Clock,
    zero: u64,
    scale: u64,
    /// A recent reading.
    checkpoint: AtomicU64,
    /// Once the counter is abandoned: what to add to the OS clock so that time does not step back.
    os_offset: Mutex<Option<u64>>,
}

impl Counter {
    fn new() -> Self {
        let source = quanta::Clock::new();
        let zero = source.raw();
        let scale = source.delta_as_nanos(0, 1 << SCALE_BITS);
        Self { source, zero, scale, checkpoint: zero.into(), os_offset: Mutex::new(None) }
    }

    #[inline]
    fn nanos(&self, read: impl Fn() -> u64) -> u64 {
        let ticks = read();
        if ticks.wrapping_sub(self.checkpoint.load(Relaxed)) < CHECK_EVERY {
            self.scaled(ticks)
        } else {
            self.check(read)
        }
    }

    #[inline]
    fn scaled(&self, ticks: u64) -> u64 {
        (wide(ticks.wrapping_sub(self.zero), self.scale) >> SCALE_BITS) as u64
    }

    #[cold]
    fn check(&self, read: impl Fn() -> u64) -> u64 {
        let mut os_offset = self.os_offset.lock();
        if let Some(offset) = *os_offset {
            drop(os_offset);
            return os_nanos() + offset;
        }
        // Read again: the caller's reading may be older than the checkpoint without any restart.
        let (checkpoint, ticks) = (self.checkpoint.load(Relaxed), read());
        if ticks.saturating_add(CHECK_EVERY) > checkpoint {
            self.checkpoint.store(ticks.max(checkpoint), Relaxed);
            return self.scaled(ticks.max(checkpoint));
        }
        self.checkpoint.store(ABANDONED, Relaxed);
        let (latest_told, os) = (self.scaled(checkpoint + CHECK_EVERY), os_nanos());
        os + *os_offset.insert(latest_told.saturating_sub(os))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_counter_is_used_only_where_the_kernel_lists_it() {
        assert!(kernel_trusts_counter("kvm-clock tsc acpi_pm \n"));
        assert!(kernel_trusts_counter("arch_sys_counter\n"));
        assert!(!kernel_trusts_counter("hpet acpi_pm\n"));
        assert!(!kernel_trusts_counter("tsc-early hyperv_clocksource_tsc_page\n"));
    }

    #[test]
    fn time_goes_on_when_the_counter_restarts() {
        let zero = 1 << 40;
        let counter =
            Counter { zero, scale: 1 << SCALE_BITS, checkpoint: zero.into(), ..Counter::new() };
        let day = 86_400_000_000_000;
        assert_eq!(counter.nanos(|| zero + day), day);
        assert_eq!(counter.nanos(|| zero + day - 5), day, "a slightly older reading is no restart");
        assert_eq!(counter.nanos(|| zero + day + 7), day + 7);

        let after_restart = counter.nanos(|| 3);
        assert_eq!(after_restart, day + CHECK_EVERY);
        let later = counter.nanos(|| zero + 9 * day);
        assert!((after_restart..2 * day).contains(&later), "the counter is not believed again");
    }
}
