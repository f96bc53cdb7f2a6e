//! What is bought where a policy, a reservation or an odd price has a say.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tenon_model::keys;
use tenon_tests::objects::{
    annotated, deployment, in_pool, is_in, merged, never_consolidates, one_per_node, requesting,
};
use tenon_tests::{Json, View, World};
use tenon_tests_aws::{Aws, ZONES};

use crate::{add_pool, provider_id, run_kubelets, setup};

const RESERVATION: &str = "cr-0123456789abcdef0";

fn allowing(types: &[&str], capacity_types: &[&str]) -> Value {
    let requirements = [is_in(keys::INSTANCE_TYPE, types), is_in(keys::CAPACITY_TYPE, capacity_types)];
    merged(never_consolidates(), json!({"template": {"spec": {"requirements": requirements}}}))
}

/// Of the nodes that an app runs on, in order.
fn labels<'a>(view: &'a View, app: &str, key: &str) -> Vec<&'a str> {
    let mut values: Vec<_> = view.pods(app).iter().map(|pod| view.get("Node", pod.node_name()).label(key)).collect();
    values.sort_unstable();
    values
}

#[tokio::test]
async fn policies_accelerators_reservations_and_an_impaired_zone() {
    let aws = Aws::start().await;
    aws.set_page_size(5);
    // More often than the SDK tries by itself.
    aws.throttle_price_pages(6);
    aws.forbid(&["c6g.large", "c5.large"]);
    aws.set_price("g4dn.xlarge", 0.01);
    aws.set_price("c5.metal", 0.02);
    aws.reserve(RESERVATION, "r5.large", ZONES[0], 1);
    let world = setup(&aws, &["--consistency-window=5s"]).start().await;
    let _kubelets = run_kubelets(&world, &aws);
    tokio::join!(
        a_forbidden_type_gives_way(&world),
        scarce_types_are_a_last_resort(&world),
        a_reservation_is_used_first(&world, &aws)
    );
    a_warning_ends_in_sigterm_while_another_zone_is_impaired(&world, &aws).await;
    aws.check_conduct();
}

async fn a_forbidden_type_gives_way(world: &World) {
    add_pool(world, "policed", json!({}), allowing(&["c5.large", "m5.xlarge"], &[keys::ON_DEMAND])).await;
    world.apply([deployment("web", 1, "1", &[in_pool("policed"), annotated(keys::DO_NOT_DISRUPT, "true")])]).await;
    world.until_running("web", 1).await;
    world.check("the next type was bought", |view| labels(view, "web", keys::INSTANCE_TYPE) == ["m5.xlarge"]);
    world.check_always("the pool never backed off", |view| {
        view.get("NodePool", "policed").condition("NodeRegistrationHealthy")["status"] != "False"
    });
    world
        .until("the denial is shown", |view| view.has_event("NodePool", "LaunchFailed", "service control policy"))
        .await;
}

async fn scarce_types_are_a_last_resort(world: &World) {
    add_pool(world, "mixed", json!({}), allowing(&["g4dn.xlarge", "c5.metal", "m5.large"], &[keys::ON_DEMAND])).await;
    world.apply([deployment("plain", 1, "1", &[in_pool("mixed")])]).await;
    world.until_running("plain", 1).await;
    world.check("a plain pod gets a plain type", |view| labels(view, "plain", keys::INSTANCE_TYPE) == ["m5.large"]);
    world.check("at the price from a throttled page", |view| {
        view.claims().iter().any(|claim| claim.annotation(keys::PRICE) == "0.096")
    });
    world
        .apply([deployment("training", 1, "1", &[in_pool("mixed"), requesting(json!({"nvidia.com/gpu": "1"}))])])
        .await;
    world.until_running("training", 1).await;
    world.check("a pod that needs a GPU gets one", |view| {
        labels(view, "training", keys::INSTANCE_TYPE) == ["g4dn.xlarge"]
    });
}

async fn a_reservation_is_used_first(world: &World, aws: &Aws) {
    let class = json!({"capacityReservationSelectorTerms": [{"id": RESERVATION}]});
    add_pool(world, "booked", class, allowing(&["r5.large", "m6i.large"], &[keys::RESERVED, keys::ON_DEMAND])).await;
    world.apply([deployment("db", 2, "1", &[in_pool("booked"), one_per_node("db")])]).await;
    world.until_running("db", 2).await;
    world.check("the rest is on demand", |view| {
        labels(view, "db", keys::CAPACITY_TYPE) == [keys::ON_DEMAND, keys::RESERVED]
    });
    assert_eq!(aws.instances().iter().filter(|it| it.reservation == RESERVATION).count(), 1);
}

async fn a_warning_ends_in_sigterm_while_another_zone_is_impaired(world: &World, aws: &Aws) {
    let (pod, doomed) = world.read(|view| {
        let pod = view.pods("web")[0];
        let claim = view.claims().into_iter().find(|claim| claim.node_name() == pod.node_name()).unwrap();
        (pod.name().to_owned(), aws.instance(provider_id(claim)))
    });
    aws.impair(ZONES.iter().find(|zone| **zone != doomed.zone).unwrap());
    aws.interrupt_as_of(&doomed, Timestamp::now() - SignedDuration::from_secs(80)).await;
    world
        .until("the protected pod is told to stop", |view| {
            view.first("Pod", |it| it.object.name() == pod && it.object.is_deleted()).is_some()
        })
        .await;
    world.eventually("the instance is terminated", async || aws.instance(&doomed.id).terminated).await;
}
