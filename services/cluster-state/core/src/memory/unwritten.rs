//! NodeClaims that have been admitted and are not in the state yet. Plans are committed side by side, and each must count
//! the others' claims against the limits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::{Key, NodeClaim, duration};

use crate::state::State;

/// How long a create that got no answer may still land.
const LATE_LANDING: Duration = Duration::from_secs(30);

/// Each with when it stops counting.
#[derive(Default)]
pub struct Unwritten(BTreeMap<Key, (Arc<NodeClaim>, Timestamp)>);

impl Unwritten {
    pub fn add(&mut self, claim: &Arc<NodeClaim>) {
        self.0.insert(claim.name.clone(), (claim.clone(), Timestamp::MAX));
    }

    /// Its create is over, or will not be made.
    pub fn settle(&mut self, name: &Key) {
        if self.0.get(name).is_some_and(|(_, until)| *until == Timestamp::MAX) {
            self.0.remove(name);
        }
    }

    pub fn doubt(&mut self, name: &Key, now: Timestamp) {
        self.0.get_mut(name).into_iter().for_each(|(_, until)| *until = duration::after(now, LATE_LANDING));
    }

    pub fn prune(&mut self, state: &State) {
        self.0.retain(|name, (_, until)| state.now < *until && !state.cluster.claims.contains_key(name));
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn of_pool<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = &'a Arc<NodeClaim>> {
        self.0.values().map(|(claim, _)| claim).filter(move |claim| claim.pool() == Some(pool))
    }
}
