//! ProvisioningRequests: all of a job's nodes, or none.

use serde_json::{Value, json};
use tenon_model::keys;
use tenon_tests::objects::*;
use tenon_tests::{Json, View, World};

use crate::inspect::until_it_says;
use crate::setup;

const ATOMIC: &str = "best-effort-atomic-scale-up";

/// A request for pods that each fill a node of the type L in the pool `name`, and their template.
fn request(name: &str, class: &str, count: usize, template: &[Value]) -> [Value; 2] {
    let template = workload("", name, "7", &[template, &[in_pool(name)]].concat())["spec"]["template"].take();
    let spec = json!({
        "provisioningClassName": format!("{class}.autoscaling.x-k8s.io"),
        "podSets": [{"count": count, "podTemplateRef": {"name": name}}],
    });
    [
        json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": name}, "template": template}),
        json!({"apiVersion": "autoscaling.x-k8s.io/v1", "kind": "ProvisioningRequest", "metadata": {"name": name}, "spec": spec}),
    ]
}

fn claims<'a>(view: &'a View, pool: &str) -> Vec<&'a Value> {
    view.claims().into_iter().filter(|claim| claim.label(keys::NODE_POOL) == pool).collect()
}

fn launched(view: &View, pool: &str) -> usize {
    let own = view.history().filter(|it| it.kind == "Node" && it.added && it.object.name().contains(pool));
    own.count()
}

/// Also checks that a condition held by then. Each kind has its own watch, so only the history tells what came first.
async fn until_provisioned(world: &World, name: &str, what: &str, condition: impl Fn(&View) -> bool) {
    let is_provisioned = |view: &View| view.get("ProvisioningRequest", name).is("Provisioned");
    world.until(&format!("{name} is Provisioned and {what}"), |view| is_provisioned(view) && condition(view)).await;
    world.check_always(&format!("{what} once {name} is Provisioned"), |view| !is_provisioned(view) || condition(view));
}

#[tokio::test]
async fn a_request_gets_all_its_nodes_or_none_and_holds_them_for_its_pods() {
    let world = setup().start().await;
    tokio::join!(with_quota_for_seven(&world), with_quota_for_eight(&world), in_one_zone(&world));
}

async fn with_quota_for_seven(world: &World) {
    world.add_pool("seven", only_types(&["L"]), &[("fault-vcpu-quota", "63")]).await;
    world.apply(request("seven", ATOMIC, 8, &[])).await;
    let has_failed = |view: &View| {
        let condition = view.get("ProvisioningRequest", "seven").condition("Provisioned");
        let message = condition["message"].as_str().unwrap_or_default();
        condition["reason"] == "CapacityIsNotFound" && message.contains("quota") && message.contains("given back")
    };
    world.until("it says why, and has no node", |view| has_failed(view) && claims(view, "seven").is_empty()).await;
    until_it_says(world, "explain provisioningrequest seven", &["Pending", "quota", "Raise the limit or quota"]).await;
    until_it_says(world, "top", &["ProvisioningRequest default/seven (8 pods), Pending"]).await;
    world.check_always("it was never Provisioned", |view| !view.get("ProvisioningRequest", "seven").is("Provisioned"));
}

async fn with_quota_for_eight(world: &World) {
    world.add_pool("eight", only_types(&["L"]), &[("fault-vcpu-quota", "72")]).await;
    world.apply(request("eight", ATOMIC, 8, &[])).await;
    let are_ready = |view: &View| claims(view, "eight").iter().filter(|it| it.is("Ready")).count() == 8;
    until_provisioned(world, "eight", "its nodes are ready", are_ready).await;
    let claim = world.read(|view| claims(view, "eight")[0].name().to_owned());
    until_it_says(world, &format!("explain nodeclaim {claim}"), &["booked for ProvisioningRequest default/eight"])
        .await;

    let [_, mut check] = request("eight", "check-capacity", 1, &[]);
    check["metadata"]["name"] = "check".into();
    world.apply([check]).await;
    let reason = |view: &View| view.get("ProvisioningRequest", "check").condition("Provisioned")["reason"].clone();
    world.until("booked room is not found again", |view| reason(view) == "CapacityIsNotFound").await;
    world.delete("ProvisioningRequest", "check").await;

    world.apply([deployment("job", 8, "7", &[in_pool("eight"), annotated(keys::CONSUMES_REQUEST[0], "eight")])]).await;
    let has_ended = |view: &View| view.get("ProvisioningRequest", "eight").is("BookingExpired");
    world.until("its pods have their room", |view| view.ready("job") == 8 && has_ended(view)).await;
    world.check("no other node was bought", |view| launched(view, "eight") == 8);
}

async fn in_one_zone(world: &World) {
    let sold_out = format!("{}=a|b", keys::ZONE);
    world.add_pool("zonal", only_types(&["L"]), &[("fault-no-capacity", &sold_out)]).await;
    let term = json!({"topologyKey": keys::ZONE, "labelSelector": {"matchLabels": {"app": "zonal"}}});
    let together =
        json!({"spec": {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}});
    world.apply(request("zonal", ATOMIC, 3, &[together])).await;
    until_provisioned(world, "zonal", "all are in the zone with machines", |view| {
        let staying = claims(view, "zonal").into_iter().filter(|claim| !claim.is_deleted());
        Vec::from_iter(staying.map(|claim| claim.label(keys::ZONE))) == ["c"; 3]
    })
    .await;
}
