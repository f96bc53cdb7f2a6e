//! One run: what happens when.

mod bill;
mod calls;
mod clock;
mod happenings;
mod parts;
mod run;

pub use bill::{Bill, Period, Sample, bill};
pub use run::{Outcome, run};
