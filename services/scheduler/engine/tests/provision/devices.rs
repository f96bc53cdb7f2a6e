//! Pods with resource claims.

use tenon_model::*;

use super::*;

/// Types with one, four and eight GPUs, beside those without.
fn selling(prices: [f64; 3]) -> Scenario {
    let with_gpus =
        [1, 4, 8].into_iter().zip(prices).map(|(count, price)| gpu_type(&format!("G{count}"), count, price));
    Scenario::new(types().into_iter().chain(with_gpus).collect(), [pool("default")])
}

fn one_type(devices: DevicePool) -> Scenario {
    Scenario::new(vec![InstanceType { devices: vec![devices], ..gpu_type("G", 8, 1.0) }], [pool("default")])
}

fn claim(scenario: &mut Scenario, app: &str, pods: usize, spec: ClaimedDevices) {
    let shape = scenario.with_claim(shape(app, 100, 100), spec, false);
    scenario.add_pods(app, pods, shape);
}

#[test]
fn pods_with_a_gpu_each_get_the_cheapest_mix() {
    for (prices, pods, mix) in [
        ([1.0, 3.8, 7.0], 8, vec!["G8"]),
        ([1.0, 3.4, 7.0], 8, vec!["G4", "G4"]),
        ([0.8, 3.4, 7.0], 8, vec!["G1"; 8]),
        ([1.0, 3.8, 7.0], 13, vec!["G1", "G4", "G8"]),
    ] {
        let mut scenario = selling(prices);
        claim(&mut scenario, "train", pods, claiming([gpus(1, None)]));
        let plan = solve(&scenario);
        assert_eq!(kinds(&plan), mix);
        assert!(plan.launches.iter().all(|launch| launch.annotations[keys::REQUESTED_DRIVERS] == GPUS));
    }
}

#[test]
fn pods_without_claims_are_bought_no_gpu_however_cheap() {
    let mut scenario = selling([0.01, 0.02, 0.03]);
    scenario.add_pods("web", 2, shape("web", 1000, 100));
    let plan = solve(&scenario);
    assert_eq!((kinds(&plan), plan.launches[0].annotations.get(keys::REQUESTED_DRIVERS)), (vec!["S"], None));
}

#[test]
fn pods_that_share_a_claim_share_its_device_and_its_node() {
    let mut scenario = selling([1.0, 3.8, 7.0]);
    let shape = scenario.with_claim(shape("serve", 2000, 100), claiming([gpus(1, None)]), true);
    scenario.add_pods("serve", 3, shape.clone());
    let plan = solve(&scenario);
    assert_eq!(kinds(&plan), ["G1"]);

    scenario.carry_out(&plan, &mut |_| 0);
    scenario.add_pods("late", 2, shape);
    let plan = solve(&scenario);
    assert_eq!((plan.launches.len(), plan.placements[0].pods.len(), refusal(&plan).0), (0, 1, 1));
}

#[test]
fn partitions_draw_on_their_gpus_counters() {
    let mut scenario = one_type(partitioned_gpus(1));
    claim(&mut scenario, "halves", 3, claiming([gpus(1, Some("GPU.model == 'half'"))]));
    claim(&mut scenario, "whole", 1, claiming([gpus(1, Some("GPU.model == 'whole'"))]));
    assert_eq!(solve(&scenario).launches.len(), 3);
}

#[test]
fn a_node_is_not_counted_on_if_the_order_of_binding_could_leave_a_pod_out() {
    let devices = vec![gpu(0, "large", 80), gpu(1, "small", 16)];
    for (devices, nodes) in [(devices.iter().rev().cloned().collect(), 1), (devices, 2)] {
        let mut scenario = one_type(DevicePool { driver: GPUS.into(), devices, counter_sets: Vec::new() });
        claim(&mut scenario, "any", 1, claiming([gpus(1, None)]));
        claim(&mut scenario, "large", 1, claiming([gpus(1, Some("GPU.model == 'large'"))]));
        assert_eq!(solve(&scenario).launches.len(), nodes);
    }
}

#[test]
fn shares_of_a_device_are_rounded_up_as_its_policy_says() {
    let (mut device, step) = (Device { shareable: true, ..gpu(0, "whole", 40) }, Some(Amount::whole(8 * GI)));
    device.capacity[0].policy = Some(RequestPolicy { default: step, min: step, step, ..RequestPolicy::default() });
    let mut scenario = one_type(DevicePool { driver: GPUS.into(), devices: vec![device], counter_sets: Vec::new() });
    let capacity = [("memory".into(), Amount::whole(10 * GI))].into();
    claim(&mut scenario, "serve", 6, claiming([DeviceChoice { capacity, ..gpus(1, None) }]));
    assert_eq!(solve(&scenario).launches.len(), 3);
}

#[test]
fn a_class_backs_an_extended_resource_that_no_type_advertises() {
    let mut scenario = selling([1.0, 3.8, 7.0]);
    let class = DeviceClass { extended_resource: Some("example.com/gpu".into()), ..device_class(GPUS, "true") };
    scenario.cluster.insert(Object::DeviceClass(class.into()));
    let mut plain = shape("plain", 100, 100);
    plain.requests.set("example.com/gpu", 3);
    scenario.add_pods("plain", 1, plain);
    claim(&mut scenario, "train", 2, claiming([gpus(1, None)]));
    let plan = solve(&scenario);
    assert_eq!(kinds(&plan), ["G1", "G4"]);
    assert!(plan.launches.iter().all(|launch| launch.requests.get("example.com/gpu") == 0));
}

#[test]
fn a_daemon_sets_claim_comes_off_each_node() {
    let mut scenario = one_type(gpu_type("G", 4, 1.0).devices.remove(0));
    let agent = scenario.with_claim(shape("agent", 0, 0), claiming([gpus(1, None)]), false);
    scenario.add_daemon_set("agent", agent);
    claim(&mut scenario, "train", 4, claiming([gpus(1, None)]));
    let plan = solve(&scenario);
    assert_eq!(plan.launches.len(), 2);

    scenario.commit(&plan, Some(&mut |_| 0));
    claim(&mut scenario, "more", 3, claiming([gpus(1, None)]));
    assert_eq!(solve(&scenario).launches.len(), 1);
}

#[test]
fn what_a_node_publishes_corrects_its_types_template() {
    let mut scenario = selling([1.0, 3.8, 7.0]);
    scenario.add_node("old", "G4", "a", Some("default"));
    scenario.publish("old", &[partitioned_gpus(4)]);
    edit(&mut scenario.cluster.nodes, "old", |node| node.cordoned = true);
    claim(&mut scenario, "small", 16, claiming([gpus(1, Some("GPU.model == 'quarter'"))]));
    let plan = scenario.provision();
    assert_eq!((kinds(&plan), plan.unschedulable.len()), (vec!["G4"], 0));
}

#[test]
fn only_whole_pools_of_the_newest_generation_count() {
    let mut scenario = selling([1.0, 3.8, 7.0]);
    scenario.add_node("old", "G4", "a", None);
    claim(&mut scenario, "train", 1, claiming([gpus(1, None)]));
    assert!(solve(&scenario).launches.is_empty());
    let newer = ResourceSlice {
        name: "newer".into(),
        generation: 2,
        slice_count: 2,
        ..(*scenario.cluster.slices["old-0"]).clone()
    };
    scenario.cluster.insert(Object::ResourceSlice(newer.into()));
    assert_eq!(kinds(&scenario.provision()), ["G1"]);
}

#[test]
fn a_claim_that_cannot_be_met_fails_only_its_own_pod_and_says_why() {
    let list = format!("[{}]", ["1"; 50].join(","));
    let costly = format!("{list}.all(a, {list}.all(b, {list}.all(c, true)))");
    let unmodelled = ClaimedDevices { unmodelled: Some("a field".into()), ..claiming([gpus(1, None)]) };
    for (spec, code, words) in [
        (claiming([gpus(1, Some("GPU.model =="))]), Code::DeviceSelectorInvalid, "does not compile"),
        (claiming([gpus(1, Some(&costly))]), Code::DeviceSelectorInvalid, "too costly"),
        (claiming([gpus(1, Some("GPU.color == 'red'"))]), Code::DeviceSelectorInvalid, "on type G1 of pool default"),
        (claiming([gpus(9, None)]), Code::DevicesNotOffered, "G8 has 8 of the 9 devices of class gpu.example.com"),
        (claiming([gpus(5, None), gpus(5, None)]), Code::DevicesNotOffered, "cannot meet all requests"),
        (
            claiming([DeviceChoice { class: "tpu".into(), ..gpus(1, None) }]),
            Code::ResourceClaimUnusable,
            "DeviceClass tpu",
        ),
        (unmodelled, Code::ResourceClaimUnusable, "sets a field"),
    ] {
        let mut scenario = selling([1.0, 3.8, 7.0]);
        claim(&mut scenario, "bad", 1, spec);
        claim(&mut scenario, "good", 1, claiming([gpus(1, None)]));
        let plan = solve(&scenario);
        assert_eq!((kinds(&plan), refusal(&plan).0, plan.unschedulable[0].causes[0].code), (vec!["G1"], 1, code));
        assert!(refusal(&plan).1.contains(words), "{words:?} in {}", refusal(&plan).1);
    }
}

#[test]
fn the_checker_notices_a_node_with_too_few_devices() {
    let mut scenario = selling([1.0, 3.8, 7.0]);
    claim(&mut scenario, "train", 2, claiming([gpus(1, None)]));
    let mut plan = solve(&scenario);
    let second = plan.launches.remove(1);
    plan.launches[0].pods.extend(second.pods);
    assert!(check(scenario.input(), &plan).iter().any(|it| it.fault == "too few devices"));
}
