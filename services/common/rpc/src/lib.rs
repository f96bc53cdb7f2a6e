//! The one way in which Tenon's services serve and call gRPC, log, trace and count.
