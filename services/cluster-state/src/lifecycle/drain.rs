//! Empties a node through the Eviction API, tier by tier.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use kube::api::ListParams;
use tenon_model::{Cluster, Key, Object, Pod, Taint, duration};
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

/// Pods that the drain passes over stay until the machine stops.
pub fn is_drainable(pod: &Pod, now: Timestamp) -> bool {
    let stuck = pod.deleted.is_some_and(|deleted| now > duration::after(deleted, STUCK_AFTER));
    !pod.terminal && !stuck && !pod.shape.is_owned_by("Node") && !pod.shape.tolerates(&Taint::disrupted())
}

/// Ordinary pods go first, then ordinary daemons, critical pods and critical daemons: each may rely on those after it.
fn tier(pod: &Pod) -> (bool, bool) {
    (pod.shape.critical, pod.shape.is_owned_by("DaemonSet"))
}

fn plan<'a>(
    cluster: &Cluster,
    pods: impl Iterator<Item = &'a Arc<Pod>>,
    deadline: Option<Timestamp>,
    now: Timestamp,
) -> Round {
    let pods: Vec<_> = pods.filter(|pod| is_drainable(pod, now)).collect();
    let first_tier = pods.iter().map(|pod| tier(pod)).min();
    let mut round = Round { remaining: pods.len(), ..Round::default() };
    for pod in pods {
        let left = deadline.map(|deadline| duration::between(now, deadline));
        let late = left.filter(|left| *left <= pod.shape.termination_grace_period);
        if let Some(left) = late {
            let grace = left.max(Duration::from_secs(1));
            if pod.deleted.is_none_or(|deleted| duration::between(now, deleted) > grace + Duration::from_secs(1)) {
                round.delete.push((pod.clone(), grace.as_secs()));
            }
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
pub async fn step(leader: &Leader, node: &Key, deadline: Option<Timestamp>, doubt: bool) -> Result<Progress> {
    let look = || {
        let state = leader.mirror.read();
        plan(&state.cluster, state.pods_on(node), deadline, Timestamp::now())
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
    let evictions: Vec<_> = round.evict.iter().map(|pod| evict(leader, pod)).collect();
    let refusals: Vec<_> = futures::stream::iter(evictions).buffer_unordered(CONCURRENT_EVICTIONS).collect().await;
    let blocker = round.blocked.into_iter().chain(refusals.into_iter().filter_map(Result::err)).next();
    Ok(Progress::Waiting { pods: round.remaining, blocker })
}

/// Fails with the API server's reason.
pub async fn evict(leader: &Leader, pod: &Arc<Pod>) -> Result<(), String> {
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
            Err(error
                .api_status()
                .map_or_else(|| error.to_string(), |status| format!("pod {}: {}", pod.key, status.message)))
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
    fn tiers_go_one_after_another_and_tolerant_pods_stay() {
        let mut pods = vec![
            pod("tolerant", |shape| shape.tolerations.push(Toleration::default())),
            pod("critical daemon", |shape| (shape.critical, ()) = (true, daemon(shape))),
            pod("critical", |shape| shape.critical = true),
            pod("daemon", daemon),
            pod("ordinary", |_| {}),
        ];
        while pods.len() > 1 {
            let round = plan(&Cluster::default(), pods.iter(), None, NOW);
            assert_eq!(round.evict, [pods.pop().unwrap()]);
        }
        assert_eq!(plan(&Cluster::default(), pods.iter(), None, NOW), Round::default());
    }

    #[test]
    fn a_protected_pod_is_waited_for_until_its_last_moment() {
        let pods = [pod("protected", |shape| shape.do_not_disrupt = DoNotDisrupt::Always)];
        let round = |seconds| {
            plan(&Cluster::default(), pods.iter(), Some(duration::after(NOW, Duration::from_secs(seconds))), NOW)
        };
        assert_eq!((round(31).blocked.len(), round(31).delete), (1, vec![]));
        assert_eq!(round(20).delete, [(pods[0].clone(), 20)]);
        assert_eq!(round(0).delete, [(pods[0].clone(), 1)]);
    }
}
