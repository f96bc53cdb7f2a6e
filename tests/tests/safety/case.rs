//! Runs a module's cases at once, each with a pool of its own, on one control plane and one set of services.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tenon_tests::objects::*;
use tenon_tests::{Json, View, World};

/// Makes a test of each of these functions, which take a [`Case`].
macro_rules! cases {
    ($($name:ident),* $(,)?) => {
        mod case {
            use crate::case::Group;

            static GROUP: Group = Group::new(module_path!(), &[$((stringify!($name), |it| Box::pin(super::$name(it)))),*]);
            $(
                #[test]
                fn $name() {
                    GROUP.report(stringify!($name));
                }
            )*
        }
    };
}

type Entry = (&'static str, fn(Case) -> LocalBoxFuture<'static, ()>);

pub struct Group {
    module: &'static str,
    cases: &'static [Entry],
    /// By case: why it failed, if it did.
    failures: Mutex<BTreeMap<&'static str, Option<String>>>,
}

impl Group {
    pub const fn new(module: &'static str, cases: &'static [Entry]) -> Self {
        Self { module, cases, failures: Mutex::new(BTreeMap::new()) }
    }

    /// The first test to ask runs all the cases that the command line selects.
    pub fn report(&self, name: &str) {
        let mut failures = self.failures.lock();
        if !failures.contains_key(name) {
            let is_named = |case| std::env::args().skip(1).any(|it| format!("{}::{case}", self.module).contains(&it));
            let due =
                self.cases.iter().filter(|it| !failures.contains_key(it.0) && (is_named(it.0) || !is_named(name)));
            let due: Vec<_> = due.collect();
            failures.extend(tokio::runtime::Runtime::new().unwrap().block_on(run(&due)));
        }
        if let Some(why) = &failures[name] {
            panic!("{why}");
        }
    }
}

async fn run(cases: &[&Entry]) -> Vec<(&'static str, Option<String>)> {
    let whole = &Rc::new(crate::setup().start().await);
    whole.services.leader().await;
    let outcomes = cases.iter().enumerate().map(|(index, (title, body))| async move {
        let name = format!("case{index:02}");
        let case = Case { world: whole.part(&name).await, name: name.clone(), whole: whole.clone() };
        let panic = std::panic::AssertUnwindSafe(body(case)).catch_unwind().await.err();
        let failure = panic.map(|panic| {
            let log = std::fs::read_to_string(whole.plane.dir().join("ClusterState-0.log")).unwrap();
            let own: Vec<_> = log.lines().filter(|line| line.contains(&name)).collect();
            let why = panic.downcast_ref::<String>().map_or("it panicked", String::as_str);
            format!("{why}\n{}", own[own.len().saturating_sub(20)..].join("\n"))
        });
        (*title, failure)
    });
    join_all(outcomes).await
}

/// A view of the objects that have the case's name in theirs.
pub struct Case {
    world: World,
    /// Also that of its pool, its class and its main workload.
    pub name: String,
    pub whole: Rc<World>,
}

impl Deref for Case {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

/// For a pod template: a fault of the simulated kubelet.
pub fn fault(name: &str, value: &str) -> Value {
    annotated(&format!("tenon.dev/fault-{name}"), value)
}

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Whether an event of Tenon's has these words in its reason or message.
pub fn has_said(view: &View, words: &str) -> bool {
    let mut events = view.all("Event").into_iter().filter(|event| event["source"]["component"] == "tenon");
    events.any(|event| format!("{} {}", event["reason"], event["message"]).contains(words))
}

impl Case {
    pub fn named(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.name)
    }

    pub async fn pool(&self, spec: Value, faults: &[(&str, &str)]) {
        self.add_pool(&self.name, spec, faults).await;
    }

    pub async fn edit_pool(&self, spec: Value) {
        self.patch("NodePool", &self.name, json!({"spec": spec})).await;
    }

    pub async fn set_faults(&self, faults: &[(&str, &str)]) {
        self.apply([class(&self.name, faults)]).await;
    }

    /// The main workload, whose pods keep to the case's pool.
    pub fn workload(&self, kind: &str, replicas: usize, cpu: &str, template: &[Value]) -> Value {
        let mut workload = workload(kind, &self.name, cpu, &[&[in_pool(&self.name)], template].concat());
        workload["spec"]["replicas"] = replicas.into();
        workload
    }

    /// A Job that fails if its one pod is evicted.
    pub fn job(&self, cpu: &str) -> Value {
        let never = json!({"spec": {"restartPolicy": "Never"}});
        let template = self.workload("", 1, cpu, &[never])["spec"]["template"].take();
        let spec = json!({"backoffLimit": 0, "template": template});
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": self.name}, "spec": spec})
    }

    /// A pod of the main workload that nothing owns.
    pub fn pod(&self, suffix: &str, cpu: &str, template: &[Value]) -> Value {
        let pod = self.workload("", 1, cpu, template)["spec"]["template"].take();
        merged(pod, json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": self.named(suffix)}}))
    }

    /// Adds a pool that does not consolidate, and waits until the main workload runs so many pods there.
    pub async fn run(&self, spec: Value, objects: impl IntoIterator<Item = Value>, replicas: usize) {
        self.pool(merged(never_consolidates(), spec), &[]).await;
        self.apply(objects).await;
        self.until_running(&self.name, replicas).await;
    }

    /// As [`Self::run`], on a node of the largest type.
    pub async fn run_oversized(&self, objects: impl IntoIterator<Item = Value>, replicas: usize) {
        self.run(only_types(&["L"]), objects, replicas).await;
    }

    /// Lets the pool consolidate onto any type.
    pub async fn loosen(&self) {
        self.edit_pool(merged(only_types(&["S", "M", "L"]), json!({"disruption": {"consolidateAfter": "0s"}}))).await;
    }

    /// Edits the pool so that its nodes drift, and returns their claims. `None` undoes that.
    pub async fn drift(&self, revision: Option<&str>) -> Vec<String> {
        let old = self.names("NodeClaim");
        self.edit_pool(json!({"template": {"metadata": {"labels": {"revision": revision}}}})).await;
        old
    }

    pub async fn until_gone(&self, claims: &[String], replicas: usize) {
        self.until("the old nodes have gone", |view| claims.iter().all(|it| view.get("NodeClaim", it).is_null())).await;
        self.until_running(&self.name, replicas).await;
    }

    pub async fn until_shrunk(&self, replicas: usize) {
        self.until("one small node is left", |view| view.types() == ["S"]).await;
        self.until_running(&self.name, replicas).await;
    }

    /// Waits for a second Node, and returns its name.
    pub async fn next_node(&self, first: &str) -> String {
        let other = |view: &View| view.nodes().into_iter().map(|it| it.name().to_owned()).find(|name| name != first);
        self.until("another node has registered", |view| other(view).is_some()).await;
        self.read(other).unwrap()
    }

    pub async fn until_said(&self, words: &str) {
        self.until(&format!("an event says {words:?}"), |view| has_said(view, words)).await;
    }

    /// Checks that the main workload, once it had `replicas` Ready pods, never had fewer than `least`.
    #[track_caller]
    pub fn check_kept(&self, least: usize, replicas: usize) {
        let mut has_run = false;
        self.check_always(&format!("{least} pods were Ready"), |view| {
            has_run |= view.ready(&self.name) >= replicas;
            !has_run || view.ready(&self.name) >= least
        });
        assert!(has_run, "it never ran {replicas} pods");
    }

    /// Waits for an event with these words, and checks that no pod was stopped before it or for a while after.
    pub async fn stays_because(&self, words: &str) {
        let is_stopped = |view: &View| {
            view.history().any(|it| it.kind == "Pod" && it.object.label("app") == self.name && it.object.is_deleted())
        };
        self.until(&format!("an event says {words:?}"), |view| has_said(view, words) || is_stopped(view)).await;
        self.throughout(seconds(15), "no pod has been stopped", |view| !is_stopped(view)).await;
    }
}
