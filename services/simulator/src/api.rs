//! The API server: versions, finalizers, graceful deletion and the Eviction API.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use tenon_core::Observed;
use tenon_core::conditions::whole_seconds;
use tenon_model::{Cluster, Key, Kind, Node, Object, Pod, duration};

use crate::index::{PodIndex, workload_of};

/// One version of an object. `None` once it has gone.
#[derive(Clone)]
pub struct Stored {
    pub kind: Kind,
    pub key: Key,
    pub version: u64,
    pub object: Option<Object>,
}

impl From<Stored> for Observed {
    fn from(Stored { kind, key, version, object }: Stored) -> Self {
        Self { kind, key, version, object: object.map(Ok), node: None }
    }
}

/// What has changed since the controller that cares last looked.
#[derive(Default)]
pub struct Unseen {
    pub by_kubelets: BTreeSet<(Kind, Key)>,
    pub workloads: BTreeSet<usize>,
    /// The nodes that may lack a DaemonSet's pod.
    pub by_daemon_sets: BTreeSet<Key>,
    /// The pods with claims that have ended.
    pub by_claim_controller: Vec<Arc<Pod>>,
}

#[derive(Default)]
pub struct ApiServer {
    pub now: Timestamp,
    pub objects: Cluster,
    pub pods: PodIndex,
    pub unseen: Unseen,
    /// What watches are yet to be told.
    pub changes: Vec<Stored>,
    /// The ConfigMap in which a leader leaves what it has learnt.
    pub memory: Option<String>,
    /// By Node: the UID of the NodeClaim that owns it.
    pub owners: BTreeMap<Key, Key>,
    /// Grows with each change that may let a pending pod be bound.
    pub openings: u64,
    versions: BTreeMap<(Kind, Key), u64>,
    version: u64,
    uids: u64,
}

impl ApiServer {
    pub fn new_uid(&mut self) -> Key {
        self.uids += 1;
        format!("u{}", self.uids).into()
    }

    pub fn stamp(&self) -> Timestamp {
        whole_seconds(self.now)
    }

    pub fn get(&self, kind: Kind, key: &Key) -> Stored {
        let version = self.versions.get(&(kind, key.clone())).copied().unwrap_or(self.version);
        Stored { kind, key: key.clone(), version, object: self.objects.get(kind, key) }
    }

    /// A write that changes nothing makes no version. One that removes the last finalizer removes the object.
    pub fn put(&mut self, object: Object) {
        let (kind, key) = (object.kind(), object.key());
        let is_released = match &object {
            Object::Node(it) => it.deleted.is_some() && it.finalizers.is_empty(),
            Object::NodeClaim(it) => it.deleted.is_some() && it.finalizers.is_empty(),
            _ => false,
        };
        if is_released {
            self.remove(kind, &key);
        } else if self.objects.get(kind, &key).as_ref() != Some(&object) {
            let old = self.objects.insert(object);
            self.versions.insert((kind, key.clone()), self.version + 1);
            self.changed(kind, &key, old);
        }
    }

    pub fn remove(&mut self, kind: Kind, key: &Key) {
        if let Some(old) = self.objects.remove(kind, key) {
            self.versions.remove(&(kind, key.clone()));
            self.changed(kind, key, Some(old));
        }
    }

    fn changed(&mut self, kind: Kind, key: &Key, old: Option<Object>) {
        self.version += 1;
        let stored = self.get(kind, key);
        self.openings += u64::from(may_open(old.as_ref(), stored.object.as_ref()));
        for (object, present) in [(&old, false), (&stored.object, true)] {
            match object {
                Some(Object::Pod(pod)) => {
                    self.pods.update(pod, present);
                    self.unseen.workloads.extend(workload_of(pod));
                    self.unseen.by_daemon_sets.extend(pod.node_name.clone().filter(|_| stored.object.is_none()));
                }
                Some(Object::Node(node)) => drop(self.unseen.by_daemon_sets.insert(node.name.clone())),
                _ => {}
            }
        }
        if let Some(Object::Pod(pod)) = old.filter(|_| self.objects.pods.get(key).is_none_or(|pod| pod.terminal))
            && pod.claim_keys().next().is_some()
        {
            self.unseen.by_claim_controller.push(pod);
        }
        if matches!(kind, Kind::Pod | Kind::Node) || (kind == Kind::NodeClaim && stored.object.is_none()) {
            self.unseen.by_kubelets.insert((kind, key.clone()));
        }
        self.changes.push(stored);
    }

    pub fn edit_pod(&mut self, pod: &Pod, edit: impl FnOnce(&mut Pod)) {
        let mut pod = pod.clone();
        edit(&mut pod);
        self.put(Object::Pod(pod.into()));
    }

    pub fn edit_node(&mut self, node: &Node, edit: impl FnOnce(&mut Node)) {
        let mut node = node.clone();
        edit(&mut node);
        self.put(Object::Node(node.into()));
    }

    pub fn delete(&mut self, mut object: Object, grace_seconds: Option<u64>) {
        let now = self.stamp();
        match &mut object {
            Object::Pod(pod) if pod.node_name.is_some() && !pod.terminal => {
                let grace = grace_seconds.map_or(pod.shape.termination_grace_period, std::time::Duration::from_secs);
                let end = duration::after(now, grace);
                Arc::make_mut(pod).deleted = Some(pod.deleted.map_or(end, |earlier| earlier.min(end)));
            }
            Object::Node(node) => _ = Arc::make_mut(node).deleted.get_or_insert(now),
            Object::NodeClaim(claim) => _ = Arc::make_mut(claim).deleted.get_or_insert(now),
            _ => return self.remove(object.kind(), &object.key()),
        }
        self.put(object);
    }

    /// Returns whether the pod's PodDisruptionBudget, if any, allowed it.
    pub fn evict(&mut self, pod: &Arc<Pod>) -> bool {
        let key = workload_of(pod).map(|workload| budget_key(&pod.shape.namespace, workload));
        let pdb = key.and_then(|key| self.objects.pdbs.get(&key)).filter(|_| pod.is_active() && pod.running);
        if let Some(mut pdb) = pdb.filter(|pdb| pod.ready || !pdb.is_met).cloned() {
            if pdb.disruptions_allowed <= 0 {
                return false;
            }
            Arc::make_mut(&mut pdb).disruptions_allowed -= 1;
            self.put(Object::Pdb(pdb));
        }
        self.delete(Object::Pod(pod.clone()), None);
        true
    }
}

pub fn budget_key(namespace: &str, workload: usize) -> Key {
    format!("{namespace}/budget-{workload}").into()
}

/// Whether kube-scheduler tries its pending pods again after a change.
fn may_open(old: Option<&Object>, new: Option<&Object>) -> bool {
    match (old, new) {
        (Some(Object::Pod(old)), Some(Object::Pod(new))) => {
            let gist = |it: &Pod| (it.node_name.clone(), it.is_active(), it.terminal, it.shape.labels.len());
            new.node_name.is_some() && gist(old) != gist(new)
        }
        (Some(Object::Node(old)), Some(Object::Node(new))) => {
            (&old.taints, old.cordoned, &old.labels) != (&new.taints, new.cordoned, &new.labels)
        }
        (Some(Object::Pod(_) | Object::Node(_)), None) | (None, Some(Object::Node(_))) => true,
        (Some(Object::ResourceClaim(_)), _) | (_, Some(Object::ResourceSlice(_))) => true,
        _ => false,
    }
}
