//! From an empty account, through all that can happen to a node, to an empty account.

use serde_json::{Value, json};
use tenon_model::keys;
use tenon_tests::objects::{deployment, is_in, one_per_node};
use tenon_tests::{Json, View, World};
use tenon_tests_aws::objects::{ownership, tags};
use tenon_tests_aws::{Aws, CLUSTER};

use crate::{WATCHFUL, add_pool, provider_id, run_kubelets, setup};

#[tokio::test]
async fn a_cluster_scales_heals_and_leaves_nothing_behind() {
    let aws = Aws::start().await;
    aws.launch(&aws.usual_launch(ownership("other", "default"))).await;
    let node_group = tags(&[("eks:eks-cluster-name", CLUSTER), ("kubernetes.io/cluster/test", "owned")]);
    aws.launch(&aws.usual_launch(node_group)).await;
    aws.add_profile("other", "default", "0000").await;
    aws.add_template("karpenter.k8s.aws/1", &ownership("other", "default")).await;
    let of_others = aws.inventory().await;
    aws.set_page_size(6);

    let mut setup = setup(&aws, &[&WATCHFUL[..], &["--sweep-interval=20s", "--consistency-window=5s"]].concat());
    setup.cluster_state_flags.push("--orphan-grace-period=10s");
    let world = setup.start().await;
    let _kubelets = run_kubelets(&world, &aws);
    aws.add_template("karpenter.k8s.aws/2", &ownership(CLUSTER, "long-gone")).await;
    let requirements = [is_in(keys::ARCH, &["amd64"]), is_in(keys::CAPACITY_TYPE, &[keys::SPOT, keys::ON_DEMAND])];
    let template = json!({"metadata": {"labels": {"team": "shop"}}, "spec": {"requirements": requirements}});
    add_pool(&world, "default", json!({}), json!({"template": template})).await;

    scale_up(&world, &aws).await;
    interrupt(&world, &aws).await;
    fall_back_and_consolidate(&world, &aws).await;

    let orphan = aws.launch(&aws.usual_launch(ownership(CLUSTER, "default"))).await;
    let image = aws.release_images();
    let is_new = |claim: &&Value| aws.instance(provider_id(claim)).image == image;
    world.until("all nodes have the new image", |view| is_running(view) && view.claims().iter().all(is_new)).await;
    world.check("they drifted for it", |view| {
        view.first("NodeClaim", |change| change.object.condition("Drifted")["reason"] == "AMIDrift").is_some()
    });
    world.eventually("the orphan is collected", async || aws.instance(&orphan.id).terminated).await;

    world.scale("web", 0).await;
    world.scale("batch", 0).await;
    world.until("no node is left", View::is_empty).await;
    let is_swept = async || !aws.inventory().await.templates.contains(&"karpenter.k8s.aws/2".into());
    world.eventually("a template that no class uses is swept", is_swept).await;
    world.delete("EC2NodeClass", "default").await;
    world.until("the class is released", |view| view.all("EC2NodeClass").is_empty()).await;
    assert_eq!(aws.inventory().await, of_others);
    aws.check_conduct();
}

fn is_running(view: &View) -> bool {
    view.ready("web") == 2 && view.ready("batch") == view.pods("batch").len() && view.is_steady()
}

async fn scale_up(world: &World, aws: &Aws) {
    world.apply([deployment("web", 2, "1", &[one_per_node("web")])]).await;
    world.until_running("web", 2).await;
    world.check("they are the cheapest machines", |view| {
        view.types() == ["c5.large"; 2] && view.nodes().iter().all(|node| node.label(keys::CAPACITY_TYPE) == keys::SPOT)
    });
    world.check("each Node joined with what its user data said", |view| {
        let mut joined = view.history().filter(|change| change.kind == "Node" && change.added);
        joined.all(|change| change.object.label("team") == "shop" && change.object.has_taint(keys::UNREGISTERED_TAINT))
    });
    for claim in world.read(|view| view.claims().into_iter().cloned().collect::<Vec<_>>()) {
        let id = aws.instance(provider_id(&claim)).id;
        let is_named = async || {
            let tags = &aws.inventory().await.instances[&id];
            let tag = |key: &str| tags.get(key).map(String::as_str);
            (tag("Name"), tag("karpenter.sh/nodeclaim")) == (Some(claim.node_name()), Some(claim.name()))
        };
        world.eventually("the instance is tagged with its Node and claim", is_named).await;
    }
}

async fn interrupt(world: &World, aws: &Aws) {
    let doomed = world.read(|view| aws.instance(provider_id(view.claims()[0])));
    aws.interrupt(&doomed).await;
    world.until("it is replaced", |view| view.get("Node", &doomed.node_name()).is_null() && is_running(view)).await;
    assert!(aws.instance(&doomed.id).terminated);
    world.eventually("the warning is off the queue", async || aws.queued_messages().await == 0).await;
}

async fn fall_back_and_consolidate(world: &World, aws: &Aws) {
    aws.limit(keys::SPOT, 0, "InsufficientInstanceCapacity");
    world.apply([deployment("batch", 7, "1", &[])]).await;
    world.until_running("batch", 7).await;
    world.check("the pods run on demand", |view| {
        let bought_as = |pod: &Value| view.get("Node", pod.node_name()).label(keys::CAPACITY_TYPE).to_owned();
        view.pods("batch").into_iter().any(|pod| bought_as(pod) == keys::ON_DEMAND)
    });
    world
        .until("the cloud's words are shown", |view| view.has_event("Pod", "InsufficientCapacityError", "no spot"))
        .await;

    aws.lift_limits();
    world.scale("batch", 1).await;
    let is_small = |view: &View| view.types().len() <= 3 && view.types().iter().all(|name| name.ends_with(".large"));
    world
        .until("the large node has made way", |view| view.ready("batch") == 1 && is_running(view) && is_small(view))
        .await;
}
