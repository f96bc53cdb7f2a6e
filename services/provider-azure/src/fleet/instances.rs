//! The cluster's machines and VMs: finding, listing and deleting them.
//!
//! Lists come from the resource providers and not from Resource Graph, which lags.

use std::sync::Arc;
use std::time::Duration;

use reqwest::Method;
use serde_json::json;
use tenon_proto::provider::v1::{Failure, InstanceRef};
use tenon_provider_kit::{Batcher, Cache};
use tonic::Status;

use super::record::{Record, State};
use crate::args::{Mode, Settings};
use crate::arm::{Arm, COMPUTE, Error, NETWORK, Result, items, text};
use crate::catalog::Market;
use crate::names::{machine_name, tag, vm_name};
use crate::refusal::{Attempt, classify, unclassified};

/// How long a deletion waits for others to share its request.
const BATCH_WINDOW: Duration = Duration::from_millis(200);
const MAX_BATCH: usize = 100;

pub struct Fleet {
    settings: Arc<Settings>,
    arm: Arc<Arm>,
    market: Arc<Market>,
    lists: Cache<Vec<Record>>,
    /// Of machines, by name.
    deletions: Batcher<String, Result<()>>,
}

impl Fleet {
    pub fn new(settings: Arc<Settings>, arm: Arc<Arm>, market: Arc<Market>) -> Self {
        Self { settings, arm, market, lists: Cache::default(), deletions: Batcher::new(BATCH_WINDOW, MAX_BATCH) }
    }

    /// A missing pool is an error, not an empty list.
    pub async fn machines(&self, max_age: Duration) -> Result<Arc<Vec<Record>>> {
        let (settings, arm) = (&self.settings, &self.arm);
        if !settings.has_machines() {
            return Ok(Arc::default());
        }
        let url = arm.url(&settings.machine(""), &settings.aks_api_version, &[]);
        self.lists
            .get(
                "machines",
                max_age,
                arm.list(url, |it| Some(Record::of_machine(it)).filter(|it| it.is_ours(settings))),
            )
            .await
    }

    pub(super) async fn vms(&self, max_age: Duration) -> Result<Arc<Vec<Record>>> {
        let (settings, arm) = (&self.settings, &self.arm);
        let url = arm.url(&settings.vm(""), COMPUTE, &[]);
        self.lists
            .get("vms", max_age, arm.list(url, |it| Some(Record::of_vm(it)).filter(|it| it.is_ours(settings))))
            .await
    }

    /// As they are now.
    pub async fn all(&self) -> Result<Vec<Record>> {
        let (machines, vms) = tokio::try_join!(self.machines(Duration::ZERO), self.vms(Duration::ZERO))?;
        Ok([&machines[..], &vms[..]].concat())
    }

    async fn get_machine(&self, name: &str) -> Result<Option<Record>> {
        let (settings, arm) = (&self.settings, &self.arm);
        if !settings.has_machines() {
            return Ok(None);
        }
        Ok(arm
            .find(arm.url(&settings.machine(name), &settings.aks_api_version, &[]))
            .await?
            .as_ref()
            .map(Record::of_machine))
    }

    pub(super) async fn get_vm(&self, name: &str) -> Result<Option<Record>> {
        Ok(self.arm.find(self.arm.url(&self.settings.vm(name), COMPUTE, &[])).await?.as_ref().map(Record::of_vm))
    }

    fn owned(&self, record: Option<Record>) -> Result<Option<Record>> {
        match record {
            Some(record) if !record.is_ours(&self.settings) => {
                let why = match record.tag(tag::MACHINE_CLAIM) {
                    Some(_) if record.machine.is_none() => "is an AKS machine's; see --manage-existing-aks-machines",
                    _ => "lacks the tags of this cluster's node pools",
                };
                Err(Error::new("NotOurs", format!("{} {why}", record.machine.unwrap_or(record.vm))))
            }
            record => Ok(record),
        }
    }

    /// The resource with a claim's name, in either mode: the mode may have changed since its launch.
    pub async fn find_named(&self, claim: &str) -> Result<Option<Record>> {
        let found = match self.get_machine(&machine_name(claim)).await? {
            None => self.get_vm(&vm_name(claim)).await?,
            machine => machine,
        };
        self.owned(found)
    }

    async fn find_by_vm(&self, vm: &str, claim_name: &str, claim_uid: &str) -> Result<Option<Record>> {
        // AKS names a machine's VM aks-<pool>-<machine>-<number>-vm today. That is only a guess at where to look first.
        let prefix = format!("aks-{}-", self.settings.aks_machines_pool_name);
        let guess = match claim_name {
            "" => vm.strip_prefix(&prefix).and_then(|rest| rest.rsplitn(3, '-').nth(2)).map(Into::into),
            name => Some(machine_name(name)),
        };
        if let Some(name) = guess
            && let Some(machine) = self.get_machine(&name).await?
            && (machine.vm == vm || machine.vm.is_empty() && machine.may_be_for(claim_uid))
        {
            return self.owned(Some(machine));
        }
        let found = self.get_vm(vm).await?;
        if found.as_ref().is_none_or(|vm| vm.tag(tag::MACHINE_CLAIM).is_some())
            && let Some(listed) =
                self.machines(self.settings.poll_interval).await?.iter().find(|machine| machine.vm == vm)
            && let Some(machine) = self.get_machine(listed.machine.as_deref().unwrap_or_default()).await?
        {
            return Ok(Some(machine));
        }
        self.owned(found)
    }

    /// `None` only on Azure's word that there is no such thing.
    pub async fn find(&self, reference: &InstanceRef) -> std::result::Result<Option<Record>, Status> {
        let InstanceRef { provider_id, claim_uid, claim_name, .. } = reference;
        if !provider_id.is_empty() {
            let group = &self.settings.node_resource_group;
            let foreign =
                || Status::invalid_argument(format!("instance.provider_id: {provider_id:?} is no VM in {group}"));
            let vm = self.settings.vm_of(provider_id).ok_or_else(foreign)?;
            Ok(self.find_by_vm(&vm, claim_name, claim_uid).await?)
        } else if claim_uid.is_empty() {
            Err(Status::invalid_argument("instance: needs a provider_id or a claim_uid"))
        } else if claim_name.is_empty() {
            Ok(self.all().await?.into_iter().find(|record| record.tag(tag::CLAIM_UID) == Some(claim_uid)))
        } else {
            Ok(self.find_named(claim_name).await?.filter(|record| record.may_be_for(claim_uid)))
        }
    }

    /// Returns whether it is gone. No operation is followed: the next call reads how far it has come.
    pub async fn delete(&self, reference: &InstanceRef) -> std::result::Result<bool, Status> {
        let Some(record) = self.find(reference).await? else {
            // A launch may have got no further than its interface.
            if self.settings.provision_mode == Mode::Scriptless
                && reference.provider_id.is_empty()
                && !reference.claim_name.is_empty()
            {
                let url = self.arm.url(&self.settings.nic(&vm_name(&reference.claim_name)), NETWORK, &[]);
                let nic = self.arm.find(url).await?.and_then(|nic| Record::of_unused_interface(&nic, &self.settings));
                if let Some(nic) = nic.filter(|nic| nic.may_be_for(&reference.claim_uid)) {
                    self.delete_interface(&nic.vm).await;
                }
            }
            return Ok(true);
        };
        self.market.quotas.release(record.tag(tag::CLAIM_UID).unwrap_or_default());
        let outcome = match (record.state, record.machine) {
            (State::Deleting, _) => Ok(()),
            (_, Some(name)) => self.delete_machine(name).await,
            (_, None) => {
                let url = self.arm.url(&self.settings.vm(&record.vm), COMPUTE, &[("forceDeletion", "true")]);
                self.arm.send(Method::DELETE, url, &[], None).await.map(drop)
            }
        };
        match outcome {
            Err(error) if !error.is_absence() && !error.message.contains("Cannot find any valid machines") => {
                Err(error.into())
            }
            _ => Ok(false),
        }
    }

    pub(super) async fn delete_machine(&self, name: String) -> Result<()> {
        let (settings, arm) = (&self.settings, &self.arm);
        let delete = |mut names: Vec<String>| async move {
            let callers = names.len();
            names.sort();
            names.dedup();
            let url = arm.url(&format!("{}/deleteMachines", settings.machines_pool()), &settings.aks_api_version, &[]);
            vec![arm.send(Method::POST, url, &[], Some(&json!({"machineNames": names}))).await.map(drop); callers]
        };
        self.deletions.ask("", name, delete).await
    }

    /// Azure holds an interface for three minutes after its VM was refused, so failure is usual.
    pub(super) async fn delete_interface(&self, name: &str) {
        let url = self.arm.url(&self.settings.nic(name), NETWORK, &[]);
        match self.arm.send(Method::DELETE, url, &[], None).await {
            Ok(_) => tracing::info!(name, "deleted an unused network interface"),
            Err(error) => tracing::info!(%error, name, "cannot delete an unused network interface yet"),
        }
    }

    /// Why a resource is in the state Failed. It is read from the resource, so any replica can say, also after a restart.
    pub async fn failure_of(&self, record: &Record) -> Result<Failure> {
        let mut error = record.error.clone();
        if record.machine.is_none() {
            let url = self.arm.url(&format!("{}/instanceView", self.settings.vm(&record.vm)), COMPUTE, &[]);
            error = items(&self.arm.get(url).await?["statuses"]).find_map(|status| {
                let code = text(&status["code"]).strip_prefix("ProvisioningState/failed/")?;
                Some(Error::new(code.split('/').next()?, text(&status["message"])))
            });
        }
        let error = error.unwrap_or_else(|| Error::new("ProvisioningFailed", "Azure gives no reason"));
        let (sizes, zone) = (self.market.sizes().await?, self.settings.zone_label(record.zone.as_deref()));
        Ok(match record.size_in(&sizes) {
            Some(size) => classify(error, &Attempt { size, zone: &zone, spot: record.spot }, &sizes),
            None => unclassified(error),
        })
    }
}
