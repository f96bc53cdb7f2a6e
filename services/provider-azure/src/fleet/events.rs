//! Events, read off the state of resources and Nodes.
//!
//! Azure has no queue. A state lasts until the core has dealt with it, so nothing is lost with a replica or a stream.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, Stream, StreamExt};
use jiff::Timestamp;
use tenon_model::{Operator, Requirement, duration, keys};
use tenon_proto::Convert;
use tenon_proto::provider::v1::{Event, EventKind, Failure, FailureClass, InstanceRef};
use tenon_provider_kit::Recent;
use tokio::time::{sleep, timeout};

use super::instances::Fleet;
use super::record::{Record, State};
use crate::args::{Mode, Settings};
use crate::arm::{Arm, Result, text};
use crate::catalog::Market;
use crate::catalog::quota::of_capacity_type;
use crate::cluster::{Cluster, NodeFacts, Notice};
use crate::names::tag;
use crate::refusal::closing;

/// After which an event that is still true is sent again. The acknowledgement may have gone to another replica.
const REPEAT: Duration = Duration::from_secs(15);
const REPEAT_ACKNOWLEDGED: Duration = Duration::from_secs(300);
/// Each round is one poll longer for so many instances, whose lists Azure rations.
const INSTANCES_PER_POLL: usize = 100;
const EVICTION_PAUSE: Duration = Duration::from_secs(180);
/// While Nodes cannot be seen, only a resource this young is taken to have failed at its launch.
const SURELY_LAUNCHING: Duration = Duration::from_secs(300);
/// The most that Azure gives.
const EVICTION_NOTICE: jiff::SignedDuration = jiff::SignedDuration::from_secs(30);
const CONCURRENCY: usize = 8;
const MAX_ID_BYTES: usize = 256;

/// Something that may be worth an event.
enum Sign<'a> {
    Failed(&'a Record),
    NotJoined(&'a Record),
    Evicted(&'a Record),
    /// A spot Node whose VM is in no list.
    Vanished(&'a str, &'a NodeFacts),
}

impl Sign<'_> {
    fn id(&self) -> String {
        let name = |record: &Record| {
            format!(
                "{}/{}",
                record.machine.as_ref().unwrap_or(&record.vm),
                record.tag(tag::CLAIM_UID).unwrap_or_default()
            )
        };
        match self {
            Self::Failed(record) => format!("failed/{}", name(record)),
            Self::NotJoined(record) => format!("not-joined/{}", name(record)),
            Self::Evicted(record) => format!("evicted/{}", name(record)),
            Self::Vanished(vm, _) => format!("vanished/{vm}"),
        }
    }
}

/// `nodes` is `None` if they cannot be seen.
fn signs<'a>(
    records: &[&'a Record],
    nodes: Option<&'a HashMap<String, NodeFacts>>,
    patience: Duration,
) -> Vec<Sign<'a>> {
    let mut signs = vec![];
    for record in records {
        let age = record.created.map_or(Duration::ZERO, |created| duration::between(created, Timestamp::now()));
        let has_joined = nodes.map(|nodes| nodes.contains_key(&record.vm));
        signs.extend(match (record.state, has_joined) {
            // On a node that works, Failed is about an extension or a disk.
            (State::Failed, Some(false)) => Some(Sign::Failed(record)),
            (State::Failed, None) if age < SURELY_LAUNCHING => Some(Sign::Failed(record)),
            (State::Succeeded | State::Busy, Some(false)) if age > patience => Some(Sign::NotJoined(record)),
            (State::Evicted, _) => Some(Sign::Evicted(record)),
            _ => None,
        });
    }
    let listed: HashSet<_> = records.iter().map(|record| &record.vm).collect();
    for (vm, node) in nodes.into_iter().flatten().filter(|(_, node)| !node.is_leaving) {
        if node.spot.is_some() && !listed.contains(vm) {
            signs.push(Sign::Vanished(vm, node));
        }
    }
    signs
}

/// Where Azure takes spot machines back, it has none to sell.
fn sold_out((size, zone): &(String, String)) -> Failure {
    let is = |key, value: &str| Requirement::new(key, Operator::In, [value]);
    let scope = vec![is(keys::INSTANCE_TYPE, size), is(keys::ZONE, zone), of_capacity_type(true)];
    closing(
        FailureClass::Capacity,
        "SpotInterrupted",
        format!("Azure has evicted a spot {size} in zone {zone}"),
        scope,
        EVICTION_PAUSE,
    )
}

pub struct Events {
    settings: Arc<Settings>,
    arm: Arc<Arm>,
    cluster: Arc<Cluster>,
    market: Arc<Market>,
    fleet: Arc<Fleet>,
    /// By ID.
    acknowledged: Recent<()>,
}

impl Events {
    pub fn new(
        settings: Arc<Settings>,
        arm: Arc<Arm>,
        cluster: Arc<Cluster>,
        market: Arc<Market>,
        fleet: Arc<Fleet>,
    ) -> Self {
        Self { settings, arm, cluster, market, fleet, acknowledged: Recent::new(REPEAT_ACKNOWLEDGED) }
    }

    /// Returns whether it can be an event's.
    pub fn acknowledge(&self, id: &str) -> bool {
        let is_valid = id.contains('/') && id.len() <= MAX_ID_BYTES;
        if is_valid {
            self.acknowledged.set(id, ());
        }
        is_valid
    }

    /// Whether to send an event on a stream that has lately `sent` others. If so, it counts as sent.
    fn is_due(&self, id: &str, sent: &Recent<()>) -> bool {
        let is_due = sent.get(id).is_none() && self.acknowledged.get(id).is_none();
        if is_due {
            sent.set(id, ());
        }
        is_due
    }

    pub fn watch(self: Arc<Self>) -> impl Stream<Item = Event> + Send {
        stream::select(self.clone().notices(), self.states())
    }

    /// Straight from the watch of Nodes: a notice gives 30 s at best, and cannot wait for Azure's lists.
    fn notices(self: Arc<Self>) -> impl Stream<Item = Event> + Send {
        let mut changes = self.cluster.notice_changes();
        changes.mark_changed();
        let rounds = stream::unfold((self, changes, Recent::new(REPEAT)), |(this, mut changes, sent)| async move {
            let _ = timeout(REPEAT, changes.changed()).await;
            let mut events: Vec<_> =
                this.cluster.with_notices().iter().filter_map(|(vm, node)| this.notice(vm, node)).collect();
            events.retain(|event| this.is_due(&event.id, &sent));
            Some((stream::iter(events), (this, changes, sent)))
        });
        rounds.flatten()
    }

    /// Also for a node that is being drained, whose pods then have a deadline.
    fn notice(&self, vm: &str, node: &NodeFacts) -> Option<Event> {
        let instance = Some(InstanceRef { provider_id: self.settings.provider_id(vm), ..InstanceRef::default() });
        Some(match node.notice.as_ref()? {
            Notice::Eviction(deadline) => Event {
                id: format!("preempted/{vm}"),
                kind: EventKind::Interruption.into(),
                instance,
                reason: "SpotInterrupted".into(),
                message: "Azure is about to evict the spot VM".into(),
                failure: node.spot.as_ref().map(sold_out),
                deadline: deadline.unwrap_or_else(|| Timestamp::now() + EVICTION_NOTICE).to_wire(),
                ..Event::default()
            },
            Notice::Advice(words) => Event {
                id: format!("advised/{vm}"),
                kind: EventKind::Notice.into(),
                instance,
                reason: "SpotRebalanceRecommendation".into(),
                message: format!("Azure may evict the spot VM, but has not said that it will: {words}"),
                ..Event::default()
            },
        })
    }

    fn states(self: Arc<Self>) -> impl Stream<Item = Event> + Send {
        let rounds = stream::unfold((self, Recent::new(REPEAT), 0), |(this, sent, polls)| async move {
            sleep(this.settings.poll_interval * polls).await;
            let (events, instances) = this.round(&sent).await;
            Some((stream::iter(events), (this, sent, (1 + instances / INSTANCES_PER_POLL).min(6) as u32)))
        });
        rounds.flatten()
    }

    /// The events that are due, and the number of instances.
    async fn round(&self, sent: &Recent<()>) -> (Vec<Event>, usize) {
        let settings = &self.settings;
        // Beside machines, plain VMs are only left over, and their list is as long as that of the machines.
        let vm_age =
            if settings.provision_mode != Mode::Scriptless { settings.poll_interval * 12 } else { Duration::ZERO };
        let (machines, vms) = tokio::join!(self.fleet.machines(Duration::ZERO), self.fleet.vms(vm_age));
        let lists =
            [machines, vms].map(|list| list.inspect_err(|error| tracing::warn!(%error, "cannot list instances")).ok());
        let records: Vec<_> = lists.iter().flatten().flat_map(|list| list.iter()).collect();
        let nodes = self.cluster.nodes();
        let is_whole = lists.iter().all(Option::is_some);

        let mut due = vec![];
        for sign in signs(&records, nodes.as_ref(), settings.join_warning_period) {
            if (is_whole || !matches!(sign, Sign::Vanished(..))) && self.is_due(&sign.id(), sent) {
                due.push(self.event(sign));
            }
        }
        let outcomes: Vec<_> = stream::iter(due).buffer_unordered(CONCURRENCY).collect().await;
        let events = outcomes
            .into_iter()
            .filter_map(|it| it.inspect_err(|error| tracing::warn!(%error, "cannot read an event")).ok()?);
        (events.collect(), records.len())
    }

    async fn event(&self, sign: Sign<'_>) -> Result<Option<Event>> {
        let settings = &self.settings;
        let of_vm = |vm: &str| InstanceRef {
            provider_id: if vm.is_empty() { String::new() } else { settings.provider_id(vm) },
            ..InstanceRef::default()
        };
        let of = |record: &Record| InstanceRef {
            claim_uid: record.tag(tag::CLAIM_UID).unwrap_or_default().into(),
            ..of_vm(&record.vm)
        };
        let evicted = "Azure has evicted the spot VM";
        let (kind, reason, instance, message, failure) = match sign {
            Sign::Failed(record) => {
                let mut failure = self.fleet.failure_of(record).await?;
                self.market.quotas.release(record.tag(tag::CLAIM_UID).unwrap_or_default());
                if failure.class() == FailureClass::Unspecified {
                    failure.message =
                        format!("{}. {}", failure.message.trim_end_matches('.'), self.likely_causes().await);
                }
                (EventKind::LaunchFailed, "AsyncProvisioningError", of(record), failure.message.clone(), Some(failure))
            }
            Sign::NotJoined(record) => {
                let made = if record.state == State::Succeeded { "has made" } else { "is still making" };
                let error =
                    record.error.as_ref().map(|error| format!(" Its last error was {error}.")).unwrap_or_default();
                let message = format!(
                    "Azure {made} {}, but it has not joined the cluster after {}.{error} {}",
                    record.machine.as_ref().unwrap_or(&record.vm),
                    duration::format(settings.join_warning_period),
                    self.likely_causes().await
                );
                (EventKind::Notice, "NodeNotJoined", of(record), message, None)
            }
            Sign::Evicted(record) if !record.spot => {
                (EventKind::Failed, "InstanceGone", of(record), "The machine's VM has been deleted".into(), None)
            }
            Sign::Evicted(record) => {
                let offering = (record.size.clone(), settings.zone_label(record.zone.as_deref()));
                (EventKind::Failed, "SpotInterrupted", of(record), evicted.into(), Some(sold_out(&offering)))
            }
            Sign::Vanished(vm, node) => match self.fleet.get_vm(vm).await? {
                None => {
                    (EventKind::Failed, "SpotInterrupted", of_vm(vm), evicted.into(), node.spot.as_ref().map(sold_out))
                }
                Some(_) => return Ok(None),
            },
        };
        Ok(Some(Event {
            id: sign.id(),
            kind: kind.into(),
            instance: Some(instance),
            reason: reason.into(),
            message,
            failure,
            ..Event::default()
        }))
    }

    async fn likely_causes(&self) -> String {
        let settings = &self.settings;
        let mut causes = vec![];
        // Only a hint, which the provider's roles may not allow.
        if !settings.resource_group.is_empty()
            && let Ok(cluster) =
                self.arm.get(self.arm.url(&settings.managed_cluster(), &settings.aks_api_version, &[])).await
            && let state @ ("Failed" | "Canceled") = text(&cluster["properties"]["provisioningState"])
        {
            causes.push(format!("the cluster's own provisioningState is {state}"));
        }
        causes.push(
            "a firewall, security group, route or DNS keeps the subnet from the API server or mcr.microsoft.com".into(),
        );
        if settings.provision_mode == Mode::Scriptless {
            causes.push("a stale bootstrap token, which `az aks update` renews".into());
            causes.push("a wrong --cluster-endpoint".into());
        }
        format!("Likely causes: {}. See /var/log/azure/cluster-provision.log on the VM", causes.join("; "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_may_be_working_is_never_called_a_failed_launch() {
        let record =
            |vm: &str, state, created| Record { vm: vm.into(), state, created: Some(created), ..Record::default() };
        let (old, new) = (Timestamp::UNIX_EPOCH, Timestamp::now());
        let records = [
            record("joined", State::Failed, old),
            record("old", State::Failed, old),
            record("new", State::Failed, new),
            record("slow", State::Succeeded, old),
            record("booting", State::Succeeded, new),
        ];
        let nodes = HashMap::from([("joined".to_owned(), NodeFacts::default())]);
        let ids = |nodes| signs(&records.each_ref(), nodes, SURELY_LAUNCHING).iter().map(Sign::id).collect::<Vec<_>>();
        assert_eq!(ids(Some(&nodes)), ["failed/old/", "failed/new/", "not-joined/slow/"]);
        assert_eq!(ids(None), ["failed/new/"]);
    }
}
