//! The class, and what follows from it alone.

use std::borrow::Cow;
use std::collections::BTreeMap;

use tenon_model::{Labels, Requirement, quantity};
use tenon_proto::provider::v1::{self as pb, Failure};

use super::flaw::Flaw;
use super::kubelet::{Expressions, TypeFacts, check_fields};
use crate::api::Tags;
use crate::crd::{Alias, Ami, BlockDevice, Ec2NodeClass, Family, Kubelet, RESTRICTED_TAGS, Spec, Status};
use crate::keys;

#[derive(Clone)]
pub struct Class {
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub annotations: Labels,
    pub spec: Spec,
    pub status: Status,
    pub family: Family,
    pub alias: Option<Alias>,
    /// `spec.kubelet`, or the defaults.
    pub kubelet: Kubelet,
    expressions: Expressions,
}

impl Class {
    pub fn from_wire(class: Option<pb::NodeClass>) -> Result<Self, Failure> {
        let class = class.unwrap_or_default();
        Self::parse(&class.json).map_err(|flaw| flaw.of(&class.name))
    }

    pub fn parse(json: &str) -> Result<Self, Flaw> {
        let invalid = |message: String| Flaw::new("InvalidNodeClass", message);
        let object = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json));
        let Ec2NodeClass { metadata, spec, status } = object.map_err(|error| invalid(error.to_string()))?;

        let alias = spec.ami_selector_terms.iter().find_map(|term| term.alias.as_deref()).map(|text| {
            Alias::parse(text).ok_or_else(|| invalid(format!("spec.amiSelectorTerms: {text:?} is not a known alias")))
        });
        let alias = alias.transpose()?;
        let family = match &spec.ami_family {
            Some(name) => Family::ALL.into_iter().find(|family| family.name() == *name),
            None => alias.as_ref().map(|alias| alias.family),
        };
        Ok(Self {
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            generation: metadata.generation.unwrap_or_default(),
            annotations: metadata.annotations.unwrap_or_default(),
            family: family.ok_or_else(|| invalid("spec.amiFamily: is unknown, or missing without an alias".into()))?,
            kubelet: spec.kubelet.clone().unwrap_or_default(),
            status: status.unwrap_or_default(),
            alias,
            expressions: Expressions::of(spec.kubelet.as_ref()),
            spec,
        })
    }

    /// What would do harm if the cluster's CRD let it through.
    pub fn check(&self) -> Result<(), Flaw> {
        let is_restricted = |key: &&String| {
            key.is_empty()
                || key.starts_with("kubernetes.io/cluster")
                || RESTRICTED_TAGS.iter().chain(&[keys::LAUNCH_TAG, keys::BATCH_TAG]).any(|tag| tag == key)
        };
        if let Some(key) = self.spec.tags.keys().find(is_restricted) {
            return Err(Flaw::new("TagValidationFailed", format!("spec.tags: the key {key:?} is reserved")));
        }
        if self.spec.role.is_some() == self.spec.instance_profile.is_some() {
            return Err(Flaw::new("InvalidNodeClass", "spec: set exactly one of role and instanceProfile"));
        }
        if let Some(size) = self.spec.block_device_mappings.iter().find_map(|disk| {
            disk.ebs.as_ref()?.volume_size.as_ref().filter(|_| disk_bytes(disk).is_none_or(|bytes| bytes <= 0))
        }) {
            return Err(Flaw::new("InvalidNodeClass", format!("spec.blockDeviceMappings: {size:?} is not a size")));
        }
        check_fields(&self.kubelet, self.family)?;
        self.expressions.check(&self.kubelet).map_err(|why| Flaw::new("InvalidKubeletConfiguration", why))
    }

    /// The kubelet's settings on one instance type, with numbers in place of expressions.
    pub fn kubelet_for(&self, facts: &TypeFacts) -> Result<Cow<'_, Kubelet>, String> {
        self.expressions.apply(&self.kubelet, facts)
    }

    /// Whether a condition was True when this generation of the spec was last resolved.
    pub fn holds(&self, condition: &str) -> bool {
        self.status.conditions.iter().any(|own| {
            own.type_ == condition
                && own.status == "True"
                && own.observed_generation.is_none_or(|observed| observed >= self.generation)
        })
    }

    /// The ID of each zone that has a subnet, by its name.
    pub fn zones(&self) -> BTreeMap<&str, &str> {
        self.status.subnets.iter().map(|subnet| (subnet.zone.as_str(), subnet.zone_id.as_str())).collect()
    }

    /// The AMI that an instance type with these labels boots.
    pub fn image_for(&self, labels: &Labels) -> Option<&Ami> {
        let label = |key: &str| match key {
            tenon_model::keys::OS => Some(self.family.os()),
            tenon_model::keys::WINDOWS_BUILD => self.family.windows_build(),
            key => labels.get(key).map(String::as_str),
        };
        self.status.amis.iter().find(|ami| {
            ami.requirements.iter().all(|wanted| {
                let allows =
                    |operator| Requirement::new(&wanted.key, operator, &wanted.values).allows(label(&wanted.key));
                wanted.operator.parse().is_ok_and(allows)
            })
        })
    }

    pub fn uses_instance_store(&self) -> bool {
        self.spec.instance_store_policy.as_deref() == Some("RAID0")
    }

    /// The class's own tags, and those by which IAM policies and the collectors know what the cluster owns.
    pub fn tags(&self, cluster: &str) -> Tags {
        let mut tags = self.spec.tags.clone();
        tags.insert(keys::owner_tag(cluster), "owned".into());
        tags.insert(keys::CLUSTER_TAG.into(), cluster.into());
        tags.insert(keys::CLASS_TAG.into(), self.name.clone());
        tags
    }
}

pub fn disk_bytes(disk: &BlockDevice) -> Option<i64> {
    quantity::parse(tenon_model::EPHEMERAL_STORAGE, disk.ebs.as_ref()?.volume_size.as_ref()?).ok()
}

#[cfg(test)]
impl Class {
    /// A resolved class with two zones. The fields of `spec` replace its own.
    pub fn example(spec: serde_json::Value) -> Self {
        let image = |id, arch| {
            let requirements = [serde_json::json!({"key": "kubernetes.io/arch", "operator": "In", "values": [arch]})];
            serde_json::json!({"id": id, "requirements": requirements})
        };
        let mut object = serde_json::json!({
            "metadata": {"name": "default", "uid": "1", "generation": 1},
            "spec": {
                "role": "node",
                "amiFamily": "AL2023",
                "amiSelectorTerms": [{"name": "ours-*"}],
                "subnetSelectorTerms": [{"tags": {"cluster": "shop"}}],
                "securityGroupSelectorTerms": [{"id": "sg-1"}],
            },
            "status": {
                "subnets": [
                    {"id": "subnet-a", "zone": "a", "zoneID": "az1"},
                    {"id": "subnet-b", "zone": "b", "zoneID": "az2"},
                ],
                "securityGroups": [{"id": "sg-1"}],
                "amis": [image("ami-x86", "amd64"), image("ami-arm", "arm64")],
                "instanceProfile": "profile",
            },
        });
        for (field, value) in spec.as_object().unwrap() {
            object["spec"][field] = value.clone();
        }
        Self::parse(&object.to_string()).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_flaw_names_its_field() {
        for (spec, message) in [
            (
                json!({"tags": {"kubernetes.io/cluster/x": "owned"}}),
                "spec.tags: the key \"kubernetes.io/cluster/x\" is",
            ),
            (json!({"instanceProfile": "mine"}), "spec: set exactly one of role and instanceProfile"),
            (json!({"kubelet": {"maxPod": 3}}), "spec.kubelet.maxPod: is not supported"),
            (
                json!({"kubelet": {"kubeReserved": {"cpu": "cores * 2"}}}),
                "spec.kubelet.kubeReserved.cpu: \"cores * 2\"",
            ),
            (json!({"kubelet": {"maxPods": "many ("}}), "spec.kubelet.maxPods: \"many (\""),
            (json!({"kubelet": {"maxPods": "(".repeat(100_000)}}), "spec.kubelet.maxPods: "),
            (json!({"kubelet": {"evictionHard": {"memory.available": "much"}}}), "spec.kubelet.evictionHard.memory"),
            (
                json!({"kubelet": {"podPidsLimit": 9}, "amiFamily": "Bottlerocket"}),
                "spec.kubelet.podPidsLimit: only AL2023",
            ),
            (json!({"blockDeviceMappings": [{"ebs": {"volumeSize": "Ti"}}]}), "spec.blockDeviceMappings: \"Ti\""),
        ] {
            let flaw = Class::example(spec).check().unwrap_err();
            assert!(flaw.message.starts_with(message), "{flaw:?}");
        }
        assert_eq!(Class::example(json!({"kubelet": {"evictionHard": {"memory.available": "5%"}}})).check(), Ok(()));
        let flaw = Class::parse(r#"{"metadata": {}, "spec": {"kubelet": {"podsPerCore": "many"}}}"#).err().unwrap();
        assert!(flaw.message.starts_with("spec.kubelet.podsPerCore: invalid type"), "{flaw:?}");
    }
}
