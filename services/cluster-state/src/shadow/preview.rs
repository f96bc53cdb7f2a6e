//! Turns a copy of the cluster into what Tenon would see after a takeover, and notes what would stand in the way of one.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
use tenon_core::drift::{self, Machine, drift_after_takeover};
use tenon_core::effect::CloudCall;
use tenon_core::provider::{DriftReport, ResolvedClass};
use tenon_model::conditions::{DRIFTED, READY};
use tenon_model::{Cluster, Condition, Conditions, Key, NodeClaim, NodeClass, NodeClassRef, Status, Table};
use tenon_proto::provider::v1::{Capability, ClusterFacts};
use tokio::time::Instant;

use super::obstacle::{Obstacle, ObstacleKind};
use crate::error::{Error, Result};
use crate::manifest;
use crate::mirror::{Mirror, read_pod_source};
use crate::provider::{Facts, Provider};

/// As often as a leader asks, so as not to use up the other autoscaler's share of the cloud's rate limits.
const RECHECK: Duration = Duration::from_secs(300);
const RECHECK_UNREADY: Duration = Duration::from_secs(10);

pub struct Preview {
    providers: Vec<Arc<Provider>>,
    client: Client,
    facts: Arc<Facts>,
    known: HashMap<Key, Checked>,
}

/// What a provider said of one node class.
struct Checked {
    stored: Arc<NodeClass>,
    resolved: Arc<NodeClass>,
    /// By the claim's UID.
    drift: BTreeMap<Key, String>,
    denials: Vec<String>,
    until: Instant,
}

impl Preview {
    pub fn new(providers: Vec<Arc<Provider>>, client: Client, facts: Arc<Facts>) -> Self {
        Self { providers, client, facts, known: HashMap::new() }
    }

    pub async fn attached(&self) {
        futures::future::join_all(self.providers.iter().map(|provider| provider.attached(None))).await;
    }

    pub async fn take_over(&mut self, cluster: &mut Cluster) -> Vec<Obstacle> {
        let mut obstacles = vec![];
        self.resolve_classes(cluster, &mut obstacles).await;
        self.check_pools(cluster, &mut obstacles);
        self.judge_drift(cluster, &mut obstacles);
        self.size_buffers(cluster, &mut obstacles).await;
        self.size_requests(cluster, &mut obstacles).await;
        let unreadable = cluster.unreadable.values();
        obstacles
            .extend(unreadable.map(|it| ObstacleKind::Unreadable.of(format!("{} {}: {}", it.kind, it.key, it.error))));
        obstacles
    }

    /// A pool that Tenon could launch nothing for, though it is not known to be broken, and why.
    pub async fn idle_pool(&mut self, mirror: &Mirror) -> Option<String> {
        let mut cluster = Cluster::default();
        {
            let known = &mirror.read().cluster;
            (cluster.pools, cluster.node_classes) = (known.pools.clone(), known.node_classes.clone());
        }
        let used: HashSet<_> = cluster.pools.values().map(|pool| pool.spec.node_class.key()).collect();
        cluster.node_classes.retain(|key, _| used.contains(key));
        let stored = cluster.node_classes.clone();
        let mut obstacles = vec![];
        self.resolve_classes(&mut cluster, &mut obstacles).await;
        let mut answering = HashSet::new();
        for pool in cluster.pools.values().filter(|pool| pool.deleted.is_none()) {
            let (name, class, key) = (&pool.name, &pool.spec.node_class, pool.spec.node_class.key());
            let is_ready =
                |classes: &Table<NodeClass>| classes.get(&key).is_some_and(|it| it.conditions.is_true(READY));
            let answers = match self.provider_for(class) {
                Some(provider) => !answering.insert(&class.kind) || provider.answers().await,
                None => false,
            };
            if !answers || (stored.contains_key(&key) && !self.known.contains_key(&key)) {
                let failed = obstacles.iter().find(|it| it.kind == ObstacleKind::ProviderFailed);
                let why = failed.map(|it| format!(" ({})", it.message)).unwrap_or_default();
                return Some(format!("pool {name} has no working provider for its {class}{why}"));
            }
            if let Some(denial) = self.known.get(&key).and_then(|it| it.denials.first()) {
                return Some(format!("the provider of pool {name} lacks a right ({denial})"));
            }
            if is_ready(&stored) && !is_ready(&cluster.node_classes) {
                return Some(format!("the {class} of pool {name} would not be Ready"));
            }
        }
        None
    }

    fn provider_for(&self, class: &NodeClassRef) -> Option<&Provider> {
        self.providers.iter().find(|provider| provider.kind_of(class).is_some()).map(|provider| &**provider)
    }

    async fn resolve_classes(&mut self, cluster: &mut Cluster, obstacles: &mut Vec<Obstacle>) {
        self.known.retain(|key, it| cluster.node_classes.get(key) == Some(&it.stored) && Instant::now() < it.until);
        let due = cluster.node_classes.iter().filter(|(key, _)| !self.known.contains_key(*key));
        let checks = due.filter_map(|(_, class)| Some((class, self.provider_for(&class.reference)?)));
        let checks: Vec<_> = checks.map(|(class, provider)| self.check(provider, class, cluster)).collect();
        let outcomes = futures::future::join_all(checks).await;
        for checked in outcomes {
            match checked {
                Ok(checked) => drop(self.known.insert(checked.stored.reference.key(), checked)),
                Err(why) => obstacles.push(ObstacleKind::ProviderFailed.of(why)),
            }
        }
        for (key, Checked { resolved, denials, .. }) in &self.known {
            let denied =
                denials.iter().map(|why| format!("the provider of {} lacks a right: {why}", resolved.reference));
            obstacles.extend(denied.map(|message| ObstacleKind::RightMissing.of(message)));
            cluster.node_classes.insert(key.clone(), resolved.clone());
            if !resolved.conditions.is_true(READY) {
                let why = resolved.conditions.get(READY).map_or("it has no status", |ready| &ready.message);
                obstacles
                    .push(ObstacleKind::ClassNotReady.of(format!("{} would not be Ready: {why}", resolved.reference)));
            }
        }
    }

    async fn check(&self, provider: &Provider, stored: &Arc<NodeClass>, cluster: &Cluster) -> Result<Checked, String> {
        let failed = |error: Error| format!("{}: {error}", stored.reference);
        let facts = self.facts.get(&self.client).await;
        let (mut resolved, mut denials) = (stored.clone(), vec![]);
        if provider.can(Capability::PreviewNodeClass) {
            let previewed = provider.preview_class(stored, cluster, facts.clone()).await.map_err(failed)?;
            (resolved, denials) = (Arc::new(with_status(stored, previewed.0).map_err(failed)?), previewed.1);
        }
        let (drift, lifetime) = if resolved.conditions.is_true(READY) && denials.is_empty() {
            let own = cluster.claims.values().filter(|it| it.spec.node_class == stored.reference && it.is_launched());
            let own: Vec<_> = own.cloned().collect();
            (provider_drift(provider, &resolved, facts, &own).await.map_err(failed)?, RECHECK)
        } else {
            (BTreeMap::new(), RECHECK_UNREADY)
        };
        Ok(Checked { stored: stored.clone(), resolved, drift, denials, until: Instant::now() + lifetime })
    }

    async fn size_buffers(&self, cluster: &mut Cluster, obstacles: &mut Vec<Obstacle>) {
        for (key, buffer) in &cluster.buffers {
            let source = if buffer.invalid.is_some() {
                Ok(None)
            } else {
                read_pod_source(&self.client, buffer.namespace(), &buffer.source).await
            };
            match source {
                Ok(source) => {
                    let headroom =
                        tenon_core::size_buffer(buffer, source.as_ref()).unwrap_or_else(|_| buffer.no_headroom());
                    cluster.headroom.insert(key.clone(), headroom.into());
                }
                Err(error) => obstacles.push(ObstacleKind::Unreadable.of(format!("CapacityBuffer {key}: {error}"))),
            }
        }
    }

    async fn size_requests(&self, cluster: &mut Cluster, obstacles: &mut Vec<Obstacle>) {
        for (key, request) in cluster.requests.iter().filter(|(_, it)| it.is_open() && it.invalid.is_none()) {
            let read = |source| async move { read_pod_source(&self.client, request.namespace(), &source).await };
            match futures::future::try_join_all(tenon_core::request_templates(request).map(read)).await {
                Ok(sources) => {
                    let rooms = tenon_core::size_request(request, sources, 0).unwrap_or_default();
                    cluster.headroom.extend(rooms.into_iter().map(|room| (room.buffer.clone(), room.into())));
                }
                Err(error) => {
                    obstacles.push(ObstacleKind::Unreadable.of(format!("ProvisioningRequest {key}: {error}")))
                }
            }
        }
    }

    /// Drops the pools that Tenon would leave alone.
    fn check_pools(&self, cluster: &mut Cluster, obstacles: &mut Vec<Obstacle>) {
        cluster.pools.retain(|name, pool| {
            let served = self.provider_for(&pool.spec.node_class).is_some();
            let why = match &pool.invalid {
                _ if !served => Some(format!("no provider has answered for its {}", pool.spec.node_class)),
                Some(why) => Some(why.clone()),
                None => None,
            };
            obstacles
                .extend(why.map(|why| ObstacleKind::PoolIdle.of(format!("pool {name} would launch nothing: {why}"))));
            served
        });
    }

    fn judge_drift(&self, cluster: &mut Cluster, obstacles: &mut Vec<Obstacle>) {
        let providers: Vec<_> = self.providers.iter().filter_map(|provider| provider.description()).collect();
        for claim in cluster.claims.values_mut().filter(|claim| claim.is_initialized() && !claim.is_leaving()) {
            let pool = claim.pool().and_then(|name| cluster.pools.get(name)).filter(|pool| pool.invalid.is_none());
            let (Some(pool), Some(checked)) = (pool, self.known.get(&claim.spec.node_class.key())) else { continue };
            let Some(provider) = providers.iter().find(|it| it.serves(&claim.spec.node_class)) else { continue };
            let node = cluster.nodes.get(claim.status.node_name.as_str()).map(|node| &**node);
            let by_provider = checked.drift.get(&claim.uid).map(String::as_str);
            let drifted = claim.status.conditions.is_true(DRIFTED);
            if let Some(reason) =
                drift_after_takeover(Machine { claim, node, provider }, pool, by_provider).filter(|_| !drifted)
            {
                obstacles.push(ObstacleKind::NewDrift.of(format!("nodeclaim/{} would drift: {reason}", claim.name)));
                // With no time, so that the same answer makes the same object.
                let (kind, reason) = (DRIFTED.into(), reason.into());
                let condition = Condition { kind, status: Status::True, reason, ..Condition::default() };
                Arc::make_mut(claim).status.conditions.0.insert(0, condition);
            }
        }
    }
}

/// By the claim's UID.
async fn provider_drift(
    provider: &Provider,
    class: &Arc<NodeClass>,
    facts: ClusterFacts,
    claims: &[Arc<NodeClaim>],
) -> Result<BTreeMap<Key, String>> {
    let (mut report, mut sold, now) = (DriftReport::default(), BTreeSet::new(), Timestamp::now());
    if provider.can(Capability::Drift) {
        let call = CloudCall::CheckDrift { class: class.clone(), claims: claims.to_vec() };
        report = provider.call(call, Some(facts)).await?.try_into()?;
    }
    if drift::needs_types(claims, now) {
        sold = provider.call(CloudCall::ListTypes(class.clone()), None).await?.try_into()?;
    }
    Ok(drift::reasons(claims, &report, &sold, now))
}

/// The class as a leader would have stored it.
fn with_status(class: &NodeClass, resolved: ResolvedClass) -> Result<NodeClass> {
    let bad = |error| Error::Other(format!("the provider's status is no JSON object: {error}"));
    let text = if resolved.status_json.is_empty() { "{}" } else { &resolved.status_json };
    let mut status: serde_json::Map<String, Value> = serde_json::from_str(text).map_err(bad)?;
    let conditions =
        resolved.conditions.into_iter().map(|it| Condition { observed_generation: class.generation, ..it });
    let conditions = Conditions(conditions.collect());
    status.insert("conditions".into(), manifest::conditions(&conditions));

    let mut object: Value = serde_json::from_str(&class.json).unwrap_or_default();
    object["status"] = status.into();
    for (key, value) in resolved.annotations {
        object["metadata"]["annotations"][key] = json!(value);
    }
    Ok(NodeClass { conditions, json: object.to_string(), ..class.clone() })
}
