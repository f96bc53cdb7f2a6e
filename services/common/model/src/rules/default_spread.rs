//! The spread constraints that kube-scheduler's configuration gives to pods which have none.

use std::ops::Bound;
use std::sync::Arc;

use crate::{Cluster, Key, Object, Pod, PodShape, Replicas, Requirement, Spread, Workload, matches};

/// A Service that selects pods.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Service {
    pub key: Key,
    pub selector: Vec<Requirement>,
}

impl Object {
    /// The selector that it adds to the default constraints of the pods that match it.
    pub fn spread_selector(&self) -> Option<&[Requirement]> {
        match self {
            Self::Service(it) => Some(&it.selector),
            Self::ReplicaSet(it) | Self::StatefulSet(it) | Self::ReplicationController(it) => Some(&it.selector),
            _ => None,
        }
    }
}

impl Cluster {
    /// Gives a pod `defaults` for the pods that share all its Services and its controller, in place of any it had.
    pub fn apply_default_spread(&self, pod: &mut Arc<Pod>, defaults: &[Spread]) {
        let shape = &pod.shape;
        if defaults.is_empty() || !(shape.spread.is_empty() || shape.has_default_spread) {
            return;
        }
        let selector = Some(self.default_selector(shape)).filter(|selector| !selector.is_empty());
        let with_selector = |spread: &Spread| Spread { selector: selector.clone(), ..spread.clone() };
        let spread: Vec<_> = defaults.iter().filter(|_| selector.is_some()).map(with_selector).collect();
        if spread != shape.spread {
            let shape = Arc::make_mut(&mut Arc::make_mut(pod).shape);
            (shape.has_default_spread, shape.spread) = (!spread.is_empty(), spread);
        }
    }

    fn default_selector(&self, shape: &PodShape) -> Vec<Requirement> {
        let prefix = format!("{}/", shape.namespace);
        let services = self.services.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
        let services = services.take_while(|(key, _)| key.starts_with(&prefix)).map(|(_, it)| &it.selector);
        let controller = Workload::of(shape).and_then(|workload| Replicas::new(self, workload).controller);
        let selectors = services.filter(|it| matches(it, &shape.labels)).chain(controller.map(|it| &it.selector));
        let mut all: Vec<_> = selectors.flatten().cloned().collect();
        all.sort_unstable();
        all.dedup();
        all
    }
}
