//! A NodeOverlay's status. Conflicts show only against the catalogues, so a scheduler finds them.

use std::sync::Arc;

use serde_json::json;
use tenon_k8s::crds::NodeOverlay;
use tenon_model::conditions::VALIDATION_SUCCEEDED;
use tenon_model::{Key, Kind, Object, Status};

use super::Leader;
use crate::actors::{Next, Turn};
use crate::conditions::Edit;
use crate::error::Result;
use crate::mirror::{Guard, Store};

pub async fn step(leader: Arc<Leader>, name: Key, _: Turn) -> Result<Next> {
    let Some(overlay) = leader.mirror.read().cluster.overlays.get(&name).cloned() else {
        leader.findings.forget(Kind::NodeOverlay, &name);
        return Ok(Next::WhenWoken);
    };
    let mut edit = Edit::new(&overlay.conditions, overlay.generation);
    match leader.findings.of(Kind::NodeOverlay, &name, overlay.generation) {
        None => return Ok(Next::WhenWoken),
        Some(Ok(())) => edit.succeed(VALIDATION_SUCCEEDED),
        Some(Err(fault)) => edit.set(VALIDATION_SUCCEEDED, Status::False, &fault.reason, &fault.message),
    }
    edit.sum_up(&[VALIDATION_SUCCEEDED]);
    if edit.is_changed() {
        let (store, status) =
            (Store::<NodeOverlay>::new(&leader.client, &leader.mirror), json!({"conditions": edit.to_json()}));
        store.patch_status(&Object::NodeOverlay(overlay.clone()), Guard::Unchanged, status).await?;
    }
    Ok(Next::WhenWoken)
}
