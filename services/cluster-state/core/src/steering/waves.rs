//! When held nodes are let go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::{Key, Kind, Node, NodeClaim, Object, Pod, PodShape, duration};

use super::hints::{Open, hints};
use super::hold::{groups_on_their_way, keeps_daemon_out, waits_for_groups};
use super::readiness::obstacle;
use crate::actions::NodeEdit;
use crate::effect::{Guard, Patch, Task};
use crate::state::State;
use crate::step::{Next, Result, Signal, Step, caught};

/// A wave goes once no node has joined it for this long, or when its hints need all the time that is left.
const GATHER: Duration = Duration::from_millis(1500);
const TIME_PER_HINT: Duration = Duration::from_millis(3);
/// When hints stop, counted from the opening of a wave's first node. The least leaves time to lift the holds within five
/// seconds. A large batch gets more, since the first nodes to open would draw the pods of all the others.
const HINT_DEADLINE: (Duration, Duration) = (Duration::from_millis(4200), Duration::from_secs(20));
const TIME_PER_POD: Duration = Duration::from_millis(15);
/// How long a round of hints must stand, and how many rounds there may be.
const SETTLE: Duration = Duration::from_millis(200);
const MOST_ROUNDS: usize = 8;
const HINTS_AT_ONCE: usize = 128;
const POLL: Duration = Duration::from_millis(100);
const IDLE_POLL: Duration = Duration::from_secs(2);
/// How long a node that is not open stays cordoned for a DaemonSet, before it is let go unsteered.
const LONGEST_CORDON: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Steering {
    /// By node: since when only the hold has kept pods off it.
    open: BTreeMap<Key, Timestamp>,
    wave: Option<Wave>,
    /// The nodes whose hold is to go.
    lifting: BTreeSet<Key>,
    /// By node: since when.
    cordoned: BTreeMap<Key, Timestamp>,
}

#[derive(Default)]
struct Wave {
    nodes: BTreeSet<Key>,
    hints: Vec<(Arc<Pod>, Key)>,
    deadline: Timestamp,
    /// How far the present round has got, and whether it has had to write.
    next: usize,
    has_written: bool,
    rounds: usize,
    is_hinted: bool,
}

impl Steering {
    pub fn step(&mut self, cx: &mut Step) -> Next {
        let (state, now) = (cx.state, cx.now);
        cx.rest = POLL;
        if let Some(wave) = self.wave.take_if(|wave| wave.is_hinted || wave.deadline <= now) {
            if !wave.hints.is_empty() {
                cx.signal(Signal::LetPodsLand);
            }
            self.lift(cx, wave.nodes);
        }
        let is_going =
            |name: &Key| self.lifting.contains(name) || self.wave.as_ref().is_some_and(|it| it.nodes.contains(name));
        let held: Vec<_> =
            state.cluster.nodes.values().filter(|node| node.is_steered() && !is_going(&node.name)).collect();
        let open = survey(cx, &held);
        self.open =
            open.iter().map(|it| (it.node.name.clone(), *self.open.get(&it.node.name).unwrap_or(&now))).collect();
        let (Some(&first), Some(&last), None) = (self.open.values().min(), self.open.values().max(), &self.wave) else {
            let deadline =
                self.wave.as_ref().map_or(Next::WhenWoken, |wave| Next::After(duration::between(now, wave.deadline)));
            return deadline.or_sooner(if held.is_empty() { Next::WhenWoken } else { Next::After(IDLE_POLL) });
        };
        // Only a node that was bought at about the same time can open in time to join.
        let bought =
            open.iter().filter_map(|it| state.claim_with(&it.node.provider_id)).map(|claim| claim.created).max();
        let is_coming = |claim: &NodeClaim| {
            let is_later = bought.is_some_and(|time| duration::between(time, claim.created) > GATHER);
            !claim.is_initialized()
                && !claim.is_leaving()
                && (!is_later || claim.is_launched() && state.node_of(claim).is_some())
        };
        let coming: Vec<_> = state.cluster.claims.values().filter(|claim| is_coming(claim)).collect();
        let pods = open.iter().map(|open| open.pods.len()).sum::<usize>();
        let all = pods.max(coming.iter().map(|claim| claim.planned_pods().count()).sum());
        let patience = (TIME_PER_POD * all as u32).clamp(HINT_DEADLINE.0, HINT_DEADLINE.1);
        let hinting = POLL * 3 + TIME_PER_HINT * pods as u32;
        if coming.is_empty() || cx.since(last) >= GATHER || cx.since(first) + hinting >= patience {
            let (nodes, hints) = (std::mem::take(&mut self.open).into_keys().collect(), hints(state, &open));
            self.wave = Some(Wave { nodes, hints, deadline: duration::after(first, patience), ..Wave::default() });
            cx.wake(Task::Hints);
        }
        Next::After(POLL)
    }

    fn lift(&mut self, cx: &mut Step, nodes: BTreeSet<Key>) {
        nodes.iter().for_each(|node| cx.wake(Task::Hold(node.clone())));
        self.lifting.extend(nodes);
    }

    /// The change that opens a node also makes kube-scheduler try every pending pod again, and each attempt clears a hint
    /// or makes its write stale. So hints are given until they stay.
    pub fn hint(&mut self, cx: &mut Step) -> Result<Next> {
        let Some(wave) = self.wave.as_mut().filter(|wave| !wave.is_hinted) else { return Ok(Next::WhenWoken) };
        let some = &wave.hints[wave.next..wave.hints.len().min(wave.next + HINTS_AT_ONCE)];
        // A pod whose hint fails goes unsteered.
        cx.each(some, |cx, (pod, node)| {
            // The field is kube-scheduler's own, so it is set only where it is empty.
            let pod =
                cx.state.cluster.pods.get(&pod.key).filter(|pod| pod.is_waiting() && pod.nominated_node_name.is_none());
            pod.map_or(Ok(()), |pod| {
                cx.patch(Object::Pod(pod.clone()), Guard::Unchanged, Patch::Nominate(node.clone()))
            })
        })?;
        wave.has_written |= some.iter().any(|(pod, _)| cx.has_patched(Kind::Pod, &pod.key));
        wave.next += some.len();
        if wave.next < wave.hints.len() {
            return Ok(Next::NOW);
        }
        (wave.next, wave.rounds) = (0, wave.rounds + 1);
        if std::mem::take(&mut wave.has_written) && wave.rounds < MOST_ROUNDS {
            return Ok(Next::After(SETTLE));
        }
        wave.is_hinted = true;
        cx.wake(Task::Steering);
        Ok(Next::WhenWoken)
    }

    /// Lifts a node's hold when its time has come. Until then it swaps the taint for a cordon while a DaemonSet needs in,
    /// and back if the node has longer to wait.
    pub fn step_hold(&mut self, cx: &mut Step, name: &Key) -> Result<Next> {
        let Some(node) = cx.state.node(name).filter(|node| node.is_steered()) else {
            self.lifting.remove(name);
            self.cordoned.remove(name);
            return Ok(Next::WhenWoken);
        };
        let mut edit = NodeEdit::new(&node);
        if self.lifting.contains(name) {
            return caught(edit.release().write(cx))?.map(|()| Next::After(IDLE_POLL)).map_err(|error| {
                cx.warning(
                    &node,
                    "ReconcileFailed",
                    &format!("Its steering hold cannot be lifted, and keeps pods off: {error}"),
                );
                error.into()
            });
        }
        if !node.held {
            self.cordoned.remove(name);
        }
        let since = node.held.then(|| *self.cordoned.entry(name.clone()).or_insert(cx.now));
        let needs_in = keeps_daemon_out(cx.state, name, &node.labels, &node.taints);
        match since.map(|since| cx.remaining(since, LONGEST_CORDON)) {
            None if needs_in => edit.hold(true),
            None => return Ok(Next::After(IDLE_POLL)),
            Some(Some(left)) => return Ok(Next::After(left)),
            Some(None) if needs_in => edit.release(),
            Some(None) => edit.hold(false),
        };
        match caught(edit.write(cx))? {
            Err(error) if error.is_refusal() => self.lift(cx, [name.clone()].into()),
            written => written?,
        }
        Ok(Next::After(IDLE_POLL))
    }
}

/// Those of the held nodes that could take their pods now.
fn survey(cx: &Step, held: &[&Arc<Node>]) -> Vec<Open> {
    let (state, mut open) = (cx.state, vec![]);
    let groups = if held.is_empty() { vec![] } else { groups_on_their_way(state) };
    for &node in held {
        let claim = state.claim_with(&node.provider_id).filter(|_| cx.settings.steering);
        if claim.as_ref().is_none_or(|it| is_open(state, it, node) && !waits_for_groups(state, it, &groups, cx.now)) {
            let mut pods = claim.as_ref().map(|claim| state.waiting_for(claim)).unwrap_or_default();
            let planned =
                claim.iter().flat_map(|claim| claim.planned_pods()).filter_map(|key| state.cluster.pods.get(key));
            pods.extend(planned.filter(|pod| pod.node_name.is_some()).cloned());
            open.push(Open { node: node.clone(), pods });
        }
    }
    open
}

/// Whether only our hold keeps some pod off the node. A pod that tolerates the boot taints may be the one to remove them.
fn is_open(state: &State, claim: &NodeClaim, node: &Node) -> bool {
    let gates: Vec<_> = node.taints.iter().filter(|taint| claim.is_boot_taint(taint)).collect();
    let impatient = |shape: &Arc<PodShape>| {
        !state.cluster.uses_devices(shape)
            && !gates.iter().any(|taint| shape.is_barred_by(taint))
            && shape.selects(&node.name, &node.labels)
    };
    claim.is_leaving()
        || node.is_initialized()
        || obstacle(state, claim, node, &node.taints).is_none()
        || state.pending_shapes().any(impatient)
}

#[cfg(test)]
mod tests {
    use tenon_engine::testing::{pod, shape};
    use tenon_model::{Taint, keys};

    use super::*;
    use crate::testing::Bench;

    #[test]
    fn a_node_is_let_go_once_its_pods_have_hints_or_their_time_is_up() {
        let (mut bench, mut steering) = (Bench::new(), Steering::default());
        bench.edit_node("a", |node| node.taints.push(Taint::steering_hold()));
        bench.edit_claim("a", |claim| drop(claim.annotations.insert(keys::PLANNED_PODS.into(), "default/web".into())));
        bench.add_pod(pod("web", shape("web", 100, 1)));

        bench.step(|cx| steering.step(cx));
        assert_eq!(bench.calls(|cx| steering.hint(cx)), ["patch Pod default/web"]);
        assert_eq!(bench.calls(|cx| steering.step_hold(cx, &"a".into())), [""; 0], "the hint has not landed");
        bench.wait(5);
        bench.step(|cx| steering.step(cx));
        assert_eq!(bench.calls(|cx| steering.step_hold(cx, &"a".into())), ["patch Node a"]);
    }
}
