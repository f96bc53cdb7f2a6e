//! Keeps kube-scheduler from giving one device to two claims.
//!
//! In a burst, kube-scheduler 1.34.3 now and then overlooks a device that it has just allocated. An admission webhook
//! refuses that second allocation, and kube-scheduler then tries the pod again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use k8s_openapi::ByteString;
use kube::api::{DynamicObject, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::https::HttpsListener;
use crate::{Json, World};

/// For the namespace `default`, and for devices that cannot be shared. Dropping it lifts the rule.
pub struct ExclusiveDevices {
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl ExclusiveDevices {
    /// Returns once the API server asks the webhook.
    pub async fn enforce(world: &World) -> Self {
        let [certificate, key] =
            ["server.crt", "server.key"].map(|file| std::fs::read(world.plane.dir().join(file)).unwrap());
        let (listener, claims) = (HttpsListener::bind(&certificate, &key).await, world.api("ResourceClaim"));
        let (url, was_asked) = (listener.url(), Arc::new(AtomicBool::new(false)));
        let (asked, api) = (was_asked.clone(), claims.clone());
        let router = axum::Router::new().fallback(async move |axum::Json(review): axum::Json<Value>| {
            asked.store(true, Ordering::Relaxed);
            axum::Json(answer(&api, &review["request"]).await)
        });
        let server = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future()));

        let rule = json!({
            "apiGroups": ["resource.k8s.io"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"],
            "resources": ["resourceclaims", "resourceclaims/status"],
        });
        let webhook = json!({
            "name": "exclusive-devices.tenon.dev", "rules": [rule], "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": url, "caBundle": ByteString(world.plane.ca_pem().into())},
            "sideEffects": "None", "failurePolicy": "Ignore", "timeoutSeconds": 30,
        });
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "exclusive-devices"}, "webhooks": [webhook],
        });
        world.apply([configuration]).await;

        let probe = json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": "probe"}});
        let (probe, dry_run) =
            (serde_json::from_value(probe).unwrap(), PostParams { dry_run: true, field_manager: None });
        let is_in_force = async || claims.create(&dry_run, &probe).await.is_ok() && was_asked.load(Ordering::Relaxed);
        world.eventually("the API server asks the webhook", is_in_force).await;
        Self { _server: server }
    }
}

async fn answer(claims: &Api<DynamicObject>, request: &Value) -> Value {
    // The first allocation is stored before kube-scheduler loses sight of it, so a fresh list has it.
    let (claim, stored) = (&request["object"], claims.list(&Default::default()).await.unwrap());
    let is_wanted = |held| devices(claim).any(|wanted| wanted == held);
    let holder = stored.iter().find(|other| other.name_any() != claim.name() && devices(&other.data).any(is_wanted));
    let status = holder.map(|holder| json!({"message": format!("{} has that device", holder.name_any())}));
    let response = json!({"uid": request["uid"], "allowed": holder.is_none(), "status": status});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

fn devices(claim: &Value) -> impl Iterator<Item = [&Value; 3]> {
    let results = claim["status"]["allocation"]["devices"]["results"].as_array().into_iter().flatten();
    results.map(|it| [&it["driver"], &it["pool"], &it["device"]])
}
