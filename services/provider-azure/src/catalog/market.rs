//! What can be bought for a class, at what price, and within which quotas.
//!
//! A catalogue holds estimated prices, and real ones travel apart from it. So replicas agree on its revision even when
//! only some of them have read the price list.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tenon_model::{InstanceType, Offering, keys, stable_hash};
use tenon_proto::Convert;
use tenon_proto::provider::v1::{self as pb, Failure};
use tenon_provider_kit::{Cache, Feed};
use tokio::time::{Instant, timeout_at};
use url::Url;

use super::prices::Prices;
use super::quota::Quotas;
use super::size::Size;
use super::types;
use crate::args::Settings;
use crate::arm::{Arm, Error, Result};
use crate::class::{Class, not_ready};

const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// How soon sizes may be read again because another replica's differ.
const DISAGREEMENT: Duration = Duration::from_secs(60);
/// For how long after the start callers wait for the price list, rather than go by estimates.
const FIRST_PRICES: Duration = Duration::from_secs(10);

pub struct Market {
    settings: Arc<Settings>,
    arm: Arc<Arm>,
    sizes: Cache<Vec<Size>>,
    /// `None` in a cloud that has no price list.
    prices: Option<Feed<Prices, Error>>,
    started: Instant,
    pub quotas: Quotas,
    /// By what they were made from.
    catalogs: Cache<Catalog>,
}

pub struct Catalog {
    pub revision: String,
    /// All of the region's.
    pub sizes: Arc<Vec<Size>>,
    /// Each with the position of its size.
    types: Vec<(usize, InstanceType)>,
}

impl Catalog {
    pub fn types(&self) -> impl Iterator<Item = (&Size, &InstanceType)> {
        self.types.iter().map(|(at, kind)| (&self.sizes[*at], kind))
    }
}

fn revision(content: &impl std::fmt::Debug) -> String {
    format!("{:016x}", stable_hash(format!("{content:?}")))
}

pub fn is_spot(offering: &Offering) -> bool {
    offering.capacity_type() == keys::SPOT
}

impl Market {
    pub fn start(settings: Arc<Settings>, arm: Arc<Arm>, http: reqwest::Client, price_list: Option<Url>) -> Self {
        if price_list.is_none() {
            tracing::warn!("this cloud has no price list, so sizes are ranked by an estimate");
        }
        let location = settings.location.clone();
        let prices = price_list.map(|endpoint| {
            Feed::start("prices", LIFETIME, move || {
                let (http, endpoint, location) = (http.clone(), endpoint.clone(), location.clone());
                async move { Prices::fetch(&http, &endpoint, &location).await }
            })
        });
        let (sizes, quotas, catalogs) = Default::default();
        Self { settings, arm, sizes, prices, started: Instant::now(), quotas, catalogs }
    }

    /// Estimates, until the list has been read.
    pub async fn prices(&self) -> Arc<Prices> {
        let Some(feed) = &self.prices else { return Arc::default() };
        timeout_at(self.started + FIRST_PRICES, feed.get()).await.ok().and_then(Result::ok).unwrap_or_default()
    }

    /// The last list that could be read, however old.
    pub async fn sizes(&self) -> Result<Arc<Vec<Size>>> {
        self.sizes.get_or_stale("", LIFETIME, self.load_sizes()).await
    }

    /// For when another replica's catalogue differs.
    pub async fn recheck_sizes(&self) -> Result<()> {
        self.sizes.get_or_stale("", DISAGREEMENT, self.load_sizes()).await.map(drop)
    }

    async fn load_sizes(&self) -> Result<Vec<Size>> {
        let (location, path) = (&self.settings.location, self.settings.subscription("Microsoft.Compute/skus"));
        let url = self.arm.url(&path, "2021-07-01", &[("$filter", &format!("location eq '{location}'"))]);
        let mut sizes = self.arm.list(url, |sku| Size::read(sku, location)).await?;
        sizes.sort_by(|a, b| a.name.cmp(&b.name));
        sizes.dedup_by(|a, b| a.name == b.name);
        if sizes.is_empty() {
            return Err(Error::new("NoSizes", format!("the subscription may use no VM size in {location:?}")));
        }
        Ok(sizes)
    }

    pub async fn catalog(&self, class: &Class) -> std::result::Result<Arc<Catalog>, Failure> {
        if class.status.images.is_empty() || class.version().is_none() {
            return Err(not_ready(class.name(), "NodeClassNotReady", "it has no images yet"));
        }
        let sizes = self.sizes().await?;
        // A catalogue keeps its list alive, so no other list can have that address.
        let (distro, images) = (class.distro(), &class.status.images);
        let key = format!("{sizes:p} {} {distro:?} {} {images:?}", class.hash(), class.has_local_dns());
        let make = async {
            let types: Vec<_> = (sizes.iter().enumerate().filter(|(_, size)| size.suits(class)))
                .filter_map(|(at, size)| {
                    Some((at, types::instance_type(&self.settings, class, size, size.image_in(class)?)))
                })
                .collect();
            let digests: Vec<_> = types.iter().map(|(_, kind)| stable_hash(format!("{kind:?}"))).collect();
            Ok(Catalog { revision: revision(&digests), sizes: sizes.clone(), types })
        };
        self.catalogs.get(&key, Duration::MAX, make).await
    }

    /// Every offering's price. One that the quotas have no room for is unavailable, so that no claim is made for it.
    pub async fn terms(&self, catalog: &Catalog) -> pb::GetPricesResponse {
        let (listed, figures) = tokio::join!(self.prices(), self.quotas.figures(&self.settings, &self.arm));
        let ledger = self.quotas.ledger(&figures);
        let (mut prices, mut shortages) = (vec![], BTreeMap::new());
        for ((size, kind), instance_type_index) in catalog.types().zip(0..) {
            let [on_demand, spot] = [false, true].map(|spot| {
                let obstacle = ledger.obstacle(size, spot);
                if let Some(quota) = &obstacle {
                    shortages.entry(quota.clone()).or_insert_with(|| ledger.shortage(quota, &catalog.sizes, size));
                }
                (listed.of(size, spot), obstacle.is_none())
            });
            for (offering, offering_index) in kind.offerings.iter().zip(0..) {
                let (price, available) = if is_spot(offering) { spot } else { on_demand };
                prices.push(pb::Price { instance_type_index, offering_index, price, available, remaining: 0 });
            }
        }
        drop(ledger);
        let shortages: Vec<pb::Shortage> = shortages.values().map(Convert::to_wire).collect();
        let terms: Vec<_> = prices.iter().map(|price| (price.price, price.available)).collect();
        let prices_estimated = listed.are_estimates();
        pb::GetPricesResponse {
            revision: revision(&(terms, &shortages, prices_estimated)),
            prices,
            shortages,
            prices_estimated,
        }
    }
}
