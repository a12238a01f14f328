//! Feeds the same bursty traffic to every algorithm, and draws what each let through.
//!
//! ```sh
//! cargo run --example compare_algorithms > docs/algorithms.svg
//! ```

use std::time::Duration;

use rateweir::{
    FixedWindow, LeakyBucket, ManualClock, Quota, RateLimiter, SlidingLog, SlidingWindow,
    TokenBucket, WarmUp,
};

const QUOTA: Quota = Quota::per_second(20);
const SECONDS: u64 = 8;
const BAR_MS: u64 = 50;
const LEFT: u64 = 190;
const PIXELS_PER_SECOND: u64 = 80;
const ROW: u64 = 66;

/// Arrival times in milliseconds: two bursts around a window's edge, a trickle, and a long overload.
fn traffic() -> Vec<u64> {
    let bursts = [900, 1_050].into_iter().flat_map(|start| start..start + 25);
    bursts.chain((2_500..4_000).step_by(200)).chain((4_500..7_000).step_by(10)).collect()
}

/// When each admitted request starts. A shaper books a later start; the others pass now or refuse.
fn starts<L: RateLimiter>(shapes: bool, make: impl Fn(Quota, ManualClock) -> L) -> Vec<u64> {
    let clock = ManualClock::new();
    let limiter = make(QUOTA, clock.clone());
    let admit = |arrival| {
        clock.set(Duration::from_millis(arrival));
        let delay = if shapes {
            limiter.reserve(1).ok()?.delay()
        } else {
            limiter.try_acquire(1).map(|_| Duration::ZERO).ok()?
        };
        Some(arrival + delay.as_millis() as u64)
    };
    traffic().into_iter().filter_map(admit).collect()
}

fn draw_row(row: u64, name: &str, times: &[u64]) {
    let floor = 40 + (row + 1) * ROW;
    let in_span = |start: u64, length: u64| {
        times.iter().filter(|time| (start..start + length).contains(time)).count() as u64
    };
    let peak = times.iter().map(|&start| in_span(start, 1_000)).max().unwrap_or(0);
    println!(r#"<text x="12" y="{}" font-weight="bold">{name}</text>"#, floor - 22);
    println!(
        r##"<text x="12" y="{}" font-size="11" fill="#555">{} in all, at most {peak} in 1 s</text>"##,
        floor - 6,
        times.len()
    );
    println!(r##"<path d="M{LEFT} {floor}h{}" stroke="#999"/>"##, SECONDS * PIXELS_PER_SECOND);
    let colour = if row == 0 { "#777" } else { "#1f6fb2" };
    for start in (0..SECONDS * 1_000).step_by(BAR_MS as usize) {
        if let height @ 1.. = in_span(start, BAR_MS) * 9 / 4 {
            let x = LEFT + start * PIXELS_PER_SECOND / 1_000;
            println!(
                r#"<rect x="{x}" y="{}" width="3" height="{height}" fill="{colour}"/>"#,
                floor - height
            );
        }
    }
}

fn main() {
    let rows = [
        ("Offered", traffic()),
        ("TokenBucket", starts(false, TokenBucket::with_clock)),
        ("LeakyBucket (reserve)", starts(true, LeakyBucket::with_clock)),
        ("FixedWindow", starts(false, FixedWindow::with_clock)),
        ("SlidingWindow", starts(false, SlidingWindow::with_clock)),
        ("SlidingLog", starts(false, SlidingLog::with_clock)),
        (
            "WarmUp (2 s)",
            starts(false, |quota, clock| WarmUp::with_clock(quota, Duration::from_secs(2), clock)),
        ),
    ];
    let (width, height) =
        (LEFT + SECONDS * PIXELS_PER_SECOND + 20, 40 + rows.len() as u64 * ROW + 28);
    println!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="13">"#
    );
    println!(r#"<rect width="100%" height="100%" fill="white"/>"#);
    println!(
        r#"<text x="12" y="24" font-size="15">Requests let through in each {BAR_MS} ms, under a quota of {QUOTA}</text>"#
    );
    for second in 0..=SECONDS {
        let x = LEFT + second * PIXELS_PER_SECOND;
        println!(r##"<path d="M{x} 40V{}" stroke="#e4e4e4"/>"##, height - 28);
        println!(
            r#"<text x="{x}" y="{}" font-size="11" text-anchor="middle">{second} s</text>"#,
            height - 10
        );
    }
    for (row, (name, times)) in (0..).zip(&rows) {
        draw_row(row, name, times);
    }
    println!("</svg>");
}
