//! Whether a node that has joined is ready for its pods.

use std::cell::LazyCell;

use tenon_devices::Published;
use tenon_model::{Node, NodeClaim, Taint};

use crate::state::State;

pub const UNDECLARED_TAINT: &str = "UndeclaredTaintExists";

/// What a claim waits for: a condition's reason and message.
pub type Obstacle = (&'static str, String);

/// The first thing that keeps a registered node from being initialised.
pub fn obstacle(state: &State, claim: &NodeClaim, node: &Node, taints: &[Taint]) -> Option<Obstacle> {
    if !node.ready {
        return Some(("NodeNotReady", "Its Node is not Ready".into()));
    }
    if let Some(taint) = taints.iter().find(|taint| claim.is_startup_taint(taint)) {
        let reason = if taint.is_ephemeral() { "KnownEphemeralTaintsExist" } else { "StartupTaintsExist" };
        return Some((reason, format!("Its Node still has the taint {taint}")));
    }
    if let Some((name, _)) =
        claim.requests.iter().find(|(name, amount)| *amount > 0 && !has_resource(state, node, name))
    {
        return Some(("ResourceNotRegistered", format!("Its Node does not advertise {name}")));
    }
    let published = LazyCell::new(|| Published::for_node(&state.cluster, &node.name));
    if let Some(driver) = claim.requested_drivers().find(|driver| !published.has_driver(&node.name, driver)) {
        return Some((
            "DRADriverPoolsNotPublished",
            format!("The DRA driver {driver} has not published its Node's devices"),
        ));
    }
    let bars = |taint: &&Taint| {
        claim.is_boot_taint(taint) && state.awaited_shapes(claim).iter().any(|shape| shape.is_barred_by(taint))
    };
    let taint = taints.iter().find(bars)?;
    Some((
        UNDECLARED_TAINT,
        format!("Its Node has the taint {taint}, which is in neither the pool's taints nor its startupTaints"),
    ))
}

/// Whether a node advertises a resource, or has devices that stand for it.
pub fn has_resource(state: &State, node: &Node, name: &str) -> bool {
    node.allocatable.get(name) > 0 || tenon_devices::is_backed(&state.cluster, node, name)
}
