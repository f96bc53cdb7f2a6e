//! Whether Tenon may lead, in a cluster that Karpenter runs or has run.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use parking_lot::Mutex;
use tenon_core::{NextLeader, State, leftovers};
use tenon_model::karpenter::{self, Election, Holder};
use tenon_model::{Object, duration};
use tokio::time::sleep;

use crate::clean_up;
use crate::error;
use crate::lease::{Elector, elections};
use crate::mirror::{Mirror, Subscription};
use crate::shadow::Preview;
use crate::standby::Standby;

pub const POLL: Duration = Duration::from_secs(2);
/// How long Tenon stands by after Karpenter wrote to a pool under it.
const TRUCE: Duration = Duration::from_secs(600);

/// A Karpenter that still runs this long after it last renewed the Lease is not bound by it.
const LONGEST_LAPSE: Duration = Duration::from_secs(60);

/// What there is to see of Karpenter.
#[derive(Debug, Default)]
struct Signs {
    /// The Lease that elects Tenon's leader, and those of that name or Karpenter's in other places.
    own: Option<Election>,
    others: Vec<Election>,
    /// A pod of Karpenter's, and whether it runs.
    pod: Option<(String, bool)>,
    /// A pool that Karpenter was the last to stamp, and whether Tenon would have stamped it since.
    pool: Option<(String, bool)>,
    /// When it last stamped a pool while this replica led.
    clash: Option<Timestamp>,
    /// The settings that were carried over from Karpenter turn its election off.
    is_unelected: bool,
}

/// `Ok(true)` if leading would be a takeover.
fn judge(signs: &Signs, is_asked: bool, now: Timestamp) -> Result<bool, Standby> {
    let foreign = |it: &&Election| it.holder == Holder::Other;
    let acting = signs.others.iter().filter(foreign).find(|it| it.is_held(now)).map(Election::to_string);
    let clash = signs.clash.filter(|time| now < duration::after(*time, TRUCE));
    if let Some(sign) = acting.or(clash.map(|time| format!("Karpenter wrote to a NodePool at {time:.0}"))) {
        return Err(Standby::KarpenterActs(sign));
    }
    if let Some((key, _)) = signs.pod.as_ref().filter(|(_, runs)| *runs && signs.is_unelected) {
        return Err(Standby::KarpenterActs(format!("pod {key} is Karpenter's, and DISABLE_LEADER_ELECTION is set")));
    }
    let has_led = signs.own.as_ref().is_some_and(|it| it.holder == Holder::Tenon);
    if has_led && signs.own.as_ref().is_some_and(|it| it.is_held(now)) {
        return Ok(false);
    }
    let pool = signs.pool.as_ref().filter(|(_, is_served)| *is_served || !has_led);
    let pool = pool.map(|(name, _)| format!("Karpenter was the last to manage NodePool {name}"));
    let pod = signs.pod.as_ref().map(|(key, _)| format!("pod {key} is Karpenter's"));
    let shared = signs.own.iter().find(foreign);
    let lease = shared.into_iter().chain(signs.others.iter().filter(foreign)).find(|it| it.is_recent(now));
    let setting =
        signs.is_unelected.then(|| "DISABLE_LEADER_ELECTION is set, as for a Karpenter without a Lease".into());
    let sign = if has_led { pool } else { lease.map(Election::to_string).or(pod.clone()).or(pool).or(setting) };
    let is_bound = shared
        .is_some_and(|it| it.is_held(now) || it.renewed.is_some_and(|at| now < duration::after(at, LONGEST_LAPSE)));
    match sign {
        None => Ok(false),
        Some(sign) if !is_asked => Err(Standby::NotAsked(sign)),
        Some(_) => match pod.filter(|_| !is_bound && signs.pod.as_ref().is_some_and(|(_, runs)| *runs)) {
            Some(sign) => Err(Standby::KarpenterActs(sign)),
            None => Ok(true),
        },
    }
}

pub struct Takeover {
    pub is_asked: bool,
    pub is_karpenter_unelected: bool,
    pub client: Client,
    pub elector: Elector,
    pub mirror: Arc<Mirror>,
    pub preview: tokio::sync::Mutex<Preview>,
    pub clash: Arc<Mutex<Option<Timestamp>>>,
}

impl Takeover {
    /// Why this replica must not lead now, if so. Fails if the Leases cannot be read.
    pub async fn standby(&self) -> kube::Result<Option<Standby>> {
        let (signs, now) = (self.signs().await?, Timestamp::now());
        Ok(match judge(&signs, self.is_asked, now) {
            Ok(false) => None,
            Ok(true) => match self.preview.lock().await.idle_pool(&self.mirror).await {
                Some(why) => Some(Standby::NotReady(why)),
                None => signs.own.filter(|it| it.is_held(now)).map(|it| Standby::Waiting(it.to_string())),
            },
            Err(standby) => Some(standby),
        })
    }

    /// For a replica that stands by: lifts the marks of a leader that died before Karpenter came back.
    pub async fn clean_up(&self) -> error::Result {
        if !self.mirror.freshness().is_live() || leftovers(&self.mirror.read(), NextLeader::Karpenter).is_empty() {
            return Ok(());
        }
        let leases = elections(&self.client, self.elector.lease_name().1).await;
        if clean_up::held_by(&leases.map_err(|cause| error::kubernetes("listing Leases", cause))?, Holder::Tenon)
            .is_some()
        {
            return Ok(());
        }
        let tell = |object: &str| tracing::info!(object, "lifted what an earlier leader had left");
        clean_up::lift(&self.client, &self.mirror, NextLeader::Karpenter, tell).await
    }

    /// Resolves if Karpenter is found to act beside this leader.
    pub async fn contested(&self) {
        let _subscription = self.watch_pools();
        loop {
            sleep(POLL).await;
            let verdict = self.signs().await.map(|signs| judge(&signs, true, Timestamp::now()));
            if let Ok(Err(Standby::KarpenterActs(sign))) = verdict {
                return tracing::error!(sign, "stepping down, because Karpenter acts too");
            }
        }
    }

    fn watch_pools(&self) -> Subscription {
        let clash = self.clash.clone();
        self.mirror.subscribe(move |_, change| {
            if let (Some(Object::NodePool(old)), Some(Object::NodePool(new))) = (&change.old, &change.new)
                && new.stamped_by_karpenter
                && !old.stamped_by_karpenter
            {
                *clash.lock() = Some(Timestamp::now());
            }
        })
    }

    async fn signs(&self) -> kube::Result<Signs> {
        let (namespace, name) = self.elector.lease_name();
        let elections = elections(&self.client, name).await?.into_iter();
        let (mut own, others): (Vec<_>, Vec<_>) = elections.partition(|it| it.key == format!("{namespace}/{name}"));
        let (state, clash) = (self.mirror.read(), *self.clash.lock());
        let pod = karpenter::controller(&state.cluster).map(|pod| (pod.key.to_string(), pod.running));
        Ok(Signs {
            own: own.pop(),
            others,
            pod,
            pool: stamped_pool(&state),
            clash,
            is_unelected: self.is_karpenter_unelected,
        })
    }
}

fn stamped_pool(state: &State) -> Option<(String, bool)> {
    let stamped = state.cluster.pools.values().filter(|pool| pool.stamped_by_karpenter).map(|pool| {
        (pool.name.to_string(), state.provider_for(&pool.spec.node_class).is_some() && pool.invalid.is_none())
    });
    stamped.max_by_key(|(_, is_served)| *is_served)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::constant(10_000, 0);

    fn lease(holder: Holder, age: i64, is_released: bool) -> Election {
        let renewed = Timestamp::from_second(NOW.as_second() - age).ok();
        let identity = if is_released { String::new() } else { "somebody".into() };
        Election { key: "a/b".into(), holder, identity, renewed, duration: Duration::from_secs(15) }
    }

    /// What comes of some signs without `--take-over`, and with it.
    fn outcomes(signs: Signs) -> [&'static str; 2] {
        [false, true].map(|is_asked| match judge(&signs, is_asked, NOW) {
            Ok(is_takeover) => ["leads", "takes over"][usize::from(is_takeover)],
            Err(standby) => standby.describe().0,
        })
    }

    #[test]
    fn without_a_sign_of_karpenter_it_leads() {
        assert_eq!(outcomes(Signs::default()), ["leads"; 2]);
        assert_eq!(outcomes(Signs { own: Some(lease(Holder::Other, 7200, false)), ..Signs::default() }), ["leads"; 2]);
    }

    #[test]
    fn any_sign_of_karpenter_makes_it_a_takeover() {
        let stopped = [
            Signs { own: Some(lease(Holder::Other, 1, true)), ..Signs::default() },
            Signs { others: vec![lease(Holder::Other, 60, false)], ..Signs::default() },
            Signs { pod: Some(("a/karpenter".into(), false)), ..Signs::default() },
            Signs { pool: Some(("default".into(), false)), ..Signs::default() },
        ];
        stopped.into_iter().for_each(|signs| assert_eq!(outcomes(signs), ["not_asked", "takes over"]));
    }

    #[test]
    fn a_karpenter_that_the_lease_does_not_stop_is_never_joined() {
        let own = Some(lease(Holder::Tenon, 1, false));
        let elsewhere = Signs { own: own.clone(), others: vec![lease(Holder::Other, 1, false)], ..Signs::default() };
        assert_eq!(outcomes(elsewhere), ["karpenter_acts"; 2]);
        assert_eq!(outcomes(Signs { own, clash: Some(NOW), ..Signs::default() }), ["karpenter_acts"; 2]);
        let unelected = Signs { pod: Some(("a/karpenter".into(), true)), ..Signs::default() };
        assert_eq!(outcomes(unelected), ["not_asked", "karpenter_acts"]);
    }

    #[test]
    fn a_lease_that_karpenter_has_stopped_using_does_not_bind_it() {
        let pod = Some(("a/karpenter".into(), true));
        let stale = Signs { own: Some(lease(Holder::Other, 600, false)), pod: pod.clone(), ..Signs::default() };
        assert_eq!(outcomes(stale), ["not_asked", "karpenter_acts"]);
        let own = Some(lease(Holder::Tenon, 1, false));
        assert_eq!(outcomes(Signs { own, pod, is_unelected: true, ..Signs::default() }), ["karpenter_acts"; 2]);
        assert_eq!(outcomes(Signs { is_unelected: true, ..Signs::default() }), ["not_asked", "takes over"]);
    }

    #[test]
    fn once_tenon_has_led_it_goes_on_beside_a_karpenter_that_waits() {
        let (pod, pool) = (Some(("a/karpenter".into(), true)), Some(("other-cloud".into(), false)));
        assert_eq!(
            outcomes(Signs { own: Some(lease(Holder::Tenon, 1, true)), pod, pool, ..Signs::default() }),
            ["leads"; 2]
        );
    }
}
