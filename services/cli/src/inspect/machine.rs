//! A Node, a NodeClaim, or the two together: what stage it is at, and how full it is.

use std::sync::Arc;

use jiff::Timestamp;
use tenon_k8s::records::Group;
use tenon_model::conditions::{DISRUPTION_REASON, DRAINED, INITIALIZED, LAUNCHED, REGISTERED, VOLUMES_DETACHED};
use tenon_model::{Cause, Cluster, Node, NodeClaim, Pod, Resources, Status};

use super::style::Tone;

#[derive(Clone, Copy)]
pub(super) struct Machine<'a> {
    pub(super) node: Option<&'a Node>,
    pub(super) claim: Option<&'a NodeClaim>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub(super) enum Stage {
    NotReady,
    Launching,
    Joining,
    Starting,
    Disrupting,
    Terminating,
    /// It should go, and something keeps it.
    Held,
    Cordoned,
    Ready,
}

impl Stage {
    pub(super) fn tone(self) -> Tone {
        match self {
            Self::NotReady => Tone::Bad,
            Self::Launching | Self::Joining | Self::Starting => Tone::Coming,
            Self::Disrupting | Self::Terminating | Self::Held | Self::Cordoned => Tone::Going,
            Self::Ready => Tone::Good,
        }
    }
}

impl<'a> Machine<'a> {
    pub(super) fn all(cluster: &'a Cluster) -> Vec<Self> {
        let by_id = cluster.nodes_by_provider_id();
        let mut unclaimed: std::collections::BTreeMap<_, _> = cluster.nodes.iter().collect();
        let mut pair = |claim: &'a Arc<NodeClaim>| {
            let node = by_id.get(claim.status.provider_id.as_str()).and_then(|node| unclaimed.remove(&node.name));
            Self { node: node.map(|node| &**node), claim: Some(claim) }
        };
        let mut machines: Vec<_> = cluster.claims.values().map(&mut pair).collect();
        machines.extend(unclaimed.into_values().map(|node| Self { node: Some(node), claim: None }));
        machines
    }

    /// Its claim's, or else its Node's.
    pub(super) fn name(&self) -> &'a str {
        self.claim.map(|claim| &*claim.name).or(self.node.map(|node| &*node.name)).unwrap_or_default()
    }

    pub(super) fn is_called(&self, name: &str) -> bool {
        self.node.is_some_and(|node| *node.name == *name) || self.claim.is_some_and(|claim| *claim.name == *name)
    }

    pub(super) fn label(&self, key: &str) -> &'a str {
        let on_claim = || self.claim?.labels.get(key);
        self.node.and_then(|node| node.labels.get(key)).or_else(on_claim).map_or("", String::as_str)
    }

    pub(super) fn created(&self) -> Timestamp {
        self.claim.map(|claim| claim.created).or(self.node.map(|node| node.created)).unwrap_or_default()
    }

    pub(super) fn deleted(&self) -> Option<Timestamp> {
        self.claim.and_then(|claim| claim.deleted).or(self.node.and_then(|node| node.deleted))
    }

    pub(super) fn allocatable(&self) -> Option<&'a Resources> {
        self.node.map(|node| &node.allocatable).or(self.claim.map(|claim| &claim.status.allocatable))
    }

    /// `kept` is the leader's word on its claim.
    pub(super) fn stage(&self, kept: Option<&Group>) -> Stage {
        match (self.claim, self.node) {
            _ if self.deleted().is_some() => Stage::Terminating,
            (Some(claim), _) if claim.is_leaving() => Stage::Disrupting,
            (Some(claim), _) if !claim.is_launched() => Stage::Launching,
            (Some(claim), None) if !claim.is_initialized() => Stage::Joining,
            (Some(claim), _) if !claim.is_initialized() => Stage::Starting,
            (_, node) if node.is_none_or(|node| !node.ready) => Stage::NotReady,
            _ if kept.is_some_and(|kept| kept.wanted.is_some()) => Stage::Held,
            (_, Some(node)) if node.cordoned && !node.held => Stage::Cordoned,
            _ => Stage::Ready,
        }
    }

    /// The reason of the move that it is in.
    pub(super) fn disruption(&self) -> Option<&'a str> {
        Some(&self.claim?.status.conditions.get(DISRUPTION_REASON).filter(|it| it.status == Status::True)?.reason)
    }

    /// What its claim says that it waits for, on the way in or out.
    pub(super) fn obstacle(&self) -> Option<Cause> {
        let steps: &[&str] =
            if self.deleted().is_some() { &[DRAINED, VOLUMES_DETACHED] } else { &[LAUNCHED, REGISTERED, INITIALIZED] };
        let mut conditions = steps.iter().filter_map(|kind| self.claim?.status.conditions.get(kind));
        conditions.find(|it| it.status != Status::True && !it.message.is_empty()).map(Cause::from)
    }
}

/// What pods hold of their node.
pub(super) fn requests<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> Resources {
    let mut sum = Resources::default();
    pods.into_iter().filter(|pod| !pod.terminal).for_each(|pod| sum.add(&pod.shape.requests));
    sum
}

pub(super) fn percent(part: i64, whole: i64) -> Option<i64> {
    (whole > 0).then(|| (100.0 * part as f64 / whole as f64).round() as i64)
}
