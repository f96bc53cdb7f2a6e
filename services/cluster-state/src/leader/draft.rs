//! From a planned launch to a NodeClaim.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rand::seq::IndexedRandom;
use serde_json::{Value, json};
use tenon_model::{Key, Kind, Labels, Launch, NODES, NodePool, Pod, Resources, duration, keys};
use tracing::Span;

use super::{Leader, buffers};
use crate::disruption::pool_hash_annotations;
use crate::error::{Error, Result};
use crate::manifest::{join_within, owner_reference, taints_json};
use crate::mirror::State;

/// The launches that one commit has admitted so far.
#[derive(Default, Clone)]
pub struct Ledger {
    usage: HashMap<Key, Resources>,
    names: HashSet<Key>,
}

impl Ledger {
    pub fn admit<'a>(&mut self, leader: &Leader, state: &State, launch: &'a Launch) -> Result<ClaimDraft<'a>, String> {
        let pool =
            state.cluster.pools.get(&launch.pool).filter(|pool| pool.deleted.is_none()).ok_or("the pool has gone")?;
        if pool.generation != launch.pool_generation {
            return Err("the pool has changed".into());
        }
        leader.provider_for(&pool.spec.node_class).ok_or("its provider has not answered yet")?;
        let usage = self.usage.entry(pool.name.clone()).or_insert_with(|| match pool.replicas {
            Some(_) => [(NODES, state.cluster.claims_of(&pool.name).count() as i64)].into_iter().collect(),
            None => state.cluster.usage(&pool.name),
        });
        let mut after = usage.clone();
        after.add(&launch.max_capacity);
        after.set(NODES, usage.get(NODES) + 1);
        let exceeded = |(name, limit): &(&str, i64)| after.get(name) > *limit && after.get(name) > usage.get(name);
        if let Some((resource, _)) = pool.limits.iter().find(exceeded) {
            return Err(format!("it would exceed the limit on {resource}"));
        }
        let name = std::iter::repeat_with(|| claim_name(&pool.name))
            .find(|name| !state.cluster.claims.contains_key(name) && self.names.insert(name.clone()))
            .unwrap_or_default();
        leader.health.admit(state, pool, &name)?;
        *usage = after;
        Ok(ClaimDraft { name, pool: pool.clone(), launch, undoes_move: false })
    }
}

/// We choose the name, so that a repeated create cannot make a second claim. It fits a label's 63 characters.
fn claim_name(pool: &str) -> Key {
    let letters = b"bcdfghjklmnpqrstvwxz2456789".choose_multiple(&mut rand::rng(), 5);
    format!("{}-{}", stem(pool), letters.map(|letter| char::from(*letter)).collect::<String>()).into()
}

fn stem(pool: &str) -> &str {
    pool[..pool.floor_char_boundary(57)].trim_end_matches(['.', '-'])
}

/// A NodeClaim that has passed the checks.
pub struct ClaimDraft<'a> {
    pub name: Key,
    pool: Arc<NodePool>,
    pub launch: &'a Launch,
    /// It is for pods that a consolidation has just evicted.
    pub undoes_move: bool,
}

impl ClaimDraft<'_> {
    pub async fn create(&self, leader: &Leader, reason: &str) -> Result<()> {
        let Self { name, pool, launch, .. } = self;
        if !pool.limits.is_empty() || pool.replicas.is_some() {
            self.count_is_known(leader, |claim| claim.rsplit_once('-').is_some_and(|(it, _)| it == stem(&pool.name)))?;
        }
        if let Err(error) = leader.claims.create(name, &self.manifest()).await {
            if error.code().is_none_or(|code| code >= 500) {
                leader.work.doubt();
            } else if error.code() != Some(429) && error.api_status().is_some_and(|it| !it.is_already_exists()) {
                self.blame(leader, &format!("the API server refused its NodeClaim: {error}"));
            }
            return Err(error);
        }
        self.count_is_known(leader, |claim| claim == &**name)?;
        leader.metrics.created(&pool.name, reason, launch.min_values_relaxed);
        leader.health.launch_began(leader, pool, name);
        buffers::seat(leader, [(name, &launch.slots[..])]);
        let message = format!("Pod should schedule on: nodeclaim/{name}");
        launch.pods.iter().for_each(|pod| leader.events.routine(pod, "Nominated", &message));
        Ok(())
    }

    /// An admission policy, or a pool that no claim can be made of: repeating it at once would not help. Where pods
    /// have put labels or unusual resources into the claim, they wait rather than the whole pool.
    fn blame(&self, leader: &Leader, message: &str) {
        let Self { pool, launch, .. } = self;
        let has_shaped = |pod: &&Arc<Pod>| {
            let shape = &pod.shape;
            let terms = shape.node_affinity.iter().chain(shape.preferred_node_affinity.iter().map(|it| &it.term));
            let mut asked = shape.node_selector.keys().chain(terms.flat_map(|it| &it.labels).map(|it| &it.key));
            asked.any(|key| launch.labels.contains_key(key))
                || shape.requests.iter().any(|(name, _)| name.contains('/'))
        };
        let state = leader.mirror.read();
        let pods = launch.pods.iter().filter_map(|pod| state.cluster.pods.get(&pod.key)).filter(has_shaped);
        if pods.clone().next().is_some() {
            return leader.purchases.refused(&state, &pool.name, pods, message);
        }
        drop(state);
        leader.health.launch_failed(leader, pool, message);
    }

    /// A claim that was never readable counts against no limit and seats no pod, so it would be bought again and again.
    fn count_is_known(&self, leader: &Leader, matters: impl Fn(&str) -> bool) -> Result<()> {
        let message = {
            let state = leader.mirror.read();
            let Some(claim) = state.never_read(Kind::NodeClaim).find(|claim| matters(claim)) else { return Ok(()) };
            format!(
                "nodeclaim/{claim} cannot be read: {}",
                state.why_unreadable(Kind::NodeClaim, claim).unwrap_or_default()
            )
        };
        leader.health.launch_failed(leader, &self.pool, &message);
        Err(Error::Other(message))
    }

    fn manifest(&self) -> Value {
        let Self { name, pool, launch, undoes_move } = self;
        let (spec, class) = (&pool.spec, &pool.spec.node_class);
        let mut labels = launch.labels.clone();
        labels.extend(pool.labels.clone());
        labels.extend([(keys::NODE_POOL.into(), pool.name.to_string()), (class.label_key(), class.name.clone())]);

        let mut annotations: Labels = pool.annotations.clone();
        annotations.extend([
            (keys::PLANNED_PODS.into(), join_within(launch.pods.iter().map(|pod| &*pod.key))),
            (keys::MAX_CAPACITY.into(), launch.max_capacity.to_string()),
            (keys::MIN_VALUES_RELAXED.into(), launch.min_values_relaxed.to_string()),
        ]);
        annotations.extend(launch.annotations.clone());
        annotations.extend(pool_hash_annotations(pool));
        annotations.extend(undoes_move.then(|| (keys::UNDID_MOVE.into(), "true".into())));
        annotations
            .extend(tenon_rpc::trace::traceparent(&Span::current()).map(|parent| (keys::TRACEPARENT.into(), parent)));

        let requirements = launch.requirements.iter().map(|requirement| {
            let values = Some(&requirement.values).filter(|values| !values.is_empty());
            json!({"key": requirement.key, "operator": requirement.operator.to_string(), "values": values, "minValues": requirement.min_values})
        });
        json!({
            "apiVersion": "karpenter.sh/v1",
            "kind": "NodeClaim",
            "metadata": {
                "name": **name,
                "labels": labels,
                "annotations": annotations,
                "finalizers": [keys::FINALIZER],
                "ownerReferences": [owner_reference("NodePool", &pool.name, &pool.uid)],
            },
            "spec": {
                "nodeClassRef": {"group": class.group, "kind": class.kind, "name": class.name},
                "requirements": requirements.collect::<Vec<_>>(),
                "resources": {"requests": launch.requests.quantities()},
                "taints": (!spec.taints.is_empty()).then(|| taints_json(&spec.taints)),
                "startupTaints": (!spec.startup_taints.is_empty()).then(|| taints_json(&spec.startup_taints)),
                "expireAfter": spec.expire_after.map_or("Never".into(), duration::format),
                "terminationGracePeriod": spec.termination_grace_period.map(duration::format),
            },
        })
    }
}
