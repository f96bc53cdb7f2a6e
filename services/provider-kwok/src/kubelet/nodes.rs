//! Booting: the CSINode, the Ready condition, the taints that go after a time, and the devices.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Taint;
use k8s_openapi::api::storage::v1::{CSINode, CSINodeDriver, CSINodeSpec, VolumeNodeResources};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tenon_model::{AttachLimits, keys};

use super::worklist::Work;
use super::{Interruption, Kubelets};
use crate::cloud::unless_conflict;
use crate::machine::{self, Facts};
use crate::slim;

const INTERRUPTION: &str = "tenon.dev/fault-interruption";
pub const ACKNOWLEDGED: &str = "tenon.dev/interruption-acknowledged";
const PUBLISHED: &str = "tenon.dev/kwok-devices-published";
const NOT_READY: &str = "tenon.dev/fault-not-ready";

/// A fake Node whose machine is running.
pub struct FakeNode {
    pub name: String,
    uid: String,
    version: String,
    pub created: Timestamp,
    pub ready: bool,
    pub reservation: Option<String>,
    pub interruption: Option<Box<Interruption>>,
    next: Option<Box<(Timestamp, Step)>>,
}

struct Step {
    change: Change,
    attach_limits: AttachLimits,
}

enum Change {
    Ready(bool),
    /// Those that stay.
    Taints(Vec<Taint>),
    /// The devices of an instance type.
    Publish(String),
}

impl Work for FakeNode {
    fn due(&self) -> Option<Timestamp> {
        self.next.as_ref().map(|next| next.0)
    }
}

impl FakeNode {
    pub fn of(node: slim::Node, external_kwok: bool) -> Option<Self> {
        let annotation = |key: &str| node.annotations().get(key).map(String::as_str);
        if annotation(machine::KWOK_NODE) != Some("fake") || annotation(machine::TERMINATED).is_some() {
            return None;
        }
        let label = |key: &str| node.labels().get(key).cloned().unwrap_or_default();
        let Facts { reservation, boot, .. } = Facts::of(&node);
        let boot = boot.unwrap_or_default();

        let reported = node.status.condition("Ready");
        let readiness = match (annotation(NOT_READY) == Some("true"), reported) {
            _ if external_kwok => None,
            (true, Some(false)) | (false, Some(true)) => None,
            (true, _) => Some((Timestamp::UNIX_EPOCH, Change::Ready(false))),
            (false, _) => Some((boot.ready, Change::Ready(true))),
        };
        // Once the node is initialised, the same taint is somebody's decision and no part of the boot.
        let removal = |taint: &Taint| {
            let timed = boot.taints.iter().find(|timed| timed.key == taint.key && timed.effect == taint.effect)?;
            (!node.labels().contains_key(keys::INITIALIZED)).then_some(timed.until)
        };
        let untainting = node.spec.taints.iter().filter_map(removal).min().map(|time| {
            let staying = node.spec.taints.iter().filter(|taint| removal(taint) != Some(time));
            (time, Change::Taints(staying.cloned().collect()))
        });
        let publishing = boot.publishes.filter(|_| annotation(PUBLISHED).is_none());
        let publishing = publishing.map(|time| (time, Change::Publish(label(keys::INSTANCE_TYPE))));
        let next = readiness.into_iter().chain(untainting).chain(publishing).min_by_key(|(time, _)| *time);

        let is_interrupted = annotation(INTERRUPTION) == Some("true") && annotation(ACKNOWLEDGED).is_none();
        Some(Self {
            name: node.name_any(),
            uid: node.uid()?,
            version: node.resource_version()?,
            created: node.creation_timestamp()?.0,
            ready: reported == Some(true),
            reservation,
            interruption: is_interrupted.then(|| {
                Box::new(Interruption {
                    node: node.name_any(),
                    instance_type: label(keys::INSTANCE_TYPE),
                    zone: label(keys::ZONE),
                })
            }),
            next: next.map(|(time, change)| Box::new((time, Step { change, attach_limits: boot.attach_limits }))),
        })
    }

    /// For an object that bears the Node's name and goes with it.
    pub fn owned_metadata(&self) -> ObjectMeta {
        let owner = OwnerReference {
            api_version: "v1".into(),
            kind: "Node".into(),
            name: self.name.clone(),
            uid: self.uid.clone(),
            ..OwnerReference::default()
        };
        ObjectMeta { name: Some(self.name.clone()), owner_references: Some(vec![owner]), ..ObjectMeta::default() }
    }

    fn csi_node(&self, limits: &AttachLimits) -> CSINode {
        let drivers = limits.iter().map(|(driver, limit)| CSINodeDriver {
            name: driver.clone(),
            node_id: self.name.clone(),
            allocatable: Some(VolumeNodeResources { count: Some((*limit).try_into().unwrap_or(i32::MAX)) }),
            topology_keys: None,
        });
        CSINode {
            metadata: self.owned_metadata(),
            spec: CSINodeSpec { drivers: drivers.collect() },
            ..CSINode::default()
        }
    }
}

impl Kubelets {
    /// Takes one step. The change that it makes brings the next.
    pub(super) async fn tend_node(&self, node: Arc<FakeNode>) -> kube::Result<Option<Timestamp>> {
        let Some((_, step)) = node.next.as_deref() else { return Ok(None) };
        if !step.attach_limits.is_empty() {
            let csi_node = node.csi_node(&step.attach_limits);
            unless_conflict(Api::all(self.client.clone()).create(&PostParams::default(), &csi_node).await)?;
        }
        let (api, params) = (Api::<slim::Node>::all(self.client.clone()), PatchParams::default());
        let metadata = json!({"resourceVersion": node.version});
        match &step.change {
            Change::Ready(ready) => {
                let status = json!({"conditions": machine::node_conditions(*ready, Timestamp::now())});
                api.patch_status(
                    &node.name,
                    &params,
                    &Patch::Strategic(json!({"metadata": metadata, "status": status})),
                )
                .await?
            }
            Change::Publish(instance_type) => {
                self.publish(&node, instance_type).await?;
                let done = json!({"metadata": {"uid": node.uid, "annotations": {PUBLISHED: "true"}}});
                api.patch(&node.name, &params, &Patch::Merge(done)).await?
            }
            Change::Taints(taints) => {
                api.patch(&node.name, &params, &Patch::Merge(json!({"metadata": metadata, "spec": {"taints": taints}})))
                    .await?
            }
        };
        Ok(None)
    }
}
