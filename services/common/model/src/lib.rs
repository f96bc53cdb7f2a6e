//! The compact view of a cluster, a catalogue and a plan that Tenon's services share.
//!
//! `cluster-state` reads Kubernetes objects into a [`Cluster`], providers describe their machines as a [`Catalog`],
//! and the engine turns the two into a [`Plan`]. Nothing here does I/O or knows of kube or tonic.

mod brake;
mod budget;
mod buffer;
mod catalog;
mod cause;
mod claim;
mod cluster;
mod commitment;
mod condition;
mod device;
pub mod duration;
mod hash;
pub mod karpenter;
pub mod keys;
mod node;
mod observed;
mod overlay;
mod plan;
mod pod;
mod pool;
mod pricing;
pub mod quantity;
mod rejection;
mod repair;
mod replicas;
mod request;
mod requirement;
mod resource_claim;
mod resources;
mod rules;
mod scope;
mod storage;
mod taint;
pub mod timeouts;
mod turnover;

pub use brake::*;
pub use budget::*;
pub use buffer::*;
pub use catalog::*;
pub use cause::*;
pub use claim::*;
pub use cluster::*;
pub use commitment::*;
pub use condition::*;
pub use device::*;
pub use hash::*;
pub use node::*;
pub use observed::*;
pub use overlay::*;
pub use plan::*;
pub use pod::*;
pub use pool::*;
pub use pricing::*;
pub use rejection::*;
pub use repair::*;
pub use replicas::*;
pub use request::*;
pub use requirement::*;
pub use resource_claim::*;
pub use resources::*;
pub use rules::*;
pub use scope::*;
pub use storage::*;
pub use taint::*;
pub use turnover::*;

/// Labels or annotations.
pub type Labels = std::collections::BTreeMap<String, String>;

/// An object's name, or `namespace/name` for a namespaced one. Cheap to clone.
pub type Key = std::sync::Arc<str>;
