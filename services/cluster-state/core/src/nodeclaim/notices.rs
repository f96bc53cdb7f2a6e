//! Acts on a provider's events: interruptions, and launches that failed late.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tenon_model::{Key, NodeClaim, Operator, Requirement, duration, keys};

use super::launch;
use crate::actions::{annotate, delete_claim, drain_by, end_grace, warn_pods};
use crate::effect::CloudCall;
use crate::memory::offerings::close;
use crate::provider::{Failure, Notice, NoticeKind, ProviderId};
use crate::step::{Next, Result, Step};
use crate::text::as_reason;

/// For the kubelet to hear of a deletion, and for clocks that differ.
const DEADLINE_MARGIN: Duration = Duration::from_secs(5);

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
            let claim = match notice.instance_id.as_str() {
                "" => state.claim_with(&instance.provider_id).or_else(unlaunched),
                id => {
                    let mut own = state.cluster.claims.values().filter(|it| provider.serves(&it.spec.node_class));
                    own.find(|claim| claim.status.provider_id.rsplit('/').next() == Some(id)).cloned()
                }
            };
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
                close(cx, claim, &closing(claim, notice), false);
            }
            // The cloud is about to take it, so its pods cannot wait for a place to go.
            if claim.is_leaving() || claim.expiry().is_some_and(|expiry| expiry <= cx.now) {
                annotate(cx, claim, [(keys::INTERRUPTED, Some("true".into()))])?;
            }
            if notice.kind == NoticeKind::MachineFailed {
                end_grace(cx, claim)?;
            } else if let Some(taken) = notice.deadline {
                let own = claim.spec.termination_grace_period;
                let own = own.map(|period| duration::after(claim.deleted.unwrap_or(cx.now), period));
                let deadline = taken.checked_sub(DEADLINE_MARGIN).unwrap_or(taken);
                drain_by(cx, claim, own.map_or(deadline, |own| own.min(deadline)))?;
            }
            delete_claim(cx, claim, "interrupted", |cx| cx.warning(claim, &reason, message))?;
        }
    }
    Ok(())
}

/// A notice's failure, with the offerings that are like the claim's own.
fn closing(claim: &NodeClaim, notice: &Notice) -> Failure {
    let alike = |key: &String| Some(Requirement::new(key, Operator::In, [claim.labels.get(key)?]));
    let scope: Option<Vec<_>> = notice.close_by_labels.iter().map(alike).collect();
    let mut failure = notice.failure.clone();
    failure.offerings.extend(scope.filter(|scope| !scope.is_empty()));
    failure
}
