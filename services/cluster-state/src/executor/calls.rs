//! Makes one call of the core's. Every request is refused once the term is over.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Client;
use kube::api::ListParams;
use serde_json::json;
use tenon_core::State;
use tenon_core::effect::{Answer, Call, Guard, Listing, Patch, Reply};
use tenon_k8s::client::KubeArgs;
use tenon_k8s::crds::{CapacityBuffer, NodeClaim, NodeOverlay, NodePool, ProvisioningRequest};
use tenon_k8s::records::MEMORY;
use tenon_model::{Kind, Object, keys};

use crate::error::{self, Error, Result};
use crate::lease::Term;
use crate::manifest;
use crate::metrics::Metrics;
use crate::mirror::{Mirror, Store, read_pod_source, read_scheduler_message};
use crate::provider::{Facts, Provider, api_resource};
use crate::records::{Page, Shelf};

/// Each has its own rate limit, so that none waits for another.
#[derive(Clone)]
pub struct Clients {
    pub writes: Client,
    pub steering: Client,
    pub events: Client,
}

impl Clients {
    pub async fn new(args: &KubeArgs) -> anyhow::Result<Self> {
        Ok(Self { writes: args.client().await?, steering: args.client().await?, events: args.client().await? })
    }

    pub fn fenced(&self, term: &Arc<Term>) -> Self {
        let fenced = |client: &Client| {
            let (inner, term) = (client.clone(), term.clone());
            let service = tower::service_fn(move |request| {
                let (inner, allowed) = (inner.clone(), term.check());
                async move {
                    allowed?;
                    Ok::<_, tower::BoxError>(inner.send(request).await?)
                }
            });
            Client::new(service, client.default_namespace())
        };
        Self { writes: fenced(&self.writes), steering: fenced(&self.steering), events: fenced(&self.events) }
    }
}

#[derive(Clone)]
pub struct Calls {
    pub term: Arc<Term>,
    pub clients: Clients,
    pub mirror: Arc<Mirror>,
    pub providers: Vec<Arc<Provider>>,
    pub facts: Arc<Facts>,
    pub metrics: Metrics,
}

impl Calls {
    /// With `steers`, it goes by the client that steering has to itself.
    pub async fn make(&self, call: Call, steers: bool) -> Reply {
        let (client, mirror) = (if steers { &self.clients.steering } else { &self.clients.writes }, &self.mirror);
        let (pods, nodes) = (|| Store::<Pod>::new(client, mirror), || Store::<Node>::new(client, mirror));
        let claims = || Store::<NodeClaim>::new(client, mirror);
        let done = match call {
            Call::Create { claim, pool } => claims().create(&claim.name, manifest::claim(&claim, &pool)).await,
            Call::Patch { object, guard, patch } => self.patch(client, &object, guard, &patch).await,
            Call::Delete { object, guard, grace_seconds } => match object.kind() {
                Kind::Pod => pods().delete(&object, guard, grace_seconds).await,
                Kind::Node => nodes().delete(&object, guard, grace_seconds).await,
                Kind::NodeClaim => claims().delete(&object, guard, grace_seconds).await,
                kind => Err(no_right("delete", kind)),
            },
            Call::Evict(pod) => {
                let guard = Guard::for_eviction(&pod);
                let evicted = pods().evict(&Object::Pod(pod), guard).await;
                evicted.inspect_err(|error| error.code().into_iter().for_each(|code| self.metrics.eviction(code)))
            }
            Call::Read(Kind::Pod, key) => pods().refresh(&key).await,
            Call::Read(Kind::Node, key) => nodes().refresh(&key).await,
            Call::Read(Kind::ReplicaSet, key) => Store::<ReplicaSet>::new(client, mirror).refresh(&key).await,
            Call::Read(kind, _) => Err(no_right("read", kind)),
            Call::List(Listing::Claims) => claims().list_all().await.map(drop),
            Call::List(Listing::Nodes) => nodes().list_all().await.map(drop),
            // Absence from this list may only mean that a node has been initialised, so nothing is forgotten.
            Call::List(Listing::BootingNodes) => {
                nodes().list_some(ListParams::default().labels(&format!("!{}", keys::INITIALIZED)), |_| vec![]).await
            }
            Call::List(Listing::PodsOn(node)) => {
                let known = |state: &State| state.pods_on(&node).map(|pod| pod.key.clone()).collect();
                pods().list_some(ListParams::default().fields(&format!("spec.nodeName={node}")), known).await
            }
            // Kubernetes judges a running pod anew when an image changes.
            Call::TryAdmission(pod) => {
                let patch = json!([{"op": "replace", "path": "/spec/containers/0/image", "value": "tenon-dry-run"}]);
                pods().try_patch(&pod.key, &patch).await
            }
            Call::ReadSchedulerMessage(pod) => return read_scheduler_message(client, &pod).await.map(Answer::from),
            Call::ReadSource { namespace, source } => {
                return read_pod_source(client, &namespace, &source).await.map(Answer::from);
            }
            Call::LoadMemory => {
                let page = self.shelf().read(MEMORY).await.map_err(|cause| error::kubernetes(MEMORY, cause))?;
                return Ok(page.map(|page| page.content).into());
            }
            Call::SaveMemory(content) => {
                let written = self.shelf().write(MEMORY, MEMORY, &Page { number: 0, content }).await;
                written.map_err(|cause| error::kubernetes(MEMORY, cause))
            }
            Call::RenewLease => self.term.renew().await,
            Call::Cloud(provider, call) => {
                let facts = if Provider::needs_facts(&call) { Some(self.facts.get(client).await) } else { None };
                self.term.check()?;
                return Box::pin(self.providers[provider.0].call(call, facts)).await;
            }
        };
        done.map(Answer::from)
    }

    pub fn shelf(&self) -> Shelf {
        Shelf::new(&self.clients.writes, self.term.lease_name())
    }

    async fn patch(&self, client: &Client, object: &Object, guard: Guard, patch: &Patch) -> Result {
        let (mirror, part, body) =
            (&self.mirror, patch.is_of_status().then_some("status"), manifest::patch(object, patch));
        match object {
            Object::Pod(_) => Store::<Pod>::new(client, mirror).patch(object, guard, part, body).await,
            Object::Node(_) => Store::<Node>::new(client, mirror).patch(object, guard, part, body).await,
            Object::NodeClaim(_) => Store::<NodeClaim>::new(client, mirror).patch(object, guard, part, body).await,
            Object::NodePool(_) => Store::<NodePool>::new(client, mirror).patch(object, guard, part, body).await,
            Object::NodeOverlay(_) => Store::<NodeOverlay>::new(client, mirror).patch(object, guard, part, body).await,
            Object::Buffer(_) => Store::<CapacityBuffer>::new(client, mirror).patch(object, guard, part, body).await,
            Object::ProvisioningRequest(_) => {
                Store::<ProvisioningRequest>::new(client, mirror).patch(object, guard, part, body).await
            }
            Object::NodeClass(class) => {
                let kind = self.providers.iter().find_map(|provider| provider.kind_of(&class.reference));
                let resource = api_resource(&kind.ok_or_else(|| no_right("patch", Kind::NodeClass))?);
                Store::node_classes(client, mirror, resource).patch(object, guard, part, body).await
            }
            _ => Err(no_right("patch", object.kind())),
        }
    }
}

fn no_right(verb: &str, kind: Kind) -> Error {
    Error::Other(format!("Tenon does not {verb} such a {kind}"))
}
