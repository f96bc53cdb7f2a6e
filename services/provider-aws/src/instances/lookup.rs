//! Finds instances.
//!
//! EC2's reads lag behind its writes, and it forgets a terminated instance after about an hour. So an instance that it
//! does not list is either very new or long gone, and only waiting tells which.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::operation::describe_instances::builders::DescribeInstancesFluentBuilder;
use tenon_proto::provider::v1::InstanceRef;
use tenon_provider_kit::{Batcher, Cache, Recent};
use tokio::time::Instant;
use tonic::Status;

use super::machine::{Machine, State, locate};
use crate::api::{Api, MAX_FILTER_VALUES, Result, filter, is_older};
use crate::args::Settings;
use crate::keys::{self, checked_key};

pub(super) const LINGER: Duration = Duration::from_millis(25);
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
    settings: Arc<Settings>,
    /// Grouped by zone.
    by_id: Batcher<String, Result<Option<Machine>>>,
    by_launch: Batcher<String, Result<Vec<Machine>>>,
    /// Since when this replica has been looking for something in vain.
    missed: Recent<Instant>,
    /// By key, the provider IDs of the launches whose end this replica saw.
    outcomes: Recent<Arc<[String]>>,
    snapshot: Cache<BTreeMap<String, Machine>>,
}

impl Instances {
    pub fn new(api: Arc<Api>, settings: Arc<Settings>) -> Self {
        Self {
            by_id: Batcher::new(LINGER, MAX_FILTER_VALUES),
            by_launch: Batcher::new(LINGER, MAX_FILTER_VALUES),
            missed: Recent::new(MEMORY + settings.consistency_window),
            outcomes: Recent::new(MEMORY),
            snapshot: Cache::default(),
            api,
            settings,
        }
    }

    /// The cluster's instances that are not terminated, as of now.
    pub async fn list(&self) -> Result<Vec<Machine>> {
        let mut all = self.tagged(keys::CLUSTER_TAG, [self.settings.cluster_name.clone()].into()).await?;
        all.retain(|machine| machine.is_ours && machine.state != State::Terminated);
        Ok(all)
    }

    /// The same by ID, as of lately. Never grounds for taking one to be gone.
    pub async fn snapshot(&self) -> Result<Arc<BTreeMap<String, Machine>>> {
        let load = async { Ok(self.list().await?.into_iter().map(|machine| (machine.id.clone(), machine)).collect()) };
        self.snapshot.get("", self.settings.instance_refresh_interval, load).await
    }

    pub async fn by_id(&self, provider_id: &str) -> Result<Sighting, Status> {
        // Saying "gone" of another cloud's machine would get its Node deleted.
        let foreign = || Status::invalid_argument(format!("provider_id: {provider_id:?} is not EC2's"));
        let (zone, id) = locate(provider_id).ok_or_else(foreign)?;
        let call = |ids: Vec<String>| async move {
            let found = self.named(&ids).await;
            let own = |id: &String| Ok(found.as_ref().map_err(Clone::clone)?.iter().find(|it| it.id == *id).cloned());
            ids.iter().map(own).collect()
        };
        Ok(match self.by_id.ask(zone, id.to_owned(), call).await? {
            Some(machine) => {
                self.missed.remove(id);
                if machine.state == State::Terminated { Sighting::Gone } else { Sighting::Found(machine.into()) }
            }
            None if self.has_waited_for(id) => Sighting::Gone,
            None => Sighting::Unseen,
        })
    }

    /// What EC2 lists so far of a key's instances, terminated ones too, by ID.
    pub async fn launched_by(&self, key: &str) -> Result<Vec<Machine>> {
        let call = |keys: Vec<String>| async move {
            let found = self.tagged(keys::LAUNCH_TAG, keys.clone()).await;
            let own = |key: &String| {
                let is_own = |it: &&Machine| it.is_ours && it.launch.as_ref().is_some_and(|(own, _)| own == key);
                Ok(found.as_ref().map_err(Clone::clone)?.iter().filter(is_own).cloned().collect())
            };
            keys.iter().map(own).collect()
        };
        self.by_launch.ask("", key.to_owned(), call).await
    }

    /// All of a key's instances, or `None` while more may turn up. Dealing out a part would give claims the wrong ones.
    pub async fn settled(&self, key: &str, asked: usize) -> Result<Option<Vec<Machine>>> {
        let found = self.launched_by(key).await?;
        let is_whole = found.len() >= asked || self.has_waited_for(&format!("{key} {}", found.len()));
        Ok(is_whole.then_some(found))
    }

    /// Saves this replica from waiting for what it knows was never bought.
    pub fn remember(&self, key: &str, bought: &[Machine]) {
        self.outcomes.set(key, bought.iter().map(Machine::provider_id).collect());
    }

    pub async fn find(&self, reference: &InstanceRef) -> Result<Sighting, Status> {
        if !reference.provider_id.is_empty() {
            return self.by_id(&reference.provider_id).await;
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
            Some(ids) if position < ids.len() => return self.by_id(&ids[position]).await,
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
        self.missed.update(what, |since| since.unwrap_or_else(Instant::now)).elapsed()
            >= self.settings.consistency_window
    }

    async fn tagged(&self, key: &str, values: Vec<String>) -> Result<Vec<Machine>> {
        let request = self.api.ec2.describe_instances().filters(filter(format!("tag:{key}"), values)).max_results(1000);
        describe(&self.api, &self.settings.cluster_name, request).await
    }

    /// While a zone is impaired, EC2 answers only calls that name instances of other zones. But one ID that it does not
    /// know fails a call, so those that an error names are left out, and otherwise the call is halved.
    async fn named(&self, ids: &[String]) -> Result<Vec<Machine>> {
        let (mut found, mut parts) = (vec![], vec![ids.to_vec()]);
        while let Some(part) = parts.pop() {
            let request = self.api.ec2.describe_instances().set_instance_ids(Some(part.clone()));
            match describe(&self.api, &self.settings.cluster_name, request).await {
                Err(error) if error.code.starts_with("InvalidInstanceID") => {
                    let words: Vec<_> = error.message.split(|c: char| c != '-' && !c.is_ascii_alphanumeric()).collect();
                    let others: Vec<_> = part.iter().filter(|id| !words.contains(&id.as_str())).cloned().collect();
                    let size = if others.len() < part.len() { part.len() } else { part.len().div_ceil(2) };
                    parts.extend(others.chunks(size).filter(|_| part.len() > 1).map(<[_]>::to_vec));
                }
                listed => found.extend(listed?),
            }
        }
        Ok(found)
    }
}

/// Sorted by ID.
async fn describe(api: &Api, cluster: &str, request: DescribeInstancesFluentBuilder) -> Result<Vec<Machine>> {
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
