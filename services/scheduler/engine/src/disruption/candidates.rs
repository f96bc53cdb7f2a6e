//! For which reasons each node may go now, and which nodes may take its pods.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use tenon_model::conditions::{DRIFTED, INITIALIZED};
use tenon_model::{Buffer, Kind, Node, NodeClaim, NodePool, Pod, Reason, Unreadable, duration, keys};

use super::expiry::{self, Retirement};
use super::protection::{self, Tenants};
use super::{Clock, calm, worth};
use crate::state::State;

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
    /// Dollars an hour; zero if unknown.
    pub price: f64,
    /// Those for which it may go now.
    pub reasons: SmallVec<[Reason; 2]>,
    /// The most pressing reason for which it should go, and why it stays.
    pub verdict: (Option<Reason>, String),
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
    tenants: &'f Tenants<'a>,
    retirement: Option<Retirement>,
    shrinking: bool,
    awaited: bool,
    /// An unreadable object that could bear on any saving.
    doubt: Option<&'a Unreadable>,
    unresolved: Option<&'a Buffer>,
}

/// `state` has the pods seated that are pending or on the move.
pub(super) fn roster<'a>(state: &State<'a>, clock: &mut Clock) -> Roster<'a> {
    let (snapshot, cluster) = (state.snapshot, state.snapshot.input.cluster);
    let tenants = protection::tenants(snapshot, clock);
    let moves = cluster.claims.values().filter(|claim| claim.deleted.is_none()).flat_map(|claim| claim.planned_moves());
    let receiving: FxHashSet<_> = moves.map(|(_, destination)| destination).collect();
    let priced = [Kind::Buffer, Kind::NodeOverlay].map(|kind| kind.to_string());
    let doubt = cluster.unreadable.values().find(|object| priced.contains(&object.kind)).map(|it| &**it);
    let unresolved = cluster.unresolved_buffer();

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
    let mut prices = worth::Prices::default();
    for (index, pool) in cluster.pools.values().enumerate() {
        let Some(members) = by_pool.get(&Some(&*pool.name)) else { continue };
        let claims: Vec<_> = members.iter().map(|(_, claim, _)| *claim).collect();
        let occupied: Vec<_> = members.iter().map(|(host, claim, _)| (*claim, &tenants[*host])).collect();
        let shrinking = pool.consolidate_after.is_some() && calm::is_shrinking(&occupied, clock);
        for (&(host, claim, node), retirement) in members.iter().zip(expiry::schedule(pool, &claims, clock.now)) {
            let (seats, tenants) = (&state.nodes[host].seats, &tenants[host]);
            let awaited = tenants.awaited || receiving.contains(&*claim.name) || seats.iter().any(|seat| !seat.bound);
            let mut candidate = Candidate {
                claim,
                node,
                pool: index,
                pods: seats.iter().filter(|seat| seat.bound).map(|seat| seat.pod).collect(),
                price: prices.of(snapshot.input, claim),
                reasons: SmallVec::new(),
                verdict: (None, String::new()),
            };
            Facts { state, host, pool, tenants, retirement, shrinking, awaited, doubt, unresolved }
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

impl<'a> Candidate<'a> {
    pub fn may_go_for(&self, reason: Reason) -> bool {
        self.reasons.contains(&reason)
    }

    /// Records why it did not go for a reason, unless it is held back from a more pressing one.
    pub fn hold(&mut self, reason: Reason, why: String) {
        let urgency = |reason| match reason {
            Reason::Expired => 3,
            Reason::Drifted => 2,
            Reason::DaemonSetPending => 1,
            Reason::Empty | Reason::Underutilized => 0,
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
                candidate.verdict.1 = format!(
                    "it costs ${:.3}/h, and no way was found to run its pods ({}) for enough less to evict them; \
                     that changes when pods leave it, room frees up elsewhere or a cheaper type is on offer",
                    candidate.price,
                    candidate.pods.len()
                );
                candidate.verdict.1.extend(calm::rebounds(self.pool, clock.now));
            }
        }
        let duties = [
            (Reason::DaemonSetPending, self.tenants.shut_out.is_some_and(|pod| self.crowds_out(candidate, pod))),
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

    fn rules_out_saving(&self, claim: &NodeClaim, reason: Reason) -> Option<String> {
        let unsized_buffer =
            |it: &Buffer| format!("CapacityBuffer {} has not been sized yet, and may need its room", it.key);
        self.pool.keeps(claim, reason).or_else(|| self.unresolved.map(unsized_buffer))
    }

    fn bars(&self, candidate: &Candidate<'a>, reason: Reason, clock: &mut Clock) -> Option<String> {
        let (claim, tenants) = (candidate.claim, self.tenants);
        if let Some(object) =
            candidate.unreadable(self.state).or(self.doubt.filter(|_| reason == Reason::Underutilized))
        {
            return Some(protection::unreadable(object));
        }
        if candidate.node.do_not_disrupt {
            return Some(format!("its Node has the annotation {}", keys::DO_NOT_DISRUPT));
        }
        let protected = tenants.protected.as_ref().filter(|_| !claim.is_forced(reason));
        let reluctant = tenants.reluctant.as_ref().filter(|_| !reason.is_obligatory());
        if let Some(why) = protected.or(tenants.unplannable.as_ref()).or(reluctant) {
            return Some(why.clone());
        }
        if let Some(pod) = tenants.released {
            return Some(format!("pod {} runs until its successor is Ready", pod.key));
        }
        if self.awaited {
            return Some("pods are on their way to it".to_owned());
        }
        let (time, rollbacks) = claim.retry_after()?;
        // What went wrong with its pods no longer matters once they have gone.
        let has_emptied = reason == Reason::Empty && claim.settled_at(NodeClaim::retry_wait(rollbacks)) > Some(time);
        (!has_emptied && clock.is_before(time))
            .then(|| format!("its last disruption was rolled back, and none is tried before {time}"))
    }

    fn delays(&self, candidate: &Candidate, clock: &mut Clock) -> Option<String> {
        let claim = candidate.claim;
        if candidate.pods.is_empty() {
            return calm::delays_emptiness(claim, self.pool, clock);
        }
        calm::delays_consolidation(claim, self.pool, self.tenants, self.shrinking, clock).or_else(|| {
            let pods = candidate.pods.iter().map(|pod| &*self.state.snapshot.pods[*pod].pod.key);
            if calm::undid_move(claim, pods) {
                let why = "it was bought for pods that a consolidation had evicted, and stays until one of them leaves";
                return Some(why.to_owned());
            }
            let why = "its offering is free or has no known price, so removing it is not known to save anything";
            (candidate.price <= 0.0).then(|| why.to_owned())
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

    fn would_repeat(&self, claim: &NodeClaim, reason: Reason, clock: &mut Clock) -> Option<String> {
        let pod = self.tenants.shut_out.filter(|_| reason == Reason::DaemonSetPending)?;
        let initialized = claim.status.conditions.true_since(INITIALIZED)?;
        let patience = duration::format(DAEMON_PATIENCE);
        (pod.created < initialized && clock.is_before(duration::after(initialized, DAEMON_PATIENCE)))
            .then(|| format!("it never had room for pod {}, and is replaced only once it is {patience} old", pod.key))
    }
}
