//! Parts of the contract that every provider answers alike.

use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use tenon_proto::Convert;
use tenon_proto::provider::v1::{Instance, ListInstancesResponse, RepairPolicy};
use tonic::{Response, Status};
use tracing::Instrument;

const MOST_IN_A_MESSAGE: usize = 1000;

pub type Reply<T> = Result<Response<T>, Status>;
pub type Replies<T> = Reply<BoxStream<'static, Result<T, Status>>>;

/// Goes on when the caller has gone, which would otherwise leave a change half made.
pub async fn detached<T: Send + 'static>(change: impl Future<Output = Result<T, Status>> + Send + 'static) -> Reply<T> {
    let outcome = tokio::spawn(change.in_current_span()).await;
    outcome.map_err(|panic| Status::internal(panic.to_string()))?.map(Response::new)
}

/// The reply of ListInstances, for a list that is complete.
pub fn list_in_parts(instances: Vec<Instance>) -> Replies<ListInstancesResponse> {
    let parts = stream::iter(instances).chunks(MOST_IN_A_MESSAGE);
    let parts = parts.map(|instances| ListInstancesResponse { instances, complete: false });
    let end = ListInstancesResponse { instances: vec![], complete: true };
    Ok(Response::new(parts.chain(stream::iter([end])).map(Ok).boxed()))
}

/// From a condition's type and status, and the minutes for which it is borne.
pub fn repair_policy((condition, status, minutes): (&str, &str, u64)) -> RepairPolicy {
    let toleration = Duration::from_secs(minutes * 60).to_wire();
    RepairPolicy { condition_type: condition.into(), condition_status: status.into(), toleration }
}
