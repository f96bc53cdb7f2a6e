//! What changes from minute to minute: prices, room in reservations, and zones that the cluster has shifted away from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_arczonalshift::types::AppliedStatus;
use jiff::Timestamp;
use tenon_model::keys::{RESERVED, SPOT};
use tenon_model::{Operator, Requirement};
use tenon_proto::Convert;
use tenon_proto::provider::v1::Shortage;
use tenon_provider_kit::Feed;

use super::prices::{self, PriceList, SpotPrices};
use super::shape::{Shape, Shapes};
use crate::api::{Api, Error, Result, timestamp};
use crate::args::Settings;
use crate::crd::Reservation;
use crate::{cluster, keys};

const SHAPES_PERIOD: Duration = Duration::from_secs(3600);
const ON_DEMAND_PERIOD: Duration = Duration::from_secs(12 * 3600);
const ZONAL_SHIFT_PERIOD: Duration = Duration::from_secs(30);
/// A reservation is paid for already. What is left of the price ranks reservations among themselves.
const RESERVED_DISCOUNT: f64 = 1e-7;

/// What is read in the background, for all classes.
pub struct Sources {
    pub shapes: Feed<Shapes, Error>,
    /// An error where the pricing API is not to be asked.
    on_demand: Result<Feed<PriceList, Error>>,
    price_file: Option<Arc<PriceList>>,
    spot: Feed<SpotPrices, Error>,
    /// When each shift ends, by zone ID.
    shifts: Option<Feed<Vec<(String, Timestamp)>, Error>>,
}

impl Sources {
    pub fn start(api: &Arc<Api>, settings: &Settings, price_file: Option<PriceList>) -> Self {
        // Each load gets its own handle, because its future outlives the call that makes it.
        macro_rules! feed {
            ($what:literal, $period:expr, $load:path $(, $argument:ident)?) => {{
                let api = api.clone();
                Feed::start($what, $period, move || {
                    let api = api.clone();
                    $(let $argument = $argument.clone();)?
                    async move { $load(&api $(, &$argument)?).await }
                })
            }};
        }
        let on_demand = if settings.isolated_vpc {
            Err(Error::local("--isolated-vpc is set"))
        } else if api.region.starts_with("us-gov-") {
            Err(Error::local("GovCloud has no pricing API"))
        } else {
            Ok(feed!("on-demand prices", ON_DEMAND_PERIOD, prices::load_on_demand))
        };
        let cluster = settings.cluster_name.clone();
        Self {
            shapes: feed!("instance types", SHAPES_PERIOD, Shapes::load),
            on_demand,
            price_file: price_file.map(Arc::new),
            spot: feed!("spot prices", settings.spot_price_refresh_interval, prices::load_spot),
            shifts: settings
                .enable_zonal_shift
                .then(|| feed!("zonal shifts", ZONAL_SHIFT_PERIOD, load_shifts, cluster)),
        }
    }

    /// Waits until calls can be answered from memory.
    pub async fn loaded(&self) {
        self.shapes.loaded().await;
        if let Err(why) = self.price_source().await {
            tracing::warn!("{why}");
        }
        let _ = self.spot.get().await;
    }

    /// Where on-demand prices come from, as one word, or else a sentence on why they are estimates.
    pub async fn price_source(&self) -> Result<&'static str, String> {
        match (self.listed().await, &self.price_file) {
            (Ok(_), _) => Ok("PricingAPI"),
            (Err(_), Some(_)) => Ok("PriceFile"),
            (Err(why), None) => Err(format!(
                "On-demand prices are estimated from each type's shape, so the cheapest may be missed and no node is \
                 replaced to save money. \
                 Give --price-file, or access to the pricing API ({why})"
            )),
        }
    }

    /// The IDs of the zones that the cluster has shifted away from.
    pub async fn shifted_zones(&self) -> BTreeSet<String> {
        let Some(shifts) = &self.shifts else { return BTreeSet::new() };
        let shifts = shifts.get().await.unwrap_or_default();
        shifts.iter().filter(|(_, end)| *end > Timestamp::now()).map(|(zone, _)| zone.clone()).collect()
    }

    /// Calls into an impaired zone may hang, and its instances may be needed again when the shift ends.
    pub async fn is_shifted(&self, zone_id: Option<&String>) -> bool {
        let shifted = self.shifted_zones().await;
        zone_id.is_some_and(|zone| shifted.contains(zone))
    }

    /// With no room in any reservation.
    pub async fn market(&self) -> Market {
        Market {
            on_demand: self.price_file.iter().cloned().chain(self.listed().await.ok()).collect(),
            spot: self.spot.get().await.ok(),
            shifted: self.shifted_zones().await,
            room: BTreeMap::new(),
        }
    }

    async fn listed(&self) -> Result<Arc<PriceList>> {
        self.on_demand.as_ref().map_err(Error::clone)?.get().await
    }
}

async fn load_shifts(api: &Api, cluster: &str) -> Result<Vec<(String, Timestamp)>> {
    let request =
        api.zonal_shift.get_managed_resource().set_resource_identifier(cluster::describe(api, cluster).await?.arn);
    let resource = api.call("GetManagedResource", request.send()).await?;
    let manual = resource.zonal_shifts().iter().filter(|shift| shift.applied_status == AppliedStatus::Applied);
    let automatic = resource.autoshifts().iter().filter(|shift| shift.applied_status.as_str() == "APPLIED");
    let manual = manual.map(|shift| (shift.away_from.clone(), timestamp(&shift.expiry_time)));
    Ok(manual.chain(automatic.map(|shift| (shift.away_from.clone(), Timestamp::MAX))).collect())
}

/// The default knows nothing, and so gives estimates.
#[derive(Default)]
pub struct Market {
    /// The first list that has a type prices it.
    pub on_demand: Vec<Arc<PriceList>>,
    pub spot: Option<Arc<SpotPrices>>,
    pub shifted: BTreeSet<String>,
    /// By reservation ID.
    pub room: BTreeMap<String, u32>,
}

/// One way to buy a type.
#[derive(Debug, Clone, Copy)]
pub struct Offer<'a> {
    pub zone: &'a str,
    pub zone_id: &'a str,
    pub capacity_type: &'static str,
    pub reservation: Option<&'a Reservation>,
    pub partition: Option<i32>,
}

pub struct Terms {
    pub price: f64,
    pub available: bool,
    pub remaining: u32,
}

impl Market {
    pub fn is_estimated(&self) -> bool {
        self.on_demand.is_empty() || self.spot.is_none()
    }

    pub fn shortages(&self) -> Vec<Shortage> {
        let shortage = |zone: &String| Shortage {
            scope: vec![Requirement::new(keys::ZONE_ID, Operator::In, [zone]).to_wire()],
            message: format!("a zonal shift keeps the cluster away from {zone}"),
        };
        self.shifted.iter().map(shortage).collect()
    }

    /// A type that the price lists leave out is not bought, though it still gets a price, for instances that run already.
    pub fn terms(&self, shape: &Shape, offer: &Offer) -> Terms {
        let listed = self.on_demand.iter().find_map(|list| list.get(&shape.name)).copied();
        let on_demand = listed.unwrap_or_else(|| prices::estimate(shape));
        let is_priced = listed.is_some() || self.on_demand.is_empty();
        let remaining = (offer.reservation.filter(|reservation| reservation.state != Reservation::EXPIRING))
            .and_then(|reservation| self.room.get(&reservation.id).copied())
            .unwrap_or(0);
        let (price, for_sale) = match (offer.capacity_type, &self.spot) {
            (RESERVED, _) => (on_demand * RESERVED_DISCOUNT, remaining > 0),
            (SPOT, Some(spot)) => {
                let price = spot.get(offer.zone).and_then(|list| list.get(&shape.name)).copied();
                (price.unwrap_or(on_demand), price.is_some())
            }
            _ => (on_demand, is_priced),
        };
        Terms { price, available: for_sale && !self.shifted.contains(offer.zone_id), remaining }
    }
}
