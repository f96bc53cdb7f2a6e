//! What a claim asks for, and which offerings should compete for it.

use std::collections::{BTreeMap, BTreeSet};

use tenon_model::keys::{
    CAPACITY_TYPE, DO_NOT_SYNC_TAINTS, INSTANCE_TYPE, MIN_VALUES_RELAXED, NODE_POOL, ON_DEMAND, RESERVED, SPOT,
};
use tenon_model::{Labels, Operator, Requirement, Resources, Taint};
use tenon_proto::Convert;
use tenon_proto::provider::v1 as pb;
use tonic::Status;

use super::recipe::Purchase;
use crate::catalog::{Catalog, Market, Offer, Shape};
use crate::{keys, user_data};

/// As many types as Karpenter offers a fleet.
const MAX_TYPES: usize = 60;

#[derive(Debug, Clone, Default)]
pub struct Order {
    pub requirements: Vec<Requirement>,
    pub requests: Resources,
    pub labels: Labels,
    /// Startup taints too.
    pub taints: Vec<Taint>,
    pub min_values_relaxed: bool,
    pub needs_enclaves: bool,
    /// Selectors of the offerings that failed lately.
    pub closed: Vec<Vec<Requirement>>,
}

#[derive(Debug, Clone)]
pub struct Choice<'a> {
    pub shape: &'a Shape,
    pub offer: Offer<'a>,
    pub price: f64,
    pub remaining: u32,
    pub max_pods: i64,
    pub efas: i64,
}

impl Order {
    pub fn from_wire(claim: &pb::Claim, closed: Vec<pb::OfferingSelector>) -> Result<Self, Status> {
        if claim.uid.is_empty() || !claim.labels.contains_key(NODE_POOL) {
            return Err(Status::invalid_argument(format!("claim: needs a uid and the label {NODE_POOL}")));
        }
        let closed = closed.into_iter().map(|selector| Convert::from_wire(selector.requirements));
        Ok(Self {
            requirements: Convert::from_wire(claim.requirements.clone())?,
            requests: Resources(claim.requests.clone()),
            labels: claim.labels.clone(),
            taints: Convert::from_wire([&claim.taints[..], &claim.startup_taints].concat())?,
            min_values_relaxed: claim.annotations.get(MIN_VALUES_RELAXED).is_some_and(|value| value == "true"),
            needs_enclaves: (claim.requests.keys().chain(claim.overlaid_requests.keys()))
                .any(|name| keys::ENCLAVE_RESOURCES.contains(&name.as_str())),
            closed: closed.collect::<Result<_, _>>()?,
        })
    }

    /// The kubelet may not set labels under Kubernetes' domains, and which type it will run on is not known yet.
    pub fn node(&self, capacity_type: &str, max_pods: Option<i32>) -> user_data::Node {
        let may_set = |key: &str| {
            let domain = format!(".{}", key.split_once('/').map_or("", |(domain, _)| domain));
            !domain.ends_with(".kubernetes.io") && !domain.ends_with(".k8s.io") && !keys::WELL_KNOWN.contains(&key)
        };
        let mut labels = self.labels.clone();
        labels.retain(|key, _| may_set(key));
        labels.extend([(CAPACITY_TYPE.into(), capacity_type.into()), (DO_NOT_SYNC_TAINTS.into(), "true".into())]);
        let mut taints = vec![Taint::unregistered()];
        for taint in &self.taints {
            if !taints.iter().any(|earlier| earlier.same_slot(taint)) {
                taints.push(taint.clone());
            }
        }
        user_data::Node { labels, taints, max_pods, reserved: None }
    }

    pub fn allows(&self, key: &str, value: &str) -> bool {
        self.requirements.iter().filter(|it| it.key == key).all(|requirement| requirement.allows(Some(value)))
    }

    /// The offerings for one fleet, which are all bought the same way, cheapest first. The error says why there are none.
    pub fn choose<'a>(&self, catalog: &'a Catalog, market: &Market) -> Result<Vec<Choice<'a>>, String> {
        let mut choices = self.allowed(catalog, market);
        choices.sort_by(|a, b| a.price.total_cmp(&b.price));
        if choices.is_empty() {
            return Err("no offering that the claim allows is for sale in the class's zones and fits its pods".into());
        }
        let wanted: Vec<_> =
            self.requirements.iter().filter_map(|it| Some((&*it.key, it.min_values? as usize))).collect();
        for (key, count) in wanted.iter().filter(|_| !self.min_values_relaxed) {
            let values: BTreeSet<_> = choices.iter().flat_map(|choice| choice.shape.labels.get(*key)).collect();
            // Keys that types do not have, such as the zone, were the scheduler's to check.
            if !values.is_empty() && values.len() < *count {
                return Err(format!("minValues wants {count} values of {key}, and {} are for sale", values.len()));
            }
        }
        keep_one_purchase(&mut choices, wanted.is_empty());
        keep_one_in_each_zone(&mut choices);
        let types = shortlist(&choices, &wanted);
        choices.retain(|choice| types.contains(choice.shape.name.as_str()));
        Ok(choices)
    }

    fn allowed<'a>(&self, catalog: &'a Catalog, market: &Market) -> Vec<Choice<'a>> {
        let is_list = |it: &&Requirement| it.key == INSTANCE_TYPE && it.operator == Operator::In;
        let lists: Vec<BTreeSet<_>> =
            self.requirements.iter().filter(is_list).map(|it| it.values.iter().collect()).collect();
        let others: Vec<_> = self.requirements.iter().filter(|it| !is_list(it)).cloned().collect();
        let is_absent = |key: &str| {
            let is_ours = keys::WELL_KNOWN.contains(&key) || tenon_model::keys::WELL_KNOWN.contains(&key);
            is_ours && !self.labels.contains_key(key)
        };
        let attaches_efas = self.requests.get(keys::EFA) > 0;
        let mut choices = vec![];
        for shape in catalog.listed().filter(|shape| lists.iter().all(|list| list.contains(&shape.name))) {
            let kind = catalog.instance_type(shape, market);
            if !self.requests.fits_in(&kind.allocatable) {
                continue;
            }
            for (offer, offering) in catalog.offers(shape).into_iter().zip(&kind.offerings) {
                let is_closed = || self.closed.iter().any(|selector| kind.can_meet(offering, selector, |_| true));
                if offering.available && kind.can_meet(offering, &others, is_absent) && !is_closed() {
                    choices.push(Choice {
                        shape,
                        offer,
                        price: offering.price,
                        remaining: offering.reservation.as_ref().map_or(0, |reservation| reservation.remaining),
                        max_pods: kind.capacity.get(tenon_model::PODS),
                        efas: if attaches_efas { kind.capacity.get(keys::EFA) } else { 0 },
                    });
                }
            }
        }
        choices
    }
}

/// Reserved, else spot, else on-demand. `may_narrow` is false where minValues wants breadth more than thrift.
fn keep_one_purchase(choices: &mut Vec<Choice>, may_narrow: bool) {
    let cheapest = |choices: &[Choice], test: &dyn Fn(&Choice) -> bool| {
        choices.iter().find(|choice| test(choice)).map_or(f64::INFINITY, |choice| choice.price)
    };
    let reserved = choices.iter().filter(|choice| choice.offer.capacity_type == RESERVED);
    let rank = |choice: &Choice| Purchase::of(&choice.offer);
    if let Some(best) = reserved.min_by(|a, b| a.price.total_cmp(&b.price).then(rank(a).cmp(&rank(b)))).cloned() {
        // A fleet can target only one block.
        let id = |choice: &Choice| choice.offer.reservation.map(|reservation| reservation.id.clone());
        return choices.retain(|it| rank(it) == rank(&best) && (rank(it) != Purchase::Block || id(it) == id(&best)));
    }
    if may_narrow {
        if choices.iter().any(|choice| !choice.shape.is_exotic()) {
            choices.retain(|choice| !choice.shape.is_exotic());
        }
        let on_demand = cheapest(choices, &|choice| choice.offer.capacity_type == ON_DEMAND);
        choices.retain(|choice| choice.offer.capacity_type != SPOT || choice.price <= on_demand);
    }
    if choices.iter().any(|choice| choice.offer.capacity_type == SPOT) {
        choices.retain(|choice| choice.offer.capacity_type == SPOT);
    }
}

/// A fleet takes each type in each zone once: the reservation with most room, and the lowest partition.
fn keep_one_in_each_zone(choices: &mut Vec<Choice>) {
    let mut most_room = BTreeMap::new();
    for choice in choices.iter() {
        let most = most_room.entry((&choice.shape.name, choice.offer.zone)).or_insert(0);
        *most = choice.remaining.max(*most);
    }
    choices.retain(|choice| {
        let place = (&choice.shape.name, choice.offer.zone);
        most_room.get(&place) == Some(&choice.remaining) && most_room.remove(&place).is_some()
    });
}

/// The names of the cheapest types, after those that minValues needs.
fn shortlist<'a>(choices: &[Choice<'a>], wanted: &[(&str, usize)]) -> BTreeSet<&'a str> {
    let mut types = BTreeSet::new();
    for (key, count) in wanted {
        let mut values = BTreeSet::new();
        let adding =
            choices.iter().filter(|choice| choice.shape.labels.get(*key).is_some_and(|value| values.insert(value)));
        types.extend(adding.take(*count).map(|choice| choice.shape.name.as_str()));
    }
    for choice in choices {
        if types.len() < MAX_TYPES {
            types.insert(choice.shape.name.as_str());
        }
    }
    types
}
