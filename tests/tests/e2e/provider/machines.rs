//! Launching, finding and terminating machines.

use futures::future::join_all;
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams};
use serde_json::json;
use tenon_model::{Operator, Requirement, keys};
use tenon_proto::Convert;
use tenon_proto::provider::v1 as pb;
use tonic::Code;

use super::{Cloud, by_claim, by_id, claim, class, node_name};

#[tokio::test]
async fn a_claim_gets_one_machine_that_every_replica_sees_until_it_is_deleted() {
    let cloud = Cloud::start(&[]).await;
    let plain = class("plain", &[]);

    let first = cloud.create(0, claim("first"), &plain).await.unwrap();
    cloud.until("the write is audited", async || !cloud.writes().is_empty()).await;
    assert_eq!(cloud.writes(), ["create nodes"]);
    let node = cloud.nodes.get(node_name(&first)).await.unwrap();
    assert_eq!((first.price, node.labels()[keys::INSTANCE_TYPE].as_str()), (0.03, "S"));
    assert_eq!([keys::NODE_POOL, keys::CAPACITY_TYPE].map(|key| &node.labels()[key]), ["default", "spot"]);
    assert_eq!(cloud.taints(&first).await, ["team", "example.com/starting", keys::UNREGISTERED_TAINT]);
    let status = node.status.unwrap();
    assert_eq!([&status.capacity, &status.allocatable].map(|all| &all.as_ref().unwrap()["cpu"].0), ["2", "1900m"]);
    assert_eq!(cloud.create(1, claim("first"), &plain).await.unwrap(), first);

    let racing = join_all((0..16).map(|attempt| cloud.create(attempt % 2, claim("raced"), &plain))).await;
    let raced = racing[0].as_ref().unwrap();
    assert!(racing.iter().all(|instance| instance.as_ref().unwrap() == raced));
    assert_eq!(cloud.list(1).await, [first.clone(), raced.clone()]);
    let by_uid_alone = pb::InstanceRef { claim_name: String::new(), ..by_claim("raced") };
    for reference in [by_id(raced), by_claim("raced"), by_uid_alone] {
        assert_eq!(cloud.get(1, reference).await.as_ref(), Some(raced));
    }
    assert_eq!(cloud.get(0, pb::InstanceRef { claim_uid: "a-namesake".into(), ..by_claim("raced") }).await, None);

    // The core drains a deleted Node under its finalizer, and only then terminates the machine.
    cloud.patch_node(&first, json!({"metadata": {"finalizers": [keys::FINALIZER]}})).await;
    cloud.nodes.delete(node_name(&first), &DeleteParams::default()).await.unwrap();
    assert_eq!(cloud.get(1, by_id(&first)).await.as_ref(), Some(&first));
    for replica in [0, 1] {
        cloud.delete(replica, by_id(&first)).await;
        assert_eq!(cloud.get(1 - replica, by_id(&first)).await, None);
    }
    assert!(cloud.nodes.get_opt(node_name(&first)).await.unwrap().is_some());
    cloud.delete(1, by_claim("raced")).await;
    assert!(cloud.nodes.get_opt(node_name(raced)).await.unwrap().is_none());
    assert_eq!(cloud.list(0).await, []);

    the_claim_and_closed_offerings_narrow_the_choice(&cloud).await;
    only_launched_nodes_are_machines(&cloud).await;
}

async fn the_claim_and_closed_offerings_narrow_the_choice(cloud: &Cloud) {
    let only = |key, value| Requirement::new(key, Operator::In, [value]).to_wire();
    let claim = pb::Claim {
        requests: [("cpu".into(), 2000)].into(),
        requirements: vec![only(keys::ZONE, "b")],
        ..claim("narrow")
    };
    let request = pb::CreateInstanceRequest {
        claim: Some(claim),
        node_class: Some(class("plain", &[])),
        closed_offerings: vec![pb::OfferingSelector { requirements: vec![only(keys::CAPACITY_TYPE, "spot")] }],
        cluster: None,
    };
    let instance = cloud.replica(0).create_instance(request).await.unwrap().into_inner().instance.unwrap();
    assert_eq!(
        [keys::INSTANCE_TYPE, keys::ZONE, keys::CAPACITY_TYPE].map(|key| &instance.labels[key]),
        ["M", "b", "on-demand"]
    );
    cloud.delete(0, by_id(&instance)).await;
}

async fn only_launched_nodes_are_machines(cloud: &Cloud) {
    for (name, provider_id, label) in [
        ("by-karpenter", "kwok://by-karpenter", keys::NODE_POOL),
        ("by-hand", "kwok://by-hand", "team"),
        ("real", "aws:///a/i-1", keys::NODE_POOL),
    ] {
        let node =
            json!({"metadata": {"name": name, "labels": {label: "default"}}, "spec": {"providerID": provider_id}});
        cloud.nodes.create(&PostParams::default(), &serde_json::from_value(node).unwrap()).await.unwrap();
    }
    let listed = cloud.list(0).await;
    assert_eq!(listed.iter().map(node_name).collect::<Vec<_>>(), ["by-karpenter"]);

    let reference = |provider_id: &str| pb::InstanceRef { provider_id: provider_id.into(), ..Default::default() };
    for name in ["by-karpenter", "by-hand", "real"] {
        cloud.delete(1, reference(&format!("kwok://{name}"))).await;
        assert_eq!(cloud.nodes.get_opt(name).await.unwrap().is_none(), name == "by-karpenter");
    }
    let foreign = pb::GetInstanceRequest { instance: Some(reference("aws:///a/i-1")) };
    assert_eq!(cloud.replica(0).get_instance(foreign).await.unwrap_err().code(), Code::InvalidArgument);
}
