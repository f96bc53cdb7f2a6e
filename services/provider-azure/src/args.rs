//! The command line. Names and variables are those of Karpenter's Azure provider.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use azure_core::credentials::Secret;
use clap::ArgAction;
use tenon_k8s::client::KubeArgs;
use tenon_model::duration;
use tenon_rpc::ServiceArgs;
use url::Url;

use crate::names::{Subnet, check_tag};

#[derive(clap::Args, Clone, Debug)]
pub struct Args {
    #[command(flatten)]
    pub service: ServiceArgs,

    #[command(flatten)]
    pub kube: KubeArgs,

    #[command(flatten)]
    pub(crate) sign_in: SignIn,

    #[command(flatten)]
    pub(crate) settings: Settings,
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Signing in")]
pub struct SignIn {
    /// AzurePublicCloud, AzureUSGovernmentCloud or AzureChinaCloud [default: AzurePublicCloud]
    #[arg(long, env = "ARM_CLOUD", value_name = "NAME")]
    pub arm_cloud: Option<String>,
    /// A JSON file with another cloud's resourceManagerEndpoint, activeDirectoryEndpoint and tokenAudience
    #[arg(long, env = "AZURE_ENVIRONMENT_FILEPATH", value_name = "FILE")]
    pub environment_file: Option<PathBuf>,
    /// The identity's client ID
    #[arg(long, env = "AZURE_CLIENT_ID", default_value = "", hide_default_value = true)]
    pub client_id: String,
    /// The identity's tenant. ARM_TENANT_ID is read too
    #[arg(long, env = "AZURE_TENANT_ID", default_value = from_older("ARM_TENANT_ID"), hide_default_value = true)]
    pub tenant_id: String,
    /// Sign in with workload identity, by the token in this file
    #[arg(long, env = "AZURE_FEDERATED_TOKEN_FILE", value_name = "FILE")]
    pub federated_token_file: Option<PathBuf>,
    /// Sign in with a client secret. Prefer the variable: other users can see flags
    #[arg(long, env = "AZURE_CLIENT_SECRET", hide_env_values = true, value_parser = secret)]
    pub client_secret: Option<Secret>,
    /// Sign in with the managed identity of the machine that this runs on
    #[arg(long, env = "USE_MANAGED_IDENTITY")]
    pub use_managed_identity: bool,
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "The cluster")]
pub struct Settings {
    /// The cluster's subscription. ARM_SUBSCRIPTION_ID is read too
    #[arg(long, env = "AZURE_SUBSCRIPTION_ID", default_value = from_older("ARM_SUBSCRIPTION_ID"), hide_default_value = true)]
    pub subscription_id: String,
    /// The cluster's region, such as eastus
    #[arg(long, env = "LOCATION")]
    pub location: String,
    /// The AKS cluster's name
    #[arg(long, env = "CLUSTER_NAME")]
    pub cluster_name: String,
    /// The resource group of the AKS cluster itself
    #[arg(long, env = "ARM_RESOURCE_GROUP", default_value = "", hide_default_value = true)]
    pub resource_group: String,
    /// The resource group of its nodes
    #[arg(long, env = "AZURE_NODE_RESOURCE_GROUP")]
    pub node_resource_group: String,
    /// The subnet of node classes that name none
    #[arg(long, env = "VNET_SUBNET_ID", value_parser = Subnet::parse)]
    pub vnet_subnet_id: Subnet,
    /// Where the ConfigMap upcoming-maintenance-window is
    #[arg(long, env = "SYSTEM_NAMESPACE", default_value = "kube-system")]
    pub system_namespace: String,

    /// Who builds the nodes: aksscriptless (this provider), or aksmachineapi or aksmachineapiheaderbatch (AKS)
    #[arg(long, env = "PROVISION_MODE", default_value = "aksscriptless", value_parser = Mode::parse)]
    pub provision_mode: Mode,
    /// The agent pool, of mode Machines, that holds the machines
    #[arg(long, env = "AKS_MACHINES_POOL_NAME", default_value = "", hide_default_value = true)]
    pub aks_machines_pool_name: String,
    /// In aksscriptless, also look after the machines that are in that pool
    #[arg(long, env = "MANAGE_EXISTING_AKS_MACHINES", default_value_t = false, num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    pub manage_existing_aks_machines: bool,
    /// The version of AKS's API
    #[arg(long, env = "AKS_API_VERSION", default_value = "2026-05-02-preview")]
    pub aks_api_version: String,
    /// Take images from AKS's shared gallery, not the community one. Always so in aksmachineapi
    #[arg(long, env = "USE_SIG", default_value_t = false, num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    pub use_sig: bool,
    /// The subscription of the shared gallery
    #[arg(long, env = "SIG_SUBSCRIPTION_ID", default_value = "", hide_default_value = true)]
    pub sig_subscription_id: String,

    /// The API server's URL, as nodes reach it
    #[arg(long, env = "CLUSTER_ENDPOINT", value_name = "URL")]
    pub cluster_endpoint: Option<Url>,
    /// The token with which kubelets join, if the provider may not list the Secrets of kube-system
    #[arg(long, env = "KUBELET_BOOTSTRAP_TOKEN", hide_env_values = true, value_parser = secret)]
    pub kubelet_bootstrap_token: Option<Secret>,
    /// The administrator's key on new VMs
    #[arg(long, env = "SSH_PUBLIC_KEY", default_value = "", hide_default_value = true)]
    pub ssh_public_key: String,
    /// The administrator's name on new VMs
    #[arg(long, env = "LINUX_ADMIN_USERNAME", default_value = "azureuser")]
    pub linux_admin_username: String,
    /// The resource IDs of the identities to give VMs
    #[arg(long, env = "NODE_IDENTITIES", value_delimiter = ',')]
    pub node_identities: Vec<String>,
    /// The client ID of the identity with which kubelets pull images
    #[arg(long, env = "KUBELET_IDENTITY_CLIENT_ID", default_value = "", hide_default_value = true)]
    pub kubelet_identity_client_id: String,
    /// The disk encryption set for OS disks
    #[arg(
        long = "node-osdisk-diskencryptionset-id",
        env = "NODE_OSDISK_DISKENCRYPTIONSET_ID",
        default_value = "",
        hide_default_value = true
    )]
    pub disk_encryption_set: String,
    /// Tags for every resource, as key=value
    #[arg(long, env = "ADDITIONAL_TAGS", value_delimiter = ',')]
    pub additional_tags: Vec<String>,

    /// The cluster's network plugin
    #[arg(long, env = "NETWORK_PLUGIN", default_value = "azure", value_parser = ["azure", "none"])]
    pub network_plugin: String,
    /// Its mode. Empty if pods take their addresses from the subnet
    #[arg(long, env = "NETWORK_PLUGIN_MODE", default_value = "overlay", value_parser = ["overlay", ""])]
    pub network_plugin_mode: String,
    /// The cluster's data plane
    #[arg(long, env = "NETWORK_DATAPLANE", default_value = "cilium", value_parser = ["cilium", "azure", ""])]
    pub network_dataplane: String,
    /// The cluster's network policy engine
    #[arg(long, env = "NETWORK_POLICY", default_value = "", hide_default_value = true)]
    pub network_policy: String,
    /// The virtual network's resourceGuid [default: looked up]
    #[arg(long, env = "VNET_GUID", default_value = "", hide_default_value = true)]
    pub vnet_guid: String,
    /// The address of the cluster's DNS [default: that of the Service kube-dns, or 10.0.0.10]
    #[arg(long, env = "DNS_SERVICE_IP", default_value = "", hide_default_value = true)]
    pub dns_service_ip: String,

    /// The share of a size's memory that its kubelet never sees
    #[arg(long, env = "VM_MEMORY_OVERHEAD_PERCENT", default_value_t = 0.075)]
    pub vm_memory_overhead_percent: f64,
    /// The Retail Prices API [default: Microsoft's, in the public cloud]
    #[arg(long, env = "PRICING_ENDPOINT", value_name = "URL")]
    pub pricing_endpoint: Option<Url>,
    /// How often to look for failed and evicted machines. It grows with their number, up to six times
    #[arg(long, env = "POLL_INTERVAL", default_value = "5s", value_parser = duration::parse)]
    pub poll_interval: Duration,
    /// How often to check a node class, its images and its machines' drift
    #[arg(long, env = "CLASS_RECHECK_INTERVAL", default_value = "1m", value_parser = duration::parse)]
    pub class_recheck_interval: Duration,
    /// Warn about a machine that has no Node this long after its launch
    #[arg(long, env = "JOIN_WARNING_PERIOD", default_value = "5m", value_parser = duration::parse)]
    pub join_warning_period: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Scriptless,
    /// `batched` asks for machines that are alike in one request.
    Machines {
        batched: bool,
    },
}

impl Mode {
    fn parse(text: &str) -> Result<Self, String> {
        match text {
            "aksscriptless" => Ok(Self::Scriptless),
            "aksmachineapi" => Ok(Self::Machines { batched: false }),
            "aksmachineapiheaderbatch" => Ok(Self::Machines { batched: true }),
            "bootstrappingclient" => Err("that mode's server exists only inside AKS's own control plane; use aksmachineapi, in which AKS builds the nodes too".into()),
            _ => Err(format!("{text:?} is not aksscriptless, aksmachineapi or aksmachineapiheaderbatch")),
        }
    }
}

fn secret(text: &str) -> Result<Secret, std::convert::Infallible> {
    Ok(Secret::new(text.trim().to_owned()))
}

/// A default from a variable's older name. Leaked, because clap's defaults are static.
fn from_older(variable: &str) -> &'static str {
    std::env::var(variable).unwrap_or_default().leak()
}

impl Settings {
    /// Checks the flags against each other, and fills in those that follow from others.
    pub fn checked(mut self) -> Result<Self> {
        self.location = self.location.to_lowercase().replace(' ', "");
        self.node_identities.retain(|identity| !identity.is_empty());
        self.additional_tags.retain(|tag| !tag.is_empty());
        self.kubelet_bootstrap_token.take_if(|token| token.secret().is_empty());

        let mut needed = vec![
            ("--subscription-id (AZURE_SUBSCRIPTION_ID)", &self.subscription_id),
            ("--location (LOCATION)", &self.location),
            ("--cluster-name (CLUSTER_NAME)", &self.cluster_name),
            ("--node-resource-group (AZURE_NODE_RESOURCE_GROUP)", &self.node_resource_group),
        ];
        if self.has_machines() {
            needed.push(("--resource-group (ARM_RESOURCE_GROUP)", &self.resource_group));
            needed.push(("--aks-machines-pool-name (AKS_MACHINES_POOL_NAME)", &self.aks_machines_pool_name));
        }
        for (flag, value) in needed {
            ensure!(!value.is_empty(), "{flag} is needed");
            ensure!(value.chars().all(|c| c.is_alphanumeric() || "-_.()".contains(c)), "{flag}: {value:?} is no name");
        }
        match self.provision_mode {
            Mode::Machines { .. } => {
                self.use_sig = true;
                // AKS is told only an image's name and version, so any subscription will do in its ID.
                if self.sig_subscription_id.is_empty() {
                    self.sig_subscription_id.clone_from(&self.subscription_id);
                }
            }
            Mode::Scriptless => {
                let has_host = self.cluster_endpoint.as_ref().is_some_and(Url::has_host);
                ensure!(
                    has_host,
                    "aksscriptless needs --cluster-endpoint (CLUSTER_ENDPOINT), such as https://name:443"
                );
                ensure!(!self.ssh_public_key.is_empty(), "aksscriptless needs --ssh-public-key (SSH_PUBLIC_KEY)");
                ensure!(!self.use_sig || !self.sig_subscription_id.is_empty(), "--use-sig needs --sig-subscription-id");
            }
        }
        ensure!(
            self.network_plugin != "none" || self.network_plugin_mode.is_empty(),
            "--network-plugin-mode must be empty with --network-plugin=none"
        );
        ensure!(
            (0.0..1.0).contains(&self.vm_memory_overhead_percent),
            "--vm-memory-overhead-percent is a share from 0 to under 1, such as 0.075"
        );
        ensure!(self.poll_interval >= Duration::from_millis(100), "--poll-interval must be at least 100ms");
        for tag in &self.additional_tags {
            let checked = tag.split_once('=').ok_or("is not of the form key=value").and_then(check_tag);
            checked.map_err(|why| anyhow::anyhow!("--additional-tags: {tag:?} {why}"))?;
        }
        Ok(self)
    }

    pub fn has_machines(&self) -> bool {
        self.provision_mode != Mode::Scriptless || self.manage_existing_aks_machines
    }

    pub fn is_overlay(&self) -> bool {
        self.network_plugin == "azure" && self.network_plugin_mode == "overlay"
    }

    /// Whether pods take their addresses from the node's subnet.
    pub fn is_node_subnet(&self) -> bool {
        self.network_plugin == "azure" && !self.is_overlay()
    }
}

#[cfg(test)]
pub mod tests {
    use clap::Parser;

    use super::*;

    pub const SUBNET: &str =
        "/subscriptions/sub/resourceGroups/net/providers/Microsoft.Network/virtualNetworks/vnet/subnets/nodes";

    /// Valid settings, with `flags` overriding them.
    pub fn settings(flags: &[&str]) -> Result<Settings> {
        #[derive(Parser)]
        #[command(args_override_self = true)]
        struct Command {
            #[command(flatten)]
            settings: Settings,
        }
        let usual = "x --subscription-id=sub --location=eastus --cluster-name=shop --node-resource-group=MC_shop \
                     --resource-group=rg --aks-machines-pool-name=pool --cluster-endpoint=https://api.example:443 \
                     --ssh-public-key=key --vnet-subnet-id";
        Command::try_parse_from(usual.split_whitespace().chain([SUBNET]).chain(flags.iter().copied()))?
            .settings
            .checked()
    }

    #[test]
    fn bad_flags_are_refused_by_name() {
        for (flags, complaint) in [
            (&["--provision-mode=bootstrappingclient"][..], "only inside AKS's own control plane"),
            (&["--provision-mode=other"], r#""other" is not aksscriptless"#),
            (&["--provision-mode=aksmachineapi", "--aks-machines-pool-name="], "AKS_MACHINES_POOL_NAME) is needed"),
            (&["--ssh-public-key="], "needs --ssh-public-key"),
            (&["--network-plugin=none"], "--network-plugin-mode must be empty"),
            (&["--vm-memory-overhead-percent=7.5"], "a share from 0"),
            (&["--additional-tags=team"], "key=value"),
            (&["--location=east'us"], "is no name"),
            (&["--vnet-subnet-id=nodes"], "is not a subnet's resource ID"),
        ] {
            let error = format!("{:#}", settings(flags).unwrap_err());
            assert!(error.contains(complaint), "{flags:?}: {error}");
        }
    }

    #[test]
    fn machines_need_no_key_and_secrets_are_not_printed() {
        let flags = ["--provision-mode=aksmachineapi", "--ssh-public-key=", "--kubelet-bootstrap-token=abc.hunter2"];
        assert!(!format!("{:?}", settings(&flags).unwrap()).contains("hunter2"));
    }
}
