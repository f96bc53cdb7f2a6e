//! One test's cluster.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::runtime::watcher::{self, Event};
use kube::runtime::{WatchStreamExt, watcher as watch_objects};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tenon::control_plane::{ControlPlane, Options, Programs};
use tenon_k8s::client::KubeArgs;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::proxy::Proxy;
use crate::rendered::Chart;
use crate::{Cloud, Json, Role, Services, View, objects};

/// Only a broken test waits this long, however busy the machine.
pub const PATIENCE: Duration = Duration::from_secs(240);

/// Each kind that tests name: its group, its version and whether it is namespaced.
const KINDS: [(&str, &str, &str, bool); 36] = [
    ("Node", "", "v1", false),
    ("Pod", "", "v1", true),
    ("Event", "", "v1", true),
    ("NodeClaim", "karpenter.sh", "v1", false),
    ("NodePool", "karpenter.sh", "v1", false),
    ("EndpointSlice", "discovery.k8s.io", "v1", true),
    ("KWOKNodeClass", "karpenter.kwok.sh", "v1alpha1", false),
    ("NodeOverlay", "karpenter.sh", "v1alpha1", false),
    ("CapacityBuffer", "autoscaling.x-k8s.io", "v1beta1", true),
    ("ProvisioningRequest", "autoscaling.x-k8s.io", "v1", true),
    ("ResourceSlice", "resource.k8s.io", "v1", false),
    ("ResourceClaim", "resource.k8s.io", "v1", true),
    ("ResourceClaimTemplate", "resource.k8s.io", "v1", true),
    ("DeviceClass", "resource.k8s.io", "v1", false),
    ("Commitment", "tenon.dev", "v1alpha1", false),
    ("PodTemplate", "", "v1", true),
    ("Deployment", "apps", "v1", true),
    ("DaemonSet", "apps", "v1", true),
    ("StatefulSet", "apps", "v1", true),
    ("ReplicationController", "", "v1", true),
    ("Job", "batch", "v1", true),
    ("Namespace", "", "v1", false),
    ("ResourceQuota", "", "v1", true),
    ("PersistentVolume", "", "v1", false),
    ("PersistentVolumeClaim", "", "v1", true),
    ("StorageClass", "storage.k8s.io", "v1", false),
    ("ValidatingAdmissionPolicy", "admissionregistration.k8s.io", "v1", false),
    ("ValidatingAdmissionPolicyBinding", "admissionregistration.k8s.io", "v1", false),
    ("ValidatingWebhookConfiguration", "admissionregistration.k8s.io", "v1", false),
    ("Service", "", "v1", true),
    ("ConfigMap", "", "v1", true),
    ("Lease", "coordination.k8s.io", "v1", true),
    ("PodDisruptionBudget", "policy", "v1", true),
    ("PriorityClass", "scheduling.k8s.io", "v1", false),
    ("VolumeAttachment", "storage.k8s.io", "v1", false),
    ("CustomResourceDefinition", "apiextensions.k8s.io", "v1", false),
];
/// The first of [`KINDS`] are in the view.
const WATCHED: usize = 11;

#[derive(Clone)]
pub struct Setup {
    /// The `tenon` command.
    pub program: &'static str,
    pub instance_types: Vec<Value>,
    pub cluster_states: usize,
    pub schedulers: usize,
    /// Replicas of the KWOK provider, which also plays the [kubelets](crate::kubelets) of other clouds' machines.
    pub providers: usize,
    pub clouds: Vec<Cloud>,
    pub cluster_state_flags: Vec<&'static str>,
    /// For every service.
    pub env: Vec<(&'static str, String)>,
    /// Installed before Tenon's own, which then fill the gaps.
    pub crds: Vec<Value>,
    pub control_plane: Options,
    /// Run the services as this chart would.
    pub chart: Option<Chart>,
}

impl Setup {
    /// One replica of each service, and the types S, M and L.
    /// `TENON_UNDER_TEST` names another build to use in place of `program`.
    pub fn new(program: &'static str) -> Self {
        Self {
            program: std::env::var("TENON_UNDER_TEST").map_or(program, |other| other.leak()),
            instance_types: objects::small_medium_large(),
            cluster_states: 1,
            schedulers: 1,
            providers: 1,
            clouds: vec![],
            cluster_state_flags: vec![],
            env: vec![],
            crds: vec![],
            control_plane: Options::default(),
            chart: Chart::from_environment(),
        }
    }

    /// With a feature gate on, also in the chart if there is one.
    pub fn with_gate(mut self, gate: &str) -> Self {
        match &mut self.chart {
            Some(chart) => chart.values["featureGates"] = json!({gate: true}),
            None => self.env.push(("FEATURE_GATES", format!("{gate}=true"))),
        }
        self
    }

    /// Starts the control plane and the services.
    pub async fn start(self) -> World {
        let mut world = self.prepare().await;
        world.services.start();
        world
    }

    /// As [`Self::start`], with a proxy between cluster-state and the API server.
    pub async fn start_behind_proxy(self) -> (World, Proxy) {
        let mut world = self.prepare().await;
        if world.services.rendered.is_some() {
            // The proxy calls the API server as the autoscaler, who should have cluster-state's rights and no more.
            std::fs::copy(&world.services.cluster_state_kubeconfig, world.plane.autoscaler_kubeconfig()).unwrap();
        }
        let proxy = Proxy::start(&world.plane).await;
        world.services.cluster_state_kubeconfig = proxy.kubeconfig().to_owned();
        world.services.start();
        (world, proxy)
    }

    /// Starts the control plane alone.
    pub async fn prepare(self) -> World {
        let programs = Programs::locate().await.unwrap();
        let plane = ControlPlane::start(&programs, self.control_plane.clone()).await.unwrap();
        let classes = self.clouds.iter().map(|cloud| &cloud.crd);
        let missing = classes.filter(|class| self.crds.iter().all(|crd| crd.name() != class.name()));
        let crds: Vec<_> = self.crds.iter().chain(missing).cloned().collect();
        let services = Services::new(self, plane.dir(), plane.autoscaler_kubeconfig());
        let mut world = World::new(Arc::new(plane), services, watcher::Config::default()).await;
        world.apply(crds).await;
        tenon::install_missing_crds(&world.client).await.unwrap();
        world.services.install_chart(&world.plane, &world.client).await;
        world.watch_afresh().await;
        world
    }
}

fn resource_of(crd: &Value) -> ApiResource {
    let text = |path| crd.pointer(path).and_then(Value::as_str).expect("not a CRD");
    let versions = crd["spec"]["versions"].as_array().into_iter().flatten();
    let stored = versions.filter(|version| version["storage"] == true).find_map(|version| version["name"].as_str());
    let kind = GroupVersionKind::gvk(text("/spec/group"), stored.expect("no stored version"), text("/spec/names/kind"));
    ApiResource::from_gvk_with_plural(&kind, text("/spec/names/plural"))
}

type Parts = Vec<(String, watch::Sender<View>)>;

pub struct World {
    // Dropped in this order: the services end before their control plane.
    pub services: Services,
    pub client: Client,
    /// The node classes of [`Setup::clouds`].
    classes: Vec<ApiResource>,
    view: watch::Sender<View>,
    /// The views of its [parts](Self::part), each with its name.
    parts: Arc<Mutex<Parts>>,
    watches: JoinSet<()>,
    /// Which objects are in the view.
    scope: watcher::Config,
    pub plane: Arc<ControlPlane>,
}

impl World {
    pub(crate) async fn new(plane: Arc<ControlPlane>, services: Services, scope: watcher::Config) -> Self {
        let admin = KubeArgs { kube_client_qps: 1000, ..KubeArgs::for_file(plane.kubeconfig()) };
        let client = admin.client().await.unwrap();
        let classes = services.setup.clouds.iter().map(|cloud| resource_of(&cloud.crd)).collect();
        let (view, parts, watches) = Default::default();
        Self { services, client, classes, view, parts, watches, scope, plane }
    }

    /// A world on the same cluster and services, whose view has the objects that are made from now on with `name` in
    /// their names.
    pub async fn part(&self, name: &str) -> Self {
        let dir = self.plane.dir().join(name);
        std::fs::create_dir(&dir).unwrap();
        let services = Services::new(self.services.setup.clone(), &dir, self.plane.autoscaler_kubeconfig());
        let part = Self::new(self.plane.clone(), services, self.scope.clone()).await;
        self.parts.lock().push((name.to_owned(), part.view.clone()));
        part
    }

    /// Returns once the view is current. After a restart of the API server, its watches would first back off.
    pub async fn watch_afresh(&mut self) {
        self.watches.shutdown().await;
        for (kind, ..) in &KINDS[..WATCHED] {
            self.watch(kind).await;
        }
        for class in self.classes.clone() {
            self.watch(class.kind.leak()).await;
        }
    }

    pub fn api(&self, kind: &str) -> Api<DynamicObject> {
        if let Some(class) = self.classes.iter().find(|class| class.kind == kind) {
            return Api::all_with(self.client.clone(), class);
        }
        let (_, group, version, namespaced) =
            KINDS.iter().find(|(known, ..)| *known == kind).expect("add the kind to KINDS");
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        if *namespaced {
            Api::namespaced_with(self.client.clone(), "default", &resource)
        } else {
            Api::all_with(self.client.clone(), &resource)
        }
    }

    /// Returns once the watch is established.
    async fn watch(&mut self, kind: &'static str) {
        let (view, events) = (self.view.clone(), watch_objects(self.api(kind), self.scope.clone()).default_backoff());
        let ((listed, mut first_list), parts) = (watch::channel(false), self.parts.clone());
        self.watches.spawn(async move {
            let (mut events, mut names) = (pin!(events), vec![]);
            let record = |object: DynamicObject, gone| {
                let (object, parts) = (Arc::new(json!(object)), parts.lock());
                let own = parts.iter().filter(|(name, _)| object.name().contains(name)).map(|(_, view)| view);
                own.chain([&view]).for_each(|view| view.send_modify(|view| view.record(kind, object.clone(), gone)));
            };
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init) => names.clear(),
                    Ok(Event::InitApply(object)) => {
                        names.push(object.name_any());
                        record(object, false);
                    }
                    Ok(Event::InitDone) => {
                        view.send_modify(|view| view.retain(kind, &names));
                        listed.send_replace(true);
                    }
                    Ok(Event::Apply(object)) => record(object, false),
                    Ok(Event::Delete(object)) => record(object, true),
                    Err(_) => {}
                }
            }
        });
        first_list.wait_for(|listed| *listed).await.unwrap();
    }

    /// Server-side apply: what an earlier apply set and this one lacks is removed.
    pub async fn apply(&self, objects: impl IntoIterator<Item = Value>) {
        for object in objects {
            let api = self.api(object["kind"].as_str().unwrap());
            api.patch(object.name(), &PatchParams::apply("test").force(), &Patch::Apply(&object)).await.unwrap();
        }
    }

    /// A pool and a class of the same name.
    pub async fn add_pool(&self, name: &str, spec: Value, faults: &[(&str, &str)]) {
        self.apply([objects::class(name, faults), objects::pool(name, spec)]).await;
        self.until("the pool is Ready", |view| view.get("NodePool", name).is("Ready")).await;
    }

    pub async fn patch(&self, kind: &str, name: &str, patch: Value) {
        self.api(kind).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
    }

    pub async fn scale(&self, deployment: &str, replicas: usize) {
        self.patch("Deployment", deployment, json!({"spec": {"replicas": replicas}})).await;
    }

    pub async fn delete(&self, kind: &str, name: &str) {
        self.api(kind).delete(name, &DeleteParams::default()).await.unwrap();
    }

    /// Looks at the cluster as it is now.
    pub fn read<T>(&self, look: impl FnOnce(&View) -> T) -> T {
        look(&self.view.borrow())
    }

    /// The names of the objects of a kind.
    pub fn names(&self, kind: &str) -> Vec<String> {
        self.read(|view| view.all(kind).iter().map(|object| object.name().to_owned()).collect())
    }

    /// Waits for a condition, and fails the test with all that is known if it never holds.
    pub async fn until(&self, what: &str, condition: impl Fn(&View) -> bool) {
        let mut changes = self.view.subscribe();
        let waiting = async {
            while !condition(&changes.borrow_and_update()) {
                // A burst brings thousands of changes, and a condition may look at every object.
                sleep(Duration::from_millis(20)).await;
                changes.changed().await.unwrap();
            }
        };
        assert!(timeout(PATIENCE, waiting).await.is_ok(), "waited in vain until {what}\n{}", self.report());
    }

    /// Waits until the metric of the first cluster-state, summed over the series that have `having`, is above zero.
    pub async fn until_above_zero(&self, metric: &str, having: &str) {
        let value = || self.services.metric(Role::ClusterState, 0, metric, having);
        self.eventually(&format!("{metric} {having} is above zero"), async || value().await.is_some_and(|it| it > 0.0))
            .await;
    }

    /// As [`Self::until`], for a condition outside Kubernetes.
    pub async fn eventually(&self, what: &str, mut condition: impl AsyncFnMut() -> bool) {
        let end = Instant::now() + PATIENCE;
        while !condition().await {
            assert!(Instant::now() < end, "waited in vain until {what}\n{}", self.report());
            sleep(Duration::from_millis(200)).await;
        }
    }

    /// Fails the test if a condition stops holding within `period`. For what must not happen.
    pub async fn throughout(&self, period: Duration, what: &str, condition: impl Fn(&View) -> bool) {
        let end = Instant::now() + period;
        while Instant::now() < end {
            self.check(what, &condition);
            sleep(Duration::from_millis(50)).await;
        }
    }

    #[track_caller]
    pub fn check(&self, what: &str, condition: impl FnOnce(&View) -> bool) {
        assert!(self.read(condition), "it is not so that {what}\n{}", self.report());
    }

    /// Checks that a condition held after every change so far.
    #[track_caller]
    pub fn check_always(&self, what: &str, mut condition: impl FnMut(&View) -> bool) {
        let mut broken = None;
        self.read(|view| {
            view.replay(|past| {
                if !condition(past) && broken.is_none() {
                    broken = Some(past.summary());
                }
            });
        });
        assert!(
            broken.is_none(),
            "it was not always so that {what}:\n{}\n\n{}",
            broken.unwrap_or_default(),
            self.report()
        );
    }

    /// Waits until an app has so many Ready pods, and no node is coming or going.
    pub async fn until_running(&self, app: &str, replicas: usize) {
        self.until(&format!("{app} runs {replicas} pods on steady nodes"), |view| {
            view.ready(app) == replicas && view.is_steady()
        })
        .await;
    }

    pub fn report(&self) -> String {
        format!("{}\n{}", self.read(View::summary), self.services.logs())
    }
}
