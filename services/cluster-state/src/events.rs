//! Kubernetes events: deduplicated, rate-limited, and never in anybody's way.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use parking_lot::Mutex;
use tenon_model::{Node, NodeClaim, NodePool, PodRef};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::records::History;

const REPEAT_AFTER: Duration = Duration::from_secs(300);
const PACE: Duration = Duration::from_millis(20);
/// Lets the pace hold when the API server is slow to answer.
const IN_FLIGHT: usize = 16;
const QUEUE: usize = 2000;
/// Routine events wait in a short queue of their own, so a burst of them neither loads the API server nor delays others.
const ROUTINE_PACE: Duration = Duration::from_millis(200);
const ROUTINE_QUEUE: usize = 50;
const MAX_MESSAGE: usize = 1024;

/// What an event is about.
pub trait Subject {
    fn reference(&self) -> ObjectReference;

    fn as_claim(&self) -> Option<&NodeClaim> {
        None
    }
}

fn reference(api_version: &str, kind: &str, key: &str, uid: &str) -> ObjectReference {
    let (namespace, name) = key.split_once('/').map_or((None, key), |(namespace, name)| (Some(namespace), name));
    ObjectReference {
        api_version: Some(api_version.into()),
        kind: Some(kind.into()),
        namespace: namespace.map(Into::into),
        name: Some(name.into()),
        uid: Some(uid.into()),
        ..ObjectReference::default()
    }
}

impl Subject for ObjectReference {
    fn reference(&self) -> ObjectReference {
        self.clone()
    }
}

impl Subject for PodRef {
    fn reference(&self) -> ObjectReference {
        reference("v1", "Pod", &self.key, &self.uid)
    }
}

impl Subject for Node {
    fn reference(&self) -> ObjectReference {
        reference("v1", "Node", &self.name, &self.uid)
    }
}

impl Subject for NodeClaim {
    fn reference(&self) -> ObjectReference {
        reference("karpenter.sh/v1", "NodeClaim", &self.name, &self.uid)
    }

    fn as_claim(&self) -> Option<&NodeClaim> {
        Some(self)
    }
}

impl Subject for NodePool {
    fn reference(&self) -> ObjectReference {
        reference("karpenter.sh/v1", "NodePool", &self.name, &self.uid)
    }
}

pub struct Recorder {
    /// Warnings about NodeClaims go here too, to outlive the hour that events last.
    pub history: Arc<History>,
    important: mpsc::Sender<Event>,
    routine: mpsc::Sender<Event>,
    hasher: RandomState,
    recent: Mutex<Recent>,
}

#[derive(Default)]
struct Recent {
    sent: HashMap<u64, Instant>,
    size_after_sweep: usize,
}

impl Recorder {
    /// Its tasks end once it is dropped and the queues are empty.
    pub fn start(client: &Client, history: Arc<History>) -> Self {
        let queue = |size, pace| {
            let (sender, receiver) = mpsc::channel(size);
            tokio::spawn(publish(client.clone(), receiver, pace));
            sender
        };
        let (important, routine) = (queue(QUEUE, PACE), queue(ROUTINE_QUEUE, ROUTINE_PACE));
        Self { history, important, routine, hasher: RandomState::new(), recent: Mutex::default() }
    }

    pub fn normal(&self, subject: &impl Subject, reason: &str, message: &str) {
        self.record(&self.important, subject, "Normal", reason, message);
    }

    pub fn warning(&self, subject: &impl Subject, reason: &str, message: &str) {
        if let Some(claim) = subject.as_claim()
            && self.recent.lock().admit(self.hasher.hash_one(("history", &claim.uid, reason, message)))
        {
            self.history.warned(claim, reason, message);
        }
        self.record(&self.important, subject, "Warning", reason, message);
    }

    /// For what happens to every pod or node: dropped when there are many.
    pub fn routine(&self, subject: &impl Subject, reason: &str, message: &str) {
        self.record(&self.routine, subject, "Normal", reason, message);
    }

    fn record(&self, queue: &mpsc::Sender<Event>, subject: &impl Subject, kind: &str, reason: &str, message: &str) {
        let Ok(slot) = queue.try_reserve() else { return };
        let about = subject.reference();
        if !self.recent.lock().admit(self.hasher.hash_one((&about.uid, reason, message))) {
            return;
        }
        let name = shorten(about.name.as_deref().unwrap_or_default(), 200).replace('…', "x");
        let now = Some(Time(jiff::Timestamp::now()));
        slot.send(Event {
            metadata: ObjectMeta {
                name: Some(format!("{name}.{:016x}", rand::random::<u64>())),
                namespace: Some(about.namespace.clone().unwrap_or_else(|| "default".into())),
                ..ObjectMeta::default()
            },
            involved_object: about,
            type_: Some(kind.into()),
            reason: Some(shorten(reason, 128)),
            message: Some(shorten(message, MAX_MESSAGE)),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            source: Some(k8s_openapi::api::core::v1::EventSource { component: Some("tenon".into()), host: None }),
            reporting_component: Some("tenon".into()),
            ..Event::default()
        });
    }
}

impl Recent {
    fn admit(&mut self, hash: u64) -> bool {
        let now = Instant::now();
        if self.sent.get(&hash).is_some_and(|sent| now - *sent < REPEAT_AFTER) {
            return false;
        }
        if self.sent.len() > 2 * self.size_after_sweep + 1000 {
            self.sent.retain(|_, sent| now - *sent < REPEAT_AFTER);
            self.size_after_sweep = self.sent.len();
        }
        self.sent.insert(hash, now);
        true
    }
}

async fn publish(client: Client, mut events: mpsc::Receiver<Event>, pace: Duration) {
    let mut ticks = interval(pace);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut sending = JoinSet::new();
    while let Some(event) = events.recv().await {
        if sending.len() == IN_FLIGHT {
            sending.join_next().await;
        }
        ticks.tick().await;
        let api = Api::<Event>::namespaced(client.clone(), event.metadata.namespace.as_deref().unwrap_or_default());
        sending.spawn(async move {
            if let Err(error) = api.create(&PostParams::default(), &event).await {
                tracing::debug!(%error, reason = event.reason, "an event was lost");
            }
        });
    }
    sending.join_all().await;
}

/// At most `limit` bytes of `text`, without the control characters that a terminal would act on.
pub fn shorten(text: &str, limit: usize) -> String {
    let mut text = text.replace(char::is_control, " ");
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit - '…'.len_utf8()));
        text.push('…');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_cut_between_characters_and_stays_text() {
        assert_eq!(shorten("ééééé", 8), "éé…");
        assert_eq!(shorten("a\u{1b}[2J\n", 20), "a [2J ");
    }

    #[tokio::test(start_paused = true)]
    async fn a_repeat_is_dropped_for_a_while() {
        let mut recent = Recent::default();
        assert_eq!([recent.admit(1), recent.admit(1), recent.admit(2)], [true, false, true]);
        tokio::time::advance(REPEAT_AFTER).await;
        assert!(recent.admit(1));
    }
}
