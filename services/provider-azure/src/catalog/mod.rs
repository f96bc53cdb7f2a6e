//! What can be bought for a class, at what price, and within which quotas.
//!
//! A catalogue holds estimated prices, and real ones travel apart from it. So replicas agree on its revision even when
//! only some of them have read the price list.

mod prices;
pub mod quota;
pub mod size;
pub mod types;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
pub use prices::Prices;
pub use size::Size;
use tenon_model::{InstanceType, Offering, keys};
use tenon_proto::Convert;
use tenon_proto::provider::v1::{self as pb, Failure};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use url::Url;

use crate::Azure;
use crate::arm::{Error, Result};
use crate::cached::Cached;
use crate::class::{Class, not_ready};
use crate::names::hash;

const LIFETIME: Duration = Duration::from_secs(12 * 3600);
const RETRY: Duration = Duration::from_secs(30);
/// How soon sizes may be read again because another replica's differ.
const DISAGREEMENT: Duration = Duration::from_secs(60);
/// How long a caller waits for the first attempt at the price list.
const FIRST_PRICES: Duration = Duration::from_secs(4);
const MAX_CATALOGS: usize = 256;

pub struct Market {
    http: reqwest::Client,
    pricing_endpoint: Option<Url>,
    sizes: Cached<Vec<Size>>,
    /// `None` until the first attempt has ended.
    prices: watch::Sender<Option<Arc<Prices>>>,
    doubted: tokio::sync::Notify,
    pub quotas: quota::Quotas,
    /// By what they were made from.
    catalogs: Mutex<HashMap<String, Arc<Catalog>>>,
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

pub fn is_spot(offering: &Offering) -> bool {
    offering.capacity_type() == keys::SPOT
}

impl Market {
    pub fn new(http: reqwest::Client, pricing_endpoint: Option<Url>) -> Self {
        Self {
            prices: watch::Sender::new(pricing_endpoint.is_none().then(Arc::default)),
            http,
            pricing_endpoint,
            sizes: Cached::default(),
            doubted: Default::default(),
            quotas: Default::default(),
            catalogs: Mutex::default(),
        }
    }

    /// `None` if this replica has only just started, when its estimates would contradict the others' prices.
    pub async fn prices(&self) -> Option<Arc<Prices>> {
        let _ = timeout(FIRST_PRICES, self.prices.subscribe().wait_for(Option::is_some)).await.map(drop);
        self.prices.borrow().clone()
    }

    /// Has the sizes read again soon.
    pub fn doubt_sizes(&self) {
        self.doubted.notify_one();
    }
}

async fn load_sizes(azure: &Azure) -> Result<Vec<Size>> {
    let (location, path) = (&azure.settings.location, azure.settings.subscription("Microsoft.Compute/skus"));
    let url = azure.arm.url(&path, "2021-07-01", &[("$filter", &format!("location eq '{location}'"))]);
    let mut sizes = azure.arm.list(url, |sku| Size::read(sku, location)).await?;
    sizes.sort_by(|a, b| a.name.cmp(&b.name));
    sizes.dedup_by(|a, b| a.name == b.name);
    if sizes.is_empty() {
        return Err(Error::new("NoSizes", format!("the subscription may use no VM size in {location:?}")));
    }
    Ok(sizes)
}

/// The last list that could be read, however old.
pub async fn sizes(azure: &Azure) -> Result<Arc<Vec<Size>>> {
    azure.market.sizes.get(Duration::MAX, load_sizes(azure)).await
}

pub async fn keep_current(azure: Arc<Azure>) {
    let market = &azure.market;
    let sizes = async {
        let mut max_age = LIFETIME;
        loop {
            if let Err(error) = market.sizes.get(max_age, load_sizes(&azure)).await {
                tracing::warn!(%error, "cannot list VM sizes");
            }
            max_age = timeout(RETRY, market.doubted.notified()).await.map_or(LIFETIME, |()| DISAGREEMENT);
        }
    };
    let prices = async {
        let Some(endpoint) = &market.pricing_endpoint else {
            return tracing::warn!("this cloud has no price list, so sizes are ranked by an estimate");
        };
        loop {
            let fetched = Prices::fetch(&market.http, endpoint, &azure.settings.location).await;
            let wait = fetched.as_ref().map_or(RETRY, |_| LIFETIME);
            match fetched {
                Ok(prices) => drop(market.prices.send_replace(Some(prices.into()))),
                Err(error) => {
                    tracing::warn!(%error, "cannot read prices, so the last ones or estimates stay in use");
                    market.prices.send_modify(|prices| *prices = Some(prices.take().unwrap_or_default()));
                }
            }
            sleep(wait).await;
        }
    };
    tokio::join!(sizes, prices);
}

pub async fn catalog(azure: &Azure, class: &Class) -> std::result::Result<Arc<Catalog>, Failure> {
    if class.status.images.is_empty() || class.version().is_none() {
        return Err(not_ready(class.name(), "NodeClassNotReady", "it has no images yet"));
    }
    let sizes = sizes(azure).await?;
    let key = format!("{} {:?} {} {:?}", class.hash(), class.distro(), class.has_local_dns(), class.status.images);
    let mut catalogs = azure.market.catalogs.lock();
    if let Some(known) = catalogs.get(&key).filter(|known| Arc::ptr_eq(&known.sizes, &sizes)) {
        return Ok(known.clone());
    }
    let types: Vec<_> = (sizes.iter().enumerate().filter(|(_, size)| size.suits(class)))
        .filter_map(|(at, size)| Some((at, types::instance_type(&azure.settings, class, size, class.image_for(size)?))))
        .collect();
    let digests: Vec<_> = types.iter().map(|(_, kind)| hash(&format!("{kind:?}"))).collect();
    let catalog = Arc::new(Catalog { revision: format!("{:016x}", hash(&format!("{digests:?}"))), sizes, types });
    if catalogs.len() >= MAX_CATALOGS {
        catalogs.clear();
    }
    catalogs.insert(key, catalog.clone());
    Ok(catalog)
}

/// Every offering's price. One that the quotas have no room for is unavailable, so that no claim is made for it.
pub async fn terms(azure: &Azure, catalog: &Catalog, listed: &Prices) -> pb::GetPricesResponse {
    let figures = quota::figures(azure).await;
    let ledger = azure.market.quotas.ledger(&figures);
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
    pb::GetPricesResponse { revision: format!("{:016x}", hash(&format!("{terms:?}{shortages:?}"))), prices, shortages }
}
