//! DeviceClasses, ResourceClaims and their templates.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Toleration;
use k8s_openapi::api::resource::v1::{self as api, DeviceClass, ResourceClaim, ResourceClaimTemplate};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tenon_model::{
    self as model, AllocatedDevice, Allocation, ClaimedDevices, DeviceChoice, DeviceConstraint, DeviceRequest, Kind,
    Object, PodRef,
};

use super::fields::{self, each, list, text, time};
use super::slice::amounts;
use super::validate::ensure;
use super::{Compact, Invalid, pod};

impl Compact for DeviceClass {
    const KIND: Kind = Kind::DeviceClass;

    fn compact(&self) -> Result<Object, Invalid> {
        let spec = self.spec.as_ref();
        Ok(Object::DeviceClass(Arc::new(model::DeviceClass {
            name: fields::name(&self.metadata)?.into(),
            created: time(&self.metadata.creation_timestamp).unwrap_or_default(),
            selectors: selectors("spec.selectors", spec.map_or(&[], |spec| list(&spec.selectors)))?,
            extended_resource: spec.and_then(|spec| spec.extended_resource_name.clone()),
        })))
    }
}

impl Compact for ResourceClaimTemplate {
    const KIND: Kind = Kind::ResourceClaimTemplate;

    fn compact(&self) -> Result<Object, Invalid> {
        let spec = self.spec.as_ref().and_then(|spec| spec.spec.as_ref());
        Ok(Object::ResourceClaimTemplate(Arc::new(unallocated(&self.metadata, spec)?)))
    }
}

impl Compact for ResourceClaim {
    const KIND: Kind = Kind::ResourceClaim;

    fn compact(&self) -> Result<Object, Invalid> {
        let (status, namespace) = (self.status.as_ref(), fields::namespace(&self.metadata));
        let consumers = status.iter().flat_map(|status| list(&status.reserved_for)).map(|it| {
            let is_pod = it.resource == "pods" && text(&it.api_group).is_none();
            let key = if is_pod { format!("{namespace}/{}", it.name) } else { String::new() };
            PodRef { key: key.into(), uid: it.uid.as_str().into() }
        });
        let allocation = status.and_then(|status| status.allocation.as_ref()).map(allocation).transpose();
        Ok(Object::ResourceClaim(Arc::new(model::ResourceClaim {
            allocation: allocation.map_err(|error| error.under("status.allocation"))?,
            reserved_for: consumers.collect(),
            ..unallocated(&self.metadata, self.spec.as_ref())?
        })))
    }
}

/// A spec that cannot be read still makes a claim, so that the devices which it holds count as taken.
fn unallocated(meta: &ObjectMeta, spec: Option<&api::ResourceClaimSpec>) -> Result<model::ResourceClaim, Invalid> {
    let unmodelled = |Invalid { field, cause }| ClaimedDevices {
        unmodelled: Some(format!("devices.{field} ({cause})")),
        ..ClaimedDevices::default()
    };
    let devices = spec.and_then(|spec| spec.devices.as_ref());
    Ok(model::ResourceClaim {
        key: fields::namespaced_key(meta)?,
        spec: Arc::new(devices.map(|it| claimed(it).unwrap_or_else(unmodelled)).unwrap_or_default()),
        deleting: meta.deletion_timestamp.is_some(),
        ..model::ResourceClaim::default()
    })
}

fn claimed(claim: &api::DeviceClaim) -> Result<ClaimedDevices, Invalid> {
    let constraint = |it: &api::DeviceConstraint| {
        let attribute = it.match_attribute.clone().or_else(|| it.distinct_attribute.clone());
        let attribute = attribute.ok_or_else(|| Invalid::new("", "neither matchAttribute nor distinctAttribute"))?;
        Ok(DeviceConstraint {
            requests: list(&it.requests).to_vec(),
            attribute,
            distinct: it.match_attribute.is_none(),
        })
    };
    Ok(ClaimedDevices {
        requests: each("requests", list(&claim.requests), request)?,
        constraints: each("constraints", list(&claim.constraints), constraint)?,
        unmodelled: None,
    })
}

fn request(request: &api::DeviceRequest) -> Result<DeviceRequest, Invalid> {
    let mut choices = each("firstAvailable", list(&request.first_available), choice)?;
    if let Some(it) = request.exactly.clone() {
        let only = api::DeviceSubRequest {
            name: String::new(),
            allocation_mode: it.allocation_mode,
            capacity: it.capacity,
            count: it.count,
            derived_attributes: it.derived_attributes,
            device_class_name: it.device_class_name,
            selectors: it.selectors,
            tolerations: it.tolerations,
        };
        let only = choice(&only).map_err(|error| error.under("exactly"))?;
        choices = vec![DeviceChoice { admin_access: it.admin_access == Some(true), ..only }];
    }
    ensure(!choices.is_empty(), "", "neither exactly nor firstAvailable")?;
    Ok(DeviceRequest { name: request.name.clone(), choices })
}

fn choice(it: &api::DeviceSubRequest) -> Result<DeviceChoice, Invalid> {
    ensure(list(&it.derived_attributes).is_empty(), "derivedAttributes", "not empty")?;
    let is_counted =
        fields::choice("allocationMode", text(&it.allocation_mode), &[("ExactCount", true), ("All", false)])?;
    let count = u32::try_from(it.count.filter(|count| *count != 0).unwrap_or(1));
    let tolerations = each("tolerations", list(&it.tolerations), |it| {
        let api::DeviceToleration { effect, key, operator, value, .. } = it.clone();
        pod::toleration(&Toleration {
            effect: effect.filter(|it| it != "None"),
            key,
            operator,
            value,
            toleration_seconds: None,
        })
    })?;
    Ok(DeviceChoice {
        name: it.name.clone(),
        class: it.device_class_name.as_str().into(),
        selectors: selectors("selectors", list(&it.selectors))?,
        count: is_counted.then_some(count.map_err(|_| Invalid::new("count", "out of range"))?),
        admin_access: false,
        capacity: amounts("capacity.requests", it.capacity.iter().flat_map(|it| it.requests.iter().flatten()))?,
        tolerations: tolerations.into_iter().flatten().collect(),
    })
}

fn selectors(path: &str, selectors: &[api::DeviceSelector]) -> Result<Vec<String>, Invalid> {
    each(path, selectors, |it| Ok(it.cel.as_ref().ok_or_else(|| Invalid::new("cel", "is missing"))?.expression.clone()))
}

fn allocation(allocation: &api::AllocationResult) -> Result<Allocation, Invalid> {
    let results = allocation.devices.as_ref().map_or(&[][..], |devices| list(&devices.results));
    let device = |it: &api::DeviceRequestAllocationResult| {
        Ok(AllocatedDevice {
            driver: it.driver.clone(),
            pool: it.pool.clone(),
            device: it.device.clone(),
            admin_access: it.admin_access == Some(true),
            consumed: amounts("consumedCapacity", it.consumed_capacity.iter().flatten())?,
        })
    };
    Ok(Allocation {
        devices: each("devices.results", results, device)?,
        node_terms: fields::node_terms("nodeSelector", allocation.node_selector.as_ref())?,
    })
}
