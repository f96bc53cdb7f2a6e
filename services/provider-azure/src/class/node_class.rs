//! An AKSNodeClass as the provider uses it.

use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::json;
use tenon_k8s::crds::Condition;
use tenon_model::{Labels, duration, quantity, stable_hash};
use tenon_proto::provider::v1::{self as pb, Failure, FailureClass};
use tenon_provider_kit::canonical;

use super::images::Distro;
use super::version::Version;
use crate::args::Settings;
use crate::crd::{Spec, Status, TrustedLaunch};
use crate::names::{Subnet, check_tag, tag};

/// Hashes compare only at equal versions. Karpenter's is `v3`; change ours whenever [`Class::hash`] changes.
pub const HASH_VERSION: &str = "tenon-1";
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
        stable_hash(canonical(&json!(Spec { tags: None, ..self.spec.clone() }), str::to_owned)).to_string()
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
        self.distro_at(self.version().unwrap_or_default())
    }

    pub fn distro_at(&self, version: Version) -> Distro {
        match self.spec.image_family.as_str() {
            "AzureLinux" if version >= Version(1, 32, 0) => Distro::AzureLinux3,
            "AzureLinux" => Distro::AzureLinux2,
            "Ubuntu2204" => Distro::Ubuntu2204,
            "Ubuntu2404" => Distro::Ubuntu2404,
            _ if self.is_trusted_launch() => Distro::Ubuntu2204,
            _ if self.is_fips() => Distro::Ubuntu2004,
            _ if version >= Version(1, 34, 0) => Distro::Ubuntu2404,
            _ => Distro::Ubuntu2204,
        }
    }

    /// The names of the images that suit it, the preferred one first.
    pub fn definitions(&self, distro: Distro) -> Vec<String> {
        distro.definitions(self.is_fips(), self.is_trusted_launch())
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
    use serde_json::Value;

    use super::*;
    use crate::args::tests::settings;

    /// A class as it is once resolved for Kubernetes 1.34.3.
    pub fn class(spec: Value) -> Class {
        let mut class = Class { spec: serde_json::from_value(spec).unwrap(), ..Class::plain() };
        class.status.kubernetes_version = Some("1.34.3".into());
        let settings = settings(&[]).unwrap();
        let definitions = class.definitions(class.distro());
        class.status.images =
            definitions.iter().map(|name| class.distro().image(&settings, name, "202601.01.0")).collect();
        class
    }

    #[test]
    fn a_family_resolves_by_version_and_security() {
        let trusted = json!({"trustedLaunch": {"vtpm": true}});
        for (spec, minor, expected) in [
            (json!({}), 34, "2404gen2containerd 2404containerd 2404gen2arm64containerd"),
            (json!({}), 33, "2204gen2containerd 2204containerd 2204gen2arm64containerd"),
            (json!({"security": trusted}), 34, "2204gen2TLcontainerd"),
            (json!({"fipsMode": "FIPS"}), 34, "2004gen2fipscontainerd 2004fipscontainerd"),
            (json!({"fipsMode": "FIPS", "security": trusted}), 34, "2204gen2fipsTLcontainerd"),
            (json!({"imageFamily": "AzureLinux"}), 31, "V2gen2 V2 V2gen2arm64"),
            (json!({"imageFamily": "AzureLinux", "fipsMode": "FIPS"}), 32, "V3gen2fips V3fips V3gen2arm64fips"),
        ] {
            let class = class(spec);
            assert_eq!(class.definitions(class.distro_at(Version(1, minor, 0))).join(" "), expected);
        }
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
