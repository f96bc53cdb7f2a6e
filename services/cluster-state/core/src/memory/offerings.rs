//! Remembers the offerings that a cloud has refused, so that every scheduler and provider replica goes round them.

use std::time::Duration;

use tenon_model::{
    Key, Kind, NodeClaim, NodeClassRef, Object, Operator, Requirement, UnavailableOffering, duration, keys,
};

use crate::provider::{Failure, FailureClass};
use crate::state::State;
use crate::step::Step;
use crate::text::{MAX_QUOTE, shorten};

const DEFAULT_PAUSE: Duration = Duration::from_secs(180);
const REFUSED_PAUSE: Duration = Duration::from_secs(15 * 60);
const FAILING_PAUSE: Duration = Duration::from_secs(3600);
const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 3600);

/// Closes the offerings that a failure names.
///
/// If it has cost `claim` its machine and names nothing that was open when the claim was planned, the same plan would
/// come again. Then all that the claim allowed is closed too.
pub fn close(cx: &mut Step, claim: &NodeClaim, failure: &Failure, fatal: bool) {
    let (known, now) = (&cx.state.cluster.unavailable_offerings, cx.now);
    let is_refused = failure.class == FailureClass::Refused;
    let usual = if is_refused { REFUSED_PAUSE } else { DEFAULT_PAUSE };
    let lasts = failure.retry_after.unwrap_or(usual).clamp(Duration::from_secs(1), LONGEST_PAUSE);
    let unavailable = |scope: Vec<Requirement>, class_only: bool| {
        let mut node_class = claim.spec.node_class.clone();
        if !class_only {
            node_class.name.clear();
        }
        let conditions: Vec<_> = scope.iter().map(Requirement::to_string).collect();
        let key = Key::from(format!("{}: {}", node_class.key(), conditions.join("; ")));
        let (until, message) = (duration::after(now, lasts), shorten(&failure.message, MAX_QUOTE));
        UnavailableOffering { key, node_class, scope, until, message, last_resort: false }
    };
    let class_only = failure.node_class_only || is_refused;
    let mut all: Vec<_> = failure.offerings.iter().map(|it| unavailable(it.clone(), class_only)).collect();

    known.values().filter(|old| old.until <= now).for_each(|old| cx.forget(Kind::UnavailableOffering, &old.key));
    let planned = duration::after(claim.created, lasts);
    let is_old =
        |new: &UnavailableOffering| known.get(&new.key).is_some_and(|old| now < old.until && old.until < planned);
    let is_about_offerings = is_refused || matches!(failure.class, FailureClass::Capacity | FailureClass::Quota);
    if fatal && is_about_offerings && all.iter().all(is_old) {
        let decided = |key: &str| [keys::INSTANCE_TYPE, keys::ZONE, keys::CAPACITY_TYPE].contains(&key);
        all.push(unavailable(claim.spec.requirements.iter().filter(|it| decided(&it.key)).cloned().collect(), true));
    }
    all.into_iter().for_each(|it| cx.remember(Object::UnavailableOffering(it.into())));
}

/// Has a class's other types tried first. It is not closed, since the fault may lie with the class and not the type.
pub fn try_others_first(cx: &mut Step, class: &NodeClassRef, instance_type: &str, why: &str) {
    let failing = UnavailableOffering {
        key: format!("{}: {instance_type} fails to join", class.key()).into(),
        node_class: class.clone(),
        scope: vec![Requirement::new(keys::INSTANCE_TYPE, Operator::In, [instance_type])],
        until: duration::after(cx.now, FAILING_PAUSE),
        message: format!("{instance_type} keeps failing to join, so other types are tried first: {why}"),
        last_resort: true,
    };
    cx.remember(Object::UnavailableOffering(failing.into()));
}

/// Forgets what was refused to one class alone, which an edit may have mended.
pub fn reopen(cx: &mut Step, class: &NodeClassRef) {
    for known in cx.state.cluster.unavailable_offerings.values().filter(|it| it.node_class == *class) {
        cx.forget(Kind::UnavailableOffering, &known.key);
    }
}

/// What a provider must not launch for a node class.
pub fn closed(state: &State, class: &NodeClassRef) -> Vec<Vec<Requirement>> {
    let all = state.cluster.unavailable_offerings.values();
    all.filter(|it| it.is_closed_to(class, state.now)).map(|it| it.scope.clone()).collect()
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::testing::Bench;

    #[test]
    fn a_scope_that_did_not_stop_the_plan_is_widened_to_the_claim() {
        let offerings = vec![vec![Requirement::new(keys::CAPACITY_TYPE, Operator::In, [keys::SPOT])]];
        let failure = Failure { class: FailureClass::Capacity, offerings, ..Failure::default() };
        let mut bench = Bench::new();
        let mut closed_after = |created| {
            bench.step(|cx| close(cx, &NodeClaim { created, ..NodeClaim::default() }, &failure, true));
            bench.state.cluster.unavailable_offerings.len()
        };
        assert_eq!([Timestamp::UNIX_EPOCH; 2].map(&mut closed_after), [1, 1], "both were planned before the refusal");
        assert_eq!(closed_after(Timestamp::MAX), 2);
    }
}
