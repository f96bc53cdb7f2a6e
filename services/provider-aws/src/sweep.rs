//! Deletes the launch templates and instance profiles that nothing needs any more.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tenon_model::keys::NODE_POOL;
use tenon_proto::provider::v1::{Claim, SweepRequest};
use tenon_provider_kit::Recent;

use crate::api::{Result, is_older, read_tags, timestamp};
use crate::args::Settings;
use crate::class::Class;
use crate::instances::{Instances, Tagger};
use crate::keys;
use crate::launch::Templates;
use crate::profiles::Profiles;

/// Leaves the rest of the caller's 30 s to the sweep itself.
const TAGGING_TIME: Duration = Duration::from_secs(20);

pub struct Sweeper {
    settings: Arc<Settings>,
    instances: Arc<Instances>,
    tagger: Arc<Tagger>,
    templates: Arc<Templates>,
    profiles: Arc<Profiles>,
    /// Holds an entry while it is too soon to sweep again.
    swept: Recent<()>,
}

impl Sweeper {
    pub fn new(
        settings: Arc<Settings>,
        instances: Arc<Instances>,
        tagger: Arc<Tagger>,
        templates: Arc<Templates>,
        profiles: Arc<Profiles>,
    ) -> Self {
        Self { swept: Recent::new(settings.sweep_interval), settings, instances, tagger, templates, profiles }
    }

    pub async fn sweep(&self, request: SweepRequest) -> Result<()> {
        let leftovers = async {
            if self.swept.get("").is_some() {
                return Ok(());
            }
            self.swept.set("", ());
            let (templates, profiles) =
                tokio::join!(self.sweep_templates(&request.claims), self.sweep_profiles(&request));
            templates.and(profiles)
        };
        let (tagged, swept) = tokio::join!(self.tagger.tag_latecomers(&request.claims, TAGGING_TIME), leftovers);
        tagged.and(swept)
    }

    /// Running instances do not need their template, and the next launch makes it again.
    async fn sweep_templates(&self, claims: &[Claim]) -> Result<()> {
        let launching: BTreeSet<_> = unlaunched(claims).filter_map(|claim| claim.labels.get(NODE_POOL)).collect();
        for template in self.templates.list().await? {
            let is_old =
                template.create_time().is_some_and(|made| is_older(timestamp(made), self.settings.sweep_interval));
            if is_old && read_tags(template.tags()).get(NODE_POOL).is_none_or(|pool| !launching.contains(pool)) {
                self.templates.delete(template.launch_template_name().unwrap_or_default()).await?;
            }
        }
        Ok(())
    }

    async fn sweep_profiles(&self, request: &SweepRequest) -> Result<()> {
        let classes: Result<Vec<_>, _> = request.node_classes.iter().map(|class| Class::parse(&class.json)).collect();
        // An unreadable class may name any profile, and a launch in flight may use one that its class has just left.
        let (Ok(classes), None) = (classes, unlaunched(&request.claims).next()) else { return Ok(()) };
        let uses_iam = classes.iter().any(|class| class.spec.role.is_some());
        let mut unused = match self.settings.isolated_vpc && !uses_iam {
            true => return Ok(()),
            false => self.profiles.list(None).await.or_else(|error| if uses_iam { Err(error) } else { Ok(vec![]) })?,
        };
        let of_classes =
            classes.iter().flat_map(|it| [&it.status.instance_profile, &it.spec.instance_profile]).flatten();
        let of_claims = request.claims.iter().filter_map(|claim| claim.annotations.get(keys::PROFILE_NAME));
        let named: BTreeSet<_> = of_classes.chain(of_claims).collect();
        unused.retain(|profile| {
            !named.contains(&profile.instance_profile_name)
                && is_older(timestamp(&profile.create_date), self.settings.sweep_interval)
        });
        if unused.is_empty() {
            return Ok(());
        }
        let machines = self.instances.list().await?;
        for profile in unused {
            if !machines.iter().any(|machine| machine.profile.as_ref() == Some(&profile.instance_profile_name)) {
                self.profiles.delete_profile(&profile).await?;
            }
        }
        Ok(())
    }

    /// The class is deleted, and its last claim has gone.
    pub async fn finalize(&self, class: &Class) -> Result<()> {
        for template in self.templates.list().await? {
            if read_tags(template.tags()).get(keys::CLASS_TAG) == Some(&class.name) {
                self.templates.delete(template.launch_template_name().unwrap_or_default()).await?;
            }
        }
        // A class that brings its own profile needs no access to IAM. If it once had a role, a sweep cleans up.
        if class.spec.role.is_none() {
            return Ok(());
        }
        let mut profiles = self.profiles.list(Some(class)).await?;
        if let Some(name) = &class.status.instance_profile
            && !profiles.iter().any(|profile| profile.instance_profile_name == *name)
        {
            profiles.extend(self.profiles.profile(name).await?.filter(|profile| self.profiles.is_for(profile, class)));
        }
        for profile in &profiles {
            self.profiles.delete_profile(profile).await?;
        }
        Ok(())
    }
}

fn unlaunched(claims: &[Claim]) -> impl Iterator<Item = &Claim> {
    claims.iter().filter(|claim| !claim.annotations.contains_key(keys::CLASS_HASH))
}
