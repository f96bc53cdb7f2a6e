//! Carries out moves, each by itself, in an order that is safe at every step:
//!
//! 1. [`start`] records the move on its claims, taints their nodes, reads their pods afresh and creates replacements.
//! 2. [`run`] waits until the replacements are initialised.
//! 3. The [evacuation](crate::evacuation) moves the pods.
//! 4. [`run`] deletes the claims, once the pods' successors have nodes.
//!
//! Until the last step a failure rolls the move back: the record goes, and each claim's upkeep then clears the marks.
//! The record is all that a new leader needs.

pub mod progress;
mod run;
mod start;
#[cfg(test)]
mod tests;

pub use run::Moves;
pub use start::Start;
