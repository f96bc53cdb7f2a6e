//! Asks a provider for a catalogue, with calls that change nothing.

use std::sync::Arc;

use anyhow::{Context, anyhow};
use serde_json::{Value, json};
use tenon_catalog::{Client, Fetched};
use tenon_model::{Catalog, NodeClass, NodeClassRef};
use tenon_proto::provider::v1 as pb;
use tenon_rpc::{Channel, MAX_MESSAGE_BYTES, TlsArgs};

use crate::conformance::{placeholder_cluster, status_of};

/// It chooses a class's images, of which only the architectures matter here.
const KUBERNETES_VERSION: &str = "v1.34.0";

pub(super) struct Provider {
    client: Client,
    handshake: pb::HandshakeResponse,
}

impl Provider {
    pub(super) async fn connect(address: &str, tls: &TlsArgs) -> anyhow::Result<Self> {
        let mut client =
            Client::new(Channel::open(&[address.into()], tls)?).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let handshake = client.handshake(pb::HandshakeRequest {}).await;
        Ok(Self { handshake: handshake.map_err(|status| anyhow!("{}", status.message()))?.into_inner(), client })
    }

    fn version_of(&self, class: &NodeClassRef) -> Option<&str> {
        let mut kinds = self.handshake.node_class_kinds.iter();
        Some(&kinds.find(|it| it.group == class.group && it.kind == class.kind)?.version)
    }

    pub(super) fn serves(&self, class: &NodeClassRef) -> bool {
        self.version_of(class).is_some()
    }

    /// A class that no autoscaler has found Ready is resolved first.
    pub(super) async fn catalog(&self, class: &NodeClassRef, given: Option<&Value>) -> anyhow::Result<Arc<Catalog>> {
        let given = given.unwrap_or(&Value::Null);
        let mut object = json!({
            "apiVersion": format!("{}/{}", class.group, self.version_of(class).unwrap_or_default()),
            "kind": class.kind,
            "metadata": {"name": class.name, "uid": "plan", "generation": given["metadata"]["generation"].as_i64().unwrap_or(1)},
            "spec": given["spec"].as_object().cloned().unwrap_or_default(),
        });
        let stored =
            |object: &Value| NodeClass { reference: class.clone(), json: object.to_string(), ..Default::default() };
        let mut conditions = given["status"]["conditions"].as_array().into_iter().flatten();
        let mut doubt = None;
        if conditions.any(|it| it["type"] == "Ready" && it["status"] == "True") {
            object["status"] = given["status"].clone();
        } else if self.handshake.can(pb::Capability::PreviewNodeClass) {
            let request = pb::PreviewNodeClassRequest {
                node_class: Some((&stored(&object)).into()),
                cluster: Some(placeholder_cluster(KUBERNETES_VERSION)?),
                pools: vec![],
            };
            let reply = self.client.clone().preview_node_class(request).await;
            let reply = reply.map_err(|status| anyhow!("{}", status.message()))?.into_inner();
            let resolved = reply.resolved.context("the reply lacks `resolved`")?;
            let (status, ready) = status_of(&resolved)?;
            doubt =
                (ready.status != Some(true)).then(|| format!("it is not Ready ({}: {})", ready.reason, ready.message));
            object["status"] = status;
        }
        // Read-only credentials leave a class short of Ready, which matters only if nothing is for sale.
        let mut fetched = Fetched::default();
        let updated = fetched.update(self.client.clone(), &self.handshake, &stored(&object)).await;
        let sells = fetched.priced.instance_types.iter().flat_map(|it| &it.offerings).any(|it| it.available);
        let lack = if given.is_null() { "the class is not in the input" } else { "nothing is for sale" };
        match updated {
            Ok(()) if sells => Ok(fetched.priced),
            updated => Err(updated.err().unwrap_or(anyhow!(lack)).context(doubt.unwrap_or(lack.into()))),
        }
    }
}
