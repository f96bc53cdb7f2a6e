//! ProvisioningRequests: all their nodes, or none.
//!
//! Each try puts a request's room to the schedulers, as slots. They buy for all of those or for none, but the cloud may
//! still refuse a part. The try then ends, and what it bought is given back.

mod give_back;
mod room;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::conditions::{ACCEPTED, BOOKING_EXPIRED, FAILED, PROVISIONED};
use tenon_model::{
    Cause, Code, Key, Kind, NodeClaim, Object, ProvisioningClass, ProvisioningRequest, Status, cause, duration,
};

use self::give_back::{give_back, keep};
use self::room::Domains;
pub use self::room::{size, templates};
use crate::conditions::Edit;
use crate::effect::{Guard, Patch};
use crate::memory::findings::Findings;
use crate::memory::health::Health;
use crate::step::{Next, Result, Step};

/// The pause after the first try that fails. It doubles with each, up to the second figure.
const PAUSE: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(600));
const POLL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Requests {
    tries: BTreeMap<Key, Tries>,
    /// The number of the last try of any request. Findings about an earlier one do not count.
    last_try: i64,
}

#[derive(Default)]
struct Tries {
    uid: Key,
    began: Timestamp,
    failures: u32,
    /// Set between tries: when the next may begin, and why the last one failed.
    paused: Option<(Timestamp, Cause)>,
    /// Where tries have run out of machines since the last pause.
    avoided: Domains,
}

/// What a request's status is to say.
enum Standing {
    Waiting(Cause),
    Provisioned,
    BookingEnded(&'static str),
    Failed(Cause),
}

impl Requests {
    pub fn step(&mut self, cx: &mut Step, key: &Key, findings: &mut Findings, health: &Health) -> Result<Next> {
        let cluster = &cx.state.cluster;
        let claims: Vec<_> = cluster.claims.values().filter(|it| it.provisioning_request() == Some(key)).collect();
        let request = cluster.requests.get(key);
        if self.tries.get(key).is_some_and(|tries| request.is_none_or(|it| it.uid != tries.uid || !it.is_open())) {
            self.tries.remove(key);
            room::withdraw(cx, key, findings);
            return Ok(Next::NOW);
        }
        if request.is_some_and(|request| request.is_provisioned()) {
            cx.all(&claims, |cx, claim| keep(cx, claim))?;
        }
        let Some(request) = request.filter(|request| request.is_open()) else {
            return give_back(cx, key, &claims).map(|()| Next::WhenWoken);
        };
        cx.rest = Duration::from_millis(200);
        let tries =
            self.tries.entry(key.clone()).or_insert_with(|| Tries { uid: request.uid.clone(), ..Tries::default() });
        let deadline = request.booked_until().unwrap_or_else(|| duration::after(request.created, request.valid_for));
        let standing = match ending(cx, request, deadline) {
            Some(standing) => Some(standing),
            None => tries.advance(cx, request, &claims, &mut self.last_try, findings, health)?,
        };
        standing.map_or(Ok(()), |standing| write(cx, request, standing))?;
        let resume = tries.paused.as_ref().map(|(until, _)| *until).filter(|until| cx.now < *until);
        Ok(Next::After(duration::between(cx.now, resume.map_or(deadline, |it| it.min(deadline))).min(POLL)))
    }
}

fn ending(cx: &Step, request: &ProvisioningRequest, deadline: Timestamp) -> Option<Standing> {
    if let Some(why) = &request.invalid {
        return Some(Standing::Failed(cause!(ResolutionFailed, "{why}")));
    }
    if !request.is_provisioned() {
        let (time, last) = (duration::format(request.valid_for), request.conditions.get(PROVISIONED));
        let last = last.map_or("", |condition| &condition.message);
        return (deadline <= cx.now)
            .then(|| Standing::Failed(cause!(CapacityIsNotFound, "It was not met in {time}. {last}")));
    }
    let pods = cx.state.cluster.pods_in(request.namespace());
    let bound =
        pods.filter(|pod| pod.node_name.is_some() && pod.shape.provisioning_request.as_ref() == Some(&request.key));
    let has_come = (bound.count() as u64 >= request.pods()).then_some("Its pods have taken their room");
    has_come.or((deadline <= cx.now).then_some("Its room is no longer held")).map(Standing::BookingEnded)
}

impl Tries {
    /// `None` while there is no news.
    fn advance(
        &mut self,
        cx: &mut Step,
        request: &Arc<ProvisioningRequest>,
        claims: &[&Arc<NodeClaim>],
        last_try: &mut i64,
        findings: &mut Findings,
        health: &Health,
    ) -> Result<Option<Standing>> {
        let key = &request.key;
        if let Some((until, why)) = self.paused.clone() {
            room::withdraw(cx, key, findings);
            write(cx, request, Standing::Waiting(why))?;
            give_back(cx, key, claims)?;
            // Until its machines have gone they count against limits and quotas.
            if cx.now < until || !claims.is_empty() || room::try_under_way(cx, key).is_some() {
                return Ok(None);
            }
            self.paused = None;
        }
        let Some(number) = room::try_under_way(cx, key) else {
            let missing = room::publish(cx, request, *last_try + 1, &self.avoided)?.err();
            (*last_try, self.began) = (*last_try + 1, cx.now);
            return Ok(match missing {
                _ if request.is_provisioned() => None,
                Some(why) if why.code != Code::PodTemplateNotFound => Some(Standing::Failed(why)),
                Some(why) => Some(Standing::Waiting(why)),
                None => request
                    .conditions
                    .get(ACCEPTED)
                    .is_none()
                    .then(|| Standing::Waiting(cause!(AwaitingTurn, "It is being planned for"))),
            });
        };
        let patience = 2 * cx
            .settings
            .registration_timeout
            .saturating_add(cx.settings.initialization_timeout)
            .min(Duration::from_secs(86_400));
        let why = match findings.of(Kind::ProvisioningRequest, key, number) {
            _ if request.is_provisioned() => return Ok(None),
            Some(Ok(())) => return Ok(Some(Standing::Provisioned)),
            _ if cx.since(self.began) > patience || claims.len() as u64 > 2 * request.pods() + 2 => {
                cause!(CapacityIsNotFound, "The machines that were bought for it did not become ready for all its pods")
            }
            // A pool that tries one machine first refuses the others only until that is ready.
            Some(Err(_)) if claims.iter().any(|claim| health.is_being_tried(claim)) => {
                findings.forget(Kind::ProvisioningRequest, key);
                return Ok(Some(Standing::Waiting(cause!(
                    PoolBackingOff,
                    "Its pool has had failures, and tries one machine first"
                ))));
            }
            Some(Err(why)) if why.code == Code::CapacityIsNotFound => why.clone(),
            finding => return Ok(finding.and_then(Result::err).cloned().map(Standing::Waiting)),
        };
        if !self.avoided.add(cx, key, claims) {
            if request.no_retry {
                return Ok(Some(Standing::Failed(why)));
            }
            (self.failures, self.avoided) = (self.failures + 1, Domains::default());
        }
        let pause = if self.avoided.is_empty() {
            PAUSE.1.min(PAUSE.0 * (1 << (self.failures - 1).min(8)))
        } else {
            Duration::ZERO
        };
        let (until, bought) =
            (duration::after(cx.now, pause), claims.iter().filter(|claim| claim.deleted.is_none()).count());
        let returned =
            if bought > 0 { format!(". The {bought} nodes that it had got are given back") } else { String::new() };
        let why = why.reworded(|why| format!("{why}{returned}. The next try is at {until:.0}"));
        tracing::info!(request = %key, why = why.message, "a ProvisioningRequest lacks room");
        self.paused = Some((until, why));
        self.advance(cx, request, claims, last_try, findings, health)
    }
}

fn write(cx: &mut Step, request: &Arc<ProvisioningRequest>, standing: Standing) -> Result {
    let mut edit = Edit::new(&request.conditions, request.generation, cx.now);
    edit.succeed(ACCEPTED);
    match standing {
        Standing::Waiting(why) => edit.set(PROVISIONED, Status::False, why.code.name(), &why.message),
        Standing::Provisioned => {
            let is_check = request.class == Some(ProvisioningClass::CheckCapacity);
            let message = format!("There is room for its {} pods on nodes that are ready", request.pods());
            edit.set(
                PROVISIONED,
                Status::True,
                if is_check { "CapacityIsFound" } else { "CapacityIsProvisioned" },
                &message,
            );
        }
        Standing::BookingEnded(why) => edit.set(BOOKING_EXPIRED, Status::True, "CapacityReservationTimeExpired", why),
        Standing::Failed(why) => {
            edit.set(PROVISIONED, Status::False, why.code.name(), &why.message);
            edit.set(FAILED, Status::True, why.code.name(), &why.message);
        }
    }
    if !edit.is_changed() {
        return Ok(());
    }
    let patch = Patch::Status { conditions: edit.conditions(), fields: Default::default() };
    cx.patch(Object::ProvisioningRequest(request.clone()), Guard::Unchanged, patch)
}
