//! moto, the implementation of AWS that we did not write.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use http::{HeaderMap, HeaderName, Method, header};
use serde_json::Value;
use tempfile::TempDir;
use tenon::free_port;
use tenon::process::Process;
use tokio::net::TcpStream;
use tokio::sync::Mutex;

use crate::wire::{Query, Reply};
use crate::{REGION, images};

const REQUIREMENTS: &str = include_str!("requirements.txt");

pub struct Moto {
    _process: Process,
    _dir: TempDir,
    url: String,
    client: reqwest::Client,
    /// moto has threads and no locks.
    turn: Mutex<()>,
    /// Has PyYAML.
    pub python: PathBuf,
}

impl Moto {
    pub async fn start() -> Self {
        let python = tokio::task::spawn_blocking(|| tenon_tests::tools::python("moto", REQUIREMENTS)).await.unwrap();
        let (dir, port) = (TempDir::new().unwrap(), free_port().unwrap());
        let seed = dir.path().join("images.json");
        fs::write(&seed, images::seed().to_string()).unwrap();
        let mut command = Command::new(&python);
        command.args(["-m", "moto.server", "--host", "127.0.0.1", "--port", &port.to_string()]);
        command.env_clear().env("MOTO_AMIS_PATH", seed).env("AWS_EC2_METADATA_DISABLED", "true");
        let mut process = Process::spawn("moto", command, &dir.path().join("moto.log")).unwrap();
        while TcpStream::connect(("127.0.0.1", port)).await.is_err() {
            process.ensure_running().unwrap();
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        #[allow(deprecated, reason = "ring is the provider that kube links already")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        Self {
            _process: process,
            _dir: dir,
            url: format!("http://127.0.0.1:{port}"),
            client,
            turn: Mutex::new(()),
            python,
        }
    }

    pub async fn send(&self, service: &str, method: Method, path: &str, mut headers: HeaderMap, body: String) -> Reply {
        // A queue's long poll must not hold up the rest.
        let _turn = if service == "sqs" { None } else { Some(self.turn.lock().await) };
        // moto reads the service and the region from the signature, and does not check it.
        let scope = format!("AWS4-HMAC-SHA256 Credential=test/20260101/{REGION}/{service}/aws4_request, Signature=0");
        headers.insert(header::AUTHORIZATION, scope.parse().unwrap());
        headers.remove(header::HOST);
        let request = self.client.request(method, format!("{}{path}", self.url)).headers(headers).body(body);
        let answer = async {
            let response = request.send().await?;
            let (status, headers) = (response.status(), response.headers().clone());
            let kept = |name: &str| name == "content-type" || name.starts_with("x-amzn-");
            let headers = headers.iter().filter(|(name, _)| kept(name.as_str()));
            let headers = headers.map(|(name, value)| (name.clone(), value.clone())).collect();
            reqwest::Result::Ok(Reply { status, headers, body: response.text().await? })
        };
        answer.await.unwrap_or_else(|error| Reply::error(503, "Unavailable", &format!("moto did not answer: {error}")))
    }

    /// For EC2 and IAM.
    pub async fn query(&self, service: &str, query: &Query) -> Reply {
        let form = [(header::CONTENT_TYPE, "application/x-www-form-urlencoded".parse().unwrap())];
        self.send(service, Method::POST, "/", form.into_iter().collect(), query.encode()).await
    }

    /// SQS names its action in `target`, and EKS in `path`.
    pub async fn json(&self, service: &str, path: &str, target: &str, body: &Value) -> Value {
        let mut headers = HeaderMap::new();
        let content_type = if service == "sqs" { "application/x-amz-json-1.0" } else { "application/json" };
        headers.insert(header::CONTENT_TYPE, content_type.parse().unwrap());
        headers.extend((service == "sqs").then(|| (HeaderName::from_static("x-amz-target"), target.parse().unwrap())));
        serde_json::from_str(&self.send(service, Method::POST, path, headers, body.to_string()).await.expect_ok())
            .unwrap()
    }
}
