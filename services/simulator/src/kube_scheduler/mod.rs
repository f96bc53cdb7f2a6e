//! kube-scheduler, with its default filters and scores. It knows neither volumes nor preemption.

mod filters;
mod scores;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use rand::rngs::StdRng;
use tenon_model::{Key, Object, Pod, PodShape};

pub use self::filters::{Attempt, is_open_to};
use crate::api::ApiServer;
use crate::time::millis_after;

/// What one attempt takes, and how many are made with no other event between.
const ATTEMPT_MILLIS: u64 = 2;
const AT_ONCE: usize = 16;

#[derive(Default)]
pub struct KubeScheduler {
    /// By the pod's key: its place in the queue, and the API server's openings when it last failed.
    failed: BTreeMap<Key, (u64, u64)>,
    attempts: u64,
    busy_until: Timestamp,
}

impl KubeScheduler {
    /// Returns when it can go on, if it has not got through its queue.
    pub fn reconcile(&mut self, api: &mut ApiServer, random: &mut StdRng) -> Option<Timestamp> {
        if api.now < self.busy_until {
            return Some(self.busy_until);
        }
        self.failed.retain(|key, _| api.pods.unbound.get(key).is_some_and(|pod| pod.unschedulable));
        let is_due = |pod: &&Arc<Pod>| self.failed.get(&pod.key).is_none_or(|(_, seen)| *seen != api.openings);
        let mut queue: Vec<_> = api.pods.unbound.values().filter(is_due).cloned().collect();
        let place = |pod: &Pod| self.failed.get(&pod.key).map_or(u64::MAX, |(place, _)| *place);
        queue.sort_by_cached_key(|pod| (Reverse(pod.shape.priority), place(pod), pod.uid.len(), pod.uid.clone()));
        // A pod's twin fares no better until something changes.
        let mut refused: Option<Arc<PodShape>> = None;
        self.busy_until = millis_after(api.now, ATTEMPT_MILLIS * queue.len().min(AT_ONCE) as u64);
        let is_through = queue.len() <= AT_ONCE;
        for mut pod in queue.into_iter().take(AT_ONCE) {
            let is_plain = pod.nominated_node_name.is_none();
            let is_hopeless = is_plain && refused.as_ref().is_some_and(|it| Arc::ptr_eq(it, &pod.shape));
            let node = if is_hopeless { None } else { choose(api, &pod, random) };
            refused = (node.is_none() && is_plain).then(|| pod.shape.clone());
            self.attempts += 1;
            self.failed.insert(pod.key.clone(), (self.attempts, api.openings));
            if let Some(node) = node.as_ref().filter(|_| api.objects.uses_devices(&pod.shape))
                && let Some((claiming, claims)) = tenon_devices::allocate(&api.objects, &pod, node)
            {
                claims.into_iter().for_each(|claim| api.put(Object::ResourceClaim(claim.into())));
                pod = claiming.into();
            }
            if node.is_some() || !is_plain || !pod.unschedulable {
                api.edit_pod(&pod, |it| {
                    (it.unschedulable, it.node_name, it.nominated_node_name) = (node.is_none(), node, None)
                });
            }
        }
        (!is_through).then_some(self.busy_until)
    }
}

fn choose(api: &ApiServer, pod: &Pod, random: &mut StdRng) -> Option<Key> {
    let attempt = Attempt::new(api, pod);
    let nominated = pod.nominated_node_name.as_ref().and_then(|name| api.objects.nodes.get(name));
    if let Some(node) = nominated.filter(|node| attempt.fits(node)) {
        return Some(node.name.clone());
    }
    let nodes: Vec<_> = api.objects.nodes.values().map(|node| &**node).filter(|node| attempt.fits(node)).collect();
    scores::best(api, pod, &nodes, random).map(|node| node.name.clone())
}
