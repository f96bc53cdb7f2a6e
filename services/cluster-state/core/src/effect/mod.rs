//! What a step asks for. All of it is plain data, which the executor carries out and the simulator models.

mod call;
mod error;
mod patch;
mod report;
mod task;

pub use call::*;
pub use error::*;
pub use patch::*;
pub use report::*;
pub use task::*;
