//! Taking over from Karpenter.

use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tenon_model::{Labels, keys};
use tenon_tests::objects::merged;
use tenon_tests::{Json, View, World};
use tenon_tests_aws::objects::{class, ownership, pool, tags};
use tenon_tests_aws::{Aws, CLUSTER, Instance, Kubelet, Launch};

use crate::{WATCHFUL, claim, run_kubelets, setup};

const ADOPTED: [&str; 2] = [keys::ON_DEMAND, keys::SPOT];

fn pool_hash() -> Value {
    json!({"metadata": {"annotations": {keys::POOL_HASH: "6821555240594823858", keys::POOL_HASH_VERSION: "v3"}}})
}

fn class_hash() -> Value {
    let annotations = json!({
        "karpenter.k8s.aws/ec2nodeclass-hash": "15535182697325354914",
        "karpenter.k8s.aws/ec2nodeclass-hash-version": "v5",
    });
    json!({"metadata": {"annotations": annotations}})
}

fn drift<'a>(view: &'a View, claim: &str) -> &'a Value {
    &view.get("NodeClaim", claim).condition("Drifted")["reason"]
}

#[tokio::test]
async fn karpenters_machines_are_adopted_and_drift_only_for_a_reason() {
    let aws = Aws::start().await;
    let mut setup = setup(&aws, &[&WATCHFUL[..], &["--sweep-interval=5s"]].concat());
    setup.cluster_state_flags.push("--orphan-grace-period=5s");
    let mut world = setup.prepare().await;
    let _kubelets = run_kubelets(&world, &aws);

    let kept = json!({"disruption": {"consolidateAfter": "Never", "budgets": [{"nodes": "0"}]}});
    let finalized = merged(class_hash(), json!({"metadata": {"finalizers": ["karpenter.k8s.aws/termination"]}}));
    world.apply([merged(class("default", json!({})), finalized), merged(pool("default", kept), pool_hash())]).await;
    let uid = world.api("EC2NodeClass").get("default").await.unwrap().metadata.uid.unwrap();
    let profile = aws.add_profile(CLUSTER, "default", &uid).await;
    set_status(&world, "EC2NodeClass", "default", json!({"instanceProfile": profile})).await;
    let usual = Launch { profile: profile.clone(), ..aws.usual_launch(ownership(CLUSTER, "default")) };
    let mut adopted = vec![];
    for name in ADOPTED {
        adopted.push(leave(&world, &aws, name, Launch { capacity_type: name.into(), ..usual.clone() }).await);
    }
    // These two show when drift and orphans have been looked for.
    leave(&world, &aws, "outdated", Launch { image: "ami-123".into(), ..usual.clone() }).await;
    let orphan = aws.launch(&usual).await;
    let mut left = aws.inventory().await;
    left.instances.remove(&orphan.id);

    world.services.start();
    world.until("the outdated one has drifted", |view| drift(view, "outdated") == "AMIDrift").await;
    world.eventually("the orphan is collected", async || aws.instance(&orphan.id).terminated).await;
    world
        .until("the others have Tenon's hash", |view| {
            ADOPTED.iter().all(|name| view.get("NodeClaim", name).annotation(keys::POOL_HASH_VERSION) != "v3")
        })
        .await;
    world.check_always("they have not drifted", |view| ADOPTED.iter().all(|name| drift(view, name).is_null()));
    world.check("no claim came or went", |view| view.ever("NodeClaim") == 3 && view.claims().len() == 3);
    world.check("the class keeps its profile", |view| {
        view.get("EC2NodeClass", "default")["status"]["instanceProfile"] == profile
    });
    let now = aws.inventory().await;
    assert_eq!((now.instances, now.profiles), (left.instances, left.profiles));

    world.patch("EC2NodeClass", "default", json!({"spec": {"detailedMonitoring": true}})).await;
    world.until("an edit drifts them", |view| ADOPTED.iter().all(|name| drift(view, name) == "NodeClassDrift")).await;
    world.delete("NodeClaim", ADOPTED[0]).await;
    world.until("a deleted claim goes", |view| view.claims().len() == 2).await;
    assert!(aws.instance(&adopted[0].id).terminated);
    aws.check_conduct();
}

/// Makes an instance, its Node and its claim as Karpenter leaves them.
async fn leave(world: &World, aws: &Aws, name: &str, mut launch: Launch) -> Instance {
    let labels: Labels = tags(&[
        (keys::NODE_POOL, "default"),
        ("karpenter.k8s.aws/ec2nodeclass", "default"),
        (keys::CAPACITY_TYPE, &launch.capacity_type),
        (keys::REGISTERED, "true"),
        (keys::INITIALIZED, "true"),
    ]);
    launch.tags.extend(tags(&[("karpenter.sh/nodeclaim", name), ("Name", name)]));
    launch.kubelet = Some(Kubelet { labels, max_pods: 29, ..Kubelet::default() });
    let instance = aws.launch(&launch).await;
    let node_name = instance.node_name();
    world.until("its Node has joined", |view| !view.get("Node", &node_name).is_null()).await;
    let node = world.read(|view| view.get("Node", &node_name).clone());

    let mut labels = node["metadata"]["labels"].clone();
    labels
        .as_object_mut()
        .unwrap()
        .retain(|key, _| ![keys::HOSTNAME, keys::REGISTERED, keys::INITIALIZED].contains(&&**key));
    let annotations = json!({
        "karpenter.k8s.aws/instance-profile-name": launch.profile,
        "karpenter.k8s.aws/tagged": "true",
        "compatibility.karpenter.k8s.aws/cluster-name-tagged": "true",
    });
    let mut claim = claim(name, &["m5.large"]);
    claim["spec"]["requirements"][1]["values"] = json!([launch.capacity_type]);
    let stamps = [pool_hash(), class_hash(), json!({"metadata": {"labels": labels, "annotations": annotations}})];
    world.apply([stamps.into_iter().fold(claim, merged)]).await;
    let now = format!("{:.0}", jiff::Timestamp::now());
    let holds =
        |kind| json!({"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": now});
    let status = json!({
        "providerID": instance.provider_id(),
        "nodeName": node_name,
        "imageID": instance.image,
        "capacity": node["status"]["capacity"],
        "allocatable": node["status"]["allocatable"],
        "conditions": (["Launched", "Registered", "Initialized", "ConsistentStateFound", "Ready"].map(holds)),
    });
    set_status(world, "NodeClaim", name, status).await;
    world.patch("Node", &node_name, json!({"metadata": {"finalizers": [keys::FINALIZER]}})).await;
    instance
}

async fn set_status(world: &World, kind: &str, name: &str, status: Value) {
    let patch = Patch::Merge(json!({"status": status}));
    world.api(kind).patch_status(name, &PatchParams::default(), &patch).await.unwrap();
}
