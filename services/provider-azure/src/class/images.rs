//! AKS's node images.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tenon_model::keys;

use super::{Class, Version};
use crate::Azure;
use crate::args::Settings;
use crate::arm::{Result, text};
use crate::cached::Cached;
use crate::crd::{Image, ImageRequirement};
use crate::names::label;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Distro {
    Ubuntu2004,
    Ubuntu2204,
    Ubuntu2404,
    AzureLinux2,
    AzureLinux3,
}

impl Distro {
    pub fn of(class: &Class, version: Version) -> Self {
        match class.spec.image_family.as_str() {
            "AzureLinux" if version >= Version(1, 32, 0) => Self::AzureLinux3,
            "AzureLinux" => Self::AzureLinux2,
            "Ubuntu2204" => Self::Ubuntu2204,
            "Ubuntu2404" => Self::Ubuntu2404,
            _ if class.is_trusted_launch() => Self::Ubuntu2204,
            _ if class.is_fips() => Self::Ubuntu2004,
            _ if version >= Version(1, 34, 0) => Self::Ubuntu2404,
            _ => Self::Ubuntu2204,
        }
    }

    /// The value of the label `os-sku`, and part of the galleries' names.
    pub fn os(self) -> &'static str {
        if matches!(self, Self::AzureLinux2 | Self::AzureLinux3) { "AzureLinux" } else { "Ubuntu" }
    }

    /// The names of its images that suit a class, the preferred one first.
    pub fn definitions(self, class: &Class) -> Vec<String> {
        let variants: &[&str] = match (self, class.is_fips(), class.is_trusted_launch()) {
            (Self::Ubuntu2204, true, true) => &["gen2fipsTL"],
            (Self::Ubuntu2004 | Self::AzureLinux2, true, false) => &["gen2fips", "fips"],
            (Self::AzureLinux3, true, false) => &["gen2fips", "fips", "gen2arm64fips"],
            (_, true, _) => &[],
            (_, false, true) => &["gen2TL"],
            (_, false, false) => &["gen2", "", "gen2arm64"],
        };
        let (start, end) = match self {
            Self::Ubuntu2004 => ("2004", "containerd"),
            Self::Ubuntu2204 => ("2204", "containerd"),
            Self::Ubuntu2404 => ("2404", "containerd"),
            Self::AzureLinux2 => ("V2", ""),
            Self::AzureLinux3 => ("V3", ""),
        };
        variants.iter().map(|variant| format!("{start}{variant}{end}")).collect()
    }

    fn community_gallery(self) -> &'static str {
        match self.os() {
            "Ubuntu" => "AKSUbuntu-38d80f77-467a-481f-a8d4-09b6d4220bd2",
            _ => "AKSAzureLinux-f7c7cda5-1c9a-4bdc-a222-9614c968580b",
        }
    }

    /// An entry for a class's status.
    pub fn image(self, settings: &Settings, definition: &str, version: &str) -> Image {
        let (os, subscription) = (self.os(), &settings.sig_subscription_id);
        let gallery = match settings.use_sig {
            true => format!(
                "/subscriptions/{subscription}/resourceGroups/AKS-{os}/providers/Microsoft.Compute/galleries/AKS{os}"
            ),
            false => format!("/CommunityGalleries/{}", self.community_gallery()),
        };
        let name = ImageName { definition, version };
        let needs = |key: &str, value: &str| ImageRequirement {
            key: key.into(),
            operator: "In".into(),
            values: vec![value.into()],
        };
        Image {
            id: format!("{gallery}/images/{definition}/versions/{version}"),
            requirements: vec![needs(keys::ARCH, name.architecture()), needs(label::GENERATION, name.generation())],
        }
    }
}

/// What makes an image the same in every gallery, and for machines as for VMs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ImageName<'a> {
    pub definition: &'a str,
    pub version: &'a str,
}

impl<'a> ImageName<'a> {
    /// From a gallery's ID, or a machine's `AKSUbuntu-2404containerd-202601.01.0`.
    pub fn parse(id: &'a str) -> Option<Self> {
        let mut parts = id.rsplit(if id.starts_with('/') { &['/'][..] } else { &['-', ':'] });
        let version = parts.next()?;
        Some(Self { version, definition: parts.find(|part| !part.eq_ignore_ascii_case("versions"))? })
    }

    pub fn architecture(&self) -> &'static str {
        if self.definition.contains("arm64") { "arm64" } else { "amd64" }
    }

    pub fn generation(&self) -> &'static str {
        if self.definition.contains("gen2") { "2" } else { "1" }
    }
}

/// Versions compare by their numbers.
pub fn numbers(version: &str) -> Vec<u64> {
    version.split('.').map(|part| part.parse().unwrap_or(0)).collect()
}

/// A version, and what it is ranked by before its numbers.
type Published = (Option<jiff::Timestamp>, String);

/// Versions, each with its gallery and definition.
type Listing = Vec<(String, Published)>;

/// By the path that they were read from.
#[derive(Default)]
pub struct Galleries(Mutex<HashMap<String, Arc<Cached<Listing>>>>);

/// The newest version of an image in the region, if it has any.
pub async fn newest(azure: &Azure, distro: Distro, definition: &str, max_age: Duration) -> Result<Option<String>> {
    let (settings, location) = (&azure.settings, &azure.settings.location);
    let (path, api) = if settings.use_sig {
        (
            format!("Microsoft.ContainerService/locations/{location}/nodeImageVersions"),
            settings.aks_api_version.as_str(),
        )
    } else {
        let gallery = distro.community_gallery();
        (
            format!("Microsoft.Compute/locations/{location}/communityGalleries/{gallery}/images/{definition}/versions"),
            "2024-03-03",
        )
    };
    let entry = |item: &Value| {
        let properties = &item["properties"];
        let (name, date, version) = if settings.use_sig {
            (format!("{}/{}", text(&item["os"]), text(&item["sku"])), None, &item["version"])
        } else {
            (format!("AKS{}/{definition}", distro.os()), text(&properties["publishedDate"]).parse().ok(), &item["name"])
        };
        let version =
            version.as_str().filter(|text| !text.is_empty() && text.chars().all(|c| c.is_ascii_digit() || c == '.'))?;
        (properties["excludeFromLatest"] != true).then(|| (name, (date, version.to_owned())))
    };
    let load = async {
        match azure.arm.list(azure.arm.url(&settings.subscription(&path), api, &[]), entry).await {
            Err(error) if error.status == 404 && !settings.use_sig => Ok(vec![]),
            listed => listed,
        }
    };
    let cached = azure.galleries.0.lock().entry(path.clone()).or_default().clone();
    let (versions, wanted) = (cached.get(max_age, load).await?, format!("AKS{}/{definition}", distro.os()));
    let own = versions.iter().filter(|(name, _)| *name == wanted).map(|(_, published)| published);
    Ok(own.max_by_key(|(date, version)| (*date, numbers(version))).map(|(_, version)| version.clone()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::class::tests::class;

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
            assert_eq!(Distro::of(&class, Version(1, minor, 0)).definitions(&class).join(" "), expected);
        }
    }

    #[test]
    fn an_image_has_one_name_in_all_its_spellings() {
        for id in [
            "/CommunityGalleries/AKSUbuntu-38d8/images/V3/versions/1.2.3",
            "AKSAzureLinux-V3-1.2.3",
            "AKSAzureLinux:V3:1.2.3",
        ] {
            assert_eq!(ImageName::parse(id), Some(ImageName { definition: "V3", version: "1.2.3" }));
        }
        assert_eq!(ImageName::parse(""), None);
    }
}
