//! `tenon snapshot`: a cluster's objects, narrowed to what a plan reads, as a file that `tenon plan` replays.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use tenon_k8s::client::KubeArgs;
use tenon_k8s::records::{CONTENT, LABEL, MEMORY};

use crate::manifest::kinds::{KnownKind, PLANNED};
use crate::manifest::{Document, Notes, fields};
use crate::{BadInput, text};

/// The version goes up when an older `tenon` would misread the file.
const FORMAT: KnownKind = KnownKind { group: "tenon.dev", version: "v1", kind: "Snapshot" };
const PAGE_SIZE: u32 = 500;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The cluster to save [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Where to save it, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let taken = Timestamp::now();
    let documents = read_cluster(args.kubeconfig).await?;
    // An object to a line keeps the file small and lets grep and diff work on it.
    let items: Vec<_> = documents.iter().map(|document| format!("\n{}", document.value)).collect();
    let (version, kind, items) = (FORMAT.api_version(), FORMAT.kind, items.join(","));
    let file =
        format!("{{\"apiVersion\":\"{version}\",\"kind\":\"{kind}\",\"takenAt\":\"{taken}\",\"items\":[{items}\n]}}\n");
    if args.output == Path::new("-") {
        return text::print(&file);
    }
    std::fs::write(&args.output, file).with_context(|| format!("writing {}", args.output.display()))?;
    text::tell(&format!("Saved {} to {}", text::count(documents.len(), "object"), args.output.display()));
    Ok(())
}

/// Only lists. It fails rather than return part of the cluster.
pub(crate) async fn read_cluster(kubeconfig: Option<PathBuf>) -> anyhow::Result<Vec<Document>> {
    let client = KubeArgs { kubeconfig, ..KubeArgs::for_file("") }.client().await.map_err(BadInput::new)?;
    let mut documents = Vec::new();
    for kind in &PLANNED {
        list(&client, kind, &mut documents).await.with_context(|| format!("listing each {}", kind.kind))?;
    }
    list_memory(&client, &mut documents).await.context("reading what the leader has learnt")?;
    Ok(documents)
}

async fn list_memory(client: &Client, documents: &mut Vec<Document>) -> kube::Result<()> {
    let params = ListParams::default().labels(&format!("{LABEL}={MEMORY}"));
    let maps = match Api::<ConfigMap>::all(client.clone()).list(&params).await {
        // Kubernetes' role for viewers may have been cut down to what a plan needs.
        Err(kube::Error::Api(status)) if status.code == 403 => {
            text::tell("note: ConfigMaps cannot be listed, so what the leader has learnt is left out");
            return Ok(());
        }
        maps => maps?,
    };
    documents.extend(maps.into_iter().filter(|map| map.metadata.name.as_deref() == Some(MEMORY)).map(|map| {
        let metadata = json!({"name": MEMORY, "namespace": map.metadata.namespace, "labels": {LABEL: MEMORY}});
        let value = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": map.data});
        Document { source: "the cluster".into(), value }
    }));
    Ok(())
}

/// What a leader had learnt, if that is what a document holds.
pub(crate) fn memory(document: &Document) -> Option<&str> {
    let is_memory = document.kind() == "ConfigMap" && document.value["metadata"]["labels"][LABEL] == MEMORY;
    document.value["data"][CONTENT].as_str().filter(|_| is_memory)
}

async fn list(client: &Client, kind: &KnownKind, documents: &mut Vec<Document>) -> anyhow::Result<()> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(kind.group, kind.version, kind.kind));
    let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
    let source: Arc<str> = "the cluster".into();
    let mut params = ListParams::default().limit(PAGE_SIZE);
    loop {
        let page = match api.list(&params).await {
            Err(kube::Error::Api(status)) if status.code == 404 && kind.is_custom() => return Ok(()),
            page => page?,
        };
        for object in page.items {
            let mut document = Document { source: source.clone(), value: serde_json::to_value(object)? };
            document.value["apiVersion"] = kind.api_version().into();
            document.value["kind"] = kind.kind.into();
            fields::narrow(&mut document, &mut Notes::default());
            documents.push(document);
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

pub(crate) fn is_snapshot(document: &Document) -> bool {
    document.api_version().is_some() && FORMAT.matches(document)
}

/// When a snapshot was taken, and its objects.
pub(crate) fn open(snapshot: &mut Document) -> anyhow::Result<(Timestamp, Vec<Document>)> {
    let (_, version) = snapshot.api_version().unwrap_or_default();
    ensure!(version == FORMAT.version, "its format is {version}, and this tenon reads only {}", FORMAT.version);
    let taken = snapshot.text("/takenAt").unwrap_or_default().parse().context("takenAt")?;
    let Value::Array(items) = snapshot.value["items"].take() else { bail!("items is not a list") };
    ensure!(items.iter().all(|item| item["kind"].is_string()), "one of its items has no kind");
    Ok((taken, items.into_iter().map(|value| Document { source: snapshot.source.clone(), value }).collect()))
}
