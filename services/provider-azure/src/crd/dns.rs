//! The settings of LocalDNS.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenon_k8s::crds::schema::{DURATION, rule};

const ZONE: &str = r"^(\.|[A-Za-z0-9]([-\w]{0,61}[A-Za-z0-9])?(\.[A-Za-z0-9]([-\w]{0,61}[A-Za-z0-9])?)*\.?)$";

/// A caching DNS proxy on each node.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct LocalDns {
    /// Required runs it, on sizes with 4 vCPUs or more. Preferred only keeps it where it runs already.
    #[schemars(extend("enum" = ["Preferred", "Required", "Disabled"]))]
    pub mode: String,
    /// For the kubelet, and pods with dnsPolicy Default.
    #[serde(rename = "vnetDNSOverrides")]
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["zone"]))]
    #[schemars(extend("x-kubernetes-validations" = [
        has_both_zones(),
        rule(
            "self.all(o, o.forwardDestination != 'ClusterCoreDNS' || o.zone.endsWith('cluster.local'))",
            "here, only zones under cluster.local may go to ClusterCoreDNS",
        ),
    ]))]
    pub vnet_overrides: Vec<DnsOverride>,
    /// For pods with dnsPolicy ClusterFirst.
    #[serde(rename = "kubeDNSOverrides")]
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["zone"]))]
    #[schemars(extend("x-kubernetes-validations" = [has_both_zones()]))]
    pub kube_overrides: Vec<DnsOverride>,
}

fn has_both_zones() -> Value {
    rule(
        "self.exists(o, o.zone == '.') && self.exists(o, o.zone == 'cluster.local')",
        "the zones . and cluster.local are needed",
    )
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rule("self.forwardDestination != 'VnetDNS' || !self.zone.endsWith('cluster.local')", "VnetDNS does not know cluster.local"),
    rule("self.protocol != 'ForceTCP' || self.serveStale != 'Verify'", "serveStale: Verify does not work with ForceTCP"),
]))]
pub struct DnsOverride {
    /// The names that this applies to.
    #[schemars(length(min = 1, max = 254), pattern(ZONE))]
    pub zone: String,
    /// Whether to log every query, or only errors.
    #[schemars(extend("enum" = ["Error", "Log"]))]
    pub query_logging: String,
    /// How to reach the next server.
    #[schemars(extend("enum" = ["PreferUDP", "ForceTCP"]))]
    pub protocol: String,
    /// The next server.
    #[schemars(extend("enum" = ["ClusterCoreDNS", "VnetDNS"]))]
    pub forward_destination: String,
    /// How to choose among several.
    #[schemars(extend("enum" = ["Sequential", "RoundRobin", "Random"]))]
    pub forward_policy: String,
    /// The most queries at once.
    #[schemars(range(min = 0))]
    pub max_concurrent: i32,
    /// The longest that an answer is cached.
    #[schemars(pattern(DURATION))]
    pub cache_duration: String,
    /// How long after that it may still be served.
    #[schemars(pattern(DURATION))]
    pub serve_stale_duration: String,
    /// Whether to serve an expired answer at once, after trying the next server, or never.
    #[schemars(extend("enum" = ["Verify", "Immediate", "Disable"]))]
    pub serve_stale: String,
}
