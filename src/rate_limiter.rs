//! The verbs that every limiter answers to.

use std::{sync::Arc, time::Duration};

#[cfg(feature = "tokio")]
use crate::wait::Acquire;
use crate::{
    decision::{Denied, Granted, Reservation},
    limit::{Access, Limit, Manner},
    quota::Quota,
    ratio::saturate,
    wait,
};

/// Seals [`RateLimiter`]: it is public only so that it can be a supertrait.
pub trait AsLimit: Send + Sync {
    #[doc(hidden)]
    fn as_limit(&self) -> &dyn Limit;

    /// Implemented without `dyn`, so that the common call is inlined.
    #[doc(hidden)]
    fn take_from_limit(&self, cost: u64, manner: Manner) -> Result<Granted, Denied>;
}

/// One limit, of any algorithm: a direct limiter, or one [`Key`](crate::Key) of a keyed limiter.
///
/// Every method takes `&self` and is safe to call from many threads. References, `Box`es and `Arc`s
/// of limiters are limiters too. The trait is sealed.
///
/// ```
/// use rateweir::{Quota, RateLimiter, SlidingLog, TokenBucket};
///
/// let quota = Quota::per_minute(2);
/// let limiters: [Box<dyn RateLimiter>; 2] = [Box::new(TokenBucket::new(quota)), Box::new(SlidingLog::new(quota))];
/// for limiter in &limiters {
///     assert!(limiter.try_acquire(2).is_ok());
///     assert!(limiter.try_acquire(1).is_err());
/// }
/// ```
///
/// # Waiting
///
/// Waiters are served first come, first served, and are charged at the moment they are let through.
/// One that is dropped or times out is charged nothing, and those behind it move up. Other calls get
/// only the tokens that no waiter needs.
pub trait RateLimiter: AsLimit {
    /// Takes `cost` tokens if they are there. `Ok` means "go now". A cost of zero always passes.
    ///
    /// # Errors
    ///
    /// [`Denied`] says when to retry. A refusal charges nothing.
    ///
    /// ```
    /// # use rateweir::{Quota, RateLimiter, TokenBucket};
    /// # let bucket = TokenBucket::new(Quota::per_second(10));
    /// match bucket.try_acquire(1) {
    ///     Ok(granted) => println!("{} left", granted.remaining()),
    ///     Err(denied) => println!("retry after {:?}", denied.retry_after()),
    /// }
    /// ```
    #[inline(always)]
    fn try_acquire(&self, cost: u64) -> Result<Granted, Denied> {
        self.take_from_limit(cost, Manner::Try)
    }

    /// Takes as many tokens as are there, up to `most`. [`Granted::cost`] says how many.
    ///
    /// # Errors
    ///
    /// If not even one is there.
    ///
    /// ```
    /// # use rateweir::{Quota, RateLimiter, TokenBucket};
    /// let bucket = TokenBucket::new(Quota::per_hour(10));
    /// assert_eq!(bucket.try_acquire_up_to(64)?.cost(), 10);
    /// # Ok::<(), rateweir::Denied>(())
    /// ```
    fn try_acquire_up_to(&self, most: u64) -> Result<Granted, Denied> {
        self.as_limit().take_between(most.min(1), most)
    }

    /// The answer that [`try_acquire`](Self::try_acquire) would give, with nothing charged.
    ///
    /// # Errors
    ///
    /// As `try_acquire`.
    ///
    /// ```
    /// # use rateweir::{Quota, RateLimiter, TokenBucket};
    /// let bucket = TokenBucket::new(Quota::per_hour(10));
    /// assert_eq!(bucket.peek(4)?.remaining(), 6);
    /// assert_eq!(bucket.available(), 10);
    /// # Ok::<(), rateweir::Denied>(())
    /// ```
    #[inline]
    fn peek(&self, cost: u64) -> Result<Granted, Denied> {
        self.take_from_limit(cost, Manner::Peek)
    }

    /// The largest cost that would pass now. [`peek`](Self::peek) has an example.
    #[inline]
    fn available(&self) -> u64 {
        self.peek(0).map_or(0, |granted| granted.remaining())
    }

    /// Waits for `cost` tokens. Dropping the future cancels the wait and charges nothing.
    ///
    /// A future that has been polled keeps its place in line until it finishes or is dropped, so do
    /// not set one aside.
    ///
    /// # Errors
    ///
    /// At once, if the cost can never fit or the queue is full.
    ///
    /// # Panics
    ///
    /// If it has to sleep outside a tokio runtime with timers. On a
    /// [`ManualClock`](crate::ManualClock) it needs no runtime.
    ///
    /// With a [`TokioClock`](crate::TokioClock) and paused time, a test does not really sleep:
    ///
    /// ```
    /// use rateweir::{Quota, RateLimiter, TokenBucket, TokioClock};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), rateweir::Denied> {
    /// // In a `#[tokio::test(start_paused = true)]`:
    /// let bucket = TokenBucket::with_clock(Quota::per_minute(1), TokioClock::new());
    /// let start = tokio::time::Instant::now();
    /// for _ in 0..3 {
    ///     bucket.acquire(1).await?;
    /// }
    /// assert_eq!(start.elapsed().as_secs(), 120);
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "tokio")]
    #[inline]
    fn acquire(&self, cost: u64) -> Acquire<'_> {
        Acquire::new(self.as_limit(), cost, None)
    }

    /// As [`acquire`](Self::acquire), but gives up after `timeout` on the limiter's clock.
    ///
    /// # Errors
    ///
    /// Also [`Reason::TimedOut`](crate::Reason::TimedOut): at once, if the wait is already known to
    /// be too long.
    ///
    /// ```
    /// # use rateweir::{Quota, RateLimiter, Reason, TokenBucket};
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() {
    /// let bucket = TokenBucket::new(Quota::per_hour(1)).starting_at(0);
    /// let denied = bucket.acquire_timeout(1, Duration::from_secs(60)).await.unwrap_err();
    /// assert_eq!(denied.reason(), Reason::TimedOut);
    /// # }
    /// ```
    #[cfg(feature = "tokio")]
    #[inline]
    fn acquire_timeout(&self, cost: u64, timeout: Duration) -> Acquire<'_> {
        Acquire::new(self.as_limit(), cost, Some(timeout))
    }

    /// Blocks this thread until it has `cost` tokens.
    ///
    /// # Errors
    ///
    /// At once, if the cost can never fit or the queue is full.
    ///
    /// ```
    /// # use rateweir::{Quota, RateLimiter, TokenBucket};
    /// let bucket = TokenBucket::new(Quota::per_second(1_000).with_burst(1));
    /// for _ in 0..3 {
    ///     bucket.acquire_blocking(1)?; // a millisecond apart
    /// }
    /// # Ok::<(), rateweir::Denied>(())
    /// ```
    #[inline]
    fn acquire_blocking(&self, cost: u64) -> Result<Granted, Denied> {
        self.take_from_limit(cost, Manner::InTurn)
            .or_else(|_| wait::blocking_on(self.as_limit(), cost, None))
    }

    /// As [`acquire_blocking`](Self::acquire_blocking), but gives up after `timeout` on the
    /// limiter's clock.
    ///
    /// # Errors
    ///
    /// Also [`Reason::TimedOut`](crate::Reason::TimedOut): at once, if the wait is already known to
    /// be too long.
    ///
    /// ```
    /// # use rateweir::{Quota, RateLimiter, TokenBucket};
    /// # use std::time::Duration;
    /// let bucket = TokenBucket::new(Quota::per_hour(1)).starting_at(0);
    /// assert!(bucket.acquire_blocking_timeout(1, Duration::from_secs(60)).is_err());
    /// ```
    #[inline]
    fn acquire_blocking_timeout(&self, cost: u64, timeout: Duration) -> Result<Granted, Denied> {
        self.take_from_limit(cost, Manner::InTurn)
            .or_else(|_| wait::blocking_on(self.as_limit(), cost, Some(timeout)))
    }

    /// Books `cost` tokens now, and says how long to wait before using them.
    ///
    /// The two buckets and [`WarmUp`](crate::WarmUp) book ahead. The windows and the log do not:
    /// they grant with no delay or refuse. A later pause or change of quota does not move a booking.
    ///
    /// # Errors
    ///
    /// If the cost can never fit, a leaky bucket's queue is full, a pause is in force, or the booking
    /// would take tokens from callers who are waiting.
    ///
    /// ```
    /// # use rateweir::{ManualClock, Quota, RateLimiter, TokenBucket};
    /// # use std::time::Duration;
    /// let bucket = TokenBucket::with_clock(Quota::per_second(10), ManualClock::new());
    /// assert_eq!(bucket.reserve(10)?.delay(), Duration::ZERO);
    /// let second = bucket.reserve(5)?;
    /// assert_eq!(second.delay(), Duration::from_millis(500));
    /// bucket.cancel(second);
    /// assert_eq!(bucket.reserve(1)?.delay(), Duration::from_millis(100));
    /// # Ok::<(), rateweir::Denied>(())
    /// ```
    fn reserve(&self, cost: u64) -> Result<Reservation, Denied> {
        self.as_limit().with(Access::to_charge(cost), |slot| slot.reserve(cost))
    }

    /// Gives back a reservation that was not used. [`reserve`](Self::reserve) has an example.
    ///
    /// The tokens return only if nothing has been charged since. Later bookings keep their times, so
    /// freeing tokens ahead of them could let two callers act at once.
    fn cancel(&self, reservation: Reservation) {
        self.as_limit().with(Access::Existing, |slot| slot.cancel(&reservation));
    }

    /// Corrects a grant to what the work really cost. It never waits: it refunds the difference, or
    /// records debt that later callers wait out.
    ///
    /// A refund never overfills a bucket, and is dropped if the grant's window has ended or the grant
    /// came from another limiter or key.
    ///
    /// ```
    /// # use rateweir::{Quota, RateLimiter, TokenBucket};
    /// let tokens = TokenBucket::new(Quota::per_day(1_000));
    /// let estimate = tokens.try_acquire(600)?;
    /// tokens.settle(estimate, 250);
    /// assert_eq!(tokens.available(), 750);
    /// # Ok::<(), rateweir::Denied>(())
    /// ```
    fn settle(&self, granted: Granted, actual_cost: u64) {
        if actual_cost != granted.cost() {
            let access = Access::to_charge(actual_cost.saturating_sub(granted.cost()));
            self.as_limit().with(access, |slot| slot.settle(granted.receipt, actual_cost));
        }
    }

    /// Changes the quota, for those already waiting too.
    ///
    /// What is in use stays in use, up to the new capacity, and debt is kept. So a larger capacity is
    /// available at once, and the same or a smaller one hands an exhausted client nothing.
    ///
    /// On a [`Key`](crate::Key) it replaces the default for that key alone, and keeps the key
    /// stored, until it is set to the default again.
    ///
    /// ```
    /// # use rateweir::{Quota, RateLimiter, TokenBucket};
    /// let bucket = TokenBucket::new(Quota::per_day(10));
    /// bucket.try_acquire(10)?;
    /// bucket.set_quota(Quota::per_day(25));
    /// assert_eq!(bucket.available(), 15);
    /// # Ok::<(), rateweir::Denied>(())
    /// ```
    fn set_quota(&self, quota: Quota) {
        self.as_limit().set_quota(quota);
    }

    /// Refuses everything for `duration`, and holds those already waiting. Refill goes on meanwhile.
    /// Of two pauses, the later end wins.
    ///
    /// ```
    /// # use rateweir::{Quota, RateLimiter, Reason, TokenBucket};
    /// # use std::time::Duration;
    /// let bucket = TokenBucket::new(Quota::per_second(10));
    /// bucket.pause(Duration::from_secs(120)); // the server said "Retry-After: 120"
    /// assert_eq!(bucket.try_acquire(1).unwrap_err().reason(), Reason::Paused);
    /// bucket.reset();
    /// assert_eq!(bucket.available(), 10);
    /// ```
    fn pause(&self, duration: Duration) {
        self.as_limit().with(Access::Create, |slot| slot.pause(saturate(duration.as_nanos())));
    }

    /// Forgets all usage, debt and any pause. [`pause`](Self::pause) has an example.
    fn reset(&self) {
        self.as_limit().with(Access::Existing, |slot| slot.reset());
    }
}

macro_rules! through_pointer {
    ($($pointer:ty),*) => {$(
        impl<L: RateLimiter + ?Sized> AsLimit for $pointer {
            #[inline]
            fn as_limit(&self) -> &dyn Limit {
                (**self).as_limit()
            }

            #[inline(always)]
            fn take_from_limit(&self, cost: u64, manner: Manner) -> Result<Granted, Denied> {
                (**self).take_from_limit(cost, manner)
            }
        }

        impl<L: RateLimiter + ?Sized> RateLimiter for $pointer {}
    )*};
}

through_pointer!(&L, Box<L>, Arc<L>);
