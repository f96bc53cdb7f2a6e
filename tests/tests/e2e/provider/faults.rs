//! The ways in which a launch can be made to fail, and what can befall a machine later.

use futures::future::join_all;
use serde_json::json;
use tenon_model::{Operator, Requirement, keys};
use tenon_proto::Convert;
use tenon_proto::provider::v1::{self as pb, Failure, FailureClass};

use super::{Cloud, by_claim, by_id, claim, class, node_name};

#[tokio::test]
async fn launches_fail_as_their_class_says() {
    let cloud = Cloud::start(&[]).await;
    sold_out_offerings_are_passed_over_and_reported(&cloud).await;
    a_quota_and_a_reservation_hold_across_replicas(&cloud).await;
    errors_before_and_after_creating(&cloud).await;
    a_machine_that_never_joins_is_listed_and_deletable(&cloud).await;
    only_the_first_machines_lack_a_resource(&cloud).await;
    a_misspelt_fault_makes_the_class_not_ready(&cloud).await;
    another_image_is_drift(&cloud).await;
    an_interruption_is_sent_until_it_is_acknowledged(&cloud).await;
}

async fn sold_out_offerings_are_passed_over_and_reported(cloud: &Cloud) {
    let no_spot = class("no-spot", &[("fault-no-capacity", "karpenter.sh/capacity-type=spot")]);
    let request =
        pb::CreateInstanceRequest { claim: Some(claim("fallback")), node_class: Some(no_spot), ..Default::default() };
    let reply = cloud.replica(0).create_instance(request).await.unwrap().into_inner();
    let instance = reply.instance.unwrap();
    assert_eq!(instance.labels[keys::CAPACITY_TYPE], "on-demand");
    let spot: pb::Requirement = Requirement::new(keys::CAPACITY_TYPE, Operator::In, ["spot"]).to_wire();
    assert_eq!(reply.failures.len(), 1);
    assert_eq!(reply.failures[0].offerings[0].requirements, [spot]);

    let nothing = class("no-spot", &[("fault-no-capacity", "*")]);
    assert_eq!(cloud.create(1, claim("refused"), &nothing).await.unwrap_err().class(), FailureClass::Capacity);
    assert_eq!(cloud.get(0, by_claim("refused")).await, None);
    assert_eq!(cloud.create(1, claim("fallback"), &nothing).await.unwrap(), instance, "a repeat is never refused");
}

async fn a_quota_and_a_reservation_hold_across_replicas(cloud: &Cloud) {
    let limited = class("limited", &[("fault-vcpu-quota", "7")]);
    let outcomes = join_all((0..10).map(|n| cloud.create(n % 2, claim(&format!("quota-{n}")), &limited))).await;
    let (launched, refused): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
    assert_eq!(launched.len(), 3);
    assert!(
        refused.iter().all(|outcome| outcome.as_ref().is_err_and(|failure| failure.class() == FailureClass::Quota))
    );
    cloud.delete(0, by_id(launched[0].as_ref().unwrap())).await;
    cloud.create(1, claim("quota-again"), &limited).await.unwrap();

    let plain = class("plain", &[]);
    let any_type = |n| pb::Claim { requirements: vec![], ..claim(&format!("reserved-{n}")) };
    let instances = join_all((0..6).map(|n| cloud.create(n % 2, any_type(n), &plain))).await;
    let reserved =
        instances.iter().filter(|instance| instance.as_ref().unwrap().labels[keys::CAPACITY_TYPE] == "reserved");
    assert_eq!(reserved.count(), 2);
    let catalog = cloud.replica(0).get_catalog(pb::GetCatalogRequest::default()).await.unwrap().into_inner();
    let request = pb::GetPricesRequest { catalog_revision: catalog.revision, ..Default::default() };
    cloud
        .until("the reservation shows as used up", async || {
            let prices = cloud.replica(1).get_prices(request.clone()).await.unwrap().into_inner().prices;
            matches!(prices[..], [pb::Price { remaining: 0, available: false, .. }])
        })
        .await;
}

async fn errors_before_and_after_creating(cloud: &Cloud) {
    let failure =
        cloud.create(0, claim("before"), &class("a", &[("fault-create-error", "it broke")])).await.unwrap_err();
    assert_eq!((failure.class(), failure.message.as_str()), (FailureClass::Unspecified, "it broke"));
    assert_eq!(cloud.get(1, by_claim("before")).await, None);

    let forgetful = class("b", &[("fault-error-after-create", "timed out")]);
    assert_eq!(cloud.create(0, claim("after"), &forgetful).await.unwrap_err().message, "timed out");
    let made = cloud.get(1, by_claim("after")).await.unwrap();
    assert_eq!(cloud.create(1, claim("after"), &forgetful).await.unwrap(), made);
}

async fn a_machine_that_never_joins_is_listed_and_deletable(cloud: &Cloud) {
    let absent = class("absent", &[("fault-never-joins", "true")]);
    let instance = cloud.create(0, claim("lost"), &absent).await.unwrap();
    assert_eq!(cloud.create(1, claim("lost"), &absent).await.unwrap(), instance);
    assert!(cloud.list(1).await.contains(&instance));
    assert!(cloud.nodes.get_opt(node_name(&instance)).await.unwrap().is_none());
    cloud.delete(1, by_id(&instance)).await;
    assert_eq!(cloud.get(0, by_claim("lost")).await, None);
    assert!(!cloud.list(0).await.contains(&instance));
}

async fn only_the_first_machines_lack_a_resource(cloud: &Cloud) {
    let flaky = class("flaky", &[("fault-missing-resources", "example.com/gpu"), ("fault-first-machines", "2")]);
    let with_gpu = |n| pb::Claim { requests: [("example.com/gpu".into(), 1)].into(), ..claim(&format!("gpu-{n}")) };
    let mut lacking = 0;
    for instance in join_all((0..6).map(|n| cloud.create(n % 2, with_gpu(n), &flaky))).await {
        let instance = instance.unwrap();
        assert_eq!(instance.allocatable["example.com/gpu"], 1);
        let status = cloud.nodes.get(node_name(&instance)).await.unwrap().status.unwrap();
        lacking += usize::from(!status.allocatable.unwrap().contains_key("example.com/gpu"));
    }
    assert_eq!(lacking, 2);
}

async fn a_misspelt_fault_makes_the_class_not_ready(cloud: &Cloud) {
    let misspelt = class("misspelt", &[("fault-boot-delay", "a minute")]);
    let request = pb::ResolveNodeClassRequest { node_class: Some(misspelt.clone()), ..Default::default() };
    let ready = cloud.replica(0).resolve_node_class(request).await.unwrap().into_inner().conditions.remove(0);
    assert_eq!(ready.status, Some(false));
    assert!(ready.message.contains("tenon.dev/fault-boot-delay: \"a minute\" is not a duration"), "{}", ready.message);
    let failure: Failure = cloud.create(0, claim("unready"), &misspelt).await.unwrap_err();
    assert_eq!(failure.class(), FailureClass::NodeClassNotReady);
}

async fn another_image_is_drift(cloud: &Cloud) {
    let updated = class("images", &[("image", "v2")]);
    let old = cloud.create(0, claim("old"), &class("images", &[])).await.unwrap();
    let new = cloud.create(0, claim("new"), &updated).await.unwrap();
    let request = pb::CheckDriftRequest { node_class: Some(updated), instances: vec![old.clone(), new], cluster: None };
    let reasons = cloud.replica(1).check_drift(request).await.unwrap().into_inner().reasons;
    assert_eq!(reasons, [(old.provider_id, "ImageDrift".into())].into());
}

async fn an_interruption_is_sent_until_it_is_acknowledged(cloud: &Cloud) {
    let interrupted = async |name| {
        let instance = cloud.create(0, claim(name), &class("plain", &[])).await.unwrap();
        cloud
            .patch_node(&instance, json!({"metadata": {"annotations": {"tenon.dev/fault-interruption": "true"}}}))
            .await;
        instance
    };
    let listen =
        async |replica| cloud.replica(replica).watch_events(pb::WatchEventsRequest {}).await.unwrap().into_inner();
    let next = async |events: &mut tonic::Streaming<pb::WatchEventsResponse>| {
        let message = tokio::time::timeout(super::PATIENCE, events.message()).await.expect("no event came");
        message.unwrap().unwrap().event.unwrap()
    };

    let mut events = listen(0).await;
    let first = interrupted("reclaimed").await;
    let event = next(&mut events).await;
    assert_eq!((event.kind(), event.instance.clone()), (pb::EventKind::Interruption, Some(by_id(&first))));
    assert_eq!(next(&mut events).await, event);
    cloud.replica(1).acknowledge_event(pb::AcknowledgeEventRequest { id: event.id }).await.unwrap();

    // A watch keeps order: once a replica knows of a later notice, it knows of the acknowledgement too.
    let second = interrupted("reclaimed-later").await;
    while next(&mut events).await.instance != Some(by_id(&second)) {}
    let mut events = listen(0).await;
    for _ in 0..2 {
        assert_eq!(next(&mut events).await.instance, Some(by_id(&second)));
    }
}
