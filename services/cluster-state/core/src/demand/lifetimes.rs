//! How long one pool's pods last: the time that they have run, over how many have ended by themselves.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_model::{Cluster, Key, Resources, Turnover, duration, keys};

/// What has happened fades over this time, but only while there are such pods: a nightly Job is known the next night.
const FADING: Duration = Duration::from_secs(1800);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(8 * 24 * 3600);
const MOST_FAMILIES: usize = 500;
/// Pods that end within this time of the first are one scale-down. One alone, however large, is no turnover.
const BURST: Duration = Duration::from_secs(30);
/// Nor is it if fewer pods have ended besides, if none has come meanwhile, or if they last longer.
const LEAST_ENDS: f32 = 2.5;
const LONGEST: Duration = Duration::from_secs(2 * 24 * 3600);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lifetimes {
    all: Record,
    /// How many scale-downs there have been, how many pods ended in the largest, and when the last began with how many.
    bursts: f32,
    largest_burst: f32,
    burst: (Timestamp, f32),
    last_arrival: Timestamp,
    by_family: BTreeMap<String, Record>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Record {
    pod_seconds: f32,
    ends: f32,
    seen: Timestamp,
}

impl Record {
    fn pass(&mut self, time: Duration, pods: u32, now: Timestamp) {
        let pod_seconds = self.pod_seconds * kept(time) + time.as_secs_f32() * pods as f32;
        *self = Self { pod_seconds, ends: self.ends * kept(time), seen: now };
    }
}

fn kept(time: Duration) -> f32 {
    (-time.div_duration_f32(FADING)).exp()
}

impl Lifetimes {
    pub(super) fn end(&mut self, family: &str, now: Timestamp) {
        self.all.ends += 1.0;
        self.burst =
            if duration::between(self.burst.0, now) < BURST { (self.burst.0, self.burst.1 + 1.0) } else { (now, 1.0) };
        self.bursts += f32::from(self.burst.1 == 1.0);
        self.largest_burst = self.largest_burst.max(self.burst.1);
        self.by_family.get_mut(family).into_iter().for_each(|record| record.ends += 1.0);
    }

    pub(super) fn arrive(&mut self, now: Timestamp) {
        self.last_arrival = now;
    }

    /// `present` has how many pods of which families there have been for `time`.
    pub(super) fn pass<'a>(&mut self, time: Duration, present: impl Iterator<Item = (&'a str, u32)>, now: Timestamp) {
        let mut by_family = BTreeMap::<_, u32>::new();
        present.for_each(|(family, pods)| *by_family.entry(family).or_default() += pods);
        // Before the first pod ended, the pool may have been at something else.
        self.all.pass(time, if self.all.ends > 0.5 { by_family.values().sum() } else { 0 }, now);
        (self.bursts, self.largest_burst) = (self.bursts * kept(time), self.largest_burst * kept(time));
        for (family, pods) in by_family {
            if !self.by_family.contains_key(family) && self.by_family.len() < MOST_FAMILIES {
                self.by_family.insert(family.to_owned(), Record::default());
            }
            self.by_family.get_mut(family).into_iter().for_each(|record| record.pass(time, pods, now));
        }
        // One that has had a single pod is unlikely to come again.
        self.by_family
            .retain(|_, it| it.seen == now || (it.ends > 1.0 && duration::between(it.seen, now) < FORGOTTEN_AFTER));
    }

    /// For a reader that has only the cluster to go by.
    pub fn turnover(&self, pool: &Key, cluster: &Cluster, now: Timestamp) -> Option<Turnover> {
        let ((lifetime, by_family), mut requests) = (self.estimate(now)?, Resources::default());
        let is_own = |node: &Key| {
            cluster.nodes.get(node).is_some_and(|it| it.labels.get(keys::NODE_POOL).is_some_and(|own| **own == **pool))
        };
        let pods =
            cluster.pods.values().filter(|pod| pod.is_reschedulable() && pod.node_name.as_ref().is_some_and(is_own));
        pods.for_each(|pod| requests.add(&pod.shape.requests));
        Some(Turnover { pool: pool.clone(), lifetime, by_family, requests })
    }

    /// In seconds, if its pods turn over: the pool's, and those of the families whose pods last less long.
    pub(super) fn estimate(&self, now: Timestamp) -> Option<(u32, BTreeMap<String, u32>)> {
        // The longer it has gone on, the longer a lull it takes to end it.
        let lull = BURST.mul_f32(self.bursts.clamp(0.0, 1000.0) + 1.0);
        if duration::between(self.burst.0.min(self.last_arrival), now) > lull {
            return None;
        }
        let ends = Some(self.all.ends - self.largest_burst).filter(|ends| *ends >= LEAST_ENDS)?;
        let all = Some(self.all.pod_seconds / ends).filter(|it| *it < LONGEST.as_secs_f32())?;
        // The pool's figure weighs as much as a tenth of a pod of the family's own.
        let own = self.by_family.iter().map(|(family, it)| (family, (it.pod_seconds + 0.1 * all) / (it.ends + 0.1)));
        let shorter = own.filter(|(_, own)| *own < all / 4.0).map(|(family, own)| (family.clone(), own as u32));
        Some((all as u32, shorter.collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A hundred pods of `web` and ten of `job` run. Each minute, so many of each end.
    fn after(minutes: &[(u32, u32)]) -> Option<(u32, BTreeMap<String, u32>)> {
        let mut lifetimes = Lifetimes::default();
        for (minute, (web, job)) in minutes.iter().enumerate() {
            let now = Timestamp::constant(60 * minute as i64 + 60, 0);
            lifetimes.pass(Duration::from_secs(60), [("web", 100), ("job", 10)].into_iter(), now);
            lifetimes.arrive(now);
            (0..*web).for_each(|_| lifetimes.end("web", now));
            (0..*job).for_each(|_| lifetimes.end("job", now));
        }
        lifetimes.estimate(Timestamp::constant(60 * minutes.len() as i64, 0))
    }

    #[test]
    fn one_scale_down_is_no_turnover() {
        assert_eq!(after(&[(0, 0), (60, 5), (0, 0), (1, 0)]), None);
    }

    #[test]
    fn brief_pods_are_told_from_the_others() {
        let (all, by_family) = after(&[(1, 4); 60]).unwrap();
        assert!((1250..1400).contains(&all), "{all}");
        assert_eq!(by_family.keys().collect::<Vec<_>>(), ["job"]);
        assert!((140..160).contains(&by_family["job"]), "{by_family:?}");
    }

    #[test]
    fn a_pool_that_has_come_to_rest_no_longer_turns_over() {
        assert_eq!(after(&[&[(1, 4); 90][..], &[(0, 0); 15]].concat()), None);
    }
}
