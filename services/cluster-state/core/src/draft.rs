//! From a planned launch to a NodeClaim.

use std::sync::Arc;

use jiff::Timestamp;
use tenon_model::{ClaimSpec, Key, Kind, Launch, NodeClaim, NodePool, Pod, PodRef, keys};

use crate::drift::pool_hash_annotations;
use crate::effect::{Call, Error, Report};
use crate::memory::unwritten::Unwritten;
use crate::step::{Outcome, Result, Signal, Step, caught};
use crate::text::join_within;

/// A NodeClaim that has been admitted.
pub struct Draft {
    pub claim: Arc<NodeClaim>,
    pub pods: Vec<PodRef>,
    pub slots: Vec<Key>,
    pool: Arc<NodePool>,
}

/// What a pool's claims are called, up to the last dash. With five letters more it fits a label's 63 characters.
pub fn stem(pool: &str) -> &str {
    pool[..pool.floor_char_boundary(57)].trim_end_matches(['.', '-'])
}

impl Draft {
    pub fn new(name: Key, pool: &Arc<NodePool>, launch: &Launch, now: Timestamp) -> Self {
        let class = &pool.spec.node_class;
        let mut labels = launch.labels.clone();
        labels.extend(pool.labels.clone());
        labels.extend([(keys::NODE_POOL.into(), pool.name.to_string()), (class.label_key(), class.name.clone())]);
        let mut annotations = pool.annotations.clone();
        annotations.extend([
            (keys::PLANNED_PODS.into(), join_within(launch.pods.iter().map(|pod| &*pod.key))),
            (keys::MAX_CAPACITY.into(), launch.max_capacity.to_string()),
            (keys::MIN_VALUES_RELAXED.into(), launch.min_values_relaxed.to_string()),
        ]);
        annotations.extend(launch.annotations.clone());
        annotations.extend(pool_hash_annotations(pool));
        let claim = NodeClaim {
            name,
            created: now,
            finalizers: vec![keys::FINALIZER.into()],
            labels,
            annotations,
            spec: ClaimSpec { requirements: launch.requirements.clone(), ..pool.spec.clone() },
            requests: launch.requests.clone(),
            ..NodeClaim::default()
        };
        Self { claim: claim.into(), pods: launch.pods.clone(), slots: launch.slots.clone(), pool: pool.clone() }
    }

    /// An empty value adds nothing.
    pub fn annotate(&mut self, key: &str, value: &str) {
        if !value.is_empty() {
            Arc::make_mut(&mut self.claim).annotations.insert(key.to_owned(), value.to_owned());
        }
    }

    pub fn create(&self, cx: &mut Step, unwritten: &mut Unwritten, reason: &'static str) -> Result {
        let Self { claim, pool, .. } = self;
        let call = Call::Create { claim: claim.clone(), pool: pool.uid.clone() };
        if (!pool.limits.is_empty() || pool.replicas.is_some()) && cx.answer_to(&call).is_none() {
            self.count_is_known(cx, |name| name.rsplit_once('-').is_some_and(|(it, _)| it == stem(&pool.name)))?;
        }
        let created = cx.ask_then::<()>(call, |cx| {
            cx.report(Report::Created { claim: claim.clone(), reason });
            cx.machine(claim, Outcome::Claimed);
            cx.signal(Signal::PlaceSlots(self.slots.iter().map(|slot| (slot.clone(), claim.name.clone())).collect()));
            let message = format!("Pod should schedule on: nodeclaim/{}", claim.name);
            self.pods.iter().for_each(|pod| cx.routine(pod, "Nominated", &message));
        });
        let Err(error) = caught(created)? else { return self.count_is_known(cx, |name| name == &*claim.name) };
        match error.code() {
            _ if !cx.is_first("refused", &claim.name) => {}
            None | Some(500..) => {
                unwritten.doubt(&claim.name, cx.now);
                cx.signal(Signal::Doubt);
            }
            Some(409 | 429) => {}
            Some(_) => self.blame(cx, format!("the API server refused its NodeClaim: {error}")),
        }
        Err(error.into())
    }

    /// An admission policy, or a pool that no claim can be made of: repeating it at once would not help. Where pods
    /// have put labels or unusual resources into the claim, they wait rather than the whole pool.
    fn blame(&self, cx: &mut Step, message: String) {
        let is_chosen = |key: &String| {
            self.claim.labels.contains_key(key) && !self.pool.labels.contains_key(key) && key != keys::NODE_POOL
        };
        let has_shaped = |pod: &&Arc<Pod>| {
            let shape = &pod.shape;
            let terms = shape.node_affinity.iter().chain(shape.preferred_node_affinity.iter().map(|it| &it.term));
            let mut asked = shape.node_selector.keys().chain(terms.flat_map(|it| &it.labels).map(|it| &it.key));
            asked.any(is_chosen) || shape.requests.iter().any(|(name, _)| name.contains('/'))
        };
        let pods = self.pods.iter().filter_map(|pod| cx.state.cluster.pods.get(&pod.key));
        match pods.filter(has_shaped).cloned().collect::<Vec<_>>() {
            pods if pods.is_empty() => cx.machine(&self.claim, Outcome::LaunchFailed(message)),
            pods => cx.signal(Signal::ClaimRefused { pool: self.pool.name.clone(), pods, message }),
        }
    }

    /// A claim that was never readable counts against no limit and holds no pod, so it would be bought again and again.
    fn count_is_known(&self, cx: &mut Step, matters: impl Fn(&str) -> bool) -> Result {
        let state = cx.state;
        let Some(name) = state.never_read(Kind::NodeClaim).find(|name| matters(name)) else { return Ok(()) };
        let why = state.why_unreadable(Kind::NodeClaim, name).unwrap_or_default();
        let message = format!("nodeclaim/{name} cannot be read: {why}");
        if cx.is_first("unreadable", &self.pool.name) {
            cx.machine(&self.claim, Outcome::LaunchFailed(message.clone()));
        }
        Err(Error::Other(message).into())
    }
}
