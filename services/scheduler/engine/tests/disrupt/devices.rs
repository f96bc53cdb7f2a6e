//! Nodes whose pods have resource claims.

use tenon_model::conditions::DRIFTED;

use super::*;

/// Eight pods with a GPU each, on the node `big`.
fn training(shared: bool) -> Scenario {
    let mut scenario = selling(vec![gpu_type("G1", 1, 1.0), gpu_type("G4", 4, 3.8), gpu_type("G8", 8, 7.0)]);
    scenario.add_node("big", "G8", "a", Some("default"));
    let shape = Arc::new(scenario.with_claim(app("train", 1), claiming([gpus(1, None)]), shared));
    for index in 0..8 {
        assert!(scenario.bind_pod(bound_pod(&format!("train-{index}"), "big", shape.clone()), &"big".into()));
    }
    scenario
}

#[test]
fn a_full_gpu_node_stays_and_a_half_empty_one_is_replaced() {
    let mut scenario = training(false);
    assert_eq!(solve(&scenario).moves, []);
    scenario.cluster.pods.retain(|key, _| **key < *"default/train-4");
    assert_eq!(bought(&solve(&scenario)), ["G4"]);
    settle(&mut scenario);
    assert_eq!(scenario.bill(), 3.8);
}

#[test]
fn pods_that_were_allocated_the_same_device_still_need_one_each() {
    let mut scenario = training(false);
    let first = scenario.cluster.resource_claims["default/train-0-claim-0"].allocation.clone();
    for claim in scenario.cluster.resource_claims.values_mut() {
        Arc::make_mut(claim).allocation.clone_from(&first);
    }
    assert_eq!(solve(&scenario).moves, []);
    set_condition(&mut scenario, "big", DRIFTED);
    assert_eq!(bought(&solve(&scenario)), ["G8"]);
}

#[test]
fn pods_move_to_devices_that_are_free() {
    let mut scenario = training(false);
    scenario.cluster.pods.retain(|key, _| **key < *"default/train-6");
    scenario.add_node("other", "G8", "a", None);
    let plan = solve(&scenario);
    assert_eq!((removed(&plan), bought(&plan)), (vec!["big"], vec![]));

    let shape = scenario.with_claim(app("hog", 1), claiming([gpus(3, None)]), false);
    assert!(scenario.bind_pod(bound_pod("hog", "other", shape), &"other".into()));
    assert_eq!(bought(&solve(&scenario)), ["G1"]);
}

#[test]
fn pods_that_share_a_claim_move_only_together_and_when_they_must() {
    let mut scenario = training(true);
    assert_kept(&solve(&scenario), "big", None, "can only stop and move together");
    set_condition(&mut scenario, "big", DRIFTED);
    assert_eq!(bought(&solve(&scenario)), ["G1"]);
}

#[test]
fn what_cannot_be_modelled_keeps_its_node() {
    let changes: [(fn(&mut Cluster), _); 4] = [
        (|cluster| cluster.claim_templates.clear(), "does not exist"),
        (|cluster| cluster.device_classes.clear(), "DeviceClass gpu.example.com"),
        (
            |it| edit(&mut it.resource_claims, "default/train-0-claim-0", |it| it.reserved_for.push(PodRef::default())),
            "also reserved",
        ),
        (
            |it| {
                edit(&mut it.resource_claims, "default/train-0-claim-0", |it| {
                    it.allocation.as_mut().unwrap().node_terms.clear()
                })
            },
            "several nodes can reach",
        ),
    ];
    for (change, words) in changes {
        let mut scenario = training(false);
        set_condition(&mut scenario, "big", DRIFTED);
        assert_eq!(bought(&solve(&scenario)), ["G8"]);
        change(&mut scenario.cluster);
        assert_kept(&solve(&scenario), "big", Some(Reason::Drifted), words);
    }
}
