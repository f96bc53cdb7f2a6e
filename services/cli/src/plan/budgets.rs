//! The status that the controller manager would give a PodDisruptionBudget that has none.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tenon_k8s::compact::Compact;
use tenon_model::{Cluster, Key, Object};

#[derive(Default)]
pub(super) struct Budgets(BTreeMap<Key, PodDisruptionBudgetSpec>);

impl Budgets {
    pub(super) fn add(&mut self, budget: PodDisruptionBudget) -> anyhow::Result<Object> {
        let object = budget.compact()?;
        match budget.status.and_then(|status| status.disruptions_allowed) {
            Some(_) => self.0.remove(&object.key()),
            None => self.0.insert(object.key(), budget.spec.unwrap_or_default()),
        };
        Ok(object)
    }

    pub(super) fn settle(self, cluster: &mut Cluster) {
        for (key, spec) in self.0 {
            let Some(budget) = cluster.pdbs.get_mut(&key).map(Arc::make_mut) else { continue };
            let covered = cluster.pods.values().filter(|pod| pod.is_active() && budget.covers(&pod.shape));
            let (all, healthy) = covered.fold((0, 0), |(all, healthy), pod| (all + 1, healthy + i64::from(pod.ready)));
            let needed = match (&spec.max_unavailable, &spec.min_available) {
                (Some(most), _) => scaled(most, all).map(|most| all - most),
                (None, Some(least)) => scaled(least, all),
                (None, None) => None,
            };
            let allowed = needed.map_or(0, |needed| healthy - needed.clamp(0, healthy));
            budget.disruptions_allowed = allowed.try_into().unwrap_or(i32::MAX);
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
