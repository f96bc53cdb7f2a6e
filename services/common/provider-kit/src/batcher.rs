//! Merges callers that each ask about one thing into calls about many.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::sleep;

/// Each group makes one call at a time, so the slower the cloud answers, the more the next call carries. No group
/// waits for another.
pub struct Batcher<I, O> {
    linger: Duration,
    most: usize,
    groups: moka::sync::Cache<String, Arc<Group<I, O>>>,
}

struct Group<I, O> {
    waiting: Mutex<VecDeque<(I, oneshot::Sender<O>)>>,
    turn: tokio::sync::Mutex<()>,
}

impl<I: Clone + Send + 'static, O: Send + 'static> Batcher<I, O> {
    /// A call waits `linger` for others to join it, and takes up to `most` items.
    pub fn new(linger: Duration, most: usize) -> Self {
        Self { linger, most, groups: moka::sync::Cache::builder().time_to_idle(Duration::from_secs(3600)).build() }
    }

    /// Whoever has the turn makes its `call` for all who wait. That must return an answer for each item, in order.
    pub async fn ask<F: Future<Output = Vec<O>>>(&self, group: &str, item: I, call: impl Fn(Vec<I>) -> F) -> O {
        let new = || Arc::new(Group { waiting: Mutex::default(), turn: tokio::sync::Mutex::default() });
        let group = self.groups.get_with_by_ref(group, new);
        loop {
            let (tell, told) = oneshot::channel();
            group.waiting.lock().push_back((item.clone(), tell));
            tokio::select! {
                biased;
                // Without an answer, the caller that took the item has gone in mid-call.
                answer = told => if let Ok(answer) = answer { return answer },
                never = self.serve(&group, &call) => match never {},
            }
        }
    }

    async fn serve<F: Future<Output = Vec<O>>>(
        &self,
        group: &Group<I, O>,
        call: &impl Fn(Vec<I>) -> F,
    ) -> std::convert::Infallible {
        let _turn = group.turn.lock().await;
        loop {
            sleep(self.linger).await;
            let (items, callers) = self.take(group);
            if !items.is_empty() {
                call(items).await.into_iter().zip(callers).for_each(|(answer, caller)| drop(caller.send(answer)));
            }
        }
    }

    fn take(&self, group: &Group<I, O>) -> (Vec<I>, Vec<oneshot::Sender<O>>) {
        let mut waiting = group.waiting.lock();
        waiting.retain(|(_, caller)| !caller.is_closed());
        let count = waiting.len().min(self.most);
        waiting.drain(..count).unzip()
    }
}

#[cfg(test)]
mod tests {
    use futures::future::{join_all, pending};

    use super::*;

    async fn with_size(items: Vec<usize>) -> Vec<(usize, usize)> {
        items.iter().map(|item| (*item, items.len())).collect()
    }

    #[tokio::test]
    async fn five_hundred_callers_share_a_few_calls() {
        let batcher = Batcher::new(Duration::from_millis(25), 200);
        let answers = join_all((0..500).map(|item| tokio::task::unconstrained(batcher.ask("", item, with_size)))).await;
        assert!(answers.iter().map(|(item, _)| *item).eq(0..500));
        let calls: f64 = answers.iter().map(|(_, size)| 1.0 / *size as f64).sum();
        assert!((2.9..10.0).contains(&calls), "{calls} calls");
    }

    #[tokio::test]
    async fn a_call_that_hangs_holds_up_no_other_group_and_its_caller_may_leave() {
        let batcher = Batcher::new(Duration::from_millis(1), 200);
        let (began, has_begun) = tokio::sync::watch::channel(false);
        let hanging = batcher.ask("a", 1, |_| {
            began.send_replace(true);
            pending()
        });
        let other_group = async {
            has_begun.clone().wait_for(|it| *it).await.unwrap();
            batcher.ask("b", 3, with_size).await
        };
        let first = async {
            tokio::select! { biased; _ = hanging => unreachable!(), answer = other_group => answer }
        };
        assert_eq!(tokio::join!(biased; first, batcher.ask("a", 2, with_size)), ((3, 1), (2, 1)));
    }
}
