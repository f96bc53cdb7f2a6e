//! The input, compiled once into numbers, bitsets and classes. It never changes: trials happen on a
//! [`State`](crate::state::State).

pub(crate) mod amounts;
pub(crate) mod by_site;
mod census;
mod classes;
pub(crate) mod devices;
mod fit;
pub(crate) mod groups;
mod hosts;
pub(crate) mod labels;
mod lasting;
mod limits;
pub(crate) mod market;
mod open_labels;
mod pools;
mod prepaid;
pub(crate) mod reach;
mod room;
mod volumes;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;
use tenon_devices::{DemandId, Stock};
use tenon_model::{Cause, InstanceType, Pod, PodShape, keys};

use self::amounts::{Amounts, Dimensions};
use self::by_site::BySite;
use self::census::Census;
pub(crate) use self::classes::Class;
use self::classes::Classes;
use self::devices::{Claims, Demands, Devices};
use self::fit::FitSpec;
use self::groups::{Group, Topology};
pub(crate) use self::hosts::{Host, Machine};
use self::labels::Vocabulary;
use self::market::{KindCache, Market};
use self::prepaid::Prepaid;
use self::reach::Reach;
use self::room::SeenRoom;
use self::volumes::SeenLimits;
use crate::Input;
use crate::bits::Bits;
use crate::on_demand::Floor;

pub(crate) struct Snapshot<'a> {
    pub input: Input<'a>,
    pub dimensions: Dimensions<'a>,
    pub market: Market<'a>,
    pub floors: Vec<Floor<'a>>,
    /// The running ones first.
    pub hosts: Vec<Host<'a>>,
    pub host_by_name: FxHashMap<&'a str, usize>,
    /// The pods that may be given a place, in the order of their keys.
    pub pods: Vec<MovablePod<'a>>,
    /// The host and class of each pod that stays where it is.
    pub residents: Vec<(usize, usize)>,
    /// The host and class of each DaemonSet pod that is yet to come.
    pub awaited: Vec<(usize, usize)>,
    pub classes: Vec<Class>,
    pub groups: Vec<Group<'a>>,
    /// By group: whether a DaemonSet's pods are members.
    pub has_daemons: Vec<bool>,
    pub topologies: Vec<Topology<'a>>,
    pub reaches: Vec<Reach<'a>>,
    pub fits: Vec<FitSpec>,
    // Worked out on first use, since most pods of a large cluster are never moved.
    hosts_by_reach: Vec<OnceLock<Bits>>,
    kinds_by_fit: Vec<OnceLock<BySite<Bits>>>,
}

pub(crate) struct MovablePod<'a> {
    pub pod: &'a Pod,
    /// With all of its preferences.
    pub class: usize,
    /// Where it is bound.
    pub host: Option<usize>,
    /// Why no node can run it, whatever is launched. Boxed, since few pods have one.
    pub obstacle: Option<Box<Cause>>,
}

/// What the parts of a snapshot are compiled from.
struct Basis<'a> {
    input: Input<'a>,
    vocabulary: Vocabulary<'a>,
    dimensions: Dimensions<'a>,
    daemons: Vec<Daemon<'a>>,
    seen_limits: SeenLimits<'a>,
    seen_room: SeenRoom<'a>,
    devices: Option<Rc<Devices<'a>>>,
}

struct Daemon<'a> {
    shape: &'a PodShape,
    reach: Reach<'a>,
    requests: Amounts,
    demand: Option<DemandId>,
}

impl<'a> Snapshot<'a> {
    /// `is_movable` picks the pods that trials may place, given the machine that each is bound to.
    pub fn new(input: Input<'a>, is_movable: impl Fn(&Pod, Option<&Machine>) -> bool) -> Self {
        let machines = Machine::all(input.cluster);
        let named = machines.iter().enumerate().filter(|(_, machine)| machine.node.is_some());
        let host_by_name: FxHashMap<_, _> = named.map(|(index, machine)| (machine.name(), index)).collect();
        let (mut census, demands) = Census::new(input, &machines, &host_by_name, is_movable);
        let basis = Basis::new(input, &census, demands, &machines);

        let mut hosts = Host::all(&basis, &machines);
        let staying = hosts.iter().filter(|host| !host.machine.is_leaving());
        let promised: Vec<_> = staying.flat_map(|host| host.outlook.reservations.iter().copied()).collect();
        let market = Market::new(&basis, &promised, Prepaid::new(input, &machines));
        let classes = Classes::new(&basis, &market, &census.shapes, &census.likenesses);
        census.pods.iter_mut().for_each(|pod| pod.class = classes.of_likeness[pod.class]);
        census.residents.iter_mut().for_each(|(_, class)| *class = classes.of_likeness[*class]);

        let mut awaited = Vec::new();
        for ((daemon, (running, _)), class) in basis.daemons.iter().zip(&census.daemons).zip(&classes.of_daemon) {
            let lacking =
                (0..hosts.len()).filter(|host| !running.has(*host) && hosts[*host].may_be_within(&daemon.reach));
            awaited.extend(lacking.map(|host| (host, *class)));
        }
        if let Some(devices) = &basis.devices {
            for (host, pod) in &census.device_users {
                hosts[*host].stocks.iter_mut().for_each(|stock| *stock = devices.after_bound(*stock, pod));
            }
            for (host, demand) in
                awaited.iter().filter_map(|(host, class)| Some((*host, classes.classes[*class].demand?)))
            {
                hosts[host].stocks.iter_mut().for_each(|stock| *stock = devices.after(*stock, demand));
            }
        }
        let mut cache = KindCache::default();
        let topology =
            |(key, reach): &(&'a str, usize)| Topology::new(key, &classes.reaches[*reach], &hosts, &market, &mut cache);
        Self {
            input,
            topologies: classes.topologies.iter().map(topology).collect(),
            dimensions: basis.dimensions,
            market,
            floors: input.cluster.pools.values().filter_map(|pool| Floor::of(pool, &machines)).collect(),
            hosts,
            host_by_name,
            pods: census.pods,
            residents: census.residents,
            awaited,
            hosts_by_reach: vec![OnceLock::new(); classes.reaches.len()],
            kinds_by_fit: vec![OnceLock::new(); classes.fits.len()],
            classes: classes.classes.into_values(),
            groups: classes.groups.into_values(),
            has_daemons: classes.has_daemons,
            reaches: classes.reaches.into_values(),
            fits: classes.fits.into_values(),
        }
    }

    pub fn hosts_within(&self, reach: usize) -> &Bits {
        let within =
            || (0..self.hosts.len()).filter(|host| self.hosts[*host].is_within(&self.reaches[reach])).collect();
        self.hosts_by_reach[reach].get_or_init(within)
    }

    /// Whether a host's labels and taints suit a class.
    pub fn suits(&self, class: &Class, host: usize) -> bool {
        self.hosts_within(self.fits[class.fit].reach).has(host)
    }

    /// Whether a host's devices hold some claims and one pod more, whatever type it turns out to be.
    /// Out of line, so that the loops for pods without claims stay small.
    #[inline(never)]
    pub fn host_holds(&self, host: usize, claims: &Claims, demand: DemandId) -> bool {
        self.hosts[host].stocks.iter().all(|stock| self.market.holds(*stock, claims, Some((demand, 1))))
    }

    /// By site, the types whose labels, taints and DaemonSets suit a fit.
    pub fn kinds(&self, fit: usize) -> &BySite<Bits> {
        let spec = &self.fits[fit];
        let kinds = || BySite::new(spec.kinds(&self.market, &self.reaches[spec.reach]), Bits::default());
        self.kinds_by_fit[fit].get_or_init(kinds)
    }

    /// A class and its ever more relaxed forms.
    pub fn levels(&self, class: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(class), |class| self.classes[*class].relaxed)
    }

    /// A class without any preference.
    pub fn bare(&self, class: usize) -> usize {
        self.levels(class).last().unwrap_or(class)
    }

    /// The topologies in which a class counts or is counted.
    pub fn topologies_of(&self, class: &Class) -> impl Iterator<Item = usize> {
        class.wide.iter().filter_map(|role| self.groups[role.group].topology)
    }

    /// Whether two sites lie in the same domain of each of `topologies`.
    pub fn same_domains(&self, topologies: &[usize], a: usize, b: usize) -> bool {
        topologies.iter().map(|topology| &self.topologies[*topology].of_site).all(|domains| domains[a] == domains[b])
    }
}

impl<'a> Basis<'a> {
    fn new(input: Input<'a>, census: &Census<'a>, mut demands: Demands<'a>, machines: &[Machine<'a>]) -> Self {
        let cluster = input.cluster;
        let (mut vocabulary, mut resources, mut drivers) = (Vocabulary::default(), BTreeSet::new(), BTreeSet::new());
        for likeness in census.likenesses.iter() {
            let shape = census.shapes[likeness.shape];
            if !likeness.movable {
                limits::bounded(&shape.anti_affinity)
                    .iter()
                    .for_each(|it| vocabulary.add_topology_key(&it.topology_key));
                continue;
            }
            vocabulary.add_shape(shape, &likeness.volumes.topology);
            vocabulary.add_terms(likeness.devices.iter().flat_map(|it| &it.topology).copied().flatten());
            vocabulary.add_terms(likeness.refused.into_iter().flat_map(|it| &it.rejection.elsewhere));
            if likeness.volumes.shared.iter().any(|claim| claim.unbound) {
                vocabulary.add_topology_key(keys::ZONE);
            }
            resources.extend(shape.requests.iter().take(limits::MOST_RULES).map(|(name, _)| name));
            drivers.extend(likeness.volumes.drivers.iter().copied());
        }
        // Admission may change what a DaemonSet's pods ask for, so a live pod is a better guide than the template.
        let sets = cluster.daemon_sets.values().zip(&census.daemons);
        let sets: Vec<_> =
            sets.map(|(set, (_, live))| (&*set.shape, &live.map_or(&set.shape, |it| &it.shape).requests)).collect();
        for (shape, requests) in &sets {
            vocabulary.add_shape(shape, &[]);
            resources.extend(requests.iter().map(|(name, _)| name));
        }
        let reported = cluster.csi_nodes.values().chain(cluster.learnt_limits.values()).map(|it| &it.limits);
        let declared = input.catalogs.values().flat_map(|it| &it.instance_types).map(|kind| &kind.attach_limits);
        let limits = reported.chain(declared);
        drivers.retain(|driver| limits.clone().any(|limits| limits.contains_key(*driver)));

        let usual = Dimensions::USUAL;
        let resources = usual.into_iter().chain(resources.into_iter().filter(|name| !usual.contains(name))).collect();
        let daemon_demands: Vec<_> = sets.iter().map(|(shape, _)| demands.of_daemon(shape)).collect();
        let devices = Devices::new(input, demands, machines).map(Rc::new);
        let counted = devices.iter().flat_map(|it| it.counted_drivers()).collect();
        let dimensions = Dimensions { resources, drivers: drivers.into_iter().collect(), devices: counted };
        let daemon = |((shape, requests), demand)| Daemon {
            shape,
            reach: Reach::of(shape),
            requests: dimensions.requests(requests),
            demand,
        };
        let daemons = sets.into_iter().zip(daemon_demands).map(daemon).collect();
        let (seen_limits, seen_room) = (SeenLimits::new(cluster), SeenRoom::new(input, machines, &census.static_pods));
        Self { input, vocabulary, dimensions, daemons, seen_limits, seen_room, devices }
    }

    /// What a new node of a type has for its pods and DaemonSets.
    fn room_of(&self, pool: Option<&'a str>, kind: &'a InstanceType) -> (Amounts, Stock) {
        let limits = self.seen_limits.of(&kind.name, Some(&kind.attach_limits));
        let mut room = self.dimensions.room(&self.seen_room.of(pool, kind, &kind.allocatable), &limits);
        let Some(devices) = &self.devices else { return (room, Stock::default()) };
        let stock = devices.template(pool, kind);
        devices.add_room(&self.dimensions, stock, &mut room);
        (room, stock)
    }
}
