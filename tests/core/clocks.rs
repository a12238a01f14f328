use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use rateweir::*;

use crate::support::*;

#[test]
fn both_monotonic_sources_keep_real_time() {
    for clock in [MonotonicClock::new(), MonotonicClock::os()] {
        // The clock's interval lies between an inner and an outer one, however the thread is scheduled.
        let (outer, start, inner) = (Instant::now(), clock.now_nanos(), Instant::now());
        std::thread::sleep(ms(20));
        let (inner, end, outer) = (inner.elapsed(), clock.now_nanos(), outer.elapsed());
        let measured = Duration::from_nanos(end - start);
        assert!(
            inner * 99 / 100 <= measured && measured <= outer * 101 / 100,
            "{clock:?}: {measured:?}"
        );
    }
    assert_eq!(format!("{:?}", MonotonicClock::os()), "MonotonicClock(OS)");
}

#[test]
fn the_system_clock_starts_at_the_unix_epoch() {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    assert!(Duration::from_nanos(SystemClock.now_nanos()).abs_diff(since_epoch) < secs(60));
}

#[test]
fn manual_clocks_share_their_time_and_saturate() {
    let clock = ManualClock::new();
    clock.clone().advance(secs(2));
    assert_eq!(clock.now_nanos(), 2_000_000_000);
    clock.set(NS);
    assert_eq!(clock.now_nanos(), 1);
    clock.advance(Duration::MAX);
    assert_eq!(clock.now_nanos(), u64::MAX);
}
