//! A burst of five passes, the sixth request is told when to come back, and it passes then.

use rateweir::{Quota, RateLimiter, TokenBucket};

fn main() {
    let bucket = TokenBucket::new(Quota::per_second(2).with_burst(5));
    for request in 1..=8 {
        match bucket.try_acquire(1) {
            Ok(granted) => println!("request {request}: go, {} left", granted.remaining()),
            Err(denied) => {
                println!("request {request}: {denied}");
                std::thread::sleep(denied.retry_after().unwrap_or_default());
            }
        }
    }
}
