//! Level-triggered reconciliation: one task for each object that has work to do.
//!
//! Steps for one key never overlap, and a wake-up during a step causes one more. No step waits for another key's.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tenon_model::Key;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// When to take the next step, unless woken sooner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    WhenWoken,
    After(Duration),
}

impl Next {
    pub fn or_sooner(self, other: Next) -> Next {
        match (self, other) {
            (Self::After(one), Self::After(other)) => Self::After(one.min(other)),
            (Self::WhenWoken, next) | (next, Self::WhenWoken) => next,
        }
    }
}

/// What led to a step.
#[derive(Debug, Clone, Copy, Default)]
pub struct Turn {
    /// No event came before the timer ran out, so one may have been lost.
    pub timed_out: bool,
    /// How many steps in a row have failed.
    pub failures: u32,
}

type Step = dyn Fn(Key, Turn) -> BoxFuture<'static, Result<Next>> + Send + Sync;

#[derive(Default)]
struct Mailbox {
    woken: bool,
    bell: Arc<Notify>,
}

pub struct Actors {
    what: &'static str,
    step: Box<Step>,
    mailboxes: Mutex<HashMap<Key, Mailbox>>,
    stop: CancellationToken,
}

impl Actors {
    pub fn new(
        what: &'static str,
        stop: CancellationToken,
        step: impl Fn(Key, Turn) -> BoxFuture<'static, Result<Next>> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { what, step: Box::new(step), mailboxes: Mutex::default(), stop })
    }

    pub fn wake(self: &Arc<Self>, key: &Key) {
        let mut mailboxes = self.mailboxes.lock();
        if let Some(mailbox) = mailboxes.get_mut(key) {
            mailbox.woken = true;
            mailbox.bell.notify_waiters();
        } else {
            let bell = mailboxes.entry(key.clone()).or_default().bell.clone();
            tokio::spawn(self.stop.clone().run_until_cancelled_owned(self.clone().run(key.clone(), bell)));
        }
    }

    async fn run(self: Arc<Self>, key: Key, bell: Arc<Notify>) {
        let mut turn = Turn::default();
        let mut conflicts = 0;
        loop {
            self.mailboxes.lock().entry(key.clone()).and_modify(|mailbox| mailbox.woken = false);
            let step = AssertUnwindSafe((self.step)(key.clone(), turn)).catch_unwind().await;
            let next = match step.unwrap_or_else(|_| Err(Error::Other("the step panicked".into()))) {
                Ok(next) => next,
                Err(Error::Stale(_)) => {
                    sleep(FIRST_BACKOFF.min(Duration::from_millis(20) * conflicts)).await;
                    conflicts += 1;
                    continue;
                }
                Err(error) => {
                    tracing::warn!(%key, %error, "a step for a {} failed and will be repeated", self.what);
                    // Events do not cut this short: a failing step may cause them itself.
                    sleep(MAX_BACKOFF.min(FIRST_BACKOFF * (1 << turn.failures.min(8)))).await;
                    turn = Turn { timed_out: true, failures: turn.failures.saturating_add(1) };
                    continue;
                }
            };
            (turn, conflicts) = (Turn::default(), 0);

            let rung = bell.notified();
            let delay = {
                let mut mailboxes = self.mailboxes.lock();
                match next {
                    _ if mailboxes.get(&key).is_some_and(|mailbox| mailbox.woken) => continue,
                    Next::After(delay) => delay,
                    Next::WhenWoken => return drop(mailboxes.remove(&key)),
                }
            };
            turn.timed_out = timeout(delay, rung).await.is_err();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::{mpsc, oneshot};

    use super::*;

    type Steps = mpsc::UnboundedReceiver<(Turn, oneshot::Sender<Result<Next>>)>;

    /// Actors whose steps the test completes by hand.
    fn scripted() -> (Arc<Actors>, Steps) {
        let (begun, steps) = mpsc::unbounded_channel();
        let actors = Actors::new("thing", CancellationToken::new(), move |_, turn| {
            let (finish, outcome) = oneshot::channel();
            begun.send((turn, finish)).unwrap();
            outcome.map(|outcome| outcome.unwrap_or(Ok(Next::WhenWoken))).boxed()
        });
        (actors, steps)
    }

    #[tokio::test(start_paused = true)]
    async fn wake_ups_during_a_step_cause_exactly_one_more() {
        let (actors, mut steps) = scripted();
        actors.wake(&"a".into());
        let first = steps.recv().await.unwrap();
        (0..3).for_each(|_| actors.wake(&"a".into()));
        assert!(timeout(MAX_BACKOFF, steps.recv()).await.is_err(), "steps overlapped");
        drop(first);
        drop(steps.recv().await.unwrap());
        assert!(timeout(MAX_BACKOFF, steps.recv()).await.is_err());
        assert!(actors.mailboxes.lock().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn timers_and_failures_bring_another_step() {
        let (actors, mut steps) = scripted();
        actors.wake(&"a".into());
        steps.recv().await.unwrap().1.send(Ok(Next::After(MAX_BACKOFF))).unwrap();
        let (turn, finish) = steps.recv().await.unwrap();
        assert!(turn.timed_out);
        finish.send(Err(Error::Other("broken".into()))).unwrap();
        assert_eq!(steps.recv().await.unwrap().0.failures, 1);
    }
}
