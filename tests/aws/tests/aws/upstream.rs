//! Karpenter's own example manifests, under its own CRDs.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tenon_model::keys;
use tenon_tests::objects::{deployment, in_pool};
use tenon_tests::{Json, Setup};
use tenon_tests_aws::{Aws, CLUSTER};

use crate::{provider_id, run_kubelets, setup};

const CRDS: [&str; 3] = ["karpenter.sh_nodepools", "karpenter.sh_nodeclaims", "karpenter.k8s.aws_ec2nodeclasses"];

fn read(file: &Path) -> Vec<Value> {
    let text = fs::read_to_string(file).unwrap().replace("${CLUSTER_NAME}", CLUSTER);
    // One example has a version in its nodeClassRef's group, which Karpenter's own CRD refuses.
    let text = text.replace("group: karpenter.k8s.aws/v1", "group: karpenter.k8s.aws");
    let documents: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
    documents.into_iter().filter(Value::is_object).collect()
}

/// The files reuse names, and share one cluster here.
fn read_renamed(file: &Path) -> Vec<Value> {
    let (mut objects, stem) = (read(file), file.file_stem().unwrap().to_string_lossy());
    for object in &mut objects {
        for path in ["/metadata/name", "/spec/template/spec/nodeClassRef/name"] {
            if let Some(name) = object.pointer_mut(path) {
                // A name becomes a label's value, of at most 63 characters.
                *name = json!(format!("{stem}-{:.24}", name.as_str().unwrap()).trim_end_matches('-'));
            }
        }
    }
    objects
}

fn pools_in(objects: &[Value]) -> Vec<&str> {
    objects.iter().filter(|object| object["kind"] == "NodePool").map(Json::name).collect()
}

#[tokio::test]
async fn every_example_is_accepted_and_its_node_runs_a_pod() {
    let shared = std::env::var("TENON_SHARED").expect("the feature `shared` needs the folder in TENON_SHARED");
    let outside = PathBuf::from(shared).join("outside");
    let files: Vec<_> = fs::read_dir(outside.join("manifests/aws/v1")).unwrap().map(|it| it.unwrap().path()).collect();
    let objects: Vec<_> = files.iter().flat_map(|file| read_renamed(file)).collect();
    let pools = pools_in(&objects);
    assert!(!files.is_empty() && pools.len() >= files.len());

    let aws = Aws::start().await;
    let crds = CRDS.iter().flat_map(|name| read(&outside.join(format!("crds/{name}.yaml")))).collect();
    let world = Setup { crds, ..setup(&aws, &["--eks-control-plane"]) }.start().await;
    let _kubelets = run_kubelets(&world, &aws);
    // A few at a time: moto answers one call after another, and on a busy machine the last would come too late.
    for some in files.chunks(4) {
        let objects: Vec<_> = some.iter().flat_map(|file| read_renamed(file)).collect();
        let pools = pools_in(&objects);
        world.apply(objects.clone()).await;
        world
            .until("the pools are Ready", |view| pools.iter().all(|pool| view.get("NodePool", pool).is("Ready")))
            .await;
        world.apply(pools.iter().map(|pool| deployment(pool, 1, "1", &[in_pool(pool)]))).await;
    }
    world.until("each runs its pod", |view| pools.iter().all(|pool| view.ready(pool) == 1) && view.is_steady()).await;

    world.check("no launch failed", |view| view.events("NodeClaim", "LaunchFailed").is_empty());
    for claim in world.read(|view| view.claims().into_iter().cloned().collect::<Vec<_>>()) {
        let class = objects
            .iter()
            .find(|it| it["kind"] == "EC2NodeClass" && claim["spec"]["nodeClassRef"]["name"] == it.name());
        let (spec, instance) = (&class.unwrap()["spec"], aws.instance(provider_id(&claim)));
        let own = spec["userData"].as_str().unwrap_or_default();
        if spec["amiFamily"] == "Custom" {
            assert_eq!(instance.user_data, own);
            continue;
        }
        let kubelet = instance.kubelet.unwrap();
        assert_eq!(kubelet.labels[keys::NODE_POOL], claim.label(keys::NODE_POOL));
        assert_eq!(kubelet.windows, claim.label(keys::OS) == "windows");
        let is_envelope = |line: &&str| ["--", "MIME-", "Content-Type"].iter().any(|start| line.starts_with(start));
        for line in own.lines().filter(|line| !is_envelope(line)) {
            assert!(
                instance.user_data.contains(line),
                "{} lost the line {line:?}:\n{}",
                claim.name(),
                instance.user_data
            );
        }
    }
    println!("{} files, {} pools", files.len(), pools.len());
    aws.check_conduct();
}
