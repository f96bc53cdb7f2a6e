//! ProvisioningRequests. A faulty one is still read, with the fault in `invalid`.

use std::sync::Arc;
use std::time::Duration;

use tenon_model::{self as model, Kind, Object, PodSet, ProvisioningClass, read_flag};

use super::fields::{self, each, list, time};
use super::validate::{self, Faults, ensure};
use super::{Compact, Invalid};
use crate::crds::{self, ProvisioningRequest};

const CLASSES: [(&str, ProvisioningClass); 2] = [
    ("check-capacity.autoscaling.x-k8s.io", ProvisioningClass::CheckCapacity),
    ("best-effort-atomic-scale-up.autoscaling.x-k8s.io", ProvisioningClass::AtomicScaleUp),
];

impl Compact for ProvisioningRequest {
    const KIND: Kind = Kind::ProvisioningRequest;

    fn compact(&self) -> Result<Object, Invalid> {
        let (meta, spec, mut faults) = (&self.metadata, &self.spec, Faults::default());
        let parameter = |name: &str| spec.parameters.as_ref()?.get(name).filter(|value| !value.is_empty());
        let bad = |name, value, what| {
            Invalid::new(format_args!("spec.parameters.{name}"), format_args!("{value:?} is not {what}"))
        };
        let no_retry = parameter("noRetry").map(|it| read_flag(it).ok_or_else(|| bad("noRetry", it, "true or false")));
        let valid_for = parameter("ValidUntilSeconds").map(|it| {
            it.parse().map(Duration::from_secs).map_err(|_| bad("ValidUntilSeconds", it, "a number of seconds"))
        });
        let class = CLASSES.into_iter().find(|(name, _)| *name == spec.provisioning_class_name).map(|(_, class)| class);
        let longest = model::ProvisioningRequest::LONGEST_WAIT;
        let mut request = model::ProvisioningRequest {
            key: fields::namespaced_key(meta)?,
            uid: fields::uid(meta),
            generation: meta.generation.unwrap_or(0),
            created: time(&meta.creation_timestamp).unwrap_or_default(),
            deleting: meta.deletion_timestamp.is_some(),
            // That parameter names one Cluster Autoscaler among several.
            class: class.filter(|_| parameter("processorInstance").is_none()),
            pod_sets: faults.keep(each("spec.podSets", &spec.pod_sets, pod_set)).unwrap_or_default(),
            no_retry: no_retry.and_then(|it| faults.keep(it)).unwrap_or(false),
            valid_for: valid_for.and_then(|it| faults.keep(it)).map_or(longest, |it| it.min(longest)),
            invalid: None,
            conditions: fields::conditions(self.status.as_ref().map_or(&[], |status| list(&status.conditions))),
        };
        let (pods, most) = (request.pods(), model::ProvisioningRequest::MOST_PODS);
        faults.keep(ensure(!spec.pod_sets.is_empty(), "spec.podSets", "is empty"));
        faults.keep(ensure(pods <= most, "spec.podSets", format_args!("has {pods} pods, but may have at most {most}")));
        request.invalid = faults.summary();
        Ok(Object::ProvisioningRequest(Arc::new(request)))
    }
}

fn pod_set(set: &crds::PodSet) -> Result<PodSet, Invalid> {
    let name = &set.pod_template_ref.name;
    // It goes into a URL.
    ensure(validate::is_subdomain(name), "podTemplateRef.name", format_args!("{name:?} is not the name of an object"))?;
    ensure(set.count > 0, "count", format_args!("is {}, but must be at least 1", set.count))?;
    Ok(PodSet { template: name.clone(), count: set.count.unsigned_abs() })
}
