//! Turns a class's selectors into its status and conditions.

mod capacity;
mod images;
mod network;
mod profile;
mod validate;

use std::collections::BTreeMap;
use std::time::Duration;

pub use capacity::{PlacementGroup, is_expiring};
use tenon_model::conditions::READY;
use tenon_proto::Convert;
use tenon_proto::provider::v1::{NodeClassCondition, ResolveNodeClassRequest, ResolveNodeClassResponse};

use crate::api::{Error, Result};
use crate::args::Settings;
use crate::cache::{Cache, Recent};
use crate::catalog::Discovered;
use crate::class::{Class, Flaw};
use crate::cloud::Cloud;
use crate::drift;

const SUBNETS: &str = "SubnetsReady";
const AMIS: &str = "AMIsReady";
const VALIDATION: &str = "ValidationSucceeded";
/// Not a part of Ready.
const PRICES: &str = "PricesResolved";

const VALIDATION_LIFETIME: Duration = Duration::from_secs(30 * 60);
const RECHECK_WHILE_UNKNOWN: Duration = Duration::from_secs(5);
const LONGEST_RECHECK: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Apply,
    /// Changes nothing in the account.
    Preview,
}

pub struct Resolver {
    /// When a look-up is not due, the class's status answers and not a cache: two replicas with different memories
    /// would write their own by turns, and drift nodes back and forth.
    amis_read: Recent<()>,
    subnets_read: Recent<()>,
    validated: Recent<()>,
    /// By selector.
    groups: Cache<Option<PlacementGroup>>,
    /// By the reservations of a class: how many more instances each reservation can launch.
    room: Cache<BTreeMap<String, u32>>,
}

impl Resolver {
    pub fn new(settings: &Settings) -> Self {
        // A little short, so that a look-up is due again at the recheck that follows one interval later.
        let almost = |interval: Duration| Recent::new(interval.mul_f64(0.9));
        Self {
            amis_read: almost(settings.ami_refresh_interval),
            subnets_read: almost(settings.subnet_refresh_interval),
            validated: Recent::new(VALIDATION_LIFETIME),
            groups: Cache::new(settings.instance_refresh_interval),
            room: Cache::new(settings.instance_refresh_interval),
        }
    }
}

/// Why a condition is not True.
#[derive(Debug)]
enum Setback {
    /// False: the class is wrong.
    Flaw(Flaw),
    /// Unknown: AWS did not say.
    Error(Error),
}

impl From<Flaw> for Setback {
    fn from(flaw: Flaw) -> Self {
        Self::Flaw(flaw)
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

#[derive(Default)]
struct Findings {
    conditions: Vec<NodeClassCondition>,
    first_error: Option<Error>,
}

impl Findings {
    /// Records a condition, and stores what was found. After an error, `field` keeps what it had.
    fn note<T: Default>(&mut self, kind: &str, outcome: Result<T, Setback>, field: &mut T) {
        let (status, reason, message) = match outcome {
            Ok(found) => {
                *field = found;
                (Some(true), String::new(), String::new())
            }
            Err(Setback::Flaw(flaw)) => {
                *field = T::default();
                (Some(false), flaw.reason.into(), flaw.message)
            }
            Err(Setback::Error(error)) => {
                self.first_error.get_or_insert(error.clone());
                (None, error.reason(), error.message)
            }
        };
        self.conditions.push(NodeClassCondition { r#type: kind.into(), status, reason, message });
    }

    /// The AND of the conditions so far, with the words of those that decide it.
    fn sum(&self, kind: &str, false_reason: &str) -> NodeClassCondition {
        let having = |status| self.conditions.iter().filter(move |condition| condition.status == status);
        let (status, reason) = match (having(Some(false)).next(), having(None).next()) {
            (Some(_), _) => (Some(false), false_reason),
            (None, Some(_)) => (None, "AwaitingReconciliation"),
            (None, None) => (Some(true), ""),
        };
        let deciding = having(status).filter(|it| status != Some(true) && it.reason != "DependenciesNotReady");
        let mut messages: Vec<_> = deciding.map(|condition| condition.message.as_str()).collect();
        messages.dedup();
        NodeClassCondition { r#type: kind.into(), status, reason: reason.into(), message: messages.join("; ") }
    }
}

impl Cloud {
    pub async fn resolve(&self, request: ResolveNodeClassRequest, mode: Mode) -> Result<ResolveNodeClassResponse> {
        let facts = request.cluster.unwrap_or_default();
        let mut findings = Findings::default();
        let mut class = match Class::parse(&request.node_class.unwrap_or_default().json) {
            Ok(class) => class,
            Err(flaw) => {
                findings.note(VALIDATION, Err(flaw.into()), &mut ());
                findings.conditions.push(findings.sum(READY, "UnhealthyDependents"));
                return Ok(ResolveNodeClassResponse { conditions: findings.conditions, ..Default::default() });
            }
        };

        let Resolver { amis_read, subnets_read, .. } = &self.resolver;
        let key = format!("{} {} {}", class.uid, class.generation, facts.kubernetes_version);
        let (amis, subnets, groups, profile, reservations, placement) = tokio::join!(
            when_due(amis_read, &key, class.holds(AMIS), &class.status.amis, self.find_amis(&class, &facts)),
            when_due(subnets_read, &key, class.holds(SUBNETS), &class.status.subnets, self.find_subnets(&class)),
            self.find_security_groups(&class),
            self.ensure_profile(&class, mode),
            self.find_reservations(&class),
            self.check_placement_group(&class),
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
            Ok(()) => findings.note(VALIDATION, self.validate(&class, &facts, mode).await, &mut ()),
        }

        // A hiccup at AWS must not stop a sound class from launching. Any other class had better say what is wrong.
        if let Some(error) = findings.first_error.take().filter(|_| class.holds(READY)) {
            return Err(error);
        }
        let ready = findings.sum(READY, "UnhealthyDependents");
        let usual = LONGEST_RECHECK.min(self.settings.ami_refresh_interval).min(self.settings.subnet_refresh_interval);
        let recheck_after = if ready.status.is_none() { usual.min(RECHECK_WHILE_UNKNOWN) } else { usual };
        findings.conditions.extend([ready, self.prices_condition().await]);

        let mut annotations = drift::class_annotations(&class, &self.ca_bundle(&facts));
        annotations.extend(Discovered::annotation(&class, &request.reports));
        class.status.conditions.clear();
        Ok(ResolveNodeClassResponse {
            status_json: serde_json::to_string(&class.status).map_err(|error| Error::local(error.to_string()))?,
            conditions: findings.conditions,
            annotations,
            recheck_after: recheck_after.to_wire(),
        })
    }

    async fn prices_condition(&self) -> NodeClassCondition {
        let (status, reason, message) = match self.sources.price_source().await {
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
