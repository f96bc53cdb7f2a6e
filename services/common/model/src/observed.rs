//! What a pool's nodes turn out to offer, which may be less than their catalogue and pool say.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::conditions::DRIFTED;
use crate::{
    CPU, Cluster, DevicePool, EPHEMERAL_STORAGE, Key, MEMORY, Node, NodeClaim, NodePool, PODS, Pod, Resources, Taint,
    duration, keys,
};

/// Devices come and go with their plugins, so one node says little of the next.
const STEADY_RESOURCES: [&str; 4] = [CPU, MEMORY, PODS, EPHEMERAL_STORAGE];
/// How long a node is believed after it has gone. Its type is then tried again, in case the cause has been mended.
const MEMORY_OF_A_NODE: Duration = Duration::from_secs(6 * 3600);

/// The room that one node had.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObservedRoom {
    pub pool: Key,
    /// As [`Cluster::template_of`] gave it.
    pub template: String,
    pub instance_type: String,
    pub allocatable: Resources,
    /// What its static pods requested.
    pub static_pods: Resources,
    /// What its DRA drivers published, as templates.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<DevicePool>,
    pub until: Timestamp,
}

/// Taints that a pool does not declare, and that its last node joined with and kept.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObservedTaints {
    pub pool: Key,
    /// As [`Cluster::template_of`] gave it.
    pub template: String,
    pub taints: Vec<Taint>,
    /// When a node is tried again for the pods that they keep off.
    pub until: Timestamp,
    /// How many nodes in a row have had them.
    pub count: u32,
}

impl ObservedRoom {
    pub fn key(&self) -> Key {
        format!("{}/{}", self.pool, self.instance_type).into()
    }
}

impl Cluster {
    /// Changes whenever a pool's new nodes may differ from its earlier ones.
    pub fn template_of(&self, pool: &NodePool) -> String {
        let class = self.node_classes.get(&pool.spec.node_class.key());
        let hash = pool.settings.get(keys::POOL_HASH).map_or("", String::as_str);
        format!("{} {hash} {}", pool.uid, class.map_or(0, |class| class.generation))
    }

    /// What a node says of those that its pool will launch, if anything, but for its devices. `pods` are its own.
    pub fn observe_room<'a>(
        &self,
        claim: &NodeClaim,
        node: &Node,
        pods: impl Iterator<Item = &'a Pod>,
        now: Timestamp,
    ) -> Option<ObservedRoom> {
        let pool = self.pools.get(claim.pool()?)?;
        let is_current = claim.annotations.get(keys::POOL_HASH) == pool.settings.get(keys::POOL_HASH)
            && !claim.status.conditions.is_true(DRIFTED);
        // Plans go by what a booting node reports too, and would buy its like again for as long as it boots.
        if !is_current || !node.is_registered() {
            return None;
        }
        let mut static_pods = Resources::default();
        pods.filter(|pod| pod.shape.is_owned_by("Node") && !pod.terminal)
            .for_each(|it| static_pods.add(&it.shape.requests));
        let reported = node.allocatable.iter().filter(|(name, amount)| STEADY_RESOURCES.contains(name) && *amount > 0);
        Some(ObservedRoom {
            pool: pool.name.clone(),
            template: self.template_of(pool),
            instance_type: claim.labels.get(keys::INSTANCE_TYPE)?.clone(),
            allocatable: reported.collect(),
            static_pods,
            devices: Vec::new(),
            until: duration::after(now, MEMORY_OF_A_NODE),
        })
    }

    /// What a pool's nodes that have gone still say.
    pub fn remembered_room<'a>(&'a self, pool: &'a NodePool, now: Timestamp) -> impl Iterator<Item = &'a ObservedRoom> {
        let template = self.template_of(pool);
        let all = self.observed_room.values().map(|room| &**room);
        all.filter(move |room| room.pool == pool.name && room.template == template && now < room.until)
    }

    /// The taints that a pool's next node is expected to have, though the pool does not declare them.
    pub fn undeclared_taints(&self, pool: &NodePool, now: Timestamp) -> Option<&ObservedTaints> {
        let observed = self.observed_taints.get(&pool.name).map(|it| &**it);
        observed.filter(|it| now < it.until && it.template == self.template_of(pool))
    }
}
