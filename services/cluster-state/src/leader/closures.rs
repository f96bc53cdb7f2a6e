//! Remembers the offerings that a cloud has refused, so that every scheduler and provider replica goes round them.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::{Closure, Key, Kind, NodeClaim, NodeClassRef, Object, Requirement, duration, keys};
use tenon_proto::Convert;
use tenon_proto::provider::v1::{Failure, FailureClass, OfferingSelector};

use super::health::MAX_MESSAGE;
use crate::events::shorten;
use crate::mirror::State;

const DEFAULT_CLOSURE: Duration = Duration::from_secs(180);
const MAX_CLOSURE: Duration = Duration::from_secs(24 * 3600);

/// Closes the offerings that a failure names.
///
/// If it has cost `claim` its machine and names nothing that was open when the claim was planned, the same plan would
/// come again. Then all that the claim allowed is closed too.
pub fn close(state: &mut State, claim: &NodeClaim, failure: &Failure, fatal: bool) {
    let now = Timestamp::now();
    let lasts =
        Duration::from_wire(failure.retry_after).unwrap_or(DEFAULT_CLOSURE).clamp(Duration::from_secs(1), MAX_CLOSURE);
    let closure = |mut node_class: NodeClassRef, scope: Vec<Requirement>, class_only: bool| {
        if !class_only {
            node_class.name.clear();
        }
        let conditions: Vec<_> = scope.iter().map(Requirement::to_string).collect();
        let key = Key::from(format!("{}: {}", node_class.key(), conditions.join("; ")));
        Closure {
            key,
            node_class,
            scope,
            until: duration::after(now, lasts),
            message: shorten(&failure.message, MAX_MESSAGE),
        }
    };
    let class = &claim.spec.node_class;
    let scopes = failure.offerings.iter().filter_map(|selector| Convert::from_wire(selector.requirements.clone()).ok());
    let mut closures: Vec<_> = scopes.map(|scope| closure(class.clone(), scope, failure.node_class_only)).collect();

    let over: Vec<_> =
        state.cluster.closures.values().filter(|old| old.until <= now).map(|old| old.key.clone()).collect();
    over.iter().for_each(|key| state.remove(Kind::Closure, key));
    let planned = duration::after(claim.created, lasts);
    let is_old = |new: &Closure| state.cluster.closures.get(&new.key).is_some_and(|old| old.until < planned);
    if fatal && matches!(failure.class(), FailureClass::Capacity | FailureClass::Quota) && closures.iter().all(is_old) {
        let decided = |key: &str| [keys::INSTANCE_TYPE, keys::ZONE, keys::CAPACITY_TYPE].contains(&key);
        let allowed = claim.spec.requirements.iter().filter(|requirement| decided(&requirement.key));
        closures.push(closure(class.clone(), allowed.cloned().collect(), true));
    }
    closures.into_iter().for_each(|closure| state.insert(Object::Closure(Arc::new(closure))));
}

/// What a provider must not launch for a node class.
pub fn closed_offerings(state: &State, class: &NodeClassRef) -> Vec<OfferingSelector> {
    let closures = state.cluster.closures.values().filter(|closure| closure.applies_to(class, Timestamp::now()));
    closures.map(|closure| OfferingSelector { requirements: closure.scope.to_wire() }).collect()
}

#[cfg(test)]
mod tests {
    use tenon_model::Operator;

    use super::*;

    #[test]
    fn a_scope_that_did_not_stop_the_plan_is_widened_to_the_claim() {
        let spot = vec![Requirement::new(keys::CAPACITY_TYPE, Operator::In, [keys::SPOT])];
        let offerings = vec![OfferingSelector { requirements: spot.to_wire() }];
        let failure = Failure { class: FailureClass::Capacity.into(), offerings, ..Failure::default() };
        let claim = |created| NodeClaim { created, ..NodeClaim::default() };
        let mut state = State::default();

        close(&mut state, &claim(Timestamp::UNIX_EPOCH), &failure, true);
        close(&mut state, &claim(Timestamp::UNIX_EPOCH), &failure, true);
        assert_eq!(state.cluster.closures.len(), 1, "both claims were planned before the closure");
        close(&mut state, &claim(Timestamp::MAX), &failure, true);
        assert_eq!(state.cluster.closures.len(), 2);
    }
}
