//! The memory that real nodes report, which replaces the estimate. It is kept on the class, where all replicas see it.

use std::collections::BTreeMap;

use tenon_model::MEMORY;
use tenon_proto::provider::v1::NodeReport;

use super::Shape;
use super::resources::MIB;
use crate::class::Class;
use crate::keys;

/// Bytes, by AMI and then by instance type: another kernel keeps another amount for itself.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Discovered(BTreeMap<String, BTreeMap<String, i64>>);

impl Discovered {
    pub fn of(class: &Class) -> Self {
        let stored = class.annotations.get(keys::DISCOVERED_MEMORY);
        stored.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// A figure that the type cannot have is passed over.
    pub fn memory(&self, image: &str, shape: &Shape) -> Option<i64> {
        let raw = shape.memory_mib * MIB;
        self.0.get(image)?.get(&shape.name).copied().filter(|bytes| (raw / 2..=raw).contains(bytes))
    }

    /// The class's annotation with the reports added, if it needs one. Only current AMIs are kept.
    pub fn annotation(class: &Class, reports: &[NodeReport]) -> Option<(String, String)> {
        let mut known = Self::of(class);
        for report in reports {
            let Some(&bytes) = report.capacity.get(MEMORY) else { continue };
            let least = known.0.entry(report.image_id.clone()).or_default().entry(report.instance_type.clone());
            least.and_modify(|least| *least = bytes.min(*least)).or_insert(bytes);
        }
        known.0.retain(|image, _| class.status.amis.iter().any(|ami| ami.id == *image));
        let is_needed = !known.0.is_empty() || class.annotations.contains_key(keys::DISCOVERED_MEMORY);
        Some((keys::DISCOVERED_MEMORY.to_owned(), serde_json::to_string(&known).ok().filter(|_| is_needed)?))
    }
}
