//! Small clusters that mix every scheduling rule. All objects are ones that Kubernetes accepts.

use std::sync::Arc;

use tenon_model::*;

use super::scenario::*;
use crate::random::Random;

const GPU: &str = "example.com/gpu";
const CORES: &str = "example.com/cores";
const DRIVER: &str = "disk.example.com";
const NAMESPACES: [&str; 2] = ["default", "other"];
const APPS: [&str; 6] = ["app-0", "app-1", "app-2", "app-3", "app-4", "app-5"];
const TOPOLOGY_KEYS: [&str; 8] =
    [keys::ZONE, keys::ZONE, keys::ZONE, keys::HOSTNAME, keys::HOSTNAME, keys::HOSTNAME, keys::CAPACITY_TYPE, "slot"];

/// The same seed gives the same cluster: up to 3 pools, 7 types, 4 nodes, 2 DaemonSets and 6 workloads.
///
/// All pods have priority 0, so that kube-scheduler preempts none. Pending pods may fit the nodes that exist.
pub fn random_cluster(seed: u64) -> Scenario {
    let mut dice = Dice(Random(seed));
    let types: Vec<_> = (0..dice.between(2, 7)).map(|index| dice.instance_type(index)).collect();
    let pools: Vec<_> = (0..dice.between(1, 3)).map(|index| dice.pool(index)).collect();
    let mut scenario = Scenario::new(types.clone(), pools.clone());
    for name in NAMESPACES {
        let labels = labels([("kubernetes.io/metadata.name", name)]);
        scenario.cluster.insert(Object::Namespace(Namespace { name: name.into(), labels }.into()));
    }
    for (name, zones) in [("anywhere", &[][..]), ("zonal", &ZONES[1..])] {
        let allowed_topologies = zones.iter().map(|zone| node_term(one_of(keys::ZONE, &[zone]))).collect();
        let class = StorageClass {
            name: name.into(),
            driver: DRIVER.into(),
            wait_for_first_consumer: true,
            allowed_topologies,
        };
        scenario.cluster.insert(Object::StorageClass(class.into()));
    }
    for index in 0..dice.between(0, 2) {
        let name = format!("daemon-{index}");
        let mut daemon = shape(&name, dice.pick(&[50, 100, 300]), 64);
        daemon.tolerations.extend(dice.maybe(70, |_| Toleration::default()));
        daemon.node_affinity.extend(dice.maybe(40, |dice| node_term(dice.node_requirement())));
        daemon.host_ports.extend(dice.maybe(30, |_| port(9000 + index as u16)));
        scenario.add_daemon_set(&name, daemon);
    }
    for index in 0..dice.between(0, 4) {
        let pool = dice.maybe(70, |dice| dice.pick(&pools).name);
        dice.add_node(&mut scenario, &format!("node-{index}"), &types, pool.as_deref());
    }
    for app in &APPS[..dice.between(1, APPS.len())] {
        dice.add_workload(&mut scenario, app);
    }
    scenario
}

fn port(port: u16) -> HostPort {
    HostPort { ip: String::new(), port, protocol: "TCP".into() }
}

pub(super) struct Dice(pub Random);

impl Dice {
    pub fn between(&mut self, least: usize, most: usize) -> usize {
        least + self.0.below(most - least + 1)
    }

    pub fn chance(&mut self, percent: usize) -> bool {
        self.0.below(100) < percent
    }

    pub fn maybe<T>(&mut self, percent: usize, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.chance(percent).then(|| make(self))
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.0.below(items.len())].clone()
    }

    fn instance_type(&mut self, index: usize) -> InstanceType {
        let (cpus, per_cpu) = (self.pick(&[2, 2, 4, 4, 8, 16]), self.pick(&[2, 4, 8]));
        let price = cpus as f64 * (0.03 + 0.004 * per_cpu as f64) * (0.7 + self.0.fraction());
        let mut kind = instance_type(&format!("type-{index}"), cpus, cpus * per_cpu, price);
        kind.labels.insert(keys::ARCH.into(), vec![self.pick(&["amd64", "amd64", "arm64"]).into()]);
        kind.labels.insert(CORES.into(), vec![cpus.to_string()]);
        kind.capacity.set(PODS, self.pick(&[8, 20, 110]));
        kind.capacity.0.extend(self.maybe(25, |dice| (GPU.into(), dice.pick(&[1, 4]))));
        kind.allocatable = kind.capacity.clone();
        kind.allocatable.set(CPU, cpus * 1000 - 100);
        kind.attach_limits.extend(self.maybe(60, |dice| (DRIVER.into(), dice.pick(&[2, 3, 8]))));
        if self.chance(50) {
            kind.offerings
                .extend(ZONES.map(|zone| offering(zone, keys::SPOT, price * (0.3 + 0.4 * self.0.fraction()))));
        }
        kind.offerings.retain(|_| self.chance(90));
        kind.offerings.iter_mut().for_each(|offering| offering.available = self.chance(92));
        kind.offerings.extend(self.maybe(10, |dice| Offering {
            reservation: Some(Reservation { id: format!("reservation-{index}"), remaining: dice.between(0, 2) as u32 }),
            ..offering(dice.pick(&ZONES), keys::RESERVED, price / 1e6)
        }));
        kind
    }

    fn pool(&mut self, index: usize) -> NodePool {
        let mut pool = NodePool { weight: self.pick(&[0, 0, 10]), ..pool(&format!("pool-{index}")) };
        pool.labels.extend(self.maybe(50, |dice| ("team".into(), dice.pick(&["red", "blue"]).into())));
        let effects = [Effect::NoSchedule, Effect::NoSchedule, Effect::NoExecute, Effect::PreferNoSchedule];
        pool.spec.taints.extend(self.maybe(25, |dice| Taint::new("dedicated", dice.pick(&effects))));
        let rules = &mut pool.spec.requirements;
        rules.extend(self.maybe(25, |dice| one_of(keys::ZONE, &ZONES[dice.between(1, 2)..])));
        rules.extend(self.maybe(30, |_| one_of(keys::CAPACITY_TYPE, &[keys::ON_DEMAND])));
        rules.extend(self.maybe(40, |dice| one_of("slot", &["1", "2", "3"][dice.between(0, 2)..])));
        rules.extend(self.maybe(10, |_| Requirement::new(CORES, Operator::Lt, ["9"])));
        let any_type = Requirement::new::<&str>(keys::INSTANCE_TYPE, Operator::Exists, []);
        rules.extend(self.maybe(10, |_| Requirement { min_values: Some(2), ..any_type }));
        pool.limits.0.extend(self.maybe(20, |dice| (CPU.into(), dice.between(4, 40) as i64 * 1000)));
        pool.limits.0.extend(self.maybe(12, |dice| (NODES.into(), dice.between(1, 6) as i64)));
        pool
    }

    fn node_requirement(&mut self) -> Requirement {
        match self.0.below(9) {
            0 | 1 => one_of(keys::ZONE, &[self.pick(&ZONES)]),
            2 => Requirement::new(keys::ZONE, Operator::NotIn, [self.pick(&ZONES)]),
            3 => one_of(keys::ARCH, &[self.pick(&["amd64", "amd64", "arm64"])]),
            4 => one_of(keys::CAPACITY_TYPE, &[self.pick(&[keys::SPOT, keys::ON_DEMAND])]),
            5 => Requirement::new(CORES, self.pick(&[Operator::Gt, Operator::Lt]), [self.pick(&["3", "5"])]),
            6 => Requirement::new::<&str>("team", self.pick(&[Operator::Exists, Operator::DoesNotExist]), []),
            7 => Requirement::new("slot", self.pick(&[Operator::In, Operator::NotIn]), [self.pick(&["2", "3"])]),
            _ => Requirement::new(keys::INSTANCE_TYPE, Operator::NotIn, ["type-0"]),
        }
    }

    fn add_node(&mut self, scenario: &mut Scenario, name: &str, types: &[InstanceType], pool: Option<&str>) {
        scenario.add_node(name, &self.pick(types).name, self.pick(&ZONES), pool);
        let mut node = Node::clone(&scenario.cluster.nodes[name]);
        node.cordoned = self.chance(8);
        node.taints.extend(node.cordoned.then(|| Taint::new(keys::UNSCHEDULABLE_TAINT, Effect::NoSchedule)));
        for set in scenario.cluster.daemon_sets.clone().values() {
            if set.shape.selects(name, &node.labels) && !node.taints.iter().any(|taint| set.shape.is_barred_by(taint)) {
                scenario.add_pod(bound_pod(&format!("{}-{name}", set.shape.labels["app"]), name, set.shape.clone()));
            }
        }
        scenario.cluster.insert(Object::Node(node.into()));
    }

    /// Mostly about the workload itself.
    fn pod_term(&mut self, app: &str, namespace: &str) -> PodTerm {
        let target = if self.chance(65) { app } else { self.pick(&APPS[..3]) };
        let term = pod_term(self.pick(&TOPOLOGY_KEYS), target);
        match self.0.below(6) {
            0 => PodTerm { namespaces: Vec::new(), namespace_selector: Some(Vec::new()), ..term },
            1 => PodTerm { namespaces: NAMESPACES.map(String::from).into(), ..term },
            _ => PodTerm { namespaces: vec![namespace.into()], ..term },
        }
    }

    fn spread(&mut self, app: &str) -> Spread {
        let (required, target) = (self.chance(80), if self.chance(90) { app } else { APPS[0] });
        Spread {
            max_skew: self.pick(&[1, 1, 2]),
            required,
            min_domains: self.maybe(10, |dice| dice.pick(&[2, 3, 4])).filter(|_| required),
            honor_node_affinity: self.chance(85),
            honor_node_taints: self.chance(30),
            ..spread(self.pick(&TOPOLOGY_KEYS), target)
        }
    }

    fn workload(&mut self, app: &str) -> PodShape {
        let mut shape = shape(app, self.pick(&[100, 250, 500, 1000, 1500, 3000]), self.pick(&[128, 512, 2048, 6000]));
        let namespace = NAMESPACES[usize::from(self.chance(15))];
        shape.namespace = namespace.into();
        shape.requests.0.extend(self.maybe(8, |_| (GPU.into(), 1)));
        shape.node_selector.extend(self.maybe(8, |dice| ("team".into(), dice.pick(&["red", "blue"]).into())));
        shape.node_affinity = (0..self.pick(&[0, 0, 0, 1, 1, 2])).map(|_| node_term(self.node_requirement())).collect();
        shape.tolerations.extend(self.maybe(50, |_| Toleration { key: "dedicated".into(), ..Toleration::default() }));
        shape.host_ports.extend(self.maybe(10, |dice| port(dice.pick(&[80, 80, 9000]))));
        shape.spread = (0..self.pick(&[0, 0, 0, 1, 1, 2])).map(|_| self.spread(app)).collect();
        shape.spread.dedup_by(|a, b| a.topology_key == b.topology_key);
        shape.affinity.extend(self.maybe(12, |dice| dice.pod_term(app, namespace)));
        shape.anti_affinity.extend(self.maybe(20, |dice| dice.pod_term(app, namespace)));
        shape
            .preferred_node_affinity
            .extend(self.maybe(12, |it| Weighted { weight: 5, term: node_term(it.node_requirement()) }));
        shape.preferred_affinity.extend(self.maybe(6, |it| Weighted { weight: 5, term: it.pod_term(app, namespace) }));
        shape
            .preferred_anti_affinity
            .extend(self.maybe(10, |it| Weighted { weight: 5, term: it.pod_term(app, namespace) }));
        shape
    }

    fn add_workload(&mut self, scenario: &mut Scenario, app: &str) {
        let (shape, stateful) = (Arc::new(self.workload(app)), self.chance(15));
        let nodes: Vec<_> = scenario.cluster.nodes.values().cloned().collect();
        for index in 0..self.pick(&[1, 2, 3, 4, 6, 9]) {
            let name = format!("{app}-{index}");
            let node = self.maybe(20, |dice| nodes.get(dice.0.below(4))).flatten().filter(|node| {
                let mut used = shape.requests.clone();
                let there = scenario.cluster.pods.values().filter(|pod| pod.node_name.as_ref() == Some(&node.name));
                there.for_each(|pod| used.add(&pod.shape.requests));
                !stateful
                    && used.fits_in(&node.allocatable)
                    && !node.taints.iter().any(|taint| shape.is_barred_by(taint))
            });
            let mut pod =
                node.map_or_else(|| pod(&name, shape.clone()), |node| bound_pod(&name, &node.name, shape.clone()));
            if stateful {
                pod.volume_claims.push(self.add_volume_claim(scenario, &shape.namespace, &name));
            }
            scenario.add_pod(pod);
        }
    }

    fn add_volume_claim(&mut self, scenario: &mut Scenario, namespace: &str, name: &str) -> Key {
        let key: Key = format!("{namespace}/data-{name}").into();
        let volume = self.maybe(50, |dice| Volume {
            name: format!("volume-{name}").into(),
            driver: Some(DRIVER.into()),
            node_affinity: vec![node_term(one_of(keys::ZONE, &[dice.pick(&ZONES)]))],
        });
        let claim = VolumeClaim {
            key: key.clone(),
            storage_class: Some(self.pick(&["anywhere", "zonal"]).into()),
            volume: volume.as_ref().map(|volume| volume.name.clone()),
            ..VolumeClaim::default()
        };
        scenario.cluster.insert(Object::VolumeClaim(claim.into()));
        volume.into_iter().for_each(|volume| drop(scenario.cluster.insert(Object::Volume(volume.into()))));
        key
    }
}
