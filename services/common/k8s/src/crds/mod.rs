//! Karpenter's custom resources, and Tenon's own. The doc comments on their fields are what `kubectl explain` shows.
//!
//! Durations, operators and effects are plain strings here, so that a bad one in a file reaches
//! [`compact`](crate::compact), which says what is wrong with it.

mod buffer;
mod claim;
mod commitment;
mod kwok;
mod overlay;
mod parts;
mod pool;
mod provisioning_request;
pub mod schema;

pub use buffer::*;
pub use claim::*;
pub use commitment::*;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use kube::CustomResourceExt;
pub use kwok::*;
pub use overlay::*;
pub use parts::*;
pub use pool::*;
pub use provisioning_request::*;

/// The definitions of the core's kinds, and of KWOKNodeClass.
pub fn all() -> Vec<CustomResourceDefinition> {
    [
        NodePool::crd(),
        NodeClaim::crd(),
        NodeOverlay::crd(),
        CapacityBuffer::crd(),
        ProvisioningRequest::crd(),
        Commitment::crd(),
        kwok::definition(),
    ]
    .map(tidy)
    .into()
}

/// Makes a derived definition fit to install.
pub fn tidy(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    schemas(&mut crd).for_each(forbid_null);
    crd
}

fn schemas(crd: &mut CustomResourceDefinition) -> impl Iterator<Item = &mut JSONSchemaProps> {
    crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
}

/// kube marks every `Option` nullable, and the API server would then store a null where it should drop the field.
fn forbid_null(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    schema.properties.iter_mut().flat_map(|properties| properties.values_mut()).for_each(forbid_null);
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        forbid_null(items);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(values)) = &mut schema.additional_properties {
        forbid_null(values);
    }
}
