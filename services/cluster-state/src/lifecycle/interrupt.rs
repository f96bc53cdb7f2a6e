//! Acts on a provider's events: interruptions and launches that failed late.

use std::time::Duration;

use futures::TryStreamExt;
use tenon_proto::provider::v1::{AcknowledgeEventRequest, Capability, Event, EventKind, WatchEventsRequest};

use super::{delete, end_grace, launch, mark_interrupted, warn_pods};
use crate::conditions::as_reason;
use crate::error::{Error, Result, retry_stale};
use crate::leader::{Leader, close};
use crate::provider::Provider;

const CONCURRENCY: usize = 16;

pub async fn listen(leader: &Leader, provider: &Provider) {
    let handshake = provider.attached().await;
    if !handshake.can(Capability::Events) {
        return;
    }
    loop {
        let followed = async {
            let events = provider.client().watch_events(WatchEventsRequest {}).await?.into_inner();
            events
                .try_for_each_concurrent(CONCURRENCY, |part| async {
                    receive(leader, provider, part.event.unwrap_or_default()).await;
                    Ok(())
                })
                .await
        };
        if let Err(status) = followed.await {
            tracing::warn!(provider = handshake.name, error = status.message(), "the stream of events broke");
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// An event that is not acknowledged comes again.
async fn receive(leader: &Leader, provider: &Provider, event: Event) {
    let handled = async {
        retry_stale(|| record(leader, provider, &event)).await?;
        leader.term.check()?;
        let request = AcknowledgeEventRequest { id: event.id.clone() };
        provider.client().acknowledge_event(request).await.map_err(Error::provider("acknowledge an event"))
    };
    if let Err(error) = handled.await {
        tracing::warn!(%error, reason = event.reason, "cannot record a provider's event yet");
    }
}

async fn record(leader: &Leader, provider: &Provider, event: &Event) -> Result<()> {
    let instance = event.instance.clone().unwrap_or_default();
    let claim = {
        let state = leader.mirror.read();
        let unlaunched = || state.cluster.claims.values().find(|claim| *claim.uid == instance.claim_uid).cloned();
        state
            .claim_with(&instance.provider_id)
            .or_else(|| unlaunched().filter(|claim| instance.provider_id.is_empty() || !claim.is_launched()))
    };
    let Some(claim) = claim.filter(|claim| provider.kind_of(&claim.spec.node_class).is_some()) else { return Ok(()) };
    let failure = event.failure.clone().unwrap_or_default();
    let reason = as_reason(&event.reason, "Interrupted");
    match event.kind() {
        EventKind::Notice if !claim.is_initialized() && claim.deleted.is_none() => {
            leader.events.warning(claim.as_ref(), &reason, &event.message);
            warn_pods(leader, &claim, &reason, &event.message);
        }
        EventKind::Unspecified | EventKind::Notice => leader.events.normal(claim.as_ref(), &reason, &event.message),
        EventKind::LaunchFailed if claim.deleted.is_none() => drop(launch::give_up(leader, &claim, &failure).await?),
        EventKind::LaunchFailed => {}
        kind @ (EventKind::Interruption | EventKind::Failed) => {
            leader.mirror.update(|state| close(state, &claim, &failure, false));
            mark_interrupted(leader, &claim).await?;
            if kind == EventKind::Failed {
                end_grace(leader, &claim).await?;
            }
            if delete(leader, &claim, "interrupted").await? {
                leader.events.warning(claim.as_ref(), &reason, &event.message);
            }
        }
    }
    Ok(())
}
