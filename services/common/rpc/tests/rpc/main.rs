//! Real gRPC on loopback.

mod calling;
mod serving;
mod support;
mod tls;
