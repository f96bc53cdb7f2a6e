//! What new nodes will have for pods, going by the nodes before them.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tenon_model::{Catalog, InstanceType, ObservedRoom, Pod, Resources, keys};

use super::Machine;
use crate::Input;

/// A static pod shows a moment after its node, so the newest node alone may miss it.
const WITNESSES: usize = 3;

/// By pool.
#[derive(Default)]
pub(super) struct SeenRoom<'a>(FxHashMap<&'a str, PoolRoom<'a>>);

#[derive(Default)]
struct PoolRoom<'a> {
    /// By resource and type: what the catalogue says, and by how much a node fell short of that.
    shortfalls: BTreeMap<String, BTreeMap<&'a str, (i64, i64)>>,
    static_pods: Resources,
}

impl<'a> SeenRoom<'a> {
    pub fn new(input: Input<'a>, machines: &[Machine<'a>], static_pods: &[&Pod]) -> Self {
        let cluster = input.cluster;
        let mut by_node = FxHashMap::<&str, Vec<&Pod>>::default();
        for pod in static_pods {
            pod.node_name.iter().for_each(|node| by_node.entry(node).or_default().push(pod));
        }
        let mut by_type = BTreeMap::<_, Vec<_>>::new();
        for (claim, node) in machines.iter().filter_map(|it| it.claim.zip(it.node)) {
            by_type.entry((claim.pool(), claim.labels.get(keys::INSTANCE_TYPE))).or_default().push((claim, node));
        }
        let mut live = FxHashMap::<_, Vec<ObservedRoom>>::default();
        for ((pool, _), mut nodes) in by_type {
            nodes.sort_by_key(|(claim, _)| Reverse(claim.created));
            let seen = nodes.into_iter().filter_map(|(claim, node)| {
                let pods = by_node.get(&*node.name).into_iter().flatten().copied();
                cluster.observe_room(claim, node, pods, input.now)
            });
            live.entry(pool).or_default().extend(seen.take(WITNESSES));
        }
        let pools = cluster.pools.values().filter_map(|pool| {
            let catalog = input.catalogs.get(&pool.spec.node_class)?.for_pool(Some(&pool.name));
            let live = live.get(&Some(&*pool.name)).into_iter().flatten();
            Some((&*pool.name, PoolRoom::new(catalog, live.chain(cluster.remembered_room(pool, input.now)))))
        });
        Self(pools.filter(|(_, room)| !room.shortfalls.is_empty() || !room.static_pods.is_empty()).collect())
    }

    /// `promised` for a node of a type, less what it is expected to lack and what its static pods will take.
    pub fn of<'r>(&self, pool: Option<&str>, kind: &InstanceType, promised: &'r Resources) -> Cow<'r, Resources> {
        let Some(room) = pool.and_then(|pool| self.0.get(pool)) else { return Cow::Borrowed(promised) };
        let net = promised.iter().map(|(name, amount)| {
            let shortfall = room.shortfall(name, kind);
            let expected = if shortfall > 0 { amount.min(kind.allocatable.get(name) - shortfall) } else { amount };
            (name, expected.saturating_sub(room.static_pods.get(name)).max(0))
        });
        Cow::Owned(net.collect())
    }
}

impl<'a> PoolRoom<'a> {
    /// Of `seen`, the first of each type counts.
    fn new<'s>(catalog: &'a Catalog, seen: impl Iterator<Item = &'s ObservedRoom>) -> Self {
        let mut room = Self::default();
        for node in seen {
            room.static_pods.raise_to(&node.static_pods);
            let Some(kind) = catalog.instance_types.iter().find(|it| it.name == node.instance_type) else { continue };
            for (name, found) in node.allocatable.iter() {
                let listed = kind.allocatable.get(name);
                let by_type = room.shortfalls.entry(name.to_owned()).or_default();
                by_type.entry(&kind.name).or_insert((listed, listed.saturating_sub(found).max(0)));
            }
        }
        room.shortfalls.retain(|_, by_type| by_type.values().any(|(_, shortfall)| *shortfall > 0));
        room
    }

    /// A type that has had no node goes by the nearest in size that has: by the same amount or the same share,
    /// whichever is less.
    fn shortfall(&self, resource: &str, kind: &InstanceType) -> i64 {
        let (Some(by_type), own) = (self.shortfalls.get(resource), kind.allocatable.get(resource)) else { return 0 };
        let nearest = || by_type.values().min_by_key(|(listed, shortfall)| (listed.abs_diff(own), *shortfall));
        let Some(&(listed, shortfall)) = by_type.get(kind.name.as_str()).or_else(nearest) else { return 0 };
        let share = i128::from(shortfall) * i128::from(own) / i128::from(listed.max(1));
        shortfall.min(share.try_into().unwrap_or(shortfall))
    }
}
