//! Sends a recipe to EC2, and reads what came of it.

use aws_sdk_ec2::operation::create_fleet::CreateFleetOutput;
use aws_sdk_ec2::types::LaunchTemplateAndOverridesResponse;
use jiff::Timestamp;

use super::recipe::{Purchase, Recipe, fleet_request};
use super::refusal::Refusal;
use crate::api::{Api, Error, Result, Tags};
use crate::instances::Machine;

/// What one client token bought. It buys nothing more, however often it is sent.
#[derive(Default)]
pub struct Fleet {
    /// By instance ID.
    pub machines: Vec<Machine>,
    pub refusals: Vec<Refusal>,
}

pub async fn send(api: &Api, recipe: &Recipe, token: &str, own_tags: &Tags, count: usize) -> Result<Fleet> {
    let tags = recipe.tags.iter().chain(own_tags).map(|(key, value)| (key.clone(), value.clone())).collect();
    let request = fleet_request(api, recipe, &tags, count as i32).client_token(token);
    match api.call("CreateFleet", request.send()).await {
        Ok(reply) => read(&reply, recipe),
        Err(error) => match (Refusal { error, instance_type: None, subnet: None }) {
            refusal if refusal.is_about_offerings() => Ok(Fleet { machines: vec![], refusals: vec![refusal] }),
            refusal => Err(refusal.error),
        },
    }
}

/// EC2 reports refusals under HTTP 200, and beside instances.
fn read(reply: &CreateFleetOutput, recipe: &Recipe) -> Result<Fleet> {
    let chosen = |entry: Option<&LaunchTemplateAndOverridesResponse>| {
        let overrides = entry.and_then(|entry| entry.overrides());
        let instance_type = overrides.and_then(|overrides| overrides.instance_type()).map(ToString::to_string);
        (instance_type, overrides.and_then(|overrides| overrides.subnet_id.clone()))
    };
    let mut fleet = Fleet::default();
    for entry in reply.errors() {
        let (code, message) = (entry.error_code().unwrap_or("LaunchFailed"), entry.error_message().unwrap_or_default());
        let (instance_type, subnet) = chosen(entry.launch_template_and_overrides());
        fleet.refusals.push(Refusal { error: Error::new("CreateFleet", code, message), instance_type, subnet });
    }
    for entry in reply.instances().iter().filter(|entry| !entry.instance_ids().is_empty()) {
        let (instance_type, subnet) = chosen(entry.launch_template_and_overrides());
        let instance_type = entry.instance_type().map(ToString::to_string).or(instance_type).unwrap_or_default();
        let subnet = subnet.or(entry.subnet_id.clone()).unwrap_or_default();
        let (template, _, subnet) = (recipe.overrides())
            .find(|(_, name, own)| *name == instance_type && own.id == subnet)
            .ok_or_else(|| Error::local(format!("CreateFleet launched {instance_type:?} in {subnet:?}, unasked")))?;
        let variant = &template.variant;
        fleet.machines.extend(entry.instance_ids().iter().map(|id| Machine {
            id: id.clone(),
            instance_type: instance_type.clone(),
            zone: subnet.zone.clone(),
            image: variant.image.clone(),
            launched: Timestamp::now(),
            is_spot: recipe.purchase == Purchase::Spot,
            is_dedicated: variant.dedicated,
            has_efa: variant.efas.is_some(),
            reservation: variant.reservation.clone(),
            partition: variant.partition,
            ..Machine::default()
        }));
    }
    fleet.machines.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(fleet)
}
