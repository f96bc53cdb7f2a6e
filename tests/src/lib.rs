//! The harness for tests that cross services: a real control plane, and Tenon's services as separate processes.

pub mod kubelets;
pub mod objects;
pub mod proxy;
pub mod rendered;
mod services;
pub mod tools;
mod view;
mod world;

pub use services::{Cloud, Role, Services};
pub use view::{Change, Json, View};
pub use world::{PATIENCE, Setup, World};
