//! The CPU's counter, kept in step with the operating system's clock.

use std::{
    fs,
    sync::{LazyLock, atomic::Ordering::Relaxed},
};

use parking_lot::Mutex;
use portable_atomic::AtomicU64;

use super::system::steady_now;
use crate::units::{Nanos, Time, product};

/// The kernel drops a counter from this list when it finds that cores disagree.
const KERNEL_CLOCKS: &str = "/sys/devices/system/clocksource/clocksource0/available_clocksource";
/// Fractional bits in the nanoseconds-per-tick factor. The rest hold a tick of up to a microsecond.
const SCALE_BITS: u32 = 54;
/// With ticks shifted up by this, the upper half of the product is the time. They wrap every few
/// weeks, and the scaled ticks then fall by exactly the scale.
const TICK_SHIFT: u32 = u64::BITS - SCALE_BITS;
/// How long the counter is believed. A calibration that is off by 1,000 ppm errs by 10 µs in it.
const TRUSTED_FOR: Nanos = Nanos::MILLISECOND.times(10);
/// Reading the true time takes far less than this, unless the thread is interrupted.
const UNINTERRUPTED: Nanos = Nanos(10_000);
const MOST_TRIES: u32 = 4;

// Shared, because quanta calibrates on first use and runs CPUID for each further clock.
static SHARED: LazyLock<Option<Counter>> = LazyLock::new(|| {
    kernel_trusts_counter(&fs::read_to_string(KERNEL_CLOCKS).ok()?).then(Counter::new)
});

fn kernel_trusts_counter(listed: &str) -> bool {
    listed.split_whitespace().any(|name| matches!(name, "tsc" | "arch_sys_counter"))
}

pub struct Counter {
    source: quanta::Clock,
    scale: u64,
    /// What to add to the scaled ticks, wrapping, to get the time.
    offset: AtomicU64,
    /// The time when `offset` was last set. No reading since has been earlier.
    set_at: AtomicU64,
    setting: Mutex<()>,
}

impl Counter {
    pub fn shared() -> Option<&'static Self> {
        SHARED.as_ref()
    }

    fn new() -> Self {
        let source = quanta::Clock::new();
        let scale = source.delta_as_nanos(0, 1 << SCALE_BITS);
        // Far from any reading, so that the first one sets the counter.
        let offset = (1 << 63).into();
        Self { source, scale, offset, set_at: 0.into(), setting: Mutex::new(()) }
    }

    #[inline]
    pub fn now(&self) -> Time {
        self.read(|| self.source.raw(), steady_now)
    }

    #[inline]
    fn read(&self, ticks: impl Fn() -> u64, true_time: impl Fn() -> Time) -> Time {
        match self.trusted(self.scaled(ticks())) {
            Some(time) => time,
            None => self.set(ticks, true_time),
        }
    }

    /// `None` if the counter is due to be set, or has restarted.
    #[inline]
    fn trusted(&self, scaled: u64) -> Option<Time> {
        let nanos = scaled.wrapping_add(self.offset.load(Relaxed));
        (nanos.wrapping_sub(self.set_at.load(Relaxed)) < TRUSTED_FOR.0).then_some(Time(nanos))
    }

    #[inline]
    fn scaled(&self, ticks: u64) -> u64 {
        (product(ticks << TICK_SHIFT, self.scale) >> u64::BITS) as u64
    }

    /// If the counter has run ahead, time stands still until the true time has caught up.
    #[cold]
    fn set(&self, ticks: impl Fn() -> u64, true_time: impl Fn() -> Time) -> Time {
        let _setting = self.setting.lock();
        let (time, scaled) = self.read_both(ticks, true_time);
        // Another thread may have set it, or it may have come back into range.
        if let Some(time) = self.trusted(scaled) {
            return time;
        }
        if let Some(after_wrap) = self.trusted(scaled.wrapping_add(self.scale)) {
            self.offset.fetch_add(self.scale, Relaxed);
            return after_wrap;
        }
        let set_at = Time(self.set_at.load(Relaxed));
        let by_old_offset = Time(scaled.wrapping_add(self.offset.load(Relaxed)));
        // Further behind, it has restarted. It can still be a little behind once the true time is not.
        let is_catching_up = time < set_at || set_at - by_old_offset <= TRUSTED_FOR;
        let is_standing_still = by_old_offset < set_at && is_catching_up;
        let latest_told = if is_standing_still { set_at } else { set_at + TRUSTED_FOR };
        let now = time.max(latest_told);
        self.set_at.store(now.0, Relaxed);
        self.offset.store(time.0.wrapping_sub(scaled), Relaxed);
        now
    }

    /// The true time, and the scaled ticks just after it. A delay between the two leaves the counter
    /// behind by as much, so a thread that was interrupted reads them again.
    fn read_both(&self, ticks: impl Fn() -> u64, true_time: impl Fn() -> Time) -> (Time, u64) {
        let mut tries_left = MOST_TRIES;
        loop {
            let (before, time, after) = (self.scaled(ticks()), true_time(), self.scaled(ticks()));
            tries_left -= 1;
            if after.wrapping_sub(before) <= UNINTERRUPTED.0 || tries_left == 0 {
                return (time, after);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Time = Time(1_800_000_000_000_000_000);

    /// One tick is taken to be one nanosecond.
    fn counter() -> Counter {
        Counter { scale: 1 << SCALE_BITS, ..Counter::new() }
    }

    #[test]
    fn the_counter_is_used_only_where_the_kernel_lists_it() {
        assert!(kernel_trusts_counter("kvm-clock tsc acpi_pm \n"));
        assert!(kernel_trusts_counter("arch_sys_counter\n"));
        assert!(!kernel_trusts_counter("hpet acpi_pm\n"));
        assert!(!kernel_trusts_counter("tsc-early hyperv_clocksource_tsc_page\n"));
    }

    #[test]
    fn a_bad_calibration_never_adds_up_and_time_never_steps_back() {
        for parts_per_million in [999_000, 999_850, 1_000_150, 1_001_000] {
            let (counter, mut elapsed, mut latest) = (counter(), 0, Time(0));
            for call in 0..300_000 {
                elapsed += if call % 50_000 == 0 { Nanos::DAY.0 } else { 1_700 };
                let ticks = (product(elapsed, parts_per_million) / 1_000_000) as u64;
                let truth = START + Nanos(elapsed);
                let told = counter.read(|| ticks, || truth);
                assert!(told >= latest && told.0.abs_diff(truth.0) <= 11_000, "call {call}");
                latest = told;
            }
        }
    }

    #[test]
    fn time_that_passes_while_it_is_set_never_makes_it_jump() {
        for parts_per_million in [999_900, 1_000_020, 1_000_100, 1_001_000] {
            let (counter, elapsed, mut latest) = (counter(), std::cell::Cell::new(0), Time(0));
            let pass = || elapsed.replace(elapsed.get() + 170);
            let ticks = || (product(pass(), parts_per_million) / 1_000_000) as u64;
            while elapsed.get() < TRUSTED_FOR.times(20).0 {
                let told = counter.read(ticks, || START + Nanos(pass()));
                let error = told.0.abs_diff(START.0 + elapsed.get());
                assert!(told >= latest && error <= 11_000, "{parts_per_million}: {error} ns");
                latest = told;
            }
        }
    }

    #[test]
    fn an_interruption_while_it_is_set_does_not_leave_it_behind() {
        let (counter, elapsed) = (counter(), std::cell::Cell::new(0));
        let interrupted_once = || {
            let before = elapsed.replace(50_000_000);
            START + Nanos(before)
        };
        counter.read(|| elapsed.get(), interrupted_once);
        assert_eq!(counter.read(|| 50_000_007, || Time(0)), START + Nanos(50_000_007));
    }

    #[test]
    fn time_goes_on_when_the_shifted_ticks_wrap() {
        let (counter, wrap) = (counter(), 1 << SCALE_BITS);
        assert_eq!(counter.read(|| wrap - 5, || START), START);
        assert_eq!(counter.read(|| wrap + 2, || Time(0)), START + Nanos(7));
        assert_eq!(counter.trusted(counter.scaled(wrap + 3)), Some(START + Nanos(8)));
    }

    #[test]
    fn time_goes_on_when_the_counter_restarts() {
        let counter = counter();
        assert_eq!(counter.read(|| 1 << 50, || START), START);
        assert_eq!(counter.read(|| (1 << 50) + 7, || Time(0)), START + Nanos(7));
        let woken = START + Nanos::HOUR;
        assert_eq!(counter.read(|| 3, || woken), woken);
        assert_eq!(counter.read(|| 8, || Time(0)), woken + Nanos(5));
    }
}
