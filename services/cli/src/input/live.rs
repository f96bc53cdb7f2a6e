//! Reads a cluster's objects. It only lists, and fails rather than return part of a kind.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tenon_catalog::Saved;
use tenon_k8s::client::KubeArgs;
use tenon_k8s::records::{CATALOG, CONTENT, LABEL, LEASE, MEMORY};

use crate::BadInput;
use crate::manifest::kinds::{KnownKind, NODE_CLASSES, PLANNED};
use crate::manifest::{Document, Notes, fields};

const PAGE_SIZE: u32 = 500;
const SOURCE: &str = "the cluster";

pub(crate) async fn client(kubeconfig: Option<PathBuf>) -> Result<Client, BadInput> {
    KubeArgs { kubeconfig, ..KubeArgs::for_file("") }.client().await.map_err(BadInput::new)
}

/// The `wanted` kinds, narrowed, the node classes whole, and the leader's records from its namespace `home`, or from any.
pub(crate) async fn read(
    client: &Client,
    wanted: impl Fn(&str) -> bool,
    home: Option<&str>,
    notes: &mut Notes,
) -> anyhow::Result<Vec<Document>> {
    let (mut documents, mut forbidden) = (Vec::new(), Vec::new());
    for kind in PLANNED.iter().filter(|it| wanted(it.kind)).chain(&NODE_CLASSES) {
        match list(client, kind, &mut documents).await {
            Err(kube::Error::Api(status)) if status.code == 404 && kind.may_be_absent() => {}
            Err(kube::Error::Api(status)) if status.code == 403 && kind.is_optional() => forbidden.push(kind.kind),
            listed => listed.with_context(|| format!("listing each {}", kind.kind))?,
        }
    }
    if !forbidden.is_empty() {
        notes.add(format!("you may not list these kinds, so any of them are left out: {}", forbidden.join(", ")));
    }
    list_records(client, home, &mut documents, notes).await.context("reading what the leader has learnt")?;
    Ok(documents)
}

async fn list(client: &Client, kind: &KnownKind, documents: &mut Vec<Document>) -> kube::Result<()> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(kind.group, kind.version, kind.kind));
    let (api, source) = (Api::<DynamicObject>::all_with(client.clone(), &resource), Arc::<str>::from(SOURCE));
    let mut params = ListParams::default().limit(PAGE_SIZE);
    loop {
        let page = api.list(&params).await?;
        for object in page.items {
            let mut document = Document { source: source.clone(), value: json!(object) };
            document.value["apiVersion"] = kind.api_version().into();
            document.value["kind"] = kind.kind.into();
            if !NODE_CLASSES.iter().any(|class| class.kind == kind.kind) {
                fields::narrow(&mut document, &mut Notes::default());
            }
            documents.push(document);
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

async fn list_records(
    client: &Client,
    home: Option<&str>,
    documents: &mut Vec<Document>,
    notes: &mut Notes,
) -> kube::Result<()> {
    let api = home.map_or_else(|| Api::all(client.clone()), |it| Api::<ConfigMap>::namespaced(client.clone(), it));
    let maps = match api.list(&ListParams::default().labels(&format!("{LABEL} in ({MEMORY},{CATALOG})"))).await {
        // Kubernetes' role for viewers may have been cut down to what a plan needs.
        Err(kube::Error::Api(status)) if status.code == 403 => {
            notes.add(
                "ConfigMaps cannot be listed, so the leader's catalogues and what it has learnt are left out".into(),
            );
            return Ok(());
        }
        maps => maps?,
    };
    for map in maps {
        let content = map.data.as_ref().and_then(|data| data.get(CONTENT)).filter(|it| !it.is_empty());
        let value = match content {
            Some(_) if map.name_any() == MEMORY => {
                let metadata = json!({"name": MEMORY, "namespace": map.metadata.namespace, "labels": {LABEL: MEMORY}});
                Ok(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": map.data}))
            }
            Some(packed) if map.annotations().contains_key(LEASE) => Saved::unpack(packed),
            _ => continue,
        };
        match value {
            Ok(value) => documents.push(Document { source: SOURCE.into(), value }),
            Err(error) => notes.add(format!("ConfigMap {} is damaged, and was ignored: {error}", map.name_any())),
        }
    }
    Ok(())
}

/// What a leader had learnt, if that is what a document holds.
pub(super) fn memory(document: &Document) -> Option<&str> {
    let is_memory = document.kind() == "ConfigMap" && document.value["metadata"]["labels"][LABEL] == MEMORY;
    document.value["data"][CONTENT].as_str().filter(|_| is_memory)
}
