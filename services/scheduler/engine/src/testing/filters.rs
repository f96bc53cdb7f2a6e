//! kube-scheduler's filters, spelt out on plain labels and lists.

use std::collections::{BTreeMap, BTreeSet};

use tenon_model::*;

use super::devices;
use crate::Input;

/// One thing that a provider may launch for a claim.
#[derive(Debug, Clone)]
pub struct Outcome<'a> {
    pub kind: &'a InstanceType,
    pub offering: &'a Offering,
    /// The node's labels, but for its hostname and those that come with registration.
    pub labels: Labels,
    pub available: bool,
}

/// Everything that meets a claim's requirements, the cheapest first. `given` are the claim's own labels.
pub fn outcomes<'a>(input: Input<'a>, spec: &ClaimSpec, given: &Labels) -> Vec<Outcome<'a>> {
    let mut all = Vec::new();
    let Some(catalog) = input.catalogs.get(&spec.node_class) else { return all };
    let aliases = keys::ALIASES.into_iter().chain(catalog.label_aliases.iter().map(|(a, b)| (a.as_str(), b.as_str())));
    for kind in &catalog.instance_types {
        for offering in &kind.offerings {
            let mut sets = vec![offering.labels.clone()];
            for (key, values) in kind.labels.iter().filter(|(key, _)| !offering.labels.contains_key(*key)) {
                let with = |set: &Labels, value: &String| {
                    set.clone().into_iter().chain([(key.clone(), value.clone())]).collect()
                };
                sets = sets.iter().flat_map(|set| values.iter().map(|value| with(set, value))).collect();
            }
            let mut closed = input.cluster.unavailable_offerings.values();
            let closed = closed.any(|it| it.is_closed_to(&spec.node_class, input.now) && it.covers(kind, offering));
            for set in sets {
                let mut labels: Labels = given.clone().into_iter().chain(set).collect();
                for (alias, key) in aliases.clone() {
                    labels.extend(labels.get(key).map(|value| (alias.to_owned(), value.clone())));
                }
                if matches(&spec.requirements, &labels) {
                    all.push(Outcome { kind, offering, labels, available: offering.available && !closed });
                }
            }
        }
    }
    all.sort_by(|a, b| a.offering.price.total_cmp(&b.offering.price));
    all
}

/// A node as kube-scheduler will see it.
#[derive(Debug, Clone, Default)]
pub(super) struct Machine<'a> {
    pub name: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    pub attach_limits: AttachLimits,
    /// With the name of each pool.
    pub devices: Vec<(String, DevicePool)>,
    pub leaving: bool,
    pub bound: Vec<&'a Pod>,
    /// The DaemonSets whose pods are yet to come.
    pub daemons: Vec<&'a PodShape>,
    pub planned: Vec<&'a Pod>,
}

impl<'a> Machine<'a> {
    pub fn accepts(&self, shape: &PodShape) -> bool {
        shape.selects(&self.name, &self.labels) && !self.taints.iter().any(|taint| shape.is_barred_by(taint))
    }

    /// All of its pods but one.
    fn pods(&self, but: &Pod) -> impl Iterator<Item = &'a Pod> {
        self.bound.iter().chain(&self.planned).copied().filter(move |pod| pod.key != but.key)
    }

    fn shapes(&self, but: &Pod) -> impl Iterator<Item = &'a PodShape> {
        self.pods(but).map(|pod| &*pod.shape).chain(self.daemons.iter().copied())
    }

    fn shares(&self, key: &str, other: &Machine) -> bool {
        self.labels.get(key).is_some_and(|value| other.labels.get(key) == Some(value))
    }
}

fn require(holds: bool, fault: impl Into<String>) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault.into()) }
}

/// The filters that look at one node only.
pub(super) fn fits_node(cluster: &Cluster, pod: &Pod, node: &Machine) -> Result<(), String> {
    require(!node.leaving, "the node is leaving")?;
    require(node.accepts(&pod.shape), "labels or taints rule the node out")?;
    for (resource, amount) in pod.shape.requests.iter().filter(|(_, amount)| *amount > 0) {
        let others = node.shapes(pod).map(|shape| i128::from(shape.requests.get(resource))).sum::<i128>();
        let room = Some(node.allocatable.get(resource)).filter(|room| *room > 0);
        require(
            others + i128::from(amount) <= room.unwrap_or_else(|| devices::backing(cluster, node, resource)).into(),
            format!("too little {resource}"),
        )?;
    }
    let mut taken = node.shapes(pod).flat_map(|shape| &shape.host_ports);
    require(!taken.any(|port| pod.shape.host_ports.iter().any(|own| own.clashes_with(port))), "a host port is taken")?;
    for claim in &pod.volume_claims {
        let (terms, driver) = volume(cluster, claim).ok_or(format!("claim {claim} cannot be mounted"))?;
        let reachable = terms.is_empty() || terms.iter().any(|term| term.matches(&node.name, &node.labels));
        require(reachable, format!("the volume of {claim} is elsewhere"))?;
        let claims = node.pods(pod).chain([pod]).flat_map(|pod| &pod.volume_claims);
        let attached: BTreeSet<_> = claims.filter(|it| volume(cluster, it).is_some_and(|it| it.1 == driver)).collect();
        let limit = driver.and_then(|driver| node.attach_limits.get(driver));
        require(limit.is_none_or(|limit| attached.len() <= *limit as usize), "too many volumes")?;
    }
    devices::fit(cluster, pod, node)
}

fn volume<'c>(cluster: &'c Cluster, claim: &str) -> Option<(&'c [NodeTerm], Option<&'c str>)> {
    let claim = cluster.volume_claims.get(claim).filter(|claim| !claim.deleting && !claim.lost)?;
    if let Some(name) = &claim.volume {
        return cluster.volumes.get(name).map(|volume| (&volume.node_affinity[..], volume.driver.as_deref()));
    }
    let class = cluster.storage_classes.get(claim.storage_class.as_ref()?)?;
    class.wait_for_first_consumer.then_some((&class.allowed_topologies, Some(&class.driver)))
}

fn selects(cluster: &Cluster, term: &PodTerm, shape: &PodShape) -> bool {
    let namespace = cluster.namespaces.get(shape.namespace.as_str()).map(|it| it.labels.clone()).unwrap_or_default();
    (term.namespaces.contains(&shape.namespace)
        || term.namespace_selector.as_ref().is_some_and(|it| matches(it, &namespace)))
        && term.selector.as_ref().is_some_and(|selector| matches(selector, &shape.labels))
}

/// When a pod is bound, among the planned pods in its domain.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    /// After those with the same constraints, but before the rest.
    AfterSiblings,
    Last,
}

/// Anti-affinity both ways, exclusive volumes and spread, with all other pods in place.
pub(super) fn fits_among(
    cluster: &Cluster,
    pod: &Pod,
    node: &Machine,
    nodes: &[Machine],
    turn: Turn,
) -> Result<(), String> {
    require(!devices::is_parted(pod, node, nodes), "its claim is used on another node")?;
    for other in nodes {
        let repels = |a: &PodShape, b| {
            a.anti_affinity.iter().any(|it| node.shares(&it.topology_key, other) && selects(cluster, it, b))
        };
        require(!other.shapes(pod).any(|it| repels(&pod.shape, it) || repels(it, &pod.shape)), "anti-affinity")?;
        let mut claims = other.pods(pod).flat_map(|it| &it.volume_claims).filter(|it| pod.volume_claims.contains(it));
        require(
            !claims.any(|it| cluster.volume_claims.get(it).is_some_and(|it| it.single_pod)),
            "its volume is in use",
        )?;
    }
    pod.shape
        .spread
        .iter()
        .filter(|spread| spread.required)
        .try_for_each(|spread| is_spread(pod, spread, node, nodes, turn))
}

fn is_spread(pod: &Pod, spread: &Spread, node: &Machine, nodes: &[Machine], turn: Turn) -> Result<(), String> {
    let (shape, key) = (&pod.shape, &spread.topology_key);
    let own = node.labels.get(key).ok_or(format!("the node lacks {key}"))?;
    let is_member = |other: &Pod| {
        other.shape.namespace == shape.namespace
            && spread.selector.as_ref().is_some_and(|it| !it.is_empty() && matches(it, &other.shape.labels))
    };
    let is_sibling = |other: &PodShape| {
        (&other.spread, &other.node_selector, &other.node_affinity, &other.tolerations)
            == (&shape.spread, &shape.node_selector, &shape.node_affinity, &shape.tolerations)
    };
    let mut counts = BTreeMap::<&String, u32>::new();
    for other in nodes.iter().filter(|other| !other.leaving) {
        let counts_here = shape.spread.iter().all(|it| !it.required || other.labels.contains_key(&it.topology_key))
            && (!spread.honor_node_affinity || shape.selects(&other.name, &other.labels))
            && (!spread.honor_node_taints || !other.taints.iter().any(|taint| shape.is_barred_by(taint)));
        if counts_here {
            let domain = &other.labels[key];
            let bound = other.bound.iter().filter(|it| it.deleted.is_none());
            let planned = other
                .planned
                .iter()
                .filter(|it| it.key != pod.key && (domain != own || turn == Turn::Last || is_sibling(&it.shape)));
            *counts.entry(domain).or_default() += bound.chain(planned).filter(|it| is_member(it)).count() as u32;
        }
    }
    let enough = counts.len() >= spread.min_domains.unwrap_or(1) as usize;
    let least = counts.values().copied().min().filter(|_| enough).unwrap_or(0);
    let skew = counts.get(own).copied().unwrap_or(least) + u32::from(is_member(pod)) - least;
    require(skew <= spread.max_skew, format!("the skew over {key} would be {skew}"))
}

/// The planned pods whose affinity cannot be met, when those with affinity are bound as early as they can be.
pub(super) fn lonely<'a>(cluster: &Cluster, nodes: &[Machine<'a>]) -> Vec<&'a Pod> {
    let mut present: Vec<(&PodShape, &Machine)> = Vec::new();
    for node in nodes {
        present
            .extend(node.bound.iter().map(|pod| &*pod.shape).chain(node.daemons.iter().copied()).map(|it| (it, node)));
    }
    let mut waiting: Vec<_> = nodes.iter().flat_map(|node| node.planned.iter().map(move |pod| (*pod, node))).collect();
    waiting.sort_by_key(|(pod, _)| pod.shape.affinity.is_empty());
    loop {
        let can_bind = |(pod, node): &(&Pod, &Machine)| {
            let terms = &pod.shape.affinity;
            let is_match = |shape| terms.iter().all(|term| selects(cluster, term, shape));
            let company = present.iter().filter(|(shape, _)| is_match(shape));
            let mut keys = terms.iter().map(|term| &term.topology_key);
            let is_first = !company.clone().any(|(_, other)| keys.clone().any(|key| other.labels.contains_key(key)));
            keys.all(|key| {
                company.clone().any(|(_, other)| node.shares(key, other))
                    || (is_first && is_match(&pod.shape) && node.labels.contains_key(key))
            })
        };
        let Some(next) = waiting.iter().position(can_bind) else {
            return waiting.into_iter().map(|(pod, _)| pod).collect();
        };
        let (pod, node) = waiting.remove(next);
        present.push((&pod.shape, node));
    }
}
