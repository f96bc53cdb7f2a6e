//! Whether a node is still what its pool and node class ask for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::conditions::DRIFTED;
use tenon_model::{Key, Node, NodeClaim, NodePool, Taint, duration, keys, stable_hash};

use crate::effect::{Metadata, Patch, changes};
use crate::provider::{DriftReport, Provider};

/// Hashes compare only at equal versions. Karpenter's is `v3`; change ours whenever [`pool_hash`] changes.
const HASH_VERSION: &str = "tenon-1";
const POOL_DRIFTED: &str = "NodePoolDrifted";
const REQUIREMENTS_DRIFTED: &str = "RequirementsDrifted";
/// A catalogue may lag behind a launch, so a type is missed only on claims this old.
const TYPE_CHECK_AGE: Duration = Duration::from_secs(3600);

pub(crate) enum Verdict {
    Current,
    Drifted(String),
    /// The provider has not been asked yet.
    Unknown,
}

/// What providers last said, by node class and then by the claim's UID.
#[derive(Default)]
pub(crate) struct Drift(pub BTreeMap<Key, BTreeMap<Key, String>>);

impl Drift {
    pub(crate) fn verdict(&self, machine: Machine, pool: &NodePool) -> Verdict {
        let claim = machine.claim;
        // What a broken pool would ask for is anybody's guess.
        if pool.invalid.is_some() {
            return Verdict::Unknown;
        }
        if claim.annotations.get(keys::POOL_HASH) != Some(&pool_hash(pool)) {
            return Verdict::Drifted(POOL_DRIFTED.into());
        }
        if !machine.meets_requirements(pool) {
            return Verdict::Drifted(REQUIREMENTS_DRIFTED.into());
        }
        let stored = claim.status.conditions.get(DRIFTED).map(|drifted| drifted.reason.as_str());
        match self.0.get(&claim.spec.node_class.key()) {
            Some(reasons) => reasons.get(&claim.uid).cloned().map_or(Verdict::Current, Verdict::Drifted),
            None if matches!(stored, Some(POOL_DRIFTED | REQUIREMENTS_DRIFTED)) => Verdict::Current,
            None => Verdict::Unknown,
        }
    }
}

/// A claim, with what else knows of its labels.
#[derive(Clone, Copy)]
pub struct Machine<'a> {
    pub claim: &'a NodeClaim,
    pub node: Option<&'a Node>,
    pub provider: &'a Provider,
}

impl Machine<'_> {
    fn meets_requirements(&self, pool: &NodePool) -> bool {
        pool.spec.requirements.iter().all(|requirement| requirement.allows(self.label(&requirement.key)))
    }

    fn label(&self, key: &str) -> Option<&str> {
        let on_claim = self.claim.labels.get(key).or_else(|| self.claim.labels.get(self.provider.canonical(key)));
        // Another autoscaler's claim may lack one of the provider's labels that its Node has.
        let on_node =
            || self.node.filter(|_| self.provider.well_known_labels.iter().any(|it| it == key))?.labels.get(key);
        on_claim.or_else(on_node).map(String::as_str)
    }
}

/// Whether [`reasons`] needs the names of the types that are on sale.
pub fn needs_types(claims: &[Arc<NodeClaim>], now: Timestamp) -> bool {
    claims.iter().any(|claim| duration::between(claim.created, now) >= TYPE_CHECK_AGE)
}

/// By the claim's UID: why each has drifted, by what its provider says and sells.
pub fn reasons(
    claims: &[Arc<NodeClaim>],
    report: &DriftReport,
    sold: &BTreeSet<String>,
    now: Timestamp,
) -> BTreeMap<Key, String> {
    let reason = |claim: &Arc<NodeClaim>| {
        let is_retired = !sold.is_empty()
            && needs_types(std::slice::from_ref(claim), now)
            && claim.labels.get(keys::INSTANCE_TYPE).is_some_and(|name| !sold.contains(name));
        is_retired
            .then(|| "InstanceTypeNotFound".to_owned())
            .or_else(|| report.reasons.get(&claim.status.provider_id).cloned())
    };
    claims.iter().filter_map(|claim| Some((claim.uid.clone(), reason(claim)?))).collect()
}

/// Why another autoscaler's claim would be `Drifted` once it had been restamped, if at all.
pub fn drift_after_takeover<'a>(machine: Machine, pool: &NodePool, by_provider: Option<&'a str>) -> Option<&'a str> {
    if has_left_its_template(machine.claim) {
        Some(POOL_DRIFTED)
    } else if !machine.meets_requirements(pool) {
        Some(REQUIREMENTS_DRIFTED)
    } else {
        by_provider
    }
}

fn has_left_its_template(claim: &NodeClaim) -> bool {
    claim.status.conditions.get(DRIFTED).is_some_and(|drifted| drifted.reason == POOL_DRIFTED)
}

/// For the pool and its new claims. On the pool they tell Karpenter, should it come back, to restamp the claims.
pub fn pool_hash_annotations(pool: &NodePool) -> [(String, String); 2] {
    [(keys::POOL_HASH.into(), pool_hash(pool)), (keys::POOL_HASH_VERSION.into(), HASH_VERSION.into())]
}

/// Takes a claim with a hash of another version, or none, to match its pool. One that had drifted stays so.
pub(crate) fn restamp(claim: &NodeClaim, pool: &NodePool) -> Option<Patch> {
    if pool.invalid.is_some() || claim.annotations.get(keys::POOL_HASH_VERSION).is_some_and(|it| it == HASH_VERSION) {
        return None;
    }
    let mut annotations = changes(&claim.annotations, pool_hash_annotations(pool));
    if has_left_its_template(claim) {
        annotations.remove(keys::POOL_HASH);
    }
    Some(Patch::Metadata(Metadata { annotations, ..Metadata::default() }))
}

/// Covers the template but for its requirements. Order does not count, and what is unset adds nothing, so that a new
/// field drifts no node.
fn pool_hash(pool: &NodePool) -> String {
    let spec = &pool.spec;
    let taints = |name, taints: &[Taint]| taints.iter().map(|taint| format!("{name} {taint}")).collect::<Vec<_>>();
    let mut lines = [taints("taint", &spec.taints), taints("startupTaint", &spec.startup_taints)].concat();
    lines.extend(pool.labels.iter().map(|(key, value)| format!("label {key}={value}")));
    lines.extend(pool.annotations.iter().map(|(key, value)| format!("annotation {key}={value}")));
    lines.push(format!("nodeClassRef {}", spec.node_class.key()));
    lines.extend(spec.expire_after.map(|period| format!("expireAfter {}", period.as_secs())));
    lines.extend(spec.termination_grace_period.map(|period| format!("terminationGracePeriod {}", period.as_secs())));
    lines.sort();
    stable_hash(lines.join("\0")).to_string()
}

#[cfg(test)]
mod tests {
    use tenon_model::{Effect, Operator, Requirement};

    use super::*;

    fn pool(taints: [&str; 2]) -> NodePool {
        let mut pool = NodePool { labels: [("team".into(), "a".into())].into(), ..NodePool::default() };
        pool.spec.taints = taints.map(|key| Taint::new(key, Effect::NoSchedule)).into();
        pool
    }

    #[test]
    fn the_hash_never_changes_within_its_version() {
        assert_eq!((HASH_VERSION, pool_hash(&pool(["a", "b"])).as_str()), ("tenon-1", "9024152135000957413"));
    }

    #[test]
    fn a_label_counts_under_its_alias_and_on_the_node() {
        let (alias, own) = ("topology.ebs.csi.aws.com/zone", "topology.disk.csi.azure.com/zone");
        let label_aliases = [(alias.into(), keys::ZONE.into())].into();
        let provider = Provider { label_aliases, well_known_labels: vec![own.into()], ..Provider::default() };
        let claim = NodeClaim { labels: [(keys::ZONE.into(), "a".into())].into(), ..NodeClaim::default() };
        let node = Node { labels: [own, "team"].map(|key| (key.into(), "a".into())).into(), ..Node::default() };
        let drift = |key: &str, zone: &str| {
            let mut pool = NodePool::default();
            pool.spec.requirements.push(Requirement::new(key, Operator::In, [zone]));
            drift_after_takeover(Machine { claim: &claim, node: Some(&node), provider: &provider }, &pool, None)
        };
        assert_eq!([drift(alias, "a"), drift(own, "a")], [None; 2]);
        assert_eq!([drift(alias, "b"), drift(own, "b"), drift("team", "a")], [Some(REQUIREMENTS_DRIFTED); 3]);
    }

    #[test]
    fn order_and_requirements_do_not_count() {
        let mut other = pool(["b", "a"]);
        other.spec.requirements.push(Requirement::new(keys::ZONE, Operator::In, ["a"]));
        assert_eq!(pool_hash(&other), pool_hash(&pool(["a", "b"])));
        assert_ne!(pool_hash(&pool(["a", "c"])), pool_hash(&pool(["a", "b"])));
    }
}
