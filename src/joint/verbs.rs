//! The verbs that both kinds of joint have.

/// Writes them for a type with a `patience` field, a `parts` method, and a `collect` function that
/// turns the grants into `$grants`. The async verbs take `$receiver`.
macro_rules! joint_verbs {
    ($grants:ty, $this:ident: $receiver:ty) => {
        /// Sets who goes first when it has to wait. The default is [`Priority::Normal`](crate::Priority).
        #[must_use]
        pub fn priority(mut self, priority: $crate::engine::Priority) -> Self {
            self.patience.priority = priority;
            self
        }

        /// For a future that may be left unpolled without being dropped, as in a `poll_read`. Once it
        /// is overdue by a tenth of a second or two, those behind it go ahead. It keeps its turn for
        /// when it is polled again.
        #[must_use]
        pub fn may_be_abandoned(mut self) -> Self {
            self.patience.may_be_abandoned = true;
            self
        }

        #[inline(never)]
        fn take_all(&self) -> Result<$grants, Denied> {
            let request = |_, cost| $crate::engine::Take::exactly(cost);
            super::attempt::take_all(&self.parts(), request).map(Self::collect)
        }

        /// As [`RateLimiter::peek`], on all the limits.
        ///
        /// # Errors
        ///
        /// The refusal with the longest wait.
        pub fn peek(&self) -> Result<$grants, Denied> {
            super::attempt::peek_all(&self.parts()).map(Self::collect)
        }

        /// As [`RateLimiter::acquire_blocking`].
        ///
        /// # Errors
        ///
        /// At once, if a cost can never fit or a queue is full.
        #[cfg(feature = "std")]
        pub fn acquire_blocking(&self) -> Result<$grants, Denied> {
            $crate::wait::all_blocking(&self.parts(), self.patience).map(Self::collect)
        }

        /// As [`RateLimiter::acquire_blocking_timeout`].
        ///
        /// # Errors
        ///
        /// As [`acquire_blocking`](Self::acquire_blocking), or when the wait is longer than `timeout`.
        #[cfg(feature = "std")]
        pub fn acquire_blocking_timeout(&self, timeout: Duration) -> Result<$grants, Denied> {
            let patience = Patience { timeout: Some(timeout), ..self.patience };
            $crate::wait::all_blocking(&self.parts(), patience).map(Self::collect)
        }

        /// As [`RateLimiter::acquire`].
        ///
        /// # Errors
        ///
        /// At once, if a cost can never fit or a queue is full.
        #[cfg(feature = "std")]
        pub async fn acquire($this: $receiver) -> Result<$grants, Denied>
        where
            for<'t> &'t (): $crate::wait::HasTimer,
        {
            $crate::wait::all_async(&$this.parts(), $this.patience).await.map(Self::collect)
        }

        /// As [`RateLimiter::acquire_timeout`].
        ///
        /// # Errors
        ///
        /// As [`acquire`](Self::acquire), or when the wait is longer than `timeout`.
        #[cfg(feature = "std")]
        pub async fn acquire_timeout($this: $receiver, timeout: Duration) -> Result<$grants, Denied>
        where
            for<'t> &'t (): $crate::wait::HasTimer,
        {
            let patience = Patience { timeout: Some(timeout), ..$this.patience };
            $crate::wait::all_async(&$this.parts(), patience).await.map(Self::collect)
        }
    };
}

pub(super) use joint_verbs;
