//! What gRPC says through HTTP.

use http::{HeaderValue, StatusCode, header::CONTENT_TYPE, request, response};

/// The HTTP status that stands for each gRPC code, from OK to UNAUTHENTICATED.
const STATUS_OF_CODE: [u16; 17] =
    [200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401];

/// The request's content type, if that is gRPC's.
pub fn content_type(request: &request::Parts) -> Option<&HeaderValue> {
    request.headers.get(CONTENT_TYPE).filter(|it| it.as_bytes().starts_with(b"application/grpc"))
}

/// A response's status. A gRPC error has the status 200, so it gets the one that stands for its code.
pub fn status_of(response: &response::Parts) -> StatusCode {
    let of_code = || {
        let code: usize = response.headers.get("grpc-status")?.to_str().ok()?.parse().ok()?;
        StatusCode::from_u16(*STATUS_OF_CODE.get(code)?).ok()
    };
    if response.status == StatusCode::OK {
        of_code().unwrap_or(StatusCode::OK)
    } else {
        response.status
    }
}
