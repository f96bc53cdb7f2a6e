//! The catalogue of each node class in use, for the `tenon` command, which cannot reach the providers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use tenon_catalog::Saved;
use tenon_k8s::records::CATALOG;
use tenon_model::NodeClass;
use tenon_model::conditions::READY;
use tokio::time::{Instant, sleep};

use super::shelf::Shelf;
use crate::mirror::Mirror;
use crate::provider::Provider;

/// The chart grants the right to so many ConfigMaps, by name.
const MOST_CLASSES: usize = 16;
const MOST_BYTES: usize = 1_000_000;
const POLL: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(30);
/// Spot prices keep changing, and etcd keeps each version for a while.
const REFRESH: Duration = Duration::from_secs(900);

#[derive(Default, Clone)]
struct Slot {
    class: Option<Arc<NodeClass>>,
    stored: Option<String>,
    due: Option<Instant>,
}

pub async fn keep_catalogs(shelf: Shelf, mirror: Arc<Mirror>, providers: Vec<Arc<Provider>>) {
    let mut slots = vec![Slot::default(); MOST_CLASSES];
    loop {
        sleep(POLL).await;
        let mut classes = in_use(&mirror).into_iter();
        for (number, slot) in slots.iter_mut().enumerate() {
            let class = classes.next();
            if class == slot.class && slot.due.is_some_and(|due| Instant::now() < due) {
                continue;
            }
            let written = async {
                let content = match &class {
                    Some(class) => packed(class, &providers).await.with_context(|| class.reference.to_string())?,
                    None => String::new(),
                };
                anyhow::Ok(shelf.revise(&format!("tenon-catalog-{number}"), CATALOG, &mut slot.stored, content).await?)
            };
            let written = written.await.inspect_err(|error| {
                tracing::warn!(error = format!("{error:#}"), "cannot record a catalogue for tenon plan")
            });
            (slot.class, slot.due) = (class, Some(Instant::now() + if written.is_ok() { REFRESH } else { RETRY }));
            if written.is_err() && slot.class.is_none() {
                sleep(RETRY).await;
            }
        }
    }
}

fn in_use(mirror: &Mirror) -> Vec<Arc<NodeClass>> {
    let cluster = &mirror.read().cluster;
    let is_used = |class: &NodeClass| cluster.pools.values().any(|pool| pool.spec.node_class == class.reference);
    cluster.node_classes.values().filter(|class| class.conditions.is_true(READY) && is_used(class)).cloned().collect()
}

async fn packed(class: &NodeClass, providers: &[Arc<Provider>]) -> anyhow::Result<String> {
    let provider =
        providers.iter().find(|it| it.kind_of(&class.reference).is_some()).context("no provider serves it")?;
    let saved = Saved::new(class.reference.clone(), provider.catalog(class).await?);
    let text = tokio::task::spawn_blocking(move || saved.pack()).await??;
    ensure!(text.len() <= MOST_BYTES, "it is too large for a ConfigMap");
    Ok(text)
}
