//! Hands out work, checks each plan against the newest state, and writes what still holds.

mod checks;
mod commit;
mod ledger;
pub mod preview;
#[cfg(test)]
mod tests;
mod work;

pub use commit::{Commits, Parts, Submission};
pub use work::{Grant, NotAccepted, SOON, Work};
