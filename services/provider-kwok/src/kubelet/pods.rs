//! Starting and stopping pods. A pod that needs neither takes no memory.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tenon_model::duration;

use super::Kubelets;
use super::worklist::Work;
use crate::class::Delay;
use crate::machine::{address, api_time};
use crate::slim;

const READY_DELAY: &str = "tenon.dev/fault-ready-delay";
const STOP_DELAY: &str = "tenon.dev/fault-stop-delay";
/// How often a pod looks, in memory, whether its node can run it yet.
const NODE_POLL: Duration = Duration::from_millis(500);

pub struct PodWork {
    namespace: String,
    name: String,
    uid: String,
    version: String,
    node: String,
    due: Timestamp,
    step: Step,
}

enum Step {
    Report { started: Option<Timestamp>, ready: bool, containers: Vec<slim::Container> },
    Remove,
}

impl Work for PodWork {
    fn due(&self) -> Option<Timestamp> {
        Some(self.due)
    }
}

impl PodWork {
    pub fn of(pod: slim::Pod) -> Option<Self> {
        let (due, step) = match pod.metadata.deletion_timestamp {
            Some(_) => (stop_time(&pod)?, Step::Remove),
            None => report(&pod)?,
        };
        let meta = pod.metadata;
        Some(Self {
            namespace: meta.namespace?,
            name: meta.name?,
            uid: meta.uid?,
            version: meta.resource_version?,
            node: pod.spec.node_name,
            due,
            step,
        })
    }

    fn status(&self, started: Timestamp, ready: bool, containers: &[slim::Container]) -> Value {
        let (now, started) = (api_time(Timestamp::now()), api_time(started));
        let condition = |kind: &str, holds: bool, since: &str| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": since});
        let containers = containers.iter().map(|container| {
            let state = json!({"running": {"startedAt": started}});
            json!({"name": container.name, "image": container.image, "ready": ready, "started": true, "state": state})
        });
        let (pod_ip, host_ip) = (address(&self.uid), address(&self.node));
        json!({
            "phase": "Running",
            "startTime": started,
            "hostIP": host_ip,
            "hostIPs": [{"ip": host_ip}, {"$patch": "replace"}],
            "podIP": pod_ip,
            "podIPs": [{"ip": pod_ip}, {"$patch": "replace"}],
            "conditions": [condition("Initialized", true, &started), condition("ContainersReady", ready, &now), condition("Ready", ready, &now)],
            "containerStatuses": containers.collect::<Vec<_>>(),
        })
    }
}

fn delay(pod: &slim::Pod, annotation: &str) -> Duration {
    let Some(text) = pod.annotations().get(annotation) else { return Duration::ZERO };
    match Delay::parse(text) {
        Ok(delay) => delay.pick(tenon_model::stable_hash(pod.name_any())),
        Err(error) => {
            tracing::warn!(namespace = pod.namespace(), pod = pod.name_any(), annotation, %error, "ignoring an annotation");
            Duration::ZERO
        }
    }
}

/// When its processes have exited or are killed. `None` if only a finalizer keeps it.
fn stop_time(pod: &slim::Pod) -> Option<Timestamp> {
    let killed = pod.metadata.deletion_timestamp.as_ref()?.0;
    let grace = pod.metadata.deletion_grace_period_seconds.filter(|seconds| *seconds > 0)?;
    let asked = killed.checked_sub(SignedDuration::from_secs(grace)).unwrap_or_default();
    Some(duration::after(asked, delay(pod, STOP_DELAY)).min(killed))
}

/// The next change to a live pod's status.
fn report(pod: &slim::Pod) -> Option<(Timestamp, Step)> {
    let (status, now) = (&pod.status, Timestamp::now());
    let started = status.start_time.unwrap_or(now);
    let gates_are_open =
        pod.spec.readiness_gates.iter().all(|gate| status.condition(&gate.condition_type) == Some(true));
    let ready_from = if gates_are_open { duration::after(started, delay(pod, READY_DELAY)) } else { Timestamp::MAX };
    let (due, ready) = match (status.phase.as_str(), status.condition("Ready") == Some(true)) {
        ("Pending", _) => (now, ready_from <= now),
        ("Running", false) if ready_from != Timestamp::MAX => (ready_from, true),
        ("Running", true) if ready_from > now => (now, false),
        _ => return None,
    };
    Some((due, Step::Report { started: status.start_time, ready, containers: pod.spec.containers.clone() }))
}

impl Kubelets {
    pub(super) async fn tend_pod(&self, pod: Arc<PodWork>) -> kube::Result<Option<Timestamp>> {
        // A node that is not in the mirror is a real one, or one that the watch has yet to show.
        let node = self.nodes.get(&pod.node);
        if !node.is_some_and(|node| node.ready || matches!(pod.step, Step::Remove)) {
            return Ok(Some(duration::after(Timestamp::now(), NODE_POLL)));
        }
        let api = Api::<slim::Pod>::namespaced(self.client.clone(), &pod.namespace);
        match &pod.step {
            Step::Report { started, ready, containers } => {
                let status = pod.status(started.unwrap_or_else(Timestamp::now), *ready, containers);
                let patch = Patch::Strategic(json!({"metadata": {"resourceVersion": pod.version}, "status": status}));
                api.patch_status(&pod.name, &PatchParams::default(), &patch).await?;
            }
            Step::Remove => {
                let this_pod = Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
                api.delete(&pod.name, &DeleteParams::default().grace_period(0).preconditions(this_pod)).await?;
            }
        }
        Ok(None)
    }
}
