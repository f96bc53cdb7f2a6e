//! Whether a ProvisioningRequest has its room, and why not.

use tenon_model::ProvisioningClass;

use super::facts::Facts;
use super::{Explanation, sentence};
use crate::inspect::request::Stage;
use crate::text::some_of;

pub(super) fn explain(facts: &Facts, key: &str) -> Option<Explanation> {
    let request = facts.cluster.requests.get(key)?;
    let (stage, condition) = Stage::of(request);
    let mut it = Explanation::new(&format!("{stage:?}"), stage.tone(), Some(Stage::since(request)));
    match (stage, condition) {
        _ if request.class.is_none() => {
            it.why.push("Its provisioningClassName or its processorInstance is another autoscaler's.".into());
        }
        (_, None) => {
            it.why.push("Tenon has not taken it on.".into());
            it.remedies.push("See that cluster-state runs without --provisioning-requests=false.".into());
        }
        (Stage::Pending, Some(condition)) => {
            it.why.push("It gets room for all its pods, or for none.".into());
            it.block(condition.into());
        }
        (Stage::Failed, Some(condition)) => {
            it.why.push("It is not tried again. Whatever made it must make another.".into());
            it.block(condition.into());
        }
        (_, Some(condition)) => it.why.push(sentence(&condition.message)),
    }
    let class = request.class.map(|class| match class {
        ProvisioningClass::CheckCapacity => "check-capacity",
        ProvisioningClass::AtomicScaleUp => "best-effort-atomic-scale-up",
    });
    it.detail("class", class.unwrap_or_default());
    let sets = request.pod_sets.iter().map(|set| format!("{} of {}", set.count, set.template));
    it.detail("pods", Vec::from_iter(sets).join(", "));
    let claims = facts.cluster.claims.values().filter(|claim| claim.provisioning_request() == Some(key));
    it.detail("nodeclaims", some_of(&Vec::from_iter(claims.map(|claim| &*claim.name))));
    it.detail("booked until", request.booked_until().map_or_else(String::new, |time| format!("{time:.0}")));
    Some(it)
}
