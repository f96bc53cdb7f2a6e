//! What we keep of a VM or an AKS machine.

use jiff::Timestamp;
use serde_json::Value;
use tenon_model::Labels;
use tenon_proto::Convert;
use tenon_proto::provider::v1::{Instance, InstanceState};

use crate::args::Settings;
use crate::arm::{Error, items, text};
use crate::catalog::Size;
use crate::names::{last_segment, tag};

pub const BILLING_EXTENSION: &str = "computeAksLinuxBilling";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum State {
    /// Being made or changed.
    #[default]
    Busy,
    Succeeded,
    /// The last operation on it has failed, which need not be the one that made it.
    Failed,
    Deleting,
    /// A machine that has lost its VM.
    Evicted,
}

#[derive(Debug, Clone, Default)]
pub struct Record {
    /// In lower case. Empty until AKS has made a machine's VM.
    pub vm: String,
    /// `None` for a plain VM.
    pub machine: Option<String>,
    pub state: State,
    pub created: Option<Timestamp>,
    pub tags: Labels,
    pub size: String,
    pub zone: Option<String>,
    pub spot: bool,
    pub ultra_ssd: bool,
    pub image: String,
    /// Of a machine. A VM keeps its error in its instance view.
    pub error: Option<Error>,
    /// AKS wants the machine replaced.
    pub is_outdated: bool,
    pub has_billing_extension: bool,
    pub identities: Vec<String>,
}

fn tags(tags: &Value) -> Labels {
    tags.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value).to_owned())).collect()
}

impl Record {
    /// What every kind of resource has.
    pub fn of_any(resource: &Value) -> Self {
        let properties = &resource["properties"];
        Self {
            vm: text(&resource["name"]).to_lowercase(),
            state: match text(&properties["provisioningState"]) {
                "Succeeded" => State::Succeeded,
                "Failed" | "Canceled" => State::Failed,
                "Deleting" => State::Deleting,
                _ => State::Busy,
            },
            tags: tags(&resource["tags"]),
            zone: resource["zones"][0].as_str().map(Into::into),
            spot: properties["priority"] == "Spot",
            ..Self::default()
        }
    }

    pub fn of_vm(vm: &Value) -> Self {
        let properties = &vm["properties"];
        let image = &properties["storageProfile"]["imageReference"];
        let identities = vm["identity"]["userAssignedIdentities"].as_object().into_iter().flatten();
        Self {
            created: text(&properties["timeCreated"]).parse().ok(),
            size: text(&properties["hardwareProfile"]["vmSize"]).into(),
            ultra_ssd: properties["additionalCapabilities"]["ultraSSDEnabled"] == true,
            image: image["id"].as_str().unwrap_or(text(&image["communityGalleryImageId"])).into(),
            has_billing_extension: items(&vm["resources"])
                .any(|extension| last_segment(text(&extension["id"])).eq_ignore_ascii_case(BILLING_EXTENSION)),
            identities: identities.map(|(id, _)| id.clone()).collect(),
            ..Self::of_any(vm)
        }
    }

    /// `None` unless it is ours and has no VM.
    pub fn of_unused_interface(nic: &Value, settings: &Settings) -> Option<Self> {
        Some(Self::of_any(nic))
            .filter(|record| record.is_ours(settings) && nic["properties"]["virtualMachine"].is_null())
    }

    pub fn of_machine(machine: &Value) -> Self {
        let (properties, any) = (&machine["properties"], Self::of_any(machine));
        let status = &properties["status"];
        Self {
            vm: last_segment(text(&properties["resourceId"])).to_lowercase(),
            machine: Some(text(&machine["name"]).into()),
            state: if any.state == State::Succeeded && status["vmState"] == "Deleted" {
                State::Evicted
            } else {
                any.state
            },
            created: text(&status["creationTimestamp"]).parse().ok(),
            tags: tags(&properties["tags"]),
            size: text(&properties["hardware"]["vmSize"]).into(),
            ultra_ssd: properties["hardware"]["ultraSsdEnabled"] == true,
            image: text(&properties["nodeImageVersion"]).into(),
            error: status["provisioningError"].is_object().then(|| Error::from_body(&status["provisioningError"])),
            is_outdated: !matches!(text(&status["driftAction"]), "" | "Synced"),
            ..any
        }
    }

    /// Azure ignores the case of keys.
    pub fn tag(&self, key: &str) -> Option<&str> {
        self.tags.iter().find(|(own, _)| own.eq_ignore_ascii_case(key)).map(|(_, value)| value.as_str())
    }

    /// Whether Tenon or Karpenter made it for this cluster. What AKS makes for a machine is AKS's, tags or not.
    pub fn is_ours(&self, settings: &Settings) -> bool {
        self.tag(tag::NODE_POOL).is_some()
            && self.tag(tag::CLUSTER).is_none_or(|name| name.eq_ignore_ascii_case(&settings.cluster_name))
            && (self.machine.is_some() || self.tag(tag::MACHINE_CLAIM).is_none())
    }

    /// Of a resource with the claim's name. Karpenter's do not say which claim they are for.
    pub fn may_be_for(&self, claim_uid: &str) -> bool {
        self.tag(tag::CLAIM_UID).is_none_or(|uid| uid == claim_uid)
    }

    pub fn size_in<'a>(&self, sizes: &'a [Size]) -> Option<&'a Size> {
        sizes.iter().find(|size| size.name.eq_ignore_ascii_case(&self.size))
    }

    pub fn instance(&self, settings: &Settings) -> Instance {
        Instance {
            provider_id: settings.provider_id(&self.vm),
            claim_uid: self.tag(tag::CLAIM_UID).unwrap_or_default().into(),
            state: if self.state == State::Deleting { InstanceState::Terminating } else { InstanceState::Present }
                .into(),
            // One of unknown age is never old enough to be an orphan.
            created: self.created.unwrap_or_else(Timestamp::now).to_wire(),
            image_id: self.image.clone(),
            ..Instance::default()
        }
    }
}
