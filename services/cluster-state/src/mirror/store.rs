//! Reads and writes of one kind of object. Every reply goes into the mirror.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;

use http::header::{CONTENT_TYPE, HeaderValue};
use kube::api::{ApiResource, DynamicObject, GetParams, ListParams, ObjectList, Patch, PatchParams, PostParams};
use kube::core::{DeserializeGuard, Request};
use kube::{Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tenon_core::effect::{Guard, Precondition};
use tenon_core::{Observed, State};
use tenon_k8s::compact::{self, Compact, Invalid};
use tenon_model::{Key, Kind, Object};

use super::shared::Mirror;
use crate::error::{self, Error, Result};

/// A Node takes some 60 kB while it is being read, and a page is read whole.
const PAGE_SIZE: u32 = 100;
const OPTIONAL: [Kind; 6] = [
    Kind::Commitment,
    Kind::ProvisioningRequest,
    Kind::DeviceClass,
    Kind::ResourceSlice,
    Kind::ResourceClaim,
    Kind::ResourceClaimTemplate,
];

pub struct Store<K: Resource> {
    pub(super) client: Client,
    pub(super) mirror: Arc<Mirror>,
    pub(super) kind: Kind,
    /// A cluster need not have the kind, nor Tenon the right to it.
    pub(super) is_optional: bool,
    dynamic: K::DynamicType,
    /// Node classes of all kinds share a table, each kind under its own prefix.
    prefix: String,
    compact: fn(&K, &K::DynamicType) -> Result<Object, Invalid>,
    node_name: fn(&K) -> Option<&str>,
}

impl<K: Compact> Store<K> {
    pub fn new(client: &Client, mirror: &Arc<Mirror>) -> Self {
        let (client, mirror) = (client.clone(), mirror.clone());
        Self {
            client,
            mirror,
            kind: K::KIND,
            is_optional: OPTIONAL.contains(&K::KIND),
            dynamic: (),
            prefix: String::new(),
            compact: |object, ()| object.compact(),
            node_name: K::node_name,
        }
    }
}

impl Store<DynamicObject> {
    pub fn node_classes(client: &Client, mirror: &Arc<Mirror>, resource: ApiResource) -> Self {
        Self {
            client: client.clone(),
            mirror: mirror.clone(),
            kind: Kind::NodeClass,
            is_optional: false,
            prefix: format!("{}/{}/", resource.group, resource.kind),
            dynamic: resource,
            compact: |object, resource| {
                compact::node_class(object, &resource.group, &resource.kind)
                    .map(|class| Object::NodeClass(class.into()))
            },
            node_name: |_| None,
        }
    }
}

impl<K: Resource + DeserializeOwned + Clone + Debug> Store<K> {
    /// Lists everything, and returns the resource version to watch from.
    pub async fn list_all(&self) -> Result<String> {
        let known = |state: &State| {
            let keys = state.cluster.keys(self.kind).chain(state.unreadable(self.kind));
            keys.filter(|key| key.starts_with(&self.prefix)).cloned().collect()
        };
        Ok(self.list(ListParams::default(), known).await?.0)
    }

    /// Reads what `params` selects, uncached, and forgets those of `known` that are not there.
    /// Fails if any of them is unreadable.
    pub async fn list_some(&self, params: ListParams, known: impl Fn(&State) -> Vec<Key>) -> Result<()> {
        self.list(params, known).await?.1.map_or(Ok(()), |unreadable| Err(Error::Other(unreadable)))
    }

    async fn list(&self, params: ListParams, known: impl Fn(&State) -> Vec<Key>) -> Result<(String, Option<String>)> {
        let (start, mut missing) = {
            let state = self.mirror.read();
            (state.clock, known(&state).into_iter().collect::<HashSet<_>>())
        };
        let mut params = params.limit(PAGE_SIZE);
        let mut unreadable = None;
        loop {
            let page: ObjectList<DeserializeGuard<K>> =
                self.send("listing", "", self.request(None).list(&params)).await?;
            for observed in page.items.into_iter().map(|item| self.observed(item)) {
                missing.remove(&observed.key);
                if let Some(Err(error)) = &observed.object {
                    unreadable = Some(format!("cannot read {}: {error}", self.describe(&observed.key)));
                }
                self.mirror.update(|state| state.observe(observed, Some(start)));
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                let version = page.metadata.resource_version.unwrap_or_default();
                // What a selector leaves out may exist by the same name, as a StatefulSet's pod does on another node.
                let is_whole = params.field_selector.is_none() && params.label_selector.is_none();
                let gone = |key| Observed {
                    kind: self.kind,
                    key,
                    version: version.parse().ok().filter(|_| is_whole).unwrap_or(0),
                    object: None,
                    node: None,
                };
                self.mirror.update(|state| missing.into_iter().for_each(|key| state.observe(gone(key), Some(start))));
                return Ok((version, unreadable));
            }
        }
    }

    /// Reads one object, uncached. Fails if it is unreadable, since the mirror then has an old version of it or none.
    pub async fn refresh(&self, key: &Key) -> Result<()> {
        let (request, name) = self.address(key);
        match self.exchange(request.get(name, &GetParams::default())).await {
            Ok(object) => self.record(object),
            Err(kube::Error::Api(status)) if names_an_object(&status) => {
                let gone = Observed { kind: self.kind, key: key.clone(), version: 0, object: None, node: None };
                self.mirror.update(|state| state.observe(gone, None));
            }
            Err(cause) => return Err(error::kubernetes(format!("reading {}", self.describe(key)), cause)),
        }
        match self.mirror.read().why_unreadable(self.kind, key) {
            Some(error) => Err(Error::Other(format!("cannot read {}: {error}", self.describe(key)))),
            None => Ok(()),
        }
    }

    pub async fn create(&self, key: &Key, object: Value) -> Result<()> {
        let request = self.address(key).0.create(&PostParams::default(), object.to_string().into_bytes());
        drop(object);
        self.send("creating", key, request).await.map(|object| self.record(object))
    }

    /// A merge patch; a strategic one on Kubernetes' own kinds.
    pub async fn patch(&self, object: &Object, guard: Guard, part: Option<&str>, mut patch: Value) -> Result<()> {
        let key = object.key();
        let (field, value) = self.precondition(object, guard)?;
        patch["metadata"][field] = value.clone();
        let patch = if K::group(&self.dynamic).is_empty() { Patch::Strategic(patch) } else { Patch::Merge(patch) };
        let (request, name) = self.address(&key);
        let request = match part {
            Some(part) => request.patch_subresource(part, name, &PatchParams::default(), &patch),
            None => request.patch(name, &PatchParams::default(), &patch),
        };
        let reply = self.send("patching", &key, request).await.map(|object| self.record(object));
        self.settle(object, guard, &value, reply).await
    }

    /// `grace_seconds` is for pods.
    pub async fn delete(&self, object: &Object, guard: Guard, grace_seconds: Option<u64>) -> Result<()> {
        let key = object.key();
        let (field, value) = self.precondition(object, guard)?;
        let options = json!({"preconditions": {field: value}, "gracePeriodSeconds": grace_seconds});
        let (request, name) = self.address(&key);
        let request =
            request.delete(name, &Default::default()).map(|request| request.map(|_| options.to_string().into()));
        let reply = self.send::<Value>("deleting", &key, request).await;
        // The reply does not say whether a finalizer has kept the object.
        self.settle(object, guard, &value, reply.map(drop)).await?;
        self.refresh(&key).await
    }

    /// Asks whether a JSON patch would be admitted. It changes nothing.
    pub async fn try_patch(&self, key: &Key, patch: &Value) -> Result<()> {
        let (request, name) = self.address(key);
        let request =
            request.patch(name, &PatchParams::default().dry_run(), &Patch::Merge(patch)).map(|mut request| {
                request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json-patch+json"));
                request
            });
        self.send::<Value>("trying a patch of", key, request).await.map(drop)
    }

    /// Asks the Eviction API to delete a pod. It answers 429 while a PodDisruptionBudget is in the way.
    pub async fn evict(&self, pod: &Object, guard: Guard) -> Result<()> {
        let key = pod.key();
        let (field, value) = self.precondition(pod, guard)?;
        let (request, name) = self.address(&key);
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name},
            "deleteOptions": {"preconditions": {field: value}},
        });
        let request = request.create_subresource("eviction", name, &PostParams::default(), eviction.to_string().into());
        let reply = self.send::<Value>("evicting", &key, request).await;
        self.settle(pod, guard, &value, reply.map(drop)).await?;
        self.refresh(&key).await
    }

    fn precondition(&self, object: &Object, guard: Guard) -> Result<(&'static str, Value)> {
        let precondition = guard.precondition(&self.mirror.read(), object).map(|it| match it {
            Precondition::Uid(uid) => ("uid", json!(uid)),
            Precondition::Version(version) => ("resourceVersion", json!(version.to_string())),
        });
        precondition.ok_or_else(|| Error::Stale(self.describe(&object.key())))
    }

    /// After a write that found the object changed or gone, catches up without waiting for the watch. A webhook may
    /// answer with the same codes, so it is an error like any other if the object is as `expected` after all.
    async fn settle(&self, object: &Object, guard: Guard, expected: &Value, reply: Result<()>) -> Result<()> {
        if matches!(reply.as_ref().err().and_then(Error::code), Some(404 | 409)) {
            self.refresh(&object.key()).await?;
            let current = self.mirror.read().cluster.get(self.kind, &object.key());
            if current.and_then(|it| self.precondition(&it, guard).ok()).is_none_or(|(_, value)| value != *expected) {
                return Err(Error::Stale(self.describe(&object.key())));
            }
        }
        reply
    }

    fn record(&self, object: DeserializeGuard<K>) {
        let meta = object.meta();
        // The patch that removes the last finalizer returns the object, which has gone with it.
        let released = meta.deletion_timestamp.is_some()
            && meta.deletion_grace_period_seconds.unwrap_or(0) == 0
            && meta.finalizers.as_ref().is_none_or(Vec::is_empty);
        let mut observed = self.observed(object);
        observed.object = observed.object.filter(|_| !released);
        self.mirror.update(|state| state.observe(observed, None));
    }

    pub(super) fn observed(&self, object: DeserializeGuard<K>) -> Observed {
        let meta = object.meta();
        let name = meta.name.as_deref().unwrap_or_default();
        let key = match &meta.namespace {
            Some(namespace) => format!("{namespace}/{name}"),
            None => format!("{}{name}", self.prefix),
        };
        let version = meta.resource_version.as_ref().and_then(|version| version.parse().ok()).unwrap_or(0);
        let node = object.0.as_ref().ok().and_then(self.node_name).map(Key::from);
        let object = match object.0 {
            Ok(object) => (self.compact)(&object, &self.dynamic).map_err(|invalid| invalid.to_string()),
            Err(invalid) => Err(invalid.error),
        };
        Observed { kind: self.kind, key: key.into(), version, object: Some(object), node }
    }

    pub(super) fn request(&self, namespace: Option<&str>) -> Request {
        Request::new(K::url_path(&self.dynamic, namespace))
    }

    fn address<'a>(&self, key: &'a str) -> (Request, &'a str) {
        let key = key.strip_prefix(&self.prefix).unwrap_or(key);
        let (namespace, name) = key.split_once('/').map_or((None, key), |(namespace, name)| (Some(namespace), name));
        (self.request(namespace), name)
    }

    pub(super) fn describe(&self, key: &str) -> String {
        match key.strip_prefix(&self.prefix).unwrap_or(key) {
            "" => K::plural(&self.dynamic).into_owned(),
            key => format!("{} {key}", K::kind(&self.dynamic)),
        }
    }

    async fn send<T: DeserializeOwned>(&self, verb: &str, key: &str, request: Built) -> Result<T> {
        self.exchange(request).await.map_err(|cause| error::kubernetes(format!("{verb} {}", self.describe(key)), cause))
    }

    async fn exchange<T: DeserializeOwned>(&self, request: Built) -> kube::Result<T> {
        self.client.request(request.map_err(kube::Error::BuildRequest)?).await
    }
}

type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

/// Whether a reply says that the object is absent. A proxy's 404, or that of a missing CRD, says nothing of the kind.
fn names_an_object(status: &kube::core::Status) -> bool {
    status.is_not_found() && status.details.as_ref().is_some_and(|details| !details.name.is_empty())
}
