//! Buys instances, once.
//!
//! A launch has a key, a claim's UID or a batch's ID, which is both the fleet's client token and a tag on its instances.
//! One key buys with one fleet and so one capacity type: a second fleet for on-demand could not know, while EC2's reads
//! lag, whether a lost reply had bought spot. The core falls back with a new claim instead.

mod fleet;
mod launcher;
mod order;
mod plan;
mod recipe;
mod refusal;
mod template;
mod templates;
#[cfg(test)]
mod tests;

pub use launcher::Launcher;
pub use order::Order;
pub use plan::Planner;
pub use recipe::{Recipe, fleet_request};
pub use template::Blueprint;
pub use templates::Templates;
