//! Learns how each pool's demand moves: how long its pods last, and how far it swings while a node boots.

mod lifetimes;
mod swing;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tenon_model::{CPU, Headroom, Key, Kind, MEMORY, NodePool, Object, PODS, Pod, PodShape, Turnover, duration};

pub use self::lifetimes::Lifetimes;
use self::swing::Swing;
use crate::effect::Task;
use crate::state::{Change, State};
use crate::steering::bulk;
use crate::step::{Next, Step};

/// How often demand is measured, and how often plans are told.
const TICK: Duration = Duration::from_secs(10);
const REVIEW: Duration = Duration::from_secs(20);
const SUCCESSION: Duration = Duration::from_secs(5);
const STORED_EVERY: Duration = Duration::from_secs(600);

/// Each map is by pool.
#[derive(Default)]
pub struct Demand {
    pub lifetimes: BTreeMap<Key, Lifetimes>,
    /// Those of the pools that turn over, as they were last handed on to be stored.
    pub stored: BTreeMap<Key, Lifetimes>,
    last_stored: Timestamp,
    swings: BTreeMap<Key, Swing>,
    /// The shapes of the pods that there are, each with how many.
    shapes: FxHashMap<Arc<PodShape>, Counted>,
    last_review: Option<Timestamp>,
}

struct Counted {
    pods: u32,
    family: String,
    bulk: i128,
    evicted: Timestamp,
    /// Where one of them last ran, or else would.
    pool: Option<Key>,
}

fn counts(pod: &Pod) -> bool {
    pod.is_active() && !pod.shape.belongs_to_node() && !pod.shape.gated && pod.shape.released.is_none()
}

impl Demand {
    pub fn start(&mut self, state: &State) {
        self.shapes.clear();
        state.cluster.pods.values().filter(|pod| counts(pod)).for_each(|pod| self.count(state, pod).pods += 1);
    }

    fn count(&mut self, state: &State, pod: &Pod) -> &mut Counted {
        let counted = self.shapes.entry(pod.shape.clone()).or_insert_with(|| {
            let suitable =
                state.cluster.pools.values().filter(|pool| pool.replicas.is_none() && pool.may_suit(&pod.shape));
            let pool = suitable.rev().max_by_key(|pool| pool.weight).map(|pool| pool.name.clone());
            Counted { pods: 0, family: pod.shape.family(), bulk: bulk(&pod.shape), evicted: Timestamp::MIN, pool }
        });
        if let Some(node) = &pod.node_name {
            counted.pool = state.claim_on(node).and_then(|claim| claim.pool().map(Key::from));
        }
        counted
    }

    pub fn observe(&mut self, state: &State, change: &Change) {
        let [old, new] = [&change.old, &change.new].map(|it| match it {
            Some(Object::Pod(pod)) if counts(pod) => Some(pod),
            _ => None,
        });
        if old.zip(new).is_some_and(|(old, new)| Arc::ptr_eq(&old.shape, &new.shape) && old.node_name == new.node_name)
        {
            return;
        }
        if let Some(pod) = new {
            let counted = self.count(state, pod);
            counted.pods += 1;
            // A pod that comes right after an eviction is its successor.
            let is_new = old.is_none() && duration::between(counted.evicted, state.now) > SUCCESSION;
            if let Some(pool) = counted.pool.clone().filter(|_| is_new) {
                self.lifetimes.entry(pool.clone()).or_default().arrive(state.now);
                self.swings.entry(pool).or_default().arrive(&pod.shape);
            }
        }
        let Some((pod, counted)) = old.and_then(|pod| Some((pod, self.shapes.get_mut(&pod.shape)?))) else { return };
        counted.pods = counted.pods.saturating_sub(1);
        let Some(node) = pod.node_name.as_ref().filter(|_| new.is_none()) else { return };
        if state.is_leaving(node) {
            counted.evicted = state.now;
        } else if let Some(pool) = counted.pool.clone() {
            self.lifetimes.entry(pool).or_default().end(&counted.family, state.now);
        }
    }

    pub fn step(&mut self, cx: &mut Step) -> Next {
        let cluster = &cx.state.cluster;
        let elapsed = cx.since(*self.last_review.get_or_insert(cx.now));
        self.shapes.retain(|_, counted| counted.pods > 0 || cx.since(counted.evicted) <= SUCCESSION);
        let mut by_pool = BTreeMap::<_, Vec<_>>::new();
        self.shapes.iter().for_each(|(shape, it)| by_pool.entry(it.pool.as_ref()).or_default().push((&**shape, it)));
        for pool in cluster.pools.values().filter(|pool| pool.replicas.is_none()) {
            let present = by_pool.remove(&Some(&pool.name)).unwrap_or_default();
            let swing = self.swings.entry(pool.name.clone()).or_default();
            swing.note(present.iter().map(|(_, it)| it.bulk * i128::from(it.pods)).sum(), cx.now);
            if elapsed >= REVIEW {
                let lifetimes = self.lifetimes.entry(pool.name.clone()).or_default();
                lifetimes.pass(elapsed, present.iter().map(|(_, it)| (&*it.family, it.pods)), cx.now);
                publish(cx, pool, lifetimes, swing, &present);
            }
        }
        if elapsed >= REVIEW {
            self.last_review = Some(cx.now);
        }
        if cx.since(self.last_stored) >= STORED_EVERY {
            let turning = self.lifetimes.iter().filter(|(pool, _)| cluster.turnover.contains_key(*pool));
            (self.stored, self.last_stored) = (turning.map(|(pool, it)| (pool.clone(), it.clone())).collect(), cx.now);
            cx.wake(Task::SaveMemory);
        }
        self.swings.retain(|pool, _| cluster.pools.contains_key(pool));
        for (pool, _) in self.lifetimes.extract_if(.., |pool, _| !cluster.pools.contains_key(pool)) {
            cx.forget(Kind::Turnover, &pool);
            cx.forget(Kind::Headroom, &Headroom::key_of_spare(&pool));
        }
        Next::After(TICK)
    }
}

/// Tells plans what has been learnt of a pool.
fn publish(cx: &mut Step, pool: &NodePool, lifetimes: &Lifetimes, swing: &Swing, present: &[(&PodShape, &Counted)]) {
    let (estimate, buffer) = (lifetimes.estimate(cx.now), Headroom::key_of_spare(&pool.name));
    match estimate.as_ref().and_then(|_| swing.spare(cx.state, pool)) {
        Some((shape, pods)) => cx.remember(Object::Headroom(
            Headroom { buffer, generation: 0, shape: shape.into(), hosts: vec!["".into(); pods] }.into(),
        )),
        None => cx.forget(Kind::Headroom, &buffer),
    }
    let Some((lifetime, by_family)) = estimate else { return cx.forget(Kind::Turnover, &pool.name) };
    let total = |name| {
        present
            .iter()
            .fold(0i64, |sum, (shape, it)| sum.saturating_add(shape.requests.get(name).saturating_mul(it.pods.into())))
    };
    let requests = [CPU, MEMORY, PODS].into_iter().map(|name| (name, total(name))).collect();
    cx.remember(Object::Turnover(Turnover { pool: pool.name.clone(), lifetime, by_family, requests }.into()));
}
