//! Whether an instance is still what its class asks for.

use tenon_model::Labels;
use tenon_proto::provider::v1::Instance;

use crate::class::{Class, HASH_VERSION, ImageName};
use crate::cluster::NodeFacts;
use crate::names::annotation::{ADOPTED, CLASS_HASH, CLASS_HASH_VERSION, MACHINE};

/// Ours tell Karpenter, should it come back, to restamp the claims that Tenon launched.
pub fn hash_annotations(class: &Class) -> Labels {
    [(CLASS_HASH, class.hash()), (CLASS_HASH_VERSION, HASH_VERSION.into()), (ADOPTED, adopted(class))]
        .map(|(key, value)| (key.to_owned(), value))
        .into()
}

/// Claims keep Karpenter's hash, so the class records which of ours that hash stood for.
fn adopted(class: &Class) -> String {
    let field = |key| class.annotation(key).unwrap_or_default();
    match class.annotation(ADOPTED) {
        Some(recorded) if field(CLASS_HASH_VERSION) == HASH_VERSION => recorded.into(),
        _ => format!("{} {} {}", class.hash(), field(CLASS_HASH_VERSION), field(CLASS_HASH)).trim_end().into(),
    }
}

/// A class, worked out once for all its instances.
pub struct Standard<'a> {
    class: &'a Class,
    hash: String,
    adopted: String,
    kubelet_identity: &'a str,
}

impl<'a> Standard<'a> {
    pub fn new(class: &'a Class, kubelet_identity: &'a str) -> Self {
        Self { class, hash: class.hash(), adopted: adopted(class), kubelet_identity }
    }

    fn class_has_changed(&self, annotations: &Labels) -> bool {
        let field = |key| annotations.get(key).map(String::as_str);
        if field(CLASS_HASH_VERSION) == Some(HASH_VERSION) {
            return field(CLASS_HASH).is_some_and(|hash| hash != self.hash);
        }
        let mut then = self.adopted.split(' ');
        let (ours, version, theirs) = (then.next(), then.next(), then.next());
        let had_drifted =
            version == field(CLASS_HASH_VERSION) && theirs.zip(field(CLASS_HASH)).is_some_and(|(a, b)| a != b);
        had_drifted || ours != Some(&self.hash)
    }

    /// What cannot be known is no drift.
    pub fn reason(&self, instance: &Instance, node: Option<NodeFacts>) -> Option<&'static str> {
        let node = node.unwrap_or_default();
        let images: Vec<_> = self.class.status.images.iter().filter_map(|image| ImageName::parse(&image.id)).collect();
        let identities = [node.kubelet_identity.as_str(), self.kubelet_identity];
        if self.class_has_changed(&instance.annotations) {
            Some("NodeClassDrift")
        } else if node.version.zip(self.class.version()).is_some_and(|(has, wanted)| has != wanted) {
            Some("K8sVersionDrift")
        } else if !instance.annotations.contains_key(MACHINE)
            && !identities.contains(&"")
            && !identities[0].eq_ignore_ascii_case(identities[1])
        {
            Some("KubeletIdentityDrift")
        } else if !images.is_empty() && ImageName::parse(&instance.image_id).is_some_and(|own| !images.contains(&own)) {
            Some("ImageDrift")
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::class::Version;
    use crate::class::tests::class;

    fn stamps(version: &str, hash: &str) -> Labels {
        [(CLASS_HASH_VERSION.into(), version.into()), (CLASS_HASH.into(), hash.into())].into()
    }

    fn reason(class: &Class, annotations: Labels, image: &str, node: Option<NodeFacts>) -> Option<&'static str> {
        let instance = Instance { annotations, image_id: image.into(), ..Instance::default() };
        Standard::new(class, "new").reason(&instance, node)
    }

    #[test]
    fn karpenters_claims_drift_only_if_they_had_or_the_class_changes() {
        let mut class = class(json!({}));
        class.metadata.annotations = Some(stamps("v3", "111"));
        for _before_and_after_the_takeover in 0..2 {
            assert_eq!(reason(&class, stamps("v3", "111"), "", None), None);
            assert_eq!(reason(&class, stamps("v2", "222"), "", None), None);
            assert_eq!(reason(&class, Labels::new(), "", None), None);
            assert_eq!(reason(&class, stamps("v3", "222"), "", None), Some("NodeClassDrift"));
            class.metadata.annotations = Some(hash_annotations(&class));
        }
        class.spec.max_pods = Some(50);
        class.metadata.annotations = Some(hash_annotations(&class));
        assert_eq!(reason(&class, stamps("v3", "111"), "", None), Some("NodeClassDrift"));
        assert_eq!(reason(&class, stamps(HASH_VERSION, &class.hash()), "", None), None);
        assert_eq!(reason(&class, stamps(HASH_VERSION, "1"), "", None), Some("NodeClassDrift"));
    }

    #[test]
    fn versions_identities_and_images_drift() {
        let class = class(json!({}));
        let reason = |image, patch, identity: &str| {
            let node = NodeFacts {
                version: Some(Version(1, 34, patch)),
                kubelet_identity: identity.into(),
                ..Default::default()
            };
            reason(&class, Labels::new(), image, Some(node))
        };
        let current = "AKSUbuntu-2404containerd-202601.01.0";
        assert_eq!(reason(current, 3, "new"), None);
        assert_eq!(reason(current, 3, ""), None);
        assert_eq!(reason(current, 2, "new"), Some("K8sVersionDrift"));
        assert_eq!(reason(current, 3, "old"), Some("KubeletIdentityDrift"));
        assert_eq!(reason("AKSUbuntu-2404containerd-202512.01.0", 3, "new"), Some("ImageDrift"));
    }
}
