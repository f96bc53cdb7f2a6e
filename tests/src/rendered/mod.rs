//! Runs the services as the chart's pods would run: with their arguments, variables, certificates and tokens.
//!
//! The harness plays the kubelet and kube-proxy. Only addresses and the places of files differ from a cluster's.

mod accounts;
mod chart;
mod network;

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tenon::control_plane::ControlPlane;
use tenon::process::Process;
use tenon_rpc::Identity;
use tokio::time::{sleep, timeout};

pub use self::accounts::may;
pub use self::chart::Chart;
use self::network::{Crossing, Forwarder};
use crate::world::PATIENCE;
use crate::{Json, Role, Setup};

const CERTIFICATES: &str = "tenon-certificates";
/// The cloud providers that the chart deploys, with the groups of their node classes. Any other is a vendor's.
const CLOUDS: [(&str, &str); 2] = [("aws", "karpenter.k8s.aws"), ("azure", "karpenter.azure.com")];

pub struct Rendered {
    objects: Vec<Value>,
    /// The chart's name for each cloud that it deploys, by the test's name.
    clouds: HashMap<&'static str, &'static str>,
    dir: PathBuf,
    secrets: Api<Secret>,
    /// By what they are and where they lead.
    forwarders: Mutex<HashMap<String, Forwarder>>,
    _issuer: Option<Process>,
}

impl Rendered {
    /// Returns once the accounts have their rights and the certificates are issued.
    pub(crate) async fn install(mut chart: Chart, setup: &Setup, plane: &ControlPlane, client: &Client) -> Self {
        let deployed = CLOUDS.into_iter().filter_map(|(name, group)| {
            Some((setup.clouds.iter().find(|cloud| cloud.crd["spec"]["group"] == group)?.name, name))
        });
        let clouds: HashMap<_, _> = deployed.collect();
        let kwok = (setup.providers > 0).then_some("kwok");
        chart.values["providers"] = kwok.into_iter().chain(clouds.values().copied()).collect();
        let vendors = setup.clouds.iter().filter(|cloud| !clouds.contains_key(cloud.name)).map(|cloud| {
            let (service, spec) = (format!("vendor-{}", cloud.name), &cloud.crd["spec"]);
            json!({"service": service, "group": spec["group"], "resource": spec["names"]["plural"]})
        });
        chart.values["externalProviders"] = vendors.collect();

        let mut rendered = Self {
            objects: chart.objects(),
            clouds,
            dir: plane.dir().to_owned(),
            secrets: Api::namespaced(client.clone(), chart.namespace),
            forwarders: Mutex::default(),
            _issuer: None,
        };
        accounts::install(client, chart.namespace, &rendered.objects).await;
        for account in rendered.objects.iter().filter(|object| object["kind"] == "ServiceAccount").map(Json::name) {
            accounts::write_kubeconfig(client, plane, chart.namespace, account, &rendered.kubeconfig(account)).await;
        }
        let mut issuer = Command::new(setup.program);
        issuer.env_clear().args(["serve", "certificates", "--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0"]);
        rendered.configure(&mut issuer, CERTIFICATES, &[]);
        let log = rendered.dir.join(format!("{CERTIFICATES}.log"));
        rendered._issuer = Some(Process::spawn(CERTIFICATES, issuer, &log).unwrap());
        rendered.mount_secrets().await;
        rendered
    }

    /// Waits for each identity's Secret, and puts it into its folder.
    pub async fn mount_secrets(&self) {
        for identity in Identity::ALL {
            let name = format!("{}-tls", identity.name());
            let what = format!("Secret {name}; see {CERTIFICATES}.log");
            let secret = eventually(&what, async || self.secrets.get_opt(&name).await.unwrap()).await;
            let dir = self.tls_dir(identity);
            fs::create_dir_all(&dir).unwrap();
            for (file, bytes) in secret.data.unwrap() {
                fs::write(dir.join("next"), bytes.0).unwrap();
                fs::rename(dir.join("next"), dir.join(file)).unwrap();
            }
        }
    }

    pub fn tls_dir(&self, identity: Identity) -> PathBuf {
        self.dir.join(format!("{}-tls", identity.name()))
    }

    pub fn kubeconfig(&self, account: &str) -> PathBuf {
        self.dir.join(format!("{account}.kubeconfig"))
    }

    fn find(&self, kind: &str, name: &str) -> Option<&Value> {
        self.objects.iter().find(|object| object["kind"] == kind && object.name() == name)
    }

    /// Of a role's Deployment and Service.
    pub(crate) fn name_of(&self, role: Role) -> String {
        match role {
            Role::ClusterState => "tenon-cluster-state".into(),
            Role::Scheduler => "tenon-scheduler".into(),
            Role::Provider => "tenon-provider-kwok".into(),
            Role::Cloud(name) => {
                self.clouds.get(name).map_or_else(|| format!("vendor-{name}"), |name| format!("tenon-provider-{name}"))
            }
        }
    }

    pub(crate) fn deploys(&self, role: Role) -> bool {
        self.find("Deployment", &self.name_of(role)).is_some()
    }

    /// Gives a command what a Deployment's pod has, but for the addresses that it listens on.
    /// `services` are the variables that say where the Services are.
    pub(crate) fn configure(&self, command: &mut Command, deployment: &str, services: &[(String, String)]) {
        let pod = &self.find("Deployment", deployment).unwrap()["spec"]["template"]["spec"];
        let container = &pod["containers"][0];
        for arg in items(&container["args"]).map(text) {
            match arg.split_once('=') {
                Some(("--listen" | "--metrics-listen", _)) => continue,
                Some((flag @ "--tls-dir", path)) => {
                    let mount = items(&container["volumeMounts"]).find(|mount| mount["mountPath"] == path).unwrap();
                    let volume = items(&pod["volumes"]).find(|volume| volume["name"] == mount["name"]).unwrap();
                    command.arg(flag).arg(self.dir.join(text(&volume["secret"]["secretName"])))
                }
                _ => command.arg(arg),
            };
        }
        for variable in items(&container["env"]) {
            let expand = |value: String, (name, to): &(String, String)| value.replace(&format!("$({name})"), to);
            command.env(text(&variable["name"]), services.iter().fold(text(&variable["value"]).to_owned(), expand));
        }
        if pod["automountServiceAccountToken"] == true {
            command.env("KUBECONFIG", self.kubeconfig(text(&pod["serviceAccountName"])));
        }
    }

    /// The variable that pods get for a role's Service. Replicas that speak plain text get TLS put in front of them.
    pub(crate) fn service(&self, role: Role, replicas: Vec<String>, plain: bool) -> (String, String) {
        let crossing = if plain { Crossing::OutOfTls(self.tls_dir(Identity::Provider)) } else { Crossing::Untouched };
        let address = self.forward("service", replicas, crossing);
        (format!("{}_PORT", self.name_of(role).to_uppercase().replace('-', "_")), format!("tcp://{address}"))
    }

    /// An address at which a test can call one replica in plain text, as the identity with most rights there.
    pub(crate) fn tunnel(&self, role: Role, replica: String) -> String {
        let (server, caller) = match role {
            Role::ClusterState => (Identity::ClusterState, Identity::Scheduler),
            Role::Scheduler => (Identity::Scheduler, Identity::Reader),
            Role::Provider | Role::Cloud(_) => (Identity::Provider, Identity::ClusterState),
        };
        self.forward("tunnel", vec![replica], Crossing::IntoTls(server, self.tls_dir(caller)))
    }

    fn forward(&self, purpose: &str, targets: Vec<String>, crossing: Crossing) -> String {
        let (key, mut forwarders) = (format!("{purpose} {targets:?}"), self.forwarders.lock());
        forwarders.entry(key).or_insert_with(|| Forwarder::start(targets, crossing)).address.clone()
    }

    /// The whole log of every service.
    pub fn logs(&self) -> String {
        let files = fs::read_dir(&self.dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let ours = files
            .filter(|file| file.ends_with(".log") && !["kube-", "etcd", "audit"].iter().any(|of| file.starts_with(of)));
        ours.map(|file| String::from_utf8_lossy(&fs::read(self.dir.join(file)).unwrap()).into_owned()).collect()
    }
}

/// A missing right may cost only an event or a hint, which no test would miss.
impl Drop for Rendered {
    fn drop(&mut self) {
        let logs = self.logs();
        let refused = logs.lines().find(|line| line.contains("is forbidden") && line.contains("system:serviceaccount"));
        match refused {
            Some(line) if std::thread::panicking() => eprintln!("the chart lacks a right: {line}"),
            Some(line) => panic!("the chart lacks a right: {line}"),
            None => {}
        }
    }
}

/// Polls for what the view does not hold.
pub async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let polling = async {
        loop {
            match look().await {
                Some(found) => return found,
                None => sleep(Duration::from_millis(100)).await,
            }
        }
    };
    timeout(PATIENCE, polling).await.unwrap_or_else(|_| panic!("waited in vain for {what}"))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
