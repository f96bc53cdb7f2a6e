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
use tenon_provider_kit::Cache;
use tokio::sync::watch;

use crate::args::Settings;
use crate::arm::{Error, Result};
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
    pub notice: Option<Notice>,
    pub is_leaving: bool,
}

/// What AKS has seen among a spot VM's scheduled events. It sets one condition for both kinds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Notice {
    /// With the time, if it is known.
    Eviction(Option<Timestamp>),
    /// In AKS's words.
    Advice(String),
}

impl Notice {
    /// From a message such as `Preempt Scheduled: Tue, 03 Feb 2026 10:15:30 GMT. For more information, …`.
    fn read(message: &str) -> Self {
        if let Some(rest) = message.strip_prefix("Preempt Scheduled") {
            let time = rest.trim_start_matches([':', ' ']).split('.').next().unwrap_or_default();
            Self::Eviction(jiff::fmt::rfc2822::parse(time).ok().map(|time| time.timestamp()))
        } else if message.starts_with("Preempt Started") {
            Self::Eviction(None)
        } else {
            Self::Advice(message.chars().take(300).collect())
        }
    }
}

/// The time for new images that AKS publishes for the cluster.
#[derive(Debug, PartialEq, Eq)]
pub enum Window {
    Open,
    Closed,
    Unpublished,
}

#[derive(Default)]
struct Nodes {
    by_vm: HashMap<String, NodeFacts>,
    is_current: bool,
}

pub struct Cluster {
    settings: Arc<Settings>,
    client: Client,
    nodes: Mutex<Nodes>,
    /// Changes when a Node with a notice does.
    noticed: watch::Sender<()>,
    token: Cache<Token>,
}

impl Cluster {
    pub fn new(settings: Arc<Settings>, client: Client) -> Self {
        Self { settings, client, nodes: Mutex::default(), noticed: watch::Sender::new(()), token: Cache::default() }
    }

    pub async fn follow_nodes(self: Arc<Self>) {
        let api = Api::<Node>::all(self.client.clone());
        let mut events = pin!(watcher(api, Config::default().labels(keys::NODE_POOL)).default_backoff());
        let mut listed = HashMap::new();
        while let Some(event) = events.next().await {
            let mut nodes = self.nodes.lock();
            nodes.is_current = matches!(event, Ok(Event::InitDone | Event::Apply(_) | Event::Delete(_)));
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(node)) => listed.extend(facts(&self.settings, &node)),
                Ok(Event::InitDone) => {
                    nodes.by_vm = std::mem::take(&mut listed);
                    self.noticed.send_replace(());
                }
                Ok(Event::Apply(node)) => {
                    let facts = facts(&self.settings, &node);
                    self.noticed.send_if_modified(|()| facts.as_ref().is_some_and(|(_, node)| node.notice.is_some()));
                    nodes.by_vm.extend(facts);
                }
                Ok(Event::Delete(node)) => drop(facts(&self.settings, &node).map(|(vm, _)| nodes.by_vm.remove(&vm))),
                Err(error) => tracing::warn!(%error, "cannot watch Nodes, so notices of eviction may be missed"),
            }
        }
    }

    pub fn notice_changes(&self) -> watch::Receiver<()> {
        self.noticed.subscribe()
    }

    /// The Nodes that have a notice, by the name of their VM.
    pub fn with_notices(&self) -> Vec<(String, NodeFacts)> {
        let nodes = self.nodes.lock();
        nodes
            .by_vm
            .iter()
            .filter(|(_, node)| node.notice.is_some())
            .map(|(vm, node)| (vm.clone(), node.clone()))
            .collect()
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
    pub async fn bootstrap_token(&self) -> Result<Arc<Token>> {
        let given = self.settings.kubelet_bootstrap_token.as_ref();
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
        self.token.get("", TOKEN_LIFETIME, load).await
    }

    pub async fn maintenance_window(&self) -> std::result::Result<Window, String> {
        let namespace = &self.settings.system_namespace;
        let map = Api::<ConfigMap>::namespaced(self.client.clone(), namespace).get_opt(WINDOW).await;
        let data = map.map(|map| map.and_then(|map| map.data).unwrap_or_default()).map_err(|error| error.to_string());
        let window = data.and_then(|data| window_at(&data, Timestamp::now()));
        window.map_err(|why| format!("the ConfigMap {namespace}/{WINDOW} cannot be read: {why}"))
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

fn window_at(data: &BTreeMap<String, String>, now: Timestamp) -> std::result::Result<Window, String> {
    let keys = ["start", "end"].map(|end| format!("aksManagedNodeOSUpgradeSchedule-{end}"));
    let field = |key: &String| data.get(key).map_or("", |text| text.trim());
    if keys.iter().all(|key| field(key).is_empty()) {
        return Ok(Window::Unpublished);
    }
    let time =
        |key| field(key).parse::<Timestamp>().map_err(|_| format!("{key} is not a time such as 2026-01-31T22:00:00Z"));
    Ok(if (time(&keys[0])?..time(&keys[1])?).contains(&now) { Window::Open } else { Window::Closed })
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
        notice: (conditions.find(|it| it.type_ == "PreemptionScheduled" && it.status == "True"))
            .map(|it| Notice::read(it.message.as_deref().unwrap_or_default())),
        is_leaving: node.metadata.deletion_timestamp.is_some()
            || spec.taints.iter().flatten().any(|taint| taint.key == keys::DISRUPTED_TAINT),
    };
    Some((vm, facts))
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
    fn only_a_preemption_is_an_eviction() {
        let scheduled = "Preempt Scheduled: Thu, 01 Jan 2026 12:00:00 GMT. For more information, see the docs.";
        assert_eq!(Notice::read(scheduled), Notice::Eviction(Some(noon())));
        assert_eq!(
            ["Preempt Scheduled: soon", "Preempt Started"].map(Notice::read),
            [const { Notice::Eviction(None) }; 2]
        );
        for advice in ["SpotRebalanceRecommendation Advisory", ""] {
            assert_eq!(Notice::read(advice), Notice::Advice(advice.into()));
        }
    }

    #[test]
    fn a_window_is_unknown_if_broken() {
        let window = |start: &str, end: &str| {
            let fields = [("start", start), ("end", end)];
            window_at(
                &fields.map(|(key, text)| (format!("aksManagedNodeOSUpgradeSchedule-{key}"), text.into())).into(),
                noon(),
            )
        };
        assert_eq!(window("", ""), Ok(Window::Unpublished));
        assert_eq!(window("2026-01-01T12:30:00+01:00", "2026-01-01T13:00:00Z"), Ok(Window::Open));
        assert_eq!(window("2026-01-02T00:00:00Z", "2026-01-03T00:00:00Z"), Ok(Window::Closed));
        assert!(window("2026-01-01T00:00:00Z", "").unwrap_err().contains("-end is not a time"));
    }
}
