use jiff::Timestamp;
use tenon_engine::testing::{bound_pod, node_class, pod, shape};
use tenon_model::conditions::{DRAINED, READY};
use tenon_model::*;

use super::batch::Batches;
use super::lifecycle;
use super::orphans::Orphans;
use crate::drift::Drift;
use crate::effect::{Call, CloudCall, Error, Patch, Reply};
use crate::evacuation::Evacuation;
use crate::provider::{Failure, FailureClass, Instance, Launched, ProviderId};
use crate::testing::{Bench, names};

fn step(bench: &mut Bench, reply: impl FnMut(&Call) -> Reply) -> Vec<Call> {
    bench.answered(reply, |cx| {
        lifecycle::step(cx, &"a".into(), &mut Batches::default(), &Drift::default(), &Evacuation::default())
    })
}

fn done(call: &Call) -> Reply {
    Ok(if let Call::Cloud(..) = call { false.into() } else { ().into() })
}

fn condition(kind: &str, status: Status) -> Condition {
    Condition { kind: kind.into(), status, ..Condition::default() }
}

fn unlaunched() -> Bench {
    let mut bench = Bench::new();
    bench.edit_claim("a", |claim| claim.status = ClaimStatus::default());
    bench
}

fn machine(id: &str) -> Instance {
    let room: Resources = [(CPU, 4000)].into_iter().collect();
    let (capacity, allocatable, created) = (room.clone(), room, Some(Timestamp::UNIX_EPOCH));
    Instance { provider_id: id.into(), capacity, allocatable, created, price: 1.0, ..Instance::default() }
}

fn selling(id: &'static str) -> impl FnMut(&Call) -> Reply {
    move |call| match call {
        Call::Cloud(..) => Ok(Launched { instances: vec![machine(id)], failures: vec![] }.into()),
        _ => Ok(().into()),
    }
}

#[test]
fn a_launch_buys_once_and_writes_the_provider_id_last() {
    let calls = step(&mut unlaunched(), selling("new"));
    assert_eq!(names(&calls), ["create an instance a", "patch NodeClaim a", "patch NodeClaim a"]);
    assert!(matches!(&calls[2], Call::Patch { patch: Patch::ClaimStatus(it), .. } if it.provider_id == "new"));
}

#[test]
fn another_claims_machine_is_never_recorded() {
    let calls = step(&mut unlaunched(), selling("test://b"));
    assert!(matches!(&calls[1..], [Call::Patch { patch: Patch::ClaimStatus(it), .. }] if it.provider_id.is_empty()));
}

#[test]
fn a_sold_out_launch_is_remembered_and_its_claim_deleted() {
    let (mut bench, failure) = (unlaunched(), Failure::new(FailureClass::Capacity, "sold out"));
    let refusal = Error::Provider { operation: "launch", failure: failure.into(), is_invalid_argument: false };
    let calls = step(&mut bench, |call| if let Call::Cloud(..) = call { Err(refusal.clone()) } else { Ok(().into()) });
    assert_eq!(names(&calls), ["create an instance a", "delete NodeClaim a"]);
    assert_eq!(bench.state.cluster.unavailable_offerings.len(), 1);
}

#[test]
fn nothing_is_bought_for_a_class_that_is_not_ready() {
    let (mut bench, conditions) = (unlaunched(), Conditions(vec![condition(READY, Status::False)]));
    bench
        .state
        .insert(Object::NodeClass(NodeClass { reference: node_class(), conditions, ..NodeClass::default() }.into()));
    assert_eq!(names(&step(&mut bench, selling("new"))), ["delete NodeClaim a"]);
}

#[test]
fn a_node_is_registered_at_once_and_initialised_when_it_is_ready() {
    for ready in [false, true] {
        let mut bench = Bench::new();
        let now = bench.state.now;
        bench.edit_claim("a", |claim| claim.status.conditions.0.clear());
        bench.edit_node("a", |node| {
            (node.labels, node.taints, node.ready, node.created) =
                (Labels::new(), vec![Taint::unregistered()], ready, now)
        });
        let calls = step(&mut bench, done);
        let Call::Patch { patch: Patch::Node(patch), .. } = &calls[0] else { panic!("{calls:?}") };
        assert_eq!((&patch.taints, patch.finalizer), (&Some(vec![]), Some(true)));
        assert_eq!(names(&calls).contains(&"patch NodeClaim a".into()), ready);
    }
}

#[test]
fn a_machine_that_never_joins_is_given_up_only_after_a_fresh_look() {
    let mut bench = Bench::new();
    let now = bench.state.now;
    bench.state.remove(Kind::Node, &"a".into());
    bench.edit_claim("a", |claim| {
        (claim.created, claim.status.node_name, claim.status.conditions) = (now, String::new(), Conditions::default())
    });
    bench.wait(899);
    assert_eq!(names(&step(&mut bench, done)), [""; 0]);
    bench.wait(1);
    assert_eq!(names(&step(&mut bench, done))[..2], ["list BootingNodes", "delete NodeClaim a"]);
}

#[test]
fn a_tainted_node_that_runs_pods_is_kept_and_no_longer_waited_for() {
    let mut bench = Bench::new();
    bench.edit_node("a", |node| {
        node.labels.remove(keys::INITIALIZED);
        node.taints.push(Taint::new("example.com/agent", Effect::NoSchedule));
    });
    bench.edit_claim("a", |claim| {
        claim.status.conditions.0.clear();
        claim.annotations.insert(keys::PLANNED_PODS.into(), "default/barred".into());
    });
    bench.add_pod(bound_pod("tolerant", "a", shape("tolerant", 100, 1)));
    bench.add_pod(pod("barred", shape("barred", 100, 1)));
    assert_eq!(names(&step(&mut bench, done))[..2], ["list BootingNodes", "patch Node a"]);
    assert!(bench.state.cluster.observed_taints.contains_key("p"));
}

#[test]
fn a_machine_is_deleted_only_once_a_fresh_list_shows_its_node_empty() {
    let mut bench = Bench::new();
    let now = bench.state.now;
    bench.edit_node("a", |node| {
        node.taints.push(Taint::disrupted());
        node.labels.insert(keys::EXCLUDE_FROM_LOAD_BALANCERS.into(), "karpenter".into());
    });
    bench.edit_claim("a", |claim| {
        claim.deleted = Some(now);
        claim.status.conditions.0.push(condition(DRAINED, Status::Unknown));
    });
    bench.add_pod(bound_pod("web", "a", shape("web", 100, 1)));
    let deletion = "delete an instance test://a".to_owned();
    let draining = names(&step(&mut bench, done));
    assert!(draining.contains(&"evict Pod default/web".into()) && !draining.contains(&deletion), "{draining:?}");
    bench.state.remove(Kind::Pod, &"default/web".into());
    assert_eq!(names(&step(&mut bench, done))[..2], ["list PodsOn(\"a\")".into(), deletion]);
}

#[test]
fn a_few_orphans_are_collected_and_many_are_not() {
    let collected = |strays: &[&str]| {
        let (mut bench, mut orphans) = (Bench::new(), Orphans::default());
        bench.calls(|cx| orphans.step(cx, ProviderId(0)));
        bench.wait(120);
        let all: Vec<_> = ["test://a", "test://b"].iter().chain(strays).map(|id| machine(id)).collect();
        let reply =
            |call: &Call| if let Call::Cloud(_, CloudCall::List) = call { Ok(all.clone().into()) } else { done(call) };
        names(&bench.answered(reply, |cx| orphans.step(cx, ProviderId(0))))[1..].to_vec()
    };
    assert_eq!(collected(&["x"]), ["list Claims", "list Nodes", "delete an instance x"]);
    assert_eq!(collected(&["x", "y", "z"]), ["list Claims", "list Nodes"]);
}

#[test]
fn a_pod_that_has_come_back_to_an_expired_node_holds_it_only_if_it_is_needed() {
    let mut bench = Bench::new();
    let tolerant = PodShape { tolerations: vec![Toleration::default()], ..shape("web", 100, 1) };
    let back = Pod { created: bench.state.now, ..bound_pod("back", "a", tolerant.clone()) };
    let drain = super::drain::Drain { is_evacuated: true, ..Default::default() };
    bench.add_pod(back.clone());
    assert!(drain.takes(&bench.state, &back));
    bench.add_pod(bound_pod("other", "b", tolerant));
    assert!(!drain.takes(&bench.state, &back));
}

#[test]
fn a_repair_sets_no_deadline_on_a_claim_that_it_has_not_deleted() {
    let mut bench = Bench::new();
    bench.settings.node_repair = true;
    let policy = RepairPolicy { condition: READY.into(), status: Status::False, toleration: Default::default() };
    bench.state.providers.get_mut(&ProviderId(0)).unwrap().repairs = vec![policy];
    let since = Timestamp::constant(1, 0);
    bench.edit_node("a", |node| node.conditions.0.push(Condition { since, ..condition(READY, Status::False) }));
    assert_eq!(names(&step(&mut bench, done)), ["read Node a", "delete NodeClaim a", "read Node a"]);

    let now = bench.state.now;
    bench.edit_claim("a", |claim| claim.deleted = Some(now));
    let deadline = Patch::annotate([(keys::TERMINATION_TIMESTAMP, Some(now.to_string()))]);
    assert!(matches!(&step(&mut bench, done)[1], Call::Patch { patch, .. } if *patch == deadline));
}
