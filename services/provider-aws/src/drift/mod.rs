//! Whether an instance is still what its class asks for. Whatever is unknown counts as unchanged.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tenon_model::Labels;
use tenon_model::keys::{CAPACITY_TYPE, INSTANCE_TYPE, ON_DEMAND, RESERVED};
use tenon_proto::provider::v1::{CheckDriftRequest, CheckDriftResponse, Instance, Relabel};
use tonic::Status;

use crate::catalog::Catalog;
use crate::class::Class;
use crate::cloud::Cloud;
use crate::instances::{Machine, Sighting, State, instance_id};
use crate::{digest, keys};

/// Hashes compare only at equal versions. Karpenter's is `v5`; change ours whenever [`hash`] changes.
const HASH_VERSION: &str = "tenon-1";
const RESERVATION_DRIFT: &str = "CapacityReservationDrift";
/// These are judged by what they resolve to, or, the last, matter only at launch.
const UNHASHED: [&str; 5] = [
    "amiSelectorTerms",
    "subnetSelectorTerms",
    "securityGroupSelectorTerms",
    "capacityReservationSelectorTerms",
    "ipPrefixCount",
];

/// A hash of the spec, then a dot and a hash of the cluster's CA if that is known.
fn hash(class: &Class, ca_bundle: &str) -> String {
    let mut spec = json!(class.spec);
    spec["amiFamily"] = class.family.name().into();
    for field in UNHASHED {
        spec[field] = Value::Null;
    }
    let ca = if ca_bundle.is_empty() { String::new() } else { format!(".{}", digest(&ca_bundle) >> 32) };
    format!("{}{ca}", digest(&canonical(&spec)))
}

/// Order does not count, and what is unset adds nothing, so that a new field drifts no node.
fn canonical(value: &Value) -> String {
    let mut parts: Vec<_> = match value {
        Value::Null => return String::new(),
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Object(fields) => {
            let set = fields.iter().map(|(name, value)| (name, canonical(value))).filter(|(_, text)| !text.is_empty());
            set.map(|(name, text)| format!("{}:{text}", json!(name))).collect()
        }
        scalar => return scalar.to_string(),
    };
    parts.sort();
    if parts.is_empty() { String::new() } else { format!("({})", parts.join(",")) }
}

/// For new claims.
pub fn hash_annotations(class: &Class, ca_bundle: &str) -> Labels {
    [(keys::CLASS_HASH.into(), hash(class, ca_bundle)), (keys::CLASS_HASH_VERSION.into(), HASH_VERSION.into())].into()
}

/// For the class. They also tell Karpenter, should it come back, to restamp Tenon's claims.
pub fn class_annotations(class: &Class, ca_bundle: &str) -> Labels {
    let mut annotations = hash_annotations(class, ca_bundle);
    annotations.insert(keys::ADOPTED_HASH.into(), adoption(class, ca_bundle).join(" "));
    annotations
}

/// The version and hash that were on the class when Tenon took it over, and Tenon's hash of it then. Karpenter's claims
/// are judged by these and keep their stamps, which are still right if Karpenter comes back.
fn adoption(class: &Class, ca_bundle: &str) -> [String; 3] {
    let annotation = |key| class.annotations.get(key).map(String::as_str).filter(|it| !it.is_empty()).unwrap_or("-");
    let version = annotation(keys::CLASS_HASH_VERSION);
    let recorded: Vec<_> = annotation(keys::ADOPTED_HASH).split(' ').map(str::to_owned).collect();
    match recorded.try_into() {
        Ok(recorded) if version == HASH_VERSION => recorded,
        _ => [version.into(), annotation(keys::CLASS_HASH).into(), hash(class, ca_bundle)],
    }
}

struct Judge<'a> {
    catalog: &'a Catalog<'a>,
    hash: String,
    adoption: [String; 3],
}

impl<'a> Judge<'a> {
    fn new(catalog: &'a Catalog<'a>, ca_bundle: &str) -> Self {
        Self { catalog, hash: hash(catalog.class, ca_bundle), adoption: adoption(catalog.class, ca_bundle) }
    }

    /// The first reason that applies. `machine` is absent if EC2 does not list the instance.
    fn reason(&self, claim: &Instance, machine: Option<&Machine>) -> Option<&'static str> {
        let (class, status) = (self.catalog.class, &self.catalog.class.status);
        let shape = claim.labels.get(INSTANCE_TYPE).and_then(|name| self.catalog.shapes.by_name.get(name));
        let has_old_image = shape
            .filter(|_| !claim.image_id.is_empty() && !status.amis.is_empty())
            .is_some_and(|shape| class.image_for(&shape.labels).is_none_or(|ami| ami.id != claim.image_id));
        let wanted_groups: BTreeSet<_> = status.security_groups.iter().map(|it| &it.id).collect();
        let groups = machine.map(|it| &it.security_groups).filter(|it| !it.is_empty() && !wanted_groups.is_empty());
        let subnet = machine.and_then(|it| it.subnet.as_ref()).filter(|_| !status.subnets.is_empty());
        let reservation = machine.and_then(|it| it.reservation.as_ref());
        let group = self.catalog.group.as_ref().map(|group| &group.id);
        let knows_group = group.is_some() || class.spec.placement_group_selector.is_none();
        let reasons = [
            ("NodeClassDrift", self.has_old_spec(&claim.annotations)),
            ("AMIDrift", has_old_image),
            ("SecurityGroupDrift", groups.is_some_and(|groups| !groups.iter().eq(wanted_groups))),
            ("SubnetDrift", subnet.is_some_and(|id| !status.subnets.iter().any(|subnet| subnet.id == *id))),
            (
                RESERVATION_DRIFT,
                reservation.is_some_and(|id| !status.capacity_reservations.iter().any(|it| it.id == *id)),
            ),
            ("PlacementGroupDrift", knows_group && claim.labels.get(keys::PLACEMENT_GROUP) != group),
        ];
        reasons.into_iter().find_map(|(reason, applies)| applies.then_some(reason))
    }

    fn has_old_spec(&self, annotations: &Labels) -> bool {
        let [their_version, their_hash, hash_then] = &self.adoption;
        let stamp = match (annotations.get(keys::CLASS_HASH_VERSION), annotations.get(keys::CLASS_HASH)) {
            (Some(version), Some(hash)) if version == HASH_VERSION => hash,
            // Karpenter was about to replace it.
            (Some(version), Some(hash)) if version == their_version && their_hash != "-" && hash != their_hash => {
                return true;
            }
            _ => hash_then,
        };
        stamp.split('.').zip(self.hash.split('.')).any(|(old, new)| old != new)
    }
}

impl Cloud {
    pub async fn check_drift(&self, request: CheckDriftRequest) -> Result<CheckDriftResponse, Status> {
        let class = Class::from_wire(request.node_class)?;
        let (catalog, machines) = (self.catalog(&class).await?, self.instances.snapshot().await?);
        let judge = Judge::new(&catalog, &self.ca_bundle(&request.cluster.unwrap_or_default()));
        let views: Vec<_> = request.instances.iter().map(|claim| self.view(claim, &machines, &judge)).collect();
        let mut reply = CheckDriftResponse::default();
        for (machine, claim) in futures::future::join_all(views).await.into_iter().zip(&request.instances) {
            let (provider_id, reason) = (claim.provider_id.clone(), judge.reason(claim, machine.as_ref()));
            let relabel = machine.and_then(|machine| lapsed(&class, claim, &machine));
            reply.reasons.extend(reason.map(|reason| (provider_id.clone(), reason.into())));
            reply.relabels.extend(relabel.map(|relabel| (provider_id, relabel)));
        }
        Ok(reply)
    }

    /// A reservation that ends leaves the status and its instances together, and they run on as on-demand. So an instance
    /// that seems to be in one that the class does not select is read afresh.
    async fn view(&self, claim: &Instance, snapshot: &BTreeMap<String, Machine>, judge: &Judge<'_>) -> Option<Machine> {
        let machine = snapshot.get(instance_id(&claim.provider_id)?)?;
        if judge.reason(claim, Some(machine)) != Some(RESERVATION_DRIFT) {
            return Some(machine.clone());
        }
        match self.instances.by_id(&machine.id).await {
            Ok(Sighting::Found(fresh)) => Some(*fresh),
            _ => None,
        }
    }
}

/// The labels of an instance that has outlived its reservation.
fn lapsed(class: &Class, claim: &Instance, machine: &Machine) -> Option<Relabel> {
    let held = claim.labels.get(keys::RESERVATION_ID);
    let is_active = class.status.capacity_reservations.iter().any(|reservation| Some(&reservation.id) == held);
    let has_lapsed = claim.labels.get(CAPACITY_TYPE)? == RESERVED && !is_active && machine.capacity_type() == ON_DEMAND;
    (has_lapsed && machine.state == State::Present).then(|| Relabel {
        set: [(CAPACITY_TYPE.into(), ON_DEMAND.into())].into(),
        remove: [keys::RESERVATION_ID, keys::RESERVATION_TYPE, keys::RESERVATION_INTERRUPTIBLE].map(Into::into).into(),
    })
}

#[cfg(test)]
mod tests;
