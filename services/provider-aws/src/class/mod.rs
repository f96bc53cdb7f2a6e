//! An EC2NodeClass, read and checked.

mod flaw;
mod kubelet;
mod node_class;

pub use flaw::{Flaw, Setback};
pub use kubelet::TypeFacts;
pub use node_class::{Class, disk_bytes};

pub use crate::crd::{Alias, Family};
