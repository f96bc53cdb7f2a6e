//! The API server: versions, finalizers, graceful deletion and the Eviction API.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use tenon_core::Observed;
use tenon_core::conditions::whole_seconds;
use tenon_model::{Cluster, Key, Kind, Node, Object, Pod, duration};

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

#[derive(Default)]
pub struct ApiServer {
    pub now: Timestamp,
    pub objects: Cluster,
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
            let is_unbound = matches!(&object, Object::Pod(pod) if pod.node_name.is_none());
            self.objects.insert(object);
            self.versions.insert((kind, key.clone()), self.version + 1);
            self.changed(kind, &key, !is_unbound);
        }
    }

    pub fn remove(&mut self, kind: Kind, key: &Key) {
        if self.objects.remove(kind, key).is_some() {
            self.versions.remove(&(kind, key.clone()));
            self.changed(kind, key, true);
        }
    }

    fn changed(&mut self, kind: Kind, key: &Key, may_open: bool) {
        self.version += 1;
        self.openings += u64::from(may_open && matches!(kind, Kind::Node | Kind::Pod));
        self.changes.push(self.get(kind, key));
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

    /// Returns whether the pod's PodDisruptionBudget, if any, allowed it. A budget is named after its pods' `app`.
    pub fn evict(&mut self, pod: &Arc<Pod>) -> bool {
        let key = format!("default/{}", app(pod));
        let pdb = self.objects.pdbs.get(&*key).filter(|_| pod.is_active() && pod.running);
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

    pub fn pods_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.objects.pods.values().filter(move |pod| pod.node_name.as_deref() == Some(node))
    }

    pub fn pods_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.objects.pods.values().filter(move |pod| app(pod) == name)
    }

    /// How many pods of a workload are Ready and not stopping.
    pub fn serving(&self, name: &str) -> u32 {
        self.pods_of(name).filter(|pod| pod.ready && pod.deleted.is_none()).count() as u32
    }
}

/// The name of a pod's workload.
pub fn app(pod: &Pod) -> &str {
    pod.shape.labels.get("app").map_or("", String::as_str)
}
