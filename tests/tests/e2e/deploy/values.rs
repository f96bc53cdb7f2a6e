//! What the chart's values do.

use std::fs;

use serde_json::{Value, json};
use tenon_tests::Json;
use tenon_tests::rendered::Chart;
use tenon_tests::tools::{output, repository};

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    objects.iter().find(|it| it["kind"] == kind && it.name() == name).unwrap_or_else(|| panic!("no {kind} {name}"))
}

/// With nothing added to the values.
fn bare(values: Value) -> Chart {
    Chart { namespace: "tenon", values }
}

#[test]
fn a_provider_and_its_clusters_name_must_be_given() {
    for (values, named) in [
        (json!({}), "name a provider"),
        (json!({"providers": ["aws"]}), "aws.env.CLUSTER_NAME"),
        (json!({"providers": ["azure"], "azure": {"env": {"CLUSTER_NAME": ""}}}), "azure.env.CLUSTER_NAME"),
        (json!({"providers": ["aws", "azure"], "aws": {"env": {"CLUSTER_NAME": "a"}}}), "azure.env.CLUSTER_NAME"),
    ] {
        let refusal = bare(values).helm("template").output().unwrap();
        let message = String::from_utf8_lossy(&refusal.stderr);
        assert!(!refusal.status.success() && message.contains(named), "{message}");
    }
    for given in [json!({"env": {"CLUSTER_NAME": "a"}}), json!({"extraArgs": ["--cluster-name", "a"]})] {
        find(&bare(json!({"providers": ["aws"], "aws": given})).objects(), "Deployment", "tenon-provider-aws");
    }
}

#[test]
fn a_setting_brings_its_rights_wherever_it_is_made() {
    let gates = |values: Value| {
        let objects = Chart::with(values).objects();
        let rules = find(&objects, "ClusterRole", "tenon-cluster-state-read")["rules"].to_string();
        ["nodeoverlays", "capacitybuffers"].map(|resource| rules.contains(resource))
    };
    let env = |value: Value| json!({"pods": {"env": {"FEATURE_GATES": value}}});
    assert_eq!(gates(json!({})), [false, false]);
    assert_eq!(gates(env(json!("CapacityBuffer=false, NodeOverlay=true"))), [true, false]);
    assert_eq!(gates(json!({"clusterState": {"extraArgs": ["--feature-gates=CapacityBuffer=1"]}})), [false, true]);
    assert_eq!(gates(env(json!({"configMapKeyRef": {"name": "a", "key": "b"}}))), [true, true]);

    let env = json!({"FEATURE_GATES": "NodeRepair=true", "SURGE": true, "LEADER_ELECTION_NAMESPACE": "karpenter"});
    let values = json!({"surge": false, "featureGates": {"StaticCapacity": true}, "pods": {"env": env}});
    let objects = Chart::with(values).objects();
    assert_eq!(find(&objects, "Role", "tenon-cluster-state-lease")["metadata"]["namespace"], "karpenter");
    let patches_pods = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["patch"]});
    assert!(
        find(&objects, "ClusterRole", "tenon-cluster-state-write")["rules"].as_array().unwrap().contains(&patches_pods)
    );
    assert!(
        find(&objects, "Deployment", "tenon-cluster-state").to_string().contains("StaticCapacity=true,NodeRepair=true")
    );
}

#[test]
fn as_a_subchart_it_takes_the_usual_values_and_renders_the_same_twice() {
    let (parent, digest) = (tempfile::tempdir().unwrap(), format!("sha256:{}", "0".repeat(64)));
    let on = json!({"enabled": true});
    let values = json!({"autoscaler": {
        "enabled": true,
        "providers": ["aws"],
        "namespaceOverride": "own",
        "commonLabels": {"team": "platform", "app.kubernetes.io/component": "ignored"},
        "monitoring": {"serviceMonitor": on, "alerts": on, "dashboard": on},
        "pods": {"topologySpreadConstraints": [{"topologyKey": "rack", "maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule"}]},
        "clusterState": {"serviceAccount": {"name": "leader"}},
        "aws": {"env": {"CLUSTER_NAME": "a"}, "image": {"digest": digest}, "serviceAccount": {"name": "karpenter", "create": false}},
    }, "global": {"unknown": 1}});
    let dependency = json!({"name": "tenon", "version": "*", "alias": "autoscaler", "condition": "autoscaler.enabled"});
    let chart = json!({"apiVersion": "v2", "name": "parent", "version": "1.0.0", "dependencies": [dependency]});
    fs::write(parent.path().join("Chart.yaml"), chart.to_string()).unwrap();
    fs::write(parent.path().join("values.yaml"), values.to_string()).unwrap();
    output(
        Chart::bare_helm()
            .arg("package")
            .arg(repository().join("deploy/chart"))
            .arg("-d")
            .arg(parent.path().join("charts")),
    );
    let render = || output(Chart::bare_helm().args(["template", "platform"]).arg(parent.path()));
    let text = render();
    assert_eq!(text, render());

    let objects: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
    for object in &objects {
        assert_eq!(object.label("team"), "platform", "{object}");
        assert!(
            [json!(null), json!("own"), json!("kube-system")].contains(&object["metadata"]["namespace"]),
            "{object}"
        );
    }
    let pod = &find(&objects, "Deployment", "tenon-provider-aws")["spec"]["template"];
    assert_eq!((pod.label("team"), pod.label("app.kubernetes.io/component")), ("platform", "provider-aws"));
    assert_eq!(pod["spec"]["containers"][0]["image"], format!("localhost/tenon-provider-aws:0.1.0@{digest}"));
    assert_eq!(pod["spec"]["serviceAccountName"], "karpenter");
    let spread = &pod["spec"]["topologySpreadConstraints"][0];
    assert_eq!(spread["topologyKey"], "rack");
    assert_eq!(spread["labelSelector"]["matchLabels"]["app.kubernetes.io/component"], "provider-aws");
    let accounts: Vec<_> = objects.iter().filter(|it| it["kind"] == "ServiceAccount").map(Json::name).collect();
    assert_eq!(accounts, ["tenon-certificates", "leader", "tenon-scheduler", "tenon-clean-up"]);
    assert_eq!(find(&objects, "ClusterRoleBinding", "tenon-cluster-state-write")["subjects"][0]["name"], "leader");

    let read = |file| fs::read_to_string(repository().join("deploy/monitoring").join(file)).unwrap();
    let alerts: Value = serde_saphyr::from_str(&read("alerts.yaml")).unwrap();
    assert_eq!(find(&objects, "PrometheusRule", "tenon-alerts")["spec"], alerts);
    assert_eq!(find(&objects, "ConfigMap", "tenon-dashboard")["data"]["tenon.json"], read("dashboard.json"));
    assert_eq!(find(&objects, "ServiceMonitor", "tenon-metrics")["spec"]["endpoints"][0]["port"], "metrics");
}

#[test]
fn a_shadow_has_no_right_to_write_in_a_hook_either() {
    let mut helm = Chart::bare_helm();
    helm.arg("template").arg(repository().join("deploy/chart")).args(["--set", "providers={kwok}", "--is-upgrade"]);
    assert!(output(&mut helm).contains("tenon-clean-up"));
    assert!(!output(helm.args(["--set", "shadow=true"])).contains("tenon-clean-up"));
}
