use serde::Serialize;

use crate::shadow::{Obstacle, ObstacleKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// A takeover is unsafe.
    Error,
    Warning,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub severity: Severity,
    /// Scripts go by these: add, but never rename.
    pub code: &'static str,
    pub message: String,
    pub remedy: &'static str,
}

impl Finding {
    pub(super) fn error(code: &'static str, message: String, remedy: &'static str) -> Self {
        Self { severity: Severity::Error, code, message, remedy }
    }

    pub(super) fn warning(code: &'static str, message: String, remedy: &'static str) -> Self {
        Self { severity: Severity::Warning, code, message, remedy }
    }
}

pub(super) const CREDENTIALS: &str = "Give the provider's own ServiceAccount Karpenter's role in the cloud: by a Pod \
    Identity association, the trust policy of IRSA, or a federated credential of workload identity";

impl From<Obstacle> for Finding {
    fn from(Obstacle { kind, message }: Obstacle) -> Self {
        match kind {
            ObstacleKind::ClassNotReady => {
                Self::error("ClassNotReady", message, "Mend the node class, or the provider's settings or rights")
            }
            ObstacleKind::NewDrift => Self::error(
                "NewDrift",
                message,
                "Give the provider Karpenter's settings, or let Karpenter replace these nodes first",
            ),
            ObstacleKind::PoolIdle => Self::error("PoolIdle", message, "Install its provider, or mend the pool"),
            ObstacleKind::ProviderFailed => Self::error("ProviderFailed", message, CREDENTIALS),
            ObstacleKind::RightMissing => Self::error("RightMissing", message, "Grant it to the provider's role"),
            ObstacleKind::Unreadable => {
                Self::warning("Unreadable", message, "Mend the object: the nodes that it bears on stay until then")
            }
        }
    }
}
