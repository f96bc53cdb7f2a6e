//! Mutual TLS: the certificates that a process holds, and what each identity may call.

mod credentials;
mod identity;

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::ensure;

pub use self::credentials::TlsFiles;
pub(crate) use self::credentials::{Credentials, Loaded};
pub use self::identity::Identity;
use crate::TlsArgs;

#[derive(Clone)]
pub(crate) enum Security {
    Mutual(Arc<Credentials>),
    PlainOnLoopback,
    PlainAnywhere,
}

impl Security {
    pub(crate) fn new(args: &TlsArgs) -> anyhow::Result<Self> {
        Ok(match &args.tls_dir {
            Some(dir) => Self::Mutual(Arc::new(Credentials::open(dir)?)),
            None if args.allow_plaintext => Self::PlainAnywhere,
            None => Self::PlainOnLoopback,
        })
    }

    pub(crate) fn credentials(&self) -> Option<&Arc<Credentials>> {
        match self {
            Self::Mutual(credentials) => Some(credentials),
            Self::PlainOnLoopback | Self::PlainAnywhere => None,
        }
    }

    /// Whether gRPC may be served or called at `host`.
    pub(crate) fn permit(&self, host: &str) -> anyhow::Result<()> {
        let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
        let loopback = host == "localhost" || ip.is_ok_and(|ip| ip.to_canonical().is_loopback());
        ensure!(
            loopback || !matches!(self, Self::PlainOnLoopback),
            "{host} is not loopback, so it needs --tls-dir, or else --allow-plaintext"
        );
        Ok(())
    }
}
