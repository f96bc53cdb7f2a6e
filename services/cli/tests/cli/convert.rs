use serde_json::{Value, json};

use crate::support::*;

const OLD: &str = "
apiVersion: karpenter.sh/v1beta1
kind: NodePool
metadata: {name: default}
spec:
  disruption: {consolidationPolicy: WhenUnderutilized, expireAfter: 168h}
  template:
    spec:
      nodeClassRef: {name: main}
      kubelet: {maxPods: 20}
      requirements: [{key: example.com/flag, operator: In, values: ['on', '010', '1e3']}]
---
apiVersion: karpenter.k8s.aws/v1beta1
kind: EC2NodeClass
metadata: {name: main}
spec:
  amiFamily: AL2023
  userData: |
    #!/bin/sh
      echo '{{ kept }}'
---
apiVersion: v1
kind: ConfigMap
metadata: {name: other}
";

fn convert(input: &str, flags: &[&str]) -> Ran {
    run(tenon().args(["convert", "-f", "-"]).args(flags), input)
}

fn objects(ran: Ran) -> Vec<Value> {
    serde_saphyr::from_multiple(&ran.succeeded().stdout).unwrap()
}

#[test]
fn a_pool_and_its_class_become_v1_and_stay_so() {
    let once = convert(OLD, &[]);
    assert_eq!(convert(&once.stdout, &[]).stdout, once.stdout);
    let pool = json!({"spec": {
        "disruption": {"consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": "0s"},
        "template": {"spec": {
            "expireAfter": "168h",
            "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "main"},
            "requirements": [{"key": "example.com/flag", "operator": "In", "values": ["on", "010", "1e3"]}],
        }},
    }});
    let class = json!({"spec": {
        "amiFamily": "AL2023",
        "amiSelectorTerms": [{"alias": "al2023@latest"}],
        "kubelet": {"maxPods": 20},
        "metadataOptions": {"httpPutResponseHopLimit": 2},
        "userData": "#!/bin/sh\n  echo '{{ kept }}'\n",
    }});
    let expected = [
        object("karpenter.sh/v1", "NodePool", "default", pool),
        object("karpenter.k8s.aws/v1", "EC2NodeClass", "main", class),
        object("v1", "ConfigMap", "other", json!({})),
    ];
    assert_eq!(objects(once), expected);
}

#[test]
fn an_old_pool_plans_as_its_conversion_does() {
    let with_pod = |text: &str| without_timing(plan_text(format!("{text}---\n{}", pod("web", pod_spec("1")))).json());
    assert_eq!(column(&with_pod(OLD), "launch", "instanceType"), ["S"]);
    assert_eq!(with_pod(OLD), with_pod(&convert(OLD, &[]).stdout));
}

#[test]
fn consolidation_that_was_off_stays_off() {
    let pool = &objects(convert(&OLD.replace("expireAfter: 168h", "consolidateAfter: Never"), &[]))[0];
    assert_eq!(pool["spec"]["disruption"]["consolidateAfter"], "Never");
}

#[test]
fn without_its_class_a_pool_keeps_its_kubelet_settings_and_takes_the_kind_given() {
    let alone = OLD.split("---").next().unwrap();
    assert!(convert(alone, &[]).stderr.contains("nothing says what kind its node class is"));
    let ran = convert(alone, &["--node-class-kind", "AKSNodeClass"]);
    assert!(ran.stderr.contains("move its kubelet settings by hand"), "{ran:?}");
    let pool = &objects(ran)[0];
    assert_eq!(pool["spec"]["template"]["spec"]["nodeClassRef"]["group"], "karpenter.azure.com");
    assert_eq!(
        pool["metadata"]["annotations"]["compatibility.karpenter.sh/v1beta1-kubelet-conversion"],
        r#"{"maxPods":20}"#
    );
}

#[test]
fn what_cannot_be_converted_is_named() {
    convert(&OLD.replace("AL2023", "Ubuntu"), &[]).refused(&["EC2NodeClass main", "no Ubuntu family"]);
    convert(&OLD.replace("expireAfter", "expiresAfter"), &[]).refused(&["NodePool default", "disruption.expiresAfter"]);
}

#[test]
fn a_version_left_in_the_group_is_dropped_with_a_note() {
    let ran = convert(&SHOP.replace("group: karpenter.kwok.sh", "group: karpenter.kwok.sh/v1alpha1"), &[]);
    assert!(ran.stderr.contains("nodeClassRef.group is read as karpenter.kwok.sh;"), "{ran:?}");
    assert_eq!(objects(ran), objects(convert(SHOP, &[])));
}

#[test]
fn what_needs_no_conversion_comes_out_as_it_went_in() {
    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec:\n  volumes:\n  # Only its owner reads the key.\n  \
        - {name: a, secret: {defaultMode: 0400}}\n  - {name: b, secret: {defaultMode: 0644}}\n";
    let converted = convert(&format!("{OLD}---\n{pod}"), &[]).succeeded().stdout;
    assert!(converted.ends_with(pod), "{converted}");
}

#[test]
fn numbers_in_a_converted_object_are_read_as_kubectl_reads_them() {
    let old = OLD.replace("spec:\n  disruption:", "spec:\n  weight: 010\n  disruption:");
    assert_eq!(objects(convert(&old, &[]))[0]["spec"]["weight"], 8);
}
