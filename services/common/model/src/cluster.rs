use std::collections::BTreeMap;
use std::fmt;
use std::ops::Bound;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{
    Attachment, Backoff, Brake, Buffer, Commitment, Controller, DaemonSet, DeviceClass, Headroom, Key,
    NamedAttachLimits, Namespace, Node, NodeClaim, NodeClass, NodeOverlay, NodePool, ObservedRoom, ObservedTaints, Pdb,
    Pod, ProvisioningRequest, ResourceClaim, ResourceSlice, Resources, SchedulerRejection, Service, Shapes,
    StorageClass, Turnover, UnavailableOffering, Volume, VolumeClaim,
};

/// Objects of one kind by key, in a fixed order so that equal clusters give equal plans.
pub type Table<T> = BTreeMap<Key, Arc<T>>;

/// Declares [`Kind`], [`Object`] and [`Cluster`] from one list, so that they cannot drift apart.
macro_rules! tables {
    ($($(#[$doc:meta])* $field:ident: $kind:ident($type:ty) by $key:expr,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Kind { $($kind,)* }

        impl fmt::Display for Kind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(self, f)
            }
        }

        #[derive(Debug, Clone, PartialEq, Eq)]
        pub enum Object { $($kind(Arc<$type>),)* }

        impl Object {
            pub fn kind(&self) -> Kind {
                match self { $(Self::$kind(_) => Kind::$kind,)* }
            }

            pub fn key(&self) -> Key {
                match self { $(Self::$kind(object) => ($key as fn(&$type) -> Key)(object),)* }
            }
        }

        /// Everything that a decision depends on, but for the catalogues and the time.
        #[derive(Debug, Clone, Default)]
        pub struct Cluster {
            $($(#[$doc])* pub $field: Table<$type>,)*
            shapes: Shapes,
        }

        impl Cluster {
            pub fn get(&self, kind: Kind, key: &str) -> Option<Object> {
                match kind { $(Kind::$kind => self.$field.get(key).cloned().map(Object::$kind),)* }
            }

            pub fn keys(&self, kind: Kind) -> Box<dyn Iterator<Item = &Key> + '_> {
                match kind { $(Kind::$kind => Box::new(self.$field.keys()),)* }
            }

            /// Returns the object that it replaces.
            pub fn insert(&mut self, mut object: Object) -> Option<Object> {
                if let Object::Pod(pod) = &mut object {
                    self.shapes.intern(&mut Arc::make_mut(pod).shape);
                }
                let key = object.key();
                match object { $(Object::$kind(object) => self.$field.insert(key, object).map(Object::$kind),)* }
            }

            pub fn remove(&mut self, kind: Kind, key: &str) -> Option<Object> {
                match kind { $(Kind::$kind => self.$field.remove(key).map(Object::$kind),)* }
            }

            pub fn objects(&self) -> impl Iterator<Item = Object> {
                std::iter::empty()$(.chain(self.$field.values().cloned().map(Object::$kind)))*
            }
        }
    };
}

tables! {
    pools: NodePool(NodePool) by |pool| pool.name.clone(),
    node_classes: NodeClass(NodeClass) by |class| class.reference.key(),
    overlays: NodeOverlay(NodeOverlay) by |overlay| overlay.name.clone(),
    commitments: Commitment(Commitment) by |it| it.name.clone(),
    buffers: Buffer(Buffer) by |buffer| buffer.key.clone(),
    requests: ProvisioningRequest(ProvisioningRequest) by |request| request.key.clone(),
    /// By buffer, or by a request's pod set.
    headroom: Headroom(Headroom) by |room| room.buffer.clone(),
    claims: NodeClaim(NodeClaim) by |claim| claim.name.clone(),
    nodes: Node(Node) by |node| node.name.clone(),
    pods: Pod(Pod) by |pod| pod.key.clone(),
    daemon_sets: DaemonSet(DaemonSet) by |set| set.key.clone(),
    deployments: Deployment(Controller) by |it| it.key.clone(),
    replica_sets: ReplicaSet(Controller) by |it| it.key.clone(),
    stateful_sets: StatefulSet(Controller) by |it| it.key.clone(),
    replication_controllers: ReplicationController(Controller) by |it| it.key.clone(),
    /// By workload: owners of other kinds that have yet to replace an evicted pod, with how many pods they had.
    other_owners: OtherOwner(Controller) by |it| it.key.clone(),
    namespaces: Namespace(Namespace) by |namespace| namespace.name.clone(),
    pdbs: Pdb(Pdb) by |pdb| pdb.key.clone(),
    volume_claims: VolumeClaim(VolumeClaim) by |claim| claim.key.clone(),
    volumes: Volume(Volume) by |volume| volume.name.clone(),
    storage_classes: StorageClass(StorageClass) by |class| class.name.clone(),
    attachments: Attachment(Attachment) by |attachment| attachment.name.clone(),
    device_classes: DeviceClass(DeviceClass) by |class| class.name.clone(),
    slices: ResourceSlice(ResourceSlice) by |slice| slice.name.clone(),
    resource_claims: ResourceClaim(ResourceClaim) by |claim| claim.key.clone(),
    claim_templates: ResourceClaimTemplate(ResourceClaim) by |template| template.key.clone(),
    /// Only where default spread constraints need them.
    services: Service(Service) by |service| service.key.clone(),
    /// By node name.
    csi_nodes: CsiNode(NamedAttachLimits) by |limits| limits.name.clone(),
    /// By instance type: what its nodes last reported, kept after they have gone.
    learnt_limits: LearntLimits(NamedAttachLimits) by |limits| limits.name.clone(),
    /// By pool and instance type: what the last node to go had.
    observed_room: ObservedRoom(ObservedRoom) by |room| room.key(),
    /// By pool.
    observed_taints: ObservedTaints(ObservedTaints) by |it| it.pool.clone(),
    /// By pool.
    turnover: Turnover(Turnover) by |it| it.pool.clone(),
    /// By workload.
    brakes: Brake(Brake) by |brake| brake.workload.clone(),
    unavailable_offerings: UnavailableOffering(UnavailableOffering) by |unavailable| unavailable.key.clone(),
    /// By pool.
    backoffs: Backoff(Backoff) by |backoff| backoff.pool.clone(),
    /// By workload.
    rejections: SchedulerRejection(SchedulerRejection) by |rejection| rejection.workload.clone(),
    /// No node is disrupted that one of these could bear on.
    unreadable: Unreadable(Unreadable) by |object| Unreadable::key_for(&object.kind, &object.key),
}

/// An object that exists but could not be read.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Unreadable {
    pub kind: String,
    pub key: Key,
    /// The field and the cause.
    pub error: String,
    /// For a pod: the node that it is known to be bound to.
    pub node: Option<Key>,
}

impl Unreadable {
    pub fn key_for(kind: &str, key: &str) -> Key {
        format!("{kind}/{key}").into()
    }
}

impl FromIterator<Object> for Cluster {
    fn from_iter<I: IntoIterator<Item = Object>>(objects: I) -> Self {
        let mut cluster = Self::default();
        for object in objects {
            cluster.insert(object);
        }
        cluster
    }
}

impl Cluster {
    /// What each pool of a node class allows.
    pub fn requirements_of_pools(&self, class: &crate::NodeClassRef) -> Vec<Vec<crate::Requirement>> {
        let own = self.pools.values().filter(|pool| pool.spec.node_class == *class && pool.invalid.is_none());
        own.map(|pool| pool.spec.requirements.clone()).collect()
    }

    /// The claims of a pool, those being deleted included.
    pub fn claims_of(&self, pool: &str) -> impl Iterator<Item = &Arc<NodeClaim>> {
        self.claims.values().filter(move |claim| claim.pool() == Some(pool))
    }

    /// The nodes that have a provider ID, by it.
    pub fn nodes_by_provider_id(&self) -> FxHashMap<&str, &Arc<Node>> {
        self.nodes
            .values()
            .filter(|node| !node.provider_id.is_empty())
            .map(|node| (node.provider_id.as_str(), node))
            .collect()
    }

    /// What counts against a pool's limits. Claims that are being deleted do not, so that they can be replaced.
    pub fn usage(&self, pool: &str) -> Resources {
        let mut usage = Resources::default();
        for claim in self.claims_of(pool).filter(|claim| claim.deleted.is_none()) {
            usage.add(&claim.charge());
        }
        usage
    }

    pub fn pods_in<'a>(&'a self, namespace: &str) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        let prefix = format!("{namespace}/");
        let from = self.pods.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
        from.take_while(move |(key, _)| key.starts_with(&prefix)).map(|(_, pod)| pod)
    }

    pub fn unreadable_object(&self, kind: Kind, key: &str) -> Option<&Unreadable> {
        let all = Some(&self.unreadable).filter(|all| !all.is_empty())?;
        all.get(&Unreadable::key_for(&kind.to_string(), key)).map(|object| &**object)
    }
}
