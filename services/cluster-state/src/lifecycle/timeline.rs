//! A span for each stage of a claim's life that outlasts a single step.

use std::collections::HashMap;

use parking_lot::Mutex;
use tenon_model::{Key, NodeClaim, keys};
use tracing::Span;

use super::traced;
use crate::disruption::Record;
use crate::mirror::State;

/// Enough to tell what a node is for.
const PODS_NAMED: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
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
pub struct Timeline(Mutex<HashMap<Key, Open>>);

impl Timeline {
    /// Returns the span of the stage that a claim is in, and ends that of the one before.
    pub fn follow(&self, state: &State, name: &Key) -> Span {
        let mut spans = self.0.lock();
        let Some((stage, claim)) = state.claim(name).and_then(|claim| Some((stage(state, &claim)?, claim))) else {
            spans.remove(name);
            return Span::none();
        };
        match spans.get(name).filter(|open| open.stage == stage) {
            Some(open) => open.span.clone(),
            None => {
                let span = span(stage, &claim);
                spans.insert(name.clone(), Open { stage, span: span.clone() });
                span
            }
        }
    }
}

fn stage(state: &State, claim: &NodeClaim) -> Option<Stage> {
    if claim.deleted.is_some() {
        Some(Stage::Terminate)
    } else if claim.is_initialized() {
        claim.annotations.contains_key(keys::DISRUPTION).then_some(Stage::Vacate)
    } else {
        claim.is_launched().then(|| if state.node_of(claim).is_some() { Stage::Initialize } else { Stage::Boot })
    }
}

fn span(stage: Stage, claim: &NodeClaim) -> Span {
    let name = match stage {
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
    if let Some(record) = Record::on(claim) {
        tenon_rpc::trace::set_parent(&span, &record.traceparent);
    }
    // The batch that bought a node is long over by the time that it ends.
    if claim.is_initialized() { span } else { traced(claim, span) }
}
