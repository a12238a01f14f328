//! Iterators and streams held to a limit of one token an item.

#[cfg(feature = "tokio")]
use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

#[cfg(feature = "tokio")]
use futures_core::Stream;

#[cfg(feature = "tokio")]
use super::poll::Turn;
use crate::{decision::Denied, rate_limiter::RateLimiter};

/// An iterator that blocks for one token before each item.
///
/// It yields `Err` when the limiter will not let it wait: the quota never refills, or the queue is
/// full. The item is then kept for the next call.
///
/// ```
/// use rateweir::{Quota, ThrottledIter, TokenBucket};
///
/// let pace = TokenBucket::new(Quota::per_second(1_000).with_burst(1));
/// for job in ThrottledIter::new(["a", "b", "c"], &pace) {
///     println!("{}", job?); // a millisecond apart
/// }
/// # Ok::<(), rateweir::Denied>(())
/// ```
#[derive(Debug)]
#[must_use = "iterators are lazy"]
pub struct ThrottledIter<I: Iterator, L> {
    items: I,
    limiter: L,
    held: Option<I::Item>,
}

impl<I: Iterator, L: RateLimiter> ThrottledIter<I, L> {
    /// Holds `items` to `limiter`.
    pub fn new(items: impl IntoIterator<IntoIter = I>, limiter: L) -> Self {
        Self { items: items.into_iter(), limiter, held: None }
    }
}

impl<I: Iterator, L: RateLimiter> Iterator for ThrottledIter<I, L> {
    type Item = Result<I::Item, Denied>;

    fn next(&mut self) -> Option<Self::Item> {
        self.held = Some(self.held.take().or_else(|| self.items.next())?);
        self.limiter.acquire_blocking(1).map(|_| self.held.take()).transpose()
    }
}

/// A stream that waits for one token before each item. Cancelling a `next()` loses no item.
///
/// It yields `Err` as [`ThrottledIter`] does.
///
/// ```
/// use futures_util::{TryStreamExt, stream};
/// use rateweir::{Quota, ThrottledStream, TokenBucket};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), rateweir::Denied> {
/// let pace = TokenBucket::new(Quota::per_second(1_000).with_burst(1));
/// let jobs: Vec<_> = ThrottledStream::new(stream::iter(1..=3), pace).try_collect().await?;
/// assert_eq!(jobs, [1, 2, 3]);
/// # Ok(()) }
/// ```
#[cfg(feature = "tokio")]
#[derive(Debug)]
#[must_use = "streams do nothing unless polled"]
pub struct ThrottledStream<S: Stream, L> {
    items: Pin<Box<S>>,
    limiter: Arc<L>,
    held: Option<S::Item>,
    turn: Turn,
}

// The held item is never pinned.
#[cfg(feature = "tokio")]
impl<S: Stream, L> Unpin for ThrottledStream<S, L> {}

#[cfg(feature = "tokio")]
impl<S: Stream, L: RateLimiter + 'static> ThrottledStream<S, L> {
    /// Holds `items` to `limiter`. To share a limiter, pass an `Arc` of it.
    pub fn new(items: S, limiter: L) -> Self {
        Self {
            items: Box::pin(items),
            limiter: Arc::new(limiter),
            held: None,
            turn: Turn::default(),
        }
    }
}

#[cfg(feature = "tokio")]
impl<S: Stream, L: RateLimiter + 'static> Stream for ThrottledStream<S, L> {
    type Item = Result<S::Item, Denied>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { items, limiter, held, turn } = self.get_mut();
        if held.is_none() {
            *held = ready!(items.as_mut().poll_next(cx));
        }
        match held {
            Some(_) => turn
                .poll_take(cx, limiter, 1)
                .map(|verdict| verdict.map(|_| held.take()).transpose()),
            None => Poll::Ready(None),
        }
    }
}
