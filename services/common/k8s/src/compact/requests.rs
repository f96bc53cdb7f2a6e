//! What a pod requests, as kube-scheduler 1.34 counts it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, ContainerStatus, PodSpec, PodStatus, ResourceRequirements};
use tenon_model::{CPU, MEMORY, PODS, Resources, quantity};

use super::Invalid;
use super::fields::{each, list};
use crate::crds::Quantities;

/// Thousandths of every resource: Kubernetes adds those up and rounds only the total, which matters for `1.1Gi`.
#[derive(Clone, Default)]
struct Millis<'a>(BTreeMap<&'a str, i128>);

impl<'a> Millis<'a> {
    fn read(path: &str, quantities: Option<&'a Quantities>) -> Result<Self, Invalid> {
        let amounts = quantities.into_iter().flatten().map(|(name, text)| {
            let invalid = |cause: String| Invalid::new(format_args!("{path}.{}", name.escape_debug()), cause);
            let parse = |resource| quantity::parse(resource, &text.0).map_err(|cause| invalid(cause.to_string()));
            match parse(CPU)? {
                ..0 => Err(invalid(format!("{:?} is negative", text.0))),
                i64::MAX => Ok((name.as_str(), i128::from(parse(MEMORY)?) * 1000)),
                millis => Ok((name.as_str(), millis.into())),
            }
        });
        amounts.collect::<Result<_, _>>().map(Self)
    }

    fn combine(&mut self, other: &Self, operation: fn(i128, i128) -> i128) {
        for (name, amount) in &other.0 {
            self.0.entry(name).and_modify(|own| *own = operation(*own, *amount)).or_insert(*amount);
        }
    }

    fn add(&mut self, other: &Self) {
        self.combine(other, i128::saturating_add);
    }

    fn raise_to(&mut self, other: &Self) {
        self.combine(other, i128::max);
    }

    fn fill_from(&mut self, other: &Self) {
        self.combine(other, |own, _| own);
    }

    fn round_up(&self) -> Resources {
        let rounded = self.0.iter().filter(|(_, millis)| **millis > 0).map(|(name, millis)| {
            let amount = if *name == CPU { *millis } else { (millis + 999) / 1000 };
            (*name, i64::try_from(amount).unwrap_or(i64::MAX))
        });
        rounded.collect()
    }
}

pub fn is_sidecar(init_container: &Container) -> bool {
    init_container.restart_policy.as_deref() == Some("Always")
}

pub fn of_pod(spec: &PodSpec, status: Option<&PodStatus>) -> Result<Resources, Invalid> {
    let mut total = Millis::default();
    for requests in each("spec.containers", &spec.containers, |container| of_container(container, status))? {
        total.add(&requests);
    }

    // An init container runs beside the sidecars that started before it.
    let (mut sidecars, mut during_init) = (Millis::default(), Millis::default());
    each("spec.initContainers", list(&spec.init_containers), |container| {
        let mut requests = of_container(container, status.filter(|_| is_sidecar(container)))?;
        if is_sidecar(container) {
            sidecars.add(&requests);
        } else {
            requests.add(&sidecars);
            during_init.raise_to(&requests);
        }
        Ok(())
    })?;
    total.add(&sidecars);
    total.raise_to(&during_init);

    if let Some(resources) = &spec.resources {
        apply_pod_level(&mut total, resources)?;
    }
    total.add(&Millis::read("spec.overhead", spec.overhead.as_ref())?);
    let mut requests = total.round_up();
    requests.set(PODS, 1);
    Ok(requests)
}

fn of_container<'a>(container: &'a Container, pod: Option<&'a PodStatus>) -> Result<Millis<'a>, Invalid> {
    let resources = container.resources.as_ref();
    let mut requests = Millis::read("resources.requests", resources.and_then(|resources| resources.requests.as_ref()))?;
    requests.fill_from(&Millis::read("resources.limits", resources.and_then(|resources| resources.limits.as_ref()))?);

    // During a resize the node holds the most of what is wanted, admitted and in force.
    if let Some(pod) = pod
        && let Some(ContainerStatus { resources: Some(in_force), allocated_resources, .. }) =
            list(&pod.container_statuses)
                .iter()
                .chain(list(&pod.init_container_statuses))
                .find(|s| s.name == container.name)
    {
        let infeasible = list(&pod.conditions).iter().any(|condition| {
            condition.type_ == "PodResizePending" && condition.reason.as_deref() == Some("Infeasible")
        });
        if infeasible {
            requests = Millis::default();
        }
        requests.raise_to(&Millis::read("status.resources.requests", in_force.requests.as_ref())?);
        requests.raise_to(&Millis::read("status.allocatedResources", allocated_resources.as_ref())?);
    }
    Ok(requests)
}

/// The pod's own requests replace its containers'. Its limits stand in for CPU and memory only where no container
/// asks for any, and always for huge pages, which cannot be overcommitted.
fn apply_pod_level<'a>(total: &mut Millis<'a>, resources: &'a ResourceRequirements) -> Result<(), Invalid> {
    let is_huge_pages = |name: &str| name.starts_with("hugepages-");
    let mut own = Millis::read("spec.resources.requests", resources.requests.as_ref())?;
    let mut limits = Millis::read("spec.resources.limits", resources.limits.as_ref())?;
    limits.0.retain(|name, _| is_huge_pages(name) || !total.0.contains_key(name));
    own.fill_from(&limits);
    total.0.extend(own.0.into_iter().filter(|(name, _)| *name == CPU || *name == MEMORY || is_huge_pages(name)));
    Ok(())
}
