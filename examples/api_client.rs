//! A client that stays inside an API's 500 requests and 200,000 tokens a minute, and uses all of it.
//!
//! Fifty workers share both budgets. Each call reserves the most tokens it could use, and settles to
//! what it did use. The API is a mock, and ten minutes pass in virtual time.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use rateweir::{Denied, Joint, Quota, TokenBucket, TokioClock};
use tokio::time::{Instant, sleep, timeout};

const REQUESTS: u64 = 500;
const TOKENS: u64 = 200_000;
const MINUTES: u64 = 10;

struct Client {
    requests: TokenBucket<TokioClock>,
    tokens: TokenBucket<TokioClock>,
    api: MockApi,
}

impl Client {
    /// This is all that the job takes.
    async fn complete(&self, most_tokens: u64) -> Result<(), Denied> {
        let call = Joint::new([(&self.requests, 1), (&self.tokens, most_tokens)]);
        let granted = call.acquire().await?;
        let used = self.api.complete(most_tokens).await;
        call.settle(granted, [1, used]);
        Ok(())
    }
}

/// Enforces the two buckets with arithmetic of its own.
struct MockApi(Mutex<Books>);

struct Books {
    updated: Instant,
    /// Requests and tokens, in sixty-thousandths, so that each millisecond adds a whole number.
    levels: [u64; 2],
    calls: u64,
    tokens_used: u64,
    over_limit: u64,
}

impl MockApi {
    const FULL: [u64; 2] = [REQUESTS * 60_000, TOKENS * 60_000];

    async fn complete(&self, most_tokens: u64) -> u64 {
        let used = self.charge(most_tokens);
        sleep(Duration::from_millis(300 + used / 10)).await;
        used
    }

    fn charge(&self, most_tokens: u64) -> u64 {
        let books = &mut *self.0.lock().unwrap();
        let millis =
            std::mem::replace(&mut books.updated, Instant::now()).elapsed().as_millis() as u64;
        books.calls += 1;
        let used = most_tokens * (40 + books.calls * 37 % 61) / 100;
        for ((level, full), cost) in books.levels.iter_mut().zip(Self::FULL).zip([1, used]) {
            *level = full.min(*level + millis * full / 60_000);
            books.over_limit += u64::from(*level < cost * 60_000);
            *level = level.saturating_sub(cost * 60_000);
        }
        books.tokens_used += used;
        used
    }
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    let bucket = |count| TokenBucket::with_clock(Quota::per_minute(count), TokioClock::new());
    let books = Books {
        updated: Instant::now(),
        levels: MockApi::FULL,
        calls: 0,
        tokens_used: 0,
        over_limit: 0,
    };
    let client = Arc::new(Client {
        requests: bucket(REQUESTS),
        tokens: bucket(TOKENS),
        api: MockApi(Mutex::new(books)),
    });

    let work = async |client: Arc<Client>, most_tokens| {
        let mut calls = 0;
        let forever = async {
            while client.complete(most_tokens).await.is_ok() {
                calls += 1;
            }
        };
        timeout(Duration::from_secs(MINUTES * 60), forever).await.ok();
        calls
    };
    let workers: Vec<_> = (0..50)
        .map(|index| tokio::spawn(work(client.clone(), if index < 45 { 600 } else { 20_000 })))
        .collect();
    let calls = futures_util::future::try_join_all(workers).await.unwrap();

    let books = client.api.0.lock().unwrap();
    // The buckets start full, so the budget is one minute's worth more than the run.
    let share =
        |used: u64, per_minute: u64| 100.0 * used as f64 / (per_minute * (MINUTES + 1)) as f64;
    let (small, large) = (calls[..45].iter().min().unwrap(), calls[45..].iter().min().unwrap());
    println!(
        "| tokens used | requests used | over-limit calls | fewest calls by a small worker | by a large one |"
    );
    println!("| --- | --- | --- | --- | --- |");
    println!(
        "| {:.1}% | {:.1}% | {} | {small} | {large} |",
        share(books.tokens_used, TOKENS),
        share(books.calls, REQUESTS),
        books.over_limit
    );
    assert!(share(books.tokens_used, TOKENS) >= 99.0 && books.over_limit == 0 && *large > 0);
}
