//! The gauges that are read from the mirror at each scrape. Only the leader has them, so that sums over replicas hold.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::gauge::Gauge;
use tenon_core::metric_label;
use tenon_model::conditions::{DISRUPTION_REASON, INSTANCE_TERMINATING, READY};
use tenon_model::{Cluster, Code, Key, NodeClaim, NodePool, Plan, Reason};
use tenon_proto::cluster::v1::Spending;

use super::objects;
use super::page::Page;
use super::series::seconds_since;
use super::waits::Waits;
use crate::mirror::Mirror;

pub(super) const REASONS: [Reason; 6] = [
    Reason::Empty,
    Reason::Underutilized,
    Reason::Drifted,
    Reason::Expired,
    Reason::DaemonSetPending,
    Reason::OnDemandShort,
];
/// Those that a budget can name.
const BUDGET_REASONS: [(Reason, &str); 3] =
    [(Reason::Empty, "Empty"), (Reason::Underutilized, "Underutilized"), (Reason::Drifted, "Drifted")];
const PHASES: [&str; 5] = ["launching", "booting", "ready", "moving", "terminating"];

/// What only schedulers know, as they last reported it.
#[derive(Default, Clone)]
pub(super) struct Findings {
    pub pool_prices: BTreeMap<String, f64>,
    pub spending: Spending,
    /// Claims with a cause to go: those in a move, and those that are held back.
    chosen: Vec<(Key, Reason)>,
    blocked: Vec<(Key, Reason)>,
    kept: Vec<(Key, Code)>,
}

impl Findings {
    pub fn note_search(&mut self, plan: &Plan) {
        let moves = plan.moves.iter();
        self.chosen = moves.flat_map(|step| step.removals.iter().map(|it| (it.claim.clone(), step.reason))).collect();
        self.kept = plan.kept.iter().map(|kept| (kept.claim.clone(), kept.cause.code)).collect();
        self.blocked = plan.kept.iter().filter_map(|kept| Some((kept.claim.clone(), kept.wanted?))).collect();
    }
}

pub(super) struct Survey {
    pub leader: Gauge,
    pub waits: Arc<Waits>,
    pub findings: Arc<Mutex<Findings>>,
    pub mirror: Arc<Mirror>,
    pub objects: bool,
}

impl fmt::Debug for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Survey").finish_non_exhaustive()
    }
}

impl Collector for Survey {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        if self.leader.get() == 0 {
            return Ok(());
        }
        // A large cluster's page takes long to write, and must hold up neither the watches nor the Lease.
        tokio::task::block_in_place(|| {
            let (page, findings) = (&mut Page(encoder), self.findings.lock().clone());
            let (cluster, providers) = {
                let state = self.mirror.read();
                (state.cluster.clone(), state.providers.clone())
            };
            page.gauge("karpenter_cluster_state_node_count", "Nodes in the mirror", cluster.nodes.len() as f64)?;
            page.gauge("tenon_unreadable_objects", "Objects that cannot be read", cluster.unreadable.len() as f64)?;
            page.gauge(
                "tenon_closures",
                "Sets of offerings that a cloud has refused",
                cluster.unavailable_offerings.len() as f64,
            )?;
            page.gauge(
                "tenon_purchase_brakes",
                "Workloads for which purchases are braked",
                cluster.brakes.len() as f64,
            )?;
            pools(page, &cluster, &findings)?;
            spending(page, &cluster, &findings.spending)?;
            claims(page, &cluster, &findings)?;
            self.waits.write(page, self.objects)?;
            let loads = objects::loads(&cluster);
            objects::utilization(page, &cluster, &loads)?;
            if self.objects {
                objects::nodes(page, &cluster, &loads, providers.values().flat_map(|it| &it.well_known_labels))?;
                objects::pods(page, &cluster)?;
            }
            Ok(())
        })
    }
}

fn pools(page: &mut Page, cluster: &Cluster, findings: &Findings) -> fmt::Result {
    let pools = || cluster.pools.values().map(|pool| ([("nodepool", &*pool.name)], &**pool));
    let usage = pools().map(|(labels, pool)| (labels, &pool.status.resources));
    page.resources("karpenter_nodepools_usage", "What counts against the limits", usage)?;
    page.resources("karpenter_nodepools_limit", "spec.limits", pools().map(|(labels, pool)| (labels, &pool.limits)))?;

    // No scheduler is asked about a cluster without claims, so its last prices would stand.
    let price = |pool: &NodePool| cluster.claims_of(&pool.name).next().and(findings.pool_prices.get(&*pool.name));
    let prices = pools().map(|(labels, pool)| (labels, price(pool).copied().unwrap_or(0.0)));
    page.gauges("karpenter_nodepools_cost_total", "Dollars an hour", prices)?;
    let ready = pools().map(|(labels, pool)| (labels, pool.status.conditions.is_true(READY).into()));
    page.gauges("tenon_nodepool_ready", "1 while the pool is Ready", ready)?;
    let backing_off = pools().map(|(labels, pool)| (labels, cluster.backoffs.contains_key(&pool.name).into()));
    page.gauges("tenon_nodepool_backing_off", "1 while its machines keep failing", backing_off)?;

    let (mut allowed, mut consuming) = (vec![], vec![]);
    for pool in cluster.pools.values() {
        let counts =
            |claim: &&Arc<NodeClaim>| claim.is_initialized() && !claim.status.conditions.is_true(INSTANCE_TERMINATING);
        let members: Vec<_> = cluster.claims_of(&pool.name).filter(counts).collect();
        let is_up = |claim: &NodeClaim| cluster.nodes.get(&*claim.status.node_name).is_some_and(|node| node.ready);
        let down = members.iter().filter(|claim| claim.is_leaving() || !is_up(claim)).count();
        for (reason, name) in BUDGET_REASONS {
            let labels = [("nodepool", &*pool.name), ("reason", name)];
            allowed.push((labels, pool.budget(reason, members.len(), Timestamp::now()) as f64));
            consuming.push((labels, down as f64));
        }
    }
    page.gauges("karpenter_nodepools_allowed_disruptions", "Nodes that the budgets let go at once", allowed)?;
    page.gauges("karpenter_nodepools_nodes_consuming_budgets", "Nodes that are leaving or NotReady", consuming)
}

fn spending(page: &mut Page, cluster: &Cluster, spending: &Spending) -> fmt::Result {
    let paid = |pool: &Key| cluster.claims_of(pool).next().and(spending.pool_paid.get(&**pool)).copied().unwrap_or(0.0);
    let pools = cluster.pools.keys().map(|pool| ([("nodepool", &**pool)], paid(pool)));
    page.gauges("tenon_nodepool_paid_dollars_per_hour", "What its nodes cost once commitments are applied", pools)?;
    let used = |name: &Key| {
        cluster.claims.keys().next().and(spending.commitment_use.get(&**name)).map_or(0.0, |it| it.min(1.0))
    };
    let commitments = cluster.commitments_at(Timestamp::now()).0;
    let each = || commitments.iter().map(|it| ([("commitment", &*it.name)], used(&it.name), it.dollars()));
    page.gauges(
        "tenon_commitment_used_ratio",
        "The share of it that nodes use",
        each().map(|(labels, used, _)| (labels, used)),
    )?;
    let waste = each().map(|(labels, used, price)| (labels, price * (1.0 - used)));
    page.gauges("tenon_commitment_waste_dollars_per_hour", "What is paid for the rest", waste)
}

fn claims(page: &mut Page, cluster: &Cluster, findings: &Findings) -> fmt::Result {
    let keys = cluster.pools.keys().flat_map(|pool| PHASES.map(|phase| (&**pool, phase)));
    let mut phases: BTreeMap<_, (f64, f64)> = keys.map(|key| (key, (0.0, 0.0))).collect();
    for claim in cluster.claims.values() {
        let (phase, since) = match (claim.deleted, claim.status.conditions.true_since(DISRUPTION_REASON)) {
            (Some(deleted), _) => ("terminating", deleted),
            (None, Some(chosen)) => ("moving", chosen),
            _ if claim.is_initialized() => ("ready", claim.created),
            _ if claim.is_launched() => ("booting", claim.created),
            _ => ("launching", claim.created),
        };
        let (count, longest) = phases.entry((claim.pool().unwrap_or_default(), phase)).or_default();
        (*count, *longest) = (*count + 1.0, longest.max(seconds_since(since)));
    }
    let series = || phases.iter().map(|((pool, phase), figures)| ([("nodepool", *pool), ("phase", *phase)], *figures));
    page.gauges("tenon_nodeclaims", "NodeClaims", series().map(|(labels, (count, _))| (labels, count)))?;
    let longest = series().map(|(labels, (_, longest))| (labels, longest));
    page.gauges("tenon_nodeclaim_longest_phase_seconds", "The longest that one has been in the phase", longest)?;

    let by_reason = |lists: &[&Vec<(Key, Reason)>]| {
        let staying = |name: &Key| cluster.claims.get(name).is_some_and(|claim| claim.deleted.is_none());
        REASONS.map(|reason| {
            let count = lists.iter().copied().flatten().filter(|(name, own)| *own == reason && staying(name)).count();
            ([("reason", metric_label(reason))], count as f64)
        })
    };
    let Findings { chosen, blocked, kept, .. } = findings;
    let mut by_cause = BTreeMap::<_, f64>::new();
    let staying = kept.iter().filter(|(name, _)| cluster.claims.get(name).is_some_and(|claim| !claim.is_leaving()));
    staying.for_each(|(_, code)| *by_cause.entry([("cause", code.name())]).or_default() += 1.0);
    page.gauges("tenon_kept_nodes", "Nodes that stay, by cause", by_cause)?;
    page.gauges(
        "karpenter_voluntary_disruption_eligible_nodes",
        "Nodes with cause to go",
        by_reason(&[chosen, blocked]),
    )?;
    page.gauges("tenon_blocked_disruptions", "Nodes with cause to go that are held back", by_reason(&[blocked]))
}
