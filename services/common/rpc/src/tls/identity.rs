//! Who may call what. Rights follow from the method's name and options, so no service has code for them.

use std::collections::HashMap;
use std::sync::LazyLock;

use prost::Message;
use prost_types::method_options::IdempotencyLevel;
use prost_types::{FileDescriptorSet, MethodDescriptorProto};

use self::Identity::{ClusterState, Provider, Reader, Scheduler};

/// What a certificate says its holder is, by a DNS name among its subject alternative names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    ClusterState,
    Scheduler,
    /// Every provider has this one. It serves, and may call nothing.
    Provider,
    /// A person or a tool that only looks.
    Reader,
}

const READERS: &[Identity] = &[ClusterState, Scheduler, Reader];
/// Other reads of a provider are for cluster-state alone: they spend the cloud's rate limits.
const CATALOGUE_METHODS: [&str; 3] = ["Handshake", "GetCatalog", "GetPrices"];

impl Identity {
    pub const ALL: [Self; 4] = [ClusterState, Scheduler, Provider, Reader];

    pub fn name(self) -> &'static str {
        match self {
            ClusterState => "tenon-cluster-state",
            Scheduler => "tenon-scheduler",
            Provider => "tenon-provider",
            Reader => "tenon-reader",
        }
    }

    /// Who must be at the other end of a call. Health and reflection name nobody, and are asked of providers.
    pub(crate) fn serving(path: &str) -> Self {
        match path.strip_prefix("/tenon.").and_then(|rest| rest.split('.').next()) {
            Some("cluster") => ClusterState,
            Some("scheduler") => Scheduler,
            _ => Provider,
        }
    }

    /// Who may make a call. `None` if there is no such method.
    pub(crate) fn calling(path: &str) -> Option<&'static [Self]> {
        static RIGHTS: LazyLock<HashMap<String, &[Identity]>> = LazyLock::new(rights);
        RIGHTS.get(path).copied()
    }
}

fn rights() -> HashMap<String, &'static [Identity]> {
    let sets = [
        tenon_proto::FILE_DESCRIPTOR_SET,
        tonic_health::pb::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
        tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
    ];
    let mut rights = HashMap::new();
    for file in sets.into_iter().flat_map(|set| FileDescriptorSet::decode(set).expect("they are built in").file) {
        for service in &file.service {
            for method in &service.method {
                let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
                let callers = callers(&path, method);
                rights.insert(path, callers);
            }
        }
    }
    rights
}

fn callers(path: &str, method: &MethodDescriptorProto) -> &'static [Identity] {
    let level = method.options.as_ref().map(|options| options.idempotency_level());
    match Identity::serving(path) {
        _ if path.starts_with("/grpc.") => &Identity::ALL,
        Provider if CATALOGUE_METHODS.contains(&method.name()) => READERS,
        ClusterState | Scheduler if level == Some(IdempotencyLevel::NoSideEffects) => READERS,
        ClusterState => &[Scheduler],
        _ => &[ClusterState],
    }
}
