//! AL2 and Windows, which join by running a script that takes the kubelet's flags.

use super::boot::{Boot, labels_flag, list_flag};
use super::mime::{self, Part};

pub(super) fn amazon_linux_2(boot: &Boot) -> Result<String, String> {
    let quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let mut arguments = vec![
        quote(&boot.cluster.name),
        format!("--apiserver-endpoint {}", quote(&boot.cluster.endpoint)),
        format!("--b64-cluster-ca {}", quote(&boot.cluster.ca_bundle)),
    ];
    if let Some(dns) = boot.kubelet.cluster_dns.first() {
        arguments.extend(dns.contains(':').then(|| "--ip-family ipv6".into()));
        arguments.push(format!("--dns-cluster-ip {}", quote(dns)));
    }
    arguments.extend(boot.kubelet.pod_limit().map(|_| "--use-max-pods false".into()));
    arguments.push(format!("--kubelet-extra-args {}", quote(&kubelet_flags(boot)?)));
    arguments.extend(boot.class.uses_instance_store().then(|| "--local-disks raid0".into()));
    let script = format!(
        "#!/bin/bash -xe\n\
         exec > >(tee /var/log/user-data.log | logger -t user-data -s 2>/dev/console) 2>&1\n\
         /etc/eks/bootstrap.sh {}\n",
        arguments.join(" \\\n  ")
    );
    let mut parts = mime::split(boot.own, |_| mime::SHELL)?;
    parts.push(Part::new(mime::SHELL, &script));
    Ok(mime::join(&parts))
}

pub(super) fn windows(boot: &Boot) -> Result<String, String> {
    // PowerShell also ends a string at a typographic quote. Doubling is the escape for each.
    let quote = |text: &str| {
        let doubled = text.chars().flat_map(|c| std::iter::repeat_n(c, if "'‘’‚‛".contains(c) { 2 } else { 1 }));
        format!("'{}'", String::from_iter(doubled))
    };
    let mut command = format!(
        r#"& "$env:ProgramFiles\Amazon\EKS\Start-EKSBootstrap.ps1" -EKSClusterName {} -APIServerEndpoint {} -Base64ClusterCA {} -KubeletExtraArgs {}"#,
        quote(&boot.cluster.name),
        quote(&boot.cluster.endpoint),
        quote(&boot.cluster.ca_bundle),
        quote(&kubelet_flags(boot)?),
    );
    command.extend(boot.kubelet.cluster_dns.first().map(|dns| format!(" -DNSClusterIP {}", quote(dns))));
    if command.contains("</") {
        return Err("a label, taint or kubelet setting holds \"</\", which could end the <powershell> block".into());
    }
    Ok(format!("<powershell>\n{}\n{command}\n</powershell>", boot.own))
}

fn kubelet_flags(boot: &Boot) -> Result<String, String> {
    let kubelet = &boot.kubelet;
    let taints = boot.node.taints.iter().map(ToString::to_string);
    let mut flags = vec![labels_flag(boot.node)?, list_flag("--register-with-taints", taints)?];
    for (name, amounts, sign) in [
        ("--system-reserved", &kubelet.system_reserved, '='),
        ("--kube-reserved", &kubelet.kube_reserved, '='),
        ("--eviction-hard", &kubelet.eviction_hard, '<'),
        ("--eviction-soft", &kubelet.eviction_soft, '<'),
        ("--eviction-soft-grace-period", &kubelet.eviction_soft_grace_period, '='),
    ] {
        flags.push(list_flag(name, amounts.iter().map(|(key, amount)| format!("{key}{sign}{amount}")))?);
    }
    let numbers = [
        ("--max-pods", kubelet.pod_limit()),
        ("--pods-per-core", kubelet.pods_per_core),
        ("--eviction-max-pod-grace-period", kubelet.eviction_max_pod_grace_period),
        ("--image-gc-high-threshold", kubelet.image_gc_high_threshold_percent),
        ("--image-gc-low-threshold", kubelet.image_gc_low_threshold_percent),
    ];
    flags.extend(numbers.map(|(name, number)| Some(format!("{name}={}", number?))));
    flags.push(kubelet.cpu_cfs_quota.map(|enforced| format!("--cpu-cfs-quota={enforced}")));
    Ok(flags.into_iter().flatten().collect::<Vec<_>>().join(" "))
}
