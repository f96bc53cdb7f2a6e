//! Which versions of AKS's images are published.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tenon_provider_kit::Cache;

use crate::args::Settings;
use crate::arm::{Arm, Result, text};
use crate::class::Distro;

/// Versions compare by their numbers.
pub fn numbers(version: &str) -> Vec<u64> {
    version.split('.').map(|part| part.parse().unwrap_or(0)).collect()
}

/// A version, and what it is ranked by before its numbers.
type Published = (Option<jiff::Timestamp>, String);

/// Versions, each with its gallery and definition.
type Listing = Vec<(String, Published)>;

pub struct Galleries {
    settings: Arc<Settings>,
    arm: Arc<Arm>,
    /// By the path that they were read from.
    listings: Cache<Listing>,
}

impl Galleries {
    pub fn new(settings: Arc<Settings>, arm: Arc<Arm>) -> Self {
        Self { settings, arm, listings: Cache::default() }
    }

    /// The newest version of an image in the region, if it has any.
    pub async fn newest(&self, distro: Distro, definition: &str, max_age: Duration) -> Result<Option<String>> {
        let (settings, location) = (&self.settings, &self.settings.location);
        let (path, api) = if settings.use_sig {
            (
                format!("Microsoft.ContainerService/locations/{location}/nodeImageVersions"),
                settings.aks_api_version.as_str(),
            )
        } else {
            let gallery = distro.community_gallery();
            (
                format!(
                    "Microsoft.Compute/locations/{location}/communityGalleries/{gallery}/images/{definition}/versions"
                ),
                "2024-03-03",
            )
        };
        let entry = |item: &Value| {
            let properties = &item["properties"];
            let (name, date, version) = if settings.use_sig {
                (format!("{}/{}", text(&item["os"]), text(&item["sku"])), None, &item["version"])
            } else {
                (
                    format!("AKS{}/{definition}", distro.os()),
                    text(&properties["publishedDate"]).parse().ok(),
                    &item["name"],
                )
            };
            let version = version
                .as_str()
                .filter(|text| !text.is_empty() && text.chars().all(|c| c.is_ascii_digit() || c == '.'))?;
            (properties["excludeFromLatest"] != true).then(|| (name, (date, version.to_owned())))
        };
        let load = async {
            match self.arm.list(self.arm.url(&settings.subscription(&path), api, &[]), entry).await {
                Err(error) if error.status == 404 && !settings.use_sig => Ok(vec![]),
                listed => listed,
            }
        };
        let (versions, wanted) =
            (self.listings.get(&path, max_age, load).await?, format!("AKS{}/{definition}", distro.os()));
        let own = versions.iter().filter(|(name, _)| *name == wanted).map(|(_, published)| published);
        Ok(own.max_by_key(|(date, version)| (*date, numbers(version))).map(|(_, version)| version.clone()))
    }
}
