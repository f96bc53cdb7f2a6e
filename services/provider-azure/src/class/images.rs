//! AKS's node images.

use tenon_model::keys;

use crate::args::Settings;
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
    /// The value of the label `os-sku`, and part of the galleries' names.
    pub fn os(self) -> &'static str {
        if matches!(self, Self::AzureLinux2 | Self::AzureLinux3) { "AzureLinux" } else { "Ubuntu" }
    }

    pub(super) fn definitions(self, fips: bool, trusted_launch: bool) -> Vec<String> {
        let variants: &[&str] = match (self, fips, trusted_launch) {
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

    pub fn community_gallery(self) -> &'static str {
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

#[cfg(test)]
mod tests {
    use super::*;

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
