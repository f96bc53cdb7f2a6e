//! How far one pool's demand rises while a node boots, and so how much room is worth keeping free.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::{CPU, MEMORY, NodePool, PODS, PodShape, Toleration, boot_time, duration, keys};

use crate::state::State;
use crate::steering::bulk;

/// From a pod's creation until a claim exists for it, and from its node's initialisation until it is bound.
const DELAY: Duration = Duration::from_secs(5);
/// So many boots are looked back on.
const BOOTS: u32 = 10;
/// A pod that waits for a node is taken to cost its own price once for each such time in its pool's eviction cost.
const WAITING_UNIT: Duration = Duration::from_secs(3 * 60);
const MOST_LEVELS: usize = 1000;
const ARRIVALS_KEPT: usize = 100;
/// Of what the pool's pods ask for.
const MOST_SPARE: f64 = 0.05;
const MOST_PODS: usize = 2000;

#[derive(Default)]
pub struct Swing {
    /// The [`bulk`] of all pods, the oldest first.
    levels: VecDeque<(Timestamp, i128)>,
    /// The CPU and memory of the latest new pods.
    arrivals: VecDeque<[i64; 2]>,
}

impl Swing {
    pub fn arrive(&mut self, shape: &PodShape) {
        self.arrivals.push_front([CPU, MEMORY].map(|name| shape.requests.get(name)));
        self.arrivals.truncate(ARRIVALS_KEPT);
    }

    pub fn note(&mut self, level: i128, now: Timestamp) {
        self.levels.push_back((now, level));
        self.levels.drain(..self.levels.len().saturating_sub(MOST_LEVELS));
    }

    /// A typical new pod, and for how many of them room pays.
    ///
    /// Room for one more costs a pod's price all the time, and spares a pod its wait whenever demand rises that far.
    pub fn spare(&self, state: &State, pool: &NodePool) -> Option<(PodShape, usize)> {
        let wait = boot_time(state.cluster.claims_of(&pool.name).map(|claim| &**claim)) + DELAY;
        let least_chance = WAITING_UNIT.div_duration_f64(pool.eviction_cost().ok()?);
        let recent = self.levels.partition_point(|(time, _)| duration::between(*time, state.now) > wait * BOOTS);
        let levels: Vec<_> = self.levels.range(recent..).collect();
        let steps = levels.iter().position(|(time, _)| duration::between(levels[0].0, *time) >= wait)?;
        let mut rises: Vec<_> = levels.windows(steps + 1).map(|it| it[steps].1 - it[0].1).collect();
        rises.sort_unstable_by(|a, b| b.cmp(a));
        // A single scale-up shows in as many rises as a boot has steps, and is no reason to expect another.
        let rise = *rises.get(((rises.len() as f64 * least_chance) as usize).max(steps))? as f64;
        // The larger a pod, the likelier it is to find no gap.
        let weight = |it: &[i64; 2]| it[0] as f64 + (it[1] >> 23) as f64;
        let all = self.arrivals.iter().map(weight).sum::<f64>().max(1.0);
        let mean = |at: usize| (self.arrivals.iter().map(|it| it[at] as f64 * weight(it)).sum::<f64>() / all) as i64;
        let shape = PodShape {
            requests: [(CPU, mean(0)), (MEMORY, mean(1)), (PODS, 1)].into_iter().collect(),
            node_selector: [(keys::NODE_POOL.to_owned(), pool.name.to_string())].into(),
            tolerations: pool
                .spec
                .taints
                .iter()
                .map(|it| Toleration { key: it.key.clone(), ..Toleration::default() })
                .collect(),
            ..PodShape::default()
        };
        // A tenth of a pod is not worth a whole one's room.
        let pods = (rise.min(MOST_SPARE * levels.last()?.1 as f64) / bulk(&shape).max(1) as f64 + 0.9) as usize;
        (pods > 0).then_some((shape, pods.min(MOST_PODS)))
    }
}
