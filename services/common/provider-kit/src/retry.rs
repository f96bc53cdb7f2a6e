//! Trying again, after pauses that grow.

use std::fmt::Display;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};

/// An error that may say nothing about its request.
pub trait Transient: Display {
    fn is_transient(&self) -> bool;

    /// How long the cloud has asked to be left alone.
    fn retry_after(&self) -> Option<Duration>;
}

#[derive(Debug, Clone, Copy)]
pub struct Retry {
    pub times: usize,
    pub first_pause: Duration,
    /// An error that asks for more is given to the caller.
    pub longest_pause: Duration,
}

impl Retry {
    /// For a request that is safe to repeat.
    pub async fn run<T, E: Transient, F>(self, attempt: impl FnMut() -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
    {
        attempt
            .retry(pauses(self.first_pause, self.longest_pause).take(self.times))
            .when(E::is_transient)
            .adjust(|error, usual| {
                error.retry_after().or(usual).filter(|it| usual.is_some() && *it <= self.longest_pause)
            })
            .notify(|error, _| tracing::debug!(%error, "repeating a request"))
            .await
    }
}

/// Each twice the last, up to `longest`, without end.
pub fn pauses(first: Duration, longest: Duration) -> impl Iterator<Item = Duration> + Send + Sync + Unpin {
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times().build()
}
