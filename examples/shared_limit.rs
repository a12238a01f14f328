//! One limit shared by any number of processes. Run several at once, and add up their last words:
//!
//! ```sh
//! cargo run --features redis --example shared_limit -- \
//!     --redis redis://127.0.0.1 --quota 100/hour --key ada --attempts 50
//! ```

use std::process::ExitCode;

use clap::Parser;
use rateweir::{Quota, RedisLimitError, RedisLimiter, RedisStore};

/// Tries a shared limit a number of times, and prints how many were admitted.
#[derive(Parser)]
struct Options {
    /// The server, such as redis://127.0.0.1:6379
    #[arg(long, value_name = "URL")]
    redis: String,
    /// The limit, such as 100/min
    #[arg(long)]
    quota: Quota,
    /// Whose limit to use
    #[arg(long)]
    key: String,
    /// How many times to try
    #[arg(long)]
    attempts: u64,
}

async fn count_admitted(options: &Options) -> Result<u64, RedisLimitError> {
    let store = RedisStore::open(&options.redis)?;
    let limiter = RedisLimiter::new(&store, "shared_limit", options.quota)?;
    let mut admitted = 0;
    for _ in 0..options.attempts {
        match limiter.try_acquire(&options.key, 1).await {
            Ok(_) => admitted += 1,
            Err(RedisLimitError::Denied(_)) => {}
            Err(failure) => return Err(failure),
        }
    }
    Ok(admitted)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    match count_admitted(&options).await {
        Ok(admitted) => println!("of {} attempts, admitted {admitted}", options.attempts),
        Err(failure) => {
            eprintln!("error: {failure}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
