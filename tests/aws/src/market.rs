//! What is for sale, and at what price.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde_json::{Value, json};
use tenon_model::keys;

use crate::wire::{Reply, element, fields, items, text};
use crate::{REGION, ZONES};

/// Dollars an hour on demand. They are few, since moto takes 10 ms to describe one.
pub const TYPES: [(&str, f64); 14] = [
    ("c5.large", 0.085),
    ("c5.xlarge", 0.17),
    ("c5.2xlarge", 0.34),
    ("c5.metal", 4.08),
    ("c6i.large", 0.086),
    ("c6g.large", 0.068),
    ("g4dn.xlarge", 0.526),
    ("m5.large", 0.096),
    ("m5.xlarge", 0.192),
    ("m5.2xlarge", 0.384),
    ("m5d.4xlarge", 0.904),
    ("m6i.large", 0.097),
    ("m6g.large", 0.077),
    ("r5.large", 0.126),
];
const SPOT_SHARE: f64 = 0.4;

#[derive(Debug, Clone)]
pub struct Shape {
    pub architecture: String,
    pub cpus: i64,
    pub mebibytes: i64,
    pub gpus: i64,
}

pub struct Market {
    pub shapes: HashMap<String, Shape>,
    pub prices: BTreeMap<String, f64>,
    /// By capacity type, where there is a limit: how many more can be had, and the error code after that.
    pub stock: HashMap<String, (usize, &'static str)>,
    /// So many requests for a later page of the price list are throttled.
    pub throttled_pages: usize,
}

impl Market {
    /// From the reply to DescribeInstanceTypes.
    pub fn new(described: &str) -> Self {
        let shapes = items(described, "instanceTypeSet", |item| {
            let shape = Shape {
                architecture: text(item, &["processorInfo", "supportedArchitectures", "item"]),
                cpus: text(item, &["vCpuInfo", "defaultVCpus"]).parse().unwrap(),
                mebibytes: text(item, &["memoryInfo", "sizeInMiB"]).parse().unwrap(),
                gpus: text(item, &["gpuInfo", "gpus", "item", "count"]).parse().unwrap_or(0),
            };
            (text(item, &["instanceType"]), shape)
        });
        let prices = TYPES.map(|(name, price)| (name.to_owned(), price)).into();
        Self { shapes: shapes.into_iter().collect(), prices, stock: HashMap::new(), throttled_pages: 0 }
    }

    pub fn price(&self, instance_type: &str, capacity_type: &str) -> f64 {
        self.prices[instance_type] * if capacity_type == keys::SPOT { SPOT_SHARE } else { 1.0 }
    }

    /// How many of `wanted` are sold, and the error code if that is not all.
    pub fn sell(&mut self, capacity_type: &str, wanted: usize) -> (usize, Option<&'static str>) {
        let Some((left, code)) = self.stock.get_mut(capacity_type) else { return (wanted, None) };
        let sold = wanted.min(*left);
        *left -= sold;
        (sold, (sold < wanted).then_some(*code))
    }

    pub fn spot_price_history(&self) -> Reply {
        let now = format!("{:.0}", Timestamp::now());
        let offerings = self.prices.keys().flat_map(|name| ZONES.map(|zone| (name, zone)));
        let entries = offerings.map(|(name, zone)| {
            let price = format!("{:.6}", self.price(name, keys::SPOT));
            let entry = [
                ("instanceType", name.as_str()),
                ("availabilityZone", zone),
                ("productDescription", "Linux/UNIX"),
                ("spotPrice", &price),
                ("timestamp", &now),
            ];
            element("item", &fields(&entry))
        });
        Reply::xml("DescribeSpotPriceHistory", &element("spotPriceHistorySet", &entries.collect::<String>()))
    }

    /// The Price List API's GetProducts.
    pub fn products(&mut self, request: &Value, page_size: usize) -> Reply {
        let start = request["NextToken"].as_str().map_or(0, |token| token.parse().unwrap());
        if start > 0 && self.throttled_pages > 0 {
            self.throttled_pages -= 1;
            return Reply::json(400, &json!({"__type": "ThrottlingException", "message": "Rate exceeded"}));
        }
        let filters = request["Filters"].as_array().cloned().unwrap_or_default();
        let products = self.prices.iter().filter_map(|(name, price)| {
            let (tenancy, family) = match name.ends_with(".metal") {
                true => ("Dedicated", "Compute Instance (bare metal)"),
                false => ("Shared", "Compute Instance"),
            };
            let attributes = json!({
                "instanceType": name, "regionCode": REGION, "operatingSystem": "Linux", "tenancy": tenancy,
                "preInstalledSw": "NA", "capacitystatus": "Used", "marketoption": "OnDemand",
                "productFamily": family, "serviceCode": "AmazonEC2",
            });
            let matches = |filter: &Value| attributes[filter["Field"].as_str().unwrap_or_default()] == filter["Value"];
            let rate = json!({"unit": "Hrs", "pricePerUnit": {"USD": format!("{price:.10}")}});
            let product = json!({
                "product": {"productFamily": family, "attributes": attributes, "sku": "SKU"},
                "terms": {"OnDemand": {"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": rate}}}},
            });
            filters.iter().all(matches).then(|| product.to_string())
        });
        let mut page: Vec<_> = products.skip(start).collect();
        let next = (page.len() > page_size).then(|| (start + page_size).to_string());
        page.truncate(page_size);
        Reply::json(200, &json!({"FormatVersion": "aws_v1", "PriceList": page, "NextToken": next}))
    }
}
