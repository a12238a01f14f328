//! Wrappers that hold bytes and items to a limit.

mod items;
#[cfg(feature = "tokio")]
mod poll;

use std::{
    io::{self, Read, Write},
    sync::Arc,
};

pub use self::items::ThrottledIter;
#[cfg(feature = "tokio")]
pub use self::items::ThrottledStream;
use crate::{
    decision::{Denied, Granted, Reason},
    limit::{Access, Manner, slot::Slot},
    quota::SECOND,
    rate_limiter::RateLimiter,
    ratio::{Ratio, wide},
};

/// With nothing banked, bytes move in pieces worth this much time: small enough to look even, large
/// enough for a timer.
const PIECE_NANOS: u64 = SECOND / 100;

/// A reader or writer held to a limit of one token a byte.
///
/// It implements [`Read`] and [`Write`], and with the `tokio` feature `AsyncRead` and `AsyncWrite`,
/// when the inner value does. Buffers of any size are split, and only the bytes that move are charged.
/// It buffers nothing, so a short write, an error or a cancelled call loses nothing. To share a limit,
/// give each wrapper a reference or an `Arc` of one limiter; they take turns.
///
/// Give a token bucket a burst of at least 10 ms of its rate. It then makes up for late timers. A
/// limiter that banks no credit runs slow by the timer's lateness on each piece.
///
/// An async read takes its turn before it knows what there is, so finding the end of the input can
/// take one more wait.
///
/// # Errors
///
/// A quota under which no byte can ever pass, or a full queue, is an [`io::Error`] that holds the
/// [`Denied`].
///
/// ```
/// use rateweir::{Quota, Throttled, TokenBucket};
///
/// let bandwidth = TokenBucket::new(Quota::per_second(1_000_000).with_burst(10_000));
/// let mut output = Throttled::new(Vec::new(), &bandwidth);
/// std::io::copy(&mut &[7; 30_000][..], &mut output)?; // takes 20 ms
/// assert_eq!(output.into_inner().len(), 30_000);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Throttled<T, L> {
    inner: T,
    limiter: Arc<L>,
    /// Bytes that a blocking read has delivered and not been granted.
    unpaid: usize,
    #[cfg(feature = "tokio")]
    reading: poll::Turn,
    #[cfg(feature = "tokio")]
    writing: poll::Turn,
}

impl<T, L: RateLimiter> Throttled<T, L> {
    /// Holds `inner` to `limiter`. Async use needs a limiter that is `'static`, such as an `Arc`, and
    /// an inner value that is `Unpin`.
    pub fn new(inner: T, limiter: L) -> Self {
        Self {
            inner,
            limiter: Arc::new(limiter),
            unpaid: 0,
            #[cfg(feature = "tokio")]
            reading: poll::Turn::default(),
            #[cfg(feature = "tokio")]
            writing: poll::Turn::default(),
        }
    }

    /// The inner value.
    pub fn get_ref(&self) -> &T {
        &self.inner
    }

    /// The inner value. Bytes moved through it directly are not charged.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.inner
    }

    /// Unwraps the inner value.
    pub fn into_inner(self) -> T {
        self.inner
    }

    fn pay(&mut self) -> Result<(), Denied> {
        while self.unpaid > 0 {
            self.unpaid -= take_blocking(&self.limiter, self.unpaid)?.cost() as usize;
        }
        Ok(())
    }
}

/// How many of `wanted` bytes to move next: all that is banked, or else one piece.
fn next_size(slot: &dyn Slot, wanted: usize) -> u64 {
    let quota = slot.quota();
    // At most half the capacity, so that the other half can fill while the timer is late.
    let piece = Ratio::new(wide(quota.count, PIECE_NANOS), quota.period)
        .tokens()
        .min(slot.capacity() / 2)
        .max(1);
    let mut size = wanted as u64;
    // "Banked" means that the last piece of it could go now, which a shaper never allows.
    while size > piece && slot.judge(slot.queued().saturating_add(size - piece), piece).is_err() {
        size = piece.max(size / 2);
    }
    size
}

/// Takes tokens for the next of `wanted` bytes if they are there, or says how many to wait for.
fn try_take(limiter: &impl RateLimiter, wanted: usize) -> Result<Granted, u64> {
    limiter.as_limit().with(Access::to_charge(wanted as u64), |slot| {
        let size = next_size(slot, wanted);
        slot.take(size, Manner::InTurn).map_err(|_| size)
    })
}

/// Whether a piece stopped fitting because the quota shrank during the wait, so a smaller one may.
fn may_retry_smaller(denied: &Denied, size: u64) -> bool {
    denied.reason() == Reason::NeverFits && size > 1
}

fn take_blocking(limiter: &impl RateLimiter, mut wanted: usize) -> Result<Granted, Denied> {
    loop {
        let size = match try_take(limiter, wanted) {
            Ok(granted) => return Ok(granted),
            Err(size) => size,
        };
        match limiter.acquire_blocking(size) {
            Err(denied) if may_retry_smaller(&denied, size) => wanted = size as usize / 2,
            verdict => return verdict,
        }
    }
}

impl<T: Read, L: RateLimiter> Read for Throttled<T, L> {
    /// Reads first and waits afterwards, so that a reader with nothing to read holds no tokens.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.pay().map_err(io::Error::other)?;
        let size = self.limiter.as_limit().with(Access::Existing, |slot| {
            match slot.judge(0, buffer.len().min(1) as u64) {
                Err(denied)
                    if matches!(denied.reason(), Reason::NeverFits | Reason::TooManyKeys) =>
                {
                    Err(io::Error::other(denied))
                }
                _ => Ok(next_size(slot, buffer.len()) as usize),
            }
        })?;
        let read = self.inner.read(&mut buffer[..size])?;
        self.unpaid = read;
        // The bytes cannot be put back. If they cannot be paid for now, the next read waits or fails.
        _ = self.pay();
        Ok(read)
    }
}

impl<T: Write, L: RateLimiter> Write for Throttled<T, L> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        let granted = take_blocking(&self.limiter, buffer.len()).map_err(io::Error::other)?;
        let written = self.inner.write(&buffer[..granted.cost() as usize]);
        self.limiter.settle(granted, *written.as_ref().unwrap_or(&0) as u64);
        written
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
