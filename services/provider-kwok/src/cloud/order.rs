//! A claim, and the offerings that it must not get.

use tenon_model::{Labels, Requirement, Resources, Taint};

pub struct Order {
    pub uid: String,
    pub name: String,
    pub requirements: Vec<Requirement>,
    pub requests: Resources,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub startup_taints: Vec<Taint>,
    pub closed: Vec<Vec<Requirement>>,
}
