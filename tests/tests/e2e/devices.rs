//! Pods that claim GPUs by dynamic resource allocation.

use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tenon_tests::allocations::ExclusiveDevices;
use tenon_tests::objects::*;
use tenon_tests::{Json, Setup, View, World};

use crate::inspect::{json_with, until_it_says};
use crate::setup;

const DRIVER: &str = "gpu.example.com";

fn gpu_type(gpus: u32, price: f64) -> Value {
    let gpu = |index| json!({"name": format!("gpu-{index}"), "capacity": {"memory": {"value": "40Gi"}}});
    let devices = json!({"devices": [{"driver": DRIVER, "devices": (0..gpus).map(gpu).collect::<Value>()}]});
    merged(instance_type(&format!("G{gpus}"), 8 * gpus, 32 * gpus, price), devices)
}

fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// A Deployment, and the template from which each of its pods claims one GPU.
fn claiming(app: &str, replicas: usize, selector: &str) -> [Value; 2] {
    let one = json!({"deviceClassName": DRIVER, "selectors": [{"cel": {"expression": selector}}]});
    let template = json!({"spec": {"devices": {"requests": [{"name": "gpu", "exactly": one}]}}});
    let claims = json!({"spec": {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": app}]}});
    [resource("ResourceClaimTemplate", app, template), deployment(app, replicas, "1", &[claims])]
}

/// Allocates a new claim the device that another has, as a faulty kube-scheduler would.
async fn allocate_twice(world: &World) -> kube::Result<()> {
    let claims = world.api("ResourceClaim");
    let all = claims.list(&Default::default()).await.unwrap();
    let held = all.iter().map(|claim| &claim.data).find(|claim| claim["status"]["reservedFor"].is_array()).unwrap();
    world.apply([resource("ResourceClaim", "second", held["spec"].clone())]).await;
    let status = Patch::Merge(json!({"status": {"allocation": held["status"]["allocation"]}}));
    claims.patch_status("second", &PatchParams::default(), &status).await.map(drop)
}

#[tokio::test]
async fn pods_with_claims_get_the_cheapest_gpus_and_are_consolidated_and_drifted() {
    let instance_types = vec![instance_type("S", 2, 8, 0.1), gpu_type(1, 1.0), gpu_type(4, 3.6), gpu_type(8, 6.8)];
    let world = Setup { instance_types, ..setup() }.start().await;
    let exclusive = ExclusiveDevices::enforce(&world).await;
    world.add_pool("default", json!({}), &[("fault-driver-delay", "3s")]).await;
    let class = json!({"selectors": [{"cel": {"expression": format!("device.driver == '{DRIVER}'")}}]});
    let large = format!("device.capacity['{DRIVER}'].memory.compareTo(quantity('30Gi')) >= 0");
    world.apply([resource("DeviceClass", DRIVER, class)]).await;
    world.apply(claiming("train", 8, &large)).await;
    world.apply(claiming("greedy", 1, &large.replace("30Gi", "80Gi"))).await;
    let runs_on = |pods, types: &'static [&str]| {
        move |view: &View| view.ready("train") == pods && view.is_steady() && view.types() == types
    };
    world.until("eight pods share the largest type", runs_on(8, &["G8"])).await;
    world.check("nothing else was bought", |view| view.ever("NodeClaim") == 1);

    let (node, greedy) = (world.names("Node").remove(0), world.read(|view| view.pods("greedy")[0].name().to_owned()));
    until_it_says(&world, &format!("explain node {node}"), &["8 of 8 of gpu.example.com allocated"]).await;
    let why = ["ResourceClaimTemplate default/greedy", "Ask for fewer or other devices"];
    until_it_says(&world, &format!("explain pod {greedy}"), &why).await;
    until_it_says(&world, "top", &["DEVICES", "8/8"]).await;

    let refusal = allocate_twice(&world).await.unwrap_err().to_string();
    assert!(refusal.contains("has that device"), "{refusal}");
    drop(exclusive);
    allocate_twice(&world).await.unwrap();
    until_it_says(&world, &format!("explain node {node}"), &["is allocated to 2 claims"]).await;
    world.delete("ResourceClaim", "second").await;
    let _exclusive = ExclusiveDevices::enforce(&world).await;

    world.scale("train", 4).await;
    world.until("a smaller type has taken over", runs_on(4, &["G4"])).await;
    world.scale("train", 5).await;
    world.until("one more GPU is bought", runs_on(5, &["G1", "G4"])).await;
    let plan = json_with(&world, "plan", &["\"launch\": []", "\"remove\": []"]).await;
    assert_eq!(plan["pricePerHour"]["settled"], 4.6);

    world.patch("NodePool", "default", json!({"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}})).await;
    let is_new = |view: &View| view.nodes().iter().all(|node| node.label("v") == "2");
    world.until("both are replaced", |view| is_new(view) && runs_on(5, &["G1", "G4"])(view)).await;
    world.read(|view| {
        for claim in view.history().filter(|it| it.kind == "NodeClaim" && it.object.is("Initialized")) {
            let (name, node) = (claim.object.name(), claim.object.node_name());
            let published = view.first("ResourceSlice", |it| it.object["spec"]["nodeName"] == node).unwrap();
            let initialized = view.first("NodeClaim", |it| it.object.name() == name && it.object.is("Initialized"));
            assert!(Some(published) < initialized, "{name} was initialised before its driver had published");
        }
    });
}
