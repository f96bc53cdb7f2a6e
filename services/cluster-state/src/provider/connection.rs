//! One provider's channel, handshake and node classes.

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use kube::api::{ApiResource, GroupVersionKind};
use tenon_catalog::Fetched;
use tenon_core::provider::ProviderId;
use tenon_model::{Catalog, NodeClass, NodeClassRef, keys};
use tenon_proto::provider::v1::provider_service_client::ProviderServiceClient;
use tenon_proto::provider::v1::{Capability, HandshakeRequest, HandshakeResponse, NodeClassKind, Requirement};
use tenon_rpc::{Channel, MAX_MESSAGE_BYTES};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::wire;
use crate::metrics::{ProviderCalls, Timed};
use crate::mirror::{Mirror, Store};

/// A provider may restart as another release, with other capabilities, and a channel hides that it did.
const HANDSHAKE_INTERVAL: Duration = Duration::from_secs(5);
const HANDSHAKE_RETRY: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Provider {
    pub id: ProviderId,
    channel: Channel,
    calls: ProviderCalls,
    /// The latest. It is set once its node classes are in the mirror, so that a missing class is truly missing.
    handshake: watch::Sender<Option<Arc<HandshakeResponse>>>,
}

impl Provider {
    pub fn new(id: ProviderId, channel: Channel, calls: ProviderCalls) -> Self {
        Self { id, channel, calls, handshake: watch::Sender::new(None) }
    }

    pub(super) fn client(&self) -> ProviderServiceClient<Timed> {
        let handshake = self.handshake.borrow();
        let timed = self.calls.timed(self.channel.clone(), handshake.as_ref().map_or("", |it| &it.name));
        ProviderServiceClient::new(timed).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// With its present prices.
    pub async fn catalog(&self, class: &NodeClass) -> anyhow::Result<Catalog> {
        let (handshake, mut fetched) = (self.handshake.borrow().clone().unwrap_or_default(), Fetched::default());
        let client = ProviderServiceClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        fetched.update(client, &handshake, class).await?;
        Ok(Arc::unwrap_or_clone(fetched.priced))
    }

    /// Waits until it has answered, and has `capability` if one is given.
    pub async fn attached(&self, capability: Option<Capability>) {
        let suits = |it: &Arc<HandshakeResponse>| capability.is_none_or(|capability| it.can(capability));
        // The sender is ours, so this cannot fail.
        let _ = self.handshake.subscribe().wait_for(|it| it.as_ref().is_some_and(suits)).await.map(drop);
    }

    /// Whether it is up at this moment.
    pub async fn answers(&self) -> bool {
        timeout(ANSWER_TIMEOUT, self.client().handshake(HandshakeRequest {})).await.is_ok_and(|reply| reply.is_ok())
    }

    pub fn can(&self, capability: Capability) -> bool {
        self.handshake.borrow().as_ref().is_some_and(|handshake| handshake.can(capability))
    }

    /// As its latest handshake describes it.
    pub fn description(&self) -> Option<tenon_core::provider::Provider> {
        Some(wire::provider(self.id, self.handshake.borrow().as_ref()?))
    }

    /// A provider knows each label by one name.
    pub(super) fn resolve_aliases(&self, requirements: &mut [Requirement]) {
        let handshake = self.handshake.borrow();
        for requirement in requirements {
            let alias = handshake.as_ref().and_then(|it| it.label_aliases.get(&requirement.key));
            requirement.key = alias.map_or_else(|| keys::normalize(&requirement.key), String::as_str).to_owned();
        }
    }

    pub fn kind_of(&self, class: &NodeClassRef) -> Option<NodeClassKind> {
        self.handshake.borrow().as_ref()?.kind_of(class).cloned()
    }

    /// Follows its handshake, and mirrors the node classes that this names, for ever.
    pub async fn attach(self: Arc<Self>, client: Client, mirror: Arc<Mirror>) {
        let mut watches = JoinSet::new();
        loop {
            let (handshake, known) = (self.shake_hands().await, self.handshake.borrow().clone());
            if known.as_ref().is_none_or(|known| known.node_class_kinds != handshake.node_class_kinds) {
                let mut started = JoinSet::new();
                for kind in &handshake.node_class_kinds {
                    let store = Store::node_classes(&client, &mirror, api_resource(kind));
                    let version = store.sync().await;
                    started.spawn(async move { store.follow(version, |_| {}).await });
                }
                std::mem::replace(&mut watches, started).shutdown().await;
            }
            if known.as_deref() != Some(&handshake) {
                tracing::info!(provider = handshake.name, version = handshake.version, "attached a provider");
                let provider = wire::provider(self.id, &handshake);
                self.handshake.send_replace(Some(handshake.into()));
                mirror.set_provider(provider);
            }
            sleep(HANDSHAKE_INTERVAL).await;
        }
    }

    async fn shake_hands(&self) -> HandshakeResponse {
        loop {
            match self.client().handshake(HandshakeRequest {}).await.map(tonic::Response::into_inner) {
                Ok(handshake) if !handshake.node_class_kinds.is_empty() => return handshake,
                Ok(handshake) => tracing::error!(provider = handshake.name, "the handshake names no node class kind"),
                Err(status) => tracing::warn!(error = status.message(), "waiting for a provider"),
            }
            sleep(HANDSHAKE_RETRY).await;
        }
    }
}

pub fn api_resource(kind: &NodeClassKind) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(&kind.group, &kind.version, &kind.kind), &kind.plural)
}
