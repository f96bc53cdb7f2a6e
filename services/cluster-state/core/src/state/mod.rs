//! The compact copy of the cluster, with its indexes.
//!
//! Watches feed it, and so does the reply to each of our own reads and writes. Resource versions decide which is newer,
//! so a decision never rests on a view that lacks our last write, and a late reply cannot bring back a deleted object.

mod nominations;
mod pods;
mod queries;
mod tables;

pub use tables::{Change, Observed, State};
