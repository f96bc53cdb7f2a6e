//! Finds and terminates instances.
//!
//! EC2's reads lag behind its writes, and it forgets a terminated instance after about an hour. So an instance that it
//! does not list is either very new or long gone, and only waiting tells which.

mod machine;
mod tags;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::types::Filter;
pub use machine::{Machine, State, instance_id, is_instance_id};
use tenon_proto::provider::v1::InstanceRef;
use tokio::time::Instant;
use tonic::Status;

use crate::api::{Api, Coalescer, Error, Pace, Result, filter, is_older};
use crate::args::Settings;
use crate::cache::{Cache, Recent};
use crate::cloud::Cloud;
use crate::keys;
use crate::launch::checked_key;

const MEMORY: Duration = Duration::from_secs(600);
/// Before this age, EC2 has forgotten none of a batch's instances.
const WHOLE_BATCH_AGE: Duration = Duration::from_secs(45 * 60);

pub enum Sighting {
    Found(Box<Machine>),
    /// EC2 does not list it, and may yet.
    Unseen,
    Gone,
}

pub struct Instances {
    api: Arc<Api>,
    cluster: String,
    window: Duration,
    by_id: Coalescer<Option<Machine>>,
    by_launch: Coalescer<Vec<Machine>>,
    terminations: Coalescer<Option<Error>>,
    /// Since when this replica has been looking for something in vain.
    missed: Recent<Instant>,
    /// By key, the instance IDs of the launches whose end this replica saw.
    outcomes: Recent<Arc<[String]>>,
    snapshot: Cache<BTreeMap<String, Machine>>,
}

impl Instances {
    pub fn new(api: &Arc<Api>, settings: &Settings) -> Self {
        let context = || (api.clone(), settings.cluster_name.clone());
        let (for_ids, for_launches, for_terminations) = (context(), context(), api.clone());
        Self {
            api: api.clone(),
            cluster: settings.cluster_name.clone(),
            window: settings.consistency_window,
            by_id: Coalescer::new(move |ids| {
                let (api, cluster) = for_ids.clone();
                // As a filter: among IDs, one that EC2 does not know would fail the call.
                async move {
                    let found = describe(&api, &cluster, filter("instance-id", ids)).await?;
                    Ok(found.into_iter().map(|machine| (machine.id.clone(), Some(machine))).collect())
                }
            }),
            by_launch: Coalescer::new(move |keys| {
                let (api, cluster) = for_launches.clone();
                async move {
                    let mut launches = HashMap::<_, Vec<_>>::new();
                    for machine in describe(&api, &cluster, filter(format!("tag:{}", keys::LAUNCH_TAG), keys)).await? {
                        if let Some((key, _)) = machine.launch.clone().filter(|_| machine.is_ours) {
                            launches.entry(key).or_default().push(machine);
                        }
                    }
                    Ok(launches)
                }
            }),
            terminations: Coalescer::new(move |ids| terminate(for_terminations.clone(), ids)),
            missed: Recent::new(MEMORY + settings.consistency_window),
            outcomes: Recent::new(MEMORY),
            snapshot: Cache::new(settings.instance_refresh_interval),
        }
    }

    /// The cluster's instances that are not terminated, as of now.
    pub async fn list(&self) -> Result<Vec<Machine>> {
        let mut all =
            describe(&self.api, &self.cluster, filter(format!("tag:{}", keys::CLUSTER_TAG), [&self.cluster])).await?;
        all.retain(|machine| machine.is_ours && machine.state != State::Terminated);
        Ok(all)
    }

    /// The same by ID, as of lately. Never grounds for taking one to be gone.
    pub async fn snapshot(&self) -> Result<Arc<BTreeMap<String, Machine>>> {
        let load = async { Ok(self.list().await?.into_iter().map(|machine| (machine.id.clone(), machine)).collect()) };
        self.snapshot.get("", load).await
    }

    pub async fn by_id(&self, id: &str) -> Result<Sighting> {
        Ok(match self.last_seen(id).await? {
            Sighting::Found(machine) if machine.state == State::Terminated => Sighting::Gone,
            sighting => sighting,
        })
    }

    /// As [`Self::by_id`], but a terminated instance is found for as long as EC2 lists it.
    pub async fn last_seen(&self, id: &str) -> Result<Sighting> {
        Ok(match self.by_id.ask(id).await? {
            Some(machine) => {
                self.missed.remove(id);
                Sighting::Found(machine.into())
            }
            None if self.has_waited_for(id) => Sighting::Gone,
            None => Sighting::Unseen,
        })
    }

    /// What EC2 lists so far of a key's instances, terminated ones too, by ID.
    pub async fn launched_by(&self, key: &str) -> Result<Vec<Machine>> {
        self.by_launch.ask(key).await
    }

    /// All of a key's instances, or `None` while more may turn up. Dealing out a part would give claims the wrong ones.
    pub async fn settled(&self, key: &str, asked: usize) -> Result<Option<Vec<Machine>>> {
        let found = self.launched_by(key).await?;
        let is_whole = found.len() >= asked || self.has_waited_for(&format!("{key} {}", found.len()));
        Ok(is_whole.then_some(found))
    }

    /// Saves this replica from waiting for what it knows was never bought.
    pub fn remember(&self, key: &str, bought: &[Machine]) {
        self.outcomes.set(key, bought.iter().map(|machine| machine.id.clone()).collect());
    }

    pub async fn find(&self, reference: &InstanceRef) -> Result<Sighting, Status> {
        if !reference.provider_id.is_empty() {
            // Saying "gone" of another cloud's machine would get its Node deleted.
            let foreign =
                || Status::invalid_argument(format!("instance.provider_id: {:?} is not EC2's", reference.provider_id));
            return Ok(self.by_id(instance_id(&reference.provider_id).ok_or_else(foreign)?).await?);
        }
        let (key, asked, position) = match &reference.batch {
            None => (checked_key("instance.claim_uid", &reference.claim_uid)?, 1, 0),
            Some(batch) => {
                let position = batch.claim_uids.iter().position(|uid| *uid == reference.claim_uid);
                let position = position.ok_or(Status::invalid_argument("instance.claim_uid: is not in the batch"))?;
                (checked_key("instance.batch.id", &batch.id)?, batch.claim_uids.len(), position)
            }
        };
        let found = match self.outcomes.get(key) {
            Some(ids) if position < ids.len() => return Ok(self.by_id(&ids[position]).await?),
            Some(_) if reference.batch.is_some() => return Ok(Sighting::Gone),
            // A later attempt for the claim, on another replica, may have fared better.
            Some(_) => self.launched_by(key).await?,
            None => match self.settled(key, asked).await? {
                Some(found) => found,
                None => return Ok(Sighting::Unseen),
            },
        };
        // Where the deal is in doubt, the claim has none: the core collects any orphan, and no sibling loses its instance.
        let may_have_gaps =
            found.len() < asked && found.iter().any(|machine| is_older(machine.launched, WHOLE_BATCH_AGE));
        let is_anothers = |machine: &Machine| {
            asked > 1 && machine.claim_name.as_ref().is_some_and(|name| *name != reference.claim_name)
        };
        let own = found.into_iter().nth(position).filter(|machine| !may_have_gaps && !is_anothers(machine));
        Ok(own
            .filter(|machine| machine.state != State::Terminated)
            .map_or(Sighting::Gone, |it| Sighting::Found(it.into())))
    }

    fn has_waited_for(&self, what: &str) -> bool {
        self.missed.update(what, |since| since.unwrap_or_else(Instant::now)).elapsed() >= self.window
    }
}

impl Cloud {
    /// Returns whether it is gone.
    pub async fn delete_instance(&self, reference: &InstanceRef) -> Result<bool, Status> {
        let machine = match self.instances.find(reference).await? {
            Sighting::Found(machine) => machine,
            sighting => return Ok(matches!(sighting, Sighting::Gone)),
        };
        if !machine.is_ours {
            let message =
                format!("{} lacks the tags of cluster {}, so it is left alone", machine.id, self.settings.cluster_name);
            return Err(Status::failed_precondition(message));
        }
        if machine.state == State::Present && !self.is_shifted(&machine).await {
            match self.instances.terminations.ask(&machine.id).await? {
                Some(error) if !error.is_not_found() => return Err(error.into()),
                _ => tracing::info!(instance = machine.id, "terminating"),
            }
        }
        Ok(false)
    }

    /// Calls into an impaired zone may hang, and its instances may be needed again when the shift ends.
    pub async fn is_shifted(&self, machine: &Machine) -> bool {
        let shifted = self.sources.shifted_zones().await;
        machine.zone_id.as_ref().is_some_and(|zone| shifted.contains(zone))
    }
}

/// Sorted by ID.
async fn describe(api: &Api, cluster: &str, filter: Filter) -> Result<Vec<Machine>> {
    let request = api.ec2.describe_instances().filters(filter).max_results(1000);
    let found = api.list(
        "DescribeInstances",
        |token| request.clone().set_next_token(token).send(),
        |page| {
            let instances = page.reservations.into_iter().flatten().flat_map(|it| it.instances.unwrap_or_default());
            (Some(instances.filter_map(|instance| Machine::of(instance, cluster)).collect()), page.next_token)
        },
    );
    let mut found: Vec<Machine> = found.await?;
    found.sort_by(|a, b| a.id.cmp(&b.id));
    found.dedup_by(|a, b| a.id == b.id);
    Ok(found)
}

/// One instance that cannot be terminated fails the whole call, so a failed call is halved until the culprit is alone.
async fn terminate(api: Arc<Api>, ids: Vec<String>) -> Result<HashMap<String, Option<Error>>> {
    let (mut errors, mut parts) = (HashMap::new(), vec![ids.as_slice()]);
    while let Some(part) = parts.pop() {
        api.pace.take(Pace::TERMINATED_INSTANCES, part.len()).await;
        let request = api.ec2.terminate_instances().set_instance_ids(Some(part.to_vec()));
        match api.call("TerminateInstances", request.send()).await {
            Ok(_) => {}
            Err(error) if part.len() > 1 && !error.is_transient() => parts.extend(part.chunks(part.len().div_ceil(2))),
            Err(error) => errors.extend(part.iter().map(|id| (id.clone(), Some(error.clone())))),
        }
    }
    Ok(errors)
}
