//! Verifies a provisioning plan against the cluster that it was made for.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use tenon_model::conditions::READY;
use tenon_model::*;

use super::filters::{Machine, Outcome, Turn, fits_among, fits_node, lonely, outcomes};
use crate::Input;
use crate::random::Random;

/// How many combinations of the cloud's picks the rules between nodes are checked on.
const WORLDS: u64 = 4;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Violation {
    /// The pod, pool or reservation concerned.
    pub subject: String,
    pub fault: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.subject, self.fault)
    }
}

/// Everything that is wrong with a plan: a pod that is missed or would not be bound, whichever offering the cloud
/// picks; a launch that its pool, a limit or a reservation forbids; and a pod called unschedulable that has a place.
pub fn check(input: Input, plan: &Plan) -> Vec<Violation> {
    let input = Input { cluster: &regrouped(input, plan), ..input };
    let mut checker = Checker { input, cluster: input.cluster, plan, found: BTreeSet::new() };
    checker.accounts_for_every_pod();
    plan.launches.iter().for_each(|launch| checker.launch(launch));
    checker.limits();

    // Each node comes in all the forms that it may take, the likeliest first.
    let nodes = checker.nodes();
    for form in nodes.iter().flatten() {
        for pod in &form.planned {
            checker.report(&pod.key, fits_node(input.cluster, pod, form).err());
        }
    }
    for number in 0..WORLDS {
        let mut random = Random(number);
        let form = |forms: &Vec<_>| forms.get(if number == 0 { 0 } else { random.below(forms.len()) }).cloned();
        let mut world: Vec<_> = nodes.iter().filter_map(form).collect();
        checker.found.extend(between_nodes(input.cluster, &world));
        if number == 0 {
            checker.leaves_out_no_more_than_it_must(&mut world, &nodes);
        }
    }
    checker.found.into_iter().collect()
}

/// The cluster without the nodes of those pods that a plan starts over, because their group was split.
pub(super) fn regrouped(input: Input, plan: &Plan) -> Cluster {
    let mut cluster = input.cluster.clone();
    let planned = plan.launches.iter().map(|it| &it.pods).chain(plan.placements.iter().map(|it| &it.pods));
    let planned: BTreeSet<_> = planned.flatten().map(|pod| &pod.key).collect();
    for group in input.cluster.split_groups(input.now) {
        if group.bound.iter().chain(&group.pending).all(|pod| planned.contains(&pod.key)) {
            for pod in group.bound {
                cluster.insert(Object::Pod(Pod { node_name: None, unschedulable: true, ..Pod::clone(pod) }.into()));
            }
        }
    }
    cluster
}

fn between_nodes(cluster: &Cluster, world: &[Machine]) -> Vec<Violation> {
    let assignments = world.iter().flat_map(|node| node.planned.iter().map(move |pod| (*pod, node)));
    let faults = assignments
        .filter_map(|(pod, node)| Some((pod, fits_among(cluster, pod, node, world, Turn::AfterSiblings).err()?)));
    let lonely = lonely(cluster, world).into_iter().map(|pod| (pod, "its affinity is not met".to_owned()));
    faults.chain(lonely).map(|(pod, fault)| Violation { subject: pod.key.to_string(), fault }).collect()
}

struct Checker<'a> {
    input: Input<'a>,
    cluster: &'a Cluster,
    plan: &'a Plan,
    found: BTreeSet<Violation>,
}

impl<'a> Checker<'a> {
    fn report(&mut self, subject: &str, fault: Option<impl Into<String>>) {
        self.found.extend(fault.map(|fault| Violation { subject: subject.to_owned(), fault: fault.into() }));
    }

    fn claim_of(&self, node: &Node) -> Option<&'a NodeClaim> {
        let owns = |status: &ClaimStatus| {
            *status.node_name == *node.name || (!node.provider_id.is_empty() && status.provider_id == node.provider_id)
        };
        self.cluster.claims.values().find(|claim| owns(&claim.status)).map(|claim| &**claim)
    }

    fn needs_node(&self, pod: &Pod) -> bool {
        let Some(node) = pod.node_name.as_ref().and_then(|name| self.cluster.nodes.get(name)) else {
            return pod.needs_room();
        };
        let claim = self.claim_of(node);
        let blocks =
            |pdb: &Pdb| pdb.never_allows && pdb.covers(&pod.shape) && (pod.ready || !pdb.always_allows_unhealthy);
        let is_moving = claim.is_some_and(|claim| claim.deleted.is_none());
        let held = pod.is_protected(self.input.now)
            || (claim.is_some_and(NodeClaim::is_retired) && pod.hold(self.input.now).is_some())
            || (!is_moving && pod.is_active() && self.cluster.pdbs.values().any(|it| blocks(it)));
        (node.deleted.is_some() || claim.is_some_and(NodeClaim::is_leaving))
            && pod.is_reschedulable()
            && (!held || claim.is_some_and(|claim| claim.spec.termination_grace_period.is_some()))
    }

    fn accounts_for_every_pod(&mut self) {
        let (plan, mut mentions) = (self.plan, BTreeMap::<&Key, usize>::new());
        let lists = plan.launches.iter().map(|it| &it.pods).chain(plan.placements.iter().map(|it| &it.pods));
        for pod in lists.chain(plan.unschedulable.iter().map(|it| &it.pods)).flatten() {
            *mentions.entry(&pod.key).or_default() += 1;
            self.report(&pod.key, (!self.cluster.pods.contains_key(&pod.key)).then_some("it does not exist"));
        }
        for pod in self.cluster.pods.values() {
            let (times, due) = (mentions.get(&pod.key).copied().unwrap_or(0), usize::from(self.needs_node(pod)));
            self.report(&pod.key, (times != due).then(|| format!("it is in the plan {times} times, not {due}")));
        }
    }

    fn can_launch(&self, pool: &NodePool) -> bool {
        let class = self.cluster.node_classes.get(&pool.spec.node_class.key());
        (pool.deleted, &pool.invalid, pool.replicas) == (None, &None, None)
            && pool.status.conditions.get(READY).is_none_or(|ready| ready.status != Status::False)
            && class.is_none_or(|class| class.deleted.is_none() && class.conditions.is_true(READY))
    }

    fn outcomes(&self, launch: &Launch) -> Vec<Outcome<'a>> {
        let Some(pool) = self.cluster.pools.get(&launch.pool) else { return Vec::new() };
        let spec = ClaimSpec { requirements: launch.requirements.clone(), ..pool.spec.clone() };
        outcomes(self.input, &spec, &given_labels(pool, &launch.labels))
    }

    fn launch(&mut self, launch: &Launch) {
        let Some(pool) = self.cluster.pools.get(&launch.pool).filter(|pool| self.can_launch(pool)) else {
            return self.report(&launch.pool, Some("it cannot launch"));
        };
        let (all, expected) = (self.outcomes(launch), &launch.expected);
        let price = |it: &Outcome| it.offering.price + pool.node_cost().unwrap_or(0.0);
        let cheapest = all.iter().find(|it| it.available).map(price);
        let is_expected = |it: &Outcome| {
            (&it.kind.name, it.offering.zone(), it.offering.capacity_type(), price(it))
                == (&expected.instance_type, &expected.zone, &expected.capacity_type, expected.price)
        };
        let has_too_few = |rule: &Requirement| {
            let kinds = all.iter().map(|it| it.kind);
            let own = kinds.clone().flat_map(|kind| kind.labels.get(&rule.key)).flatten();
            let offered = kinds.flat_map(|kind| &kind.offerings).filter_map(|it| it.labels.get(&rule.key));
            own.chain(offered).collect::<BTreeSet<_>>().len() < rule.min_values.unwrap_or(0) as usize
        };
        let min_values = if launch.min_values_relaxed { &launch.requirements } else { &pool.spec.requirements };
        let may_relax = self.input.options.best_effort_min_values || expected.capacity_type == keys::RESERVED;
        let faults = [
            (launch.pods.is_empty(), "a launch has no pods"),
            (launch.requirements.len() > 100, "a launch has over 100 requirements"),
            (launch.requirements.iter().any(|it| it.key == keys::HOSTNAME), "a launch requires a hostname"),
            (
                cheapest != Some(expected.price) || !all.iter().any(is_expected),
                "a launch does not expect its cheapest offering",
            ),
            (
                all.iter().any(|it| !matches(&pool.spec.requirements, &it.labels)),
                "a launch allows what the pool does not",
            ),
            (all.iter().any(|it| !it.kind.capacity.fits_in(&launch.max_capacity)), "a launch understates its capacity"),
            (
                min_values.iter().any(has_too_few) || (launch.min_values_relaxed && !may_relax),
                "a launch misses minValues",
            ),
        ];
        faults.into_iter().for_each(|(found, fault)| self.report(&pool.name, found.then_some(fault)));
    }

    /// Whether a pool's limits hold with the plan's launches and one more node of `extra` capacity.
    fn within_limits(&self, pool: &NodePool, extra: Option<&Resources>) -> bool {
        let mut usage = self.cluster.usage(&pool.name);
        for capacity in
            self.plan.launches.iter().filter(|it| it.pool == pool.name).map(|it| &it.max_capacity).chain(extra)
        {
            usage.add(capacity);
            usage.set(NODES, usage.get(NODES) + 1);
        }
        pool.limits.iter().all(|(resource, limit)| usage.get(resource) <= limit)
    }

    fn limits(&mut self) {
        let mut drawn = BTreeMap::<&str, u32>::new();
        for launch in &self.plan.launches {
            let over = self.cluster.pools.get(&launch.pool).is_some_and(|pool| !self.within_limits(pool, None));
            self.report(&launch.pool, over.then_some("its limits are exceeded"));
            let reservations = self.outcomes(launch).into_iter().filter_map(|it| it.offering.reservation.as_ref());
            for (id, remaining) in reservations.map(|it| (&it.id, it.remaining)).collect::<BTreeMap<_, _>>() {
                let count = drawn.entry(id).or_default();
                *count += 1;
                self.report(id, (*count > remaining).then_some("more claims than it has instances"));
            }
        }
    }

    /// A nominated pod is where preemption put it, so it takes room but is not judged.
    fn with_pods(&self, mut node: Machine<'a>, pods: impl IntoIterator<Item = &'a PodRef>) -> Machine<'a> {
        for pod in pods.into_iter().filter_map(|pod| self.cluster.pods.get(&pod.key)) {
            let nominated = pod.nominated_node_name.as_deref() == Some(&node.name);
            if nominated { &mut node.bound } else { &mut node.planned }.push(pod);
        }
        for set in self.cluster.daemon_sets.values() {
            let is_there =
                |pod: &&Pod| pod.shape.owner == set.shape.owner && pod.shape.namespace == set.shape.namespace;
            if node.accepts(&set.shape) && !node.bound.iter().any(is_there) {
                node.daemons.push(&set.shape);
            }
        }
        node
    }

    fn new_node(&self, name: &str, spec: &ClaimSpec, outcome: &Outcome) -> Machine<'a> {
        let mut labels = outcome.labels.clone();
        labels.extend(super::labels([(keys::HOSTNAME, name), (keys::REGISTERED, "true"), (keys::INITIALIZED, "true")]));
        labels.insert(spec.node_class.label_key(), spec.node_class.name.clone());
        let of_kind = |name: &Key| {
            self.cluster.nodes.get(name).and_then(|it| it.labels.get(keys::INSTANCE_TYPE)) == Some(&outcome.kind.name)
        };
        let seen = self.cluster.csi_nodes.values().filter(|it| of_kind(&it.name));
        let learnt =
            seen.chain(self.cluster.learnt_limits.get(outcome.kind.name.as_str())).flat_map(|it| it.limits.clone());
        let attach_limits = learnt.chain(outcome.kind.attach_limits.clone()).collect();
        let (taints, allocatable) = (spec.taints.clone(), outcome.kind.allocatable.clone());
        let devices = outcome.kind.devices.iter().map(|pool| (String::new(), pool.clone())).collect();
        Machine { name: name.to_owned(), labels, taints, allocatable, attach_limits, devices, ..Machine::default() }
    }

    fn existing_node(&self, node: &Node) -> Machine<'a> {
        let claim = self.claim_of(node);
        let bound = self.cluster.pods.values().filter(|pod| pod.node_name.as_ref() == Some(&node.name));
        let slices = self.cluster.slices.values().filter(|slice| slice.node.as_ref() == Some(&node.name));
        let mut machine = Machine {
            name: node.name.to_string(),
            labels: node.labels.clone(),
            taints: node.taints.iter().filter(|taint| taint.key != keys::UNSCHEDULABLE_TAINT).cloned().collect(),
            allocatable: node.allocatable.clone(),
            attach_limits: self.cluster.csi_nodes.get(&node.name).map(|it| it.limits.clone()).unwrap_or_default(),
            devices: slices.map(|slice| (slice.pool.clone(), DevicePool::clone(&slice.content))).collect(),
            leaving: node.deleted.is_some() || claim.is_some_and(NodeClaim::is_leaving),
            bound: bound.filter(|pod| !pod.terminal && !self.needs_node(pod)).map(|pod| &**pod).collect(),
            ..Machine::default()
        };
        machine
            .taints
            .extend((node.cordoned && !node.held).then(|| Taint::new(keys::UNSCHEDULABLE_TAINT, Effect::NoSchedule)));
        if let Some(claim) = claim.filter(|claim| !claim.is_initialized()) {
            machine.taints.retain(|taint| !claim.is_boot_taint(taint));
            machine.allocatable.raise_to(&claim.status.allocatable);
            machine.labels.extend(claim.labels.clone());
            machine.labels.extend(super::labels([(keys::REGISTERED, "true"), (keys::INITIALIZED, "true")]));
        }
        machine
    }

    fn nodes(&self) -> Vec<Vec<Machine<'a>>> {
        let (mut nodes, placements) = (Vec::new(), &self.plan.placements);
        for node in self.cluster.nodes.values() {
            let pods = placements.iter().filter(|it| it.node.as_ref() == Some(&node.name)).flat_map(|it| &it.pods);
            nodes.push(vec![self.with_pods(self.existing_node(node), pods)]);
        }
        let joined: BTreeSet<_> =
            self.cluster.nodes.values().filter_map(|node| self.claim_of(node)).map(|it| &it.name).collect();
        for claim in
            self.cluster.claims.values().filter(|claim| !joined.contains(&claim.name) && !claim.is_initialized())
        {
            let pods = placements.iter().filter(|it| it.claim.as_ref() == Some(&claim.name)).flat_map(|it| &it.pods);
            let mut all = outcomes(self.input, &claim.spec, &claim.labels);
            all.retain(|outcome| claim.labels.iter().all(|(key, value)| outcome.labels.get(key) == Some(value)));
            let form = |it| Machine { leaving: claim.is_leaving(), ..self.new_node(&claim.name, &claim.spec, it) };
            nodes.push(all.iter().map(|it| self.with_pods(form(it), pods.clone())).collect());
        }
        for (index, launch) in self.plan.launches.iter().enumerate() {
            let mut all = self.outcomes(launch);
            all.retain(|outcome| outcome.available);
            let form = |it| self.new_node(&format!("launch-{index}"), &self.cluster.pools[&launch.pool].spec, it);
            nodes.push(all.iter().map(|it| self.with_pods(form(it), &launch.pods)).collect());
        }
        nodes
    }

    /// The empty nodes that could still be launched, short of those that `minValues` or a reservation decides on.
    fn spare_nodes(&self) -> Vec<Machine<'a>> {
        let mut spare = Vec::new();
        for pool in self.cluster.pools.values().filter(|pool| self.can_launch(pool)) {
            let listed =
                pool.spec.requirements.iter().filter(|it| it.operator == Operator::In && !it.key.contains('/'));
            let chosen = listed.filter_map(|it| Some((it.key.clone(), it.values.first()?.clone()))).collect();
            for outcome in outcomes(self.input, &pool.spec, &given_labels(pool, &chosen)) {
                let plain = outcome.offering.reservation.is_none()
                    && pool.spec.requirements.iter().all(|it| it.min_values.is_none());
                let node = self.with_pods(self.new_node("spare", &pool.spec, &outcome), []);
                let mut daemons = Resources::default();
                node.daemons.iter().for_each(|daemon| daemons.add(&daemon.requests));
                if plain
                    && outcome.available
                    && daemons.fits_in(&node.allocatable)
                    && self.within_limits(pool, Some(&outcome.kind.capacity))
                {
                    spare.push(node);
                }
            }
        }
        spare
    }

    fn leaves_out_no_more_than_it_must(&mut self, world: &mut Vec<Machine<'a>>, nodes: &[Vec<Machine<'a>>]) {
        let (cluster, plan) = (self.cluster, self.plan);
        let mut pods: Vec<_> =
            plan.unschedulable.iter().flat_map(|it| &it.pods).filter_map(|it| cluster.pods.get(&it.key)).collect();
        pods.dedup_by(|a, b| (&a.shape, &a.volume_claims) == (&b.shape, &b.volume_claims));
        let spare = if pods.is_empty() { Vec::new() } else { self.spare_nodes() };
        for pod in pods {
            let has_place = |world: &mut Vec<Machine<'a>>, at: usize| {
                let alone = fits_node(cluster, pod, &world[at])
                    .and_then(|()| fits_among(cluster, pod, &world[at], world, Turn::Last));
                world[at].planned.push(pod);
                let sound = alone.is_ok() && between_nodes(cluster, world).is_empty();
                world[at].planned.pop();
                sound.then(|| format!("it is called unschedulable, but fits {} {:?}", world[at].name, world[at].labels))
            };
            // On a node that is yet to be launched, it has a place only if it has one whatever the cloud picks.
            for (at, forms) in nodes.iter().filter(|forms| !forms.is_empty()).enumerate() {
                let place = forms.iter().try_fold(None, |_, form| {
                    world[at].clone_from(form);
                    has_place(world, at).map(Some)
                });
                world[at].clone_from(&forms[0]);
                self.report(&pod.key, place.flatten());
            }
            let place = spare.iter().filter(|node| fits_node(cluster, pod, node).is_ok()).find_map(|node| {
                world.push(node.clone());
                let last = world.len() - 1;
                let place = has_place(world, last);
                world.pop();
                place
            });
            self.report(&pod.key, place);
        }
    }
}

pub(super) fn given_labels(pool: &NodePool, chosen: &Labels) -> Labels {
    let own = [(keys::NODE_POOL.to_owned(), pool.name.to_string())];
    pool.labels.clone().into_iter().chain(chosen.clone()).chain(own).collect()
}
