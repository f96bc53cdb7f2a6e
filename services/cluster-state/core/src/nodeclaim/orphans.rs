//! Collects instances that have no NodeClaim, and NodeClaims whose instance has gone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::conditions::LAUNCHED;
use tenon_model::{Kind, NodeClaim, Object, duration};

use super::batch_record::awaits_batch;
use crate::actions::{NodeEdit, delete_claim};
use crate::effect::{Call, CloudCall, Error, Guard, Listing, Report};
use crate::provider::{Instance, InstanceRef, Provider, ProviderId};
use crate::state::State;
use crate::step::{Next, Result, Step, caught};

/// Between the cloud and the API server.
const CLOCK_SKEW: Duration = Duration::from_secs(30);
/// So few can be lost in any crash, and in a small cluster they are a large share.
const ALWAYS_COLLECTED: usize = 2;

pub const BRAKE_ADVICE: &str = "Too many machines look orphaned, so none is collected. Check for a restored etcd, or for \
    another cluster of the same name. If they really are orphans, run cluster-state with --orphan-brake-percent=100";

/// When each provider's machines were last compared with the claims, or this leader began.
#[derive(Default)]
pub struct Orphans(BTreeMap<ProviderId, Timestamp>);

impl Orphans {
    pub fn step(&mut self, cx: &mut Step, id: ProviderId) -> Result<Next> {
        let Some(provider) = cx.state.providers.get(&id) else { return Ok(Next::WhenWoken) };
        let period = cx.settings.orphan_grace_period.max(Duration::from_secs(1));
        if let Some(left) = cx.remaining(*self.0.entry(id).or_insert(cx.now), period) {
            return Ok(Next::After(left));
        }
        let compared = caught(compare(cx, provider))?;
        if let Err(error) = compared.and(caught(sweep(cx, provider))?) {
            tracing::warn!(%error, provider = provider.name, "cannot collect orphans");
        }
        self.0.insert(id, cx.now);
        Ok(Next::After(period))
    }
}

fn compare(cx: &mut Step, provider: &Provider) -> Result {
    let instances: Vec<Instance> = cx.cloud(provider, CloudCall::List)?;
    let Survey { orphans, lost, claims } = Survey::of(cx, provider, &instances);
    if !orphans.is_empty() || !lost.is_empty() {
        // Instances first, then claims, uncached: a claim is written before its instance is bought, so none is missed.
        cx.call(Call::List(Listing::Claims))?;
        cx.call(Call::List(Listing::Nodes))?;
    }
    let is_on = is_too_many(cx, orphans.len(), instances.len()) || is_too_many(cx, lost.len(), claims);
    cx.report(Report::OrphanBrake { provider: provider.name.clone(), is_on });
    if is_on {
        let (orphans, instances, lost) = (orphans.len(), instances.len(), lost.len());
        let message = format!(
            "{orphans} of {instances} instances have no NodeClaim, and {lost} of {claims} NodeClaims have no instance. \
             {BRAKE_ADVICE}"
        );
        let pools = cx.state.cluster.pools.values().filter(|pool| provider.serves(&pool.spec.node_class));
        pools.for_each(|pool| cx.warning(pool, "OrphanBrake", &message));
        return Err(Error::Other(message).into());
    }
    if !is_whole(cx.state) {
        return Err(Error::Other("a NodeClaim or Node is unreadable".into()).into());
    }
    let collected = caught(cx.all(orphans, |cx, instance| collect_instance(cx, provider, instance)))?;
    cx.all(lost, |cx, claim| collect_claim(cx, provider, claim))?;
    Ok(collected?)
}

struct Survey<'a> {
    orphans: Vec<&'a Instance>,
    lost: Vec<&'a Arc<NodeClaim>>,
    claims: usize,
}

impl<'a> Survey<'a> {
    fn of<'s: 'a>(cx: &Step<'s>, provider: &Provider, instances: &'a [Instance]) -> Self {
        let state = cx.state;
        // The list is no older than this attempt.
        let is_old = |time| duration::after(time, cx.settings.orphan_grace_period) < cx.attempt.began;
        let claims: Vec<_> =
            state.cluster.claims.values().filter(|claim| provider.serves(&claim.spec.node_class)).collect();
        let launching: BTreeSet<_> =
            claims.iter().filter(|claim| !claim.is_launched()).map(|claim| &claim.uid).collect();
        // The cloud may not know which claim an instance of a batch is for, but it is no older than that claim.
        let first_batched = claims.iter().filter(|claim| awaits_batch(claim)).map(|claim| claim.created).min();
        let may_be_batched = |time| first_batched.is_some_and(|first| first <= duration::after(time, CLOCK_SKEW));
        let orphans = instances.iter().filter(|instance| {
            !instance.is_terminating
                && instance.created.is_some_and(|time| is_old(time) && !may_be_batched(time))
                && state.claim_with(&instance.provider_id).is_none()
                && !launching.contains(&instance.claim_uid)
        });
        let listed: BTreeSet<_> = instances.iter().map(|instance| &instance.provider_id).collect();
        let lost = claims.iter().copied().filter(|claim| {
            claim.deleted.is_none()
                && claim.status.conditions.true_since(LAUNCHED).is_some_and(is_old)
                && !listed.contains(&claim.status.provider_id)
                // A kubelet that reports is better evidence than a list.
                && !state.node_of(claim).is_some_and(|node| node.ready)
        });
        Self { orphans: orphans.collect(), lost: lost.collect(), claims: claims.len() }
    }
}

fn is_too_many(cx: &Step, suspects: usize, all: usize) -> bool {
    suspects > ALWAYS_COLLECTED && suspects * 100 > all * usize::from(cx.settings.orphan_brake_percent)
}

fn is_whole(state: &State) -> bool {
    state.unreadable(Kind::NodeClaim).chain(state.unreadable(Kind::Node)).next().is_none()
}

/// The brake, for Nodes that were deleted by someone else and have no claim.
pub fn may_terminate_unclaimed(cx: &Step, provider: &Provider) -> bool {
    let state = cx.state;
    let nodes: Vec<_> = state.cluster.nodes.values().filter(|node| provider.manages(node)).collect();
    let unclaimed = nodes.iter().filter(|node| node.is_registered() && state.claim_with(&node.provider_id).is_none());
    state.is_live && is_whole(state) && !is_too_many(cx, unclaimed.count(), nodes.len())
}

fn collect_instance(cx: &mut Step, provider: &Provider, instance: &Instance) -> Result {
    let Some(node) = cx.state.nodes_with(&instance.provider_id).next() else {
        return cx.cloud::<bool>(provider, CloudCall::Delete(InstanceRef::by_id(&instance.provider_id))).map(drop);
    };
    if node.deleted.is_some() || cx.since(node.created) < cx.settings.orphan_grace_period {
        return Ok(());
    }
    // A deleted Node with our finalizer records the intent: from here, any leader drains it and deletes the instance.
    let mut edit = NodeEdit::new(node);
    if let Some(key) = provider.class_label_keys().next().filter(|_| !provider.manages(node)) {
        edit.label(&key, "");
    }
    edit.finalizer(true).write(cx)?;
    cx.warning(node, "Orphaned", "Its instance has no NodeClaim, so it is drained and deleted");
    cx.call(Call::Delete { object: Object::Node(node.clone()), guard: Guard::Same, grace_seconds: None })
}

fn collect_claim(cx: &mut Step, provider: &Provider, claim: &Arc<NodeClaim>) -> Result {
    let is_gone = match caught(cx.cloud::<bool>(provider, CloudCall::Get(InstanceRef::of(claim))))? {
        Err(error) if error.is_foreign_id() => cx.cloud(provider, CloudCall::Get(InstanceRef::by_claim(claim)))?,
        is_gone => is_gone?,
    };
    if !is_gone {
        return Ok(());
    }
    delete_claim(cx, claim, "garbage_collected", |cx| {
        cx.warning(claim, "InstanceGone", "Its instance no longer exists")
    })
}

fn sweep(cx: &mut Step, provider: &Provider) -> Result {
    let (state, cluster) = (cx.state, &cx.state.cluster);
    if !provider.sweeps || !state.is_live || !is_whole(state) || state.unreadable(Kind::NodeClass).next().is_some() {
        return Ok(());
    }
    let classes = cluster.node_classes.values().filter(|class| provider.serves(&class.reference)).cloned().collect();
    let claims = cluster.claims.values().filter(|claim| provider.serves(&claim.spec.node_class)).cloned().collect();
    cx.cloud(provider, CloudCall::Sweep { classes, claims })
}
