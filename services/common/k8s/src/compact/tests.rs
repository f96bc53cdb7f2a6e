use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::{Value, json};
use tenon_model::{self as model, BudgetSize, DoNotDisrupt, Effect, Object, Taint};

use super::*;
use crate::crds::{KwokNodeClass, NodeClaim, NodePool};

macro_rules! read {
    ($type:ty as $kind:ident, $($json:tt)+) => {
        match serde_json::from_value::<$type>(json!($($json)+)).unwrap().compact().unwrap() {
            Object::$kind(object) => object,
            other => panic!("{other:?}"),
        }
    };
}

fn pod(spec: Value) -> Arc<model::Pod> {
    read!(Pod as Pod, {"metadata": {"name": "p", "labels": {"hash": "1", "tenant": "a"}}, "spec": spec})
}

fn requests(spec: Value) -> String {
    pod(spec).shape.requests.to_string()
}

fn container(cpu: &str) -> Value {
    json!({"name": "c", "resources": {"requests": {"cpu": cpu}}})
}

fn sidecar(cpu: &str) -> Value {
    json!({"name": "s", "restartPolicy": "Always", "resources": {"requests": {"cpu": cpu}}})
}

fn spelt(requirements: &[model::Requirement]) -> Vec<String> {
    requirements.iter().map(ToString::to_string).collect()
}

#[test]
fn sidecars_add_up_and_run_beside_later_init_containers() {
    let with = |init: Value| requests(json!({"containers": [container("1500m")], "initContainers": init}));
    assert_eq!(with(json!([sidecar("1")])), "cpu=2500m,pods=1");
    assert_eq!(with(json!([sidecar("1"), container("3500m")])), "cpu=4500m,pods=1");
    assert_eq!(with(json!([container("3500m"), sidecar("1")])), "cpu=3500m,pods=1");
}

#[test]
fn limits_fill_missing_requests_and_overhead_is_added() {
    let resources = json!({"requests": {"cpu": 0.5, "memory": 0}, "limits": {"cpu": 2, "memory": "1Gi", "a.b/gpu": 1}});
    let spec = json!({"containers": [{"name": "c", "resources": resources}], "overhead": {"cpu": "250m"}});
    assert_eq!(requests(spec), "a.b/gpu=1,cpu=750m,pods=1");
}

#[test]
fn only_the_total_is_rounded() {
    let container = json!({"name": "c", "resources": {"requests": {"memory": "1.1Gi"}}});
    assert_eq!(requests(json!({"containers": [container, container]})), "memory=2362232013,pods=1");
}

#[test]
fn pod_level_resources_replace_the_containers() {
    let with = |resources: Value| requests(json!({"containers": [container("1")], "resources": resources}));
    assert_eq!(with(json!({"requests": {"cpu": "3"}})), "cpu=3,pods=1");
    assert_eq!(with(json!({"limits": {"cpu": "3", "memory": "1Gi"}})), "cpu=1,memory=1Gi,pods=1");
}

#[test]
fn a_resize_counts_its_larger_side_unless_it_is_infeasible() {
    let cpu = |wanted: &str, conditions: Value| {
        let status = json!({"name": "c", "resources": {"requests": {"cpu": "2"}}, "allocatedResources": {"cpu": "3"}});
        let pod = read!(Pod as Pod, {
            "metadata": {"name": "p"},
            "spec": {"containers": [container(wanted)]},
            "status": {"containerStatuses": [status], "conditions": conditions},
        });
        pod.shape.requests.get("cpu")
    };
    assert_eq!(cpu("1", json!([])), 3000);
    assert_eq!(cpu("8", json!([])), 8000);
    assert_eq!(cpu("8", json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}])), 3000);
}

#[test]
fn host_ports_include_sidecars_and_the_host_network() {
    let ports = |host_network: bool| {
        let pod = pod(json!({
            "hostNetwork": host_network,
            "initContainers": [
                {"name": "once", "ports": [{"containerPort": 1, "hostPort": 1}]},
                {"name": "s", "restartPolicy": "Always", "ports": [{"containerPort": 2, "hostPort": 2, "hostIP": "0.0.0.0"}]},
            ],
            "containers": [{"name": "c", "ports": [{"containerPort": 3, "protocol": "UDP"}]}],
        }));
        pod.shape
            .host_ports
            .iter()
            .map(|port| format!("{}:{}/{}", port.ip, port.port, port.protocol))
            .collect::<Vec<_>>()
    };
    assert_eq!(ports(false), [":2/TCP"]);
    assert_eq!(ports(true), [":2/TCP", ":3/UDP"]);
}

#[test]
fn label_keys_are_merged_once() {
    let merged = json!({"matchExpressions": [{"key": "hash", "operator": "In", "values": ["1"]}]});
    let pod = pod(json!({
        "topologySpreadConstraints": [{
            "topologyKey": "z", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": merged, "matchLabelKeys": ["hash", "absent"],
        }],
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": "z", "labelSelector": {}, "matchLabelKeys": ["hash"], "mismatchLabelKeys": ["tenant"]},
        ]}},
    }));
    let (spread, term) = (&pod.shape.spread[0], &pod.shape.anti_affinity[0]);
    assert_eq!(spelt(spread.selector.as_ref().unwrap()), ["hash In [1]"]);
    assert!(spread.honor_node_affinity && !spread.honor_node_taints);
    assert_eq!(spelt(term.selector.as_ref().unwrap()), ["hash In [1]", "tenant NotIn [a]"]);
    assert_eq!(term.namespaces, ["default"]);
}

#[test]
fn a_manifest_gets_the_defaults_of_the_api() {
    let pod = pod(json!({
        "priorityClassName": "system-node-critical",
        "volumes": [{"name": "tmp", "ephemeral": {}}, {"name": "data", "persistentVolumeClaim": {"claimName": "db"}}],
    }));
    assert_eq!(pod.volume_claims, ["default/p-tmp".into(), "default/db".into()]);
    assert_eq!((pod.shape.priority, pod.shape.critical), (2_000_001_000, true));
    assert_eq!(pod.shape.termination_grace_period, Duration::from_secs(30));
}

#[test]
fn do_not_disrupt_is_true_or_a_positive_duration() {
    let hour = DoNotDisrupt::For(Duration::from_secs(3600));
    for (value, meaning) in
        [("true", DoNotDisrupt::Always), ("1h", hour), ("0s", DoNotDisrupt::No), ("yes", DoNotDisrupt::Unreadable)]
    {
        let pod = read!(Pod as Pod, {"metadata": {"name": "p", "annotations": {"karpenter.sh/do-not-disrupt": value}}, "spec": {}});
        assert_eq!(pod.shape.do_not_disrupt, meaning, "{value}");
    }
}

#[test]
fn an_error_names_the_field_and_the_cause() {
    let error = |cpu: &str| {
        let template = json!({"spec": {"containers": [container("1"), container(cpu)]}});
        let set = json!({"metadata": {"name": "d"}, "spec": {"selector": {}, "template": template}});
        serde_json::from_value::<DaemonSet>(set).unwrap().compact().unwrap_err()
    };
    assert_eq!(error("1 core").field, "spec.template.spec.containers[1].resources.requests.cpu");
    assert_eq!(error("-1").cause, "\"-1\" is negative");
}

#[test]
fn daemon_pods_tolerate_a_cordon_and_forget_their_node_once_bound() {
    let set =
        read!(DaemonSet as DaemonSet, {"metadata": {"name": "d"}, "spec": {"selector": {}, "template": {"spec": {}}}});
    assert!(set.shape.tolerates(&Taint::new("node.kubernetes.io/unschedulable", Effect::NoSchedule)));
    assert!(!set.shape.tolerates(&Taint::new("node.kubernetes.io/network-unavailable", Effect::NoSchedule)));

    let terms = |node_name: &str| {
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": true});
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]});
        let affinity =
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
        let pod = read!(Pod as Pod, {"metadata": {"name": "p", "ownerReferences": [owner]}, "spec": {"nodeName": node_name, "affinity": affinity}});
        pod.shape.node_affinity.len()
    };
    assert_eq!((terms(""), terms("n")), (1, 0));
}

#[test]
fn a_budget_guards_a_pod_in_every_phase_in_which_it_may_be_running() {
    let is_guarded = |phase: &str| {
        let pod = read!(Pod as Pod, {"metadata": {"name": "p"}, "spec": {}, "status": {"phase": phase}});
        model::pdb_refusal(&pod, &[&model::Pdb::default()], 0).is_some()
    };
    assert_eq!(
        ["Pending", "Running", "Unknown", "Succeeded", "Failed"].map(is_guarded),
        [false, true, true, false, false]
    );
}

#[test]
fn a_node_keeps_the_order_of_its_taints() {
    let taints = json!([{"key": "z", "effect": "NoExecute"}, {"key": "a", "value": "1", "effect": "NoSchedule"}]);
    let node = read!(Node as Node, {"metadata": {"name": "n"}, "spec": {"taints": taints}, "status": {"capacity": {"cpu": 2}}});
    assert_eq!(node.taints.iter().map(ToString::to_string).collect::<Vec<_>>(), ["z:NoExecute", "a=1:NoSchedule"]);
    assert_eq!(node.allocatable.get("cpu"), 2000);
}

#[test]
fn a_pdb_whose_status_lags_allows_nothing() {
    let allowed = |generation: i64| {
        let status = json!({"observedGeneration": 1, "disruptionsAllowed": 3});
        read!(PodDisruptionBudget as Pdb, {"metadata": {"name": "b", "generation": generation}, "status": status})
            .disruptions_allowed
    };
    assert_eq!((allowed(1), allowed(2)), (3, 0));
}

#[test]
fn in_tree_volumes_get_their_csi_names_and_zones() {
    let volume = read!(PersistentVolume as Volume, {
        "metadata": {"name": "v", "labels": {"failure-domain.beta.kubernetes.io/zone": "a__b"}},
        "spec": {"awsElasticBlockStore": {"volumeID": "1"}},
    });
    assert_eq!(volume.driver.as_deref(), Some("ebs.csi.aws.com"));
    assert_eq!(spelt(&volume.node_affinity[0].labels), ["topology.kubernetes.io/zone In [a, b]"]);
    let class = read!(StorageClass as StorageClass, {"metadata": {"name": "s"}, "provisioner": "kubernetes.io/gce-pd"});
    assert_eq!((class.driver.as_str(), class.wait_for_first_consumer), ("pd.csi.storage.gke.io", false));
}

fn pool_with(path: &str, value: Value) -> Arc<model::NodePool> {
    pool_as(json!({"name": "p"}), path, value)
}

fn pool_as(metadata: Value, path: &str, value: Value) -> Arc<model::NodePool> {
    let mut spec =
        json!({"template": {"spec": {"requirements": [], "nodeClassRef": {"group": "g", "kind": "K", "name": "n"}}}});
    *path.split('.').fold(&mut spec, |parent, field| &mut parent[field]) = value;
    read!(NodePool as NodePool, {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": metadata, "spec": spec})
}

#[test]
fn a_pool_gets_the_defaults_of_its_schema() {
    let pool = pool_with("limits", json!({"cpu": 10, "nodes": "3"}));
    assert_eq!(pool.invalid, None);
    assert_eq!(pool.limits.to_string(), "cpu=10,nodes=3");
    assert_eq!(
        (pool.spec.expire_after, pool.consolidate_after),
        (Some(Duration::from_secs(720 * 3600)), Some(Duration::ZERO))
    );
    assert_eq!(pool.budgets[0].size, BudgetSize::Percent(10));
}

#[test]
fn a_faulty_pool_is_read_and_says_where() {
    let requirement =
        |key: &str, operator: &str, values: Value| json!([{"key": key, "operator": operator, "values": values}]);
    let taint = json!({"key": "a", "effect": "NoSchedule"});
    for (path, value, field) in [
        ("weight", json!(101), ""),
        ("template.metadata.labels", json!({"karpenter.sh/nodepool": "x"}), ""),
        ("template.metadata.labels", json!({"team": "a b"}), ".team"),
        ("template.spec.requirements", requirement("a", "Is", json!(["1"])), "[0].operator"),
        ("template.spec.requirements", requirement("a", "In", json!([])), "[0].values"),
        ("template.spec.requirements", requirement("a", "Gt", json!(["x"])), "[0].values"),
        ("template.spec.requirements", requirement("karpenter.sh/capacity-type", "In", json!(["Spot"])), "[0].values"),
        ("template.spec.requirements", requirement("kubernetes.io/hostname", "Exists", json!([])), "[0].key"),
        ("template.spec.taints", json!([taint, taint]), "[1]"),
        ("template.spec.expireAfter", json!("30d"), ""),
        ("template.spec.expireAfter", json!("1.5h"), ""),
        ("disruption.consolidationPolicy", json!("WhenUnderutilized"), ""),
        ("disruption.budgets", json!([{"nodes": "101%"}]), "[0].nodes"),
        ("disruption.budgets", json!([{"schedule": "@daily"}]), "[0]"),
        ("disruption.budgets", json!([{"schedule": "@daily", "duration": "30s"}]), "[0].duration"),
    ] {
        let pool = pool_with(path, value.clone());
        // A fault in the settings of disruption stops no launch.
        let (own, other) = match path.starts_with("disruption.") {
            true => (&pool.invalid_disruption, &pool.invalid),
            false => (&pool.invalid, &pool.invalid_disruption),
        };
        assert_eq!(*other, None, "{path}");
        let invalid = own.clone().unwrap_or_default();
        assert!(invalid.starts_with(&format!("spec.{path}{field}: ")), "{path}: {value} gave {invalid:?}");
    }
}

#[test]
fn what_only_a_newer_crd_allows_stops_no_launch() {
    let stored = |path: &str, value: Value| pool_as(json!({"name": "p", "uid": "1"}), path, value);
    let types = json!([{"key": "node.kubernetes.io/instance-type", "operator": "Exists", "minValues": 80}]);
    for (path, value, stops_disruption) in [
        ("weight", json!(1000), false),
        ("surplus", json!({"of": "fields"}), false),
        ("template.spec.requirements", types, false),
        ("template.spec.requirements", json!([{"key": "karpenter.sh/new", "operator": "Exists"}]), false),
        ("disruption.budgets", json!([{"nodes": "0", "reasons": ["Rebalanced"]}]), false),
        ("disruption.consolidationPolicy", json!("WhenCheaper"), true),
        ("template.spec.expireAfter", json!("30d"), true),
    ] {
        let pool = stored(path, value);
        assert_eq!((&pool.invalid, pool.invalid_disruption.is_some()), (&None, stops_disruption), "{path}");
    }
    let budget = |reasons: Value| {
        let pool = stored("disruption.budgets", json!([{"nodes": "1", "reasons": reasons}]));
        (pool.budget(model::Reason::Drifted, 9, Default::default()), pool.repair_budget(9, Default::default()))
    };
    let reasons = [json!(["Rebalanced"]), json!(["Rebalanced", "Drifted"]), json!(["Unhealthy"]), json!([])];
    assert_eq!(reasons.map(budget), [(9, None), (1, None), (9, Some(1)), (1, None)]);
}

#[test]
fn unreadable_budgets_allow_nothing_and_a_bad_cron_is_left_to_the_model() {
    assert_eq!(pool_with("disruption.budgets", json!([{"nodes": "many"}])).budgets[0].size, BudgetSize::Nodes(0));
    assert_eq!(
        pool_with("disruption.budgets", json!([{"schedule": "61 * * * *", "duration": "1h0m0s"}])).invalid,
        None
    );
}

#[test]
fn objects_are_read_as_karpenter_stores_them() {
    let claim = read!(NodeClaim as NodeClaim, {
        "metadata": {"name": "c"},
        "spec": {
            "expireAfter": "720h0m0s",
            "nodeClassRef": {"group": "g", "kind": "K", "name": "n"},
            "requirements": [{"key": "a", "operator": "Exists"}],
            "resources": {},
        },
        "status": {
            "providerID": "kwok://n",
            "conditions": [{"type": "Launched", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}],
        },
    });
    assert!(claim.is_launched() && claim.status.conditions.is_true("Launched"));

    let class = json!({"metadata": {"name": "default", "resourceVersion": "7"}});
    assert_eq!(serde_json::from_value::<KwokNodeClass>(class.clone()).unwrap().spec.node_registration_delay, None);
    let class = node_class(&serde_json::from_value(class).unwrap(), "g", "K").unwrap();
    assert_eq!(class.json, r#"{"metadata":{"name":"default"}}"#);
}

#[test]
fn a_deletion_cost_is_tenons_only_while_it_has_the_value_that_tenon_gave() {
    for (own, expected) in [("-7", (Some(-7), 0, false)), ("-20", (None, -7, true))] {
        let annotations = json!({model::keys::DELETION_COST: "-7", model::keys::SCALE_IN_COST: own});
        let pod =
            read!(Pod as Pod, {"metadata": {"name": "p", "annotations": annotations}, "spec": {"containers": []}});
        assert_eq!((pod.scale_in_cost, pod.shape.deletion_cost, pod.shape.has_deletion_cost), expected);
    }
}
