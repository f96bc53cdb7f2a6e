//! `aksscriptless`: a network interface, then a VM whose custom data starts the scripts in AKS's image.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};

use super::Purchase;
use super::custom_data::{Boot, script};
use crate::Azure;
use crate::args::Settings;
use crate::arm::{COMPUTE, Error, NETWORK, Result, items, pruned, text};
use crate::fleet::Record;
use crate::names::{Subnet, is_cluster_number, label, tag, vm_name};

/// The internal balancer appears with the first Service that wants it.
const NETWORK_LIFETIME: Duration = Duration::from_secs(300);

/// What AKS has made for the cluster.
#[derive(Debug, Default)]
pub struct Network {
    /// The number in the names of its security group and route table.
    pub number: String,
    pub vnet_guid: String,
    security_group: String,
    backend_pools: Vec<String>,
}

pub async fn network(azure: &Azure) -> Result<Arc<Network>> {
    let (settings, arm) = (&azure.settings, &azure.arm);
    let all = |kind| arm.url(&settings.node_group(&format!("Microsoft.Network/{kind}")), NETWORK, &[]);
    let load = async {
        let groups = arm.list(all("networkSecurityGroups"), |group| {
            let name = text(&group["name"]).to_lowercase();
            let number =
                name.strip_prefix("aks-agentpool-")?.strip_suffix("-nsg").filter(|it| is_cluster_number(it))?;
            Some((number.to_owned(), text(&group["id"]).to_owned()))
        });
        let (groups, pools) = tokio::try_join!(groups, arm.list(all("loadBalancers"), backend_pools))?;
        let [(number, security_group)] = groups.try_into().map_err(|groups: Vec<_>| {
            let (group, count) = (&settings.node_resource_group, groups.len());
            let why = format!("{group} has {count} network security groups named aks-agentpool-<number>-nsg, not one");
            Error { status: 404, ..Error::new("NoSecurityGroup", why) }
        })?;
        let mut vnet_guid = settings.vnet_guid.clone();
        if vnet_guid.is_empty() && settings.is_overlay() {
            let vnet = arm.get(arm.url(settings.vnet_subnet_id.vnet_id(), NETWORK, &[])).await?;
            vnet_guid = text(&vnet["properties"]["resourceGuid"]).into();
        }
        Ok(Network { number, vnet_guid, security_group, backend_pools: pools.concat() })
    };
    azure.network.get(NETWORK_LIFETIME, load).await
}

/// The IPv4 pools of one of the cluster's balancers that interfaces must join. Pools of addresses are filled for them.
fn backend_pools(balancer: &Value) -> Option<Vec<String>> {
    let pools = items(&balancer["properties"]["backendAddressPools"]).filter(|pool| {
        let mut addresses = items(&pool["properties"]["loadBalancerBackendAddresses"]);
        !text(&pool["name"]).to_lowercase().ends_with("-ipv6")
            && addresses.all(|it| text(&it["properties"]["ipAddress"]).is_empty())
    });
    let is_ours = matches!(text(&balancer["name"]).to_lowercase().as_str(), "kubernetes" | "kubernetes-internal");
    is_ours.then(|| pools.map(|pool| text(&pool["id"]).to_owned()).collect())
}

pub(super) async fn create(azure: &Azure, purchase: &Purchase<'_>) -> Result<Record> {
    let (settings, arm, name) = (&azure.settings, &azure.arm, vm_name(&purchase.order.name));
    let subnet = purchase.class.subnet(settings).map_err(|why| Error::new("SubnetIDInvalid", why))?;
    let (token, mut found) = tokio::try_join!(azure.cluster.bootstrap_token(settings), network(azure))?;
    let url = arm.url(&settings.nic(&name), NETWORK, &[]);
    match arm.put_and_wait(url.clone(), &interface(settings, purchase, &subnet, &found)).await {
        // A balancer has gone since it was listed.
        Err(error) if error.is("InvalidResourceReference") => {
            azure.network.forget();
            found = network(azure).await?;
            arm.put_and_wait(url, &interface(settings, purchase, &subnet, &found)).await?;
        }
        made => made?,
    }
    let (tenant, cloud) = (&azure.environment.tenant, azure.environment.known_name().unwrap_or("AzurePublicCloud"));
    let script =
        script(&Boot { settings, purchase, subnet: &subnet, network: &found, token: token.secret(), tenant, cloud });
    let (url, body) = (arm.url(&settings.vm(&name), COMPUTE, &[]), body(settings, purchase, &name, &script));
    let reply = arm.send(Method::PUT, url, &[("If-None-Match", "*")], Some(&body)).await?;
    Ok(Record { vm: name, ..Record::of_vm(&reply.body) })
}

fn interface(settings: &Settings, purchase: &Purchase, subnet: &Subnet, network: &Network) -> Value {
    let addresses = if settings.is_node_subnet() { purchase.class.max_pods(settings) } else { 1 };
    let pools: Vec<_> = network.backend_pools.iter().map(|id| json!({"id": id})).collect();
    let configurations = (0..addresses).map(|at| {
        json!({
            "name": if at == 0 { vm_name(&purchase.order.name) } else { format!("ipconfig{at}") },
            "properties": {
                "primary": at == 0,
                "privateIPAllocationMethod": "Dynamic",
                "subnet": {"id": subnet.id},
                "loadBalancerBackendAddressPools": (at == 0).then_some(&pools),
            },
        })
    });
    let mut tags = purchase.tags(settings);
    tags.insert(tag::CREATED.into(), format!("{:.0}", Timestamp::now()));
    pruned(json!({
        "location": settings.location,
        "tags": tags,
        "properties": {
            "ipConfigurations": configurations.collect::<Value>(),
            "enableAcceleratedNetworking": purchase.size.accelerated_networking,
            "enableIPForwarding": false,
            // On its own subnet, AKS has attached the group already.
            "networkSecurityGroup": (!subnet.is_managed(settings)).then(|| json!({"id": network.security_group})),
        },
    }))
}

/// A VM's `identity`, unless there are none.
pub fn identity(ids: &[String]) -> Option<Value> {
    let each: Value = ids.iter().map(|id| (id.clone(), json!({}))).collect();
    (!ids.is_empty()).then(|| json!({"type": "UserAssigned", "userAssignedIdentities": each}))
}

fn body(settings: &Settings, purchase: &Purchase, name: &str, script: &str) -> Value {
    let Purchase { class, size, image, .. } = purchase;
    let (spot, placement, admin) =
        (purchase.is_spot(), size.ephemeral_placement(class), &settings.linux_admin_username);
    let encryption_set = Some(&settings.disk_encryption_set).filter(|id| !id.is_empty());
    let trusted = class.is_trusted_launch();
    let security = json!({
        "encryptionAtHost": class.encrypts_at_host().then_some(true),
        "securityType": trusted.then_some("TrustedLaunch"),
        "uefiSettings": trusted.then(|| json!({"vTpmEnabled": class.has_vtpm(), "secureBootEnabled": class.has_secure_boot()})),
    });
    let image_field = if settings.use_sig { "id" } else { "communityGalleryImageId" };
    pruned(json!({
        "location": settings.location,
        "zones": purchase.zones(),
        "tags": purchase.tags(settings),
        "identity": identity(&settings.node_identities),
        "properties": {
            "hardwareProfile": {"vmSize": size.name},
            "priority": if spot { "Spot" } else { "Regular" },
            "evictionPolicy": spot.then_some("Delete"),
            // Never evicted for its price, which cannot exceed that of on-demand.
            "billingProfile": spot.then(|| json!({"maxPrice": -1})),
            "additionalCapabilities": purchase.is(label::ULTRA_SSD, "true").then(|| json!({"ultraSSDEnabled": true})),
            "securityProfile": (trusted || class.encrypts_at_host()).then_some(security),
            "storageProfile": {
                "imageReference": {image_field: image},
                "osDisk": {
                    "name": name,
                    "diskSizeGB": class.spec.os_disk_size_gb,
                    "createOption": "FromImage",
                    "deleteOption": "Delete",
                    "caching": placement.map(|_| "ReadOnly"),
                    "diffDiskSettings": placement.map(|placement| json!({"option": "Local", "placement": placement})),
                    "managedDisk": encryption_set.map(|id| json!({"diskEncryptionSet": {"id": id}})),
                },
            },
            "networkProfile": {
                "networkInterfaces": [{"id": settings.nic(name), "properties": {"primary": true, "deleteOption": "Delete"}}],
            },
            "osProfile": {
                "computerName": name,
                "adminUsername": admin,
                "customData": BASE64_STANDARD.encode(script),
                "linuxConfiguration": {
                    "disablePasswordAuthentication": true,
                    "ssh": {"publicKeys": [{"keyData": settings.ssh_public_key, "path": format!("/home/{admin}/.ssh/authorized_keys")}]},
                },
            },
        },
    }))
}
