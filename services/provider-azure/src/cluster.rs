//! What AKS says only through Kubernetes: bootstrap tokens, maintenance windows, and facts on Nodes. It only reads.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use azure_core::credentials::Secret as Token;
use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Secret};
use kube::api::ListParams;
use kube::runtime::watcher::{Config, Event};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use tenon_model::keys;

use crate::Azure;
use crate::args::Settings;
use crate::arm::{Error, Result};
use crate::cached::Cached;
use crate::class::Version;
use crate::names::label;

const TOKEN_LIFETIME: Duration = Duration::from_secs(10);
/// A token must outlast the boot of the machine that gets it.
const TOKEN_MARGIN: SignedDuration = SignedDuration::from_mins(20);
const WINDOW: &str = "upcoming-maintenance-window";

#[derive(Debug, Clone, Default)]
pub struct NodeFacts {
    pub version: Option<Version>,
    pub kubelet_identity: String,
    /// Its size and zone, if it is a spot machine.
    pub spot: Option<(String, String)>,
    /// AKS has seen Azure's notice of eviction.
    pub is_preempted: bool,
    pub is_leaving: bool,
}

#[derive(Default)]
struct Nodes {
    by_vm: HashMap<String, NodeFacts>,
    is_current: bool,
}

pub struct Cluster {
    client: Client,
    nodes: Mutex<Nodes>,
    token: Cached<Token>,
}

impl Cluster {
    pub fn new(client: Client) -> Self {
        Self { client, nodes: Mutex::default(), token: Cached::default() }
    }

    /// As last seen.
    pub fn node(&self, vm: &str) -> Option<NodeFacts> {
        self.nodes.lock().by_vm.get(vm).cloned()
    }

    /// By the name of their VM. `None` while the watch is down, when a missing Node proves nothing.
    pub fn nodes(&self) -> Option<HashMap<String, NodeFacts>> {
        let nodes = self.nodes.lock();
        nodes.is_current.then(|| nodes.by_vm.clone())
    }

    /// A token that works now. AKS replaces them, so one that was fixed at start-up ends in nodes that never join.
    pub async fn bootstrap_token(&self, settings: &Settings) -> Result<Arc<Token>> {
        let given = settings.kubelet_bootstrap_token.as_ref();
        let load = async {
            let secrets = Api::<Secret>::namespaced(self.client.clone(), "kube-system");
            let lasting = |why: &str| Error { status: 404, ..Error::new("NoBootstrapToken", why) };
            match secrets.list(&ListParams::default().fields("type=bootstrap.kubernetes.io/token")).await {
                Ok(secrets) => live_token(&secrets.items, given, Timestamp::now()).ok_or_else(|| {
                    lasting(
                        "kube-system has no bootstrap token that lasts 20 minutes; `az aks update` makes AKS renew it",
                    )
                }),
                Err(kube::Error::Api(status)) if status.code == 403 => given.cloned().ok_or_else(|| {
                    lasting("let the provider list the Secrets of kube-system, or give it --kubelet-bootstrap-token")
                }),
                // Not in the error's own words, which may quote the reply.
                Err(_) => Err(Error::new("NoBootstrapToken", "the Secrets of kube-system cannot be listed just now")),
            }
        };
        self.token.get(TOKEN_LIFETIME, load).await
    }

    pub async fn is_maintenance_window_open(&self, namespace: &str) -> std::result::Result<bool, String> {
        let map = Api::<ConfigMap>::namespaced(self.client.clone(), namespace).get_opt(WINDOW).await;
        let data = map.map(|map| map.and_then(|map| map.data).unwrap_or_default()).map_err(|error| error.to_string());
        let open = data.and_then(|data| is_open(&data, Timestamp::now()));
        open.map_err(|why| format!("the ConfigMap {namespace}/{WINDOW} cannot be read: {why}"))
    }
}

/// The given token if it is still good, else the newest that is.
fn live_token(secrets: &[Secret], given: Option<&Token>, now: Timestamp) -> Option<Token> {
    let live = secrets.iter().filter(|secret| secret.metadata.deletion_timestamp.is_none()).filter_map(|secret| {
        let field = |key: &str| std::str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok();
        let lasts = |end: &str| end.parse::<Timestamp>().is_ok_and(|end| end.duration_since(now) > TOKEN_MARGIN);
        let token = format!("{}.{}", field("token-id")?, field("token-secret")?);
        let is_live = field("usage-bootstrap-authentication") == Some("true") && field("expiration").is_none_or(lasts);
        is_live.then(|| (given.is_some_and(|given| given.secret() == token), secret.creation_timestamp(), token))
    });
    live.max().map(|(.., token)| Token::new(token))
}

/// Without a window, any time will do.
fn is_open(data: &BTreeMap<String, String>, now: Timestamp) -> std::result::Result<bool, String> {
    let keys = ["start", "end"].map(|end| format!("aksManagedNodeOSUpgradeSchedule-{end}"));
    let field = |key: &String| data.get(key).map_or("", |text| text.trim());
    if keys.iter().all(|key| field(key).is_empty()) {
        return Ok(true);
    }
    let time =
        |key| field(key).parse::<Timestamp>().map_err(|_| format!("{key} is not a time such as 2026-01-31T22:00:00Z"));
    Ok((time(&keys[0])?..time(&keys[1])?).contains(&now))
}

/// The name of a Node's VM, and what we keep of the Node.
fn facts(settings: &Settings, node: &Node) -> Option<(String, NodeFacts)> {
    let (spec, status) = (node.spec.as_ref()?, node.status.as_ref());
    let vm = match spec.provider_id.as_deref().unwrap_or_default() {
        // The cloud controller has not seen it yet.
        "" => node.name_any(),
        id => settings.vm_of(id)?,
    };
    let label = |key: &str| node.labels().get(key).cloned().unwrap_or_default();
    let mut conditions = status.and_then(|status| status.conditions.as_ref()).into_iter().flatten();
    let facts = NodeFacts {
        version: status.and_then(|status| Version::parse(&status.node_info.as_ref()?.kubelet_version)),
        kubelet_identity: label(label::KUBELET_IDENTITY),
        spot: (label(keys::CAPACITY_TYPE) == keys::SPOT && spec.provider_id.is_some())
            .then(|| (label(keys::INSTANCE_TYPE), label(keys::ZONE))),
        is_preempted: conditions.any(|it| it.type_ == "PreemptionScheduled" && it.status == "True"),
        is_leaving: node.metadata.deletion_timestamp.is_some()
            || spec.taints.iter().flatten().any(|taint| taint.key == keys::DISRUPTED_TAINT),
    };
    Some((vm, facts))
}

pub async fn follow_nodes(azure: Arc<Azure>) {
    let api = Api::<Node>::all(azure.cluster.client.clone());
    let mut events = pin!(watcher(api, Config::default().labels(keys::NODE_POOL)).default_backoff());
    let mut listed = HashMap::new();
    while let Some(event) = events.next().await {
        let mut nodes = azure.cluster.nodes.lock();
        nodes.is_current = matches!(event, Ok(Event::InitDone | Event::Apply(_) | Event::Delete(_)));
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(node)) => listed.extend(facts(&azure.settings, &node)),
            Ok(Event::InitDone) => nodes.by_vm = std::mem::take(&mut listed),
            Ok(Event::Apply(node)) => nodes.by_vm.extend(facts(&azure.settings, &node)),
            Ok(Event::Delete(node)) => drop(facts(&azure.settings, &node).map(|(vm, _)| nodes.by_vm.remove(&vm))),
            Err(error) => tracing::warn!(%error, "cannot watch Nodes, so notices of eviction may be missed"),
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    fn noon() -> Timestamp {
        "2026-01-01T12:00:00Z".parse().unwrap()
    }

    #[test]
    fn a_stale_token_is_passed_over() {
        let secret = |id: &str, expiration: &str| {
            let fields = [
                ("token-id", id),
                ("token-secret", "s"),
                ("usage-bootstrap-authentication", "true"),
                ("expiration", expiration),
            ];
            Secret {
                data: Some(fields.map(|(key, text)| (key.into(), ByteString(text.into()))).into()),
                ..Secret::default()
            }
        };
        let secrets = [
            secret("z", "2026-01-01T12:10:00Z"),
            secret("a", "2027-01-01T00:00:00Z"),
            secret("b", "2027-01-01T00:00:00Z"),
        ];
        let pick = |secrets, given: &'static str| {
            live_token(secrets, Some(&Token::new(given)), noon()).map(|it| it.secret().to_owned())
        };
        assert_eq!(pick(&secrets, "a.s").as_deref(), Some("a.s"));
        assert_eq!(pick(&secrets, "z.s").as_deref(), Some("b.s"));
        assert_eq!(pick(&secrets[..1], "z.s"), None);
    }

    #[test]
    fn a_window_is_open_if_absent_and_unknown_if_broken() {
        let window = |start: &str, end: &str| {
            let fields = [("start", start), ("end", end)];
            is_open(
                &fields.map(|(key, text)| (format!("aksManagedNodeOSUpgradeSchedule-{key}"), text.into())).into(),
                noon(),
            )
        };
        assert_eq!(window("", ""), Ok(true));
        assert_eq!(window("2026-01-01T12:30:00+01:00", "2026-01-01T13:00:00Z"), Ok(true));
        assert_eq!(window("2026-01-02T00:00:00Z", "2026-01-03T00:00:00Z"), Ok(false));
        assert!(window("2026-01-01T00:00:00Z", "").unwrap_err().contains("-end is not a time"));
    }
}
