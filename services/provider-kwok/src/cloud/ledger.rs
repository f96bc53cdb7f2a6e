//! The counts that replicas must agree on: quotas, reservations, and which machines came first.
//!
//! They share one ConfigMap, changed by compare-and-swap. A launch that involves none of them never touches it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use kube::{Api, Result};
use serde::{Deserialize, Serialize};
use tenon_model::{CPU, Resources};
use tokio::sync::{Mutex, MutexGuard};

use super::unless_conflict;
use crate::class::Class;
use crate::machine::Facts;

const NAME: &str = "tenon-kwok-ledger";
const KEY: &str = "ledger.json";

pub struct Ledger {
    api: Api<ConfigMap>,
    turn: Mutex<()>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Entries {
    /// By machine: launches that have been allowed and may not show in a list yet.
    pub launching: BTreeMap<String, Launching>,
    /// By class.
    first: BTreeMap<String, FirstMachines>,
}

#[derive(Serialize, Deserialize)]
pub struct Launching {
    pub share: Share,
    /// In case the replica dies before it can strike the entry out.
    pub expires: Timestamp,
}

/// What one machine counts against.
#[derive(Clone, Serialize, Deserialize)]
pub struct Share {
    pub class: String,
    pub millicores: i64,
    pub reservation: Option<String>,
}

impl From<&Facts> for Share {
    fn from(facts: &Facts) -> Self {
        let millicores = facts.capacity.parse::<Resources>().unwrap_or_default().get(CPU);
        Self { class: facts.class.clone(), millicores, reservation: facts.reservation.clone() }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct FirstMachines {
    settings: u64,
    names: BTreeSet<String>,
}

/// The ledger as it was read. Holding it keeps this replica's other launches from making conflicts.
pub struct Page<'a> {
    pub entries: Entries,
    api: &'a Api<ConfigMap>,
    stored: Option<ConfigMap>,
    _turn: MutexGuard<'a, ()>,
}

impl Ledger {
    pub fn new(api: Api<ConfigMap>) -> Self {
        Self { api, turn: Mutex::new(()) }
    }

    pub async fn read(&self) -> Result<Page<'_>> {
        let turn = self.turn.lock().await;
        let stored = self.api.get_opt(NAME).await?;
        let json = stored.as_ref().and_then(|stored| stored.data.as_ref()?.get(KEY));
        let mut entries: Entries = json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        entries.launching.retain(|_, launch| launch.expires > Timestamp::now());
        Ok(Page { entries, api: &self.api, stored, _turn: turn })
    }

    /// Whether a machine is among the first `count` that were asked of a class since its faults last changed.
    pub async fn is_among_first(&self, class: &Class, count: usize, machine: &str) -> Result<bool> {
        loop {
            let mut page = self.read().await?;
            let settings = tenon_model::stable_hash(&class.fault_settings);
            let first = page.entries.first.entry(class.name.clone()).or_default();
            if first.settings != settings {
                *first = FirstMachines { settings, names: BTreeSet::new() };
            }
            if first.names.contains(machine) || first.names.len() >= count {
                return Ok(first.names.contains(machine));
            }
            first.names.insert(machine.into());
            if page.write().await? {
                return Ok(true);
            }
        }
    }

    pub async fn strike_out(&self, machine: &str) -> Result<()> {
        loop {
            let mut page = self.read().await?;
            if page.entries.launching.remove(machine).is_none() || page.write().await? {
                return Ok(());
            }
        }
    }
}

impl Page<'_> {
    /// False if another replica has written since the page was read.
    pub async fn write(self) -> Result<bool> {
        let json = serde_json::to_string(&self.entries).map_err(kube::Error::SerdeError)?;
        let exists = self.stored.is_some();
        let mut ledger = ConfigMap { data: Some([(KEY.into(), json)].into()), ..self.stored.unwrap_or_default() };
        ledger.metadata.name = Some(NAME.into());
        let params = PostParams::default();
        let written = if exists {
            self.api.replace(NAME, &params, &ledger).await
        } else {
            self.api.create(&params, &ledger).await
        };
        Ok(unless_conflict(written)?.is_some())
    }
}
