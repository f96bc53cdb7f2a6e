//! Scales two Deployments up and down, and watches what the autoscaler does about it.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use kube::core::ApiResource;
use kube::runtime::reflector::{self, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use tenon_model::Catalog;
use tokio::time::{Instant, sleep};

use super::display::{Screen, View};

const MANIFESTS: &str = include_str!("demo.yaml");
const REFRESH: Duration = Duration::from_millis(250);
/// Long enough to read the result of a step.
const PAUSE: Duration = Duration::from_secs(3);
const STEP_TIMEOUT: Duration = Duration::from_secs(180);

/// What is said, and the replicas of `web` and of `cache`.
const STEPS: [(&str, usize, usize); 3] = [
    ("Scaling up: 12 web pods spread over the zones, and 2 cache pods that may not share a node", 12, 2),
    ("Scaling up again: 60 web pods and 5 cache pods", 60, 5),
    ("Scaling down to zero: the empty nodes go", 0, 0),
];

/// Plays the steps, then goes on showing the cluster.
pub(super) async fn run(
    client: Client,
    catalog: &Catalog,
    screen: &Screen,
    kubectl: &str,
) -> anyhow::Result<Infallible> {
    apply(&client).await.context("applying the demonstration")?;
    let (nodes, pods) = (mirror::<Node>(&client), mirror::<Pod>(&client));
    let refresh = async || {
        sleep(REFRESH).await;
        let view = View::new(&nodes.state(), &pods.state(), catalog);
        screen.show(&view);
        view
    };

    let deployments = Api::<Deployment>::default_namespaced(client);
    for (story, web, cache) in STEPS {
        screen.say(&format!("\n{story}"));
        for (name, replicas) in [("web", web), ("cache", cache)] {
            let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
            deployments
                .patch(name, &PatchParams::default(), &patch)
                .await
                .with_context(|| format!("scaling {name}"))?;
        }
        let began = Instant::now();
        loop {
            let view = refresh().await;
            if view.running == web + cache && view.pending == 0 && (view.running > 0 || view.nodes.is_empty()) {
                screen.say(&format!("Done in {:.1} s: {}", began.elapsed().as_secs_f64(), view.summary()));
                break;
            } else if began.elapsed() > STEP_TIMEOUT {
                screen.say(&format!("Not settled after {STEP_TIMEOUT:?}. To see why: {kubectl} get events"));
                break;
            }
        }
        if web + cache > 0 {
            sleep(PAUSE).await;
        }
    }
    screen.say(&format!(
        "\nThe demonstration is over, and the cluster is yours until Ctrl-C. Try:\n  {kubectl} scale deployment web --replicas 200"
    ));
    loop {
        refresh().await;
    }
}

async fn apply(client: &Client) -> anyhow::Result<()> {
    for object in serde_saphyr::from_multiple::<DynamicObject>(MANIFESTS)? {
        let kind = GroupVersionKind::try_from(object.types.as_ref().context("an object has no kind")?)?;
        let resource = ApiResource::from_gvk(&kind);
        let api = match kind.kind.as_str() {
            "Deployment" => Api::default_namespaced_with(client.clone(), &resource),
            _ => Api::<DynamicObject>::all_with(client.clone(), &resource),
        };
        let created = api.create(&PostParams::default(), &object).await;
        created.with_context(|| format!("creating {} {}", kind.kind, object.name_any()))?;
    }
    Ok(())
}

fn mirror<K>(client: &Client) -> Store<K>
where
    K: Resource<DynamicType = ()> + Clone + std::fmt::Debug + serde::de::DeserializeOwned + Send + Sync + 'static,
{
    let (store, writer) = reflector::store();
    let changes = watcher(Api::<K>::all(client.clone()), watcher::Config::default()).default_backoff();
    tokio::spawn(changes.modify(|object| object.managed_fields_mut().clear()).reflect(writer).for_each(async |_| ()));
    store
}
