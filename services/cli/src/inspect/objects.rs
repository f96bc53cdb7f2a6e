//! Kubernetes objects, listed or followed into the model.

use std::collections::HashSet;

use anyhow::Context;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use kube::api::ListParams;
use kube::core::DeserializeGuard;
use kube::runtime::watcher::{Config, Event};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource};
use tenon_k8s::compact::Compact;
use tenon_model::{Cluster, Key, Kind, Object, Unreadable};

pub(super) enum Update {
    Seen(Kind, Key, Result<Object, String>),
    Gone(Kind, Key),
    /// A list is complete, and had these.
    Listed(Kind, HashSet<Key>),
}

impl Update {
    pub(super) fn apply(self, cluster: &mut Cluster) {
        let forget = |cluster: &mut Cluster, kind: Kind, key: &str| {
            cluster.remove(kind, key);
            cluster.remove(Kind::Unreadable, &Unreadable::key_for(&kind.to_string(), key));
        };
        match self {
            Self::Seen(kind, key, object) => {
                forget(cluster, kind, &key);
                let unreadable =
                    |error| Object::Unreadable(Unreadable { kind: kind.to_string(), key, error, node: None }.into());
                cluster.insert(object.unwrap_or_else(unreadable));
            }
            Self::Gone(kind, key) => forget(cluster, kind, &key),
            Self::Listed(kind, present) => {
                let gone: Vec<_> = cluster.keys(kind).filter(|key| !present.contains(*key)).cloned().collect();
                gone.iter().for_each(|key| forget(cluster, kind, key));
            }
        }
    }
}

/// Lists in pages, then watches. It goes on after an error.
pub(super) fn follow<K: Compact>(
    api: Api<DeserializeGuard<K>>,
    config: Config,
) -> BoxStream<'static, anyhow::Result<Update>> {
    let key = |object: &DeserializeGuard<K>| -> Key {
        let (meta, name) = (object.meta(), object.meta().name.as_deref().unwrap_or_default());
        meta.namespace.as_ref().map_or_else(|| name.into(), |namespace| format!("{namespace}/{name}").into())
    };
    let seen = move |object: DeserializeGuard<K>| {
        let (key, read) = (key(&object), object.0.map_err(|invalid| invalid.error));
        Update::Seen(K::KIND, key, read.and_then(|object| object.compact().map_err(|invalid| invalid.to_string())))
    };
    let mut listed = HashSet::new();
    let updates = watcher(api, config).default_backoff().try_filter_map(move |event| {
        std::future::ready(Ok(match event {
            Event::Init => {
                listed.clear();
                None
            }
            Event::InitApply(object) => {
                listed.insert(key(&object));
                Some(seen(object))
            }
            Event::InitDone => Some(Update::Listed(K::KIND, std::mem::take(&mut listed))),
            Event::Apply(object) => Some(seen(object)),
            Event::Delete(object) => Some(Update::Gone(K::KIND, key(&object))),
        }))
    });
    updates.map(|update| update.map_err(plainly).with_context(|| format!("reading {}", K::plural(&())))).boxed()
}

/// Whether the cluster has a kind, and the user may list it.
pub(super) async fn is_readable<K: Compact>(client: &Client) -> bool {
    every::<K>(client).list_metadata(&ListParams::default().limit(1)).await.is_ok()
}

fn plainly(error: watcher::Error) -> anyhow::Error {
    match error {
        watcher::Error::InitialListFailed(cause) => api_error(cause),
        other => other.into(),
    }
}

/// The server's own sentence, without the dump of its reply.
pub(super) fn api_error(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow::anyhow!("{}", status.message.trim()),
        other => other.into(),
    }
}

pub(super) async fn load<K: Compact>(
    cluster: &mut Cluster,
    api: Api<DeserializeGuard<K>>,
    config: Config,
) -> anyhow::Result<()> {
    let mut updates = follow(api, config);
    while let Some(update @ Update::Seen(..)) = updates.try_next().await? {
        update.apply(cluster);
    }
    Ok(())
}

pub(super) fn every<K: Compact>(client: &Client) -> Api<DeserializeGuard<K>> {
    Api::all(client.clone())
}

pub(super) fn having(field: &str, value: &str) -> Config {
    Config::default().fields(&format!("{field}={value}"))
}
