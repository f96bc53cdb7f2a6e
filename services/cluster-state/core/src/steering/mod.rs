//! Steering: getting kube-scheduler to place pods as planned.
//!
//! A new node is [held](hold) when it registers, which keeps pods off. When its last other gate opens, its pods get a
//! `nominatedNodeName` and the hold is lifted. Nodes that open together go as one wave, because kube-scheduler retries
//! every pending pod each time that one opens, and clears the hints of those that fail.
//! All of this is a hint: if it fails, pods land elsewhere and the next plan deals with the rest.

mod hints;
pub mod hold;
pub mod readiness;
mod waves;

pub use hints::{bulk, bulk_of};
pub use waves::Steering;
