//! Lets a service start with the settings that were Karpenter's, and names those that have no effect on it.

mod flags;
mod gates;

pub use flags::{OtherFlags, is_on, why_ignored};
pub use gates::{FeatureGates, Gate};
