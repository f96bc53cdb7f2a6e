//! ProvisioningRequests. Their slots are [placeholders](crate::headroom) that get a place all together, or none does.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use tenon_model::{
    Cause, Cluster, Finding, Headroom, Kind, Launch, ProvisioningClass, ProvisioningRequest, cause, keys,
};

use crate::snapshot::groups::Rule;
use crate::state::{Place, State};
use crate::{assign, explain};

/// Places the `slots` that have no place yet, the oldest request first. Says of each request whether it has its room.
pub(crate) fn assign(state: &mut State, slots: Vec<usize>, effort: fn(usize) -> u64) -> Vec<Finding> {
    let (snapshot, cluster) = (state.snapshot, state.snapshot.input.cluster);
    let request_of = |pod: usize| Headroom::request_of(&snapshot.pods[pod].pod.key);
    let mut lacking = BTreeMap::<_, Vec<_>>::new();
    slots.into_iter().for_each(|slot| lacking.entry(request_of(slot)).or_default().push(slot));
    let rooms = cluster.requests.values().filter_map(|it| Some((it, cluster.headroom_of(&it.key).next()?.generation)));
    let mut rooms: Vec<_> = rooms.collect();
    rooms.sort_by_key(|(request, _)| (!request.is_provisioned(), request.created));
    let mut findings = Vec::new();
    for (request, generation) in rooms {
        let slots = lacking.remove(&Some(&*request.key)).unwrap_or_default();
        let fault = all_or_none(state, request, &slots, effort(slots.len())).err();
        findings.push(Finding { kind: Kind::ProvisioningRequest, key: request.key.clone(), generation, fault });
    }
    let is_coming = |node: &usize| snapshot.hosts.get(*node).is_none_or(|host| host.machine.booting().is_some());
    let mut coming = BTreeMap::<_, FxHashSet<_>>::new();
    for node in (0..state.nodes.len()).take_while(|_| !findings.is_empty()).filter(is_coming) {
        state.nodes[node]
            .assignments
            .iter()
            .for_each(|it| _ = coming.entry(request_of(it.pod)).or_default().insert(node));
    }
    for finding in findings.iter_mut().filter(|finding| finding.fault.is_none()) {
        finding.fault = coming
            .get(&Some(&*finding.key))
            .map(|nodes| cause!(RequiresNewCapacity, "{count} of its nodes are on their way", count = nodes.len()));
    }
    findings
}

fn all_or_none(state: &mut State, request: &ProvisioningRequest, slots: &[usize], effort: u64) -> Result<(), Cause> {
    let (snapshot, mark, pods) = (state.snapshot, state.mark(), request.pods());
    let lack = |count: usize, error: &str| {
        cause!(CapacityIsNotFound, "There is no room for {count} of its {pods} pods: {error}", count, pods, error)
    };
    let mut obstacles = slots.iter().filter_map(|slot| snapshot.pods[*slot].obstacle.as_ref());
    if let Some(first) = obstacles.next() {
        return Err(lack(1 + obstacles.count(), &first.message));
    }
    let (gathering, mut nearest) = (gathering(state, slots), None::<(usize, Cause)>);
    for place in [None].into_iter().chain(domains(state, &gathering).into_iter().map(Some)) {
        let pledge = |state: &mut State, by| {
            place.iter().for_each(|at| gathering.iter().for_each(|it| state.pledge(*it, *at, by)))
        };
        pledge(state, 1);
        let left = if slots.is_empty() { Vec::new() } else { assign::assign(state, slots, effort) };
        let on_new: usize = state.bought(mark.nodes).map(|(node, _)| state.nodes[node].assignments.len()).sum();
        let may_buy = request.class == Some(ProvisioningClass::AtomicScaleUp);
        let count = left.len() + if may_buy { 0 } else { on_new };
        if count == 0 {
            pledge(state, -1);
            return Ok(());
        }
        if nearest.as_ref().is_none_or(|(fewest, _)| count < *fewest) {
            let why = explain::explain(state, left).into_iter().next().filter(|_| may_buy).map(|it| it.reason);
            nearest = Some((count, lack(count, why.as_deref().unwrap_or("its class buys no nodes"))));
        }
        state.undo(mark);
    }
    Err(nearest.unwrap_or_default().1)
}

/// The classes of slots that must share a domain, such as a zone, and are free to choose it.
fn gathering(state: &State, slots: &[usize]) -> Vec<usize> {
    let snapshot = state.snapshot;
    let mut classes: Vec<_> = slots.iter().map(|slot| snapshot.bare(snapshot.pods[*slot].class)).collect();
    classes.sort_unstable();
    classes.dedup();
    classes.retain(|class| {
        let mut roles = snapshot.classes[*class].wide.iter();
        roles.any(|it| it.rule == Rule::Together && it.obeys && it.counted && state.total(it.group) == 0)
    });
    classes
}

/// A place in each domain where they could gather.
fn domains(state: &State, gathering: &[usize]) -> Vec<Place> {
    let (snapshot, mut seen) = (state.snapshot, FxHashSet::default());
    let Some(class) = gathering.first().map(|class| &snapshot.classes[*class]) else { return Vec::new() };
    let roles = class.wide.iter().zip(snapshot.topologies_of(class)).filter(|(role, _)| role.rule == Rule::Together);
    let topologies: Vec<_> = roles.map(|(_, topology)| topology).collect();
    let hosts = (0..snapshot.hosts.len()).filter(|host| state.has_room(*host, class)).map(Place::Host);
    let places = hosts.chain(snapshot.kinds(class.fit).sites().iter().map(|site| Place::Site(*site)));
    places.filter(|place| seen.insert(Vec::from_iter(topologies.iter().map(|it| state.domain(*it, *place))))).collect()
}

/// Marks the launches that are only for requests which lack their room, so that they can be given back.
pub(crate) fn mark_launches(cluster: &Cluster, launches: &mut [Launch]) {
    for launch in launches.iter_mut().filter(|launch| launch.pods.is_empty()) {
        let requests = launch.slots.iter().map(|slot| cluster.requests.get(Headroom::request_of(slot)?));
        let requests: Option<Vec<_>> = requests.map(|it| it.filter(|it| !it.is_provisioned())).collect();
        if let Some(oldest) = requests.into_iter().flatten().min_by_key(|request| request.created) {
            launch.annotations.insert(keys::PROVISIONING_REQUEST.into(), oldest.key.to_string());
        }
    }
}
