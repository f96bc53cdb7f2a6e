//! What a run is made of. Times are in seconds.

use tenon_engine::Options;
use tenon_model::{Catalogs, NodePool, Object, PodShape};

#[derive(Debug, Clone, Default)]
pub struct Scenario {
    pub catalogs: Catalogs,
    pub pools: Vec<NodePool>,
    /// DaemonSets, and whatever else is there from the start and never changes.
    pub objects: Vec<Object>,
    pub workloads: Vec<Workload>,
    /// Millicores that every node loses to a static pod. Zero for none.
    pub static_pod: i64,
    /// The provider buys machines in batches.
    pub batches: bool,
    pub schedulers: usize,
    pub options: Options,
    /// After a search for moves that found none, no other is run for so long. It makes a long run quicker.
    pub search_pause: u64,
    /// The least and the most that a machine takes to join.
    pub boot: (u64, u64),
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
    /// Its pods, but for their owner.
    pub shape: PodShape,
    /// Of a Deployment. With no surge it is `Recreate`.
    pub max_surge: Count,
    pub max_unavailable: Count,
    pub budget: Option<DisruptionBudget>,
    /// How long a pod takes to become Ready, and to stop.
    pub start: u64,
    pub stop: u64,
}

/// So many of a workload's pods.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Count {
    Pods(u32),
    Percent(u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DisruptionBudget {
    MinAvailable(Count),
    MaxUnavailable(Count),
}

impl Default for Count {
    fn default() -> Self {
        Self::Percent(25)
    }
}

impl Count {
    fn of(self, replicas: u32, round: fn(f64) -> f64) -> u32 {
        match self {
            Self::Pods(count) => count,
            Self::Percent(percent) => round(f64::from(replicas) * f64::from(percent) / 100.0) as u32,
        }
    }
}

impl Workload {
    pub fn max_surge(&self) -> u32 {
        self.max_surge.of(self.replicas, f64::ceil)
    }

    pub fn max_unavailable(&self) -> u32 {
        self.max_unavailable.of(self.replicas, f64::floor).max((self.max_surge() == 0).into())
    }

    /// How many pods its PodDisruptionBudget wants Ready.
    pub fn min_available(&self) -> Option<u32> {
        Some(match self.budget? {
            DisruptionBudget::MinAvailable(count) => count.of(self.replicas, f64::ceil),
            DisruptionBudget::MaxUnavailable(count) => self.replicas.saturating_sub(count.of(self.replicas, f64::ceil)),
        })
    }

    pub fn tolerates_all(&self) -> bool {
        self.shape.tolerations.iter().any(|it| it.key.is_empty())
    }
}

/// Workloads and pools are given by their index. A node or a pod is chosen when the time comes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Happening {
    Scale(usize, u32),
    /// A Deployment gets a new revision.
    RollOut(usize),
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
