//! Several quotas that apply to one key together.

use std::{fmt, sync::Arc, time::Duration};

use super::error::LayerError;
use crate::Quota;

const MAX_QUOTAS: usize = 8;

/// A customer's plan: a list of quotas that must all pass. Name it with
/// [`Charge::plan`](crate::Charge::plan).
///
/// A key's usage is kept for each period. When the key moves to another plan, each new quota takes
/// over the usage of the old one with the same period, wherever either stands in its list.
/// [The guide](crate::guide::http_plans) says what happens when the periods differ.
///
/// With the `serde` feature it reads from one quota's text, or from a list of them.
///
/// ```
/// use rateweir::{Plan, Quota};
///
/// let pro = Plan::new([Quota::per_second(100), "10_000/month".parse()?])?;
/// assert_eq!(pro.quotas().count(), 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Plan(Arc<[PlanPart]>);

#[derive(PartialEq, Eq)]
pub struct PlanPart {
    pub quota: Quota,
    /// Added to the customer's key, to make the key under which this quota is counted.
    pub suffix: String,
}

impl Plan {
    /// A plan of these quotas.
    ///
    /// # Errors
    ///
    /// If there is none, or there are more than eight.
    pub fn new(quotas: impl IntoIterator<Item = Quota>) -> Result<Self, LayerError> {
        let quotas: Vec<_> = quotas.into_iter().take(MAX_QUOTAS + 1).collect();
        match quotas.len() {
            0 => Err(LayerError("a plan needs a quota; for no limit, use \"unlimited\"".into())),
            1..=MAX_QUOTAS => Ok(Self::of(&quotas)),
            _ => Err(LayerError(format!("a plan can have at most {MAX_QUOTAS} quotas"))),
        }
    }

    /// Its quotas, in the order in which they were given.
    pub fn quotas(&self) -> impl Iterator<Item = Quota> {
        self.0.iter().map(|part| part.quota)
    }

    pub(super) fn parts(&self) -> &[PlanPart] {
        &self.0
    }

    fn of(quotas: &[Quota]) -> Self {
        let part = |index| PlanPart { quota: quotas[index], suffix: suffix(quotas, index) };
        Self((0..quotas.len()).map(part).collect())
    }
}

/// The period in nanoseconds. Quotas of one period are told apart by size, so order does not matter.
fn suffix(quotas: &[Quota], index: usize) -> String {
    let period = quotas[index].period();
    let size = |index: usize| (quotas[index].count(), quotas[index].burst(), index);
    let is_smaller = |&other: &usize| quotas[other].period() == period && size(other) < size(index);
    match (0..quotas.len()).filter(is_smaller).count() {
        0 => suffix_of_period(period),
        rank => format!("{}.{rank}", suffix_of_period(period)),
    }
}

pub fn suffix_of_period(period: Duration) -> String {
    period.as_nanos().to_string()
}

/// Those of the periods that most plans are made of.
pub fn usual_suffixes() -> impl Iterator<Item = String> {
    let texts =
        ["1 in flight", "1/s", "1/min", "1/h", "1/day", "1/7d", "1/30d", "1/month", "1/year"];
    texts.into_iter().flat_map(str::parse).map(|quota: Quota| suffix_of_period(quota.period()))
}

impl From<Quota> for Plan {
    fn from(quota: Quota) -> Self {
        Self::of(&[quota])
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.quotas()).finish()
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Plan {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use serde::de::{Error, SeqAccess, Visitor, value::SeqAccessDeserializer};

        struct TextOrList;

        impl<'de> Visitor<'de> for TextOrList {
            type Value = Plan;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(r#"a quota like "100/min", or a list like ["10/s", "1000/month"]"#)
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Plan, E> {
                text.parse::<Quota>().map(Plan::from).map_err(E::custom)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Plan, A::Error> {
                let quotas: Vec<_> =
                    serde::Deserialize::deserialize(SeqAccessDeserializer::new(list))?;
                Plan::new(quotas).map_err(Error::custom)
            }
        }

        deserializer.deserialize_any(TextOrList)
    }
}
