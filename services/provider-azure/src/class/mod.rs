//! An AKSNodeClass as the provider uses it.

mod drift;
mod images;
mod resolve;

pub use drift::{HASH_VERSION, check_drift};
pub use images::{Distro, Galleries, ImageName};
use kube::api::ObjectMeta;
pub use resolve::resolve;
use serde::Deserialize;
use serde_json::{Value, json};
use tenon_k8s::crds::Condition;
use tenon_model::{Labels, duration, quantity};
use tenon_proto::provider::v1::{self as pb, Failure, FailureClass};

use crate::args::Settings;
use crate::catalog::Size;
use crate::crd::{Spec, Status, TrustedLaunch};
use crate::names::{Subnet, check_tag, hash, tag};

/// Azure allows 50, and AKS and we add our own.
const MAX_TAGS: usize = 42;

#[derive(Debug, Clone, Deserialize)]
pub struct Class {
    #[serde(default)]
    pub metadata: ObjectMeta,
    #[serde(default = "default_spec")]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

fn default_spec() -> Spec {
    serde_json::from_value(json!({})).expect("every field has a default")
}

/// A Kubernetes version.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    /// Takes `v1.34.3-hotfix.1` as 1.34.3.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.trim_start_matches('v').split(['.', '-', '+']).map(|part| part.parse().ok());
        Some(Self(parts.next()??, parts.next()??, parts.next()??))
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

pub fn not_ready(name: &str, reason: &str, why: impl std::fmt::Display) -> Failure {
    let message = format!("AKSNodeClass {name}: {why}");
    Failure { class: FailureClass::NodeClassNotReady.into(), reason: reason.into(), message, ..Failure::default() }
}

/// Whole mebibytes of a size such as `50Mi` or `1K`, if AKS can take it.
pub fn mebibytes(size: &str) -> Option<i32> {
    let bytes = quantity::parse("memory", &size.strip_suffix('K').map_or(size.into(), |count| format!("{count}k")));
    i32::try_from(bytes.ok()?.saturating_add((1 << 20) - 1) >> 20).ok()
}

impl Class {
    pub fn read(class: Option<&pb::NodeClass>) -> Result<Self, Failure> {
        let (name, json) = class.map_or(("", ""), |class| (&class.name, &class.json));
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json))
            .map_err(|error| not_ready(name, "InvalidNodeClass", error))
    }

    /// With every default.
    pub fn plain() -> Self {
        Self { metadata: ObjectMeta::default(), spec: default_spec(), status: Status::default() }
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.type_ == kind)
    }

    /// Whether a condition was worked out before the last edit.
    pub fn is_behind(&self, condition: &Condition) -> bool {
        condition.observed_generation.zip(self.metadata.generation).is_some_and(|(seen, current)| seen < current)
    }

    /// What the CRD's rules cannot check.
    pub fn validate(&self, settings: &Settings) -> Result<(), String> {
        let tags = self.user_tags(settings);
        if tags.len() > MAX_TAGS {
            return Err(format!("spec.tags: with --additional-tags there are {}; at most {MAX_TAGS} fit", tags.len()));
        }
        for (key, value) in &tags {
            check_tag((key, value)).map_err(|why| format!("spec.tags: {key:?} {why}"))?;
        }
        let size = |field, size: &str| mebibytes(size).map(drop).ok_or(format!("spec.{field}: {size:?} is too large"));
        if let Some(kubelet) = &self.spec.kubelet {
            duration::parse(&kubelet.cpu_cfs_quota_period)
                .map_err(|why| format!("spec.kubelet.cpuCFSQuotaPeriod: {why}"))?;
            size("kubelet.containerLogMaxSize", &kubelet.container_log_max_size)?;
            // They end up in a list of flags, which the node's scripts split at spaces.
            let is_name = |name: &&String| name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/*".contains(c));
            if let Some(bad) = kubelet.allowed_unsafe_sysctls.iter().flatten().find(|name| !is_name(name)) {
                return Err(format!("spec.kubelet.allowedUnsafeSysctls: {bad:?} is not the name of a sysctl"));
            }
        }
        let swap = self.spec.linux_os_config.as_ref().and_then(|config| config.swap_file_size.as_deref());
        swap.map_or(Ok(()), |swap| size("linuxOSConfig.swapFileSize", swap))
    }

    /// Covers the spec but for its tags. Order does not count and what is unset adds nothing, so that a new field
    /// drifts no node.
    pub fn hash(&self) -> String {
        fn canonical(value: &Value) -> String {
            let mut parts: Vec<_> = match value {
                Value::Null => vec![],
                Value::Array(values) => values.iter().map(canonical).collect(),
                Value::Object(fields) => (fields.iter().map(|(key, value)| (key, canonical(value))))
                    .filter(|(_, text)| !text.is_empty())
                    .map(|(key, text)| format!("{key}:{text}"))
                    .collect(),
                scalar => return scalar.to_string(),
            };
            parts.sort();
            if parts.is_empty() { String::new() } else { format!("({})", parts.join(",")) }
        }
        hash(&canonical(&json!(Spec { tags: None, ..self.spec.clone() }))).to_string()
    }

    /// The tags from the flag and the class, less any that would pass for ours. Azure ignores the case of keys.
    pub fn user_tags(&self, settings: &Settings) -> Labels {
        let own = self.spec.tags.iter().flatten().map(|(key, value)| (key.as_str(), value.as_str()));
        let mut tags = Labels::new();
        for (key, value) in settings.additional_tags.iter().filter_map(|tag| tag.split_once('=')).chain(own) {
            let key = key.trim().replace('/', "_");
            let lower = key.to_lowercase();
            let reserved = [tag::CLUSTER, tag::NODE_POOL, tag::BILLING, tag::MACHINE_CLAIM];
            if !reserved.contains(&lower.as_str()) && !lower.starts_with(tag::OWN_PREFIX) {
                tags.retain(|other, _| other.to_lowercase() != lower);
                tags.insert(key, value.into());
            }
        }
        tags
    }

    pub fn subnet(&self, settings: &Settings) -> Result<Subnet, String> {
        self.spec.vnet_subnet_id.as_deref().map_or_else(|| Ok(settings.vnet_subnet_id.clone()), Subnet::parse)
    }

    pub fn max_pods(&self, settings: &Settings) -> i64 {
        self.spec.max_pods.unwrap_or(if settings.is_node_subnet() { 30 } else { 250 }).into()
    }

    pub fn version(&self) -> Option<Version> {
        Version::parse(self.status.kubernetes_version.as_deref()?)
    }

    pub fn distro(&self) -> Distro {
        Distro::of(self, self.version().unwrap_or_default())
    }

    /// The ID of the first image that a size can boot.
    pub fn image_for(&self, size: &Size) -> Option<&str> {
        let boots = |id: &&str| ImageName::parse(id).is_some_and(|image| size.can_boot(&image));
        self.status.images.iter().map(|image| image.id.as_str()).find(boots)
    }

    pub fn is_fips(&self) -> bool {
        self.spec.fips_mode.as_deref() == Some("FIPS")
    }

    fn trusted_launch(&self) -> Option<&TrustedLaunch> {
        self.spec.security.as_ref()?.trusted_launch.as_ref()
    }

    pub fn has_vtpm(&self) -> bool {
        self.trusted_launch().is_some_and(|launch| launch.vtpm == Some(true))
    }

    pub fn has_secure_boot(&self) -> bool {
        self.trusted_launch().is_some_and(|launch| launch.secure_boot == Some(true))
    }

    pub fn is_trusted_launch(&self) -> bool {
        self.has_vtpm() || self.has_secure_boot()
    }

    pub fn encrypts_at_host(&self) -> bool {
        self.spec.security.as_ref().is_some_and(|security| security.encryption_at_host == Some(true))
    }

    pub fn installs_gpu_driver(&self) -> bool {
        self.spec.gpu.as_ref().is_none_or(|gpu| gpu.mode != "None")
    }

    pub fn streams_artifacts(&self) -> bool {
        self.spec.artifact_streaming.as_ref().is_some_and(|streaming| streaming.enabled == Some(true))
    }

    pub fn has_local_dns(&self) -> bool {
        self.spec.local_dns.as_ref().is_some_and(|dns| {
            dns.mode == "Required"
                || dns.mode == "Preferred" && self.status.local_dns_state.as_deref() == Some("Enabled")
        })
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::args::tests::settings;

    /// A class as it is once resolved for Kubernetes 1.34.3.
    pub fn class(spec: Value) -> Class {
        let mut class = Class { spec: serde_json::from_value(spec).unwrap(), ..Class::plain() };
        class.status.kubernetes_version = Some("1.34.3".into());
        let settings = settings(&[]).unwrap();
        let definitions = class.distro().definitions(&class);
        class.status.images =
            definitions.iter().map(|name| class.distro().image(&settings, name, "202601.01.0")).collect();
        class
    }

    #[test]
    fn the_hash_never_changes_within_its_version() {
        assert_eq!((HASH_VERSION, class(json!({"maxPods": 50})).hash().as_str()), ("tenon-1", "5462214998390430969"));
    }

    #[test]
    fn tags_order_and_empty_parts_do_not_change_the_hash() {
        let hash = |spec| class(spec).hash();
        let sysctls = |names: [&str; 2]| json!({"kubelet": {"allowedUnsafeSysctls": names}});
        assert_eq!(hash(json!({"tags": {"a": "b"}, "security": {}, "osDiskSizeGB": 128})), hash(json!({})));
        assert_eq!(hash(sysctls(["a", "b"])), hash(sysctls(["b", "a"])));
        assert_ne!(hash(sysctls(["a", "b"])), hash(sysctls(["a", "c"])));
    }

    #[test]
    fn a_class_overrides_the_flags_tags_but_not_ours() {
        let class =
            class(json!({"tags": {"TEAM": "b", "a/b": "c", "Karpenter.sh/nodepool": "x", "tenon.dev/created": "x"}}));
        let tags = class.user_tags(&settings(&["--additional-tags=team=a,cost=1"]).unwrap());
        assert_eq!(json!(tags), json!({"TEAM": "b", "a_b": "c", "cost": "1"}));
    }

    #[test]
    fn what_the_crd_lets_through_is_named() {
        let error = |kubelet| class(json!({"kubelet": kubelet})).validate(&settings(&[]).unwrap()).unwrap_err();
        assert!(
            error(json!({"allowedUnsafeSysctls": ["net.* --other"]})).starts_with("spec.kubelet.allowedUnsafeSysctls")
        );
        assert!(error(json!({"cpuCFSQuotaPeriod": "soon"})).starts_with("spec.kubelet.cpuCFSQuotaPeriod"));
        assert!(error(json!({"containerLogMaxSize": "7E"})).starts_with("spec.kubelet.containerLogMaxSize"));
        assert_eq!(["50Mi", "1K", "2G"].map(mebibytes), [Some(50), Some(1), Some(1908)]);
    }
}
