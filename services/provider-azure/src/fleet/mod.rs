//! The cluster's machines and VMs: finding, listing and deleting them.
//!
//! Lists come from the resource providers and not from Resource Graph, which lags.

mod events;
mod record;
mod sweep;

use std::sync::Arc;
use std::time::Duration;

pub use events::{acknowledge, watch};
use parking_lot::Mutex;
pub use record::{Record, State};
use reqwest::Method;
use serde_json::json;
pub use sweep::sweep;
use tenon_proto::provider::v1::{Failure, InstanceRef};
use tokio::sync::oneshot;
use tonic::Status;

use crate::args::Mode;
use crate::arm::{COMPUTE, Error, NETWORK, Result, items, text};
use crate::cached::Cached;
use crate::launch::refusal::{Attempt, classify, unclassified};
use crate::names::{machine_name, tag, vm_name};
use crate::{Azure, catalog};

/// How long a deletion waits for others to share its request.
const BATCH_WINDOW: Duration = Duration::from_millis(200);
const MAX_BATCH: usize = 100;

#[derive(Default)]
pub struct Fleet {
    machines: Cached<Vec<Record>>,
    vms: Cached<Vec<Record>>,
    doomed: Mutex<Vec<(String, oneshot::Sender<Result<()>>)>>,
    acknowledged: events::Recent,
    sweeping: tokio::sync::Mutex<()>,
}

/// A missing pool is an error, not an empty list.
pub async fn machines(azure: &Azure, max_age: Duration) -> Result<Arc<Vec<Record>>> {
    let (settings, arm) = (&azure.settings, &azure.arm);
    if !settings.has_machines() {
        return Ok(Arc::default());
    }
    let url = arm.url(&settings.machine(""), &settings.aks_api_version, &[]);
    azure
        .fleet
        .machines
        .get(max_age, arm.list(url, |it| Some(Record::of_machine(it)).filter(|it| it.is_ours(settings))))
        .await
}

async fn vms(azure: &Azure, max_age: Duration) -> Result<Arc<Vec<Record>>> {
    let (settings, arm) = (&azure.settings, &azure.arm);
    let url = arm.url(&settings.vm(""), COMPUTE, &[]);
    azure.fleet.vms.get(max_age, arm.list(url, |it| Some(Record::of_vm(it)).filter(|it| it.is_ours(settings)))).await
}

/// As they are now.
pub async fn all(azure: &Azure) -> Result<Vec<Record>> {
    let (machines, vms) = tokio::try_join!(machines(azure, Duration::ZERO), vms(azure, Duration::ZERO))?;
    Ok([&machines[..], &vms[..]].concat())
}

async fn get_machine(azure: &Azure, name: &str) -> Result<Option<Record>> {
    let (settings, arm) = (&azure.settings, &azure.arm);
    if !settings.has_machines() {
        return Ok(None);
    }
    Ok(arm
        .find(arm.url(&settings.machine(name), &settings.aks_api_version, &[]))
        .await?
        .as_ref()
        .map(Record::of_machine))
}

async fn get_vm(azure: &Azure, name: &str) -> Result<Option<Record>> {
    Ok(azure.arm.find(azure.arm.url(&azure.settings.vm(name), COMPUTE, &[])).await?.as_ref().map(Record::of_vm))
}

fn owned(azure: &Azure, record: Option<Record>) -> Result<Option<Record>> {
    match record {
        Some(record) if !record.is_ours(&azure.settings) => {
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
pub async fn find_named(azure: &Azure, claim: &str) -> Result<Option<Record>> {
    let found = match get_machine(azure, &machine_name(claim)).await? {
        None => get_vm(azure, &vm_name(claim)).await?,
        machine => machine,
    };
    owned(azure, found)
}

async fn find_by_vm(azure: &Azure, vm: &str, claim_name: &str, claim_uid: &str) -> Result<Option<Record>> {
    // AKS names a machine's VM aks-<pool>-<machine>-<number>-vm today. That is only a guess at where to look first.
    let prefix = format!("aks-{}-", azure.settings.aks_machines_pool_name);
    let guess = match claim_name {
        "" => vm.strip_prefix(&prefix).and_then(|rest| rest.rsplitn(3, '-').nth(2)).map(Into::into),
        name => Some(machine_name(name)),
    };
    if let Some(name) = guess
        && let Some(machine) = get_machine(azure, &name).await?
        && (machine.vm == vm || machine.vm.is_empty() && machine.may_be_for(claim_uid))
    {
        return owned(azure, Some(machine));
    }
    let found = get_vm(azure, vm).await?;
    if found.as_ref().is_none_or(|vm| vm.tag(tag::MACHINE_CLAIM).is_some())
        && let Some(listed) =
            machines(azure, azure.settings.poll_interval).await?.iter().find(|machine| machine.vm == vm)
        && let Some(machine) = get_machine(azure, listed.machine.as_deref().unwrap_or_default()).await?
    {
        return Ok(Some(machine));
    }
    owned(azure, found)
}

/// `None` only on Azure's word that there is no such thing.
pub async fn find(azure: &Azure, reference: &InstanceRef) -> std::result::Result<Option<Record>, Status> {
    let InstanceRef { provider_id, claim_uid, claim_name, .. } = reference;
    if !provider_id.is_empty() {
        let group = &azure.settings.node_resource_group;
        let foreign = || Status::invalid_argument(format!("instance.provider_id: {provider_id:?} is no VM in {group}"));
        let vm = azure.settings.vm_of(provider_id).ok_or_else(foreign)?;
        Ok(find_by_vm(azure, &vm, claim_name, claim_uid).await?)
    } else if claim_uid.is_empty() {
        Err(Status::invalid_argument("instance: needs a provider_id or a claim_uid"))
    } else if claim_name.is_empty() {
        Ok(all(azure).await?.into_iter().find(|record| record.tag(tag::CLAIM_UID) == Some(claim_uid)))
    } else {
        Ok(find_named(azure, claim_name).await?.filter(|record| record.may_be_for(claim_uid)))
    }
}

/// Returns whether it is gone. No operation is followed: the next call reads how far it has come.
pub async fn delete(azure: &Azure, reference: &InstanceRef) -> std::result::Result<bool, Status> {
    let Some(record) = find(azure, reference).await? else {
        // A launch may have got no further than its interface.
        if azure.settings.provision_mode == Mode::Scriptless
            && reference.provider_id.is_empty()
            && !reference.claim_name.is_empty()
        {
            let url = azure.arm.url(&azure.settings.nic(&vm_name(&reference.claim_name)), NETWORK, &[]);
            let nic = azure.arm.find(url).await?.and_then(|nic| sweep::unused_interface(&azure.settings, &nic));
            if let Some(nic) = nic.filter(|nic| nic.may_be_for(&reference.claim_uid)) {
                sweep::delete_interface(azure, &nic.vm).await;
            }
        }
        return Ok(true);
    };
    azure.market.quotas.release(record.tag(tag::CLAIM_UID).unwrap_or_default());
    let outcome = match (record.state, record.machine) {
        (State::Deleting, _) => Ok(()),
        (_, Some(name)) => delete_machine(azure, name).await,
        (_, None) => {
            let url = azure.arm.url(&azure.settings.vm(&record.vm), COMPUTE, &[("forceDeletion", "true")]);
            azure.arm.send(Method::DELETE, url, &[], None).await.map(drop)
        }
    };
    match outcome {
        Err(error) if !error.is_absence() && !error.message.contains("Cannot find any valid machines") => {
            Err(error.into())
        }
        _ => Ok(false),
    }
}

/// Whoever wakes first sends the request for all who wait.
async fn delete_machine(azure: &Azure, name: String) -> Result<()> {
    let (settings, (tell, told)) = (&azure.settings, oneshot::channel());
    azure.fleet.doomed.lock().push((name, tell));
    tokio::time::sleep(BATCH_WINDOW).await;
    let (mut names, waiters): (Vec<_>, Vec<_>) = {
        let mut doomed = azure.fleet.doomed.lock();
        let count = doomed.len().min(MAX_BATCH);
        doomed.drain(..count).unzip()
    };
    names.sort();
    names.dedup();
    if !names.is_empty() {
        let url =
            azure.arm.url(&format!("{}/deleteMachines", settings.machines_pool()), &settings.aks_api_version, &[]);
        let outcome = azure.arm.send(Method::POST, url, &[], Some(&json!({"machineNames": names}))).await.map(drop);
        waiters.into_iter().for_each(|waiter| drop(waiter.send(outcome.clone())));
    }
    told.await.unwrap_or(Ok(()))
}

/// Why a resource is in the state Failed. It is read from the resource, so any replica can say, also after a restart.
pub async fn failure_of(azure: &Azure, record: &Record) -> Result<Failure> {
    let mut error = record.error.clone();
    if record.machine.is_none() {
        let url = azure.arm.url(&format!("{}/instanceView", azure.settings.vm(&record.vm)), COMPUTE, &[]);
        error = items(&azure.arm.get(url).await?["statuses"]).find_map(|status| {
            let code = text(&status["code"]).strip_prefix("ProvisioningState/failed/")?;
            Some(Error::new(code.split('/').next()?, text(&status["message"])))
        });
    }
    let error = error.unwrap_or_else(|| Error::new("ProvisioningFailed", "Azure gives no reason"));
    let (sizes, zone) = (catalog::sizes(azure).await?, azure.settings.zone_label(record.zone.as_deref()));
    Ok(match record.size_in(&sizes) {
        Some(size) => classify(error, &Attempt { size, zone: &zone, spot: record.spot }, &sizes),
        None => unclassified(error),
    })
}
