//! The providers' catalogues, with current prices.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tenon_catalog::{Client, Fetched};
use tenon_model::conditions::READY;
use tenon_model::{Catalog, Catalogs, Cluster, NodeClass, NodeClassRef};
use tenon_proto::provider::v1::{HandshakeRequest, HandshakeResponse};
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

#[derive(Default)]
pub struct Catalogues(watch::Sender<BTreeMap<NodeClassRef, Entry>>);

struct Entry {
    /// The node class as it was when last asked about.
    asked: Option<Arc<NodeClass>>,
    priced: Option<(Arc<Catalog>, Instant)>,
    first_missed: Instant,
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
