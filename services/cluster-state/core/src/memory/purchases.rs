//! The brake on purchases that serve no pod, whatever the cause.
//!
//! A machine is unused if a plan wants another for the same workload while it has had no pod and is meant for none.
//! The first may be bad luck, or have taught Tenon something. After the second, the workload gets one machine at a
//! time from that pool, with ever longer pauses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_model::{Brake, Cause, Headroom, Key, Kind, Launch, NodeClaim, Object, Plan, Pod, cause, duration};

use super::unwritten::Unwritten;
use crate::effect::{Report, Task};
use crate::state::State;
use crate::step::{Next, Signal, Step};
use crate::text::{MAX_QUOTE, shorten};

const TICK: Duration = Duration::from_secs(2);
/// The pause after the second unused machine. Each further one makes it four times as long, up to the second figure.
const PAUSE: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(1800));
/// Where empty nodes are not removed, unused machines would pile up.
const MOST_STANDING: usize = 3;
const PODS_TOLD: usize = 20;
/// How long after a workload last needed a node its purchases are forgiven, and its case closed.
const FORGIVEN_AFTER: Duration = Duration::from_secs(30);
const CLOSED_AFTER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Purchases {
    /// By claim: the machines that have had no pod yet.
    open: BTreeMap<Key, Purchase>,
    /// By workload.
    pub cases: BTreeMap<Key, BrakeCase>,
}

struct Purchase {
    pool: Key,
    workloads: BTreeSet<Key>,
    made: Timestamp,
    last_wanted: Timestamp,
    was_launched: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BrakeCase {
    /// Each with its [`template`](tenon_model::Cluster::template_of) and generation. An edit deserves another try.
    pools: BTreeMap<Key, (String, i64)>,
    /// Machines that fail together count once.
    strikes: u32,
    last_strike: Timestamp,
    last_wanted: Timestamp,
    unused: BTreeSet<Key>,
    /// The machine that is being tried.
    probe: Option<Key>,
    /// Why the workload's pods cannot leave their node, if no other pod of it waits.
    blocker: Option<String>,
    message: String,
}

fn workloads(state: &State, launch: &Launch) -> BTreeSet<Key> {
    let pods = launch.pods.iter().filter_map(|pod| state.cluster.pods.get(&pod.key)).map(|pod| pod.workload().into());
    // A ProvisioningRequest gives machines back on purpose, and has pauses of its own.
    let slots = launch.slots.iter().filter(|slot| !Headroom::is_spare(slot) && Headroom::request_of(slot).is_none());
    pods.chain(slots.filter_map(|slot| Some(buffer_workload(Headroom::parse_slot(slot)?.0)))).collect()
}

fn buffer_workload(buffer: &str) -> Key {
    buffer.replacen('/', "/CapacityBuffer/", 1).into()
}

fn has_served(state: &State, claim: &NodeClaim) -> bool {
    let runs = |pod: &Arc<Pod>| !pod.shape.belongs_to_node() && !pod.failed;
    state.node_of(claim).is_some_and(|node| state.pods_on(&node.name).any(runs))
}

/// The workloads that need a node, each with what holds its pods on a leaving one if none of them is waiting.
fn wanting(state: &State, now: Timestamp) -> BTreeMap<Key, Option<String>> {
    let mut all = BTreeMap::new();
    for claim in state.cluster.claims.values().filter(|claim| claim.deleted.is_some() || claim.is_leaving()) {
        for pod in state.pods_on(&claim.status.node_name).filter(|pod| pod.is_reschedulable()) {
            let will_stay = claim.deleted.is_some() && claim.termination_deadline().is_none();
            let blocker = state.cluster.eviction_blocker(pod, now).filter(|_| will_stay).map(|it| it.message);
            all.entry(pod.workload().into())
                .and_modify(|known: &mut Option<_>| _ = known.take_if(|_| blocker.is_none()))
                .or_insert(blocker);
        }
    }
    all.extend(state.unbound_pods().filter(|pod| pod.is_waiting()).map(|pod| (pod.workload().into(), None)));
    all.extend(state.cluster.headroom.keys().map(|buffer| (buffer_workload(buffer), None)));
    all
}

impl BrakeCase {
    fn strike(&mut self, state: &State, pool: &Key, made: Timestamp, message: &str, now: Timestamp) {
        if self.strikes == 0 || made >= self.last_strike {
            (self.strikes, self.last_strike) = (self.strikes + 1, now);
        }
        self.pools.extend(
            state.cluster.pools.get(pool).map(|it| (pool.clone(), (state.cluster.template_of(it), it.generation))),
        );
        (self.message, self.last_wanted, self.probe) = (shorten(message, MAX_QUOTE), now, None);
    }

    pub fn on(&self, workload: &Key, now: Timestamp) -> Option<Brake> {
        let ((until, message), pools) = (self.brake(now)?, self.pools.keys().cloned().collect());
        Some(Brake { workload: workload.clone(), pools, until, message })
    }

    /// Until when nothing is bought, and why.
    fn brake(&self, now: Timestamp) -> Option<(Timestamp, String)> {
        // For a brake that holds until something changes. It is renewed well before then.
        let for_now = Timestamp::from_second((now.as_second() / 600 + 2) * 600).unwrap_or(Timestamp::MAX);
        let message = &self.message;
        if let Some(blocker) = &self.blocker {
            return Some((for_now, format!("{message}, and {blocker}")));
        }
        if self.unused.len() >= MOST_STANDING && self.strikes as usize >= MOST_STANDING {
            return Some((
                for_now,
                format!("{message}, and {} such nodes stand idle until they are deleted", self.unused.len()),
            ));
        }
        let pause = PAUSE.0.saturating_mul(4u32.saturating_pow(self.strikes.checked_sub(2)?)).min(PAUSE.1);
        match &self.probe {
            Some(probe) => Some((for_now, format!("{message}, and nodeclaim/{probe} is being tried"))),
            None => Some((duration::after(self.last_strike, pause), message.clone())).filter(|(until, _)| now < *until),
        }
    }
}

impl Purchases {
    /// Follows the machines, and forgets what no longer matters.
    fn follow(&mut self, state: &State, unwritten: &Unwritten) {
        let now = state.now;
        if self.open.is_empty() && self.cases.is_empty() {
            return;
        }
        let (wanting, cluster) = (wanting(state, now), &state.cluster);
        self.open.retain(|name, purchase| {
            let claim = cluster.claims.get(name);
            purchase.was_launched |= claim.is_some_and(|claim| claim.is_launched());
            if claim.is_some_and(|claim| has_served(state, claim)) {
                purchase.workloads.iter().for_each(|workload| _ = self.cases.remove(workload));
                return false;
            }
            if purchase.workloads.iter().any(|workload| wanting.contains_key(workload)) {
                purchase.last_wanted = now;
            }
            // A launch that the cloud refused cost nothing, and has brakes of its own.
            let is_void = claim.is_none() && !purchase.was_launched && !unwritten.contains(name);
            !is_void && duration::between(purchase.last_wanted, now) < FORGIVEN_AFTER
        });
        self.cases.retain(|workload, case| {
            let is_unedited = |name: &Key, was: &(String, i64)| {
                cluster.pools.get(name).is_some_and(|pool| (cluster.template_of(pool), pool.generation) == *was)
            };
            case.pools.retain(|name, was| is_unedited(name, was));
            case.unused
                .retain(|name| cluster.claims.get(name).is_some_and(|it| !it.is_leaving() && !has_served(state, it)));
            case.probe.take_if(|name| cluster.claims.get(name).is_none_or(|it| it.is_leaving() || it.is_initialized()));
            case.blocker = wanting.get(workload).cloned().flatten();
            case.last_wanted = if wanting.contains_key(workload) { now } else { case.last_wanted };
            !case.pools.is_empty() && duration::between(case.last_wanted, now) < CLOSED_AFTER
        });
    }

    /// Finds the machines that a plan, made from the state at `planned`, shows to have been bought in vain.
    pub fn judge(&mut self, cx: &mut Step, unwritten: &Unwritten, plan: &Plan, planned: Timestamp) {
        let (state, now) = (cx.state, cx.now);
        self.follow(state, unwritten);
        for placement in plan.placements.iter().filter(|it| !it.slots.is_empty()) {
            let claim = placement.claim.as_ref().filter(|name| state.claim(name).is_some_and(|it| it.is_initialized()));
            let served = claim.and_then(|name| self.open.remove(name)).into_iter().flat_map(|it| it.workloads);
            served.for_each(|workload| _ = self.cases.remove(&workload));
        }
        let again: BTreeSet<_> = plan.launches.iter().flat_map(|launch| workloads(state, launch)).collect();
        let awaited: BTreeSet<_> = plan.placements.iter().filter_map(|it| it.claim.as_ref()).collect();
        let is_unused = |name: &Key, purchase: &mut Purchase| {
            let has_come = state.claim(name).is_none_or(|claim| claim.is_leaving() || claim.is_initialized());
            let is_due = purchase.was_launched && has_come && purchase.made < planned && !awaited.contains(name);
            is_due && purchase.workloads.iter().any(|workload| again.contains(workload))
        };
        let unused: Vec<_> = self.open.extract_if(.., is_unused).collect();
        for (claim, Purchase { pool, workloads, made, .. }) in unused {
            let stands = state.claim(&claim).is_some_and(|claim| !claim.is_leaving());
            let fate = if stands { "is ready, but does not suit its pods" } else { "went before any pod ran on it" };
            let message = format!("nodeclaim/{claim}, which was bought for it, {fate}");
            // Where kube-scheduler is the cause, its rejection sets the pace.
            for workload in
                workloads.iter().filter(|it| again.contains(*it) && !state.cluster.rejections.contains_key(*it))
            {
                let case = self.cases.entry(workload.clone()).or_default();
                case.strike(state, &pool, made, &message, now);
                case.unused.insert(claim.clone());
            }
            let first = workloads.first().cloned().unwrap_or_default();
            let message = format!("nodeclaim/{claim} was bought for {first}, and {fate}");
            tracing::warn!(nodeclaim = %claim, message, "a machine served no pod");
            state.cluster.pools.get(&pool).inspect(|it| cx.warning(*it, "MachineUnused", &message));
            state.claim(&claim).inspect(|it| cx.warning(it, "MachineUnused", &message));
            cx.report(Report::MachineUnused { pool });
        }
        self.follow(state, unwritten);
        cx.wake(Task::Purchases);
    }

    /// Notes a launch as `claim`, unless a brake holds it back.
    pub fn admit(&mut self, state: &State, launch: &Launch, claim: &Key) -> Result<(), Cause> {
        let (workloads, now) = (workloads(state, launch), state.now);
        let applies = |case: &BrakeCase| case.pools.contains_key(&launch.pool);
        let mut cases = workloads.iter().filter_map(|it| self.cases.get(it)).filter(|case| applies(case));
        if let Some((until, why)) = cases.find_map(|case| case.brake(now)) {
            return Err(cause!(PurchaseBraked, "{why}", until));
        }
        for workload in &workloads {
            self.cases
                .get_mut(workload)
                .filter(|case| applies(case))
                .into_iter()
                .for_each(|it| it.probe = Some(claim.clone()));
        }
        let purchase =
            Purchase { pool: launch.pool.clone(), workloads, made: now, last_wanted: now, was_launched: false };
        self.open.extend((!purchase.workloads.is_empty()).then(|| (claim.clone(), purchase)));
        Ok(())
    }

    /// Brakes at once for pods that ask for what the API server does not allow in a NodeClaim.
    pub fn refused(&mut self, cx: &mut Step, pool: &Key, pods: &[Arc<Pod>], message: &str) {
        for workload in pods.iter().map(|pod| Key::from(pod.workload())).collect::<BTreeSet<_>>() {
            let case = self.cases.entry(workload).or_default();
            if case.probe.is_some() || case.brake(cx.now).is_none() {
                case.strikes = case.strikes.max(1);
                case.strike(cx.state, pool, Timestamp::MAX, message, cx.now);
            }
        }
        cx.wake(Task::Purchases);
    }

    /// Has plans honour the brakes, and tells of those that are new.
    pub fn step(&mut self, cx: &mut Step, unwritten: &Unwritten) -> Next {
        let cluster = &cx.state.cluster;
        // A case would take a node class that is not there yet for an edited one.
        if cx.state.providers.is_empty() {
            return Next::After(TICK);
        }
        self.follow(cx.state, unwritten);
        let brakes = self
            .cases
            .iter()
            .filter_map(|(workload, case)| Some((workload, case.on(workload, cx.now)?)))
            .collect::<BTreeMap<_, _>>();
        for lifted in cluster.brakes.keys().filter(|workload| !brakes.contains_key(workload)) {
            cx.forget(Kind::Brake, lifted);
            cx.signal(Signal::ProvisionSoon);
        }
        for brake in brakes.into_values().filter(|it| cluster.brakes.get(&it.workload).map(|it| &**it) != Some(it)) {
            let Brake { workload, pools, until, message } = &brake;
            tracing::warn!(%workload, message, "purchases are braked");
            let cause = cause!(
                PurchaseBraked,
                "Nothing more is bought for {workload} before {until:.0}, because {message}",
                workload,
                until
            );
            pools
                .iter()
                .filter_map(|it| cluster.pools.get(it))
                .for_each(|it| cx.warn_of(it, "PurchaseBrake", "", &cause));
            let pods = cluster.pods_in(workload.split('/').next().unwrap_or_default());
            let own = pods.filter(|pod| pod.is_waiting() && *pod.workload() == **workload);
            own.take(PODS_TOLD).for_each(|pod| cx.warn_of(pod, "PurchaseBrake", "", &cause));
            cx.remember(Object::Brake(brake.into()));
            cx.signal(Signal::ProvisionSoon);
        }
        if self.open.is_empty() && self.cases.is_empty() { Next::WhenWoken } else { Next::After(TICK) }
    }
}
