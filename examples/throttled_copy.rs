//! Copies standard input to standard output at a limited number of bytes a second.
//!
//! ```sh
//! cargo run --example throttled_copy -- '2_000/s burst 100' < README.md
//! ```

use std::io;

use clap::Parser;
use rateweir::{Quota, Throttled, TokenBucket};

/// Copies standard input to standard output, at a limited rate.
#[derive(Parser)]
struct Options {
    /// Bytes per period, such as "1_000_000/s burst 20_000"
    quota: Quota,
}

fn main() -> io::Result<()> {
    let bandwidth = TokenBucket::new(Options::parse().quota);
    let copied =
        io::copy(&mut Throttled::new(io::stdin().lock(), bandwidth), &mut io::stdout().lock())?;
    eprintln!("copied {copied} bytes");
    Ok(())
}
