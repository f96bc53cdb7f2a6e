//! The providers' catalogues, with current prices.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use tenon_model::conditions::READY;
use tenon_model::{Catalog, Catalogs, Cluster, InstanceType, NodeClass, NodeClassRef, keys};
use tenon_proto::Convert;
use tenon_proto::provider::v1::provider_service_client::ProviderServiceClient;
use tenon_proto::provider::v1::{
    Capability, GetCatalogRequest, GetPricesRequest, HandshakeRequest, HandshakeResponse, Price,
};
use tenon_rpc::{Channel, MAX_MESSAGE_BYTES};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::cache::Cache;

const POLL: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// A provider that has not answered for this long could not launch either, so its pools step aside.
const LIFETIME: Duration = Duration::from_secs(30);
/// How long a solve waits for the first answer about a node class. After that, its pools are passed over.
const FIRST_ANSWER: Duration = Duration::from_secs(3);

type Client = ProviderServiceClient<Channel>;

#[derive(Default)]
pub struct Catalogues(watch::Sender<BTreeMap<NodeClassRef, Entry>>);

struct Entry {
    /// The node class as it was when last asked about.
    asked: Option<Arc<NodeClass>>,
    priced: Option<(Arc<Catalog>, Instant)>,
    first_missed: Instant,
}

/// One node class's catalogue as its provider sent it, and with prices applied.
#[derive(Default)]
struct Fetched {
    revision: String,
    base: Arc<Catalog>,
    prices_revision: String,
    priced: Arc<Catalog>,
}

impl Catalogues {
    /// The catalogues for a cluster. It waits a little for any that is new, lest a dearer pool win by being first.
    pub async fn for_cluster(&self, cluster: &Cluster) -> Catalogs {
        let classes = || cluster.node_classes.values().filter(|class| class.conditions.is_true(READY));
        self.0.send_if_modified(|entries| {
            entries.retain(|reference, entry| {
                entry.priced.is_some() || cluster.node_classes.contains_key(&reference.key())
            });
            for class in classes() {
                entries.entry(class.reference.clone()).or_default();
            }
            false
        });
        let settled = |entries: &BTreeMap<NodeClassRef, Entry>| {
            classes().all(|class| {
                entries.get(&class.reference).is_none_or(|entry| match &entry.asked {
                    Some(asked) => asked.generation >= class.generation && asked.conditions.is_true(READY),
                    None => entry.first_missed.elapsed() > FIRST_ANSWER,
                } || entry.priced.as_ref().is_some_and(|(_, fetched)| fetched.elapsed() > LIFETIME))
            })
        };
        let _ = timeout(FIRST_ANSWER, self.0.subscribe().wait_for(settled)).await.map(drop);
        self.current()
    }

    fn current(&self) -> Catalogs {
        let entries = self.0.borrow();
        let fresh = entries.iter().filter_map(|(reference, entry)| {
            let (catalog, _) = entry.priced.as_ref().filter(|(_, fetched)| fetched.elapsed() < LIFETIME)?;
            Some((reference.clone(), catalog.clone()))
        });
        fresh.collect()
    }

    /// Polls one provider for ever.
    pub async fn follow(self: Arc<Self>, channel: Channel, cache: Arc<Cache>) {
        let mut client = Client::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let mut classes = cache.classes();
        let mut fetched: BTreeMap<NodeClassRef, Fetched> = BTreeMap::new();
        loop {
            let handshake = match client.handshake(HandshakeRequest {}).await {
                Ok(handshake) if !handshake.get_ref().node_class_kinds.is_empty() => handshake.into_inner(),
                other => {
                    let error =
                        other.as_ref().map_or_else(|it| it.message(), |_| "its handshake names no node class kind");
                    tracing::warn!(error, "waiting for a provider");
                    sleep(RETRY).await;
                    continue;
                }
            };
            let mut own = classes.borrow_and_update().clone();
            own.retain(|class| handshake.kind_of(&class.reference).is_some());
            let gone: Vec<_> =
                fetched.extract_if(.., |reference, _| !own.iter().any(|class| class.reference == *reference)).collect();
            self.0.send_modify(|entries| gone.iter().for_each(|(reference, _)| drop(entries.remove(reference))));
            for class in &own {
                fetched.entry(class.reference.clone()).or_default();
            }

            own.sort_by(|a, b| a.reference.cmp(&b.reference));
            let refreshes = own
                .iter()
                .zip(fetched.values_mut())
                .map(|(class, fetched)| self.refresh(client.clone(), &handshake, class, fetched));
            let all_well = futures::future::join_all(refreshes).await.into_iter().all(|well| well);
            let _ = timeout(if all_well { POLL } else { RETRY * 3 }, classes.changed()).await;
        }
    }

    async fn refresh(
        &self,
        client: Client,
        handshake: &HandshakeResponse,
        class: &Arc<NodeClass>,
        fetched: &mut Fetched,
    ) -> bool {
        let outcome =
            timeout(CALL_TIMEOUT, fetched.update(client, handshake, class)).await.context("no answer").flatten();
        if let Err(error) = &outcome
            && class.conditions.is_true(READY)
        {
            tracing::warn!(provider = handshake.name, class = %class.reference, error = format!("{error:#}"), "cannot read a catalogue");
        }
        self.0.send_modify(|entries| {
            let entry = entries.entry(class.reference.clone()).or_default();
            entry.asked = Some(class.clone());
            if outcome.is_ok() {
                entry.priced = Some((fetched.priced.clone(), Instant::now()));
            }
        });
        outcome.is_ok()
    }
}

impl Default for Entry {
    fn default() -> Self {
        Self { asked: None, priced: None, first_missed: Instant::now() }
    }
}

impl Fetched {
    async fn update(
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
fn checked(mut instance_types: Vec<InstanceType>) -> anyhow::Result<Vec<InstanceType>> {
    let mut names = HashSet::new();
    for (index, instance_type) in instance_types.iter_mut().enumerate() {
        instance_type.last_resort |= instance_type.has_gpus();
        let InstanceType { name, allocatable, offerings, labels, .. } = instance_type;
        ensure!(
            !name.is_empty() && names.insert(name.clone()),
            "instance_types[{index}].name: {name:?} is empty or repeated"
        );
        ensure!(allocatable.iter().all(|(_, amount)| amount >= 0), "instance type {name}: allocatable is negative");
        let placed =
            offerings.iter().all(|offering| !offering.zone().is_empty() && !offering.capacity_type().is_empty());
        ensure!(placed, "instance type {name}: an offering lacks its zone or capacity type");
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
