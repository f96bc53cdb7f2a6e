//! Nodes that exist or are on their way.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};
use tenon_devices::Stock;
use tenon_model::conditions::INITIALIZED;
use tenon_model::timeouts::PLANNED_BINDING;
use tenon_model::{Cluster, Effect, Labels, Node, NodeClaim, Resources, Taint, duration, keys};

use super::Basis;
use super::amounts::{Amounts, add};
use super::labels::{EVENTUAL, UNNAMED, canonical, combinations, values_of};
use super::limits::MOST_COMBINATIONS;
use super::reach::Reach;
use crate::interner::Interner;

/// A Node, a NodeClaim, or the two tied together.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Machine<'a> {
    pub node: Option<&'a Node>,
    pub claim: Option<&'a NodeClaim>,
}

impl<'a> Machine<'a> {
    /// Running machines come first: kube-scheduler uses their room before any other exists.
    pub fn all(cluster: &'a Cluster) -> Vec<Self> {
        let by_id = cluster.nodes_by_provider_id();
        let (mut machines, mut tied) = (Vec::new(), FxHashSet::default());
        for claim in cluster.claims.values() {
            let named = || cluster.nodes.get(claim.status.node_name.as_str());
            let node = by_id.get(claim.status.provider_id.as_str()).copied().or_else(named);
            let node = node.map(|node| &**node).filter(|node| tied.insert(&*node.name));
            if node.is_some() || !claim.is_initialized() {
                machines.push(Self { node, claim: Some(claim) });
            }
        }
        let unmanaged = cluster.nodes.values().filter(|node| !tied.contains(&*node.name));
        machines.extend(unmanaged.map(|node| Self { node: Some(node), claim: None }));
        machines.sort_by_key(|machine| machine.booting().is_some());
        machines
    }

    pub fn name(&self) -> &'a str {
        self.node.map_or(UNNAMED, |node| &node.name)
    }

    /// Its claim, until that is initialised.
    pub fn booting(&self) -> Option<&'a NodeClaim> {
        self.claim.filter(|claim| !claim.is_initialized())
    }

    pub fn is_leaving(&self) -> bool {
        self.claim.is_some_and(NodeClaim::is_leaving) || self.node.is_some_and(|node| node.deleted.is_some())
    }

    /// Those that it will have once it has booted.
    fn taints(&self) -> Vec<Taint> {
        let mut taints = self.node.map_or_else(Vec::new, |node| node.taints.clone());
        taints.retain(|taint| !taint.is_for_steering());
        if let Some(claim) = self.booting() {
            taints.retain(|taint| !claim.is_boot_taint(taint));
            if !self.node.is_some_and(Node::is_registered) {
                taints.extend(claim.spec.taints.iter().cloned());
            }
        }
        match self.node {
            Some(node) if node.cordoned && !node.held => {
                taints.push(Taint::new(keys::UNSCHEDULABLE_TAINT, Effect::NoSchedule));
            }
            // The taint follows the cordon with a delay, so it can outlast a hold that has been lifted.
            _ => taints.retain(|taint| taint.key != keys::UNSCHEDULABLE_TAINT),
        }
        taints
    }
}

#[derive(Debug)]
pub(crate) struct Host<'a> {
    pub machine: Machine<'a>,
    pub taints: Vec<Taint>,
    pub outlook: Arc<Outlook<'a>>,
    /// Those of its outlook, less what its bound pods and DaemonSets are yet to be given.
    pub stocks: Vec<Stock>,
    /// It is booting, or its first pods may not have been bound yet.
    pub is_new: bool,
}

/// What is certain about a machine.
#[derive(Debug, Default)]
pub(crate) struct Outlook<'a> {
    /// The sets of labels that it may turn out to have: only one, once it is launched.
    pub looks: Vec<Cow<'a, Labels>>,
    /// Allocatable. Before launch, the least that any offering leaves after its DaemonSets.
    pub room: Amounts,
    /// The devices that it may turn out to have. Empty if no pod asks for any.
    stocks: Vec<Stock>,
    /// Whether DaemonSets are taken off `room`.
    pub net_of_daemons: bool,
    /// The reservations that it may yet draw on.
    pub reservations: Vec<&'a str>,
}

impl<'a> Host<'a> {
    pub(super) fn all(basis: &Basis<'a>, machines: &[Machine<'a>]) -> Vec<Self> {
        // A burst is thousands of claims with a few different specs.
        let mut known = FxHashMap::default();
        let host = |machine: &Machine<'a>| {
            let taints = machine.taints();
            let outlook = match machine.claim {
                Some(claim) if machine.node.is_none() && !claim.is_launched() => {
                    let spec = (&claim.spec.node_class, &claim.spec.requirements, &claim.labels, &claim.spec.taints);
                    let foreseen = known.entry(spec).or_insert_with(|| foresee(basis, claim).map(Arc::new));
                    foreseen.clone().unwrap_or_else(|| Arc::new(observe(basis, machine)))
                }
                _ => Arc::new(observe(basis, machine)),
            };
            let initialized = machine.claim.map(|claim| claim.status.conditions.true_since(INITIALIZED));
            let is_recent = |since| basis.input.now < duration::after(since, PLANNED_BINDING);
            Self {
                machine: *machine,
                taints,
                stocks: outlook.stocks.clone(),
                outlook,
                is_new: initialized.is_some_and(|it| it.is_none_or(is_recent)),
            }
        };
        machines.iter().map(host).collect()
    }

    pub fn is_within(&self, reach: &Reach) -> bool {
        self.tolerated_by(reach)
            && (self.is_new || !reach.new_nodes_only)
            && !self.has_refused(reach)
            && self.outlook.looks.iter().all(|labels| reach.selects(self.machine.name(), labels))
    }

    pub fn may_be_within(&self, reach: &Reach) -> bool {
        self.tolerated_by(reach) && self.outlook.looks.iter().any(|labels| reach.selects(self.machine.name(), labels))
    }

    fn has_refused(&self, reach: &Reach) -> bool {
        let Machine { node, claim } = self.machine;
        reach.refused.is_some_and(|refused| {
            node.is_some_and(|node| refused.rejection.covers(node, claim))
                || claim.and_then(NodeClaim::pool).is_some_and(|pool| reach.rejection_in(pool).is_some())
        })
    }

    fn tolerated_by(&self, reach: &Reach) -> bool {
        !self.taints.iter().any(|taint| reach.is_barred_by(taint))
    }
}

/// The labels that a claim's node will have besides the provider's.
fn promised_labels(claim: &NodeClaim) -> Labels {
    let mut labels = claim.labels.clone();
    labels.extend(EVENTUAL.map(|(key, value)| (key.to_owned(), value.to_owned())));
    labels.insert(claim.spec.node_class.label_key(), claim.spec.node_class.name.clone());
    labels
}

fn observe<'a>(basis: &Basis<'a>, machine: &Machine<'a>) -> Outlook<'a> {
    let catalog = machine.claim.and_then(|claim| basis.input.catalog_of(claim));
    let mut labels = machine.node.map_or_else(Cow::default, |node| Cow::Borrowed(&node.labels));
    let mut allocatable = machine.node.map_or_else(Cow::<Resources>::default, |node| Cow::Borrowed(&node.allocatable));
    let reported = basis.input.cluster.csi_nodes.get(machine.name()).map(|it| &it.limits);
    let (mut limits, mut booting_as) = (vec![reported], None);
    if let Some(claim) = machine.booting() {
        let mut all = promised_labels(claim);
        all.extend(labels.into_owned());
        for key in basis.vocabulary.wanted.keys() {
            let stable = catalog.map_or_else(|| keys::normalize(key), |catalog| canonical(catalog, key));
            if let Some(value) = all.get(stable).filter(|_| !all.contains_key(*key)) {
                all.insert((*key).to_owned(), value.clone());
            }
        }
        labels = Cow::Owned(all);
        let promised = if claim.is_launched() { &claim.status.allocatable } else { &claim.requests };
        let kind = catalog.zip(labels.get(keys::INSTANCE_TYPE)).filter(|_| claim.is_launched());
        let kind = kind.and_then(|(catalog, name)| catalog.instance_types.iter().find(|kind| kind.name == *name));
        booting_as = kind;
        let promised = kind.map_or(Cow::Borrowed(promised), |kind| basis.seen_room.of(claim.pool(), kind, promised));
        for (name, amount) in promised.iter() {
            if allocatable.get(name) == 0 {
                allocatable.to_mut().set(name, amount);
            }
        }
    }
    // A CSI driver registers some time after its node.
    if let Some(name) = labels.get(keys::INSTANCE_TYPE).filter(|_| !basis.dimensions.drivers.is_empty()) {
        let kind = catalog.and_then(|catalog| catalog.instance_types.iter().find(|kind| kind.name == *name));
        limits.extend(basis.seen_limits.of(name, kind.map(|kind| &kind.attach_limits)));
    }
    let (mut room, mut stocks) = (basis.dimensions.room(&allocatable, &limits), Vec::new());
    if let Some(devices) = &basis.devices {
        stocks.push(devices.of_machine(machine, booting_as));
        devices.add_room(&basis.dimensions, stocks[0], &mut room);
    }
    Outlook { room, stocks, looks: vec![labels], ..Outlook::default() }
}

/// What holds for every offering that an unlaunched claim allows; `None` if the catalogue has none.
fn foresee<'a>(basis: &Basis<'a>, claim: &'a NodeClaim) -> Option<Outlook<'a>> {
    let catalog = basis.input.catalog_of(claim)?;
    let promised = promised_labels(claim);
    let mut rules = claim.spec.requirements.clone();
    rules.iter_mut().for_each(|rule| rule.key = canonical(catalog, &rule.key).to_owned());
    let (names, rules): (Vec<_>, Vec<_>) = rules.into_iter().partition(|rule| rule.key == keys::INSTANCE_TYPE);
    let wanted: Vec<_> = basis.vocabulary.wanted.keys().map(|key| (*key, canonical(catalog, key))).collect();

    let mut outlook = Outlook { net_of_daemons: true, ..Outlook::default() };
    let (mut looks, mut overheads) = (Interner::default(), Vec::new());
    for kind in catalog.instance_types.iter().filter(|kind| names.iter().all(|rule| rule.allows(Some(&kind.name)))) {
        let (allocatable, stock) = basis.room_of(claim.pool(), kind);
        for offering in kind.offerings.iter().filter(|it| kind.can_meet(it, &rules, |key| !promised.contains_key(key)))
        {
            outlook.stocks.extend((basis.devices.is_some() && !outlook.stocks.contains(&stock)).then_some(stock));
            let id = offering.reservation.as_ref().map(|reservation| reservation.id.as_str());
            outlook.reservations.extend(id.filter(|id| !outlook.reservations.contains(id)));
            let options = |(key, stable): &(&str, &str)| -> SmallVec<[Option<&str>; 2]> {
                let allowed = |value: &&String| rules.iter().all(|it| it.key != *stable || it.allows(Some(value)));
                match (promised.get(*key).or_else(|| promised.get(*stable)), values_of(kind, offering, stable)) {
                    (Some(value), _) => smallvec![Some(value.as_str())],
                    (None, []) => smallvec![None],
                    (None, values) => values.iter().filter(allowed).map(|value| Some(value.as_str())).collect(),
                }
            };
            for values in combinations(&wanted.iter().map(options).collect::<Vec<_>>(), MOST_COMBINATIONS) {
                let look = looks.intern(values);
                if look == overheads.len() {
                    let pairs = wanted.iter().zip(&looks[look]);
                    let labels = pairs.filter_map(|((key, _), value)| Some(((*key).to_owned(), (*value)?.to_owned())));
                    let labels: Labels = labels.collect();
                    overheads.push(overhead(basis, &claim.spec.taints, &labels));
                    outlook.looks.push(Cow::Owned(labels));
                }
                let mut room = allocatable.clone();
                add(&mut room, &overheads[look], -1);
                room.iter_mut().zip(&outlook.room).for_each(|(room, least)| *room = (*room).min(*least));
                outlook.room = room;
            }
        }
    }
    (!outlook.looks.is_empty()).then_some(outlook)
}

fn overhead(basis: &Basis, taints: &[Taint], labels: &Labels) -> Amounts {
    let mut total = basis.dimensions.zero();
    for daemon in &basis.daemons {
        if daemon.reach.selects(UNNAMED, labels) && !taints.iter().any(|taint| daemon.reach.is_barred_by(taint)) {
            add(&mut total, &daemon.requests, 1);
        }
    }
    total
}
