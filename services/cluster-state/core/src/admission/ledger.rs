//! Whether a pool can take another NodeClaim.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tenon_model::{Cause, Key, Launch, NODES, NodePool, Resources, cause};

use crate::draft::{Draft, stem};
use crate::memory::health::Health;
use crate::memory::unwritten::Unwritten;
use crate::state::State;

/// The launches that one commit has admitted so far.
pub struct Ledger<'a> {
    pub state: &'a State,
    random: &'a mut StdRng,
    health: &'a mut Health,
    unwritten: &'a mut Unwritten,
    /// By pool.
    usage: BTreeMap<Key, Resources>,
}

impl<'a> Ledger<'a> {
    pub fn new(state: &'a State, random: &'a mut StdRng, health: &'a mut Health, unwritten: &'a mut Unwritten) -> Self {
        unwritten.prune(state);
        Self { state, random, health, unwritten, usage: BTreeMap::new() }
    }

    /// `with` are the replacements of the same move.
    pub fn admit(&mut self, launch: &Launch, with: &[Draft]) -> Result<Draft, Cause> {
        let (state, name) = (self.state, &launch.pool);
        let pool = state.cluster.pools.get(name).filter(|pool| pool.deleted.is_none());
        let pool = pool.ok_or_else(|| cause!(PoolDeleted, "the pool has gone", pool = name))?;
        if pool.generation != launch.pool_generation {
            return Err(cause!(OutOfDate, "the pool has changed", pool = name));
        }
        state
            .provider_for(&pool.spec.node_class)
            .ok_or_else(|| cause!(NoProvider, "its provider has not answered yet"))?;
        let usage = self.usage.remove(name).unwrap_or_else(|| self.usage_of(pool));
        let mut after = usage.clone();
        after.add(&launch.max_capacity);
        after.set(NODES, usage.get(NODES) + 1);
        let exceeded = |(name, limit): &(&str, i64)| after.get(name) > *limit && after.get(name) > usage.get(name);
        let exceeded = pool.limits.iter().find(exceeded);
        self.usage.insert(name.clone(), usage);
        if let Some((resource, _)) = exceeded {
            return Err(cause!(LimitReached, "it would exceed the limit on {resource}", pool = name, resource));
        }
        let claim = self.claim_name(name);
        let with: Vec<_> = with.iter().map(|draft| draft.claim.name.clone()).collect();
        self.health.admit(state, self.unwritten, pool, &claim, &with)?;
        let draft = Draft::new(claim, pool, launch, state.now);
        self.usage.insert(name.clone(), after);
        self.unwritten.add(&draft.claim);
        Ok(draft)
    }

    /// Takes back what [`Ledger::admit`] did.
    pub fn withdraw(&mut self, draft: &Draft) {
        self.unwritten.settle(&draft.claim.name);
        self.usage.remove(draft.claim.pool().unwrap_or_default());
    }

    /// How many more claims a static pool needs.
    pub fn lacking(&self, pool: &NodePool) -> usize {
        let lacking = self.state.cluster.standing(pool).map_or(0, |standing| standing.lacking);
        lacking.saturating_sub(self.unwritten.of_pool(&pool.name).count())
    }

    fn usage_of(&self, pool: &NodePool) -> Resources {
        let mut usage = match pool.replicas {
            Some(_) => [(NODES, self.state.cluster.claims_of(&pool.name).count() as i64)].into_iter().collect(),
            None => self.state.cluster.usage(&pool.name),
        };
        self.unwritten.of_pool(&pool.name).for_each(|claim| usage.add(&claim.charge()));
        usage
    }

    /// We choose the name, so that a repeated create cannot make a second claim.
    fn claim_name(&mut self, pool: &str) -> Key {
        loop {
            let letters =
                b"bcdfghjklmnpqrstvwxz2456789".choose_multiple(self.random, 5).map(|letter| char::from(*letter));
            let name = Key::from(format!("{}-{}", stem(pool), letters.collect::<String>()));
            if !self.state.cluster.claims.contains_key(&name) && !self.unwritten.contains(&name) {
                return name;
            }
        }
    }
}
