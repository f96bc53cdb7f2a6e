use std::process::Command;

use serde_json::json;
use tenon::control_plane::{ControlPlane, Options, Programs};
use tenon::install_missing_crds;
use tenon_k8s::client::KubeArgs;

use crate::support::*;

const SECRET: &str = "hunter2";

#[tokio::test]
async fn a_snapshot_has_no_secrets_and_replays_as_the_cluster_plans() {
    let programs = Programs::locate().await.unwrap();
    let options = Options { without_controller_manager: true, audit: true, ..Options::default() };
    let plane = ControlPlane::start(&programs, options).await.unwrap();
    let on_cluster =
        |mut command: Command, input: &str| run(command.arg("--kubeconfig").arg(plane.autoscaler_kubeconfig()), input);
    let snapshot = || {
        let mut command = tenon();
        command.arg("snapshot");
        on_cluster(command, "").succeeded().stdout
    };
    assert_eq!(plan_text(snapshot()).json()["launch"], json!([]), "a cluster without the CRDs can be saved");

    install_missing_crds(&KubeArgs::for_file(plane.kubeconfig()).client().await.unwrap()).await.unwrap();
    let container = json!({
        "name": "main",
        "image": SECRET,
        "command": [SECRET],
        "args": [SECRET],
        "env": [{"name": "PASSWORD", "value": SECRET}],
        "lifecycle": {"preStop": {"exec": {"command": [SECRET]}}},
        "resources": {"requests": {"cpu": "3"}},
    });
    let spec = json!({"containers": [container], "nodeSelector": {"topology.kubernetes.io/zone": "b"}});
    let volume = json!({
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": "disk", "volumeHandle": "1", "volumeAttributes": {"password": SECRET}},
    });
    let config = json!([{"opaque": {"driver": "gpu.example.com", "parameters": {"licence": SECRET}}}]);
    let claim =
        json!({"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}], "config": config}});
    let objects = [
        with(pool(), json!({"spec": {"template": {"metadata": {"annotations": {"token": SECRET}}}}})),
        with(pod("bare", spec.clone()), json!({"metadata": {"annotations": {"token": SECRET}}})),
        workload("Deployment", "web", spec, json!({"replicas": 0})),
        object(
            "karpenter.kwok.sh/v1alpha1",
            "KWOKNodeClass",
            "default",
            json!({"metadata": {"annotations": {"token": SECRET}}}),
        ),
        object("v1", "Secret", "password", json!({"stringData": {"password": SECRET}})),
        object("v1", "PersistentVolume", "disk", json!({"spec": volume})),
        object("resource.k8s.io/v1", "DeviceClass", "gpu", json!({"spec": {"config": config}})),
        object("resource.k8s.io/v1", "ResourceClaim", "gpu", json!({"spec": claim})),
        object("resource.k8s.io/v1", "ResourceClaimTemplate", "gpu", json!({"spec": {"spec": claim}})),
    ];
    let mut kubectl = Command::new(&programs.kubectl);
    kubectl.arg("--kubeconfig").arg(plane.kubeconfig()).arg("--cache-dir").arg(plane.dir().join("cache"));
    run(kubectl.args(["apply", "-f", "-"]), list(&objects)).succeeded();

    let saved = snapshot();
    assert!(!saved.contains(SECRET) && !saved.contains("last-applied"), "{saved}");
    assert_eq!(saved.matches("deviceClassName").count(), 2, "{saved}");
    let live = without_timing(on_cluster(plan_command(), "").json());
    assert_eq!((&live["launch"][0]["instanceType"], &live["launch"][0]["zone"]), (&json!("M"), &json!("b")));
    assert_eq!(without_timing(plan_text(&saved).json()), live);

    let mut what_if = plan_command();
    what_if.args(["-f", "-"]);
    let scaled = on_cluster(what_if, &deployment("web", 2, "1").to_string()).json();
    assert_eq!(column(&scaled, "launch", "pods"), ["default/bare", "default/web-0", "default/web-1"]);
    assert_eq!(std::fs::read_to_string(plane.audit_log()).unwrap_or_default(), "", "neither command may write");

    plan_text(saved.replacen("tenon.dev/v1", "tenon.dev/v2", 1)).refused(&["its format is v2"]);
}
