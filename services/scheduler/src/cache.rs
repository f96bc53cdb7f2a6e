//! A copy of the leader's state.

use std::sync::Arc;
use std::time::Duration;

use tenon_model::timeouts::SILENCE;
use tenon_model::{Cluster, Kind, NodeClass, Object};
use tenon_proto::Convert;
use tenon_proto::cluster::v1::{Revision, WatchStateRequest, WatchStateResponse};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::Status;

use crate::ClusterState;

/// The state at one revision. Deltas change it in place, unless a solve still holds it: then it is copied once.
#[derive(Clone)]
pub struct View {
    pub cluster: Arc<Cluster>,
    pub revision: Revision,
}

#[derive(Default)]
pub struct Cache {
    /// `None` while there is no stream.
    view: watch::Sender<Option<View>>,
    /// Apart from the view, so that catalogues follow them without waking for every pod.
    classes: watch::Sender<Vec<Arc<NodeClass>>>,
}

impl Cache {
    pub fn current(&self) -> Option<View> {
        self.view.borrow().clone()
    }

    pub async fn ready(&self) {
        // The sender is ours, so this cannot fail.
        let _ = self.view.subscribe().wait_for(Option::is_some).await;
    }

    /// Waits until the copy has everything up to `revision`.
    pub async fn at_least(&self, revision: Revision) -> Option<View> {
        let reached =
            |view: &View| view.revision.epoch == revision.epoch && view.revision.sequence >= revision.sequence;
        self.view.subscribe().wait_for(|view| view.as_ref().is_some_and(reached)).await.ok()?.clone()
    }

    /// Waits until the copy is another replica's or another term's.
    pub async fn leaves(&self, epoch: u64) {
        let is_other = |view: &Option<View>| view.as_ref().is_some_and(|view| view.revision.epoch != epoch);
        let _ = self.view.subscribe().wait_for(is_other).await;
    }

    pub fn classes(&self) -> watch::Receiver<Vec<Arc<NodeClass>>> {
        self.classes.subscribe()
    }

    pub async fn follow(self: Arc<Self>, mut client: ClusterState) {
        loop {
            match self.stream(&mut client).await {
                Ok(()) => tracing::info!("the leader ended the state stream"),
                Err(status) => tracing::warn!(error = status.message(), "no state from cluster-state"),
            }
            self.view.send_replace(None);
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn stream(&self, client: &mut ClusterState) -> Result<(), Status> {
        let mut parts = client.watch_state(WatchStateRequest { leader_only: true }).await?.into_inner();
        let mut delta = Delta::default();
        while let Some(part) =
            timeout(SILENCE, parts.message()).await.map_err(|_| Status::unavailable("it went silent"))??
        {
            if let Some(revision) = delta.add(part)? {
                self.apply(std::mem::take(&mut delta), revision);
            }
        }
        Ok(())
    }

    fn apply(&self, delta: Delta, revision: Revision) {
        self.view.send_modify(|view| {
            let view = view.get_or_insert_with(|| View { cluster: Arc::default(), revision });
            view.revision = revision;
            for (kind, key) in delta.deletions {
                Arc::make_mut(&mut view.cluster).remove(kind, &key);
            }
            for object in delta.upserts {
                Arc::make_mut(&mut view.cluster).insert(object);
            }
            let classes: Vec<_> = view.cluster.node_classes.values().cloned().collect();
            self.classes.send_if_modified(|known| classes != std::mem::replace(known, classes.clone()));
        });
    }
}

/// Parts that are not consistent until the last has come.
#[derive(Default)]
struct Delta {
    upserts: Vec<Object>,
    deletions: Vec<(Kind, String)>,
    /// Keeps a snapshot small while it arrives.
    shapes: tenon_model::Shapes,
}

impl Delta {
    /// Kinds from a newer cluster-state are passed over. Anything else that cannot be read would make the view partial.
    fn add(&mut self, part: WatchStateResponse) -> Result<Option<Revision>, Status> {
        for object in part.upserts.into_iter().filter(|object| object.kind.is_some()) {
            let mut object = Object::from_wire(object)?;
            if let Object::Pod(pod) = &mut object {
                self.shapes.intern(&mut Arc::make_mut(pod).shape);
            }
            self.upserts.push(object);
        }
        self.deletions
            .extend(part.deletions.into_iter().filter_map(|gone| Some((Kind::from_wire(gone.kind).ok()?, gone.key))));
        Ok(part.revision)
    }
}
