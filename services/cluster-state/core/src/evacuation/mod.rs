//! Takes pods off the nodes that Tenon has chosen to remove, each only when it has a place and can be spared.
//!
//! ```text
//! pacing ─▶ turn ─▶ evacuee ─▶ landing      whose turn it is, and what may be done
//!   └─▶ depart, surge                       the calls
//! ```
//!
//! A successor is bound within milliseconds, too soon for any hint. So every destination gets a `PreferNoSchedule`
//! taint, which is lifted from one at a time while its own pods go. A pod may still land on a node that is no
//! destination, or whose turn is over, but not on room that a later pod needs. The taint never keeps a pod Pending.

pub mod depart;
mod departure;
mod devices;
mod evacuee;
mod landing;
mod memory;
pub mod pacing;
mod scene;
pub mod surge;
#[cfg(test)]
mod tests;
mod turn;

pub use departure::Hindrance;
pub use memory::{Evacuation, Progress};
