//! Kubernetes events: deduplicated, rate-limited, and never in anybody's way.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use serde_json::json;
use tenon_core::effect::{self, Severity, Subject};
use tenon_core::text::shorten;
use tenon_k8s::records::{CAUSE, CAUSES};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::history::History;

const REPEAT_AFTER: Duration = Duration::from_secs(300);
const PACE: Duration = Duration::from_millis(20);
/// Lets the pace hold when the API server is slow to answer.
const IN_FLIGHT: usize = 16;
const QUEUE: usize = 2000;
/// Routine events wait in a short queue of their own, so a burst of them neither loads the API server nor delays others.
const ROUTINE_PACE: Duration = Duration::from_millis(200);
const ROUTINE_QUEUE: usize = 50;
const MAX_MESSAGE: usize = 1024;
const MAX_CAUSES_BYTES: usize = 16 << 10;

fn reference(subject: &Subject) -> ObjectReference {
    let (api_version, kind, key, uid) = match subject {
        Subject::Pod(pod) => ("v1", "Pod", &*pod.key, &*pod.uid),
        Subject::Node(node) => ("v1", "Node", &*node.name, &*node.uid),
        Subject::NodeClaim(claim) => ("karpenter.sh/v1", "NodeClaim", &*claim.name, &*claim.uid),
        Subject::NodePool(pool) => ("karpenter.sh/v1", "NodePool", &*pool.name, &*pool.uid),
    };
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

pub struct Events {
    important: mpsc::Sender<Event>,
    routine: mpsc::Sender<Event>,
    hasher: RandomState,
    recent: Recent,
}

#[derive(Default)]
struct Recent {
    sent: HashMap<u64, Instant>,
    size_after_sweep: usize,
}

impl Events {
    /// Its tasks end once it is dropped and the queues are empty.
    pub fn start(client: &Client) -> Self {
        let queue = |size, pace| {
            let (sender, receiver) = mpsc::channel(size);
            tokio::spawn(publish(client.clone(), receiver, pace));
            sender
        };
        let (important, routine) = (queue(QUEUE, PACE), queue(ROUTINE_QUEUE, ROUTINE_PACE));
        Self { important, routine, hasher: RandomState::new(), recent: Recent::default() }
    }

    /// A warning about a NodeClaim goes to `history` too, to outlive the hour that events last.
    pub fn record(&mut self, event: &effect::Event, history: &History) {
        let effect::Event { subject, severity, reason, message, causes } = event;
        if let (Subject::NodeClaim(claim), Severity::Warning) = (subject, severity)
            && self.recent.admit(self.hasher.hash_one(("history", &claim.uid, reason, message)))
        {
            history.warned(claim, reason, message);
        }
        let queue = if *severity == Severity::Routine { &self.routine } else { &self.important };
        let Ok(slot) = queue.try_reserve() else { return };
        let about = reference(subject);
        if !self.recent.admit(self.hasher.hash_one((&about.uid, reason, message))) {
            return;
        }
        let name = shorten(about.name.as_deref().unwrap_or_default(), 200).replace('…', "x");
        let now = Some(Time(jiff::Timestamp::now()));
        let all = causes.first().map(|_| json!(causes).to_string()).filter(|text| text.len() <= MAX_CAUSES_BYTES);
        slot.send(Event {
            metadata: ObjectMeta {
                name: Some(format!("{name}.{:016x}", rand::random::<u64>())),
                namespace: Some(about.namespace.clone().unwrap_or_else(|| "default".into())),
                labels: causes.first().map(|cause| [(CAUSE.into(), cause.code.name().into())].into()),
                annotations: all.map(|text| [(CAUSES.into(), text)].into()),
                ..ObjectMeta::default()
            },
            involved_object: about,
            type_: Some(if *severity == Severity::Warning { "Warning" } else { "Normal" }.into()),
            reason: Some(shorten(reason, 128)),
            message: Some(shorten(message, MAX_MESSAGE)),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            source: Some(EventSource { component: Some("tenon".into()), host: None }),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_repeat_is_dropped_for_a_while() {
        let mut recent = Recent::default();
        assert_eq!([recent.admit(1), recent.admit(1), recent.admit(2)], [true, false, true]);
        tokio::time::advance(REPEAT_AFTER).await;
        assert!(recent.admit(1));
    }
}
