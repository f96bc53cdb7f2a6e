//! One provider, as cluster-state sees it.

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use kube::api::{ApiResource, GroupVersionKind};
use tenon_model::{Node, NodeClassRef};
use tenon_proto::provider::v1::provider_service_client::ProviderServiceClient;
use tenon_proto::provider::v1::{HandshakeRequest, HandshakeResponse, NodeClassKind};
use tenon_rpc::{Channel, MAX_MESSAGE_BYTES};
use tokio::sync::{Semaphore, SetOnce};
use tokio::task::JoinSet;

use crate::metrics::{ProviderCalls, Timed};
use crate::mirror::{Mirror, Store};

const CONCURRENT_LAUNCHES: usize = 32;
const CONCURRENT_STEPS: usize = 32;

pub struct Provider {
    channel: Channel,
    calls: ProviderCalls,
    /// Set once its node classes are in the mirror, so that a missing class is truly missing.
    handshake: SetOnce<HandshakeResponse>,
    /// Each provider has lanes of its own, so that one that hangs holds up only its own claims.
    pub launches: Semaphore,
    /// Apart from launches, so that the first nodes of a burst do not wait for the last to be bought.
    pub steps: Semaphore,
}

impl Provider {
    pub fn new(channel: Channel, calls: ProviderCalls) -> Self {
        Self {
            channel,
            calls,
            handshake: SetOnce::new(),
            launches: Semaphore::new(CONCURRENT_LAUNCHES),
            steps: Semaphore::new(CONCURRENT_STEPS),
        }
    }

    pub fn client(&self) -> ProviderServiceClient<Timed> {
        let name = self.handshake().map_or("", |handshake| &handshake.name);
        ProviderServiceClient::new(self.calls.timed(self.channel.clone(), name))
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub async fn attached(&self) -> &HandshakeResponse {
        self.handshake.wait().await
    }

    /// Whether it is up at this moment.
    pub async fn answers(&self) -> bool {
        let reply = tokio::time::timeout(Duration::from_secs(2), self.client().handshake(HandshakeRequest {})).await;
        reply.is_ok_and(|reply| reply.is_ok())
    }

    pub fn handshake(&self) -> Option<&HandshakeResponse> {
        self.handshake.get()
    }

    pub fn kind_of(&self, class: &NodeClassRef) -> Option<&NodeClassKind> {
        self.handshake()?.kind_of(class)
    }

    /// The labels that mark a Node as this provider's.
    pub fn class_label_keys(&self) -> impl Iterator<Item = String> {
        let kinds = self.handshake().into_iter().flat_map(|handshake| &handshake.node_class_kinds);
        kinds.map(|kind| {
            NodeClassRef { group: kind.group.clone(), kind: kind.kind.clone(), name: String::new() }.label_key()
        })
    }

    pub fn manages(&self, node: &Node) -> bool {
        self.class_label_keys().any(|key| node.labels.contains_key(&key))
    }

    /// Waits for the provider to answer, then mirrors its node classes for ever.
    pub async fn attach(self: Arc<Self>, client: Client, mirror: Arc<Mirror>) {
        let handshake = loop {
            match self.client().handshake(HandshakeRequest {}).await.map(tonic::Response::into_inner) {
                Ok(handshake) if !handshake.node_class_kinds.is_empty() => break handshake,
                Ok(handshake) => tracing::error!(provider = handshake.name, "the handshake names no node class kind"),
                Err(status) => tracing::warn!(error = status.message(), "waiting for a provider"),
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        };
        let mut watches = JoinSet::new();
        for kind in &handshake.node_class_kinds {
            let store = Store::node_classes(&client, &mirror, api_resource(kind));
            let version = store.sync().await;
            watches.spawn(async move { store.follow(version, |_| {}).await });
        }
        tracing::info!(provider = handshake.name, version = handshake.version, "attached a provider");
        // Nothing else sets it.
        let _ = self.handshake.set(handshake);
        watches.join_all().await;
    }
}

pub fn api_resource(kind: &NodeClassKind) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(&kind.group, &kind.version, &kind.kind), &kind.plural)
}
