//! A compact mirror of one kind, in which each object says when it next needs attention.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tenon_model::{Key, duration};

const WORKERS: usize = 12;
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// The clock may be set while we sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

pub trait Work {
    /// `None` if there is nothing to do until the object changes.
    fn due(&self) -> Option<Timestamp>;
}

pub struct Worklist<T>(Mutex<State<T>>);

struct State<T> {
    entries: HashMap<Key, Entry<T>>,
    queue: BTreeSet<(Timestamp, Key)>,
    /// Being worked on, and so not queued.
    busy: HashSet<Key>,
}

struct Entry<T> {
    work: Arc<T>,
    queued_for: Option<Timestamp>,
}

impl<T> Default for Worklist<T> {
    fn default() -> Self {
        Self(Mutex::new(State { entries: HashMap::new(), queue: BTreeSet::new(), busy: HashSet::new() }))
    }
}

impl<T: Work> Worklist<T> {
    /// By name, or `namespace/name`.
    pub fn get(&self, key: &str) -> Option<Arc<T>> {
        self.0.lock().entries.get(key).map(|entry| entry.work.clone())
    }

    pub fn collect<U>(&self, pick: impl Fn(&Arc<T>) -> Option<U>) -> Vec<U> {
        self.0.lock().entries.values().filter_map(|entry| pick(&entry.work)).collect()
    }

    /// Keeps what `read` makes of each object and calls `tend` when it is due, for ever. `tend` returns when to come
    /// back if the object has not changed by then.
    pub async fn run<K, F>(
        &self,
        api: Api<K>,
        config: watcher::Config,
        read: impl Fn(K) -> Option<T>,
        tend: impl Fn(Arc<T>) -> F,
    ) where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
        F: Future<Output = kube::Result<Option<Timestamp>>>,
    {
        let kind = K::kind(&());
        let mut events = pin!(watcher::watcher(api, config).default_backoff());
        let (mut running, mut listed) = (FuturesUnordered::new(), HashSet::new());
        loop {
            while running.len() < WORKERS
                && let Some((key, work)) = self.start_next()
            {
                let outcome = tend(work.clone());
                running.push(async move { (key, work, outcome.await) });
            }
            let next = self.0.lock().queue.first().map_or(Timestamp::MAX, |(due, _)| *due);
            let pause = duration::between(Timestamp::now(), next).min(LONGEST_SLEEP);
            tokio::select! {
                Some(event) = events.next() => match event {
                    Ok(Event::Apply(object)) => self.0.lock().set(key(&object), read(object)),
                    Ok(Event::Delete(object)) => self.0.lock().set(key(&object), None),
                    Ok(Event::Init) => listed.clear(),
                    Ok(Event::InitApply(object)) => {
                        listed.insert(key(&object));
                        self.0.lock().set(key(&object), read(object));
                    }
                    Ok(Event::InitDone) => self.0.lock().keep_only(&std::mem::take(&mut listed)),
                    Err(error) => tracing::warn!(%kind, %error, "watch failed; trying again"),
                },
                Some((key, work, outcome)) = running.next() => {
                    let again = outcome.unwrap_or_else(|error| {
                        // These mean that the object has changed or gone, which the watch will tell.
                        if !matches!(&error, kube::Error::Api(status) if matches!(status.code, 404 | 409)) {
                            tracing::warn!(%kind, name = &*key, %error, "a simulated kubelet's request failed; trying again");
                        }
                        Some(duration::after(Timestamp::now(), RETRY_AFTER))
                    });
                    self.0.lock().finish(key, &work, again);
                }
                () = tokio::time::sleep(pause), if running.len() < WORKERS => {}
            }
        }
    }

    fn start_next(&self) -> Option<(Key, Arc<T>)> {
        let mut state = self.0.lock();
        state.queue.first().filter(|(due, _)| *due <= Timestamp::now())?;
        let (_, key) = state.queue.pop_first()?;
        state.busy.insert(key.clone());
        let entry = state.entries.get_mut(&key)?;
        entry.queued_for = None;
        Some((key, entry.work.clone()))
    }
}

impl<T: Work> State<T> {
    fn set(&mut self, key: Key, work: Option<T>) {
        if let Some(due) = self.entries.remove(&key).and_then(|entry| entry.queued_for) {
            self.queue.remove(&(due, key.clone()));
        }
        if let Some(work) = work {
            let due = work.due().filter(|_| !self.busy.contains(&key));
            self.entries.insert(key.clone(), Entry { work: Arc::new(work), queued_for: None });
            self.enqueue(key, due);
        }
    }

    fn keep_only(&mut self, keys: &HashSet<Key>) {
        self.entries.retain(|key, _| keys.contains(key));
        self.queue.retain(|(_, key)| keys.contains(key));
    }

    fn finish(&mut self, key: Key, done: &Arc<T>, again: Option<Timestamp>) {
        self.busy.remove(&key);
        if let Some(Entry { work, .. }) = self.entries.get(&key) {
            let due = if Arc::ptr_eq(work, done) { again } else { work.due() };
            self.enqueue(key, due);
        }
    }

    fn enqueue(&mut self, key: Key, due: Option<Timestamp>) {
        if let (Some(entry), Some(due)) = (self.entries.get_mut(&key), due) {
            // What is overdue takes its turn in order of arrival.
            let due = due.max(Timestamp::now());
            entry.queued_for = Some(due);
            self.queue.insert((due, key));
        }
    }
}

fn key(object: &impl Resource) -> Key {
    match object.namespace() {
        Some(namespace) => format!("{namespace}/{}", object.name_any()).into(),
        None => object.name_any().into(),
    }
}
