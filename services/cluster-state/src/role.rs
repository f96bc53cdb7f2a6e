//! What a replica is at each moment.

use std::sync::Arc;

use crate::executor::Inbox;
use crate::shadow::Stage;

#[derive(Clone, Default)]
pub enum Role {
    #[default]
    Follower,
    Leader(Inbox),
    /// Beside Karpenter.
    Standby(Arc<Stage>),
}
