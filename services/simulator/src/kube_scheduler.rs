//! kube-scheduler, with its default filters and scores. It shares no rule with Tenon.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::Rng;
use rand::rngs::StdRng;
use tenon_model::{CPU, Effect, Key, MEMORY, Node, Pod, keys};

use crate::api::{ApiServer, app};

#[derive(Default)]
pub struct KubeScheduler {
    /// By the pod's UID: the API server's openings when it last failed.
    tried: BTreeMap<Key, u64>,
}

impl KubeScheduler {
    pub fn reconcile(&mut self, api: &mut ApiServer, random: &mut StdRng) {
        let mut queue: Vec<_> = api.objects.pods.values().filter(|pod| pod.node_name.is_none()).cloned().collect();
        queue.sort_by_key(|pod| pod.created);
        self.tried.retain(|uid, _| queue.iter().any(|pod| pod.uid == *uid));
        for pod in queue {
            if self.tried.insert(pod.uid.clone(), api.openings) != Some(api.openings) {
                let node = choose(api, &pod, random);
                api.edit_pod(&pod, |it| {
                    (it.unschedulable, it.node_name, it.nominated_node_name) = (node.is_none(), node, None)
                });
            }
        }
    }
}

fn choose(api: &ApiServer, pod: &Pod, random: &mut StdRng) -> Option<Key> {
    let nodes: Vec<_> = api.objects.nodes.values().filter(|node| fits(api, pod, node)).collect();
    let nominated = nodes.iter().find(|node| pod.nominated_node_name.as_ref() == Some(&node.name));
    let most_alike = nodes.iter().map(|node| alike_on(api, pod, node)).max().unwrap_or(0);
    let best = || nodes.iter().max_by_key(|node| (score(api, pod, node, most_alike), random.random::<u32>()));
    nominated.or_else(best).map(|node| node.name.clone())
}

/// Those that are bound to a node or nominated to it, but for `pod`.
fn neighbours<'a>(api: &'a ApiServer, pod: &'a Pod, node: &'a Node) -> impl Iterator<Item = &'a Arc<Pod>> {
    let is_there = |it: &Pod| it.node_name.as_ref().or(it.nominated_node_name.as_ref()) == Some(&node.name);
    api.objects.pods.values().filter(move |it| is_there(it) && it.uid != pod.uid && !it.terminal)
}

fn requested(api: &ApiServer, pod: &Pod, node: &Node, resource: &str) -> i64 {
    pod.shape.requests.get(resource) + neighbours(api, pod, node).map(|it| it.shape.requests.get(resource)).sum::<i64>()
}

fn alike_on(api: &ApiServer, pod: &Pod, node: &Node) -> i64 {
    api.pods_on(&node.name).filter(|it| app(it) == app(pod) && it.is_active()).count() as i64
}

fn tolerates(pod: &Pod, key: &str) -> bool {
    pod.shape.tolerations.iter().any(|it| it.key.is_empty() || it.key == key)
}

fn selects(pod: &Pod, node: &Node) -> bool {
    pod.shape.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
}

/// Whether a node would take a pod if it were empty.
pub fn is_open_to(pod: &Pod, node: &Node) -> bool {
    selects(pod, node)
        && (!node.cordoned || tolerates(pod, keys::UNSCHEDULABLE_TAINT))
        && node.taints.iter().all(|taint| taint.effect == Effect::PreferNoSchedule || tolerates(pod, &taint.key))
}

pub fn fits(api: &ApiServer, pod: &Pod, node: &Node) -> bool {
    is_open_to(pod, node)
        && [CPU, MEMORY].iter().all(|name| requested(api, pod, node, name) <= node.allocatable.get(name))
        && (pod.shape.anti_affinity.is_empty() || neighbours(api, pod, node).all(|it| app(it) != app(pod)))
        && (pod.shape.spread.is_empty() || keeps_spread(api, pod, node))
}

fn keeps_spread(api: &ApiServer, pod: &Pod, node: &Node) -> bool {
    let mut by_zone = BTreeMap::new();
    for node in api.objects.nodes.values().filter(|node| selects(pod, node)) {
        *by_zone.entry(&node.labels[keys::ZONE]).or_insert(0) += alike_on(api, pod, node);
    }
    by_zone.values().all(|count| by_zone[&node.labels[keys::ZONE]] <= *count)
}

/// LeastAllocated, BalancedAllocation, the default spread over nodes and TaintToleration, at their default weights.
fn score(api: &ApiServer, pod: &Pod, node: &Node, most_alike: i64) -> i64 {
    let [cpu, memory] = [CPU, MEMORY].map(|name| 100 * requested(api, pod, node, name) / node.allocatable.get(name));
    let spread = 100 - 100 * alike_on(api, pod, node) / (most_alike + 2);
    let is_avoided =
        node.taints.iter().any(|taint| taint.effect == Effect::PreferNoSchedule && !tolerates(pod, &taint.key));
    (100 - (cpu + memory) / 2) + (100 - (cpu - memory).abs() / 2) + 2 * spread + if is_avoided { 0 } else { 300 }
}
