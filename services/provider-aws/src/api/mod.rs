//! The SDK's clients, and the one door through which they are called: paced, counted, and with one kind of error.

mod client;
mod error;
mod limits;
mod values;

pub use client::{Api, Mode};
pub use error::{Error, Result};
pub use limits::Limits;
pub use values::*;
