//! A catalogue as a snapshot, an export or the leader's record holds it.

use std::io::Read;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenon_model::{Catalog, NodeClassRef};

use crate::fetch::checked;

const API_VERSION: &str = "tenon.dev/v1";
/// All of EC2 takes under 10 MiB.
const MOST_BYTES: u64 = 64 << 20;

/// Later releases must read this: add only fields that have a default.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Saved {
    api_version: String,
    kind: String,
    /// Empty if it is for any class.
    #[serde(default)]
    pub node_class_ref: NodeClassRef,
    pub spec: Catalog,
}

impl Saved {
    pub const KIND: &str = "Catalog";

    pub fn new(node_class_ref: NodeClassRef, spec: Catalog) -> Self {
        Self { api_version: API_VERSION.into(), kind: Self::KIND.into(), node_class_ref, spec }
    }

    pub fn read(value: &Value) -> Result<Self> {
        ensure!(value["kind"] == Self::KIND, "it is no {} that tenon catalog wrote", Self::KIND);
        ensure!(
            value["apiVersion"] == API_VERSION,
            "its format is {}, and this tenon reads only {API_VERSION}",
            value["apiVersion"]
        );
        let mut saved: Self = serde_path_to_error::deserialize(value).map_err(|error| anyhow!("{error}"))?;
        saved.spec.instance_types = checked(saved.spec.instance_types).context("spec")?;
        for kind in &saved.spec.instance_types {
            ensure!(
                kind.offerings.iter().all(|it| it.price >= 0.0),
                "instance type {}: a price is negative",
                kind.name
            );
        }
        Ok(saved)
    }

    /// Small enough for a ConfigMap: gzip, in base64.
    pub fn pack(&self) -> Result<String> {
        let mut packer = GzEncoder::new(Vec::new(), Compression::default());
        std::io::Write::write_all(&mut packer, &serde_json::to_vec(self)?)?;
        Ok(BASE64_STANDARD.encode(packer.finish()?))
    }

    /// The object that [`Saved::pack`] was given.
    pub fn unpack(text: &str) -> Result<Value> {
        let mut json = Vec::new();
        GzDecoder::new(&BASE64_STANDARD.decode(text)?[..]).take(MOST_BYTES).read_to_end(&mut json)?;
        Ok(serde_json::from_slice(&json)?)
    }
}
