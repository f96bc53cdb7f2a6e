//! What a class's selectors found. Nothing is written as null, which the API server would drop and the core write again.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenon_k8s::crds::{Condition, schema};

/// What the selectors found, and whether instances can be launched.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The subnets, with the most free addresses first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subnets: Vec<Subnet>,
    /// The security groups.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub security_groups: Vec<SecurityGroup>,
    /// The AMIs, newest first. An instance type boots the first whose requirements it meets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub amis: Vec<Ami>,
    /// The active capacity reservations.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub capacity_reservations: Vec<Reservation>,
    /// The instance profile that new instances get.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_profile: Option<String>,
    /// Ready, and the conditions that it sums up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Subnet {
    /// The subnet's ID.
    pub id: String,
    /// Its zone's name.
    pub zone: String,
    /// Its zone's ID, which is the same in every account.
    #[serde(default, rename = "zoneID", skip_serializing_if = "String::is_empty")]
    pub zone_id: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct SecurityGroup {
    /// The group's ID.
    pub id: String,
    /// Its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Ami {
    /// The AMI's ID.
    pub id: String,
    /// Its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Whether its owner has deprecated it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deprecated: bool,
    /// What an instance type must be to boot it.
    pub requirements: Vec<AmiRequirement>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct AmiRequirement {
    /// The label's key.
    pub key: String,
    /// In, Exists or DoesNotExist.
    pub operator: String,
    /// The values, for In.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub values: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reservation {
    /// The reservation's ID.
    #[schemars(pattern("^cr-[0-9a-z]+$"))]
    pub id: String,
    /// Its zone's name.
    pub availability_zone: String,
    /// The one type that it holds.
    pub instance_type: String,
    /// The account that owns it.
    #[serde(rename = "ownerID")]
    #[schemars(pattern("^[0-9]{12}$"))]
    pub owner_id: String,
    /// Whether it takes any matching instance, or only those that name it.
    #[schemars(extend("enum" = ["open", "targeted"]))]
    pub instance_match_criteria: String,
    /// An ordinary reservation, or a capacity block.
    #[serde(default = "Reservation::default_type")]
    #[schemars(extend("enum" = ["default", Reservation::BLOCK]))]
    pub reservation_type: String,
    /// Whether its owner can take the instances back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub interruptible: bool,
    /// A capacity block is expiring for its last 40 minutes, and launches nothing more.
    #[serde(default = "Reservation::default_state")]
    #[schemars(extend("enum" = ["active", Reservation::EXPIRING]))]
    pub state: String,
    /// When it ends, if ever.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::time")]
    pub end_time: Option<Timestamp>,
}

impl Reservation {
    pub const BLOCK: &str = "capacity-block";
    pub const EXPIRING: &str = "expiring";

    pub fn default_type() -> String {
        "default".into()
    }

    pub fn default_state() -> String {
        "active".into()
    }
}
