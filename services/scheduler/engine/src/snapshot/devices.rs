//! Devices in a solve.
//!
//! The allocator has the last word on whether a node holds some claims. Each driver's devices are also a dimension,
//! in which a pod needs the least that it can do with, so that the packer sees what devices cost.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_devices::{Allocator, Demand, DemandId, Needs, Published, Stock};
use tenon_model::{Cause, Cluster, DevicePool, InstanceType, NodeTerm, Pod, PodShape, keys};

use super::Machine;
use super::amounts::{Dimensions, PLENTY};
use crate::Input;

/// Of a type's newest nodes, the one with most devices corrects its template. One may have lost a device.
const WITNESSES: usize = 3;

/// Demands, each with a number of pods.
pub(crate) type Claims = [(DemandId, u32)];

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct DeviceNeeds<'a> {
    pub demand: Option<DemandId>,
    /// The node must match one term of each list.
    pub topology: Vec<&'a [NodeTerm]>,
    /// The claims that other pods use too.
    pub shared: Vec<&'a str>,
}

/// Collects what pods demand.
pub(super) struct Demands<'a> {
    cluster: &'a Cluster,
    allocator: Allocator,
    /// How many pods name each ResourceClaim.
    users: FxHashMap<&'a str, u32>,
    all: BTreeSet<DemandId>,
}

impl<'a> Demands<'a> {
    pub fn new(cluster: &'a Cluster, pods: impl Iterator<Item = &'a Pod>) -> Self {
        let mut users = FxHashMap::default();
        for claim in pods.take_while(|_| !cluster.resource_claims.is_empty()).flat_map(Pod::lasting_claims) {
            *users.entry(&**claim).or_default() += 1;
        }
        Self { cluster, allocator: Allocator::new(cluster), users, all: BTreeSet::new() }
    }

    /// Fails with why no node can run the pod.
    pub fn of_pod(&mut self, pod: &'a Pod) -> Result<DeviceNeeds<'a>, Cause> {
        let is_shared = |claim: &str| self.users.get(claim).is_some_and(|users| *users > 1);
        let Needs { demand, topology, shared } = Needs::of(self.cluster, pod, is_shared)?;
        Ok(DeviceNeeds { demand: self.add(demand)?, topology, shared })
    }

    pub fn of_daemon(&mut self, shape: &PodShape) -> Option<DemandId> {
        let demand = self.cluster.uses_devices(shape).then(|| Demand::of_shape(self.cluster, shape))?;
        self.add(demand).ok()?
    }

    fn add(&mut self, demand: Demand) -> Result<Option<DemandId>, Cause> {
        let id = (!demand.is_empty()).then(|| self.allocator.demand(demand)).transpose()?;
        self.all.extend(id);
        Ok(id)
    }
}

pub(crate) struct Devices<'a> {
    cluster: &'a Cluster,
    allocator: RefCell<Allocator>,
    published: Published<'a>,
    /// By pool and type: what its nodes have published.
    learnt: FxHashMap<(&'a str, &'a str), Vec<DevicePool>>,
    /// By the addresses of what has been learnt and of what the type lists.
    templates: RefCell<FxHashMap<[*const DevicePool; 2], Stock>>,
    /// What each demand takes at the least, by driver.
    least: BTreeMap<DemandId, Vec<(String, u32)>>,
}

impl fmt::Debug for Devices<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Devices").field("least", &self.least).finish_non_exhaustive()
    }
}

impl<'a> Devices<'a> {
    /// `None` if no pod asks for any.
    pub(super) fn new(input: Input<'a>, demands: Demands<'a>, machines: &[Machine<'a>]) -> Option<Self> {
        let (cluster, _) = (input.cluster, demands.all.first()?);
        let published = Published::new(cluster);
        let learnt = learn(input, &published, machines);
        let (allocator, templates, least) = (demands.allocator.into(), RefCell::default(), BTreeMap::new());
        let mut devices = Self { cluster, allocator, published, learnt, templates, least };

        let listed = input.catalogs.values().flat_map(|it| &it.instance_types).map(|kind| (None, kind));
        let corrected = devices.learnt.keys().filter_map(|(pool, name)| {
            let catalog = input.catalogs.get(&cluster.pools.get(*pool)?.spec.node_class)?;
            Some((Some(*pool), catalog.instance_types.iter().find(|kind| kind.name == *name)?))
        });
        let stocks: BTreeSet<_> = listed.chain(corrected).map(|(pool, kind)| devices.template(pool, kind)).collect();
        let (stocks, allocator) = (Vec::from_iter(stocks), devices.allocator.get_mut());
        devices.least = demands.all.into_iter().map(|it| (it, allocator.least(&stocks, it))).collect();
        Some(devices)
    }

    /// The drivers whose devices are a dimension.
    pub fn counted_drivers(&self) -> Vec<String> {
        let drivers: BTreeSet<_> = self.least.values().flatten().map(|(driver, _)| driver).collect();
        drivers.into_iter().cloned().collect()
    }

    pub fn add_least(&self, dimensions: &Dimensions, demand: DemandId, requests: &mut [i64]) {
        for (at, driver) in dimensions.of_devices() {
            requests[at] +=
                self.least[&demand].iter().filter(|it| it.0 == driver).map(|it| i64::from(it.1)).sum::<i64>();
        }
    }

    /// What the nodes of a pool and type have published, if any has.
    pub fn learnt(&self, pool: Option<&'a str>, kind: &'a InstanceType) -> &[DevicePool] {
        pool.and_then(|pool| self.learnt.get(&(pool, &kind.name))).map_or(&[], Vec::as_slice)
    }

    /// What a new node of a type will have.
    pub fn template(&self, pool: Option<&'a str>, kind: &'a InstanceType) -> Stock {
        let key = [self.learnt(pool, kind), &kind.devices].map(<[_]>::as_ptr);
        let stock = || self.allocator.borrow_mut().stock(&[], self.expected(pool, kind));
        *self.templates.borrow_mut().entry(key).or_insert_with(stock)
    }

    fn expected(&self, pool: Option<&'a str>, kind: &'a InstanceType) -> Vec<Arc<DevicePool>> {
        kind.expected_devices(self.learnt(pool, kind)).cloned().map(Arc::new).collect()
    }

    /// What a machine has left. While it boots as `kind`, that type's template stands in for drivers that are silent.
    pub fn of_machine(&self, machine: &Machine<'a>, kind: Option<&'a InstanceType>) -> Stock {
        let (pool, name) = (machine.claim.and_then(|claim| claim.pool()), machine.name());
        match (self.published.on(name), kind) {
            ([], Some(kind)) => self.template(pool, kind),
            (published, _) => {
                let expected = kind.into_iter().flat_map(|kind| self.expected(pool, kind));
                let silent = expected.filter(|it| !self.published.has_driver(name, &it.driver));
                self.allocator.borrow_mut().stock(published, silent)
            }
        }
    }

    /// Adds a node's devices to its room: as extended resources that it lacks, and in their own dimensions.
    pub fn add_room(&self, dimensions: &Dimensions, stock: Stock, room: &mut [i64]) {
        if stock == Stock::default() {
            return;
        }
        let mut allocator = self.allocator.borrow_mut();
        for (resource, room) in dimensions.resources.iter().zip(&mut *room) {
            if *room == 0 && self.cluster.class_backing(resource).is_some() {
                *room = allocator.backing(self.cluster, stock, resource) as i64;
            }
        }
        for (at, driver) in dimensions.of_devices() {
            room[at] = allocator.count(stock, driver).map_or(PLENTY, |(all, _)| all as i64);
        }
    }

    /// For each dimension of devices, the fewest that any of `stocks` has free.
    pub fn free<'s>(&'s self, dimensions: &'s Dimensions, stocks: &'s [Stock]) -> impl Iterator<Item = (usize, i64)> {
        dimensions.of_devices().filter_map(|(at, driver)| {
            let counts = stocks.iter().filter_map(|stock| self.allocator.borrow().count(*stock, driver));
            Some((at, counts.map(|(_, free)| free as i64).min()?))
        })
    }

    /// What is left once a pod that will come whatever Tenon plans has had its turn.
    pub fn after(&self, stock: Stock, demand: DemandId) -> Stock {
        self.allocator.borrow_mut().take(stock, demand).unwrap_or(stock)
    }

    /// The same, for a bound pod whose claims are not seen to be allocated.
    pub fn after_bound(&self, stock: Stock, pod: &Pod) -> Stock {
        let demand = Some(Demand::unallocated(self.cluster, pod)).filter(|demand| !demand.is_empty());
        let demand = demand.and_then(|demand| self.allocator.borrow_mut().demand(demand).ok());
        demand.map_or(stock, |demand| self.after(stock, demand))
    }

    /// Whether a stock holds some pods, and `more` as well.
    pub fn holds(&self, stock: Stock, claims: &Claims, more: Option<(DemandId, u32)>) -> bool {
        self.allocator.borrow_mut().holds(stock, claims.iter().copied().chain(more))
    }

    /// Those that a new node of a type must wait for.
    pub fn drivers(&self, stock: Stock, kind: &InstanceType, claims: &Claims) -> BTreeSet<String> {
        let mut allocator = self.allocator.borrow_mut();
        let is_advertised = |resource: &str| kind.allocatable.get(resource) > 0;
        claims.iter().flat_map(|(demand, _)| allocator.drivers(stock, *demand, is_advertised)).collect()
    }

    /// As [`Allocator::refusal`].
    pub fn refusal(&self, stock: Stock, demand: DemandId) -> Result<(usize, String), String> {
        self.allocator.borrow_mut().refusal(stock, demand)
    }
}

fn learn<'a>(
    input: Input<'a>,
    published: &Published,
    machines: &[Machine<'a>],
) -> FxHashMap<(&'a str, &'a str), Vec<DevicePool>> {
    let (cluster, mut witnesses) = (input.cluster, FxHashMap::<_, Vec<_>>::default());
    for (claim, node) in machines.iter().filter_map(|it| it.claim.zip(it.node)) {
        if let (Some(pool), Some(kind), [_, ..]) =
            (claim.pool(), claim.labels.get(keys::INSTANCE_TYPE), published.on(&node.name))
        {
            witnesses.entry((pool, kind.as_str())).or_default().push((claim, node));
        }
    }
    let live = witnesses.into_iter().filter_map(|(key, mut nodes)| {
        nodes.sort_by_key(|(claim, _)| Reverse(claim.created));
        let current = nodes
            .into_iter()
            .filter(|(claim, node)| cluster.observe_room(claim, node, std::iter::empty(), input.now).is_some());
        let templates = current.take(WITNESSES).map(|(_, node)| published.template(&node.name));
        Some((key, templates.min_by_key(|it| Reverse(it.iter().map(|pool| pool.devices.len()).sum::<usize>()))?))
    });
    let rooms = cluster.pools.values().flat_map(|pool| cluster.remembered_room(pool, input.now));
    let remembered = rooms.map(|room| ((&*room.pool, room.instance_type.as_str()), room.devices.clone()));
    remembered.chain(live).filter(|(_, template)| !template.is_empty()).collect()
}
