//! Providers, as cluster-state sees them.

mod calls;
mod connection;
mod facts;
mod wire;

pub use connection::{Provider, api_resource};
pub use facts::Facts;
