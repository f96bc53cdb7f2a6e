//! The rules that depend on a node alone: its labels, name and taints.

use tenon_model::{
    Brake, Effect, Key, Labels, NodeTerm, Operator, PodShape, Requirement, SchedulerRejection, Taint, Toleration,
};

/// Which nodes a pod accepts, whatever runs on them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Reach<'a> {
    /// A node must match one term of each list.
    pub clauses: Vec<Vec<NodeTerm>>,
    /// `None` disregards taints.
    pub tolerations: Option<&'a [Toleration]>,
    pub avoids_soft_taints: bool,
    /// Only a new node may bring a volume for it.
    pub new_nodes_only: bool,
    pub refused: Option<Refused<'a>>,
    pub brake: Option<&'a Brake>,
}

/// Where kube-scheduler will not put a pod, for reasons of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Refused<'a> {
    pub rejection: &'a SchedulerRejection,
    pub pools: &'a [Key],
}

impl<'a> Reach<'a> {
    /// A pod's node selector, required node affinity and tolerations.
    pub fn of(shape: &'a PodShape) -> Self {
        let mut reach = Self { tolerations: Some(&shape.tolerations), ..Self::default() };
        reach.require(shape.node_selector.iter().map(|(key, value)| Requirement::new(key, Operator::In, [value])));
        if !shape.node_affinity.is_empty() {
            reach.clauses.push(shape.node_affinity.clone());
        }
        reach
    }

    pub fn require(&mut self, requirements: impl IntoIterator<Item = Requirement>) {
        let labels: Vec<_> = requirements.into_iter().collect();
        if !labels.is_empty() {
            self.clauses.push(vec![NodeTerm { labels, fields: Vec::new() }]);
        }
    }

    pub fn is_barred_by(&self, taint: &Taint) -> bool {
        (self.avoids_soft_taints || taint.effect != Effect::PreferNoSchedule)
            && self.tolerations.is_some_and(|all| !all.iter().any(|toleration| toleration.tolerates(taint)))
    }

    /// The refusal that closes a pool to it.
    pub fn rejection_in(&self, pool: &str) -> Option<&'a SchedulerRejection> {
        self.refused.filter(|it| it.pools.iter().any(|closed| **closed == *pool)).map(|it| it.rejection)
    }

    /// The brake that keeps a pool from buying for it.
    pub fn brake_in(&self, pool: &str) -> Option<&'a Brake> {
        self.brake.filter(|brake| brake.pools.iter().any(|braked| **braked == *pool))
    }

    pub fn selects(&self, name: &str, labels: &Labels) -> bool {
        self.clauses.iter().all(|terms| terms.iter().any(|term| term.matches(name, labels)))
    }
}
