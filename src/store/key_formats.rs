//! Noticing limiters that share a limit, but spell its keys differently.

use std::sync::{Arc, Once};

use super::{contract::LimitName, registry::Registry};

/// The format of each limit that has a limiter in this process.
#[derive(Default)]
pub struct KeyFormats(Registry<KeyFormat>);

/// The format that a limit's first limiter named. Every limiter of the limit keeps it alive.
pub struct KeyFormat {
    name: &'static str,
    warning: Once,
}

impl KeyFormats {
    /// Warns, once for each limit, if it is in use with another format.
    pub fn check(&self, limit: &LimitName, format: &'static str) -> Arc<KeyFormat> {
        let first = self.0.get_or_make(limit, || KeyFormat { name: format, warning: Once::new() });
        if first.name != format {
            first.warning.call_once(|| {
                tracing::warn!(
                    limit = limit.name,
                    formats = ?[first.name, format],
                    "limiters of one name spell their keys differently, and so count apart; to \
                     reach an HTTP layer's limit, use `RateLimitLayer::handle`"
                );
            });
        }
        first
    }
}
