//! What schedulers last found of static pools, overlays and buffers, for their statuses.

use std::collections::HashMap;

use parking_lot::Mutex;
use tenon_model::{Fault, Finding, Key, Kind};

use super::Leader;

#[derive(Default)]
pub struct Findings(Mutex<HashMap<(Kind, Key), Finding>>);

impl Findings {
    pub fn note(&self, leader: &Leader, findings: &[Finding]) {
        for finding in findings {
            let actors = match finding.kind {
                Kind::NodePool => &leader.pool_actors,
                Kind::NodeOverlay => &leader.overlay_actors,
                Kind::Buffer => &leader.buffer_actors,
                _ => continue,
            };
            if self.0.lock().insert((finding.kind, finding.key.clone()), finding.clone()).as_ref() != Some(finding) {
                actors.wake(&finding.key);
            }
        }
    }

    /// `None` until a scheduler has seen this generation.
    pub fn of(&self, kind: Kind, key: &Key, generation: i64) -> Option<Result<(), Fault>> {
        let all = self.0.lock();
        let finding = all.get(&(kind, key.clone())).filter(|finding| finding.generation == generation)?;
        Some(finding.fault.clone().map_or(Ok(()), Err))
    }

    pub fn forget(&self, kind: Kind, key: &Key) {
        self.0.lock().remove(&(kind, key.clone()));
    }
}
