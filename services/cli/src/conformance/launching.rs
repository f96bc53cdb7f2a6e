//! The rules for every provider that launch machines, and the ledger by which those are deleted.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::future::join_all;
use tenon_model::{CPU, MEMORY, Operator, PODS, Requirement, Resources, keys};
use tenon_proto::Convert;
use tenon_proto::provider::v1::{self as pb, Failure, FailureClass};
use tokio::time::{Instant, timeout};
use tonic::{Code, Status};

use super::class::Class;
use super::provider::{Look, Provider, failed, new_uid, passing, well_formed};
use super::reading::Pick;
use crate::text::causes;

const AT_ONCE: usize = 4;
/// More than the core makes before it gives a claim up.
const MOST_ATTEMPTS: usize = 10;

pub(super) struct Launcher<'a> {
    pub(super) provider: &'a Provider,
    pub(super) class: &'a Class,
    pick: Pick,
    /// By claim UID, written before the call that may launch.
    ledger: RefCell<BTreeMap<String, Entry>>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) claim: pb::Claim,
    batch: Option<pb::Batch>,
    /// Every provider ID that was returned for it.
    machines: BTreeSet<String>,
}

pub(super) struct Launched {
    pub(super) claim: pb::Claim,
    pub(super) instance: pb::Instance,
    took: Duration,
}

impl Entry {
    fn by_claim(&self) -> pb::InstanceRef {
        let (claim_uid, claim_name) = (self.claim.uid.clone(), self.claim.name.clone());
        pb::InstanceRef { claim_uid, claim_name, batch: self.batch.clone(), provider_id: String::new() }
    }
}

fn by_id(id: &str) -> pb::InstanceRef {
    pb::InstanceRef { provider_id: id.into(), ..Default::default() }
}

fn is(key: &str, value: &str) -> Requirement {
    Requirement::new(key, Operator::In, [value])
}

impl<'a> Launcher<'a> {
    pub(super) fn new(provider: &'a Provider, class: &'a Class, pick: Pick) -> Self {
        Self { provider, class, pick, ledger: RefCell::default() }
    }

    fn requirements(&self) -> Vec<Requirement> {
        vec![is(keys::INSTANCE_TYPE, &self.pick.instance_type), is(keys::CAPACITY_TYPE, &self.pick.capacity_type)]
    }

    pub(super) fn claim(&self) -> pb::Claim {
        let (uid, class) = (new_uid(), &self.class.reference);
        let claim = pb::Claim {
            name: format!("conformance-{}", &uid[..5]),
            uid,
            requirements: self.requirements().to_wire(),
            labels: [(keys::NODE_POOL.into(), class.name.clone()), (class.label_key(), class.name.clone())].into(),
            ..Default::default()
        };
        let entry = Entry { claim: claim.clone(), batch: None, machines: BTreeSet::new() };
        self.ledger.borrow_mut().insert(claim.uid.clone(), entry);
        claim
    }

    pub(super) fn note_batch(&self, batch: &pb::Batch) {
        let mut ledger = self.ledger.borrow_mut();
        ledger
            .values_mut()
            .filter(|it| batch.claim_uids.contains(&it.claim.uid))
            .for_each(|it| it.batch = Some(batch.clone()));
    }

    /// The claim keeps its machine's annotations, as a NodeClaim does.
    pub(super) fn note_machine(&self, claim_uid: &str, instance: &pb::Instance) {
        if let Some(entry) = self.ledger.borrow_mut().get_mut(claim_uid).filter(|_| !instance.provider_id.is_empty()) {
            entry.machines.insert(instance.provider_id.clone());
            entry.claim.annotations.extend(instance.annotations.clone());
        }
    }

    /// The claims that have machines.
    pub(super) fn launched(&self) -> Vec<Entry> {
        self.ledger.borrow().values().filter(|entry| !entry.machines.is_empty()).cloned().collect()
    }

    async fn attempt(&self, claim: &pb::Claim, closed: &[pb::OfferingSelector]) -> Result<pb::Instance, Status> {
        let (node_class, cluster) = (self.class.wire(), self.class.cluster.clone());
        let request = pb::CreateInstanceRequest {
            claim: Some(claim.clone()),
            node_class,
            cluster,
            closed_offerings: closed.into(),
        };
        let instance = self.provider.client().create_instance(request).await?.into_inner().instance.unwrap_or_default();
        self.note_machine(&claim.uid, &instance);
        Ok(instance)
    }

    /// Repeats a call as the core does: while its outcome is unknown.
    pub(super) async fn repeating<T>(
        &self,
        name: &'static str,
        call: impl AsyncFn() -> Result<T, Status>,
    ) -> anyhow::Result<T> {
        let mut attempts = 0;
        let look = async || {
            attempts += 1;
            match call().await {
                Ok(reply) => Ok(Look::Done(reply)),
                Err(status) => match Failure::from_status(&status).class() {
                    FailureClass::Throttled => passing(name, status),
                    FailureClass::Unspecified if attempts < MOST_ATTEMPTS => passing(name, status),
                    _ => Err(failed(name)(status)),
                },
            }
        };
        self.provider.patiently(look).await
    }

    async fn create(&self, claim: &pb::Claim) -> anyhow::Result<pb::Instance> {
        let instance = self.repeating("CreateInstance", async || self.attempt(claim, &[]).await).await?;
        self.check_new(claim, &instance)?;
        Ok(instance)
    }

    pub(super) fn check_new(&self, claim: &pb::Claim, instance: &pb::Instance) -> anyhow::Result<()> {
        well_formed(instance)?;
        let pb::Instance { provider_id: id, labels, price, .. } = instance;
        ensure!(instance.claim_uid == claim.uid, "{id} has the `claim_uid` {:?}, not its claim's", instance.claim_uid);
        for key in [keys::INSTANCE_TYPE, keys::ZONE, keys::CAPACITY_TYPE, keys::ARCH, keys::OS] {
            ensure!(labels.contains_key(key), "{id} lacks the label {key}");
        }
        for Requirement { key, values, .. } in self.requirements() {
            ensure!(
                values.contains(&labels[&key]),
                "{id} has {key}={}, where {} was required",
                labels[&key],
                values[0]
            );
        }
        let [capacity, allocatable] = [&instance.capacity, &instance.allocatable].map(|it| Resources(it.clone()));
        for resource in [CPU, MEMORY, PODS] {
            ensure!(capacity.get(resource) > 0, "the `capacity` of {id} has no {resource}");
        }
        ensure!(
            !allocatable.is_empty() && allocatable.fits_in(&capacity),
            "{id} needs an `allocatable` within its capacity"
        );
        ensure!(price.is_finite() && *price >= 0.0, "{id} has the `price` {price}");
        Ok(())
    }

    pub(super) async fn impossible(&self) -> anyhow::Result<()> {
        let requirements = vec![is(keys::INSTANCE_TYPE, "no-such-type")].to_wire();
        self.refused(pb::Claim { requirements, ..self.claim() }, &[]).await
    }

    pub(super) async fn closed(&self) -> anyhow::Result<()> {
        self.refused(self.claim(), &[pb::OfferingSelector { requirements: self.requirements().to_wire() }]).await
    }

    async fn refused(&self, claim: pb::Claim, closed: &[pb::OfferingSelector]) -> anyhow::Result<()> {
        let look = async || match self.attempt(&claim, closed).await {
            Ok(instance) => bail!("CreateInstance succeeded, with {:?}", instance.provider_id),
            Err(status) if Failure::from_status(&status).class() == FailureClass::Throttled => {
                passing("CreateInstance", status)
            }
            Err(status) => Ok(Look::Done(status)),
        };
        let status = self.provider.patiently(look).await?;
        let (failure, code) = (Failure::from_status(&status), status.code());
        ensure!(
            failure.class() != FailureClass::Unspecified,
            "the error is untyped ({code:?}: {}): without a detail tenon.provider.v1.Failure that has a class, the core \
             repeats the call and cannot plan around it",
            status.message()
        );
        ensure!(
            failure.class() == FailureClass::Capacity,
            "its class is {:?}, not Capacity: {}",
            failure.class(),
            failure.message
        );
        ensure!(code == Code::ResourceExhausted, "its code is {code:?}, not ResourceExhausted");
        ensure!(
            !failure.reason.is_empty() && !failure.message.is_empty(),
            "its Failure needs a `reason` and a `message`"
        );
        let reference = self.ledger.borrow()[&claim.uid].by_claim();
        let left = self.provider.get(&reference).await?;
        left.map_or(Ok(()), |instance| bail!("it left {} behind", instance.provider_id))
    }

    pub(super) async fn first(&self) -> anyhow::Result<Launched> {
        let (claim, began) = (self.claim(), Instant::now());
        let instance = self.create(&claim).await?;
        Ok(Launched { claim, instance, took: began.elapsed() })
    }

    pub(super) async fn repeated(&self, first: &Launched) -> anyhow::Result<()> {
        // Twice, so that with two replicas each gets one.
        for _ in 0..2 {
            self.create(&first.claim).await?;
            self.ensure_one(&first.claim)?;
        }
        Ok(())
    }

    pub(super) async fn concurrent(&self) -> anyhow::Result<()> {
        let claim = self.claim();
        let outcomes = join_all((0..AT_ONCE).map(|_| self.create(&claim))).await;
        self.ensure_one(&claim)?;
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))
    }

    /// The caller hangs up about half-way through.
    pub(super) async fn lost_reply(&self, first: &Launched) -> anyhow::Result<()> {
        let claim = self.claim();
        let _lost = timeout(first.took / 2, self.attempt(&claim, &[])).await;
        self.create(&claim).await?;
        let entry = self.ledger.borrow()[&claim.uid].clone();
        let found = self.provider.get(&entry.by_claim()).await?.context("GetInstance does not find it by its claim")?;
        self.note_machine(&claim.uid, &found);
        self.ensure_one(&claim)
    }

    pub(super) fn ensure_one(&self, claim: &pb::Claim) -> anyhow::Result<()> {
        let machines: Vec<_> = self.ledger.borrow()[&claim.uid].machines.iter().cloned().collect();
        ensure!(
            machines.len() <= 1,
            "the create is not idempotent: claim {} got {}",
            claim.uid,
            machines.join(" and ")
        );
        Ok(())
    }

    pub(super) async fn found(&self) -> anyhow::Result<()> {
        for entry in self.launched() {
            let ids = entry.machines.iter().map(|id| (by_id(id), "its provider ID"));
            for (reference, way) in ids.chain([(entry.by_claim(), "its claim")]) {
                let name = &entry.claim.name;
                let found = self.provider.get(&reference).await?;
                let id = found
                    .with_context(|| format!("asked by {way}, it says that the machine of {name} is gone"))?
                    .provider_id;
                ensure!(
                    entry.machines.contains(&id),
                    "asked by {way}, it gives {id}, which no create returned for {name}"
                );
            }
        }
        Ok(())
    }

    /// Adds to the ledger what a list shows of our claims, and returns the IDs of all that is not terminating.
    async fn survey(&self) -> anyhow::Result<BTreeSet<String>> {
        let mut listed = self.provider.list().await?;
        listed.retain(|instance| instance.state() == pb::InstanceState::Present);
        listed.iter().for_each(|instance| self.note_machine(&instance.claim_uid, instance));
        Ok(listed.into_iter().map(|instance| instance.provider_id).collect())
    }

    fn machines(&self) -> BTreeSet<String> {
        self.launched().into_iter().flat_map(|entry| entry.machines).collect()
    }

    pub(super) async fn listed(&self) -> anyhow::Result<()> {
        let look = async || {
            let listed = self.survey().await?;
            let missing = self.machines().difference(&listed).next().cloned();
            Ok(missing.map_or(Look::Done(()), |id| {
                Look::NotYet(format!("the list is cut short: it says `complete`, and lacks {id}"))
            }))
        };
        self.provider.patiently(look).await?;
        self.launched().iter().try_for_each(|entry| self.ensure_one(&entry.claim))
    }

    pub(super) async fn deleted(&self) -> anyhow::Result<()> {
        let end = async |(index, entry): (usize, Entry)| {
            if index % 2 == 1 && entry.machines.len() == 1 {
                self.provider.delete(&entry.by_claim()).await?;
            }
            for id in &entry.machines {
                if index % 2 == 0 || entry.machines.len() > 1 {
                    self.provider.delete(&by_id(id)).await?;
                }
                let look = async || {
                    let left = self.provider.get(&by_id(id)).await?;
                    Ok(left.map_or(Look::Done(()), |_| {
                        Look::NotYet(format!("Delete said `gone`, and Get still finds {id}"))
                    }))
                };
                self.provider.patiently(look).await?;
                self.provider.delete(&by_id(id)).await.context("deleting it again")?;
            }
            anyhow::Ok(())
        };
        join_all(self.launched().into_iter().enumerate().map(end)).await.into_iter().collect::<anyhow::Result<()>>()?;
        let look = async || {
            let left = self.survey().await?.intersection(&self.machines()).next().cloned();
            Ok(left.map_or(Look::Done(()), |id| Look::NotYet(format!("the list still has {id}"))))
        };
        self.provider.patiently(look).await
    }

    /// Deletes by every name that a machine of ours may go by, and nothing else.
    pub(super) async fn clean_up(&self) -> anyhow::Result<()> {
        // A broken list has been reported, and the ledger still holds what creates returned.
        let _ = self.survey().await;
        let mut references: Vec<_> = self.machines().iter().map(|id| by_id(id)).collect();
        references.extend(self.ledger.borrow().values().map(Entry::by_claim));
        let outcomes = join_all(references.iter().map(|reference| self.provider.delete(reference))).await;
        let left = references.iter().zip(outcomes).filter_map(|(reference, outcome)| {
            let by_claim = format!("any machine of claim {} ({})", reference.claim_name, reference.claim_uid);
            let name = if reference.provider_id.is_empty() { &by_claim } else { &reference.provider_id };
            Some(format!("{name}: {}", causes(&outcome.err()?)))
        });
        let left: Vec<_> = left.collect();
        ensure!(left.is_empty(), "these may still cost money, so delete them by hand: {}", left.join("; "));
        Ok(())
    }
}
