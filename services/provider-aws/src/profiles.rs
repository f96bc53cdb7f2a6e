//! The instance profiles that Tenon keeps for classes with a `role`.

use std::sync::Arc;

use aws_sdk_iam::types::{InstanceProfile, Tag};
use tenon_provider_kit::digest;

use crate::api::{Api, Mode, Result};
use crate::args::Settings;
use crate::class::{Class, Flaw, Setback};
use crate::keys;

pub struct Profiles {
    pub api: Arc<Api>,
    pub settings: Arc<Settings>,
}

impl Profiles {
    /// The name of the profile that the class's instances get.
    pub async fn ensure_profile(&self, class: &Class, mode: Mode) -> Result<Option<String>, Setback> {
        let Some(role) = &class.spec.role else { return Ok(class.spec.instance_profile.clone()) };
        let role = role.rsplit('/').next().unwrap_or(role);
        let has_role = |profile: &InstanceProfile| profile.roles().iter().any(|own| own.role_name == role);
        // Karpenter names its profiles at random. One that serves is kept.
        if let Some(current) = &class.status.instance_profile
            && self.profile(current).await?.is_some_and(|profile| self.is_for(&profile, class) && has_role(&profile))
        {
            return Ok(Some(current.clone()));
        }
        // Another role gets another profile, so that running instances keep theirs until they are replaced.
        let name = format!("{}_{}", self.settings.cluster_name, digest(&(&self.api.region, &class.uid, role)));
        if mode == Mode::Preview || class.check().is_err() {
            return Ok(Some(name));
        }
        match self.profile(&name).await? {
            Some(profile) if has_role(&profile) => return Ok(Some(name)),
            Some(profile) => self.empty_profile(&profile).await?,
            None => self.create_profile(&name, class).await?,
        }
        let request = self.api.iam.add_role_to_instance_profile().instance_profile_name(&name).role_name(role);
        match self.api.call("AddRoleToInstanceProfile", request.send()).await {
            Err(error) if error.is_not_found() => Err(Flaw::new("RoleNotFound", format!("spec.role: {error}")).into()),
            // A profile holds one role, and another attempt has just added it.
            Err(error) if error.code == "LimitExceeded" => Ok(Some(name)),
            outcome => Ok(outcome.map(|_| Some(name))?),
        }
    }

    async fn create_profile(&self, name: &str, class: &Class) -> Result<()> {
        let mut tags = class.tags(&self.settings.cluster_name);
        tags.insert(tenon_model::keys::REGION.into(), self.api.region.clone());
        let tags = tags.into_iter().filter_map(|(key, value)| Tag::builder().key(key).value(value).build().ok());
        let request = self.api.iam.create_instance_profile().instance_profile_name(name);
        let request = request.path(self.profile_path(Some(class))).set_tags(Some(tags.collect()));
        match self.api.call("CreateInstanceProfile", request.send()).await {
            Err(error) if error.code == "EntityAlreadyExists" => Ok(()),
            outcome => outcome.map(|_| tracing::info!(profile = name, class = class.name, "made an instance profile")),
        }
    }

    pub async fn profile(&self, name: &str) -> Result<Option<InstanceProfile>> {
        let request = self.api.iam.get_instance_profile().instance_profile_name(name);
        match self.api.call("GetInstanceProfile", request.send()).await {
            Err(error) if error.is_not_found() => Ok(None),
            reply => Ok(reply?.instance_profile),
        }
    }

    /// Whether Tenon or Karpenter made it for the class. Early Karpenters used no path.
    pub fn is_for(&self, profile: &InstanceProfile, class: &Class) -> bool {
        let has = |key: &str, value: &str| profile.tags().iter().any(|tag| tag.key == key && tag.value == value);
        profile.path == self.profile_path(Some(class))
            || (has(&keys::owner_tag(&self.settings.cluster_name), "owned")
                && has(keys::CLASS_TAG, &class.name)
                && has(tenon_model::keys::REGION, &self.api.region))
    }

    /// Those made for one class, or for any class of the cluster.
    pub async fn list(&self, class: Option<&Class>) -> Result<Vec<InstanceProfile>> {
        let path = self.profile_path(class);
        let page = |marker| self.api.iam.list_instance_profiles().path_prefix(&path).set_marker(marker).send();
        let found = self.api.list("ListInstanceProfiles", page, |page| (Some(page.instance_profiles), page.marker));
        // These may be deleted, so the filter is not taken on trust.
        Ok(found.await?.into_iter().filter(|profile| profile.path.starts_with(&path)).collect())
    }

    pub async fn delete_profile(&self, profile: &InstanceProfile) -> Result<()> {
        self.empty_profile(profile).await?;
        let name = &profile.instance_profile_name;
        let request = self.api.iam.delete_instance_profile().instance_profile_name(name);
        match self.api.call("DeleteInstanceProfile", request.send()).await {
            Err(error) if error.is_not_found() => Ok(()),
            outcome => outcome.map(|_| tracing::info!(profile = name, "deleted an instance profile")),
        }
    }

    async fn empty_profile(&self, profile: &InstanceProfile) -> Result<()> {
        for role in profile.roles() {
            let request = self.api.iam.remove_role_from_instance_profile().role_name(&role.role_name);
            let request = request.instance_profile_name(&profile.instance_profile_name);
            match self.api.call("RemoveRoleFromInstanceProfile", request.send()).await {
                Err(error) if !error.is_not_found() => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    fn profile_path(&self, class: Option<&Class>) -> String {
        let class = class.map(|class| format!("{}/", class.uid)).unwrap_or_default();
        format!("/karpenter/{}/{}/{class}", self.api.region, self.settings.cluster_name)
    }
}
