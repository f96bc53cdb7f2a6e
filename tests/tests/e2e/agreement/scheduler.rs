//! A real kube-scheduler that can be asked where a pod fits, and told which of those nodes to use.
//!
//! It calls an extender with the nodes that passed all of its own filters. Ours reports them, and lets through only
//! the node that an annotation on the pod names. Pinning by affinity would instead change what spread constraints count.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::Duration;

use axum::body::Bytes;
use futures::future::join_all;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::resource::v1::{DeviceClass, ResourceClaim, ResourceSlice};
use k8s_openapi::api::storage::v1::{CSINode, StorageClass};
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tenon::control_plane::{ControlPlane, Options, Programs};
use tenon_k8s::client::KubeArgs;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

const TARGET: &str = "example.com/node";
/// A profile with no filter but for devices, whose verdict shows what kube-scheduler knows of.
const CENSUS: &str = "census";
/// Kubernetes 1.34 has these off.
const DEVICE_GATES: [&str; 3] = ["DRAConsumableCapacity", "DRAPartitionableDevices", "DRAExtendedResource"];
const POLL: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(60);

pub trait Kind: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned> Kind for K {}

pub struct Scheduler {
    pub client: Client,
    /// A pod's UID, and the nodes that passed.
    passed: mpsc::UnboundedReceiver<(String, BTreeSet<String>)>,
    /// How many times it has been asked what it knows, if the cluster has devices.
    censuses: Option<u32>,
    _plane: ControlPlane,
}

pub struct Verdict {
    pub nodes: BTreeSet<String>,
    /// kube-scheduler's words, if no node passed.
    pub message: String,
}

impl Scheduler {
    pub async fn start(has_devices: bool) -> Self {
        let (report, passed) = mpsc::unbounded_channel();
        let filter = async move |body: Bytes| {
            let call: Value = serde_json::from_slice(&body).unwrap();
            let (pod, nodes): (_, BTreeSet<String>) =
                (&call["Pod"]["metadata"], serde_json::from_value(call["NodeNames"].clone()).unwrap());
            let chosen: Vec<_> = nodes.iter().filter(|node| pod["annotations"][TARGET] == **node).cloned().collect();
            report.send((pod["uid"].as_str().unwrap().to_owned(), nodes)).unwrap();
            json!({"NodeNames": chosen}).to_string()
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let off = json!({"disabled": [{"name": "*"}]});
        let devices = json!({"disabled": [{"name": "*"}], "enabled": [{"name": "DynamicResources"}]});
        let config = json!({
            "percentageOfNodesToScore": 100,
            "profiles": [
                {"schedulerName": "default-scheduler", "plugins": {"postFilter": off}},
                {"schedulerName": CENSUS, "plugins": {"preFilter": devices, "filter": devices, "postFilter": off}},
            ],
            "extenders": [{"urlPrefix": format!("http://{}", listener.local_addr().unwrap()), "filterVerb": "filter", "nodeCacheCapable": true}],
        });
        tokio::spawn(
            axum::serve(listener, axum::Router::new().route("/filter", axum::routing::post(filter))).into_future(),
        );

        let options = Options {
            scheduler_config: Some(config.to_string()),
            without_controller_manager: true,
            feature_gates: if has_devices { DEVICE_GATES.into() } else { vec![] },
            ..Options::default()
        };
        let plane = ControlPlane::start(&Programs::locate().await.unwrap(), options).await.unwrap();
        let unthrottled = KubeArgs { kube_client_qps: 100_000, ..KubeArgs::for_file(plane.kubeconfig()) };
        Self { client: unthrottled.client().await.unwrap(), passed, censuses: has_devices.then_some(0), _plane: plane }
    }

    pub fn all<K: Kind<Scope = ClusterResourceScope>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    pub fn within<K: Kind<Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Creates a pod and sees which nodes pass. It is bound if `target` is among them, and deleted otherwise.
    pub async fn offer(&mut self, mut pod: Value, target: Option<&str>) -> Verdict {
        pod["metadata"]["annotations"][TARGET] = target.unwrap_or_default().into();
        let api = self.within::<Pod>(pod["metadata"]["namespace"].as_str().unwrap());
        let pod = create(&api, pod).await;
        let (name, uid) = (pod.name_any(), pod.uid().unwrap());
        let passed = async {
            loop {
                let (about, nodes) = self.passed.recv().await.unwrap();
                if about == uid {
                    return Verdict { nodes, message: String::new() };
                }
            }
        };
        // The extender is not called when no node passes.
        let refused = until(async || {
            let conditions = api.get(&name).await.unwrap().status?.conditions?;
            let refusal = conditions.into_iter().find(|it| it.reason.as_deref() == Some("Unschedulable"))?;
            Some(Verdict { nodes: BTreeSet::new(), message: refusal.message? })
        });
        let verdict = tokio::select! {
            biased;
            verdict = passed => verdict,
            verdict = async { tokio::time::sleep(POLL).await; refused.await } => verdict,
        };
        if !target.is_some_and(|target| verdict.nodes.contains(target)) {
            api.delete(&name, &at_once()).await.unwrap();
        }
        verdict
    }

    /// Waits until kube-scheduler knows of these nodes and no others, and of every change to devices so far.
    pub async fn learn(&mut self, nodes: &BTreeSet<String>) {
        let spec = json!({"schedulerName": CENSUS, "containers": [{"name": "main", "image": "pause"}]});
        let mut probe = json!({"metadata": {"namespace": "default", "name": CENSUS}, "spec": spec});
        self.censuses = self.censuses.map(|count| count + 1);
        // A watch keeps the order, so one who knows of the newest class, slice and claim knows of all.
        if let Some(name) = self.censuses.map(|count| format!("{CENSUS}-{count}")) {
            let (metadata, driver) = (json!({"name": name}), format!("{name}.example.com"));
            let class = json!({"selectors": [{"cel": {"expression": format!("device.driver == '{driver}'")}}]});
            let pool = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
            let slice = json!({"driver": driver, "allNodes": true, "pool": pool, "devices": [metadata]});
            let claim = json!({"devices": {"requests": [{"name": CENSUS, "exactly": {"deviceClassName": name}}]}});
            create(&self.all::<DeviceClass>(), json!({"metadata": metadata, "spec": class})).await;
            create(&self.all::<ResourceSlice>(), json!({"metadata": metadata, "spec": slice})).await;
            create(&self.within::<ResourceClaim>("default"), json!({"metadata": metadata, "spec": claim})).await;
            probe["spec"]["resourceClaims"] = json!([{"name": CENSUS, "resourceClaimName": name}]);
        }
        until(async || (self.offer(probe.clone(), None).await.nodes == *nodes).then_some(())).await;
    }

    /// Deletes the nodes with a label, their CSINodes, their slices and the pods on them.
    pub async fn remove_labelled(&self, label: &str, namespaces: &[&str]) {
        let selected = ListParams::default().labels(label);
        join_all(namespaces.iter().map(|namespace| delete_all(self.within::<Pod>(namespace), &selected))).await;
        tokio::join!(
            delete_all(self.all::<Node>(), &selected),
            delete_all(self.all::<CSINode>(), &selected),
            delete_all(self.all::<ResourceSlice>(), &selected)
        );
    }

    /// Leaves only the namespaces.
    pub async fn clear(&mut self, namespaces: &[&str]) {
        let everything = ListParams::default();
        self.remove_labelled("", namespaces).await;
        join_all(namespaces.iter().map(|it| delete_all(self.within::<PersistentVolumeClaim>(it), &everything))).await;
        tokio::join!(
            delete_all(self.all::<PersistentVolume>(), &everything),
            delete_all(self.all::<StorageClass>(), &everything),
            delete_all(self.all::<DeviceClass>(), &everything)
        );
        for api in namespaces.iter().map(|it| self.within::<ResourceClaim>(it)) {
            let (release, params) = (Patch::Merge(json!({"metadata": {"finalizers": null}})), PatchParams::default());
            for claim in api.list(&everything).await.unwrap().iter().filter(|it| !it.finalizers().is_empty()) {
                api.patch(&claim.name_any(), &params, &release).await.unwrap();
            }
            delete_all(api, &everything).await;
        }
        self.learn(&BTreeSet::new()).await;
    }
}

fn at_once() -> DeleteParams {
    DeleteParams::default().grace_period(0)
}

async fn delete_all<K: Kind>(api: Api<K>, selected: &ListParams) {
    api.delete_collection(&at_once(), selected).await.unwrap();
}

pub async fn create<K: Kind>(api: &Api<K>, object: Value) -> K {
    post(api, object, false).await
}

/// The object as the API server would store it.
pub async fn dry_run<K: Kind>(api: &Api<K>, object: Value) -> K {
    post(api, object, true).await
}

async fn post<K: Kind>(api: &Api<K>, object: Value, dry_run: bool) -> K {
    let typed = serde_json::from_value(object.clone()).unwrap();
    api.create(&PostParams { dry_run, field_manager: None }, &typed)
        .await
        .unwrap_or_else(|error| panic!("{object}: {error}"))
}

pub async fn until<T>(mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            match look().await {
                Some(found) => return found,
                None => tokio::time::sleep(POLL).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.expect("kube-scheduler did not get there in time")
}
