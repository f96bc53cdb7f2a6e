//! Catalogues of instance types: as providers send them, as a table of EC2's types gives them, and as they are saved.

pub mod ec2;
pub mod eks;
mod fetch;
pub mod nvidia;
mod saved;

pub use fetch::{Client, Fetched};
pub use saved::Saved;
