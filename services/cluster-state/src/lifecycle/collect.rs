//! Collects instances that have no NodeClaim, and NodeClaims whose instance has gone.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::conditions::LAUNCHED;
use tenon_model::{Kind, NodeClaim, Object, duration};
use tenon_proto::Convert;
use tenon_proto::provider::v1::{
    Capability, Claim, Instance, InstanceRef, InstanceState, ListInstancesRequest, SweepRequest,
};
use tokio::time::{sleep, timeout};

use super::batch_record::awaits_batch;
use super::terminate::{by_claim, delete_instance, is_foreign_id, is_gone};
use super::{NodePatch, delete, remaining};
use crate::error::{Error, Result};
use crate::leader::Leader;
use crate::mirror::{Guard, State};
use crate::provider::Provider;

const LIST_TIMEOUT: Duration = Duration::from_secs(120);
/// Between the cloud and the API server.
const CLOCK_SKEW: Duration = Duration::from_secs(30);
/// So few can be lost in any crash, and in a small cluster they are a large share.
const ALWAYS_COLLECTED: usize = 2;

pub const BRAKE_ADVICE: &str = "Too many machines look orphaned, so none is collected. Check for a restored etcd, or for \
    another cluster of the same name. If they really are orphans, run cluster-state with --orphan-brake-percent=100";

pub async fn collect(leader: &Leader, provider: &Provider) {
    let name = &provider.attached().await.name;
    loop {
        sleep(leader.settings.orphan_grace_period.max(Duration::from_secs(1))).await;
        if let Err(error) = compare(leader, provider, name).await {
            tracing::warn!(%error, provider = name, "cannot look for orphans");
        }
        if let Err(error) = sweep(leader, provider).await {
            tracing::warn!(%error, provider = name, "cannot sweep");
        }
    }
}

async fn compare(leader: &Leader, provider: &Provider, name: &str) -> Result<()> {
    let listed_at = Timestamp::now();
    let instances =
        timeout(LIST_TIMEOUT, list(provider)).await.map_err(|_| Error::Other("the list did not end".into()))??;
    let survey = || Survey::of(leader, provider, &instances, listed_at);
    if !survey().is_clean() {
        // Instances first, then claims, uncached: a claim is written before its instance is bought, so none is missed.
        leader.claims.list_all().await?;
        leader.nodes.list_all().await?;
    }
    let Survey { orphans, lost, claims } = survey();
    let braked = is_too_many(leader, orphans.len(), instances.len()) || is_too_many(leader, lost.len(), claims);
    leader.metrics.brake(name, braked);
    if braked {
        let counts = format!(
            "{} of {} instances have no NodeClaim, and {} of {claims} NodeClaims have no instance",
            orphans.len(),
            instances.len(),
            lost.len()
        );
        tracing::error!(provider = name, "{counts}. {BRAKE_ADVICE}");
        let state = leader.mirror.read();
        for pool in state.cluster.pools.values().filter(|pool| provider.kind_of(&pool.spec.node_class).is_some()) {
            leader.events.warning(pool.as_ref(), "OrphanBrake", &format!("{counts}. {BRAKE_ADVICE}"));
        }
        return Ok(());
    }
    if !is_whole(&leader.mirror.read()) {
        return Err(Error::Other("a NodeClaim or Node is unreadable".into()));
    }
    for instance in orphans {
        if let Err(error) = collect_instance(leader, provider, instance).await {
            tracing::warn!(%error, provider_id = instance.provider_id, "cannot collect an orphaned instance");
        }
    }
    for claim in lost {
        if let Err(error) = collect_claim(leader, provider, &claim).await {
            tracing::warn!(%error, nodeclaim = %claim.name, "cannot collect a NodeClaim without an instance");
        }
    }
    Ok(())
}

/// By provider ID.
async fn list(provider: &Provider) -> Result<BTreeMap<String, Instance>> {
    let failed = || Error::provider("list instances");
    let mut parts = provider.client().list_instances(ListInstancesRequest {}).await.map_err(failed())?.into_inner();
    let mut instances = BTreeMap::new();
    while let Some(part) = parts.message().await.map_err(failed())? {
        let named = part.instances.into_iter().filter(|instance| !instance.provider_id.is_empty());
        instances.extend(named.map(|instance| (instance.provider_id.clone(), instance)));
        if part.complete {
            return Ok(instances);
        }
    }
    Err(Error::Other("the provider's list of instances was cut short".into()))
}

struct Survey<'a> {
    orphans: Vec<&'a Instance>,
    lost: Vec<Arc<NodeClaim>>,
    claims: usize,
}

impl<'a> Survey<'a> {
    fn of(
        leader: &Leader,
        provider: &Provider,
        instances: &'a BTreeMap<String, Instance>,
        listed_at: Timestamp,
    ) -> Self {
        let state = leader.mirror.read();
        let is_old = |time| duration::after(time, leader.settings.orphan_grace_period) < listed_at;
        let claims: Vec<_> =
            state.cluster.claims.values().filter(|claim| provider.kind_of(&claim.spec.node_class).is_some()).collect();
        let launching: HashSet<_> =
            claims.iter().filter(|claim| !claim.is_launched()).map(|claim| &*claim.uid).collect();
        // The cloud may not know which claim an instance of a batch is for, but it is no older than that claim.
        let first_batched = claims.iter().filter(|claim| awaits_batch(claim)).map(|claim| claim.created).min();
        let may_be_batched = |time| first_batched.is_some_and(|first| first <= duration::after(time, CLOCK_SKEW));
        let orphans = instances.values().filter(|instance| {
            instance.state() != InstanceState::Terminating
                && Timestamp::from_wire(instance.created).is_ok_and(|time| is_old(time) && !may_be_batched(time))
                && state.claim_with(&instance.provider_id).is_none()
                && !launching.contains(instance.claim_uid.as_str())
        });
        let lost = claims.iter().filter(|claim| {
            claim.deleted.is_none()
                && claim.status.conditions.true_since(LAUNCHED).is_some_and(is_old)
                && !instances.contains_key(&claim.status.provider_id)
                // A kubelet that reports is better evidence than a list.
                && !state.node_of(claim).is_some_and(|node| node.ready)
        });
        Self { orphans: orphans.collect(), lost: lost.map(|claim| Arc::clone(claim)).collect(), claims: claims.len() }
    }

    fn is_clean(&self) -> bool {
        self.orphans.is_empty() && self.lost.is_empty()
    }
}

fn is_too_many(leader: &Leader, suspects: usize, all: usize) -> bool {
    suspects > ALWAYS_COLLECTED && suspects * 100 > all * usize::from(leader.settings.orphan_brake_percent)
}

fn is_whole(state: &State) -> bool {
    state.unreadable(Kind::NodeClaim).chain(state.unreadable(Kind::Node)).next().is_none()
}

/// The brake, for Nodes that were deleted by someone else and have no claim.
pub(super) fn may_terminate_unclaimed(leader: &Leader, provider: &Provider) -> bool {
    let state = leader.mirror.read();
    let nodes: Vec<_> = state.cluster.nodes.values().filter(|node| provider.manages(node)).collect();
    let unclaimed = nodes.iter().filter(|node| node.is_registered() && state.claim_with(&node.provider_id).is_none());
    leader.mirror.freshness().is_live() && is_whole(&state) && !is_too_many(leader, unclaimed.count(), nodes.len())
}

async fn collect_instance(leader: &Leader, provider: &Provider, instance: &Instance) -> Result<()> {
    let node = leader.mirror.read().nodes_with(&instance.provider_id).next().cloned();
    let Some(node) = node else {
        tracing::info!(provider_id = instance.provider_id, "deleting an orphaned instance");
        let reference = InstanceRef { provider_id: instance.provider_id.clone(), ..InstanceRef::default() };
        return delete_instance(leader, provider, reference).await.map(drop);
    };
    if node.deleted.is_some() || remaining(node.created, leader.settings.orphan_grace_period).is_some() {
        return Ok(());
    }
    // A deleted Node with our finalizer records the intent: from here, any leader drains it and deletes the instance.
    let mut patch = NodePatch::new(&node);
    if let Some(key) = provider.class_label_keys().next().filter(|_| !provider.manages(&node)) {
        patch.label(&key, "");
    }
    patch.finalizer(true).send(&leader.nodes).await?;
    tracing::info!(provider_id = instance.provider_id, node = %node.name, "draining an orphaned instance");
    leader.events.warning(node.as_ref(), "Orphaned", "Its instance has no NodeClaim, so it is drained and deleted");
    leader.nodes.delete(&Object::Node(node), Guard::Same, None).await
}

async fn collect_claim(leader: &Leader, provider: &Provider, claim: &NodeClaim) -> Result<()> {
    let gone = match is_gone(provider, claim.into()).await {
        Err(error) if is_foreign_id(&error) => is_gone(provider, by_claim(claim)).await?,
        gone => gone?,
    };
    if gone && delete(leader, claim, "garbage_collected").await? {
        leader.events.warning(claim, "InstanceGone", "Its instance no longer exists");
    }
    Ok(())
}

async fn sweep(leader: &Leader, provider: &Provider) -> Result<()> {
    let request = {
        let state = leader.mirror.read();
        let complete = leader.mirror.freshness().is_live()
            && is_whole(&state)
            && state.unreadable(Kind::NodeClass).next().is_none();
        if !complete || !provider.handshake().is_some_and(|handshake| handshake.can(Capability::Sweep)) {
            return Ok(());
        }
        let classes = state.cluster.node_classes.values().filter(|class| provider.kind_of(&class.reference).is_some());
        let claims = state.cluster.claims.values().filter(|claim| provider.kind_of(&claim.spec.node_class).is_some());
        SweepRequest {
            node_classes: classes.map(|class| class.as_ref().into()).collect(),
            claims: claims.map(|claim| Claim { requirements: vec![], ..claim.as_ref().into() }).collect(),
        }
    };
    leader.term.check()?;
    provider.client().sweep(request).await.map(drop).map_err(Error::provider("sweep"))
}
