//! Three ways to remember what AWS said.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::api::{Error, Result};

type Entries<V> = HashMap<String, (Instant, V)>;

/// Values by key, each for a while after it was last set.
pub struct Recent<V> {
    lifetime: Duration,
    /// With the size at which expired entries are next cleared out.
    entries: Mutex<(Entries<V>, usize)>,
}

impl<V: Clone> Recent<V> {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, entries: Mutex::default() }
    }

    pub fn get(&self, key: &str) -> Option<V> {
        self.entries.lock().0.get(key).filter(|(set, _)| set.elapsed() < self.lifetime).map(|(_, value)| value.clone())
    }

    pub fn set(&self, key: &str, value: V) {
        self.update(key, |_| value);
    }

    /// Sets a value that may depend on the present one, and returns it.
    pub fn update(&self, key: &str, change: impl FnOnce(Option<V>) -> V) -> V {
        let (entries, limit) = &mut *self.entries.lock();
        if entries.len() >= *limit {
            entries.retain(|_, (set, _)| set.elapsed() < self.lifetime);
            *limit = entries.len() * 2 + 8;
        }
        let value = change(entries.remove(key).filter(|(set, _)| set.elapsed() < self.lifetime).map(|(_, old)| old));
        entries.insert(key.to_owned(), (Instant::now(), value.clone()));
        value
    }

    pub fn remove(&self, key: &str) {
        self.entries.lock().0.remove(key);
    }
}

type Slot<V> = Arc<tokio::sync::Mutex<Option<(Instant, Arc<V>)>>>;

/// Values that are loaded when asked for, by one caller at a time.
pub struct Cache<V> {
    lifetime: Duration,
    slots: Recent<Slot<V>>,
}

impl<V> Cache<V> {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, slots: Recent::new(lifetime + Duration::from_secs(3600)) }
    }

    pub async fn get(&self, key: &str, load: impl Future<Output = Result<V>>) -> Result<Arc<V>> {
        self.fetch(key, load, false).await
    }

    /// As [`Self::get`], but if loading fails an expired value serves for another lifetime.
    pub async fn get_or_stale(&self, key: &str, load: impl Future<Output = Result<V>>) -> Result<Arc<V>> {
        self.fetch(key, load, true).await
    }

    pub fn forget(&self, key: &str) {
        self.slots.remove(key);
    }

    async fn fetch(&self, key: &str, load: impl Future<Output = Result<V>>, accept_stale: bool) -> Result<Arc<V>> {
        let slot = self.slots.update(key, Option::unwrap_or_default);
        let mut slot = slot.lock().await;
        if let Some((_, value)) = slot.as_ref().filter(|(loaded, _)| loaded.elapsed() < self.lifetime) {
            return Ok(value.clone());
        }
        let value = match (load.await, &*slot) {
            (Ok(value), _) => Arc::new(value),
            (Err(error), Some((_, stale))) if accept_stale => {
                tracing::warn!(%error, "going on with an older answer");
                stale.clone()
            }
            (Err(error), _) => return Err(error),
        };
        *slot = Some((Instant::now(), value.clone()));
        Ok(value)
    }
}

/// One value that is too slow to load within a call, kept fresh in the background. A failure keeps the last good one.
pub struct Feed<V> {
    latest: watch::Receiver<Option<Result<Arc<V>>>>,
    _task: AbortOnDropHandle<()>,
}

impl<V: Send + Sync + 'static> Feed<V> {
    pub fn start<F>(what: &'static str, period: Duration, load: impl Fn() -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<V>> + Send,
    {
        let (sender, latest) = watch::channel(None);
        let task = tokio::spawn(async move {
            let mut failures = 0u32;
            loop {
                let outcome = load().await.map(Arc::new);
                let pause = match &outcome {
                    Ok(_) => until_next(period),
                    Err(error) => {
                        tracing::warn!(%error, "cannot read {what}");
                        Duration::from_secs(1 << failures).min(period)
                    }
                };
                failures = if outcome.is_ok() { 0 } else { (failures + 1).min(10) };
                if outcome.is_ok() || !matches!(*sender.borrow(), Some(Ok(_))) {
                    sender.send_replace(Some(outcome));
                }
                sleep(pause).await;
            }
        });
        Self { latest, _task: AbortOnDropHandle::new(task) }
    }

    /// Waits for the first attempt to end.
    pub async fn get(&self) -> Result<Arc<V>> {
        let latest = self.latest.clone().wait_for(Option::is_some).await.ok().and_then(|latest| latest.clone());
        latest.unwrap_or_else(|| Err(Error::local("the provider is stopping")))
    }

    pub async fn loaded(&self) {
        let _ = self.latest.clone().wait_for(|latest| matches!(latest, Some(Ok(_)))).await;
    }
}

/// By the wall clock, so that replicas reload together and soon agree.
fn until_next(period: Duration) -> Duration {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    period.saturating_sub(Duration::from_millis((now.as_millis() % period.as_millis().max(1)) as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_expired_value_serves_only_those_who_accept_it() {
        let cache = Cache::new(Duration::ZERO);
        let failing = || async { Err(Error::local("down")) };
        assert!(cache.get_or_stale("key", failing()).await.is_err());
        assert_eq!(*cache.get("key", async { Ok(1) }).await.unwrap(), 1);
        assert!(cache.get("key", failing()).await.is_err());
        assert_eq!(*cache.get_or_stale("key", failing()).await.unwrap(), 1);
    }
}
