//! Terminates instances, many to a call.

use std::collections::HashMap;
use std::sync::Arc;

use tenon_proto::provider::v1::InstanceRef;
use tenon_provider_kit::Batcher;
use tonic::Status;

use super::lookup::{Instances, LINGER, Sighting};
use super::machine::State;
use crate::api::{Api, Error, Limits, MAX_FILTER_VALUES, Result};
use crate::catalog::Sources;

pub struct Terminator {
    api: Arc<Api>,
    sources: Arc<Sources>,
    instances: Arc<Instances>,
    /// Grouped by zone, so that an impaired one holds up no other.
    calls: Batcher<String, Option<Error>>,
}

impl Terminator {
    pub fn new(api: Arc<Api>, sources: Arc<Sources>, instances: Arc<Instances>) -> Self {
        Self { api, sources, instances, calls: Batcher::new(LINGER, MAX_FILTER_VALUES) }
    }

    /// Returns whether it is gone.
    pub async fn delete(&self, reference: &InstanceRef) -> Result<bool, Status> {
        let machine = match self.instances.find(reference).await? {
            Sighting::Found(machine) => machine,
            sighting => return Ok(matches!(sighting, Sighting::Gone)),
        };
        if !machine.is_ours {
            let message = format!("{} lacks the tags of this cluster, so it is left alone", machine.id);
            return Err(Status::failed_precondition(message));
        }
        if machine.state == State::Present && !self.sources.is_shifted(machine.zone_id.as_ref()).await {
            match self.calls.ask(&machine.zone, machine.id.clone(), |ids| self.terminate(ids)).await {
                Some(error) if !error.is_not_found() => return Err(error.into()),
                _ => tracing::info!(instance = machine.id, "terminating"),
            }
        }
        Ok(false)
    }

    /// Fails if the cluster's instances cannot be listed, or if a dry run says that one may not be terminated.
    pub async fn check_rights(&self) -> Result<()> {
        let Some(id) = self.instances.snapshot().await?.keys().next().cloned() else { return Ok(()) };
        let request = self.api.ec2.terminate_instances().dry_run(true).instance_ids(id);
        self.api.call("TerminateInstances", request.send()).await.err().filter(Error::is_denied).map_or(Ok(()), Err)
    }

    /// One instance that cannot be terminated fails the whole call, so a failed call is halved until it is alone.
    async fn terminate(&self, ids: Vec<String>) -> Vec<Option<Error>> {
        let (mut errors, mut parts) = (HashMap::new(), vec![ids.as_slice()]);
        while let Some(part) = parts.pop() {
            self.api.limits.take(Limits::TERMINATED_INSTANCES, part.len()).await;
            let request = self.api.ec2.terminate_instances().set_instance_ids(Some(part.to_vec()));
            match self.api.call("TerminateInstances", request.send()).await {
                Ok(_) => {}
                Err(error) if part.len() > 1 && !error.is_transient() => {
                    parts.extend(part.chunks(part.len().div_ceil(2)))
                }
                Err(error) => errors.extend(part.iter().map(|id| (id, error.clone()))),
            }
        }
        ids.iter().map(|id| errors.get(id).cloned()).collect()
    }
}
