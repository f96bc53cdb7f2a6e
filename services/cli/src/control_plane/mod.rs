//! A real, disposable Kubernetes control plane on loopback, for the demonstration and for tests.

mod credentials;
mod executable;
mod install;
mod programs;
mod releases;
mod scratch;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use serde_json::{Value, json};

use self::credentials::{ADMIN, AUTOSCALER, Credentials};
pub use self::executable::on_path;
pub use self::programs::{Programs, cache_dir};
use self::scratch::Scratch;
use crate::free_port;
use crate::process::Process;

const START_TIMEOUT: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(100);
const AUDIT_LOG: &str = "audit.log";

#[derive(Debug, Clone, Default)]
pub struct Options {
    /// A KubeSchedulerConfiguration, as YAML or JSON. Its connection and leader election are filled in.
    pub scheduler_config: Option<String>,
    /// Starts faster, but workloads get no pods and nothing is garbage-collected. The admission plugins that
    /// wait on a controller (service accounts, the not-ready taint, volume protection) are turned off with it.
    pub without_controller_manager: bool,
    /// Record each write by the user `autoscaler`, or by a ServiceAccount, in [`ControlPlane::audit_log`].
    pub audit: bool,
    /// Kubernetes' feature gates to turn on.
    pub feature_gates: Vec<&'static str>,
}

impl Options {
    fn gates_flag(&self) -> String {
        format!(
            "--feature-gates={}",
            Vec::from_iter(self.feature_gates.iter().map(|it| format!("{it}=true"))).join(",")
        )
    }
}

/// etcd, kube-apiserver, kube-scheduler and kube-controller-manager. Dropping it kills them and removes their files.
pub struct ControlPlane {
    // Dropped in this order: the processes end before their folder goes.
    processes: Mutex<Vec<Process>>,
    /// The program and its arguments.
    api_server: (PathBuf, Vec<String>),
    scratch: Scratch,
    credentials: Credentials,
    server_url: String,
    kubeconfig: PathBuf,
    autoscaler_kubeconfig: PathBuf,
}

impl ControlPlane {
    /// Returns once pods can be created in the namespace `default`.
    pub async fn start(programs: &Programs, options: Options) -> anyhow::Result<Self> {
        let scratch = Scratch::create()?;
        let port = free_port()?;
        let server_url = format!("https://127.0.0.1:{port}");
        let credentials = Credentials::create(scratch.path()).context("creating the control plane's credentials")?;
        let mut plane = Self {
            processes: Mutex::default(),
            api_server: Default::default(),
            kubeconfig: credentials.write_kubeconfig(scratch.path(), &server_url, ADMIN)?,
            autoscaler_kubeconfig: credentials.write_kubeconfig(scratch.path(), &server_url, AUTOSCALER)?,
            scratch,
            credentials,
            server_url,
        };

        let etcd_url = plane.start_etcd(programs)?;
        plane.start_api_server(programs, &options, &etcd_url, port)?;
        plane.wait_for("/readyz").await?;
        plane.start_scheduler(programs, &options)?;
        if options.without_controller_manager {
            plane.wait_for("/api/v1/namespaces/default").await?;
        } else {
            plane.start_controller_manager(programs, &options)?;
            plane.wait_for("/api/v1/namespaces/default/serviceaccounts/default").await?;
        }
        Ok(plane)
    }

    /// The administrator's.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// For the user `autoscaler`, who has the same rights and whose writes can be audited.
    pub fn autoscaler_kubeconfig(&self) -> &Path {
        &self.autoscaler_kubeconfig
    }

    /// Holds each program's log as `NAME.log`. Callers may add files of their own.
    pub fn dir(&self) -> &Path {
        self.scratch.path()
    }

    pub fn server_url(&self) -> &str {
        &self.server_url
    }

    pub fn ca_pem(&self) -> &str {
        &self.credentials.ca_pem
    }

    pub fn autoscaler_token(&self) -> &str {
        self.credentials.token(AUTOSCALER)
    }

    /// One JSON audit event a line, if [`Options::audit`] was set.
    pub fn audit_log(&self) -> PathBuf {
        self.dir().join(AUDIT_LOG)
    }

    /// An error, with the end of its log, if one of the programs has ended.
    pub fn ensure_running(&self) -> anyhow::Result<()> {
        self.processes().iter_mut().try_for_each(Process::ensure_running)
    }

    /// Kills the API server, and returns once another is ready in its place.
    pub async fn restart_api_server(&self) -> anyhow::Result<()> {
        let (program, args) = &self.api_server;
        self.processes().retain(|process| !program.ends_with(process.name()));
        self.spawn(program, args)?;
        self.wait_for("/readyz").await
    }

    fn processes(&self) -> MutexGuard<'_, Vec<Process>> {
        self.processes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn spawn(&self, program: &Path, args: &[impl AsRef<OsStr>]) -> anyhow::Result<()> {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        let mut command = Command::new(program);
        // etcd refuses to start when one of its ETCD_* variables repeats a flag.
        command.args(args).current_dir(self.dir()).env_clear();
        self.processes().push(Process::spawn(&name, command, &self.dir().join(format!("{name}.log")))?);
        Ok(())
    }

    fn write(&self, file: &str, content: &Value) -> anyhow::Result<()> {
        fs::write(self.dir().join(file), content.to_string()).with_context(|| format!("writing {file}"))
    }

    fn start_etcd(&mut self, programs: &Programs) -> anyhow::Result<String> {
        // Sockets in the plane's private folder. etcd asks no caller who it is, so a port would be open to every user.
        let (clients, peers) = ("unix://etcd-clients:0", "unix://etcd-peers:0");
        let args = [
            "--data-dir=etcd",
            &format!("--listen-client-urls={clients}"),
            &format!("--advertise-client-urls={clients}"),
            &format!("--listen-peer-urls={peers}"),
            &format!("--initial-advertise-peer-urls={peers}"),
            &format!("--initial-cluster=default={peers}"),
        ];
        self.spawn(&programs.etcd, &args)?;
        Ok(clients.to_owned())
    }

    fn start_api_server(
        &mut self,
        programs: &Programs,
        options: &Options,
        etcd: &str,
        port: u16,
    ) -> anyhow::Result<()> {
        let (etcd, port) = (format!("--etcd-servers={etcd}"), format!("--secure-port={port}"));
        let (audit_log, gates) = (format!("--audit-log-path={AUDIT_LOG}"), options.gates_flag());
        let mut args = vec![
            &etcd,
            &port,
            &gates,
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=RBAC",
            "--allow-privileged=true",
            "--service-account-issuer=https://kubernetes.default.svc",
        ];
        args.extend(credentials::API_SERVER_FLAGS);
        if options.without_controller_manager {
            args.push("--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection");
        }
        if options.audit {
            let verbs = ["create", "update", "patch", "delete", "deletecollection"];
            let writes = json!({"level": "Metadata", "users": [AUTOSCALER], "verbs": verbs});
            let certificates = json!({"level": "None", "resources": [{"group": "", "resources": ["secrets"]}]});
            let accounts = json!({"level": "Metadata", "userGroups": ["system:serviceaccounts"], "verbs": verbs});
            let policy = json!({
                "apiVersion": "audit.k8s.io/v1",
                "kind": "Policy",
                "omitStages": ["RequestReceived"],
                "rules": [writes, certificates, accounts, {"level": "None"}],
            });
            self.write("audit-policy.json", &policy)?;
            args.extend(["--audit-policy-file=audit-policy.json", &audit_log, "--audit-log-maxsize=2000"]);
        }
        self.api_server = (programs.kube_apiserver.clone(), args.iter().map(ToString::to_string).collect());
        self.spawn(&programs.kube_apiserver, &args)
    }

    fn start_scheduler(&mut self, programs: &Programs, options: &Options) -> anyhow::Result<()> {
        let mut config: serde_json::Map<String, Value> = match &options.scheduler_config {
            Some(text) => serde_saphyr::from_str(text).context("reading the kube-scheduler configuration")?,
            None => serde_json::Map::new(),
        };
        config.entry("apiVersion").or_insert(json!("kubescheduler.config.k8s.io/v1"));
        config.entry("kind").or_insert(json!("KubeSchedulerConfiguration"));
        config.insert("clientConnection".into(), json!({"kubeconfig": self.kubeconfig, "qps": 1000, "burst": 2000}));
        config.insert("leaderElection".into(), json!({"leaderElect": false}));
        self.write("kube-scheduler.json", &config.into())?;
        self.spawn(
            &programs.kube_scheduler,
            &["--config=kube-scheduler.json", "--secure-port=0", &options.gates_flag()],
        )
    }

    fn start_controller_manager(&mut self, programs: &Programs, options: &Options) -> anyhow::Result<()> {
        let args = [
            &format!("--kubeconfig={}", self.kubeconfig.display()),
            "--leader-elect=false",
            &options.gates_flag(),
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000",
            // Simulated kubelets on a busy machine miss heartbeats.
            "--node-monitor-grace-period=1h",
            // The default is a system folder, which it would try to create.
            "--flex-volume-plugin-dir=flex-volumes",
        ];
        self.spawn(&programs.kube_controller_manager, &args)
    }

    async fn wait_for(&self, path: &str) -> anyhow::Result<()> {
        let trust = reqwest::Certificate::from_pem(self.ca_pem().as_bytes())?;
        let client = http_client().no_proxy().tls_certs_only([trust]).timeout(Duration::from_secs(5)).build()?;
        let began = Instant::now();
        loop {
            let request = client.get(format!("{}{path}", self.server_url)).bearer_auth(self.credentials.token(ADMIN));
            let Err(error) = request.send().await.and_then(reqwest::Response::error_for_status) else { return Ok(()) };
            self.ensure_running()?;
            if began.elapsed() > START_TIMEOUT {
                let log = self.processes().last().map(Process::log_tail).unwrap_or_default();
                bail!("the control plane was not ready within {START_TIMEOUT:?}: {error}\n{log}");
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

fn http_client() -> reqwest::ClientBuilder {
    // An error means that a provider is installed already.
    #[allow(deprecated, reason = "ring is the provider that kube links already")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
}
