//! Rehearses a launch, so that a class that cannot launch says so before a pod waits on it.

use aws_sdk_ec2::types::{
    InstanceNetworkInterfaceSpecification, LaunchTemplateSpecification, ResourceType, TagSpecification,
};
use tenon_model::keys::{CAPACITY_TYPE, NODE_POOL, ON_DEMAND};
use tenon_model::{Operator, Requirement};
use tenon_proto::provider::v1::ClusterFacts;

use super::{Mode, Setback};
use crate::api::{Error, Result, write_tags};
use crate::class::{Class, Flaw};
use crate::cloud::Cloud;
use crate::launch::{Blueprint, Order, Recipe, fleet_request};
use crate::{digest, user_data};

impl Cloud {
    pub(super) async fn validate(&self, class: &Class, facts: &ClusterFacts, mode: Mode) -> Result<(), Setback> {
        let cluster =
            self.cluster(class, facts).await.map_err(|error| match error.message.contains("--service-cidr") {
                true if !error.is_transient() => Flaw::new("ClusterCIDRResolutionFailed", error.message).into(),
                _ => Setback::Error(error),
            })?;
        let order = Order {
            requirements: vec![Requirement::new(CAPACITY_TYPE, Operator::In, [ON_DEMAND])],
            // The stock policy demands some pool's tag. No pool can have this name.
            labels: [(NODE_POOL.into(), "Tenon-validation".into())].into(),
            ..Order::default()
        };
        user_data::render(class, &cluster, &order.node(ON_DEMAND, Some(110)))?;
        let catalog = self.catalog(class).await?;

        let status = &class.status;
        let inputs = (&class.uid, &class.spec, &status.amis, &status.security_groups, &status.instance_profile);
        let key = digest(&inputs).to_string();
        if self.resolver.validated.get(&key).is_some() {
            return Ok(());
        }
        self.check_own_profile(class).await?;
        if mode == Mode::Preview || self.settings.disable_dry_run {
            return Ok(());
        }
        // A class with nothing for sale has nothing to try, and that is no flaw.
        let Ok((mut recipe, mut blueprints)) = self.plan(&order, &catalog, &cluster, 0).await else { return Ok(()) };
        recipe.templates.truncate(1);
        blueprints.truncate(1);
        for blueprint in &blueprints {
            self.create_template(blueprint)
                .await
                .map_err(|error| refused(error, "CreateLaunchTemplateAuthCheckFailed"))?;
            let outcome = self.dry_run(class, &recipe, blueprint).await;
            if let Err(error) = self.delete_template(&blueprint.name).await {
                tracing::warn!(%error, "leaving a launch template to the next sweep");
            }
            outcome?;
        }
        self.resolver.validated.set(&key, ());
        Ok(())
    }

    /// Those who bring their own profile often give Tenon no way to reach IAM, so only a clear "no such" counts.
    async fn check_own_profile(&self, class: &Class) -> Result<(), Flaw> {
        match &class.spec.instance_profile {
            Some(name) if !self.settings.isolated_vpc && matches!(self.profile(name).await, Ok(None)) => {
                Err(Flaw::new("InstanceProfileNotFound", format!("spec.instanceProfile: {name} does not exist")))
            }
            _ => Ok(()),
        }
    }

    async fn dry_run(&self, class: &Class, recipe: &Recipe, blueprint: &Blueprint) -> Result<(), Setback> {
        let request = fleet_request(&self.api, recipe, &recipe.tags, 1).dry_run(true);
        verdict(self.api.call("CreateFleet", request.send()).await.map(drop), "CreateFleetAuthCheckFailed")?;

        // CreateFleet's dry run does not check the RunInstances that it makes on the caller's behalf.
        let Some((_, instance_type, subnet)) = recipe.overrides().next() else { return Ok(()) };
        let groups = class.status.security_groups.iter().map(|group| group.id.clone()).collect();
        let interface = InstanceNetworkInterfaceSpecification::builder().device_index(0).subnet_id(&subnet.id);
        let tagged = [ResourceType::Instance, ResourceType::Volume, ResourceType::NetworkInterface]
            .map(|kind| TagSpecification::builder().resource_type(kind).set_tags(write_tags(&recipe.tags)).build());
        let request = (self.api.ec2.run_instances().dry_run(true).min_count(1).max_count(1))
            .launch_template(LaunchTemplateSpecification::builder().launch_template_name(&blueprint.name).build())
            .instance_type(instance_type.into())
            .network_interfaces(interface.set_groups(Some(groups)).build())
            .set_tag_specifications(Some(tagged.into()));
        verdict(self.api.call("RunInstances", request.send()).await.map(drop), "RunInstancesAuthCheckFailed")
    }
}

fn verdict(dry_run: Result<()>, denied_reason: &'static str) -> Result<(), Setback> {
    let Err(error) = dry_run else { return Ok(()) };
    // EC2 takes some seconds to learn of a new profile or template.
    let is_too_new = error.message.contains("IAM Instance Profile") || error.code.starts_with("InvalidLaunchTemplate");
    if error.is_denied() {
        return Err(Flaw::new(denied_reason, error.message).into());
    } else if error.is_transient() || is_too_new {
        return Err(error.into());
    } else if error.code != "DryRunOperation" {
        // It may concern only the one type that was tried. A real launch will say if it does not.
        tracing::warn!(%error, "a dry run failed, though not for want of permission");
    }
    Ok(())
}

fn refused(error: Error, denied_reason: &'static str) -> Setback {
    match &error {
        error if error.is_transient() => Setback::Error(error.clone()),
        error if error.is_denied() => Flaw::new(denied_reason, &error.message).into(),
        error => Flaw::new("LaunchTemplateRefused", &error.message).into(),
    }
}
