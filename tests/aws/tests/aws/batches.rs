//! Alike claims share a fleet, and no crash buys one twice.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::json;
use tenon_model::keys;
use tenon_proto::provider::v1::HandshakeRequest;
use tenon_proto::provider::v1::provider_service_client::ProviderServiceClient;
use tenon_rpc::Channel;
use tenon_tests::objects::never_consolidates;
use tenon_tests::{Json, Role, View, World};
use tenon_tests_aws::{Aws, Fleet};

use crate::{add_pool, claim, provider_id, setup, without_pods};

const AWS: Role = Role::Cloud("aws");
const TYPES: [&str; 3] = ["c5.large", "m5.large", "r5.large"];
const RECORD: &str = "tenon.dev/batch-record";

async fn start() -> (Aws, World) {
    let aws = Aws::start().await;
    let world = without_pods(setup(&aws, &["--consistency-window=5s"])).start().await;
    add_pool(&world, "default", json!({}), never_consolidates()).await;
    (aws, world)
}

async fn ask_for(world: &World, prefix: &str, types: &[&str], count: usize) {
    let claims = (0..count).map(|index| claim(&format!("{prefix}-{index}"), types));
    stream::iter(claims).for_each_concurrent(16, |claim| world.apply([claim])).await;
}

fn is_settled(view: &View) -> bool {
    view.claims().iter().all(|claim| claim.is("Launched") && !claim.is_deleted() && claim.annotation(RECORD).is_empty())
}

/// Each claim has an instance of its own, and the account has no other.
async fn check_one_each(world: &World, aws: &Aws) {
    let claimed: Vec<_> = world.read(|view| view.claims().iter().map(|it| aws.instance(provider_id(it)).id).collect());
    let running: BTreeSet<_> = aws.inventory().await.instances.into_keys().collect();
    assert_eq!(claimed.len(), running.len());
    assert_eq!(claimed.into_iter().collect::<BTreeSet<_>>(), running);
    aws.check_conduct();
}

#[tokio::test]
async fn a_burst_takes_a_tenth_as_many_fleets() {
    let count = std::env::var("TENON_AWS_LAUNCHES").map_or(250, |count| count.parse().expect("TENON_AWS_LAUNCHES"));
    let (aws, world) = start().await;
    let began = Instant::now();
    ask_for(&world, "burst", &TYPES, count).await;
    world.until("all are launched", |view| view.claims().len() == count && is_settled(view)).await;

    let calls = aws.calls();
    let fleets = calls.iter().filter(|call| call.action == "ec2:CreateFleet" && !call.dry_run).count();
    let throttled = calls.iter().filter(|call| call.throttled).count();
    println!("{count} launches in {:.0?}: {fleets} CreateFleet calls, {throttled} throttled calls", began.elapsed());
    assert!(fleets <= count / 10, "{fleets} CreateFleet calls");
    assert_eq!(aws.instances().len(), count);
    check_one_each(&world, &aws).await;
}

#[tokio::test]
async fn a_partly_filled_fleet_whose_reply_is_lost_is_bought_once() {
    let (aws, mut world) = start().await;
    let bought = |instance_type| aws.instances().iter().filter(|it| it.instance_type == instance_type).count();

    // The provider dies, and a replica that has only seen other prices is asked instead.
    world.services.process(AWS, 1).kill();
    ask_for_ten_of_six(&world, &aws, "a", &TYPES).await;
    until_short(&world, &aws, 1).await;
    aws.set_price("m5.large", 0.01);
    world.services.start();
    let second = ProviderServiceClient::new(Channel::new(&world.services.addresses(AWS)[1..]).unwrap());
    world
        .eventually("the second replica serves", async || second.clone().handshake(HandshakeRequest {}).await.is_ok())
        .await;
    world.services.process(AWS, 0).kill();
    aws.hold_short_fleets(false);
    world.until("six are launched, and four given up", |view| view.claims().len() == 6 && is_settled(view)).await;
    assert_eq!((bought("c5.large"), aws.instances().len()), (6, 6));
    check_one_each(&world, &aws).await;

    // Other types, since the next leader remembers that these are sold out.
    world.services.process(Role::ClusterState, 0).terminate(Duration::from_secs(60)).await;
    ask_for_ten_of_six(&world, &aws, "b", &["c6i.large", "m6i.large"]).await;
    world.services.start();
    until_short(&world, &aws, 2).await;
    // Everything dies, and meanwhile somebody deletes the claim that holds the batch's record.
    for (role, index) in [(Role::ClusterState, 0), (AWS, 0), (AWS, 1)] {
        world.services.process(role, index).kill();
    }
    aws.hold_short_fleets(false);
    aws.set_price("m6i.large", 0.001);
    let holder =
        |view: &View| Some(view.claims().iter().find(|it| !it.annotation(RECORD).is_empty())?.name().to_owned());
    world.until("the record is seen", |view| holder(view).is_some()).await;
    world.delete("NodeClaim", &world.read(holder).unwrap()).await;
    world.services.start();
    world.until("the batch is settled", is_settled).await;
    assert_eq!((bought("c6i.large"), aws.instances().len()), (6, 12));
    check_one_each(&world, &aws).await;
    assert!(aws.fleets().iter().filter(|fleet| fleet.is_short()).all(|fleet| fleet.repeats > 0));
}

async fn ask_for_ten_of_six(world: &World, aws: &Aws, prefix: &str, types: &[&str]) {
    aws.limit(keys::ON_DEMAND, 6, "InsufficientInstanceCapacity");
    aws.hold_short_fleets(true);
    ask_for(world, prefix, types, 10).await;
}

/// Afterwards there is capacity again, so that a new request would be filled.
async fn until_short(world: &World, aws: &Aws, fleets: usize) {
    let short = || aws.fleets().into_iter().filter(Fleet::is_short).count();
    world.eventually("a fleet falls short", async || short() == fleets).await;
    aws.lift_limits();
}
