//! A cluster's life in each mode, from taking over Karpenter's nodes to having none.

use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tenon_model::keys;
use tenon_tests::objects::{deployment, in_pool, never_consolidates};
use tenon_tests::{Json, Setup, View, World};
use tenon_tests_azure::{Azure, Mode, Refusal, machine_id, nic_id, text, vm_id};

use crate::{add_pool, karpenter, setup, start, vm_of};

const NEW_IMAGE: &str = "202610.01.0";

fn claims_of<'a>(view: &'a View, pool: &str) -> Vec<&'a Value> {
    view.claims().into_iter().filter(|claim| claim.label(keys::NODE_POOL) == pool).collect()
}

fn drift<'a>(view: &'a View, claim: &str) -> &'a str {
    text(&view.get("NodeClaim", claim).condition("Drifted")["reason"])
}

fn with_quick_collection(setup: Setup) -> Setup {
    Setup { cluster_state_flags: vec!["--orphan-grace-period=3s"], ..setup }
}

#[tokio::test]
async fn machines_scale_up_fall_back_consolidate_and_drift() {
    scale(Mode::Machines).await;
}

#[tokio::test]
async fn vms_scale_up_fall_back_consolidate_and_drift() {
    scale(Mode::Scriptless).await;
}

#[tokio::test]
async fn machines_are_adopted_evicted_and_collected() {
    adopt(Mode::Machines).await;
}

#[tokio::test]
async fn vms_are_adopted_evicted_and_collected() {
    adopt(Mode::Scriptless).await;
}

async fn scale(mode: Mode) {
    let azure = Azure::start().await;
    let (code, message) =
        ("ZonalAllocationFailed", "Allocation failed. We do not have sufficient capacity in this zone.");
    azure.state().refusals.push(Refusal { code, message, in_one_zone: true, is_late: true, ..Refusal::default() });
    let (world, _kubelets) = start(&azure, with_quick_collection(setup(&azure, mode))).await;
    add_pool(&world, "default", keys::ON_DEMAND, json!({})).await;

    world.apply([deployment("web", 5, "1200m", &[])]).await;
    world.until_running("web", 5).await;
    let sold_out = format!("eastus-{}", text(&azure.state().refusals[0].zone.clone().unwrap()[0]));
    world.until("the pods were told why", |view| view.has_event("Pod", "InsufficientCapacityError", code)).await;
    world.check_always("no node is in the sold-out zone", |view| {
        view.nodes().iter().all(|node| node.label(keys::ZONE) != sold_out)
    });

    azure.state().refusals.clear();
    world.scale("web", 1).await;
    world
        .until("one small node is left", |view| {
            view.types() == ["Standard_D2s_v5"] && view.ready("web") == 1 && view.is_steady()
        })
        .await;
    world.check("it has the retail price", |view| view.claims()[0].annotation(keys::PRICE) == "0.096");
    world.check_always("nothing has drifted", |view| view.claims().iter().all(|claim| !claim.is("Drifted")));

    azure.state().image_versions.push(NEW_IMAGE);
    world
        .until("the node has the new image", |view| {
            let is_new = |claim: &&Value| text(&claim["status"]["imageID"]).ends_with(NEW_IMAGE);
            view.claims().iter().all(is_new) && view.ready("web") == 1 && view.is_steady()
        })
        .await;
    world.check("the image was the reason", |view| {
        view.history().any(|it| it.object.condition("Drifted")["reason"] == "ImageDrift")
    });

    world.scale("web", 0).await;
    world.until("no node is left", View::is_empty).await;
    world.eventually("nothing is left in Azure", async || azure.state().inventory().is_empty()).await;
}

async fn adopt(mode: Mode) {
    let (azure, has_machines) = (Azure::start().await, mode == Mode::Machines);
    let mut world = with_quick_collection(setup(&azure, mode)).prepare().await;
    let _kubelets = azure.attach(&world).await;
    karpenter::class_and_pool(&world).await;
    karpenter::node(&world, &azure, "old-a", has_machines, karpenter::CLASS_HASH).await;
    karpenter::node(&world, &azure, "old-b", false, karpenter::CLASS_HASH).await;
    karpenter::node(&world, &azure, "old-stale", has_machines, "1").await;
    world.until("Karpenter's nodes are there", |view| view.nodes().len() == 3).await;
    azure.state().insert(json!({"id": vm_id("jumpbox"), "properties": {"provisioningState": "Succeeded"}}));
    world.services.start();

    // One call judges all three, so the others have been judged by now.
    world.until("what had drifted still has", |view| drift(view, "old-stale") == "NodeClassDrift").await;
    add_pool(&world, "spot", keys::SPOT, never_consolidates()).await;
    world.apply([deployment("job", 1, "1", &[in_pool("spot")])]).await;
    evict(&world, async |node| {
        let set = async |message: &str| {
            let condition = json!({"type": "PreemptionScheduled", "status": "True", "message": message});
            let status = Patch::Strategic(json!({"status": {"conditions": [condition]}}));
            world.api("Node").patch_status(node, &PatchParams::default(), &status).await.unwrap();
        };
        set("SpotRebalanceRecommendation Advisory").await;
        world
            .until("the advice is passed on", |view| view.has_event("NodeClaim", "SpotRebalanceRecommendation", ""))
            .await;
        world.check("and the node is kept", |view| claims_of(view, "spot").iter().all(|claim| !claim.is_deleted()));
        // Only the notice's deadline moves this pod.
        let pod = world.read(|view| view.pods("job")[0].name().to_owned());
        world.patch("Pod", &pod, json!({"metadata": {"annotations": {keys::DO_NOT_DISRUPT: "true"}}})).await;
        let time = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(20);
        set(&time.strftime("Preempt Scheduled: %a, %d %b %Y %T GMT. For more information, see the docs.").to_string())
            .await;
    })
    .await;
    evict(&world, async |vm| azure.state().evict(vm)).await;

    let orphan = karpenter::instance(&azure, "old-orphan", has_machines);
    azure.state().insert(json!({"id": nic_id("aks-old-lost"), "tags": karpenter::tags(), "properties": {}}));
    world.patch("AKSNodeClass", "default", json!({"spec": {"tags": {"team": "shop"}}})).await;
    world
        .eventually("the orphans are collected", async || {
            let state = azure.state();
            state.get(&vm_id(&orphan)).is_null() && state.get(&nic_id("aks-old-lost")).is_null()
        })
        .await;
    world
        .eventually("the tag is on the running nodes", async || {
            let state = azure.state();
            let first = if has_machines {
                &state.get(&machine_id("old-a"))["properties"]
            } else {
                state.get(&vm_id("aks-old-a"))
            };
            [first, state.get(&vm_id("aks-old-b")), state.get(&nic_id("aks-old-b"))]
                .iter()
                .all(|it| it["tags"]["team"] == "shop")
        })
        .await;
    world.check_always("no adopted node has drifted", |view| {
        drift(view, "old-a").is_empty() && drift(view, "old-b").is_empty()
    });
    world.check("they are all still there", |view| {
        claims_of(view, "old").iter().filter(|claim| !claim.is_deleted()).count() == 3
    });

    if has_machines {
        azure.state().get_mut(&machine_id("old-a")).unwrap()["properties"]["status"]["driftAction"] = "Recreate".into();
        world.until("AKS's wish is heard", |view| drift(view, "old-a") == "ClusterConfigDrift").await;
    }
    let old_kubelet = Patch::Merge(json!({"status": {"nodeInfo": {"kubeletVersion": "v1.33.0"}}}));
    world.api("Node").patch_status("aks-old-b", &PatchParams::default(), &old_kubelet).await.unwrap();
    world.until("an old kubelet drifts", |view| drift(view, "old-b") == "K8sVersionDrift").await;
    world.patch("AKSNodeClass", "default", json!({"spec": {"maxPods": 50}})).await;
    world.until("an edit drifts adopted nodes", |view| drift(view, "old-a") == "NodeClassDrift").await;

    world.scale("job", 0).await;
    world.until("the job has gone", |view| view.pods("job").is_empty()).await;
    world.delete("NodePool", "spot").await;
    for claim in ["old-a", "old-b", "old-stale"] {
        world.delete("NodeClaim", claim).await;
    }
    world.until("no claim is left", |view| view.claims().is_empty()).await;
    world.eventually("only what is not ours is left", async || azure.state().inventory() == ["jumpbox"]).await;
}

/// Waits for the job to run, takes its VM away, and waits for it to run on another.
async fn evict(world: &World, take: impl AsyncFn(&str)) {
    world.until_running("job", 1).await;
    let (claim, vm) = world
        .read(|view| claims_of(view, "spot").first().map(|it| (it.name().to_owned(), vm_of(it).to_owned())).unwrap());
    take(&vm).await;
    world
        .until("the eviction is recorded and the job has moved", |view| {
            let is_it =
                |event: &&Value| event["reason"] == "SpotInterrupted" && event["involvedObject"]["name"] == claim;
            view.all("Event").iter().any(is_it) && view.get("NodeClaim", &claim).is_null() && view.ready("job") == 1
        })
        .await;
}
