//! Which nodes can take a pod.

use rustc_hash::FxHashMap;
use tenon_devices::{allocate, is_backed};
use tenon_model::{Effect, Node, Pod, PodShape, PodTerm, Spread, Taint, keys, matches};

use crate::api::ApiServer;

/// By the value of a topology key.
pub type Counts<'a> = FxHashMap<&'a str, u32>;

/// One pod, and what is worked out once for all nodes.
pub struct Attempt<'a> {
    api: &'a ApiServer,
    pod: &'a Pod,
    /// By node: the other pods that are nominated to it, and count as if they were there.
    nominated: FxHashMap<&'a str, Vec<&'a PodShape>>,
    spreads: Vec<(&'a Spread, Counts<'a>)>,
    sought: Vec<(&'a str, Counts<'a>)>,
    shunned: Vec<(&'a str, Counts<'a>)>,
}

/// Whether a node would take a pod if it were empty.
pub fn is_open_to(pod: &Pod, node: &Node) -> bool {
    let cordon = || Taint::new(keys::UNSCHEDULABLE_TAINT, Effect::NoSchedule);
    pod.shape.accepts(node) && (!node.cordoned || pod.shape.tolerates(&cordon()))
}

pub fn is_counted(spread: &Spread, own: &PodShape, other: &PodShape) -> bool {
    own.namespace == other.namespace && spread.selector.as_ref().is_some_and(|it| matches(it, &other.labels))
}

/// The bound pods that `selects`, by their nodes' value of `key`. It is asked of a workload's first and last pod only,
/// before its others are looked at.
pub fn count<'a>(api: &'a ApiServer, key: &str, selects: impl Fn(&PodShape) -> bool, stopping: bool) -> Counts<'a> {
    let mut counts = Counts::default();
    for pods in api.pods.workloads() {
        if [pods.values().next(), pods.values().next_back()].into_iter().flatten().any(|it| selects(&it.shape)) {
            let present =
                pods.values().filter(|it| !it.terminal && (stopping || it.deleted.is_none()) && selects(&it.shape));
            let domains = present.filter_map(|it| api.objects.nodes.get(it.node_name.as_ref()?)?.labels.get(key));
            domains.for_each(|domain| *counts.entry(domain).or_default() += 1);
        }
    }
    counts
}

impl<'a> Attempt<'a> {
    pub fn new(api: &'a ApiServer, pod: &'a Pod) -> Self {
        let (shape, cluster) = (&*pod.shape, &api.objects);
        let mut nominated = FxHashMap::<_, Vec<_>>::default();
        for other in api.pods.unbound.values().filter(|it| it.nominated_node_name.is_some() && it.uid != pod.uid) {
            let node = other.nominated_node_name.as_deref().filter(|_| other.shape.priority >= shape.priority);
            node.into_iter().for_each(|node| nominated.entry(node).or_default().push(&*other.shape));
        }
        let spread = |spread: &'a Spread| {
            let counted = count(api, &spread.topology_key, |other| is_counted(spread, shape, other), false);
            let nodes = cluster.nodes.values().filter(|node| spread.includes(shape, node));
            let domains = nodes.filter_map(|node| node.labels.get(&spread.topology_key)).map(String::as_str);
            (spread, domains.map(|domain| (domain, counted.get(domain).copied().unwrap_or(0))).collect())
        };
        let selected = |term: &'a PodTerm| {
            (&*term.topology_key, count(api, &term.topology_key, |other| cluster.term_selects(term, other), true))
        };
        let mut shunned: Vec<_> = shape.anti_affinity.iter().map(selected).collect();
        for other in api.pods.workloads().filter_map(|pods| pods.values().next()) {
            for term in other.shape.anti_affinity.iter().filter(|term| cluster.term_selects(term, shape)) {
                shunned.push((
                    &term.topology_key,
                    count(api, &term.topology_key, |it| it.anti_affinity.contains(term), true),
                ));
            }
        }
        let mut sought: Vec<_> = shape.affinity.iter().map(selected).collect();
        // The first of a set that selects itself may go anywhere.
        if sought.iter().all(|(_, counts)| counts.is_empty()) && cluster.is_company(shape, shape) {
            sought.clear();
        }
        Self {
            api,
            pod,
            nominated,
            spreads: shape.spread.iter().filter(|it| it.required).map(spread).collect(),
            sought,
            shunned,
        }
    }

    pub fn fits(&self, node: &Node) -> bool {
        let (shape, cluster) = (&*self.pod.shape, &self.api.objects);
        let nominated = self.nominated.get(&*node.name).map_or(&[][..], Vec::as_slice);
        let requested = self.api.pods.requested(&node.name);
        let has_room = |(name, amount): (&str, i64)| {
            let taken =
                requested.map_or(0, |it| it.get(name)) + nominated.iter().map(|it| it.requests.get(name)).sum::<i64>();
            amount == 0 || amount + taken <= node.allocatable.get(name) || is_backed(cluster, node, name)
        };
        let there =
            |(key, counts): &(&str, Counts)| node.labels.get(*key).is_some_and(|it| counts.contains_key(it.as_str()));
        let repels = |a: &PodShape, b: &PodShape| a.anti_affinity.iter().any(|term| cluster.term_selects(term, b));
        let ports = || {
            self.api
                .pods
                .on(&node.name)
                .map(|it| &*it.shape)
                .chain(nominated.iter().copied())
                .flat_map(|it| &it.host_ports)
        };
        let keeps = |(spread, counts): &(&Spread, Counts)| {
            let Some(domain) = node.labels.get(&spread.topology_key) else { return false };
            let coming = nominated.iter().filter(|other| is_counted(spread, shape, other)).count() as u32;
            let members = |(own, count): (&&str, &u32)| count + if *own == domain { coming } else { 0 };
            let has_domains = counts.len() >= spread.min_domains.unwrap_or(1) as usize;
            let least = counts.iter().map(members).min().filter(|_| has_domains).unwrap_or(0);
            let itself = u32::from(is_counted(spread, shape, shape));
            counts.get(domain.as_str()).unwrap_or(&0) + coming + itself <= least + spread.max_skew
        };
        shape.requests.iter().all(has_room)
            && is_open_to(self.pod, node)
            && self.sought.iter().all(there)
            && !self.shunned.iter().any(there)
            && !nominated.iter().any(|other| repels(shape, other) || repels(other, shape))
            && shape.host_ports.iter().all(|own| !ports().any(|port| own.clashes_with(port)))
            && self.spreads.iter().all(keeps)
            // Nominated pods hold no devices.
            && (!cluster.uses_devices(shape) || allocate(cluster, self.pod, &node.name).is_some())
    }
}
