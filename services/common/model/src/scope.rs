//! Groups of pools that share no pods, and so can be planned for at the same time.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Cluster, Headroom, Key, NodePool, Operator, Plan, PodShape, Requirement, keys, matches};

/// Stands for the nodes that Tenon does not manage, and for the pods that no pool suits.
const NO_POOL: &str = "";

/// The pools that one plan is for. With none, it is for all.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Scope(pub BTreeSet<Key>);

impl Scope {
    pub fn has(&self, pool: &str) -> bool {
        self.0.is_empty() || self.0.contains(pool)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.is_empty() || self.0.iter().any(|pool| other.has(pool))
    }

    /// Whether a pod is this scope's to plan for.
    fn has_pod(&self, cluster: &Cluster, shape: &PodShape) -> bool {
        self.has(cluster.pools.values().find(|pool| pool.may_suit(shape)).map_or(NO_POOL, |pool| &pool.name))
    }

    /// The cluster without the work of other scopes. Their nodes and pods stay, since spread counts them.
    pub fn narrow(&self, mut whole: Arc<Cluster>) -> Arc<Cluster> {
        if self.0.is_empty() {
            return whole;
        }
        let (mut known, all) = (FxHashMap::default(), whole.clone());
        let mut is_ours =
            |shape: &Arc<PodShape>| *known.entry(Arc::as_ptr(shape)).or_insert_with(|| self.has_pod(&all, shape));
        let cluster = Arc::make_mut(&mut whole);
        cluster.pods.retain(|_, pod| !pod.is_waiting() || is_ours(&pod.shape));
        cluster.headroom.retain(|_, room| is_ours(&room.shape));
        cluster.buffers.retain(|key, _| cluster.headroom.contains_key(key) || !all.headroom.contains_key(key));
        for request in all.requests.keys().filter(|key| all.headroom_of(key).any(|room| !is_ours(&room.shape))) {
            cluster.requests.remove(request);
        }
        cluster
            .claims
            .retain(|_, claim| self.has(claim.pool().filter(|it| all.pools.contains_key(*it)).unwrap_or(NO_POOL)));
        for pool in cluster.pools.values_mut().filter(|pool| pool.replicas.is_some() && !self.has(&pool.name)) {
            Arc::make_mut(pool).replicas = Some(0);
        }
        whole
    }

    /// Drops what a plan for the [narrowed](Self::narrow) cluster says of other scopes' pools.
    pub fn trim(&self, plan: &mut Plan) {
        plan.launches.retain(|launch| self.has(&launch.pool));
        plan.findings.retain(|finding| finding.kind != crate::Kind::NodePool || self.has(&finding.key));
    }
}

impl NodePool {
    /// Whether a pod could run on one of its nodes, as far as can be told without the instance types.
    pub fn may_suit(&self, shape: &PodShape) -> bool {
        let can_meet = |wish: &Requirement| {
            let key = keys::normalize(&wish.key);
            let fixed =
                if key == keys::NODE_POOL { Some(&*self.name) } else { self.labels.get(key).map(String::as_str) };
            let rules = || self.spec.requirements.iter().filter(|rule| keys::normalize(&rule.key) == key);
            // A provider's labels have a prefix.
            let is_open = rules().next().is_some() || key.contains('/');
            match (fixed, rules().chain([wish]).find(|rule| rule.operator == Operator::In).filter(|_| is_open)) {
                (Some(value), _) => wish.allows(Some(value)),
                (None, Some(listed)) => {
                    listed.values.iter().any(|it| rules().chain([wish]).all(|rule| rule.allows(Some(it))))
                }
                (None, None) => is_open || wish.allows(None),
            }
        };
        !self.spec.taints.iter().any(|taint| shape.is_barred_by(taint))
            && shape.node_selector.iter().all(|(key, value)| can_meet(&Requirement::new(key, Operator::In, [value])))
            && (shape.node_affinity.is_empty()
                || shape.node_affinity.iter().any(|term| term.labels.iter().all(can_meet)))
    }
}

impl Cluster {
    /// Deals the pools out over at most `most` scopes, so that no pod bears on two.
    pub fn scopes(&self, most: usize) -> Vec<Scope> {
        let names: Vec<Key> = [NO_POOL.into()].into_iter().chain(self.pools.keys().cloned()).collect();
        if most < 2 || self.pools.len() < 2 {
            return vec![Scope::default()];
        }
        let mut groups = Groups((0..names.len()).collect());
        let shapes = self.pools_by_shape(&names);
        for (shape, pools) in &shapes {
            pools.iter().for_each(|pool| groups.join(pools[0], *pool));
            let terms = shape.affinity.iter().chain(&shape.anti_affinity).map(|it| (&it.topology_key, &it.selector));
            let spreads = shape.spread.iter().filter(|it| it.required).map(|it| (&it.topology_key, &it.selector));
            for selector in
                terms.chain(spreads).filter(|(key, _)| *key != keys::HOSTNAME).filter_map(|it| it.1.as_ref())
            {
                let selected = shapes.iter().filter(|(other, _)| matches(selector, &other.labels));
                selected.for_each(|(_, others)| groups.join(pools[0], others[0]));
            }
        }
        // A request gets the room for all its pod sets or for none, so one plan must see them all.
        for request in self.requests.keys() {
            let of_set =
                |room: &Arc<Headroom>| shapes.iter().find(|it| std::ptr::eq(it.0, &*room.shape)).map(|it| it.1[0]);
            let pools: Vec<_> = self.headroom_of(request).filter_map(of_set).collect();
            pools.iter().for_each(|pool| groups.join(pools[0], *pool));
        }
        // The first pool's group takes in what has no pool, which is seldom worth a plan of its own.
        groups.join(0, 1);
        let roots: BTreeSet<_> = (0..names.len()).map(|pool| groups.root(pool)).collect();
        let mut scopes = vec![Scope::default(); most.min(roots.len())];
        for (pool, name) in names.into_iter().enumerate() {
            let turn = roots.range(..groups.root(pool)).count() % scopes.len();
            scopes[turn].0.insert(name);
        }
        if scopes.len() == 1 { vec![Scope::default()] } else { scopes }
    }

    /// Each distinct pod, with the indexes in `names` of the pools that it may use or does: never none.
    fn pools_by_shape(&self, names: &[Key]) -> Vec<(&PodShape, Vec<usize>)> {
        let pool_of = |node: &crate::Node| {
            node.labels
                .get(keys::NODE_POOL)
                .and_then(|pool| names.binary_search_by(|it| (**it).cmp(pool)).ok())
                .unwrap_or(0)
        };
        let unmanaged: Vec<_> = self.nodes.values().filter(|node| pool_of(node) == 0).collect();
        let pods = self.pods.values().filter(|pod| pod.is_active() && !pod.shape.belongs_to_node());
        let pods = pods
            .map(|pod| (&pod.shape, pod.node_name.as_ref().and_then(|it| self.nodes.get(it)).map(|it| pool_of(it))));
        let (mut seen, mut all) = (FxHashSet::default(), Vec::new());
        for (shape, own) in pods.chain(self.headroom.values().map(|room| (&room.shape, None))) {
            if seen.insert((Arc::as_ptr(shape), own)) {
                let suits = self.pools.values().zip(1..).filter(|(pool, _)| pool.may_suit(shape));
                let mut pools: Vec<_> = suits.map(|(_, index)| index).collect();
                let fits_unmanaged = unmanaged.iter().any(|node| shape.accepts(node));
                pools.extend((pools.is_empty() || fits_unmanaged).then_some(0).into_iter().chain(own));
                all.push((&**shape, pools));
            }
        }
        all
    }
}

/// Disjoint sets, as a parent for each member.
struct Groups(Vec<usize>);

impl Groups {
    fn root(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    fn join(&mut self, one: usize, other: usize) {
        let (one, other) = (self.root(one), self.root(other));
        self.0[one.max(other)] = one.min(other);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Object, Pod, PodTerm};

    fn cluster(extra: PodShape) -> Cluster {
        let mut cluster =
            Cluster::from_iter([Object::Pod(Pod { key: "n/x".into(), shape: extra.into(), ..Pod::default() }.into())]);
        for name in ["a", "b", "c"] {
            cluster.insert(Object::NodePool(NodePool { name: name.into(), ..NodePool::default() }.into()));
            cluster.insert(Object::Pod(
                Pod { key: format!("n/{name}").into(), shape: of_pool(name).into(), ..Pod::default() }.into(),
            ));
        }
        cluster
    }

    fn of_pool(name: &str) -> PodShape {
        let node_selector = [(keys::NODE_POOL.into(), name.into())].into();
        PodShape { labels: [("app".into(), name.into())].into(), node_selector, ..PodShape::default() }
    }

    fn names(cluster: &Cluster, most: usize) -> Vec<String> {
        cluster.scopes(most).iter().map(|scope| scope.0.iter().map(|it| &**it).collect()).collect()
    }

    #[test]
    fn pools_stay_together_if_a_pod_may_use_both_or_minds_the_pods_of_the_other() {
        assert_eq!(names(&cluster(of_pool("a")), 8), ["a", "b", "c"]);
        assert_eq!(names(&cluster(of_pool("a")), 2), ["ac", "b"]);
        assert_eq!(cluster(PodShape::default()).scopes(8), [Scope::default()]);
        let selector = Some(vec![Requirement::new("app", Operator::In, ["c"])]);
        let anti_affinity = vec![PodTerm { topology_key: keys::ZONE.into(), selector, ..PodTerm::default() }];
        assert_eq!(names(&cluster(PodShape { anti_affinity, ..of_pool("b") }), 8), ["a", "bc"]);
    }

    #[test]
    fn each_pending_pod_is_in_exactly_one_scope() {
        let whole = Arc::new(cluster(of_pool("no such pool")));
        let pods = |scope: &Scope| scope.narrow(whole.clone()).pods.keys().map(|key| &key[2..]).collect::<String>();
        assert_eq!(whole.scopes(3).iter().map(pods).collect::<Vec<_>>(), ["ax", "b", "c"]);
    }
}
