//! Machine images, and the public SSM parameters that name them.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

/// How many releases there are of each image.
pub const RELEASES: usize = 2;

/// Each image's name, its architecture, and the middle of its parameter's path. `K` is a version of Kubernetes, and `V`
/// one of the image.
const IMAGES: [(&str, &str, &str); 8] = [
    (
        "al2023",
        "x86_64",
        "eks/optimized-ami/K/amazon-linux-2023/x86_64/standard/(recommended|amazon-eks-node-al2023-x86_64-standard-K-vV)",
    ),
    (
        "al2023",
        "arm64",
        "eks/optimized-ami/K/amazon-linux-2023/arm64/standard/(recommended|amazon-eks-node-al2023-arm64-standard-K-vV)",
    ),
    ("bottlerocket", "x86_64", "bottlerocket/aws-k8s-K/x86_64/(latest|V)"),
    ("bottlerocket", "arm64", "bottlerocket/aws-k8s-K/arm64/(latest|V)"),
    ("windows2019", "x86_64", "ami-windows-latest/Windows_Server-2019-English-Core-EKS_Optimized-K"),
    ("windows2022", "x86_64", "ami-windows-latest/Windows_Server-2022-English-Core-EKS_Optimized-K"),
    ("windows2025", "x86_64", "ami-windows-latest/Windows_Server-2025-English-Core-EKS_Optimized-K"),
    ("al2023-nvidia", "x86_64", "eks/optimized-ami/K/amazon-linux-2023/x86_64/nvidia/recommended"),
];
/// As Karpenter's example manifests name them.
const CUSTOM: [(&str, &str); 2] = [("ami-123", "x86_64"), ("ami-456", "arm64")];

fn id(index: usize, release: usize) -> String {
    format!("ami-{release:08x}{index:09x}")
}

/// Of AL2023 for x86_64.
pub fn usual(release: usize) -> String {
    id(0, release)
}

fn all() -> impl Iterator<Item = (String, String, &'static str, usize)> {
    let published = (0..RELEASES).flat_map(|release| {
        let images = IMAGES.iter().enumerate();
        images.map(move |(index, (name, arch, _))| {
            (id(index, release), format!("{name}-{arch}-{release}"), *arch, release)
        })
    });
    published.chain(CUSTOM.map(|(id, arch)| (id.into(), format!("custom-{arch}"), arch, 0)))
}

pub fn architecture(image: &str) -> Option<&'static str> {
    all().find(|(id, ..)| id == image).map(|(_, _, arch, _)| arch)
}

/// For `MOTO_AMIS_PATH`.
pub fn seed() -> Value {
    let image = |(id, name, arch, release): (String, String, &str, usize)| {
        json!({
            "ami_id": id, "name": name, "architecture": arch, "owner_id": "602401143452", "public": true,
            "state": "available", "virtualization_type": "hvm", "root_device_name": "/dev/xvda",
            "creation_date": format!("2026-0{}-01T00:00:00.000Z", release + 1),
        })
    };
    all().map(image).collect()
}

/// The image that a parameter names while `newest` is the newest release. A pinned version is the first.
pub fn resolve(parameter: &str, newest: usize) -> Option<String> {
    static PATHS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
        let pattern =
            |path: &str| path.replace("/K/", r"/1\.[0-9]+/").replace("-K", r"-1\.[0-9]+").replace("V)", "[0-9.]+)");
        IMAGES
            .iter()
            .map(|(.., path)| Regex::new(&format!("^/aws/service/{}/image_id$", pattern(path))).unwrap())
            .collect()
    });
    let index = PATHS.iter().position(|path| path.is_match(parameter))?;
    let follows = parameter.contains("recommended") || parameter.contains("latest");
    Some(id(index, if follows { newest } else { 0 }))
}
