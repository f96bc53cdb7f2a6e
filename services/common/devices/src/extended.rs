//! Extended resources that a DeviceClass backs.

use tenon_model::{Cluster, Node};

use crate::{Allocator, Published};

impl Published<'_> {
    /// Whether a node has an extended resource by its devices, since no device plugin advertises it there.
    pub fn backs(&self, cluster: &Cluster, node: &Node, resource: &str) -> bool {
        may_be_backed(cluster, node, resource) && {
            let mut allocator = Allocator::new(cluster);
            let stock = allocator.stock(self.on(&node.name), []);
            allocator.backing(cluster, stock, resource) > 0
        }
    }
}

/// As [`Published::backs`], for a single question. It reads the slices only if they matter.
pub fn is_backed(cluster: &Cluster, node: &Node, resource: &str) -> bool {
    may_be_backed(cluster, node, resource) && Published::for_node(cluster, &node.name).backs(cluster, node, resource)
}

fn may_be_backed(cluster: &Cluster, node: &Node, resource: &str) -> bool {
    node.allocatable.get(resource) == 0 && cluster.class_backing(resource).is_some()
}
