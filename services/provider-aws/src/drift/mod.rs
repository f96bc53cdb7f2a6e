//! Whether an instance is still what its class asks for. Whatever is unknown counts as unchanged.

mod hash;
mod judge;
#[cfg(test)]
mod tests;

pub use hash::{class_annotations, hash_annotations};
pub use judge::Drift;
