//! How a batch is written down on its claims.
//!
//! Each member has a short mark that names the batch and its first claim. That claim is marked last, and the same write
//! gives it the record, so a batch exists whole or not at all. A mark that leads to no record means nothing.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tenon_model::{Key, NodeClaim};

use crate::effect::Patch;
use crate::provider::{Batch, InstanceRef};
use crate::state::State;

/// The batch's ID, a space, and the name of its first claim.
const MARK: &str = "tenon.dev/batch";
/// A [`BatchRecord`] as JSON, until the batch's outcome is on its claims.
const RECORD: &str = "tenon.dev/batch-record";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchRecord {
    pub id: String,
    /// The name and UID of each.
    claims: Vec<(Key, Key)>,
    /// Base64.
    recipe: String,
}

impl BatchRecord {
    pub fn new(id: u128, claims: &[Arc<NodeClaim>], recipe: &[u8]) -> Self {
        Self {
            id: format!("tenon-{id:032x}"),
            claims: claims.iter().map(|claim| (claim.name.clone(), claim.uid.clone())).collect(),
            recipe: BASE64_STANDARD.encode(recipe),
        }
    }

    pub fn is_on(claim: &NodeClaim) -> bool {
        claim.annotations.contains_key(RECORD)
    }

    /// `None` also for one that is unreadable, or that was copied from another claim.
    pub fn on(claim: &NodeClaim) -> Option<Self> {
        let record: Self = serde_json::from_str(claim.annotations.get(RECORD)?).ok()?;
        (record.claims.first()?.1 == claim.uid).then_some(record)
    }

    /// Of the batch that may have bought a machine for a claim.
    pub fn of(state: &State, claim: &NodeClaim) -> Option<Self> {
        let (id, first) = claim.annotations.get(MARK)?.split_once(' ')?;
        let record = Self::on(&*state.claim(first)?)?;
        (record.id == id && record.claims.iter().any(|(_, uid)| *uid == claim.uid)).then_some(record)
    }

    pub fn names(&self) -> impl Iterator<Item = &Key> {
        self.claims.iter().map(|(name, _)| name)
    }

    /// The name of the claim that holds it.
    pub fn first(&self) -> &Key {
        &self.claims[0].0
    }

    pub fn is_of(&self, claims: &[Arc<NodeClaim>]) -> bool {
        self.claims.iter().map(|(_, uid)| uid).eq(claims.iter().map(|claim| &claim.uid))
    }

    fn mark(&self) -> String {
        format!("{} {}", self.id, self.first())
    }

    pub fn mark_patch(&self) -> Patch {
        Patch::annotate([(MARK, Some(self.mark()))])
    }

    pub fn patch(&self) -> Patch {
        Patch::annotate([(MARK, Some(self.mark())), (RECORD, Some(json!(self).to_string()))])
    }

    pub fn removal() -> Patch {
        Patch::annotate([(RECORD, None)])
    }

    /// Its claims that have no machine yet, also those that are being deleted.
    ///
    /// There are none if one has gone to another batch. That happens only while no record is to be seen, so this one
    /// was never sent: its write was thought lost.
    pub fn unlaunched(&self, state: &State) -> Vec<Arc<NodeClaim>> {
        let existing = |(name, uid): &(Key, Key)| state.claim(name).filter(|claim| claim.uid == *uid);
        let (claims, mark) = (self.claims.iter().filter_map(existing), self.mark());
        let stands = claims.clone().all(|claim| claim.annotations.get(MARK).is_none_or(|other| *other == mark));
        claims.filter(|claim| stands && claim.annotations.contains_key(MARK) && !claim.is_launched()).collect()
    }

    pub fn batch(&self) -> Batch {
        Batch {
            id: self.id.clone(),
            claim_uids: self.claims.iter().map(|(_, uid)| uid.clone()).collect(),
            recipe: BASE64_STANDARD.decode(&self.recipe).unwrap_or_default(),
        }
    }
}

/// Whether a claim may have been bought a machine that the cloud knows only by its batch.
pub fn awaits_batch(claim: &NodeClaim) -> bool {
    claim.annotations.contains_key(MARK) && !claim.is_launched() && claim.deleted.is_none()
}

/// Whether a claim must stay because others still need its record.
pub fn is_needed(state: &State, claim: &NodeClaim) -> bool {
    BatchRecord::on(claim).is_some_and(|record| record.unlaunched(state).iter().any(|other| other.uid != claim.uid))
}

/// Names a claim's machine, even if the reply to its batch was lost.
pub fn instance_of(state: &State, claim: &NodeClaim) -> InstanceRef {
    let record = (!claim.is_launched()).then(|| BatchRecord::of(state, claim)).flatten();
    InstanceRef { batch: record.map(|record| record.batch()), ..InstanceRef::of(claim) }
}

#[cfg(test)]
mod tests {
    use tenon_model::Object;

    use super::*;

    fn claims() -> (State, [Arc<NodeClaim>; 3]) {
        let claim = |name: &str| Arc::new(NodeClaim { name: name.into(), uid: name.into(), ..NodeClaim::default() });
        let (mut state, claims) = (State::default(), ["a", "b", "c"].map(claim));
        claims.iter().for_each(|claim| state.insert(Object::NodeClaim(claim.clone())));
        (state, claims)
    }

    fn write(state: &mut State, name: &str, patch: Patch) -> Arc<NodeClaim> {
        let mut claim = state.claim(name).unwrap();
        let Patch::Metadata(patch) = patch else { panic!("{patch:?}") };
        Arc::make_mut(&mut claim).annotations.extend(patch.annotations.into_iter().map(|(key, it)| (key, it.unwrap())));
        state.insert(Object::NodeClaim(claim.clone()));
        claim
    }

    #[test]
    fn a_batch_exists_from_the_write_to_its_first_claim() {
        let (mut state, claims) = claims();
        let record = BatchRecord::new(1, &claims[..2], b"\xffrecipe");
        let member = write(&mut state, "b", record.mark_patch());
        assert_eq!(instance_of(&state, &member).batch, None);

        let first = write(&mut state, "a", record.patch());
        let batch = instance_of(&state, &member).batch.unwrap();
        assert_eq!((batch.claim_uids, batch.recipe), (vec!["a".into(), "b".into()], b"\xffrecipe".to_vec()));
        assert!(is_needed(&state, &first));
    }

    #[test]
    fn a_record_that_lands_after_its_members_moved_on_is_never_sent() {
        let (mut state, claims) = claims();
        write(&mut state, "b", BatchRecord::new(2, &claims[1..], b"").patch());
        let late = BatchRecord::new(1, &claims[..2], b"");
        write(&mut state, "a", late.patch());
        assert!(late.unlaunched(&state).is_empty());
    }

    #[test]
    fn a_copy_of_a_claim_is_not_in_its_batch() {
        let (mut state, claims) = claims();
        let record = BatchRecord::new(1, &claims[..1], b"");
        write(&mut state, "a", record.patch());
        let copy = write(&mut state, "c", record.patch());
        assert_eq!((BatchRecord::on(&copy), BatchRecord::of(&state, &copy)), (None, None));
    }
}
