//! Everything that runs in memory, as one binary so that it links once.

mod clocks;
mod contract;
mod control;
mod joint;
mod keyed;
mod models;
mod quota;
mod reserving;
#[path = "../support/mod.rs"]
mod support;
mod threads;
mod throttle;
mod traces;
#[cfg(feature = "tokio")]
mod waiting;
mod worked_cases;
