//! The Node that a new machine registers.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tenon_k8s::crds;
use tenon_model::{Effect, Labels, Resources, Taint, duration, keys};

use super::offerings::Choice;
use super::order::Order;
use crate::class::{Class, Delay, Faults};
use crate::machine::{self, Boot, BootTaint, Facts};

/// A kwok controller makes every Node Ready at once, so under one a booting node carries this instead. Real nodes do
/// too, until their cloud's controller has seen them.
const BOOTING_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";

pub struct Blueprint<'a> {
    pub name: &'a str,
    pub order: &'a Order,
    pub class: &'a Class,
    pub faults: &'a Faults,
    pub choice: Choice<'a>,
    pub external_kwok: bool,
}

impl Blueprint<'_> {
    pub fn joins_late(&self) -> bool {
        self.faults.never_joins || !self.class.registration_delay.is_zero()
    }

    /// As with a real kubelet, a node is not Ready before its CSINode exists.
    fn starts_ready(&self) -> bool {
        self.faults.boot_delay.is_none() && self.faults.attach_limits.is_empty()
    }

    pub fn node(&self, now: Timestamp) -> Value {
        let Choice { instance_type, offering } = self.choice;
        let facts = Facts {
            claim_uid: self.order.uid.clone(),
            class: self.class.name.clone(),
            launched: Some(now),
            image: self.class.image.clone(),
            price: offering.price,
            capacity: instance_type.capacity.to_string(),
            allocatable: instance_type.allocatable.to_string(),
            reservation: offering.reservation.as_ref().map(|reservation| reservation.id.clone()),
            boot: self.boot(now),
        };
        let advertised = |resources: &Resources| {
            let mut quantities = resources.quantities();
            quantities.retain(|name, _| !self.faults.missing_resources.contains(name));
            quantities
        };
        let labels = self.labels();
        let mut status = json!({"capacity": advertised(&instance_type.capacity), "allocatable": advertised(&instance_type.allocatable)});
        status["nodeInfo"] = json!({"architecture": labels.get(keys::ARCH), "operatingSystem": labels.get(keys::OS)});
        if !self.external_kwok {
            status["nodeInfo"]["kubeletVersion"] = "fake".into();
            status["conditions"] = machine::node_conditions(self.starts_ready(), now);
            status["addresses"] = json!([{"type": "InternalIP", "address": machine::address(self.name)}]);
        }
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": self.name,
                "labels": labels,
                "annotations": {machine::KWOK_NODE: "fake", machine::FACTS: json!(facts).to_string()},
            },
            "spec": {"providerID": format!("{}{}", machine::PROVIDER_ID_PREFIX, self.name), "taints": self.taints()},
            "status": status,
        })
    }

    fn labels(&self) -> Labels {
        let mut labels = self.order.labels.clone();
        labels.extend(self.choice.labels(&self.order.requirements));
        let price = format!("{:.6}", self.choice.offering.price);
        // Karpenter's set-up for kwok selects on the partition.
        let own = [
            (keys::HOSTNAME, self.name),
            (machine::KWOK_NODE, "fake"),
            ("kwok-partition", "a"),
            (keys::DO_NOT_SYNC_TAINTS, "true"),
            ("eks-node-viewer/instance-price", &price),
        ];
        labels.extend(own.map(|(key, value)| (key.into(), value.into())));
        labels
    }

    fn booting_taint(&self) -> Option<Taint> {
        (self.external_kwok && !self.starts_ready()).then(|| Taint::new(BOOTING_TAINT, Effect::NoSchedule))
    }

    fn taints(&self) -> Vec<crds::Taint> {
        let own = [Some(Taint::unregistered()), self.booting_taint()];
        let declared = self.order.taints.iter().chain(&self.order.startup_taints);
        let mut taints: Vec<&Taint> = vec![];
        for taint in declared.chain(&self.faults.boot_taints).chain(own.iter().flatten()) {
            if !taints.iter().any(|other| other.same_slot(taint)) {
                taints.push(taint);
            }
        }
        taints.into_iter().map(Into::into).collect()
    }

    fn boot(&self, now: Timestamp) -> Option<Boot> {
        let faults = self.faults;
        let joins =
            if faults.never_joins { Timestamp::MAX } else { duration::after(now, self.class.registration_delay) };
        let after = |delay: Option<Delay>| {
            duration::after(
                joins,
                delay.map_or(Duration::ZERO, |delay| delay.pick(tenon_model::stable_hash(self.name))),
            )
        };
        let ready = after(faults.boot_delay);
        let until =
            |taint: &Taint, until| BootTaint { key: taint.key.clone(), effect: taint.effect.to_string(), until };

        // Unless a fault times them, startup taints are someone else's to remove, as on a real node.
        let mut taints: Vec<_> = self.booting_taint().iter().map(|taint| until(taint, ready)).collect();
        if let Some(delay) = faults.startup_taint_delay.or(faults.boot_delay) {
            let removed = after(Some(delay));
            taints
                .extend(self.order.startup_taints.iter().chain(&faults.boot_taints).map(|taint| until(taint, removed)));
        }
        let publishes = (!self.choice.instance_type.devices.is_empty()).then(|| after(faults.driver_delay).max(ready));
        let is_eventful = publishes.is_some() || self.joins_late() || !self.starts_ready() || !taints.is_empty();
        is_eventful.then(|| Boot { joins, ready, taints, attach_limits: faults.attach_limits.clone(), publishes })
    }
}
