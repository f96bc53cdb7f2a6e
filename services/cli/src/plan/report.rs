//! A plan as the command reports it. The JSON keys are a fixed interface: add, but never rename.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::Serialize;
use tenon_engine::Bill;
use tenon_model::{CPU, Cause, Code, Finding, Kind, MEMORY, PodRef, keys};

use super::projection::Projection;
use super::settled::{self, Settled};
use super::solve::Solution;
use crate::BadInput;
use crate::input::Loaded;
use crate::input::catalog::Source;
use crate::manifest::Notes;
use crate::text::{count, rounded, some_of};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report<'a> {
    pub(super) launch: Vec<Launch<'a>>,
    pub(super) place: Vec<Place<'a>>,
    pub(super) remove: Vec<Remove<'a>>,
    pub(super) keep: Vec<Keep<'a>>,
    pub(super) unschedulable: Vec<Unschedulable<'a>>,
    pub(super) provisioning_requests: Vec<Request<'a>>,
    pub(super) price_per_hour: Prices,
    pub(super) settled: Settled,
    pub(super) solve_seconds: f64,
    pub(super) notes: Vec<String>,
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
    /// For how many pods of CapacityBuffers and ProvisioningRequests it has room.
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
pub(super) struct Request<'a> {
    pub(super) name: &'a str,
    /// Whether all its pods have room once the plan is carried out.
    pub(super) met: bool,
    pub(super) reason: &'a str,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Prices {
    pub(super) before: f64,
    pub(super) after: f64,
    pub(super) settled: f64,
}

impl<'a> Report<'a> {
    pub(super) fn new(loaded: &'a Loaded, solution: &'a Solution, notes: &mut Notes) -> Result<Self, BadInput> {
        let (cluster, plan, input) = (&loaded.cluster, &solution.plan, loaded.input(&solution.catalogs));
        let bill = Bill::new(input);
        ensure_prices(&bill, notes)?;
        let mut types = HashMap::new();
        for pool in cluster.pools.values() {
            let catalog = solution.catalogs.get(&pool.spec.node_class).map(|it| it.for_pool(Some(&pool.name)));
            types.extend(catalog.iter().flat_map(|it| &it.instance_types).map(|it| ((&*pool.name, &*it.name), it)));
        }
        let launches = plan.launches.iter().chain(plan.moves.iter().flat_map(|step| &step.launches));
        let launch: Vec<_> = launches
            .map(|launch| {
                let room = |resource| {
                    types
                        .get(&(&*launch.pool, &*launch.expected.instance_type))
                        .map_or(0, |t| t.allocatable.get(resource))
                };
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

        let remove = removals(loaded, solution, &bill);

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
        let mut next = Projection::new(input);
        next.carry_out(plan);
        let repaired = loaded.unhealthy.iter().filter_map(|name| cluster.claims.get(name));
        next.remove(&HashSet::from_iter(
            repaired.flat_map(|it| [it.name.clone(), it.status.node_name.as_str().into()]),
        ));
        let end = settled::settle(input, &next, notes);
        let [before, after, settled] = [&bill, &next.bill(), &end.projection.bill()].map(|it| rounded(it.total()));
        Ok(Self {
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
            provisioning_requests: requests(solution),
            price_per_hour: Prices { before, after, settled },
            settled: Settled::new(&bill, &end),
            solve_seconds: solution.took.as_secs_f64(),
            notes: notes.iter().map(str::to_owned).collect(),
        })
    }
}

fn removals<'a>(loaded: &'a Loaded, solution: &'a Solution, bill: &Bill) -> Vec<Remove<'a>> {
    let cluster = &loaded.cluster;
    let prices: HashMap<_, _> = bill.machines.iter().filter_map(|it| Some((it.name, it.list_price?))).collect();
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
    let repaired = loaded.unhealthy.iter().filter_map(|name| cluster.claims.get(name)).map(|claim| {
        let node = claim.status.node_name.as_str();
        let pods = cluster.pods.values().filter(|pod| pod.node_name.as_deref() == Some(node) && pod.is_reschedulable());
        remove(node, "Unhealthy".into(), pods.map(|pod| &*pod.key).collect())
    });
    planned.chain(repaired).collect()
}

fn requests(solution: &Solution) -> Vec<Request<'_>> {
    let findings = solution.plan.findings.iter().filter(|finding| finding.kind == Kind::ProvisioningRequest);
    let requests = findings.map(|Finding { key, fault, .. }| Request {
        name: key,
        met: fault.as_ref().is_none_or(|cause| cause.code == Code::RequiresNewCapacity),
        reason: fault.as_ref().map_or("There is room on nodes that are ready", |cause| &cause.message),
    });
    requests.collect()
}

fn note_findings(solution: &Solution, notes: &mut Notes) {
    for finding in &solution.plan.findings {
        let Some(Cause { message, fields, .. }) = &finding.fault else { continue };
        match finding.kind {
            Kind::NodeOverlay => notes.add(format!("NodeOverlay {}: it is not applied: {message}", finding.key)),
            Kind::NodePool => notes.add(format!("NodePool {}: it stays short of its replicas: {message}", finding.key)),
            Kind::ProvisioningRequest => {}
            // The plan itself shows the nodes that a buffer waits for.
            _ if fields.contains_key("error") => notes.add(format!("CapacityBuffer {}: {message}", finding.key)),
            _ => {}
        }
    }
}

fn names(pods: &[PodRef]) -> Vec<&str> {
    pods.iter().map(|pod| &*pod.key).collect()
}

/// No node counts as free, except one of no pool and no type, which may be no cloud's machine at all.
fn ensure_prices(bill: &Bill, notes: &mut Notes) -> Result<(), BadInput> {
    let unpriced = bill.machines.iter().filter(|it| it.list_price.is_none());
    let (machines, others): (Vec<_>, Vec<_>) =
        unpriced.partition(|it| it.claim.is_some() || it.labels.contains_key(keys::INSTANCE_TYPE));
    let names = |all: &[&tenon_engine::Charged]| some_of(&Vec::from_iter(all.iter().map(|it| it.name)));
    if !others.is_empty() {
        notes.add(format!("the prices leave out the nodes with no pool and no instance type: {}", names(&others)));
    }
    if machines.is_empty() {
        return Ok(());
    }
    let label = |it: &tenon_engine::Charged, key| it.labels.get(key).cloned();
    let offerings = BTreeSet::from_iter(machines.iter().map(|it| match label(it, keys::INSTANCE_TYPE) {
        Some(kind) => format!("{} {kind}", label(it, keys::CAPACITY_TYPE).unwrap_or(keys::ON_DEMAND.into())),
        None => format!("a node without the label {}", keys::INSTANCE_TYPE),
    }));
    let has_spot = offerings.iter().any(|it| it.starts_with(keys::SPOT));
    Err(BadInput(anyhow::anyhow!(
        "there is no price for {} ({}): it takes a catalogue with {}. {}{}",
        count(machines.len(), "node"),
        names(&machines),
        some_of(&Vec::from_iter(offerings)),
        Source::HOW,
        if has_spot { ". A table gives spot prices in the column spot_usd_per_hour" } else { "" }
    )))
}
