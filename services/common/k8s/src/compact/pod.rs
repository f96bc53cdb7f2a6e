//! Pods, pod templates and DaemonSets.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{
    self as core, Affinity, Container, Pod, PodAffinityTerm, PodSpec, PodStatus, TopologySpreadConstraint,
    WeightedPodAffinityTerm,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tenon_model::{
    self as model, DoNotDisrupt, Effect, HostPort, Key, Kind, Labels, Object, Operator, Owner, PodClaim, PodShape,
    PodTerm, Released, Requirement, Selector, Spread, Toleration, Weighted, keys, read_flag,
};

use super::fields::{self, annotation, choice, each, list, text, time};
use super::{Compact, Invalid, requests};

const SYSTEM_PRIORITIES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

impl Compact for Pod {
    const KIND: Kind = Kind::Pod;

    fn node_name(&self) -> Option<&str> {
        text(&self.spec.as_ref()?.node_name)
    }

    fn compact(&self) -> Result<Object, Invalid> {
        let (meta, status) = (&self.metadata, self.status.as_ref());
        let spec = self.spec.as_ref().ok_or_else(|| Invalid::new("spec", "is missing"))?;
        let (namespace, name) = (fields::namespace(meta), fields::name(meta)?);
        let condition = |kind: &str| list(&status?.conditions).iter().find(|condition| condition.type_ == kind);
        let phase = status.and_then(|status| text(&status.phase));
        Ok(Object::Pod(Arc::new(model::Pod {
            key: format!("{namespace}/{name}").into(),
            uid: fields::uid(meta),
            created: time(&meta.creation_timestamp).unwrap_or_default(),
            deleted: time(&meta.deletion_timestamp),
            started: status.and_then(|status| time(&status.start_time)),
            node_name: text(&spec.node_name).map(Into::into),
            nominated_node_name: status.and_then(|status| text(&status.nominated_node_name)).map(Into::into),
            unschedulable: condition("PodScheduled").is_some_and(|scheduled| {
                scheduled.status != "True" && text(&scheduled.reason) == Some("Unschedulable")
            }),
            terminal: matches!(phase, Some("Succeeded" | "Failed")),
            running: matches!(phase, Some("Running" | "Unknown")),
            failed: phase == Some("Failed"),
            ready: condition("Ready").is_some_and(|ready| ready.status == "True"),
            volume_claims: volume_claims(namespace, name, list(&spec.volumes).iter()),
            ephemeral_claims: volume_claims(
                namespace,
                name,
                list(&spec.volumes).iter().filter(|it| it.ephemeral.is_some()),
            ),
            made_claims: status.map(made_claims).unwrap_or_default(),
            scale_in_cost: scale_in_cost(meta),
            shape: Arc::new(shape(namespace, meta, spec, status)?),
        })))
    }
}

impl Compact for DaemonSet {
    const KIND: Kind = Kind::DaemonSet;

    fn compact(&self) -> Result<Object, Invalid> {
        let template = &self.spec.template;
        let spec = template.spec.as_ref().ok_or_else(|| Invalid::new("spec.template.spec", "is missing"))?;
        let mut shape =
            pod_shape(fields::namespace(&self.metadata), &template.metadata.clone().unwrap_or_default(), spec)
                .map_err(|error| error.under("spec.template"))?;
        shape.owner = Some(Owner { kind: "DaemonSet".into(), name: fields::name(&self.metadata)?.into() });

        let always = [
            ("not-ready", Effect::NoExecute),
            ("unreachable", Effect::NoExecute),
            ("disk-pressure", Effect::NoSchedule),
            ("memory-pressure", Effect::NoSchedule),
            ("pid-pressure", Effect::NoSchedule),
            ("unschedulable", Effect::NoSchedule),
        ];
        let on_host_network = (spec.host_network == Some(true)).then_some(("network-unavailable", Effect::NoSchedule));
        for (name, effect) in always.into_iter().chain(on_host_network) {
            let toleration =
                Toleration { key: format!("node.kubernetes.io/{name}"), value: None, effect: Some(effect) };
            if !shape.tolerations.contains(&toleration) {
                shape.tolerations.push(toleration);
            }
        }
        let key = fields::namespaced_key(&self.metadata)?;
        Ok(Object::DaemonSet(Arc::new(model::DaemonSet { key, shape: Arc::new(shape) })))
    }
}

/// The shape of the pods that a template makes. Paths in errors start at the template.
pub fn pod_shape(namespace: &str, meta: &ObjectMeta, spec: &PodSpec) -> Result<PodShape, Invalid> {
    shape(namespace, meta, spec, None)
}

fn shape(namespace: &str, meta: &ObjectMeta, spec: &PodSpec, status: Option<&PodStatus>) -> Result<PodShape, Invalid> {
    let system_class = SYSTEM_PRIORITIES.iter().find(|(name, _)| Some(*name) == text(&spec.priority_class_name));
    let deletion_cost = annotation(meta, keys::DELETION_COST).filter(|_| scale_in_cost(meta).is_none());
    let surge = annotation(meta, keys::SURGE).and_then(read_flag);
    let resource_claims: Vec<_> =
        list(&spec.resource_claims).iter().filter_map(|it| resource_claim(namespace, it)).collect();
    let request = keys::CONSUMES_REQUEST.into_iter().find_map(|key| annotation(meta, key));
    let mut shape = PodShape {
        namespace: namespace.to_owned(),
        labels: meta.labels.clone().unwrap_or_default(),
        owner: owner(meta, spec),
        requests: requests::of_pod(spec, status)?,
        node_selector: spec.node_selector.clone().unwrap_or_default(),
        tolerations: each("spec.tolerations", list(&spec.tolerations), toleration)?.into_iter().flatten().collect(),
        host_ports: host_ports(spec)?,
        spread: each("spec.topologySpreadConstraints", list(&spec.topology_spread_constraints), |constraint| {
            spread(constraint, meta)
        })?,
        priority: spec.priority.or(system_class.map(|(_, priority)| *priority)).unwrap_or(0),
        critical: system_class.is_some(),
        gated: !list(&spec.scheduling_gates).is_empty(),
        has_unknown_claims: resource_claims.len() < list(&spec.resource_claims).len(),
        resource_claims,
        provisioning_request: request.map(|name| format!("{namespace}/{name}").into()),
        disruption_cost: annotation(meta, keys::DISRUPTION_COST).and_then(|cost| cost.parse().ok()),
        do_not_disrupt: DoNotDisrupt::read(annotation(meta, keys::DO_NOT_DISRUPT)),
        runs_once: text(&spec.restart_policy).is_some_and(|policy| policy != "Always"),
        // A value that cannot be read protects.
        safe_to_evict: annotation(meta, keys::SAFE_TO_EVICT).map(|value| read_flag(value) == Some(true)),
        surge: surge == Some(true),
        no_surge: surge == Some(false),
        released: annotation(meta, keys::RELEASED).and_then(released),
        deletion_cost: deletion_cost.and_then(|cost| cost.parse().ok()).unwrap_or(0),
        has_deletion_cost: deletion_cost.is_some(),
        // The API server turns a negative period into one second.
        termination_grace_period: Duration::from_secs(
            spec.termination_grace_period_seconds.unwrap_or(30).try_into().unwrap_or(1),
        ),
        ..PodShape::default()
    };
    if let Some(affinity) = &spec.affinity {
        read_affinity(&mut shape, affinity, meta).map_err(|error| error.under("spec.affinity"))?;
    }
    // Without the term that names their nodes, a DaemonSet's pods share one shape.
    if shape.is_owned_by("DaemonSet") && text(&spec.node_name).is_some() {
        shape.node_affinity.iter_mut().for_each(|term| term.fields.clear());
        shape.node_affinity.retain(|term| !term.labels.is_empty());
    }
    Ok(shape)
}

fn resource_claim(namespace: &str, claim: &core::PodResourceClaim) -> Option<PodClaim> {
    let named = text(&claim.resource_claim_name);
    let source = format!("{namespace}/{}", named.or(text(&claim.resource_claim_template_name))?).into();
    Some(PodClaim { name: claim.name.clone(), source, is_template: named.is_none() })
}

fn made_claims(status: &PodStatus) -> Labels {
    let made = list(&status.resource_claim_statuses)
        .iter()
        .filter_map(|it| Some((it.name.clone(), it.resource_claim_name.clone()?)));
    let extended = status.extended_resource_claim_status.iter();
    made.chain(extended.map(|it| (model::Pod::EXTENDED_CLAIM.to_owned(), it.resource_claim_name.clone()))).collect()
}

/// Once anybody else has changed the cost, it is theirs.
fn scale_in_cost(meta: &ObjectMeta) -> Option<i32> {
    annotation(meta, keys::SCALE_IN_COST).filter(|own| annotation(meta, keys::DELETION_COST) == Some(own))?.parse().ok()
}

fn released(annotation: &str) -> Option<Released> {
    let mut words = annotation.split(' ');
    let (replica_set, since, until) = (words.next()?.into(), words.next()?.parse().ok()?, words.next()?.parse().ok()?);
    Some(Released { replica_set, since, until, serving: words.next().and_then(|count| count.parse().ok()) })
}

fn owner(meta: &ObjectMeta, spec: &PodSpec) -> Option<Owner> {
    let controller = list(&meta.owner_references).iter().find(|owner| owner.controller == Some(true));
    controller.map(|owner| Owner { kind: owner.kind.clone(), name: owner.name.clone() }).or_else(|| {
        annotation(meta, "kubernetes.io/config.mirror")?;
        Some(Owner { kind: "Node".into(), name: spec.node_name.clone()? })
    })
}

fn volume_claims<'a>(namespace: &str, pod: &str, volumes: impl Iterator<Item = &'a core::Volume>) -> Vec<Key> {
    let mut claims: Vec<Key> = vec![];
    for volume in volumes {
        let claim = match (&volume.persistent_volume_claim, &volume.ephemeral) {
            (Some(source), _) => format!("{namespace}/{}", source.claim_name).into(),
            (None, Some(_)) => format!("{namespace}/{pod}-{}", volume.name).into(),
            (None, None) => continue,
        };
        if !claims.contains(&claim) {
            claims.push(claim);
        }
    }
    claims
}

/// `None` for the numeric operators of later Kubernetes versions: taking them to tolerate nothing is the safe side.
pub(super) fn toleration(toleration: &core::Toleration) -> Result<Option<Toleration>, Invalid> {
    if matches!(text(&toleration.operator), Some("Gt" | "Lt")) {
        return Ok(None);
    }
    let compares = choice("operator", text(&toleration.operator), &[("Equal", true), ("Exists", false)])?;
    Ok(Some(Toleration {
        key: toleration.key.clone().unwrap_or_default(),
        value: compares.then(|| toleration.value.clone().unwrap_or_default()),
        effect: text(&toleration.effect).map(|effect| fields::parse("effect", effect)).transpose()?,
    }))
}

fn host_ports(spec: &PodSpec) -> Result<Vec<HostPort>, Invalid> {
    let read = |container: &Container| {
        each("ports", list(&container.ports), |port| {
            let number = match port.host_port.unwrap_or(0) {
                0 if spec.host_network == Some(true) => port.container_port,
                number => number,
            };
            Ok(HostPort {
                ip: text(&port.host_ip).filter(|ip| *ip != "0.0.0.0").unwrap_or_default().to_owned(),
                port: number
                    .try_into()
                    .map_err(|_| Invalid::new("hostPort", format_args!("{number} is not a port")))?,
                protocol: text(&port.protocol).unwrap_or("TCP").to_owned(),
            })
        })
    };
    let sidecars = each("spec.initContainers", list(&spec.init_containers), |container| {
        if requests::is_sidecar(container) { read(container) } else { Ok(vec![]) }
    })?;
    let containers = each("spec.containers", &spec.containers, read)?;
    Ok(sidecars.into_iter().chain(containers).flatten().filter(|port| port.port != 0).collect())
}

pub(super) fn spread(constraint: &TopologySpreadConstraint, meta: &ObjectMeta) -> Result<Spread, Invalid> {
    let positive = |path: &str, number: i32| match number {
        1.. => Ok(number.unsigned_abs()),
        _ => Err(Invalid::new(path, format_args!("is {number}, but must be at least 1"))),
    };
    let mut selector = fields::selector("labelSelector", &constraint.label_selector)?;
    merge_label_keys(&mut selector, list(&constraint.match_label_keys), Operator::In, meta);
    let (honor, ignore) = (("Honor", true), ("Ignore", false));
    let actions = [("DoNotSchedule", true), ("ScheduleAnyway", false)];
    Ok(Spread {
        topology_key: topology_key(&constraint.topology_key)?,
        max_skew: positive("maxSkew", constraint.max_skew)?,
        required: choice("whenUnsatisfiable", Some(&constraint.when_unsatisfiable), &actions)?,
        selector,
        min_domains: constraint.min_domains.map(|count| positive("minDomains", count)).transpose()?,
        honor_node_affinity: choice("nodeAffinityPolicy", text(&constraint.node_affinity_policy), &[honor, ignore])?,
        honor_node_taints: choice("nodeTaintsPolicy", text(&constraint.node_taints_policy), &[ignore, honor])?,
    })
}

fn topology_key(key: &str) -> Result<String, Invalid> {
    if key.is_empty() { Err(Invalid::new("topologyKey", "is missing")) } else { Ok(key.to_owned()) }
}

/// The API server does this when it creates a pod, with the labels that the pod had then.
fn merge_label_keys(selector: &mut Selector, label_keys: &[String], operator: Operator, meta: &ObjectMeta) {
    let (Some(selector), Some(labels)) = (selector, &meta.labels) else { return };
    for (key, value) in label_keys.iter().filter_map(|key| labels.get_key_value(key)) {
        let wanted = Requirement::new(key, operator, [value]);
        let is_stored = meta.uid.is_some();
        if !selector.iter().any(|own| *own == wanted || (is_stored && own.key == *key && own.operator == operator)) {
            selector.push(wanted);
        }
    }
}

fn read_affinity(shape: &mut PodShape, affinity: &Affinity, meta: &ObjectMeta) -> Result<(), Invalid> {
    if let Some(node) = &affinity.node_affinity {
        let under = |error: Invalid| error.under("nodeAffinity");
        let required = node.required_during_scheduling_ignored_during_execution.as_ref();
        shape.node_affinity = fields::node_terms(REQUIRED, required).map_err(under)?;
        let preferred = list(&node.preferred_during_scheduling_ignored_during_execution);
        shape.preferred_node_affinity = each(PREFERRED, preferred, |preferred| {
            let term = fields::node_term(&preferred.preference).map_err(|error| error.under("preference"))?;
            Ok(Weighted { weight: preferred.weight, term })
        })
        .map_err(under)?;
    }
    if let Some(pods) = &affinity.pod_affinity {
        let required = list(&pods.required_during_scheduling_ignored_during_execution);
        let preferred = list(&pods.preferred_during_scheduling_ignored_during_execution);
        (shape.affinity, shape.preferred_affinity) =
            pod_terms(required, preferred, &shape.namespace, meta).map_err(|error| error.under("podAffinity"))?;
    }
    if let Some(pods) = &affinity.pod_anti_affinity {
        let required = list(&pods.required_during_scheduling_ignored_during_execution);
        let preferred = list(&pods.preferred_during_scheduling_ignored_during_execution);
        (shape.anti_affinity, shape.preferred_anti_affinity) =
            pod_terms(required, preferred, &shape.namespace, meta).map_err(|error| error.under("podAntiAffinity"))?;
    }
    Ok(())
}

fn pod_terms(
    required: &[PodAffinityTerm],
    preferred: &[WeightedPodAffinityTerm],
    namespace: &str,
    meta: &ObjectMeta,
) -> Result<(Vec<PodTerm>, Vec<Weighted<PodTerm>>), Invalid> {
    let read = |term: &PodAffinityTerm| {
        let mut selector = fields::selector("labelSelector", &term.label_selector)?;
        merge_label_keys(&mut selector, list(&term.match_label_keys), Operator::In, meta);
        merge_label_keys(&mut selector, list(&term.mismatch_label_keys), Operator::NotIn, meta);
        let namespace_selector = fields::selector("namespaceSelector", &term.namespace_selector)?;
        let namespaces = match list(&term.namespaces) {
            [] if namespace_selector.is_none() => vec![namespace.to_owned()],
            named => named.to_vec(),
        };
        Ok(PodTerm { topology_key: topology_key(&term.topology_key)?, selector, namespaces, namespace_selector })
    };
    let preferred = each(PREFERRED, preferred, |preferred| {
        let term = read(&preferred.pod_affinity_term).map_err(|error: Invalid| error.under("podAffinityTerm"))?;
        Ok(Weighted { weight: preferred.weight, term })
    })?;
    Ok((each(REQUIRED, required, read)?, preferred))
}
