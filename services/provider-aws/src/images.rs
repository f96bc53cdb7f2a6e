//! AMIs, by alias or by selector.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use aws_sdk_ec2::types::{Filter, Image};
use futures::future::try_join_all;
use jiff::Timestamp;
use tenon_model::keys::{ARCH, OS, WINDOWS_BUILD};
use tenon_proto::provider::v1::ClusterFacts;

use crate::api::{Api, Result, filter, tag_filters};
use crate::catalog::kube_arch;
use crate::class::{Alias, Class, Family, Flaw, Setback};
use crate::cluster::Eks;
use crate::crd::{Ami, AmiRequirement, AmiTerm};
use crate::keys;

/// The instance types that an image is built for, besides their architecture.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Variant {
    Any,
    Standard,
    Nvidia,
    Neuron,
    Windows(u16),
}

pub struct Images {
    pub api: Arc<Api>,
    pub eks: Arc<Eks>,
}

impl Images {
    pub async fn find_amis(&self, class: &Class, facts: &ClusterFacts) -> Result<Vec<Ami>, Setback> {
        let mut found = vec![];
        if let Some(alias) = &class.alias {
            let parameters = parameters(alias, self.eks.minor_version(facts).await?)?;
            let ids = try_join_all(parameters.iter().map(|(name, _)| self.parameter(name))).await?;
            for image in self.images_by_id(ids.iter().flatten().collect()).await? {
                let naming = parameters.iter().zip(&ids).filter(|(_, id)| **id == image.image_id);
                found.extend(naming.flat_map(|((_, variants), _)| variants).map(|variant| (image.clone(), *variant)));
            }
        } else {
            let terms = class.spec.ami_selector_terms.iter().map(|term| self.images_for(term));
            found.extend(try_join_all(terms).await?.into_iter().flatten().map(|image| (image, Variant::Any)));
        }
        let amis = best(found, Timestamp::now());
        if amis.is_empty() {
            return Err(Flaw::new("AMINotFound", "spec.amiSelectorTerms matches no available AMI").into());
        }
        Ok(amis)
    }

    async fn images_for(&self, term: &AmiTerm) -> Result<Vec<Image>> {
        match (&term.id, &term.ssm_parameter) {
            (Some(id), _) => self.images_by_id(vec![id]).await,
            (None, Some(name)) => self.images_by_id(self.parameter(name).await?.iter().collect()).await,
            (None, None) if term.name.is_none() && term.tags.is_empty() => Ok(vec![]),
            (None, None) => {
                // Anybody can publish an image under any name, but only this account can tag one for it.
                let owners = match (&term.owner, &term.name) {
                    (Some(owner), _) => Some(vec![owner.clone()]),
                    (None, Some(_)) => Some(vec!["self".into(), "amazon".into()]),
                    (None, None) => None,
                };
                let by_name = term.name.iter().map(|name| filter("name", [name]));
                self.images(by_name.chain(tag_filters(&term.tags)).collect(), owners).await
            }
        }
    }

    async fn images_by_id(&self, ids: Vec<&String>) -> Result<Vec<Image>> {
        if ids.is_empty() { Ok(vec![]) } else { self.images(vec![filter("image-id", ids)], None).await }
    }

    async fn images(&self, filters: Vec<Filter>, owners: Option<Vec<String>>) -> Result<Vec<Image>> {
        let request = self.api.ec2.describe_images().set_filters(Some(filters)).set_owners(owners);
        let request = request.filters(filter("state", ["available"])).include_deprecated(true).max_results(1000);
        let page = |token| request.clone().set_next_token(token).send();
        self.api.list("DescribeImages", page, |page| (page.images, page.next_token)).await
    }

    /// Only a parameter that does not exist is passed over. To lose an AMI to a throttled call would drift its nodes.
    async fn parameter(&self, name: &str) -> Result<Option<String>> {
        match self.api.call("GetParameter", self.api.ssm.get_parameter().name(name).send()).await {
            Ok(reply) => Ok(reply.parameter.and_then(|it| it.value).filter(|id| id.starts_with("ami-"))),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// The SSM parameters in which AWS publishes an alias's images for Kubernetes 1.`minor`.
fn parameters(alias: &Alias, minor: u32) -> Result<Vec<(String, Vec<Variant>)>, Flaw> {
    use Variant::{Neuron, Nvidia, Standard};
    let unsupported = |why: &str| Err(Flaw::new("UnsupportedAlias", format!("spec.amiSelectorTerms: {why}")));
    let pinned =
        |name: String| alias.version.as_ref().map_or("recommended".into(), |v| format!("{name}-1.{minor}-{v}"));
    let paths = match alias.family {
        Family::Al2023 => {
            let path = |arch: &str, kind: &str| {
                let leaf = pinned(format!("amazon-eks-node-al2023-{arch}-{kind}"));
                format!("eks/optimized-ami/1.{minor}/amazon-linux-2023/{arch}/{kind}/{leaf}")
            };
            vec![
                (path("x86_64", "standard"), vec![Standard]),
                (path("x86_64", "nvidia"), vec![Nvidia]),
                (path("x86_64", "neuron"), vec![Neuron]),
                (path("arm64", "standard"), vec![Standard]),
                (path("arm64", "nvidia"), vec![Nvidia]),
            ]
        }
        Family::Al2 if minor >= 33 => return unsupported("there is no al2 for Kubernetes 1.33 or later; use al2023"),
        Family::Al2 => {
            let path = |kind: &str| {
                format!("eks/optimized-ami/1.{minor}/amazon-linux-2{kind}/{}", pinned(format!("amazon-eks{kind}-node")))
            };
            vec![(path(""), vec![Standard]), (path("-arm64"), vec![Standard]), (path("-gpu"), vec![Nvidia, Neuron])]
        }
        Family::Bottlerocket => {
            let version = alias.version.as_deref().map_or("latest", |version| version.trim_start_matches('v'));
            let path = |kind: &str, arch: &str| format!("bottlerocket/aws-k8s-1.{minor}{kind}/{arch}/{version}");
            vec![
                (path("", "x86_64"), vec![Standard, Neuron]),
                (path("", "arm64"), vec![Standard]),
                (path("-nvidia", "x86_64"), vec![Nvidia]),
                (path("-nvidia", "arm64"), vec![Nvidia]),
            ]
        }
        Family::Windows(_) if alias.version.is_some() => return unsupported("Windows has only the version latest"),
        Family::Windows(2025) if minor < 35 => return unsupported("windows2025 needs Kubernetes 1.35 or later"),
        Family::Windows(year) => {
            let path = format!("ami-windows-latest/Windows_Server-{year}-English-Core-EKS_Optimized-1.{minor}");
            vec![(path, vec![Variant::Windows(year)])]
        }
        Family::Custom => return unsupported("Custom has no alias"),
    };
    Ok(paths.into_iter().map(|(path, variants)| (format!("/aws/service/{path}/image_id"), variants)).collect())
}

/// For each set of requirements the best image, and the best of all first.
fn best(mut found: Vec<(Image, Variant)>, now: Timestamp) -> Vec<Ami> {
    let time = |text: &Option<String>| text.as_ref().and_then(|text| text.parse::<Timestamp>().ok());
    let is_deprecated = |image: &Image| time(&image.deprecation_time).is_some_and(|time| time <= now);
    found.sort_by_cached_key(|(image, _)| {
        (is_deprecated(image), Reverse((time(&image.creation_date), image.name.clone(), image.image_id.clone())))
    });
    let mut covered = BTreeSet::new();
    let ami = |(image, variant): (Image, Variant)| {
        let requirements = requirements(kube_arch(image.architecture()?.as_str())?, variant);
        let ami = Ami { deprecated: is_deprecated(&image), id: image.image_id?, name: image.name, requirements };
        covered.insert(ami.requirements.clone()).then_some(ami)
    };
    found.into_iter().filter_map(ami).collect()
}

fn requirements(arch: &str, variant: Variant) -> Vec<AmiRequirement> {
    let has = |key: &str, operator: &str| AmiRequirement { key: key.into(), operator: operator.into(), values: vec![] };
    let is = |key: &str, value: &str| AmiRequirement { values: vec![value.into()], ..has(key, "In") };
    let others = match variant {
        Variant::Any => vec![],
        Variant::Standard => vec![has(keys::GPU_COUNT, "DoesNotExist"), has(keys::ACCELERATOR_COUNT, "DoesNotExist")],
        Variant::Nvidia => vec![has(keys::GPU_COUNT, "Exists")],
        Variant::Neuron => vec![has(keys::ACCELERATOR_COUNT, "Exists")],
        Variant::Windows(year) => {
            vec![is(OS, "windows"), is(WINDOWS_BUILD, Family::Windows(year).windows_build().unwrap_or_default())]
        }
    };
    [vec![is(ARCH, arch)], others].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alias_names_the_parameters_that_aws_publishes() {
        let names = |alias, minor| parameters(&Alias::parse(alias).unwrap(), minor);
        for (alias, path) in [
            ("al2023@latest", "eks/optimized-ami/1.32/amazon-linux-2023/arm64/nvidia/recommended"),
            (
                "al2023@v20240807",
                "eks/optimized-ami/1.32/amazon-linux-2023/x86_64/standard/amazon-eks-node-al2023-x86_64-standard-1.32-v20240807",
            ),
            ("al2@v20240807", "eks/optimized-ami/1.32/amazon-linux-2-gpu/amazon-eks-gpu-node-1.32-v20240807"),
            ("bottlerocket@v1.20.4", "bottlerocket/aws-k8s-1.32-nvidia/x86_64/1.20.4"),
            ("windows2022@latest", "ami-windows-latest/Windows_Server-2022-English-Core-EKS_Optimized-1.32"),
        ] {
            let expected = format!("/aws/service/{path}/image_id");
            assert!(names(alias, 32).unwrap().iter().any(|(name, _)| *name == expected), "{alias}");
        }
        assert_eq!(names("al2@latest", 33).unwrap_err().reason, "UnsupportedAlias");
        assert_eq!(names("windows2025@latest", 34).unwrap_err().reason, "UnsupportedAlias");
    }

    #[test]
    fn a_current_image_beats_a_newer_one_that_is_deprecated() {
        let image = |id: &str, arch: &str, made: &str, deprecated: &str| {
            let image = Image::builder().image_id(id).architecture(arch.into());
            let time = |year| format!("{year}-01-01T00:00:00.000Z");
            (image.creation_date(time(made)).deprecation_time(time(deprecated)).build(), Variant::Any)
        };
        let found = vec![
            image("old", "x86_64", "2020", "2030"),
            image("deprecated", "x86_64", "2024", "2025"),
            image("current", "x86_64", "2023", "2030"),
            image("only-arm", "arm64", "2024", "2025"),
            image("mac", "arm64_mac", "2024", "2030"),
        ];
        let amis = best(found, "2026-01-01T00:00:00Z".parse().unwrap());
        let amis: Vec<_> = amis.iter().map(|ami| (ami.id.as_str(), ami.deprecated)).collect();
        assert_eq!(amis, [("current", false), ("only-arm", true)]);
    }
}
