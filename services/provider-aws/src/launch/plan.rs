//! From an order to a recipe: the offerings, the subnets and the templates.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use tenon_model::keys::NODE_POOL;
use tenon_proto::provider::v1::{ClusterFacts, Failure, FailureClass};

use super::order::{Choice, Order};
use super::recipe::{Purchase, Recipe, Template, Variant};
use super::template::{Blueprint, Drafter};
use crate::catalog::Catalog;
use crate::class::{Class, Family, Flaw};
use crate::cloud::Cloud;
use crate::cluster::Cluster;
use crate::crd::Subnet;
use crate::{drift, keys};

/// EC2's limit on the launch templates of one fleet.
const MAX_TEMPLATES: usize = 50;

impl Cloud {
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
        let (catalog, cluster) = (self.catalog(class).await?, self.cluster(class, facts).await?);
        let (mut recipe, blueprints) = self.plan(order, &catalog, &cluster, count).await?;
        self.ensure_templates(&blueprints).await?;
        recipe.annotations = drift::hash_annotations(class, &self.ca_bundle(facts));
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
        let choices = order.choose(catalog, &self.market(class).await).map_err(|message| Failure {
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
        let drafter = Drafter { settings: &self.settings, class, cluster, order, purchase, tags: &tags };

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

    /// In each zone, the subnet with most free addresses once the launches since they were counted have taken theirs.
    async fn choose_subnets(&self, class: &Class, choices: &[Choice<'_>], count: usize) -> Vec<Subnet> {
        let all = &class.status.subnets;
        let zones: BTreeSet<_> = choices.iter().map(|choice| choice.offer.zone).collect();
        let free = if all.len() > class.zones().len() {
            let key =
                all.iter().map(|subnet| subnet.id.as_str()).collect::<BTreeSet<_>>().into_iter().collect::<String>();
            let load = async { self.free_addresses(class).await.map(Mutex::new) };
            // Without the counts, the order of the status will do.
            self.launcher.free_addresses.get_or_stale(&key, load).await.unwrap_or_default()
        } else {
            Default::default()
        };
        let mut free = free.lock();
        let needed = choices.iter().map(|choice| choice.max_pods).min().unwrap_or(0).saturating_mul(count as i64);
        let best = |zone: &str| {
            let rank = |subnet: &&Subnet| (self.launcher.is_full(subnet), Reverse(free.get(&subnet.id).copied()));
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
    }
}
