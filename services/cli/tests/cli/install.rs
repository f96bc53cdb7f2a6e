//! Getting the control plane, from a release server on loopback whose programs only say that they ran.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::support::{Ran, run, tenon};

const PROGRAM: &[u8] = b"#!/bin/sh\necho the download ran\nexit 1\n";
const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

struct Releases {
    url: String,
    files: Arc<Mutex<HashMap<String, Vec<u8>>>>,
    requests: Arc<Mutex<Vec<String>>>,
    home: TempDir,
}

impl Releases {
    fn serve() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let releases =
            Self { url, files: Arc::new(published().into()), requests: Arc::default(), home: TempDir::new().unwrap() };
        let (files, requests) = (releases.files.clone(), releases.requests.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let head: Vec<_> =
                    BufReader::new(&stream).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
                let path = head[0].split(' ').nth(1).unwrap();
                requests.lock().unwrap().push(path.to_owned());
                let (status, body) =
                    files.lock().unwrap().get(path).map_or((404, Vec::new()), |body| (200, body.clone()));
                write!(stream, "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len())
                    .unwrap();
                stream.write_all(&body).unwrap();
            }
        });
        releases
    }

    /// `tenon up` on a machine that has only what is in `home` on its PATH.
    fn up(&self) -> Ran {
        let mut command = tenon();
        command.arg("up").env_clear().env("HOME", self.home.path()).env("PATH", self.home.path());
        run(command.env("TENON_KUBERNETES_MIRROR", &self.url).env("TENON_ETCD_MIRROR", &self.url), "")
    }
}

fn published() -> HashMap<String, Vec<u8>> {
    let sum = |bytes: &[u8]| format!("{:x}", Sha256::digest(bytes));
    let mut files = HashMap::new();
    for name in ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"] {
        files.insert(format!("/v1.34.3/bin/linux/{ARCH}/{name}"), PROGRAM.to_vec());
        files.insert(format!("/v1.34.3/bin/linux/{ARCH}/{name}.sha256"), sum(PROGRAM).into_bytes());
    }
    let name = format!("etcd-v3.6.5-linux-{ARCH}");
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for (file, content) in [("etcdctl", &b"other"[..]), ("etcd", PROGRAM)] {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, format!("{name}/{file}"), content).unwrap();
    }
    let archive = archive.into_inner().unwrap().finish().unwrap();
    let sums = format!("{}  etcd-v3.6.5-darwin-arm64.zip\n{}  {name}.tar.gz\n", sum(b""), sum(&archive));
    files.insert("/v3.6.5/SHA256SUMS".into(), sums.into_bytes());
    files.insert(format!("/v3.6.5/{name}.tar.gz"), archive);
    files
}

#[track_caller]
fn assert_reached_the_programs(ran: &Ran) {
    assert!(ran.code == Some(1) && ran.stderr.contains("the download ran"), "{ran:?}");
}

#[test]
fn several_commands_at_once_download_each_file_once() {
    let releases = Releases::serve();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert_reached_the_programs(&releases.up()));
        }
    });
    assert_reached_the_programs(&releases.up());
    assert_eq!(releases.requests.lock().unwrap().len(), published().len());
}

#[test]
fn a_download_with_the_wrong_checksum_is_never_run_or_kept() {
    let releases = Releases::serve();
    let path = format!("/v1.34.3/bin/linux/{ARCH}/kube-scheduler");
    releases.files.lock().unwrap().insert(path, b"#!/bin/sh\necho damaged\n".to_vec());
    let ran = releases.up();
    assert!(ran.code == Some(1) && ran.stderr.contains("kube-scheduler has the checksum"), "{ran:?}");
    assert!(!fs::exists(releases.home.path().join(".cache/tenon/kubernetes-1.34/bin/kube-scheduler")).unwrap());

    *releases.files.lock().unwrap() = published();
    assert_reached_the_programs(&releases.up());
}

#[test]
fn conda_is_tried_first_and_the_releases_if_it_fails() {
    let releases = Releases::serve();
    // A shell fails on conda's arguments.
    symlink("/bin/sh", releases.home.path().join("mamba")).unwrap();
    let ran = releases.up();
    assert!(ran.stderr.contains("mamba failed"), "{ran:?}");
    assert_reached_the_programs(&ran);
}
