//! Kubelets, and the controllers that tidy up after machines: nodes join and go, and pods start and stop.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use tenon_engine::testing::shape;
use tenon_model::{Effect, Key, Kind, Node, Object, Owner, Pod, PodShape, Taint, keys};

use crate::api::ApiServer;
use crate::cloud::{Cloud, Machine};
use crate::devices;
use crate::faults::Faults;
use crate::scenario::{Fault, WorkloadKind};
use crate::time::seconds_after;
use crate::workloads::Workloads;

pub const UNDECLARED_TAINT: &str = "example.com/agent";
const NOT_READY: &str = "node.kubernetes.io/not-ready";
/// From a machine's end until its Node is NotReady, and until that is deleted.
const MISSED_AFTER: u64 = 20;
const DELETED_AFTER: u64 = 60;
/// From a Node's joining until its drivers have published.
const DRIVERS_AFTER: u64 = 15;

#[derive(Default)]
pub struct Kubelets {
    pub static_pod: i64,
    /// When a pod was last made unready by the loss of its machine.
    pub last_loss: Timestamp,
    /// By UID: since when a pod has been starting, or stopping, or a Node has had no machine.
    since: BTreeMap<(Key, bool), Timestamp>,
    timers: BTreeSet<(Timestamp, (Kind, Key))>,
    /// When the object in hand must be looked at again.
    next: Option<Timestamp>,
}

impl Kubelets {
    /// Returns when the passing of time will next change something.
    pub fn reconcile(
        &mut self,
        api: &mut ApiServer,
        cloud: &mut Cloud,
        workloads: &Workloads,
        faults: &Faults,
    ) -> Option<Timestamp> {
        let now = api.now;
        for (id, _) in
            cloud.machines.extract_if(.., |_, machine| machine.ends.is_some_and(|end| self.has_come(end, now)))
        {
            api.unseen.by_kubelets.insert((Kind::Node, id.into()));
        }
        for machine in cloud.machines.values_mut() {
            if machine.joins.take_if(|time| self.has_come(*time, now)).is_some() && !machine.instance.is_terminating {
                self.join(api, machine);
            }
            let node = (!machine.devices.is_empty()).then(|| api.objects.nodes.get(&*machine.instance.provider_id));
            if let Some(node) = node.flatten().cloned()
                && self.has_come(seconds_after(node.created, DRIVERS_AFTER), now)
            {
                devices::publish(api, &node.name, &std::mem::take(&mut machine.devices));
            }
        }
        let of_machines = self.next.take();
        let mut due = std::mem::take(&mut api.unseen.by_kubelets);
        while self.timers.first().is_some_and(|(time, _)| *time <= now) {
            due.extend(self.timers.pop_first().map(|(_, object)| object));
        }
        // NodeClaims come first, then Nodes, then Pods.
        while let Some((kind, key)) = due.pop_first() {
            match api.objects.get(kind, &key) {
                None if kind == Kind::NodeClaim => {
                    due.extend(api.objects.nodes.keys().map(|it| (Kind::Node, it.clone())))
                }
                None if kind == Kind::Node => devices::withdraw(api, &key),
                Some(Object::Node(node)) => self.tend_node(api, &node, cloud.machines.contains_key(&node.provider_id)),
                Some(Object::Pod(pod)) => match pod.node_name.as_ref().map(|name| api.objects.nodes.get(name)) {
                    Some(None) => api.remove(Kind::Pod, &pod.key),
                    Some(Some(node)) if node.ready && cloud.machines.contains_key(&node.provider_id) => {
                        self.tend_pod(api, &pod, workloads, faults);
                    }
                    _ => {}
                },
                _ => {}
            }
            if kind == Kind::Node {
                let is_gone = !api.objects.nodes.contains_key(&key);
                let unsettled = api.pods.on(&key).filter(|pod| is_gone || !pod.ready || pod.deleted.is_some());
                due.extend(unsettled.map(|pod| (Kind::Pod, pod.key.clone())));
            }
            self.timers.extend(self.next.take().map(|time| (time, (kind, key))));
        }
        std::mem::take(&mut api.unseen.by_claim_controller).iter().for_each(|pod| devices::release(api, pod));
        of_machines.into_iter().chain(self.timers.first().map(|(time, _)| *time)).min()
    }

    /// Makes a pod unready, until it has started again.
    pub fn crash(&mut self, api: &mut ApiServer, pod: &Pod) {
        self.since.insert((pod.uid.clone(), false), seconds_after(api.now, 30));
        api.edit_pod(pod, |it| it.ready = false);
    }

    fn has_come(&mut self, time: Timestamp, now: Timestamp) -> bool {
        if now < time {
            self.next = Some(self.next.map_or(time, |next| next.min(time)));
        }
        time <= now
    }

    /// Whether so many seconds have passed since this was first asked.
    fn has_lasted(&mut self, uid: &Key, is_ending: bool, seconds: u64, now: Timestamp) -> bool {
        let since = *self.since.entry((uid.clone(), is_ending)).or_insert(now);
        self.has_come(seconds_after(since, seconds), now)
    }

    fn join(&self, api: &mut ApiServer, machine: &Machine) {
        let (instance, created) = (machine.instance.clone(), api.stamp());
        let mut node = Node {
            name: instance.provider_id.as_str().into(),
            uid: api.new_uid(),
            created,
            labels: instance.labels,
            provider_id: instance.provider_id,
            taints: vec![Taint::unregistered(), Taint::new(NOT_READY, Effect::NoSchedule)],
            capacity: instance.capacity,
            allocatable: instance.allocatable,
            ..Node::default()
        };
        node.labels.insert(keys::HOSTNAME.into(), node.name.to_string());
        node.taints.extend(machine.has_undeclared_taint.then(|| Taint::new(UNDECLARED_TAINT, Effect::NoSchedule)));
        let (name, uid) = (node.name.clone(), api.new_uid());
        api.put(Object::Node(node.into()));
        if self.static_pod > 0 {
            let owner = Some(Owner { kind: "Node".into(), name: name.to_string() });
            let (key, shape) = (
                format!("default/proxy-{name}").into(),
                PodShape { owner, ..shape("proxy", self.static_pod, 0) }.into(),
            );
            api.put(Object::Pod(Pod { key, uid, created, node_name: Some(name), shape, ..Pod::default() }.into()));
        }
    }

    fn tend_node(&mut self, api: &mut ApiServer, node: &Node, has_machine: bool) {
        let now = api.now;
        let ready = match has_machine {
            true => node.ready || self.has_lasted(&node.uid, false, 1, now),
            false => node.ready && !self.has_lasted(&node.uid, true, MISSED_AFTER, now),
        };
        let wanted = [(NOT_READY, !ready), (keys::UNSCHEDULABLE_TAINT, node.cordoned)];
        let is_wrong = |(key, present): &(&str, bool)| node.taints.iter().any(|taint| taint.key == *key) != *present;
        if ready != node.ready || wanted.iter().any(is_wrong) {
            api.edit_node(node, |node| {
                node.ready = ready;
                node.taints.retain(|taint| wanted.iter().all(|(key, _)| taint.key != *key));
                node.taints.extend(wanted.iter().filter(|it| it.1).map(|it| Taint::new(it.0, Effect::NoSchedule)));
            });
        }
        for pod in api.pods.on(&node.name).filter(|pod| !ready && pod.ready).cloned().collect::<Vec<_>>() {
            self.last_loss = now;
            api.edit_pod(&pod, |it| it.ready = false);
        }
        let is_disowned =
            api.owners.get(&node.name).is_some_and(|uid| api.objects.claims.values().all(|it| it.uid != *uid));
        if is_disowned || (!has_machine && self.has_lasted(&node.uid, true, DELETED_AFTER, now)) {
            api.objects.get(Kind::Node, &node.name).into_iter().for_each(|node| api.delete(node, None));
        }
    }

    fn tend_pod(&mut self, api: &mut ApiServer, pod: &Pod, workloads: &Workloads, faults: &Faults) {
        let (now, workload) = (api.now, workloads.of(pod));
        let (start, stop, kind) = workload.map_or((0, 0, WorkloadKind::Bare), |(_, it)| (it.start, it.stop, it.kind));
        let is_broken = || workload.is_some_and(|(index, _)| faults.has(Fault::UnreadyPods(index)));
        if let Some(deadline) = pod.deleted {
            if self.has_lasted(&pod.uid, true, stop, now) || self.has_come(deadline, now) {
                api.remove(Kind::Pod, &pod.key);
            }
        } else if matches!(kind, WorkloadKind::Job(runs) if self.has_lasted(&pod.uid, false, runs, now)) {
            api.edit_pod(pod, |it| (it.terminal, it.running, it.ready) = (true, false, false));
        } else if !pod.ready && !pod.terminal {
            let (ready, stamp) = (self.has_lasted(&pod.uid, false, start, now) && !is_broken(), api.stamp());
            api.edit_pod(pod, |it| (it.running, it.ready, it.started) = (true, ready, it.started.or(Some(stamp))));
        }
    }
}
