//! Empties a node through the Eviction API, tier by tier.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::{Cause, Cluster, Key, Object, Pod, Replicas, Taint, Workload, duration, is_unevictable_daemon};

use crate::actions::{evict, eviction_refusal};
use crate::effect::{Call, Guard, Listing, Task};
use crate::evacuation::Evacuation;
use crate::state::State;
use crate::step::{Result, Step};

/// What to do about a node's pods at one moment.
#[derive(Debug, Default, PartialEq)]
struct Round {
    evict: Vec<Arc<Pod>>,
    /// Past their last moment before the deadline, each with the seconds of grace that are left.
    delete: Vec<(Arc<Pod>, u64)>,
    /// Why each pod that could go next does not.
    blocked: Vec<Cause>,
    /// Those that the evacuation moves.
    evacuees: Vec<Arc<Pod>>,
    remaining: usize,
}

pub enum Progress {
    Done,
    /// How many pods are left, and what holds the first one up, if anything but its own shutdown does.
    Waiting {
        pods: usize,
        blocker: Option<Cause>,
    },
}

/// The terms of one node's drain.
#[derive(Debug, Clone, Copy, Default)]
pub struct Drain {
    pub since: Timestamp,
    pub deadline: Option<Timestamp>,
    /// The [evacuation](crate::evacuation) moves all but the node's own pods.
    pub is_evacuated: bool,
}

/// Whether a pod's successor may come to the same node, whatever its taints.
fn may_return(cluster: &Cluster, pod: &Pod) -> bool {
    let controller = Workload::of(&pod.shape).and_then(|workload| Replicas::new(cluster, workload).controller);
    pod.shape.may_return() || controller.is_some_and(|controller| controller.names_node)
}

impl Drain {
    /// Pods that the drain passes over stay until the machine stops.
    pub fn takes(&self, state: &State, pod: &Pod) -> bool {
        let cluster = &state.cluster;
        if pod.terminal || state.is_stuck(pod) || pod.shape.is_owned_by("Node") {
            false
        } else if pod.shape.belongs_to_node() {
            !pod.shape.tolerates(&Taint::disrupted()) && !is_unevictable_daemon(pod, &cluster.pdbs_of(&pod.shape))
        } else {
            // Evicting those that have come back would never end.
            let has_returned = pod.created > self.since && may_return(cluster, pod);
            !has_returned || (self.is_evacuated && !can_be_spared(state, pod))
        }
    }
}

/// Whether a pod may end with its machine: a move could evict it now, and the rest of its workload is elsewhere.
fn can_be_spared(state: &State, pod: &Pod) -> bool {
    let Some(workload) = Workload::of(&pod.shape) else { return false };
    let (replicas, pdbs) = (state.replicas(workload), state.cluster.pdbs_of(&pod.shape));
    state.pods_of(workload).all(|it| it.uid == pod.uid || it.node_name != pod.node_name)
        && !replicas.is_last(pod)
        && replicas.objection(pod, !pdbs.is_empty()).or_else(|| state.cluster.move_blocker(pod, state.now)).is_none()
}

/// Ordinary pods go first, then ordinary daemons, critical pods and critical daemons: each may rely on those after it.
/// Last come the pods that tolerate the drain's taint, and so ask to stay.
fn tier(pod: &Pod) -> (bool, bool, bool) {
    (pod.shape.may_return(), pod.shape.critical, pod.shape.is_owned_by("DaemonSet"))
}

fn plan<'a>(state: &State, pods: impl Iterator<Item = &'a Arc<Pod>>, drain: Drain) -> Round {
    let (cluster, now) = (&state.cluster, state.now);
    let pods: Vec<_> = pods.filter(|pod| drain.takes(state, pod)).collect();
    // A pod that may have long to wait for a place needs the daemons until it has gone.
    let is_evacuee = |pod: &Pod| drain.is_evacuated && !pod.shape.belongs_to_node();
    let tier = |pod: &Pod| (!is_evacuee(pod), tier(pod));
    let first_tier = pods.iter().map(|pod| tier(pod)).min();
    let mut round = Round { remaining: pods.len(), ..Round::default() };
    for pod in pods {
        let left = drain.deadline.map(|deadline| duration::between(now, deadline));
        let late = left.filter(|left| *left <= pod.shape.termination_grace_period);
        if let Some(left) = late {
            let grace = left.max(Duration::from_secs(1));
            if pod.deleted.is_none_or(|deleted| duration::between(now, deleted) > grace + Duration::from_secs(1)) {
                round.delete.push((pod.clone(), grace.as_secs()));
            }
        } else if is_evacuee(pod) {
            round.evacuees.push(pod.clone());
        } else if pod.deleted.is_none() && Some(tier(pod)) == first_tier {
            match cluster.eviction_blocker(pod, now) {
                Some(blocker) => round.blocked.push(blocker),
                None => round.evict.push(pod.clone()),
            }
        }
    }
    round
}

/// Evicts what can be evicted now.
pub fn step(cx: &mut Step, node: &Key, drain: Drain, evacuation: &Evacuation) -> Result<Progress> {
    let state = cx.state;
    let round = plan(state, state.pods_on(node), drain);
    // Nothing is evicted, nor the node taken to be empty, on the watch's word alone.
    if cx.attempt.timed_out || round.remaining == 0 || !round.evict.is_empty() || !round.delete.is_empty() {
        cx.call(Call::List(Listing::PodsOn(node.clone())))?;
    }
    if round.remaining == 0 {
        return Ok(Progress::Done);
    }
    cx.all(&round.delete, |cx, (pod, grace)| {
        let delete = Call::Delete { object: Object::Pod(pod.clone()), guard: Guard::Same, grace_seconds: Some(*grace) };
        cx.ask_then(delete, |cx| {
            cx.warning(
                pod,
                "Disrupted",
                "Deleted, because its node's terminationGracePeriod, or the cloud's notice, is running out",
            )
        })
    })?;
    let evicted = cx.each(&round.evict, evict)?;
    if !round.evacuees.is_empty() {
        cx.wake(Task::Evacuation);
    }
    let refusals = round.evict.iter().zip(evicted).filter_map(|(pod, it)| Some(eviction_refusal(pod, &it.err()?)));
    let hindrances = round.evacuees.iter().filter_map(|pod| Some(evacuation.hindrance(pod)?.cause().clone()));
    let blocker = round.blocked.into_iter().chain(refusals).chain(hindrances).next();
    Ok(Progress::Waiting { pods: round.remaining, blocker })
}

#[cfg(test)]
mod tests {
    use tenon_model::{DoNotDisrupt, Owner, PodShape, Toleration};

    use super::*;

    const NOW: Timestamp = Timestamp::constant(1000, 0);

    fn pod(name: &str, edit: impl FnOnce(&mut PodShape)) -> Arc<Pod> {
        let mut shape = PodShape { termination_grace_period: Duration::from_secs(30), ..PodShape::default() };
        edit(&mut shape);
        Arc::new(Pod { key: name.into(), shape: shape.into(), ..Pod::default() })
    }

    fn daemon(shape: &mut PodShape) {
        shape.owner = Some(Owner { kind: "DaemonSet".into(), name: "logs".into() });
    }

    #[test]
    fn tiers_go_one_after_another_and_tolerant_daemons_stay() {
        let mut pods = vec![
            pod("tolerant daemon", |shape| (shape.tolerations, ()) = (vec![Toleration::default()], daemon(shape))),
            pod("tolerant", |shape| shape.tolerations.push(Toleration::default())),
            pod("critical daemon", |shape| (shape.critical, ()) = (true, daemon(shape))),
            pod("critical", |shape| shape.critical = true),
            pod("daemon", daemon),
            pod("ordinary", |_| {}),
        ];
        while pods.len() > 1 {
            let round = plan(&State::of(Cluster::default(), NOW), pods.iter(), Drain::default());
            assert_eq!(round.evict, [pods.pop().unwrap()]);
        }
        assert_eq!(plan(&State::of(Cluster::default(), NOW), pods.iter(), Drain::default()), Round::default());
    }

    #[test]
    fn a_tolerant_pod_that_has_come_back_is_passed_over() {
        let back =
            Pod { created: NOW, ..Pod::clone(&pod("back", |shape| shape.tolerations.push(Toleration::default()))) };
        assert_eq!(plan(&State::of(Cluster::default(), NOW), [back.into()].iter(), Drain::default()), Round::default());
    }

    #[test]
    fn the_daemons_of_an_evacuated_node_stay_until_its_other_pods_have_gone() {
        let pods = [pod("critical", |shape| shape.critical = true), pod("daemon", daemon)];
        let round =
            plan(&State::of(Cluster::default(), NOW), pods.iter(), Drain { is_evacuated: true, ..Drain::default() });
        assert_eq!((round.evacuees, round.evict), (vec![pods[0].clone()], vec![]));
    }

    #[test]
    fn a_protected_pod_is_waited_for_until_its_last_moment() {
        let pods = [pod("protected", |shape| shape.do_not_disrupt = DoNotDisrupt::Always)];
        let round = |seconds| {
            let deadline = Some(duration::after(NOW, Duration::from_secs(seconds)));
            plan(&State::of(Cluster::default(), NOW), pods.iter(), Drain { deadline, ..Drain::default() })
        };
        assert_eq!((round(31).blocked.len(), round(31).delete), (1, vec![]));
        assert_eq!(round(20).delete, [(pods[0].clone(), 20)]);
        assert_eq!(round(0).delete, [(pods[0].clone(), 1)]);
    }
}
