//! Whether a node is still what its pool and node class ask for.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tenon_model::conditions::{DRIFTED, READY};
use tenon_model::{Key, NodeClaim, NodeClass, NodePool, Object, Taint, keys};
use tenon_proto::provider::v1::{Capability, CheckDriftRequest, ClusterFacts, GetCatalogRequest, Instance, Relabel};

use crate::error::{Error, Result};
use crate::leader::Leader;
use crate::lifecycle::{self, remaining};
use crate::mirror::Guard;
use crate::provider::Provider;

/// Hashes compare only at equal versions. Karpenter's is `v3`; change ours whenever [`pool_hash`] changes.
const HASH_VERSION: &str = "tenon-1";
const POOL_DRIFTED: &str = "NodePoolDrifted";
const REQUIREMENTS_DRIFTED: &str = "RequirementsDrifted";
/// A catalogue may lag behind a launch, so a type is missed only on claims this old.
const TYPE_CHECK_AGE: Duration = Duration::from_secs(3600);
const CHUNK: usize = 1000;

pub(super) enum Verdict {
    Current,
    Drifted(String),
    /// The provider has not been asked yet.
    Unknown,
}

/// What providers last said, by node class and then by the claim's UID.
#[derive(Default)]
pub struct Drift(Mutex<HashMap<Key, HashMap<Key, String>>>);

impl Drift {
    pub(super) fn verdict(&self, claim: &NodeClaim, pool: &NodePool) -> Verdict {
        // What a broken pool would ask for is anybody's guess.
        if pool.invalid.is_some() {
            return Verdict::Unknown;
        }
        if claim.annotations.get(keys::POOL_HASH) != Some(&pool_hash(pool)) {
            return Verdict::Drifted(POOL_DRIFTED.into());
        }
        if !meets_requirements(claim, pool) {
            return Verdict::Drifted(REQUIREMENTS_DRIFTED.into());
        }
        let stored = claim.status.conditions.get(DRIFTED).map(|drifted| drifted.reason.as_str());
        match self.0.lock().get(&claim.spec.node_class.key()) {
            Some(reasons) => reasons.get(&claim.uid).cloned().map_or(Verdict::Current, Verdict::Drifted),
            None if matches!(stored, Some(POOL_DRIFTED | REQUIREMENTS_DRIFTED)) => Verdict::Current,
            None => Verdict::Unknown,
        }
    }

    pub fn forget(&self, class: &Key) {
        self.0.lock().remove(class);
    }

    /// Asks the provider about every claim of a node class.
    pub async fn ask(&self, leader: &Leader, provider: &Provider, class: &NodeClass) -> Result<()> {
        // A class that is half resolved would make every node look wrong.
        if !class.conditions.is_true(READY) {
            return Ok(());
        }
        let claims: Vec<_> = {
            let claims = &leader.mirror.read().cluster.claims;
            claims
                .values()
                .filter(|claim| claim.spec.node_class == class.reference && claim.is_launched())
                .cloned()
                .collect()
        };
        let ProviderDrift { reasons, relabels } =
            provider_drift(provider, class, &leader.facts.get(&leader.client).await, &claims).await?;
        lifecycle::relabel(leader, &claims, &relabels).await;
        let before = self.0.lock().insert(class.reference.key(), reasons.clone());
        for claim in claims
            .iter()
            .filter(|claim| before.as_ref().is_none_or(|before| before.get(&claim.uid) != reasons.get(&claim.uid)))
        {
            leader.claim_actors.wake(&claim.name);
        }
        Ok(())
    }
}

fn meets_requirements(claim: &NodeClaim, pool: &NodePool) -> bool {
    let label =
        |key: &str| claim.labels.get(key).or_else(|| claim.labels.get(keys::normalize(key))).map(String::as_str);
    pool.spec.requirements.iter().all(|requirement| requirement.allows(label(&requirement.key)))
}

pub struct ProviderDrift {
    /// By the claim's UID.
    pub reasons: HashMap<Key, String>,
    /// By provider ID.
    relabels: BTreeMap<String, Relabel>,
}

/// Which claims their provider finds to have drifted. It changes nothing.
pub async fn provider_drift(
    provider: &Provider,
    class: &NodeClass,
    facts: &ClusterFacts,
    claims: &[Arc<NodeClaim>],
) -> Result<ProviderDrift> {
    let (mut reasons, mut relabels) = (HashMap::new(), BTreeMap::new());
    let can_drift = provider.handshake().is_some_and(|handshake| handshake.can(Capability::Drift));
    for chunk in claims.chunks(CHUNK).filter(|_| can_drift) {
        let request = CheckDriftRequest {
            node_class: Some(class.into()),
            cluster: Some(facts.clone()),
            instances: chunk.iter().map(|claim| instance(claim)).collect(),
        };
        let mut reply =
            provider.client().check_drift(request).await.map_err(Error::provider("check for drift"))?.into_inner();
        relabels.append(&mut reply.relabels);
        reasons.extend(
            chunk
                .iter()
                .filter_map(|claim| Some((claim.uid.clone(), reply.reasons.remove(&claim.status.provider_id)?))),
        );
    }
    let old: Vec<_> = claims.iter().filter(|claim| remaining(claim.created, TYPE_CHECK_AGE).is_none()).collect();
    if !old.is_empty() {
        let request = GetCatalogRequest { node_class: Some(class.into()), known_revision: String::new() };
        let catalog =
            provider.client().get_catalog(request).await.map_err(Error::provider("list instance types"))?.into_inner();
        let sold: HashSet<_> = catalog.instance_types.iter().map(|instance_type| &instance_type.name).collect();
        let retired = |claim: &&&Arc<NodeClaim>| {
            !sold.is_empty() && claim.labels.get(keys::INSTANCE_TYPE).is_some_and(|name| !sold.contains(name))
        };
        reasons.extend(old.iter().filter(retired).map(|claim| (claim.uid.clone(), "InstanceTypeNotFound".to_owned())));
    }
    Ok(ProviderDrift { reasons, relabels })
}

/// Why another autoscaler's claim would be `Drifted` once it had been restamped, if at all.
pub fn drift_after_takeover<'a>(claim: &NodeClaim, pool: &NodePool, by_provider: Option<&'a str>) -> Option<&'a str> {
    if has_left_its_template(claim) {
        Some(POOL_DRIFTED)
    } else if !meets_requirements(claim, pool) {
        Some(REQUIREMENTS_DRIFTED)
    } else {
        by_provider
    }
}

fn has_left_its_template(claim: &NodeClaim) -> bool {
    claim.status.conditions.get(DRIFTED).is_some_and(|drifted| drifted.reason == POOL_DRIFTED)
}

fn instance(claim: &NodeClaim) -> Instance {
    Instance {
        provider_id: claim.status.provider_id.clone(),
        claim_uid: claim.uid.to_string(),
        labels: claim.labels.clone(),
        annotations: claim.annotations.clone(),
        image_id: claim.status.image_id.clone(),
        ..Instance::default()
    }
}

/// For the pool and its new claims. On the pool they tell Karpenter, should it come back, to restamp the claims.
pub fn pool_hash_annotations(pool: &NodePool) -> [(String, String); 2] {
    [(keys::POOL_HASH.into(), pool_hash(pool)), (keys::POOL_HASH_VERSION.into(), HASH_VERSION.into())]
}

/// Takes a claim with a hash of another version, or none, to match its pool. One that had drifted stays so.
pub(super) async fn restamp(leader: &Leader, claim: Arc<NodeClaim>, pool: &NodePool) -> Result<Arc<NodeClaim>> {
    if pool.invalid.is_some()
        || claim.annotations.get(keys::POOL_HASH_VERSION).is_some_and(|version| version == HASH_VERSION)
    {
        return Ok(claim);
    }
    let mut annotations: serde_json::Map<_, _> =
        pool_hash_annotations(pool).into_iter().map(|(key, value)| (key, Value::from(value))).collect();
    if has_left_its_template(&claim) {
        annotations.remove(keys::POOL_HASH);
    }
    leader
        .claims
        .patch(&Object::NodeClaim(claim.clone()), Guard::Unchanged, json!({"metadata": {"annotations": annotations}}))
        .await?;
    lifecycle::reread(leader, &claim)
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
    Sha256::digest(lines.join("\0")).iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte)).to_string()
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
    fn order_and_requirements_do_not_count() {
        let mut other = pool(["b", "a"]);
        other.spec.requirements.push(Requirement::new(keys::ZONE, Operator::In, ["a"]));
        assert_eq!(pool_hash(&other), pool_hash(&pool(["a", "b"])));
        assert_ne!(pool_hash(&pool(["a", "c"])), pool_hash(&pool(["a", "b"])));
    }
}
