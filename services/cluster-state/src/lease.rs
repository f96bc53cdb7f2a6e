//! Leader election on a Kubernetes Lease, compatible with client-go's and so with Karpenter's.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ListParams, ObjectMeta, PostParams};
use kube::{Api, Client};
use parking_lot::Mutex;
use tenon_model::karpenter::{self, Election};
use tenon_model::timeouts::{LEASE, RENEW_DEADLINE};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::error::{self, Error, Result};

const RENEW_INTERVAL: Duration = Duration::from_secs(2);
/// Most of the pause in the work when a leader resigns.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Elector {
    api: Api<Lease>,
    name: String,
    identity: String,
}

/// One unbroken spell as leader.
pub struct Term {
    pub epoch: u64,
    /// Cancelled when the term is over.
    pub ended: CancellationToken,
    elector: Elector,
    lease: tokio::sync::Mutex<Lease>,
    valid_until: Mutex<Instant>,
}

/// The Leases of this name or of Karpenter's, in every namespace.
pub async fn elections(client: &Client, name: &str) -> kube::Result<Vec<Election>> {
    let mut all = vec![];
    for name in std::collections::BTreeSet::from([name, karpenter::LEASE_NAME]) {
        let params = ListParams::default().fields(&format!("metadata.name={name}"));
        all.extend(Api::<Lease>::all(client.clone()).list(&params).await?.iter().map(tenon_k8s::compact::election));
    }
    Ok(all)
}

impl Elector {
    pub fn new(client: Client, namespace: &str, name: &str) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "tenon".into());
        let identity = format!("{host}_{}_{:08x}", std::process::id(), rand::random::<u32>());
        Self { api: Api::namespaced(client, namespace), name: name.to_owned(), identity }
    }

    /// Its namespace and name.
    pub fn lease_name(&self) -> (&str, &str) {
        (self.api.namespace().unwrap_or_default(), &self.name)
    }

    /// Waits until this replica holds the Lease. It asks `permit` each time that the Lease is to be had.
    pub async fn acquire(&self, permit: impl AsyncFn() -> kube::Result<bool>) -> Arc<Term> {
        // Clocks differ, so a Lease counts as expired only once we have seen it stand still for its duration.
        let mut last_change = (None, Instant::now());
        loop {
            let start = Instant::now();
            match timeout(CALL_TIMEOUT, self.try_acquire(&mut last_change, &permit)).await {
                Ok(Ok(Some(lease))) => {
                    let transitions = lease.spec.as_ref().and_then(|spec| spec.lease_transitions).unwrap_or(0);
                    return Arc::new(Term {
                        epoch: u64::from(transitions.unsigned_abs()) + 1,
                        ended: CancellationToken::new(),
                        elector: self.clone(),
                        lease: lease.into(),
                        valid_until: Mutex::new(start + RENEW_DEADLINE),
                    });
                }
                Ok(Ok(None)) => {}
                Ok(Err(kube::Error::Api(status))) if status.code == 409 => {}
                Ok(Err(error)) => tracing::warn!(%error, lease = self.name, "cannot take the Lease"),
                Err(_) => tracing::warn!(lease = self.name, "the API server did not answer for the Lease"),
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn try_acquire(
        &self,
        last_change: &mut (Option<LeaseSpec>, Instant),
        permit: &impl AsyncFn() -> kube::Result<bool>,
    ) -> kube::Result<Option<Lease>> {
        let now = Some(MicroTime(Timestamp::now()));
        let ours = |transitions| LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE.as_secs() as i32),
            acquire_time: now.clone(),
            renew_time: now.clone(),
            lease_transitions: Some(transitions),
            ..LeaseSpec::default()
        };
        let Some(mut lease) = self.api.get_opt(&self.name).await? else {
            // If it was deleted under its holder, that one may act until its time is up.
            if (last_change.0.is_some() && last_change.1.elapsed() < LEASE) || !permit().await? {
                return Ok(None);
            }
            let transitions = last_change.0.as_ref().and_then(|spec| spec.lease_transitions).map_or(0, next_transition);
            let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
            return self
                .api
                .create(&PostParams::default(), &Lease { metadata, spec: Some(ours(transitions)) })
                .await
                .map(Some);
        };
        if lease.spec != last_change.0 {
            *last_change = (lease.spec.clone(), Instant::now());
        }
        let spec = lease.spec.take().unwrap_or_default();
        let duration = Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).unsigned_abs().into());
        let held = spec.holder_identity.is_some_and(|holder| !holder.is_empty() && holder != self.identity);
        if (held && last_change.1.elapsed() < duration) || !permit().await? {
            return Ok(None);
        }
        lease.spec = Some(ours(next_transition(spec.lease_transitions.unwrap_or(0))));
        self.api.replace(&self.name, &PostParams::default(), &lease).await.map(Some)
    }
}

fn next_transition(transitions: i32) -> i32 {
    transitions.saturating_add(1)
}

impl Term {
    /// Its namespace and name.
    pub fn lease_name(&self) -> (&str, &str) {
        self.elector.lease_name()
    }

    /// Checked before each change, because a process that was paused wakes up believing that it leads.
    pub fn check(&self) -> Result<()> {
        if Instant::now() >= *self.valid_until.lock() {
            self.ended.cancel();
        }
        if self.ended.is_cancelled() { Err(Error::Other("no longer the leader".into())) } else { Ok(()) }
    }

    /// A compare-and-swap on the Lease. Each commit begins with one, so a deposed leader begins no other.
    pub async fn renew(&self) -> Result<()> {
        let mut lease = self.lease.lock().await;
        self.check()?;
        let start = Instant::now();
        let renewed =
            timeout(CALL_TIMEOUT, self.swap(&mut lease, |spec| spec.renew_time = Some(MicroTime(Timestamp::now()))));
        renewed.await.unwrap_or_else(|_| Err(Error::Other("the API server did not answer for the Lease".into())))?;
        *self.valid_until.lock() = start + RENEW_DEADLINE;
        Ok(())
    }

    /// Renews until the term is lost.
    pub async fn keep(&self) {
        while self.check().is_ok() {
            sleep(RENEW_INTERVAL).await;
            if let Err(error) = self.renew().await {
                tracing::warn!(%error, "cannot renew the Lease");
            }
        }
    }

    /// Ends the term and frees the Lease, so that the next leader need not wait for it to expire.
    pub async fn resign(&self) {
        self.ended.cancel();
        let release =
            async { self.swap(&mut *self.lease.lock().await, |spec| spec.holder_identity = Some(String::new())).await };
        if let Ok(Err(error)) = timeout(RENEW_INTERVAL, release).await {
            tracing::warn!(%error, "cannot release the Lease");
        }
    }

    async fn swap(&self, lease: &mut Lease, edit: impl Fn(&mut LeaseSpec)) -> Result<()> {
        let Elector { api, name, identity } = &self.elector;
        let failed = |cause| error::kubernetes(format!("writing Lease {name}"), cause);
        loop {
            edit(lease.spec.get_or_insert_default());
            match api.replace(name, &PostParams::default(), lease).await {
                Ok(written) => break *lease = written,
                // This is also what follows a write of our own whose reply was lost.
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {
                    let ours = |lease: &Lease| {
                        lease.spec.as_ref().is_some_and(|spec| spec.holder_identity.as_ref() == Some(identity))
                    };
                    let Some(current) = api.get_opt(name).await.map_err(failed)?.filter(ours) else {
                        self.ended.cancel();
                        return Err(Error::Other(format!("Lease {name} has gone to another replica")));
                    };
                    *lease = current;
                }
                Err(cause) => return Err(failed(cause)),
            }
        }
        Ok(())
    }
}
