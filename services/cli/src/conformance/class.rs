//! The node class of a run, kept as the API server and cluster-state would keep it.

use anyhow::{Context, bail, ensure};
use serde_json::{Map, Value, json};
use tenon_model::NodeClassRef;
use tenon_model::conditions::READY;
use tenon_proto::provider::v1 as pb;

use super::provider::{Look, Provider, new_uid, passing};
use crate::manifest::Document;

/// A class may be False for a moment, while something that was made for it comes into view.
const MOST_REFUSALS: usize = 60;

pub(super) struct Class {
    pub(super) reference: NodeClassRef,
    pub(super) cluster: Option<pb::ClusterFacts>,
    object: Value,
}

impl Class {
    /// It gets a name and a UID of its own, so that finalizing it cannot remove what a real class uses.
    pub(super) fn new(
        handshake: &pb::HandshakeResponse,
        manifest: Option<Document>,
        version: &str,
    ) -> anyhow::Result<Self> {
        let mut kinds = handshake.node_class_kinds.iter();
        let kind = kinds.find(|kind| manifest.as_ref().is_none_or(|it| it.kind() == kind.kind));
        let Some(pb::NodeClassKind { group, version: api_version, kind, .. }) = kind else {
            let served: Vec<_> = handshake.node_class_kinds.iter().map(|kind| kind.kind.as_str()).collect();
            bail!(
                "{}: the provider serves only {}",
                manifest.map(|it| it.label()).unwrap_or_default(),
                served.join(", ")
            );
        };
        let (given, uid) = (manifest.map(|it| it.value).unwrap_or_default(), new_uid());
        let name = format!("conformance-{}", &uid[..5]);
        let map = |value: &Value| value.as_object().cloned().unwrap_or_default();
        let object = json!({
            "apiVersion": format!("{group}/{api_version}"),
            "kind": kind,
            "metadata": {"name": name, "uid": uid, "generation": 1, "annotations": map(&given["metadata"]["annotations"])},
            "spec": map(&given["spec"]),
        });
        Ok(Self {
            reference: NodeClassRef { group: group.clone(), kind: kind.clone(), name },
            cluster: Some(placeholder_cluster(version)?),
            object,
        })
    }

    pub(super) fn wire(&self) -> Option<pb::NodeClass> {
        let NodeClassRef { group, kind, name } = self.reference.clone();
        Some(pb::NodeClass { group, kind, name, json: self.object.to_string() })
    }

    /// Until it is Ready, and its status has stopped changing.
    pub(super) async fn resolve(&mut self, provider: &Provider) -> anyhow::Result<()> {
        let mut refusals = 0;
        let look = async || {
            let request = pb::ResolveNodeClassRequest {
                node_class: self.wire(),
                cluster: self.cluster.clone(),
                ..Default::default()
            };
            let reply = match provider.client().resolve_node_class(request).await {
                Ok(reply) => reply.into_inner(),
                Err(status) => return passing("ResolveNodeClass", status),
            };
            let ((status, ready), before) = (status_of(&reply)?, self.object.clone());
            self.object["status"] = status;
            reply
                .annotations
                .iter()
                .for_each(|(key, value)| self.object["metadata"]["annotations"][key] = json!(value));
            refusals += usize::from(ready.status == Some(false));
            let not_ready = format!("it is not Ready ({}: {})", ready.reason, ready.message);
            ensure!(refusals < MOST_REFUSALS, "{not_ready}; give a class that works with --node-class");
            Ok(match ready.status {
                Some(true) if before == self.object => Look::Done(()),
                Some(true) => Look::NotYet("each call changes its status".into()),
                _ => Look::NotYet(not_ready),
            })
        };
        provider.patiently(look).await
    }
}

/// For calls that need a cluster, where no machine is meant to join one.
pub(crate) fn placeholder_cluster(version: &str) -> anyhow::Result<pb::ClusterFacts> {
    Ok(pb::ClusterFacts {
        kubernetes_version: version.into(),
        endpoint: "https://conformance.invalid".into(),
        ca_bundle: rcgen::generate_simple_self_signed(["conformance.invalid".into()])?.cert.pem(),
        dns_address: "10.96.0.10".into(),
    })
}

/// The status that cluster-state would write, and its Ready condition.
pub(crate) fn status_of(reply: &pb::ResolveNodeClassResponse) -> anyhow::Result<(Value, &pb::NodeClassCondition)> {
    let mut status: Map<_, _> = match reply.status_json.as_str() {
        "" => Map::new(),
        text => serde_json::from_str(text).context("`status_json` is no JSON object")?,
    };
    let ready = reply.conditions.iter().find(|it| it.r#type == READY).context("the reply has no condition Ready")?;
    let conditions = reply.conditions.iter().map(|it| {
        let status = it.status.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        json!({
            "type": it.r#type, "status": status, "reason": it.reason, "message": it.message,
            "observedGeneration": 1, "lastTransitionTime": jiff::Timestamp::UNIX_EPOCH,
        })
    });
    status.insert("conditions".into(), conditions.collect());
    Ok((status.into(), ready))
}
