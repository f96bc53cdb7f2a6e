//! The file that `tenon snapshot` writes.

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use serde_json::Value;

use super::Document;
use super::kinds::KnownKind;

/// The version goes up when an older `tenon` would misread the file.
pub(crate) const FORMAT: KnownKind = KnownKind { group: "tenon.dev", version: "v1", kind: "Snapshot" };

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
