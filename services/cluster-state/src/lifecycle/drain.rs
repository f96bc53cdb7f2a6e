//! Empties a node through the Eviction API, tier by tier.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryFutureExt};
use jiff::Timestamp;
use kube::api::ListParams;
use tenon_model::{Cluster, Key, Object, Pod, Replicas, Taint, Workload, duration, is_unevictable_daemon};
use tracing::{Instrument, Span};

use crate::error::{Error, Result};
use crate::leader::Leader;
use crate::mirror::Guard;

/// A pod this far past its grace period is on a kubelet that no longer answers.
const STUCK_AFTER: Duration = Duration::from_secs(60);
const CONCURRENT_EVICTIONS: usize = 8;

/// What to do about a node's pods at one moment.
#[derive(Debug, Default, PartialEq)]
struct Round {
    evict: Vec<Arc<Pod>>,
    /// Past their last moment before the deadline, each with the seconds of grace that are left.
    delete: Vec<(Arc<Pod>, u64)>,
    /// Why each pod that could go next does not.
    blocked: Vec<String>,
    /// Those that the evacuation moves.
    evacuees: Vec<Arc<Pod>>,
    remaining: usize,
}

pub enum Progress {
    Done,
    /// How many pods are left, and what holds the first one up, if anything but its own shutdown does.
    Waiting {
        pods: usize,
        blocker: Option<String>,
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

pub fn is_stuck(pod: &Pod, now: Timestamp) -> bool {
    pod.deleted.is_some_and(|deleted| now > duration::after(deleted, STUCK_AFTER))
}

/// Whether a pod's successor may come to the same node, whatever its taints.
fn may_return(cluster: &Cluster, pod: &Pod) -> bool {
    let controller = Workload::of(&pod.shape).and_then(|workload| Replicas::new(cluster, workload).controller);
    pod.shape.may_return() || controller.is_some_and(|controller| controller.names_node)
}

impl Drain {
    /// Pods that the drain passes over stay until the machine stops.
    pub fn takes(&self, cluster: &Cluster, pod: &Pod, now: Timestamp) -> bool {
        if pod.terminal || is_stuck(pod, now) || pod.shape.is_owned_by("Node") {
            false
        } else if pod.shape.belongs_to_node() {
            !pod.shape.tolerates(&Taint::disrupted()) && !is_unevictable_daemon(pod, &cluster.pdbs_of(&pod.shape))
        } else {
            // Evicting those that have come back would never end.
            self.is_evacuated || pod.created <= self.since || !may_return(cluster, pod)
        }
    }
}

/// Ordinary pods go first, then ordinary daemons, critical pods and critical daemons: each may rely on those after it.
/// Last come the pods that tolerate the drain's taint, and so ask to stay.
fn tier(pod: &Pod) -> (bool, bool, bool) {
    (pod.shape.may_return(), pod.shape.critical, pod.shape.is_owned_by("DaemonSet"))
}

fn plan<'a>(cluster: &Cluster, pods: impl Iterator<Item = &'a Arc<Pod>>, drain: Drain, now: Timestamp) -> Round {
    let pods: Vec<_> = pods.filter(|pod| drain.takes(cluster, pod, now)).collect();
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

/// Reads a node's pods from the API server rather than the watch.
pub async fn read_pods(leader: &Leader, node: &Key) -> Result<()> {
    let params = ListParams::default().fields(&format!("spec.nodeName={node}"));
    leader.pods.list_some(params, |state| state.pods_on(node).map(|pod| pod.key.clone()).collect()).await
}

/// Evicts what can be evicted now. With `doubt`, it does not take the mirror's word that there is nothing to do.
pub async fn step(leader: &Leader, node: &Key, drain: Drain, doubt: bool) -> Result<Progress> {
    let look = || {
        let state = leader.mirror.read();
        plan(&state.cluster, state.pods_on(node), drain, Timestamp::now())
    };
    let mut round = look();
    if doubt || round.remaining == 0 || !round.evict.is_empty() || !round.delete.is_empty() {
        read_pods(leader, node).await?;
        round = look();
    }
    if round.remaining == 0 {
        return Ok(Progress::Done);
    }
    for (pod, grace) in round.delete {
        match leader.pods.delete(&Object::Pod(pod.clone()), Guard::Same, Some(grace)).await {
            Ok(()) => leader.events.warning(
                &pod.reference(),
                "Disrupted",
                "Deleted, because its node's terminationGracePeriod is running out",
            ),
            Err(Error::Stale(_)) => {}
            Err(error) => return Err(error),
        }
    }
    let evictions: Vec<_> =
        round.evict.iter().map(|pod| evict(leader, pod).map_err(|it| refusal_of(pod, &it))).collect();
    let refusals: Vec<_> = futures::stream::iter(evictions).buffer_unordered(CONCURRENT_EVICTIONS).collect().await;
    if !round.evacuees.is_empty() {
        leader.evacuation.wake();
    }
    let hindrances = round.evacuees.iter().filter_map(|pod| Some(leader.evacuation.hindrance(pod)?.why().to_owned()));
    let blocker =
        round.blocked.into_iter().chain(refusals.into_iter().filter_map(Result::err)).chain(hindrances).next();
    Ok(Progress::Waiting { pods: round.remaining, blocker })
}

/// Why a pod stays, in the API server's words.
pub fn refusal_of(pod: &Pod, error: &Error) -> String {
    error.api_status().map_or_else(|| error.to_string(), |status| format!("pod {}: {}", pod.key, status.message))
}

pub async fn evict(leader: &Leader, pod: &Arc<Pod>) -> Result<()> {
    let claim = pod.node_name.as_ref().and_then(|node| leader.mirror.read().claim_on(node));
    let stage =
        claim.as_ref().map_or_else(Span::none, |claim| leader.timeline.follow(&leader.mirror.read(), &claim.name));
    let span = tracing::info_span!(parent: &stage, "evict", pod = %pod.key);
    match leader.pods.evict(&Object::Pod(pod.clone())).instrument(span).await {
        Ok(()) => {
            leader.metrics.evicted(claim.as_deref());
            claim.inspect(|claim| leader.events.history.evicted_from(claim));
            leader.events.routine(&pod.reference(), "Evicted", "Evicted, because its node is going away");
            Ok(())
        }
        Err(Error::Stale(_)) => Ok(()),
        Err(error) => {
            error.code().into_iter().for_each(|code| leader.metrics.eviction(code));
            Err(error)
        }
    }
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
            let round = plan(&Cluster::default(), pods.iter(), Drain::default(), NOW);
            assert_eq!(round.evict, [pods.pop().unwrap()]);
        }
        assert_eq!(plan(&Cluster::default(), pods.iter(), Drain::default(), NOW), Round::default());
    }

    #[test]
    fn a_tolerant_pod_that_has_come_back_is_passed_over() {
        let back =
            Pod { created: NOW, ..Pod::clone(&pod("back", |shape| shape.tolerations.push(Toleration::default()))) };
        assert_eq!(plan(&Cluster::default(), [back.into()].iter(), Drain::default(), NOW), Round::default());
    }

    #[test]
    fn the_daemons_of_an_evacuated_node_stay_until_its_other_pods_have_gone() {
        let pods = [pod("critical", |shape| shape.critical = true), pod("daemon", daemon)];
        let round = plan(&Cluster::default(), pods.iter(), Drain { is_evacuated: true, ..Drain::default() }, NOW);
        assert_eq!((round.evacuees, round.evict), (vec![pods[0].clone()], vec![]));
    }

    #[test]
    fn a_protected_pod_is_waited_for_until_its_last_moment() {
        let pods = [pod("protected", |shape| shape.do_not_disrupt = DoNotDisrupt::Always)];
        let round = |seconds| {
            let deadline = Some(duration::after(NOW, Duration::from_secs(seconds)));
            plan(&Cluster::default(), pods.iter(), Drain { deadline, ..Drain::default() }, NOW)
        };
        assert_eq!((round(31).blocked.len(), round(31).delete), (1, vec![]));
        assert_eq!(round(20).delete, [(pods[0].clone(), 20)]);
        assert_eq!(round(0).delete, [(pods[0].clone(), 1)]);
    }
}
