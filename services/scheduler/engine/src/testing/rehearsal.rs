//! Carries out plans on a [`Scenario`], at once and exactly as written.

use std::sync::Arc;
use std::time::Duration;

use tenon_model::conditions::INITIALIZED;
use tenon_model::*;

use super::price_of;
use super::scenario::*;
use crate::disrupt;

impl Scenario {
    pub fn disrupt(&self) -> Plan {
        disrupt(self.input())
    }

    pub fn wait(&mut self, seconds: u64) {
        self.now = duration::after(self.now, Duration::from_secs(seconds));
    }

    /// Dollars an hour for all claims.
    pub fn bill(&self) -> f64 {
        self.cluster.claims.values().map(|claim| price_of(self.input(), claim)).sum()
    }

    /// Starts a node for each launch, as the outcome that `pick` picks among so many, the cheapest first. Then binds
    /// the pods, and deletes the nodes that moves remove.
    pub fn carry_out(&mut self, plan: &Plan, pick: &mut dyn FnMut(usize) -> usize) {
        let (mut launches, mut placements) = (plan.launches.clone(), plan.placements.clone());
        for step in &plan.moves {
            launches.extend(step.launches.iter().cloned());
            placements.extend(step.placements.iter().cloned());
        }
        for launch in launches {
            let known = self.cluster.claims.clone();
            let pods = launch.pods.clone();
            self.commit(&Plan { launches: vec![launch], ..Plan::default() }, Some(pick));
            let name = self.cluster.claims.keys().find(|name| !known.contains_key(*name)).cloned();
            name.iter().for_each(|name| self.start(name));
            placements.push(Placement { node: name.clone(), claim: name, pods, slots: vec![] });
        }
        for pod in placements.iter().flat_map(|it| &it.pods) {
            self.cluster.pods.entry(pod.key.clone()).and_modify(|pod| Arc::make_mut(pod).ready = true);
        }
        self.bind(&Plan { placements, ..Plan::default() });
        for removal in plan.moves.iter().flat_map(|it| &it.removals) {
            self.cluster.claims.remove(&removal.claim);
            self.cluster.nodes.remove(&removal.node);
            self.cluster.csi_nodes.remove(&removal.node);
            self.cluster.slices.retain(|_, slice| slice.node.as_ref() != Some(&removal.node));
            self.cluster.pods.retain(|_, pod| pod.node_name.as_ref() != Some(&removal.node));
        }
    }

    /// Gives a launched claim its node, with the DaemonSets' pods on it.
    fn start(&mut self, name: &Key) {
        let mut claim = NodeClaim::clone(&self.cluster.claims[name]);
        let kinds = &self.catalogs[&claim.spec.node_class].instance_types;
        let kind = kinds.iter().find(|kind| kind.name == claim.labels[keys::INSTANCE_TYPE]);
        let (limits, devices) = kind.map(|kind| (kind.attach_limits.clone(), kind.devices.clone())).unwrap_or_default();
        self.publish(name, &devices);
        let own = labels([(keys::HOSTNAME, name), (keys::REGISTERED, "true"), (keys::INITIALIZED, "true")]);
        let node = Node {
            name: name.clone(),
            uid: name.clone(),
            labels: claim.labels.clone().into_iter().chain(own).collect(),
            provider_id: claim.status.provider_id.clone(),
            taints: claim.spec.taints.clone(),
            ready: true,
            capacity: claim.status.capacity.clone(),
            allocatable: claim.status.allocatable.clone(),
            ..Node::default()
        };
        for set in self.cluster.daemon_sets.clone().values() {
            if set.shape.selects(name, &node.labels) && !node.taints.iter().any(|taint| set.shape.is_barred_by(taint)) {
                self.add_pod(bound_pod(&format!("{}-{name}", set.shape.labels["app"]), name, set.shape.clone()));
            }
        }
        let initialized =
            Condition { kind: INITIALIZED.into(), status: Status::True, since: self.now, ..Condition::default() };
        (claim.created, claim.status.node_name) = (self.now, name.to_string());
        claim.status.conditions.0.push(initialized);
        self.cluster.insert(Object::CsiNode(NamedAttachLimits { name: name.clone(), limits }.into()));
        self.cluster.insert(Object::NodeClaim(claim.into()));
        self.cluster.insert(Object::Node(node.into()));
    }
}
