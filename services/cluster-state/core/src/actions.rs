//! The writes that several controllers make.

use std::sync::Arc;

use jiff::Timestamp;
use tenon_model::conditions::DISRUPTION_REASON;
use tenon_model::{ClaimStatus, Key, Node, NodeClaim, NodePool, Object, Pod, Status, Taint, keys};

use crate::conditions::{Edit, whole_seconds};
use crate::effect::{Call, Guard, NodePatch, Patch, Report};
use crate::step::{Result, Step, caught};

/// Deletes a claim, which starts its termination. `then` comes about for the one call that does it, however many try.
pub fn delete_claim(
    cx: &mut Step,
    claim: &Arc<NodeClaim>,
    reason: &'static str,
    then: impl FnOnce(&mut Step),
) -> Result {
    let Some(claim) = cx.state.current(claim).filter(|claim| claim.deleted.is_none()) else { return Ok(()) };
    cx.report(Report::Deleting { claim: claim.clone(), reason });
    let call = Call::Delete { object: Object::NodeClaim(claim.clone()), guard: Guard::Unchanged, grace_seconds: None };
    let deleted = cx.ask_then::<()>(call, |cx| {
        cx.report(Report::Deleted { claim: claim.clone(), reason });
        then(cx);
    });
    let Err(error) = caught(deleted)? else { return Ok(()) };
    // Plans would go on counting on a machine that will never be ready.
    if error.is_refusal() && !claim.is_initialized() {
        let mut edit = Edit::of(&claim, cx.now);
        edit.set(DISRUPTION_REASON, Status::True, "DeletionRefused", &error.to_string());
        write_conditions(cx, &claim, &edit)?;
    }
    Err(error.into())
}

/// For a machine that is dead: its pods get no time to stop, and nothing protects them.
pub fn end_grace(cx: &mut Step, claim: &Arc<NodeClaim>) -> Result {
    drain_by(cx, claim, cx.now)
}

/// Its pods must have stopped by `deadline`, or by an earlier one that it has.
pub fn drain_by(cx: &mut Step, claim: &Arc<NodeClaim>, deadline: Timestamp) -> Result {
    if claim.termination_deadline().is_some_and(|own| own <= deadline) {
        return Ok(());
    }
    annotate(cx, claim, [(keys::TERMINATION_TIMESTAMP, Some(whole_seconds(deadline).to_string()))])
}

pub fn annotate<const N: usize>(
    cx: &mut Step,
    claim: &Arc<NodeClaim>,
    annotations: [(&str, Option<String>); N],
) -> Result {
    if annotations.iter().all(|(key, value)| claim.annotations.get(*key) == value.as_ref()) {
        return Ok(());
    }
    cx.patch(Object::NodeClaim(claim.clone()), Guard::Same, Patch::annotate(annotations))
}

pub fn write_conditions(cx: &mut Step, claim: &Arc<NodeClaim>, edit: &Edit) -> Result {
    write_status(cx, claim, ClaimStatus { conditions: edit.conditions(), ..claim.status.clone() }, |_| {})
}

pub fn write_status(
    cx: &mut Step,
    claim: &Arc<NodeClaim>,
    status: ClaimStatus,
    then: impl FnOnce(&mut Step),
) -> Result {
    if status == claim.status {
        return Ok(());
    }
    let (object, patch) = (Object::NodeClaim(claim.clone()), Patch::ClaimStatus(status.into()));
    cx.ask_then(Call::Patch { object, guard: Guard::Unchanged, patch }, then)
}

/// Says on each pod that waits for a claim what has become of it.
pub fn warn_pods(cx: &mut Step, claim: &Arc<NodeClaim>, reason: &str, message: &str) {
    cx.state.meant_for(claim).iter().for_each(|pod| cx.warning(pod, reason, message));
}

/// Does nothing for a pod that has gone or is stopping.
pub fn evict(cx: &mut Step, pod: &Arc<Pod>) -> Result {
    if !cx.state.cluster.pods.get(&pod.key).is_some_and(|it| it.uid == pod.uid && it.is_active()) {
        return Ok(());
    }
    cx.ask_then(Call::Evict(pod.clone()), |cx| {
        cx.report(Report::Evicted(pod.node_name.as_ref().and_then(|node| cx.state.claim_on(node))));
        cx.routine(pod, "Evicted", "Evicted, because its node is going away");
    })
}

/// Why a pod stays, in the API server's words.
pub fn eviction_refusal(pod: &Pod, error: &crate::effect::Error) -> tenon_model::Cause {
    match error.api_message() {
        Some(error) => tenon_model::cause!(EvictionRefused, "pod {pod}: {error}", pod = pod.key, error),
        None => error.to_cause(),
    }
}

/// Writes a list of times to an annotation of a pool.
pub fn record_times(cx: &mut Step, pool: &Arc<NodePool>, key: &str, times: impl Iterator<Item = Timestamp>) -> Result {
    let times: Vec<_> = times.map(|time| time.as_second().to_string()).collect();
    cx.patch(Object::NodePool(pool.clone()), Guard::Unchanged, Patch::annotate([(key, Some(times.join(",")))]))
}

/// Several changes to a Node in one write. It leaves out what the node has already.
pub struct NodeEdit<'a> {
    node: &'a Arc<Node>,
    patch: NodePatch,
    taints: Vec<Taint>,
}

impl<'a> NodeEdit<'a> {
    pub fn new(node: &'a Arc<Node>) -> Self {
        Self { node, patch: NodePatch::default(), taints: node.taints.clone() }
    }

    pub fn label(&mut self, key: &str, value: &str) -> &mut Self {
        if self.node.labels.get(key).is_none_or(|old| old != value) {
            self.patch.labels.insert(key.to_owned(), Some(value.to_owned()));
        }
        self
    }

    pub fn annotate(&mut self, key: &str, value: &str) -> &mut Self {
        self.patch.annotations.insert(key.to_owned(), Some(value.to_owned()));
        self
    }

    pub fn own(&mut self, claim: &Key, uid: &Key) -> &mut Self {
        self.patch.owner = Some((claim.clone(), uid.clone()));
        self
    }

    pub fn finalizer(&mut self, present: bool) -> &mut Self {
        let is_there = self.node.finalizers.iter().any(|finalizer| finalizer == keys::FINALIZER);
        self.patch.finalizer = (is_there != present).then_some(present);
        self
    }

    pub fn taint(&mut self, taint: &Taint) -> &mut Self {
        if !self.taints.iter().any(|old| old.same_slot(taint)) {
            self.taints.push(taint.clone());
        }
        self
    }

    pub fn untaint(&mut self, taint: &Taint) -> &mut Self {
        self.taints.retain(|old| !old.same_slot(taint));
        self
    }

    /// Keeps pods off the node for steering. With `for_daemons` it is cordoned, which lets DaemonSets on.
    pub fn hold(&mut self, for_daemons: bool) -> &mut Self {
        if !for_daemons {
            return self.release().taint(&Taint::steering_hold());
        }
        if !self.node.cordoned {
            self.patch.cordoned = Some(true);
            self.annotate(keys::STEERING_HOLD, "true");
        }
        self.untaint(&Taint::steering_hold())
    }

    pub fn release(&mut self) -> &mut Self {
        if self.node.held {
            self.patch.cordoned = Some(false);
            self.patch.annotations.insert(keys::STEERING_HOLD.into(), None);
            // The node controller would remove it too, but later.
            self.taints.retain(|taint| taint.key != keys::UNSCHEDULABLE_TAINT);
        }
        self.untaint(&Taint::steering_hold())
    }

    /// The taints that the node will have.
    pub fn taints(&self) -> &[Taint] {
        &self.taints
    }

    pub fn write(&self, cx: &mut Step) -> Result {
        self.call().map_or(Ok(()), |call| cx.call(call))
    }

    /// `None` if nothing changes.
    pub fn call(&self) -> Option<Call> {
        let taints = (self.taints != self.node.taints).then(|| self.taints.clone());
        // Taints can only be written as a whole list, so nobody else may have changed the node meanwhile.
        let guard = if taints.is_some() { Guard::Unchanged } else { Guard::Same };
        let patch = Some(NodePatch { taints, ..self.patch.clone() }).filter(|patch| *patch != NodePatch::default())?;
        Some(Call::Patch { object: Object::Node(self.node.clone()), guard, patch: Patch::Node(patch) })
    }
}
