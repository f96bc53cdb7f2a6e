//! What the leader would make of plans, for a cluster that exists only in memory.

use std::sync::Arc;

use jiff::Timestamp;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tenon_model::{Cluster, Kept, Object, Plan};

use super::checks::{self, Demand, Tally};
use super::ledger::Ledger;
use crate::memory::health::Health;
use crate::memory::unwritten::Unwritten;
use crate::provider::{ClassKind, Provider, ProviderId};
use crate::state::State;

pub struct Preview {
    state: State,
    random: StdRng,
}

impl Preview {
    /// Every node class is taken to have a provider.
    pub fn new(cluster: Cluster, now: Timestamp) -> Self {
        let specs =
            cluster.pools.values().map(|pool| &pool.spec).chain(cluster.claims.values().map(|claim| &claim.spec));
        let mut kinds: Vec<_> = specs.map(|spec| ClassKind::of(&spec.node_class)).collect();
        kinds.dedup();
        let mut state = State::of(cluster, now);
        state.providers.insert(ProviderId(0), Provider { kinds, ..Provider::default() });
        Self { state, random: StdRng::seed_from_u64(0) }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.state.cluster
    }

    /// Drops from a plan for pending pods what would not be admitted, and puts the rest under way.
    pub fn provision(&mut self, plan: &mut Plan) {
        let (state, mut health, mut unwritten) = (&mut self.state, Health::default(), Unwritten::default());
        let (demand, mut drafts) = (Demand::new(state, false, [].into_iter()), vec![]);
        let mut ledger = Ledger::new(state, &mut self.random, &mut health, &mut unwritten);
        plan.launches.retain(|launch| demand.admit(&mut ledger, launch).map(|draft| drafts.push(draft)).is_ok());
        let surplus: Vec<_> = checks::surplus(state, &plan.surplus).into_iter().flatten().collect();
        plan.surplus.retain(|removal| surplus.iter().any(|claim| claim.name == removal.claim));

        let mut slots = crate::step::slots_of(&plan.placements);
        for draft in drafts {
            slots.extend(draft.slots.into_iter().map(|slot| (slot, draft.claim.name.clone())));
            state.insert(Object::NodeClaim(draft.claim));
        }
        state.place_slots(&slots);
        for mut claim in surplus {
            Arc::make_mut(&mut claim).deleted = Some(state.now);
            state.insert(Object::NodeClaim(claim));
        }
        // As steering or kube-scheduler would soon, so that the next plan leaves them the room that this one gave.
        for placement in &plan.placements {
            for placed in &placement.pods {
                let Some(mut pod) = state.cluster.pods.get(&placed.key).cloned() else { continue };
                Arc::make_mut(&mut pod).nominated_node_name.clone_from(&placement.node);
                state.insert(Object::Pod(pod));
            }
        }
        state.nominate(&plan.placements);
    }

    /// Drops the moves that would not be admitted, and says why their nodes stay.
    pub fn disrupt(&mut self, plan: &mut Plan) {
        let (mut health, mut unwritten) = (Health::default(), Unwritten::default());
        let mut tally = Tally::new(&self.state, [].into_iter());
        let mut ledger = Ledger::new(&self.state, &mut self.random, &mut health, &mut unwritten);
        plan.moves.retain(|step| {
            let Err(cause) = tally.admit(&mut ledger, step) else { return true };
            let kept = |claim| Kept { claim, wanted: Some(step.reason), cause: cause.clone() };
            plan.kept.extend(step.removals.iter().map(|removal| kept(removal.claim.clone())));
            false
        });
    }
}
