//! Buys one machine for a claim. The claim's name is the resource's, and its UID is in a tag, so no repeat buys another.

use std::sync::Arc;
use std::time::Duration;

use tenon_model::conditions::READY;
use tenon_model::{Labels, Requirement};
use tenon_proto::Convert;
use tenon_proto::provider::v1::{self as pb, Failure, FailureClass};
use tenon_provider_kit::pauses;
use tokio::time::sleep;

use super::choice::{candidates, settled_labels};
use super::machines::Machines;
use super::purchase::{Order, Purchase};
use super::vm::Vms;
use crate::args::{Mode, Settings};
use crate::arm::{self, Arm, Error};
use crate::catalog::{Market, is_spot, types};
use crate::class::{Class, HASH_VERSION, not_ready};
use crate::fleet::{Fleet, Record, State};
use crate::names::{annotation, tag};
use crate::refusal::{Attempt, QUOTA_PAUSE, QUOTA_REACHED, classify, closing, unclassified};

/// Offerings that one call asks Azure for, before the core plans again.
const MAX_ATTEMPTS: usize = 4;
/// How often a call looks whether AKS has named a machine's VM, in about 15 s. The core then asks again.
const NAMING_POLLS: usize = 8;

pub struct Launcher {
    pub settings: Arc<Settings>,
    pub arm: Arc<Arm>,
    pub market: Arc<Market>,
    pub fleet: Arc<Fleet>,
    pub machines: Machines,
    pub vms: Vms,
}

fn wait(reason: &str, message: String) -> Failure {
    Failure { class: FailureClass::Throttled.into(), reason: reason.into(), message, ..Failure::default() }
}

/// An error carries one failure: the last, with the offerings of those that are like it.
fn summary(mut failures: Vec<Failure>, nothing_fits: bool) -> Failure {
    let Some(mut last) = failures.pop() else {
        let (message, lasts) = match nothing_fits {
            true => ("no VM size of the node class meets the claim's requirements and requests", None),
            // Other failures say for how long.
            false => {
                ("Azure has lately refused every offering that the claim allows", Duration::from_secs(5).to_wire())
            }
        };
        let (class, reason) = (FailureClass::Capacity.into(), "InsufficientCapacity".into());
        return Failure { class, reason, message: message.into(), retry_after: lasts, ..Failure::default() };
    };
    let kind = |failure: &Failure| (failure.class, failure.retry_after, failure.node_class_only);
    failures.retain(|failure| kind(failure) == kind(&last));
    last.offerings.extend(failures.into_iter().flat_map(|failure| failure.offerings));
    last
}

fn ensure_ready(settings: &Settings, class: &Class) -> Result<(), Failure> {
    class.validate(settings).map_err(|why| not_ready(class.name(), "InvalidNodeClass", why))?;
    match class.condition(READY) {
        Some(ready) if class.is_behind(ready) => {
            Err(wait("NodeClassNotReady", format!("AKSNodeClass {} has changed, and is being resolved", class.name())))
        }
        Some(ready) if ready.status != "True" => {
            Err(not_ready(class.name(), "NodeClassNotReady", ready.message.as_deref().unwrap_or("it is not Ready")))
        }
        _ => Ok(()),
    }
}

impl Launcher {
    pub async fn launch(
        &self,
        order: &Order,
        class: Result<Class, Failure>,
    ) -> Result<pb::CreateInstanceResponse, Failure> {
        let (record, failures) = match self.fleet.find_named(&order.name).await? {
            Some(earlier) => (earlier, vec![]),
            None => self.buy(order, class.as_ref().map_err(Clone::clone)?).await?,
        };
        let record = self.until_named(order, record).await?;
        let instance = self.describe(order, &class.unwrap_or_else(|_| Class::plain()), &record).await?;
        Ok(pb::CreateInstanceResponse { instance: Some(instance), failures })
    }

    async fn buy(&self, order: &Order, class: &Class) -> Result<(Record, Vec<Failure>), Failure> {
        ensure_ready(&self.settings, class)?;
        let (catalog, prices, figures) = tokio::join!(
            self.market.catalog(class),
            self.market.prices(),
            self.market.quotas.figures(&self.settings, &self.arm)
        );
        let catalog = catalog?;
        let (quotas, mut failures, mut attempts) = (&self.market.quotas, Vec::<Failure>::new(), 0);
        let mut refused: Vec<Vec<Requirement>> = vec![];
        let candidates = candidates(order, &catalog, &prices);

        for (size, kind, offering) in &candidates {
            let is_among =
                |scopes: &[Vec<Requirement>]| scopes.iter().any(|scope| kind.can_meet(offering, scope, |_| true));
            let (spot, Some(image)) = (is_spot(offering), size.image_in(class)) else { continue };
            if is_among(&refused) || attempts == MAX_ATTEMPTS {
                continue;
            }
            let shortage = {
                let mut ledger = quotas.ledger(&figures);
                // The quota first, so that a claim which a sibling's refusal has closed still names it.
                match ledger.obstacle(size, spot) {
                    Some(quota) => Some(ledger.shortage(&quota, &catalog.sizes, size)),
                    None if is_among(&order.closed) => continue,
                    None => {
                        ledger.hold(&order.uid, size, spot);
                        None
                    }
                }
            };
            let failure = if let Some(shortage) = shortage {
                closing(FailureClass::Quota, QUOTA_REACHED, shortage.message, shortage.scope, QUOTA_PAUSE)
            } else {
                attempts += 1;
                match self
                    .request(&Purchase { order, class, size, image, labels: settled_labels(order, kind, offering) })
                    .await
                {
                    Ok(record) => return Ok((record, failures)),
                    Err(error) => {
                        quotas.release(&order.uid);
                        classify(error, &Attempt { size, zone: offering.zone(), spot }, &catalog.sizes)
                    }
                }
            };
            if failure.offerings.is_empty() {
                return Err(failure);
            }
            refused.extend(failure.offerings.iter().filter_map(|it| Convert::from_wire(it.requirements.clone()).ok()));
            failures.push(failure);
        }
        Err(summary(failures, candidates.is_empty()))
    }

    async fn request(&self, purchase: &Purchase<'_>) -> arm::Result<Record> {
        let made = match self.settings.provision_mode {
            Mode::Machines { batched } => self.machines.create(purchase, batched).await,
            Mode::Scriptless => self.vms.create(purchase).await,
        };
        match made {
            // Another replica, or an attempt whose reply was lost, may have got there first.
            Err(error) if matches!(error.status, 409 | 412) => {
                self.fleet.find_named(&purchase.order.name).await?.ok_or(error)
            }
            made => made,
        }
    }

    /// A machine has no provider ID until AKS has named its VM.
    async fn until_named(&self, order: &Order, mut record: Record) -> Result<Record, Failure> {
        let mut pauses = pauses(Duration::from_millis(250), Duration::from_secs(3)).take(NAMING_POLLS);
        loop {
            let broken =
                |why| unclassified(Error::new("Conflict", format!("the machine for NodeClaim {} {why}", order.name)));
            match record.state {
                _ if !record.may_be_for(&order.uid) => {
                    return Err(broken("is that of an earlier claim of the same name"));
                }
                State::Deleting | State::Evicted => return Err(broken("is being deleted")),
                // With a name, the failure is an event. It may be that of a later change to a machine that works.
                State::Failed if record.vm.is_empty() => return Err(self.fleet.failure_of(&record).await?),
                _ if !record.vm.is_empty() => return Ok(record),
                _ => {
                    sleep(
                        pauses
                            .next()
                            .ok_or_else(|| wait("Provisioning", "AKS has not made the machine's VM yet".into()))?,
                    )
                    .await
                }
            }
            record = self.fleet.find_named(&order.name).await?.ok_or_else(|| broken("has vanished"))?;
        }
    }

    /// From the resource itself, so that a repeat gets the same answer as the first call.
    async fn describe(&self, order: &Order, class: &Class, record: &Record) -> arm::Result<pb::Instance> {
        let (settings, sizes) = (&self.settings, self.market.sizes().await?);
        let size = record
            .size_in(&sizes)
            .ok_or_else(|| Error::new("UnknownSize", format!("{} is a {}", record.vm, record.size)))?;
        let kind = types::instance_type(settings, class, size, &record.image);
        let offering = types::offering(settings, size, record.zone.as_deref(), record.spot, record.ultra_ssd);
        let mut annotations = Labels::from([
            (annotation::CLASS_HASH.into(), record.tag(tag::CLASS_HASH).map_or_else(|| class.hash(), Into::into)),
            (annotation::CLASS_HASH_VERSION.into(), HASH_VERSION.into()),
        ]);
        annotations.extend(record.machine.as_ref().map(|name| (annotation::MACHINE.into(), settings.machine(name))));
        Ok(pb::Instance {
            claim_uid: order.uid.clone(),
            labels: settled_labels(order, &kind, &offering),
            annotations,
            capacity: kind.capacity.0,
            allocatable: kind.allocatable.0,
            price: self.market.prices().await.of(size, record.spot),
            ..record.instance(settings)
        })
    }
}
