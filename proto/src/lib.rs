//! Tenon's gRPC contracts, and their conversions to and from the model.
