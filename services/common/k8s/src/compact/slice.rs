//! ResourceSlices: the devices that DRA drivers publish.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::resource::v1::{self as api, ResourceSlice, ResourceSliceSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use tenon_model::{
    self as model, Amount, Attribute, CounterSet, Device, DeviceCapacity, DevicePool, Kind, NamedAmounts, Object,
    RequestPolicy,
};

use super::fields::{self, each, list, text};
use super::{Compact, Invalid};

impl Compact for ResourceSlice {
    const KIND: Kind = Kind::ResourceSlice;

    fn node_name(&self) -> Option<&str> {
        text(&self.spec.node_name)
    }

    fn compact(&self) -> Result<Object, Invalid> {
        let pool = &self.spec.pool;
        Ok(Object::ResourceSlice(Arc::new(model::ResourceSlice {
            name: fields::name(&self.metadata)?.into(),
            node: self.node_name().map(Into::into),
            pool: pool.name.clone(),
            generation: pool.generation,
            slice_count: pool.resource_slice_count,
            content: Arc::new(device_pool(&self.spec).map_err(|error| error.under("spec"))?),
        })))
    }
}

/// The driver, devices and counters of a slice.
pub fn device_pool(spec: &ResourceSliceSpec) -> Result<DevicePool, Invalid> {
    Ok(DevicePool {
        driver: spec.driver.clone(),
        devices: each("devices", list(&spec.devices), device)?,
        counter_sets: each("sharedCounters", list(&spec.shared_counters), |it| counter_set(&it.name, &it.counters))?,
    })
}

fn device(device: &api::Device) -> Result<Device, Invalid> {
    let attributes = device.attributes.iter().flatten();
    let capacity = device.capacity.iter().flatten().map(|(name, it)| {
        capacity(name, it).map_err(|error| error.under(format_args!("capacity.{}", name.escape_debug())))
    });
    // Kubernetes takes an effect that it does not know for none.
    let taints = list(&device.taints).iter().filter_map(|it| fields::taint(&it.key, &it.value, &it.effect).ok());
    let consumes = list(&device.consumes_counters);
    let unmodelled = [
        ("nodeAllocatableResources", device.node_allocatable_resources.as_ref().is_some_and(|it| !it.is_empty())),
        ("compatibilityGroups", consumes.iter().any(|it| !list(&it.compatibility_groups).is_empty())),
    ];
    Ok(Device {
        name: device.name.clone(),
        attributes: attributes.filter_map(|(name, it)| Some((name.clone(), attribute(it)?))).collect(),
        capacity: capacity.collect::<Result<_, _>>()?,
        shareable: device.allow_multiple_allocations == Some(true),
        consumes: each("consumesCounters", consumes, |it| counter_set(&it.counter_set, &it.counters))?,
        taints: taints.collect(),
        unmodelled: unmodelled.into_iter().find(|(_, is_set)| *is_set).map(|(field, _)| field.to_owned()),
    })
}

/// `None` for a list. Whatever asks for it then fails, which is the safe side.
fn attribute(it: &api::DeviceAttribute) -> Option<Attribute> {
    let text = || it.string.clone().map(Attribute::String).or_else(|| it.version.clone().map(Attribute::Version));
    it.int.map(Attribute::Int).or(it.bool.map(Attribute::Bool)).or_else(text)
}

fn capacity(name: &str, capacity: &api::DeviceCapacity) -> Result<DeviceCapacity, Invalid> {
    let optional = |path, quantity: Option<&Quantity>| quantity.map(|it| amount(path, it)).transpose();
    let policy = capacity.request_policy.as_ref().map(|policy| {
        let range = policy.valid_range.as_ref();
        Ok(RequestPolicy {
            default: optional("default", policy.default.as_ref())?,
            valid_values: each("validValues", list(&policy.valid_values), |it| amount("", it))?,
            min: optional("validRange.min", range.map(|it| &it.min))?,
            max: optional("validRange.max", range.and_then(|it| it.max.as_ref()))?,
            step: optional("validRange.step", range.and_then(|it| it.step.as_ref()))?,
        })
    });
    let policy = policy.transpose().map_err(|error: Invalid| error.under("requestPolicy"))?;
    Ok(DeviceCapacity { name: name.to_owned(), value: amount("value", &capacity.value)?, policy })
}

fn counter_set(name: &str, counters: &BTreeMap<String, api::Counter>) -> Result<CounterSet, Invalid> {
    let counters = amounts("counters", counters.iter().map(|(name, it)| (name, &it.value)))?;
    Ok(CounterSet { name: name.to_owned(), counters })
}

fn amount(path: &str, quantity: &Quantity) -> Result<Amount, Invalid> {
    quantity.0.parse().map_err(|cause| Invalid::new(path, cause))
}

pub(super) fn amounts<'a>(
    path: &str,
    quantities: impl IntoIterator<Item = (&'a String, &'a Quantity)>,
) -> Result<NamedAmounts, Invalid> {
    let read = |(name, quantity): (&String, _)| {
        Ok((name.clone(), amount("", quantity).map_err(|it| it.under(format_args!("{path}.{}", name.escape_debug())))?))
    };
    quantities.into_iter().map(read).collect()
}
