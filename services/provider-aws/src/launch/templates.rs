//! The cluster's launch templates in EC2.

use std::sync::Arc;

use aws_sdk_ec2::types::{self as ec2, ResourceType};
use futures::future::try_join_all;
use tenon_provider_kit::Recent;

use super::template::{Blueprint, NAME_PREFIX};
use crate::api::{Api, Result, filter, read_tags, write_tags};
use crate::args::Settings;
use crate::keys;

pub struct Templates {
    api: Arc<Api>,
    settings: Arc<Settings>,
    /// The names of those that were lately seen to exist.
    known: Recent<()>,
    turn: tokio::sync::Mutex<()>,
}

impl Templates {
    pub fn new(api: Arc<Api>, settings: Arc<Settings>) -> Self {
        Self { known: Recent::new(settings.sweep_interval / 5), turn: tokio::sync::Mutex::default(), api, settings }
    }

    pub async fn ensure(&self, blueprints: &[Blueprint]) -> Result<()> {
        let is_known = |blueprint: &&Blueprint| self.known.get(&blueprint.name).is_some();
        if blueprints.iter().all(|blueprint| is_known(&blueprint)) {
            return Ok(());
        }
        // The batches of a burst want the same templates, and only the first should make them.
        let _turn = self.turn.lock().await;
        if !blueprints.iter().all(|blueprint| is_known(&blueprint)) {
            for name in self.list().await?.into_iter().filter_map(|template| template.launch_template_name) {
                self.known.set(&name, ());
            }
        }
        let missing: Vec<_> = blueprints.iter().filter(|it| !is_known(it)).map(|it| self.create(it, false)).collect();
        try_join_all(missing).await.map(drop)
    }

    /// The next launch looks whether it still exists.
    pub fn doubt(&self, name: &str) {
        self.known.remove(name);
    }

    /// As a dry run, it fails with `DryRunOperation` where it would have succeeded.
    pub async fn create(&self, blueprint: &Blueprint, dry_run: bool) -> Result<()> {
        let tagged = ec2::TagSpecification::builder().resource_type(ResourceType::LaunchTemplate);
        let request = (self.api.ec2.create_launch_template().launch_template_name(&blueprint.name))
            .set_dry_run(dry_run.then_some(true))
            .launch_template_data(blueprint.data.clone())
            .tag_specifications(tagged.set_tags(write_tags(&blueprint.tags)).build());
        match self.api.call("CreateLaunchTemplate", request.send()).await {
            Err(error) if !error.code.contains("AlreadyExists") => return Err(error),
            _ => self.known.set(&blueprint.name, ()),
        }
        Ok(())
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        self.known.remove(name);
        let request = self.api.ec2.delete_launch_template().launch_template_name(name);
        match self.api.call("DeleteLaunchTemplate", request.send()).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// Those that Tenon or Karpenter made for this cluster. Managed node groups' have the cluster's tag too.
    pub async fn list(&self) -> Result<Vec<ec2::LaunchTemplate>> {
        let cluster = &self.settings.cluster_name;
        let request = self.api.ec2.describe_launch_templates().max_results(200);
        let request = request.filters(filter(format!("tag:{}", keys::CLUSTER_TAG), [cluster]));
        let page = |token| request.clone().set_next_token(token).send();
        let mut found =
            self.api.list("DescribeLaunchTemplates", page, |it| (it.launch_templates, it.next_token)).await?;
        found.retain(|template| {
            template.launch_template_name().is_some_and(|name| name.starts_with(NAME_PREFIX))
                && read_tags(template.tags()).get(keys::CLUSTER_TAG) == Some(cluster)
        });
        Ok(found)
    }
}
