//! A span for each stage of a claim's life that outlasts a single step.

use std::collections::HashMap;

use tenon_core::effect::{Call, Task};
use tenon_core::{Change, MoveRecord, State};
use tenon_model::{Key, NodeClaim, Object, keys};
use tenon_rpc::trace::set_parent;
use tracing::Span;

/// Enough to tell what a node is for.
const PODS_NAMED: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Launch,
    /// Launched, with no Node yet.
    Boot,
    Initialize,
    /// In a move: it waits for replacements, and then loses its pods.
    Vacate,
    Terminate,
}

struct Open {
    stage: Stage,
    span: Span,
}

impl Drop for Open {
    fn drop(&mut self) {
        // An exported span ends when it was last left, which may be long ago.
        self.span.in_scope(|| {});
    }
}

/// The open spans, by claim. A new leader opens its own, under the parents that the claims record.
#[derive(Default)]
pub struct Timeline(HashMap<Key, Open>);

impl Timeline {
    pub fn observe(&mut self, state: &State, change: &Change) {
        match change.new.as_ref().or(change.old.as_ref()) {
            Some(Object::NodeClaim(_)) => drop(self.follow(state, &change.key)),
            Some(Object::Node(node)) => {
                drop(state.claim_with(&node.provider_id).map(|it| self.follow(state, &it.name)))
            }
            _ => {}
        }
    }

    pub fn of_task(&mut self, state: &State, task: &Task) -> Option<Span> {
        match task {
            Task::NodeClaim(name) | Task::Batch(name) => self.follow(state, name),
            Task::Move(id) => self.follow(state, &state.members_of(id).next()?.name),
            _ => None,
        }
    }

    /// For a call that has a span of its own.
    pub fn of_call(&mut self, state: &State, call: &Call) -> Option<Span> {
        let Call::Evict(pod) = call else { return None };
        let stage = self.follow(state, &state.claim_on(pod.node_name.as_ref()?)?.name)?;
        Some(tracing::info_span!(parent: &stage, "evict", pod = %pod.key))
    }

    /// Returns the span of the stage that a claim is in, and ends that of the one before.
    fn follow(&mut self, state: &State, name: &Key) -> Option<Span> {
        let Some((stage, claim)) = state.claim(name).and_then(|claim| Some((stage(state, &claim)?, claim))) else {
            self.0.remove(name);
            return None;
        };
        if self.0.get(name).is_none_or(|open| open.stage != stage) {
            self.0.insert(name.clone(), Open { stage, span: span(stage, &claim) });
        }
        Some(self.0[name].span.clone())
    }
}

fn stage(state: &State, claim: &NodeClaim) -> Option<Stage> {
    if claim.deleted.is_some() {
        Some(Stage::Terminate)
    } else if claim.is_initialized() {
        claim.annotations.contains_key(keys::DISRUPTION).then_some(Stage::Vacate)
    } else if claim.is_launched() {
        Some(if state.node_of(claim).is_some() { Stage::Initialize } else { Stage::Boot })
    } else {
        Some(Stage::Launch)
    }
}

fn span(stage: Stage, claim: &NodeClaim) -> Span {
    let name = match stage {
        Stage::Launch => "launch",
        Stage::Boot => "boot",
        Stage::Initialize => "initialize",
        Stage::Vacate => "vacate",
        Stage::Terminate => "terminate",
    };
    let label = |key| claim.labels.get(key).map(String::as_str);
    let pods = (!claim.is_initialized()).then(|| claim.planned_pods().take(PODS_NAMED).collect::<Vec<_>>().join(","));
    let span = tracing::info_span!(
        parent: None,
        "nodeclaim",
        otel.name = name,
        nodeclaim = %claim.name,
        instance_type = label(keys::INSTANCE_TYPE),
        zone = label(keys::ZONE),
        capacity_type = label(keys::CAPACITY_TYPE),
        pods,
    );
    // The batch that bought a node is long over by the time that it ends.
    let batch = claim.annotations.get(keys::TRACEPARENT).filter(|_| !claim.is_initialized()).cloned();
    MoveRecord::on(claim).map(|record| record.traceparent).or(batch).inspect(|parent| set_parent(&span, parent));
    span
}
