//! Upkeep: removes what launches left behind, and brings running instances in line with what can change in place.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, StreamExt};
use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};
use tenon_model::{Labels, duration};
use tenon_proto::provider::v1::{Claim, SweepRequest};

use super::instances::Fleet;
use super::record::{BILLING_EXTENSION, Record, State};
use crate::args::Settings;
use crate::arm::{Arm, COMPUTE, NETWORK, Result, pruned};
use crate::class::Class;
use crate::environment::Environment;
use crate::names::{label, machine_name, tag, vm_name};
use crate::tags::{identity, tags_hash};

/// What is younger may be for a claim that came after the request's list of them.
const GRACE: Duration = Duration::from_secs(300);
/// Few, so that launches keep most of ARM's budget.
const CONCURRENCY: usize = 2;
/// The fields of a machine that only AKS may write.
const READ_ONLY: [&str; 7] = [
    "/provisioningState",
    "/resourceId",
    "/eTag",
    "/status",
    "/kubernetes/currentOrchestratorVersion",
    "/kubernetes/nodeName",
    "/network/ipAddresses",
];

/// The tags that a resource should have, if it has not. Other people's tags stay until the user's own change.
fn new_tags(record: &Record, wanted: &Labels) -> Option<Labels> {
    let hash = tags_hash(wanted);
    let is_same_set = record.tag(tag::TAGS_HASH).is_none_or(|written| written == hash);
    if is_same_set && wanted.iter().all(|(key, value)| record.tag(key) == Some(value)) {
        return None;
    }
    let is_system = |key: &str| {
        [tag::CLUSTER, tag::NODE_POOL, tag::BILLING, tag::MACHINE_CLAIM].iter().any(|own| own.eq_ignore_ascii_case(key))
            || key.starts_with(tag::OWN_PREFIX)
            || key.starts_with("aks-managed-")
    };
    let mut tags = record.tags.clone();
    tags.retain(|key, _| (is_same_set || is_system(key)) && !wanted.keys().any(|own| own.eq_ignore_ascii_case(key)));
    tags.extend(wanted.clone());
    tags.insert(tag::TAGS_HASH.into(), hash);
    Some(tags)
}

pub struct Sweeper {
    pub settings: Arc<Settings>,
    pub environment: Arc<Environment>,
    pub arm: Arc<Arm>,
    pub fleet: Arc<Fleet>,
    pub turn: tokio::sync::Mutex<()>,
}

impl Sweeper {
    /// One sweep at a time. What fails is logged, and tried again in the next.
    pub async fn sweep(&self, request: &SweepRequest) -> Result<()> {
        let Ok(_turn) = self.turn.try_lock() else { return Ok(()) };
        let (settings, arm) = (&self.settings, &self.arm);
        let names = |claim: &Claim| {
            [machine_name(&claim.name), vm_name(&claim.name), claim.name.clone(), format!("aks-{}", claim.name)]
        };
        let claims: HashMap<_, _> =
            request.claims.iter().flat_map(|claim| names(claim).map(|name| (name, claim))).collect();
        let classes: HashMap<_, _> = request
            .node_classes
            .iter()
            .filter_map(|class| Some((&class.name, Class::read(Some(class)).ok()?)))
            .collect();
        let is_old = |created: Timestamp| duration::between(created, Timestamp::now()) > GRACE;

        for nic in
            arm.list(arm.url(&settings.nic(""), NETWORK, &[]), |nic| Record::of_unused_interface(nic, settings)).await?
        {
            if !claims.contains_key(&nic.vm)
                && nic.tag(tag::CREATED).and_then(|time| time.parse().ok()).is_none_or(is_old)
            {
                self.fleet.delete_interface(&nic.vm).await;
            }
        }

        let records = self.fleet.all().await?;
        let mut chores = vec![];
        for record in &records {
            let name = record.machine.as_ref().unwrap_or(&record.vm);
            let claim = claims
                .get(record.tag(tag::MACHINE_CLAIM).unwrap_or(name))
                .filter(|claim| record.may_be_for(&claim.uid));
            let class = claim.and_then(|claim| classes.get(claim.labels.get(label::NODE_CLASS)?));
            // Without a VM it has no provider ID, so the core cannot collect it.
            let is_stillborn = claim.is_none()
                && record.vm.is_empty()
                && record.state == State::Failed
                && record.created.is_some_and(is_old);
            chores.push(async move {
                let outcome = match class {
                    Some(class) if record.state == State::Succeeded => self.update(record, class).await,
                    _ if is_stillborn => self.fleet.delete_machine(name.clone()).await,
                    _ => Ok(()),
                };
                outcome.unwrap_or_else(
                    |error| tracing::warn!(%error, instance = name, "cannot bring an instance up to date"),
                );
            });
        }
        stream::iter(chores).buffer_unordered(CONCURRENCY).count().await;
        Ok(())
    }

    async fn update(&self, record: &Record, class: &Class) -> Result<()> {
        let (settings, arm) = (&self.settings, &self.arm);
        let tags = class.validate(settings).ok().and_then(|()| new_tags(record, &class.user_tags(settings)));
        if let Some(name) = &record.machine {
            return match tags {
                Some(tags) => self.retag_machine(name, tags).await,
                None => Ok(()),
            };
        }

        let vm = settings.vm(&record.vm);
        let extension = arm.url(&format!("{vm}/extensions/{BILLING_EXTENSION}"), COMPUTE, &[]);
        if let Some(tags) = &tags {
            let body = json!({"tags": tags});
            arm.send(Method::PATCH, arm.url(&settings.nic(&record.vm), NETWORK, &[]), &[], Some(&body)).await?;
            if record.has_billing_extension {
                arm.send(Method::PATCH, extension.clone(), &[], Some(&body)).await?;
            }
        }
        // It tells Azure that the VM is a node of AKS.
        if !record.has_billing_extension && self.environment.known_name().is_some() {
            let properties = json!({
                "publisher": "Microsoft.AKS",
                "type": "Compute.AKS.Linux.Billing",
                "typeHandlerVersion": "1.0",
                "autoUpgradeMinorVersion": true,
                "settings": {},
            });
            let body = json!({"location": settings.location, "tags": tags.as_ref().unwrap_or(&record.tags), "properties": properties});
            arm.send(Method::PUT, extension, &[], Some(&body)).await?;
        }
        // The VM last, since it is what says that the rest is done. A patch only adds identities.
        let mut missing = settings.node_identities.clone();
        missing.retain(|id| !record.identities.iter().any(|has| has.eq_ignore_ascii_case(id)));
        if tags.is_some() || !missing.is_empty() {
            let body = pruned(json!({"tags": tags, "identity": identity(&missing)}));
            arm.send(Method::PATCH, arm.url(&vm, COMPUTE, &[]), &[], Some(&body)).await?;
        }
        Ok(())
    }

    /// A machine can only be written whole.
    async fn retag_machine(&self, name: &str, tags: Labels) -> Result<()> {
        let url = self.arm.url(&self.settings.machine(name), &self.settings.aks_api_version, &[]);
        let machine = self.arm.get(url.clone()).await?;
        if Record::of_machine(&machine).state != State::Succeeded {
            return Ok(());
        }
        let mut properties = machine["properties"].clone();
        for pointer in READ_ONLY {
            properties.pointer_mut(pointer).map(Value::take);
        }
        properties["tags"] = json!(tags);
        // Without a match, a machine that has just been deleted would be made again.
        let version = machine["properties"]["eTag"].as_str().unwrap_or("*");
        let body = pruned(json!({"zones": machine["zones"], "properties": properties}));
        let headers = [("If-Match", version), ("AllowSpotVMSystemNode", "true")];
        self.arm.send(Method::PUT, url, &headers, Some(&body)).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dropped_tag_goes_and_a_policys_tag_starts_no_fight() {
        let labels = |value| serde_json::from_value::<Labels>(value).unwrap();
        let mut record =
            Record { tags: labels(json!({tag::NODE_POOL: "p", "team": "a", "policy": "x"})), ..Record::default() };
        assert_eq!(new_tags(&record, &labels(json!({"team": "a"}))), None);

        record.tags = new_tags(&record, &labels(json!({"team": "b"}))).unwrap();
        assert_eq!(["team", "policy", tag::NODE_POOL].map(|key| record.tag(key)), [Some("b"), Some("x"), Some("p")]);
        record.tags = new_tags(&record, &Labels::new()).unwrap();
        assert_eq!(["team", tag::NODE_POOL].map(|key| record.tag(key)), [None, Some("p")]);
        record.tags.insert("policy".into(), "x".into());
        assert_eq!(new_tags(&record, &Labels::new()), None);
    }
}
