//! Whether kube-scheduler would bind the successors of some pods to a node, as the cluster is now.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tenon_model::conditions::INITIALIZED;
use tenon_model::{Key, Node, Pod, PodShape, PodTerm, Resources, Spread, Workload, duration, keys};

use super::devices::Devices;
use super::scene::Scene;

/// For this long after a pod is made or a node opens, kube-scheduler may not have tried the one on the other.
const UNTRIED: Duration = Duration::from_secs(20);
/// How many unbound pods are looked at for whether they will take a node's room first.
const MOST_RIVALS: usize = 200;

/// Pods that leave together for one node.
pub struct Landing<'s> {
    scene: &'s Scene<'s>,
    pods: &'s [Arc<Pod>],
    /// The old pods, if they run on beside their successors.
    released: Vec<(Key, PodShape)>,
    need: Resources,
    devices: Option<Devices<'s>>,
    /// Topology keys, each with a value that anti-affinity rules out.
    repelled: BTreeSet<(&'s str, &'s str)>,
    /// Topology keys, each with the values that meet an affinity. `None` if any will do.
    sought: Vec<(&'s str, Option<BTreeSet<&'s str>>)>,
    /// Each with its pod, and how many pods it counts in each domain.
    spreads: Vec<(&'s Spread, &'s PodShape, BTreeMap<&'s str, u32>)>,
}

impl<'s> Landing<'s> {
    /// With `beside`, the successors start while the pods still run.
    pub fn new(scene: &'s Scene<'s>, pods: &'s [Arc<Pod>], beside: bool) -> Self {
        let released = pods.iter().filter(|_| beside).filter_map(|pod| {
            let mut shape = PodShape::clone(&pod.shape);
            shape.labels.remove(keys::TEMPLATE_HASH);
            Some((pod.node_name.clone()?, shape))
        });
        let (need, repelled, sought, spreads) = Default::default();
        let mut landing = Self {
            scene,
            pods,
            released: released.collect(),
            need,
            devices: Devices::new(scene, pods),
            repelled,
            sought,
            spreads,
        };
        pods.iter().for_each(|pod| landing.add(&pod.shape));
        landing
    }

    fn add(&mut self, shape: &'s PodShape) {
        let (state, cluster) = (self.scene.state, &self.scene.state.cluster);
        let domain = |node: &Key, key: &str| Some(cluster.nodes.get(node)?.labels.get(key)?.as_str());
        self.need.add(&shape.requests);

        let mut repelled = vec![];
        for term in shape.anti_affinity.iter().filter(|term| term.topology_key != keys::HOSTNAME) {
            let nodes = self.others(self.in_scope(term)).filter(|(_, other)| cluster.term_selects(term, other));
            let key = term.topology_key.as_str();
            repelled.extend(nodes.filter_map(|(node, _)| Some((key, domain(node, key)?))));
        }
        for (node, other) in self.others(state.wide_repellers()) {
            for term in other.anti_affinity.iter().filter(|term| cluster.term_selects(term, shape)) {
                let label = cluster.nodes.get(node).and_then(|node| node.labels.get_key_value(&term.topology_key));
                repelled.extend(label.map(|(key, value)| (key.as_str(), value.as_str())));
            }
        }
        self.repelled.extend(repelled);

        for term in &shape.affinity {
            let company = self.others(self.in_scope(term)).filter(|(_, other)| cluster.is_company(shape, other));
            let domains: BTreeSet<_> = company.filter_map(|(node, _)| domain(node, &term.topology_key)).collect();
            let is_first = domains.is_empty() && self.pods.iter().any(|pod| cluster.is_company(shape, &pod.shape));
            self.sought.push((&term.topology_key, (!is_first).then_some(domains)));
        }
        for spread in shape.spread.iter().filter(|spread| spread.required) {
            let counts = cluster.pods_by_domain(shape, spread, self.others(cluster.pods_in(&shape.namespace)));
            self.spreads.push((spread, shape, counts));
        }
    }

    fn in_scope(&self, term: &'s PodTerm) -> Box<dyn Iterator<Item = &'s Arc<Pod>> + 's> {
        let cluster = &self.scene.state.cluster;
        match term.namespace_selector {
            Some(_) => Box::new(cluster.pods.values()),
            None => Box::new(term.namespaces.iter().flat_map(|namespace| cluster.pods_in(namespace))),
        }
    }

    /// Those of `pods` that will be there, and all that are yet to come. Each is given with its node.
    fn others<'o>(
        &'o self,
        pods: impl Iterator<Item = &'s Arc<Pod>> + 'o,
    ) -> impl Iterator<Item = (&'o Key, &'o PodShape)> {
        let staying = pods.filter(|pod| self.scene.stays(pod) && !self.includes(pod));
        let bound = staying.filter_map(|pod| Some((pod.node_name.as_ref()?, &*pod.shape)));
        let expected = self.scene.expected.iter().map(|(node, shape)| (node, &**shape));
        bound.chain(expected).chain(self.released.iter().map(|(node, shape)| (node, shape)))
    }

    fn includes(&self, pod: &Pod) -> bool {
        self.pods.iter().any(|own| own.uid == pod.uid)
    }

    /// A node that takes them. kube-scheduler prefers those that are not saved for other pods.
    pub fn anywhere(&self) -> Option<&'s Arc<Node>> {
        let nodes = self.scene.state.cluster.nodes.values();
        let is_saved = |node: &&Arc<Node>| node.taints.iter().any(|taint| taint.key == keys::SAVED_TAINT);
        let mut in_order = nodes.clone().filter(|node| !is_saved(node)).chain(nodes.filter(is_saved));
        in_order.find(|node| self.has_unplanned_room(node) && self.objection(node).is_none())
    }

    /// To take another pod's place would only strand that one.
    fn has_unplanned_room(&self, node: &Node) -> bool {
        let (scene, mut free) = (self.scene, self.scene.state.free_room(node));
        let planned =
            scene.planned.iter().filter(|(at, pod)| *at == node.name && !scene.is_taken(pod) && !self.includes(pod));
        planned.for_each(|(_, pod)| free.subtract(&pod.shape.requests));
        self.need_on(node).fits_in(&free)
    }

    fn need_on(&self, node: &Node) -> Cow<'_, Resources> {
        self.devices.as_ref().map_or(Cow::Borrowed(&self.need), |it| Cow::Owned(it.rest_of(&self.need, node)))
    }

    /// What keeps them off a node, to follow its name in a sentence.
    pub fn objection(&self, node: &Node) -> Option<String> {
        let (state, claim) = (self.scene.state, self.scene.state.claim_with(&node.provider_id));
        let shapes = || self.pods.iter().map(|pod| &*pod.shape);
        let is_refused =
            |pod: &Arc<Pod>| state.cluster.rejection_of(pod).is_some_and(|it| it.covers(node, claim.as_deref()));
        if node.deleted.is_some() || claim.as_ref().is_some_and(|claim| claim.is_leaving()) {
            Some("is going away".into())
        } else if !node.ready || claim.as_ref().is_some_and(|claim| !claim.is_initialized()) {
            Some("is not ready".into())
        } else if node.cordoned {
            Some("is cordoned".into())
        } else if let Some(taint) = node.taints.iter().find(|taint| shapes().any(|shape| shape.is_barred_by(taint))) {
            Some(format!("has the taint {taint}"))
        } else if !shapes().all(|shape| shape.selects(&node.name, &node.labels)) {
            Some("lacks the labels that it asks for".into())
        } else if self.pods.iter().any(is_refused) {
            Some("is one that kube-scheduler refuses it".into())
        } else {
            let opened = claim.and_then(|claim| claim.status.conditions.true_since(INITIALIZED));
            let is_new = duration::between(opened.unwrap_or(node.created), self.scene.now) < UNTRIED;
            let objection = self.lack_of_room(node, is_new).or_else(|| self.clash(node));
            objection.or_else(|| self.volume_objection(node)).map(str::to_owned)
        }
    }

    fn lack_of_room(&self, node: &Node, is_new: bool) -> Option<&'static str> {
        let Scene { state, expected, now, .. } = self.scene;
        let mut free = state.free_room(node);
        expected.iter().filter(|(at, _)| *at == node.name).for_each(|(_, shape)| free.subtract(&shape.requests));
        let need = self.need_on(node);
        if !need.fits_in(&free) {
            return Some("has no room for it");
        }
        if self.devices.as_ref().is_some_and(|devices| !devices.fit(node)) {
            return Some("lacks free devices for its claims");
        }
        for rival in state.unbound_pods().take(MOST_RIVALS).filter(|pod| !pod.shape.gated && !self.includes(pod)) {
            let (shape, workload) = (&rival.shape, Workload::of(&rival.shape));
            let is_due = match &rival.nominated_node_name {
                Some(nominee) => *nominee == node.name,
                None if rival.unschedulable => is_new,
                None => duration::between(rival.created, *now) < UNTRIED,
            };
            let takes_room = is_due
                && shape.requests.fits_in(&free)
                && shape.accepts(node)
                && !expected.iter().any(|(_, other)| workload.is_some() && Workload::of(other) == workload);
            if takes_room {
                free.subtract(&shape.requests);
            }
        }
        (!need.fits_in(&free)).then_some("has room that other pods are waiting for")
    }

    fn clash(&self, node: &Node) -> Option<&'static str> {
        let cluster = &self.scene.state.cluster;
        let label = |key: &str| node.labels.get(key).map(String::as_str);
        let repels = |a: &PodShape, b: &PodShape| a.anti_affinity.iter().any(|term| cluster.term_selects(term, b));
        let clashes = |a: &PodShape, b: &PodShape| {
            repels(a, b)
                || repels(b, a)
                || a.host_ports.iter().any(|it| b.host_ports.iter().any(|b| it.clashes_with(b)))
        };
        let mut neighbours = self.others(self.scene.state.pods_on(&node.name)).filter(|(at, _)| **at == node.name);
        let is_met = |(key, values): &(&str, Option<BTreeSet<&str>>)| {
            label(key).is_some_and(|value| values.as_ref().is_none_or(|values| values.contains(value)))
        };
        if neighbours.any(|(_, other)| self.pods.iter().any(|pod| clashes(&pod.shape, other)))
            || self.repelled.iter().any(|(key, value)| label(key) == Some(value))
        {
            Some("is ruled out by anti-affinity or a host port")
        } else if !self.sought.iter().all(is_met) {
            Some("is not where its pod affinity asks")
        } else {
            (!self.spreads.iter().all(|(spread, shape, counts)| spread.admits(shape, node, counts)))
                .then_some("would break its topology spread")
        }
    }

    fn volume_objection(&self, node: &Node) -> Option<&'static str> {
        let (state, cluster) = (self.scene.state, &self.scene.state.cluster);
        let source = |pod: &Pod, key: &Key| cluster.volume_source(pod, cluster.volume_claims.get(key)?).ok();
        let mut drivers = BTreeSet::new();
        for (pod, key) in self.pods.iter().flat_map(|pod| pod.volume_claims.iter().map(move |key| (pod, key))) {
            let reaches = |terms: &[tenon_model::NodeTerm]| {
                terms.is_empty() || terms.iter().any(|term| term.matches(&node.name, &node.labels))
            };
            let Some(source) = source(pod, key).filter(|source| reaches(source.terms)) else {
                return Some("cannot mount its volumes");
            };
            drivers.extend(source.driver);
        }
        let limits = &cluster.csi_nodes.get(&node.name)?.limits;
        let is_full = |driver: &str| {
            let pods = state.pods_on(&node.name).filter(|pod| !pod.terminal).chain(self.pods);
            let claims = pods.flat_map(|pod| pod.volume_claims.iter().map(move |key| (pod, key)));
            let attached = claims.filter(|(pod, key)| source(pod, key).is_some_and(|it| it.driver == Some(driver)));
            limits
                .get(driver)
                .is_some_and(|most| attached.map(|it| it.1).collect::<BTreeSet<_>>().len() > *most as usize)
        };
        drivers.into_iter().any(is_full).then_some("can attach no more volumes")
    }
}
