//! The calls that buy instances.

use std::sync::Arc;
use std::time::Duration;

use tenon_model::Labels;
use tenon_proto::provider::v1::{self as pb, ClusterFacts, Failure, FailureClass};
use tenon_provider_kit::{Recent, digest};
use tonic::Status;

use super::fleet::{self, Fleet};
use super::order::Order;
use super::plan::Planner;
use super::recipe::Recipe;
use super::refusal;
use crate::api::{Api, Error, Tags};
use crate::catalog::Catalogs;
use crate::class::Class;
use crate::cluster::Eks;
use crate::drift;
use crate::instances::{Instances, Machine};
use crate::keys::{self, checked_key};

const MAX_BATCH: usize = 1000;
const MAX_RECIPE_BYTES: usize = 64 << 10;
const TOKEN_MEMORY: Duration = Duration::from_secs(600);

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

pub struct Launcher {
    api: Arc<Api>,
    eks: Arc<Eks>,
    catalogs: Arc<Catalogs>,
    instances: Arc<Instances>,
    planner: Arc<Planner>,
    /// By claim UID: how many of its tokens are known to have bought nothing.
    spent_tokens: Recent<u32>,
}

impl Launcher {
    pub fn new(
        api: Arc<Api>,
        eks: Arc<Eks>,
        catalogs: Arc<Catalogs>,
        instances: Arc<Instances>,
        planner: Arc<Planner>,
    ) -> Self {
        Self { spent_tokens: Recent::new(TOKEN_MEMORY), api, eks, catalogs, instances, planner }
    }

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
            let recipe = self.planner.prepare(&order, &class, &facts, 1).await.inspect_err(nothing_bought)?;
            // A token that was throttled inside an HTTP 200 would give that answer for ever. Every replica tries the
            // same ones in the same order, and goes on only from one that bought nothing.
            let spent = self.spent_tokens.get(key).unwrap_or(0);
            let token = if spent == 0 { key.to_owned() } else { format!("{:016x}-{spent}", digest(&key)) };
            let tags = [(keys::LAUNCH_TAG.into(), key.into())].into();
            let launch =
                Launch { key, token, tags, count: 1, recipe: &recipe, order: &order, class: &class, facts: &facts };
            let (machines, failures) = self.launch(&launch).await?;
            if machines.is_empty() {
                let failure = refusal::merge(failures).unwrap_or_default();
                if !refusal::is_final(&failure) {
                    self.spent_tokens.set(key, spent + 1);
                }
                return Err(failure.into());
            }
            (machines, failures, recipe.annotations)
        } else {
            (earlier, vec![], drift::hash_annotations(&class, &self.eks.ca_bundle(&facts)))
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
            async { self.planner.prepare(&order, &Class::from_wire(request.node_class)?, &facts, claims.len()).await };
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
        let shapes = self.catalogs.sources.shapes.get().await?;
        let send = || fleet::send(&self.api, recipe, &launch.token, &launch.tags, count);
        let mut shortfall = Failure {
            reason: "LaunchFailed".into(),
            message: "CreateFleet launched too few instances, and gave no reason".into(),
            ..Failure::default()
        };
        let sent = match send().await {
            Err(error) if is_stale_template(&error) => {
                match self.planner.remake_templates(recipe, launch.order, class, launch.facts).await? {
                    Ok(()) => send().await,
                    Err(flaw) => {
                        shortfall = flaw.of(&class.name);
                        Ok(Fleet::default())
                    }
                }
            }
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
                self.planner.note_full(subnet);
            }
        }
        if refusals.iter().any(|refusal| is_stale_template(&refusal.error)) {
            self.planner.doubt_templates(recipe);
        }
        if recipe.purchase.capacity_type() == tenon_model::keys::RESERVED {
            self.catalogs.capacity.forget_reservation_room(class);
        }
        let has_room = |zone: &str| class.status.subnets.iter().any(|it| it.zone == zone && !self.planner.is_full(it));
        let mut failures = refusal::failures(&refusals, recipe, &shapes, has_room);
        failures.extend((failures.is_empty() && machines.len() < count).then_some(shortfall));
        tracing::info!(key, class = class.name, asked = count, launched = machines.len(), "sent a fleet");
        Ok((machines, failures))
    }

    /// Gives the machines to the claims, in order.
    async fn deal(
        &self,
        machines: Vec<Machine>,
        claim_uids: &[String],
        class: &Class,
        annotations: &Labels,
    ) -> Result<Vec<pb::Instance>, Error> {
        let (catalog, market) = (self.catalogs.catalog(class).await?, self.catalogs.sources.market().await);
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
