//! What schedulers last found of static pools, overlays, buffers and requests, for their statuses.

use std::collections::BTreeMap;

use tenon_model::{Cause, Finding, Key, Kind};

use crate::effect::Task;
use crate::step::Step;

#[derive(Default)]
pub struct Findings(BTreeMap<(Kind, Key), Finding>);

impl Findings {
    pub fn note(&mut self, cx: &mut Step, findings: &[Finding]) {
        for finding in findings {
            let task = match finding.kind {
                Kind::NodePool => Task::NodePool,
                Kind::NodeOverlay => Task::NodeOverlay,
                Kind::Buffer => Task::Buffer,
                Kind::ProvisioningRequest => Task::ProvisioningRequest,
                _ => continue,
            };
            if self.0.insert((finding.kind, finding.key.clone()), finding.clone()).as_ref() != Some(finding) {
                cx.wake(task(finding.key.clone()));
            }
        }
    }

    /// `None` until a scheduler has seen this generation.
    pub fn of(&self, kind: Kind, key: &Key, generation: i64) -> Option<Result<(), &Cause>> {
        let finding = self.0.get(&(kind, key.clone())).filter(|finding| finding.generation == generation)?;
        Some(finding.fault.as_ref().map_or(Ok(()), Err))
    }

    pub fn forget(&mut self, kind: Kind, key: &Key) {
        self.0.remove(&(kind, key.clone()));
    }
}
