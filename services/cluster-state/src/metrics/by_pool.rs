//! Series with the label `nodepool`, which must not outlive their pools for ever.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use tokio::time::Instant;

use super::series::Labels;

/// Long enough for a pool's last counts to be scraped.
const AFTERLIFE: Duration = Duration::from_secs(600);

/// A metric from which a series can be removed.
pub(super) trait Prune: Send + Sync {
    fn prune(&self, labels: &Labels);
}

impl<N: Send + Sync, A: Send + Sync + Default> Prune for Family<Labels, Counter<N, A>> {
    fn prune(&self, labels: &Labels) {
        self.remove(labels);
    }
}

impl Prune for Family<Labels, Histogram, fn() -> Histogram> {
    fn prune(&self, labels: &Labels) {
        self.remove(labels);
    }
}

/// Every such metric, and every set of labels that any has had, with when it was last used.
#[derive(Default)]
pub(super) struct ByPool {
    metrics: Mutex<Vec<Arc<dyn Prune>>>,
    used: Mutex<HashMap<Labels, Instant>>,
}

impl ByPool {
    pub fn track<M: Prune + Clone + 'static>(&self, metric: M) -> M {
        self.metrics.lock().push(Arc::new(metric.clone()));
        metric
    }

    /// The labels of a series of a pool.
    pub fn labels(&self, pool: &str, others: impl IntoIterator<Item = (&'static str, String)>) -> Labels {
        let labels: Labels = [("nodepool", pool.to_owned())].into_iter().chain(others).collect();
        self.used.lock().insert(labels.clone(), Instant::now());
        labels
    }

    pub fn prune(&self, exists: impl Fn(&str) -> bool) {
        let mut used = self.used.lock();
        for (labels, _) in used.extract_if(|labels, time| time.elapsed() > AFTERLIFE && !exists(&labels[0].1)) {
            self.metrics.lock().iter().for_each(|metric| metric.prune(&labels));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_series_goes_some_time_after_its_pool() {
        let pools = ByPool::default();
        let counter = pools.track(Family::<Labels, Counter>::default());
        let [kept, gone] = ["kept", "gone"].map(|pool| pools.labels(pool, [("zone", "a".into())]));
        counter.get_or_create(&kept).inc();
        counter.get_or_create(&gone).inc();

        pools.prune(|pool| pool == "kept");
        assert!(counter.get(&gone).is_some());
        tokio::time::advance(AFTERLIFE * 2).await;
        pools.prune(|pool| pool == "kept");
        assert!(counter.get(&kept).is_some() && counter.get(&gone).is_none());
    }
}
