//! Several changes to a Node in one write.

use std::sync::Arc;

use k8s_openapi::api::core::v1;
use serde_json::{Value, json};
use tenon_model::{Node, Object, Taint, keys};

use crate::error::Result;
use crate::manifest::taints_json;
use crate::mirror::{Guard, Store};

/// A strategic merge patch that leaves out what the node has already, and is not sent if that is everything.
pub struct NodePatch<'a> {
    node: &'a Arc<Node>,
    patch: Value,
    taints: Vec<Taint>,
}

impl<'a> NodePatch<'a> {
    pub fn new(node: &'a Arc<Node>) -> Self {
        Self { node, patch: Value::Null, taints: node.taints.clone() }
    }

    pub fn label(&mut self, key: &str, value: &str) -> &mut Self {
        if self.node.labels.get(key).is_none_or(|old| old != value) {
            self.patch["metadata"]["labels"][key] = value.into();
        }
        self
    }

    pub fn annotate(&mut self, key: &str, value: &str) -> &mut Self {
        self.patch["metadata"]["annotations"][key] = value.into();
        self
    }

    pub fn own(&mut self, owner: Value) -> &mut Self {
        self.patch["metadata"]["ownerReferences"] = json!([owner]);
        self
    }

    pub fn finalizer(&mut self, present: bool) -> &mut Self {
        if self.node.finalizers.iter().any(|finalizer| finalizer == keys::FINALIZER) != present {
            let field = if present { "finalizers" } else { "$deleteFromPrimitiveList/finalizers" };
            self.patch["metadata"][field] = json!([keys::FINALIZER]);
        }
        self
    }

    pub fn taint(&mut self, taint: &Taint) -> &mut Self {
        if !self.taints.iter().any(|old| old.same_slot(taint)) {
            self.taints.push(taint.clone());
        }
        self
    }

    pub fn untaint(&mut self, taint: &Taint) -> &mut Self {
        self.taints.retain(|old| !old.same_slot(taint));
        self
    }

    /// Keeps pods off the node for steering. With `for_daemons` it is cordoned, which lets DaemonSets on.
    pub fn hold(&mut self, for_daemons: bool) -> &mut Self {
        if !for_daemons {
            return self.release().taint(&Taint::steering_hold());
        }
        if !self.node.cordoned {
            self.patch["spec"]["unschedulable"] = true.into();
            self.annotate(keys::STEERING_HOLD, "true");
        }
        self.untaint(&Taint::steering_hold())
    }

    pub fn release(&mut self) -> &mut Self {
        if self.node.held {
            self.patch["spec"]["unschedulable"] = Value::Null;
            self.patch["metadata"]["annotations"][keys::STEERING_HOLD] = Value::Null;
            // The node controller would remove it too, but later.
            self.taints.retain(|taint| taint.key != keys::UNSCHEDULABLE_TAINT);
        }
        self.untaint(&Taint::steering_hold())
    }

    /// The taints that the node will have.
    pub fn taints(&self) -> &[Taint] {
        &self.taints
    }

    pub async fn send(&mut self, nodes: &Store<v1::Node>) -> Result<()> {
        let mut patch = self.patch.take();
        // Taints can only be written as a whole list, so nobody else may have changed the node meanwhile.
        let guard = if self.taints == self.node.taints { Guard::Same } else { Guard::Unchanged };
        if guard == Guard::Unchanged {
            patch["spec"]["taints"] = taints_json(&self.taints);
        }
        if patch.is_null() { Ok(()) } else { nodes.patch(&Object::Node(self.node.clone()), guard, patch).await }
    }
}
