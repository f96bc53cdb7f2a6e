//! Extended resources that a DeviceClass backs.

use tenon_model::Cluster;

use crate::{Allocator, Published};

impl Published<'_> {
    /// Whether some of a node's devices stand for an extended resource.
    pub fn backs(&self, cluster: &Cluster, node: &str, resource: &str) -> bool {
        cluster.class_backing(resource).is_some() && {
            let mut allocator = Allocator::new(cluster);
            let stock = allocator.stock(self.on(node), []);
            allocator.backing(cluster, stock, resource) > 0
        }
    }
}
