//! What is to be bought.

use tenon_model::{Labels, Requirement, Resources, Taint, keys};
use tenon_proto::Convert;
use tenon_proto::provider::v1 as pb;
use tonic::Status;

use crate::args::Settings;
use crate::catalog::Size;
use crate::class::Class;
use crate::names::{REGIONAL, label, tag};
use crate::tags::tags_hash;

/// A claim, checked.
#[derive(Debug, Default)]
pub struct Order {
    pub uid: String,
    pub name: String,
    pub requirements: Vec<Requirement>,
    pub requests: Resources,
    pub labels: Labels,
    /// All that the Node registers with.
    pub taints: Vec<Taint>,
    pub closed: Vec<Vec<Requirement>>,
    pub cluster: pb::ClusterFacts,
}

impl Order {
    pub fn read(request: pb::CreateInstanceRequest) -> Result<Self, Status> {
        let claim = request.claim.unwrap_or_default();
        if claim.uid.is_empty() || !claim.name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Err(Status::invalid_argument("claim: needs a uid and a name"));
        }
        let mut taints: Vec<Taint> = vec![];
        let stated: Vec<Taint> = Convert::from_wire([claim.taints, claim.startup_taints].concat())?;
        for taint in stated.into_iter().chain([Taint::unregistered()]) {
            if !taints.iter().any(|other| other.same_slot(&taint)) {
                taints.push(taint);
            }
        }
        // They become lists on the kubelet's command line. Kubernetes allows no other characters in them.
        let labels = claim.labels.iter().flat_map(|(key, value)| [key, value]);
        let words: Vec<_> = labels.chain(taints.iter().flat_map(|taint| [&taint.key, &taint.value])).collect();
        if let Some(bad) =
            words.iter().find(|word| !word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c)))
        {
            return Err(Status::invalid_argument(format!("claim: {bad:?} cannot be part of a label or a taint")));
        }
        let closed = request.closed_offerings.into_iter().map(|selector| Convert::from_wire(selector.requirements));
        Ok(Self {
            uid: claim.uid,
            name: claim.name,
            requirements: Convert::from_wire(claim.requirements)?,
            requests: Resources(claim.requests),
            labels: claim.labels,
            taints,
            closed: closed.collect::<Result<_, _>>()?,
            cluster: request.cluster.unwrap_or_default(),
        })
    }
}

/// One offering for one order, with all that either mode needs to ask for it.
pub struct Purchase<'a> {
    pub order: &'a Order,
    pub class: &'a Class,
    pub size: &'a Size,
    pub image: &'a str,
    /// The type's and the offering's.
    pub labels: Labels,
}

impl Purchase<'_> {
    pub fn is(&self, key: &str, value: &str) -> bool {
        self.labels.get(key).is_some_and(|own| own == value)
    }

    pub fn is_spot(&self) -> bool {
        self.is(keys::CAPACITY_TYPE, keys::SPOT)
    }

    /// As ARM takes them.
    pub fn zones(&self) -> Option<[&str; 1]> {
        Some([self.labels.get(keys::ZONE).filter(|zone| *zone != REGIONAL)?.rsplit('-').next()?])
    }

    pub fn taints(&self) -> Vec<String> {
        self.order.taints.iter().map(Taint::to_string).collect()
    }

    /// Those of the claim and the offering that a kubelet may give itself, less those that the cloud's controllers set.
    pub fn node_labels(&self) -> Labels {
        let mut labels = self.order.labels.clone();
        labels.extend(self.labels.clone());
        labels.insert(keys::DO_NOT_SYNC_TAINTS.into(), "true".into());
        labels.retain(|key, _| {
            let domain = key.split_once('/').map_or("", |(domain, _)| domain);
            let is_under =
                |parent: &str| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
            let is_allowed = is_under("kubelet.kubernetes.io") || is_under("node.kubernetes.io");
            (is_allowed || !is_under("kubernetes.io") && !is_under("k8s.io")) && key != label::DISK_ZONE
        });
        labels
    }

    pub fn tags(&self, settings: &Settings) -> Labels {
        let mut tags = self.class.user_tags(settings);
        tags.insert(tag::TAGS_HASH.into(), tags_hash(&tags));
        let own = [
            (tag::CLUSTER, settings.cluster_name.clone()),
            (tag::BILLING, "linux".into()),
            (tag::NODE_POOL, self.order.labels.get(keys::NODE_POOL).cloned().unwrap_or_default()),
            (tag::CLAIM_UID, self.order.uid.clone()),
            (tag::CLASS_HASH, self.class.hash()),
        ];
        tags.extend(own.map(|(key, value)| (key.into(), value)));
        tags
    }
}
