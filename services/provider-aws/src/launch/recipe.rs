//! A CreateFleet request, fixed before it is first sent.
//!
//! EC2 honours a client token only with the very same parameters, so nothing in the request may follow from prices,
//! free addresses or the class. Recipes are stored on NodeClaims: only add fields, and give them defaults.

use aws_sdk_ec2::operation::create_fleet::builders::CreateFleetFluentBuilder;
use aws_sdk_ec2::types::{
    DefaultTargetCapacityType as Target, FleetLaunchTemplateConfigRequest, FleetLaunchTemplateOverridesRequest,
    FleetLaunchTemplateSpecificationRequest, FleetOnDemandAllocationStrategy, FleetReservationType, FleetType,
    OnDemandOptionsRequest, ReservedCapacityOptionsRequest, ResourceType, SpotAllocationStrategy, SpotOptionsRequest,
    TagSpecification, TargetCapacitySpecificationRequest,
};
use serde::{Deserialize, Serialize};
use tenon_model::Labels;
use tenon_model::keys::{ON_DEMAND, RESERVED, SPOT};

use crate::api::{Api, Tags, write_tags};
use crate::catalog::Offer;
use crate::crd::{Amounts, Reservation, Subnet};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Recipe {
    pub purchase: Purchase,
    pub tags: Tags,
    /// For the NodeClaims: they describe the class as it was when the templates were made.
    pub annotations: Labels,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    /// One for each zone.
    pub subnets: Vec<Subnet>,
    pub templates: Vec<Template>,
}

/// In order of preference among reservations of one price.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Purchase {
    Reserved,
    Block,
    Interruptible,
    Spot,
    OnDemand,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Template {
    pub name: String,
    pub variant: Variant,
    /// Each type, with the positions in [`Recipe::subnets`] where it may launch.
    pub types: Vec<(String, Vec<usize>)>,
}

/// What tells one launch's templates apart.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Variant {
    pub image: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_pods: Option<i32>,
    /// How many EFAs to attach because a pod asked for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub efas: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<i32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dedicated: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub enclaves: bool,
    /// What the expressions in `kubeReserved` and `systemReserved` come to, if there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved: Option<[Amounts; 2]>,
}

impl Purchase {
    pub fn of(offer: &Offer) -> Self {
        match offer.reservation {
            Some(reservation) if reservation.reservation_type == Reservation::BLOCK => Self::Block,
            Some(reservation) if reservation.interruptible => Self::Interruptible,
            Some(_) => Self::Reserved,
            None if offer.capacity_type == SPOT => Self::Spot,
            None => Self::OnDemand,
        }
    }

    pub fn capacity_type(self) -> &'static str {
        match self {
            Self::Reserved | Self::Block | Self::Interruptible => RESERVED,
            Self::Spot => SPOT,
            Self::OnDemand => ON_DEMAND,
        }
    }
}

impl Recipe {
    /// Each instance type in each subnet, with its template.
    pub fn overrides(&self) -> impl Iterator<Item = (&Template, &str, &Subnet)> {
        self.templates.iter().flat_map(move |template| {
            template.types.iter().flat_map(move |(name, places)| {
                places.iter().filter_map(move |place| Some((template, name.as_str(), self.subnets.get(*place)?)))
            })
        })
    }
}

pub fn fleet_request(api: &Api, recipe: &Recipe, tags: &Tags, count: i32) -> CreateFleetFluentBuilder {
    let mut request = api.ec2.create_fleet().r#type(FleetType::Instant).set_context(recipe.context.clone());
    for template in &recipe.templates {
        let overrides = recipe.overrides().filter(|(own, ..)| own.name == template.name).map(|(_, name, subnet)| {
            let entry = FleetLaunchTemplateOverridesRequest::builder().instance_type(name.into());
            entry.subnet_id(&subnet.id).availability_zone(&subnet.zone).image_id(&template.variant.image).build()
        });
        let named = FleetLaunchTemplateSpecificationRequest::builder().launch_template_name(&template.name);
        let config = FleetLaunchTemplateConfigRequest::builder().set_overrides(Some(overrides.collect()));
        request = request
            .launch_template_configs(config.launch_template_specification(named.version("$Latest").build()).build());
    }
    for kind in [ResourceType::Instance, ResourceType::Volume, ResourceType::Fleet] {
        request = request
            .tag_specifications(TagSpecification::builder().resource_type(kind).set_tags(write_tags(tags)).build());
    }
    let (target, request) = match recipe.purchase {
        Purchase::Spot => {
            let options =
                SpotOptionsRequest::builder().allocation_strategy(SpotAllocationStrategy::PriceCapacityOptimized);
            (Target::Spot, request.spot_options(options.build()))
        }
        Purchase::OnDemand | Purchase::Reserved => {
            let options =
                OnDemandOptionsRequest::builder().allocation_strategy(FleetOnDemandAllocationStrategy::LowestPrice);
            (Target::OnDemand, request.on_demand_options(options.build()))
        }
        Purchase::Block => (Target::CapacityBlock, request),
        Purchase::Interruptible => {
            let options = ReservedCapacityOptionsRequest::builder();
            let options = options.reservation_types(FleetReservationType::InterruptibleCapacityReservation);
            (Target::ReservedCapacity, request.reserved_capacity_options(options.build()))
        }
    };
    let capacity = TargetCapacitySpecificationRequest::builder().default_target_capacity_type(target);
    request.target_capacity_specification(capacity.total_target_capacity(count).build())
}
