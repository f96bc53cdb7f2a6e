//! An instance's disks, network interfaces and switches.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenon_k8s::crds::schema::rule;

/// Up to the 64 TB of the largest EBS volume, in each unit.
const VOLUME_SIZE: &str = concat!(
    "^(([1-9][0-9]{0,3}|[1-4][0-9]{4}|5[0-8][0-9]{3}|59000)Gi|([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-3][0-9]{3}|64000)G",
    "|([1-9]|[1-4][0-9]|5[0-8])Ti|([1-9]|[1-5][0-9]|6[0-4])T)$"
);

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BlockDevice {
    /// Such as /dev/xvda.
    pub device_name: Option<String>,
    /// The volume to make for it.
    pub ebs: Option<Ebs>,
    /// Marks the volume that holds the kubelet's root folder, and so pods' ephemeral storage.
    pub root_volume: Option<bool>,
}

impl BlockDevice {
    pub(super) fn rules() -> Vec<Value> {
        vec![rule("size(self.filter(d, has(d.rootVolume) && d.rootVolume)) <= 1", "only one can be the rootVolume")]
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rule("has(self.volumeSize) || has(self.snapshotID)", "a volume needs a volumeSize or a snapshotID"),
    rule(
        "!has(self.volumeInitializationRate) || (has(self.snapshotID) && size(self.snapshotID) > 0)",
        "volumeInitializationRate needs a snapshotID",
    ),
]))]
pub struct Ebs {
    /// In Gi, G, Ti or T. It is rounded up to whole GiB.
    #[schemars(pattern(VOLUME_SIZE))]
    pub volume_size: Option<String>,
    /// The kind of EBS volume.
    #[schemars(extend("enum" = ["standard", "io1", "io2", "gp2", "sc1", "st1", "gp3"]))]
    pub volume_type: Option<String>,
    /// Operations a second, for gp3, io1 and io2.
    pub iops: Option<i64>,
    /// MiB a second, for gp3.
    pub throughput: Option<i64>,
    /// Whether it is encrypted.
    pub encrypted: Option<bool>,
    /// The ID, alias or ARN of the key that encrypts it.
    #[serde(rename = "kmsKeyID")]
    pub kms_key_id: Option<String>,
    /// The snapshot that it starts from.
    #[serde(rename = "snapshotID")]
    pub snapshot_id: Option<String>,
    /// Whether it goes with the instance.
    pub delete_on_termination: Option<bool>,
    /// How fast the snapshot is copied in, in MiB a second.
    #[schemars(range(min = 100, max = 300))]
    pub volume_initialization_rate: Option<i32>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MetadataOptions {
    /// Whether the service answers at all.
    #[schemars(extend("enum" = ["enabled", "disabled"]))]
    pub http_endpoint: String,
    /// Whether it also answers over IPv6.
    #[serde(rename = "httpProtocolIPv6")]
    #[schemars(extend("enum" = ["enabled", "disabled"]))]
    pub http_protocol_ipv6: String,
    /// How many hops a token may travel. At 1, only pods on the host's network get one.
    #[schemars(range(min = 1, max = 64))]
    pub http_put_response_hop_limit: i32,
    /// `required` allows only IMDSv2.
    #[schemars(extend("enum" = ["required", "optional"]))]
    pub http_tokens: String,
}

impl Default for MetadataOptions {
    fn default() -> Self {
        Self {
            http_endpoint: "enabled".into(),
            http_protocol_ipv6: "disabled".into(),
            http_put_response_hop_limit: 1,
            http_tokens: "required".into(),
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkInterface {
    /// The card that it is on.
    #[schemars(range(min = 0))]
    pub network_card_index: i32,
    /// Its place on that card.
    #[schemars(range(min = 0))]
    pub device_index: i32,
    /// `efa-only` has no IP address.
    #[schemars(extend("enum" = ["interface", "efa-only"]))]
    pub interface_type: String,
}

impl NetworkInterface {
    pub fn is_efa_only(&self) -> bool {
        self.interface_type == "efa-only"
    }

    pub(super) fn rules() -> Vec<Value> {
        let same_card = "a.networkCardIndex == b.networkCardIndex";
        vec![
            rule(
                "size(self) == 0 || self.exists(i, i.networkCardIndex == 0 && i.deviceIndex == 0 && i.interfaceType == 'interface')",
                "device 0 of card 0 must be there, with the type interface",
            ),
            rule(
                &format!("self.all(a, self.exists_one(b, {same_card} && a.deviceIndex == b.deviceIndex))"),
                "two interfaces have the same networkCardIndex and deviceIndex",
            ),
            rule(
                &format!(
                    "self.all(a, a.interfaceType != 'efa-only' || self.exists_one(b, {same_card} && b.interfaceType == 'efa-only'))"
                ),
                "a card can have only one efa-only interface",
            ),
        ]
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rule(
    "has(self.tcpEstablishedTimeout) || has(self.udpStreamTimeout) || has(self.udpTimeout)",
    "set at least one timeout",
)]))]
pub struct ConnectionTracking {
    /// Seconds, for established TCP connections.
    #[schemars(range(min = 60, max = 432_000))]
    pub tcp_established_timeout: Option<i32>,
    /// Seconds, for UDP flows that have seen more than one exchange.
    #[schemars(range(min = 60, max = 180))]
    pub udp_stream_timeout: Option<i32>,
    /// Seconds, for other UDP flows.
    #[schemars(range(min = 30, max = 60))]
    pub udp_timeout: Option<i32>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CpuOptions {
    /// Whether the instance can run virtual machines. Only some types can.
    #[schemars(extend("enum" = ["enabled", "disabled"]))]
    pub nested_virtualization: Option<String>,
}
