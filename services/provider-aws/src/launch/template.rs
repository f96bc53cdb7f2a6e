//! Launch templates. Each is named by a hash of what it holds, so replicas share them and none is ever edited.

use aws_sdk_ec2::types::{
    self as ec2, CapacityReservationPreference, LaunchTemplateBlockDeviceMappingRequest as Disk,
    LaunchTemplateInstanceNetworkInterfaceSpecificationRequest as Interface, MarketType, RequestLaunchTemplateData,
    ResourceType,
};
use base64::prelude::*;
use tenon_provider_kit::digest;

use super::order::Order;
use super::recipe::{Purchase, Variant};
use crate::api::{Tags, write_tags};
use crate::args::Settings;
use crate::class::{Class, Flaw, disk_bytes};
use crate::cluster::Cluster;
use crate::crd::BlockDevice;
use crate::user_data;

pub(super) const NAME_PREFIX: &str = "karpenter.k8s.aws/";

/// A template that may not exist yet.
pub struct Blueprint {
    pub name: String,
    pub data: RequestLaunchTemplateData,
    pub tags: Tags,
}

/// What all the templates of one launch have in common.
pub struct Drafter<'a> {
    pub settings: &'a Settings,
    pub region: &'a str,
    pub class: &'a Class,
    pub cluster: &'a Cluster,
    pub order: &'a Order,
    pub purchase: Purchase,
    pub tags: &'a Tags,
}

impl Drafter<'_> {
    pub fn draft(&self, variant: &Variant) -> Result<Blueprint, Flaw> {
        let Self { class, cluster, purchase, tags, .. } = *self;
        let (spec, status, metadata) = (&class.spec, &class.status, &class.spec.metadata_options);
        let node = self.order.node(purchase.capacity_type(), variant.max_pods);
        let user_data =
            user_data::render(class, cluster, &user_data::Node { reserved: variant.reserved.clone(), ..node })?;
        let targets_reservations = self.settings.gates.reserved_capacity;
        let of_class = (spec, &status.security_groups, &status.instance_profile);
        let hash = digest(&(of_class, variant, purchase, tags, &user_data, cluster.is_ipv6(), targets_reservations));

        let disks = match spec.block_device_mappings.as_slice() {
            [] => class.family.default_disks().iter().map(disk).collect(),
            own => own.iter().map(disk).collect(),
        };
        let tagged = [
            Some(ResourceType::NetworkInterface),
            (purchase == Purchase::Spot).then_some(ResourceType::SpotInstancesRequest),
        ];
        let tagged = tagged.into_iter().flatten().map(|kind| {
            ec2::LaunchTemplateTagSpecificationRequest::builder().resource_type(kind).set_tags(write_tags(tags)).build()
        });
        let metadata = ec2::LaunchTemplateInstanceMetadataOptionsRequest::builder()
            .http_endpoint(metadata.http_endpoint.as_str().into())
            // The isolated regions refuse the field, whatever its value.
            .set_http_protocol_ipv6(
                (!self.region.contains("-iso")).then(|| metadata.http_protocol_ipv6.as_str().into()),
            )
            .http_put_response_hop_limit(metadata.http_put_response_hop_limit)
            .http_tokens(metadata.http_tokens.as_str().into())
            // An account's default could turn them on, and EC2 then refuses tags with a slash.
            .instance_metadata_tags(ec2::LaunchTemplateInstanceMetadataTagsState::Disabled);
        let placement = ec2::LaunchTemplatePlacementRequest::builder()
            .tenancy(if variant.dedicated { ec2::Tenancy::Dedicated } else { ec2::Tenancy::Default })
            .set_group_id(variant.group.clone())
            .set_partition_number(variant.partition);
        let profile = ec2::LaunchTemplateIamInstanceProfileSpecificationRequest::builder();
        let monitoring = ec2::LaunchTemplatesMonitoringRequest::builder();
        let nesting = spec.cpu_options.as_ref().and_then(|cpu| cpu.nested_virtualization.as_deref());
        let market = match purchase {
            Purchase::Block => Some(MarketType::CapacityBlock),
            Purchase::Interruptible => Some(MarketType::InterruptibleCapacityReservation),
            _ => None,
        };
        let data =
            RequestLaunchTemplateData::builder()
                .image_id(&variant.image)
                .set_user_data((!user_data.is_empty()).then(|| BASE64_STANDARD.encode(user_data)))
                .iam_instance_profile(profile.set_name(status.instance_profile.clone()).build())
                .set_block_device_mappings(Some(disks).filter(|disks: &Vec<_>| !disks.is_empty()))
                .set_network_interfaces(Some(self.interfaces(variant)))
                .monitoring(monitoring.enabled(spec.detailed_monitoring == Some(true)).build())
                .metadata_options(metadata.build())
                .placement(placement.build())
                .set_enclave_options(
                    variant.enclaves.then(|| ec2::LaunchTemplateEnclaveOptionsRequest::builder().enabled(true).build()),
                )
                .set_tag_specifications(Some(tagged.collect()))
                .set_cpu_options(nesting.map(|nesting| {
                    ec2::LaunchTemplateCpuOptionsRequest::builder().nested_virtualization(nesting.into()).build()
                }))
                .set_instance_market_options(market.map(|market| {
                    ec2::LaunchTemplateInstanceMarketOptionsRequest::builder().market_type(market).build()
                }))
                .set_capacity_reservation_specification(targets_reservations.then(|| reservation(variant)));
        Ok(Blueprint { name: format!("{NAME_PREFIX}{hash}"), data: data.build(), tags: tags.clone() })
    }

    fn interfaces(&self, variant: &Variant) -> Vec<Interface> {
        let spec = &self.class.spec;
        let places: Vec<_> = match (spec.network_interfaces.as_slice(), variant.efas) {
            ([], None) => vec![(None, 0, None)],
            ([], Some(cards)) => (0..cards).map(|card| (Some(card), card.min(1), Some("efa"))).collect(),
            (own, _) => {
                own.iter().map(|it| (Some(it.network_card_index), it.device_index, Some(&*it.interface_type))).collect()
            }
        };
        let tracking = spec.connection_tracking.as_ref().map(|timeouts| {
            ec2::ConnectionTrackingSpecificationRequest::builder()
                .set_tcp_established_timeout(timeouts.tcp_established_timeout)
                .set_udp_stream_timeout(timeouts.udp_stream_timeout)
                .set_udp_timeout(timeouts.udp_timeout)
                .build()
        });
        let interface = |(card, device, kind): (Option<i32>, i32, Option<&str>)| {
            let interface = Interface::builder()
                .set_network_card_index(card)
                .device_index(device)
                .set_interface_type(kind.map(Into::into))
                .set_groups(Some(self.class.status.security_groups.iter().map(|group| group.id.clone()).collect()));
            if kind == Some("efa-only") {
                return interface.build();
            }
            let interface = interface
                .set_associate_public_ip_address(spec.associate_public_ip_address)
                .set_connection_tracking_specification(tracking.clone());
            match self.cluster.is_ipv6() {
                true => interface.primary_ipv6(true).ipv6_address_count(1).set_ipv6_prefix_count(spec.ip_prefix_count),
                false => interface.set_ipv4_prefix_count(spec.ip_prefix_count),
            }
            .build()
        };
        places.into_iter().map(interface).collect()
    }
}

fn disk(device: &BlockDevice) -> Disk {
    let small = |number: i64| i32::try_from(number).unwrap_or(i32::MAX);
    let ebs = device.ebs.as_ref().map(|ebs| {
        ec2::LaunchTemplateEbsBlockDeviceRequest::builder()
            .set_volume_size(disk_bytes(device).map(|bytes| small((bytes - 1) / (1 << 30) + 1)))
            .set_volume_type(ebs.volume_type.as_deref().map(Into::into))
            .set_iops(ebs.iops.map(small))
            .set_throughput(ebs.throughput.map(small))
            .set_encrypted(ebs.encrypted)
            .set_kms_key_id(ebs.kms_key_id.clone())
            .set_snapshot_id(ebs.snapshot_id.clone())
            .set_delete_on_termination(ebs.delete_on_termination)
            .set_volume_initialization_rate(ebs.volume_initialization_rate)
            .build()
    });
    Disk::builder().set_device_name(device.device_name.clone()).set_ebs(ebs).build()
}

/// Without `none`, an on-demand instance would take room in an open reservation that Tenon counts on.
fn reservation(variant: &Variant) -> ec2::LaunchTemplateCapacityReservationSpecificationRequest {
    let request = ec2::LaunchTemplateCapacityReservationSpecificationRequest::builder();
    match &variant.reservation {
        None => request.capacity_reservation_preference(CapacityReservationPreference::None),
        Some(id) => request
            .capacity_reservation_preference(CapacityReservationPreference::CapacityReservationsOnly)
            .capacity_reservation_target(ec2::CapacityReservationTarget::builder().capacity_reservation_id(id).build()),
    }
    .build()
}
