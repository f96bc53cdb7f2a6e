//! How a batch is written down on its claims.
//!
//! Each member has a short mark that names the batch and its first claim. That claim is marked last, and the same write
//! gives it the record, so a batch exists whole or not at all. A mark that leads to no record means nothing.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tenon_model::{Key, NodeClaim};
use tenon_proto::provider::v1::{Batch, InstanceRef};

use crate::mirror::State;

/// The batch's ID, a space, and the name of its first claim.
const MARK: &str = "tenon.dev/batch";
/// A [`Record`] as JSON, until the batch's outcome is on its claims.
const RECORD: &str = "tenon.dev/batch-record";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    /// The name and UID of each.
    claims: Vec<(Key, Key)>,
    /// Base64.
    recipe: String,
}

impl Record {
    pub fn new(claims: &[Arc<NodeClaim>], recipe: &[u8]) -> Self {
        Self {
            id: format!("tenon-{:032x}", rand::random::<u128>()),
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

    fn mark(&self) -> String {
        format!("{} {}", self.id, self.claims.first().map_or("", |(name, _)| name))
    }

    pub fn mark_patch(&self) -> Value {
        json!({"metadata": {"annotations": {MARK: self.mark()}}})
    }

    pub fn patch(&self) -> Value {
        json!({"metadata": {"annotations": {MARK: self.mark(), RECORD: json!(self).to_string()}}})
    }

    pub fn removal() -> Value {
        json!({"metadata": {"annotations": {RECORD: null}}})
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

    pub fn to_wire(&self) -> Batch {
        Batch {
            id: self.id.clone(),
            claim_uids: self.claims.iter().map(|(_, uid)| uid.to_string()).collect(),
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
    Record::on(claim).is_some_and(|record| record.unlaunched(state).iter().any(|other| other.uid != claim.uid))
}

/// Names a claim's machine, even if the reply to its batch was lost.
pub fn instance_of(state: &State, claim: &NodeClaim) -> InstanceRef {
    let record = (!claim.is_launched()).then(|| Record::of(state, claim)).flatten();
    InstanceRef { batch: record.map(|record| record.to_wire()), ..claim.into() }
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

    fn write(state: &mut State, name: &str, patch: Value) -> Arc<NodeClaim> {
        let mut claim = state.claim(name).unwrap();
        let annotations: tenon_model::Labels =
            serde_json::from_value(patch["metadata"]["annotations"].clone()).unwrap();
        Arc::make_mut(&mut claim).annotations.extend(annotations);
        state.insert(Object::NodeClaim(claim.clone()));
        claim
    }

    #[test]
    fn a_batch_exists_from_the_write_to_its_first_claim() {
        let (mut state, claims) = claims();
        let record = Record::new(&claims[..2], b"\xffrecipe");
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
        write(&mut state, "b", Record::new(&claims[1..], b"").patch());
        let late = Record::new(&claims[..2], b"");
        write(&mut state, "a", late.patch());
        assert!(late.unlaunched(&state).is_empty());
    }

    #[test]
    fn a_copy_of_a_claim_is_not_in_its_batch() {
        let (mut state, claims) = claims();
        let record = Record::new(&claims[..1], b"");
        write(&mut state, "a", record.patch());
        let copy = write(&mut state, "c", record.patch());
        assert_eq!((Record::on(&copy), Record::of(&state, &copy)), (None, None));
    }
}
