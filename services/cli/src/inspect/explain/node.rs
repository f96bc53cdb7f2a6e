//! Why a machine stays, or what it waits for on its way in or out.

use serde_json::Value;
use tenon_devices::Published;
use tenon_engine::Alternative;
use tenon_k8s::records::{Entry, Step};
use tenon_model::conditions::{CONSISTENT_STATE_FOUND, DISRUPTION_REASON, DRIFTED, INITIALIZED, UNHEALTHY};
use tenon_model::{CPU, Cluster, MEMORY, NodeClaim, Pod, Status, cause, is_unevictable_daemon, keys};

use super::facts::Facts;
use super::{Explanation, amount};
use crate::inspect::machine::{Machine, Stage, percent, requests};
use crate::inspect::style::Tone;
use crate::inspect::{devices, history};
use crate::text::{count, dollars};

pub(super) fn explain(facts: &Facts, name: &str) -> Option<Explanation> {
    let Some(machine) = facts.machine(name) else { return gone(facts, name) };
    let stage = machine.stage(facts.kept(&machine));
    let since = |kind| machine.claim?.status.conditions.true_since(kind);
    let since = match stage {
        Stage::Launching | Stage::Joining | Stage::Starting => Some(machine.created()),
        Stage::Disrupting => since(DISRUPTION_REASON),
        Stage::Terminating => machine.deleted(),
        Stage::Ready => since(INITIALIZED),
        Stage::NotReady | Stage::Held | Stage::Cordoned => None,
    };
    let mut it = Explanation::new(&format!("{stage:?}"), stage.tone(), since);
    let pods: Vec<&Pod> = facts.cluster.pods.values().filter(|pod| !pod.terminal).map(|pod| &**pod).collect();
    match machine.claim {
        None if machine.label(keys::NODE_POOL).is_empty() => {
            it.why.push("Tenon does not manage it. It counts the node's room, and never removes it.".into());
        }
        None => {
            it.why.push("It has a pool's label and no NodeClaim. If its machine is Tenon's, it is an orphan.".into())
        }
        Some(claim) => {
            it.history = history::about(&facts.records.history, &claim.name);
            match stage {
                Stage::Launching | Stage::Joining | Stage::Starting => {
                    it.why.push(format!("It was bought for {}.", count(claim.planned_pods().count(), "pod")));
                    on_its_way(&machine, &mut it);
                }
                Stage::Disrupting => disrupting(facts, &machine, claim, &mut it),
                Stage::Terminating => terminating(&machine, claim, &mut it),
                _ => staying(facts, &machine, &mut it),
            }
            for (kind, status) in [(UNHEALTHY, Status::True), (CONSISTENT_STATE_FOUND, Status::False)] {
                let finding = claim.status.conditions.get(kind).filter(|it| it.status == status);
                finding.into_iter().for_each(|finding| it.because(finding.into()));
            }
            // The leader names the first that it meets, and a user needs them all.
            let is_asked_for = claim.deleted.is_some() && !claim.is_retired();
            let blocker = if is_asked_for { Cluster::eviction_blocker } else { Cluster::move_blocker };
            let evicted = pods.iter().filter(|pod| !is_unevictable_daemon(pod, &facts.cluster.pdbs_of(&pod.shape)));
            for blocker in evicted.filter_map(|pod| blocker(&facts.cluster, pod, facts.now)) {
                it.block(blocker);
            }
            machine
                .node
                .filter(|_| stage != Stage::Terminating)
                .and_then(|node| node.hold())
                .into_iter()
                .for_each(|hold| it.block(hold));
        }
    }
    details(facts, &machine, &pods, &mut it);
    Some(it)
}

/// `m5.large, spot, in us-east-1a, $0.040 an hour`, as far as that is known.
pub(super) fn describe(facts: &Facts, machine: &Machine) -> String {
    let [kind, capacity, zone] = [keys::INSTANCE_TYPE, keys::CAPACITY_TYPE, keys::ZONE].map(|key| machine.label(key));
    offering([kind, capacity, zone], facts.costs.of(machine))
}

fn offering([kind, capacity, zone]: [&str; 3], price: Option<f64>) -> String {
    let zone = if zone.is_empty() { String::new() } else { format!("zone {zone}") };
    let price = price.map_or_else(String::new, |price| format!("{} an hour", dollars(price, 3)));
    [kind, capacity, &zone, &price].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
}

pub(super) fn on_its_way(machine: &Machine, it: &mut Explanation) {
    let Some(claim) = machine.claim else { return };
    let (why, next) = if !claim.is_launched() {
        ("The cloud has not returned a machine yet.", "After three errors Tenon gives the claim up, and plans again.")
    } else if machine.node.is_none() && claim.status.node_name.is_empty() {
        (
            "The machine is running, and its Node has not joined yet.",
            "Tenon replaces it at --registration-timeout. If it takes more than a few minutes, read the machine's boot \
             log: the usual causes are its role, its network and its user data.",
        )
    } else {
        (
            "The Node has joined, and is not ready for pods yet.",
            "Tenon replaces it at --initialization-timeout. Until then it waits for the kubelet and the DaemonSets, such \
             as the network plugin, a device plugin or a DRA driver.",
        )
    };
    it.why.push(why.into());
    machine.obstacle().into_iter().for_each(|obstacle| it.block(obstacle));
    it.remedies.push(next.into());
}

fn staying(facts: &Facts, machine: &Machine, it: &mut Explanation) {
    match facts.kept(machine) {
        None if facts.records.nodes.partial => {
            it.why.push("Tenon's record has no room for every node's reason.".into())
        }
        None => it.why.push("Tenon has recorded no verdict on it yet. That normally takes less than 20 s.".into()),
        Some(kept) => match &kept.wanted {
            Some(reason) => {
                it.why.push(format!("It should go, because {}, but it is held back.", in_words(reason, machine)));
                kept.causes().into_iter().for_each(|cause| it.block(cause));
            }
            None => kept
                .causes()
                .into_iter()
                .for_each(|cause| it.because(cause.reworded(|why| format!("It stays, because {why}")))),
        },
    }
    if machine.node.is_none_or(|node| !node.ready) {
        it.why.push("Its Node is not Ready, which counts against its pool's disruption budgets.".into());
    }
}

fn disrupting(facts: &Facts, machine: &Machine, claim: &NodeClaim, it: &mut Explanation) {
    it.why.push(format!("It is going, because {}.", in_words(machine.disruption().unwrap_or_default(), machine)));
    let record = claim.annotations.get(keys::DISRUPTION).and_then(|text| serde_json::from_str::<Value>(text).ok());
    let names =
        record.iter().filter_map(|record| record["replacements"].as_array()).flatten().filter_map(Value::as_str);
    let mut waiting = false;
    for (name, replacement) in names.filter_map(|name| Some((name, facts.machine(name)?))) {
        it.why.push(format!("nodeclaim/{name} ({}) takes its place.", describe(facts, &replacement)));
        if replacement.claim.is_some_and(|claim| !claim.is_initialized()) {
            let obstacle = replacement.obstacle().map_or_else(String::new, |obstacle| format!(": {obstacle}"));
            it.block(cause!(
                ReplacementNotReady,
                "its replacement nodeclaim/{name} is not Ready yet{obstacle}",
                claim = name
            ));
            waiting = true;
        }
    }
    it.remedies.push(match waiting {
        true => "No pod is evicted until then. If the replacement fails, the move is rolled back.".into(),
        false => {
            "Each pod moves once it has a place and can be spared. If none can for 15 minutes, the move is rolled back."
                .into()
        }
    });
}

fn terminating(machine: &Machine, claim: &NodeClaim, it: &mut Explanation) {
    let deletion = it.history.iter().rfind(|entry| entry.event == Step::Deleted && *entry.node_claim == *claim.name);
    it.why.push(match deletion.map(|entry| &*entry.reason).or(machine.disruption()) {
        Some("") => "It has been deleted, and not by Tenon.".into(),
        Some(reason) => format!("It has been deleted, because {}.", in_words(reason, machine)),
        None => "It has been deleted.".into(),
    });
    it.why.push("Its pods are evicted and its volumes detached, and then the machine is stopped.".into());
    machine.obstacle().into_iter().for_each(|obstacle| it.block(obstacle));
    let deadline = claim.annotations.get(keys::TERMINATION_TIMESTAMP);
    it.remedies.extend(deadline.map(|time| format!("Its terminationGracePeriod ends the wait at {time}.")));
}

fn in_words(reason: &str, machine: &Machine) -> String {
    let drift = machine.claim.and_then(|claim| claim.status.conditions.get(DRIFTED));
    match (reason, drift) {
        ("Empty", _) => "it is empty".into(),
        ("Underutilized", _) => "its pods can run for less".into(),
        ("Drifted", Some(drift)) => format!("it has drifted ({})", drift.reason),
        ("Drifted", None) => "it has drifted".into(),
        ("Expired", _) => "of its expireAfter".into(),
        ("DaemonSetPending", _) => "it has no room for a DaemonSet's pod".into(),
        ("OnDemandShort", _) => "its pool has less on demand than it asks for".into(),
        ("Interrupted", _) => "the cloud interrupted it".into(),
        ("Unhealthy", _) => "its Node stayed unhealthy".into(),
        ("ScaledDown", _) => "its pool had more nodes than replicas".into(),
        ("RequestUnmet", _) => "its ProvisioningRequest did not get all its nodes".into(),
        ("NodeDeleted", _) => "its Node was deleted".into(),
        ("GarbageCollected", _) => "its machine had gone".into(),
        ("RegistrationTimeout", _) => "its Node never joined".into(),
        ("InitializationTimeout", _) => "its Node never became usable".into(),
        (other, _) => format!("of {other}"),
    }
}

fn alternative(Alternative { placed, instance_types, saving, least_saving }: &Alternative) -> String {
    let moved = (*placed > 0).then(|| format!("move {} to other nodes", count(*placed, "pod")));
    let bought = (!instance_types.is_empty()).then(|| format!("buy {}", instance_types.join(" and ")));
    let steps = Some(Vec::from_iter(moved.into_iter().chain(bought)).join(", and ")).filter(|it| !it.is_empty());
    let [amount, least, short] = [*saving, *least_saving, least_saving - saving].map(|it| dollars(it, 4));
    let verdict = match *saving {
        ..-1e-6 => format!("that costs {amount} an hour more"),
        ..1e-6 => "that saves nothing".into(),
        _ if saving < least_saving => {
            format!("that saves {amount} an hour, {short} short of the {least} that pays for the move")
        }
        _ => format!("that saves {amount} an hour, which pays for the move"),
    };
    format!("{}: {verdict}", steps.unwrap_or("remove it".into()))
}

fn details(facts: &Facts, machine: &Machine, pods: &[&Pod], it: &mut Explanation) {
    it.detail("node", machine.node.map_or("", |node| &node.name));
    it.detail("nodeclaim", machine.claim.map_or("", |claim| &claim.name));
    it.detail("nodepool", machine.label(keys::NODE_POOL));
    it.detail("machine", describe(facts, machine));
    it.detail(
        "choice",
        machine.claim.and_then(|claim| claim.annotations.get(keys::CHOICE)).cloned().unwrap_or_default(),
    );
    it.detail("alternative", facts.alternative.as_ref().map(alternative).unwrap_or_default());
    it.detail("providerID", machine.claim.map_or("", |claim| &claim.status.provider_id));
    if let Some(node) = machine.node {
        let daemons = pods.iter().filter(|pod| pod.shape.belongs_to_node()).count();
        let daemons = if daemons > 0 { format!(", {daemons} of them the node's own") } else { String::new() };
        it.detail("pods", format!("{}{daemons}", pods.len()));
        let used = requests(pods.iter().copied());
        for resource in [CPU, MEMORY] {
            let (used, room) = (used.get(resource), node.allocatable.get(resource));
            let share = percent(used, room).unwrap_or(0);
            it.detail(
                resource,
                format!("{share}% requested: {} of {}", amount(resource, used), amount(resource, room)),
            );
        }
        explain_devices(&facts.cluster, &node.name, it);
    }
    it.detail(
        "expires",
        machine.claim.and_then(NodeClaim::expiry).map_or_else(String::new, |time| format!("{time:.0}")),
    );
}

fn explain_devices(cluster: &Cluster, node: &str, it: &mut Explanation) {
    let published = Published::for_node(cluster, node);
    let drivers = devices::of_node(&published, node).into_iter();
    let uses = drivers.map(|(driver, it)| format!("{} of {} of {driver} allocated", it.allocated, it.published));
    it.detail("devices", Vec::from_iter(uses).join(", "));
    let conflicts = devices::conflicts(&published, node);
    if !conflicts.is_empty() {
        it.why.extend(conflicts);
        it.remedies.push(
            "Delete all but one of the pods that hold such a device. kube-scheduler 1.34.3 can allocate a device twice \
             in a burst, so upgrade to Kubernetes' latest patch release."
                .into(),
        );
    }
}

/// One that only the history knows.
fn gone(facts: &Facts, name: &str) -> Option<Explanation> {
    let own: Vec<&Entry> = facts.records.history.iter().filter(|it| it.node_claim == name || it.node == name).collect();
    let last = own.last()?;
    let mut it = Explanation::new("Gone", Tone::Faint, Some(last.time));
    let deletion = own.iter().rfind(|entry| entry.event == Step::Deleted);
    let warning = own.iter().rfind(|entry| entry.event == Step::Warning);
    it.why.push(match (deletion.map(|entry| &*entry.reason), warning) {
        (Some(""), _) => "It was deleted, and not by Tenon.".into(),
        (Some(reason), _) => format!("Tenon deleted it ({reason})."),
        (None, Some(warning)) => format!("It failed: {}", warning.message),
        (None, None) => "The history does not have its end.".into(),
    });
    it.detail("nodepool", &last.node_pool);
    it.detail("machine", offering([&last.instance_type, &last.capacity_type, &last.zone], last.price_per_hour));
    it.history = history::about(&facts.records.history, &last.node_claim);
    Some(it)
}
