//! The rendered ServiceAccounts and their rights, on the real API server.

use std::fs;
use std::path::Path;

use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use tenon::control_plane::ControlPlane;

use super::eventually;
use crate::Json;

/// Deployments are left out: their pods would be pending, which every test would notice.
const APPLIED: [&str; 6] = ["ServiceAccount", "ClusterRole", "Role", "ClusterRoleBinding", "RoleBinding", "FlowSchema"];

/// Returns once the rights are in force.
pub(super) async fn install(client: &Client, namespace: &str, objects: &[Value]) {
    apply(client, &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})).await;
    for object in objects.iter().filter(|object| APPLIED.iter().any(|kind| object["kind"] == *kind)) {
        apply(client, object).await;
    }
    for binding in objects.iter().filter(|object| object["roleRef"].is_object()) {
        let is_role = |role: &&Value| role["rules"].is_array() && role.name() == binding["roleRef"]["name"];
        let rule = &objects.iter().find(is_role).expect("a binding without its role")["rules"][0];
        let account = binding["subjects"][0]["name"].as_str().unwrap();
        let attributes = json!({
            "namespace": binding["metadata"]["namespace"], "group": rule["apiGroups"][0],
            "resource": rule["resources"][0], "name": rule["resourceNames"][0], "verb": rule["verbs"][0],
        });
        eventually(binding.name(), async || may(client, namespace, account, &attributes).await.then_some(())).await;
    }
}

/// Asks the API server whether a ServiceAccount may do what the `resourceAttributes` say.
pub async fn may(client: &Client, namespace: &str, account: &str, attributes: &Value) -> bool {
    let spec =
        json!({"user": format!("system:serviceaccount:{namespace}:{account}"), "resourceAttributes": attributes});
    let review: SubjectAccessReview = serde_json::from_value(json!({"spec": spec})).unwrap();
    Api::all(client.clone()).create(&PostParams::default(), &review).await.unwrap().status.unwrap().allowed
}

async fn apply(client: &Client, object: &Value) {
    let typed: DynamicObject = serde_json::from_value(object.clone()).unwrap();
    let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(typed.types.as_ref().unwrap()).unwrap());
    let api: Api<DynamicObject> = match &typed.metadata.namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    api.patch(object.name(), &PatchParams::apply("test"), &Patch::Apply(object)).await.unwrap();
}

/// In place of the token and namespace that the kubelet would mount.
pub(super) async fn write_kubeconfig(client: &Client, plane: &ControlPlane, namespace: &str, account: &str, to: &Path) {
    let request = json!({"spec": {"expirationSeconds": 24 * 3600}});
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), namespace);
    let reply: Value = accounts.create_subresource("token", account, &PostParams::default(), &request).await.unwrap();
    let mut config: Value = serde_json::from_slice(&fs::read(plane.kubeconfig()).unwrap()).unwrap();
    config["users"][0]["user"] = json!({"token": reply["status"]["token"]});
    config["contexts"][0]["context"]["namespace"] = namespace.into();
    fs::write(to, config.to_string()).unwrap();
}
