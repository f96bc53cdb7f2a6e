//! Buys alike claims' machines together, where the provider can.
//!
//! There every claim is in a batch, if only of one: a new leader could not tell whether a claim had been tried alone.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rand::Rng;
use rustc_hash::FxBuildHasher;
use tenon_model::{Key, NodeClaim, Object, keys};

use super::batch_record::BatchRecord;
use super::launch;
use crate::effect::{CloudCall, Guard, Task};
use crate::memory::offerings::{close, closed};
use crate::provider::{Failure, FailureClass, Instance, InstanceRef, Launched, Provider};
use crate::state::State;
use crate::step::{Next, Result, Step, Stop, caught};

/// No machine is bought until its whole batch is marked, so larger ones would delay a burst's first nodes.
const MAX_CLAIMS: usize = 100;
const MAX_RECIPE_BYTES: usize = 64 * 1024;
/// A batch closes after so long without a new claim, or else after [`MAX_GATHER`].
const IDLE: Duration = Duration::from_millis(50);
const MAX_GATHER: Duration = Duration::from_secs(1);
/// For so long it also stays open while one of its like is under way, so that a slow cloud gets fewer calls.
const MAX_QUEUE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Batches {
    /// By spec.
    gathering: BTreeMap<Key, Gathering>,
    /// By the name of its first claim.
    under_way: BTreeMap<Key, UnderWay>,
    /// The claims of those, which no other batch may take.
    taken: BTreeSet<Key>,
}

struct Gathering {
    claims: BTreeSet<Key>,
    first: Timestamp,
    last: Timestamp,
}

/// What the steps of a batch agree on.
#[derive(Default)]
struct UnderWay {
    claims: Vec<Key>,
    /// One that is being written.
    record: Option<BatchRecord>,
    /// The cloud's answer, until it is on the claims.
    answered: Option<(BatchRecord, Launched)>,
}

fn wants_machine(claim: &NodeClaim) -> bool {
    !claim.is_launched() && claim.deleted.is_none() && claim.finalizers.iter().any(|name| name == keys::FINALIZER)
}

/// Of the spec alone, which never changes. Labels do, at launch.
fn likeness(claim: &NodeClaim) -> Key {
    let spec = &claim.spec;
    let hash = FxBuildHasher.hash_one((&spec.requirements, &spec.taints, &spec.startup_taints, &claim.requests));
    format!("{}/{hash:016x}", spec.node_class.key()).into()
}

fn is_free(state: &State, claim: &NodeClaim) -> bool {
    wants_machine(claim) && !BatchRecord::is_on(claim) && BatchRecord::of(state, claim).is_none()
}

impl Batches {
    /// Sees to it that a claim that needs a batch gets one, and that a recorded batch is finished.
    pub fn enrol(&mut self, cx: &mut Step, provider: &Provider, claim: &NodeClaim) {
        if BatchRecord::is_on(claim) {
            cx.wake(Task::Batch(claim.name.clone()));
        } else if let Some(record) = BatchRecord::of(cx.state, claim) {
            cx.wake(Task::Batch(record.first().clone()));
        } else if provider.batches && wants_machine(claim) && !self.taken.contains(&claim.name) {
            let key = likeness(claim);
            let new = || Gathering { claims: BTreeSet::new(), first: cx.now, last: cx.now };
            let gathering = self.gathering.entry(key.clone()).or_insert_with(new);
            if gathering.claims.insert(claim.name.clone()) {
                gathering.last = cx.now;
                cx.wake(Task::Gather(key));
            }
        }
    }

    pub fn gather(&mut self, cx: &mut Step, key: &Key) -> Next {
        let Some(Gathering { claims, first, last }) = self.gathering.get(key) else { return Next::WhenWoken };
        if let (Some(most), Some(idle)) = (cx.remaining(*first, MAX_GATHER), cx.remaining(*last, IDLE)) {
            return Next::After(most.min(idle));
        }
        let is_alike = |name: &Key| cx.state.claim(name).is_some_and(|claim| likeness(&claim) == *key);
        if claims.len() < MAX_CLAIMS && self.under_way.keys().any(is_alike) && cx.remaining(*first, MAX_QUEUE).is_some()
        {
            return Next::After(IDLE);
        }
        let names = self.gathering.remove(key).into_iter().flat_map(|it| it.claims);
        let claims = names.filter(|name| !self.taken.contains(name)).filter_map(|name| cx.state.claim(&name));
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for claim in claims.filter(|claim| is_free(cx.state, claim)) {
            alike.entry((claim.labels.clone(), claim.spec.requirements.clone())).or_default().push(claim.name.clone());
        }
        for claims in alike.values().flat_map(|claims| claims.chunks(MAX_CLAIMS)) {
            self.taken.extend(claims.iter().cloned());
            self.under_way.insert(claims[0].clone(), UnderWay { claims: claims.to_vec(), ..UnderWay::default() });
            cx.wake(Task::Batch(claims[0].clone()));
        }
        Next::WhenWoken
    }

    pub fn step(&mut self, cx: &mut Step, first: &Key) -> Result<Next> {
        let mut batch = self.under_way.remove(first).unwrap_or_default();
        let outcome = batch.step(cx, first);
        match &outcome {
            Ok(_) => {
                for name in batch.claims {
                    self.taken.remove(&name);
                    if cx.state.claim(&name).is_some_and(|claim| is_free(cx.state, &claim)) {
                        cx.wake(Task::NodeClaim(name));
                    }
                }
            }
            Err(stop) => {
                if *stop != Stop::Calling {
                    (batch.record, batch.answered) = (None, None);
                }
                self.taken.extend(batch.claims.iter().cloned());
                self.under_way.insert(first.clone(), batch);
            }
        }
        outcome
    }
}

impl UnderWay {
    fn step(&mut self, cx: &mut Step, first: &Key) -> Result<Next> {
        let state = cx.state;
        let claims: Vec<_> = [first].into_iter().chain(&self.claims).filter_map(|name| state.claim(name)).collect();
        let Some(provider) = claims.first().and_then(|claim| state.provider_for(&claim.spec.node_class)) else {
            return Ok(Next::WhenWoken);
        };
        if self.answered.is_none() {
            match state.claim(first).filter(|claim| BatchRecord::is_on(claim)) {
                Some(first) => self.send(cx, provider, &first)?,
                None => return self.begin(cx, provider, first).map(|()| Next::WhenWoken),
            }
        }
        let Some((record, launched)) = &self.answered else { return Ok(Next::After(POLL)) };
        finish(cx, provider, record, launched).map(|()| Next::WhenWoken)
    }

    /// Each write fails if its claim has changed since it was found free, so two leaders cannot both take one.
    fn begin(&mut self, cx: &mut Step, provider: &Provider, first: &Key) -> Result {
        let claims = self.claims.iter().filter_map(|name| cx.state.claim(name));
        let claims: Vec<_> = claims.filter(|claim| is_free(cx.state, claim)).collect();
        if claims.first().is_none_or(|claim| claim.name != *first)
            || self.record.as_ref().is_some_and(|it| !it.is_of(&claims))
        {
            return Ok(());
        }
        let recipe = match launch::class_of(cx.state, &claims[0]) {
            Ok(class) => {
                let prepare = CloudCall::PrepareBatch {
                    claims: claims.clone(),
                    closed: closed(cx.state, &class.reference),
                    class,
                };
                caught(cx.cloud::<Vec<u8>>(provider, prepare))?.map_err(|error| error.into_failure())
            }
            Err(failure) => Err(failure),
        };
        let recipe = match recipe {
            Ok(recipe) if recipe.len() <= MAX_RECIPE_BYTES => recipe,
            Ok(recipe) => {
                let why = format!("the provider's recipe has {} bytes; 64 KiB are allowed", recipe.len());
                return fail(cx, &claims, &Failure::new(FailureClass::Other, why));
            }
            Err(failure) => return fail(cx, &claims, &failure),
        };
        let record = self.record.get_or_insert_with(|| BatchRecord::new(cx.random.random(), &claims, &recipe));
        let mark = |cx: &mut Step, claim: &Arc<NodeClaim>| {
            cx.patch(Object::NodeClaim(claim.clone()), Guard::Unchanged, record.mark_patch())
        };
        cx.all(&claims[1..], mark)?;
        cx.patch(Object::NodeClaim(claims[0].clone()), Guard::Unchanged, record.patch())
    }

    /// Sends the batch that is recorded on `first`.
    fn send(&mut self, cx: &mut Step, provider: &Provider, first: &Arc<NodeClaim>) -> Result {
        let record = BatchRecord::on(first);
        let unlaunched = record.as_ref().map(|record| record.unlaunched(cx.state)).unwrap_or_default();
        let Some(record) = record.filter(|_| !unlaunched.is_empty()) else { return remove_record(cx, first) };
        self.claims = record.names().cloned().collect();
        let claims: Vec<_> = unlaunched.into_iter().filter(|claim| claim.deleted.is_none()).collect();
        // One whose launch was half written has its instance's labels as well. Deleted ones keep the record until they go.
        let Some(sample) = claims.iter().min_by_key(|claim| claim.labels.len()) else { return Ok(()) };
        let class = match launch::class_of(cx.state, sample) {
            Ok(class) => class,
            Err(failure) => return fail(cx, &claims, &failure),
        };
        let create = CloudCall::CreateBatch { batch: record.batch(), claim: sample.clone(), class };
        let launched = match caught(cx.cloud::<Launched>(provider, create))?.map_err(|error| error.into_failure()) {
            Ok(launched) => launched,
            Err(failure) if failure.is_refusal() => Launched { instances: vec![], failures: vec![failure] },
            Err(failure) => return fail(cx, &claims, &failure),
        };
        self.answered = Some((record, launched));
        Ok(())
    }
}

/// Writes a batch's outcome to its claims.
fn finish(cx: &mut Step, provider: &Provider, record: &BatchRecord, launched: &Launched) -> Result {
    let claims: Vec<_> = record.unlaunched(cx.state).into_iter().filter(|claim| claim.deleted.is_none()).collect();
    cx.all(&launched.instances, |cx, instance| store(cx, provider, &claims, instance))?;
    let first = cx.state.claim(record.first());
    if let Some(first) = first.as_ref().filter(|first| BatchRecord::on(first).as_ref() == Some(record)) {
        remove_record(cx, first)?;
    }
    let is_filled = |claim: &Arc<NodeClaim>| launched.instances.iter().any(|instance| instance.claim_uid == claim.uid);
    let unfilled: Vec<_> = claims.into_iter().filter(|claim| !is_filled(claim)).collect();

    // The failure that says most is the one that the unfilled claims and their pods get.
    let mut failures: Vec<_> = launched.failures.iter().collect();
    failures.sort_by_key(|failure| (failure.is_refusal(), failure.class == FailureClass::Quota));
    let cause = failures.pop_if(|_| !unfilled.is_empty());
    if let Some(sample) = unfilled.first().or(first.as_ref()).filter(|_| cx.is_first("close", record.first())) {
        failures.iter().for_each(|failure| close(cx, sample, failure, false));
    }
    let unexplained = Failure::new(FailureClass::Other, "the provider launched too few machines, and gave no reason");
    fail(cx, &unfilled, cause.unwrap_or(&unexplained))
}

fn store(cx: &mut Step, provider: &Provider, claims: &[Arc<NodeClaim>], instance: &Instance) -> Result {
    if let Some(claim) = claims.iter().find(|claim| claim.uid == instance.claim_uid) {
        return launch::record(cx, claim, instance);
    }
    if !instance.provider_id.is_empty() && cx.state.claim_with(&instance.provider_id).is_none() {
        // Its claim was withdrawn.
        cx.cloud::<bool>(provider, CloudCall::Delete(InstanceRef::by_id(&instance.provider_id)))?;
    }
    Ok(())
}

/// Frees the batch's claims that got no machine.
fn remove_record(cx: &mut Step, first: &Arc<NodeClaim>) -> Result {
    cx.patch(Object::NodeClaim(first.clone()), Guard::Unchanged, BatchRecord::removal())
}

fn fail(cx: &mut Step, claims: &[Arc<NodeClaim>], failure: &Failure) -> Result {
    cx.all(claims, |cx, claim| launch::fail(cx, claim, failure))
}
