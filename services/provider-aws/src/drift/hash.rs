//! The hashes of a class that its claims are stamped with.

use serde_json::{Value, json};
use tenon_model::Labels;
use tenon_provider_kit::{canonical, digest};

use crate::class::Class;
use crate::keys;

/// Hashes compare only at equal versions. Karpenter's is `v5`; change ours whenever [`hash`] changes.
pub(super) const HASH_VERSION: &str = "tenon-1";
/// These are judged by what they resolve to, or, the last, matter only at launch.
const UNHASHED: [&str; 5] = [
    "amiSelectorTerms",
    "subnetSelectorTerms",
    "securityGroupSelectorTerms",
    "capacityReservationSelectorTerms",
    "ipPrefixCount",
];

/// A hash of the spec, then a dot and a hash of the cluster's CA if that is known.
pub(super) fn hash(class: &Class, ca_bundle: &str) -> String {
    let mut spec = json!(class.spec);
    spec["amiFamily"] = class.family.name().into();
    for field in UNHASHED {
        spec[field] = Value::Null;
    }
    let ca = if ca_bundle.is_empty() { String::new() } else { format!(".{}", digest(&ca_bundle) >> 32) };
    format!("{}{ca}", digest(&canonical(&spec, |name| json!(name).to_string())))
}

/// For new claims.
pub fn hash_annotations(class: &Class, ca_bundle: &str) -> Labels {
    [(keys::CLASS_HASH.into(), hash(class, ca_bundle)), (keys::CLASS_HASH_VERSION.into(), HASH_VERSION.into())].into()
}

/// For the class. They also tell Karpenter, should it come back, to restamp Tenon's claims.
pub fn class_annotations(class: &Class, ca_bundle: &str) -> Labels {
    let mut annotations = hash_annotations(class, ca_bundle);
    annotations.insert(keys::ADOPTED_HASH.into(), adoption(class, ca_bundle).join(" "));
    annotations
}

/// The version and hash that were on the class when Tenon took it over, and Tenon's hash of it then. Karpenter's claims
/// are judged by these and keep their stamps, which are still right if Karpenter comes back.
pub(super) fn adoption(class: &Class, ca_bundle: &str) -> [String; 3] {
    let annotation = |key| class.annotations.get(key).map(String::as_str).filter(|it| !it.is_empty()).unwrap_or("-");
    let version = annotation(keys::CLASS_HASH_VERSION);
    let recorded: Vec<_> = annotation(keys::ADOPTED_HASH).split(' ').map(str::to_owned).collect();
    match recorded.try_into() {
        Ok(recorded) if version == HASH_VERSION => recorded,
        _ => [version.into(), annotation(keys::CLASS_HASH).into(), hash(class, ca_bundle)],
    }
}
