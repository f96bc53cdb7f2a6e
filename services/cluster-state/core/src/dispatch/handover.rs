//! What a leader undoes when it is told to stop: there may be no next leader, or it may be Karpenter.

use crate::leftovers::{NextLeader, leftovers};
use crate::step::{Next, Result, Step, caught};

pub fn step(cx: &mut Step) -> Result<Next> {
    if let Err(error) = caught(cx.all(leftovers(cx.state, NextLeader::Unknown), |cx, call| cx.call(call)))? {
        tracing::warn!(%error, "stopping with marks left on nodes or pods");
    }
    Ok(Next::WhenWoken)
}
