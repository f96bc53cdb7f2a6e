//! What Tenon does, counted as it happens.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use tenon_core::effect::WorkKind;
use tenon_core::{MoveRecord, metric_label};
use tenon_model::conditions::DISRUPTION_REASON;
use tenon_model::{Cause, NodeClaim, Plan, Reason, keys};
use tenon_proto::cluster::v1::Spending;
use tenon_rpc::Readiness;

use super::by_pool::ByPool;
use super::calls::ProviderCalls;
use super::lives::Lives;
use super::series::{Labels, add, label};
use super::survey::{self, Findings, Survey};
use super::waits::Waits;
use crate::mirror::{Mirror, Subscription};
use crate::standby::Standby;

#[derive(Clone)]
pub struct Metrics {
    synced: Gauge,
    unsynced_seconds: Gauge,
    pub leader: Gauge,
    created: Family<Labels, Counter>,
    terminated: Family<Labels, Counter>,
    disrupted: Family<Labels, Counter>,
    repaired: Family<Labels, Counter>,
    evictions: Family<Labels, Counter>,
    drained: Family<Labels, Counter>,
    decisions: Family<Labels, Counter>,
    decisions_by_pool: Family<Labels, Counter>,
    rollbacks: Family<Labels, Counter>,
    rollback_causes: Family<Labels, Counter>,
    brake: Family<Labels, Gauge>,
    unused: Family<Labels, Counter>,
    savings: Family<Labels, Counter<f64, AtomicU64>>,
    standby: Family<Labels, Gauge>,
    pub rejections: Counter,
    pub calls: ProviderCalls,
    pools: Arc<ByPool>,
    lives: Arc<Lives>,
    waits: Arc<Waits>,
    findings: Arc<Mutex<Findings>>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let build = Info::new([("version", concat!("tenon-", env!("CARGO_PKG_VERSION")))]);
        registry.register("karpenter_build", "The version of Tenon", build);
        let pools = Arc::<ByPool>::default();
        let metrics = Self {
            synced: add(registry, "karpenter_cluster_state_synced", "1 while every watch is live"),
            unsynced_seconds: add(
                registry,
                "karpenter_cluster_state_unsynced_time_seconds",
                "How long one has not been",
            ),
            leader: add(registry, "tenon_leader", "1 on the replica that holds the Lease"),
            created: pools.track(add(registry, "karpenter_nodeclaims_created", "NodeClaims created")),
            terminated: pools.track(add(
                registry,
                "karpenter_nodeclaims_terminated",
                "NodeClaims whose instance has gone",
            )),
            disrupted: pools.track(add(registry, "karpenter_nodeclaims_disrupted", "NodeClaims that Tenon deleted")),
            repaired: pools.track(add(registry, "karpenter_nodeclaims_unhealthy_disrupted", "NodeClaims repaired")),
            evictions: add(registry, "karpenter_pods_eviction_requests", "Calls to the Eviction API"),
            drained: add(registry, "karpenter_pods_drained", "Pods evicted"),
            decisions: add(registry, "karpenter_voluntary_disruption_decisions", "Moves begun"),
            decisions_by_pool: pools.track(add(
                registry,
                "karpenter_voluntary_disruption_decisions_by_nodepool",
                "Moves begun",
            )),
            rollbacks: add(registry, "karpenter_voluntary_disruption_queue_failures", "Moves rolled back"),
            rollback_causes: add(registry, "tenon_rollbacks", "Moves rolled back, by cause"),
            brake: add(registry, "tenon_orphan_brake", "1 while too much looks orphaned for any to be collected"),
            unused: pools.track(add(registry, "tenon_unused_machines", "Machines that served none of their pods")),
            savings: pools.track(add(
                registry,
                "tenon_savings_dollars_per_hour",
                "What consolidation has taken off the bill",
            )),
            standby: add(registry, "tenon_standby", "1 while this replica only reports, by the reason"),
            rejections: add(registry, "tenon_plan_rejections", "Launches and moves that no longer held at commit"),
            calls: ProviderCalls::register(registry),
            lives: Arc::new(Lives::register(registry, &pools)),
            waits: Arc::new(Waits::register(registry)),
            findings: Arc::default(),
            pools,
        };
        // A rate misses the first step of a series that does not begin at zero, and roll-backs are rare.
        for reason in survey::REASONS {
            for (nodes, replacements) in [(1, 0), (1, 1), (2, 0), (2, 1)] {
                drop(metrics.rollbacks.get_or_create(&move_labels(reason, nodes, replacements)));
            }
        }
        metrics
    }

    /// Adds the gauges that the leader reads from its mirror. `objects` adds those with a series for each node or pod.
    pub fn survey(&self, registry: &mut Registry, mirror: &Arc<Mirror>, objects: bool) {
        let survey = Survey {
            leader: self.leader.clone(),
            waits: self.waits.clone(),
            findings: self.findings.clone(),
            mirror: mirror.clone(),
            objects,
        };
        registry.register_collector(Box::new(survey));
    }

    /// Keeps the gauges of the watches, and the service's readiness, current, and drops the series of pools that have gone.
    pub async fn report(self, mirror: Arc<Mirror>, readiness: Readiness) {
        let become_ready = async {
            mirror.wait_until(|freshness| freshness.is_synced()).await;
            readiness.set(true);
        };
        let follow = async {
            let mut last_live = Instant::now();
            loop {
                let live = mirror.freshness().is_live();
                last_live = if live { Instant::now() } else { last_live };
                self.synced.set(live.into());
                self.unsynced_seconds.set(last_live.elapsed().as_secs() as i64);
                let pools: BTreeSet<_> = mirror.read().cluster.pools.keys().cloned().collect();
                self.pools.prune(|pool| pools.contains(pool));
                tokio::time::sleep(Duration::from_secs(5)).await;
            }
        };
        tokio::join!(become_ready, follow);
    }

    /// Counts what befalls nodes and pods for as long as the result is kept: one term, so that nothing counts twice.
    pub fn observe(&self, mirror: &Mirror) -> Subscription {
        let (lives, waits) = (self.lives.clone(), self.waits.clone());
        let subscription = mirror.subscribe(move |_, change| {
            lives.note(change);
            waits.note(change);
        });
        self.waits.restart(&mirror.read().cluster);
        *self.findings.lock() = Findings::default();
        subscription
    }

    pub fn planned(&self, kind: WorkKind, plan: &Plan) {
        match kind {
            WorkKind::Provision => self.waits.decide(plan),
            WorkKind::Disrupt => self.findings.lock().note_search(plan),
        }
    }

    pub fn priced(&self, pool_prices: BTreeMap<String, f64>, spending: Spending) {
        let mut findings = self.findings.lock();
        // A rate misses the first step of a series that does not begin at zero.
        pool_prices.keys().for_each(|pool| drop(self.savings.get_or_create(&self.pools.labels(pool, []))));
        (findings.pool_prices, findings.spending) = (pool_prices, spending);
    }

    pub fn created(&self, claim: &NodeClaim, reason: &str) {
        let relaxed = claim.annotations.get(keys::MIN_VALUES_RELAXED).cloned().unwrap_or_default();
        let others = [("reason", reason.into()), ("min_values_relaxed", relaxed)];
        self.created.get_or_create(&self.pools.labels(claim.pool().unwrap_or_default(), others)).inc();
    }

    pub fn terminated(&self, claim: &NodeClaim) {
        self.terminated.get_or_create(&self.claim_labels(claim, ("zone", label(claim, keys::ZONE)))).inc();
        self.lives.terminated(claim);
    }

    pub fn disrupted(&self, claim: &NodeClaim, reason: &str) {
        self.disrupted.get_or_create(&self.claim_labels(claim, ("reason", reason.into()))).inc();
        let record = MoveRecord::on(claim).filter(|it| matches!(it.reason, Reason::Empty | Reason::Underutilized));
        if let Some(saving) = record.and_then(|it| it.saving_of_each()) {
            self.savings
                .get_or_create(&self.pools.labels(claim.pool().unwrap_or_default(), []))
                .inc_by(saving.max(0.0));
        }
    }

    pub fn repaired(&self, claim: &NodeClaim, condition: &str) {
        let mut labels = vec![("capacity_type", label(claim, keys::CAPACITY_TYPE))];
        labels.extend([("condition", snake_case(condition)), ("image_id", claim.status.image_id.clone())]);
        self.repaired.get_or_create(&self.pools.labels(claim.pool().unwrap_or_default(), labels)).inc();
    }

    fn claim_labels(&self, claim: &NodeClaim, last: (&'static str, String)) -> Labels {
        let capacity_type = ("capacity_type", label(claim, keys::CAPACITY_TYPE));
        self.pools.labels(claim.pool().unwrap_or_default(), [capacity_type, last])
    }

    pub fn decided(&self, record: &MoveRecord, claims: &[Arc<NodeClaim>]) {
        let labels = move_labels(record.reason, record.claims.len(), record.replacements.len());
        self.decisions.get_or_create(&labels).inc();
        for pool in claims.iter().filter_map(|claim| claim.pool()).collect::<BTreeSet<_>>() {
            self.decisions_by_pool.get_or_create(&self.pools.labels(pool, labels.clone())).inc();
        }
    }

    pub fn rolled_back(&self, record: &MoveRecord, cause: &Cause) {
        self.rollback_causes.get_or_create(&vec![("cause", cause.code.name().into())]).inc();
        self.rollbacks.get_or_create(&move_labels(record.reason, record.claims.len(), record.replacements.len())).inc();
    }

    pub fn eviction(&self, code: u16) {
        self.evictions.get_or_create(&vec![("code", code.to_string())]).inc();
    }

    /// A pod has been evicted from the node of `claim`.
    pub fn evicted(&self, claim: Option<&NodeClaim>) {
        self.eviction(200);
        let chosen = claim.and_then(|claim| claim.status.conditions.get(DISRUPTION_REASON));
        let reason = chosen.map_or("Forceful Termination", |condition| &condition.reason);
        self.drained.get_or_create(&vec![("reason", reason.into())]).inc();
    }

    pub fn unused(&self, pool: &str) {
        self.unused.get_or_create(&self.pools.labels(pool, [])).inc();
    }

    pub fn standby(&self, reason: Option<&str>) {
        for known in Standby::REASONS {
            self.standby.get_or_create(&vec![("reason", known.into())]).set((reason == Some(known)).into());
        }
    }

    pub fn brake(&self, provider: &str, on: bool) {
        self.brake.get_or_create(&vec![("provider", provider.into())]).set(on.into());
    }
}

fn move_labels(reason: Reason, nodes: usize, replacements: usize) -> Labels {
    let consolidation_type = match reason {
        Reason::Empty => "empty",
        Reason::Underutilized if nodes > 1 => "multi",
        Reason::Underutilized => "single",
        _ => "",
    };
    vec![
        ("decision", if replacements > 0 { "replace" } else { "delete" }.into()),
        ("reason", metric_label(reason).into()),
        ("consolidation_type", consolidation_type.into()),
    ]
}

fn snake_case(word: &str) -> String {
    let before = std::iter::once('_').chain(word.chars());
    let letters = word.chars().zip(before).flat_map(|(letter, before)| {
        let begins_word = letter.is_ascii_uppercase() && before.is_ascii_lowercase();
        begins_word.then_some('_').into_iter().chain([letter.to_ascii_lowercase()])
    });
    letters.collect()
}
