//! An image of one layer, as an archive in the OCI layout.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::contents::{ENTRYPOINT, USER};
use crate::tree::Tree;

pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

/// Returns the archive, and the digest of its manifest.
pub fn archive(files: &Tree, repository: &str, tag: &str) -> anyhow::Result<(Tree, String)> {
    let mut layout = Tree::default();
    let mut store = |kind: &str, content: Vec<u8>| -> Value {
        let (sum, size) = (format!("{:x}", Sha256::digest(&content)), content.len());
        layout.file(format!("blobs/sha256/{sum}"), content);
        json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": format!("sha256:{sum}"), "size": size})
    };
    // Not compressed, so that no compressor's version bears on the bytes. skopeo compresses as it pushes.
    let layer = store("layer.v1.tar", files.write(vec![])?);
    let config = json!({
        "architecture": architecture(),
        "os": "linux",
        "config": {"Entrypoint": [ENTRYPOINT], "User": format!("{USER}:{USER}"), "Env": ["PATH=/usr/local/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    });
    let config = store("config.v1+json", serde_json::to_vec(&config)?);
    let kind = "application/vnd.oci.image.manifest.v1+json";
    let manifest = json!({"schemaVersion": 2, "mediaType": kind, "config": config, "layers": [layer]});
    let mut manifest = store("manifest.v1+json", serde_json::to_vec(&manifest)?);
    let digest = manifest["digest"].as_str().unwrap_or_default().to_owned();

    let name = format!("{repository}:{tag}");
    manifest["platform"] = json!({"architecture": architecture(), "os": "linux"});
    manifest["annotations"] = json!({"io.containerd.image.name": name, "org.opencontainers.image.ref.name": tag});
    layout.file("index.json", json!({"schemaVersion": 2, "manifests": [manifest]}).to_string());
    layout.file("oci-layout", json!({"imageLayoutVersion": "1.0.0"}).to_string());
    Ok((layout, digest))
}
