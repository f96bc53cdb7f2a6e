use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Cluster, Key, Pod};

/// Machines were bought for a workload and served none of its pods, so some pools buy no more for it until `until`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Brake {
    /// As [`Pod::workload`] gives it.
    pub workload: Key,
    pub pools: Vec<Key>,
    pub until: Timestamp,
    /// What became of the last machine.
    pub message: String,
}

impl Cluster {
    pub fn brake_on(&self, pod: &Pod, now: Timestamp) -> Option<&Brake> {
        let all = Some(&self.brakes).filter(|all| !all.is_empty())?;
        all.get(pod.workload().as_str()).map(|brake| &**brake).filter(|brake| now < brake.until)
    }
}
