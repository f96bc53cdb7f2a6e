//! Tenon's gRPC contracts, and their conversions to and from the model.
//!
//! The `.proto` files beside this crate are the source. A server implements the calls that it needs; the others answer
//! `UNIMPLEMENTED`.

mod convert;
mod failure;

pub use convert::{Convert, Invalid};

/// Every proto with its imports, for reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

pub mod provider {
    pub mod v1 {
        tonic::include_proto!("tenon.provider.v1");
    }
}

pub mod cluster {
    #[allow(clippy::large_enum_variant, reason = "generated")]
    pub mod v1 {
        tonic::include_proto!("tenon.cluster.v1");
    }
}

pub mod scheduler {
    pub mod v1 {
        tonic::include_proto!("tenon.scheduler.v1");
    }
}
