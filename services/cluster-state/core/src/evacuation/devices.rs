//! Whether a node has the devices that some pods' successors will claim.

use std::cell::RefCell;
use std::sync::Arc;

use tenon_devices::{Allocator, Demand, DemandId, Needs, Published};
use tenon_model::{Node, Pod, Resources};

use super::scene::Scene;

pub struct Devices<'s> {
    scene: &'s Scene<'s>,
    allocator: RefCell<Allocator>,
    published: Published<'s>,
    /// `None` if some claim cannot be met anywhere.
    demands: Option<Vec<DemandId>>,
}

impl<'s> Devices<'s> {
    /// `None` if the pods use none.
    pub fn new(scene: &'s Scene<'s>, pods: &'s [Arc<Pod>]) -> Option<Self> {
        let cluster = &scene.state.cluster;
        pods.iter().find(|pod| cluster.uses_devices(&pod.shape))?;
        let mut allocator = Allocator::new(cluster);
        let demands =
            pods.iter().map(|pod| allocator.demand(Needs::of(cluster, pod, |_| true).ok()?.demand).ok()).collect();
        Some(Self { scene, allocator: allocator.into(), published: Published::new(cluster), demands })
    }

    /// `need` without the extended resources that the node's devices stand for.
    pub fn rest_of(&self, need: &Resources, node: &Node) -> Resources {
        need.iter().filter(|(name, _)| !self.published.backs(&self.scene.state.cluster, node, name)).collect()
    }

    /// Beside the successors that are expected there already.
    pub fn fit(&self, node: &Node) -> bool {
        let (Some(demands), mut allocator) = (&self.demands, self.allocator.borrow_mut()) else { return false };
        let expected = self.scene.expected.iter().filter(|(at, _)| *at == node.name);
        let expected =
            expected.filter_map(|(_, shape)| allocator.demand(Demand::of_shape(&self.scene.state.cluster, shape)).ok());
        let all: Vec<_> = expected.chain(demands.iter().copied()).map(|demand| (demand, 1)).collect();
        let stock = allocator.stock(self.published.on(&node.name), []);
        allocator.holds(stock, all)
    }
}
