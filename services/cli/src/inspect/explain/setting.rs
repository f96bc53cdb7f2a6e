//! Whether a NodeOverlay is applied, and whether a CapacityBuffer has its room.

use tenon_model::conditions::{PROVISIONING, READY_FOR_PROVISIONING, VALIDATION_SUCCEEDED};
use tenon_model::{Resources, Status, cause};

use super::facts::Facts;
use super::{Explanation, amount, sentence};
use crate::inspect::style::Tone;

pub(super) fn overlay(facts: &Facts, name: &str) -> Option<Explanation> {
    let overlay = facts.cluster.overlays.get(name)?;
    let mut it = match overlay.conditions.get(VALIDATION_SUCCEEDED) {
        None => unseen("NodeOverlay"),
        Some(verdict) if verdict.status == Status::True => {
            let mut it = Explanation::new("Applied", Tone::Good, Some(verdict.since));
            it.why.push("Plans go by it, except where a heavier overlay sets the same. No node drifts for it.".into());
            it
        }
        Some(verdict) => {
            let mut it = Explanation::new("NotApplied", Tone::Bad, Some(verdict.since));
            it.why.push("Plans go by no part of it.".into());
            it.block(
                overlay
                    .invalid
                    .as_ref()
                    .map_or(verdict.into(), |error| cause!(InvalidObject, "it is invalid ({error})", error)),
            );
            it
        }
    };
    it.detail("price", overlay.price.clone().unwrap_or_default());
    it.detail("capacity", amounts(&overlay.capacity));
    it.detail("weight", if overlay.weight == 0 { String::new() } else { overlay.weight.to_string() });
    Some(it)
}

pub(super) fn buffer(facts: &Facts, key: &str) -> Option<Explanation> {
    let buffer = facts.cluster.buffers.get(key)?;
    let mut it = match (buffer.conditions.get(READY_FOR_PROVISIONING), buffer.conditions.get(PROVISIONING)) {
        (None, _) => unseen("CapacityBuffer"),
        (Some(size), _) if size.status != Status::True => {
            let mut it = Explanation::new("NotReady", Tone::Bad, Some(size.since));
            it.why.push("Its size is unknown.".into());
            it.block(
                buffer
                    .invalid
                    .as_ref()
                    .map_or(size.into(), |error| cause!(InvalidObject, "it is invalid ({error})", error)),
            );
            it
        }
        (Some(size), room) => {
            let lack = room.filter(|room| room.status != Status::True && !room.message.is_empty());
            let (state, tone) =
                if lack.is_some() || room.is_none() { ("Filling", Tone::Coming) } else { ("Ready", Tone::Good) };
            let mut it = Explanation::new(state, tone, room.map(|room| room.since));
            it.why.push(sentence(&size.message));
            lack.into_iter().for_each(|lack| it.block(lack.into()));
            it
        }
    };
    it.detail("source", format!("{} {}", buffer.source.kind, buffer.source.name).trim());
    it.detail("replicas", buffer.replicas.map_or_else(String::new, |replicas| replicas.to_string()));
    it.detail("percentage", buffer.percentage.map_or_else(String::new, |percent| format!("{percent}%")));
    it.detail("limits", amounts(&buffer.limits));
    Some(it)
}

fn unseen(gate: &str) -> Explanation {
    let mut it = Explanation::new("Unseen", Tone::Bad, None);
    it.why.push("Tenon has not taken it on.".into());
    it.remedies.push(format!("Start cluster-state with --feature-gates {gate}=true."));
    it
}

fn amounts(resources: &Resources) -> String {
    resources.iter().map(|(name, count)| format!("{} {name}", amount(name, count))).collect::<Vec<_>>().join(", ")
}
