//! ProvisioningRequests. The checker knows no slots, so these read the plans themselves.

use tenon_model::*;

use super::*;

const KEY: &str = "default/job";

/// Each takes an `L` node.
fn worker() -> PodShape {
    shape("job", 6000, 100)
}

fn request(scenario: &mut Scenario, class: ProvisioningClass, sets: &[(u32, PodShape)]) {
    let pod_sets = sets.iter().map(|(count, _)| PodSet { template: "worker".into(), count: *count }).collect();
    let request = ProvisioningRequest { key: KEY.into(), class: Some(class), pod_sets, ..Default::default() };
    let rooms = request.headroom(sets.iter().map(|(_, shape)| Arc::new(shape.clone())), 1);
    scenario.cluster.headroom.extend(rooms.into_iter().map(|room| (room.buffer.clone(), room.into())));
    scenario.cluster.insert(Object::ProvisioningRequest(request.into()));
}

fn fault(plan: &Plan) -> Option<&Cause> {
    plan.findings.iter().find(|it| it.kind == Kind::ProvisioningRequest).expect("a finding").fault.as_ref()
}

#[test]
fn a_request_gets_all_its_nodes_or_none() {
    for (limit, launches, code) in [(8, 8, Code::RequiresNewCapacity), (7, 0, Code::CapacityIsNotFound)] {
        let mut scenario = with_pool(|pool| pool.limits.set(NODES, limit));
        request(&mut scenario, ProvisioningClass::AtomicScaleUp, &[(1, worker()), (7, worker())]);
        let plan = scenario.provision();
        assert_eq!((plan.launches.len(), fault(&plan).map(|it| it.code)), (launches, Some(code)));
        assert!(plan.launches.iter().all(|it| it.annotations[keys::PROVISIONING_REQUEST] == KEY && it.pods.is_empty()));
        let words = "no room for 1 of its 8 pods: pool default is at its limit of 7 nodes";
        assert_eq!(fault(&plan).unwrap().message.contains(words), limit == 7, "{plan:#?}");
    }
}

#[test]
fn check_capacity_counts_only_the_nodes_that_there_are() {
    let mut scenario = standard();
    request(&mut scenario, ProvisioningClass::CheckCapacity, &[(2, worker())]);
    for (node, code) in [("a", Some(Code::CapacityIsNotFound)), ("b", None)] {
        scenario.add_node(node, "L", "a", Some("default"));
        let plan = scenario.provision();
        assert_eq!((plan.launches.len(), fault(&plan).map(|it| it.code)), (0, code));
    }
}

#[test]
fn a_pod_set_that_needs_one_zone_tries_the_next() {
    let mut kind = instance_type("L", 8, 32, 0.4);
    let reserved = |zone: &str, remaining, price| Offering {
        reservation: Some(Reservation { id: zone.into(), remaining }),
        ..offering(zone, keys::RESERVED, price)
    };
    kind.offerings = vec![reserved("a", 3, 0.001), reserved("b", 3, 0.002), reserved("c", 4, 0.003)];
    let mut scenario = Scenario::new(vec![kind], [pool("default")]);
    let zonal = PodShape { affinity: vec![pod_term(keys::ZONE, "job")], ..worker() };
    request(&mut scenario, ProvisioningClass::AtomicScaleUp, &[(4, zonal)]);
    assert_eq!(zones(&scenario.provision()), ["c"; 4]);
}

#[test]
fn booked_room_is_for_the_requests_own_pods() {
    let mut scenario = standard();
    request(&mut scenario, ProvisioningClass::AtomicScaleUp, &[(2, worker())]);
    let consumer = PodShape { provisioning_request: Some(KEY.into()), ..worker() };
    scenario.add_pods("job", 2, consumer);
    let plan = scenario.provision();
    assert_eq!(
        (plan.launches.len(), refusal(&plan)),
        (2, (2, "its ProvisioningRequest default/job is not Provisioned yet"))
    );

    ["a", "b"].into_iter().for_each(|node| scenario.add_node(node, "L", "a", Some("default")));
    edit(&mut scenario.cluster.headroom, "default/job@0", |room| room.hosts = vec!["a".into(), "b".into()]);
    let provisioned = Condition { kind: conditions::PROVISIONED.into(), status: Status::True, ..Condition::default() };
    edit(&mut scenario.cluster.requests, KEY, |request| request.conditions.0.push(provisioned));
    let plan = scenario.provision();
    assert_eq!((plan.launches.len(), plan.placements.iter().flat_map(|it| &it.pods).count()), (0, 2));

    scenario.cluster.pods.clear();
    scenario.add_pods("other", 1, shape("other", 6000, 100));
    let plan = scenario.provision();
    assert_eq!((plan.launches.len(), plan.launches[0].pods.len(), fault(&plan)), (1, 1, None));

    scenario.cluster.pods.clear();
    edit(&mut scenario.cluster.pools, "default", |pool| pool.consolidate_after = Some(Default::default()));
    let plan = scenario.disrupt();
    assert_eq!(plan.kept.iter().map(|kept| kept.cause.code).collect::<Vec<_>>(), [Code::HoldsBooking; 2]);
}
