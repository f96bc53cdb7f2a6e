//! An AKSNodeClass as the provider uses it. Nothing here calls Azure.

mod images;
mod node_class;
mod version;

pub use images::{Distro, ImageName};
#[cfg(test)]
pub use node_class::tests;
pub use node_class::{Class, HASH_VERSION, mebibytes, not_ready};
pub use version::Version;
