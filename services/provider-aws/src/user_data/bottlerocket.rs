//! Bottlerocket, whose user data is its settings, in TOML.

use toml::{Table, Value};

use super::boot::Boot;

/// The keys of `settings.kubernetes` that Karpenter passes on. Bottlerocket does not boot with a key that it does not
/// know, so one that Karpenter had been dropping must still be dropped.
const KNOWN: &str = "allowed-unsafe-sysctls api-server cloud-provider cluster-certificate cluster-dns-ip cluster-domain \
    cluster-name container-log-max-files container-log-max-size container-log-max-workers container-log-monitor-interval \
    cpu-cfs-quota-enforced cpu-manager-policy cpu-manager-policy-options cpu-manager-reconcile-period \
    credential-providers device-ownership-from-security-context event-burst event-qps eviction-hard \
    eviction-max-pod-grace-period eviction-soft eviction-soft-grace-period hostname-override-source ids-per-pod \
    image-gc-high-threshold-percent image-gc-low-threshold-percent kube-api-burst kube-api-qps kube-reserved log-level \
    max-pods memory-manager-policy node-labels node-taints pod-pids-limit registry-burst registry-qps seccomp-default \
    server-tls-bootstrap shutdown-grace-period shutdown-grace-period-for-critical-pods single-process-oom-kill \
    static-pods system-reserved topology-manager-policy topology-manager-policy-options topology-manager-scope";

pub(super) fn render(boot: &Boot) -> Result<String, String> {
    let mut root: Table = boot.own.parse().map_err(|error: toml::de::Error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = boot.own.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        format!("spec.userData: line {line} is not TOML: {}", error.message())
    })?;
    let settings = table(&mut root, "settings")?;
    if boot.class.uses_instance_store() {
        table(settings, "bootstrap-commands")?.insert("000-mount-instance-storage".into(), mount_command(boot));
    }
    let kubernetes = table(settings, "kubernetes")?;
    kubernetes.retain(|key, _| {
        let is_known = KNOWN.split(' ').any(|known| known == key);
        if !is_known {
            tracing::warn!(class = boot.class.name, key, "dropping an unknown key of settings.kubernetes");
        }
        is_known
    });
    let labels = boot.node.labels.iter().map(|(key, value)| (key.clone(), value.as_str().into()));
    table(kubernetes, "node-labels")?.extend(labels);
    kubernetes.extend(generated(boot).into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
    toml::to_string(&root).map_err(|error| format!("spec.userData: {error}"))
}

fn generated(boot: &Boot) -> Vec<(&'static str, Option<Value>)> {
    let Boot { cluster, kubelet, .. } = boot;
    let mut taints = std::collections::BTreeMap::<_, Vec<_>>::new();
    for taint in &boot.node.taints {
        taints.entry(taint.key.clone()).or_default().push(format!("{}:{}", taint.value, taint.effect));
    }
    let amounts = |amounts: &crate::crd::Amounts| (!amounts.is_empty()).then(|| amounts.clone().into());
    let percent = |percent: Option<i32>| percent.map(|percent| percent.to_string().into());
    vec![
        ("cluster-name", Some(cluster.name.as_str().into())),
        ("api-server", Some(cluster.endpoint.as_str().into())),
        ("cluster-certificate", Some(cluster.ca_bundle.as_str().into())),
        ("node-taints", Some(taints.into())),
        ("cluster-dns-ip", kubelet.cluster_dns.first().map(|address| address.as_str().into())),
        ("max-pods", kubelet.pod_limit().map(Into::into)),
        ("system-reserved", amounts(&kubelet.system_reserved)),
        ("kube-reserved", amounts(&kubelet.kube_reserved)),
        ("eviction-hard", amounts(&kubelet.eviction_hard)),
        ("eviction-soft", amounts(&kubelet.eviction_soft)),
        ("eviction-soft-grace-period", amounts(&kubelet.eviction_soft_grace_period)),
        ("eviction-max-pod-grace-period", kubelet.eviction_max_pod_grace_period.map(Into::into)),
        ("image-gc-high-threshold-percent", percent(kubelet.image_gc_high_threshold_percent)),
        ("image-gc-low-threshold-percent", percent(kubelet.image_gc_low_threshold_percent)),
        ("cpu-cfs-quota-enforced", kubelet.cpu_cfs_quota.map(Into::into)),
    ]
}

fn mount_command(boot: &Boot) -> Value {
    // From 1.46 Bottlerocket knows which folders to bind. Every version takes a list.
    let knows_folders = boot.class.alias.as_ref().is_some_and(|alias| {
        let numbers = |version: &str| -> Vec<u32> { version.split(['v', '.']).flat_map(str::parse).collect() };
        alias.version.as_deref().is_none_or(|version| numbers(version) >= vec![1, 46])
    });
    let mut bind = vec!["apiclient", "ephemeral-storage", "bind"];
    if !knows_folders {
        bind.extend(["--dirs", "/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods"]);
    }
    let commands = vec![vec!["apiclient", "ephemeral-storage", "init"], bind];
    let fields = [("commands", commands.into()), ("mode", "always".into()), ("essential", true.into())];
    Value::Table(fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
}

fn table<'a>(parent: &'a mut Table, key: &str) -> Result<&'a mut Table, String> {
    let value = parent.entry(key).or_insert_with(|| Table::new().into());
    value.as_table_mut().ok_or_else(|| format!("spec.userData: {key} must be a table"))
}
