//! Merges callers that each ask about one instance into calls about many.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::{Error, MAX_FILTER_VALUES, Result};

const LINGER: Duration = Duration::from_millis(25);

/// One call runs at a time, so the slower AWS answers, the more the next call carries.
pub struct Coalescer<V>(mpsc::UnboundedSender<(String, oneshot::Sender<Result<V>>)>);

impl<V: Clone + Default + Send + 'static> Coalescer<V> {
    /// A key that is missing from `call`'s answer gets the default value.
    pub fn new<F>(call: impl Fn(Vec<String>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<HashMap<String, V>>> + Send,
    {
        let (sender, mut queue) = mpsc::unbounded_channel::<(String, oneshot::Sender<_>)>();
        tokio::spawn(async move {
            while let Some(first) = queue.recv().await {
                tokio::time::sleep(LINGER).await;
                let others = std::iter::from_fn(|| queue.try_recv().ok());
                let waiting: Vec<_> = [first].into_iter().chain(others).take(MAX_FILTER_VALUES).collect();
                let keys: BTreeSet<_> = waiting.iter().map(|(key, _)| key.clone()).collect();
                let answers = call(keys.into_iter().collect()).await;
                for (key, caller) in waiting {
                    let answer = answers.as_ref().map(|answers| answers.get(&key).cloned().unwrap_or_default());
                    let _ = caller.send(answer.map_err(Error::clone));
                }
            }
        });
        Self(sender)
    }

    pub async fn ask(&self, key: &str) -> Result<V> {
        let (caller, answer) = oneshot::channel();
        let _ = self.0.send((key.to_owned(), caller));
        answer.await.unwrap_or_else(|_| Err(Error::local("the provider is stopping")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn five_hundred_callers_share_a_few_calls() {
        let sizes = Coalescer::new(|keys: Vec<String>| async move {
            Ok(keys.iter().map(|key| (key.clone(), (key.clone(), keys.len()))).collect())
        });
        let keys: Vec<_> = (0..500).map(|number| number.to_string()).collect();
        let answers = futures::future::try_join_all(keys.iter().map(|key| tokio::task::unconstrained(sizes.ask(key))));
        let answers = answers.await.unwrap();
        assert!(answers.iter().map(|(key, _)| key).eq(&keys));
        let calls: f64 = answers.iter().map(|(_, size)| 1.0 / *size as f64).sum();
        assert!(calls < 10.0, "{calls} calls");
    }
}
