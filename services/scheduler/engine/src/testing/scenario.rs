//! Clusters and catalogues in a few lines.

use std::sync::Arc;

use jiff::Timestamp;
use tenon_model::conditions::INITIALIZED;
use tenon_model::*;

use super::outcomes;
use crate::{Input, Options, provision};

pub const MI: i64 = 1 << 20;
pub const GI: i64 = 1 << 30;
pub const ZONES: [&str; 3] = ["a", "b", "c"];

/// An [`Input`] that owns its parts. All pools share one node class.
#[derive(Debug, Clone, Default)]
pub struct Scenario {
    pub cluster: Cluster,
    pub catalogs: Catalogs,
    pub options: Options,
    pub now: Timestamp,
}

impl Scenario {
    pub fn new(instance_types: Vec<InstanceType>, pools: impl IntoIterator<Item = NodePool>) -> Self {
        Self {
            cluster: pools.into_iter().map(|pool| Object::NodePool(pool.into())).collect(),
            catalogs: catalogs(instance_types),
            ..Self::default()
        }
    }

    pub fn input(&self) -> Input<'_> {
        Input { cluster: &self.cluster, catalogs: &self.catalogs, now: self.now, seed: 0, options: self.options }
    }

    pub fn provision(&self) -> Plan {
        provision(self.input())
    }

    pub fn add_pod(&mut self, pod: Pod) {
        self.cluster.insert(Object::Pod(pod.into()));
    }

    /// Adds pending pods named `name-0`, `name-1` and so on.
    pub fn add_pods(&mut self, name: &str, count: usize, shape: PodShape) {
        let shape = Arc::new(shape);
        (0..count).for_each(|index| self.add_pod(pod(&format!("{name}-{index}"), shape.clone())));
    }

    pub fn add_daemon_set(&mut self, name: &str, shape: PodShape) {
        let key = format!("{}/{name}", shape.namespace).into();
        let shape = PodShape { owner: Some(Owner { kind: "DaemonSet".into(), name: name.into() }), ..shape }.into();
        self.cluster.insert(Object::DaemonSet(DaemonSet { key, shape }.into()));
    }

    /// Adds a Ready node of the catalogue's type `kind`, with its initialised claim if it belongs to a pool.
    ///
    /// # Panics
    /// If there is no such type or pool.
    pub fn add_node(&mut self, name: &str, kind: &str, zone: &str, pool: Option<&str>) {
        let kinds = &self.catalogs[&node_class()].instance_types;
        let kind = kinds.iter().find(|it| it.name == kind).expect("the type is in the catalogue");
        self.cluster
            .slices
            .extend(ResourceSlice::of_node(&name.into(), &kind.devices).map(|it| (it.name.clone(), it.into())));
        let own = kind.labels.iter().map(|(key, values)| (key.clone(), values[0].clone()));
        let mut node = Node {
            name: name.into(),
            uid: name.into(),
            labels: own
                .chain(labels([(keys::HOSTNAME, name), (keys::ZONE, zone), (keys::CAPACITY_TYPE, keys::ON_DEMAND)]))
                .collect(),
            provider_id: format!("test://{name}"),
            ready: true,
            capacity: kind.capacity.clone(),
            allocatable: kind.allocatable.clone(),
            ..Node::default()
        };
        if !kind.attach_limits.is_empty() {
            let limits = NamedAttachLimits { name: name.into(), limits: kind.attach_limits.clone() };
            self.cluster.insert(Object::CsiNode(limits.into()));
        }
        if let Some(pool) = pool.map(|name| self.cluster.pools[name].clone()) {
            node.labels.extend(pool.labels.clone());
            node.labels.extend(labels([
                (keys::NODE_POOL, &pool.name),
                (keys::REGISTERED, "true"),
                (keys::INITIALIZED, "true"),
            ]));
            node.taints.clone_from(&pool.spec.taints);
            let initialized = Condition { kind: INITIALIZED.into(), status: Status::True, ..Condition::default() };
            let status = ClaimStatus {
                provider_id: node.provider_id.clone(),
                node_name: name.into(),
                capacity: node.capacity.clone(),
                allocatable: node.allocatable.clone(),
                conditions: Conditions(vec![initialized]),
                ..ClaimStatus::default()
            };
            let (name, labels, spec) = (node.name.clone(), node.labels.clone(), pool.spec.clone());
            let claim = NodeClaim { uid: name.clone(), name, labels, spec, status, ..NodeClaim::default() };
            self.cluster.insert(Object::NodeClaim(claim.into()));
        }
        self.cluster.insert(Object::Node(node.into()));
    }

    /// Binds the pods that a plan places on nodes that exist, as kube-scheduler would.
    ///
    /// # Panics
    /// If a pod's claims cannot be allocated there.
    pub fn bind(&mut self, plan: &Plan) {
        self.cluster = super::check::regrouped(self.input(), plan);
        let placements = plan.placements.iter().filter_map(|it| Some((it.node.as_ref()?, &it.pods)));
        let pods: Vec<_> = placements
            .flat_map(|(node, pods)| pods.iter().map(move |pod| (pod, node)))
            .map(|(pod, node)| (self.cluster.pods[&pod.key].clone(), node))
            .collect();
        pods.iter().for_each(|(pod, _)| self.cluster.free_claims_of(pod));
        for (pod, node) in pods {
            assert!(self.bind_pod(Pod::clone(&pod), node), "{} gets no devices on {node}", pod.key);
        }
    }

    /// Adds a claim for each launch. With `pick`, each is launched as the outcome that it picks among so many.
    pub fn commit(&mut self, plan: &Plan, mut pick: Option<&mut dyn FnMut(usize) -> usize>) {
        for launch in &plan.launches {
            let pool = &self.cluster.pools[&launch.pool];
            let numbered = self.cluster.claims.keys().filter_map(|name| name.rsplit_once('-')?.1.parse::<usize>().ok());
            let number = numbered.map(|number| number + 1).fold(self.cluster.claims.len(), usize::max);
            let name: Key = format!("{}-{number:05}", pool.name).into();
            let pods: Vec<_> = launch.pods.iter().map(|pod| &*pod.key).collect();
            let mut claim = NodeClaim {
                uid: name.clone(),
                labels: pool.labels.clone().into_iter().chain(launch.labels.clone()).collect(),
                annotations: labels([
                    (keys::PLANNED_PODS, &pods.join(",")),
                    (keys::MAX_CAPACITY, &launch.max_capacity.to_string()),
                ]),
                spec: ClaimSpec { requirements: launch.requirements.clone(), ..pool.spec.clone() },
                requests: launch.requests.clone(),
                name,
                ..NodeClaim::default()
            };
            claim.labels.insert(keys::NODE_POOL.into(), pool.name.to_string());
            if let Some(pick) = &mut pick {
                let mut all = outcomes(self.input(), &claim.spec, &claim.labels);
                all.retain(|outcome| outcome.available);
                let outcome = all.swap_remove(pick(all.len()));
                claim.status.provider_id = format!("test://{}", claim.name);
                (claim.status.capacity, claim.status.allocatable) =
                    (outcome.kind.capacity.clone(), outcome.kind.allocatable.clone());
                claim.labels = outcome.labels;
                if let Some(drawn) = outcome.offering.reservation.clone() {
                    let kinds = self.catalogs.values_mut().flat_map(|it| &mut Arc::make_mut(it).instance_types);
                    let all = kinds.flat_map(|kind| &mut kind.offerings).filter_map(|it| it.reservation.as_mut());
                    all.filter(|it| it.id == drawn.id).for_each(|it| it.remaining = it.remaining.saturating_sub(1));
                }
            }
            self.cluster.insert(Object::NodeClaim(claim.into()));
        }
    }
}

/// Dollars an hour for a plan's launches.
pub fn price(plan: &Plan) -> f64 {
    plan.launches.iter().fold(0.0, |sum, launch| sum + launch.expected.price)
}

pub fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

pub fn node_class() -> NodeClassRef {
    NodeClassRef { group: "karpenter.kwok.sh".into(), kind: "KWOKNodeClass".into(), name: "default".into() }
}

pub fn catalogs(instance_types: Vec<InstanceType>) -> Catalogs {
    [(node_class(), Arc::new(Catalog { instance_types, ..Catalog::default() }))].into()
}

/// A pool that allows everything.
pub fn pool(name: &str) -> NodePool {
    let spec = ClaimSpec { node_class: node_class(), ..ClaimSpec::default() };
    NodePool { name: name.into(), uid: name.into(), spec, ..NodePool::default() }
}

pub fn offering(zone: &str, capacity_type: &str, price: f64) -> Offering {
    let labels = labels([(keys::ZONE, zone), (keys::CAPACITY_TYPE, capacity_type)]);
    Offering { labels, price, available: true, reservation: None }
}

/// An amd64 Linux type for 110 pods, on demand in all [`ZONES`], whose whole capacity is allocatable.
pub fn instance_type(name: &str, cpus: i64, gibibytes: i64, price: f64) -> InstanceType {
    let capacity: Resources = [(CPU, cpus * 1000), (MEMORY, gibibytes * GI), (PODS, 110)].into_iter().collect();
    let own = [(keys::INSTANCE_TYPE, name), (keys::ARCH, "amd64"), (keys::OS, "linux")];
    InstanceType {
        name: name.into(),
        labels: own.into_iter().map(|(key, value)| (key.into(), vec![value.into()])).collect(),
        allocatable: capacity.clone(),
        capacity,
        offerings: ZONES.map(|zone| offering(zone, keys::ON_DEMAND, price)).into(),
        ..InstanceType::default()
    }
}

/// The pods of a ReplicaSet in the namespace `default`, labelled `app`.
pub fn shape(app: &str, millicores: i64, mebibytes: i64) -> PodShape {
    PodShape {
        namespace: "default".into(),
        labels: labels([("app", app)]),
        owner: Some(Owner { kind: "ReplicaSet".into(), name: app.into() }),
        requests: [(CPU, millicores), (MEMORY, mebibytes * MI), (PODS, 1)].into_iter().collect(),
        ..PodShape::default()
    }
}

/// A pod for which kube-scheduler has found no node.
pub fn pod(name: &str, shape: impl Into<Arc<PodShape>>) -> Pod {
    let shape = shape.into();
    let key: Key = format!("{}/{name}", shape.namespace).into();
    Pod { uid: key.clone(), key, unschedulable: true, shape, ..Pod::default() }
}

pub fn bound_pod(name: &str, node: &str, shape: impl Into<Arc<PodShape>>) -> Pod {
    Pod { node_name: Some(node.into()), unschedulable: false, ready: true, ..pod(name, shape) }
}

pub fn one_of(key: &str, values: &[&str]) -> Requirement {
    Requirement::new(key, Operator::In, values.iter().copied())
}

pub fn node_term(requirement: Requirement) -> NodeTerm {
    NodeTerm { labels: vec![requirement], fields: Vec::new() }
}

/// A required spread of `app`, with `maxSkew: 1` and the default policies.
pub fn spread(key: &str, app: &str) -> Spread {
    let selector = Some(vec![one_of("app", &[app])]);
    Spread {
        topology_key: key.into(),
        max_skew: 1,
        required: true,
        selector,
        honor_node_affinity: true,
        ..Spread::default()
    }
}

/// A term that selects `app` in the namespace `default`.
pub fn pod_term(key: &str, app: &str) -> PodTerm {
    let selector = Some(vec![one_of("app", &[app])]);
    PodTerm { topology_key: key.into(), selector, namespaces: vec!["default".into()], namespace_selector: None }
}
