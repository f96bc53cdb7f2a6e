//! Downloads the official releases of Kubernetes and etcd, and checks them against their published SHA-256 sums.

use std::env;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::{Client, Response};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

pub(super) const KUBERNETES_MINOR: &str = "1.34";
pub(super) const KUBERNETES_PROGRAMS: [&str; 4] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"];
const KUBERNETES_PATCH: u32 = 3;
const KUBERNETES_RELEASES: &str = "https://dl.k8s.io/release";
const ETCD_VERSION: &str = "v3.6.5";
const ETCD_RELEASES: &str = "https://github.com/etcd-io/etcd/releases/download";
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) async fn download_all(bin: &Path) -> anyhow::Result<()> {
    let arch = match (env::consts::OS, env::consts::ARCH) {
        ("linux", "x86_64") => "amd64",
        ("linux", "aarch64") => "arm64",
        (os, arch) => bail!("there is no official Kubernetes server for {os} on {arch}"),
    };
    fs::create_dir_all(bin).with_context(|| format!("creating {}", bin.display()))?;
    let client = super::http_client().connect_timeout(STALL_TIMEOUT).read_timeout(STALL_TIMEOUT).build()?;

    let releases = mirror("TENON_KUBERNETES_MIRROR", KUBERNETES_RELEASES);
    let folder = format!("{releases}/v{KUBERNETES_MINOR}.{KUBERNETES_PATCH}/bin/linux/{arch}");
    for name in KUBERNETES_PROGRAMS {
        let file = download(&client, &folder, name, &format!("{name}.sha256"), bin).await?;
        make_executable(&file.persist(bin.join(name))?)?;
    }

    let folder = format!("{}/{ETCD_VERSION}", mirror("TENON_ETCD_MIRROR", ETCD_RELEASES));
    let name = format!("etcd-{ETCD_VERSION}-linux-{arch}.tar.gz");
    let archive = download(&client, &folder, &name, "SHA256SUMS", bin).await?;
    unpack_etcd(archive.path(), &bin.join("etcd")).with_context(|| format!("unpacking {name}"))
}

fn mirror(variable: &str, official: &str) -> String {
    let url = env::var(variable).ok().filter(|url| !url.is_empty());
    url.as_deref().unwrap_or(official).trim_end_matches('/').to_owned()
}

async fn get(client: &Client, url: &str) -> reqwest::Result<Response> {
    client.get(url).send().await?.error_for_status()
}

async fn download(client: &Client, folder: &str, name: &str, sums: &str, dir: &Path) -> anyhow::Result<NamedTempFile> {
    let (url, sums_url) = (format!("{folder}/{name}"), format!("{folder}/{sums}"));
    eprintln!("  {url}");
    let sums = get(client, &sums_url).await?.text().await?;
    let expected = sum_of(name, &sums).with_context(|| format!("{sums_url} has no checksum for {name}"))?;

    let mut response = get(client, &url).await?;
    let style = ProgressStyle::with_template("  {bar:40} {bytes} of {total_bytes}, {eta} left")?;
    let bar = ProgressBar::new(response.content_length().unwrap_or(0)).with_style(style);
    let (mut file, mut hash) = (NamedTempFile::new_in(dir)?, Sha256::new());
    while let Some(chunk) = response.chunk().await.with_context(|| format!("downloading {url}"))? {
        hash.update(&chunk);
        file.write_all(&chunk).with_context(|| format!("saving {name}"))?;
        bar.inc(chunk.len() as u64);
    }
    bar.finish_and_clear();
    let actual = format!("{:x}", hash.finalize());
    ensure!(actual.eq_ignore_ascii_case(expected), "{url} has the checksum {actual}, but should have {expected}");
    Ok(file)
}

/// Kubernetes publishes a bare sum for each file; etcd lists `SUM  NAME` for all.
fn sum_of<'a>(name: &str, sums: &'a str) -> Option<&'a str> {
    sums.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let sum = words.next().filter(|sum| sum.len() == 64 && sum.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
        words.next().is_none_or(|listed| listed.trim_start_matches('*') == name).then_some(sum)
    })
}

fn unpack_etcd(archive: &Path, target: &Path) -> anyhow::Result<()> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive)?));
    for entry in archive.entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with("etcd") {
            let mut file = File::create(target)?;
            io::copy(&mut entry, &mut file)?;
            return Ok(make_executable(&file)?);
        }
    }
    bail!("it holds no program named etcd")
}

fn make_executable(file: &File) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(0o755))
}
