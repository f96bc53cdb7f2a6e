//! One answer of a server's, shared by all who ask at about the same time.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::arm::{Error, Result};

/// So that a queue of callers does not repeat a failing request once each.
const ERROR_LIFETIME: Duration = Duration::from_secs(1);

pub struct Cached<T> {
    /// With the time at which its request began.
    value: Mutex<Option<(Instant, Arc<T>)>>,
    /// Held while loading.
    failure: tokio::sync::Mutex<Option<(Instant, Error)>>,
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self { value: Mutex::default(), failure: Default::default() }
    }
}

impl<T> Cached<T> {
    /// A value that was asked for at most `max_age` ago, or else the result of `load`.
    pub async fn get(&self, max_age: Duration, load: impl Future<Output = Result<T>>) -> Result<Arc<T>> {
        let asked = Instant::now();
        if let Some(value) = self.peek(max_age) {
            return Ok(value);
        }
        let mut failure = self.failure.lock().await;
        if let Some(value) = self.peek(max_age.saturating_add(asked.elapsed())) {
            return Ok(value);
        }
        if let Some((_, error)) = failure.as_ref().filter(|(at, _)| asked.duration_since(*at) < ERROR_LIFETIME) {
            return Err(error.clone());
        }
        let began = Instant::now();
        let value = load.await.map(Arc::new).inspect_err(|error| *failure = Some((Instant::now(), error.clone())))?;
        *self.value.lock() = Some((began, value.clone()));
        Ok(value)
    }

    /// The value, if there is one that young.
    pub fn peek(&self, max_age: Duration) -> Option<Arc<T>> {
        self.value.lock().as_ref().filter(|(at, _)| at.elapsed() <= max_age).map(|(_, value)| value.clone())
    }

    pub fn forget(&self) {
        *self.value.lock() = None;
    }
}
