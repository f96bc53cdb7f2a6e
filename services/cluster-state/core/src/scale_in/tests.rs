use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tenon_engine::testing::{bound_pod, pool, shape, spread};
use tenon_model::{NodePool, Object, Pod, PodShape, Turnover, keys};

use super::{MOST_WRITES, ScaleIn};
use crate::effect::{Call, Error, Patch};
use crate::evacuation::Evacuation;
use crate::testing::Bench;

/// Each node is named after its zone, and has so many pods.
fn running(shape: &PodShape, nodes: &[(&str, usize)]) -> Bench {
    let mut bench = Bench::new();
    edit_pool(&mut bench, |_| {});
    for (node, pods) in nodes {
        bench.add_node(node);
        bench.edit_node(node, |it| drop(it.labels.insert(keys::ZONE.into(), node[..1].into())));
        for index in 0..*pods {
            bench.add_pod(Pod { running: true, ..bound_pod(&format!("{node}-{index}"), node, shape.clone()) });
        }
    }
    bench
}

fn edit_pool(bench: &mut Bench, edit: impl FnOnce(&mut NodePool)) {
    let mut pool = NodePool { consolidate_after: Some(Duration::ZERO), ..pool("p") };
    edit(&mut pool);
    bench.state.insert(Object::NodePool(pool.into()));
}

/// Makes the writes of one round, and returns how many there were.
fn round(bench: &mut Bench) -> usize {
    let (mut scale_in, mut evacuation) = (ScaleIn::default(), Evacuation::default());
    let calls = bench.answered(|_| Ok(().into()), |cx| scale_in.step(cx, &mut evacuation));
    for call in &calls {
        let Call::Patch { object: Object::Pod(pod), patch: Patch::ScaleInCost(cost), .. } = call else {
            panic!("{call:?}")
        };
        bench.add_pod(Pod { scale_in_cost: *cost, ..Pod::clone(pod) });
    }
    calls.len()
}

/// The node of each pod that has a cost, in the order in which a ReplicaSet would take them.
fn order(bench: &Bench) -> Vec<&str> {
    let mut pods: Vec<_> = bench.state.cluster.pods.values().filter(|pod| pod.scale_in_cost.is_some()).collect();
    pods.sort_by_key(|pod| pod.scale_in_cost);
    pods.into_iter().filter_map(|pod| pod.node_name.as_deref()).collect()
}

#[test]
fn the_emptiest_nodes_lose_their_pods_first_and_a_second_round_writes_nothing() {
    let mut bench = running(&shape("web", 500, 256), &[("a1", 7), ("a2", 2), ("a3", 1), ("a4", 4)]);
    round(&mut bench);
    assert_eq!(order(&bench)[..6], ["a3", "a2", "a2", "a4", "a4", "a4"]);
    assert_eq!(round(&mut bench), 0);
}

#[test]
fn pods_that_spread_go_from_a_fullest_zone_each_time() {
    let web = PodShape { spread: vec![spread(keys::ZONE, "web")], ..shape("web", 500, 256) };
    let mut bench = running(&web, &[("a1", 1), ("a2", 2), ("a3", 3), ("b1", 6), ("c1", 6)]);
    round(&mut bench);
    let mut left = BTreeMap::from([("a", 6), ("b", 6), ("c", 6)]);
    for node in order(&bench) {
        *left.get_mut(&node[..1]).unwrap() -= 1;
        assert!(left.values().max().unwrap() - left.values().min().unwrap() <= 1, "{:?}", order(&bench));
    }
    assert_eq!(
        order(&bench).into_iter().filter(|node| node.starts_with('a')).take(3).collect::<Vec<_>>(),
        ["a1", "a2", "a2"]
    );
}

#[test]
fn other_pods_keep_one_in_each_zone_and_on_two_nodes() {
    for last in ["b1", "a2"] {
        let mut bench = running(&shape("web", 500, 256), &[("a1", 7), (last, 1)]);
        round(&mut bench);
        assert_eq!(order(&bench), ["a1"; 4]);
    }
}

#[test]
fn one_cost_of_a_users_takes_tenons_off_the_whole_set() {
    let mut bench = running(&shape("web", 500, 256), &[("a1", 5), ("a2", 2), ("a3", 3)]);
    assert_eq!(round(&mut bench), 6);
    let mut pod = Pod::clone(&bench.state.cluster.pods["default/a1-0"]);
    (pod.scale_in_cost, Arc::make_mut(&mut pod.shape).has_deletion_cost) = (None, true);
    bench.add_pod(pod);
    round(&mut bench);
    assert_eq!(order(&bench), [""; 0]);
}

#[test]
fn nothing_is_steered_where_no_node_would_go_or_the_pool_says_no() {
    let edits: [fn(&mut NodePool); 2] =
        [|it| it.consolidate_after = None, |it| drop(it.settings.insert(keys::STEER_SCALE_IN.into(), "false".into()))];
    for edit in edits {
        let mut bench = running(&shape("web", 500, 256), &[("a1", 5), ("a2", 2), ("a3", 3)]);
        assert_eq!(round(&mut bench), 6);
        edit_pool(&mut bench, edit);
        round(&mut bench);
        assert_eq!(order(&bench), [""; 0]);
    }
}

#[test]
fn a_round_is_capped_and_a_refused_workload_is_left_alone() {
    let mut bench = running(&shape("web", 1, 1), &[("a1", 300), ("a2", 400)]);
    let (mut scale_in, mut evacuation) = (ScaleIn::default(), Evacuation::default());
    let refusal = Error::Api { operation: String::new(), code: 403, reason: String::new(), message: String::new() };
    let mut writes =
        |bench: &mut Bench| bench.answered(|_| Err(refusal.clone()), |cx| scale_in.step(cx, &mut evacuation)).len();
    assert_eq!(writes(&mut bench), MOST_WRITES);
    bench.wait(600);
    assert_eq!(writes(&mut bench), 0);
}

#[test]
fn only_a_pool_that_turns_over_has_nodes_marked_as_emptying() {
    let mut bench = running(&shape("web", 500, 2048), &[("a", 7), ("b", 1), ("a1", 5), ("a2", 5), ("a3", 6)]);
    let emptying = |bench: &mut Bench| {
        let (mut scale_in, mut evacuation) = (ScaleIn::default(), Evacuation::default());
        bench.calls(|cx| scale_in.step(cx, &mut evacuation));
        Vec::from_iter(evacuation.emptying.iter().map(ToString::to_string))
    };
    assert_eq!(emptying(&mut bench), [""; 0]);
    bench.state.insert(Object::Turnover(Turnover { pool: "p".into(), ..Turnover::default() }.into()));
    assert_eq!(emptying(&mut bench), ["a1", "b"], "the free room adds up to two nodes");
}
