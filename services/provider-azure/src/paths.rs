//! Where the cluster's resources are in Azure.

use crate::args::Settings;
use crate::names::{REGIONAL, Subnet, is_cluster_number, last_segment};

impl Settings {
    pub fn subscription(&self, rest: &str) -> String {
        format!("/subscriptions/{}/providers/{rest}", self.subscription_id)
    }

    pub fn node_group(&self, rest: &str) -> String {
        format!("/subscriptions/{}/resourceGroups/{}/providers/{rest}", self.subscription_id, self.node_resource_group)
    }

    pub fn vm(&self, name: &str) -> String {
        self.node_group(&format!("Microsoft.Compute/virtualMachines/{name}"))
    }

    pub fn nic(&self, name: &str) -> String {
        self.node_group(&format!("Microsoft.Network/networkInterfaces/{name}"))
    }

    pub fn managed_cluster(&self) -> String {
        format!(
            "/subscriptions/{}/resourceGroups/{}/providers/Microsoft.ContainerService/managedClusters/{}",
            self.subscription_id, self.resource_group, self.cluster_name
        )
    }

    pub fn machines_pool(&self) -> String {
        format!("{}/agentPools/{}", self.managed_cluster(), self.aks_machines_pool_name)
    }

    pub fn machine(&self, name: &str) -> String {
        format!("{}/machines/{name}", self.machines_pool())
    }

    /// Exactly as Azure's cloud controller writes it on the Node, however ARM spelt the VM's ID.
    pub fn provider_id(&self, vm: &str) -> String {
        format!(
            "azure:///subscriptions/{}/resourceGroups/{}/providers/Microsoft.Compute/virtualMachines/{}",
            self.subscription_id.to_lowercase(),
            self.node_resource_group.to_lowercase(),
            vm.to_lowercase()
        )
    }

    /// The name of the VM that a provider ID means, if it is in the cluster's resource group.
    pub fn vm_of(&self, provider_id: &str) -> Option<String> {
        let name = last_segment(provider_id);
        let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric());
        (is_name && self.provider_id(name).eq_ignore_ascii_case(provider_id)).then(|| name.to_lowercase())
    }

    pub fn zone_label(&self, zone: Option<&str>) -> String {
        zone.map_or(REGIONAL.into(), |zone| format!("{}-{zone}", self.location))
    }

    /// The node resource group as AKS fits it into a label's value.
    pub fn cluster_label(&self) -> String {
        let safe = |c: char| if c.is_ascii_alphanumeric() || "_.".contains(c) { c } else { '-' };
        let mut value: String = self.node_resource_group.chars().map(safe).take(63).collect();
        if value.ends_with(['-', '_', '.']) {
            value.truncate(62);
            value.push('z');
        }
        value
    }
}

impl Subnet {
    /// Whether AKS made it, rather than the user.
    pub fn is_managed(&self, settings: &Settings) -> bool {
        self.group.eq_ignore_ascii_case(&settings.node_resource_group)
            && self.vnet.to_lowercase().strip_prefix("aks-vnet-").is_some_and(is_cluster_number)
            && self.name.eq_ignore_ascii_case("aks-subnet")
    }
}

#[cfg(test)]
mod tests {
    use crate::args::tests::settings;

    #[test]
    fn provider_ids_are_read_in_any_case_and_written_in_one() {
        let settings = settings(&[]).unwrap();
        let id = "azure:///subscriptions/sub/resourceGroups/mc_shop/providers/Microsoft.Compute/virtualMachines/aks-a";
        assert_eq!(settings.provider_id("AKS-A"), id);
        assert_eq!(settings.vm_of(&id.to_uppercase()).as_deref(), Some("aks-a"));
        for foreign in [&id.replace("mc_shop", "other"), &id.replace("aks-a", ".."), "aws:///a/i-1", ""] {
            assert_eq!(settings.vm_of(foreign), None, "{foreign}");
        }
    }

    #[test]
    fn the_cluster_label_is_a_valid_value() {
        assert_eq!(settings(&["--node-resource-group=MC_(shop)"]).unwrap().cluster_label(), "MC_-shop-z");
    }
}
