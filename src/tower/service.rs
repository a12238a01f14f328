//! The service that the layer wraps around yours.

use std::{
    fmt,
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
};

use http::{Request, Response};
use tower_service::Service;

use super::{
    future::{RateLimitBody, RateLimitFuture, own, with_notice},
    policy::Policy,
};

/// A service behind a [`RateLimitLayer`](crate::RateLimitLayer). Clones share the limits, and
/// polling for readiness charges nothing.
#[derive(Clone)]
pub struct RateLimitService<S> {
    pub(super) inner: S,
    pub(super) policy: Arc<Policy>,
}

impl<S, In, Out> Service<Request<In>> for RateLimitService<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    In: Send + 'static,
{
    type Response = Response<RateLimitBody<Out>>;
    type Error = S::Error;
    type Future = RateLimitFuture<S::Future, Out, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (parts, body) = request.into_parts();
        let settings = &self.policy.settings;
        let charges = match self.policy.rule_now(&parts) {
            Ok(ruling) if settings.lets_through(&parts, &ruling) => {
                return RateLimitFuture::passed(
                    self.inner.call(Request::from_parts(parts, body)),
                    settings.notice(&ruling),
                );
            }
            Ok(ruling) => return RateLimitFuture::refused(settings.refusal(&parts, &ruling)),
            Err(charges) => charges,
        };
        // Readiness can hold a permit, which a waiting request must not keep from others. So the
        // service that was polled ready is dropped, and a clone is polled once the request may go.
        self.inner = self.inner.clone();
        let (mut inner, policy) = (self.inner.clone(), Arc::clone(&self.policy));
        RateLimitFuture::later(async move {
            let ruling = policy.rule_later(&charges).await;
            if !policy.settings.lets_through(&parts, &ruling) {
                return Ok(own(policy.settings.refusal(&parts, &ruling)));
            }
            let notice = policy.settings.notice(&ruling);
            poll_fn(|cx| inner.poll_ready(cx)).await?;
            Ok(with_notice(inner.call(Request::from_parts(parts, body)).await?, &notice))
        })
    }
}

impl<S: fmt::Debug> fmt::Debug for RateLimitService<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitService").field("inner", &self.inner).finish_non_exhaustive()
    }
}
