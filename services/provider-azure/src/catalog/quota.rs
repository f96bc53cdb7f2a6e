//! The subscription's vCPU quotas, less the launches that Azure may not have counted yet.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tenon_model::{Operator, Requirement, Shortage, keys};
use tenon_provider_kit::Cache;
use tokio::time::{Instant, timeout};

use super::size::Size;
use crate::args::Settings;
use crate::arm::{self, Arm, COMPUTE, text};
use crate::names::label;

const REGIONAL: &str = "cores";
const SPOT: &str = "lowprioritycores";
/// Older figures than this stop no launch.
const LIFETIME: Duration = Duration::from_secs(900);
/// By now a launch is in Azure's figures, or has failed.
const SETTLING: Duration = Duration::from_secs(30);
/// Schedulers wait for the answer.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug)]
struct Usage {
    /// As the portal and `az vm list-usage` show it.
    title: String,
    limit: i64,
    used: i64,
}

/// By name, in lower case.
type Usages = HashMap<String, Usage>;

struct Hold {
    claim: String,
    quota: String,
    cpus: i64,
    /// What Azure said was in use, which cannot have included this launch or any later one.
    used_before: i64,
    since: Instant,
}

#[derive(Default)]
pub struct Quotas {
    usages: Cache<Usages>,
    /// Oldest first.
    holds: Mutex<Vec<Hold>>,
}

/// Azure's figures at one time.
pub struct Figures(Arc<Usages>);

/// The figures with the holds, locked so that two launches cannot both take the last vCPUs.
pub struct Ledger<'a> {
    usages: &'a Usages,
    holds: MutexGuard<'a, Vec<Hold>>,
}

fn usage(entry: &Value) -> Option<(String, Usage)> {
    let name = entry["name"]["value"].as_str()?;
    let title = format!("{} ({name})", text(&entry["name"]["localizedValue"])).trim_start().to_owned();
    let number = |key| entry[key].as_i64().filter(|number| (0..1 << 40).contains(number));
    Some((name.to_lowercase(), Usage { title, limit: number("limit")?, used: number("currentValue")? }))
}

impl Quotas {
    /// What cannot be read allows everything: Azure itself has the last word.
    pub async fn figures(&self, settings: &Settings, arm: &Arm) -> Figures {
        let path = settings.subscription(&format!("Microsoft.Compute/locations/{}/usages", settings.location));
        let load =
            async { arm::Result::Ok(arm.list(arm.url(&path, COMPUTE, &[]), usage).await?.into_iter().collect()) };
        if let Ok(Err(error)) = timeout(READ_TIMEOUT, self.usages.get("", settings.poll_interval, load)).await {
            tracing::warn!(%error, "cannot read the quotas");
        }
        Figures(self.usages.peek("", LIFETIME).unwrap_or_default())
    }

    pub fn ledger<'a>(&'a self, figures: &'a Figures) -> Ledger<'a> {
        let mut holds = self.holds.lock();
        holds.retain(|hold| hold.since.elapsed() < SETTLING);
        Ledger { usages: &figures.0, holds }
    }

    /// For a launch that has failed.
    pub fn release(&self, claim: &str) {
        self.holds.lock().retain(|hold| hold.claim != claim);
    }
}

/// Spot draws on its own quota alone.
fn quotas_of(size: &Size, spot: bool) -> Vec<String> {
    if spot { vec![SPOT.into()] } else { vec![REGIONAL.into(), size.quota_family.to_lowercase()] }
}

pub fn of_capacity_type(spot: bool) -> Requirement {
    Requirement::new(keys::CAPACITY_TYPE, Operator::In, [if spot { keys::SPOT } else { keys::ON_DEMAND }])
}

pub fn larger_than(cpus: i64) -> Requirement {
    Requirement::new(label::CPU, Operator::Gt, [cpus.to_string()])
}

/// The sizes in the quota family of `size` that have more than `cpus`.
pub fn kin_larger_than(sizes: &[Size], size: &Size, cpus: i64) -> Requirement {
    let is_kin = |other: &Size| {
        other.name == size.name || !size.quota_family.is_empty() && other.quota_family == size.quota_family
    };
    let kin = sizes.iter().filter(|other| is_kin(other) && other.cpus > cpus);
    Requirement::new(keys::INSTANCE_TYPE, Operator::In, kin.map(|other| &other.name))
}

impl Ledger<'_> {
    /// Counts each hold once, whether or not Azure's figure has it yet.
    fn used(&self, quota: &str, usage: &Usage) -> i64 {
        let (mut since, mut most) = (0, usage.used);
        for hold in self.holds.iter().rev().filter(|hold| hold.quota == quota) {
            since += hold.cpus;
            most = most.max(hold.used_before + since);
        }
        most
    }

    /// The name of a quota that has no room for a machine.
    pub fn obstacle(&self, size: &Size, spot: bool) -> Option<String> {
        let is_short =
            |quota: &String| self.usages.get(quota).is_some_and(|it| self.used(quota, it) + size.cpus > it.limit);
        quotas_of(size, spot).into_iter().find(is_short)
    }

    /// All that a quota from [`Self::obstacle`] keeps from launching.
    pub fn shortage(&self, quota: &str, sizes: &[Size], size: &Size) -> Shortage {
        let usage = &self.usages[quota];
        let (used, Usage { title, limit, .. }) = (self.used(quota, usage), usage);
        let left = (limit - used).max(0);
        let too_large =
            if [REGIONAL, SPOT].contains(&quota) { larger_than(left) } else { kin_larger_than(sizes, size, left) };
        Shortage {
            scope: vec![of_capacity_type(quota == SPOT), too_large],
            message: format!("the Azure quota {title} has a limit of {limit} vCPUs, of which {used} are in use"),
        }
    }

    pub fn hold(&mut self, claim: &str, size: &Size, spot: bool) {
        for quota in quotas_of(size, spot) {
            if let Some(usage) = self.usages.get(&quota) {
                self.holds.push(Hold {
                    claim: claim.into(),
                    quota,
                    cpus: size.cpus,
                    used_before: usage.used,
                    since: Instant::now(),
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::size::tests::size;

    fn figures(quotas: &[(&str, i64, i64)]) -> Figures {
        let usage =
            |&(name, used, limit): &(&str, i64, i64)| (name.to_lowercase(), Usage { title: name.into(), limit, used });
        Figures(Arc::new(quotas.iter().map(usage).collect()))
    }

    #[test]
    fn a_launch_in_flight_counts_once() {
        let (quotas, machine) = (Quotas::default(), size("Standard_D4s_v5", 4, &[]));
        let fits = |used| quotas.ledger(&figures(&[("cores", used, 100)])).obstacle(&machine, false).is_none();
        quotas.ledger(&figures(&[("cores", 90, 100)])).hold("a", &machine, false);
        assert!(fits(90) && fits(94) && !fits(97));
        quotas.ledger(&figures(&[("cores", 90, 100)])).hold("b", &machine, false);
        assert!(!fits(90) && !fits(94));
        quotas.release("a");
        assert!(fits(90));
    }

    #[test]
    fn each_quota_stops_only_what_draws_on_it() {
        let sizes = [size("Standard_D2s_v5", 2, &[]), size("Standard_D8s_v5", 8, &[]), size("Standard_E8s_v5", 8, &[])];
        let (quotas, figures) = (Quotas::default(), figures(&[("familyD", 6, 10), ("lowPriorityCores", 0, 3)]));
        let ledger = quotas.ledger(&figures);
        let stopped = |spot| sizes.each_ref().map(|size| ledger.obstacle(size, spot));
        assert_eq!(stopped(false), [None, Some("familyd".into()), None]);
        assert_eq!(stopped(true), [None, Some(SPOT.into()), Some(SPOT.into())]);
        let shortage = ledger.shortage("familyd", &sizes, &sizes[1]);
        assert_eq!(shortage.scope[1].values, ["Standard_D8s_v5"]);
        assert_eq!(shortage.message, "the Azure quota familyD has a limit of 10 vCPUs, of which 6 are in use");
    }
}
