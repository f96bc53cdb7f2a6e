//! The part of a leader's memory that changes decisions, and so is stored for the next.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_model::{Backoff, Cluster, Key, Object, ObservedRoom, ObservedTaints, UnavailableOffering};

use crate::demand::{Demand, Lifetimes};
use crate::effect::Call;
use crate::memory::health::{Health, PoolHealth};
use crate::memory::purchases::{BrakeCase, Purchases};
use crate::rejections::{RejectionCase, Rejections};
use crate::step::{Next, Result, Step, caught};

const PAUSE: Duration = Duration::from_secs(1);
/// Cases note when their workloads were last seen, which changes nothing else.
const REFRESH: Duration = Duration::from_secs(120);
/// A ConfigMap holds a mebibyte. Each list gets so much of it, and what does not fit is learnt again.
const BYTES_EACH: usize = 128 << 10;

/// Later releases must read this: add only fields that have a default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Saved {
    unavailable_offerings: Vec<Arc<UnavailableOffering>>,
    backoffs: Vec<Arc<Backoff>>,
    observed_room: Vec<Arc<ObservedRoom>>,
    observed_taints: Vec<Arc<ObservedTaints>>,
    rejections: Vec<RejectionCase>,
    /// By workload.
    brakes: BTreeMap<Key, BrakeCase>,
    /// By pool.
    doubtful_pools: BTreeMap<Key, PoolHealth>,
    lifetimes: BTreeMap<Key, Lifetimes>,
}

fn bounded<T: Serialize, C: FromIterator<T>>(items: impl Iterator<Item = T>) -> C {
    let mut bytes = 0;
    let fits = |item: &T| {
        let total = bytes + serde_json::to_vec(item).map_or(0, |text| text.len());
        (total <= BYTES_EACH).then(|| bytes = total).is_some()
    };
    items.filter(fits).collect()
}

#[derive(Default)]
pub struct Stored {
    /// `None` if nothing is.
    text: Option<String>,
    /// What the call that is out will store.
    writing: Option<String>,
}

pub fn save(
    cx: &mut Step,
    stored: &mut Stored,
    health: &Health,
    purchases: &Purchases,
    rejections: &Rejections,
    demand: &Demand,
) -> Result<Next> {
    let (cluster, now) = (&cx.state.cluster, cx.now);
    let saved = Saved {
        unavailable_offerings: bounded(cluster.unavailable_offerings.values().filter(|it| now < it.until).cloned()),
        backoffs: bounded(cluster.backoffs.values().cloned()),
        observed_room: bounded(cluster.observed_room.values().filter(|it| now < it.until).cloned()),
        observed_taints: bounded(cluster.observed_taints.values().cloned()),
        rejections: bounded(rejections.cases.values().cloned()),
        brakes: bounded(purchases.cases.clone().into_iter()),
        doubtful_pools: bounded(health.0.clone().into_iter().filter(|(_, pool)| pool.is_doubtful())),
        lifetimes: bounded(demand.stored.clone().into_iter()),
    };
    let [text, nothing] = [&saved, &Saved::default()].map(|it| serde_json::to_string(it).unwrap_or_default());
    cx.rest = PAUSE;
    if let Some(text) = stored.writing.take().or(Some(text).filter(|it| it != stored.text.as_ref().unwrap_or(&nothing)))
    {
        // Should the call fail, what is stored is unknown.
        (stored.text, stored.writing) = (Some(String::new()), Some(text.clone()));
        let written = caught(cx.call(Call::SaveMemory(text.clone())))?;
        stored.writing = None;
        written?;
        stored.text = Some(text);
    }
    Ok(Next::After(REFRESH))
}

pub fn load(
    cx: &mut Step,
    text: Option<String>,
    health: &mut Health,
    purchases: &mut Purchases,
    rejections: &mut Rejections,
    demand: &mut Demand,
) -> Stored {
    let saved: Saved = serde_json::from_str(text.as_deref().unwrap_or("{}")).unwrap_or_else(|error| {
        tracing::warn!(%error, "what the last leader had learnt is damaged, and is learnt again");
        Saved::default()
    });
    saved.objects(cx.now).into_iter().for_each(|object| cx.remember(object));
    rejections.cases = saved.rejections.into_iter().map(|case| (case.rejection.workload.clone(), case)).collect();
    (purchases.cases, health.0) = (saved.brakes, saved.doubtful_pools);
    (demand.lifetimes, demand.stored) = (saved.lifetimes.clone(), saved.lifetimes);
    Stored { text, writing: None }
}

/// Adds to a cluster what a leader had learnt of it.
pub fn recall(text: &str, cluster: &mut Cluster, now: Timestamp) -> serde_json::Result<()> {
    let saved: Saved = serde_json::from_str(text)?;
    saved.objects(now).into_iter().for_each(|object| drop(cluster.insert(object)));
    for (pool, lifetimes) in &saved.lifetimes {
        lifetimes
            .turnover(pool, cluster, now)
            .into_iter()
            .for_each(|it| drop(cluster.insert(Object::Turnover(it.into()))));
    }
    Ok(())
}

impl Saved {
    fn objects(&self, now: Timestamp) -> Vec<Object> {
        let mut all: Vec<_> = self.unavailable_offerings.iter().cloned().map(Object::UnavailableOffering).collect();
        all.extend(self.backoffs.iter().cloned().map(Object::Backoff));
        all.extend(self.observed_room.iter().cloned().map(Object::ObservedRoom));
        all.extend(self.observed_taints.iter().cloned().map(Object::ObservedTaints));
        all.extend(self.rejections.iter().map(|case| Object::SchedulerRejection(case.rejection.clone().into())));
        all.extend(
            self.brakes.iter().filter_map(|(workload, case)| Some(Object::Brake(case.on(workload, now)?.into()))),
        );
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_stays_readable() {
        let until = "2026-01-01T01:00:00Z";
        let stored = serde_json::json!({
            "unavailableOfferings": [{"key": "k", "nodeClass": {"group": "g", "kind": "K", "name": ""}, "until": until,
                "scope": [{"key": "zone", "operator": "In", "values": ["a"]}], "message": "sold out"}],
            "backoffs": [{"pool": "p", "until": until, "message": "no role"}],
            "rejections": [{"rejection": {"workload": "n/ReplicaSet/web", "pools": ["p"], "retry": until}}],
            "brakes": {"n/ReplicaSet/db": {"pools": {"p": ["t", 1]}, "strikes": 2, "lastStrike": until}},
            "fromALaterRelease": 1,
        });
        let mut cluster = Cluster::default();
        recall(&stored.to_string(), &mut cluster, "2026-01-01T00:00:00Z".parse().unwrap()).unwrap();
        assert_eq!(cluster.unavailable_offerings["k"].scope[0].to_string(), "zone In [a]");
        assert_eq!(cluster.backoffs["p"].until.to_string(), until);
        assert_eq!(cluster.rejections["n/ReplicaSet/web"].pools, cluster.brakes["n/ReplicaSet/db"].pools);
    }
}
