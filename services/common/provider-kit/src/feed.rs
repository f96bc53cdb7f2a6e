//! One value that is too slow to load within a call, kept fresh in the background.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::retry::pauses;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

/// A failure keeps the last good value.
pub struct Feed<V, E> {
    latest: watch::Sender<Option<Result<Arc<V>, E>>>,
    _task: AbortOnDropHandle<()>,
}

impl<V: Send + Sync + 'static, E: Clone + Display + Send + Sync + 'static> Feed<V, E> {
    pub fn start<F>(what: &'static str, period: Duration, load: impl Fn() -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<V, E>> + Send,
    {
        let latest = watch::Sender::new(None);
        let sender = latest.clone();
        let task = tokio::spawn(async move {
            loop {
                for pause in pauses(FIRST_RETRY.min(period), LONGEST_RETRY.min(period)) {
                    let error = match load().await {
                        Ok(value) => {
                            sender.send_replace(Some(Ok(Arc::new(value))));
                            break;
                        }
                        Err(error) => error,
                    };
                    tracing::warn!(%error, "cannot read {what}");
                    if !matches!(*sender.borrow(), Some(Ok(_))) {
                        sender.send_replace(Some(Err(error)));
                    }
                    sleep(pause).await;
                }
                sleep(until_next(period)).await;
            }
        });
        Self { latest, _task: AbortOnDropHandle::new(task) }
    }

    /// Waits for the first attempt to end.
    pub async fn get(&self) -> Result<Arc<V>, E> {
        let mut changes = self.latest.subscribe();
        loop {
            if let Some(outcome) = changes.borrow_and_update().clone() {
                return outcome;
            }
            // The sender is ours, so this cannot fail.
            let _ = changes.changed().await;
        }
    }

    /// Waits for an attempt to succeed.
    pub async fn loaded(&self) {
        let _ = self.latest.subscribe().wait_for(|latest| matches!(latest, Some(Ok(_)))).await;
    }
}

/// By the wall clock, so that replicas reload together and soon agree.
fn until_next(period: Duration) -> Duration {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    period.saturating_sub(Duration::from_millis((now.as_millis() % period.as_millis().max(1)) as u64))
}
