//! What keeps a settled cluster from costing less, and by how much.
//!
//! Each figure is what packing the held nodes' pods afresh would save, however many evictions that took. Figures for the
//! same nodes overlap.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::Serialize;
use tenon_model::{Cause, Code, Key, NodeClaim, Reason, keys};

use super::End;
use crate::plan::projection::Projection;
use crate::text::{HOURS_A_MONTH, rounded};

/// Each takes a solve.
const MOST_TRIED: usize = 20;
/// Dollars an hour, and a share of the bill, below which a difference may be the packing's luck.
const NEGLIGIBLE: (f64, f64) = (0.001, 0.002);
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::plan) struct Hold {
    /// A cause's, `Requirement` or `Unmanaged`.
    pub(in crate::plan) code: &'static str,
    pub(in crate::plan) message: String,
    pub(in crate::plan) nodes: usize,
    pub(in crate::plan) cost_per_month: f64,
}

#[derive(Default)]
struct Held {
    message: String,
    nodes: usize,
    /// Of the Nodes and of their claims.
    names: HashSet<Key>,
    price: f64,
}

/// The dearest first.
pub(super) fn find(end: &End) -> Vec<Hold> {
    let (settled, bill) = (&end.projection, end.projection.bill());
    let kept: BTreeMap<_, _> = end.kept.iter().map(|it| (&it.claim, &it.cause)).collect();
    let (mut by_cause, mut by_pool) = (BTreeMap::<_, Held>::new(), BTreeMap::<_, Held>::new());
    for machine in &bill.machines {
        let add = |held: &mut Held| {
            held.nodes += 1;
            held.names.extend(machine.claim.map(|it| it.name.clone()).into_iter().chain([machine.name.into()]));
            held.price += machine.paid;
        };
        let hold = match machine.claim {
            Some(_) if end.kept.is_empty() => continue,
            Some(claim) => cause_of(settled, claim, kept.get(&claim.name).copied()),
            None if machine.labels.contains_key(CONTROL_PLANE) => None,
            None => Some((("Unmanaged", String::new()), "no pool manages these nodes".into())),
        };
        match (hold, machine.claim.and_then(NodeClaim::pool)) {
            (Some((key, message)), _) => add(by_cause.entry(key).or_insert(Held { message, ..Held::default() })),
            (None, Some(pool)) => add(by_pool.entry(pool).or_default()),
            (None, None) => {}
        }
    }
    let pending = |it: &Projection| it.cluster.pods.values().filter(|pod| pod.is_waiting()).count();
    let repack = |held: &Held, edit: &dyn Fn(&mut Projection)| {
        let mut trial = settled.clone();
        edit(&mut trial);
        trial.remove(&held.names);
        trial.carry_out(&tenon_engine::provision(trial.input()));
        (pending(&trial) <= pending(settled)).then(|| trial.bill().total())
    };
    let (total, mut holds) = (bill.total(), Vec::new());
    let mut add = |code, message, held: &Held, saving: Option<f64>| {
        let saving = saving.filter(|it| *it > NEGLIGIBLE.0.max(NEGLIGIBLE.1 * total));
        holds.extend(saving.map(|it| Hold {
            code,
            message,
            nodes: held.nodes,
            cost_per_month: rounded(it * HOURS_A_MONTH),
        }));
    };
    for ((code, _), held) in dearest(by_cause) {
        add(code, held.message.clone(), &held, repack(&held, &|_| {}).map(|price| total - price));
    }
    let mut tries = 0..MOST_TRIED;
    for (pool, held) in dearest(by_pool) {
        let rules = &settled.cluster.pools[pool].spec.requirements;
        // A pod that names no system or zone still needs its own.
        let mut keys: Vec<_> =
            rules.iter().map(|it| &*it.key).filter(|key| ![keys::OS, keys::ZONE].contains(key)).collect();
        keys.sort_unstable();
        keys.dedup();
        let as_it_is = std::cell::LazyCell::new(|| repack(&held, &|_| {}).map_or(total, |price| price.min(total)));
        for (key, _) in keys.into_iter().zip(&mut tries) {
            let lift = |trial: &mut Projection| {
                let own = trial.cluster.pools.get_mut(pool).map(Arc::make_mut);
                own.into_iter().for_each(|own| own.spec.requirements.retain(|it| it.key != key));
            };
            let own: Vec<_> = rules.iter().filter(|it| it.key == key).map(ToString::to_string).collect();
            let message = format!("pool {pool} requires {}", own.join(" and "));
            add("Requirement", message, &held, repack(&held, &lift).map(|price| *as_it_is - price));
        }
    }
    holds.sort_by(|a, b| b.cost_per_month.total_cmp(&a.cost_per_month));
    holds
}

fn dearest<K>(all: BTreeMap<K, Held>) -> impl Iterator<Item = (K, Held)> {
    let mut all = Vec::from_iter(all);
    all.sort_by(|(_, a), (_, b)| b.price.total_cmp(&a.price));
    all.into_iter().take(MOST_TRIED)
}

/// What a user would have to change for a node to go, as a code and the object to change, and in words.
fn cause_of(settled: &Projection, claim: &NodeClaim, kept: Option<&Cause>) -> Option<((&'static str, String), String)> {
    let Some(pool) = claim.pool().and_then(|name| settled.cluster.pools.get(name)) else {
        return Some((("Unmanaged", String::new()), "no pool manages these nodes".into()));
    };
    if let Some(cause) = pool.keeps(claim, Reason::Underutilized) {
        return Some(((cause.code.name(), pool.name.to_string()), cause.message));
    }
    if pool.budget(Reason::Underutilized, 1, settled.changed_at()) == 0 {
        let message = format!("pool {} has a disruption budget of 0", pool.name);
        return Some(((Code::NodeBudgetSpent.name(), pool.name.to_string()), message));
    }
    use Code::{
        AwaitingTurn, HoldsBooking, HoldsBuffer, HoldsOnDemand, HoldsSpareRoom, NoSaving, NotSettled, PodsArriving,
        Prepaid,
    };
    let passing = [
        NoSaving,
        Prepaid,
        NotSettled,
        PodsArriving,
        AwaitingTurn,
        HoldsBooking,
        HoldsBuffer,
        HoldsOnDemand,
        HoldsSpareRoom,
    ];
    let cause = kept.filter(|it| !passing.contains(&it.code))?;
    let namespace = || Some(cause.fields.get("pod")?.split_once('/')?.0);
    let object =
        ["pdb", "workload"].iter().find_map(|field| cause.fields.get(*field)).map(String::as_str).or_else(namespace);
    Some(((cause.code.name(), object.unwrap_or_default().into()), cause.message.clone()))
}
