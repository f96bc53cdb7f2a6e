//! The command's flags, and what it finds in Karpenter's own Deployment and Lease.

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use tenon_compat::{FeatureGates, Gate, is_on, why_ignored};
use tenon_k8s::client::KubeArgs;
use tenon_model::karpenter::{Holder, LEASE_NAME};
use tenon_rpc::{Channel, TlsArgs};

use super::finding::Finding;
use super::installed::Installed;
use super::providers;
use super::settings::Settings;
use crate::lease::elections;

const GITOPS_DOMAINS: [&str; 3] = ["argocd.argoproj.io/", "helm.toolkit.fluxcd.io/", "kustomize.toolkit.fluxcd.io/"];
const SHARE_THE_LEASE: &str = "Set the chart's lease.name and lease.namespace to Karpenter's, or stop Karpenter first";

#[derive(Debug, Clone, clap::Args)]
#[group(id = "Doctor")]
pub struct Args {
    #[command(flatten)]
    kube: KubeArgs,
    /// Ask this provider, and not the Tenon that is installed. Repeat the flag for each provider
    #[arg(long = "provider", value_name = "ADDR[,ADDR]")]
    providers: Vec<String>,
    #[command(flatten)]
    tls: TlsArgs,
    /// The Lease that Tenon will use [default: that of the Tenon that is installed, or else the chart's]
    #[arg(long, value_name = "NAMESPACE/NAME")]
    lease: Option<String>,
    /// The gates that Tenon will have [default: those of the Tenon that is installed]
    #[arg(long, value_name = "NAME=BOOL[,NAME=BOOL]")]
    feature_gates: Option<FeatureGates>,
}

/// The gravest first.
pub async fn examine(args: Args) -> anyhow::Result<Vec<Finding>> {
    let client = args.kube.client().await?;
    let installed = Installed::find(&client).await?;
    let pod = installed.pods_of("cluster-state").next();
    let own = Settings::of(pod.and_then(|pod| pod.spec.as_ref()));
    let namespace = pod.and_then(ResourceExt::namespace).unwrap_or("kube-system".into());
    let (lease, gates) = (args.lease.unwrap_or(own.lease(&namespace)), args.feature_gates.unwrap_or(own.gates()));

    let mut findings: Vec<_> = karpenters(&client).await?.iter().flat_map(|it| check(it, &lease, &gates)).collect();
    let leases = elections(&client, lease.rsplit('/').next().unwrap_or(LEASE_NAME)).await.context("listing Leases")?;
    let held = || leases.iter().filter(|it| it.is_held(Timestamp::now()));
    let elsewhere = held().find(|it| it.holder == Holder::Other && it.key != lease);
    if let Some(other) = elsewhere.filter(|_| findings.iter().all(|it| it.code != "LeaseNotShared")) {
        findings.push(Finding::error("LeaseNotShared", format!("{other}, but Tenon's is {lease}"), SHARE_THE_LEASE));
    }
    if !args.providers.is_empty() {
        let open =
            |replicas: &String| Channel::open(&replicas.split(',').map(Into::into).collect::<Vec<_>>(), &args.tls);
        let channels = args.providers.iter().map(open).collect::<Result<_, _>>()?;
        let endpoint = args.kube.config().await?.cluster_url.to_string();
        findings.extend(providers::ask(&client, endpoint.trim_end_matches('/'), channels, &gates).await?);
    } else if let Some(leader) = held().find(|it| it.holder == Holder::Tenon) {
        let message = format!("{} leads, so there is nothing to take over", leader.identity);
        findings.push(Finding::warning("AlreadyLeading", message, "Use `tenon explain` and `tenon top`"));
    } else {
        findings.extend(installed.findings().await);
    }
    findings.sort_by_key(|it| (it.severity, it.code));
    Ok(findings)
}

/// Those that have replicas.
async fn karpenters(client: &Client) -> anyhow::Result<Vec<Deployment>> {
    let all =
        Api::<Deployment>::all(client.clone()).list(&ListParams::default()).await.context("listing Deployments")?;
    let is_karpenter = |deployment: &Deployment| {
        let spec = Some(&deployment.spec).filter(|spec| spec.replicas != Some(0));
        let labels = spec.and_then(|spec| spec.template.metadata.as_ref()?.labels.as_ref());
        ["app.kubernetes.io/name", "app"]
            .iter()
            .any(|key| labels.and_then(|it| it.get(*key)).is_some_and(|it| it == "karpenter"))
    };
    Ok(all.into_iter().filter(is_karpenter).collect())
}

fn check(karpenter: &Deployment, lease: &str, gates: &FeatureGates) -> Vec<Finding> {
    let namespace = karpenter.namespace().unwrap_or_default();
    let name = format!("Deployment {namespace}/{}", karpenter.name_any());
    let theirs = Settings::of(karpenter.spec.template.spec.as_ref());
    let mut findings = vec![];
    if theirs.get("DISABLE_LEADER_ELECTION").is_some_and(is_on) {
        let message = format!("{name} runs with leader election off, so it would act beside Tenon");
        findings.push(Finding::error(
            "KarpenterUnelected",
            message,
            "Turn its election on, or stop it before the takeover",
        ));
    } else if theirs.lease(&namespace) != lease {
        let message = format!("{name} uses the Lease {}, but Tenon's is {lease}", theirs.lease(&namespace));
        findings.push(Finding::error("LeaseNotShared", message, SHARE_THE_LEASE));
    }
    let mut marks = karpenter.labels().keys().chain(karpenter.annotations().keys());
    if let Some(key) = marks.find(|key| GITOPS_DOMAINS.iter().any(|domain| key.starts_with(domain))) {
        let message = format!("{name} has {key}, so `kubectl scale` would be undone");
        findings.push(Finding::warning("ManagedByGitOps", message, "Commit `replicas: 0` to stop it"));
    }
    for gate in Gate::ALL.into_iter().filter(|gate| theirs.gates().is_on(*gate) && !gates.is_on(*gate)) {
        let message = format!("{name} has the feature gate {gate:?}, and Tenon has not");
        findings.push(Finding::warning("GateOff", message, "Turn it on in the chart's featureGates"));
    }
    let their_gates = theirs.gates();
    let unknown = their_gates.ignored().map(|(gate, on)| format!("{gate}={on}: Tenon has no such feature gate"));
    let others = theirs.0.keys().filter(|variable| *variable != "DISABLE_LEADER_ELECTION");
    let ignored = others.filter_map(|variable| Some(format!("{variable}: {}", why_ignored(variable)?)));
    let ignored = ignored.chain(unknown).map(|setting| format!("Tenon ignores {setting}"));
    findings
        .extend(ignored.map(|message| Finding::warning("SettingIgnored", message, "Nothing, unless you rely on it")));
    findings
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn codes(namespace: &str, container: Value) -> Vec<&'static str> {
        let spec = json!({"selector": {}, "template": {"spec": {"containers": [container]}}});
        let deployment = json!({"metadata": {"name": "karpenter", "namespace": namespace}, "spec": spec});
        let (lease, gates) = ("kube-system/karpenter-leader-election", "NodeRepair=true".parse().unwrap());
        check(&serde_json::from_value(deployment).unwrap(), lease, &gates).iter().map(|it| it.code).collect()
    }

    #[test]
    fn karpenters_settings_are_read_from_variables_and_flags() {
        let with = |name: &str, value: &str| json!({"name": "c", "env": [{"name": name, "value": value}]});
        assert_eq!(codes("kube-system", with("DISABLE_LEADER_ELECTION", "false")), [""; 0]);
        assert_eq!(codes("kube-system", with("DISABLE_LEADER_ELECTION", "true")), ["KarpenterUnelected"]);
        assert_eq!(codes("karpenter", with("METRICS_PORT", "1")), ["LeaseNotShared", "SettingIgnored"]);
        assert_eq!(codes("kube-system", with("FEATURE_GATES", "NodeRepair=true,NodeOverlay=true")), ["GateOff"]);
        let flags = |args: &[&str]| json!({"name": "c", "args": args});
        assert_eq!(codes("karpenter", flags(&["--leader-election-namespace", "kube-system"])), [""; 0]);
        assert_eq!(
            codes("kube-system", flags(&["-disable-leader-election", "--log-level=info"])),
            ["KarpenterUnelected"]
        );
    }
}
