//! Kubernetes objects read into the model.
//!
//! Objects come from the API server or straight from files, so whatever the server would default is defaulted here.

mod buffer;
mod claim;
mod commitment;
mod controller;
mod default_spread;
mod election;
mod fields;
mod node;
mod overlay;
mod pod;
mod pool;
mod provisioning_request;
mod requests;
mod resource_claim;
mod slice;
mod storage;
#[cfg(test)]
mod tests;
mod validate;

use std::fmt::{Debug, Display};

pub use claim::node_class;
pub use controller::{controller, with_strategy};
pub use default_spread::SchedulerConfig;
pub use election::election;
pub use pod::pod_shape;
use serde::de::DeserializeOwned;
pub use slice::device_pool;
use tenon_model::{Kind, Object};

/// A kind that the model mirrors.
pub trait Compact: kube::Resource<DynamicType = ()> + DeserializeOwned + Clone + Debug + Send + 'static {
    const KIND: Kind;

    fn compact(&self) -> Result<Object, Invalid>;

    /// The one node that it bears on, even if the rest of it cannot be read.
    fn node_name(&self) -> Option<&str> {
        None
    }
}

/// Why an object cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct Invalid {
    /// A path such as `spec.containers[0].resources.requests.cpu`.
    pub field: String,
    pub cause: String,
}

impl Invalid {
    pub fn new(field: impl Display, cause: impl Display) -> Self {
        Self { field: field.to_string(), cause: cause.to_string() }
    }

    /// The same fault, seen from the object that holds `parent`.
    pub fn under(self, parent: impl Display) -> Self {
        let dot = if self.field.is_empty() { "" } else { "." };
        Self { field: format!("{parent}{dot}{}", self.field), cause: self.cause }
    }
}
