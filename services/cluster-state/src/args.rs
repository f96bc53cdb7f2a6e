use std::time::Duration;

use clap::ArgAction;
use tenon_compat::{FeatureGates, Gate, OtherFlags};
use tenon_k8s::client::KubeArgs;
use tenon_k8s::compact::SchedulerConfig;
use tenon_model::duration::parse;
use tenon_rpc::{ProviderArgs, ServiceArgs};

#[derive(Debug, Clone, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub service: ServiceArgs,
    #[command(flatten)]
    pub kube: KubeArgs,
    #[command(flatten)]
    pub providers: ProviderArgs,
    /// The Lease that elects the leader
    #[arg(long, env = "LEADER_ELECTION_NAME", default_value = tenon_model::karpenter::LEASE_NAME)]
    pub leader_election_name: String,
    /// The Lease's namespace [default: this pod's, or the kubeconfig's]
    #[arg(long, env = "LEADER_ELECTION_NAMESPACE")]
    pub leader_election_namespace: Option<String>,
    /// Only report what Tenon would do: take no Lease, and change nothing in Kubernetes or any cloud
    #[arg(long, env = "SHADOW")]
    pub shadow: bool,
    /// Take over from Karpenter once it has stopped. Without this, Tenon stays in shadow mode where it finds Karpenter
    #[arg(long, env = "TAKE_OVER")]
    pub take_over: bool,
    /// The least pause between the reports of shadow mode
    #[arg(long, env = "SHADOW_INTERVAL", default_value = "30s", value_parser = parse)]
    pub shadow_interval: Duration,
    /// Leave out the metrics that have a series for each node or pod
    #[arg(long, env = "DISABLE_CLUSTER_STATE_OBSERVABILITY", value_name = "BOOL", action = ArgAction::Set)]
    #[arg(default_value_t = false, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub disable_cluster_state_observability: bool,
    /// Karpenter's feature gates, of which StaticCapacity, NodeOverlay, CapacityBuffer and NodeRepair are this service's
    #[arg(long, env = "FEATURE_GATES", value_name = "NAME=BOOL[,NAME=BOOL]", default_value = "")]
    pub feature_gates: FeatureGates,
    #[command(flatten)]
    pub extras: Extras,
    #[command(flatten)]
    pub settings: Settings,
    #[command(flatten)]
    pub karpenter: OtherFlags,
}

/// What takes further watches.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Extras {
    /// kube-scheduler's default topology spread: YAML or JSON with podTopologySpread.defaultConstraints
    #[arg(long, env = "SCHEDULER_CONFIG", value_name = "YAML", default_value = "", hide_default_value = true)]
    pub scheduler_config: SchedulerConfig,
    /// Serve ProvisioningRequests. Turn it off where another autoscaler does
    #[arg(long, env = "PROVISIONING_REQUESTS", default_value_t = true, action = ArgAction::Set)]
    pub provisioning_requests: bool,
}

/// How the leader behaves.
#[derive(Debug, Clone, Copy, clap::Args)]
pub struct Settings {
    /// A batch of pending pods closes after this long without a new one
    #[arg(long, env = "BATCH_IDLE_DURATION", default_value = "1s", value_parser = parse)]
    pub batch_idle_duration: Duration,
    /// A batch of pending pods closes after this long at the latest
    #[arg(long, env = "BATCH_MAX_DURATION", default_value = "10s", value_parser = parse)]
    pub batch_max_duration: Duration,
    /// Guide kube-scheduler to the planned placement, with brief taints and pods' nominatedNodeName
    #[arg(long, env = "STEERING", default_value_t = true, action = ArgAction::Set)]
    pub steering: bool,
    /// Replace a NodeClaim whose Node has not joined this long after its launch
    #[arg(long, env = "REGISTRATION_TIMEOUT", default_value = "15m", value_parser = parse)]
    pub registration_timeout: Duration,
    /// Replace a NodeClaim whose Node is not initialised this long after it joined
    #[arg(long, env = "INITIALIZATION_TIMEOUT", default_value = "15m", value_parser = parse)]
    pub initialization_timeout: Duration,
    /// Start the successor of a Deployment's pod before evicting the pod. It takes the right to patch pods
    #[arg(long, env = "SURGE", default_value_t = true, action = ArgAction::Set)]
    pub surge: bool,
    /// Keep a node if a pod that waits for its successor has none Ready after this long
    #[arg(long, env = "SURGE_TIMEOUT", default_value = "10m", value_parser = parse)]
    pub surge_timeout: Duration,
    /// How often to compare instances with NodeClaims, and how old either must be to count as orphaned
    #[arg(long, env = "ORPHAN_GRACE_PERIOD", default_value = "2m", value_parser = parse)]
    pub orphan_grace_period: Duration,
    /// Collect nothing while more than two, and more than this share, of a provider's machines look orphaned
    #[arg(long, env = "ORPHAN_BRAKE_PERCENT", default_value_t = 20, value_parser = clap::value_parser!(u8).range(..=100))]
    pub orphan_brake_percent: u8,
}

impl Args {
    pub(crate) fn core_settings(&self) -> tenon_core::Settings {
        let flags = self.settings;
        tenon_core::Settings {
            batch_idle_duration: flags.batch_idle_duration,
            batch_max_duration: flags.batch_max_duration,
            steering: flags.steering,
            registration_timeout: flags.registration_timeout,
            initialization_timeout: flags.initialization_timeout,
            surge: flags.surge,
            surge_timeout: flags.surge_timeout,
            orphan_grace_period: flags.orphan_grace_period,
            orphan_brake_percent: flags.orphan_brake_percent,
            node_repair: self.feature_gates.is_on(Gate::NodeRepair),
        }
    }
}
