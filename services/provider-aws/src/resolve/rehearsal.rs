//! Dry runs of a launch.

use std::collections::BTreeSet;
use std::sync::Arc;

use aws_sdk_ec2::operation::run_instances::builders::RunInstancesFluentBuilder;
use aws_sdk_ec2::types::{self as ec2, ResourceType};

use crate::api::{Api, Error, Mode, Result, write_tags};
use crate::class::{Class, Flaw, Setback};
use crate::launch::{Blueprint, Recipe, Templates, fleet_request};

const TEMPLATE_DENIED: &str = "CreateLaunchTemplateAuthCheckFailed";

pub struct Rehearsal {
    pub api: Arc<Api>,
    pub templates: Arc<Templates>,
}

impl Rehearsal {
    /// `blueprint` is that of the recipe's first template. A preview may not make it, and so cannot try CreateFleet.
    pub async fn run(
        &self,
        class: &Class,
        recipe: &Recipe,
        blueprint: &Blueprint,
        trials: usize,
        mode: Mode,
    ) -> Result<(), Setback> {
        let request = self.api.ec2.run_instances().dry_run(true).min_count(1).max_count(1);
        if mode == Mode::Preview {
            verdict(self.templates.create(blueprint, true).await, TEMPLATE_DENIED)?;
            return self.run_instances(spelt_out(request, blueprint), class, recipe, trials).await;
        }
        self.templates.create(blueprint, false).await.map_err(|error| refused(error, TEMPLATE_DENIED))?;
        let outcome = async {
            let first = Recipe { templates: recipe.templates[..1].into(), ..recipe.clone() };
            let fleet = fleet_request(&self.api, &first, &recipe.tags, 1).dry_run(true);
            verdict(self.api.call("CreateFleet", fleet.send()).await.map(drop), "CreateFleetAuthCheckFailed")?;
            // That does not check the RunInstances which a fleet makes on the caller's behalf.
            let template = ec2::LaunchTemplateSpecification::builder().launch_template_name(&blueprint.name).build();
            self.run_instances(request.launch_template(template), class, recipe, trials).await
        };
        let outcome = outcome.await;
        if let Err(error) = self.templates.delete(&blueprint.name).await {
            tracing::warn!(%error, "leaving a launch template to the next sweep");
        }
        outcome
    }

    /// Each trial has another family of types and another subnet, until one is not denied.
    async fn run_instances(
        &self,
        request: RunInstancesFluentBuilder,
        class: &Class,
        recipe: &Recipe,
        trials: usize,
    ) -> Result<(), Setback> {
        let mut families = BTreeSet::new();
        let types: Vec<_> = recipe.overrides().filter(|(_, name, _)| families.insert(name.split('.').next())).collect();
        let is_used = |zone: &str| recipe.subnets.iter().any(|subnet| subnet.zone == zone);
        let subnets: Vec<_> = class.status.subnets.iter().filter(|subnet| is_used(&subnet.zone)).collect();
        let groups: Vec<_> = class.status.security_groups.iter().map(|group| group.id.clone()).collect();
        let tagged = [ResourceType::Instance, ResourceType::Volume, ResourceType::NetworkInterface].map(|kind| {
            ec2::TagSpecification::builder().resource_type(kind).set_tags(write_tags(&recipe.tags)).build()
        });
        let pairs = types.iter().cycle().zip(subnets.iter().cycle()).take(trials.min(types.len().max(subnets.len())));
        let mut outcome = Ok(());
        for ((template, instance_type, _), subnet) in pairs {
            let interface = ec2::InstanceNetworkInterfaceSpecification::builder().device_index(0).subnet_id(&subnet.id);
            let request = (request.clone().instance_type((*instance_type).into()).image_id(&template.variant.image))
                .network_interfaces(interface.set_groups(Some(groups.clone())).build())
                .set_tag_specifications(Some(tagged.to_vec()));
            outcome =
                verdict(self.api.call("RunInstances", request.send()).await.map(drop), "RunInstancesAuthCheckFailed");
            if !matches!(outcome, Err(Setback::Flaw(_))) {
                break;
            }
        }
        outcome
    }
}

/// With those parts of a template that policies usually have conditions on.
fn spelt_out(request: RunInstancesFluentBuilder, blueprint: &Blueprint) -> RunInstancesFluentBuilder {
    let metadata = blueprint.data.metadata_options().map(|options| {
        ec2::InstanceMetadataOptionsRequest::builder()
            .set_http_endpoint(options.http_endpoint().map(|it| it.as_str().into()))
            .set_http_tokens(options.http_tokens().map(|it| it.as_str().into()))
            .set_http_put_response_hop_limit(options.http_put_response_hop_limit)
            .build()
    });
    let disks = blueprint.data.block_device_mappings().iter().map(|disk| {
        let ebs = disk.ebs().map(|ebs| {
            ec2::EbsBlockDevice::builder()
                .set_encrypted(ebs.encrypted)
                .set_volume_size(ebs.volume_size)
                .set_volume_type(ebs.volume_type.clone())
                .build()
        });
        ec2::BlockDeviceMapping::builder().set_device_name(disk.device_name.clone()).set_ebs(ebs).build()
    });
    let tenancy = blueprint.data.placement().and_then(|placement| placement.tenancy.clone());
    (request.set_metadata_options(metadata).set_block_device_mappings(Some(disks.collect())))
        .placement(ec2::Placement::builder().set_tenancy(tenancy).build())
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
