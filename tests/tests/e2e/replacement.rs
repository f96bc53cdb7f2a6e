//! Drift, expiry and room for DaemonSets: replacement first, and with surge, successor first.

use serde_json::{Value, json};
use tenon_model::keys;
use tenon_tests::objects::*;
use tenon_tests::{Json, Role, Setup, View, World};

use crate::setup;

async fn relabel(world: &World, pool: &str, version: &str) {
    world.patch("NodePool", pool, json!({"spec": {"template": {"metadata": {"labels": {"version": version}}}}})).await;
}

fn expires_after(period: &str) -> Value {
    merged(never_consolidates(), json!({"template": {"spec": {"expireAfter": period}}}))
}

fn first_eviction(view: &View) -> usize {
    view.first("Pod", |change| change.object.is_deleted() || change.gone).expect("no pod has gone")
}

/// A condition for `check_always`: once `holds` has been true, it stays so.
fn from_then_on(holds: impl Fn(&View) -> bool) -> impl FnMut(&View) -> bool {
    let mut begun = false;
    move |view| {
        begun |= holds(view);
        !begun || holds(view)
    }
}

#[tokio::test]
async fn a_new_daemon_set_gets_room() {
    let world = setup().start().await;
    world.add_pool("default", json!({}), &[]).await;
    world.apply([deployment("web", 2, "1", &[])]).await;
    world.until_running("web", 2).await;
    world.check("one small node is full", |view| view.types() == ["S"]);
    world.apply([workload("DaemonSet", "logs", "500m", &[])]).await;
    world
        .until("all run", |view| view.ready("web") == 2 && view.ready("logs") == view.nodes().len() && view.is_steady())
        .await;
    world.check_always("a replica is Ready", from_then_on(|view| view.ready("web") > 0));
}

#[tokio::test]
async fn a_failing_pool_does_not_starve_drift_in_another() {
    let world = setup().start().await;
    for name in ["a", "b"] {
        world
            .add_pool(name, merged(never_consolidates(), only_types(&[if name == "a" { "S" } else { "M" }])), &[])
            .await;
        world.apply([deployment(name, 2, if name == "a" { "2" } else { "4" }, &[in_pool(name)])]).await;
        world.until_running(name, 2).await;
    }
    let nodes_of = |view: &View, pool: &str| -> Vec<Value> {
        view.nodes().into_iter().filter(|node| node.label(keys::NODE_POOL) == pool).cloned().collect()
    };
    world.apply([class("a", &[("fault-no-capacity", "*")])]).await;
    relabel(&world, "a", "2").await;
    world
        .until("its move is rolled back", |view| view.has_event("NodeClaim", "DisruptionRolledBack", "replacement"))
        .await;

    relabel(&world, "b", "2").await;
    world
        .until("the other pool is done", |view| {
            nodes_of(view, "b").iter().map(|node| node.label("version")).eq(["2", "2"])
                && view.ready("b") == 2
                && view.is_steady()
        })
        .await;
    world.check("the first keeps its nodes and pods", |view| nodes_of(view, "a").len() == 2 && view.ever("Pod") == 6);
    world.check("they show as drifted", |view| {
        view.claims().iter().filter(|claim| claim.condition("Drifted")["reason"] == "NodePoolDrifted").count() == 2
    });
}

#[tokio::test]
async fn a_new_leader_finishes_a_providers_drift_and_never_takes_down_both_replicas() {
    let mut world = Setup { cluster_states: 2, ..setup() }.start().await;
    world.add_pool("default", never_consolidates(), &[]).await;
    world.apply([deployment("web", 2, "1", &[annotated("tenon.dev/fault-ready-delay", "3s")])]).await;
    world.until_running("web", 2).await;
    let (old, leader) = (world.names("NodeClaim").remove(0), world.services.leader().await);

    world.apply([class("default", &[("image", "v2"), ("fault-boot-delay", "5s")])]).await;
    world.until("a replacement is under way", |view| view.claims().len() == 2).await;
    world.check("the reason is the provider's", |view| {
        view.get("NodeClaim", &old).condition("Drifted")["reason"] == "ImageDrift"
    });
    world.services.process(Role::ClusterState, leader).kill();
    world
        .until("it has taken over", |view| {
            view.get("NodeClaim", &old).is_null() && view.ready("web") == 2 && view.is_steady()
        })
        .await;
    world.check("the same replacement served", |view| {
        view.ever("NodeClaim") == 2 && view.claims()[0]["status"]["imageID"] == "v2"
    });
    world.check_always("a replica is Ready", from_then_on(|view| view.ready("web") > 0));
}

#[tokio::test]
async fn a_cohort_expires_one_at_a_time_with_replacements_first() {
    const LIFETIME: i64 = 200;
    let world = setup().start().await;
    let spec = merged(expires_after(&format!("{LIFETIME}s")), json!({"disruption": {"budgets": [{"nodes": "1"}]}}));
    world.add_pool("default", spec, &[("fault-boot-delay", "3s")]).await;
    world.apply([deployment("web", 5, "1", &[one_per_node("web")])]).await;
    world.until_running("web", 5).await;
    let cohort = world.names("NodeClaim");
    for name in &cohort {
        world
            .until("one more of the cohort has gone", |view| {
                cohort.iter().filter(|name| view.get("NodeClaim", name).is_null()).count()
                    > cohort.iter().position(|it| it == name).unwrap()
            })
            .await;
    }

    world.check_always("one goes at a time", |view| {
        view.claims()
            .iter()
            .filter(|claim| (claim.is("DisruptionReason") || claim.is_deleted()) && !claim.is("InstanceTerminating"))
            .count()
            <= 1
    });
    world.check_always(
        "five nodes are ready",
        from_then_on(|view| view.claims().iter().filter(|claim| claim.is("Ready") && !claim.is_deleted()).count() >= 5),
    );
    world.check("none outlived its time", |view| {
        let time = |claim: &Value, field: &str| {
            claim["metadata"][field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
        };
        let mut gone = view.history().filter(|change| change.kind == "NodeClaim" && change.gone);
        gone.all(|change| {
            time(&change.object, "deletionTimestamp") - time(&change.object, "creationTimestamp") <= LIFETIME
        })
    });
}

#[tokio::test]
async fn a_lone_gpu_pod_outlives_its_node_without_downtime_and_returns_to_spot() {
    let gpu = json!({"resources": {"nvidia.com/gpu": "1"}, "offerings": [offering(keys::ON_DEMAND, 1.0), offering(keys::SPOT, 0.3)]});
    let world = Setup { instance_types: vec![merged(instance_type("G", 4, 16, 1.0), gpu)], ..setup() }.start().await;
    let on_demand = json!({"template": {"spec": {"requirements": [is_in(keys::CAPACITY_TYPE, &[keys::ON_DEMAND])]}}});
    world.add_pool("default", merged(expires_after("70s"), on_demand), &[("fault-boot-delay", "2s")]).await;
    let template = [
        requesting(json!({"nvidia.com/gpu": "1"})),
        annotated(keys::SURGE, "true"),
        annotated("tenon.dev/fault-ready-delay", "2s"),
    ];
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "model"}, "spec": {"selector": {"app": "model"}, "ports": [{"port": 80}]}});
    world.apply([deployment("model", 1, "1", &template), service, pdb("model", 1)]).await;
    world.until_running("model", 1).await;
    let old = world.names("NodeClaim").remove(0);
    world.patch("NodePool", "default", json!({"spec": {"template": {"spec": {"requirements": []}}}})).await;

    world.until("the node has been replaced", |view| view.get("NodeClaim", &old).is_null()).await;
    world.check("the replacement is spot, and was Ready before the first eviction", |view| {
        let ready = view.first("NodeClaim", |change| {
            change.object.label(keys::CAPACITY_TYPE) == keys::SPOT && change.object.is("Ready")
        });
        ready.unwrap() < first_eviction(view)
    });
    let serving = |view: &View| {
        let slices =
            view.all("EndpointSlice").into_iter().filter(|slice| slice.label("kubernetes.io/service-name") == "model");
        slices
            .flat_map(|slice| slice["endpoints"].as_array().into_iter().flatten())
            .any(|endpoint| endpoint["conditions"]["ready"] == true)
    };
    world.check("the Service has an endpoint", serving);
    world.check_always("the Service has an endpoint", from_then_on(serving));
}

#[tokio::test]
async fn a_claim_that_is_updated_while_it_expires_counts_once() {
    let world = setup().start().await;
    world.add_pool("default", expires_after("20s"), &[]).await;
    world.apply([deployment("web", 1, "1", &[annotated(keys::DO_NOT_DISRUPT, "true")])]).await;
    world.until_running("web", 1).await;
    let claim = world.names("NodeClaim").remove(0);
    let mut updates = 0;
    let mut update = async || {
        updates += 1;
        world.patch("NodeClaim", &claim, annotated("updates", &updates.to_string())).await;
    };
    while !world.read(|view| view.get("NodeClaim", &claim).is_deleted()) {
        update().await;
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    for _ in 0..100 {
        update().await;
    }
    world.until("its drain has begun", |view| view.has_event("Node", "FailedDraining", keys::DO_NOT_DISRUPT)).await;
    world.check("there is one event", |view| {
        view.events("NodeClaim", "DisruptionTerminating") == ["Disrupting NodeClaim: Expired"]
    });
    assert_eq!(
        world.services.metric(Role::ClusterState, 0, "karpenter_nodeclaims_disrupted_total", "").await,
        Some(1.0)
    );
}

#[tokio::test]
async fn surge_rolls_back_for_a_successor_that_is_never_ready_and_says_when_it_cannot_apply() {
    let world = Setup { cluster_state_flags: vec!["--surge-timeout=8s"], ..setup() }.start().await;
    for name in ["sick", "recreate"] {
        world.add_pool(name, never_consolidates(), &[]).await;
        world.patch("NodePool", name, annotated(keys::SURGE, "true")).await;
    }
    // Only the first pod passes its readiness gate, by hand.
    let gated = json!({"spec": {"readinessGates": [{"conditionType": "example.com/warm"}]}});
    let recreate = merged(
        deployment("recreate", 1, "1", &[in_pool("recreate")]),
        json!({"spec": {"strategy": {"type": "Recreate"}}}),
    );
    world.apply([deployment("sick", 1, "1", &[in_pool("sick"), gated]), recreate]).await;
    world.until("it runs", |view| view.pods("sick").iter().any(|pod| pod["status"]["phase"] == "Running")).await;
    let pod = world.read(|view| view.pods("sick")[0].name().to_owned());
    let warm = json!({"status": {"conditions": [{"type": "example.com/warm", "status": "True"}]}});
    world.api("Pod").patch_status(&pod, &Default::default(), &kube::api::Patch::Strategic(warm)).await.unwrap();
    world.until("both are Ready", |view| view.ready("sick") + view.ready("recreate") == 2 && view.is_steady()).await;

    relabel(&world, "sick", "2").await;
    relabel(&world, "recreate", "2").await;
    world
        .until("the one that cannot surge is told why", |view| view.has_event("Pod", "SurgeSkipped", "Recreate"))
        .await;
    world
        .until("the other is rolled back", |view| {
            view.has_event("NodeClaim", "DisruptionRolledBack", "did not become Ready")
        })
        .await;
    world
        .until("its ReplicaSet has it back, and no other", |view| {
            let pods = view.pods("sick");
            pods.len() == 1
                && pods[0].name() == pod
                && pods[0]["metadata"]["ownerReferences"][0]["kind"] == "ReplicaSet"
                && pods[0].annotation(keys::RELEASED).is_empty()
        })
        .await;
}
