use crate::{Cluster, NODES, NodePool, keys};

/// How a static pool stands to its `replicas`. A node and its replacement count as one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Standing {
    pub lacking: usize,
    pub surplus: usize,
    /// How many more claims `limits.nodes` allows. Those being deleted still count against it.
    pub room: usize,
}

impl NodePool {
    pub fn node_limit(&self) -> usize {
        self.limits.0.get(NODES).map_or(usize::MAX, |most| usize::try_from(*most).unwrap_or(0))
    }

    /// Whether a node may go before its replacement comes, where `limits.nodes` leaves no room for both.
    pub fn deletes_first(&self) -> bool {
        self.settings.get(keys::DELETE_FIRST).is_some_and(|value| value == "true")
    }
}

impl Cluster {
    /// `None` unless the pool is static, valid and not being deleted.
    pub fn standing(&self, pool: &NodePool) -> Option<Standing> {
        let replicas = pool.replicas.filter(|_| pool.invalid.is_none() && pool.deleted.is_none())? as usize;
        let (mut all, mut alive, mut staying) = (0, 0, 0usize);
        for claim in self.claims_of(&pool.name) {
            all += 1;
            alive += usize::from(claim.deleted.is_none());
            staying += usize::from(!claim.is_leaving());
        }
        Some(Standing {
            lacking: replicas.saturating_sub(alive),
            surplus: staying.saturating_sub(replicas),
            room: pool.node_limit().saturating_sub(all),
        })
    }
}
