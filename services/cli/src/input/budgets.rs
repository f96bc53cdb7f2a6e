//! The status that the controller manager would give a PodDisruptionBudget that has none.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tenon_k8s::compact::Compact;
use tenon_model::{Cluster, Key, Object, PdbIndex};

/// Each with whether it lacks a status.
#[derive(Default)]
pub(super) struct Budgets(BTreeMap<Key, (PodDisruptionBudgetSpec, bool)>);

impl Budgets {
    pub(super) fn add(&mut self, budget: PodDisruptionBudget) -> anyhow::Result<Object> {
        let object = budget.compact()?;
        let lacks_status = budget.status.and_then(|status| status.disruptions_allowed).is_none();
        self.0.insert(object.key(), (budget.spec.unwrap_or_default(), lacks_status));
        Ok(object)
    }

    pub(super) fn spec(&self, key: &str) -> Option<&PodDisruptionBudgetSpec> {
        self.0.get(key).map(|(spec, _)| spec)
    }

    pub(super) fn settle(&self, cluster: &mut Cluster) {
        let (index, mut counts) = (PdbIndex::new(cluster), HashMap::<Key, (i64, i64)>::new());
        for pod in cluster.pods.values().filter(|pod| pod.is_active() && !self.0.is_empty()) {
            for budget in index.covering(&pod.shape) {
                let (all, healthy) = counts.entry(budget.key.clone()).or_default();
                (*all, *healthy) = (*all + 1, *healthy + i64::from(pod.ready));
            }
        }
        for (key, (spec, _)) in self.0.iter().filter(|(_, (_, lacks_status))| *lacks_status) {
            let Some(budget) = cluster.pdbs.get_mut(key).map(Arc::make_mut) else { continue };
            let (all, healthy) = counts.get(key).copied().unwrap_or_default();
            let needed = match (&spec.max_unavailable, &spec.min_available) {
                (Some(most), _) => scaled(most, all).map(|most| all - most),
                (None, Some(least)) => scaled(least, all),
                (None, None) => None,
            };
            let allowed = needed.map_or(0, |needed| healthy - needed.clamp(0, healthy));
            budget.disruptions_allowed = allowed.try_into().unwrap_or(i32::MAX);
            budget.is_met = needed.is_some_and(|needed| 0 < needed && needed <= healthy);
        }
    }
}

/// Percentages round up.
fn scaled(amount: &IntOrString, total: i64) -> Option<i64> {
    match amount {
        IntOrString::Int(count) => Some((*count).into()),
        IntOrString::String(text) => Some((i64::from(text.strip_suffix('%')?.parse::<u8>().ok()?) * total + 99) / 100),
    }
}
