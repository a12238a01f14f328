//! The settings of one limit.

use std::{fmt, pin::Pin};

use http::{StatusCode, request::Parts, response};

use super::{charge::Charge, grpc};
use crate::{Algorithm, Lockout, Quota};

/// One named limit of a [`RateLimitLayer`](crate::RateLimitLayer), with the function that says what
/// each request owes to it.
///
/// ```
/// use rateweir::{Algorithm, ClientAddress, HttpLimit, Quota};
///
/// let clients = ClientAddress::peer();
/// let per_method = HttpLimit::new("method", Quota::per_minute(30), move |request| {
///     clients.charge(request).and(request.method.as_str())
/// })
/// .algorithm(Algorithm::SlidingWindow);
/// ```
#[must_use]
pub struct HttpLimit {
    pub(super) name: String,
    pub(super) quota: Quota,
    pub(super) algorithm: Algorithm,
    pub(super) source: ChargeSource,
    pub(super) true_cost: Option<TrueCost>,
    pub(super) lockout: Option<Lockout>,
    pub(super) max_keys: Option<usize>,
    pub(super) is_local: bool,
}

pub enum ChargeSource {
    Request(Box<dyn Fn(&Parts) -> Charge + Send + Sync>),
    Lookup(Box<dyn Fn(&Parts) -> Lookup + Send + Sync>),
}

type Lookup = Pin<Box<dyn Future<Output = Charge> + Send>>;
type TrueCost = Box<dyn Fn(&response::Parts) -> Option<u64> + Send + Sync>;

impl HttpLimit {
    /// A token bucket of `quota` for each key that `charge` picks. The name appears in hooks,
    /// metrics, IETF headers and Redis keys; it is made of ASCII letters, digits, `-`, `_` and `.`.
    ///
    /// Under [`Quota::in_flight`], a request keeps its place until its response's body has ended.
    pub fn new(
        name: &str,
        quota: Quota,
        charge: impl Fn(&Parts) -> Charge + Send + Sync + 'static,
    ) -> Self {
        Self::with_source(name, quota, ChargeSource::Request(Box::new(charge)))
    }

    /// As [`new`](Self::new), for a key or plan that is looked up asynchronously.
    ///
    /// The limits that were added before it are decided first, and a request that they refuse is
    /// never looked up. They count lookups, so their charge stays if a later limit refuses.
    ///
    /// ```
    /// use rateweir::{Charge, HttpLimit, Plan, Quota};
    /// # async fn customer_of(_: Option<http::HeaderValue>) -> std::io::Result<(String, Plan)> {
    /// #     Ok(("ada".into(), Quota::per_day(5).into()))
    /// # }
    ///
    /// let limit = HttpLimit::lookup("plan", Quota::per_minute(60), |request| {
    ///     let api_key = request.headers.get("x-api-key").cloned();
    ///     async move {
    ///         match customer_of(api_key).await {
    ///             Ok((id, plan)) => Charge::key(id).plan(&plan),
    ///             Err(_) => Charge::unavailable(),
    ///         }
    ///     }
    /// });
    /// ```
    pub fn lookup<F: Future<Output = Charge> + Send + 'static>(
        name: &str,
        quota: Quota,
        charge: impl Fn(&Parts) -> F + Send + Sync + 'static,
    ) -> Self {
        let boxed = move |request: &Parts| Box::pin(charge(request)) as Lookup;
        Self::with_source(name, quota, ChargeSource::Lookup(Box::new(boxed)))
    }

    fn with_source(name: &str, quota: Quota, source: ChargeSource) -> Self {
        Self {
            name: name.into(),
            quota,
            algorithm: Algorithm::default(),
            source,
            true_cost: None,
            lockout: None,
            max_keys: None,
            is_local: false,
        }
    }

    /// The algorithm. The default is the token bucket.
    pub fn algorithm(self, algorithm: Algorithm) -> Self {
        Self { algorithm, ..self }
    }

    /// The most keys to keep in memory, as in [`KeyedBuilder::max_keys`](crate::KeyedBuilder::max_keys).
    /// Each quota of a customer's [`Plan`](crate::Plan) takes a key.
    pub fn max_keys(self, most: usize) -> Self {
        Self { max_keys: Some(most), ..self }
    }

    /// Keeps this limit in this process, even if the layer has a store.
    pub fn local(self) -> Self {
        Self { is_local: true, ..self }
    }

    /// Blocks a key that passes this limit. That holds under
    /// [`Enforcement::Delay`](crate::Enforcement::Delay) too: to need a delay is a breach.
    pub fn lockout(self, lockout: Lockout) -> Self {
        Self { lockout: Some(lockout), ..self }
    }

    /// Corrects each charge to the cost that `true_cost` reads from the response. `None` keeps it.
    /// It replaces an earlier `settle` or `count_if`.
    ///
    /// The request is still charged before it runs, so concurrent requests cannot slip past the
    /// limit. If there is no response, as after a panic or a cancellation, the charge stays.
    ///
    /// ```
    /// use rateweir::{Charge, HttpLimit, Quota};
    ///
    /// /// A handler puts this in its response's extensions.
    /// #[derive(Clone)]
    /// struct TokensUsed(u64);
    ///
    /// let tokens = HttpLimit::new("tokens", Quota::per_minute(90_000), |_| Charge::key("all").cost(500))
    ///     .settle(|response| response.extensions.get::<TokensUsed>().map(|used| used.0));
    /// ```
    pub fn settle(
        self,
        true_cost: impl Fn(&response::Parts) -> Option<u64> + Send + Sync + 'static,
    ) -> Self {
        Self { true_cost: Some(Box::new(true_cost)), ..self }
    }

    /// A [`settle`](Self::settle) that gives the charge back unless the response's status `counts`.
    /// A gRPC error has the status that stands for its code, such as 401 for UNAUTHENTICATED.
    ///
    /// ```
    /// use rateweir::{Charge, HttpLimit, Quota};
    ///
    /// let calls = HttpLimit::new("calls", Quota::per_day(1_000), |_| Charge::key("all"))
    ///     .count_if(|status| !status.is_server_error());
    /// ```
    pub fn count_if(self, counts: impl Fn(StatusCode) -> bool + Send + Sync + 'static) -> Self {
        self.settle(move |response| if counts(grpc::status_of(response)) { None } else { Some(0) })
    }
}

impl fmt::Debug for HttpLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpLimit")
            .field("name", &self.name)
            .field("quota", &self.quota)
            .finish_non_exhaustive()
    }
}
