//! The conformance suite against the KWOK provider and the example in Go, and the example with the other services.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use serde_json::{Value, json};
use tenon::control_plane::on_path;
use tenon_k8s::crds;
use tenon_model::{Effect, Labels, Resources, Taint, keys};
use tenon_tests::kubelets::{self, Machine};
use tenon_tests::objects::*;
use tenon_tests::tools::{output, program, repository};
use tenon_tests::{Cloud, Json, Role, Setup};

const EXAMPLE: Role = Role::Cloud("example");

/// As the guide says to build it.
fn build(source: &Path) -> PathBuf {
    let go = on_path("go").expect("install Go, 1.26 or later");
    let built = Path::new(env!("CARGO_TARGET_TMPDIR")).join("provider-go");
    output(Command::new(program("buf", "buf")).arg("generate").current_dir(source));
    output(Command::new(go).args(["build", "-buildvcs=false", "-o"]).arg(&built).current_dir(source));
    built
}

/// The files in the example's folder, as they would boot.
fn machines(dir: &Path) -> Vec<Machine> {
    #[derive(Deserialize)]
    struct Kubelet {
        #[serde(rename = "providerID")]
        provider_id: String,
        labels: Labels,
        taints: Vec<crds::Taint>,
        capacity: BTreeMap<String, i64>,
        allocatable: BTreeMap<String, i64>,
    }
    let files = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|file| file.extension().is_some()).filter_map(|file| fs::read(file).ok());
    let machine = |content: Vec<u8>| {
        let file: Value = serde_json::from_slice(&content).unwrap();
        let Kubelet { provider_id, labels, taints, capacity, allocatable } =
            Kubelet::deserialize(&file["kubelet"]).unwrap();
        let taint = |it: &crds::Taint| {
            Taint::new(&it.key, if json!(it.effect) == "NoExecute" { Effect::NoExecute } else { Effect::NoSchedule })
        };
        Machine {
            name: file["name"].as_str().unwrap().into(),
            provider_id,
            labels,
            taints: taints.iter().map(taint).collect(),
            capacity: Resources(capacity),
            allocatable: Resources(allocatable),
        }
    };
    files.map(machine).collect()
}

#[tokio::test]
async fn kwok_and_the_example_conform_and_the_example_scales_a_deployment() {
    let (source, folder) = (repository().join("examples/provider-go"), tempfile::tempdir().unwrap());
    let cloud = Cloud {
        name: "example",
        program: build(&source),
        args: vec!["--cloud".into(), folder.path().display().to_string()],
        env: vec![],
        replicas: 2,
        crd: serde_saphyr::from_str(&fs::read_to_string(source.join("crd.yaml")).unwrap()).unwrap(),
    };
    // cluster-state would take the suite's machines for orphans, but only after its grace period.
    let flags = vec!["--orphan-grace-period", "1h"];
    let world = Setup { clouds: vec![cloud], providers: 2, cluster_state_flags: flags, ..crate::setup() }.start().await;
    for (provider, optional) in [(EXAMPLE, "ok    drift"), (Role::Provider, "ok    events")] {
        assert!(world.services.conformance(provider, None).await.contains(optional));
    }
    assert_eq!(world.services.instances().await, []);
    world.until("the suite's Nodes have gone", |view| view.is_empty()).await;

    let dir = folder.path().to_owned();
    let _kubelets = kubelets::run(&world.client, move || machines(&dir));
    let class = json!({"group": "example.com", "kind": "ExampleNodeClass", "name": "default"});
    world
        .apply([
            json!({"apiVersion": "example.com/v1", "kind": "ExampleNodeClass", "metadata": {"name": "default"}}),
            pool("default", json!({"template": {"spec": {"nodeClassRef": class}}})),
            deployment("web", 3, "3", &[one_per_node("web"), json!({"spec": {"nodeSelector": {keys::ZONE: "south"}}})]),
        ])
        .await;
    world.until_running("web", 3).await;
    world.check("each has the cheapest machine that fits", |view| {
        view.types() == ["medium"; 3] && view.nodes().iter().all(|node| node.label(keys::ZONE) == "south")
    });
    world.scale("web", 0).await;
    world.until("every Node and NodeClaim has gone", |view| view.is_empty()).await;
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
