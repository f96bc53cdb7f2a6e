//! Booting, and running pods.

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::storage::v1::CSINode;
use kube::Api;
use kube::api::{DeleteParams, PostParams};
use serde_json::{Value, json};
use tenon_model::keys;
use tenon_proto::provider::v1 as pb;

use super::{Cloud, by_id, claim, class, node_name};

const DRIVER: &str = "ebs.csi.aws.com";

async fn is_ready(cloud: &Cloud, instance: &pb::Instance) -> bool {
    let conditions = cloud.nodes.get(node_name(instance)).await.unwrap().status.unwrap().conditions;
    conditions.iter().flatten().any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

async fn attach_limit(cloud: &Cloud, instance: &pb::Instance) -> Option<i32> {
    let csi_node = Api::<CSINode>::all(cloud.client()).get(node_name(instance)).await.unwrap();
    csi_node.spec.drivers.into_iter().find(|driver| driver.name == DRIVER)?.allocatable?.count
}

fn seconds_since(start: Timestamp) -> f64 {
    Timestamp::now().duration_since(start).as_secs_f64()
}

#[tokio::test]
async fn simulated_kubelets_boot_nodes_and_run_pods() {
    let cloud = Cloud::start(&["--node-lease-renew-seconds=1"]).await;
    tokio::join!(
        a_slow_boot(&cloud),
        a_late_join(&cloud),
        pods_start_and_stop(&cloud),
        heartbeats_and_a_breakdown(&cloud)
    );
}

async fn a_slow_boot(cloud: &Cloud) {
    let faults = [
        ("fault-boot-delay", "2s"),
        ("fault-startup-taint-delay", "3s"),
        ("fault-boot-taints", "example.com/agent:NoSchedule"),
        ("fault-attach-limits", "ebs.csi.aws.com=10"),
    ];
    let start = Timestamp::now();
    let instance = cloud.create(0, claim("slow"), &class("slow", &faults)).await.unwrap();
    cloud.until("the node is Ready", async || is_ready(cloud, &instance).await).await;
    assert!(seconds_since(start) >= 2.0);
    assert_eq!(attach_limit(cloud, &instance).await, Some(10));
    cloud
        .until("its startup taints go", async || cloud.taints(&instance).await == ["team", keys::UNREGISTERED_TAINT])
        .await;
    assert!(seconds_since(start) >= 3.0);
}

async fn a_late_join(cloud: &Cloud) {
    let json = json!({"metadata": {"name": "late"}, "spec": {"nodeRegistrationDelay": "2s"}}).to_string();
    let start = Timestamp::now();
    let instance = cloud.create(0, claim("late"), &pb::NodeClass { json, ..class("late", &[]) }).await.unwrap();
    cloud
        .until("the Node appears", async || {
            assert_eq!(cloud.get(1, by_id(&instance)).await.as_ref(), Some(&instance));
            cloud.nodes.get_opt(node_name(&instance)).await.unwrap().is_some()
        })
        .await;
    assert!(seconds_since(start) >= 2.0);
    cloud.delete(1, by_id(&instance)).await;
    cloud.until("the machine has gone", async || cloud.get(0, by_id(&instance)).await.is_none()).await;
}

async fn heartbeats_and_a_breakdown(cloud: &Cloud) {
    let instance = cloud.create(1, claim("beating"), &class("plain", &[])).await.unwrap();
    assert!(is_ready(cloud, &instance).await);
    let leases = Api::<Lease>::namespaced(cloud.client(), "kube-node-lease");
    let renewed = async || leases.get_opt(node_name(&instance)).await.unwrap()?.spec?.renew_time;
    cloud.until("it has a Lease", async || renewed().await.is_some()).await;
    let first = renewed().await;
    cloud.until("the Lease is renewed", async || renewed().await > first).await;

    for (annotation, ready) in [(json!("true"), false), (Value::Null, true)] {
        cloud
            .patch_node(&instance, json!({"metadata": {"annotations": {"tenon.dev/fault-not-ready": annotation}}}))
            .await;
        cloud.until("readiness follows the annotation", async || is_ready(cloud, &instance).await == ready).await;
    }
}

async fn pods_start_and_stop(cloud: &Cloud) {
    let instance = cloud.create(0, claim("host"), &class("plain", &[])).await.unwrap();
    let real = serde_json::from_value(json!({"metadata": {"name": "real"}})).unwrap();
    cloud.nodes.create(&PostParams::default(), &real).await.unwrap();
    let pods = Api::<Pod>::default_namespaced(cloud.client());
    let start = Timestamp::now();
    for (name, node, annotations) in [
        ("elsewhere", "real", json!({})),
        ("never", node_name(&instance), json!({"tenon.dev/fault-ready-delay": "Never"})),
        ("quick", node_name(&instance), json!({})),
        (
            "slow",
            node_name(&instance),
            json!({"tenon.dev/fault-ready-delay": "3s", "tenon.dev/fault-stop-delay": "3s"}),
        ),
    ] {
        let spec = json!({"nodeName": node, "terminationGracePeriodSeconds": 3600, "containers": [{"name": "main", "image": "pause"}]});
        let pod = serde_json::from_value(json!({"metadata": {"name": name, "annotations": annotations}, "spec": spec}))
            .unwrap();
        pods.create(&PostParams::default(), &pod).await.unwrap();
    }
    let state = async |name| {
        let status = pods.get(name).await.unwrap().status.unwrap();
        let is_ready = status
            .conditions
            .iter()
            .flatten()
            .any(|condition| condition.type_ == "Ready" && condition.status == "True");
        (status.phase.unwrap(), status.pod_ip.is_some(), is_ready)
    };
    for name in ["quick", "slow"] {
        cloud.until("the pod is Ready", async || state(name).await == ("Running".into(), true, true)).await;
    }
    // The API keeps whole seconds, so a delay can come out up to one short.
    assert!(seconds_since(start) >= 2.0);
    assert_eq!(state("never").await, ("Running".into(), true, false));

    let start = Timestamp::now();
    for name in ["elsewhere", "quick", "slow"] {
        pods.delete(name, &DeleteParams::default()).await.unwrap();
    }
    for name in ["quick", "slow"] {
        cloud.until("the pod has gone", async || pods.get_opt(name).await.unwrap().is_none()).await;
    }
    assert!(seconds_since(start) >= 2.0);
    assert_eq!(state("elsewhere").await, ("Pending".into(), false, false));
    assert_eq!(cloud.nodes.get("real").await.unwrap().status.unwrap().conditions, None);
}

#[tokio::test]
async fn under_an_external_kwok_a_slow_boot_is_a_taint() {
    let cloud = Cloud::start(&["--external-kwok"]).await;
    let stuck = cloud.create(0, claim("stuck"), &class("a", &[("fault-boot-delay", "Never")])).await.unwrap();
    let faults = [("fault-boot-delay", "1s"), ("fault-attach-limits", "ebs.csi.aws.com=3")];
    let slow = cloud.create(1, claim("slow"), &class("b", &faults)).await.unwrap();
    cloud.until("the boot ends", async || cloud.taints(&slow).await == ["team", keys::UNREGISTERED_TAINT]).await;
    assert_eq!(attach_limit(&cloud, &slow).await, Some(3));
    assert!(!is_ready(&cloud, &slow).await, "making it Ready is the kwok controller's job");
    assert!(cloud.taints(&stuck).await.contains(&"node.cloudprovider.kubernetes.io/uninitialized".into()));
}
