//! The state as a snapshot and then deltas.
//!
//! A reader costs a set of the keys that it has not seen yet, however slow it is.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use prost::Message;
use tenon_model::timeouts::HEARTBEAT;
use tenon_model::{Key, Kind, Object};
use tenon_proto::Convert;
use tenon_proto::cluster::v1::{ObjectRef, Revision, WatchStateResponse};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::mirror::{Mirror, Subscription};

const CHUNK_BYTES: usize = 1 << 20;
/// Lets changes gather, so that a busy cluster makes few large messages.
const GATHER: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Unseen {
    /// With whether the reader has the object, so that one that comes and goes unseen leaves nothing behind.
    keys: Mutex<HashMap<(Kind, Key), bool>>,
    bell: Notify,
}

pub fn state(mirror: Arc<Mirror>, epoch: u64) -> impl Stream<Item = WatchStateResponse> {
    let unseen = Arc::new(Unseen::default());
    let subscription = subscribe(&mirror, unseen.clone());
    let snapshot = {
        let state = mirror.read();
        unseen.keys.lock().clear();
        parts(state.cluster.objects().collect(), vec![], Revision { epoch, sequence: state.sequence })
    };
    let deltas = futures::stream::unfold((mirror, unseen, subscription), move |reader| async move {
        let (mirror, unseen, _) = &reader;
        if timeout(HEARTBEAT, unseen.bell.notified()).await.is_ok() {
            sleep(GATHER).await;
        }
        let delta = delta(mirror, unseen, epoch);
        Some((futures::stream::iter(delta), reader))
    });
    futures::stream::iter(snapshot).chain(deltas.flatten())
}

fn subscribe(mirror: &Mirror, unseen: Arc<Unseen>) -> Subscription {
    mirror.subscribe(move |_, change| {
        let id = (change.kind, change.key.clone());
        let mut keys = unseen.keys.lock();
        if !*keys.entry(id.clone()).or_insert(change.old.is_some()) && change.new.is_none() {
            keys.remove(&id);
        }
        unseen.bell.notify_one();
    })
}

fn delta(mirror: &Mirror, unseen: &Unseen, epoch: u64) -> impl Iterator<Item = WatchStateResponse> + use<> {
    let state = mirror.read();
    let (mut upserts, mut deletions) = (vec![], vec![]);
    for (kind, key) in std::mem::take(&mut *unseen.keys.lock()).into_keys() {
        match state.cluster.get(kind, &key) {
            Some(object) => upserts.push(object),
            None => deletions.push(ObjectRef { kind: kind.to_wire(), key: key.to_wire() }),
        }
    }
    parts(upserts, deletions, Revision { epoch, sequence: state.sequence })
}

/// Encodes each chunk only when the reader is ready for it.
pub fn parts(
    upserts: Vec<Object>,
    deletions: Vec<ObjectRef>,
    revision: Revision,
) -> impl Iterator<Item = WatchStateResponse> {
    let (mut upserts, mut deletions) = (upserts.into_iter(), deletions.into_iter());
    let mut revision = Some(revision);
    std::iter::from_fn(move || {
        revision?;
        let (mut part, mut bytes) = (WatchStateResponse::default(), 0);
        while bytes < CHUNK_BYTES {
            if let Some(object) = upserts.next() {
                bytes += part.upserts.push_mut(object.to_wire()).encoded_len();
            } else if let Some(deletion) = deletions.next() {
                bytes += part.deletions.push_mut(deletion).encoded_len();
            } else {
                part.revision = revision.take();
                break;
            }
        }
        Some(part)
    })
}

#[cfg(test)]
mod tests {
    use tenon_model::Namespace;

    use super::*;

    fn namespace(name: &str, label_bytes: usize) -> Object {
        Object::Namespace(Arc::new(Namespace {
            name: name.into(),
            labels: [("k".into(), "v".repeat(label_bytes))].into(),
        }))
    }

    #[tokio::test(start_paused = true)]
    async fn a_snapshot_comes_in_chunks_and_a_slow_reader_gets_only_the_newest() {
        let mirror = Arc::new(Mirror::default());
        mirror.update(|state| ["a", "b"].map(|name| state.insert(namespace(name, CHUNK_BYTES))));
        let mut stream = std::pin::pin!(state(mirror.clone(), 3));
        mirror.update(|state| {
            (1..=5).for_each(|size| state.insert(namespace("a", size)));
            state.remove(Kind::Namespace, &"b".into());
            state.insert(namespace("passing", 1));
            state.remove(Kind::Namespace, &"passing".into());
        });

        let snapshot: Vec<_> = stream.as_mut().take(3).map(|part| (part.upserts.len(), part.revision)).collect().await;
        assert_eq!(snapshot, [(1, None), (1, None), (0, Some(Revision { epoch: 3, sequence: 2 }))]);
        let delta = stream.next().await.unwrap();
        assert_eq!(delta.upserts, [namespace("a", 5).to_wire()]);
        assert_eq!(delta.deletions.iter().map(|gone| gone.key.as_str()).collect::<Vec<_>>(), ["b"]);
        assert_eq!(delta.revision, Some(Revision { epoch: 3, sequence: 10 }));
    }
}
