//! What a run is made of. Times are in seconds.

use tenon_model::{InstanceType, NodePool};

#[derive(Debug, Clone, Default)]
pub struct Scenario {
    pub instance_types: Vec<InstanceType>,
    pub pools: Vec<NodePool>,
    pub workloads: Vec<Workload>,
    /// Millicores that every node loses to a DaemonSet, and to a static pod. Zero for none.
    pub daemon: i64,
    pub static_pod: i64,
    /// The provider buys machines in batches.
    pub batches: bool,
    pub schedulers: usize,
    pub longest_boot: u64,
    /// Each with its time.
    pub script: Vec<(u64, Happening)>,
    /// When the faults stop. Then limits are lifted, and whatever holds a node for good goes.
    pub calm: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum WorkloadKind {
    #[default]
    Deployment,
    StatefulSet,
    /// With how long each pod runs.
    Job(u64),
    /// Pods that nothing owns.
    Bare,
}

#[derive(Debug, Clone, Default)]
pub struct Workload {
    pub name: String,
    pub kind: WorkloadKind,
    pub replicas: u32,
    pub millicores: i64,
    pub pool: Option<String>,
    /// Of a Deployment. With no surge it is `Recreate`.
    pub max_surge: u32,
    pub max_unavailable: u32,
    /// Of its PodDisruptionBudget.
    pub min_available: Option<u32>,
    pub one_per_node: bool,
    pub spreads_over_zones: bool,
    pub tolerates_all: bool,
    pub do_not_disrupt: bool,
    /// How long a pod takes to become Ready, and to stop.
    pub start: u64,
    pub stop: u64,
}

/// Workloads and pools are given by their index. A node or a pod is chosen when the time comes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Happening {
    Scale(usize, u32),
    /// Sets a label of the pool's template, so that its nodes drift, or with zero removes it.
    EditPool(usize, u32),
    /// Lets the pool use every type and consolidate at once.
    LoosenPool(usize),
    NewImage,
    DeleteClaim,
    /// For so long.
    Cordon(u64),
    CrashPod,
    Interrupt,
    LoseMachine,
    /// A machine of the cluster's for which no claim exists.
    StrayMachine,
    /// The leader dies right after so many more writes.
    Crash(u32),
    /// The leader is told to stop.
    Restart,
    /// The leader stands still for so long, and another takes over. Then its requests that were under way land.
    Pause(u64),
    /// For so long.
    Fault(Fault, u64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// Events come late, never come, or the leader knows that its watches are broken.
    StaleWatch,
    MissedEvents,
    BrokenWatch,
    /// Of the API server and of the cloud.
    FailedCalls,
    LostReplies,
    SlowCalls,
    DyingSchedulers,
    /// An admission policy refuses every change to one of the nodes.
    UnwritableNode,
    /// Of one instance type, by its index, or of all.
    SoldOut(Option<usize>),
    MachinesNeverJoin,
    UndeclaredTaint,
    /// A workload's ReplicaSet may make no pods, or its new pods do not become Ready.
    RefusedPods(usize),
    UnreadyPods(usize),
}
