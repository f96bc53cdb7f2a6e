//! A cluster as it would be once plans had been carried out to the letter.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_engine::{Bill, Input};
use tenon_model::conditions::{INITIALIZED, LAUNCHED, READY, REGISTERED};
use tenon_model::{
    Catalog, Catalogs, ClaimSpec, ClaimStatus, Cluster, Key, Launch, Node, NodeClaim, Object, Placement, Plan,
    ResourceSlice, keys,
};

use crate::input::true_since;

/// What changes here did so this long ago, so that nothing is held back only for being new.
pub(super) const REST: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub(super) struct Projection<'a> {
    pub(super) cluster: Cluster,
    /// With what is left of each capacity reservation.
    catalogs: Catalogs,
    /// But for its cluster and catalogues.
    input: Input<'a>,
    launched: usize,
}

impl<'a> Projection<'a> {
    pub(super) fn new(input: Input<'a>) -> Self {
        Self { cluster: input.cluster.clone(), catalogs: input.catalogs.clone(), input, launched: 0 }
    }

    pub(super) fn input(&self) -> Input<'_> {
        Input { cluster: &self.cluster, catalogs: &self.catalogs, ..self.input }
    }

    pub(super) fn bill(&self) -> Bill<'_> {
        Bill::new(self.input())
    }

    pub(super) fn changed_at(&self) -> Timestamp {
        self.input.now.saturating_sub(REST).unwrap_or(self.input.now)
    }

    pub(super) fn carry_out(&mut self, plan: &Plan) {
        for launch in plan.launches.iter().chain(plan.moves.iter().flat_map(|it| &it.launches)) {
            let name = self.launch(launch);
            self.place(&Placement {
                node: name.clone(),
                claim: name,
                pods: launch.pods.clone(),
                slots: launch.slots.clone(),
            });
        }
        plan.placements.iter().chain(plan.moves.iter().flat_map(|it| &it.placements)).for_each(|it| self.place(it));
        let removals = plan.surplus.iter().chain(plan.moves.iter().flat_map(|it| &it.removals));
        self.remove(&removals.flat_map(|it| [it.claim.clone(), it.node.clone()]).collect());
    }

    /// Takes away the claims and Nodes of these names. Their pods wait for a node again.
    pub(super) fn remove(&mut self, names: &HashSet<Key>) {
        let cluster = &mut self.cluster;
        cluster.claims.retain(|name, _| !names.contains(name));
        cluster.nodes.retain(|name, _| !names.contains(name));
        cluster.slices.retain(|_, slice| slice.node.as_ref().is_none_or(|node| !names.contains(node)));
        let displaced = cluster.pods.values().filter(|pod| pod.node_name.as_ref().is_some_and(|it| names.contains(it)));
        Vec::from_iter(displaced.cloned()).iter().for_each(|pod| cluster.free_claims_of(pod));
        cluster.pods.retain(|_, pod| {
            let is_displaced = pod.node_name.as_ref().is_some_and(|node| names.contains(node));
            if is_displaced && pod.is_reschedulable() {
                let pod = Arc::make_mut(pod);
                (pod.node_name, pod.deleted, pod.unschedulable, pod.ready) = (None, None, true, false);
                return true;
            }
            !is_displaced
        });
    }

    fn place(&mut self, placement: &Placement) {
        let (changed_at, cluster) = (self.changed_at(), &mut self.cluster);
        for placed in placement.pods.iter().filter(|_| placement.node.is_some()) {
            // The engine sets devices aside for a bound pod whose claims are not allocated.
            let moved = cluster.pods.get(&placed.key).filter(|pod| pod.node_name.is_some()).cloned();
            moved.iter().for_each(|pod| cluster.free_claims_of(pod));
            let Some(pod) = cluster.pods.get_mut(&placed.key).map(Arc::make_mut) else { continue };
            (pod.node_name, pod.nominated_node_name, pod.deleted) = (placement.node.clone(), None, None);
            (pod.unschedulable, pod.running, pod.ready) = (false, true, true);
        }
        if let Some(claim) = placement.claim.as_ref().and_then(|name| cluster.claims.get_mut(name))
            && !placement.pods.is_empty()
        {
            Arc::make_mut(claim).status.last_pod_event = Some(changed_at);
        }
        for room in cluster.with_slots_on(placement.slots.iter().filter_map(|slot| Some((slot, placement.host()?)))) {
            cluster.insert(Object::Headroom(room.into()));
        }
    }

    /// As the offering that it was planned as.
    fn launch(&mut self, launch: &Launch) -> Option<Key> {
        let (pool, expected) = (self.cluster.pools.get(&launch.pool)?, &launch.expected);
        let catalog = self.input.catalogs.get(&pool.spec.node_class)?.for_pool(Some(&pool.name));
        let kind = catalog.instance_type(&expected.instance_type)?;
        let is_expected =
            |it: &&tenon_model::Offering| it.zone() == expected.zone && it.capacity_type() == expected.capacity_type;
        let offering = kind.offerings.iter().find(is_expected)?;
        self.launched += 1;
        // No real object can have this name.
        let name = Key::from(format!("{} (new {})", pool.name, self.launched));
        let allowed =
            |key: &str, value: &str| launch.requirements.iter().all(|it| it.key != key || it.allows(Some(value)));
        let own = kind
            .labels
            .iter()
            .filter_map(|(key, values)| Some((key.clone(), values.iter().find(|it| allowed(key, it))?.clone())));
        let marks = [
            (keys::NODE_POOL, &*pool.name),
            (keys::HOSTNAME, &name),
            (keys::REGISTERED, "true"),
            (keys::INITIALIZED, "true"),
        ];
        let labels = (own.chain(offering.labels.clone()).chain(pool.labels.clone()).chain(launch.labels.clone()))
            .chain([(pool.spec.node_class.label_key(), pool.spec.node_class.name.clone())])
            .chain(marks.map(|(key, value)| (key.to_owned(), value.to_owned())));
        let (mut allocatable, mut learnt) = (kind.allocatable.clone(), &[][..]);
        if let Some(seen) = self.cluster.observed_room.get(&*format!("{}/{}", pool.name, kind.name)) {
            seen.allocatable.iter().for_each(|(name, amount)| allocatable.set(name, amount.min(allocatable.get(name))));
            allocatable.subtract(&seen.static_pods);
            learnt = &seen.devices;
        }
        let devices: Vec<_> = kind.expected_devices(learnt).cloned().collect();
        let node = Node {
            name: name.clone(),
            uid: name.clone(),
            created: self.changed_at(),
            labels: labels.collect(),
            provider_id: format!("planned://{name}"),
            taints: pool.spec.taints.clone(),
            ready: true,
            capacity: kind.capacity.clone(),
            allocatable,
            ..Node::default()
        };
        let claim = NodeClaim {
            name: name.clone(),
            uid: name.clone(),
            created: node.created,
            labels: node.labels.clone(),
            spec: ClaimSpec { expire_after: None, ..pool.spec.clone() },
            status: ClaimStatus {
                provider_id: node.provider_id.clone(),
                node_name: name.to_string(),
                capacity: node.capacity.clone(),
                allocatable: node.allocatable.clone(),
                conditions: true_since(node.created, &[LAUNCHED, REGISTERED, INITIALIZED, READY]),
                ..ClaimStatus::default()
            },
            ..NodeClaim::default()
        };
        self.cluster.slices.extend(ResourceSlice::of_node(&name, &devices).map(|it| (it.name.clone(), it.into())));
        self.cluster.insert(Object::Node(node.into()));
        self.cluster.insert(Object::NodeClaim(claim.into()));
        if let Some(reservation) = &offering.reservation {
            self.catalogs.values_mut().for_each(|catalog| draw_on(&reservation.id, catalog));
        }
        Some(name)
    }
}

fn draw_on(reservation: &str, catalog: &mut Arc<Catalog>) {
    let catalog = Arc::make_mut(catalog);
    let offerings = catalog.instance_types.iter_mut().flat_map(|kind| &mut kind.offerings);
    let shared = offerings.filter_map(|it| it.reservation.as_mut()).filter(|it| it.id == reservation);
    shared.for_each(|it| it.remaining = it.remaining.saturating_sub(1));
    catalog.by_pool.values_mut().for_each(|own| draw_on(reservation, own));
}
