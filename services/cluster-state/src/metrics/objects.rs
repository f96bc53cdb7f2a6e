//! The gauges of each node and each pod, with Karpenter's labels.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;

use tenon_model::{Cluster, Node, Pod, Resources, keys};

use super::page::{Page, resource_type};
use super::series::seconds_since;

/// What a node's pods request.
#[derive(Default)]
pub(super) struct Load {
    all: Resources,
    daemons: Resources,
}

pub(super) type Loads<'a> = HashMap<&'a str, Load>;

pub(super) fn loads(cluster: &Cluster) -> Loads<'_> {
    let mut loads = Loads::new();
    for pod in cluster.pods.values().filter(|pod| !pod.terminal) {
        let Some(node) = pod.node_name.as_deref().filter(|node| cluster.nodes.contains_key(*node)) else { continue };
        let load = loads.entry(node).or_default();
        load.all.add(&pod.shape.requests);
        if pod.shape.is_owned_by("DaemonSet") {
            load.daemons.add(&pod.shape.requests);
        }
    }
    loads
}

pub(super) fn utilization(page: &mut Page, cluster: &Cluster, loads: &Loads) -> fmt::Result {
    let (mut room, mut used) = (Resources::default(), Resources::default());
    cluster.nodes.values().for_each(|node| room.add(&node.allocatable));
    loads.values().for_each(|load| used.add(&load.all));
    let shares = room.iter().filter(|(_, room)| *room > 0);
    let shares = shares.map(|(name, room)| (resource_type(name), 100.0 * used.get(name) as f64 / room as f64));
    page.gauges("karpenter_cluster_utilization_percent", "The share of what is allocatable that is requested", shares)
}

pub(super) fn nodes<'a>(
    page: &mut Page,
    cluster: &Cluster,
    loads: &Loads,
    provider_keys: impl Iterator<Item = &'a String>,
) -> fmt::Result {
    let names = label_names(provider_keys.map(String::as_str));
    let claimed: HashSet<_> = cluster.claims.values().map(|claim| &claim.status.provider_id).collect();
    let mut nodes = vec![];
    for node in cluster.nodes.values() {
        let managed = !node.provider_id.is_empty() && claimed.contains(&node.provider_id);
        let mut labels = vec![("node_name", &*node.name), ("managed", truth(managed))];
        labels.extend(names.iter().filter_map(|(name, key)| Some((name.as_str(), node.labels.get(*key)?.as_str()))));
        let mut overhead = node.capacity.clone();
        overhead.subtract(&node.allocatable);
        nodes.push((labels, node, overhead));
    }

    let all = || nodes.iter().map(|(labels, node, _)| (&labels[..], *node));
    let loaded = || all().filter_map(|(labels, node)| Some((labels, loads.get(&*node.name)?)));
    let overheads = nodes.iter().map(|(labels, _, overhead)| (&labels[..], overhead));
    page.resources("karpenter_nodes_system_overhead", "Capacity that is not allocatable", overheads)?;
    page.resources("karpenter_nodes_allocatable", "Allocatable", all().map(|(labels, it)| (labels, &it.allocatable)))?;
    let requests = loaded().map(|(labels, load)| (labels, &load.all));
    page.resources("karpenter_nodes_total_pod_requests", "What all its pods request", requests)?;
    let requests = loaded().map(|(labels, load)| (labels, &load.daemons));
    page.resources("karpenter_nodes_total_daemon_requests", "What its DaemonSets' pods request", requests)?;
    let ages = all().map(|(labels, node)| (labels, seconds_since(node.created)));
    page.gauges("karpenter_nodes_current_lifetime_seconds", "The node's age", ages)
}

/// Each well-known label under its last part, in snake case. A name that Prometheus would refuse, or that is taken,
/// would cost the whole page, and is left out.
fn label_names<'a>(provider_keys: impl Iterator<Item = &'a str>) -> BTreeMap<String, &'a str> {
    let mut names = BTreeMap::new();
    for key in keys::WELL_KNOWN.into_iter().chain(provider_keys) {
        let Some((_, last)) = key.split_once('/') else { continue };
        let name = last.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let taken = ["node_name", "managed", "resource_type"].contains(&name.as_str());
        if name.starts_with(|c: char| c.is_ascii_alphabetic()) && !taken {
            names.entry(name).or_insert(key);
        }
    }
    names
}

pub(super) fn pods(page: &mut Page, cluster: &Cluster) -> fmt::Result {
    let series = cluster.pods.values().map(|pod| {
        let node = pod.node_name.as_ref().and_then(|name| cluster.nodes.get(name)).map(|node| &**node);
        let labels = [
            ("name", pod.name()),
            ("namespace", &pod.shape.namespace),
            ("node", pod.node_name.as_deref().unwrap_or_default()),
            ("scheduled", truth(pod.node_name.is_some())),
            ("phase", phase(pod)),
            ("ready", truth(pod.ready)),
            ("managed", truth(!label(node, keys::NODE_POOL).is_empty())),
            ("nodepool", label(node, keys::NODE_POOL)),
            ("zone", label(node, keys::ZONE)),
            ("arch", label(node, keys::ARCH)),
            ("capacity_type", label(node, keys::CAPACITY_TYPE)),
            ("instance_type", label(node, keys::INSTANCE_TYPE)),
        ];
        ((labels, [("owner", owner_link(pod))]), 1.0)
    });
    page.gauges("karpenter_pods_state", "1 for each pod", series)
}

fn label<'a>(node: Option<&'a Node>, key: &str) -> &'a str {
    node.and_then(|node| node.labels.get(key)).map_or("", String::as_str)
}

fn truth(holds: bool) -> &'static str {
    if holds { "true" } else { "false" }
}

fn phase(pod: &Pod) -> &'static str {
    match pod {
        Pod { failed: true, .. } => "Failed",
        Pod { terminal: true, .. } => "Succeeded",
        Pod { running: true, .. } => "Running",
        _ => "Pending",
    }
}

/// The mirror keeps no owner's API version, so that of a custom kind is left empty.
fn owner_link(pod: &Pod) -> String {
    let Some(owner) = &pod.shape.owner else { return String::new() };
    let version = match owner.kind.as_str() {
        "ReplicaSet" | "StatefulSet" | "DaemonSet" => "apps/v1",
        "Job" => "batch/v1",
        "Node" | "ReplicationController" => "v1",
        _ => "",
    };
    format!("/apis/{version}/namespaces/{}/{}s/{}", pod.shape.namespace, owner.kind.to_lowercase(), owner.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_providers_labels_cannot_break_the_page() {
        let keys = ["v.io/Instance-CPU.count", "v.io/zone", "v.io/managed", "v.io/5g", "v.io/", "plain"];
        let names = label_names(keys.into_iter());
        assert_eq!(names.len(), keys::WELL_KNOWN.len() + 1);
        assert_eq!((names["instance_cpu_count"], names["zone"]), (keys[0], keys::ZONE));
    }
}
