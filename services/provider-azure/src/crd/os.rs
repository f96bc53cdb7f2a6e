//! The settings of the kubelet and the kernel.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenon_k8s::crds::schema::rule;

const SIZE: &str = r"^\d+[EPTGMK]i?$";

/// A rule that holds if either field is absent.
fn in_order(low: &str, operator: &str, high: &str) -> Value {
    let test = format!("!has(self.{low}) || !has(self.{high}) || self.{low} {operator} self.{high}");
    rule(&test, &format!("{low} must be {operator} {high}"))
}

/// Settings of the kubelet.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [in_order("imageGCLowThresholdPercent", "<", "imageGCHighThresholdPercent")]))]
pub struct Kubelet {
    /// With static, Guaranteed pods that request whole CPUs get their own.
    #[serde(default = "none")]
    #[schemars(extend("enum" = ["none", "static"]))]
    pub cpu_manager_policy: String,
    /// Whether CPU limits are enforced.
    #[serde(rename = "cpuCFSQuota", default = "yes")]
    pub cpu_cfs_quota: bool,
    /// The period over which they are.
    #[serde(rename = "cpuCFSQuotaPeriod", default = "default_quota_period")]
    pub cpu_cfs_quota_period: String,
    /// Unused images are removed once the disk is this full.
    #[serde(rename = "imageGCHighThresholdPercent")]
    #[schemars(range(min = 0, max = 100))]
    pub image_gc_high: Option<i32>,
    /// They are removed until it is only this full.
    #[serde(rename = "imageGCLowThresholdPercent")]
    #[schemars(range(min = 0, max = 100))]
    pub image_gc_low: Option<i32>,
    /// How strictly a pod's resources are kept to one NUMA node.
    #[serde(default = "none")]
    #[schemars(extend("enum" = ["restricted", "best-effort", "none", "single-numa-node"]))]
    pub topology_manager_policy: String,
    /// The unsafe sysctls that pods may set, by name or with a final *.
    pub allowed_unsafe_sysctls: Option<Vec<String>>,
    /// The size at which a container's log is rotated.
    #[serde(default = "default_log_size")]
    #[schemars(pattern(SIZE))]
    pub container_log_max_size: String,
    /// How many log files a container keeps.
    #[serde(default = "default_log_files")]
    #[schemars(range(min = 2))]
    pub container_log_max_files: i32,
    /// The most processes in a pod, or -1 for no limit.
    pub pod_pids_limit: Option<i64>,
    /// Whether the kubelet refuses to run with swap.
    pub fail_swap_on: Option<bool>,
}

fn none() -> String {
    "none".into()
}

fn yes() -> bool {
    true
}

pub fn default_quota_period() -> String {
    "100ms".into()
}

fn default_log_size() -> String {
    "50Mi".into()
}

fn default_log_files() -> i32 {
    5
}

/// Settings of the kernel.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LinuxOsConfig {
    /// The size of a swap file, such as 2Gi.
    #[schemars(pattern(SIZE))]
    pub swap_file_size: Option<String>,
    /// When transparent huge pages are used.
    #[schemars(extend("enum" = ["always", "madvise", "never"]))]
    pub transparent_huge_page_enabled: Option<String>,
    /// When memory is compacted to make them.
    #[schemars(extend("enum" = ["always", "defer", "defer+madvise", "madvise", "never"]))]
    pub transparent_huge_page_defrag: Option<String>,
    pub sysctls: Option<Sysctls>,
}

fn sysctl_rules() -> Vec<Value> {
    let port = |at: u8| format!("int(self.netIPv4IPLocalPortRange.split(' ')[{at}])");
    let ports = |test: String, why| rule(&format!("!has(self.netIPv4IPLocalPortRange) || ({test})"), why);
    let (first, last) = (port(0), port(1));
    vec![
        in_order("netCoreRmemDefault", "<=", "netCoreRmemMax"),
        in_order("netCoreWmemDefault", "<=", "netCoreWmemMax"),
        in_order("netIPv4NeighDefaultGcThresh1", "<=", "netIPv4NeighDefaultGcThresh2"),
        in_order("netIPv4NeighDefaultGcThresh2", "<=", "netIPv4NeighDefaultGcThresh3"),
        ports(format!("1024 <= {first} && {first} <= 60999"), "the first local port must be from 1024 to 60999"),
        ports(format!("32768 <= {last} && {last} <= 65535"), "the last local port must be from 32768 to 65535"),
        ports(format!("{first} <= {last}"), "the first local port may not be above the last"),
    ]
}

macro_rules! sysctls {
    ($($field:ident $name:tt $kernel_name:tt $least:tt $most:tt)*) => {
        /// Kernel parameters. Each one's description is its name in the kernel.
        #[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
        #[schemars(extend("x-kubernetes-validations" = sysctl_rules()))]
        pub struct Sysctls {
            /// net.ipv4.ip_local_port_range, such as "32768 60999"
            #[serde(rename = "netIPv4IPLocalPortRange")]
            #[schemars(pattern(r"^\d+ \d+$"))]
            port_range: Option<String>,
            /// net.ipv4.tcp_tw_reuse
            #[serde(rename = "netIPv4TCPTwReuse")]
            tw_reuse: Option<bool>,
            $(
                #[serde(rename = $name)]
                #[schemars(description = $kernel_name, range(min = $least, max = $most))]
                $field: Option<i32>,
            )*
        }
    };
}

sysctls! {
    aio_max "fsAioMaxNr" "fs.aio-max-nr" 65536 6553500
    file_max "fsFileMax" "fs.file-max" 8192 12000500
    watches "fsInotifyMaxUserWatches" "fs.inotify.max_user_watches" 781250 2097152
    open_files "fsNrOpen" "fs.nr_open" 8192 20000500
    threads "kernelThreadsMax" "kernel.threads-max" 20 513785
    backlog "netCoreNetdevMaxBacklog" "net.core.netdev_max_backlog" 1000 3240000
    optmem "netCoreOptmemMax" "net.core.optmem_max" 20480 4194304
    rmem "netCoreRmemDefault" "net.core.rmem_default" 212992 134217728
    rmem_max "netCoreRmemMax" "net.core.rmem_max" 212992 134217728
    somaxconn "netCoreSomaxconn" "net.core.somaxconn" 4096 3240000
    wmem "netCoreWmemDefault" "net.core.wmem_default" 212992 134217728
    wmem_max "netCoreWmemMax" "net.core.wmem_max" 212992 134217728
    gc_1 "netIPv4NeighDefaultGcThresh1" "net.ipv4.neigh.default.gc_thresh1" 128 80000
    gc_2 "netIPv4NeighDefaultGcThresh2" "net.ipv4.neigh.default.gc_thresh2" 512 90000
    gc_3 "netIPv4NeighDefaultGcThresh3" "net.ipv4.neigh.default.gc_thresh3" 1024 100000
    fin_timeout "netIPv4TCPFinTimeout" "net.ipv4.tcp_fin_timeout" 5 120
    keepalive_interval "netIPv4TCPKeepaliveIntvl" "net.ipv4.tcp_keepalive_intvl" 10 90
    keepalive_probes "netIPv4TCPKeepaliveProbes" "net.ipv4.tcp_keepalive_probes" 1 15
    keepalive_time "netIPv4TCPKeepaliveTime" "net.ipv4.tcp_keepalive_time" 30 432000
    syn_backlog "netIPv4TCPMaxSynBacklog" "net.ipv4.tcp_max_syn_backlog" 128 3240000
    tw_buckets "netIPv4TCPMaxTwBuckets" "net.ipv4.tcp_max_tw_buckets" 8000 1440000
    conntrack_buckets "netNetfilterNfConntrackBuckets" "net.netfilter.nf_conntrack_buckets" 65536 524288
    conntrack_max "netNetfilterNfConntrackMax" "net.netfilter.nf_conntrack_max" 131072 2097152
    map_count "vmMaxMapCount" "vm.max_map_count" 65530 262144
    swappiness "vmSwappiness" "vm.swappiness" 0 100
    cache_pressure "vmVfsCachePressure" "vm.vfs_cache_pressure" 0 100
}
