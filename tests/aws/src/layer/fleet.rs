//! CreateFleet. moto's has no client tokens, takes the first override and never runs out, so the choice is made here
//! and moto runs the instances.

use std::time::Instant;

use tenon_model::keys;

use super::{Account, Layer, user_data};
use crate::images;
use crate::instance::{Instance, Kubelet};
use crate::wire::{Query, Reply, Tags, element, fields, items, text};

/// The first request with a client token, and what came of it.
#[derive(Debug, Clone)]
pub struct Fleet {
    request: Query,
    reply: Reply,
    pub wanted: usize,
    pub instances: Vec<String>,
    /// How often it was asked for again.
    pub repeats: usize,
}

impl Fleet {
    pub fn is_short(&self) -> bool {
        self.instances.len() < self.wanted
    }
}

/// Instances of one type in one subnet.
#[derive(Debug, Clone, Default)]
pub struct Launch {
    pub instance_type: String,
    pub subnet: String,
    pub capacity_type: String,
    /// Empty for none.
    pub reservation: String,
    pub image: String,
    pub groups: Vec<String>,
    pub profile: String,
    pub tags: Tags,
    pub template: String,
    pub user_data: String,
    pub kubelet: Option<Kubelet>,
}

impl Layer {
    pub(super) async fn create_fleet(&self, request: Query) -> Reply {
        let fleet = match self.fleet_for(request).await {
            Ok(fleet) => fleet,
            Err(refusal) => return refusal,
        };
        // The sender is ours.
        let _ = self.holding.subscribe().wait_for(|holding| !holding || !fleet.is_short()).await;
        fleet.reply
    }

    async fn fleet_for(&self, request: Query) -> Result<Fleet, Reply> {
        let _turn = self.launching.lock().await;
        let wanted = request.get("TargetCapacitySpecification.TotalTargetCapacity").parse().unwrap_or(0);
        let (choices, denied, (sold, code)) = {
            let mut account = self.account.lock();
            let token = request.get("ClientToken");
            let same_token = |fleet: &&mut Fleet| !token.is_empty() && fleet.request.get("ClientToken") == token;
            if let Some(fleet) = account.fleets.iter_mut().find(same_token) {
                fleet.repeats += 1;
                let mismatch =
                    Reply::error(400, "IdempotentParameterMismatch", "The token was used with other parameters");
                return if fleet.request == request { Ok(fleet.clone()) } else { Err(mismatch) };
            }
            let choices = choices(&account, &request).map_err(|(code, message)| Reply::error(400, code, &message))?;
            if !account.buckets.admit_launches(wanted) {
                return Err(Reply::error(503, "RequestLimitExceeded", "Request limit exceeded."));
            }
            let (denied, choices): (Vec<_>, Vec<_>) =
                choices.into_iter().partition(|it| account.forbidden.contains(&it.instance_type));
            let sale = match choices.first() {
                None => (0, None),
                Some(choice) if choice.reservation.is_empty() => account.market.sell(&choice.capacity_type, wanted),
                Some(choice) => {
                    let room = account.room_in(&choice.reservation);
                    (wanted.min(room), (room < wanted).then_some("ReservationCapacityExceeded"))
                }
            };
            (choices, denied, sale)
        };

        let (mut instances, mut bought) = (vec![], String::new());
        if sold > 0 {
            let kubelet = self.kubelet(&choices[0].user_data).await;
            instances = self.run(&Launch { kubelet, ..choices[0].clone() }, sold).await?;
            let ids: String = instances.iter().map(|id| element("item", id)).collect();
            let details = element("instanceIds", &ids) + &element("instanceType", &choices[0].instance_type);
            bought = self.entry(&choices[0], &details);
        }
        let refusal = |choice: &Launch| {
            let message = format!("There is no {} {} to be had", choice.capacity_type, choice.instance_type);
            Some(self.entry(choice, &fields(&[("errorCode", code?), ("errorMessage", &message)])))
        };
        let denial =
            fields(&[("errorCode", "UnauthorizedOperation"), ("errorMessage", "A service control policy forbids it")]);
        let denials = denied.iter().map(|choice| self.entry(choice, &denial));
        let errors: String = choices.iter().filter_map(refusal).chain(denials).collect();
        let mut account = self.account.lock();
        let id = element("fleetId", &format!("fleet-{}", account.fleets.len()));
        let reply =
            Reply::xml("CreateFleet", &(id + &element("errorSet", &errors) + &element("fleetInstanceSet", &bought)));
        let fleet = Fleet { request, reply, wanted, instances, repeats: 0 };
        account.fleets.push(fleet.clone());
        Ok(fleet)
    }

    /// An item of either list in the reply.
    fn entry(&self, choice: &Launch, details: &str) -> String {
        let zone = self.account.lock().subnets[&choice.subnet].clone();
        let template = fields(&[("launchTemplateName", &choice.template), ("version", "1")]);
        let chosen = fields(&[
            ("instanceType", &choice.instance_type),
            ("subnetId", &choice.subnet),
            ("availabilityZone", &zone),
            ("imageId", &choice.image),
        ]);
        let both = element("launchTemplateSpecification", &template) + &element("overrides", &chosen);
        element(
            "item",
            &(element("launchTemplateAndOverrides", &both) + &element("lifecycle", &choice.capacity_type) + details),
        )
    }

    async fn kubelet(&self, user_data: &str) -> Option<Kubelet> {
        if let Some(known) = self.account.lock().kubelets.get(user_data) {
            return Some(known.clone());
        }
        let read = Kubelet::read(&self.moto.python, user_data).await;
        let mut account = self.account.lock();
        let kubelet = read.map_err(|why| account.complaints.push(why)).ok()?;
        account.kubelets.insert(user_data.into(), kubelet.clone());
        Some(kubelet)
    }

    /// Returns the instances' IDs.
    pub async fn run(&self, launch: &Launch, count: usize) -> Result<Vec<String>, Reply> {
        let market = if launch.capacity_type == keys::SPOT { keys::SPOT } else { "" };
        let optional = [
            ("LaunchTemplate.LaunchTemplateName", launch.template.as_str()),
            ("IamInstanceProfile.Name", &launch.profile),
            ("InstanceMarketOptions.MarketType", market),
        ];
        let query = Query::ec2("RunInstances")
            .with("InstanceType", &launch.instance_type)
            .with("SubnetId", &launch.subnet)
            .with("ImageId", &launch.image)
            .with("MinCount", count)
            .with("MaxCount", count)
            .with_values("SecurityGroupId", &launch.groups)
            .tagging("instance", &launch.tags);
        let given = optional.into_iter().filter(|(_, value)| !value.is_empty());
        let reply = self.moto.query("ec2", &given.fold(query, |query, (name, value)| query.with(name, value))).await;
        if !reply.status.is_success() {
            return Err(reply);
        }
        let ids = items(&reply.body, "instancesSet", |item| text(item, &["instanceId"]));
        let mut account = self.account.lock();
        for id in &ids {
            let Launch { instance_type, capacity_type, reservation, image, tags, user_data, kubelet, .. } =
                launch.clone();
            let instance = Instance {
                id: id.clone(),
                instance_type,
                zone: account.subnets[&launch.subnet].clone(),
                capacity_type,
                reservation,
                image,
                tags,
                user_data,
                kubelet,
                launched: Instant::now(),
                terminated: false,
            };
            account.instances.insert(id.clone(), instance);
        }
        Ok(ids)
    }
}

/// The request's overrides, the cheapest first, or EC2's code and message for what is wrong with it.
fn choices(account: &Account, request: &Query) -> Result<Vec<Launch>, (&'static str, String)> {
    let invalid = |what: String| Err(("InvalidFleetConfiguration", what));
    let configs = request.parts("LaunchTemplateConfigs");
    if request.get("Type") != "instant" || request.get("ClientToken").len() > 64 || configs.len() > 50 {
        return invalid("it must be instant, with a token of up to 64 characters and up to 50 templates".into());
    }
    let mut choices = vec![];
    for config in configs {
        let name = config.get("LaunchTemplateSpecification.LaunchTemplateName");
        let missing = || ("InvalidLaunchTemplateName.NotFoundException", format!("{name} does not exist"));
        let template = account.templates.get(name).ok_or_else(missing)?;
        let data = template.part("LaunchTemplateData");
        let mut tags = data.tags_for("instance");
        tags.extend(request.tags_for("instance"));
        for choice in config.parts("Overrides") {
            let image = Some(choice.get("ImageId")).filter(|image| !image.is_empty()).unwrap_or(data.get("ImageId"));
            let (instance_type, subnet) = (choice.get("InstanceType"), choice.get("SubnetId"));
            let shape = account.market.shapes.get(instance_type);
            let boots = shape.is_some_and(|shape| images::architecture(image) == Some(shape.architecture.as_str()));
            if !boots || !account.subnets.contains_key(subnet) {
                return invalid(format!("{instance_type} cannot run {image} in {subnet}"));
            }
            choices.push(Launch {
                instance_type: instance_type.into(),
                subnet: subnet.into(),
                capacity_type: request.get("TargetCapacitySpecification.DefaultTargetCapacityType").into(),
                reservation: data
                    .get("CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId")
                    .into(),
                image: image.into(),
                groups: [data.values("SecurityGroupId"), data.values("NetworkInterface.1.SecurityGroupId")].concat(),
                profile: data.get("IamInstanceProfile.Name").into(),
                tags: tags.clone(),
                template: name.into(),
                user_data: user_data(template),
                kubelet: None,
            });
        }
    }
    let price = |choice: &Launch| account.market.price(&choice.instance_type, &choice.capacity_type);
    choices.sort_by(|one, other| price(one).total_cmp(&price(other)));
    if choices.is_empty() { invalid("it has no overrides".into()) } else { Ok(choices) }
}
