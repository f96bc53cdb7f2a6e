//! Tenon's side of the Kubernetes API: Karpenter's custom resources, objects read into the model, and the client.

pub mod client;
pub mod compact;
pub mod crds;
mod decode;
pub mod records;
pub mod slices;

pub use self::decode::decode;
