//! The objects by kind, and what is derived from them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tenon_devices::Published;
use tenon_model::conditions::CONSOLIDATABLE;
use tenon_model::{
    Cluster, Headroom, Key, Kind, NamedAttachLimits, Node, NodeClaim, NodeClassRef, NodePool, Object, Placement, Pod,
    Spread, Unreadable, duration, keys, matches,
};

use super::nominations::Nominations;
use super::pods::{PodIndex, file};
use crate::conditions::whole_seconds;
use crate::move_record::MoveRecord;
use crate::provider::{Provider, ProviderId};

/// Far longer than any reply can be under way.
const TOMBSTONE_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Change {
    pub kind: Kind,
    pub key: Key,
    pub old: Option<Object>,
    pub new: Option<Object>,
    /// For a pod: how many of its shape were pending once it had changed.
    pub pending_alike: usize,
}

/// What the API server said of one object.
pub struct Observed {
    pub kind: Kind,
    pub key: Key,
    /// Its resource version, or zero if unknown.
    pub version: u64,
    /// `None` if it is gone.
    pub object: Option<Result<Object, String>>,
    /// The one node that it bears on, if it cannot be read.
    pub node: Option<Key>,
}

#[derive(Clone, Copy)]
struct Version {
    number: u64,
    /// The state's `clock` when it was seen.
    seen: u64,
}

#[derive(Default)]
pub struct State {
    pub cluster: Cluster,
    /// Its owner sets this before anything is observed or decided.
    pub now: Timestamp,
    /// Every watch is up to date, as far as is known.
    pub is_live: bool,
    /// Those that have answered, and whose node classes are in the cluster: a class that is missing is truly missing.
    pub providers: BTreeMap<ProviderId, Provider>,
    pub(super) nominations: Nominations,
    /// The feature gate. Without it a static pool is invalid, so that its status says why it has no nodes.
    pub static_capacity: bool,
    /// `--surge=false`. It is marked on each Deployment, so that plans know.
    pub no_surge: bool,
    /// kube-scheduler's. Each pod without constraints of its own is given these, so that plans know.
    pub default_spread: Vec<Spread>,
    /// Grows with every change.
    pub sequence: u64,
    /// Grows with every observation.
    pub clock: u64,
    /// Kept apart from the objects, so that a change to a field that we ignore wakes nobody. Outlives a deleted object.
    versions: FxHashMap<(Kind, Key), Version>,
    tombstones: VecDeque<(Timestamp, (Kind, Key), u64)>,
    changes: Vec<Change>,

    pub(super) pods: PodIndex,
    /// How many claims are not initialised.
    pub(crate) booting: u32,
    nodes_by_provider_id: FxHashMap<String, BTreeSet<Key>>,
    claims_by_provider_id: FxHashMap<String, BTreeSet<Key>>,
    claims_by_move: FxHashMap<Key, BTreeSet<Key>>,
}

impl State {
    /// A state that is exactly this cluster, with nothing derived from it.
    pub fn of(cluster: Cluster, now: Timestamp) -> Self {
        let mut state = Self { now, is_live: true, ..Self::default() };
        cluster.objects().for_each(|object| state.index(&object, true));
        Self { cluster, ..state }
    }

    /// `None` for the objects of a provider that is not ours, or that has not answered yet: those are left alone.
    pub fn provider_for(&self, class: &NodeClassRef) -> Option<&Provider> {
        self.providers.values().find(|provider| provider.serves(class))
    }

    /// The same claim as it is now, unless it has gone.
    pub fn current(&self, claim: &NodeClaim) -> Option<Arc<NodeClaim>> {
        self.claim(&claim.name).filter(|current| current.uid == claim.uid)
    }

    pub fn claim(&self, name: &str) -> Option<Arc<NodeClaim>> {
        self.cluster.claims.get(name).cloned()
    }

    pub fn node(&self, name: &str) -> Option<Arc<Node>> {
        self.cluster.nodes.get(name).cloned()
    }

    pub fn pool_of(&self, claim: &NodeClaim) -> Option<Arc<NodePool>> {
        self.cluster.pools.get(claim.pool()?).cloned()
    }

    /// More than one means that something else has registered under the same ID.
    pub fn nodes_with(&self, provider_id: &str) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes_by_provider_id.get(provider_id).into_iter().flatten().filter_map(|name| self.cluster.nodes.get(name))
    }

    pub fn claim_with(&self, provider_id: &str) -> Option<Arc<NodeClaim>> {
        self.claim(self.claims_by_provider_id.get(provider_id)?.first()?)
    }

    pub fn node_of(&self, claim: &NodeClaim) -> Option<Arc<Node>> {
        let mut nodes = self.nodes_with(&claim.status.provider_id);
        let registered =
            || self.nodes_with(&claim.status.provider_id).find(|node| *node.name == claim.status.node_name);
        registered().or_else(|| nodes.next()).cloned()
    }

    pub fn claim_on(&self, node: &str) -> Option<Arc<NodeClaim>> {
        self.claim_with(&self.cluster.nodes.get(node)?.provider_id)
    }

    pub fn is_leaving(&self, node: &str) -> bool {
        self.claim_on(node).is_some_and(|it| it.is_leaving()) || self.node(node).is_some_and(|it| it.deleted.is_some())
    }

    /// The IDs of the moves that are under way.
    pub fn moves(&self) -> impl Iterator<Item = &Key> {
        self.claims_by_move.keys()
    }

    /// The claims of a move that are not deleted yet.
    pub fn members_of(&self, id: &str) -> impl Iterator<Item = Arc<NodeClaim>> {
        self.claims_by_move.get(id).into_iter().flatten().filter_map(|name| self.claim(name))
    }

    pub fn keys(&self, kind: Kind) -> Vec<Key> {
        self.cluster.keys(kind).cloned().collect()
    }

    /// The keys of the objects of a kind that exist but could not be read.
    pub fn unreadable(&self, kind: Kind) -> impl Iterator<Item = &Key> {
        let kind = kind.to_string();
        self.cluster.unreadable.values().filter(move |object| object.kind == kind).map(|object| &object.key)
    }

    /// Those of the unreadable objects of which the mirror has no earlier version either.
    pub fn never_read(&self, kind: Kind) -> impl Iterator<Item = &Key> {
        self.unreadable(kind).filter(move |key| self.cluster.get(kind, key).is_none())
    }

    pub fn why_unreadable(&self, kind: Kind, key: &str) -> Option<&str> {
        self.cluster.unreadable.get(&Unreadable::key_for(&kind.to_string(), key)).map(|object| object.error.as_str())
    }

    /// The resource version of `object`, unless the mirror has moved on from it.
    pub fn version_of(&self, object: &Object) -> Option<u64> {
        let (kind, key) = (object.kind(), object.key());
        let readable = self.why_unreadable(kind, &key).is_none();
        let current = readable && self.cluster.get(kind, &key).as_ref() == Some(object);
        self.versions.get(&(kind, key)).filter(|_| current).map(|version| version.number)
    }

    /// Takes in an observation unless it has a newer one.
    ///
    /// A consistent list that began at `listed_at` on the [`clock`](Self::clock) overrides all that was seen before
    /// then, whatever the versions say: after a restore of etcd they go backwards.
    pub fn observe(&mut self, observed: Observed, listed_at: Option<u64>) {
        let Observed { kind, key, version, object, node } = observed;
        let id = (kind, key.clone());
        let known = self.versions.get(&id).copied();
        let outdated = known.is_some_and(|known| {
            let newer = known.number > version || (known.number == version && object.is_some());
            match listed_at {
                Some(start) => known.seen > start && (newer || version == 0),
                None => version != 0 && newer,
            }
        });
        if outdated {
            return;
        }
        self.clock += 1;
        let number = if version == 0 { known.map_or(0, |known| known.number) } else { version };
        self.versions.insert(id.clone(), Version { number, seen: self.clock });

        let unreadable = Unreadable::key_for(&kind.to_string(), &key);
        match object {
            Some(Ok(object)) => self.insert(object),
            Some(Err(error)) => {
                tracing::warn!(%kind, %key, error, "cannot read an object");
                return self.insert(Object::Unreadable(Arc::new(Unreadable {
                    kind: kind.to_string(),
                    key,
                    error,
                    node,
                })));
            }
            None => {
                self.remove(kind, &key);
                self.bury(id);
            }
        }
        self.remove(Kind::Unreadable, &unreadable);
    }

    fn bury(&mut self, id: (Kind, Key)) {
        let now = self.now;
        self.tombstones.push_back((now, id, self.clock));
        while let Some((_, id, seen)) =
            self.tombstones.pop_front_if(|(since, ..)| duration::between(*since, now) > TOMBSTONE_LIFETIME)
        {
            if self.versions.get(&id).is_some_and(|version| version.seen == seen) {
                self.versions.remove(&id);
            }
        }
    }

    pub fn insert(&mut self, mut object: Object) {
        let (kind, key) = (object.kind(), object.key());
        let old = self.cluster.get(kind, &key);
        if let Object::NodeClaim(new) = &mut object {
            let known = match &old {
                Some(Object::NodeClaim(old)) if old.uid == new.uid => old.status.last_pod_event,
                // Pod events are stored only when they end `Consolidatable`, so one may have come just before we started.
                _ => (new.is_initialized() && !new.status.conditions.is_true(CONSOLIDATABLE))
                    .then(|| whole_seconds(self.now)),
            };
            if new.status.last_pod_event < known {
                Arc::make_mut(new).status.last_pod_event = known;
            }
        }
        if let Object::NodePool(pool) = &mut object
            && pool.replicas.is_some()
            && !self.static_capacity
        {
            let why = "spec.replicas: needs cluster-state's feature gate StaticCapacity";
            Arc::make_mut(pool).invalid.get_or_insert(why.into());
        }
        if let Object::Deployment(deployment) = &mut object
            && self.no_surge
        {
            Arc::make_mut(deployment).no_surge = Some("Tenon runs with --surge=false".into());
        }
        if let Object::Pod(pod) = &mut object {
            self.cluster.apply_default_spread(pod, &self.default_spread);
        }
        if old.as_ref() != Some(&object) {
            self.cluster.insert(object);
            let new = self.cluster.get(kind, &key);
            self.changed(Change { kind, key, old, new, pending_alike: 0 });
        }
    }

    pub fn remove(&mut self, kind: Kind, key: &Key) {
        if let Some(old) = self.cluster.remove(kind, key) {
            self.changed(Change { kind, key: key.clone(), old: Some(old), new: None, pending_alike: 0 });
        }
    }

    /// Notes that a pod has come to or left a node, which restarts its `consolidateAfter`.
    pub fn note_pod_event(&mut self, node: &str, time: Timestamp) {
        let time = Timestamp::from_second(time.as_second()).ok();
        if let Some(mut claim) = self.claim_on(node).filter(|claim| claim.status.last_pod_event < time) {
            Arc::make_mut(&mut claim).status.last_pod_event = time;
            self.insert(Object::NodeClaim(claim));
        }
    }

    pub(crate) fn nominate(&mut self, placements: &[Placement]) {
        self.nominations = Nominations::new(placements);
    }

    /// Notes the host of each of some buffers' slots.
    pub(crate) fn place_slots(&mut self, slots: &[(Key, Key)]) {
        let changed = self
            .cluster
            .with_slots_on(slots.iter().filter(|it| !Headroom::is_spare(&it.0)).map(|(slot, host)| (slot, host)));
        changed.into_iter().for_each(|room| self.insert(Object::Headroom(room.into())));
    }

    /// Forgets what only a leader keeps up.
    pub fn end_term(&mut self) {
        use Kind::*;
        for kind in
            [UnavailableOffering, Backoff, SchedulerRejection, Brake, Headroom, OtherOwner, ObservedTaints, Turnover]
        {
            self.keys(kind).iter().for_each(|key| self.remove(kind, key));
        }
        self.nominate(&[]);
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    fn changed(&mut self, mut change: Change) {
        self.sequence += 1;
        change.old.iter().for_each(|old| self.index(old, false));
        change.new.iter().for_each(|new| self.index(new, true));
        if let Some(Object::Pod(pod)) = &change.new {
            change.pending_alike = self.pending_like(&pod.shape);
        }
        self.derive(&change);
        self.changes.push(change);
    }

    fn index(&mut self, object: &Object, present: bool) {
        if matches!(object, Object::NodeClaim(claim) if !claim.is_initialized()) {
            self.booting = if present { self.booting + 1 } else { self.booting - 1 };
        }
        match object {
            Object::Pod(pod) => self.pods.update(pod, present),
            Object::Node(node) if !node.provider_id.is_empty() => {
                file(&mut self.nodes_by_provider_id, &node.provider_id, &node.name, present);
            }
            Object::NodeClaim(claim) if claim.is_launched() => {
                file(&mut self.claims_by_provider_id, &claim.status.provider_id, &claim.name, present);
                if let Some(record) = MoveRecord::on(claim).filter(|_| claim.deleted.is_none()) {
                    file(&mut self.claims_by_move, &record.id, &claim.name, present);
                }
            }
            _ => {}
        }
    }

    /// Keeps up what Kubernetes does not store.
    fn derive(&mut self, change: &Change) {
        match (&change.old, &change.new) {
            (Some(Object::Pod(old)), new) => {
                let host =
                    |pod: &Pod| pod.node_name.clone().filter(|_| pod.is_active() && !pod.shape.belongs_to_node());
                let (before, after) = (host(old), if let Some(Object::Pod(new)) = new { host(new) } else { None });
                if before != after {
                    before.into_iter().chain(after).for_each(|node| self.note_pod_event(&node, self.now));
                }
            }
            // A pod that is bound when first seen may be old: the mirror may just be starting.
            (None, Some(Object::Pod(pod))) if !pod.shape.belongs_to_node() => {
                pod.node_name.iter().for_each(|node| self.note_pod_event(node, pod.created));
            }
            (Some(Object::NodeClaim(old)), Some(Object::NodeClaim(new))) if new.is_leaving() && !old.is_leaving() => {
                self.remember_room(new);
            }
            (_, Some(Object::CsiNode(_) | Object::Node(_))) => self.learn_attach_limits(&change.key),
            _ if self.default_spread.is_empty() => {}
            (old, new) => {
                let [old, new] = [old, new].map(|object| object.as_ref().and_then(Object::spread_selector));
                let pods =
                    self.cluster.pods_in(change.key.split_once('/').unwrap_or_default().0).take_while(|_| old != new);
                let selected = pods.filter(|pod| old.iter().chain(&new).any(|it| matches(it, &pod.shape.labels)));
                selected.cloned().collect::<Vec<_>>().into_iter().for_each(|pod| self.insert(Object::Pod(pod)));
            }
        }
    }

    /// A node that was too small goes at once, and what it showed must not go with it.
    fn remember_room(&mut self, claim: &NodeClaim) {
        let (Some(node), now) = (self.node_of(claim), self.now) else { return };
        let mut room = self.cluster.observe_room(claim, &node, self.pods_on(&node.name).map(|pod| &**pod), now);
        room.iter_mut().for_each(|it| it.devices = Published::for_node(&self.cluster, &node.name).template(&node.name));
        let lapsed = self.cluster.observed_room.values().filter(|old| old.until <= now).map(|old| old.key());
        lapsed.collect::<Vec<_>>().iter().for_each(|key| self.remove(Kind::ObservedRoom, key));
        room.into_iter().for_each(|room| self.insert(Object::ObservedRoom(room.into())));
    }

    fn learn_attach_limits(&mut self, node: &str) {
        let instance_type = self.cluster.nodes.get(node).and_then(|node| node.labels.get(keys::INSTANCE_TYPE));
        if let (Some(name), Some(reported)) = (instance_type, self.cluster.csi_nodes.get(node)) {
            // Drivers register one by one, so a node that lacks one says nothing about it.
            let mut limits =
                self.cluster.learnt_limits.get(name.as_str()).map(|known| known.limits.clone()).unwrap_or_default();
            limits.extend(reported.limits.clone());
            if !limits.is_empty() {
                self.insert(Object::LearntLimits(Arc::new(NamedAttachLimits { name: name.as_str().into(), limits })));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tenon_engine::testing::{bound_pod, one_of, shape, spread};

    use super::*;

    fn node(version: u64, ready: Option<bool>) -> Observed {
        let node = |ready| Ok(Object::Node(Arc::new(Node { name: "a".into(), ready, ..Node::default() })));
        Observed { kind: Kind::Node, key: "a".into(), version, object: ready.map(node), node: None }
    }

    fn ready(state: &State) -> Option<bool> {
        state.node("a").map(|node| node.ready)
    }

    #[test]
    fn a_pods_default_spread_follows_its_services() {
        let mut state = State { default_spread: vec![spread(keys::ZONE, "any")], ..State::default() };
        let selectors = |state: &State| {
            Vec::from_iter(state.cluster.pods["default/web"].shape.spread.iter().map(|it| it.selector.clone()))
        };
        let selector = vec![one_of("app", &["web"])];
        state.insert(Object::Pod(bound_pod("web", "a", shape("web", 100, 1)).into()));
        assert_eq!(selectors(&state), []);
        state.insert(Object::Service(
            tenon_model::Service { key: "default/web".into(), selector: selector.clone() }.into(),
        ));
        assert_eq!(selectors(&state), [Some(selector)]);
        state.remove(Kind::Service, &"default/web".into());
        assert_eq!(selectors(&state), []);
    }

    #[test]
    fn a_late_event_does_not_undo_a_write() {
        let mut state = State::default();
        state.observe(node(7, Some(true)), None);
        state.observe(node(6, Some(false)), None);
        assert_eq!(ready(&state), Some(true));
    }

    #[test]
    fn a_late_reply_does_not_bring_back_a_deleted_object() {
        let mut state = State::default();
        state.observe(node(8, None), None);
        state.observe(node(7, Some(true)), None);
        assert_eq!(ready(&state), None);
    }

    #[test]
    fn a_list_overrides_only_what_was_seen_before_it_began() {
        let mut state = State::default();
        state.observe(node(90, Some(true)), None);
        let start = state.clock;
        state.observe(node(5, Some(false)), Some(start));
        assert_eq!(ready(&state), Some(false), "etcd was restored");

        let start = state.clock;
        state.observe(node(7, Some(true)), None);
        state.observe(node(6, None), Some(start));
        assert_eq!(ready(&state), Some(true), "we wrote it while the list was under way");
    }

    #[test]
    fn absence_from_a_partial_list_hides_no_namesake() {
        let mut state = State::default();
        state.observe(node(1, Some(true)), None);
        let start = state.clock;
        state.observe(node(0, None), Some(start));
        assert_eq!(ready(&state), None);
        state.observe(node(2, Some(false)), None);
        state.observe(node(0, None), Some(start));
        assert_eq!(ready(&state), Some(false));
    }

    #[test]
    fn an_unreadable_object_is_reported_and_cannot_be_written() {
        let mut state = State::default();
        state.observe(node(1, Some(true)), None);
        let before = Object::Node(state.node("a").unwrap());
        state.observe(Observed { object: Some(Err("bad".into())), ..node(2, None) }, None);
        assert_eq!(state.unreadable(Kind::Node).count(), 1);
        assert_eq!(state.version_of(&before), None);

        state.observe(node(3, Some(true)), None);
        assert!(state.cluster.unreadable.is_empty());
        assert_eq!(state.version_of(&before), Some(3));
    }

    #[test]
    fn a_change_to_nothing_that_we_keep_is_silent() {
        let mut state = State::default();
        state.observe(node(1, Some(true)), None);
        state.observe(node(2, Some(true)), None);
        assert_eq!(state.take_changes().len(), 1);
    }
}
