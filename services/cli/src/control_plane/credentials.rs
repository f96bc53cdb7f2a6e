//! Certificates, keys and tokens that last as long as one control plane.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use rand::distr::{Alphanumeric, SampleString};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

pub(super) const ADMIN: &str = "admin";
pub(super) const AUTOSCALER: &str = "autoscaler";

/// The files that [`Credentials::create`] writes, as kube-apiserver takes them.
pub(super) const API_SERVER_FLAGS: [&str; 5] = [
    "--tls-cert-file=server.crt",
    "--tls-private-key-file=server.key",
    "--service-account-key-file=service-accounts.pub",
    "--service-account-signing-key-file=service-accounts.key",
    "--token-auth-file=tokens.csv",
];

pub(super) struct Credentials {
    pub(super) ca_pem: String,
    admin_token: String,
    autoscaler_token: String,
}

impl Credentials {
    /// `dir` must be readable by its owner alone.
    pub(super) fn create(dir: &Path) -> anyhow::Result<Self> {
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        ca.distinguished_name.push(DnType::CommonName, "Tenon local CA");
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
        let server_key = KeyPair::generate()?;
        let server = CertificateParams::new(["127.0.0.1".into(), "localhost".into()])?.signed_by(&server_key, &ca)?;
        let accounts_key = KeyPair::generate()?;

        let token = || Alphanumeric.sample_string(&mut rand::rng(), 32);
        let credentials = Self { ca_pem: ca.pem(), admin_token: token(), autoscaler_token: token() };
        let tokens =
            [ADMIN, AUTOSCALER].map(|user| format!("{},{user},{user},system:masters\n", credentials.token(user)));
        for (file, content) in [
            ("server.crt", server.pem()),
            ("server.key", server_key.serialize_pem()),
            ("service-accounts.pub", accounts_key.public_key_pem()),
            ("service-accounts.key", accounts_key.serialize_pem()),
            ("tokens.csv", tokens.concat()),
        ] {
            fs::write(dir.join(file), content).with_context(|| format!("writing {file}"))?;
        }
        Ok(credentials)
    }

    pub(super) fn token(&self, user: &str) -> &str {
        if user == ADMIN { &self.admin_token } else { &self.autoscaler_token }
    }

    pub(super) fn write_kubeconfig(&self, dir: &Path, server_url: &str, user: &str) -> anyhow::Result<PathBuf> {
        let cluster = json!({"server": server_url, "certificate-authority-data": BASE64_STANDARD.encode(&self.ca_pem)});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "tenon",
            "clusters": [{"name": "tenon", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": self.token(user)}}],
            "contexts": [{"name": "tenon", "context": {"cluster": "tenon", "user": user}}],
        });
        let path = dir.join(format!("{user}.kubeconfig"));
        fs::write(&path, config.to_string()).with_context(|| format!("writing {}", path.display()))?;
        Ok(path)
    }
}
