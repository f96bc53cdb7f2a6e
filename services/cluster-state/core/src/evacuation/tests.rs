use tenon_engine::testing::{bound_pod, shape};
use tenon_model::{Code, Controller, Key, Object, Owner, Pod, PodShape, Released, keys};

use super::departure::Action;
use super::{Evacuation, depart, pacing, surge};
use crate::effect::{Call, Error, Patch};
use crate::memory::evictions::Evictions;
use crate::testing::Bench;

/// The node `a` is in a move, and runs these pods.
fn leaving(pods: impl IntoIterator<Item = Pod>) -> (Bench, Evacuation) {
    let (mut bench, mut memory) = (Bench::new(), Evacuation::default());
    bench.begin_move("a", &[]);
    pods.into_iter().for_each(|pod| bench.add_pod(pod));
    bench.step(|cx| memory.permit(cx, &"a".into()));
    (bench, memory)
}

/// The departures that are under way after a turn.
fn turn(bench: &mut Bench, memory: &mut Evacuation) -> Vec<(String, Action)> {
    bench.step(|cx| pacing::step(cx, memory, &Evictions::default()));
    memory.busy.values().map(|it| (it.departure.pods[0].name().to_owned(), it.departure.action)).collect()
}

fn stateful(name: &str, node: &str) -> Pod {
    let owner = Some(Owner { kind: "StatefulSet".into(), name: name[..name.len() - 2].into() });
    bound_pod(name, node, PodShape { owner, ..shape("db", 100, 1) })
}

/// A Deployment of one, on `a`.
fn deployment() -> (Bench, Evacuation, Pod) {
    let mut template = shape("web", 100, 1);
    template.labels.insert(keys::TEMPLATE_HASH.into(), "h".into());
    let pod = bound_pod("old", "a", template);
    let (mut bench, memory) = leaving([pod.clone()]);
    let own = Controller { key: "default/web".into(), replicas: 1, max_surge: 1, ..Controller::default() };
    let set = Controller { deployment: Some("web".into()), template_hash: Some("h".into()), ..own.clone() };
    [Object::Deployment(own.into()), Object::ReplicaSet(set.into())].into_iter().for_each(|it| bench.state.insert(it));
    (bench, memory, pod)
}

fn released(bench: &Bench, pod: &Pod) -> Pod {
    let (since, until) = (bench.state.now, bench.state.now + jiff::SignedDuration::from_mins(10));
    let released = Some(Released { replica_set: "web".into(), since, until, serving: Some(1) });
    Pod { shape: PodShape { released, owner: None, ..shape("web", 100, 1) }.into(), ..pod.clone() }
}

#[test]
fn a_pod_stays_while_no_node_is_open_to_it() {
    let (mut bench, mut memory) = leaving([stateful("db-0", "a")]);
    bench.edit_node("b", |node| node.cordoned = true);
    assert_eq!(turn(&mut bench, &mut memory), []);
    assert_eq!(memory.hindrance(&stateful("db-0", "a")).unwrap().cause().code, Code::NowhereToGo);
    bench.edit_node("b", |node| node.cordoned = false);
    assert_eq!(turn(&mut bench, &mut memory), [("db-0".into(), Action::Evict)]);
}

#[test]
fn a_set_loses_one_pod_at_a_time_also_when_the_reply_is_lost() {
    let (mut bench, mut memory) = leaving([stateful("db-0", "a"), stateful("db-1", "a")]);
    assert_eq!(turn(&mut bench, &mut memory), [("db-0".into(), Action::Evict)]);
    let mut is_down = false;
    let reply = |call: &Call| {
        is_down |= matches!(call, Call::Evict(_));
        if is_down { Err(Error::NoAnswer { operation: String::new(), cause: String::new() }) } else { Ok(().into()) }
    };
    bench.answered(reply, |cx| depart::step(cx, &"default/db-0".into(), &mut memory, &mut Evictions::default()));
    bench.wait(5);
    assert_eq!(turn(&mut bench, &mut memory), [("db-0".into(), Action::Evict)]);
}

#[test]
fn a_call_that_hangs_holds_up_no_other_move_for_long() {
    let (mut bench, mut memory) = leaving([stateful("db-0", "a")]);
    assert_eq!(turn(&mut bench, &mut memory).len(), 1);
    bench.add_node("c");
    bench.begin_move("c", &[]);
    bench.add_pod(stateful("mq-0", "c"));
    bench.step(|cx| memory.permit(cx, &"c".into()));
    bench.wait(3);
    assert_eq!(turn(&mut bench, &mut memory).len(), 2);
}

#[test]
fn a_deployments_pod_is_released_and_evicted_once_its_successor_is_ready() {
    let (mut bench, mut memory, pod) = deployment();
    assert_eq!(turn(&mut bench, &mut memory), [("old".into(), Action::Release)]);
    (memory.busy, memory.landing) = Default::default();
    bench.add_pod(released(&bench, &pod));
    bench.add_pod(Pod { ready: false, ..bound_pod("new", "b", pod.shape.clone()) });
    assert_eq!(turn(&mut bench, &mut memory), []);
    bench.add_pod(bound_pod("new", "b", pod.shape.clone()));
    assert_eq!(turn(&mut bench, &mut memory), [("old".into(), Action::Evict)]);
}

#[test]
fn a_released_pod_is_given_back_when_its_time_is_up() {
    let (mut bench, mut memory, pod) = deployment();
    bench.add_pod(released(&bench, &pod));
    let mut step = |bench: &mut Bench| {
        bench.answered(|_| Ok(().into()), |cx| surge::step(cx, &Key::from("default/old"), &mut memory))
    };
    assert!(step(&mut bench).is_empty());
    bench.wait(600);
    assert!(matches!(&step(&mut bench)[..], [Call::Patch { patch: Patch::GiveBack { .. }, .. }]));
}

#[test]
fn a_destination_stays_saved_for_a_pod_that_is_still_stopping() {
    let (mut bench, mut memory) = leaving([stateful("db-0", "a")]);
    bench.add_node("c");
    let plan = "default/db-0=b,default/mq-0=c";
    bench.edit_claim("a", |claim| drop(claim.annotations.insert(keys::PLANNED_MOVES.into(), plan.into())));
    assert_eq!(turn(&mut bench, &mut memory), [("db-0".into(), Action::Evict)]);
    let done = |_: &Call| Ok(().into());
    bench.answered(done, |cx| depart::step(cx, &"default/db-0".into(), &mut memory, &mut Evictions::default()));
    bench.add_pod(Pod { deleted: Some(bench.state.now), ..stateful("db-0", "a") });
    bench.add_pod(stateful("mq-0", "a"));
    bench.wait(1);
    assert_eq!(turn(&mut bench, &mut memory), []);
    assert_eq!(Vec::from_iter(&memory.saved), [&Key::from("b")]);
}
