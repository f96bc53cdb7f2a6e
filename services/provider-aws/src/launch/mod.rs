//! Buys instances, once.
//!
//! A launch has a key, a claim's UID or a batch's ID, which is both the fleet's client token and a tag on its instances.
//! One key buys with one fleet and so one capacity type: a second fleet for on-demand could not know, while EC2's reads
//! lag, whether a lost reply had bought spot. The core falls back with a new claim instead.

mod fleet;
mod order;
mod plan;
mod recipe;
mod refusal;
mod template;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use fleet::Fleet;
pub use order::Order;
use parking_lot::Mutex;
pub use recipe::{Recipe, fleet_request};
pub use template::Blueprint;
use template::Drafter;
use tenon_model::Labels;
use tenon_proto::provider::v1::{self as pb, ClusterFacts, Failure, FailureClass};
use tonic::Status;

use crate::api::{Error, Tags};
use crate::args::Settings;
use crate::cache::{Cache, Recent};
use crate::class::{Class, Flaw};
use crate::cloud::Cloud;
use crate::crd::Subnet;
use crate::instances::Machine;
use crate::{digest, drift, keys};

pub const MAX_BATCH: usize = 1000;
const MAX_TOKEN_BYTES: usize = 64;
const MAX_RECIPE_BYTES: usize = 64 << 10;
/// As long as the core closes an offering.
const SUBNET_FULL_FOR: Duration = Duration::from_secs(180);
const TOKEN_MEMORY: Duration = Duration::from_secs(600);

pub struct Launcher {
    /// The names of templates that were lately seen to exist.
    templates: Recent<()>,
    template_turn: tokio::sync::Mutex<()>,
    free_addresses: Cache<Mutex<BTreeMap<String, i64>>>,
    full_subnets: Recent<()>,
    /// By claim UID: how many of its tokens are known to have bought nothing.
    spent_tokens: Recent<u32>,
}

impl Launcher {
    pub fn new(settings: &Settings) -> Self {
        Self {
            templates: Recent::new(settings.sweep_interval / 5),
            template_turn: tokio::sync::Mutex::default(),
            free_addresses: Cache::new(settings.subnet_refresh_interval),
            full_subnets: Recent::new(SUBNET_FULL_FOR),
            spent_tokens: Recent::new(TOKEN_MEMORY),
        }
    }

    fn is_full(&self, subnet: &Subnet) -> bool {
        self.full_subnets.get(&subnet.id).is_some()
    }
}

/// One key's launch.
struct Launch<'a> {
    key: &'a str,
    token: String,
    tags: Tags,
    count: usize,
    recipe: &'a Recipe,
    order: &'a Order,
    class: &'a Class,
    facts: &'a ClusterFacts,
}

impl Cloud {
    pub async fn create_instance(
        &self,
        request: pb::CreateInstanceRequest,
    ) -> Result<pb::CreateInstanceResponse, Status> {
        let (claim, facts) = (request.claim.unwrap_or_default(), request.cluster.unwrap_or_default());
        let order = Order::from_wire(&claim, request.closed_offerings)?;
        let key = checked_key("claim.uid", &claim.uid)?;
        // First, because the failures below promise that there is no instance.
        let earlier = self.instances.launched_by(key).await?;
        let class = Class::from_wire(request.node_class).map_err(|failure| match earlier.is_empty() {
            true => failure,
            false => Failure { class: FailureClass::Unspecified.into(), ..failure },
        })?;
        let (machines, failures, annotations) = if earlier.is_empty() {
            let nothing_bought = |_: &Failure| self.instances.remember(key, &[]);
            let recipe = self.prepare(&order, &class, &facts, 1).await.inspect_err(nothing_bought)?;
            // A token that was throttled inside an HTTP 200 would give that answer for ever. Every replica tries the
            // same ones in the same order, and goes on only from one that bought nothing.
            let spent = self.launcher.spent_tokens.get(key).unwrap_or(0);
            let token = if spent == 0 { key.to_owned() } else { format!("{:016x}-{spent}", digest(&key)) };
            let tags = [(keys::LAUNCH_TAG.into(), key.into())].into();
            let launch =
                Launch { key, token, tags, count: 1, recipe: &recipe, order: &order, class: &class, facts: &facts };
            let (machines, failures) = self.launch(&launch).await?;
            if machines.is_empty() {
                let failure = refusal::merge(failures).unwrap_or_default();
                if !matches!(failure.class(), FailureClass::Capacity | FailureClass::Quota) {
                    self.launcher.spent_tokens.set(key, spent + 1);
                }
                return Err(failure.into());
            }
            (machines, failures, recipe.annotations)
        } else {
            (earlier, vec![], drift::hash_annotations(&class, &self.ca_bundle(&facts)))
        };
        let mut instances = self.deal(machines, std::slice::from_ref(&claim.uid), &class, &annotations).await?;
        Ok(pb::CreateInstanceResponse { instance: instances.pop(), failures })
    }

    pub async fn prepare_batch(&self, request: pb::PrepareBatchRequest) -> Result<Vec<u8>, Status> {
        let claims = request.claims;
        let Some(claim) = claims.first().filter(|_| claims.len() <= MAX_BATCH) else {
            return Err(Status::invalid_argument(format!("claims: there must be from 1 to {MAX_BATCH}")));
        };
        let (order, facts) = (Order::from_wire(claim, request.closed_offerings)?, request.cluster.unwrap_or_default());
        let prepared =
            async { self.prepare(&order, &Class::from_wire(request.node_class)?, &facts, claims.len()).await };
        let nothing_bought = |_: &Failure| claims.iter().for_each(|claim| self.instances.remember(&claim.uid, &[]));
        let recipe = serde_json::to_vec(&prepared.await.inspect_err(nothing_bought)?).ok();
        let recipe = recipe.filter(|recipe| recipe.len() <= MAX_RECIPE_BYTES);
        recipe.ok_or_else(|| Status::internal(format!("the request to EC2 does not fit in {MAX_RECIPE_BYTES} bytes")))
    }

    pub async fn create_batch(&self, request: pb::CreateBatchRequest) -> Result<pb::CreateBatchResponse, Status> {
        let (batch, facts) = (request.batch.unwrap_or_default(), request.cluster.unwrap_or_default());
        let (key, count) = (checked_key("batch.id", &batch.id)?, batch.claim_uids.len());
        if !(1..=MAX_BATCH).contains(&count) {
            return Err(Status::invalid_argument(format!("batch.claim_uids: there must be from 1 to {MAX_BATCH}")));
        }
        let recipe: Recipe = serde_json::from_slice(&batch.recipe)
            .map_err(|error| Status::invalid_argument(format!("batch.recipe: {error}")))?;
        let order = Order::from_wire(&request.claim.unwrap_or_default(), vec![])?;
        // Without a class of failure, which would promise that no earlier attempt bought anything.
        let class =
            Class::from_wire(request.node_class).map_err(|failure| Status::invalid_argument(failure.message))?;
        let tags = [(keys::LAUNCH_TAG.into(), key.into()), (keys::BATCH_TAG.into(), count.to_string())].into();
        let launch = Launch {
            key,
            token: key.into(),
            tags,
            count,
            recipe: &recipe,
            order: &order,
            class: &class,
            facts: &facts,
        };
        let (machines, failures) = self.launch(&launch).await?;
        for unfilled in batch.claim_uids.iter().skip(machines.len()) {
            self.instances.remember(unfilled, &[]);
        }
        let instances = self.deal(machines, &batch.claim_uids, &class, &recipe.annotations).await?;
        Ok(pb::CreateBatchResponse { instances, failures })
    }

    /// The final outcome of a token, with at least one failure if it fell short. After an error it is unknown.
    async fn launch(&self, launch: &Launch<'_>) -> Result<(Vec<Machine>, Vec<Failure>), Failure> {
        let Launch { key, count, recipe, class, .. } = *launch;
        let shapes = self.sources.shapes.get().await?;
        let send = || self.send(recipe, &launch.token, &launch.tags, count);
        let mut shortfall = Failure {
            reason: "LaunchFailed".into(),
            message: "CreateFleet launched too few instances, and gave no reason".into(),
            ..Failure::default()
        };
        let sent = match send().await {
            Err(error) if is_stale_template(&error) => match self.remake_templates(launch).await? {
                Ok(()) => send().await,
                Err(flaw) => {
                    shortfall = flaw.of(&class.name);
                    Ok(Fleet::default())
                }
            },
            sent => sent,
        };
        let Fleet { machines, refusals } = match sent {
            Ok(fleet) if !fleet.machines.is_empty() || !fleet.refusals.is_empty() => fleet,
            Err(error) if error.code != "IdempotentParameterMismatch" => return Err(error.into()),
            // The token cannot be made to repeat its answer, so the tags must tell.
            _ => {
                let unsettled = || Error::local("an earlier attempt may have launched what EC2 does not list yet");
                Fleet { machines: self.instances.settled(key, count).await?.ok_or_else(unsettled)?, refusals: vec![] }
            }
        };

        self.instances.remember(key, &machines);
        for refusal in &refusals {
            if let Some(subnet) = refusal.subnet.as_ref().filter(|_| refusal.is_subnet_full()) {
                self.launcher.full_subnets.set(subnet, ());
            }
        }
        if refusals.iter().any(|refusal| is_stale_template(&refusal.error)) {
            recipe.templates.iter().for_each(|template| self.launcher.templates.remove(&template.name));
        }
        if recipe.purchase.capacity_type() == tenon_model::keys::RESERVED {
            self.forget_reservation_room(class);
        }
        let has_room = |zone: &str| class.status.subnets.iter().any(|it| it.zone == zone && !self.launcher.is_full(it));
        let mut failures = refusal::failures(&refusals, recipe, &shapes, has_room);
        failures.extend((failures.is_empty() && machines.len() < count).then_some(shortfall));
        tracing::info!(key, class = class.name, asked = count, launched = machines.len(), "sent a fleet");
        Ok((machines, failures))
    }

    /// A sweep has deleted one. The inner error says that the class no longer gives the templates of the recipe.
    async fn remake_templates(&self, launch: &Launch<'_>) -> Result<Result<(), Flaw>, Error> {
        let Launch { recipe, order, class, facts, .. } = *launch;
        let cluster = &self.cluster(class, facts).await?;
        let drafter =
            Drafter { settings: &self.settings, class, cluster, order, purchase: recipe.purchase, tags: &recipe.tags };
        let mut blueprints = vec![];
        for template in &recipe.templates {
            self.launcher.templates.remove(&template.name);
            match drafter.draft(&template.variant) {
                Ok(blueprint) if blueprint.name == template.name => blueprints.push(blueprint),
                _ => {
                    return Ok(Err(Flaw::new(
                        "NodeClassChanged",
                        "it changed during a launch, whose template is gone",
                    )));
                }
            }
        }
        self.ensure_templates(&blueprints).await.map(Ok)
    }

    /// Gives the machines to the claims, in order.
    async fn deal(
        &self,
        machines: Vec<Machine>,
        claim_uids: &[String],
        class: &Class,
        annotations: &Labels,
    ) -> Result<Vec<pb::Instance>, Error> {
        let (catalog, market) = (self.catalog(class).await?, self.sources.market().await);
        let instance = |(machine, uid): (&Machine, &String)| pb::Instance {
            claim_uid: uid.clone(),
            annotations: annotations.clone(),
            ..machine.in_full(&catalog, &market)
        };
        Ok(machines.iter().zip(claim_uids).map(instance).collect())
    }
}

fn is_stale_template(error: &Error) -> bool {
    error.code.starts_with("InvalidLaunchTemplate") && error.is_not_found()
}

/// A key is a client token, and goes into filters, where `*` and `?` would match other launches.
pub fn checked_key<'a>(field: &str, key: &'a str) -> Result<&'a str, Status> {
    let is_plain = key.chars().all(|c| c.is_ascii_graphic() && !r"*?\".contains(c));
    if is_plain && (1..=MAX_TOKEN_BYTES).contains(&key.len()) {
        return Ok(key);
    }
    Err(Status::invalid_argument(format!("{field}: must be 1 to {MAX_TOKEN_BYTES} ASCII characters, and no wildcard")))
}
