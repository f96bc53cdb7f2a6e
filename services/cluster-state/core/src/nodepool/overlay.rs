//! A NodeOverlay's status. Conflicts show only against the catalogues, so a scheduler finds them.

use tenon_model::conditions::VALIDATION_SUCCEEDED;
use tenon_model::{Key, Kind, Object, Status};

use crate::conditions::Edit;
use crate::effect::{Guard, Patch};
use crate::memory::findings::Findings;
use crate::step::{Next, Result, Step};

pub fn step(cx: &mut Step, name: &Key, findings: &mut Findings) -> Result<Next> {
    let Some(overlay) = cx.state.cluster.overlays.get(name) else {
        findings.forget(Kind::NodeOverlay, name);
        return Ok(Next::WhenWoken);
    };
    let mut edit = Edit::new(&overlay.conditions, overlay.generation, cx.now);
    match findings.of(Kind::NodeOverlay, name, overlay.generation) {
        None => return Ok(Next::WhenWoken),
        Some(Ok(())) => edit.succeed(VALIDATION_SUCCEEDED),
        Some(Err(cause)) => edit.set(VALIDATION_SUCCEEDED, Status::False, cause.code.name(), &cause.message),
    }
    edit.sum_up(&[VALIDATION_SUCCEEDED]);
    if edit.is_changed() {
        let patch = Patch::Status { conditions: edit.conditions(), fields: Default::default() };
        cx.patch(Object::NodeOverlay(overlay.clone()), Guard::Unchanged, patch)?;
    }
    Ok(Next::WhenWoken)
}
