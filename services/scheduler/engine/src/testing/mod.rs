//! For tests and benchmarks, here and in other crates: a plan checker, random clusters, and builders.
//!
//! The checker shares no code with the solver. It works on the model's own types, slowly and plainly.

mod check;
mod check_moves;
mod filters;
mod random_cluster;
mod rehearsal;
mod scenario;

pub use self::check::{Violation, check};
pub use self::check_moves::{check_moves, price_of};
pub use self::filters::{Outcome, outcomes};
pub use self::random_cluster::random_cluster;
pub use self::scenario::*;
