//! The tags that an instance can get only once it has a claim and a Node.

use std::sync::Arc;
use std::time::Duration;

use tenon_proto::provider::v1::{Claim, RegisterInstanceRequest, RegisterInstanceResponse};
use tokio::time::timeout;
use tonic::Status;

use super::lookup::{Instances, Sighting};
use super::machine::{Machine, locate};
use crate::api::{Api, Error, Result, Tags, write_tags};
use crate::catalog::Sources;
use crate::keys;

/// Pods wait for registration, and EC2 tags ten instances a second. What takes longer is left to a sweep.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Tagger {
    pub api: Arc<Api>,
    pub sources: Arc<Sources>,
    pub instances: Arc<Instances>,
}

impl Tagger {
    pub async fn register(&self, request: RegisterInstanceRequest) -> Result<RegisterInstanceResponse, Status> {
        let (_, id) = locate(&request.provider_id).ok_or(Status::invalid_argument("provider_id: is not EC2's"))?;
        let (claim, node) = (request.claim.unwrap_or_default(), &request.node_name);
        let mut reply = RegisterInstanceResponse::default();
        let seen = || async {
            match self.instances.by_id(&request.provider_id).await? {
                Sighting::Found(machine) => Ok(machine),
                _ => Err(Status::from(Error::local(format!("EC2 does not list {id}")))),
            }
        };
        // Pods may spread over partitions, so this label is worth waiting for.
        if claim.labels.contains_key(keys::PLACEMENT_GROUP) && !claim.labels.contains_key(keys::PARTITION) {
            reply.labels.extend(seen().await?.partition.map(|number| (keys::PARTITION.into(), number.to_string())));
        }
        if [keys::TAGGED, keys::TAG_LATER].iter().any(|key| claim.annotations.contains_key(*key)) {
            return Ok(reply);
        }
        let tagged =
            timeout(PATIENCE, async { Ok::<_, Status>(self.tag(&*seen().await?, &claim.name, node).await?) }).await;
        reply.annotations = match tagged {
            Ok(Ok(())) => [keys::TAGGED, keys::CLUSTER_NAME_TAGGED].map(|key| (key.into(), "true".into())).into(),
            _ => [(keys::TAG_LATER.into(), format!("{id} {node}"))].into(),
        };
        Ok(reply)
    }

    /// Tags the instances that registration left untagged, for as long as there is time.
    pub async fn tag_latecomers(&self, claims: &[Claim], time: Duration) -> Result<()> {
        let waiting: Vec<_> = (claims.iter())
            .filter_map(|claim| Some((claim, claim.annotations.get(keys::TAG_LATER)?.split_once(' ')?)))
            .collect();
        if waiting.is_empty() {
            return Ok(());
        }
        let machines = self.instances.list().await?;
        let all = async {
            for (claim, (id, node)) in waiting {
                if let Ok(at) = machines.binary_search_by(|machine| machine.id.as_str().cmp(id))
                    && let Err(error) = self.tag(&machines[at], &claim.name, node).await
                {
                    tracing::warn!(%error, instance = id, "cannot tag an instance");
                }
            }
        };
        let _ = timeout(time, all).await;
        Ok(())
    }

    /// The stock policy allows no other keys after the launch.
    async fn tag(&self, machine: &Machine, claim: &str, node: &str) -> Result<()> {
        let mut tags = Tags::new();
        tags.extend((!machine.has_name).then(|| (keys::NAME_TAG.into(), node.into())));
        tags.extend(machine.claim_name.is_none().then(|| (keys::CLAIM_TAG.into(), claim.into())));
        if tags.is_empty() || !machine.is_ours {
            return Ok(());
        } else if self.sources.is_shifted(machine.zone_id.as_ref()).await {
            return Err(Error::local("the cluster has shifted away from its zone"));
        }
        let request = self.api.ec2.create_tags().resources(&machine.id).set_tags(write_tags(&tags));
        self.api.call("CreateTags", request.send()).await.map(drop)
    }
}
