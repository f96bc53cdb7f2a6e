//! The pods that matter to a solve, sorted into likenesses.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_model::{Cluster, Pod, PodShape};

use super::classes::Likeness;
use super::devices::Demands;
use super::reach::Refused;
use super::volumes::Volumes;
use super::{Machine, MovablePod, limits};
use crate::bits::Bits;
use crate::interner::Interner;
use crate::{Input, bookings};

#[derive(Default)]
pub(super) struct Census<'a> {
    pub shapes: Vec<&'a PodShape>,
    pub likenesses: Interner<Likeness<'a>>,
    /// With a likeness in place of the class.
    pub pods: Vec<MovablePod<'a>>,
    pub residents: Vec<(usize, usize)>,
    /// By DaemonSet: the hosts that run its pod, and the newest of those pods.
    pub daemons: Vec<(Bits, Option<&'a Pod>)>,
    /// The bound pods that may have devices, each with its host.
    pub device_users: Vec<(usize, &'a Pod)>,
    pub static_pods: Vec<&'a Pod>,
}

impl<'a> Census<'a> {
    pub fn new(
        input: Input<'a>,
        machines: &[Machine],
        host_by_name: &FxHashMap<&str, usize>,
        is_movable: impl Fn(&Pod, Option<&Machine>) -> bool,
    ) -> (Self, Demands<'a>) {
        let cluster = input.cluster;
        let present = present_pods(cluster, machines, host_by_name, is_movable);
        let volumes = Volumes::new(cluster, present.iter().map(|(pod, ..)| *pod));
        let mut demands = Demands::new(cluster, present.iter().map(|(pod, ..)| *pod));
        let sets = cluster.daemon_sets.keys().enumerate();
        let sets: FxHashMap<_, _> = sets.filter_map(|(index, key)| Some((key.split_once('/')?, index))).collect();

        let mut census = Self { daemons: vec![Default::default(); cluster.daemon_sets.len()], ..Self::default() };
        let mut shapes = FxHashMap::default();
        for (pod, host, movable) in present {
            let (shape, set, uses_devices, is_static) = *shapes.entry(Arc::as_ptr(&pod.shape)).or_insert_with(|| {
                census.shapes.push(&pod.shape);
                let owner = pod.shape.owner.as_ref().filter(|owner| owner.kind == "DaemonSet");
                let set = owner.and_then(|owner| sets.get(&(pod.shape.namespace.as_str(), owner.name.as_str())));
                (census.shapes.len() - 1, set.copied(), cluster.uses_devices(&pod.shape), pod.shape.is_owned_by("Node"))
            });
            let (volumes, mut obstacle) = volumes.needs(pod);
            let terminating = pod.deleted.is_some() && !movable;
            let refusal = cluster.rejection_of(pod).filter(|_| movable);
            let refused = refusal.map(|refusal| Refused { rejection: refusal, pools: refusal.pools_closed_to(pod) });
            let brake = cluster.brake_on(pod, input.now).filter(|_| movable);
            let devices = (movable && uses_devices).then(|| demands.of_pod(pod));
            let devices = devices.and_then(|it| it.map(Box::new).map_err(|why| obstacle.get_or_insert(why)).ok());
            census.device_users.extend(host.filter(|_| uses_devices).map(|host| (host, pod)));
            census.static_pods.extend(is_static.then_some(pod));
            let likeness = Likeness { shape, volumes, devices, movable, terminating, refused, brake };
            let class = census.likenesses.intern(likeness);
            if movable {
                obstacle = obstacle.or_else(|| limits::excess(&pod.shape)).or_else(|| bookings::obstacle(cluster, pod));
                census.pods.push(MovablePod { pod, class, host, obstacle: obstacle.map(Box::new) });
            } else if let Some(host) = host {
                census.residents.push((host, class));
                if let Some((running, newest)) = set.map(|set| &mut census.daemons[set]) {
                    running.insert(host);
                    *newest = newest.filter(|newest| newest.created >= pod.created).or(Some(pod));
                }
            }
        }
        (census, demands)
    }
}

/// The pods that are on a machine or may be given a place, each with its host and whether it is movable.
fn present_pods<'a>(
    cluster: &'a Cluster,
    machines: &[Machine],
    host_by_name: &FxHashMap<&str, usize>,
    is_movable: impl Fn(&Pod, Option<&Machine>) -> bool,
) -> Vec<(&'a Pod, Option<usize>, bool)> {
    let (mut present, mut refused) = (Vec::with_capacity(cluster.pods.len()), FxHashSet::default());
    for pod in cluster.pods.values().filter(|pod| !pod.terminal) {
        let host = pod.node_name.as_deref().and_then(|name| host_by_name.get(name)).copied();
        present.push((&**pod, host, is_movable(pod, host.map(|host| &machines[host]))));
        refused.extend(pod.is_pending().then(|| Arc::as_ptr(&pod.shape)));
    }
    // In a burst kube-scheduler takes minutes to try every pod, and its verdict on one replica holds for the rest.
    let is_twin =
        |pod: &Pod| pod.is_waiting() && pod.volume_claims.is_empty() && refused.contains(&Arc::as_ptr(&pod.shape));
    present.retain_mut(|(pod, host, movable)| {
        *movable = *movable || (host.is_none() && is_twin(pod));
        *movable || host.is_some()
    });
    present
}
