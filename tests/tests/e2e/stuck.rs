//! Ways in which pods have sat Pending without a word. Times are printed, with `--nocapture`.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::FutureExt;
use serde_json::{Value, json};
use tenon::control_plane::Options;
use tenon_model::keys;
use tenon_tests::objects::*;
use tenon_tests::proxy::{EventFate, Fate};
use tenon_tests::{Json, Setup, View, World};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::inspect::until_it_says;
use crate::setup;

/// For a pool's spec.
fn labelled(weight: u32, labels: Value) -> Value {
    json!({"weight": weight, "template": {"metadata": {"labels": labels}}})
}

/// For a pod template.
fn for_team(team: &str) -> Value {
    json!({"spec": {"nodeSelector": {"team": team}}})
}

fn claims_ever<'a>(view: &'a View, pool: &str) -> Vec<&'a Value> {
    let added = view.history().filter(|change| change.kind == "NodeClaim" && change.added);
    added.map(|change| &*change.object).filter(|claim| claim.label(keys::NODE_POOL) == pool).collect()
}

/// How many pods a pool's claims have been bought for, repeats included.
fn bought_for(view: &View, pool: &str) -> usize {
    claims_ever(view, pool).iter().map(|claim| claim.annotation(keys::PLANNED_PODS).split(',').count()).sum()
}

/// How many of an app's pods have an event of Tenon's with these words.
fn told(view: &View, app: &str, words: &str) -> usize {
    let events = view.all("Event").into_iter().filter(|event| event["source"]["component"] == "tenon");
    let saying = events.filter(|event| event["message"].as_str().is_some_and(|message| message.contains(words)));
    let pods: BTreeSet<_> = saying.filter_map(|event| event["involvedObject"]["name"].as_str()).collect();
    view.pods(app).iter().filter(|pod| pods.contains(pod.name())).count()
}

fn runs_in(view: &View, app: &str, replicas: usize, pool: &str) -> bool {
    let is_there = |pod: &&Value| view.get("Node", pod.node_name()).label(keys::NODE_POOL) == pool;
    view.ready(app) == replicas && view.pods(app).iter().all(is_there)
}

async fn timed(world: &World, since: Instant, what: &str, condition: impl Fn(&View) -> bool) {
    world.until(what, condition).await;
    println!("{:5.1} s until {what}", since.elapsed().as_secs_f64());
}

/// A starved machine can cost the leader its Lease.
async fn terms(world: &World) -> usize {
    let lease = world.api("Lease").get("karpenter-leader-election").await.unwrap();
    lease.data["spec"]["leaseTransitions"].as_u64().unwrap_or(0) as usize + 1
}

fn first_pod(world: &World, app: &str) -> String {
    world.read(|view| view.pods(app)[0].name().to_owned())
}

#[tokio::test]
async fn a_rule_that_only_kube_scheduler_knows_is_worked_around() {
    let term = json!({"matchExpressions": [{"key": "blessed", "operator": "Exists"}]});
    let args =
        json!({"addedAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    let profiles = json!({"profiles": [{"pluginConfig": [{"name": "NodeAffinity", "args": args}]}]});
    let control_plane = Options { scheduler_config: Some(profiles.to_string()), ..Options::default() };
    let world = Setup { control_plane, ..setup() }.start().await;
    world.add_pool("web", labelled(1, json!({"team": "web", "blessed": "yes"})), &[]).await;
    world.add_pool("preferred", labelled(100, json!({"team": "api"})), &[]).await;
    world.add_pool("second", labelled(1, json!({"team": "api", "blessed": "yes"})), &[]).await;
    world.add_pool("hopeless", labelled(1, json!({"team": "doomed"})), &[]).await;
    let room = json!({"cpu": "8", "memory": "32Gi", "pods": "110"});
    let metadata = json!({"name": "roomy", "labels": {"team": "web", keys::ZONE: "a"}, "annotations": {"kwok.x-k8s.io/node": "fake"}});
    let status = json!({"capacity": room, "allocatable": room});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status});
    world.api("Node").create(&Default::default(), &serde_json::from_value(node).unwrap()).await.unwrap();
    let is_open = |node: &Value| node.is("Ready") && node["spec"]["taints"].is_null();
    world.until("a node with room is Ready", |view| is_open(view.get("Node", "roomy"))).await;

    let began = Instant::now();
    let replicas = [("web", 1), ("api", 1), ("doomed", 4)];
    world.apply(replicas.map(|(app, replicas)| deployment(app, replicas, "2", &[for_team(app)]))).await;
    let beside_a_node = async {
        let both_views = |view: &View| told(view, "web", "fits node roomy") + told(view, "web", "didn't match") == 2;
        timed(&world, began, "the pod has both views", both_views).await;
        timed(&world, began, "it runs on a new node", |view| runs_in(view, "web", 1, "web")).await;
        // The node with room would take it for nothing, so this is the verdict of a search that knows better.
        let node = world.read(|view| view.pods("web")[0].node_name().to_owned());
        world.check("in another zone", |view| view.get("Node", &node).label(keys::ZONE) != "a");
        until_it_says(&world, &format!("explain node {node}"), &["no way was found"]).await;
        world.check("and is not evicted", |view| runs_in(view, "web", 1, "web") && claims_ever(view, "web").len() == 1);
    };
    let in_another_pool = async {
        timed(&world, began, "a pod that a new node refused runs in another pool", |view| {
            runs_in(view, "api", 1, "second")
        })
        .await;
        world.check("the first was tried once", |view| claims_ever(view, "preferred").len() == 1);
    };
    let nowhere = async {
        world
            .until("pods that no node will do for are told", |view| told(view, "doomed", "refused it a new node") >= 3)
            .await;
        timed(&world, began, "a machine is tried for one of them", |view| bought_for(view, "hopeless") > 4).await;
        until_it_says(&world, "explain nodepool hopeless", &["kube-scheduler refused it", "Find the rule"]).await;
    };
    tokio::join!(beside_a_node, in_another_pool, nowhere);
    let most = 5 + began.elapsed().as_secs() as usize / 150;
    world.check("the launches thin out", |view| bought_for(view, "hopeless") <= most);
}

#[tokio::test]
async fn a_quota_and_machines_that_never_join_are_named_and_heal() {
    let flags = vec!["--registration-timeout=8s"];
    let instance_types = vec![instance_type("L", 8, 32, 0.4)];
    let world = Setup { instance_types, cluster_state_flags: flags, ..setup() }.start().await;
    let (spent, silent) = ([("fault-vcpu-quota", "1")], [("fault-never-joins", "true")]);
    for (pool, weight, team, faults) in [
        ("spent", 1, "quota", &spent[..]),
        ("silent", 1, "join", &silent),
        ("spent-first", 100, "fallback", &spent),
        ("silent-next", 50, "fallback", &silent),
        ("spare", 1, "fallback", &[]),
    ] {
        world.add_pool(pool, merged(never_consolidates(), labelled(weight, json!({"team": team}))), faults).await;
    }
    let large = requesting(json!({"memory": "8Gi"}));
    world
        .apply(["quota", "join", "fallback"].map(|app| deployment(app, 20, "1", &[for_team(app), large.clone()])))
        .await;

    let failure = async |pool: &str| {
        let failed = |view: &View| {
            view.first("NodeClaim", |it| it.object.is_deleted() && it.object.label(keys::NODE_POOL) == pool)
        };
        world.until("a claim fails", |view| failed(view).is_some()).await;
        Instant::now()
    };
    let cause_and_cure = async |app: &str, pool: &str, cause: &str, remedy: &str| {
        let failed = failure(pool).await;
        timed(&world, failed, &format!("20 pods say {cause:?}"), |view| told(view, app, cause) == 20).await;
        until_it_says(&world, &format!("explain pod {}", first_pod(&world, app)), &[cause, remedy]).await;
        until_it_says(&world, &format!("explain nodepool {pool}"), &[cause, remedy]).await;
        world.throughout(Duration::from_secs(12), "the pods wait", |view| view.ready(app) == 0).await;
        // Five nodes hold the pods. Some may be bought twice before a leader sees the fault, and then one a pause.
        let claims = world.read(|view| claims_ever(view, pool).len());
        let most = 12 * terms(&world).await + failed.elapsed().as_secs() as usize / 30;
        println!("{claims} claims of pool {pool} so far");
        assert!(claims <= most, "claims churn\n{}", world.report());
        world.apply([class(pool, &[])]).await;
        timed(&world, Instant::now(), &format!("pool {pool} has healed"), |view| runs_in(view, app, 20, pool)).await;
    };
    let fallback = async {
        let failed = failure("spent-first").await;
        timed(&world, failed, "the next pool is tried", |view| !claims_ever(view, "silent-next").is_empty()).await;
        let failed = failure("silent-next").await;
        timed(&world, failed, "a pool that works has the pods", |view| runs_in(view, "fallback", 20, "spare")).await;
    };
    tokio::join!(
        cause_and_cure("quota", "spent", "quota of 1 vCPUs", "Raise the quota"),
        cause_and_cure("join", "silent", "has not joined", "Mend the cause"),
        fallback,
    );
    until_it_says(&world, "history spent", &["InsufficientCapacityError: node class spent uses 0 of its quota"]).await;
}

#[tokio::test]
async fn a_claim_that_is_gone_before_its_create_returns_freezes_nothing() {
    let (world, proxy) = setup().start_behind_proxy().await;
    world.add_pool("sold-out", never_consolidates(), &[("fault-no-capacity", "*")]).await;
    world.add_pool("healthy", never_consolidates(), &[]).await;
    let (saw_deletion, deletion) = watch::channel(false);
    proxy.on_event(move |path, line| {
        saw_deletion.send_modify(|seen| *seen |= path.contains("/nodeclaims") && line.contains("\"type\":\"DELETED\""));
        EventFate::Pass
    });
    proxy.on_call(move |call| {
        let mut deletion = deletion.clone();
        if call.method == "POST" && call.path.contains("/nodeclaims") {
            Fate::HoldReply(async move { drop(deletion.wait_for(|seen| *seen).await) }.boxed())
        } else {
            Fate::Pass
        }
    });
    world.apply([deployment("doomed", 1, "1", &[in_pool("sold-out")])]).await;
    world.until("a claim has come and gone", |view| view.first("NodeClaim", |change| change.gone).is_some()).await;

    world.apply([deployment("web", 1, "1", &[in_pool("healthy")])]).await;
    world.until("a pod of the healthy pool runs", |view| runs_in(view, "web", 1, "healthy")).await;
    let top = until_it_says(&world, "top --once", &["is unavailable"]).await;
    assert!(top.contains("default/doomed"), "the late reply left no claim for the pod to wait on:\n{top}");
}
