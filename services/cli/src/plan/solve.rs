//! One round of the engine, provisioning and then disruption, each put through the leader's own checks.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use tenon_core::preview::Preview;
use tenon_engine::{Input, Options};
use tenon_model::{Catalogs, Cluster, Key, Plan};

pub(super) struct Solution {
    pub(super) plan: Plan,
    /// With NodeOverlays applied.
    pub(super) catalogs: Catalogs,
    /// The claims that are repaired.
    pub(super) unhealthy: Vec<Key>,
    /// Spent in the engine.
    pub(super) took: Duration,
}

pub(super) fn solve(
    cluster: &Cluster,
    catalogs: Catalogs,
    unhealthy: Vec<Key>,
    now: Timestamp,
    options: Options,
) -> Solution {
    let began = Instant::now();
    let (catalogs, findings) = tenon_engine::apply_overlays(cluster, catalogs);
    let mut took = began.elapsed();
    let mut timed = |solver: fn(Input) -> Plan, cluster: &Cluster| {
        let began = Instant::now();
        let plan = solver(Input { cluster, catalogs: &catalogs, now, seed: 0, options });
        took += began.elapsed();
        plan
    };
    let mut plan = timed(tenon_engine::provision, cluster);
    plan.findings.extend(findings);
    let mut preview = Preview::new(cluster.clone(), now);
    preview.provision(&mut plan);
    if !cluster.claims.is_empty() {
        let mut disruption = timed(tenon_engine::disrupt, preview.cluster());
        preview.disrupt(&mut disruption);
        disruption.kept.retain(|kept| cluster.claims.contains_key(&kept.claim));
        (plan.moves, plan.kept) = (disruption.moves, disruption.kept);
    }
    Solution { plan, catalogs, unhealthy, took }
}
