//! Retail prices.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::Value;
use tenon_provider_kit::Retry;
use url::Url;

use super::size::Size;
use crate::arm::{Error, MAX_PAGES, MAX_RETRY_AFTER, Reply, Result, items, link_within, text};

/// A size that the list lacks is the last resort.
const UNLISTED: f64 = 999.0;
/// For each page. The API often asks for a minute's rest, and starting over would only be throttled again.
const RETRY: Retry = Retry { times: 8, first_pause: Duration::from_secs(1), longest_pause: MAX_RETRY_AFTER };

/// By a size's name in lower case, and whether it is spot. Empty until the list has been read.
#[derive(Debug, Default)]
pub struct Prices(HashMap<(String, bool), f64>);

/// For want of a list. Near the general-purpose sizes of a cheap region, and good only for ranking.
pub fn estimate(size: &Size, spot: bool) -> f64 {
    let hourly = size.cpus as f64 * 0.033 + size.gibibytes * 0.00375 + size.gpu.map_or(0.0, |gpu| gpu.count as f64);
    if spot { hourly * 0.4 } else { hourly }
}

impl Prices {
    pub fn are_estimates(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of(&self, size: &Size, spot: bool) -> f64 {
        let listed = |spot| self.0.get(&(size.name.to_lowercase(), spot)).copied();
        if self.are_estimates() {
            estimate(size, spot)
        } else {
            listed(spot).or_else(|| listed(false)).unwrap_or(UNLISTED)
        }
    }

    fn add(&mut self, row: &Value) {
        let product = text(&row["productName"]).replace(' ', "").to_lowercase();
        let is_other = product.ends_with("windows")
            || product.contains("cloudservices")
            || text(&row["meterName"]).ends_with(" Low Priority");
        if let Some(price) = row["retailPrice"].as_f64().filter(|price| *price > 0.0 && !is_other) {
            let key = (text(&row["armSkuName"]).to_lowercase(), text(&row["skuName"]).ends_with(" Spot"));
            // Of any duplicates the least, so that the rows' order does not count.
            self.0.entry(key).and_modify(|other| *other = other.min(price)).or_insert(price);
        }
    }

    /// The API takes no credentials, and gets none.
    pub async fn fetch(http: &reqwest::Client, endpoint: &Url, location: &str) -> Result<Self> {
        let filter = format!(
            "priceType eq 'Consumption' and currencyCode eq 'USD' and serviceFamily eq 'Compute' and \
             serviceName eq 'Virtual Machines' and armRegionName eq '{location}'"
        );
        let (mut prices, mut url) = (Self::default(), endpoint.clone());
        url.query_pairs_mut().append_pair("api-version", "2023-01-01-preview").append_pair("$filter", &filter);
        for _ in 0..MAX_PAGES {
            let page = RETRY.run(|| async { Reply::of(http.get(url.clone())).await?.successful() }).await?.body;
            items(&page["Items"]).for_each(|row| prices.add(row));
            match text(&page["NextPageLink"]) {
                "" if prices.0.is_empty() || !page["Items"].is_array() => break,
                "" => return Ok(prices),
                link => url = link_within(endpoint, link)?,
            }
        }
        Err(Error::new("BadReply", format!("{endpoint} gave no whole list of prices for {location}")))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::catalog::size::tests::size;

    #[test]
    fn only_linux_vms_count() {
        let mut prices = Prices::default();
        let (listed, unlisted) = (size("Standard_D2s_v5", 2, &[]), size("Standard_D4s_v5", 4, &[]));
        assert!(prices.of(&listed, false) < prices.of(&unlisted, false) && prices.of(&unlisted, false) < 1.0);
        let add = |prices: &mut Prices, product: &str, sku: &str, price: f64| {
            let name = "Standard_D2s_v5";
            prices.add(&json!({"armSkuName": name, "productName": product, "skuName": sku, "meterName": sku, "retailPrice": price}));
        };
        add(&mut prices, "Dsv5 Series", "D2s v5", 0.096);
        add(&mut prices, "Dsv5 Series", "D2s v5", 0.0);
        add(&mut prices, "Dsv5 Series", "D2s v5 Low Priority", 0.01);
        add(&mut prices, "Dsv5 Series Windows", "D2s v5", 0.02);
        add(&mut prices, "Dsv5 Series CloudServices", "D2s v5", 0.03);
        assert_eq!([false, true].map(|spot| prices.of(&listed, spot)), [0.096; 2]);
        add(&mut prices, "Dsv5 Series", "D2s v5 Spot", 0.04);
        assert_eq!([prices.of(&listed, true), prices.of(&unlisted, true)], [0.04, UNLISTED]);
    }
}
