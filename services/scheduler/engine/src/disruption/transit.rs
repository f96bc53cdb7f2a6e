//! Whether pods can get to their places. They are evicted one by one, while their fellows still run and count.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tenon_model::spread_ceiling;

use crate::bits::Bits;
use crate::snapshot::groups::{Domain, Role, Rule};
use crate::snapshot::{Class, Snapshot};
use crate::state::{Place, State};

/// A pod of a class, without its preferences, that goes from a host to a node.
#[derive(Debug, Clone, Copy)]
pub(super) struct Journey<'s> {
    pub class: &'s Class,
    pub from: usize,
    pub to: usize,
}

/// What one move does to a group.
#[derive(Debug, Default)]
pub(super) struct Flow {
    /// By domain: the members that it gains.
    gains: FxHashMap<usize, i32>,
    /// The domains in which the group's rule must let a pod land.
    landings: Bits,
    /// The domains that such pods leave for another, and those that they enter from another.
    left: Bits,
    entered: Bits,
}

pub(super) type Flows = BTreeMap<usize, Flow>;

pub(super) struct Transit<'s> {
    /// The cluster without any move of this plan.
    before: State<'s>,
    /// By topology: the domains that have a node. One that is being drained still counts.
    pub inhabited: Vec<Bits>,
    /// By group: where the moves so far land pods.
    landings: Vec<Bits>,
}

impl<'s> Transit<'s> {
    pub fn new(state: &State<'s>) -> Self {
        let topologies = state.snapshot.topologies.iter();
        let inhabited =
            topologies.map(|it| it.of_host.iter().copied().filter_map(index).chain(it.impending.iter()).collect());
        let landings = vec![Bits::default(); state.snapshot.groups.len()];
        Self { before: state.clone(), inhabited: inhabited.collect(), landings }
    }

    /// Checks a move that `after` has made on top of the earlier ones: both with them and without.
    pub fn check(&self, after: &State, journeys: &[Journey]) -> Option<Flows> {
        let mut flows = Flows::new();
        for journey in journeys {
            let class = journey.class;
            if !class.local.iter().all(|role| self.node_admits(after, role, journey, journeys)) {
                return None;
            }
            for (role, topology) in class.wide.iter().zip(after.snapshot.topologies_of(class)) {
                let domain = |node| index(after.domain(topology, after.place(node)));
                let (from, to, flow) = (domain(journey.from), domain(journey.to), flows.entry(role.group).or_default());
                for (domain, by) in [(from, -1), (to, 1)].into_iter().filter(|_| role.counted) {
                    domain.into_iter().for_each(|domain| *flow.gains.entry(domain).or_default() += by);
                }
                let Some(to) = to else { continue };
                let mut tally = self.before.tallies(role.group)[to];
                tally.change(role, true, -i32::from(from == Some(to)));
                match role.rule {
                    Rule::Apart if tally.repels(role) => return None,
                    Rule::Together if role.obeys && role.counted => {
                        let is_alone = self.before.total(role.group) <= 1;
                        (is_alone || (from == Some(to) && tally.members > 0)).then_some(())?;
                    }
                    Rule::Together if role.obeys => flow.landings.insert(to),
                    Rule::Spread { .. } if role.obeys => {
                        flow.landings.insert(to);
                        if let Some(from) = from.filter(|from| *from != to) {
                            flow.left.insert(from);
                            flow.entered.insert(to);
                        }
                    }
                    _ => {}
                }
            }
        }
        flows.iter().all(|(group, flow)| self.holds(after, *group, flow)).then_some(flows)
    }

    pub fn commit(&mut self, flows: &Flows) {
        flows.iter().for_each(|(group, flow)| self.landings[*group].unite(&flow.landings));
    }

    /// What placing has not already made sure of.
    fn node_admits(&self, after: &State, role: &Role, journey: &Journey, all: &[Journey]) -> bool {
        let node = journey.to;
        // Such a group is evicted at once, and its first successor may then go anywhere.
        let moves_whole = || {
            let alongside = all.iter().filter(|it| (it.from, it.to) == (journey.from, node));
            alongside.filter(|it| it.class.local.contains(role)).count() as u32 >= self.before.total(role.group)
        };
        let is_host = node < after.snapshot.hosts.len();
        let has_company = || is_host && self.before.nodes[node].load.tally(role.group).members > 0;
        match role.rule {
            // The node that it leaves is empty before it is gone, so the minimum is zero.
            Rule::Spread { max_skew, .. } if role.obeys => after.nodes[node].load.tally(role.group).members <= max_skew,
            Rule::Together if role.obeys && role.counted => has_company() || moves_whole(),
            Rule::Together if role.obeys => has_company() || !is_host,
            _ => true,
        }
    }

    fn holds(&self, after: &State, group: usize, flow: &Flow) -> bool {
        let gain = |domain: usize| flow.gains.get(&domain).copied().unwrap_or(0);
        let alone = |domain: usize| self.before.tallies(group)[domain].members.saturating_add_signed(gain(domain));
        let together = |domain: usize| after.tallies(group)[domain].members;
        let mut all = self.landings[group].clone();
        all.unite(&flow.landings);
        // Pods that trade domains would each wait for the other to go first.
        !flow.left.iter().any(|domain| flow.entered.has(domain))
            && self.admits(after, group, &flow.landings, alone)
            && self.admits(after, group, &all, together)
    }

    fn admits(&self, after: &State, group: usize, landings: &Bits, members: impl Fn(usize) -> u32) -> bool {
        let own = &after.snapshot.groups[group];
        let (Rule::Spread { max_skew, min_domains }, Some(topology)) = (own.rule, own.topology) else {
            return landings.iter().all(|domain| members(domain) > 0);
        };
        let mut domains = self.inhabited[topology].clone();
        domains.unite(landings);
        let existing = domains.iter().count();
        domains.unite(&after.populated(topology));
        let least = domains.iter().map(&members).min().unwrap_or(0);
        landings.iter().all(|domain| members(domain) <= spread_ceiling(max_skew, min_domains, existing, least))
    }
}

pub(super) fn index(domain: Domain) -> Option<usize> {
    if let Domain::In(index) = domain { Some(index as usize) } else { None }
}

/// Whether two places lie in the same domains, as far as a class can tell.
pub(super) fn is_near(state: &State, class: &Class, a: Place, b: Place) -> bool {
    state.snapshot.topologies_of(class).all(|topology| state.domain(topology, a) == state.domain(topology, b))
}

/// Whether affinity, or anti-affinity beyond one node, has a say in where a class goes.
pub(super) fn is_entangled(snapshot: &Snapshot, class: usize) -> bool {
    let class = &snapshot.classes[class];
    seeks_company(&class.local) || seeks_company(&class.wide) || class.wide.iter().any(|it| it.rule == Rule::Apart)
}

pub(super) fn seeks_company(roles: &[Role]) -> bool {
    roles.iter().any(|role| role.rule == Rule::Together && role.obeys)
}
