//! One run: what happens when.

mod calls;
mod happenings;
mod parts;
mod run;

pub use run::{Outcome, run};
