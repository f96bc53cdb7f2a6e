//! Launching a machine, with the faults that its class asks for. Without any, it is one request: creating the Node.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::{CPU, Labels, Operator, Requirement, duration, quantity};
use tenon_proto::Convert;
use tenon_proto::provider::v1::{Failure, FailureClass, OfferingSelector};
use tonic::Status;

use super::ledger::{Launching, Share};
use super::node::Blueprint;
use super::offerings::Choice;
use super::order::Order;
use super::{Cloud, api_failure, recorded_machine};
use crate::catalog::CPU_LABEL;
use crate::class::{Class, Faults};
use crate::machine::{self, Machine};

/// Longer than a request to the API server may take.
const LAUNCH_EXPIRY: Duration = Duration::from_secs(90);
const QUOTA_RETRY: Duration = Duration::from_secs(60);

/// The first offering that is to be had, and why the cheaper ones were not.
struct Outcome<'a> {
    choice: Option<Choice<'a>>,
    refusals: Vec<Failure>,
}

impl Cloud {
    /// Launches the claim's machine or finds the one that it has. Also returns the refusals on the way.
    pub async fn launch(&self, order: &Order, class: &Class) -> Result<(Machine, Vec<Failure>), Status> {
        let name = machine::name_for(&order.name, &order.uid);
        let allowed = self.offerings.allowed(order);
        let is_counted = |faults: &Faults| {
            faults.vcpu_quota.is_some() || allowed.iter().any(|choice| choice.offering.reservation.is_some())
        };

        // A refusal promises that the claim has no machine, and an earlier attempt may have met other conditions.
        let is_plain = class.faults == Faults::default() && class.registration_delay.is_zero();
        if (!is_plain || allowed.is_empty() || is_counted(&class.faults))
            && let Some(machine) = self.find(&name).await.map_err(api_failure)?
        {
            return Ok((machine, vec![]));
        }

        let is_faulty = match class.first_machines {
            Some(count) => self.ledger.is_among_first(class, count, &name).await.map_err(api_failure)?,
            None => true,
        };
        let faults = if is_faulty { &class.faults } else { &Faults::default() };
        if let Some(message) = &faults.create_error {
            return Err(failure(FailureClass::Unspecified, "SimulatedError", message.clone(), vec![]).into());
        }
        let Outcome { choice, refusals } = match is_counted(faults) {
            true => self.choose_and_count(&name, &allowed, class, faults).await.map_err(api_failure)?,
            false => choose(&allowed, class, faults, &[]),
        };
        let Some(choice) = choice else { return Err(give_up(refusals).into()) };

        let blueprint = Blueprint { name: &name, order, class, faults, choice, external_kwok: self.external_kwok };
        let machine = self.build(&blueprint).await?;
        if is_counted(faults) {
            self.ledger.strike_out(&name).await.map_err(api_failure)?;
        }
        match &faults.error_after_create {
            Some(message) => Err(failure(FailureClass::Unspecified, "SimulatedError", message.clone(), vec![]).into()),
            None => Ok((machine, refusals)),
        }
    }

    /// The labels of a machine that came from its type and offering.
    pub fn offering_labels(&self, machine: &Machine) -> Labels {
        let labels = machine.labels.iter().filter(|(key, _)| self.offerings.decides(key));
        labels.map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    async fn build(&self, blueprint: &Blueprint<'_>) -> Result<Machine, Status> {
        let (name, node) = (blueprint.name, blueprint.node(Timestamp::now()).to_string());
        let built = async {
            let created = match blueprint.joins_late() {
                true => self.create_record(name, node).await?.as_ref().and_then(recorded_machine),
                false => self.create_node(node.into()).await?.as_ref().and_then(Machine::of),
            };
            if created.is_some() { Ok(created) } else { self.find(name).await }
        };
        let machine = built.await.map_err(api_failure)?;
        machine.ok_or_else(|| Status::aborted(format!("the name {name} is taken, but not by a machine")))
    }

    /// Chooses within the quota and the reservations, and enters the choice in the ledger before anyone else chooses.
    async fn choose_and_count<'a>(
        &self,
        name: &str,
        allowed: &[Choice<'a>],
        class: &Class,
        faults: &Faults,
    ) -> kube::Result<Outcome<'a>> {
        loop {
            // An entry is struck out only once its machine shows in a list, so reading in this order misses none.
            let mut page = self.ledger.read().await?;
            let launching = page.entries.launching.iter().map(|(name, launch)| (name.clone(), launch.share.clone()));
            let mut shares: BTreeMap<_, _> = launching.collect();
            shares.extend(self.list().await?.into_iter().map(|machine| (machine.name, Share::from(&machine.facts))));
            shares.remove(name);

            let outcome = choose(allowed, class, faults, &shares.into_values().collect::<Vec<_>>());
            let Some(Choice { instance_type, offering }) = outcome.choice else { return Ok(outcome) };
            let share = Share {
                class: class.name.clone(),
                millicores: instance_type.capacity.get(CPU),
                reservation: offering.reservation.as_ref().map(|reservation| reservation.id.clone()),
            };
            let expires = duration::after(Timestamp::now(), LAUNCH_EXPIRY);
            page.entries.launching.insert(name.into(), Launching { share, expires });
            if page.write().await? {
                return Ok(outcome);
            }
        }
    }
}

fn choose<'a>(allowed: &[Choice<'a>], class: &Class, faults: &Faults, others: &[Share]) -> Outcome<'a> {
    let used: i64 = others.iter().filter(|share| share.class == class.name).map(|share| share.millicores).sum();
    let refuse = |choice: &Choice| {
        if let Some(selector) = faults.no_capacity.iter().find(|selector| choice.is_among(selector)) {
            let conditions: Vec<_> = selector.iter().map(ToString::to_string).collect();
            let scope = if selector.is_empty() { "at all".into() } else { format!("for {}", conditions.join(", ")) };
            let message = format!("node class {} has no capacity {scope}", class.name);
            return Some(failure(FailureClass::Capacity, "InsufficientCapacity", message, vec![selector.clone()]));
        }
        if let Some(reservation) = &choice.offering.reservation {
            let taken = others.iter().filter(|share| share.reservation.as_ref() == Some(&reservation.id)).count();
            if taken >= reservation.remaining as usize {
                let message = format!("reservation {} is used up", reservation.id);
                return Some(failure(
                    FailureClass::Capacity,
                    "ReservationCapacityExceeded",
                    message,
                    vec![choice.selector()],
                ));
            }
        }
        let quota = faults.vcpu_quota?;
        let left = i64::from(quota) * 1000 - used;
        (choice.instance_type.capacity.get(CPU) / 1000 * 1000 > left).then(|| {
            let message =
                format!("node class {} uses {} of its quota of {quota} vCPUs", class.name, quantity::format(CPU, used));
            let larger = Requirement::new(CPU_LABEL, Operator::Gt, [(left.max(0) / 1000).to_string()]);
            failure(FailureClass::Quota, "VcpuLimitExceeded", message, vec![vec![larger]])
        })
    };
    let mut refusals = vec![];
    for choice in allowed {
        match refuse(choice) {
            None => return Outcome { choice: Some(*choice), refusals },
            Some(refusal) if !refusals.contains(&refusal) => refusals.push(refusal),
            Some(_) => {}
        }
    }
    Outcome { choice: None, refusals }
}

/// One failure for all the refusals, of the class that the cheapest offering met.
fn give_up(refusals: Vec<Failure>) -> Failure {
    let merged = refusals.into_iter().reduce(|mut all, next| {
        all.message = format!("{}; {}", all.message, next.message);
        all.offerings.extend(next.offerings);
        all
    });
    merged.unwrap_or_else(|| {
        let message = "no open offering meets the claim's requirements and requests".into();
        failure(FailureClass::Capacity, "NoMatchingOffering", message, vec![])
    })
}

fn failure(class: FailureClass, reason: &str, message: String, offerings: Vec<Vec<Requirement>>) -> Failure {
    Failure {
        class: class.into(),
        reason: reason.into(),
        message,
        offerings: offerings.iter().map(|selector| OfferingSelector { requirements: selector.to_wire() }).collect(),
        retry_after: (class == FailureClass::Quota).then_some(QUOTA_RETRY).to_wire(),
        node_class_only: true,
    }
}
