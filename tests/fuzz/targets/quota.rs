//! Any text is an error or a quota that round-trips, and letter case and outer spaces never matter.
#![no_main]

use rateweir::{Quota, RateLimiter, SlidingWindow};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let parsed = text.parse::<Quota>();
    match &parsed {
        Ok(quota) => {
            assert_eq!(quota.to_string().parse(), Ok(*quota));
            assert_eq!(SlidingWindow::new(*quota).available(), quota.count());
        }
        Err(error) => assert!(!error.to_string().contains(char::is_control)),
    }
    if text.len() < 250 {
        assert_eq!(format!(" {}\r\n", text.to_ascii_uppercase()).parse(), parsed);
    }
});
