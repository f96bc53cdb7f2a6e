//! Acts on a provider's events: interruptions, and launches that failed late.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_model::{Key, NodeClaim, keys};

use super::launch;
use crate::actions::{annotate, delete_claim, end_grace, warn_pods};
use crate::effect::CloudCall;
use crate::memory::offerings::close;
use crate::provider::{Notice, NoticeKind, ProviderId};
use crate::step::{Next, Result, Step};
use crate::text::as_reason;

/// Those that have not been acknowledged. The next leader is sent them again.
#[derive(Default)]
pub struct Notices(pub BTreeMap<(ProviderId, Key), Notice>);

impl Notices {
    pub fn step(&mut self, cx: &mut Step, provider: ProviderId, id: &Key) -> Result<Next> {
        let (state, key) = (cx.state, (provider, id.clone()));
        if let (Some(notice), Some(provider)) = (self.0.get(&key), state.providers.get(&provider)) {
            let instance = &notice.instance;
            let by_uid = || state.cluster.claims.values().find(|claim| claim.uid == instance.claim_uid).cloned();
            let unlaunched = || by_uid().filter(|claim| instance.provider_id.is_empty() || !claim.is_launched());
            let claim = state.claim_with(&instance.provider_id).or_else(unlaunched);
            if let Some(claim) = claim.filter(|claim| provider.serves(&claim.spec.node_class)) {
                record(cx, &claim, notice)?;
            }
            cx.cloud::<()>(provider, CloudCall::Acknowledge(id.clone()))?;
        }
        self.0.remove(&key);
        Ok(Next::WhenWoken)
    }
}

fn record(cx: &mut Step, claim: &Arc<NodeClaim>, notice: &Notice) -> Result {
    let (reason, message) = (as_reason(&notice.reason, "Interrupted"), &notice.message);
    match notice.kind {
        NoticeKind::Information if !claim.is_initialized() && claim.deleted.is_none() => {
            cx.warning(claim, &reason, message);
            warn_pods(cx, claim, &reason, message);
        }
        NoticeKind::Information => cx.normal(claim, &reason, message),
        NoticeKind::LaunchFailed if claim.deleted.is_none() => launch::give_up(cx, claim, &notice.failure)?,
        NoticeKind::LaunchFailed => {}
        NoticeKind::Interruption | NoticeKind::MachineFailed => {
            if cx.is_first("close", &notice.id) {
                close(cx, claim, &notice.failure, false);
            }
            // The cloud is about to take it, so its pods cannot wait for a place to go.
            if claim.is_leaving() || claim.expiry().is_some_and(|expiry| expiry <= cx.now) {
                annotate(cx, claim, [(keys::INTERRUPTED, Some("true".into()))])?;
            }
            if notice.kind == NoticeKind::MachineFailed {
                end_grace(cx, claim)?;
            }
            delete_claim(cx, claim, "interrupted", |cx| cx.warning(claim, &reason, message))?;
        }
    }
    Ok(())
}
