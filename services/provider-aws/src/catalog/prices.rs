//! On-demand and spot prices.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, ensure};
use aws_sdk_pricing::types::{Filter, FilterType};
use serde_json::Value;

use super::shape::Shape;
use crate::api::{Api, Error, Result};
use crate::keys;

/// Dollars an hour, by instance type.
pub type PriceList = BTreeMap<String, f64>;
/// By zone.
pub type SpotPrices = HashMap<String, PriceList>;

/// Every type in a region fits in 50 kB.
const MAX_FILE_BYTES: u64 = 4 << 20;

pub fn read_price_file(path: &Path) -> anyhow::Result<PriceList> {
    let read = || {
        ensure!(std::fs::metadata(path)?.len() <= MAX_FILE_BYTES, "it is larger than {MAX_FILE_BYTES} bytes");
        let text = std::fs::read_to_string(path)?;
        let prices: PriceList = serde_saphyr::from_str(text.trim_start_matches('\u{feff}'))
            .context("it must map instance types to dollars an hour, as in `m5.large: 0.096`")?;
        ensure!(!prices.is_empty(), "it has no prices");
        for (name, price) in &prices {
            let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || ".-".contains(c));
            ensure!(is_plain && name.contains('.'), "{name:?} is not an instance type such as m5.large");
            ensure!(is_price(*price), "{name}: {price} is not a price above zero");
        }
        Ok(prices)
    };
    read().with_context(|| format!("reading the price file {}", path.display()))
}

/// Good enough to rank a large machine above a small one, and no better. Roughly the list prices of us-east-1.
pub fn estimate(shape: &Shape) -> f64 {
    let (per_vcpu, per_gib) = if shape.is_burstable { (0.001, 0.0104) } else { (0.036, 0.0045) };
    let compute = per_vcpu * shape.vcpus as f64 + per_gib * shape.memory_mib as f64 / 1024.0;
    let store = 0.0001 * shape.instance_store_gb.unwrap_or(0) as f64;
    let devices = 0.035 * shape.gpu_memory_mib as f64 / 1024.0 + 0.5 * shape.devices.get(keys::NEURON) as f64;
    compute * if shape.is_arm() { 0.85 } else { 1.0 } + store + devices
}

pub async fn load_on_demand(api: &Api) -> Result<PriceList> {
    // Metal is listed only under dedicated tenancy.
    let (mut prices, shared) = tokio::try_join!(
        products(api, "Dedicated", "Compute Instance (bare metal)"),
        products(api, "Shared", "Compute Instance")
    )?;
    if shared.is_empty() {
        return Err(Error::local(format!("GetProducts lists no prices for {}", api.region)));
    }
    prices.extend(shared);
    Ok(prices)
}

async fn products(api: &Api, tenancy: &str, family: &str) -> Result<PriceList> {
    let terms = [
        ("regionCode", api.region.as_str()),
        ("serviceCode", "AmazonEC2"),
        ("operatingSystem", "Linux"),
        ("preInstalledSw", "NA"),
        ("capacitystatus", "Used"),
        ("marketoption", "OnDemand"),
        ("tenancy", tenancy),
        ("productFamily", family),
    ];
    let filter =
        |(field, value)| Filter::builder().r#type(FilterType::TermMatch).field(field).value(value).build().ok();
    let filters: Vec<_> = terms.into_iter().filter_map(filter).collect();
    let request = api.pricing.get_products().service_code("AmazonEC2").set_filters(Some(filters)).max_results(100);
    let prices = api.list(
        "GetProducts",
        |token| request.clone().set_next_token(token).send(),
        |page| (Some(page.price_list().iter().filter_map(|json| product(json)).collect()), page.next_token),
    );
    Ok(prices.await?.into_iter().collect())
}

fn product(json: &str) -> Option<(String, f64)> {
    let product: Value = serde_json::from_str(json).ok()?;
    let terms = product["terms"]["OnDemand"].as_object()?.values();
    let mut dimensions = terms.filter_map(|term| term["priceDimensions"].as_object()).flat_map(|all| all.values());
    let price = dimensions.find_map(|dimension| {
        let amounts = &dimension["pricePerUnit"];
        amounts["USD"].as_str().or(amounts["CNY"].as_str())?.parse().ok().filter(|price| is_price(*price))
    })?;
    Some((product["product"]["attributes"]["instanceType"].as_str()?.to_owned(), price))
}

pub async fn load_spot(api: &Api) -> Result<SpotPrices> {
    let request = api.ec2.describe_spot_price_history().start_time(SystemTime::now().into()).max_results(1000);
    let request = request.product_descriptions("Linux/UNIX").product_descriptions("Linux/UNIX (Amazon VPC)");
    let history = api.list(
        "DescribeSpotPriceHistory",
        |token| request.clone().set_next_token(token).send(),
        |page| (page.spot_price_history, page.next_token),
    );
    let mut history = history.await?;
    history.sort_by_key(|entry| entry.timestamp.map(|time| time.secs()));
    let mut prices = SpotPrices::new();
    for entry in history {
        let price = entry.spot_price.and_then(|text| text.parse().ok()).filter(|price| is_price(*price));
        if let (Some(zone), Some(name), Some(price)) = (entry.availability_zone, entry.instance_type, price) {
            prices.entry(zone).or_default().insert(name.to_string(), price);
        }
    }
    if prices.is_empty() { Err(Error::local("DescribeSpotPriceHistory lists no prices")) } else { Ok(prices) }
}

fn is_price(price: f64) -> bool {
    price.is_finite() && price > 0.0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<PriceList, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        read_price_file(file.path()).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_price_file_is_yaml_or_json_and_its_errors_name_the_type() {
        let expected = PriceList::from([("m5.large".into(), 0.096), ("p5.48xlarge".into(), 55.0)]);
        assert_eq!(read("\u{feff}m5.large: 0.096\r\np5.48xlarge: 55\r\n").unwrap(), expected);
        assert_eq!(read(r#"{"m5.large": 0.096, "p5.48xlarge": 55}"#).unwrap(), expected);
        assert!(read("m5.large: -1").unwrap_err().ends_with("m5.large: -1 is not a price above zero"));
        for bad in ["", "- 1", "m5.large: 0,096", "m5.large: 1\nm5.large: 2", "M5 large: 1"] {
            assert!(read(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_product_without_a_charge_has_no_price() {
        let json = |amounts: Value| {
            let terms =
                serde_json::json!({"OnDemand": {"A.B": {"priceDimensions": {"A.B.C": {"pricePerUnit": amounts}}}}});
            serde_json::json!({"product": {"attributes": {"instanceType": "m5.large"}}, "terms": terms}).to_string()
        };
        assert_eq!(product(&json(serde_json::json!({"USD": "0.0960000000"}))), Some(("m5.large".into(), 0.096)));
        assert_eq!(product(&json(serde_json::json!({"USD": "0.0000000000"}))), None);
    }
}
