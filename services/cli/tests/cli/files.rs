//! Files as people have them.

use std::fs;

use serde_json::json;

use crate::support::*;

#[test]
fn the_plan_is_the_same_however_the_file_is_written() {
    let expected = without_timing(plan_text(SHOP).json());
    assert_eq!(column(&expected, "launch", "pods").len(), 6);
    let anchored = SHOP
        .replace("matchLabels:", "matchLabels: &labels")
        .replace("      labels:\n        app: web", "      labels:\n        <<: *labels");
    let mut variants: Vec<Vec<u8>> = [
        anchored,
        SHOP.replace("replicas: 6", "replicas: 6.0"),
        SHOP.replace('\n', "\r\n"),
        format!("Pulled: example.com/charts/shop:1.0.0\nDigest: sha256:0123abcd\n---\n{SHOP}"),
        format!("\u{feff}{}", SHOP.replace("---\n", "---\n\u{feff}")),
        format!(
            "# {{{{ not a template }}}}\n---\n---\n{}\n---\n# the end\n",
            SHOP.replace("---", "...\n--- # next\n---")
        ),
        SHOP.replace(
            "image: web",
            "image: web\n          args: ['{{ .Labels }}']\n          env: [{name: A, value: 1}]",
        ),
        SHOP.replace("      restartPolicy: Never", "      hostNetwork: no\n      nodeSelector:"),
    ]
    .map(String::into_bytes)
    .into();
    variants.extend(["1500m", "\"1.5\"", "15e-1", "+1.5", "1500000u"].map(|cpu| SHOP.replace("1.5", cpu).into_bytes()));
    variants.extend(["2147483648", "2048Mi", "2.147483648e9"].map(|memory| SHOP.replace("2Gi", memory).into_bytes()));
    variants.push(format!("\u{feff}{SHOP}").encode_utf16().flat_map(u16::to_le_bytes).collect());
    for variant in variants {
        assert_eq!(without_timing(plan_text(&variant).json()), expected, "{}", String::from_utf8_lossy(&variant));
    }
}

#[test]
fn a_folder_is_read_whole_and_what_does_not_count_is_named() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir_all(dir.path().join("nested")).unwrap();
    std::os::unix::fs::symlink(dir.path(), dir.path().join("nested/loop")).unwrap();
    let others = [object("v1", "Service", "web", json!({})), object("example.com/v1", "NodePool", "theirs", json!({}))];
    for (name, text) in [
        ("nested/shop.YML", SHOP),
        ("others.json", &list(&others)),
        ("values.yaml", "replicas: 3"),
        ("failed-export.yaml", ""),
        ("README.md", "{{"),
        (".hidden.yaml", "{{"),
    ] {
        fs::write(dir.path().join(name), text).unwrap();
    }
    let ran = plan_path(dir.path());
    for note in [
        "export.yaml is empty",
        "other kinds: Service",
        "NodePool theirs: it was ignored",
        "values.yaml: document 1 is not",
    ] {
        assert!(ran.stderr.contains(note), "{ran:?}");
    }
    assert_eq!(column(&ran.json(), "launch", "pods").len(), 6);
}

#[test]
fn a_fault_is_named_by_file_object_and_cause() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("shop.yaml");
    for (right, wrong, message) in [
        (
            "requirements:",
            "requirments:",
            &["NodePool default", "spec.template.spec.requirments", "mean requirements?"][..],
        ),
        ("limits:\n    cpu", "budget:\n    cpu", &["NodePool default", "spec.budget: unknown field"]),
        ("operator: In", "operator: Inn", &["NodePool default", "requirements[0].operator", "Inn"]),
        ("karpenter.sh/v1", "karpenter.sh/v2", &["NodePool default", "v2"]),
        ("2Gi", "2GB", &["Deployment shop/web", "containers[0].resources.requests.memory", "2GB"]),
        ("replicas: 6", "replicas: -1", &["Deployment shop/web", "spec.replicas", "-1"]),
        ("replicas: 6", "replicas: {{ .Values.replicas }}", &["Deployment web", "line 25", "Helm template"]),
        (
            "  replicas: 6",
            "  {{- if .Values.fixed }}\n  replicas: 6\n  {{- end }}",
            &["Deployment web", "Helm template"],
        ),
        ("2Gi", "\"{{ .Values.memory }}\"", &["Deployment shop/web", "requests.memory", "Helm template"]),
        (
            "name: train\n  namespace",
            "name: a-{{ .Release.Name }}\n  namespace",
            &["Job", "metadata.name", "Helm template"],
        ),
        ("replicas: 6", "replicas: 6\n  replicas: 7", &["not valid YAML", "line 26"]),
        ("apiVersion: k", "apiVersion:\u{a0}k", &["line 1 has a no-break space"]),
        ("kind: Job\n", "", &["document 3", "\"train\" has no kind"]),
    ] {
        fs::write(&file, SHOP.replacen(right, wrong, 1)).unwrap();
        plan_path(&file).refused(&[&["shop.yaml: "], message].concat());
    }
    plan_path(&dir.path().join("absent.yaml")).refused(&["absent.yaml", "No such file"]);
    plan_text(b"a: b\nc: \xe9").refused(&["line 2 is not UTF-8"]);
    plan_text("{\"kind\": \"List\",").refused(&["not valid JSON"]);
    plan_text("hello").refused(&["not a Kubernetes object"]);
    run(tenon().args(["plan", "-f", "-", "--instance-types"]).arg(&file), SHOP).refused(&["shop.yaml"]);
}

#[test]
fn a_slip_in_a_workload_is_noted() {
    for (right, wrong, note) in
        [("resources:", "resouces:", "did you mean resources?"), ("requests:", "request:", "resources.request is not")]
    {
        let ran = plan_text(SHOP.replacen(right, wrong, 1)).succeeded();
        assert!(ran.stderr.contains("Deployment shop/web") && ran.stderr.contains(note), "{}", ran.stderr);
    }
}

#[test]
fn nesting_and_aliases_are_bounded() {
    plan_text("[".repeat(100_000)).refused(&["standard input"]);
    plan_text("- ".repeat(100_000)).refused(&["standard input"]);
    let levels = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    plan_text(format!("kind: ConfigMap\na0: &a0 x\n{}", levels.collect::<String>())).refused(&["not valid YAML"]);
}

#[test]
fn names_cannot_steer_the_terminal() {
    let input = list(&[pod("a\u{1b}[2J", pod_spec("1")), object("v1", "B\u{1b}[2J", "b", json!({}))]);
    let ran = run(tenon().args(["plan", "-f", "-"]), input).succeeded();
    for output in [ran.stdout, ran.stderr] {
        assert!(output.contains("\\u{1b}[2J") && !output.contains('\u{1b}'), "{output}");
    }
}

#[test]
fn no_input_is_not_an_empty_plan() {
    let file = tempfile::NamedTempFile::new().unwrap();
    plan_path(file.path()).refused(&["is empty"]);
    plan_text("").refused(&["standard input is empty", "failed"]);
    plan_text("# nothing\n---\n").refused(&["standard input", "failed"]);
}

#[test]
fn objects_that_run_together_are_told_apart() {
    plan_text(SHOP.replace("---\n", "")).refused(&["begins another object", "---"]);
}

#[test]
fn what_only_kustomize_can_read_is_named() {
    plan_text("- op: replace\n  path: /spec/replicas\n  value: 3\n").refused(&["kustomize patch"]);
    let patch = object("apps/v1", "Deployment", "web", json!({"spec": {"replicas": 3}}));
    plan_text(list(&[pool(), patch])).refused(&["Deployment", "kubectl kustomize"]);

    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("shop.yaml"), SHOP).unwrap();
    fs::write(dir.path().join("kustomization.yaml"), "resources: [shop.yaml]\n").unwrap();
    assert_eq!(column(&plan_path(dir.path()).json(), "launch", "pods").len(), 6);
    fs::write(dir.path().join("kustomization.yaml"), "resources: [shop.yaml]\nreplicas: [{name: web, count: 1}]\n")
        .unwrap();
    plan_path(dir.path()).refused(&["kustomization.yaml", "replicas", "kubectl kustomize"]);
}

#[test]
fn a_catalogue_is_decoded_as_manifests_are() {
    let (file, text) =
        (tempfile::NamedTempFile::new().unwrap(), format!("\u{feff}{}", fs::read_to_string(CATALOG).unwrap()));
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        fs::write(&file, text.encode_utf16().flat_map(bytes).collect::<Vec<_>>()).unwrap();
        let ran = run(tenon().args(["plan", "-o", "json", "-f", "-", "--instance-types"]).arg(file.path()), SHOP);
        assert_eq!(without_timing(ran.json()), without_timing(plan_text(SHOP).json()));
    }
}

#[test]
fn a_budget_for_a_reason_that_tenon_lacks_stops_no_launch() {
    let budgets = json!([{"nodes": "0", "reasons": ["Unhealthy"]}]);
    let pool = with(pool(), json!({"spec": {"disruption": {"budgets": budgets}}}));
    assert_eq!(column(&plan_text(list(&[pool, deployment("web", 1, "1")])).json(), "launch", "instanceType"), ["S"]);
}
