//! Compares instances with their class.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tenon_model::Labels;
use tenon_model::keys::{CAPACITY_TYPE, INSTANCE_TYPE, ON_DEMAND, RESERVED};
use tenon_proto::provider::v1::{CheckDriftRequest, CheckDriftResponse, Instance, Relabel};
use tonic::Status;

use super::hash::{HASH_VERSION, adoption, hash};
use crate::catalog::{Catalog, Catalogs};
use crate::class::Class;
use crate::cluster::Eks;
use crate::instances::{Instances, Machine, Sighting, State, locate};
use crate::keys;

const RESERVATION_DRIFT: &str = "CapacityReservationDrift";

pub(super) struct Judge<'a> {
    catalog: &'a Catalog<'a>,
    hash: String,
    adoption: [String; 3],
}

impl<'a> Judge<'a> {
    pub fn new(catalog: &'a Catalog<'a>, ca_bundle: &str) -> Self {
        Self { catalog, hash: hash(catalog.class, ca_bundle), adoption: adoption(catalog.class, ca_bundle) }
    }

    /// The first reason that applies. `machine` is absent if EC2 does not list the instance.
    pub fn reason(&self, claim: &Instance, machine: Option<&Machine>) -> Option<&'static str> {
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

pub struct Drift {
    pub eks: Arc<Eks>,
    pub catalogs: Arc<Catalogs>,
    pub instances: Arc<Instances>,
}

impl Drift {
    pub async fn check_drift(&self, request: CheckDriftRequest) -> Result<CheckDriftResponse, Status> {
        let class = Class::from_wire(request.node_class)?;
        let (catalog, machines) = (self.catalogs.catalog(&class).await?, self.instances.snapshot().await?);
        let judge = Judge::new(&catalog, &self.eks.ca_bundle(&request.cluster.unwrap_or_default()));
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
        let machine = snapshot.get(locate(&claim.provider_id)?.1)?;
        if judge.reason(claim, Some(machine)) != Some(RESERVATION_DRIFT) {
            return Some(machine.clone());
        }
        match self.instances.by_id(&claim.provider_id).await {
            Ok(Sighting::Found(fresh)) => Some(*fresh),
            _ => None,
        }
    }
}

/// The labels of an instance that has outlived its reservation.
pub(super) fn lapsed(class: &Class, claim: &Instance, machine: &Machine) -> Option<Relabel> {
    let held = claim.labels.get(keys::RESERVATION_ID);
    let is_active = class.status.capacity_reservations.iter().any(|reservation| Some(&reservation.id) == held);
    let has_lapsed = claim.labels.get(CAPACITY_TYPE)? == RESERVED && !is_active && machine.capacity_type() == ON_DEMAND;
    (has_lapsed && machine.state == State::Present).then(|| Relabel {
        set: [(CAPACITY_TYPE.into(), ON_DEMAND.into())].into(),
        remove: [keys::RESERVATION_ID, keys::RESERVATION_TYPE, keys::RESERVATION_INTERRUPTIBLE].map(Into::into).into(),
    })
}
