//! Turns a class's selectors into its status and conditions.

mod findings;
mod rehearsal;
mod resolver;
mod validate;

pub use rehearsal::Rehearsal;
pub use resolver::{Lookups, Resolver};
pub use validate::Validator;
