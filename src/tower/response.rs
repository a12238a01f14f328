//! From a ruling to what the hook and the client are told.

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
    request::Parts,
};

use super::{
    Enforcement,
    headers::{Notice, number, whole_seconds},
    policy::{Ruling, Settings},
};
use crate::{decision::Denied, ratio::saturate};

/// What the layer made of a request. In a dry run, what it would have done.
///
/// ```
/// use rateweir::{Decision, RateLimitLayer};
///
/// let builder = RateLimitLayer::builder().on_decision(|request, decision| {
///     if let Decision::Refused { limit, denied, .. } = decision {
///         eprintln!("{:?} is over {limit}: {denied}", request.uri.path());
///     }
/// });
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Decision<'a> {
    /// No limit applies.
    Exempt,
    /// The request goes on.
    #[non_exhaustive]
    Allowed {
        /// The name of the limit with the least left.
        limit: &'a str,
        /// The tokens left there.
        remaining: u64,
        /// Whether Redis was unavailable, and the outage policy decided.
        is_fallback: bool,
    },
    /// The request is over a limit.
    #[non_exhaustive]
    Refused {
        /// The name of that limit.
        limit: &'a str,
        /// Why, and for how long.
        denied: Denied,
    },
    /// No decision could be made.
    #[non_exhaustive]
    Failed {
        /// 503 for Redis, 400 for a key that is too long, or 500 for a mistake in the setup.
        status: StatusCode,
        /// The cause.
        message: &'a str,
    },
}

impl Settings {
    /// Tells the hook, and says whether the request goes on to the service.
    #[inline(always)]
    pub(super) fn lets_through(&self, request: &Parts, ruling: &Ruling) -> bool {
        if let Some(hook) = &self.on_decision {
            hook(request, &self.decision(ruling));
        }
        matches!(ruling, Ruling::Exempt | Ruling::Allowed(_))
            || self.enforcement == Enforcement::DryRun
    }

    #[inline(always)]
    pub(super) fn notice(&self, ruling: &Ruling) -> Notice {
        match ruling {
            Ruling::Allowed(standing) | Ruling::Refused(standing, _)
                if self.enforcement != Enforcement::DryRun =>
            {
                Notice::new(self.headers, &self.limits[standing.index], standing)
            }
            _ => Notice::default(),
        }
    }

    fn decision<'a>(&'a self, ruling: &'a Ruling) -> Decision<'a> {
        let name = |index: usize| &*self.limits[index].name;
        match ruling {
            Ruling::Exempt => Decision::Exempt,
            Ruling::Allowed(at) => Decision::Allowed {
                limit: name(at.index),
                remaining: at.remaining,
                is_fallback: at.is_fallback,
            },
            Ruling::Refused(at, denied) => {
                Decision::Refused { limit: name(at.index), denied: *denied }
            }
            Ruling::Failed(status, message) => Decision::Failed { status: *status, message },
        }
    }

    /// The response to a request that is not let through.
    pub(super) fn refusal(&self, request: &Parts, ruling: &Ruling) -> Response<Bytes> {
        let denied = if let Ruling::Refused(_, denied) = ruling { Some(*denied) } else { None };
        let wait = denied.and_then(|denied| denied.retry_after());
        let (status, message) = match ruling {
            // The cause may name hosts and keys, so only the hook hears it.
            Ruling::Failed(status @ StatusCode::SERVICE_UNAVAILABLE, _) => {
                (*status, "the rate limiter is unavailable".into())
            }
            Ruling::Failed(status, message) => {
                (*status, Bytes::copy_from_slice(message.as_bytes()))
            }
            _ if wait.is_some() => (StatusCode::TOO_MANY_REQUESTS, "too many requests".into()),
            _ => {
                (StatusCode::TOO_MANY_REQUESTS, "this request can never fit the rate limit".into())
            }
        };
        let is_grpc = request
            .headers
            .get(CONTENT_TYPE)
            .filter(|kind| kind.as_bytes().starts_with(b"application/grpc"));
        let mut response = match is_grpc {
            Some(content_type) => grpc(content_type, status, message, denied),
            None => plain(status, message),
        };
        if let Some(wait) = wait {
            response.headers_mut().insert(RETRY_AFTER, number(whole_seconds(wait).max(1)));
        }
        self.notice(ruling).write(response.headers_mut());
        if let (Some(edit), None) = (&self.on_refusal, is_grpc) {
            edit(&self.decision(ruling), &mut response);
        }
        response
    }
}

fn plain(status: StatusCode, message: Bytes) -> Response<Bytes> {
    let mut response = Response::new(message);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, const { HeaderValue::from_static("text/plain; charset=utf-8") });
    response
}

/// A "trailers-only" response: HTTP 200, with the status in the headers and no body.
fn grpc(
    content_type: &HeaderValue,
    status: StatusCode,
    message: Bytes,
    denied: Option<Denied>,
) -> Response<Bytes> {
    let code = match status {
        StatusCode::TOO_MANY_REQUESTS => 8,    // RESOURCE_EXHAUSTED
        StatusCode::BAD_REQUEST => 3,          // INVALID_ARGUMENT
        StatusCode::SERVICE_UNAVAILABLE => 14, // UNAVAILABLE
        _ => 13,                               // INTERNAL
    };
    let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, content_type.clone())]);
    headers.insert("grpc-status", number(code));
    if let Ok(message) = HeaderValue::from_maybe_shared(message) {
        headers.insert("grpc-message", message);
    }
    if let Some(denied) = denied {
        // A negative pushback tells a gRPC client not to retry.
        let millis =
            denied.retry_after().map(|wait| number(saturate(wait.as_nanos().div_ceil(1_000_000))));
        headers.insert("grpc-retry-pushback-ms", millis.unwrap_or(HeaderValue::from_static("-1")));
    }
    let mut response = Response::default();
    *response.headers_mut() = headers;
    response
}
