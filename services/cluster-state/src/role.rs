//! What a replica is at each moment: the leader, a follower, or on standby beside Karpenter.

use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::leader::{Leader, Legacy, Replica};
use crate::metrics::Metrics;
use crate::shadow::{Shadow, Stage};
use crate::takeover::{POLL, Standby, Takeover};

#[derive(Clone, Default)]
pub enum Role {
    #[default]
    Follower,
    Leader(Arc<Leader>),
    Standby(Arc<Stage>),
}

/// Stands for election whenever it may, and leads whenever it wins, until `shutdown`.
pub async fn play(
    replica: Replica,
    takeover: Takeover,
    mut shadow: Shadow,
    role: watch::Sender<Role>,
    shutdown: CancellationToken,
) {
    let mut legacy = Legacy::default();
    let permit = async || Ok(matches!(takeover.standby().await?, None | Some(Standby::Waiting(_))));
    loop {
        let elected = async {
            replica.mirror.wait_until(|freshness| freshness.is_synced()).await;
            tokio::select! {
                term = takeover.elector.acquire(permit) => term,
                never = wait(&takeover, &mut shadow, &replica.metrics, &role) => match never {},
            }
        };
        let term = shutdown.run_until_cancelled(elected).await;
        announce(&replica.metrics, None);
        role.send_replace(Role::Follower);
        let Some(term) = term else { return };
        legacy = replica.lead(term, legacy, takeover.contested(), &role, &shutdown).await;
    }
}

/// Reports in shadow mode whenever there is cause to stand by.
async fn wait(takeover: &Takeover, shadow: &mut Shadow, metrics: &Metrics, role: &watch::Sender<Role>) -> Infallible {
    let (cause, mut changes) = watch::channel(None);
    let look = async {
        loop {
            match takeover.standby().await {
                Ok(standby)
                    if standby.as_ref().map(Standby::describe) != cause.borrow().as_ref().map(Standby::describe) =>
                {
                    announce(metrics, standby.as_ref());
                    cause.send_replace(standby);
                }
                Ok(_) => {}
                Err(error) => tracing::warn!(%error, "cannot look for Karpenter's Lease"),
            }
            sleep(POLL).await;
        }
    };
    let report = async {
        // The sender outlives both waits.
        while changes.wait_for(Option::is_some).await.is_ok() {
            tokio::select! {
                never = shadow.run(role) => match never {},
                _ = async { changes.wait_for(Option::is_none).await.map(drop) } => {}
            }
            role.send_replace(Role::Follower);
        }
    };
    tokio::join!(look, report).0
}

pub fn announce(metrics: &Metrics, standby: Option<&Standby>) {
    let described = standby.map(Standby::describe);
    metrics.standby(described.as_ref().map(|(reason, _)| *reason));
    if let Some((_, why)) = described {
        tracing::warn!("Tenon stands by and changes nothing, because {why}");
    }
}
