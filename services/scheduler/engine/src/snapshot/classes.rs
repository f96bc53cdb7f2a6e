//! Pods that the rules cannot tell apart are one class.

use smallvec::SmallVec;
use tenon_devices::DemandId;
use tenon_model::{Brake, Effect, Operator, PodShape, PodTerm, Requirement, Spread, keys};

use super::Basis;
use super::amounts::Amounts;
use super::devices::DeviceNeeds;
use super::fit::{FitSpec, OrdinaryTypes};
use super::groups::{Group, Members, Membership, Role, Rule};
use super::limits::{MOST_ORDERED_TERMS, bounded, lightest_first};
use super::market::Market;
use super::reach::{Reach, Refused};
use super::volumes::VolumeNeeds;
use crate::interner::Interner;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Class {
    pub requests: Amounts,
    /// What its claims ask of a node's devices.
    pub demand: Option<DemandId>,
    pub priority: i32,
    pub fit: usize,
    /// Its roles in groups that count by node.
    pub local: SmallVec<[Role; 2]>,
    /// Its roles in groups that count by a wider domain.
    pub wide: SmallVec<[Role; 2]>,
    pub waives_min_values: bool,
    /// The same pods with one preference fewer.
    pub relaxed: Option<usize>,
}

/// What pods have in common before their groups are known.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Likeness<'a> {
    /// An index into the distinct shapes.
    pub shape: usize,
    pub volumes: VolumeNeeds<'a>,
    pub devices: Option<Box<DeviceNeeds<'a>>>,
    pub movable: bool,
    pub terminating: bool,
    pub refused: Option<Refused<'a>>,
    pub brake: Option<&'a Brake>,
}

/// One step of relaxation.
#[derive(Clone, Default)]
struct Level {
    reach: usize,
    /// Each group that it obeys, and whether it insists.
    obeyed: SmallVec<[(usize, bool); 2]>,
    waives_min_values: bool,
}

#[derive(Default)]
pub(super) struct Classes<'a> {
    pub classes: Interner<Class>,
    pub fits: Interner<FitSpec>,
    pub reaches: Interner<Reach<'a>>,
    pub groups: Interner<Group<'a>>,
    /// A key, and the reach of the nodes that count.
    pub topologies: Interner<(&'a str, usize)>,
    pub of_likeness: Vec<usize>,
    pub of_daemon: Vec<usize>,
    /// By group: whether a DaemonSet's pods are members.
    pub has_daemons: Vec<bool>,
}

impl<'a> Classes<'a> {
    pub fn new(basis: &Basis<'a>, market: &Market, shapes: &[&'a PodShape], likenesses: &[Likeness<'a>]) -> Self {
        let mut all = Self::default();
        let cluster = basis.input.cluster;
        let taints =
            cluster.pools.values().map(|it| &it.spec.taints).chain(cluster.nodes.values().map(|it| &it.taints));
        let soft_taints = taints.flatten().any(|it| it.effect == Effect::PreferNoSchedule && !it.is_for_steering());
        let mut rules = cluster.pools.values().flat_map(|pool| &pool.spec.requirements);
        let may_waive = basis.input.options.best_effort_min_values && rules.any(|rule| rule.min_values.is_some());

        let mut ladders = Vec::with_capacity(likenesses.len());
        for likeness in likenesses {
            let shape = shapes[likeness.shape];
            let mut levels = vec![all.hard_rules(basis, shape, &likeness.volumes, likeness.movable)];
            if let Some(devices) = &likeness.devices {
                all.add_claims(&mut levels[0], devices);
            }
            if likeness.movable {
                if likeness.refused.is_some() || likeness.brake.is_some() {
                    let held_back = (likeness.refused, likeness.brake);
                    levels[0].reach = all.narrowed(levels[0].reach, |it| (it.refused, it.brake) = held_back);
                }
                all.add_preferences(&mut levels, shape, soft_taints, basis.input.options.ignore_preferences);
                if let Some(terms) = likeness.refused.map(|it| &it.rejection.elsewhere).filter(|it| !it.is_empty()) {
                    let top = levels[levels.len() - 1].clone();
                    let reach = all.narrowed(top.reach, |reach| reach.clauses.push(terms.clone()));
                    levels.push(Level { reach, ..top });
                }
                if may_waive {
                    levels.insert(0, Level { waives_min_values: true, ..levels[0].clone() });
                }
            }
            ladders.push(levels);
        }
        let none = VolumeNeeds::default();
        let daemons: Vec<_> = basis.daemons.iter().map(|it| all.hard_rules(basis, it.shape, &none, false)).collect();

        let groups = std::mem::take(&mut all.groups);
        let membership = Membership::new(cluster, &groups);
        let mut daemon_roles = vec![Vec::new(); groups.len()];
        for (index, (daemon, level)) in basis.daemons.iter().zip(&daemons).enumerate() {
            let roles = roles(&groups, &membership.of(daemon.shape, false, std::iter::empty()), level);
            roles.iter().for_each(|role| daemon_roles[role.group].push((index, *role)));
            // A DaemonSet's pod that does not exist yet counts towards no spread and in no wider domain.
            let roles = roles.into_iter().filter(|it| groups[it.group].topology.is_none());
            let local = roles.filter(|role| !matches!(role.rule, Rule::Spread { .. })).collect();
            let (requests, fit, wide) = (daemon.requests.clone(), all.fits.intern(FitSpec::default()), SmallVec::new());
            let class = Class {
                requests,
                demand: daemon.demand,
                priority: 0,
                fit,
                local,
                wide,
                waives_min_values: false,
                relaxed: None,
            };
            all.of_daemon.push(all.classes.intern(class));
        }
        let mut ordinary = OrdinaryTypes::new(market);
        for (likeness, levels) in likenesses.iter().zip(&ladders) {
            let shape = shapes[likeness.shape];
            let claims = likeness.volumes.shared.iter().map(|it| it.key).chain(likeness.volumes.tied.iter().copied());
            let mut counted = membership.of(shape, likeness.terminating, claims);
            counted.extend(
                likeness.devices.iter().flat_map(|it| &it.shared).filter_map(|claim| membership.of_claim(claim)),
            );
            // Pods that must share its node can do so only once it has gone.
            counted.retain(|it| {
                !(likeness.terminating && groups[*it].rule == Rule::Together && groups[*it].topology.is_none())
            });
            let mut requests = basis.dimensions.requests(&shape.requests);
            likeness
                .volumes
                .drivers
                .iter()
                .filter_map(|it| basis.dimensions.of_driver(it))
                .for_each(|it| requests[it] += 1);
            let demand = likeness.devices.as_ref().and_then(|it| it.demand);
            if let Some((devices, demand)) = basis.devices.as_ref().zip(demand) {
                devices.add_least(&basis.dimensions, demand, &mut requests);
            }
            let mut relaxed = None;
            for level in levels {
                let roles = roles(&groups, &counted, level);
                let mut spec = FitSpec { demand, ..fit_spec(level, &roles, &daemon_roles) };
                let (local, wide): (SmallVec<[Role; 2]>, SmallVec<[Role; 2]>) =
                    roles.into_iter().partition(|role| groups[role.group].topology.is_none());
                // It may have to share a node with a pod that needs such a type.
                let is_tied = local.iter().any(|role| role.rule == Rule::Together);
                if likeness.movable && !is_tied {
                    spec.avoids = ordinary.avoided(&spec, &all.reaches[spec.reach], &requests, !wide.is_empty());
                }
                let fit = all.fits.intern(spec);
                let (requests, priority, waives_min_values) =
                    (requests.clone(), shape.priority, level.waives_min_values);
                relaxed = Some(all.classes.intern(Class {
                    requests,
                    demand,
                    priority,
                    fit,
                    local,
                    wide,
                    waives_min_values,
                    relaxed,
                }));
            }
            all.of_likeness.extend(relaxed);
        }
        all.has_daemons = daemon_roles.iter().map(|roles| roles.iter().any(|(_, role)| role.counted)).collect();
        all.groups = groups;
        all
    }

    /// A pod that stays where it is matters only by what it keeps away and what it has attached.
    fn hard_rules(&mut self, basis: &Basis, shape: &'a PodShape, volumes: &VolumeNeeds<'a>, movable: bool) -> Level {
        let mut obeyed = SmallVec::<[usize; 4]>::new();
        for term in bounded(&shape.anti_affinity) {
            obeyed.push(self.group(Rule::Apart, Members::Matching(std::slice::from_ref(term)), &term.topology_key));
        }
        for claim in &volumes.shared {
            if let Some(dimension) = basis.dimensions.of_driver(claim.driver) {
                self.group(Rule::Attach { dimension }, Members::Mounting(claim.key), keys::HOSTNAME);
            }
        }
        let mut reach = Reach::default();
        if movable {
            reach = Reach::of(shape);
            reach.clauses.extend(volumes.clauses());
            reach.new_nodes_only = volumes.needs_new_node;
            for port in &shape.host_ports {
                obeyed.push(self.group(Rule::Apart, Members::Clashing(port), keys::HOSTNAME));
            }
            let affinity = bounded(&shape.affinity);
            for term in affinity {
                obeyed.push(self.group(Rule::Together, Members::Matching(affinity), &term.topology_key));
            }
            for claim in &volumes.tied {
                obeyed.push(self.group(Rule::Together, Members::Mounting(claim), keys::HOSTNAME));
            }
            for claim in volumes.shared.iter().filter(|claim| claim.unbound) {
                obeyed.push(self.group(Rule::Together, Members::Mounting(claim.key), keys::ZONE));
            }
            let spreads = bounded(&shape.spread).iter().filter(|spread| spread.required);
            obeyed.extend(spreads.map(|it| self.spread(shape, it)));
        }
        let obeyed = obeyed.into_iter().map(|group| (group, true)).collect();
        Level { reach: self.reaches.intern(reach), obeyed, waives_min_values: false }
    }

    fn add_claims(&mut self, level: &mut Level, devices: &DeviceNeeds<'a>) {
        level.reach = self.narrowed(level.reach, |it| it.clauses.extend(devices.topology.iter().map(|it| it.to_vec())));
        for claim in &devices.shared {
            level.obeyed.push((self.group(Rule::Together, Members::Claiming(claim), keys::HOSTNAME), true));
        }
    }

    /// Adds a level for each preference, the last to be given up first.
    fn add_preferences(&mut self, levels: &mut Vec<Level>, shape: &'a PodShape, soft_taints: bool, ignored: bool) {
        let mut level = levels[0].clone();
        if soft_taints {
            level.reach = self.narrowed(level.reach, |reach| reach.avoids_soft_taints = true);
            levels.push(level.clone());
        }
        if !ignored {
            for spread in bounded(&shape.spread).iter().rev().filter(|spread| !spread.required) {
                level.obeyed.push((self.spread(shape, spread), false));
                levels.push(level.clone());
            }
            // Only the heaviest remaining node preference applies at a time.
            let plain = level.reach;
            for term in lightest_first(&shape.preferred_node_affinity) {
                level.reach = self.narrowed(plain, |reach| reach.clauses.push(vec![term.clone()]));
                levels.push(level.clone());
            }
            let pod_terms =
                [(Rule::Apart, &shape.preferred_anti_affinity), (Rule::Together, &shape.preferred_affinity)];
            for (rule, terms) in pod_terms {
                for term in lightest_first::<PodTerm>(terms) {
                    let members = Members::Matching(std::slice::from_ref(term));
                    level.obeyed.push((self.group(rule, members, &term.topology_key), false));
                    levels.push(level.clone());
                }
            }
        }
        if shape.node_affinity.len() > 1 {
            for term in shape.node_affinity.iter().take(MOST_ORDERED_TERMS).rev() {
                let reach = self.narrowed(level.reach, |reach| reach.clauses.push(vec![term.clone()]));
                levels.push(Level { reach, ..level.clone() });
            }
        }
    }

    fn narrowed(&mut self, reach: usize, change: impl FnOnce(&mut Reach<'a>)) -> usize {
        let mut reach = self.reaches[reach].clone();
        change(&mut reach);
        self.reaches.intern(reach)
    }

    fn group(&mut self, rule: Rule, members: Members<'a>, key: &'a str) -> usize {
        let topology =
            (key != keys::HOSTNAME).then(|| self.topologies.intern((key, self.reaches.intern(Reach::default()))));
        self.groups.intern(Group { rule, members, topology, eligible: None })
    }

    fn spread(&mut self, shape: &'a PodShape, spread: &'a Spread) -> usize {
        let mut reach = if spread.honor_node_affinity { Reach::of(shape) } else { Reach::default() };
        reach.tolerations = spread.honor_node_taints.then_some(&shape.tolerations);
        // A node counts only if it has the keys of all the pod's constraints.
        let others =
            bounded(&shape.spread).iter().filter(|other| other.required == spread.required).map(|it| &it.topology_key);
        let others = others.filter(|key| **key != spread.topology_key && *key != keys::HOSTNAME);
        reach.require(others.map(|key| Requirement::new::<&str>(key, Operator::Exists, [])));
        let reach = self.reaches.intern(reach);
        let by_node = spread.topology_key == keys::HOSTNAME;
        self.groups.intern(Group {
            rule: Rule::Spread { max_skew: spread.max_skew.max(1), min_domains: spread.min_domains.unwrap_or(1) },
            members: Members::Live(&shape.namespace, &spread.selector),
            topology: (!by_node).then(|| self.topologies.intern((&spread.topology_key, reach))),
            eligible: by_node.then_some(reach),
        })
    }
}

fn roles(groups: &[Group], counted: &[usize], level: &Level) -> Vec<Role> {
    let mut ids: Vec<_> = counted.iter().copied().chain(level.obeyed.iter().map(|(group, _)| *group)).collect();
    ids.sort_unstable();
    ids.dedup();
    let role = |group: usize| Role {
        group,
        rule: groups[group].rule,
        counted: counted.contains(&group),
        obeys: level.obeyed.iter().any(|(own, _)| *own == group),
        insists: level.obeyed.contains(&(group, true)),
    };
    ids.into_iter().map(role).collect()
}

fn fit_spec(level: &Level, roles: &[Role], daemon_roles: &[Vec<(usize, Role)>]) -> FitSpec {
    let mut spec = FitSpec { reach: level.reach, waives_min_values: level.waives_min_values, ..FitSpec::default() };
    for role in roles {
        let daemons = daemon_roles[role.group].iter();
        match role.rule {
            Rule::Apart => {
                let clashing = daemons.filter(|(_, it)| (role.obeys && it.counted) || (role.counted && it.insists));
                spec.shunned.extend(clashing.map(|(daemon, _)| daemon));
            }
            Rule::Together if role.obeys => {
                let members: Vec<_> = daemons.filter(|(_, it)| it.counted).map(|(daemon, _)| *daemon).collect();
                spec.sought.extend((!members.is_empty()).then_some(members));
            }
            _ => {}
        }
    }
    spec
}
