//! The one way in which Tenon's services serve and call gRPC, log, trace and count.
//!
//! ```text
//! caller ─▶ Observe ─▶ Retry ─▶ Replicas ══ HTTP/2, TLS ══▶ Observe ─▶ Authorize ─▶ Drain ─▶ handler
//! ```
//!
//! A service calls [`Service::start`], makes its clients on [`Service::channel`], and ends in [`Service::serve`].

mod args;
mod client;
mod metrics;
mod observe;
mod server;
mod telemetry;
mod tls;
pub mod trace;

use std::time::Duration;

pub use args::{LogFormat, ProviderArgs, ServiceArgs, TlsArgs};
pub use client::Channel;
pub use server::{Readiness, Service};
pub use tls::{Identity, TlsFiles};

/// The largest message that a client or server should accept. tonic sets this on each generated client and server.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// Without pings, a stream from a dead peer looks like a quiet one.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
