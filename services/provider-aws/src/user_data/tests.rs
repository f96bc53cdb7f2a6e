//! What is generated, read back by Python's MIME, YAML and TOML parsers and by bash.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use serde_json::{Value, json};
use tenon_model::{Effect, Taint};

use super::*;
use crate::class::{Class, Flaw};
use crate::cluster::Cluster;

const PYYAML: &str = "PyYAML==6.0.2";
const NEEDS_PYTHON: &str = "these tests need python3, 3.11 or later, with pip";
const HOSTILE: [&str; 8] =
    ["it's", "say \"hi\"", "$(echo x) `echo y` $HOME", "a; b && c | d > e", "\\", "no", "1e3", "#é: {[--//"];

/// The folder that holds PyYAML, in Tenon's cache.
static PACKAGES: LazyLock<PathBuf> = LazyLock::new(|| {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home =
        || variable("XDG_CACHE_HOME").unwrap_or_else(|| std::env::home_dir().unwrap().join(".cache")).join("tenon");
    let cache = variable("TENON_CACHE_DIR").unwrap_or_else(home);
    let folder = cache.join(PYYAML.replace("==", "-"));
    if !folder.exists() {
        std::fs::create_dir_all(&cache).unwrap();
        let scratch = tempfile::tempdir_in(&cache).unwrap();
        let pip = Command::new("python3")
            .args(["-m", "pip", "install", "-q", PYYAML, "--target"])
            .arg(scratch.path())
            .status();
        assert!(pip.expect(NEEDS_PYTHON).success(), "cannot install {PYYAML}: {NEEDS_PYTHON}");
        // It fails if another run got there first.
        let _ = std::fs::rename(scratch.path(), &folder);
    }
    folder
});

fn rendered(family: &str, own: &str, node: &Node) -> Result<String, Flaw> {
    let kubelet = json!({"evictionHard": {"memory.available": "5%"}});
    let class = Class::example(
        json!({"amiFamily": family, "userData": own, "kubelet": kubelet, "instanceStorePolicy": "RAID0"}),
    );
    let cluster = Cluster {
        name: "shop".into(),
        endpoint: "https://shop.example".into(),
        ca_bundle: "Q0E=".into(),
        service_cidr: "10.100.0.0/16".into(),
        dns_address: "10.100.0.10".parse().ok(),
    };
    render(&class, &cluster, node)
}

fn hostile_node() -> Node {
    let pairs =
        HOSTILE.iter().enumerate().map(|(number, text)| (format!("example.com/{number}{text}"), text.to_string()));
    let taint = |(key, value)| Taint { key, value, effect: Effect::NoSchedule };
    Node {
        labels: pairs.clone().collect(),
        taints: pairs.map(taint).chain([Taint::unregistered()]).collect(),
        max_pods: Some(29),
        reserved: None,
    }
}

/// Checks what Tenon added, and returns what became of the user's own text.
fn read_back(family: &str, own: &str) -> Value {
    let node = hostile_node();
    let text = rendered(family, own, &node).unwrap();
    let mut python = Command::new("python3");
    python.args(["-c", include_str!("read_back.py"), family]).env("PYTHONPATH", &*PACKAGES);
    let mut python = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect(NEEDS_PYTHON);
    python.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    let output = python.wait_with_output().unwrap();
    assert!(output.status.success(), "{family} does not parse:\n{text}");

    let mut facts: Value = serde_json::from_slice(&output.stdout).unwrap();
    let own = facts.as_object_mut().unwrap().remove("own").unwrap();
    facts["labels"].as_object_mut().unwrap().remove("mine");
    let taints: std::collections::BTreeSet<_> = node.taints.iter().map(Taint::to_string).collect();
    let eviction = json!({"memory.available": "5%"});
    let expected =
        json!({"cluster": "shop", "labels": node.labels, "taints": taints, "maxPods": 29, "evictionHard": eviction});
    assert_eq!(facts, expected, "{family}");
    own
}

#[test]
fn amazon_linux_gets_the_users_parts_first() {
    let script = "#!/bin/sh\ncat <<END\n--//\n--//--\nEND";
    let multipart = "Content-Type: multipart/mixed;\r\n boundary=B\r\nMIME-Version: 1.0\r\n\r\npreamble\r\n--B\r\n\
        Content-Type: text/cloud-config\r\n\r\nruncmd: []\r\n--B\r\nContent-Type: text/x-shellscript\r\n\
        Content-Transfer-Encoding: base64\r\n\r\nZGF0ZQ==\r\n--B\r\n";
    for family in ["AL2023", "AL2"] {
        assert_eq!(read_back(family, ""), json!([]));
        assert_eq!(read_back(family, script), json!([["text/x-shellscript", script]]));
        assert_eq!(
            read_back(family, multipart),
            json!([["text/cloud-config", "runcmd: []"], ["text/x-shellscript", "date"]])
        );
    }
    let config = "---\napiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n";
    assert_eq!(read_back("AL2023", config), json!([["application/node.eks.aws", config]]));
    assert_eq!(read_back("AL2023", "echo hello"), json!([["text/x-shellscript", "echo hello"]]));
}

#[test]
fn bottlerocket_keeps_the_users_settings_except_where_tenon_has_its_own() {
    let own = "[settings]\nmotd = 'hello'\n[settings.kubernetes]\ncluster-name = 'other'\nkube-api-qps = 30\ntypo = 1\n\
        node-labels = { mine = 'kept' }\nnode-taints = { mine = ['x:NoSchedule'] }\n";
    assert!(rendered("Bottlerocket", own, &Node::default()).unwrap().contains("mine = \"kept\""));
    let settings = read_back("Bottlerocket", own);
    assert_eq!(settings["motd"], "hello");
    let rest = json!({"api-server": "https://shop.example", "cluster-certificate": "Q0E=", "cluster-dns-ip": "10.100.0.10", "kube-api-qps": 30});
    assert_eq!(settings["kubernetes"], rest);
    assert_eq!(settings["bootstrap-commands"]["000-mount-instance-storage"]["essential"], true);
}

#[test]
fn windows_runs_the_users_text_first_and_custom_nothing_else() {
    assert_eq!(read_back("Windows2022", "Write-Host 'hello'"), "Write-Host 'hello'");
    assert_eq!(rendered("Custom", "anything\r\n", &hostile_node()).unwrap(), "anything\r\n");
}

#[test]
fn what_cannot_be_carried_is_refused_without_quoting_the_user_data() {
    let labelled = |value: &str| Node { labels: [("a".into(), value.into())].into(), ..Node::default() };
    for (family, own, node, message) in [
        ("AL2", "", labelled("b\nc"), "the kubelet's --node-labels cannot hold"),
        ("AL2023", "", labelled("b,admin=true"), "the kubelet's --node-labels cannot hold"),
        ("Windows2022", "", labelled("</powershell>"), "a label, taint or kubelet setting holds"),
        (
            "AL2",
            "Content-Type: text/plain\n\nsecret",
            Node::default(),
            "spec.userData: its Content-Type must be multipart",
        ),
        (
            "AL2",
            "Content-Type: multipart/mixed; boundary=A\n\n--B\n\nsecret",
            Node::default(),
            "spec.userData: no line starts",
        ),
        ("Bottlerocket", "a = 1\nb = secret", Node::default(), "spec.userData: line 2 is not TOML"),
        ("Bottlerocket", "settings = 'secret'", Node::default(), "spec.userData: settings must be a table"),
        ("AL2023", &"secret".repeat(2700), Node::default(), "spec.userData: with Tenon's part it has"),
    ] {
        let flaw = rendered(family, own, &node).unwrap_err();
        assert!(flaw.message.starts_with(message) && !flaw.message.contains("secret"), "{flaw:?}");
    }
}
