//! CapacityBuffers. A faulty one is still read, with the fault in `invalid`.

use std::sync::Arc;

use tenon_model::{Buffer, Kind, Object, Owner};

use super::fields::{self, choice, list, resources, text};
use super::validate::{self, Faults, ensure};
use super::{Compact, Invalid};
use crate::crds::{CapacityBuffer, CapacityBufferSpec};

impl Compact for CapacityBuffer {
    const KIND: Kind = Kind::Buffer;

    fn compact(&self) -> Result<Object, Invalid> {
        let (spec, mut faults) = (&self.spec, Faults::default());
        let count = |field, count: Option<i32>| {
            count.map(|count| u32::try_from(count).map_err(|_| Invalid::new(field, "is negative"))).transpose()
        };
        faults.keep(choice("spec.provisioningStrategy", text(&spec.provisioning_strategy), &[(Buffer::STRATEGY, ())]));
        Ok(Object::Buffer(Arc::new(Buffer {
            key: fields::namespaced_key(&self.metadata)?,
            generation: self.metadata.generation.unwrap_or(0),
            source: faults.keep(source(spec)).unwrap_or_default(),
            replicas: faults.keep(count("spec.replicas", spec.replicas)).flatten(),
            percentage: faults.keep(count("spec.percentage", spec.percentage)).flatten(),
            limits: faults.keep(resources("spec.limits", spec.limits.as_ref())).unwrap_or_default(),
            invalid: faults.summary(),
            conditions: fields::conditions(self.status.as_ref().map_or(&[], |status| list(&status.conditions))),
        })))
    }
}

fn source(spec: &CapacityBufferSpec) -> Result<Owner, Invalid> {
    let (field, kind, name) = match (&spec.pod_template_ref, &spec.scalable_ref) {
        (Some(template), None) => {
            ensure(
                spec.replicas.is_some() || spec.limits.is_some(),
                "spec.podTemplateRef",
                "needs replicas or limits",
            )?;
            ("spec.podTemplateRef.name", "PodTemplate", &template.name)
        }
        (None, Some(workload)) => {
            choice("spec.scalableRef.apiGroup", text(&workload.api_group), &[("apps", ())])?;
            let kinds = ["Deployment", "StatefulSet", "ReplicaSet"].map(|kind| (kind, kind));
            ("spec.scalableRef.name", choice("spec.scalableRef.kind", Some(&workload.kind), &kinds)?, &workload.name)
        }
        _ => return Err(Invalid::new("spec", "needs either a podTemplateRef or a scalableRef")),
    };
    // It goes into a URL.
    ensure(validate::is_subdomain(name), field, format_args!("{name:?} is not the name of an object"))?;
    Ok(Owner { kind: kind.into(), name: name.clone() })
}
