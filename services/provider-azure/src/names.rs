//! The names of labels, tags and Azure's resources.

use sha2::{Digest, Sha256};

use crate::args::Settings;

pub mod label {
    macro_rules! labels {
        ($($name:ident $key:literal)*) => {
            $(pub const $name: &str = $key;)*
            /// The labels whose values come from the catalogue.
            pub const WELL_KNOWN: &[&str] = &[$($name),*];
        };
    }

    labels! {
        NAME "karpenter.azure.com/sku-name"
        FAMILY "karpenter.azure.com/sku-family"
        SERIES "karpenter.azure.com/sku-series"
        VERSION "karpenter.azure.com/sku-version"
        CPU "karpenter.azure.com/sku-cpu"
        MEMORY "karpenter.azure.com/sku-memory"
        ACCELERATED_NETWORKING "karpenter.azure.com/sku-networking-accelerated"
        PREMIUM_STORAGE "karpenter.azure.com/sku-storage-premium-capable"
        EPHEMERAL_OS_SIZE "karpenter.azure.com/sku-storage-ephemeralos-maxsize"
        ULTRA_SSD "karpenter.azure.com/sku-storage-ultra-ssd"
        GPU_NAME "karpenter.azure.com/sku-gpu-name"
        GPU_MANUFACTURER "karpenter.azure.com/sku-gpu-manufacturer"
        GPU_COUNT "karpenter.azure.com/sku-gpu-count"
        GENERATION "karpenter.azure.com/sku-hyperv-generation"
        PLACEMENT "karpenter.azure.com/placement-scope"
        AKS_CPU "kubernetes.azure.com/sku-cpu"
        AKS_MEMORY "kubernetes.azure.com/sku-memory"
        CLUSTER "kubernetes.azure.com/cluster"
        MODE "kubernetes.azure.com/mode"
        PRIORITY "kubernetes.azure.com/priority"
        SCALE_SET_PRIORITY "kubernetes.azure.com/scalesetpriority"
        OS_SKU "kubernetes.azure.com/os-sku"
        FIPS "kubernetes.azure.com/fips_enabled"
        DISK_ZONE "topology.disk.csi.azure.com/zone"
    }

    pub const AKS_PREFIX: &str = "kubernetes.azure.com/";
    pub const KUBELET_IDENTITY: &str = "kubernetes.azure.com/kubelet-identity-client-id";
    pub const NODE_CLASS: &str = "karpenter.azure.com/aksnodeclass";
}

pub mod annotation {
    pub const CLASS_HASH: &str = "karpenter.azure.com/aksnodeclass-hash";
    pub const CLASS_HASH_VERSION: &str = "karpenter.azure.com/aksnodeclass-hash-version";
    pub const MACHINE: &str = "karpenter.azure.com/aks-machine-resource-id";
    /// On a class: its hash when Tenon took it over, then Karpenter's hash version and hash of the time.
    pub const ADOPTED: &str = "tenon.dev/adopted-hashes";
}

pub mod tag {
    pub const CLUSTER: &str = "karpenter.azure.com_cluster";
    pub const NODE_POOL: &str = "karpenter.sh_nodepool";
    pub const BILLING: &str = "compute.aks.billing";
    /// Only machines and their VMs have it.
    pub const MACHINE_CLAIM: &str = "karpenter.azure.com_aksmachine_nodeclaim";
    pub const OWN_PREFIX: &str = "tenon.dev_";
    pub const CLAIM_UID: &str = "tenon.dev_nodeclaim-uid";
    pub const CLASS_HASH: &str = "tenon.dev_nodeclass-hash";
    /// Of the user's tags as last written, so that one which the user drops is told from one that a policy added.
    pub const TAGS_HASH: &str = "tenon.dev_tags-hash";
    /// On a network interface, which has no such field.
    pub const CREATED: &str = "tenon.dev_created";
}

/// The zone label of a machine that is in no zone.
pub const REGIONAL: &str = "0";

pub fn hash(text: &str) -> u64 {
    Sha256::digest(text).iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}

pub fn check_tag((key, value): (&str, &str)) -> Result<(), &'static str> {
    if key.is_empty() || key.chars().count() > 512 || key.contains(['<', '>', '%', '&', '?', '\\']) {
        return Err(r"needs a key of 1 to 512 characters, none of them < > % & ? or \");
    }
    if value.chars().count() > 256 { Err("has a value of over 256 characters") } else { Ok(()) }
}

/// A claim's name if it is short and has no dots; otherwise its start and a hash of the whole.
fn shortened(claim: &str, most: usize) -> String {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if claim.len() <= most && claim.chars().all(is_plain) {
        return claim.into();
    }
    let start: String = claim.chars().take(most - 11).map(|c| if is_plain(c) { c } else { '-' }).collect();
    format!("{start}-{:010x}", hash(claim) >> 24)
}

pub fn machine_name(claim: &str) -> String {
    shortened(claim, 34)
}

/// Of a VM, its network interface, its disk and its Node.
pub fn vm_name(claim: &str) -> String {
    format!("aks-{}", shortened(claim, 59))
}

pub fn last_segment(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or_default()
}

#[derive(Clone, Debug)]
pub struct Subnet {
    pub id: String,
    pub group: String,
    pub vnet: String,
    pub name: String,
}

impl Subnet {
    pub fn parse(id: &str) -> Result<Self, String> {
        let shape = "/subscriptions/*/resourceGroups/*/providers/Microsoft.Network/virtualNetworks/*/subnets/*";
        let parts: Vec<_> = id.split('/').collect();
        let is_name = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || "-_.()".contains(c));
        let fits = |(wanted, part): (&str, &&str)| {
            if wanted == "*" { is_name(part) } else { wanted.eq_ignore_ascii_case(part) }
        };
        match parts[..] {
            [_, _, _, _, group, _, _, _, vnet, _, name] if shape.split('/').zip(&parts).all(fits) => {
                Ok(Self { id: id.into(), group: group.into(), vnet: vnet.into(), name: name.into() })
            }
            _ => Err(format!("{id:?} is not a subnet's resource ID, of the form {shape}")),
        }
    }

    pub fn vnet_id(&self) -> &str {
        &self.id[..self.id.len() - "/subnets/".len() - self.name.len()]
    }

    /// Whether AKS made it, rather than the user.
    pub fn is_managed(&self, settings: &Settings) -> bool {
        self.group.eq_ignore_ascii_case(&settings.node_resource_group)
            && self.vnet.to_lowercase().strip_prefix("aks-vnet-").is_some_and(is_cluster_number)
            && self.name.eq_ignore_ascii_case("aks-subnet")
    }
}

/// AKS puts such a number in the names of a cluster's resources.
pub fn is_cluster_number(text: &str) -> bool {
    text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Paths of resources.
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::args::tests::settings;

    #[test]
    fn long_and_dotted_claims_get_valid_and_distinct_names() {
        assert_eq!(
            (machine_name("default-x7k2p"), vm_name("default-x7k2p")),
            ("default-x7k2p".into(), "aks-default-x7k2p".into())
        );
        let long = |end| format!("{}-{end}", "p".repeat(57));
        assert_eq!((machine_name(&long("aaaaa")).len(), vm_name(&long("aaaaa")).len()), (34, 63));
        assert_ne!(machine_name(&long("aaaaa")), machine_name(&long("aaaab")));
        assert!(machine_name("a.b-x7k2p").starts_with("a-b-x7k2p-"));
    }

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
