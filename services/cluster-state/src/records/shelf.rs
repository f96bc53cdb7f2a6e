//! The ConfigMaps beside the Lease.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tenon_k8s::records::{CONTENT, LABEL, LEASE};

const PAGE: &str = "tenon.dev/page";

pub struct Shelf {
    api: Api<ConfigMap>,
    lease: String,
}

#[derive(Default)]
pub struct Page {
    /// Counts the pages of the history, of which only the last few are kept.
    pub number: u64,
    pub content: String,
}

impl Shelf {
    pub fn new(client: &Client, (namespace, lease): (&str, &str)) -> Self {
        Self { api: Api::namespaced(client.clone(), namespace), lease: lease.to_owned() }
    }

    pub async fn read(&self, name: &str) -> kube::Result<Option<Page>> {
        Ok(self.api.get_opt(name).await?.map(|map| Page {
            number: map.metadata.annotations.and_then(|all| all.get(PAGE)?.parse().ok()).unwrap_or(0),
            content: map.data.and_then(|mut data| data.remove(CONTENT)).unwrap_or_default(),
        }))
    }

    pub async fn write(&self, name: &str, label: &str, page: &Page) -> kube::Result<()> {
        let annotations = json!({LEASE: self.lease, PAGE: page.number.to_string()});
        let map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name, "labels": {LABEL: label}, "annotations": annotations},
            "data": {CONTENT: page.content},
        });
        self.api.patch(name, &PatchParams::apply("tenon").force(), &Patch::Apply(map)).await.map(drop)
    }

    /// `stored` remembers what is there, so that saying the same again costs no write. Returns the bytes written.
    pub async fn revise(
        &self,
        name: &str,
        label: &str,
        stored: &mut Option<String>,
        content: String,
    ) -> kube::Result<usize> {
        let before = match stored.take() {
            Some(known) => known,
            None => self.read(name).await?.unwrap_or_default().content,
        };
        let (changed, page) = (before != content, Page { number: 0, content });
        if changed {
            self.write(name, label, &page).await?;
        }
        Ok(stored.insert(page.content).len() * usize::from(changed))
    }
}
