//! Prometheus metrics, under Karpenter's names where the meaning is the same.
//!
//! What Tenon does is counted here as it happens. What befalls nodes and pods is counted from the mirror's changes, in
//! `lives` and `waits`. What stands now is read from the mirror at each scrape, in `survey`.

mod by_pool;
mod calls;
mod lives;
mod objects;
mod page;
mod summary;
mod survey;
mod waits;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::{Metric, Registry};
use tenon_model::conditions::DISRUPTION_REASON;
use tenon_model::{NodeClaim, Plan, Reason, keys};
use tenon_proto::cluster::v1::WorkKind;
use tenon_rpc::Readiness;

use self::by_pool::ByPool;
pub use self::calls::{ProviderCalls, Timed};
use self::lives::Lives;
pub use self::page::Page;
use self::survey::{Findings, Survey};
use self::waits::Waits;
use crate::disruption::{Record, metric_label};
use crate::mirror::{Mirror, Subscription};
use crate::provider::Provider;
use crate::takeover::Standby;

type Labels = Vec<(&'static str, String)>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

/// Each bound is also one of Karpenter's, so that a query for one finds it.
const SECONDS: [f64; 19] =
    [0.01, 0.05, 0.1, 0.25, 0.5, 1., 2., 3., 5., 10., 15., 20., 30., 40., 60., 120., 150., 300., 600.];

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
    brake: Family<Labels, Gauge>,
    unused: Family<Labels, Counter>,
    standby: Family<Labels, Gauge>,
    pub rejections: Counter,
    pub calls: ProviderCalls,
    pools: Arc<ByPool>,
    lives: Arc<Lives>,
    waits: Arc<Waits>,
    findings: Arc<Mutex<Findings>>,
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    add_as(registry, name, help, M::default())
}

fn add_as<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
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
            brake: add(registry, "tenon_orphan_brake", "1 while too much looks orphaned for any to be collected"),
            unused: pools.track(add(registry, "tenon_unused_machines", "Machines that served none of their pods")),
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
    pub fn survey(&self, registry: &mut Registry, mirror: &Arc<Mirror>, providers: &[Arc<Provider>], objects: bool) {
        let survey = Survey { metrics: self.clone(), mirror: mirror.clone(), providers: providers.to_vec(), objects };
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
            _ => self.findings.lock().note_search(plan),
        }
    }

    pub fn priced(&self, pool_prices: BTreeMap<String, f64>) {
        self.findings.lock().pool_prices = pool_prices;
    }

    pub fn created(&self, pool: &str, reason: &str, min_values_relaxed: bool) {
        let others = [("reason", reason.into()), ("min_values_relaxed", min_values_relaxed.to_string())];
        self.created.get_or_create(&self.pools.labels(pool, others)).inc();
    }

    pub fn terminated(&self, claim: &NodeClaim) {
        self.terminated.get_or_create(&self.claim_labels(claim, ("zone", label(claim, keys::ZONE)))).inc();
        self.lives.terminated(claim);
    }

    pub fn disrupted(&self, claim: &NodeClaim, reason: &str) {
        self.disrupted.get_or_create(&self.claim_labels(claim, ("reason", reason.into()))).inc();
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

    pub fn decided(&self, record: &Record, claims: &[Arc<NodeClaim>]) {
        let labels = move_labels(record.reason, record.claims.len(), record.replacements.len());
        self.decisions.get_or_create(&labels).inc();
        for pool in claims.iter().filter_map(|claim| claim.pool()).collect::<BTreeSet<_>>() {
            self.decisions_by_pool.get_or_create(&self.pools.labels(pool, labels.clone())).inc();
        }
    }

    pub fn rolled_back(&self, record: &Record) {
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

fn label(claim: &NodeClaim, key: &str) -> String {
    claim.labels.get(key).cloned().unwrap_or_default()
}

fn seconds_since(time: jiff::Timestamp) -> f64 {
    tenon_model::duration::between(time, jiff::Timestamp::now()).as_secs_f64()
}
