//! For which reasons each node may go now, and which nodes may take its pods.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use tenon_model::conditions::{DRIFTED, INITIALIZED};
use tenon_model::{Buffer, Cause, Code, Kind, Node, NodeClaim, NodePool, Pod, Reason, Unreadable, cause, duration};

use super::calm::Calm;
use super::expiry::{self, Retirement};
use super::protection::{self, NodePods};
use super::{Clock, calm};
use crate::machine_prices::Prices;
use crate::state::State;
use crate::{bookings, on_demand};

/// A node that has lacked room for a DaemonSet from the start may well have a successor with the same fault.
const DAEMON_PATIENCE: Duration = Duration::from_secs(3600);

/// An initialised node of a pool.
#[derive(Debug)]
pub(super) struct Candidate<'a> {
    pub claim: &'a NodeClaim,
    pub node: &'a Node,
    /// Its place among the cluster's pools.
    pub pool: usize,
    pub pods: Vec<usize>,
    /// Dollars an hour: its price, or zero if that is unknown, and what its going alone would save of that.
    pub list_price: f64,
    pub price: f64,
    /// Those for which it may go now.
    pub reasons: SmallVec<[Reason; 2]>,
    /// The most pressing reason for which it should go, and why it stays.
    pub verdict: (Option<Reason>, Cause),
}

/// Which pods a host may be sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Welcome {
    None,
    /// Not those that move only to save money.
    Displaced,
    All,
}

/// Both by host.
pub(super) struct Roster<'a> {
    pub candidates: Vec<Option<Candidate<'a>>>,
    pub welcome: Vec<Welcome>,
}

struct Facts<'f, 'a> {
    state: &'f State<'a>,
    host: usize,
    pool: &'a NodePool,
    node_pods: &'f NodePods<'a>,
    retirement: Option<Retirement>,
    calm: Calm,
    awaited: bool,
    lacks_on_demand: bool,
    /// An unreadable object that could bear on any saving.
    doubt: Option<&'a Unreadable>,
    unresolved: Option<&'a Buffer>,
    /// A request whose booked room may be on any node, as far as is known yet.
    unplaced_booking: Option<&'a str>,
}

/// `state` has the pods placed that are pending or on the move.
pub(super) fn roster<'a>(state: &State<'a>, clock: &mut Clock) -> Roster<'a> {
    let (snapshot, cluster) = (state.snapshot, state.snapshot.input.cluster);
    let node_pods = protection::node_pods(snapshot, clock);
    let moves = cluster.claims.values().filter(|claim| claim.deleted.is_none()).flat_map(|claim| claim.planned_moves());
    let receiving: FxHashSet<_> = moves.map(|(_, destination)| destination).collect();
    let priced = [Kind::Buffer, Kind::NodeOverlay, Kind::Commitment].map(|kind| kind.to_string());
    let doubt = cluster.unreadable.values().find(|object| priced.contains(&object.kind)).map(|it| &**it);
    let unresolved = cluster.unresolved_buffer();
    let unplaced_booking = cluster.unresolved_booking(clock.now).map(|request| &*request.key);

    let mut roster = Roster { candidates: Vec::new(), welcome: Vec::new() };
    let mut by_pool = BTreeMap::<_, Vec<_>>::new();
    for (host, machine) in snapshot.hosts.iter().map(|host| host.machine).enumerate() {
        let node = machine.node.filter(|_| !machine.is_leaving() && machine.booting().is_none());
        let drifted = machine.claim.is_some_and(|claim| claim.status.conditions.is_true(DRIFTED));
        let open = node.is_some_and(|node| node.ready && !node.cordoned) && !drifted;
        roster.welcome.push(if open { Welcome::All } else { Welcome::None });
        roster.candidates.push(None);
        if let (Some(node), Some(claim)) = (node, machine.claim) {
            by_pool.entry(claim.pool()).or_default().push((host, claim, node));
        }
    }
    let mut prices = Prices::default();
    for (index, pool) in cluster.pools.values().enumerate() {
        let Some(members) = by_pool.get(&Some(&*pool.name)) else { continue };
        let claims: Vec<_> = members.iter().map(|(_, claim, _)| *claim).collect();
        let occupied: Vec<_> = members.iter().map(|(host, claim, _)| (*claim, &node_pods[*host])).collect();
        let lacks_on_demand = snapshot.floors.iter().any(|it| *it.pool == pool.name && it.shortfall(state) > 0);
        let calm = if cluster.turnover.contains_key(&pool.name) {
            Calm::TurningOver
        } else if pool.consolidate_after.is_some() && calm::is_shrinking(&occupied, clock) {
            Calm::Shrinking
        } else {
            Calm::Still
        };
        for (&(host, claim, node), retirement) in members.iter().zip(expiry::schedule(pool, &claims, clock.now)) {
            let (assignments, node_pods) = (&state.nodes[host].assignments, &node_pods[host]);
            let awaited = node_pods.awaited
                || receiving.contains(&*claim.name)
                || assignments.iter().any(|assignment| !assignment.bound);
            let list_price = prices.of(snapshot.input, claim);
            let sunk = snapshot.market.prepaid.sunk(state, host).map_or(0.0, |(price, _)| price);
            let mut candidate = Candidate {
                claim,
                node,
                pool: index,
                pods: assignments
                    .iter()
                    .filter(|assignment| assignment.bound)
                    .map(|assignment| assignment.pod)
                    .collect(),
                list_price,
                price: Some(list_price - sunk).filter(|price| *price > 1e-9).unwrap_or(0.0),
                reasons: SmallVec::new(),
                verdict: (None, Cause::default()),
            };
            Facts {
                state,
                host,
                pool,
                node_pods,
                retirement,
                calm,
                awaited,
                lacks_on_demand,
                doubt,
                unresolved,
                unplaced_booking,
            }
            .judge(&mut candidate, clock);
            if retirement.is_some_and(|it| it.twilight <= clock.now) || candidate.unreadable(state).is_some() {
                roster.welcome[host] = Welcome::None;
            } else if calm::is_unsettled(claim, pool, clock) {
                roster.welcome[host] = roster.welcome[host].min(Welcome::Displaced);
            }
            roster.candidates[host] = Some(candidate);
        }
    }
    roster
}

pub(super) fn pods_arriving() -> Cause {
    cause!(PodsArriving, "pods are on their way to it")
}

impl<'a> Candidate<'a> {
    pub fn may_go_for(&self, reason: Reason) -> bool {
        self.reasons.contains(&reason)
    }

    /// Records why it did not go for a reason, unless it is held back from a more pressing one.
    pub fn hold(&mut self, reason: Reason, why: Cause) {
        let urgency = |reason| match reason {
            Reason::Expired => 3,
            Reason::Drifted => 2,
            Reason::DaemonSetPending | Reason::OnDemandShort => 1,
            Reason::Empty | Reason::Underutilized | Reason::Unhealthy => 0,
        };
        if self.verdict.0.is_none_or(|known| urgency(known) <= urgency(reason)) {
            self.verdict = (Some(reason), why);
        }
    }

    /// When it began to need replacing, or must have been replaced.
    pub fn due(&self, reason: Reason) -> Option<Timestamp> {
        if reason == Reason::Expired { self.claim.expiry() } else { self.claim.status.conditions.true_since(DRIFTED) }
    }

    fn unreadable(&self, state: &State<'a>) -> Option<&'a Unreadable> {
        let cluster = Some(state.snapshot.input.cluster).filter(|it| !it.unreadable.is_empty())?;
        let own = [
            (Kind::NodePool, self.claim.pool()?),
            (Kind::NodeClass, &self.claim.spec.node_class.key()),
            (Kind::NodeClaim, &self.claim.name),
            (Kind::Node, &self.node.name),
            (Kind::CsiNode, &self.node.name),
        ];
        own.into_iter().find_map(|(kind, key)| cluster.unreadable_object(kind, key))
    }
}

impl<'a> Facts<'_, 'a> {
    fn judge(&self, candidate: &mut Candidate<'a>, clock: &mut Clock) {
        let saving = if candidate.pods.is_empty() { Reason::Empty } else { Reason::Underutilized };
        let hold = self.rules_out_saving(candidate.claim, saving).or_else(|| self.bars(candidate, saving, clock));
        match hold.or_else(|| self.delays(candidate, clock)) {
            Some(why) => candidate.verdict.1 = why,
            None => {
                candidate.reasons.push(saving);
                candidate.verdict.1.code = Code::NoSaving;
            }
        }
        let duties = [
            (
                Reason::OnDemandShort,
                self.lacks_on_demand && !candidate.pods.is_empty() && on_demand::is_spot(candidate.claim),
            ),
            (Reason::DaemonSetPending, self.node_pods.shut_out.is_some_and(|pod| self.crowds_out(candidate, pod))),
            (Reason::Drifted, candidate.claim.status.conditions.is_true(DRIFTED)),
            (Reason::Expired, self.retirement.is_some_and(|it| !clock.is_before(it.start))),
        ];
        for (reason, _) in duties.into_iter().filter(|(_, applies)| *applies) {
            let hold = self.pool.keeps(candidate.claim, reason).or_else(|| self.bars(candidate, reason, clock));
            match hold.or_else(|| self.would_repeat(candidate.claim, reason, clock)) {
                Some(why) => candidate.hold(reason, why),
                None => candidate.reasons.push(reason),
            }
        }
    }

    fn rules_out_saving(&self, claim: &NodeClaim, reason: Reason) -> Option<Cause> {
        let unsized_buffer = |it: &Buffer| {
            cause!(
                HoldsBuffer,
                "CapacityBuffer {buffers} has not been sized yet, and may need its room",
                buffers = it.key
            )
        };
        self.pool.keeps(claim, reason).or_else(|| self.unresolved.map(unsized_buffer))
    }

    fn bars(&self, candidate: &Candidate<'a>, reason: Reason, clock: &mut Clock) -> Option<Cause> {
        let (claim, node_pods) = (candidate.claim, self.node_pods);
        if let Some(object) =
            candidate.unreadable(self.state).or(self.doubt.filter(|_| reason == Reason::Underutilized))
        {
            return Some(protection::unreadable(object));
        }
        if let Some(why) = candidate.node.hold() {
            return Some(why);
        }
        let cluster = self.state.snapshot.input.cluster;
        let awaiting =
            claim.provisioning_request().filter(|it| cluster.requests.get(*it).is_some_and(|it| it.is_open()));
        if let Some(request) = awaiting.or(self.unplaced_booking.filter(|_| !reason.is_obligatory())) {
            return Some(bookings::holds_booking(request));
        }
        let protected = node_pods.protected.as_ref().filter(|_| !claim.is_forced(reason));
        let reluctant = node_pods.reluctant.as_ref().filter(|_| !reason.is_obligatory());
        if let Some(why) = protected.or(node_pods.unplannable.as_ref()).or(reluctant) {
            return Some(why.clone());
        }
        if let Some(pod) = node_pods.released {
            return Some(pod.awaiting_successor());
        }
        if self.awaited {
            return Some(pods_arriving());
        }
        let (time, rollbacks) = claim.retry_after()?;
        // What went wrong with its pods no longer matters once they have gone.
        let has_emptied = reason == Reason::Empty && claim.settled_at(NodeClaim::retry_wait(rollbacks)) > Some(time);
        (!has_emptied && clock.is_before(time)).then(|| {
            cause!(
                RecentlyRolledBack,
                "its last disruption was rolled back, and none is tried before {time}",
                until = time
            )
        })
    }

    fn delays(&self, candidate: &Candidate, clock: &mut Clock) -> Option<Cause> {
        let claim = candidate.claim;
        if candidate.pods.is_empty() {
            return calm::delays_emptiness(claim, self.pool, clock);
        }
        calm::delays_consolidation(claim, self.pool, self.node_pods, self.calm, clock).or_else(|| {
            let pods = candidate.pods.iter().map(|pod| &*self.state.snapshot.pods[*pod].pod.key);
            if calm::undid_move(claim, pods) {
                let why = "it was bought for pods that a consolidation had evicted, and stays until one of them leaves";
                return Some(cause!(BoughtBack, "{why}"));
            }
            if let Some((_, commitment)) =
                self.state.snapshot.market.prepaid.sunk(self.state, self.host).filter(|_| candidate.price <= 0.0)
            {
                return Some(cause!(
                    Prepaid,
                    "commitment {commitment} pays for it, so removing it would save nothing",
                    commitment
                ));
            }
            let why = "its offering is free or has no known price, so removing it is not known to save anything";
            (candidate.price <= 0.0).then(|| cause!(PriceUnknown, "{why}"))
        })
    }

    /// Whether the node's other pods leave no room for a DaemonSet's pod, which a new node would run.
    fn crowds_out(&self, candidate: &Candidate, pod: &Pod) -> bool {
        let (snapshot, shape) = (self.state.snapshot, &pod.shape);
        let need = snapshot.dimensions.requests(&shape.requests);
        // The load includes the DaemonSet pods that are yet to come.
        let mut amounts = need.iter().zip(&self.state.nodes[self.host].load.used).zip(self.state.room(self.host));
        let mut sets = snapshot.input.cluster.daemon_sets.values();
        let set = sets.position(|set| set.shape.namespace == shape.namespace && set.shape.owner == shape.owner);
        let runs_on_new = |set: usize| {
            snapshot.market.sites.iter().any(|site| site.offers.iter().any(|it| site.daemons[set].has(it.kind)))
        };
        !candidate.pods.is_empty()
            && amounts.any(|((need, used), room)| *need > 0 && used > room)
            && set.is_some_and(runs_on_new)
    }

    fn would_repeat(&self, claim: &NodeClaim, reason: Reason, clock: &mut Clock) -> Option<Cause> {
        let pod = self.node_pods.shut_out.filter(|_| reason == Reason::DaemonSetPending)?;
        let initialized = claim.status.conditions.true_since(INITIALIZED)?;
        let patience = duration::format(DAEMON_PATIENCE);
        (pod.created < initialized && clock.is_before(duration::after(initialized, DAEMON_PATIENCE))).then(|| {
            cause!(
                DaemonSetNeverFitted,
                "it never had room for pod {pod}, and is replaced only once it is {patience} old",
                pod = pod.key
            )
        })
    }
}
