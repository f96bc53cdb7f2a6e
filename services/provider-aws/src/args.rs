//! Karpenter's flags and variables for AWS, and a few of Tenon's own.

use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::*;
use clap::{Arg, ArgAction};
use tenon_rpc::ServiceArgs;

#[derive(clap::Args, Clone, Debug)]
pub struct Args {
    #[command(flatten)]
    pub service: ServiceArgs,

    #[command(flatten)]
    pub(crate) settings: Settings,
}

#[derive(clap::Args, Clone, Debug)]
#[command(mut_args = as_in_go)]
pub struct Settings {
    /// The cluster's name, by which its instances are tagged and found
    #[arg(long, env = "CLUSTER_NAME", value_name = "NAME", value_parser = cluster_name)]
    pub cluster_name: String,

    /// The API server's URL, as nodes reach it [default: from EKS]
    #[arg(long, env = "CLUSTER_ENDPOINT", value_name = "URL", default_value = "", hide_default_value = true)]
    pub cluster_endpoint: String,

    /// The cluster's CA, as base64 of PEM [default: the one that cluster-state reads]
    #[arg(long, env = "CLUSTER_CA_BUNDLE", value_name = "BASE64", default_value = "", hide_default_value = true)]
    #[arg(value_parser = base64)]
    pub cluster_ca_bundle: String,

    /// The range of Service addresses, which AL2023 needs [default: from EKS]
    #[arg(long, env = "SERVICE_CIDR", value_name = "CIDR", default_value = "", hide_default_value = true)]
    pub service_cidr: String,

    /// Ask EKS for the Kubernetes version, not the API server
    #[arg(long, env = "EKS_CONTROL_PLANE")]
    pub eks_control_plane: bool,

    /// The name or URL of the SQS queue that receives interruptions [default: none]
    #[arg(long, env = "INTERRUPTION_QUEUE", value_name = "QUEUE", default_value = "", hide_default_value = true)]
    pub interruption_queue: String,

    /// Replace a spot instance when EC2 recommends rebalancing, without waiting for the interruption
    #[arg(long, env = "REPLACE_ON_REBALANCE")]
    pub replace_on_rebalance: bool,

    /// Do not call the pricing API, which has no VPC endpoint
    #[arg(long, env = "ISOLATED_VPC")]
    pub isolated_vpc: bool,

    /// On-demand prices, as a YAML or JSON map from instance type to dollars an hour. They win over the pricing API's
    #[arg(long, env = "PRICE_FILE", value_name = "FILE")]
    pub price_file: Option<PathBuf>,

    /// The share of an instance's memory that its kubelet is taken not to see, until a real node reports
    #[arg(long, env = "VM_MEMORY_OVERHEAD_PERCENT", value_name = "SHARE", default_value_t = 0.075)]
    #[arg(value_parser = |text: &str| share(text, 0.0))]
    pub vm_memory_overhead_percent: f64,

    /// Network interfaces that hold no pods, as with the VPC CNI's custom networking
    #[arg(long, env = "RESERVED_ENIS", value_name = "COUNT", default_value_t = 0)]
    pub reserved_enis: u16,

    /// Do not check a class's permissions with dry runs
    #[arg(long, env = "DISABLE_DRY_RUN")]
    pub disable_dry_run: bool,

    /// Launch, terminate and tag nothing in a zone that the cluster has shifted away from
    #[arg(long, env = "ENABLE_ZONAL_SHIFT")]
    pub enable_zonal_shift: bool,

    /// Karpenter's feature gates, of which only ReservedCapacity matters here
    #[arg(
        long = "feature-gates",
        env = "FEATURE_GATES",
        value_name = "GATES",
        default_value = "ReservedCapacity=true"
    )]
    #[arg(value_parser = gates)]
    pub gates: Gates,

    /// How often to look up each class's AMIs
    #[arg(long, env = "AMI_REFRESH_INTERVAL", value_name = "DURATION", default_value = "1m", value_parser = period)]
    pub ami_refresh_interval: Duration,

    /// How often to look up each class's subnets
    #[arg(long, env = "SUBNET_REFRESH_INTERVAL", value_name = "DURATION", default_value = "1m", value_parser = period)]
    pub subnet_refresh_interval: Duration,

    /// How often to read spot prices
    #[arg(long, env = "SPOT_PRICE_REFRESH_INTERVAL", value_name = "DURATION", default_value = "5m")]
    #[arg(value_parser = period)]
    pub spot_price_refresh_interval: Duration,

    /// How often to read the instances, their status checks and the room in capacity reservations
    #[arg(long, env = "INSTANCE_REFRESH_INTERVAL", value_name = "DURATION", default_value = "1m")]
    #[arg(value_parser = period)]
    pub instance_refresh_interval: Duration,

    /// How long EC2 must deny knowing an instance before it counts as gone
    #[arg(long, env = "CONSISTENCY_WINDOW", value_name = "DURATION", default_value = "1m", value_parser = period)]
    pub consistency_window: Duration,

    /// How often to delete unused launch templates and instance profiles, and their least age
    #[arg(long, env = "SWEEP_INTERVAL", value_name = "DURATION", default_value = "5m", value_parser = period)]
    pub sweep_interval: Duration,

    /// The share of EC2's default rate limits that this replica may use
    #[arg(long, env = "API_RATE_SHARE", value_name = "SHARE", default_value_t = 0.5)]
    #[arg(value_parser = |text: &str| share(text, 0.01))]
    pub api_rate_share: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Gates {
    pub reserved_capacity: bool,
}

/// Lets a switch be written `--flag=false`, as Karpenter's can.
fn as_in_go(arg: Arg) -> Arg {
    if !matches!(arg.get_action(), ArgAction::SetTrue) {
        return arg;
    }
    let arg = arg.action(ArgAction::Set).num_args(0..=1).require_equals(true).value_name("BOOL");
    let arg = arg.value_parser(clap::builder::BoolishValueParser::new());
    arg.default_value("false").default_missing_value("true").hide_default_value(true).hide_possible_values(true)
}

/// The name goes into filters, where `*` would match other clusters, and into IAM paths.
fn cluster_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let is_valid = is_plain && (1..=100).contains(&text.len());
    is_valid.then(|| text.to_owned()).ok_or("must be 1 to 100 letters, digits, hyphens, underscores or dots")
}

fn base64(text: &str) -> Result<String, &'static str> {
    let text: String = text.split_whitespace().collect();
    BASE64_STANDARD.decode(&text).map(|_| text).map_err(|_| "is not base64")
}

fn share(text: &str, least: f64) -> Result<f64, String> {
    text.parse().ok().filter(|share| (least..=1.0).contains(share)).ok_or(format!("must be from {least} to 1"))
}

fn period(text: &str) -> Result<Duration, String> {
    let period = tenon_model::duration::parse(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_millis(100)..=Duration::from_secs(30 * 24 * 3600);
    allowed.contains(&period).then_some(period).ok_or("must be from 100ms to 720h".into())
}

fn gates(text: &str) -> Result<Gates, String> {
    let mut gates = Gates { reserved_capacity: true };
    for gate in text.split(',').filter(|gate| !gate.trim().is_empty()) {
        let parsed = gate.split_once('=').and_then(|(name, on)| Some((name, on.trim().to_lowercase().parse().ok()?)));
        let (name, on) = parsed.ok_or(format!("{gate:?} is not Name=true or Name=false"))?;
        if name.trim() == "ReservedCapacity" {
            gates.reserved_capacity = on;
        }
    }
    Ok(gates)
}

#[cfg(test)]
impl Settings {
    pub fn parse(flags: &[&str]) -> Result<Self, clap::Error> {
        use clap::{Args, FromArgMatches};
        let command = Self::augment_args(clap::Command::new("test")).mut_args(|arg| arg.env(None));
        Self::from_arg_matches(&command.try_get_matches_from([&["test", "--cluster-name=shop"], flags].concat())?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_flags_as_karpenter_spells_them() {
        let flags =
            ["--isolated-vpc", "--disable-dry-run=false", "--feature-gates=NodeRepair=true,ReservedCapacity=false"];
        let settings = Settings::parse(&flags).unwrap();
        assert!(settings.isolated_vpc && !settings.disable_dry_run && !settings.enable_zonal_shift);
        assert!(!settings.gates.reserved_capacity);
    }

    #[test]
    fn refuses_bad_values() {
        for flag in ["--vm-memory-overhead-percent=7.5", "--sweep-interval=0", "--cluster-ca-bundle=-----BEGIN"] {
            assert!(Settings::parse(&[flag]).is_err(), "{flag}");
        }
        assert!(cluster_name("shop*").is_err() && cluster_name("").is_err());
    }
}
