//! The chart and the kustomize manifests, as text.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tenon::control_plane::Programs;
use tenon_tests::Json;
use tenon_tests::rendered::Chart;
use tenon_tests::tools::{output, repository};

const PROVIDERS: [&str; 3] = ["kwok", "aws", "azure"];

/// Each of the chart's templates becomes one file.
fn generated() -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    for provider in PROVIDERS {
        let text = output(&mut Chart::with(json!({"providers": [provider]})).helm("template"));
        for document in text.split("---\n# Source: tenon/templates/").skip(1) {
            let (template, yaml) = document.split_once('\n').unwrap();
            let folder = match template {
                _ if template.starts_with("provider-") => provider,
                _ if provider == PROVIDERS[0] => "core",
                _ => continue,
            };
            let header = || format!("# Generated from deploy/chart/templates/{template}. Do not edit.\n");
            *files.entry(format!("{folder}/{template}")).or_insert_with(header) += &format!("---\n{}\n", yaml.trim());
        }
    }
    files
}

/// By kind and name, without the namespace, which Helm's users make themselves.
fn index(objects: Vec<Value>) -> BTreeMap<String, Value> {
    let entries = objects.into_iter().filter(|object| object["kind"] != "Namespace").map(|mut object| {
        if let Some(Value::Array(env)) = object.pointer_mut("/spec/template/spec/containers/0/env") {
            env.sort_by_key(|variable| variable["name"].to_string());
        }
        (format!("{} {}", object["kind"].as_str().unwrap(), object.name()), object)
    });
    entries.collect()
}

fn assert_same(kubectl: &Path, folder: &Path, values: Value) {
    let built =
        index(serde_saphyr::from_multiple(&output(Command::new(kubectl).arg("kustomize").arg(folder))).unwrap());
    let rendered = index(Chart::with(values.clone()).objects());
    assert_eq!(built.keys().collect::<Vec<_>>(), rendered.keys().collect::<Vec<_>>(), "{values}");
    for (name, object) in &rendered {
        assert_eq!(&built[name], object, "{name} with {values}");
    }
}

#[tokio::test]
async fn the_manifests_and_the_chart_agree() {
    let manifests = repository().join("deploy/manifests");
    for (file, text) in generated() {
        if std::env::var_os("TENON_REGENERATE").is_some() {
            fs::write(manifests.join(&file), &text).unwrap();
        }
        assert!(
            fs::read_to_string(manifests.join(&file)).is_ok_and(|committed| committed == text),
            "{file} is out of date: run `TENON_REGENERATE=1 cargo test -p tenon-tests --test e2e deploy::manifests`"
        );
    }
    let (kubectl, own) = (Programs::locate().await.unwrap().kubectl, tempfile::tempdir().unwrap());
    std::os::unix::fs::symlink(&manifests, own.path().join("manifests")).unwrap();
    for provider in PROVIDERS {
        assert_same(&kubectl, &manifests.join(provider), json!({"providers": [provider]}));
        let shadow = json!({"resources": [format!("manifests/{provider}")], "components": ["manifests/shadow"]});
        fs::write(own.path().join("kustomization.yaml"), shadow.to_string()).unwrap();
        assert_same(&kubectl, own.path(), json!({"providers": [provider], "shadow": true}));
    }
}

#[test]
fn each_service_leads_to_the_port_that_its_pods_listen_on() {
    let objects = index(Chart::with(json!({"providers": PROVIDERS})).objects());
    let services: Vec<_> = objects.values().filter(|object| object["kind"] == "Service").collect();
    assert_eq!(services.len(), 5);
    for service in services {
        let pod = &objects[&format!("Deployment {}", service.name())]["spec"]["template"];
        let mut selector = service["spec"]["selector"].as_object().unwrap().iter();
        assert!(selector.all(|(key, value)| pod["metadata"]["labels"][key] == *value));
        let port = &service["spec"]["ports"][0]["port"];
        let args = pod["spec"]["containers"][0]["args"].as_array().unwrap();
        assert!(args.contains(&json!(format!("--listen=[::]:{port}"))), "{args:?}");
        let policy = &objects[&format!("NetworkPolicy {}", service.name())]["spec"];
        assert_eq!(policy["ingress"][1]["ports"], json!([{"port": port}]));
    }
    let scheduler = &objects["Deployment tenon-scheduler"]["spec"]["template"]["spec"];
    assert_eq!(scheduler["automountServiceAccountToken"], false);
}

#[test]
fn in_shadow_mode_only_the_issuer_of_certificates_may_write() {
    let objects = Chart::with(json!({"providers": PROVIDERS, "shadow": true, "surge": true})).objects();
    let writes = |role: &&Value| {
        let mut verbs = role["rules"].as_array().unwrap().iter().flat_map(|rule| rule["verbs"].as_array().unwrap());
        verbs.any(|verb| !["get", "list", "watch"].contains(&verb.as_str().unwrap()))
    };
    let roles = objects.iter().filter(|object| object["kind"].as_str().unwrap().ends_with("Role"));
    assert_eq!(roles.filter(writes).map(Json::name).collect::<Vec<_>>(), ["tenon-certificates"]);
}

#[test]
fn other_sources_of_certificates_fill_the_same_secrets_and_settings_stay_text() {
    let env =
        json!({"COUNT": 1_000_000, "TEXT": "a: \"b\"\n{{ c }}", "NODE": {"fieldRef": {"fieldPath": "spec.nodeName"}}});
    let objects = index(Chart::with(json!({"tls": {"mode": "certManager"}, "kwok": {"env": env}})).objects());
    assert!(!objects.contains_key("Deployment tenon-certificates"));
    for identity in tenon_rpc::Identity::ALL.map(|identity| identity.name()) {
        let spec = &objects[&format!("Certificate {identity}")]["spec"];
        assert_eq!((&spec["secretName"], &spec["dnsNames"]), (&json!(format!("{identity}-tls")), &json!([identity])));
    }
    let expected = json!([
        {"name": "COUNT", "value": "1000000"}, {"name": "NODE", "valueFrom": env["NODE"]}, {"name": "TEXT", "value": env["TEXT"]},
    ]);
    assert_eq!(objects["Deployment tenon-provider-kwok"]["spec"]["template"]["spec"]["containers"][0]["env"], expected);

    let plain = output(&mut Chart::with(json!({"tls": {"mode": "plaintext"}})).helm("template"));
    assert!(plain.matches("--allow-plaintext").count() == 3 && !plain.contains("secretName"));
}

#[test]
fn a_misspelt_value_is_refused() {
    for (values, named) in [
        (json!({"shaddow": true}), "shaddow"),
        (json!({"providers": ["gcp"]}), "providers"),
        (json!({"providers": []}), "name a provider"),
        (json!({"lease": {"namespace": ""}}), "namespace"),
    ] {
        let refusal = Chart::with(values).helm("template").output().unwrap();
        let message = String::from_utf8_lossy(&refusal.stderr);
        assert!(!refusal.status.success() && message.contains(named), "{message}");
    }
}
