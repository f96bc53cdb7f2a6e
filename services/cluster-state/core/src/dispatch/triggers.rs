//! Which change wakes what. Changes only make things faster: whatever is unfinished also has a timer.

use tenon_model::conditions::READY;
use tenon_model::{Key, Kind, Node, NodeClaim, NodePool, Object, Pod, keys};

use super::churn;
use super::queue::Queue;
use crate::admission::Work;
use crate::effect::Task;
use crate::move_record::MoveRecord;
use crate::state::{Change, State};

pub struct Triggers<'a> {
    pub state: &'a State,
    pub queue: &'a mut Queue,
    pub work: &'a mut Work,
}

impl Triggers<'_> {
    fn wake(&mut self, task: Task) {
        self.queue.wake(task, self.state.now);
    }

    pub fn wake_all(&mut self) {
        let (state, cluster) = (self.state, &self.state.cluster);
        cluster.node_classes.keys().for_each(|key| self.wake(Task::NodeClass(key.clone())));
        cluster.pools.keys().chain(cluster.backoffs.keys()).for_each(|name| self.wake(Task::NodePool(name.clone())));
        cluster.buffers.keys().for_each(|key| self.wake(Task::Buffer(key.clone())));
        cluster.requests.keys().for_each(|key| self.wake(Task::ProvisioningRequest(key.clone())));
        cluster.claims.values().for_each(|claim| self.wake_claim(claim));
        cluster.nodes.values().for_each(|node| self.wake_node(node));
        cluster.pods.values().for_each(|pod| self.wake_pod(pod));
        state.providers.keys().for_each(|provider| self.wake(Task::Orphans(*provider)));
        [Task::Evacuation, Task::Purchases, Task::Rejections, Task::BootingNodes, Task::Demand, Task::ScaleIn]
            .into_iter()
            .for_each(|task| self.wake(task));
        self.review();
    }

    /// Which overlays conflict depends on all of them, and on the pools.
    fn review(&mut self) {
        let now = self.state.now;
        if self.state.cluster.overlays.is_empty() { self.work.provision_soon(now) } else { self.work.review(now) }
    }

    pub fn route(&mut self, change: &Change) {
        let (state, key) = (self.state, change.key.clone());
        match churn::pods_moved(state, change) {
            Some(pods) => self.work.note_churn(pods, state),
            None => self.work.note_change(state.now),
        }
        match (&change.old, &change.new) {
            (Some(Object::Pod(old)), Some(Object::Pod(new))) => self.pod_changed(Some(old), new, change.pending_alike),
            (None, Some(Object::Pod(pod))) => self.pod_changed(None, pod, change.pending_alike),
            (Some(Object::Pod(pod)), None) => pod.node_name.iter().for_each(|node| self.wake_drain(node)),

            (Some(Object::NodeClaim(old)), Some(Object::NodeClaim(new))) => self.claim_changed(Some(old), new),
            (None, Some(Object::NodeClaim(claim))) => self.claim_changed(None, claim),
            (Some(Object::NodeClaim(claim)), None) => self.claim_gone(claim),

            (_, Some(Object::Node(node))) | (Some(Object::Node(node)), None) => self.wake_node(node),
            (Some(Object::Attachment(attachment)), None) => self.wake_drain(&attachment.node),

            (Some(Object::NodePool(old)), Some(Object::NodePool(new))) if gist(old) == gist(new) => {
                self.wake(Task::NodePool(key))
            }
            (Some(Object::NodePool(_)), _) | (_, Some(Object::NodePool(_))) => {
                state.cluster.claims_of(&key).for_each(|claim| self.wake(Task::NodeClaim(claim.name.clone())));
                self.wake(Task::NodePool(key));
                self.review();
            }
            (_, Some(Object::NodeOverlay(_))) | (Some(Object::NodeOverlay(_)), None) => {
                self.wake(Task::NodeOverlay(key));
                self.review();
            }
            (_, Some(Object::Buffer(_))) | (Some(Object::Buffer(_)), None) => self.wake(Task::Buffer(key)),
            (_, Some(Object::ProvisioningRequest(_))) | (Some(Object::ProvisioningRequest(_)), None) => {
                self.wake(Task::ProvisioningRequest(key))
            }
            (_, Some(Object::ResourceSlice(slice))) => {
                let booting =
                    slice.node.as_ref().and_then(|node| state.claim_on(node)).filter(|it| !it.is_initialized());
                booting.into_iter().for_each(|claim| self.wake_claim(&claim));
            }
            (_, Some(Object::NodeClass(class))) | (Some(Object::NodeClass(class)), None) => {
                self.wake(Task::NodeClass(key));
                let users = state.cluster.pools.values().filter(|pool| pool.spec.node_class == class.reference);
                users.for_each(|pool| self.wake(Task::NodePool(pool.name.clone())));
            }
            (_, Some(Object::Pdb(pdb))) if pdb.disruptions_allowed > 0 || pdb.is_met => {
                state
                    .cluster
                    .claims
                    .values()
                    .filter(|claim| claim.is_leaving())
                    .for_each(|claim| self.wake_claim(claim));
            }
            (Some(Object::UnavailableOffering(_) | Object::Backoff(_)), None) => self.work.provision_soon(state.now),
            _ => {}
        }
        use Kind::{Backoff, Brake, ObservedRoom, ObservedTaints, SchedulerRejection, UnavailableOffering};
        if [UnavailableOffering, Backoff, SchedulerRejection, Brake, ObservedRoom, ObservedTaints]
            .contains(&change.kind)
        {
            self.wake(Task::SaveMemory);
        }
    }

    fn pod_changed(&mut self, old: Option<&Pod>, new: &Pod, pending: usize) {
        let (state, old) = (self.state, old.filter(|old| old.uid == new.uid));
        // The engine plans for the replicas of a pending pod without waiting for kube-scheduler to try each.
        let joins = new.is_waiting() && pending > 0 && !old.is_some_and(Pod::is_waiting);
        let refused = new.is_pending() && !old.is_some_and(Pod::is_pending);
        if joins || (refused && (pending == 1 || !new.volume_claims.is_empty())) {
            self.work.batch_pod(state.now);
        } else if refused {
            self.work.prolong_batch(state.now);
        }
        let has_got_on = old.is_none_or(|old| (new.ready && !old.ready) || new.node_name != old.node_name);
        if (has_got_on && state.moves().next().is_some()) || (refused && new.shape.needs_company_on_node()) {
            self.wake(Task::Evacuation);
        }
        if let Some(request) = new.shape.provisioning_request.clone().filter(|_| has_got_on) {
            self.wake(Task::ProvisioningRequest(request));
        }
        if new.shape.released.is_some() || old.is_none_or(|old| old.shape.do_not_disrupt != new.shape.do_not_disrupt) {
            self.wake_pod(new);
        }
        new.node_name.iter().for_each(|node| self.wake_drain(node));
    }

    fn wake_pod(&mut self, pod: &Pod) {
        if pod.shape.released.is_some() {
            self.wake(Task::ReleasedPod(pod.key.clone()));
        }
        if pod.shape.do_not_disrupt == tenon_model::DoNotDisrupt::Unreadable {
            self.wake(Task::InvalidAnnotation(pod.key.clone()));
        }
    }

    fn claim_changed(&mut self, old: Option<&NodeClaim>, new: &NodeClaim) {
        old.into_iter().for_each(|old| self.wake_claim(old));
        self.wake_claim(new);
        new.pool().into_iter().for_each(|pool| self.wake(Task::NodePool(pool.into())));
        if new.is_leaving() != old.is_some_and(NodeClaim::is_leaving) {
            self.work.provision_soon(self.state.now);
        }
        if new.is_launched() && !old.is_some_and(NodeClaim::is_launched) {
            self.wake(Task::BootingNodes);
        }
        // It may be a replacement.
        if new.is_initialized() && !old.is_some_and(NodeClaim::is_initialized) {
            self.wake_moves();
            new.provisioning_request().into_iter().for_each(|_| self.work.provision_soon(self.state.now));
        }
    }

    fn claim_gone(&mut self, claim: &NodeClaim) {
        let (state, class) = (self.state, claim.spec.node_class.key());
        self.wake_claim(claim);
        claim.pool().into_iter().for_each(|pool| self.wake(Task::NodePool(pool.into())));
        if state.cluster.node_classes.get(&class).is_some_and(|class| class.deleted.is_some()) {
            self.wake(Task::NodeClass(class));
        }
        state.nodes_with(&claim.status.provider_id).for_each(|node| self.wake_node(node));
        self.wake_moves();
        self.work.provision_soon(state.now);
    }

    fn wake_moves(&mut self) {
        self.state.moves().for_each(|id| self.wake(Task::Move(id.clone())));
    }

    /// Pods and volumes matter to a node's own steps only while it is drained.
    fn wake_drain(&mut self, node: &Key) {
        match self.state.claim_on(node) {
            Some(claim) if claim.is_leaving() => self.wake_claim(&claim),
            None if self.state.node(node).is_some_and(|node| node.deleted.is_some()) => {
                self.wake(Task::UnclaimedNode(node.clone()))
            }
            _ => {}
        }
    }

    fn wake_claim(&mut self, claim: &NodeClaim) {
        self.wake(Task::NodeClaim(claim.name.clone()));
        claim.provisioning_request().into_iter().for_each(|key| self.wake(Task::ProvisioningRequest(key.into())));
        if let Some(record) = MoveRecord::on(claim) {
            self.wake(Task::Move(record.id));
        }
    }

    fn wake_node(&mut self, node: &Node) {
        if node.is_steered() {
            self.wake(Task::Steering);
            self.wake(Task::Hold(node.name.clone()));
        }
        if node.taints.iter().any(|taint| taint.is_for_steering() && taint.key != keys::STEERING_HOLD) {
            self.wake(Task::Evacuation);
        }
        match self.state.claim_with(&node.provider_id) {
            Some(claim) => self.wake(Task::NodeClaim(claim.name.clone())),
            None if node.deleted.is_some() => self.wake(Task::UnclaimedNode(node.name.clone())),
            None => {}
        }
    }
}

/// What a pool's claims, and plans, depend on.
fn gist(pool: &NodePool) -> (i64, bool, Option<&String>) {
    (pool.generation, pool.status.conditions.is_true(READY), pool.settings.get(tenon_model::keys::POOL_HASH))
}
