//! Label, annotation, taint and finalizer keys.

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ARCH: &str = "kubernetes.io/arch";
pub const OS: &str = "kubernetes.io/os";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const WINDOWS_BUILD: &str = "node.kubernetes.io/windows-build";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const REGION: &str = "topology.kubernetes.io/region";
pub const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const TEMPLATE_HASH: &str = "pod-template-hash";
pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// On a pod: the ProvisioningRequest whose room it takes. The second is the older name.
pub const CONSUMES_REQUEST: [&str; 2] = [
    "autoscaling.x-k8s.io/consume-provisioning-request",
    "cluster-autoscaler.kubernetes.io/consume-provisioning-request",
];
pub const UNSCHEDULABLE_TAINT: &str = "node.kubernetes.io/unschedulable";

pub const NODE_POOL: &str = "karpenter.sh/nodepool";
pub const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
pub const REGISTERED: &str = "karpenter.sh/registered";
pub const INITIALIZED: &str = "karpenter.sh/initialized";
pub const DO_NOT_SYNC_TAINTS: &str = "karpenter.sh/do-not-sync-taints";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const DISRUPTION_COST: &str = "karpenter.sh/disruption-cost";
/// On a NodeClaim: the DRA drivers whose devices its pods need, comma-separated.
pub const REQUESTED_DRIVERS: &str = "karpenter.sh/requested-dra-drivers";
pub const TERMINATION_TIMESTAMP: &str = "karpenter.sh/nodeclaim-termination-timestamp";
pub const MIN_VALUES_RELAXED: &str = "karpenter.sh/nodeclaim-min-values-relaxed";
pub const PRICE_OVERLAID: &str = "karpenter.sh/price-overlay-applied";
pub const CAPACITY_OVERLAID: &str = "karpenter.sh/capacity-overlay-applied";
pub const POOL_HASH: &str = "karpenter.sh/nodepool-hash";
pub const POOL_HASH_VERSION: &str = "karpenter.sh/nodepool-hash-version";
pub const DISRUPTED_TAINT: &str = "karpenter.sh/disrupted";
pub const UNREGISTERED_TAINT: &str = "karpenter.sh/unregistered";
pub const FINALIZER: &str = "karpenter.sh/termination";

/// On a NodeClaim: the pods that it was bought for, as `namespace/name`, comma-separated.
pub const PLANNED_PODS: &str = "tenon.dev/planned-pods";
/// On a NodeClaim until it is launched: the most that it can count against limits, as `name=amount`, comma-separated.
pub const MAX_CAPACITY: &str = "tenon.dev/max-capacity";
/// On a NodeClaim: the least that it has of each resource that a NodeOverlay sets, in the form of [`MAX_CAPACITY`].
pub const OVERLAY_CAPACITY: &str = "tenon.dev/overlay-capacity";
/// On a NodeClaim: the W3C `traceparent` of the batch that asked for it.
pub const TRACEPARENT: &str = "tenon.dev/traceparent";
/// On a NodeClaim: dollars an hour at launch.
pub const PRICE: &str = "tenon.dev/price";
/// On a NodeClaim that is being disrupted: the move, as JSON.
pub const DISRUPTION: &str = "tenon.dev/disruption";
/// Beside [`DISRUPTION`]: where its pods go, as `namespace/name=destination`, comma-separated. A destination is a
/// NodeClaim, or a Node that has none.
pub const PLANNED_MOVES: &str = "tenon.dev/planned-moves";
/// On a NodeClaim whose move was rolled back: the time before which no other is tried, then a space and a count.
pub const RETRY_AFTER: &str = "tenon.dev/retry-after";
/// On a NodeClaim that had to be bought for pods that a consolidation had evicted.
pub const UNDID_MOVE: &str = "tenon.dev/undid-move";
/// On a NodeClaim that was bought for a move that was then rolled back.
pub const UNUSED: &str = "tenon.dev/unused-replacement";
/// On a NodeClaim whose machine the cloud is about to take, so that its drain cannot wait for successors.
pub const INTERRUPTED: &str = "tenon.dev/interrupted";
/// On a NodePool or a pod: `false` to evict a pod without starting its successor first.
pub const SURGE: &str = "tenon.dev/surge";
/// On a pod that waits for its successor: the fields of [`Released`](crate::Released), with spaces between.
pub const RELEASED: &str = "tenon.dev/released";
/// On a NodePool: how many nodes it may lose to disruptions in any hour.
pub const DISRUPTIONS_PER_HOUR: &str = "tenon.dev/max-disruptions-per-hour";
/// Beside [`DISRUPTIONS_PER_HOUR`], written by Tenon: when each of the last hour's began, in Unix seconds.
pub const RECENT_DISRUPTIONS: &str = "tenon.dev/recent-disruptions";
/// On a NodePool: see [`NodePool::eviction_cost`](crate::NodePool::eviction_cost).
pub const EVICTION_COST: &str = "tenon.dev/eviction-cost";
/// On a NodePool: dollars an hour that each node costs besides its machine.
pub const NODE_COST: &str = "tenon.dev/node-cost";
/// On a NodePool: how many of its nodes, or what percentage of its CPU, must not be spot.
pub const MIN_ON_DEMAND: &str = "tenon.dev/min-on-demand";
/// On a NodeClaim: the ProvisioningRequest that it was bought for, as `namespace/name`, until that has all its nodes.
pub const PROVISIONING_REQUEST: &str = "tenon.dev/provisioning-request";
/// On a NodeClaim: why its type was chosen, in words.
pub const CHOICE: &str = "tenon.dev/choice";
/// On a NodeClaim: the commitment that it was bought to use.
pub const COMMITMENT: &str = "tenon.dev/commitment";
/// On a NodePool: `false` to leave the order of scale-in to its ReplicaSets.
pub const STEER_SCALE_IN: &str = "tenon.dev/steer-scale-in";
/// On a pod: the [`DELETION_COST`] that Tenon gave it. Any other is a user's.
pub const SCALE_IN_COST: &str = "tenon.dev/deletion-cost";
/// On a static NodePool: `true` to delete a node before replacing it, if `limits.nodes` leaves no room for both.
pub const DELETE_FIRST: &str = "tenon.dev/delete-first";
/// On a NodePool: the IANA time zone of its budgets' schedules.
pub const TIME_ZONE: &str = "tenon.dev/budget-time-zone";
/// A `PreferNoSchedule` taint that saves a node's room for the evicted pods that are planned for it.
pub const SAVED_TAINT: &str = "tenon.dev/saved-for-move";
/// A `PreferNoSchedule` taint on a node that scale-in is emptying, while the others have room for its pods.
pub const EMPTYING_TAINT: &str = "tenon.dev/emptying";
/// A `NoSchedule` taint that keeps pods off a new node until they have been steered to it. As an annotation: a cordon
/// stands in for that taint, and is Tenon's own.
pub const STEERING_HOLD: &str = "tenon.dev/steering-hold";

pub const RESERVED: &str = "reserved";
pub const SPOT: &str = "spot";
pub const ON_DEMAND: &str = "on-demand";

/// Labels whose values come from the catalogue on every cloud. Providers add their own.
pub const WELL_KNOWN: [&str; 8] = [NODE_POOL, CAPACITY_TYPE, ZONE, REGION, INSTANCE_TYPE, ARCH, OS, WINDOWS_BUILD];

/// Deprecated label keys, each with the key that replaced it.
pub const ALIASES: [(&str, &str); 5] = [
    ("beta.kubernetes.io/arch", ARCH),
    ("beta.kubernetes.io/os", OS),
    ("beta.kubernetes.io/instance-type", INSTANCE_TYPE),
    ("failure-domain.beta.kubernetes.io/zone", ZONE),
    ("failure-domain.beta.kubernetes.io/region", REGION),
];

/// The stable key for a deprecated one; any other key as it is.
pub fn normalize(key: &str) -> &str {
    ALIASES.iter().find(|(old, _)| *old == key).map_or(key, |(_, stable)| stable)
}
