//! The responses that the layer makes itself.

use std::time::Duration;

use bytes::Bytes;
use http::{
    HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};

use super::{
    charge::Fault,
    headers::{number, whole_seconds},
};
use crate::{Denied, StoreError};

const NO_PEER_ADDRESS: &str = "the rate limiter cannot see the peer's address. With axum, serve \
    `app.into_make_service_with_connect_info::<SocketAddr>()`. With hyper, insert the `SocketAddr` \
    into the request's extensions. With tonic, use `ClientAddress::peer_from`. Behind a proxy on a \
    Unix socket, use `ClientAddress::behind_hops`, and have the proxy send the client's address.";

/// What the client is told of a request that does not go on.
pub struct Refusal {
    pub status: StatusCode,
    text: Bytes,
    retry_after: Option<Duration>,
}

impl Refusal {
    pub fn of_denial(denied: &Denied) -> Self {
        let retry_after = denied.retry_after();
        let text = match retry_after {
            Some(_) => "too many requests",
            None => "this request can never fit the rate limit",
        };
        Self { retry_after, ..Self::new(StatusCode::TOO_MANY_REQUESTS, text) }
    }

    pub fn of_fault(fault: Fault) -> Self {
        let status = match fault {
            Fault::NoPeerAddress => StatusCode::INTERNAL_SERVER_ERROR,
            Fault::KeyTooLong => StatusCode::BAD_REQUEST,
            Fault::LookupFailed => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, explain(fault))
    }

    /// A store's own words may name hosts and keys, so the client does not hear them.
    pub fn of_error(error: &StoreError) -> Self {
        let (lasting, passing) =
            (StatusCode::INTERNAL_SERVER_ERROR, StatusCode::SERVICE_UNAVAILABLE);
        match error {
            StoreError::Invalid(why) => Self::new(lasting, why.clone()),
            StoreError::Misconfigured(_) | StoreError::Unreadable(_) => {
                Self::new(lasting, "the rate limiter's store is set up wrongly")
            }
            StoreError::Overloaded(_) => Self {
                retry_after: Some(Duration::from_secs(1)),
                ..Self::new(passing, "the rate limiter is overloaded")
            },
            _ => Self::new(passing, "the rate limiter is unavailable"),
        }
    }

    fn new(status: StatusCode, text: impl Into<Bytes>) -> Self {
        Self { status, text: text.into(), retry_after: None }
    }

    pub fn into_http(self) -> Response<Bytes> {
        let mut response =
            self.start(const { HeaderValue::from_static("text/plain; charset=utf-8") });
        *response.status_mut() = self.status;
        *response.body_mut() = self.text;
        response
    }

    /// A "trailers-only" response: HTTP 200, with the status in the headers and no body.
    pub fn into_grpc(self, content_type: &HeaderValue) -> Response<Bytes> {
        let code = match self.status {
            StatusCode::TOO_MANY_REQUESTS => 8,    // RESOURCE_EXHAUSTED
            StatusCode::BAD_REQUEST => 3,          // INVALID_ARGUMENT
            StatusCode::SERVICE_UNAVAILABLE => 14, // UNAVAILABLE
            _ => 13,                               // INTERNAL
        };
        let mut response = self.start(content_type.clone());
        let headers = response.headers_mut();
        headers.insert("grpc-status", number(code));
        if self.retry_after.is_some() || self.status == StatusCode::TOO_MANY_REQUESTS {
            headers.insert("grpc-retry-pushback-ms", pushback(self.retry_after).into());
        }
        if let Ok(text) = HeaderValue::from_maybe_shared(self.text) {
            headers.insert("grpc-message", text);
        }
        response
    }

    fn start(&self, content_type: HeaderValue) -> Response<Bytes> {
        let mut response = Response::default();
        response.headers_mut().insert(CONTENT_TYPE, content_type);
        if let Some(wait) = self.retry_after {
            response.headers_mut().insert(RETRY_AFTER, number(whole_seconds(wait).max(1)));
        }
        response
    }
}

pub fn explain(fault: Fault) -> &'static str {
    match fault {
        Fault::NoPeerAddress => NO_PEER_ADDRESS,
        Fault::KeyTooLong => "the rate limit key is longer than 960 bytes",
        Fault::LookupFailed => "the rate limiter cannot look up the caller",
    }
}

/// gRPC clients read a signed 32-bit number, and take a negative one to mean "do not retry".
fn pushback(retry_after: Option<Duration>) -> i32 {
    let millis = |wait: Duration| wait.as_nanos().div_ceil(1_000_000);
    retry_after.map_or(-1, |wait| millis(wait).try_into().unwrap_or(i32::MAX))
}
