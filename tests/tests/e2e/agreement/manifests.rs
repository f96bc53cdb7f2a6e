//! The model written as Kubernetes objects: the reverse of `compact`.

use serde_json::{Value, json};
use tenon_k8s::crds;
use tenon_model::{
    CPU, DaemonSet, Key, MEMORY, NamedAttachLimits, Node, NodeTerm, PODS, Pod, PodShape, PodTerm, Requirement,
    Resources, Selector, StorageClass, Volume, VolumeClaim, Weighted,
};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub fn split(key: &Key) -> (&str, &str) {
    key.split_once('/').expect("a namespaced key")
}

pub fn metadata(key: &Key) -> Value {
    json!({"namespace": split(key).0, "name": split(key).1})
}

pub fn node(node: &Node) -> Value {
    json!({
        "metadata": {"name": node.name, "labels": node.labels},
        "spec": {
            "providerID": node.provider_id,
            "unschedulable": node.cordoned,
            "taints": node.taints.iter().map(crds::Taint::from).collect::<Vec<_>>(),
        },
        "status": {
            "capacity": node.capacity.quantities(),
            "allocatable": node.allocatable.quantities(),
            "conditions": [{"type": "Ready", "status": if node.ready { "True" } else { "False" }}],
        },
    })
}

pub fn pod(pod: &Pod) -> Value {
    let mut object = template(&pod.shape, pod.name());
    object["metadata"]["name"] = pod.name().into();
    object["metadata"]["namespace"] = pod.shape.namespace.clone().into();
    if let Some(owner) = &pod.shape.owner {
        let owner =
            json!({"apiVersion": "apps/v1", "kind": owner.kind, "name": owner.name, "uid": "1", "controller": true});
        object["metadata"]["ownerReferences"] = json!([owner]);
    }
    let volumes = pod.volume_claims.iter().enumerate();
    object["spec"]["volumes"] = volumes
        .map(|(index, claim)| json!({"name": format!("v{index}"), "persistentVolumeClaim": {"claimName": split(claim).1}}))
        .collect();
    object["spec"]["nodeName"] = json!(pod.node_name);
    object
}

pub fn daemon_set(set: &DaemonSet) -> Value {
    let template = template(&set.shape, split(&set.key).1);
    let selector = json!({"matchLabels": set.shape.labels});
    json!({"metadata": metadata(&set.key), "spec": {"selector": selector, "template": template}})
}

fn template(shape: &PodShape, name: &str) -> Value {
    let tolerations = shape.tolerations.iter().map(|toleration| {
        let operator = if toleration.value.is_some() { "Equal" } else { "Exists" };
        let effect = toleration.effect.map(|effect| effect.to_string());
        json!({"key": toleration.key, "operator": operator, "value": toleration.value, "effect": effect})
    });
    let policy = |honor: bool| if honor { "Honor" } else { "Ignore" };
    let spread = shape.spread.iter().map(|spread| {
        json!({
            "topologyKey": spread.topology_key,
            "maxSkew": spread.max_skew,
            "whenUnsatisfiable": if spread.required { "DoNotSchedule" } else { "ScheduleAnyway" },
            "labelSelector": selector(&spread.selector),
            "minDomains": spread.min_domains.filter(|_| spread.required),
            "nodeAffinityPolicy": policy(spread.honor_node_affinity),
            "nodeTaintsPolicy": policy(spread.honor_node_taints),
        })
    });
    let preferred =
        shape.preferred_node_affinity.iter().map(|it| json!({"weight": it.weight, "preference": node_term(&it.term)}));
    let mut spec = containers(&shape.requests, name.bytes().map(usize::from).sum());
    spec["containers"][0]["ports"] = (shape.host_ports.iter())
        .map(|port| json!({"containerPort": port.port, "hostPort": port.port, "hostIP": port.ip, "protocol": port.protocol}))
        .collect();
    spec["nodeSelector"] = json!(shape.node_selector);
    let claims = shape.resource_claims.iter().map(|it| {
        json!({"name": it.name, if it.is_template { "resourceClaimTemplateName" } else { "resourceClaimName" }: split(&it.source).1})
    });
    spec["resourceClaims"] = claims.collect();
    spec["tolerations"] = tolerations.collect();
    spec["topologySpreadConstraints"] = spread.collect();
    spec["affinity"] = json!({
        "nodeAffinity": {REQUIRED: node_selector(&shape.node_affinity), PREFERRED: preferred.collect::<Vec<_>>()},
        "podAffinity": pod_affinity(&shape.affinity, &shape.preferred_affinity),
        "podAntiAffinity": pod_affinity(&shape.anti_affinity, &shape.preferred_anti_affinity),
    });
    json!({"metadata": {"labels": shape.labels}, "spec": spec})
}

/// Spells the same requests in one of five ways, so that kube-scheduler also checks how `compact` adds them up.
fn containers(requests: &Resources, spelling: usize) -> Value {
    let part = |share: fn(i64) -> i64, with_devices: bool| -> Resources {
        let amounts = requests.iter().filter(|(name, _)| *name != PODS).filter_map(|(name, amount)| match name {
            CPU | MEMORY => Some((name, share(amount))),
            _ => with_devices.then_some((name, amount)),
        });
        amounts.collect()
    };
    let container = |name: &str, amounts: Resources| {
        // Devices and huge pages must have limits.
        let mut limits = amounts.quantities();
        limits.retain(|name, _| name != CPU && name != MEMORY);
        json!({"name": name, "image": "pause", "resources": {"requests": amounts.quantities(), "limits": limits}})
    };
    let (whole, third, rest) = (|amount| amount, |amount| amount / 3, |amount| amount - amount / 3);
    let mut sidecar = container("sidecar", part(third, false));
    sidecar["restartPolicy"] = "Always".into();
    match spelling % 5 {
        0 => json!({"containers": [container("main", part(whole, true))]}),
        1 => {
            json!({"containers": [{"name": "main", "image": "pause", "resources": {"limits": part(whole, true).quantities()}}]})
        }
        2 => json!({"containers": [container("main", part(rest, true))], "initContainers": [sidecar]}),
        3 => {
            json!({"containers": [container("main", part(third, true))], "initContainers": [sidecar, container("init", part(rest, false))]})
        }
        _ => {
            json!({"containers": [container("main", part(third, true))], "resources": {"requests": part(whole, false).quantities()}})
        }
    }
}

fn expressions(requirements: &[Requirement]) -> Value {
    requirements
        .iter()
        .map(|it| json!({"key": it.key, "operator": it.operator.to_string(), "values": it.values}))
        .collect()
}

fn selector(selector: &Selector) -> Value {
    json!(selector.as_ref().map(|requirements| json!({"matchExpressions": expressions(requirements)})))
}

fn node_term(term: &NodeTerm) -> Value {
    json!({"matchExpressions": expressions(&term.labels), "matchFields": expressions(&term.fields)})
}

pub fn node_selector(terms: &[NodeTerm]) -> Value {
    json!((!terms.is_empty()).then(|| json!({"nodeSelectorTerms": terms.iter().map(node_term).collect::<Vec<_>>()})))
}

fn pod_affinity(required: &[PodTerm], preferred: &[Weighted<PodTerm>]) -> Value {
    let term = |term: &PodTerm| {
        json!({
            "topologyKey": term.topology_key,
            "labelSelector": selector(&term.selector),
            "namespaces": term.namespaces,
            "namespaceSelector": selector(&term.namespace_selector),
        })
    };
    let preferred = preferred.iter().map(|it| json!({"weight": it.weight, "podAffinityTerm": term(&it.term)}));
    json!({REQUIRED: required.iter().map(term).collect::<Vec<_>>(), PREFERRED: preferred.collect::<Vec<_>>()})
}

pub fn storage_class(class: &StorageClass) -> Value {
    let topologies = class.allowed_topologies.iter().map(|term| {
        let expressions = term.labels.iter().map(|it| json!({"key": it.key, "values": it.values}));
        json!({"matchLabelExpressions": expressions.collect::<Vec<_>>()})
    });
    json!({
        "metadata": {"name": class.name},
        "provisioner": class.driver,
        "volumeBindingMode": if class.wait_for_first_consumer { "WaitForFirstConsumer" } else { "Immediate" },
        "allowedTopologies": topologies.collect::<Vec<_>>(),
    })
}

pub fn volume(volume: &Volume) -> Value {
    // With a claim of its own, it is not free for kube-scheduler to give to another.
    let mut spec = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "claimRef": {"namespace": "its", "name": "own"}});
    match &volume.driver {
        Some(driver) => spec["csi"] = json!({"driver": driver, "volumeHandle": volume.name}),
        None => spec["nfs"] = json!({"server": "example.com", "path": "/"}),
    }
    if !volume.node_affinity.is_empty() {
        spec["nodeAffinity"] = json!({"required": node_selector(&volume.node_affinity)});
    }
    json!({"metadata": {"name": volume.name}, "spec": spec})
}

pub fn volume_claim(claim: &VolumeClaim) -> Value {
    let mut metadata = metadata(&claim.key);
    if claim.volume.is_some() {
        metadata["annotations"]["pv.kubernetes.io/bind-completed"] = "yes".into();
    }
    if let Some(node) = &claim.selected_node {
        metadata["annotations"]["volume.kubernetes.io/selected-node"] = json!(node);
    }
    let spec = json!({
        "accessModes": [if claim.single_pod { "ReadWriteOncePod" } else { "ReadWriteOnce" }],
        "resources": {"requests": {"storage": "1Gi"}},
        "storageClassName": claim.storage_class,
        "volumeName": claim.volume,
    });
    json!({"metadata": metadata, "spec": spec})
}

pub fn csi_node(node: &NamedAttachLimits) -> Value {
    let drivers = node
        .limits
        .iter()
        .map(|(driver, count)| json!({"name": driver, "nodeID": node.name, "allocatable": {"count": count}}));
    json!({"metadata": {"name": node.name}, "spec": {"drivers": drivers.collect::<Vec<_>>()}})
}
