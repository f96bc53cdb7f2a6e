//! Where the latest plans put pods on nodes that exist or are on their way.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_model::{Key, NodeClaim, Placement};

#[derive(Default)]
pub struct Nominations {
    pods: FxHashSet<Key>,
    by_claim: FxHashMap<Key, Vec<Key>>,
}

impl Nominations {
    pub fn new(placements: &[Placement]) -> Self {
        let mut all = Self::default();
        for placement in placements {
            let pods = placement.pods.iter().map(|pod| pod.key.clone());
            all.pods.extend(pods.clone());
            if let Some(claim) = &placement.claim {
                all.by_claim.entry(claim.clone()).or_default().extend(pods);
            }
        }
        all
    }

    /// The keys of the pods that a claim was bought for, unless they were placed elsewhere since, and of others.
    pub(super) fn keys<'a>(&'a self, claim: &'a NodeClaim) -> impl Iterator<Item = &'a str> {
        let planned = claim.planned_pods().filter(|pod| !self.pods.contains(*pod));
        planned.chain(self.by_claim.get(&claim.name).into_iter().flatten().map(|pod| &**pod))
    }
}
