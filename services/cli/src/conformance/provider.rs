//! The calls that many rules make, with the patience that a cloud needs.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use tenon_model::duration;
use tenon_proto::provider::v1 as pb;
use tenon_proto::provider::v1::provider_service_client::ProviderServiceClient;
use tenon_rpc::{Channel, MAX_MESSAGE_BYTES};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Status};

use crate::text::tell;

const POLL: Duration = Duration::from_millis(500);
const MOST_IN_A_MESSAGE: usize = 1000;
/// The core's own deadline for a call.
pub(super) const CALL_TIME: Duration = Duration::from_secs(30);

pub(super) struct Provider {
    channel: Channel,
    patience: Duration,
    /// How many signals have come, and how many of those no longer stop anything.
    signals: watch::Receiver<usize>,
    forgiven: Cell<usize>,
}

/// One look at something that may take the cloud a while.
pub(super) enum Look<T> {
    Done(T),
    /// With what is amiss so far.
    NotYet(String),
}

impl Provider {
    pub(super) fn new(channel: Channel, patience: Duration) -> anyhow::Result<Self> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let (sender, signals) = watch::channel(0);
        tokio::spawn(async move {
            while tokio::select! { got = interrupt.recv() => got, got = terminate.recv() => got }.is_some() {
                tell("Stopping, once whatever was made is deleted. Another signal gives that up.");
                sender.send_modify(|count| *count += 1);
            }
        });
        Ok(Self { channel, patience, signals, forgiven: Cell::new(0) })
    }

    pub(super) fn client(&self) -> ProviderServiceClient<Channel> {
        ProviderServiceClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub(super) fn is_interrupted(&self) -> bool {
        *self.signals.borrow() > self.forgiven.get()
    }

    pub(super) fn was_interrupted(&self) -> bool {
        *self.signals.borrow() > 0
    }

    pub(super) fn forgive_interruption(&self) {
        self.forgiven.set(1);
    }

    pub(super) async fn interruption(&self) {
        let _ = self.signals.clone().wait_for(|count| *count > 0).await;
    }

    /// No call is cut off by a signal, so that no machine is launched after the clean-up.
    pub(super) async fn patiently<T>(
        &self,
        mut look: impl AsyncFnMut() -> anyhow::Result<Look<T>>,
    ) -> anyhow::Result<T> {
        let began = Instant::now();
        loop {
            match look().await? {
                Look::Done(found) => return Ok(found),
                Look::NotYet(why) if self.is_interrupted() => bail!("{why}, when a signal came"),
                Look::NotYet(why) if began.elapsed() > self.patience => {
                    bail!("{why}, even after {} (--patience)", duration::format(self.patience));
                }
                Look::NotYet(_) => sleep(POLL).await,
            }
        }
    }

    pub(super) async fn list(&self) -> anyhow::Result<Vec<pb::Instance>> {
        let reply = self.client().list_instances(pb::ListInstancesRequest {}).await;
        let (mut parts, mut all, mut complete) = (reply.map_err(failed("ListInstances"))?.into_inner(), vec![], false);
        loop {
            let part = timeout(CALL_TIME, parts.message()).await.context("the list stalled")?;
            let Some(part) = part.map_err(failed("ListInstances"))? else { break };
            ensure!(!complete, "a message followed the one that said `complete`");
            ensure!(part.instances.len() <= MOST_IN_A_MESSAGE, "a message had {} instances", part.instances.len());
            part.instances.iter().try_for_each(well_formed)?;
            all.extend(part.instances);
            complete = part.complete;
        }
        ensure!(complete, "the list was cut short: it ended without `complete`, so the core would ignore it");
        Ok(all)
    }

    /// `None` if it is gone. An error may mean that the cloud cannot tell yet.
    pub(super) async fn get(&self, reference: &pb::InstanceRef) -> anyhow::Result<Option<pb::Instance>> {
        self.patiently(async || {
            match self.client().get_instance(pb::GetInstanceRequest { instance: Some(reference.clone()) }).await {
                Ok(reply) => {
                    let pb::GetInstanceResponse { instance, gone } = reply.into_inner();
                    ensure!(gone != instance.is_some(), "GetInstance must set exactly one of `instance` and `gone`");
                    instance.iter().try_for_each(well_formed)?;
                    Ok(Look::Done(instance))
                }
                Err(status) => passing("GetInstance", status),
            }
        })
        .await
    }

    pub(super) async fn delete(&self, reference: &pb::InstanceRef) -> anyhow::Result<()> {
        self.patiently(async || {
            match self.client().delete_instance(pb::DeleteInstanceRequest { instance: Some(reference.clone()) }).await {
                Ok(reply) if reply.get_ref().gone => Ok(Look::Done(())),
                Ok(_) => Ok(Look::NotYet("DeleteInstance does not say `gone`".into())),
                Err(status) => passing("DeleteInstance", status),
            }
        })
        .await
    }
}

pub(super) fn failed(call: &'static str) -> impl Fn(Status) -> anyhow::Error {
    move |status| anyhow!("{call} failed with {:?}: {}", status.code(), status.message())
}

/// An error that a repeat may get past, unless its code rules that out.
pub(super) fn passing<T>(call: &'static str, status: Status) -> anyhow::Result<Look<T>> {
    match status.code() {
        Code::NotFound => Err(failed(call)(status).context("absence is said with `gone`, and never by an error")),
        Code::Unimplemented | Code::InvalidArgument | Code::PermissionDenied => Err(failed(call)(status)),
        _ => Ok(Look::NotYet(failed(call)(status).to_string())),
    }
}

pub(super) fn well_formed(instance: &pb::Instance) -> anyhow::Result<()> {
    let id = &instance.provider_id;
    ensure!(!id.is_empty(), "an instance has no `provider_id`");
    ensure!(instance.created.is_some(), "{id} has no `created`");
    ensure!(instance.state() != pb::InstanceState::Unspecified, "{id} has no `state`");
    Ok(())
}

/// In the form of a Kubernetes UID.
pub(super) fn new_uid() -> String {
    let digits = format!("{:032x}", rand::random::<u128>());
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-")
}
