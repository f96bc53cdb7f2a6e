//! `tenon doctor`: what would go wrong in a takeover, and how to mend it. It only reads.

mod checks;
mod finding;
mod installed;
mod providers;
mod settings;

pub use checks::{Args, examine};
pub use finding::{Finding, Severity};
