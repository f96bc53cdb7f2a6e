//! The harness for tests that cross services: a real control plane, and Tenon's services as separate processes.

pub mod allocations;
pub mod bystander;
pub mod https;
pub mod kubelets;
pub mod objects;
pub mod provider_proxy;
pub mod proxy;
pub mod rendered;
mod services;
pub mod tenant;
pub mod tools;
mod view;
mod world;

pub use services::{Cloud, Role, Services};
pub use view::{Change, Json, View};
pub use world::{PATIENCE, Setup, World};

/// The seeds that an environment variable asks for: a count, or a range such as `17..18`.
pub fn seeds(variable: &str, default_count: u64) -> std::ops::Range<u64> {
    let Ok(text) = std::env::var(variable) else { return 0..default_count };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    let [first, end] =
        [first, end].map(|seed| seed.parse().unwrap_or_else(|_| panic!("{variable} is a count or a range")));
    first..end
}
