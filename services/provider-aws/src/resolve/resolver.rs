//! Looks up all that a class selects, and sums it up.

use std::sync::Arc;
use std::time::Duration;

use tenon_model::conditions::READY;
use tenon_proto::Convert;
use tenon_proto::provider::v1::{NodeClassCondition, ResolveNodeClassRequest, ResolveNodeClassResponse};
use tenon_provider_kit::Recent;

use super::findings::Findings;
use super::validate::Validator;
use crate::api::{Error, Mode, Result};
use crate::args::Settings;
use crate::capacity::Capacity;
use crate::catalog::{Discovered, Sources};
use crate::class::{Class, Setback};
use crate::cluster::Eks;
use crate::drift;
use crate::images::Images;
use crate::network::Network;
use crate::profiles::Profiles;

const SUBNETS: &str = "SubnetsReady";
const AMIS: &str = "AMIsReady";
const VALIDATION: &str = "ValidationSucceeded";
/// Not a part of Ready.
const PRICES: &str = "PricesResolved";

const RECHECK_WHILE_UNKNOWN: Duration = Duration::from_secs(5);
const LONGEST_RECHECK: Duration = Duration::from_secs(60);

/// What a class's selectors are looked up in.
pub struct Lookups {
    pub images: Images,
    pub network: Arc<Network>,
    pub profiles: Arc<Profiles>,
    pub capacity: Arc<Capacity>,
    pub sources: Arc<Sources>,
}

pub struct Resolver {
    settings: Arc<Settings>,
    eks: Arc<Eks>,
    lookups: Lookups,
    validator: Validator,
    /// When a look-up is not due, the class's status answers and not a cache: two replicas with different memories
    /// would write their own by turns, and drift nodes back and forth.
    amis_read: Recent<()>,
    subnets_read: Recent<()>,
}

impl Resolver {
    pub fn new(settings: Arc<Settings>, eks: Arc<Eks>, lookups: Lookups, validator: Validator) -> Self {
        // A little short, so that a look-up is due again at the recheck that follows one interval later.
        let almost = |interval: Duration| Recent::new(interval.mul_f64(0.9));
        let (amis_read, subnets_read) =
            (almost(settings.ami_refresh_interval), almost(settings.subnet_refresh_interval));
        Self { settings, eks, lookups, validator, amis_read, subnets_read }
    }

    /// Also returns the rights that were found missing.
    pub async fn resolve(
        &self,
        request: ResolveNodeClassRequest,
        mode: Mode,
    ) -> Result<(ResolveNodeClassResponse, Vec<String>)> {
        let facts = request.cluster.unwrap_or_default();
        let mut findings = Findings::default();
        let mut class = match Class::parse(&request.node_class.unwrap_or_default().json) {
            Ok(class) => class,
            Err(flaw) => {
                findings.note(VALIDATION, Err(flaw.into()), &mut ());
                findings.conditions.push(findings.sum(READY, "UnhealthyDependents"));
                return Ok((
                    ResolveNodeClassResponse { conditions: findings.conditions, ..Default::default() },
                    vec![],
                ));
            }
        };

        let Self { amis_read, subnets_read, lookups: Lookups { images, network, profiles, capacity, .. }, .. } = self;
        let key = format!("{} {} {}", class.uid, class.generation, facts.kubernetes_version);
        let (amis, subnets, groups, profile, reservations, placement) = tokio::join!(
            when_due(amis_read, &key, class.holds(AMIS), &class.status.amis, images.find_amis(&class, &facts)),
            when_due(subnets_read, &key, class.holds(SUBNETS), &class.status.subnets, network.find_subnets(&class)),
            network.find_security_groups(&class),
            profiles.ensure_profile(&class, mode),
            capacity.find_reservations(&class),
            capacity.check_placement_group(&class),
        );
        let status = &mut class.status;
        findings.note(AMIS, amis, &mut status.amis);
        findings.note(SUBNETS, subnets, &mut status.subnets);
        findings.note("SecurityGroupsReady", groups, &mut status.security_groups);
        findings.note("InstanceProfileReady", profile, &mut status.instance_profile);
        findings.note("PlacementGroupReady", placement, &mut ());
        if self.settings.gates.reserved_capacity {
            findings.note("CapacityReservationsReady", reservations, &mut status.capacity_reservations);
        } else {
            status.capacity_reservations.clear();
        }
        let dependencies = findings.sum(VALIDATION, "DependenciesNotReady");
        match class.check() {
            Err(flaw) => findings.note(VALIDATION, Err(flaw.into()), &mut ()),
            Ok(()) if dependencies.status != Some(true) => findings.conditions.push(dependencies),
            Ok(()) => {
                findings.note(VALIDATION, self.validator.validate(&class, &facts, &request.pools, mode).await, &mut ())
            }
        }

        // A hiccup at AWS must not stop a sound class from launching. Any other class had better say what is wrong.
        if let Some(error) = findings.errors.iter().find(|error| error.is_transient() && class.holds(READY)) {
            return Err(error.clone());
        }
        let mut ready = findings.sum(READY, "UnhealthyDependents");
        // Nor must a look-up that is lastingly refused: the class goes on with what it had, and says so.
        if ready.status.is_none() && class.holds(READY) {
            (ready.status, ready.reason) = (Some(true), "StatusOutdated".into());
        }
        let refused = findings.errors.iter().filter(|error| error.is_denied()).map(|error| &error.message);
        let rehearsed = findings.conditions.iter().filter(|it| it.reason.ends_with("AuthCheckFailed"));
        let denials = refused.chain(rehearsed.map(|it| &it.message)).cloned().collect();
        let usual = LONGEST_RECHECK.min(self.settings.ami_refresh_interval).min(self.settings.subnet_refresh_interval);
        let recheck_after = if ready.status.is_none() { usual.min(RECHECK_WHILE_UNKNOWN) } else { usual };
        findings.conditions.extend([ready, self.prices_condition().await]);

        let mut annotations = drift::class_annotations(&class, &self.eks.ca_bundle(&facts));
        annotations.extend(Discovered::annotations(&class, &request.reports));
        class.status.conditions.clear();
        let resolved = ResolveNodeClassResponse {
            status_json: serde_json::to_string(&class.status).map_err(|error| Error::local(error.to_string()))?,
            conditions: findings.conditions,
            annotations,
            recheck_after: recheck_after.to_wire(),
        };
        Ok((resolved, denials))
    }

    async fn prices_condition(&self) -> NodeClassCondition {
        let (status, reason, message) = match self.lookups.sources.price_source().await {
            Ok(source) => (true, source, String::new()),
            Err(why) => (false, "PricesEstimated", why),
        };
        NodeClassCondition { r#type: PRICES.into(), status: Some(status), reason: reason.into(), message }
    }
}

async fn when_due<T: Clone>(
    read: &Recent<()>,
    key: &str,
    is_current: bool,
    stored: &T,
    look_up: impl Future<Output = Result<T, Setback>>,
) -> Result<T, Setback> {
    if is_current && read.get(key).is_some() {
        return Ok(stored.clone());
    }
    look_up.await.inspect(|_| read.set(key, ()))
}
