//! The keys of labels, annotations and tags, and the names of resources.

macro_rules! well_known {
    ($($name:ident = $key:literal,)*) => {
        $(pub const $name: &str = $key;)*
        /// The labels whose values this provider decides.
        pub const WELL_KNOWN: &[&str] = &[$($name),*];
    };
}

well_known! {
    ZONE_ID = "topology.k8s.aws/zone-id",
    RESERVATION_ID = "karpenter.k8s.aws/capacity-reservation-id",
    RESERVATION_TYPE = "karpenter.k8s.aws/capacity-reservation-type",
    RESERVATION_INTERRUPTIBLE = "karpenter.k8s.aws/capacity-reservation-interruptible",
    PLACEMENT_GROUP = "karpenter.k8s.aws/placement-group-id",
    PARTITION = "karpenter.k8s.aws/placement-group-partition",
    CATEGORY = "karpenter.k8s.aws/instance-category",
    FAMILY = "karpenter.k8s.aws/instance-family",
    GENERATION = "karpenter.k8s.aws/instance-generation",
    SIZE = "karpenter.k8s.aws/instance-size",
    CPU = "karpenter.k8s.aws/instance-cpu",
    CPU_MANUFACTURER = "karpenter.k8s.aws/instance-cpu-manufacturer",
    CPU_CLOCK = "karpenter.k8s.aws/instance-cpu-sustained-clock-speed-mhz",
    MEMORY = "karpenter.k8s.aws/instance-memory",
    HYPERVISOR = "karpenter.k8s.aws/instance-hypervisor",
    LOCAL_NVME = "karpenter.k8s.aws/instance-local-nvme",
    EBS_BANDWIDTH = "karpenter.k8s.aws/instance-ebs-bandwidth",
    NETWORK_BANDWIDTH = "karpenter.k8s.aws/instance-network-bandwidth",
    ENCRYPTION_IN_TRANSIT = "karpenter.k8s.aws/instance-encryption-in-transit-supported",
    FLEX = "karpenter.k8s.aws/instance-capability-flex",
    TENANCY = "karpenter.k8s.aws/instance-tenancy",
    GPU_NAME = "karpenter.k8s.aws/instance-gpu-name",
    GPU_MANUFACTURER = "karpenter.k8s.aws/instance-gpu-manufacturer",
    GPU_COUNT = "karpenter.k8s.aws/instance-gpu-count",
    GPU_MEMORY = "karpenter.k8s.aws/instance-gpu-memory",
    ACCELERATOR_NAME = "karpenter.k8s.aws/instance-accelerator-name",
    ACCELERATOR_MANUFACTURER = "karpenter.k8s.aws/instance-accelerator-manufacturer",
    ACCELERATOR_COUNT = "karpenter.k8s.aws/instance-accelerator-count",
}

pub const EBS_ZONE: &str = "topology.ebs.csi.aws.com/zone";

pub const NVIDIA_GPU: &str = "nvidia.com/gpu";
pub const AMD_GPU: &str = "amd.com/gpu";
pub const GAUDI: &str = "habana.ai/gaudi";
pub const NEURON: &str = "aws.amazon.com/neuron";
pub const NEURON_CORE: &str = "aws.amazon.com/neuroncore";
pub const EFA: &str = "vpc.amazonaws.com/efa";
/// A pod that requests either needs Nitro Enclaves.
pub const ENCLAVE_RESOURCES: [&str; 2] = ["eks.amazonaws.com/nip-slots", "eks.amazonaws.com/nitro-sandbox"];
pub const POD_ENI: &str = "vpc.amazonaws.com/pod-eni";
pub const PRIVATE_IPV4: &str = "vpc.amazonaws.com/PrivateIPv4Address";

pub const CLASS_HASH: &str = "karpenter.k8s.aws/ec2nodeclass-hash";
pub const CLASS_HASH_VERSION: &str = "karpenter.k8s.aws/ec2nodeclass-hash-version";
pub const PROFILE_NAME: &str = "karpenter.k8s.aws/instance-profile-name";
pub const TAGGED: &str = "karpenter.k8s.aws/tagged";
pub const CLUSTER_NAME_TAGGED: &str = "compatibility.karpenter.k8s.aws/cluster-name-tagged";
/// On a class: the version and hash that Karpenter had last written, and Tenon's hash at that moment, with spaces between.
pub const ADOPTED_HASH: &str = "tenon.dev/adopted-hash";
/// On a class: the bytes of memory that nodes reported, as JSON, by AMI and then by instance type.
pub const DISCOVERED_MEMORY: &str = "tenon.dev/discovered-memory";
/// On a class: the branch interfaces that nodes reported, as JSON, by instance type.
pub const DISCOVERED_POD_ENIS: &str = "tenon.dev/discovered-pod-enis";
/// On a NodeClaim whose instance is left for a sweep to tag: the instance's ID, a space, and the Node's name.
pub const TAG_LATER: &str = "tenon.dev/tag-later";

pub const CLUSTER_TAG: &str = "eks:eks-cluster-name";
pub const CLASS_TAG: &str = "karpenter.k8s.aws/ec2nodeclass";
pub const CLAIM_TAG: &str = "karpenter.sh/nodeclaim";
pub const NAME_TAG: &str = "Name";
/// The idempotency key of the launch: a claim's UID, or a batch's ID.
pub const LAUNCH_TAG: &str = "tenon.dev/launch";
/// Beside [`LAUNCH_TAG`] where that is a batch's ID.
pub const BATCH_TAG: &str = "tenon.dev/batch-size";

pub fn owner_tag(cluster: &str) -> String {
    format!("kubernetes.io/cluster/{cluster}")
}

/// A key is a client token, and goes into filters, where `*` and `?` would match other launches.
pub fn checked_key<'a>(field: &str, key: &'a str) -> Result<&'a str, tonic::Status> {
    const MAX_TOKEN_BYTES: usize = 64;
    let is_plain = key.chars().all(|c| c.is_ascii_graphic() && !r"*?\".contains(c));
    if is_plain && (1..=MAX_TOKEN_BYTES).contains(&key.len()) {
        return Ok(key);
    }
    Err(tonic::Status::invalid_argument(format!(
        "{field}: must be 1 to {MAX_TOKEN_BYTES} ASCII characters, and no wildcard"
    )))
}
