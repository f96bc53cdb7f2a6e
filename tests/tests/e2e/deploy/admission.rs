//! `helm install` and `kubectl apply -k` against the real API server. There is no kubelet, so the pods stay Pending.

use std::process::Command;

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tenon::control_plane::{ControlPlane, Options, Programs};
use tenon_k8s::client::KubeArgs;
use tenon_tests::rendered::{Chart, eventually, may};
use tenon_tests::tools::{output, repository};

/// Pod security is enforced when a Deployment's pods are created, so each must come to exist.
async fn until_admitted(client: &Client, namespace: &str) {
    let wanted = [
        ("certificates", 1),
        ("cluster-state", 2),
        ("scheduler", 2),
        ("provider-kwok", 2),
        ("provider-aws", 2),
        ("provider-azure", 2),
    ];
    let api = Api::<Pod>::namespaced(client.clone(), namespace);
    for (component, replicas) in wanted {
        let params = ListParams::default().labels(&format!("app.kubernetes.io/component={component}"));
        let enough = async || Some(api.list(&params).await.unwrap().items).filter(|pods| pods.len() >= replicas);
        for pod in eventually(&format!("the pods of {component} in {namespace}"), enough).await {
            let (name, spec) = (pod.name_any(), pod.spec.unwrap());
            let has_token = spec.volumes.iter().flatten().any(|volume| volume.name.starts_with("kube-api-access"));
            assert_eq!(has_token, !["scheduler", "provider-aws"].contains(&component), "{name}");
            assert_eq!(spec.priority, Some(2_000_000_000), "{name}");
        }
    }
}

#[tokio::test]
async fn the_chart_and_the_manifests_install_under_the_restricted_profile_with_few_rights() {
    let programs = Programs::locate().await.unwrap();
    let plane = ControlPlane::start(&programs, Options::default()).await.unwrap();
    let client = KubeArgs::for_file(plane.kubeconfig()).client().await.unwrap();
    let on_cluster = |mut command: Command| {
        command.env("KUBECONFIG", plane.kubeconfig()).env("HOME", plane.dir()).current_dir(repository());
        command
    };
    let kubectl = |args: &str| {
        let mut command = on_cluster(Command::new(&programs.kubectl));
        command.args(args.split(' '));
        command
    };

    output(&mut kubectl("create -f deploy/crds"));
    output(&mut kubectl("create namespace by-helm"));
    output(&mut kubectl("label namespace by-helm pod-security.kubernetes.io/enforce=restricted"));
    let values = json!({"providers": ["kwok", "aws", "azure"], "lease": {"name": "mine", "namespace": "default"}});
    output(&mut on_cluster(Chart { namespace: "by-helm", ..Chart::with(values) }.helm("install")));
    until_admitted(&client, "by-helm").await;

    let may = async |account: &str, verb: &str, resource: &str, namespace: &str, name: &str| {
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let attributes =
            json!({"verb": verb, "group": group, "resource": resource, "namespace": namespace, "name": name});
        may(&client, "by-helm", &format!("tenon-{account}"), &attributes).await
    };
    let lease = "leases.coordination.k8s.io";
    eventually("the Lease's role", async || {
        may("cluster-state", "update", lease, "default", "mine").await.then_some(())
    })
    .await;
    for (account, verb, resource, namespace, name) in [
        ("cluster-state", "update", lease, "default", "another"),
        ("cluster-state", "get", "secrets", "by-helm", "tenon-authority"),
        ("cluster-state", "list", lease, "", ""),
        ("cluster-state", "patch", "deployments.apps", "default", "web"),
        ("cluster-state", "create", "pods", "default", ""),
        ("cluster-state", "delete", "nodepools.karpenter.sh", "", "default"),
        ("certificates", "get", "secrets", "by-helm", "another"),
        ("certificates", "create", "secrets", "by-helm", ""),
        ("provider-azure", "list", "secrets", "kube-system", ""),
        ("provider-aws", "list", "nodes", "", ""),
        ("scheduler", "list", "pods", "", ""),
    ] {
        assert!(!may(account, verb, resource, namespace, name).await, "{account} may {verb} {resource}");
    }
    output(on_cluster(Chart::bare_helm()).args(["uninstall", "tenon", "--namespace", "by-helm", "--no-hooks"]));

    for provider in ["aws", "azure", "kwok"] {
        output(&mut kubectl(&format!("apply --warnings-as-errors -k deploy/manifests/{provider}")));
    }
    until_admitted(&client, "tenon").await;
    for namespace in ["by-helm", "tenon"] {
        let refusal = kubectl(&format!("run unrestricted --image=pause --namespace={namespace}")).output().unwrap();
        let message = String::from_utf8_lossy(&refusal.stderr);
        assert!(message.contains("violates PodSecurity \"restricted"), "{message}");
    }
}
