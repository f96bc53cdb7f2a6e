//! Whether a class could launch, so that one which cannot says so before a pod waits on it.

use std::sync::Arc;
use std::time::Duration;

use tenon_model::keys::{CAPACITY_TYPE, NODE_POOL, ON_DEMAND};
use tenon_model::{Operator, Requirement};
use tenon_proto::Convert;
use tenon_proto::provider::v1::{ClusterFacts, OfferingSelector};
use tenon_provider_kit::{Recent, digest};

use super::rehearsal::Rehearsal;
use crate::api::Mode;
use crate::args::Settings;
use crate::catalog::Catalogs;
use crate::class::{Class, Flaw, Setback};
use crate::cluster::Eks;
use crate::launch::{Order, Planner};
use crate::profiles::Profiles;
use crate::user_data;

const LIFETIME: Duration = Duration::from_secs(30 * 60);
const MOST_POOLS: usize = 3;
/// Over all pools. EC2 takes about one a second, and the caller waits for 30.
const MOST_TRIALS: usize = 9;

pub struct Validator {
    settings: Arc<Settings>,
    eks: Arc<Eks>,
    catalogs: Arc<Catalogs>,
    planner: Arc<Planner>,
    profiles: Arc<Profiles>,
    rehearsal: Rehearsal,
    validated: Recent<()>,
}

impl Validator {
    pub fn new(
        eks: Arc<Eks>,
        catalogs: Arc<Catalogs>,
        planner: Arc<Planner>,
        profiles: Arc<Profiles>,
        rehearsal: Rehearsal,
    ) -> Self {
        let (settings, validated) = (catalogs.settings.clone(), Recent::new(LIFETIME));
        Self { settings, eks, catalogs, planner, profiles, rehearsal, validated }
    }

    /// A policy may forbid some types, subnets or tenancies. So it tries what the pools allow, and one success will do.
    pub async fn validate(
        &self,
        class: &Class,
        facts: &ClusterFacts,
        pools: &[OfferingSelector],
        mode: Mode,
    ) -> Result<(), Setback> {
        let cluster =
            self.eks.cluster(class, facts).await.map_err(|error| match error.message.contains("--service-cidr") {
                true if !error.is_transient() => Flaw::new("ClusterCIDRResolutionFailed", error.message).into(),
                _ => Setback::Error(error),
            })?;
        user_data::render(class, &cluster, &order(&OfferingSelector::default()).node(ON_DEMAND, Some(110)))?;
        let catalog = self.catalogs.catalog(class).await?;

        let status = &class.status;
        let inputs = (&class.uid, &class.spec, &status.amis, &status.security_groups, &status.instance_profile);
        let key = digest(&(inputs, format!("{pools:?}"), mode == Mode::Preview)).to_string();
        if self.validated.get(&key).is_some() {
            return Ok(());
        }
        self.check_own_profile(class).await?;
        if self.settings.disable_dry_run {
            return Ok(());
        }
        let mut orders: Vec<_> = pools.iter().take(MOST_POOLS).map(order).collect();
        orders.extend(pools.is_empty().then(|| order(&OfferingSelector::default())));
        // A class with nothing for sale has nothing to try, and that is no flaw.
        let mut outcome = Ok(());
        for order in &orders {
            let Ok((recipe, blueprints)) = self.planner.plan(order, &catalog, &cluster, 0).await else { continue };
            let Some(blueprint) = blueprints.first() else { continue };
            outcome = self.rehearsal.run(class, &recipe, blueprint, MOST_TRIALS / orders.len(), mode).await;
            if !matches!(outcome, Err(Setback::Flaw(_))) {
                return outcome.inspect(|()| self.validated.set(&key, ()));
            }
        }
        outcome
    }

    /// Those who bring their own profile often give Tenon no way to reach IAM, so only a clear "no such" counts.
    async fn check_own_profile(&self, class: &Class) -> Result<(), Flaw> {
        match &class.spec.instance_profile {
            Some(name) if !self.settings.isolated_vpc && matches!(self.profiles.profile(name).await, Ok(None)) => {
                Err(Flaw::new("InstanceProfileNotFound", format!("spec.instanceProfile: {name} does not exist")))
            }
            _ => Ok(()),
        }
    }
}

/// On demand, unless the pool forbids that.
fn order(pool: &OfferingSelector) -> Order {
    let requirements = Vec::<Requirement>::from_wire(pool.requirements.clone()).unwrap_or_default();
    let mut order = Order {
        requirements,
        min_values_relaxed: true,
        // The stock policy demands some pool's tag. No pool can have this name.
        labels: [(NODE_POOL.into(), "Tenon-validation".into())].into(),
        ..Order::default()
    };
    if order.allows(CAPACITY_TYPE, ON_DEMAND) {
        order.requirements.push(Requirement::new(CAPACITY_TYPE, Operator::In, [ON_DEMAND]));
    }
    order
}
