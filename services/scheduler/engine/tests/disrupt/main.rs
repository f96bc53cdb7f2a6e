//! `disrupt` through its public interface. Every plan here also passes the independent checker.

mod consolidation;
mod devices;
mod features;
mod holds;
mod pricing;
mod random;
mod replacement;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_engine::testing::*;
use tenon_model::*;

/// Types `S`, `M` and `L`, priced by size.
fn types() -> Vec<InstanceType> {
    vec![instance_type("S", 2, 8, 0.1), instance_type("M", 4, 16, 0.2), instance_type("L", 8, 32, 0.4)]
}

fn consolidating(name: &str) -> NodePool {
    NodePool { consolidate_after: Some(Duration::ZERO), ..pool(name) }
}

/// One pool, a minute after its nodes have started.
fn selling(types: Vec<InstanceType>) -> Scenario {
    Scenario { now: at(60), ..Scenario::new(types, [consolidating("default")]) }
}

fn standard() -> Scenario {
    selling(types())
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn budget(nodes: u32) -> Vec<Budget> {
    vec![Budget { size: BudgetSize::Nodes(nodes), reasons: Vec::new(), window: None }]
}

fn app(name: &str, cpus: i64) -> PodShape {
    shape(name, cpus * 1000, 256)
}

/// Adds a node of the pool `default` in zone `a`, with pods named `name-0`, `name-1` and so on.
fn add(scenario: &mut Scenario, name: &str, kind: &str, pods: &[PodShape]) {
    scenario.add_node(name, kind, "a", Some("default"));
    run(scenario, name, pods);
}

fn run(scenario: &mut Scenario, node: &str, pods: &[PodShape]) {
    for (index, shape) in pods.iter().enumerate() {
        scenario.add_pod(bound_pod(&format!("{node}-{index}"), node, shape.clone()));
    }
}

fn edit<T: Clone>(table: &mut Table<T>, key: &str, change: impl FnOnce(&mut T)) {
    change(Arc::make_mut(table.get_mut(key).unwrap()));
}

fn set_condition(scenario: &mut Scenario, claim: &str, kind: &str) {
    let condition = Condition { kind: kind.into(), status: Status::True, ..Condition::default() };
    edit(&mut scenario.cluster.claims, claim, |claim| claim.status.conditions.0.push(condition));
}

#[track_caller]
fn solve(scenario: &Scenario) -> Plan {
    let plan = scenario.disrupt();
    assert_eq!(check_moves(scenario.input(), &plan), [], "{plan:#?}");
    plan
}

/// Carries out plans, a minute apart, until there is nothing to do. Returns their moves.
#[track_caller]
fn settle(scenario: &mut Scenario) -> Vec<Move> {
    let mut moves = Vec::new();
    for _ in 0..40 {
        let plan = solve(scenario);
        if plan.moves.is_empty() {
            return moves;
        }
        scenario.carry_out(&plan, &mut |_| 0);
        scenario.wait(60);
        moves.extend(plan.moves);
    }
    panic!("it never settles: {moves:#?}");
}

fn removed(plan: &Plan) -> Vec<&str> {
    let mut names: Vec<_> = plan.moves.iter().flat_map(|it| &it.removals).map(|it| &*it.node).collect();
    names.sort_unstable();
    names
}

fn bought(plan: &Plan) -> Vec<&str> {
    plan.moves.iter().flat_map(|it| &it.launches).map(|it| it.expected.instance_type.as_str()).collect()
}

#[track_caller]
fn assert_kept(plan: &Plan, claim: &str, wanted: Option<Reason>, words: &str) {
    let kept = plan.kept.iter().find(|kept| &*kept.claim == claim);
    assert!(kept.is_some_and(|it| it.wanted == wanted && it.cause.message.contains(words)), "{words:?} in {plan:#?}");
}
