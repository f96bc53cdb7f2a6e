//! What Azure has for a node class: its status, the rights that it needs, and which of its nodes have drifted.

mod drift;
mod galleries;
mod image_hold;
mod resolver;
mod rights;

pub use galleries::Galleries;
pub use resolver::Resolver;
pub use rights::denials;
