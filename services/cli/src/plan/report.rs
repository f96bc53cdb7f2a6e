//! A plan as the command reports it. The JSON keys are a fixed interface: add, but never rename.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use tenon_model::{CPU, Catalog, Catalogs, Cause, Cluster, Kind, Labels, MEMORY, NodeClaim, PodRef};

use super::solve::Solution;
use crate::catalog;
use crate::manifest::Notes;
use crate::text::count;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report<'a> {
    pub(super) launch: Vec<Launch<'a>>,
    pub(super) place: Vec<Place<'a>>,
    pub(super) remove: Vec<Remove<'a>>,
    pub(super) keep: Vec<Keep<'a>>,
    pub(super) unschedulable: Vec<Unschedulable<'a>>,
    pub(super) price_per_hour: Prices,
    pub(super) solve_seconds: f64,
    notes: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Launch<'a> {
    pub(super) node_pool: &'a str,
    pub(super) instance_type: &'a str,
    pub(super) zone: &'a str,
    pub(super) capacity_type: &'a str,
    pub(super) price_per_hour: f64,
    pub(super) pods: Vec<&'a str>,
    /// For how many pods of CapacityBuffers it has room.
    pub(super) headroom: usize,
    /// The shares of its allocatable CPU and memory that are requested.
    #[serde(skip)]
    pub(super) fill: [f64; 2],
}

#[derive(Serialize)]
pub(super) struct Place<'a> {
    pub(super) node: &'a str,
    pub(super) pods: Vec<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Remove<'a> {
    pub(super) node: &'a str,
    pub(super) reason: String,
    pub(super) price_per_hour: f64,
    /// Those that are evicted.
    pub(super) pods: Vec<&'a str>,
}

#[derive(Serialize)]
pub(super) struct Keep<'a> {
    pub(super) node: &'a str,
    /// Why it should go, if it is held back.
    pub(super) wanted: Option<String>,
    pub(super) reason: &'a str,
    cause: &'a Cause,
}

#[derive(Serialize)]
pub(super) struct Unschedulable<'a> {
    pub(super) pod: &'a str,
    pub(super) reason: &'a str,
    causes: &'a [Cause],
}

#[derive(Serialize)]
pub(super) struct Prices {
    pub(super) before: f64,
    pub(super) after: f64,
}

impl<'a> Report<'a> {
    pub(super) fn new(cluster: &'a Cluster, catalog: &Catalog, solution: &'a Solution, notes: &mut Notes) -> Self {
        let plan = &solution.plan;
        let prices = prices(cluster, catalog, &solution.catalogs, notes);
        let types: HashMap<_, _> = catalog.instance_types.iter().map(|own| (own.name.as_str(), own)).collect();

        let launches = plan.launches.iter().chain(plan.moves.iter().flat_map(|step| &step.launches));
        let launch: Vec<_> = launches
            .map(|launch| {
                let room =
                    |resource| types.get(&*launch.expected.instance_type).map_or(0, |t| t.allocatable.get(resource));
                Launch {
                    node_pool: &launch.pool,
                    instance_type: &launch.expected.instance_type,
                    zone: &launch.expected.zone,
                    capacity_type: &launch.expected.capacity_type,
                    price_per_hour: launch.expected.price,
                    pods: names(&launch.pods),
                    headroom: launch.slots.len(),
                    fill: [CPU, MEMORY]
                        .map(|resource| launch.requests.get(resource) as f64 / room(resource).max(1) as f64),
                }
            })
            .collect();

        let mut placed = BTreeMap::<&str, Vec<_>>::new();
        let placements = plan.placements.iter().chain(plan.moves.iter().flat_map(|step| &step.placements));
        for placement in placements.filter(|placement| !placement.pods.is_empty()) {
            let node = placement.node.as_deref().or(placement.claim.as_deref()).unwrap_or_default();
            placed.entry(node).or_default().extend(names(&placement.pods));
        }

        let remove = removals(cluster, solution, &prices);

        let keep = plan.kept.iter().map(|kept| {
            let node = cluster.claims.get(&kept.claim).map(|claim| claim.status.node_name.as_str());
            let node = node.filter(|name| !name.is_empty()).unwrap_or(&kept.claim);
            Keep {
                node,
                wanted: kept.wanted.map(|reason| reason.to_string()),
                reason: &kept.cause.message,
                cause: &kept.cause,
            }
        });

        let gated = cluster.pods.values().filter(|pod| pod.shape.gated && pod.is_active()).count();
        if gated > 0 {
            notes.add(format!("left out {} with scheduling gates", count(gated, "pod")));
        }
        note_findings(solution, notes);
        let before: f64 = prices.values().sum();
        let added: f64 = launch.iter().map(|launch| launch.price_per_hour).sum();
        let saved: f64 = remove.iter().map(|remove| remove.price_per_hour).sum();
        Self {
            launch,
            place: placed.into_iter().map(|(node, pods)| Place { node, pods }).collect(),
            remove,
            keep: keep.collect(),
            unschedulable: (plan.unschedulable.iter())
                .flat_map(|group| {
                    group.pods.iter().map(|pod| Unschedulable {
                        pod: &pod.key,
                        reason: &group.reason,
                        causes: &group.causes,
                    })
                })
                .collect(),
            price_per_hour: Prices { before: rounded(before), after: rounded(before + added - saved) },
            solve_seconds: solution.took.as_secs_f64(),
            notes: notes.iter().map(str::to_owned).collect(),
        }
    }
}

fn removals<'a>(cluster: &'a Cluster, solution: &'a Solution, prices: &BTreeMap<&str, f64>) -> Vec<Remove<'a>> {
    let remove = |node: &'a str, reason: String, pods| Remove {
        node,
        reason,
        price_per_hour: prices.get(node).copied().unwrap_or(0.0),
        pods,
    };
    let plan = &solution.plan;
    let moved = plan.moves.iter().flat_map(|step| step.removals.iter().map(|it| (step.reason.to_string(), it)));
    let planned = moved.chain(plan.surplus.iter().map(|it| ("ScaledDown".into(), it)));
    let planned = planned
        .map(|(reason, it)| remove(if it.node.is_empty() { &it.claim } else { &it.node }, reason, names(&it.pods)));
    let repaired = solution.unhealthy.iter().filter_map(|name| cluster.claims.get(name)).map(|claim| {
        let node = claim.status.node_name.as_str();
        let pods = cluster.pods.values().filter(|pod| pod.node_name.as_deref() == Some(node) && pod.is_reschedulable());
        remove(node, "Unhealthy".into(), pods.map(|pod| &*pod.key).collect())
    });
    planned.chain(repaired).collect()
}

fn note_findings(solution: &Solution, notes: &mut Notes) {
    for finding in &solution.plan.findings {
        let Some(Cause { message, fields, .. }) = &finding.fault else { continue };
        match finding.kind {
            Kind::NodeOverlay => notes.add(format!("NodeOverlay {}: it is not applied: {message}", finding.key)),
            Kind::NodePool => notes.add(format!("NodePool {}: it stays short of its replicas: {message}", finding.key)),
            // The plan itself shows the nodes that a buffer waits for.
            _ if fields.contains_key("error") => notes.add(format!("CapacityBuffer {}: {message}", finding.key)),
            _ => {}
        }
    }
}

fn names(pods: &[PodRef]) -> Vec<&str> {
    pods.iter().map(|pod| &*pod.key).collect()
}

/// Without the dust that adding floats leaves, and never `-0`.
fn rounded(dollars: f64) -> f64 {
    (dollars * 1e7).round().abs() / 1e7
}

/// What each node costs, by its name or, until it has joined, its claim's. The catalogue goes before the price that
/// was recorded at launch, so that both sides of the comparison come from one list.
fn prices<'a>(
    cluster: &'a Cluster,
    catalog: &Catalog,
    overlaid: &Catalogs,
    notes: &mut Notes,
) -> BTreeMap<&'a str, f64> {
    let mut machines: BTreeMap<&str, (&Labels, Option<&NodeClaim>)> =
        cluster.nodes.values().map(|node| (&*node.name, (&node.labels, None))).collect();
    let joined = cluster.nodes_by_provider_id();
    for claim in cluster.claims.values().filter(|claim| claim.is_launched()) {
        let node = joined.get(claim.status.provider_id.as_str());
        let (name, labels) = node.map_or((&claim.name, &claim.labels), |node| (&node.name, &node.labels));
        machines.insert(name, (labels, Some(claim)));
    }
    let prices: BTreeMap<_, _> = (machines.iter())
        .filter_map(|(name, (labels, claim))| {
            let own = claim.and_then(|claim| Some(overlaid.get(&claim.spec.node_class)?.for_pool(claim.pool())));
            Some((*name, catalog::price(own.unwrap_or(catalog), labels).or_else(|| (*claim)?.price())?))
        })
        .collect();
    if prices.len() < machines.len() {
        let unpriced = count(machines.len() - prices.len(), "node");
        notes.add(format!("the prices leave out {unpriced} that the catalogue has no price for; see --instance-types"));
    }
    prices
}
