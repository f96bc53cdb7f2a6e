//! Two ways to remember what a cloud said.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A value that nobody asks for is dropped after this long.
const IDLE_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// Values by key, each for a while after it was last set.
pub struct Recent<V>(moka::sync::Cache<String, V>);

impl<V: Clone + Send + Sync + 'static> Recent<V> {
    pub fn new(lifetime: Duration) -> Self {
        Self(moka::sync::Cache::builder().time_to_live(lifetime).build())
    }

    pub fn get(&self, key: &str) -> Option<V> {
        self.0.get(key)
    }

    pub fn set(&self, key: &str, value: V) {
        self.0.insert(key.to_owned(), value);
    }

    /// Sets a value that may depend on the present one, and returns it.
    pub fn update(&self, key: &str, change: impl FnOnce(Option<V>) -> V) -> V {
        self.0.entry_by_ref(key).and_upsert_with(|old| change(old.map(moka::Entry::into_value))).into_value()
    }

    pub fn remove(&self, key: &str) {
        self.0.invalidate(key);
    }
}

/// Values that are loaded when asked for. Those who ask at the same time share one request, and its error.
pub struct Cache<V> {
    /// Each with the time at which its request began.
    values: moka::sync::Cache<String, (Instant, Arc<V>)>,
    requests: moka::future::Cache<String, ()>,
}

impl<V: Send + Sync + 'static> Default for Cache<V> {
    fn default() -> Self {
        let values = moka::sync::Cache::builder().time_to_idle(IDLE_LIFETIME).build();
        Self { values, requests: moka::future::Cache::builder().build() }
    }
}

impl<V: Send + Sync + 'static> Cache<V> {
    /// A value whose request began at most `max_age` before this call, or else the result of `load`.
    pub async fn get<E>(
        &self,
        key: &str,
        max_age: Duration,
        load: impl Future<Output = Result<V, E>>,
    ) -> Result<Arc<V>, E>
    where
        E: Clone + Send + Sync + 'static,
    {
        let (asked, mut load, mut own) = (Instant::now(), std::pin::pin!(load), None);
        loop {
            let known = self.values.get(key).filter(|(began, _)| asked.saturating_duration_since(*began) <= max_age);
            if let Some(value) = own.take().or(known.map(|(_, value)| value)) {
                return Ok(value);
            }
            let request = async {
                let began = Instant::now();
                let value = own.insert(Arc::new(load.as_mut().await?));
                self.values.insert(key.to_owned(), (began, value.clone()));
                Ok::<_, E>(())
            };
            let outcome = self.requests.try_get_with_by_ref(key, request).await;
            self.requests.invalidate(key).await;
            outcome.map_err(Arc::unwrap_or_clone)?;
        }
    }

    /// As [`Self::get`], but if loading fails an older value serves for another `max_age`.
    pub async fn get_or_stale<E>(
        &self,
        key: &str,
        max_age: Duration,
        load: impl Future<Output = Result<V, E>>,
    ) -> Result<Arc<V>, E>
    where
        E: Clone + Display + Send + Sync + 'static,
    {
        self.get(key, max_age, load).await.or_else(|error| {
            let Some(stale) = self.peek(key, Duration::MAX) else { return Err(error) };
            tracing::warn!(%error, "going on with an older answer");
            self.values.insert(key.to_owned(), (Instant::now(), stale.clone()));
            Ok(stale)
        })
    }

    /// The value, if there is one that young.
    pub fn peek(&self, key: &str, max_age: Duration) -> Option<Arc<V>> {
        self.values.get(key).filter(|(began, _)| began.elapsed() <= max_age).map(|(_, value)| value)
    }

    pub fn forget(&self, key: &str) {
        self.values.invalidate(key);
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;

    #[tokio::test]
    async fn an_expired_value_serves_only_those_who_accept_it() {
        let (cache, now) = (Cache::default(), Duration::ZERO);
        assert_eq!(cache.get_or_stale("key", now, ready(Err("down"))).await, Err("down"));
        assert_eq!(cache.get("key", now, ready(Ok::<_, &str>(1))).await, Ok(1.into()));
        assert_eq!(cache.get("key", now, ready(Err("down"))).await, Err("down"));
        assert_eq!(cache.get_or_stale("key", now, ready(Err("down"))).await, Ok(1.into()));
    }

    #[tokio::test]
    async fn a_request_is_shared_unless_it_began_too_early() {
        let cache = Cache::default();
        let slow = |value| async move {
            tokio::task::yield_now().await;
            Ok::<_, &str>(value)
        };
        let get = |max_age, value| cache.get("key", max_age, slow(value));
        let answers = tokio::join!(biased; get(Duration::ZERO, 1), get(Duration::MAX, 2), get(Duration::ZERO, 3));
        assert_eq!(answers, (Ok(1.into()), Ok(1.into()), Ok(3.into())));
    }
}
