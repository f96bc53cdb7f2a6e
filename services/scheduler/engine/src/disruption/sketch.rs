//! Places for the pods of some nodes, before any check of whether that makes a good move.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::transit::{is_near, seeks_company};
use super::worth::share;
use crate::snapshot::market::Purchase;
use crate::state::{Mark, Place, Rigor, State};
use crate::{assign, on_demand};

#[derive(Debug, Clone, Default)]
pub(super) struct Sketch {
    pub hosts: Vec<usize>,
    pub purchases: Vec<Purchase>,
    pub trips: Vec<Trip>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Trip {
    pub pod: usize,
    /// As far as it had to be relaxed.
    pub class: usize,
    pub from: usize,
    pub to: Destination,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Destination {
    Host(usize),
    /// An index into the purchases.
    New(usize),
}

/// Hosts that have been vacated on a state, until [`Trial::end`] puts it back.
pub(super) struct Trial<'t, 's> {
    pub state: &'t mut State<'s>,
    /// The pods that have no place yet.
    pub left: Vec<usize>,
    /// By pod: its class, with the preferences that it is to keep.
    classes: &'t [usize],
    hosts: &'t [usize],
    mark: Mark,
    /// Each pod that has been given a host.
    housed: Vec<(usize, usize)>,
}

impl<'t, 's> Trial<'t, 's> {
    pub fn begin(state: &'t mut State<'s>, classes: &'t [usize], hosts: &'t [usize]) -> Self {
        let mark = state.mark();
        let left = hosts.iter().flat_map(|host| state.vacate(*host)).collect();
        Self { state, left, classes, hosts, mark, housed: Vec::new() }
    }

    /// Keeps the pods that have an affinity to their fellows in the domains where those still run.
    pub fn keep_company_at_home(&mut self) {
        let snapshot = self.state.snapshot;
        for pod in self.left.iter().filter(|pod| seeks_company(&snapshot.classes[self.classes[**pod]].wide)) {
            let home = snapshot.pods[*pod].host.map(Place::Host);
            home.into_iter().for_each(|home| self.state.pledge(self.classes[*pod], home, 1));
        }
    }

    /// Places one pod for each host and class, without any check.
    pub fn assign(&mut self, incoming: &[(usize, usize)]) {
        let mut by_class = BTreeMap::<_, Vec<_>>::new();
        self.left.iter().for_each(|pod| by_class.entry(self.classes[*pod]).or_default().push(*pod));
        for (host, class) in incoming {
            by_class.get_mut(class).and_then(Vec::pop).into_iter().for_each(|pod| self.count_on(pod, *host));
        }
        self.left = by_class.into_values().flatten().collect();
    }

    /// Puts each pod, the largest first, on the fullest of `destinations` that takes it, in its own domains if it can.
    pub fn fill(&mut self, destinations: &[usize]) {
        let snapshot = self.state.snapshot;
        let mut pods = std::mem::take(&mut self.left);
        pods.sort_by_key(|pod| Reverse((&snapshot.classes[self.classes[*pod]].requests, self.classes[*pod])));
        let mut refused = None;
        for pod in pods {
            let (state, id) = (&*self.state, self.classes[pod]);
            let (class, home) = (&snapshot.classes[id], snapshot.pods[pod].host.map(Place::Host));
            let rank = |host: usize| {
                let near = home.is_some_and(|home| is_near(state, class, home, Place::Host(host)));
                f64::from(near) + share(&state.nodes[host].load.used, state.room(host))
            };
            let mut open = if refused == Some(id) { &[] } else { destinations }.iter().copied();
            let open = open.by_ref().filter(|host| state.has_room(*host, class) && admits(state, *host, id));
            match open.map(|host| (host, rank(host))).max_by(|a, b| a.1.total_cmp(&b.1)) {
                Some((host, _)) => self.count_on(pod, host),
                None => {
                    refused = Some(id);
                    self.left.push(pod);
                }
            }
        }
    }

    /// Buys nodes for the pods that are left.
    pub fn buy(&mut self, effort: u64) {
        if !self.left.is_empty() {
            self.state.first_usable = self.mark.nodes;
            self.left = assign::assign(self.state, &self.left, effort);
            self.state.first_usable = 0;
            on_demand::meet_floors(self.state, self.mark.nodes);
        }
    }

    /// Fails with the pods that have no place.
    pub fn end(self) -> Result<Sketch, Vec<usize>> {
        let sketch = self.left.is_empty().then(|| self.sketch());
        self.state.undo(self.mark);
        sketch.ok_or(self.left)
    }

    fn count_on(&mut self, pod: usize, host: usize) {
        self.state.assign(host, pod, self.classes[pod]);
        self.housed.push((pod, host));
    }

    /// Pods of one class can trade places. They do so to stay in their own domains, and to leave the new nodes to the
    /// last few hosts, so that the others need not wait for them.
    fn sketch(&self) -> Sketch {
        let (state, snapshot) = (&*self.state, self.state.snapshot);
        let mut sketch = Sketch { hosts: self.hosts.to_vec(), ..Sketch::default() };
        let mut by_class = BTreeMap::<usize, (Vec<usize>, Vec<(usize, Destination, Place)>)>::new();
        let mut note = |pod: usize, class, berth, node| {
            let (pods, assignments) = by_class.entry(self.classes[pod]).or_default();
            pods.push(pod);
            assignments.push((class, berth, state.place(node)));
        };
        self.housed.iter().for_each(|(pod, host)| note(*pod, self.classes[*pod], Destination::Host(*host), *host));
        for (index, (node, purchase)) in state.bought(self.mark.nodes).enumerate() {
            sketch.purchases.push(purchase.clone());
            state.nodes[node]
                .assignments
                .iter()
                .for_each(|assignment| note(assignment.pod, assignment.class, Destination::New(index), node));
        }
        let turns: FxHashMap<_, _> = self.hosts.iter().enumerate().map(|(turn, host)| (*host, turn)).collect();
        for (own, (pods, mut assignments)) in by_class {
            let mut pods: Vec<_> = pods.into_iter().filter_map(|pod| Some((snapshot.pods[pod].host?, pod))).collect();
            pods.sort_unstable_by_key(|(host, pod)| (turns[host], *pod));
            assignments.reverse();
            for anywhere in [false, true] {
                pods.retain(|&(from, pod)| {
                    let is_home = |place| is_near(state, &snapshot.classes[own], Place::Host(from), place);
                    let found = assignments.iter().rposition(|(.., place)| anywhere || is_home(*place));
                    let trip =
                        found.map(|at| assignments.remove(at)).map(|(class, to, _)| Trip { pod, class, from, to });
                    sketch.trips.extend(trip);
                    trip.is_none()
                });
            }
        }
        sketch
    }
}

/// Whether the pods on and around a host let one of a class join them.
fn admits(state: &State, host: usize, class: usize) -> bool {
    let (class, place) = (&state.snapshot.classes[class], Place::Host(host));
    state.local_allows(&state.nodes[host].load, place, class, Rigor::AnyOrder)
        && state.wide_objection(place, class, Rigor::KnownDomains).is_none()
}

/// By pod: its class with those of its preferences that hold where it runs.
pub(super) fn preferences_held(state: &mut State) -> Vec<usize> {
    let snapshot = state.snapshot;
    let mut classes: Vec<_> = snapshot.pods.iter().map(|pod| snapshot.bare(pod.class)).collect();
    for host in 0..snapshot.hosts.len() {
        if state.nodes[host]
            .assignments
            .iter()
            .all(|assignment| classes[assignment.pod] == snapshot.pods[assignment.pod].class)
        {
            continue;
        }
        let mark = state.mark();
        let mut pods = state.vacate(host);
        pods.sort_by_key(|pod| classes[*pod] != snapshot.pods[*pod].class);
        for pod in pods {
            let holds = |class: &usize| snapshot.suits(&snapshot.classes[*class], host) && admits(state, host, *class);
            classes[pod] = snapshot.levels(snapshot.pods[pod].class).find(holds).unwrap_or(classes[pod]);
            state.assign(host, pod, classes[pod]);
        }
        state.undo(mark);
    }
    classes
}

impl Sketch {
    pub fn price(&self) -> f64 {
        self.purchases.iter().map(|purchase| purchase.price).sum()
    }

    /// The parts that do not depend on each other. Hosts belong together if their pods share a new node, or a group in
    /// which some pod changes its domain.
    pub fn split(self, state: &State) -> Vec<Sketch> {
        let snapshot = state.snapshot;
        let class = |trip: &Trip| &snapshot.classes[snapshot.bare(trip.class)];
        let place = |berth| match berth {
            Destination::Host(host) => Place::Host(host),
            Destination::New(index) => Place::Site(self.purchases[index].site),
        };
        let crossing = self.trips.iter().filter(|it| !is_near(state, class(it), Place::Host(it.from), place(it.to)));
        let shifted: FxHashSet<_> = crossing.flat_map(|trip| &class(trip).wide).map(|role| role.group).collect();

        let mut parents: FxHashMap<_, _> = self.hosts.iter().map(|host| (*host, *host)).collect();
        let (mut by_purchase, mut by_group) = (FxHashMap::default(), FxHashMap::default());
        for trip in &self.trips {
            let groups = class(trip).wide.iter().map(|role| role.group).filter(|group| shifted.contains(group));
            let mut ties: Vec<_> = groups.map(|group| *by_group.entry(group).or_insert(trip.from)).collect();
            if let Destination::New(index) = trip.to {
                ties.push(*by_purchase.entry(index).or_insert(trip.from));
            }
            for other in ties {
                let (own, other) = (root(&parents, trip.from), root(&parents, other));
                parents.insert(own.max(other), own.min(other));
            }
        }
        let (mut parts, mut renumbered) = (BTreeMap::<_, Sketch>::new(), FxHashMap::default());
        self.hosts.iter().for_each(|host| parts.entry(root(&parents, *host)).or_default().hosts.push(*host));
        for mut trip in self.trips.iter().copied() {
            let part = parts.entry(root(&parents, trip.from)).or_default();
            if let Destination::New(index) = trip.to {
                trip.to = Destination::New(*renumbered.entry(index).or_insert_with(|| {
                    part.purchases.push(self.purchases[index].clone());
                    part.purchases.len() - 1
                }));
            }
            part.trips.push(trip);
        }
        parts.into_values().collect()
    }
}

fn root(parents: &FxHashMap<usize, usize>, mut host: usize) -> usize {
    while parents[&host] != host {
        host = parents[&host];
    }
    host
}
