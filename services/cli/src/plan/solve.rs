//! One round of the engine, provisioning and then disruption, each put through the leader's own checks.

use std::time::{Duration, Instant};

use tenon_core::preview::Preview;
use tenon_engine::Input;
use tenon_model::{Catalogs, Cluster, Plan};

use crate::input::Loaded;

pub(super) struct Solution {
    pub(super) plan: Plan,
    /// With NodeOverlays applied.
    pub(super) catalogs: Catalogs,
    /// Spent in the engine.
    pub(super) took: Duration,
}

pub(super) fn solve(loaded: &Loaded) -> Solution {
    let (cluster, now) = (&loaded.cluster, loaded.now);
    let began = Instant::now();
    let (catalogs, findings) = tenon_engine::apply_overlays(cluster, loaded.catalogs.clone());
    let mut took = began.elapsed();
    let mut timed = |solver: fn(Input) -> Plan, cluster: &Cluster| {
        let began = Instant::now();
        let plan = solver(Input { cluster, ..loaded.input(&catalogs) });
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
    Solution { plan, catalogs, took }
}
