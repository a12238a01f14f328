//! Limiting the requests that a server receives.
//!
//! Each limit's function makes a `Charge`, which becomes one `Debit` for each key that it touches.
//! The `Checker` takes all the debits of a request together, and answers with an `Admission` or a
//! response. Only the `tower` folder knows tower.

// Each group uses only itself and those above it.

// What a request owes.
mod address;
mod charge;
mod error;
mod grpc;
mod key;
mod plan;

// One limit.
mod carry_over;
mod charged;
mod http_limit;
mod limit;
mod plan_watch;
mod seen;
mod usage;

// What the application and the client are told.
mod cors;
mod decision;
mod headers;
mod metrics;
mod refusal;

// Deciding.
mod admission;
mod answer;
mod checker;
mod grants;
mod held;
mod settings;

// The layer.
mod builder;
mod handle;
mod layer;
#[cfg(feature = "tower")]
mod tower;

#[cfg(feature = "tower")]
pub use self::tower::{RateLimitBody, RateLimitFuture, RateLimitService};
pub use self::{
    address::{ClientAddress, ForwardingHeader},
    admission::Admission,
    builder::LayerBuilder,
    charge::Charge,
    charged::Charged,
    decision::Decision,
    error::LayerError,
    handle::LimitHandle,
    headers::RateLimitHeaders,
    http_limit::HttpLimit,
    layer::RateLimitLayer,
    plan::Plan,
    settings::Enforcement,
};
