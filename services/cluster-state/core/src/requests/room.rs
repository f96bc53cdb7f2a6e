//! A request's room, as the schedulers are told of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tenon_model::{
    Cause, Headroom, Key, Kind, NodeClaim, NodeTerm, Object, Operator, Owner, PodShape, ProvisioningRequest,
    Requirement, cause, keys,
};

use crate::effect::{Call, PodSource};
use crate::memory::findings::Findings;
use crate::step::{Result, Signal, Step};

/// Topology keys, each with some of its values.
#[derive(Default)]
pub(super) struct Domains(BTreeMap<String, BTreeSet<String>>);

/// The keys of the domains, such as zones, of which a pod needs one together with others.
fn gathers_by(shape: &PodShape) -> impl Iterator<Item = &String> {
    shape.affinity.iter().map(|term| &term.topology_key).filter(|key| *key != keys::HOSTNAME)
}

impl Domains {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds those in which a request's pods were to gather on `claims`. Returns whether any is new.
    pub fn add(&mut self, cx: &Step, request: &str, claims: &[&Arc<NodeClaim>]) -> bool {
        let keys = cx.state.cluster.headroom_of(request).flat_map(|room| gathers_by(&room.shape));
        let labels = keys.flat_map(|key| claims.iter().filter_map(move |claim| claim.labels.get_key_value(key)));
        labels.filter(|(key, value)| self.0.entry((*key).clone()).or_default().insert((*value).clone())).count() > 0
    }

    fn keep_out(&self, shape: &mut Arc<PodShape>) {
        let rules = gathers_by(shape).filter_map(|key| Some(Requirement::new(key, Operator::NotIn, self.0.get(key)?)));
        for rule in rules.collect::<Vec<_>>() {
            let terms = &mut Arc::make_mut(shape).node_affinity;
            terms.extend(terms.is_empty().then(NodeTerm::default));
            terms.iter_mut().for_each(|term| term.labels.push(rule.clone()));
        }
    }
}

/// The PodTemplate of each of a request's pod sets.
pub fn templates(request: &ProvisioningRequest) -> impl Iterator<Item = Owner> {
    request.pod_sets.iter().map(|set| Owner { kind: "PodTemplate".into(), name: set.template.clone() })
}

/// The room that a request needs, given what was read of its [`templates`], or what its user must mend.
pub fn size(
    request: &ProvisioningRequest,
    sources: Vec<Option<PodSource>>,
    number: i64,
) -> Result<Vec<Headroom>, Cause> {
    let namespace = request.namespace();
    let shapes = templates(request).zip(sources).map(|(Owner { name, .. }, source)| match source.map(|it| it.shape) {
        Some(Ok(shape)) => Ok(shape),
        Some(Err(why)) => Err(cause!(ResolutionFailed, "PodTemplate {name} cannot be read: {why}")),
        None => Err(cause!(PodTemplateNotFound, "There is no PodTemplate {name} in the namespace {namespace}", name)),
    });
    Ok(request.headroom(shapes.collect::<Result<Vec<_>, _>>()?, number))
}

/// The number of the try whose room the schedulers have.
pub(super) fn try_under_way(cx: &Step, request: &str) -> Option<i64> {
    cx.state.cluster.headroom_of(request).next().map(|room| room.generation)
}

pub(super) fn publish(
    cx: &mut Step,
    request: &ProvisioningRequest,
    number: i64,
    avoided: &Domains,
) -> Result<Result<(), Cause>> {
    let read = |cx: &mut Step, source| cx.ask(Call::ReadSource { namespace: request.namespace().into(), source });
    let sources = cx.each(templates(request), read)?.into_iter().collect::<Result<_, _>>()?;
    Ok(size(request, sources, number).map(|rooms| {
        for mut room in rooms {
            avoided.keep_out(&mut room.shape);
            cx.remember(Object::Headroom(room.into()));
        }
        cx.signal(Signal::Review);
    }))
}

pub(super) fn withdraw(cx: &mut Step, request: &Key, findings: &mut Findings) {
    findings.forget(Kind::ProvisioningRequest, request);
    cx.state.cluster.headroom_of(request).for_each(|room| cx.forget(Kind::Headroom, &room.buffer));
}
