//! For tests and benchmarks, here and in other crates: a plan checker, random clusters, and builders.
//!
//! The checker shares no code with the solver. It works on the model's own types, slowly and plainly.

mod check;
mod check_moves;
mod claims;
mod devices;
mod filters;
mod random_claims;
mod random_cluster;
mod rehearsal;
mod scenario;

pub use self::check::{Violation, check};
pub use self::check_moves::{check_moves, price_of};
pub use self::claims::*;
pub use self::filters::{Outcome, outcomes};
pub use self::random_claims::{random_cluster_with_claims, random_cluster_with_edited_claims};
pub use self::random_cluster::random_cluster;
pub use self::scenario::*;
