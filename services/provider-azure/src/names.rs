//! The names of labels, tags and Azure's resources.

use tenon_model::stable_hash;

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
    /// On a class: until when it keeps the images that Karpenter had chosen.
    pub const IMAGES_HELD: &str = "tenon.dev/images-held-until";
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
    format!("{start}-{:010x}", stable_hash(claim) >> 24)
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
}

/// AKS puts such a number in the names of a cluster's resources.
pub fn is_cluster_number(text: &str) -> bool {
    text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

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
}
