//! Reads the queue and the instances' state, and makes events of them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::types::{InstanceStatus, StatusType};
use aws_sdk_sqs::types::Message;
use futures::future::join_all;
use futures::stream::{self, Stream, StreamExt};
use tenon_model::keys::{CAPACITY_TYPE, INSTANCE_TYPE, ZONE};
use tenon_proto::Convert;
use tenon_proto::provider::v1::{Event, EventKind, Failure, FailureClass, InstanceRef};
use tokio::sync::OnceCell;
use tokio::time::sleep;

use super::message::{self, Kind};
use crate::api::{Api, Error, Result, is_older, timestamp};
use crate::args::Settings;
use crate::capacity::{Capacity, is_expiring};
use crate::catalog::Sources;
use crate::crd::ReservationTerm;
use crate::instances::{Instances, Machine, State};
use crate::keys;

/// Starts the ID of an event that has no message to delete. It is sent again for as long as it is true.
const NO_RECEIPT: &str = "polled/";
const POLL_SECONDS: i32 = 20;
const VISIBILITY_SECONDS: i32 = 20;
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);
/// A reboot fails the checks for a moment.
const IMPAIRED_AFTER: Duration = Duration::from_secs(120);

pub struct Events {
    api: Arc<Api>,
    settings: Arc<Settings>,
    sources: Arc<Sources>,
    capacity: Arc<Capacity>,
    instances: Arc<Instances>,
    queue_url: OnceCell<String>,
}

impl Events {
    pub fn new(
        api: Arc<Api>,
        settings: Arc<Settings>,
        sources: Arc<Sources>,
        capacity: Arc<Capacity>,
        instances: Arc<Instances>,
    ) -> Self {
        Self { queue_url: OnceCell::new(), api, settings, sources, capacity, instances }
    }

    pub fn events(self: Arc<Self>) -> impl Stream<Item = Event> {
        let has_queue = !self.settings.interruption_queue.is_empty();
        let queued = stream::unfold(self.clone(), move |this| async move {
            if !has_queue {
                return None;
            }
            let events = this.receive().await;
            if let Err(error) = &events {
                tracing::warn!(%error, "cannot read the interruption queue");
                sleep(PAUSE_AFTER_ERROR).await;
            }
            Some((stream::iter(events.unwrap_or_default()), this))
        });
        let polled = stream::unfold((self, Duration::ZERO), |(this, pause)| async move {
            sleep(pause).await;
            let (unhealthy, expiring) = tokio::join!(this.unhealthy(), this.expiring());
            let report = |error: &Error| tracing::warn!(%error, "cannot check on the instances");
            let events = [unhealthy, expiring].map(|events| events.inspect_err(report).unwrap_or_default()).concat();
            let pause = this.settings.instance_refresh_interval;
            Some((stream::iter(events), (this, pause)))
        });
        stream::select(queued.flatten(), polled.flatten())
    }

    pub async fn acknowledge(&self, id: &str) -> Result<()> {
        if id.starts_with(NO_RECEIPT) {
            return Ok(());
        }
        let request = self.api.sqs.delete_message().queue_url(self.queue_url().await?).receipt_handle(id);
        match self.api.call("DeleteMessage", request.send()).await {
            // It was deleted already, or has been received again and will be acknowledged again.
            Err(error) if error.code == "ReceiptHandleIsInvalid" => Ok(()),
            outcome => outcome.map(|_| _ = self.api.metrics.deleted_messages.inc()),
        }
    }

    /// Fails if there is to be a queue, and it cannot be found. Whether it may be read shows only by reading it.
    pub async fn check_rights(&self) -> Result<()> {
        if self.settings.interruption_queue.is_empty() { Ok(()) } else { self.queue_url().await.map(drop) }
    }

    async fn queue_url(&self) -> Result<&str> {
        let queue = &self.settings.interruption_queue;
        if queue.contains("://") {
            return Ok(queue);
        }
        let look_up = || async {
            let reply = self.api.call("GetQueueUrl", self.api.sqs.get_queue_url().queue_name(queue).send()).await?;
            reply.queue_url.ok_or_else(|| Error::local(format!("SQS gave no URL for the queue {queue}")))
        };
        Ok(self.queue_url.get_or_try_init(look_up).await?)
    }

    async fn receive(&self) -> Result<Vec<Event>> {
        let request = self.api.sqs.receive_message().queue_url(self.queue_url().await?).max_number_of_messages(10);
        let request = request.wait_time_seconds(POLL_SECONDS).visibility_timeout(VISIBILITY_SECONDS);
        let reply = self.api.call("ReceiveMessage", request.send()).await?;
        let outcomes = join_all(reply.messages().iter().map(|message| self.handle(message))).await;
        let report = |error: &Error| tracing::warn!(%error, "leaving a message on the queue");
        Ok(outcomes.into_iter().flat_map(|events| events.inspect_err(report).unwrap_or_default()).collect())
    }

    async fn handle(&self, message: &Message) -> Result<Vec<Event>> {
        let receipt = message.receipt_handle().unwrap_or_default();
        let parsed = message::parse(message.body().unwrap_or_default());
        let message_type = parsed.as_ref().map_or("no_op", |(kind, _)| kind.words().1);
        self.api.metrics.received_messages.get_or_create(&[("message_type", message_type)]).inc();
        // EC2 is not asked: it may be throttled or impaired, and the core knows which instances are the cluster's.
        let deadline = message::deadline(message.body().unwrap_or_default());
        let about = |(kind, id): (Kind, String)| Event {
            deadline: deadline.filter(|_| kind.has_deadline()).and_then(|time| time.to_wire()),
            ..self.event(kind, id)
        };
        let named = parsed.into_iter().flat_map(|(kind, ids)| ids.into_iter().map(move |id| (kind, id)));
        let mut events: Vec<_> = named.map(about).collect();
        // Only scheduled changes name several instances, and the status checks repeat those if an event is lost.
        match events.last_mut() {
            Some(last) => last.id = receipt.to_owned(),
            None => self.acknowledge(receipt).await?,
        }
        Ok(events)
    }

    async fn unhealthy(&self) -> Result<Vec<Event>> {
        let ours = self.instances.snapshot().await?;
        if ours.is_empty() {
            return Ok(vec![]);
        }
        let page = |token| self.api.ec2.describe_instance_status().max_results(1000).set_next_token(token).send();
        let statuses = self.api.list("DescribeInstanceStatus", page, |page| (page.instance_statuses, page.next_token));
        let mut events = vec![];
        for status in statuses.await? {
            if let (Some(machine), Some(kind)) = (status.instance_id().and_then(|id| ours.get(id)), ailment(&status))
                && !self.sources.is_shifted(machine.zone_id.as_ref()).await
            {
                events.push(self.about(kind, machine));
            }
        }
        Ok(events)
    }

    async fn expiring(&self) -> Result<Vec<Event>> {
        let ours = self.instances.snapshot().await?;
        let mut events = vec![];
        for id in ours.values().filter_map(|machine| machine.reservation.clone()).collect::<BTreeSet<_>>() {
            let term = ReservationTerm { id: Some(id), ..ReservationTerm::default() };
            if self.capacity.reservations(&term).await?.iter().any(is_expiring) {
                let inside =
                    ours.values().filter(|machine| machine.reservation == term.id && machine.state == State::Present);
                events.extend(inside.map(|machine| self.about(Kind::BlockExpiring, machine)));
            }
        }
        Ok(events)
    }

    fn about(&self, kind: Kind, machine: &Machine) -> Event {
        let instance = Some(InstanceRef { provider_id: machine.provider_id(), ..InstanceRef::default() });
        Event { instance, ..self.event(kind, machine.id.clone()) }
    }

    fn event(&self, kind: Kind, instance_id: String) -> Event {
        let (reason, _, message) = kind.words();
        let (action, closed): (_, &[&str]) = match kind {
            Kind::Rebalance if !self.settings.replace_on_rebalance => (EventKind::Notice, &[]),
            Kind::SpotInterrupted | Kind::Rebalance => (EventKind::Interruption, &[CAPACITY_TYPE, INSTANCE_TYPE, ZONE]),
            Kind::ReservationInterrupted | Kind::BlockExpiring => (EventKind::Interruption, &[keys::RESERVATION_ID]),
            Kind::ScheduledChange | Kind::Stopped | Kind::Terminated => (EventKind::Interruption, &[]),
            Kind::Impaired => (EventKind::Failed, &[]),
        };
        Event {
            id: format!("{NO_RECEIPT}{instance_id}"),
            kind: action.into(),
            reason: reason.into(),
            message: message.into(),
            failure: (!closed.is_empty()).then(|| Failure {
                class: FailureClass::Capacity.into(),
                reason: reason.into(),
                message: format!("{instance_id}: {message}"),
                ..Failure::default()
            }),
            close_by_labels: closed.iter().map(ToString::to_string).collect(),
            instance_id,
            ..Event::default()
        }
    }
}

fn ailment(status: &InstanceStatus) -> Option<Kind> {
    let mut checks =
        [status.instance_status(), status.system_status()].into_iter().flatten().flat_map(|it| it.details());
    let is_impaired = checks.any(|check| {
        check.status == Some(StatusType::Failed)
            && check.impaired_since().is_some_and(|since| is_older(timestamp(since), IMPAIRED_AFTER))
    });
    // EC2 goes on listing an event for a week, with its outcome before the description.
    let is_over = |text: &str| text.starts_with("[Completed]") || text.starts_with("[Canceled]");
    let is_scheduled = status.events().iter().any(|event| !event.description().is_some_and(is_over));
    if is_impaired { Some(Kind::Impaired) } else { is_scheduled.then_some(Kind::ScheduledChange) }
}
