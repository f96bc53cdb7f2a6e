//! A cloud and its provider, which keeps the contract: a repeated launch buys nothing more.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rand::Rng;
use rand::rngs::StdRng;
use tenon_core::effect::{CloudCall, Error, Reply};
use tenon_core::provider::{
    DriftReport, Failure, FailureClass, Instance, InstanceRef, Launched, Notice, ResolvedClass,
};
use tenon_engine::testing::one_of;
use tenon_model::conditions::READY;
use tenon_model::{Catalogs, Condition, DevicePool, InstanceType, Key, NodeClaim, Offering, Requirement, Status, keys};

use crate::faults::Faults;
use crate::scenario::Fault;
use crate::time::seconds_after;

pub struct Machine {
    pub instance: Instance,
    /// `None` once its Node has been made, or if it never will be.
    pub joins: Option<Timestamp>,
    pub has_undeclared_taint: bool,
    /// Those that its drivers are yet to publish.
    pub devices: Vec<DevicePool>,
    pub ends: Option<Timestamp>,
}

#[derive(Default)]
pub struct Cloud {
    pub catalogs: Catalogs,
    pub boot: (u64, u64),
    pub image: u32,
    /// By provider ID.
    pub machines: BTreeMap<String, Machine>,
    pub bought: u32,
    /// How many are paid for, as of the last call.
    pub live: u32,
    /// Those that have not been acknowledged.
    pub notices: BTreeMap<Key, Notice>,
    /// By ID: the provider IDs that each has bought.
    batches: BTreeMap<String, Vec<String>>,
}

/// What a call depends on besides the cloud.
pub struct Moment<'a> {
    pub now: Timestamp,
    pub faults: &'a Faults,
    pub random: &'a mut StdRng,
}

impl Cloud {
    pub fn call(&mut self, call: &CloudCall, at: &mut Moment) -> Reply {
        let refused = |failure: Failure| Error::Provider {
            operation: "launch",
            failure: failure.into(),
            is_invalid_argument: false,
        };
        Ok(match call {
            CloudCall::ResolveClass { .. } => {
                let ready = Condition { kind: READY.into(), status: Status::True, ..Condition::default() };
                ResolvedClass { conditions: vec![ready], ..ResolvedClass::default() }.into()
            }
            CloudCall::CheckDrift { claims, .. } => {
                let old = claims.iter().filter(|claim| claim.status.image_id != self.image.to_string());
                let reasons = old.map(|claim| (claim.status.provider_id.clone(), "ImageDrifted".to_owned())).collect();
                DriftReport { reasons, ..DriftReport::default() }.into()
            }
            CloudCall::ListTypes(class) => self.catalogs[&class.reference]
                .instance_types
                .iter()
                .map(|it| it.name.clone())
                .collect::<BTreeSet<_>>()
                .into(),
            CloudCall::Create { claim, closed, .. } => {
                let known = self.find(&InstanceRef::by_claim(claim)).map(|it| it.instance.clone());
                let instance = known.map_or_else(|| self.buy(claim, &claim.uid, closed, at), Ok).map_err(refused)?;
                Launched { instances: vec![instance], failures: vec![] }.into()
            }
            CloudCall::PrepareBatch { .. } => Vec::<u8>::new().into(),
            CloudCall::CreateBatch { batch, claim, .. } => {
                if !self.batches.contains_key(&batch.id) {
                    let bought =
                        batch.claim_uids.iter().map(|uid| self.buy(claim, uid, &[], at).map(|it| it.provider_id));
                    let bought = bought.collect::<Result<_, _>>().map_err(refused)?;
                    self.batches.insert(batch.id.clone(), bought);
                }
                let machines = self.batches[&batch.id].iter().filter_map(|id| self.machines.get(id));
                Launched { instances: machines.map(|it| it.instance.clone()).collect(), failures: vec![] }.into()
            }
            CloudCall::Get(instance) => self.find(instance).is_none().into(),
            CloudCall::Delete(instance) => {
                let Some(machine) = self.find(instance) else { return Ok(true.into()) };
                let end = seconds_after(at.now, at.random.random_range(1..10));
                (machine.instance.is_terminating, machine.ends) =
                    (true, Some(machine.ends.map_or(end, |it| it.min(end))));
                false.into()
            }
            CloudCall::List => self.machines.values().map(|it| it.instance.clone()).collect::<Vec<_>>().into(),
            CloudCall::Acknowledge(id) => {
                self.notices.remove(id);
                ().into()
            }
            CloudCall::FinalizeClass(_) | CloudCall::Register { .. } | CloudCall::Sweep { .. } => {
                return Err(Error::Other("this provider has no such capability".into()));
            }
        })
    }

    pub fn recount(&mut self) {
        self.live = self.machines.values().filter(|it| !it.instance.is_terminating).count() as u32;
    }

    pub fn find(&mut self, wanted: &InstanceRef) -> Option<&mut Machine> {
        self.machines.values_mut().find(|it| match wanted.provider_id.as_str() {
            "" => it.instance.claim_uid == wanted.claim_uid,
            id => it.instance.provider_id == id,
        })
    }

    /// The cheapest machine that a claim allows.
    pub fn buy(
        &mut self,
        claim: &NodeClaim,
        uid: &Key,
        closed: &[Vec<Requirement>],
        at: &mut Moment,
    ) -> Result<Instance, Failure> {
        let is_sold_out = |index| [None, Some(index)].into_iter().any(|it| at.faults.has(Fault::SoldOut(it)));
        let allows = |kind: &InstanceType, offering: &Offering| {
            let meets = |requirements: &[Requirement]| kind.can_meet(offering, requirements, |_| false);
            meets(&claim.spec.requirements)
                && claim.requests.fits_in(&kind.allocatable)
                && !closed.iter().any(|it| meets(it))
        };
        let catalog = self.catalogs.get(&claim.spec.node_class).cloned().unwrap_or_default();
        let named = claim.spec.requirements.iter().filter(|it| it.key == keys::INSTANCE_TYPE);
        let kinds = catalog
            .instance_types
            .iter()
            .enumerate()
            .filter(|(_, kind)| named.clone().all(|it| it.allows(Some(&kind.name))));
        let offers = kinds
            .flat_map(|(index, kind)| kind.offerings.iter().filter(|it| it.available).map(move |it| (index, kind, it)));
        let (sold_out, open): (Vec<_>, Vec<_>) =
            offers.filter(|it| allows(it.1, it.2)).partition(|it| is_sold_out(it.0));
        let Some((_, kind, offering)) =
            open.into_iter().min_by_key(|it| (it.2.price.to_bits(), it.0, at.random.random::<u32>()))
        else {
            let offerings = sold_out.iter().map(|it| vec![one_of(keys::INSTANCE_TYPE, &[&it.1.name])]).collect();
            return Err(Failure { offerings, ..Failure::new(FailureClass::Capacity, "sold out") });
        };
        self.bought += 1;
        let own = kind.labels.iter().filter_map(|(key, values)| {
            let rules = claim.spec.requirements.iter().filter(|it| it.key == *key);
            Some((key.clone(), values.iter().find(|value| rules.clone().all(|it| it.allows(Some(value))))?.clone()))
        });
        let instance = Instance {
            provider_id: format!("n{}", self.bought),
            claim_uid: uid.clone(),
            created: Some(at.now),
            labels: own.chain(offering.labels.clone()).collect(),
            capacity: kind.capacity.clone(),
            allocatable: kind.allocatable.clone(),
            image_id: self.image.to_string(),
            price: offering.price,
            ..Instance::default()
        };
        let boot = at.random.random_range(self.boot.0..=self.boot.1);
        let joins = (!at.faults.has(Fault::MachinesNeverJoin)).then(|| seconds_after(at.now, boot));
        let has_undeclared_taint = at.faults.has(Fault::UndeclaredTaint);
        self.machines.insert(
            instance.provider_id.clone(),
            Machine {
                instance: instance.clone(),
                joins,
                has_undeclared_taint,
                devices: kind.devices.clone(),
                ends: None,
            },
        );
        Ok(instance)
    }
}
