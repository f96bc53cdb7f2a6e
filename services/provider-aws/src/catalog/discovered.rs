//! What real nodes report, which replaces the estimates. It is kept on the class, where all replicas see it.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use tenon_model::{Labels, MEMORY};
use tenon_proto::provider::v1::NodeReport;

use super::resources::MIB;
use super::shape::Shape;
use crate::class::Class;
use crate::keys;

type ByType = BTreeMap<String, i64>;

#[derive(Default, serde::Serialize)]
pub struct Discovered {
    /// Bytes, by AMI: another kernel keeps another amount for itself.
    memory: BTreeMap<String, ByType>,
    pod_enis: ByType,
}

fn stored<T: DeserializeOwned + Default>(class: &Class, key: &str) -> T {
    class.annotations.get(key).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

impl Discovered {
    pub fn of(class: &Class) -> Self {
        Self { memory: stored(class, keys::DISCOVERED_MEMORY), pod_enis: stored(class, keys::DISCOVERED_POD_ENIS) }
    }

    /// A figure that the type cannot have is passed over.
    pub fn memory(&self, image: &str, shape: &Shape) -> Option<i64> {
        let raw = shape.memory_mib * MIB;
        self.memory.get(image)?.get(&shape.name).copied().filter(|bytes| (raw / 2..=raw).contains(bytes))
    }

    pub fn pod_enis(&self, shape: &Shape) -> Option<i64> {
        self.pod_enis.get(&shape.name).copied().filter(|count| *count > 0)
    }

    /// The class's annotations with the reports added, where it needs any. Only current AMIs are kept.
    pub fn annotations(class: &Class, reports: &[NodeReport]) -> Labels {
        let Self { mut memory, mut pod_enis } = Self::of(class);
        for NodeReport { instance_type, image_id, capacity } in reports {
            if let Some(&bytes) = capacity.get(MEMORY) {
                let least = memory.entry(image_id.clone()).or_default().entry(instance_type.clone());
                least.and_modify(|least| *least = bytes.min(*least)).or_insert(bytes);
            }
            pod_enis.extend(capacity.get(keys::POD_ENI).map(|count| (instance_type.clone(), *count)));
        }
        memory.retain(|image, _| class.status.amis.iter().any(|ami| ami.id == *image));
        let both = [
            (keys::DISCOVERED_MEMORY, serde_json::json!(memory)),
            (keys::DISCOVERED_POD_ENIS, serde_json::json!(pod_enis)),
        ];
        let both = both.into_iter().map(|(key, json)| (key.to_owned(), json.to_string()));
        both.filter(|(key, json)| json != "{}" || class.annotations.contains_key(key)).collect()
    }
}
