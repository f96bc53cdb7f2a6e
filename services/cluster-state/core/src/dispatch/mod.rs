//! Which task steps when, and with which memory.

mod churn;
mod controllers;
mod handover;
mod queue;
mod run;
mod saved;
mod triggers;

pub use run::{Core, Output};
pub use saved::recall;
