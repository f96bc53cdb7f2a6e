use std::collections::BTreeMap;

use tenon_model::*;

use super::{Convert, Invalid};
use crate::provider::v1 as pb;
use crate::provider::v1::device_attribute::Value;

enums! {
    Operator => pb::Operator { In NotIn Exists DoesNotExist Gt Lt Gte Lte }
    Effect => pb::Effect { NoSchedule PreferNoSchedule NoExecute }
}

messages! {
    Requirement => pb::Requirement { key operator values min_values }
    Taint => pb::Taint { key value effect }
    InstanceType => pb::InstanceType {
        name labels capacity allocatable attach_limits offerings last_resort burstable devices
    }
    DevicePool => pb::DevicePool { driver devices counter_sets }
    Device => pb::Device { name attributes capacity shareable consumes taints unmodelled }
    DeviceCapacity => pb::DeviceCapacity { name value policy }
    RequestPolicy => pb::RequestPolicy { default valid_values min max step }
    CounterSet => pb::CounterSet { name counters }
    Offering => pb::Offering { labels price available reservation }
    Reservation => pb::Reservation { id remaining }
    Shortage => pb::Shortage { scope message }
}

impl Convert<BTreeMap<String, pb::LabelValues>> for BTreeMap<String, Vec<String>> {
    fn to_wire(&self) -> BTreeMap<String, pb::LabelValues> {
        self.iter().map(|(key, values)| (key.clone(), pb::LabelValues { values: values.clone() })).collect()
    }

    fn from_wire(wire: BTreeMap<String, pb::LabelValues>) -> Result<Self, Invalid> {
        Ok(wire.into_iter().map(|(key, values)| (key, values.values)).collect())
    }
}

impl Convert<String> for Amount {
    fn to_wire(&self) -> String {
        self.to_string()
    }

    fn from_wire(wire: String) -> Result<Self, Invalid> {
        wire.parse().map_err(Invalid::new)
    }
}

impl Convert<pb::DeviceAttribute> for Attribute {
    fn to_wire(&self) -> pb::DeviceAttribute {
        let value = match self.clone() {
            Self::Int(number) => Value::Int(number),
            Self::Bool(flag) => Value::Bool(flag),
            Self::String(text) => Value::String(text),
            Self::Version(text) => Value::Version(text),
            Self::Unknown(text) => Value::Unknown(text),
        };
        pb::DeviceAttribute { value: Some(value) }
    }

    fn from_wire(wire: pb::DeviceAttribute) -> Result<Self, Invalid> {
        Ok(match wire.value.ok_or_else(|| Invalid::new("has no value"))? {
            Value::Int(number) => Self::Int(number),
            Value::Bool(flag) => Self::Bool(flag),
            Value::String(text) => Self::String(text),
            Value::Version(text) => Self::Version(text),
            Value::Unknown(text) => Self::Unknown(text),
        })
    }
}

macro_rules! maps {
    ($($model:ty => $wire:ty),*) => {$(
        impl Convert<BTreeMap<String, $wire>> for BTreeMap<String, $model> {
            fn to_wire(&self) -> BTreeMap<String, $wire> {
                self.iter().map(|(name, value)| (name.clone(), value.to_wire())).collect()
            }

            fn from_wire(wire: BTreeMap<String, $wire>) -> Result<Self, Invalid> {
                let entry = |(name, value): (String, $wire)| match <$model>::from_wire(value) {
                    Ok(value) => Ok((name, value)),
                    Err(error) => Err(error.within(name)),
                };
                wire.into_iter().map(entry).collect()
            }
        }
    )*};
}

maps!(Amount => String, Attribute => pb::DeviceAttribute);

impl Convert<pb::RepairPolicy> for RepairPolicy {
    fn to_wire(&self) -> pb::RepairPolicy {
        let (condition_type, condition_status) = (self.condition.clone(), format!("{:?}", self.status));
        pb::RepairPolicy { condition_type, condition_status, toleration: self.toleration.to_wire() }
    }

    fn from_wire(wire: pb::RepairPolicy) -> Result<Self, Invalid> {
        let mut statuses = [Status::True, Status::False, Status::Unknown].into_iter();
        let status = statuses.find(|status| format!("{status:?}") == wire.condition_status);
        Ok(Self {
            condition: wire.condition_type,
            status: status.ok_or_else(|| Invalid::new("is not True, False or Unknown").within("condition_status"))?,
            toleration: Convert::from_wire(wire.toleration).map_err(|error| error.within("toleration"))?,
        })
    }
}

impl From<&NodeClass> for pb::NodeClass {
    fn from(class: &NodeClass) -> Self {
        let NodeClassRef { group, kind, name } = class.reference.clone();
        Self { group, kind, name, json: class.json.clone() }
    }
}

impl From<&NodeClaim> for pb::Claim {
    fn from(claim: &NodeClaim) -> Self {
        let overlaid = claim.overlay_capacity();
        let (overlaid_requests, requests) =
            claim.requests.0.clone().into_iter().partition(|(name, _)| overlaid.0.contains_key(name));
        Self {
            uid: claim.uid.to_wire(),
            name: claim.name.to_wire(),
            requirements: claim.spec.requirements.to_wire(),
            requests,
            overlaid_requests,
            labels: claim.labels.clone(),
            annotations: claim.annotations.clone(),
            taints: claim.spec.taints.to_wire(),
            startup_taints: claim.spec.startup_taints.to_wire(),
        }
    }
}

impl From<&NodeClaim> for pb::InstanceRef {
    fn from(claim: &NodeClaim) -> Self {
        Self {
            provider_id: claim.status.provider_id.clone(),
            claim_uid: claim.uid.to_wire(),
            claim_name: claim.name.to_wire(),
            batch: None,
        }
    }
}

impl pb::HandshakeResponse {
    pub fn can(&self, capability: pb::Capability) -> bool {
        self.capabilities.contains(&capability.into())
    }

    /// Those of its repair policies that can be read.
    pub fn repairs(&self) -> Vec<RepairPolicy> {
        self.repair_policies.iter().filter_map(|policy| Convert::from_wire(policy.clone()).ok()).collect()
    }

    /// The kind of `class`, if this provider serves it.
    pub fn kind_of(&self, class: &NodeClassRef) -> Option<&pb::NodeClassKind> {
        self.node_class_kinds.iter().find(|kind| kind.group == class.group && kind.kind == class.kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_names_the_field() {
        let offerings = vec![pb::Offering::default(), pb::Offering { price: f64::NAN, ..Default::default() }];
        let error = InstanceType::from_wire(pb::InstanceType { offerings, ..Default::default() }).unwrap_err();
        assert_eq!(error.to_string(), "offerings[1].price: NaN is not a price");
    }
}
