//! A NodeClaim's life: launch, register and initialise, upkeep, and terminate.
//!
//! Each step works out from the state what is left to do, so any leader can take over at any point.

pub mod batch;
mod batch_record;
mod drain;
mod launch;
pub mod lifecycle;
pub mod notices;
pub mod orphans;
pub mod register;
mod repair;
pub mod terminate;
#[cfg(test)]
mod tests;
mod upkeep;
