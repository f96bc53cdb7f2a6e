//! `aksscriptless`: a network interface, then a VM whose custom data starts the scripts in AKS's image.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};

use super::custom_data::{Boot, script};
use super::purchase::Purchase;
use crate::args::Settings;
use crate::arm::{Arm, COMPUTE, Error, NETWORK, Result, pruned};
use crate::cluster::Cluster;
use crate::environment::Environment;
use crate::fleet::Record;
use crate::names::{Subnet, label, tag, vm_name};
use crate::network::{Network, Networks};
use crate::tags::identity;

pub struct Vms {
    pub settings: Arc<Settings>,
    pub environment: Arc<Environment>,
    pub arm: Arc<Arm>,
    pub cluster: Arc<Cluster>,
    pub networks: Arc<Networks>,
}

impl Vms {
    pub(super) async fn create(&self, purchase: &Purchase<'_>) -> Result<Record> {
        let (settings, arm, name) = (&self.settings, &self.arm, vm_name(&purchase.order.name));
        let subnet = purchase.class.subnet(settings).map_err(|why| Error::new("SubnetIDInvalid", why))?;
        let (token, mut found) = tokio::try_join!(self.cluster.bootstrap_token(), self.networks.get())?;
        let url = arm.url(&settings.nic(&name), NETWORK, &[]);
        match arm.put_and_wait(url.clone(), &interface(settings, purchase, &subnet, &found)).await {
            // A balancer has gone since it was listed.
            Err(error) if error.is("InvalidResourceReference") => {
                self.networks.forget();
                found = self.networks.get().await?;
                arm.put_and_wait(url, &interface(settings, purchase, &subnet, &found)).await?;
            }
            made => made?,
        }
        let (tenant, cloud) = (&self.environment.tenant, self.environment.known_name().unwrap_or("AzurePublicCloud"));
        let script = script(&Boot {
            settings,
            purchase,
            subnet: &subnet,
            network: &found,
            token: token.secret(),
            tenant,
            cloud,
        });
        let (url, body) = (arm.url(&settings.vm(&name), COMPUTE, &[]), body(settings, purchase, &name, &script));
        let reply = arm.send(Method::PUT, url, &[("If-None-Match", "*")], Some(&body)).await?;
        Ok(Record { vm: name, ..Record::of_vm(&reply.body) })
    }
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
