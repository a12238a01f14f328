//! Everything that runs in memory, as one binary so that it links once.

#[cfg(feature = "tokio")]
mod abandoned;
mod bounds;
mod calendar;
mod changes;
mod clocks;
mod contract;
mod control;
mod engine_calls;
#[cfg(feature = "tokio")]
mod fairness;
#[cfg(feature = "tokio")]
mod forecasts;
#[cfg(feature = "tokio")]
mod in_flight;
mod joint;
mod keyed;
mod keyed_cap;
mod keyed_plans;
mod keyed_spares;
mod keyed_sweeping;
mod last_charge;
mod lockout;
mod models;
#[cfg(feature = "tokio")]
mod pacing;
mod quota;
mod races;
mod refunds;
mod remembered;
mod reserving;
mod seams;
#[cfg(feature = "tokio")]
mod seniors;
mod server_count;
mod slowdown;
mod string_keys;
#[path = "../support/mod.rs"]
mod support;
#[cfg(feature = "tokio")]
mod tasks;
mod threads;
mod throttle;
mod traces;
#[cfg(feature = "tokio")]
mod waiting;
mod worked_cases;
