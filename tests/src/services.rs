//! Tenon's services, each replica a process.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use kube::Client;
use serde_json::Value;
use tenon::control_plane::ControlPlane;
use tenon::free_port;
use tenon::process::Process;
use tenon_proto::provider::v1::provider_service_client::ProviderServiceClient;
use tenon_proto::provider::v1::{Instance, ListInstancesRequest};
use tenon_rpc::Channel;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::Setup;
use crate::rendered::Rendered;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    ClusterState,
    Scheduler,
    /// The KWOK provider.
    Provider,
    /// The provider in [`Setup::clouds`] that has this name.
    Cloud(&'static str),
}

/// A provider besides KWOK.
#[derive(Clone)]
pub struct Cloud {
    pub name: &'static str,
    pub program: PathBuf,
    /// The harness adds `--listen`.
    pub args: Vec<String>,
    /// It gets these and [`Setup::env`], and nothing of the test's own environment.
    pub env: Vec<(&'static str, String)>,
    pub replicas: usize,
    /// Its node class. It is installed unless [`Setup::crds`] has one of that name, and its kind is in the view.
    pub crd: Value,
}

impl Cloud {
    /// What `tenon plan --from-cloud` makes of `objects`, with only the variables that are `kept`. `dir` has its cache.
    pub async fn plan(&self, installed_as: &str, kept: impl Fn(&str) -> bool, objects: &[Value], dir: &Path) -> Value {
        let (program, file) = (dir.join(installed_as), dir.join("objects.json"));
        if !program.exists() {
            std::os::unix::fs::symlink(&self.program, program).unwrap();
        }
        std::fs::write(&file, serde_json::to_string(objects).unwrap()).unwrap();
        let mut command = tokio::process::Command::new(&self.program);
        command.env_clear().envs(self.env.iter().filter(|(name, _)| kept(name)).cloned());
        command.env("PATH", dir).env("TENON_CACHE_DIR", dir).args(["plan", "--from-cloud", "-o", "json", "-f"]);
        let output = command.arg(file).output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).unwrap()
    }
}

struct Replica {
    role: Role,
    index: usize,
    address: String,
    metrics: String,
    process: Option<Process>,
}

pub struct Services {
    /// A change applies to the replicas that start after it.
    pub setup: Setup,
    dir: PathBuf,
    kubeconfig: PathBuf,
    /// For cluster-state alone, so that a proxy can stand between it and the API server.
    pub cluster_state_kubeconfig: PathBuf,
    /// The address at which the other services look for the KWOK provider, if something stands in between.
    pub provider_override: Option<String>,
    replicas: Vec<Replica>,
    pub(crate) rendered: Option<Rendered>,
}

impl Services {
    pub(crate) fn new(setup: Setup, dir: &Path, kubeconfig: &Path) -> Self {
        let address = || format!("127.0.0.1:{}", free_port().unwrap());
        let counts = [
            (Role::ClusterState, setup.cluster_states),
            (Role::Scheduler, setup.schedulers),
            (Role::Provider, setup.providers),
        ];
        let clouds = setup.clouds.iter().map(|cloud| (Role::Cloud(cloud.name), cloud.replicas));
        let slots =
            counts.into_iter().chain(clouds).flat_map(|(role, count)| (0..count).map(move |index| (role, index)));
        let replicas =
            slots.map(|(role, index)| Replica { role, index, address: address(), metrics: address(), process: None });
        std::fs::write(dir.join("instance-types.json"), serde_json::to_string(&setup.instance_types).unwrap()).unwrap();
        Self {
            replicas: replicas.collect(),
            setup,
            dir: dir.to_owned(),
            kubeconfig: kubeconfig.to_owned(),
            cluster_state_kubeconfig: kubeconfig.to_owned(),
            provider_override: None,
            rendered: None,
        }
    }

    pub(crate) async fn install_chart(&mut self, plane: &ControlPlane, client: &Client) {
        let Some(chart) = self.setup.chart.clone() else { return };
        let rendered = Rendered::install(chart, &self.setup, plane, client).await;
        self.cluster_state_kubeconfig = rendered.kubeconfig("tenon-cluster-state");
        self.kubeconfig = rendered.kubeconfig("tenon-provider-kwok");
        self.rendered = Some(rendered);
    }

    pub fn rendered(&self) -> &Rendered {
        self.rendered.as_ref().expect("the setup has no chart")
    }

    /// Starts every replica that is not running.
    pub fn start(&mut self) {
        for slot in 0..self.replicas.len() {
            if self.replicas[slot].process.as_mut().is_none_or(|process| process.exit_status().is_some()) {
                let replica = &self.replicas[slot];
                let name = match replica.role {
                    Role::Cloud(name) => format!("{name}-{}", replica.index),
                    role => format!("{role:?}-{}", replica.index),
                };
                let process =
                    Process::spawn(&name, self.command(replica), &self.dir.join(format!("{name}.log"))).unwrap();
                self.replicas[slot].process = Some(process);
            }
        }
    }

    fn command(&self, replica: &Replica) -> Command {
        let cloud = self.setup.clouds.iter().find(|cloud| replica.role == Role::Cloud(cloud.name));
        let mut command = Command::new(cloud.map_or(Path::new(self.setup.program), |cloud| &cloud.program));
        command.env_clear();
        let deployed = self.deployed(replica.role);
        match replica.role {
            Role::ClusterState => command
                .args(["serve", "cluster-state", "--kubeconfig"])
                .arg(&self.cluster_state_kubeconfig)
                .args(&self.setup.cluster_state_flags),
            Role::Scheduler => command.args(["serve", "scheduler"]),
            Role::Provider => command
                .args(["serve", "provider-kwok", "--kubeconfig"])
                .arg(&self.kubeconfig)
                .arg("--instance-types")
                .arg(self.dir.join("instance-types.json")),
            Role::Cloud(_) => {
                let mut args = cloud.map(|cloud| cloud.args.clone()).unwrap_or_default();
                // It has its ServiceAccount's instead.
                if let Some(at) = args.iter().position(|arg| arg == "--kubeconfig").filter(|_| deployed.is_some()) {
                    args.drain(at..at + 2);
                }
                command.args(args)
            }
        };
        self.introduce(replica.role, &mut command);
        command.args(["--listen", &replica.address]).env("METRICS_LISTEN", &replica.metrics).env("LOG_FORMAT", "text");
        command.envs(self.setup.env.iter().cloned());
        command.envs(cloud.iter().flat_map(|cloud| cloud.env.iter().cloned()));
        command
    }

    fn providers(&self) -> impl Iterator<Item = Role> {
        let kwok = (self.setup.providers > 0).then_some(Role::Provider);
        kwok.into_iter().chain(self.setup.clouds.iter().map(|cloud| Role::Cloud(cloud.name)))
    }

    /// The chart, if there is one and it has a Deployment for this role.
    fn deployed(&self, role: Role) -> Option<&Rendered> {
        self.rendered.as_ref().filter(|rendered| rendered.deploys(role))
    }

    /// Tells a service where the others are.
    fn introduce(&self, role: Role, command: &mut Command) {
        let between = |role| self.provider_override.as_deref().filter(|_| role == Role::Provider);
        let replicas_of =
            |role| between(role).map_or_else(|| self.listeners(role), |all| all.split(',').map(Into::into).collect());
        if let Some(rendered) = self.deployed(role) {
            let services = self.providers().chain([Role::ClusterState]).map(|role| {
                rendered.service(role, replicas_of(role), between(role).is_some() || !rendered.deploys(role))
            });
            rendered.configure(command, &rendered.name_of(role), &services.collect::<Vec<_>>());
        } else if matches!(role, Role::ClusterState | Role::Scheduler) {
            let providers: Vec<_> = self.providers().map(|role| replicas_of(role).join(",")).collect();
            command
                .env("PROVIDERS", providers.join(" "))
                .env("CLUSTER_STATE", replicas_of(Role::ClusterState).join(","));
        }
    }

    /// Where a test can call each replica, in plain text.
    pub fn addresses(&self, role: Role) -> Vec<String> {
        let listeners = self.listeners(role);
        match self.deployed(role) {
            Some(rendered) => listeners.into_iter().map(|listener| rendered.tunnel(role, listener)).collect(),
            None => listeners,
        }
    }

    /// Where each replica itself listens.
    pub fn listeners(&self, role: Role) -> Vec<String> {
        self.replicas.iter().filter(|replica| replica.role == role).map(|replica| replica.address.clone()).collect()
    }

    pub fn process(&mut self, role: Role, index: usize) -> &mut Process {
        let replica = self.replicas.iter_mut().find(|replica| replica.role == role && replica.index == index);
        replica.and_then(|replica| replica.process.as_mut()).expect("no such replica has been started")
    }

    /// One replica's page of metrics. `None` if it does not answer.
    pub async fn scrape(&self, role: Role, index: usize) -> Option<String> {
        let replica = self.replicas.iter().find(|replica| replica.role == role && replica.index == index)?;
        let scrape = async {
            let mut connection = TcpStream::connect(&replica.metrics).await.ok()?;
            connection.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.ok()?;
            let mut page = String::new();
            connection.read_to_string(&mut page).await.ok().map(|_| page)
        };
        tokio::time::timeout(Duration::from_secs(5), scrape).await.ok()?
    }

    /// The sum of a metric's series whose line contains `having`, on one replica. `None` if it does not answer.
    pub async fn metric(&self, role: Role, index: usize, name: &str, having: &str) -> Option<f64> {
        let page = self.scrape(role, index).await?;
        let series = page.lines().filter(|line| line.split(['{', ' ']).next() == Some(name) && line.contains(having));
        Some(series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum())
    }

    /// Waits for a replica of cluster-state to lead, and returns its index.
    pub async fn leader(&self) -> usize {
        for _ in 0..1200 {
            for index in 0..self.setup.cluster_states {
                if self.metric(Role::ClusterState, index, "tenon_leader", "").await == Some(1.0) {
                    return index;
                }
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        panic!("no replica leads\n{}", self.logs());
    }

    /// The machines of every provider.
    pub async fn instances(&self) -> Vec<Instance> {
        futures::future::join_all(self.providers().map(|role| self.instances_of(role))).await.concat()
    }

    pub async fn instances_of(&self, provider: Role) -> Vec<Instance> {
        let mut client = ProviderServiceClient::new(Channel::new(&self.addresses(provider)).unwrap());
        let mut parts = client.list_instances(ListInstancesRequest {}).await.unwrap().into_inner();
        let mut instances = vec![];
        while let Some(part) = parts.message().await.unwrap() {
            instances.extend(part.instances);
        }
        instances
    }

    /// Fails the test unless a provider's replicas pass `tenon conformance` together. Returns what that printed.
    pub async fn conformance(&self, provider: Role, class: Option<Value>) -> String {
        let mut command = tokio::process::Command::new(self.setup.program);
        command.env_clear().args(["conformance", &self.addresses(provider).join(","), "--yes", "--patience", "4m"]);
        if let Some(class) = class {
            let file = self.dir.join("conformance-class.json");
            std::fs::write(&file, class.to_string()).unwrap();
            command.arg("--node-class").arg(file);
        }
        let output = command.output().await.unwrap();
        let [said, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(output.status.success(), "{said}{errors}\n{}", self.logs());
        said.into_owned()
    }

    pub fn logs(&self) -> String {
        let processes = self.replicas.iter().filter_map(|replica| replica.process.as_ref());
        processes.map(|process| format!("--- {}\n{}\n", process.name(), process.log_tail())).collect()
    }
}
