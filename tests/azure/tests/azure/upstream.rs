//! Against Karpenter's own CRD and manifests, and Microsoft's own examples, from the folder in `TENON_SHARED`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tenon_model::keys;
use tenon_proto::provider::v1::{GetInstanceRequest, InstanceRef};
use tenon_tests::objects::{deployment, in_pool, merged};
use tenon_tests::{Json, Setup};
use tenon_tests_azure::{Azure, Mode, apply, machine_id, text, vm_id};

use crate::contract::Provider;
use crate::{PROGRAM, classes, karpenter, setup, start};

fn outside(path: &str) -> PathBuf {
    PathBuf::from(std::env::var("TENON_SHARED").expect("set TENON_SHARED to the shared folder"))
        .join("outside")
        .join(path)
}

fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

fn example(name: &str) -> Value {
    serde_json::from_slice(&fs::read(outside(&format!("azure/{name}.json"))).unwrap()).unwrap()
}

/// Without wording. Rules and patterns are ours, and are compared by what they take.
fn shape(schema: &Value) -> Value {
    let each = |fields: &Value| {
        fields.as_object().map(|all| all.iter().map(|(key, it)| (key.clone(), shape(it))).collect::<Value>())
    };
    let mut required: Vec<_> = schema["required"].as_array().into_iter().flatten().map(text).collect();
    required.sort_unstable();
    let words =
        ["type", "enum", "default", "x-kubernetes-list-type", "x-kubernetes-list-map-keys"].map(|key| &schema[key]);
    let bounds = ["minimum", "maximum", "minLength", "maxLength", "maxItems"].map(|key| schema[key].as_f64());
    let checks = ["pattern", "x-kubernetes-validations"].map(|key| schema.get(key).is_some());
    json!([words, bounds, checks, required, each(&schema["properties"]), schema.get("items").map(shape)])
}

fn their_crd() -> Value {
    documents(&fs::read_to_string(outside("crds/karpenter.azure.com_aksnodeclasses.yaml")).unwrap()).remove(0)
}

#[test]
fn our_spec_has_upstreams_fields_bounds_and_defaults() {
    let (ours, theirs) = (json!(tenon_provider_azure::crd()), their_crd());
    let spec = |crd: &Value| shape(crd.pointer("/spec/versions/1/schema/openAPIV3Schema/properties/spec").unwrap());
    assert_eq!(spec(&ours), spec(&theirs));
}

#[tokio::test]
async fn upstreams_manifests_launch_under_upstreams_crd() {
    let azure = Azure::start().await;
    let (world, _kubelets) = start(&azure, Setup { crds: vec![their_crd()], ..setup(&azure, Mode::Scriptless) }).await;
    classes::check_crd(&world).await;

    let mut pools = vec![];
    for folder in ["v1", "v1beta1"] {
        for file in fs::read_dir(outside("manifests/azure").join(folder)).unwrap().map(|entry| entry.unwrap().path()) {
            let mut yaml = fs::read(&file).unwrap();
            if folder == "v1beta1" {
                let converted = Command::new(PROGRAM).args(["convert", "-f"]).arg(&file).output().unwrap();
                assert!(converted.status.success(), "{}", String::from_utf8_lossy(&converted.stderr));
                yaml = converted.stdout;
            }
            for mut object in documents(std::str::from_utf8(&yaml).unwrap()) {
                // The files use the same few names.
                if object["kind"] == "NodePool" {
                    pools.push(format!("{}-{}", object.name(), pools.len()));
                    object["metadata"]["name"] = json!(pools.last());
                }
                apply(&world, &object, false).await.unwrap_or_else(|error| panic!("{}: {error}", file.display()));
            }
        }
    }
    assert_eq!(pools.len(), 8);
    let tolerant = json!({"spec": {"tolerations": [{"key": "CriticalAddonsOnly", "operator": "Exists"}]}});
    world.apply(pools.iter().map(|pool| deployment(pool, 1, "1", &[in_pool(pool), tolerant.clone()]))).await;
    world
        .until("every pool has a registered node", |view| {
            let has = |pool: &String| {
                view.nodes().iter().any(|it| it.label(keys::NODE_POOL) == pool && it.label(keys::REGISTERED) == "true")
            };
            pools.iter().all(has)
        })
        .await;
    world.check("each is what its pool asks for", |view| {
        view.nodes().iter().all(|node| {
            let is = |start| node.label(keys::NODE_POOL).starts_with(start);
            (node.label(keys::ARCH) == "arm64") == is("arm64")
                && (node.label("kubernetes.azure.com/mode") == "system") == is("system")
                && (node.label(keys::CAPACITY_TYPE) == keys::SPOT) == is("spot")
        })
    });
}

#[tokio::test]
async fn microsofts_examples_read_as_upstream_reads_them() {
    let azure = Azure::start().await;
    azure.state().skus = example("skewer-eastus-skus")["value"].as_array().unwrap().clone();
    let mut machine = example("MachineList")["responses"]["200"]["body"]["value"][0].take();
    let ours = json!({"id": machine_id("example"), "properties": {"tags": karpenter::tags(), "resourceId": vm_id("AKS-Example-vm0")}});
    machine = merged(machine, ours);
    azure.state().insert(machine);
    let (world, _kubelets) = start(&azure, crate::without_core(setup(&azure, Mode::Machines))).await;
    let provider = Provider::connect(&world, &azure, Mode::Machines).await;

    let types = provider.catalog(&provider.class(json!({})).await).await.instance_types;
    let summary = types.iter().map(|kind| {
        let label = |name| kind.labels.get(&format!("karpenter.azure.com/sku-{name}")).map_or("-", |it| &it.values[0]);
        let labels = ["series", "memory", "hyperv-generation", "storage-ephemeralos-maxsize", "gpu-count"].map(label);
        format!("{} {} {}", kind.name, labels.join(" "), kind.offerings.len())
    });
    let expected =
        ["Standard_D2_v2 D_v2 7168 1 - 0 8", "Standard_D4s_v3 Ds_v3 16384 2 107 0 14", "Standard_NV6 NV 57344 1 - 1 2"];
    assert_eq!(summary.collect::<Vec<_>>(), expected);

    let instance =
        Some(InstanceRef { provider_id: tenon_tests_azure::provider_id("aks-example-vm0"), ..Default::default() });
    let found = provider.replica(0).get_instance(GetInstanceRequest { instance }).await.unwrap().into_inner().instance;
    assert_eq!(found.unwrap().image_id, "AKSUbuntu:1604:2023.03.11");
}
