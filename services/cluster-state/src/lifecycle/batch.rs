//! Buys alike claims' machines together, where the provider can.
//!
//! There every claim is in a batch, if only of one: a new leader could not tell whether a claim had been tried alone.
//! Claims with one spec share an actor, so no two batches compete for a claim.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryFutureExt, stream};
use parking_lot::Mutex;
use serde_json::Value;
use tenon_model::{Key, NodeClaim, Object, keys};
use tenon_proto::provider::v1::{
    Capability, CreateBatchRequest, CreateBatchResponse, Failure, FailureClass, Instance, InstanceRef,
    PrepareBatchRequest,
};
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::batch_record::Record;
use super::launch::{self, is_refusal};
use super::terminate::delete_instance;
use super::{reread, traced};
use crate::actors::{Next, Turn};
use crate::error::{Error, Result, retry_stale};
use crate::leader::{Leader, close, closed_offerings};
use crate::mirror::Guard;
use crate::provider::Provider;

/// No machine is bought until its whole batch is marked, so larger ones would delay a burst's first nodes.
const MAX_CLAIMS: usize = 100;
const MAX_RECIPE_BYTES: usize = 64 * 1024;
/// A batch closes after so long without a new claim, or else after [`MAX_GATHER`].
const IDLE: Duration = Duration::from_millis(50);
const MAX_GATHER: Duration = Duration::from_secs(1);
const CONCURRENT_BATCHES: usize = 4;
const CONCURRENT_WRITES: usize = 8;
const POLL: Duration = Duration::from_secs(5);

/// The names of the claims that wait for a machine or hold a record, by their actor's key.
#[derive(Default)]
pub struct Batches(Mutex<HashMap<Key, BTreeSet<Key>>>);

impl Batches {
    /// Forgets those that are done.
    fn claims(&self, leader: &Leader, key: &Key) -> Vec<Arc<NodeClaim>> {
        let state = leader.mirror.read();
        let mut groups = self.0.lock();
        let names = groups.remove(key).unwrap_or_default();
        let claims = names.iter().filter_map(|name| state.claim(name));
        let claims: Vec<_> = claims.filter(|claim| has_work(claim) && actor_key(claim) == *key).collect();
        if !claims.is_empty() {
            groups.insert(key.clone(), claims.iter().map(|claim| claim.name.clone()).collect());
        }
        claims
    }

    fn count(&self, key: &Key) -> usize {
        self.0.lock().get(key).map_or(0, BTreeSet::len)
    }
}

pub(super) fn is_used_by(provider: &Provider) -> bool {
    provider.handshake().is_some_and(|handshake| handshake.can(Capability::Batch))
}

/// Hands a claim to the actor for its like, if that has work to do for it.
pub(super) fn enrol(leader: &Leader, provider: &Provider, claim: &NodeClaim) {
    if is_used_by(provider) && has_work(claim) {
        let key = actor_key(claim);
        leader.batches.0.lock().entry(key.clone()).or_default().insert(claim.name.clone());
        leader.batch_actors.wake(&key);
    }
}

fn has_work(claim: &NodeClaim) -> bool {
    wants_machine(claim) || Record::is_on(claim)
}

fn wants_machine(claim: &NodeClaim) -> bool {
    !claim.is_launched() && claim.deleted.is_none() && claim.finalizers.iter().any(|name| name == keys::FINALIZER)
}

/// Of the spec alone, which never changes. Labels do, at launch.
fn actor_key(claim: &NodeClaim) -> Key {
    let (spec, mut hasher) = (&claim.spec, DefaultHasher::new());
    (&spec.requirements, &spec.taints, &spec.startup_taints, &claim.requests).hash(&mut hasher);
    format!("{}/{:016x}", spec.node_class.key(), hasher.finish()).into()
}

enum Job {
    /// The first claim of a recorded batch.
    Resume(Arc<NodeClaim>),
    Begin(Vec<Arc<NodeClaim>>),
}

pub async fn step(leader: Arc<Leader>, key: Key, turn: Turn) -> Result<Next> {
    let (began, mut count) = (Instant::now(), 0);
    while std::mem::replace(&mut count, leader.batches.count(&key)) < count && began.elapsed() < MAX_GATHER {
        sleep(IDLE).await;
    }
    let claims = leader.batches.claims(&leader, &key);
    let Some(provider) = claims.first().and_then(|claim| leader.provider_for(&claim.spec.node_class)) else {
        return Ok(Next::WhenWoken);
    };
    let jobs = jobs(&leader, claims).into_iter().map(|job| run(&leader, provider, job, turn));
    all(jobs.collect(), CONCURRENT_BATCHES).await.map(|()| Next::After(POLL))
}

fn jobs(leader: &Leader, claims: Vec<Arc<NodeClaim>>) -> Vec<Job> {
    let state = leader.mirror.read();
    let (mut jobs, mut alike) = (vec![], BTreeMap::<_, Vec<_>>::new());
    for claim in claims {
        if Record::is_on(&claim) {
            jobs.push(Job::Resume(claim));
        } else if Record::of(&state, &claim).is_none() {
            alike.entry(claim.labels.clone()).or_default().push(claim);
        }
    }
    jobs.extend(alike.values().flat_map(|claims| claims.chunks(MAX_CLAIMS)).map(|claims| Job::Begin(claims.to_vec())));
    jobs
}

async fn run(leader: &Leader, provider: &Provider, job: Job, turn: Turn) -> Result<()> {
    let _turn = provider.launches.acquire().await;
    let first = match &job {
        Job::Resume(first) => first,
        Job::Begin(claims) => &claims[0],
    };
    let work = async {
        if let Job::Begin(claims) = &job {
            match prepare(leader, provider, claims).await? {
                Ok(record) => write(leader, &record, claims).await?,
                Err(failure) => return fail(leader, claims, &failure, turn).await,
            }
        }
        settle(leader, provider, &*reread(leader, first)?, turn).await
    };
    work.instrument(traced(first, tracing::info_span!(parent: None, "launch", nodeclaim = %first.name))).await
}

async fn prepare(leader: &Leader, provider: &Provider, claims: &[Arc<NodeClaim>]) -> Result<Result<Record, Failure>> {
    let node_class = match launch::class_of(leader, &claims[0]) {
        Ok(class) => class,
        Err(failure) => return Ok(Err(failure)),
    };
    let closed_offerings = closed_offerings(&leader.mirror.read(), &node_class.reference);
    let request = PrepareBatchRequest {
        claims: claims.iter().map(|claim| claim.as_ref().into()).collect(),
        node_class: Some(node_class.as_ref().into()),
        cluster: Some(leader.facts.get(&leader.client).await),
        closed_offerings,
    };
    leader.term.check()?;
    Ok(match provider.client().prepare_batch(request).await.map(|reply| reply.into_inner().recipe) {
        Ok(recipe) if recipe.len() <= MAX_RECIPE_BYTES => Ok(Record::new(claims, &recipe)),
        Ok(recipe) => Err(fault(format!("the provider's recipe has {} bytes; 64 KiB are allowed", recipe.len()))),
        Err(status) => Err(Failure::from_status(&status)),
    })
}

/// Fails if any claim has changed since it was found free, so that two leaders cannot both take it.
async fn write(leader: &Leader, record: &Record, claims: &[Arc<NodeClaim>]) -> Result<()> {
    let patch = |claim: &Arc<NodeClaim>, patch: Value| {
        let claim = Object::NodeClaim(claim.clone());
        async move { leader.claims.patch(&claim, Guard::Unchanged, patch).await }
    };
    all(claims[1..].iter().map(|claim| patch(claim, record.mark_patch())).collect(), CONCURRENT_WRITES).await?;
    patch(&claims[0], record.patch()).await
}

/// Sends the batch that is recorded on `first`, and writes its outcome to the claims.
async fn settle(leader: &Leader, provider: &Provider, first: &NodeClaim, turn: Turn) -> Result<()> {
    let record = Record::on(first);
    let unlaunched = record.as_ref().map(|record| record.unlaunched(&leader.mirror.read())).unwrap_or_default();
    let Some(record) = record.filter(|_| !unlaunched.is_empty()) else { return remove_record(leader, first).await };
    let claims: Vec<_> = unlaunched.into_iter().filter(|claim| claim.deleted.is_none()).collect();
    // One whose launch was half written has its instance's labels as well. Deleted ones keep the record until they go.
    let Some(sample) = claims.iter().min_by_key(|claim| claim.labels.len()) else { return Ok(()) };
    let node_class = match launch::class_of(leader, sample) {
        Ok(class) => class,
        Err(failure) => return fail(leader, &claims, &failure, turn).await,
    };
    let request = CreateBatchRequest {
        batch: Some(record.to_wire()),
        claim: Some(sample.as_ref().into()),
        node_class: Some(node_class.as_ref().into()),
        cluster: Some(leader.facts.get(&leader.client).await),
    };
    leader.term.check()?;
    let CreateBatchResponse { instances, mut failures } = match provider.client().create_batch(request).await {
        Ok(reply) => reply.into_inner(),
        Err(status) => match Failure::from_status(&status) {
            failure if is_refusal(&failure) => CreateBatchResponse { instances: vec![], failures: vec![failure] },
            failure => return fail(leader, &claims, &failure, turn).await,
        },
    };
    tracing::debug!(batch = record.id, claims = claims.len(), instances = instances.len(), "a batch was answered");

    let is_filled = |claim: &Arc<NodeClaim>| instances.iter().any(|instance| instance.claim_uid == *claim.uid);
    let (filled, unfilled): (Vec<_>, Vec<_>) = claims.iter().cloned().partition(is_filled);
    let stores = instances.iter().map(|instance| store(leader, provider, &filled, instance, turn));
    all(stores.collect(), CONCURRENT_WRITES).await?;
    remove_record(leader, first).await?;

    // The failure that says most is the one that the unfilled claims and their pods get.
    failures.sort_by_key(|failure| (is_refusal(failure), failure.class() == FailureClass::Quota));
    let cause = failures.pop_if(|_| !unfilled.is_empty());
    leader.mirror.update(|state| failures.iter().for_each(|failure| close(state, sample, failure, false)));
    let cause = cause.unwrap_or_else(|| fault("the provider launched too few machines, and gave no reason".into()));
    fail(leader, &unfilled, &cause, turn).await
}

async fn store(
    leader: &Leader,
    provider: &Provider,
    claims: &[Arc<NodeClaim>],
    instance: &Instance,
    turn: Turn,
) -> Result<()> {
    let wanting = || {
        let claim = claims.iter().find(|claim| *claim.uid == instance.claim_uid)?;
        reread(leader, claim).ok().filter(|claim| claim.deleted.is_none())
    };
    retry_stale(|| async {
        if let Some(claim) = wanting() {
            let Err(failure) = launch::record(leader, &claim, instance.clone()).await? else { return Ok(()) };
            return launch::fail(leader, &claim, &failure, turn).await.map(drop);
        }
        if !instance.provider_id.is_empty() && leader.mirror.read().claim_with(&instance.provider_id).is_none() {
            tracing::info!(provider_id = instance.provider_id, "deleting an instance whose claim was withdrawn");
            let unwanted = InstanceRef { provider_id: instance.provider_id.clone(), ..InstanceRef::default() };
            delete_instance(leader, provider, unwanted).await?;
        }
        Ok(())
    })
    .await
}

/// Frees the batch's claims that got no machine.
async fn remove_record(leader: &Leader, first: &NodeClaim) -> Result<()> {
    retry_stale(|| async {
        let current = reread(leader, first).ok().filter(|current| Record::on(current) == Record::on(first));
        let Some(current) = current else { return Ok(()) };
        leader.claims.patch(&Object::NodeClaim(current), Guard::Unchanged, Record::removal()).await
    })
    .await
}

async fn fail(leader: &Leader, claims: &[Arc<NodeClaim>], failure: &Failure, turn: Turn) -> Result<()> {
    let steps = claims.iter().map(|claim| launch::fail(leader, claim, failure, turn).map_ok(drop));
    all(steps.collect(), CONCURRENT_WRITES).await
}

fn fault(message: String) -> Failure {
    Failure { message, ..Failure::default() }
}

/// Runs every step to its end. A real error wins over a conflict, which would be repeated without a pause.
async fn all(steps: Vec<impl Future<Output = Result<()>>>, at_once: usize) -> Result<()> {
    let outcomes: Vec<_> = stream::iter(steps).buffer_unordered(at_once).collect().await;
    let errors = outcomes.into_iter().filter_map(Result::err);
    errors.min_by_key(|error| matches!(error, Error::Stale(_))).map_or(Ok(()), Err)
}
