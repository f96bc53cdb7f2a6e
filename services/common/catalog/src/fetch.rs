//! Asks a provider for a catalogue and its prices.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, ensure};
use tenon_model::{Catalog, InstanceType, NodeClass, keys};
use tenon_proto::Convert;
use tenon_proto::provider::v1::provider_service_client::ProviderServiceClient;
use tenon_proto::provider::v1::{Capability, GetCatalogRequest, GetPricesRequest, HandshakeResponse, Price};
use tenon_rpc::Channel;

pub type Client = ProviderServiceClient<Channel>;

/// One node class's catalogue as its provider sent it, and with prices applied.
#[derive(Default)]
pub struct Fetched {
    revision: String,
    base: Arc<Catalog>,
    prices_revision: String,
    pub priced: Arc<Catalog>,
}

impl Fetched {
    /// It asks only for what has changed.
    pub async fn update(
        &mut self,
        mut client: Client,
        handshake: &HandshakeResponse,
        class: &NodeClass,
    ) -> anyhow::Result<()> {
        let request = GetCatalogRequest { node_class: Some(class.into()), known_revision: self.revision.clone() };
        let reply =
            client.get_catalog(request).await.map_err(|status| anyhow::anyhow!("{}", status.message()))?.into_inner();
        ensure!(!reply.revision.is_empty(), "revision: is required");
        if reply.revision != self.revision {
            let base = Arc::new(Catalog {
                instance_types: checked(Convert::from_wire(reply.instance_types).context("instance_types")?)?,
                well_known_labels: handshake.well_known_labels.clone(),
                label_aliases: handshake.label_aliases.clone(),
                prices_estimated: reply.prices_estimated,
                ..Catalog::default()
            });
            *self = Self { revision: reply.revision, priced: base.clone(), base, prices_revision: String::new() };
        }
        if handshake.can(Capability::Prices) {
            let request = GetPricesRequest {
                node_class: Some(class.into()),
                catalog_revision: self.revision.clone(),
                known_revision: self.prices_revision.clone(),
            };
            let reply = client
                .get_prices(request)
                .await
                .map_err(|status| anyhow::anyhow!("prices: {}", status.message()))?
                .into_inner();
            if reply.revision != self.prices_revision || reply.revision.is_empty() {
                self.priced = Arc::new(Catalog {
                    shortages: Convert::from_wire(reply.shortages).context("shortages")?,
                    prices_estimated: reply.prices_estimated,
                    ..with_prices(&self.base, &reply.prices)?
                });
                self.prices_revision = reply.revision;
            }
        }
        Ok(())
    }
}

/// Holds a vendor's types to the contract, and gives each the label with its own name.
pub(crate) fn checked(mut instance_types: Vec<InstanceType>) -> anyhow::Result<Vec<InstanceType>> {
    let mut names = HashSet::new();
    for (index, instance_type) in instance_types.iter_mut().enumerate() {
        instance_type.last_resort |= instance_type.has_gpus();
        let InstanceType { name, allocatable, offerings, labels, devices, .. } = instance_type;
        ensure!(
            !name.is_empty() && names.insert(name.clone()),
            "instance_types[{index}].name: {name:?} is empty or repeated"
        );
        ensure!(allocatable.iter().all(|(_, amount)| amount >= 0), "instance type {name}: allocatable is negative");
        let placed =
            offerings.iter().all(|offering| !offering.zone().is_empty() && !offering.capacity_type().is_empty());
        ensure!(placed, "instance type {name}: an offering lacks its zone or capacity type");
        for (index, pool) in devices.iter().enumerate() {
            pool.fault()
                .map_or(Ok(()), |fault| Err(anyhow::anyhow!("instance type {name}: devices[{index}] {fault}")))?;
        }
        labels.insert(keys::INSTANCE_TYPE.into(), vec![name.clone()]);
    }
    Ok(instance_types)
}

fn with_prices(base: &Catalog, prices: &[Price]) -> anyhow::Result<Catalog> {
    let mut catalog = base.clone();
    for (index, price) in prices.iter().enumerate() {
        let instance_type = catalog.instance_types.get_mut(price.instance_type_index as usize);
        let offering =
            instance_type.and_then(|instance_type| instance_type.offerings.get_mut(price.offering_index as usize));
        let offering = offering.with_context(|| format!("prices[{index}]: the catalogue has no such offering"))?;
        offering.price = f64::from_wire(price.price).with_context(|| format!("prices[{index}]"))?;
        offering.available = price.available;
        offering.reservation.iter_mut().for_each(|reservation| reservation.remaining = price.remaining);
    }
    Ok(catalog)
}

#[cfg(test)]
mod tests {
    use tenon_model::Offering;

    use super::*;

    fn instance_type(name: &str) -> InstanceType {
        let labels = [(keys::ZONE.into(), "a".into()), (keys::CAPACITY_TYPE.into(), keys::SPOT.into())].into();
        InstanceType {
            name: name.into(),
            offerings: vec![Offering { labels, price: 1.0, available: true, reservation: None }],
            ..InstanceType::default()
        }
    }

    #[test]
    fn prices_change_only_the_offerings_that_they_name() {
        let base = Catalog { instance_types: vec![instance_type("a"), instance_type("b")], ..Catalog::default() };
        let price = Price { instance_type_index: 1, price: 0.25, ..Price::default() };
        let priced = with_prices(&base, &[price]).unwrap();
        let terms: Vec<_> =
            priced.instance_types.iter().map(|it| (it.offerings[0].price, it.offerings[0].available)).collect();
        assert_eq!(terms, [(1.0, true), (0.25, false)]);
        assert!(with_prices(&base, &[Price { offering_index: 1, ..price }]).is_err());
        assert!(with_prices(&base, &[Price { price: f64::NAN, ..price }]).is_err());
    }

    #[test]
    fn a_repeated_name_is_refused() {
        let error = checked(vec![instance_type("a"), instance_type("a")]).unwrap_err();
        assert_eq!(error.to_string(), r#"instance_types[1].name: "a" is empty or repeated"#);
    }
}
