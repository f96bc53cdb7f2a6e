//! From an order to a recipe: the offerings, the subnets and the templates.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tenon_model::keys::NODE_POOL;
use tenon_proto::provider::v1::{ClusterFacts, Failure, FailureClass};
use tenon_provider_kit::{Cache, Recent};

use super::order::{Choice, Order};
use super::recipe::{Purchase, Recipe, Template, Variant};
use super::template::{Blueprint, Drafter};
use super::templates::Templates;
use crate::api::{Api, Error};
use crate::args::Settings;
use crate::catalog::{Catalog, Catalogs};
use crate::class::{Class, Family, Flaw};
use crate::cluster::{Cluster, Eks};
use crate::crd::Subnet;
use crate::network::Network;
use crate::{drift, keys};

/// EC2's limit on the launch templates of one fleet.
const MAX_TEMPLATES: usize = 50;
/// As long as the core closes an offering.
const SUBNET_FULL_FOR: Duration = Duration::from_secs(180);

pub struct Planner {
    api: Arc<Api>,
    settings: Arc<Settings>,
    eks: Arc<Eks>,
    catalogs: Arc<Catalogs>,
    network: Arc<Network>,
    templates: Arc<Templates>,
    free_addresses: Cache<Mutex<BTreeMap<String, i64>>>,
    full_subnets: Recent<()>,
}

impl Planner {
    pub fn new(
        api: Arc<Api>,
        settings: Arc<Settings>,
        eks: Arc<Eks>,
        catalogs: Arc<Catalogs>,
        network: Arc<Network>,
        templates: Arc<Templates>,
    ) -> Self {
        Self {
            free_addresses: Cache::default(),
            full_subnets: Recent::new(SUBNET_FULL_FOR),
            api,
            settings,
            eks,
            catalogs,
            network,
            templates,
        }
    }

    /// Fixes the request for `count` alike claims, and makes the templates that it names.
    pub async fn prepare(
        &self,
        order: &Order,
        class: &Class,
        facts: &ClusterFacts,
        count: usize,
    ) -> Result<Recipe, Failure> {
        class.check().map_err(|flaw| flaw.of(&class.name))?;
        if !class.holds(tenon_model::conditions::READY) {
            let ready =
                class.status.conditions.iter().find(|condition| condition.type_ == tenon_model::conditions::READY);
            let why = ready.and_then(|ready| ready.message.as_deref()).filter(|why| !why.is_empty());
            let message = format!("it is not Ready: {}", why.unwrap_or("its present spec has not been resolved yet"));
            return Err(Flaw::new("NodeClassNotReady", message).of(&class.name));
        }
        let (catalog, cluster) = (self.catalogs.catalog(class).await?, self.eks.cluster(class, facts).await?);
        let (mut recipe, blueprints) = self.plan(order, &catalog, &cluster, count).await?;
        self.templates.ensure(&blueprints).await?;
        recipe.annotations = drift::hash_annotations(class, &self.eks.ca_bundle(facts));
        recipe.annotations.extend(class.status.instance_profile.clone().map(|name| (keys::PROFILE_NAME.into(), name)));
        Ok(recipe)
    }

    /// Changes nothing in the account. The blueprints are in the order of the recipe's templates.
    pub async fn plan(
        &self,
        order: &Order,
        catalog: &Catalog<'_>,
        cluster: &Cluster,
        count: usize,
    ) -> Result<(Recipe, Vec<Blueprint>), Failure> {
        let class = catalog.class;
        let choices = order.choose(catalog, &self.catalogs.market(class).await).map_err(|message| Failure {
            class: FailureClass::Capacity.into(),
            reason: "InsufficientCapacity".into(),
            message,
            node_class_only: true,
            ..Failure::default()
        })?;
        let subnets = self.choose_subnets(class, &choices, count).await;
        let mut tags = class.tags(&self.settings.cluster_name);
        tags.extend(order.labels.get(NODE_POOL).map(|pool| (NODE_POOL.into(), pool.clone())));
        let purchase = choices.first().map_or(Purchase::OnDemand, |choice| Purchase::of(&choice.offer));
        let drafter = Drafter {
            settings: &self.settings,
            region: &self.api.region,
            class,
            cluster,
            order,
            purchase,
            tags: &tags,
        };

        let (mut templates, mut blueprints) = (Vec::<Template>::new(), vec![]);
        for choice in &choices {
            let Some(place) = subnets.iter().position(|subnet| subnet.zone == choice.offer.zone) else { continue };
            let variant = variant(order, catalog, choice);
            if templates.len() < MAX_TEMPLATES && !templates.iter().any(|template| template.variant == variant) {
                let blueprint = drafter.draft(&variant).map_err(|flaw| flaw.of(&class.name))?;
                templates.push(Template { name: blueprint.name.clone(), variant: variant.clone(), types: vec![] });
                blueprints.push(blueprint);
            }
            let Some(template) = templates.iter_mut().find(|template| template.variant == variant) else { continue };
            match template.types.iter_mut().find(|(name, _)| *name == choice.shape.name) {
                Some((_, places)) => places.push(place),
                None => template.types.push((choice.shape.name.clone(), vec![place])),
            }
        }
        let context = class.spec.context.clone().filter(|_| !order.min_values_relaxed);
        Ok((Recipe { purchase, tags, annotations: BTreeMap::new(), context, subnets, templates }, blueprints))
    }

    /// After a sweep has deleted one. The inner error says that the class no longer gives the templates of the recipe.
    pub async fn remake_templates(
        &self,
        recipe: &Recipe,
        order: &Order,
        class: &Class,
        facts: &ClusterFacts,
    ) -> Result<Result<(), Flaw>, Error> {
        let (settings, region, cluster) = (&self.settings, &self.api.region, &self.eks.cluster(class, facts).await?);
        let drafter =
            Drafter { settings, region, class, cluster, order, purchase: recipe.purchase, tags: &recipe.tags };
        self.doubt_templates(recipe);
        let same = |template: &Template| drafter.draft(&template.variant).ok().filter(|it| it.name == template.name);
        match recipe.templates.iter().map(same).collect::<Option<Vec<_>>>() {
            Some(blueprints) => self.templates.ensure(&blueprints).await.map(Ok),
            None => Ok(Err(Flaw::new("NodeClassChanged", "it changed during a launch, whose template is gone"))),
        }
    }

    pub fn doubt_templates(&self, recipe: &Recipe) {
        recipe.templates.iter().for_each(|template| self.templates.doubt(&template.name));
    }

    pub fn note_full(&self, subnet: &str) {
        self.full_subnets.set(subnet, ());
    }

    pub fn is_full(&self, subnet: &Subnet) -> bool {
        self.full_subnets.get(&subnet.id).is_some()
    }

    /// In each zone, the subnet with most free addresses once the launches since they were counted have taken theirs.
    async fn choose_subnets(&self, class: &Class, choices: &[Choice<'_>], count: usize) -> Vec<Subnet> {
        let all = &class.status.subnets;
        let zones: BTreeSet<_> = choices.iter().map(|choice| choice.offer.zone).collect();
        let free = if all.len() > class.zones().len() {
            let key =
                all.iter().map(|subnet| subnet.id.as_str()).collect::<BTreeSet<_>>().into_iter().collect::<String>();
            let load = async { self.network.free_addresses(class).await.map(Mutex::new) };
            // Without the counts, the order of the status will do.
            self.free_addresses
                .get_or_stale(&key, self.settings.subnet_refresh_interval, load)
                .await
                .unwrap_or_default()
        } else {
            Default::default()
        };
        let mut free = free.lock();
        let needed = choices.iter().map(|choice| choice.max_pods).min().unwrap_or(0).saturating_mul(count as i64);
        let best = |zone: &str| {
            let rank = |subnet: &&Subnet| (self.is_full(subnet), Reverse(free.get(&subnet.id).copied()));
            let best = all.iter().filter(|subnet| subnet.zone == zone).min_by_key(rank)?;
            free.entry(best.id.clone()).and_modify(|free| *free = free.saturating_sub(needed));
            Some(best.clone())
        };
        zones.into_iter().filter_map(best).collect()
    }
}

fn variant(order: &Order, catalog: &Catalog, choice: &Choice) -> Variant {
    let class = catalog.class;
    // Left to itself EC2 spreads instances over the partitions, which is what they are for.
    let names_partition = order.requirements.iter().any(|requirement| requirement.key == keys::PARTITION);
    Variant {
        image: class.image_for(&choice.shape.labels).map(|ami| ami.id.clone()).unwrap_or_default(),
        max_pods: choice.max_pods.try_into().ok().filter(|_| class.family != Family::Custom),
        efas: i32::try_from(choice.efas).ok().filter(|count| *count > 0),
        reservation: choice.offer.reservation.map(|reservation| reservation.id.clone()),
        group: catalog.group.as_ref().map(|group| group.id.clone()),
        partition: choice.offer.partition.filter(|_| names_partition),
        dedicated: !order.allows(keys::TENANCY, "default"),
        enclaves: order.needs_enclaves,
        reserved: (catalog.kubelet(choice.shape))
            .map(|own| [own.kube_reserved.clone(), own.system_reserved.clone()])
            .filter(|[kube, system]| (kube, system) != (&class.kubelet.kube_reserved, &class.kubelet.system_reserved)),
    }
}
