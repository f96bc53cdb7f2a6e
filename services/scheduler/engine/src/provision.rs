//! Capacity for pods that have none.

use rustc_hash::FxHashMap;
use tenon_model::{Finding, Headroom, Pdb, PdbIndex, Placement, Plan, Pod};

use crate::launch::Terms;
use crate::regroup::regroup;
use crate::scatter::scatter;
use crate::snapshot::amounts::fits;
use crate::snapshot::{Host, Machine, Snapshot};
use crate::state::{Node, State};
use crate::{Input, assign, brief, explain, headroom, launch, on_demand, replicas, requests, spare};

/// Plans a node for every pending pod and for the pods of nodes that are leaving, then room for buffers and requests,
/// and what static pools need.
pub fn provision(input: Input) -> Plan {
    let cluster = &*headroom::with_placeholders(input.cluster, false);
    let is_quiet = cluster.headroom.keys().all(|room| Headroom::request_of(room).is_none())
        && !cluster.claims.values().any(|claim| claim.is_leaving())
        && cluster.nodes.values().all(|node| node.deleted.is_none())
        && !cluster.pods.values().any(|pod| pod.needs_room());
    let scene = Input { cluster, ..input };
    let mut plan = if is_quiet { Plan::default() } else { regroup(scene, |it| scatter(it, solve(it), solve)) };
    if !cluster.headroom.is_empty() {
        plan.findings.extend(headroom::findings(cluster, &plan));
        headroom::separate(cluster, &mut plan);
        requests::mark_launches(cluster, &mut plan.launches);
    }
    replicas::reconcile(input, &mut plan);
    plan
}

pub(crate) fn solve(input: Input) -> Plan {
    let pdbs = PdbIndex::new(input.cluster);
    let snapshot = Snapshot::new(input, |pod, machine| needs_node(input, &pdbs, pod, machine));
    let mut state = State::new(&snapshot);
    let (left, findings) = assign_waiting(&mut state, assign::full_effort);
    Plan {
        launches: launch::launches(&state, snapshot.hosts.len(), Terms::default(), &mut state.quotas.clone()),
        placements: placements(&state),
        unschedulable: explain::explain(&state, left),
        findings,
        ..Plan::default()
    }
}

pub(crate) fn needs_node(input: Input, pdbs: &PdbIndex, pod: &Pod, machine: Option<&Machine>) -> bool {
    match machine {
        Some(machine) => machine.is_leaving() && pod.is_reschedulable() && !is_held(input, pdbs, pod, machine),
        None => pod.needs_room(),
    }
}

/// Places the pods that are pending or on a leaving node, with the `effort` for their number. Returns those left,
/// and how each ProvisioningRequest stands.
pub(crate) fn assign_waiting(state: &mut State, effort: fn(usize) -> u64) -> (Vec<usize>, Vec<Finding>) {
    let snapshot = state.snapshot;
    for host in (0..snapshot.hosts.len()).filter(|host| snapshot.hosts[*host].machine.is_leaving()) {
        state.vacate(host);
    }
    let mut waiting = keep_promises(state);
    // Booked room is not there for other pods to take.
    let is_booked = |pod: &mut usize| {
        !snapshot.input.cluster.requests.is_empty() && Headroom::request_of(&snapshot.pods[*pod].pod.key).is_some()
    };
    let booked: Vec<_> = waiting.extract_if(.., is_booked).collect();
    let booked = if booked.is_empty() { booked } else { keep_slots(state, booked) };
    let (mut left, waiting): (Vec<_>, Vec<_>) =
        waiting.into_iter().partition(|pod| snapshot.pods[*pod].obstacle.is_some());
    let (mut slots, mut waiting): (Vec<_>, Vec<_>) =
        waiting.into_iter().partition(|pod| is_placeholder(snapshot, *pod));
    let spare: Vec<_> = slots.extract_if(.., |slot| Headroom::is_spare(&snapshot.pods[*slot].pod.key)).collect();
    // A consolidation that has lost its room is called off. It must not buy nodes that it never counted on.
    let stays = |host: usize| snapshot.hosts[host].machine.claim.is_some_and(|claim| claim.is_being_consolidated());
    waiting.retain(|pod| !snapshot.pods[*pod].host.is_some_and(stays));
    let first = state.nodes.len();
    left.extend(brief::assign(state, &waiting, effort));
    let for_pods = state.nodes.len();
    // Last, since their room is there for pods to take.
    if !slots.is_empty() {
        let slots = keep_slots(state, slots);
        left.extend(assign::assign(state, &slots, effort(slots.len())));
    }
    spare::top_up(state, first..for_pods, spare, effort);
    let findings = requests::assign(state, booked, effort);
    on_demand::meet_floors(state, first);
    (left, findings)
}

fn is_placeholder(snapshot: &Snapshot, pod: usize) -> bool {
    headroom::is_placeholder(snapshot.input.cluster, &snapshot.pods[pod].pod.key)
}

/// Places the placeholders that still fit where they were. Returns the others.
fn keep_slots(state: &mut State, mut slots: Vec<usize>) -> Vec<usize> {
    let (snapshot, host_named) = (state.snapshot, hosts_by_name(state.snapshot));
    slots.retain(|slot| {
        let assignment = headroom::last_host(snapshot.input.cluster, &snapshot.pods[*slot].pod.key);
        !assignment.and_then(|name| host_named(name)).is_some_and(|host| assign_as_planned(state, host, *slot))
    });
    slots
}

/// Finds a host by its claim's name, or its node's.
fn hosts_by_name<'s>(snapshot: &'s Snapshot) -> impl Fn(&str) -> Option<usize> + 's {
    let claims = snapshot.hosts.iter().enumerate().filter_map(|(host, it)| Some((&*it.machine.claim?.name, host)));
    let by_claim: FxHashMap<_, _> = claims.collect();
    move |name| by_claim.get(name).or_else(|| snapshot.host_by_name.get(name)).copied()
}

/// Spread and affinity held for the earlier plan as a whole, and cannot be judged with half of it placed.
fn assign_as_planned(state: &mut State, host: usize, pod: usize) -> bool {
    let snapshot = state.snapshot;
    let id = snapshot.bare(snapshot.pods[pod].class);
    let class = &snapshot.classes[id];
    let fits = snapshot.pods[pod].obstacle.is_none() && state.has_room(host, class) && !state.repels(host, class);
    if fits {
        state.assign(host, pod, id);
    }
    fits
}

/// Whether a pod will outstay the drain of its node.
fn is_held(input: Input, pdbs: &PdbIndex, pod: &Pod, machine: &Machine) -> bool {
    let has_deadline = machine
        .claim
        .is_some_and(|it| it.spec.termination_grace_period.is_some() || it.termination_deadline().is_some());
    let is_retired = machine.claim.is_some_and(|claim| claim.is_retired());
    let hold = || if is_retired { pod.hold(input.now) } else { pod.annotated_hold(input.now) };
    let forbids = |pdb: &&Pdb| pdb.never_allows && (pod.ready || !pdb.always_allows_unhealthy);
    // A move that is under way has a place for each of its pods.
    let is_moving = machine.claim.is_some_and(|claim| claim.deleted.is_none());
    !has_deadline
        && pod.is_active()
        && (hold().is_some() || (!is_moving && pdbs.covering(&pod.shape).iter().any(forbids)))
}

/// Places nominated pods, then those for which an earlier plan chose a node. Returns all others.
fn keep_promises(state: &mut State) -> Vec<usize> {
    let snapshot = state.snapshot;
    let is_adrift = |host: Option<usize>| host.is_none_or(|host| !state.nodes[host].open);
    let mut waiting: Vec<_> = snapshot.pods.iter().map(|movable| is_adrift(movable.host)).collect();
    for (pod, movable) in snapshot.pods.iter().enumerate().filter(|(_, movable)| movable.host.is_none()) {
        let nominee = movable.pod.nominated_node_name.as_deref().and_then(|name| snapshot.host_by_name.get(name));
        let Some(&host) = nominee else { continue };
        let id = snapshot.bare(movable.class);
        let class = &snapshot.classes[id];
        // Preemption may still be making room, so the node's other pods are no reason to give up on it.
        let may_fit =
            snapshot.suits(class, host) && fits(&class.requests, state.room(host)) && state.has_devices(host, class);
        // Of a pod that was never refused, it is kube-scheduler that says where it is binding it.
        let is_binding = !movable.pod.unschedulable;
        if state.nodes[host].open && (may_fit || is_binding) {
            state.assign(host, pod, id);
            waiting[pod] = false;
        }
    }
    let claims = snapshot.hosts.iter().enumerate().filter_map(|(host, it)| Some((host, it.machine.claim?)));
    let host_named = hosts_by_name(snapshot);
    let booting = claims.clone().filter(|(host, _)| snapshot.hosts[*host].is_new);
    let bought = booting.flat_map(|(host, claim)| claim.planned_pods().map(move |pod| (pod, host)));
    let moved = claims.filter(|(_, claim)| claim.is_leaving()).flat_map(|(_, claim)| claim.planned_moves());
    let moved = moved.filter_map(|(pod, to)| Some((pod, host_named(to)?)));
    // Moves first: a pod may be leaving the node on which it landed instead of the one that was bought for it.
    for (key, host) in moved.chain(bought) {
        let Ok(pod) = snapshot.pods.binary_search_by(|movable| (*movable.pod.key).cmp(key)) else { continue };
        waiting[pod] = waiting[pod] && !assign_as_planned(state, host, pod);
    }
    (0..waiting.len()).filter(|pod| waiting[*pod]).collect()
}

fn placements(state: &State) -> Vec<Placement> {
    let snapshot = state.snapshot;
    let placement = |(host, node): (&Host, &Node)| {
        let mut pods: Vec<_> =
            node.assignments.iter().filter(|assignment| !assignment.bound).map(|assignment| assignment.pod).collect();
        pods.sort_unstable();
        (!pods.is_empty()).then(|| Placement {
            node: host.machine.node.map(|node| node.name.clone()),
            claim: host.machine.claim.map(|claim| claim.name.clone()),
            pods: pods.into_iter().map(|pod| snapshot.pods[pod].pod.reference()).collect(),
            slots: Vec::new(),
        })
    };
    snapshot.hosts.iter().zip(&state.nodes).filter_map(placement).collect()
}
