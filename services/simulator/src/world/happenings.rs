//! What users and the cloud do.

use std::sync::Arc;
use std::time::Duration;

use rand::seq::IteratorRandom;
use tenon_core::provider::{InstanceRef, Notice, NoticeKind, ProviderId};
use tenon_model::timeouts::HANDOVER;
use tenon_model::{ClaimSpec, DoNotDisrupt, Key, NodeClaim, NodeClass, NodePool, Object, Resources, duration};

use super::parts::{Event, World};
use crate::cloud::Moment;
use crate::scenario::{Fault, Happening, WorkloadKind};
use crate::time::{START, seconds_after};

/// How long the cloud leaves a machine that it has said it will take.
const NOTICE: u64 = 120;

impl World<'_> {
    pub fn happen(&mut self, happening: Happening) {
        let (now, calm) = (self.api.now, seconds_after(START, self.scenario.calm));
        let claim = self.api.objects.claims.values().filter(|it| it.is_launched()).choose(&mut self.random).cloned();
        let node = claim.as_ref().and_then(|claim| self.api.objects.nodes.get(&*claim.status.provider_id)).cloned();
        let machine = claim.as_ref().map_or("no machine", |it| &it.status.provider_id);
        self.log(|| format!("{happening:?}, with {machine} at hand"));
        use Happening::{Cordon, CrashPod, DeleteClaim, Interrupt, LoseMachine, RollOut, Scale};
        if matches!(happening, Scale(..) | RollOut(_) | DeleteClaim | Cordon(_) | CrashPod | Interrupt | LoseMachine) {
            self.invariants.last_upset = now;
        }
        match (happening, claim) {
            (Scale(index, replicas), _) if self.workloads.all[index].kind != WorkloadKind::Bare => {
                self.workloads.all[index].replicas = replicas;
                self.api.unseen.workloads.insert(index);
            }
            (RollOut(index), _) => {
                self.workloads.roll_out(index);
                self.api.unseen.workloads.insert(index);
            }
            (Happening::EditPool(index, revision), _) => self.edit_pool(index, |pool| {
                pool.labels =
                    (revision > 0).then(|| ("revision".to_owned(), revision.to_string())).into_iter().collect();
            }),
            (Happening::LoosenPool(index), _) => self.edit_pool(index, |pool| {
                (pool.spec.requirements, pool.consolidate_after) = (vec![], Some(Duration::ZERO));
            }),
            (Happening::NewImage, _) => {
                self.cloud.image += 1;
                for class in self.api.objects.node_classes.clone().values() {
                    self.api.put(Object::NodeClass(
                        NodeClass { generation: class.generation + 1, ..(**class).clone() }.into(),
                    ));
                }
            }
            (happening @ (DeleteClaim | Interrupt | LoseMachine), Some(claim)) => self.doom(&happening, claim),
            (Cordon(seconds), _) => {
                // A cordon of a node that Tenon has cordoned changes nothing.
                if let Some(node) = node.filter(|node| !node.cordoned) {
                    self.api.edit_node(&node, |it| it.cordoned = true);
                    self.agenda.add(seconds_after(now, seconds).min(calm), Event::Uncordon(node.name.clone()));
                }
            }
            (CrashPod, _) => {
                let pod = self.api.objects.pods.values().filter(|pod| pod.ready).choose(&mut self.random).cloned();
                pod.into_iter().for_each(|pod| self.kubelets.crash(&mut self.api, &pod));
            }
            (Happening::StrayMachine, _) => {
                let (uid, moment) =
                    (self.api.new_uid(), &mut Moment { now, faults: &self.faults, random: &mut self.random });
                // It may be sold out.
                let spec =
                    ClaimSpec { node_class: self.scenario.pools[0].spec.node_class.clone(), ..ClaimSpec::default() };
                let _ = self.cloud.buy(&NodeClaim { spec, ..NodeClaim::default() }, &uid, &[], moment);
            }
            (Happening::Crash(writes), _) => self.crash_in = Some(writes),
            (Happening::Pause(seconds), _) => self.pause = Some(seconds),
            (Happening::Restart, _) if self.stops_at.is_none() => {
                self.stops_at =
                    self.leader.as_mut().map(|leader| leader.hand_over()).map(|()| duration::after(now, HANDOVER));
            }
            (Happening::Fault(fault, seconds), _) => {
                self.faults.add(fault, seconds_after(now, seconds).min(calm));
                if fault == Fault::UnwritableNode {
                    self.unwritable = node.map(|node| node.name.clone());
                }
            }
            _ => {}
        }
    }

    fn doom(&mut self, happening: &Happening, claim: Arc<NodeClaim>) {
        let (now, instance) = (self.api.now, InstanceRef::by_id(&claim.status.provider_id));
        self.invariants.doomed.insert(claim.name.clone());
        if *happening == Happening::DeleteClaim {
            return self.api.delete(Object::NodeClaim(claim), None);
        }
        let is_announced = *happening == Happening::Interrupt;
        let end = seconds_after(now, if is_announced { NOTICE } else { 0 });
        self.cloud.find(&instance).into_iter().for_each(|machine| _ = machine.ends.get_or_insert(end));
        if is_announced {
            let notice =
                Notice { id: self.api.new_uid(), kind: NoticeKind::Interruption, instance, ..Notice::default() };
            self.cloud.notices.insert(notice.id.clone(), notice.clone());
            if let Some(leader) = self.leader_of(self.terms) {
                leader.core.notify(&leader.state, ProviderId(0), notice);
            }
        }
    }

    fn edit_pool(&mut self, index: usize, edit: impl FnOnce(&mut NodePool)) {
        let old = self.api.objects.pools[&self.scenario.pools[index].name].clone();
        let mut pool = NodePool::clone(&old);
        edit(&mut pool);
        pool.generation += i64::from(pool != *old);
        self.api.put(Object::NodePool(pool.into()));
    }

    pub fn uncordon(&mut self, name: &Key) {
        self.api.objects.nodes.get(name).cloned().inspect(|node| self.api.edit_node(node, |it| it.cordoned = false));
    }

    /// From here every pod can run, and every node can go.
    pub fn calm(&mut self) {
        self.log(|| "the faults stop".into());
        (self.crash_in, self.pause, self.last_action, self.invariants.last_upset) =
            (None, None, self.api.now, self.api.now);
        for index in 0..self.scenario.pools.len() {
            self.edit_pool(index, |pool| (pool.limits, pool.spec.expire_after) = (Resources::default(), None));
        }
        for workload in &mut self.workloads.all {
            workload.replicas = if workload.kind == WorkloadKind::Bare { 0 } else { workload.replicas };
            let is_spent = workload.min_available() >= Some(workload.replicas);
            workload.budget.take_if(|_| is_spent);
            workload.shape.do_not_disrupt = DoNotDisrupt::No;
            // The successor of a lone pod that tolerates every taint may come to the same node each time.
            workload.shape.tolerations.retain(|_| workload.replicas > 1);
        }
        self.look_at_everything();
        for pod in self.api.objects.pods.clone().values() {
            self.api.edit_pod(pod, |it| Arc::make_mut(&mut it.shape).do_not_disrupt = DoNotDisrupt::No);
        }
    }
}
