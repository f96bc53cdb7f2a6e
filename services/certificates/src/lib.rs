//! Keeps a Secret with a certificate for each identity, so that mutual TLS needs nothing else installed.
//!
//! It holds nothing in memory, and the services do not depend on it until their certificates run out.

mod authorities;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{ObjectMeta, Patch, PatchParams};
use rustls::pki_types::UnixTime;
use tenon_k8s::client::KubeArgs;
use tenon_rpc::{Identity, Service, ServiceArgs, TlsFiles};
use tonic::service::Routes;

use crate::authorities::Authorities;

const DEFAULT_PORT: u16 = 7410;
const AUTHORITY_SECRET: &str = "tenon-authority";
const AUTHORITY_KEY: &str = "authorities.json";
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, clap::Args)]
pub struct Args {
    #[command(flatten)]
    service: ServiceArgs,
    #[command(flatten)]
    kube: KubeArgs,
    /// How often to look for a Secret that is missing, damaged or due
    #[arg(long, env = "CHECK_INTERVAL", default_value = "30s", value_parser = tenon_model::duration::parse)]
    check_interval: Duration,
}

/// Runs the service until it is told to stop. The Secrets are in its own namespace.
pub async fn run(args: Args) -> anyhow::Result<()> {
    let service = Service::start("tenon-certificates", DEFAULT_PORT, &args.service)?;
    let (secrets, readiness) = (Api::default_namespaced(args.kube.client().await?), service.readiness());
    let keep = async {
        loop {
            let outcome = renew(&secrets, UnixTime::now().as_secs()).await;
            readiness.set(outcome.is_ok());
            if let Err(error) = &outcome {
                tracing::error!(error = format!("{error:#}"), "cannot renew the certificates");
            }
            tokio::time::sleep(if outcome.is_ok() { args.check_interval } else { PAUSE_AFTER_FAILURE }).await;
        }
    };
    tokio::select! {
        served = service.serve(Routes::default()) => served,
        never = keep => never,
    }
}

async fn renew(secrets: &Api<Secret>, now: u64) -> anyhow::Result<()> {
    let stored = Stored::read(secrets, AUTHORITY_SECRET).await?;
    // Starting afresh would cut the services off from each other for a while, so that is for a person to choose.
    let mut authorities = match stored.version {
        Some(_) => serde_json::from_slice(&stored.get(AUTHORITY_KEY)).ok().with_context(|| {
            format!(
                "cannot read {AUTHORITY_KEY} in Secret {AUTHORITY_SECRET}; delete the Secret to get a new authority"
            )
        })?,
        None => Authorities::default(),
    };
    authorities.renew(now)?;
    stored.write("Opaque", [(AUTHORITY_KEY, serde_json::to_vec(&authorities)?)]).await?;

    let renewals = Identity::ALL.map(async |identity| {
        let stored = Stored::read(secrets, &format!("{}-tls", identity.name())).await?;
        let files =
            authorities.files_for(identity, stored.get(TlsFiles::CERTIFICATE), stored.get(TlsFiles::KEY), now)?;
        let data = [
            (TlsFiles::CERTIFICATE, files.certificate),
            (TlsFiles::KEY, files.key),
            (TlsFiles::AUTHORITIES, files.authorities),
        ];
        stored.write("kubernetes.io/tls", data).await
    });
    futures::future::join_all(renewals).await.into_iter().collect()
}

/// A Secret as it was read, if there was one.
struct Stored<'a> {
    api: &'a Api<Secret>,
    name: String,
    version: Option<String>,
    data: BTreeMap<String, ByteString>,
}

impl<'a> Stored<'a> {
    async fn read(api: &'a Api<Secret>, name: &str) -> anyhow::Result<Self> {
        let secret = api.get_opt(name).await.with_context(|| format!("reading Secret {name}"))?.unwrap_or_default();
        Ok(Self {
            api,
            name: name.into(),
            version: secret.metadata.resource_version,
            data: secret.data.unwrap_or_default(),
        })
    }

    fn get(&self, key: &str) -> Vec<u8> {
        self.data.get(key).map(|bytes| bytes.0.clone()).unwrap_or_default()
    }

    /// By server-side apply, because RBAC can hold that to a name even when it creates.
    async fn write<const N: usize>(self, kind: &str, data: [(&str, Vec<u8>); N]) -> anyhow::Result<()> {
        if data.iter().all(|(key, bytes)| self.get(key) == *bytes) {
            return Ok(());
        }
        let Self { api, name, version, .. } = self;
        let secret = Secret {
            metadata: ObjectMeta { name: Some(name.clone()), resource_version: version, ..ObjectMeta::default() },
            type_: Some(kind.into()),
            data: Some(data.map(|(key, bytes)| (key.to_owned(), ByteString(bytes))).into()),
            ..Secret::default()
        };
        let params = PatchParams::apply("tenon-certificates").force();
        api.patch(&name, &params, &Patch::Apply(secret)).await.with_context(|| format!("writing Secret {name}"))?;
        tracing::info!(secret = name, "renewed");
        Ok(())
    }
}
