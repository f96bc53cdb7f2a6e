//! `provision` through its public interface. Every plan here also passes the independent checker.

mod capacity;
mod checker;
mod choice;
mod devices;
mod in_flight;
mod price;
mod random;
mod rejections;
mod requests;
mod topology;
mod turnover;
mod volumes;

use std::sync::Arc;

use tenon_engine::testing::*;
use tenon_model::{InstanceType, Launch, NodePool, Plan, Table};

/// Types `S`, `M` and `L`, priced by size.
fn types() -> Vec<InstanceType> {
    vec![instance_type("S", 2, 8, 0.1), instance_type("M", 4, 16, 0.2), instance_type("L", 8, 32, 0.4)]
}

fn standard() -> Scenario {
    with_pool(|_| {})
}

fn with_pool(change: impl FnOnce(&mut NodePool)) -> Scenario {
    let mut pool = pool("default");
    change(&mut pool);
    Scenario::new(types(), [pool])
}

#[track_caller]
fn solve(scenario: &Scenario) -> Plan {
    let plan = scenario.provision();
    assert_eq!(check(scenario.input(), &plan), [], "{plan:#?}");
    plan
}

fn edit<T: Clone>(table: &mut Table<T>, key: &str, change: impl FnOnce(&mut T)) {
    change(Arc::make_mut(table.get_mut(key).unwrap()));
}

/// One fact about each launch, sorted.
fn each<'p>(plan: &'p Plan, fact: impl Fn(&'p Launch) -> &'p str) -> Vec<&'p str> {
    let mut facts: Vec<_> = plan.launches.iter().map(fact).collect();
    facts.sort_unstable();
    facts
}

fn kinds(plan: &Plan) -> Vec<&str> {
    each(plan, |launch| &launch.expected.instance_type)
}

fn zones(plan: &Plan) -> Vec<&str> {
    each(plan, |launch| &launch.expected.zone)
}

fn pools(plan: &Plan) -> Vec<&str> {
    each(plan, |launch| &launch.pool)
}

/// The values that a launch allows for a key, if it says.
fn allowed<'l>(launch: &'l Launch, key: &str) -> Option<Vec<&'l str>> {
    let requirement = launch.requirements.iter().find(|requirement| requirement.key == key)?;
    Some(requirement.values.iter().map(String::as_str).collect())
}

/// How many pods are left out, and the one reason for it.
#[track_caller]
fn refusal(plan: &Plan) -> (usize, &str) {
    assert_eq!(plan.unschedulable.len(), 1, "{plan:#?}");
    (plan.unschedulable[0].pods.len(), &plan.unschedulable[0].reason)
}
