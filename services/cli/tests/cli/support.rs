use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

/// Types S, M and L with 2, 4 and 8 allocatable CPUs at $0.10, $0.19 and $0.37, in zones a and b.
pub const CATALOG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/instance-types.json");
/// A pool, six pods of 1.5 CPUs, and one that is too large.
pub const SHOP: &str = include_str!("../data/shop.yaml");

pub fn tenon() -> Command {
    Command::new(env!("CARGO_BIN_EXE_tenon"))
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.succeeded().stdout).unwrap()
    }

    /// Bad input: exit code 2, no result, and a message with each of `parts`.
    #[track_caller]
    pub fn refused(self, parts: &[&str]) {
        assert_eq!((self.code, self.stdout.as_str()), (Some(2), ""), "{}", self.stderr);
        assert!(parts.iter().all(|part| self.stderr.contains(part)), "wanted {parts:?} in {}", self.stderr);
    }
}

pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Ran {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A command that fails early never reads its input.
    let _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

pub fn plan_command() -> Command {
    let mut command = tenon();
    command.args(["plan", "--instance-types", CATALOG, "-o", "json"]);
    command
}

pub fn plan_text(input: impl AsRef<[u8]>) -> Ran {
    run(plan_command().args(["-f", "-"]), input)
}

pub fn plan_path(path: &Path) -> Ran {
    run(plan_command().arg("-f").arg(path), "")
}

/// Plans `objects` beside a pool that allows every type.
#[track_caller]
pub fn plan(objects: &[Value]) -> Value {
    plan_text(list(&[&[pool()], objects].concat())).json()
}

pub fn list(objects: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

pub fn without_timing(mut plan: Value) -> Value {
    plan["solveSeconds"].take();
    plan
}

/// `field` of each entry under `section`, with lists joined, sorted.
pub fn column(plan: &Value, section: &str, field: &str) -> Vec<String> {
    let cells = plan[section].as_array().unwrap().iter().map(|entry| &entry[field]);
    let values = cells.flat_map(|cell| cell.as_array().map_or(std::slice::from_ref(cell), Vec::as_slice));
    let mut texts: Vec<_> = values.map(|value| value.as_str().unwrap().to_owned()).collect();
    texts.sort();
    texts
}

/// `object` with `patch` merged in.
pub fn with(mut object: Value, patch: Value) -> Value {
    let (Some(own), Value::Object(fields)) = (object.as_object_mut(), &patch) else { return patch };
    for (key, value) in fields {
        let merged = with(own.remove(key).unwrap_or_default(), value.clone());
        own.insert(key.clone(), merged);
    }
    object
}

pub fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    with(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}), rest)
}

pub fn pool() -> Value {
    let class = json!({"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"});
    let spec = json!({
        "template": {"spec": {"nodeClassRef": class, "requirements": []}},
        "disruption": {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]},
    });
    object("karpenter.sh/v1", "NodePool", "default", json!({"spec": spec}))
}

pub fn pod_spec(cpu: &str) -> Value {
    json!({"containers": [{"name": "main", "image": "main", "resources": {"requests": {"cpu": cpu}}}]})
}

pub fn pod(name: &str, spec: Value) -> Value {
    object("v1", "Pod", name, json!({"spec": spec}))
}

pub fn workload(kind: &str, name: &str, pod_spec: Value, spec: Value) -> Value {
    let labels = json!({"app": name});
    let base =
        json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod_spec}});
    object(if kind == "Job" { "batch/v1" } else { "apps/v1" }, kind, name, json!({"spec": with(base, spec)}))
}

pub fn deployment(name: &str, replicas: usize, cpu: &str) -> Value {
    workload("Deployment", name, pod_spec(cpu), json!({"replicas": replicas}))
}

/// Nine of EC2's types in two zones, with spot at 40% of the price on demand.
pub const EC2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/ec2.csv");

/// Runs a command line on `objects`.
pub fn on(objects: &[Value], line: &[&str]) -> Ran {
    run(tenon().args(line).args(["-f", "-"]), list(objects))
}

#[track_caller]
pub fn plan_on_ec2(objects: &[Value]) -> Value {
    on(objects, &["plan", "--instance-types", EC2, "-o", "json"]).json()
}

pub fn is_in(key: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": "In", "values": values})
}

/// For amd64 types on demand, of the EC2NodeClass `default`.
pub fn ec2_pool(name: &str) -> Value {
    let class = json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"});
    let requirements = [is_in("karpenter.sh/capacity-type", &["on-demand"]), is_in("kubernetes.io/arch", &["amd64"])];
    let spec = json!({"template": {"spec": {"nodeClassRef": class, "requirements": requirements}}});
    with(pool(), json!({"metadata": {"name": name}, "spec": spec}))
}

/// A node of a pool, with `pods` replicas of the workload `app` that request one CPU each.
pub fn ec2_node(name: &str, pool: &str, kind: &str, app: &str, pods: usize) -> Vec<Value> {
    let labels = json!({
        "karpenter.sh/nodepool": pool, "karpenter.sh/capacity-type": "on-demand", "kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": kind, "topology.kubernetes.io/zone": "us-east-1a",
    });
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": "1", "controller": true});
    let metadata = json!({"metadata": {"labels": {"app": app}, "ownerReferences": [owner]}});
    let spec = with(pod_spec("1"), json!({"nodeName": name, "nodeSelector": {"karpenter.sh/nodepool": pool}}));
    let pods = (0..pods).map(|index| with(pod(&format!("{name}-{index}"), spec.clone()), metadata.clone()));
    pods.chain([object("v1", "Node", name, json!({"metadata": {"labels": labels}}))]).collect()
}

pub fn file(content: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    file
}

pub fn path(file: &tempfile::NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}

#[track_caller]
pub fn assert_near(value: &Value, expected: f64, tolerance: f64) {
    assert!((value.as_f64().unwrap() - expected).abs() <= tolerance, "{value} is not {expected}");
}
