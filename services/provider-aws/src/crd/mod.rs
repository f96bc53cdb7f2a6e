//! Karpenter's EC2NodeClass. The doc comments on its fields are what `kubectl explain` shows.

mod family;
mod kubelet;
mod machine;
mod selectors;
mod status;

pub use family::{Alias, Family};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt};
pub use kubelet::*;
pub use machine::*;
use schemars::JsonSchema;
pub use selectors::*;
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use status::*;
use tenon_k8s::crds::schema::rule;

use crate::api::Tags;
use crate::keys;

/// The tags that mark what a cluster owns, which a class may not set. Those that start `kubernetes.io/cluster` too.
pub const RESTRICTED_TAGS: [&str; 4] =
    [keys::CLUSTER_TAG, tenon_model::keys::NODE_POOL, keys::CLAIM_TAG, keys::CLASS_TAG];

/// The definition of EC2NodeClass.
pub fn crd() -> CustomResourceDefinition {
    tenon_k8s::crds::tidy(Ec2NodeClass::crd())
}

/// How instances are launched.
#[derive(CustomResource, Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "karpenter.k8s.aws",
    version = "v1",
    kind = "EC2NodeClass",
    root = "Ec2NodeClass",
    plural = "ec2nodeclasses",
    shortname = "ec2nc",
    shortname = "ec2ncs",
    category = "karpenter",
    status = "Status",
    doc = "An EC2NodeClass holds the settings of the EC2 instances that NodePools launch.",
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Role", "type": "string", "jsonPath": ".spec.role", "priority": 1}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = spec_rules()))]
pub struct Spec {
    /// The subnets to launch in: those that match any term.
    #[schemars(length(max = 30), extend("x-kubernetes-validations" = SubnetTerm::rules()))]
    pub subnet_selector_terms: Vec<SubnetTerm>,
    /// The security groups to attach: all that match any term.
    #[schemars(length(max = 30), extend("x-kubernetes-validations" = SecurityGroupTerm::rules()))]
    pub security_group_selector_terms: Vec<SecurityGroupTerm>,
    /// The AMIs to boot. Of those that match any term, each instance type gets the newest that suits it.
    #[schemars(length(min = 1, max = 30), extend("x-kubernetes-validations" = AmiTerm::rules()))]
    pub ami_selector_terms: Vec<AmiTerm>,
    /// The capacity reservations and capacity blocks to launch into: those that match any term.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 30), extend("x-kubernetes-validations" = ReservationTerm::rules()))]
    pub capacity_reservation_selector_terms: Vec<ReservationTerm>,
    /// The placement group to launch into.
    pub placement_group_selector: Option<PlacementGroupSelector>,
    /// Decides the form of the user data and the default disks. An alias implies it.
    #[schemars(extend("enum" = Family::ALL.map(Family::name)))]
    pub ami_family: Option<String>,
    /// Merged with what Tenon generates for the family. Under Custom it is all that the instance gets.
    pub user_data: Option<String>,
    /// The nodes' IAM role, for which Tenon keeps an instance profile.
    #[schemars(length(min = 1))]
    pub role: Option<String>,
    /// An instance profile of your own, in place of `role`.
    #[schemars(length(min = 1))]
    pub instance_profile: Option<String>,
    /// Put on instances, volumes, network interfaces, fleets, launch templates and instance profiles.
    #[serde(default, skip_serializing_if = "Tags::is_empty")]
    #[schemars(extend("x-kubernetes-validations" = tag_rules()))]
    pub tags: Tags,
    /// Settings of the kubelet.
    pub kubelet: Option<Kubelet>,
    /// The disks, in place of the family's default ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50), extend("x-kubernetes-validations" = BlockDevice::rules()))]
    pub block_device_mappings: Vec<BlockDevice>,
    /// RAID0 puts pods' ephemeral storage on the instance store.
    #[schemars(extend("enum" = ["RAID0"]))]
    pub instance_store_policy: Option<String>,
    /// Whether CloudWatch gets metrics every minute.
    pub detailed_monitoring: Option<bool>,
    /// Settings of the instance metadata service.
    #[serde(default)]
    pub metadata_options: MetadataOptions,
    /// Whether instances get a public address. If unset, the subnet decides.
    #[serde(rename = "associatePublicIPAddress")]
    pub associate_public_ip_address: Option<bool>,
    /// How many address prefixes each network interface starts with.
    #[schemars(range(min = 0))]
    pub ip_prefix_count: Option<i32>,
    /// The network interfaces, in place of the single default one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 150), extend("x-kubernetes-validations" = NetworkInterface::rules()))]
    pub network_interfaces: Vec<NetworkInterface>,
    /// How long idle connections are tracked. Needs a Nitro instance.
    pub connection_tracking: Option<ConnectionTracking>,
    /// Settings of the processor.
    pub cpu_options: Option<CpuOptions>,
    /// Passed to CreateFleet as its Context, a field that AWS reserves.
    pub context: Option<String>,
}

fn spec_rules() -> Vec<Value> {
    let mut rules = vec![
        rule("has(self.role) != has(self.instanceProfile)", "set exactly one of role and instanceProfile"),
        rule(
            "has(self.amiFamily) || self.amiSelectorTerms.exists(t, has(t.alias))",
            "amiFamily is needed unless amiSelectorTerms has an alias",
        ),
    ];
    rules.extend(Family::aliased().map(|family| {
        let (name, alias) = (family.name(), family.alias());
        rule(
            &format!(
                "!has(self.amiFamily) || self.amiFamily in ['{name}', 'Custom'] || \
                 !self.amiSelectorTerms.exists(t, has(t.alias) && t.alias.startsWith('{alias}@'))"
            ),
            &format!("with an alias of {alias}, amiFamily can only be {name} or Custom"),
        )
    }));
    rules
}

fn tag_rules() -> Vec<Value> {
    let mut rules = vec![
        rule("!('' in self)", "a tag needs a key"),
        rule("self.all(k, !k.startsWith('kubernetes.io/cluster'))", "tags under kubernetes.io/cluster are reserved"),
    ];
    rules
        .extend(RESTRICTED_TAGS.map(|key| rule(&format!("!('{key}' in self)"), &format!("the tag {key} is reserved"))));
    rules
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_committed_crd_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/crds/karpenter.k8s.aws_ec2nodeclasses.yaml");
        let yaml = serde_saphyr::to_string(&super::crd()).unwrap();
        let generated = format!("# Generated from services/provider-aws/src/crd. Do not edit.\n{yaml}");
        if std::env::var_os("TENON_REGENERATE").is_some() {
            std::fs::write(path, &generated).unwrap();
        }
        let is_current = std::fs::read_to_string(path).is_ok_and(|committed| committed == generated);
        assert!(
            is_current,
            "{path} is out of date: run `TENON_REGENERATE=1 cargo test -p tenon-provider-aws --lib crd`"
        );
    }
}
