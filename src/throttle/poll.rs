//! Throttling for tokio's poll-based traits.

use std::{
    fmt, io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    task::JoinHandle,
};

use super::{Throttled, may_retry_smaller, try_take};
use crate::{
    decision::{Denied, Granted},
    limit::Access,
    quota::SECOND,
    rate_limiter::RateLimiter,
};

/// One direction's wait for tokens.
///
/// The wait runs as a task. A cancelled `read` leaves the wrapper alive but never polled, and a
/// place in line held by the wrapper itself would then block everyone who shares the limiter.
#[derive(Debug, Default)]
pub struct Turn(Option<(u64, JoinHandle<Result<Unused, Denied>>)>);

/// Tokens that go back unless they are collected.
struct Unused {
    granted: Option<Granted>,
    granted_at: u64,
    limiter: Arc<dyn RateLimiter>,
}

impl Unused {
    /// Wrappers that lay idle after a cancelled call must not all spend old grants at once, nor spend
    /// them during a pause.
    fn collect(mut self) -> Option<Granted> {
        let is_good = self.limiter.as_limit().with(Access::Existing, |slot| {
            slot.now().saturating_sub(self.granted_at) <= SECOND && !slot.is_paused()
        });
        self.granted.take_if(|_| is_good)
    }
}

impl Drop for Unused {
    fn drop(&mut self) {
        if let Some(granted) = self.granted.take() {
            self.limiter.settle(granted, 0);
        }
    }
}

impl fmt::Debug for Unused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.granted.fmt(f)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some((_, task)) = &self.0 {
            task.abort();
        }
    }
}

impl Turn {
    /// Tokens for some of `wanted`; for more than that, if an earlier call wanted more.
    pub fn poll_take<L: RateLimiter + 'static>(
        &mut self,
        cx: &mut Context<'_>,
        limiter: &Arc<L>,
        mut wanted: usize,
    ) -> Poll<Result<Granted, Denied>> {
        loop {
            let (size, task) = match &mut self.0 {
                Some(waiting) => waiting,
                idle => match try_take(limiter, wanted) {
                    Ok(granted) => return Poll::Ready(Ok(granted)),
                    Err(size) => {
                        idle.insert((size, tokio::spawn(wait(Arc::clone(limiter) as _, size))))
                    }
                },
            };
            let (size, outcome) = (*size, ready!(Pin::new(task).poll(cx)));
            self.0 = None;
            match outcome.map(|verdict| verdict.map(Unused::collect)) {
                Ok(Ok(Some(granted))) => return Poll::Ready(Ok(granted)),
                Ok(Ok(None)) => {}
                Ok(Err(denied)) if may_retry_smaller(&denied, size) => {
                    wanted = wanted.min(size as usize / 2)
                }
                Ok(Err(denied)) => return Poll::Ready(Err(denied)),
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                // The task's runtime shut down. If this one lives on, it can start another.
                _ => {
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
            }
        }
    }
}

async fn wait(limiter: Arc<dyn RateLimiter>, size: u64) -> Result<Unused, Denied> {
    let granted = limiter.acquire(size).await?;
    Ok(Unused {
        granted: Some(granted),
        granted_at: limiter.as_limit().clock().now_nanos(),
        limiter,
    })
}

impl<T: AsyncRead + Unpin, L: RateLimiter + 'static> AsyncRead for Throttled<T, L> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { inner, limiter, reading, .. } = self.get_mut();
        let granted =
            ready!(reading.poll_take(cx, limiter, buffer.remaining())).map_err(io::Error::other)?;
        let mut part = ReadBuf::new(
            buffer.initialize_unfilled_to(buffer.remaining().min(granted.cost() as usize)),
        );
        let outcome = Pin::new(inner).poll_read(cx, &mut part);
        let read = part.filled().len();
        buffer.advance(read);
        limiter.settle(granted, read as u64);
        outcome
    }
}

impl<T: AsyncWrite + Unpin, L: RateLimiter + 'static> AsyncWrite for Throttled<T, L> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Self { inner, limiter, writing, .. } = self.get_mut();
        let granted =
            ready!(writing.poll_take(cx, limiter, buffer.len())).map_err(io::Error::other)?;
        let outcome =
            Pin::new(inner).poll_write(cx, &buffer[..buffer.len().min(granted.cost() as usize)]);
        limiter.settle(
            granted,
            if let Poll::Ready(Ok(written)) = outcome { written as u64 } else { 0 },
        );
        outcome
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().inner).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().inner).poll_shutdown(cx)
    }
}
