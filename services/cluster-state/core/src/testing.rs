//! Steps one controller by hand.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tenon_engine::testing::{Scenario, instance_type, node_class, pool};
use tenon_model::conditions::{DISRUPTION_REASON, DRIFTED};
use tenon_model::{Condition, Key, Node, NodeClaim, NodeClass, Object, Pod, Reason, Status, Taint, duration, keys};

use crate::effect::{Call, Reply};
use crate::move_record::MoveRecord;
use crate::provider::{ClassKind, Provider, ProviderId};
use crate::settings::Settings;
use crate::state::State;
use crate::step::{Attempt, Notes, Result, Signal, Step, Stop};

/// The pool `p`, its provider, and the nodes `a` and `b` of four cores each.
pub struct Bench {
    pub state: State,
    pub settings: Settings,
}

impl Bench {
    pub fn new() -> Self {
        let class = Object::NodeClass(NodeClass { reference: node_class(), ..NodeClass::default() }.into());
        let cluster = [class, Object::NodePool(pool("p").into())].into_iter().collect();
        let mut bench =
            Self { state: State::of(cluster, Timestamp::constant(100_000, 0)), settings: Settings::default() };
        let provider = Provider { kinds: vec![ClassKind::of(&node_class())], ..Provider::default() };
        bench.state.providers.insert(ProviderId(0), provider);
        ["a", "b"].into_iter().for_each(|name| bench.add_node(name));
        bench
    }

    pub fn add_node(&mut self, name: &str) {
        let mut scenario = Scenario::new(vec![instance_type("m", 4, 16, 1.0)], [pool("p")]);
        scenario.add_node(name, "m", "a", Some("p"));
        scenario.cluster.objects().skip(1).for_each(|object| self.state.insert(object));
        self.edit_claim(name, |claim| claim.finalizers.push(keys::FINALIZER.into()));
    }

    /// Marks a node as drifted and in a move, whose ID is the node's name.
    pub fn begin_move(&mut self, name: &str, replacements: &[&str]) {
        let record = MoveRecord {
            saving: None,
            id: name.into(),
            reason: Reason::Drifted,
            started: self.state.now,
            claims: vec![name.into()],
            replacements: replacements.iter().map(|it| Key::from(*it)).collect(),
            traceparent: String::new(),
        };
        let condition = |kind: &str| Condition { kind: kind.into(), status: Status::True, ..Condition::default() };
        self.edit_node(name, |node| node.taints.push(Taint::disrupted()));
        self.edit_claim(name, |claim| {
            claim.annotations.insert(keys::DISRUPTION.into(), serde_json::json!(record).to_string());
            claim.status.conditions.0.extend([DRIFTED, DISRUPTION_REASON].map(condition));
        });
    }

    pub fn wait(&mut self, seconds: u64) {
        self.state.now = duration::after(self.state.now, Duration::from_secs(seconds));
    }

    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut Node)) {
        let mut node = self.state.node(name).unwrap();
        edit(Arc::make_mut(&mut node));
        self.state.insert(Object::Node(node));
    }

    pub fn edit_claim(&mut self, name: &str, edit: impl FnOnce(&mut NodeClaim)) {
        let mut claim = self.state.claim(name).unwrap();
        edit(Arc::make_mut(&mut claim));
        self.state.insert(Object::NodeClaim(claim));
    }

    pub fn add_pod(&mut self, pod: Pod) {
        self.state.insert(Object::Pod(pod.into()));
    }

    /// One step that makes no call.
    pub fn step<T>(&mut self, step: impl FnOnce(&mut Step) -> T) -> T {
        let mut attempt = Attempt::new(self.state.now, false, 0);
        let outcome = step_once(&mut self.state, &self.settings, &mut attempt, step);
        assert!(attempt.calls.is_empty(), "{:?}", attempt.calls);
        outcome
    }

    /// The calls of an attempt in which each succeeds, and changes nothing.
    pub fn calls<T>(&mut self, step: impl FnMut(&mut Step) -> Result<T>) -> Vec<String> {
        names(&self.answered(|_| Ok(().into()), step))
    }

    pub fn answered<T>(
        &mut self,
        reply: impl FnMut(&Call) -> Reply,
        step: impl FnMut(&mut Step) -> Result<T>,
    ) -> Vec<Call> {
        drive(&mut self.state, &self.settings, reply, step)
    }
}

pub fn names(calls: &[Call]) -> Vec<String> {
    calls.iter().map(Call::name).map(|(verb, subject)| format!("{verb} {subject}")).collect()
}

/// Steps through one attempt, and returns its calls.
pub fn drive<T>(
    state: &mut State,
    settings: &Settings,
    mut reply: impl FnMut(&Call) -> Reply,
    mut step: impl FnMut(&mut Step) -> Result<T>,
) -> Vec<Call> {
    let (mut attempt, mut all) = (Attempt::new(state.now, false, 0), vec![]);
    while let Err(Stop::Calling) = step_once(state, settings, &mut attempt, &mut step) {
        let calls: Vec<_> = attempt.calls.iter().map(|(call, _)| call.clone()).collect();
        deliver(state, attempt.answer(calls.iter().map(&mut reply).collect()));
        all.extend(calls);
        assert!(attempt.rounds < 20, "it does not end: {all:?}");
    }
    all
}

fn step_once<T>(state: &mut State, settings: &Settings, attempt: &mut Attempt, step: impl FnOnce(&mut Step) -> T) -> T {
    let mut random = StdRng::seed_from_u64(0);
    let mut cx = Step::new(state, settings, &mut random, attempt);
    let (outcome, notes) = (step(&mut cx), cx.notes);
    deliver(state, notes);
    outcome
}

fn deliver(state: &mut State, notes: Notes) {
    for signal in notes.signals {
        match signal {
            Signal::Remember(object) => state.insert(object),
            Signal::Forget(kind, key) => state.remove(kind, &key),
            _ => {}
        }
    }
}
