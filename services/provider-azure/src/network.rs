//! The parts of the cluster's network that a new VM joins.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tenon_provider_kit::Cache;

use crate::args::Settings;
use crate::arm::{Arm, Error, NETWORK, Result, items, text};
use crate::names::is_cluster_number;

/// The internal balancer appears with the first Service that wants it.
const NETWORK_LIFETIME: Duration = Duration::from_secs(300);

/// What AKS has made for the cluster.
#[derive(Debug, Default)]
pub struct Network {
    /// The number in the names of its security group and route table.
    pub number: String,
    pub vnet_guid: String,
    pub security_group: String,
    pub backend_pools: Vec<String>,
}

pub struct Networks {
    settings: Arc<Settings>,
    arm: Arc<Arm>,
    known: Cache<Network>,
}

impl Networks {
    pub fn new(settings: Arc<Settings>, arm: Arc<Arm>) -> Self {
        Self { settings, arm, known: Cache::default() }
    }

    pub fn forget(&self) {
        self.known.forget("");
    }

    pub async fn get(&self) -> Result<Arc<Network>> {
        let (settings, arm) = (&self.settings, &self.arm);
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
                let why =
                    format!("{group} has {count} network security groups named aks-agentpool-<number>-nsg, not one");
                Error { status: 404, ..Error::new("NoSecurityGroup", why) }
            })?;
            let mut vnet_guid = settings.vnet_guid.clone();
            if vnet_guid.is_empty() && settings.is_overlay() {
                let vnet = arm.get(arm.url(settings.vnet_subnet_id.vnet_id(), NETWORK, &[])).await?;
                vnet_guid = text(&vnet["properties"]["resourceGuid"]).into();
            }
            Ok(Network { number, vnet_guid, security_group, backend_pools: pools.concat() })
        };
        self.known.get("", NETWORK_LIFETIME, load).await
    }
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
