//! The rules for each capability that a provider may declare.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tenon_proto::provider::v1 as pb;
use tokio::time::timeout;
use tonic::Code;

use super::class::{Class, status_of};
use super::launching::{Launched, Launcher};
use super::provider::{CALL_TIME, Look, Provider, failed, new_uid, passing};
use super::reading::Catalog;

const MOST_RECIPE_BYTES: usize = 64 << 10;
const LISTENING: Duration = Duration::from_secs(1);

pub(super) async fn preview(provider: &Provider, class: &Class) -> anyhow::Result<()> {
    let pools = vec![pb::OfferingSelector::default()];
    let request = pb::PreviewNodeClassRequest { node_class: class.wire(), cluster: class.cluster.clone(), pools };
    let reply = provider.client().preview_node_class(request).await.map_err(failed("PreviewNodeClass"))?.into_inner();
    ensure!(reply.denials.is_empty(), "it lacks rights, so Tenon would never take over: {}", reply.denials.join("; "));
    status_of(&reply.resolved.context("the reply lacks `resolved`")?).map(drop)
}

/// Also brings `catalog` up to date.
pub(super) async fn prices(provider: &Provider, class: &Class, catalog: &mut Catalog) -> anyhow::Result<()> {
    let ask = async |revision: &str| {
        let request =
            pb::GetPricesRequest { node_class: class.wire(), catalog_revision: revision.into(), ..Default::default() };
        provider.client().get_prices(request).await.map(tonic::Response::into_inner)
    };
    let look = async || ask(&catalog.revision).await.map(Look::Done).or_else(|status| passing("GetPrices", status));
    let reply = provider.patiently(look).await?;
    ensure!(!reply.revision.is_empty(), "they have no `revision`");
    let again = provider
        .patiently(async || ask(&catalog.revision).await.map(Look::Done).or_else(|it| passing("GetPrices", it)));
    let again = again.await?;
    let is_same = again.revision != reply.revision || again.prices_estimated == reply.prices_estimated;
    ensure!(is_same, "one revision came with `prices_estimated` and without");
    for pb::Price { instance_type_index: kind, offering_index: index, price, available, .. } in reply.prices {
        let offering = catalog.types.get_mut(kind as usize).and_then(|it| it.offerings.get_mut(index as usize));
        let offering = offering.with_context(|| format!("the catalogue has no offering {index} of type {kind}"))?;
        ensure!(price.is_finite() && price >= 0.0, "one is {price}");
        (offering.price, offering.available) = (price, available);
    }
    match ask("stale").await {
        Err(status) if status.code() == Code::FailedPrecondition => Ok(()),
        Err(status) => Err(failed("GetPrices")(status).context("a stale revision must get FailedPrecondition")),
        Ok(_) => bail!("it gave prices for a catalogue that it never had"),
    }
}

pub(super) async fn batch(it: &Launcher<'_>) -> anyhow::Result<()> {
    let (claims, node_class, cluster) = (vec![it.claim(), it.claim()], it.class.wire(), it.class.cluster.clone());
    let request = pb::PrepareBatchRequest { claims: claims.clone(), node_class, cluster, closed_offerings: vec![] };
    let prepared =
        it.repeating("PrepareBatch", async || it.provider.client().prepare_batch(request.clone()).await).await?;
    let recipe = prepared.into_inner().recipe;
    ensure!(recipe.len() <= MOST_RECIPE_BYTES, "its recipe has {} bytes, over 64 KiB", recipe.len());
    let batch = pb::Batch { id: new_uid(), claim_uids: claims.iter().map(|claim| claim.uid.clone()).collect(), recipe };
    it.note_batch(&batch);

    let (claim, node_class, cluster) = (claims.first().cloned(), request.node_class, request.cluster);
    let request = pb::CreateBatchRequest { batch: Some(batch), claim, node_class, cluster };
    let mut sizes = Vec::new();
    for _ in 0..2 {
        let reply =
            it.repeating("CreateBatch", async || it.provider.client().create_batch(request.clone()).await).await?;
        let pb::CreateBatchResponse { instances, failures } = reply.into_inner();
        instances.iter().for_each(|instance| it.note_machine(&instance.claim_uid, instance));
        for instance in &instances {
            let claim = claims.iter().find(|claim| claim.uid == instance.claim_uid);
            let claim = claim.with_context(|| format!("{} has no `claim_uid` of the batch", instance.provider_id))?;
            it.check_new(claim, instance)?;
            it.ensure_one(claim)?;
        }
        ensure!(!instances.is_empty(), "it launched nothing: {}", failures.first().map_or("", |it| &it.message));
        let is_explained = instances.len() == claims.len() || !failures.is_empty() || !sizes.is_empty();
        ensure!(is_explained, "it was partly filled, and no failure says why");
        sizes.push(instances.len());
    }
    ensure!(sizes[0] == sizes[1], "it had {} machines, and {} when repeated", sizes[0], sizes[1]);
    Ok(())
}

pub(super) async fn drift(it: &Launcher<'_>, first: &Launched) -> anyhow::Result<()> {
    let mut instance = first.instance.clone();
    instance.labels.extend(first.claim.labels.clone());
    let request = pb::CheckDriftRequest {
        node_class: it.class.wire(),
        cluster: it.class.cluster.clone(),
        instances: vec![instance],
    };
    let reply = it.repeating("CheckDrift", async || it.provider.client().check_drift(request.clone()).await).await?;
    let drifted = reply.into_inner().reasons.pop_first();
    drifted.map_or(Ok(()), |(id, reason)| bail!("{id} has ({reason}), so the core would replace nodes for ever"))
}

pub(super) async fn register(it: &Launcher<'_>, first: &Launched) -> anyhow::Result<()> {
    let (provider_id, node_name) = (first.instance.provider_id.clone(), first.claim.name.clone());
    let request = pb::RegisterInstanceRequest { claim: Some(first.claim.clone()), provider_id, node_name };
    for _ in 0..2 {
        it.repeating("RegisterInstance", async || it.provider.client().register_instance(request.clone()).await)
            .await?;
    }
    Ok(())
}

/// No cloud can be asked for an event, so this sees only those that happen to come, and acknowledges none of them.
pub(super) async fn events(provider: &Provider) -> anyhow::Result<()> {
    let opened = timeout(CALL_TIME / 3, provider.client().watch_events(pb::WatchEventsRequest {})).await;
    let mut stream = opened.ok().context("no headers came in 10 s")?.map_err(failed("WatchEvents"))?.into_inner();
    if let Ok(message) = timeout(LISTENING, stream.message()).await {
        let message = message.map_err(failed("WatchEvents"))?.context("the stream ended while the leader listened")?;
        check_event(&message.event.unwrap_or_default())?;
    }
    match provider.client().acknowledge_event(pb::AcknowledgeEventRequest::default()).await {
        Err(status) if status.code() == Code::Unimplemented => Err(failed("AcknowledgeEvent")(status)),
        _ => Ok(()),
    }
}

fn check_event(event: &pb::Event) -> anyhow::Result<()> {
    ensure!(!event.id.is_empty(), "an event has no `id`");
    ensure!(event.instance.is_some() || !event.instance_id.is_empty(), "an event names no instance");
    ensure!(!event.instance_id.contains('/'), "`instance_id` is only what follows a provider ID's last slash");
    ensure!(
        event.deadline.is_none() || event.kind() == pb::EventKind::Interruption,
        "only interruptions have a `deadline`"
    );
    ensure!(event.close_by_labels.is_empty() || event.failure.is_some(), "`close_by_labels` needs a `failure`");
    Ok(())
}

pub(super) async fn sweep(it: &Launcher<'_>) -> anyhow::Result<()> {
    let claims = it.launched().into_iter().map(|entry| pb::Claim { requirements: vec![], ..entry.claim }).collect();
    let request = pb::SweepRequest { node_classes: it.class.wire().into_iter().collect(), claims };
    it.repeating("Sweep", async || it.provider.client().sweep(request.clone()).await).await?;
    it.found().await.context("after it, GetInstance fails")
}

pub(super) async fn finalize(provider: &Provider, class: &Class) -> anyhow::Result<()> {
    for _ in 0..2 {
        let look = async || match provider
            .client()
            .finalize_node_class(pb::FinalizeNodeClassRequest { node_class: class.wire() })
            .await
        {
            Ok(_) => Ok(Look::Done(())),
            Err(status) => passing("FinalizeNodeClass", status),
        };
        provider.patiently(look).await?;
    }
    Ok(())
}
