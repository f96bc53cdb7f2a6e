//! Shadow mode: what Tenon would do in a cluster that another autoscaler runs.
//!
//! Each round copies the mirror, makes it what Tenon would see after a takeover (`preview`), asks the schedulers about
//! it and about variants of it (`scenes`, `stage`), and reports their plans (`report`). Nothing here writes to
//! Kubernetes, and the only calls to providers are those without side effects.

mod preview;
mod report;
mod scenes;
mod stage;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use prometheus_client::registry::Registry;
use tenon_proto::cluster::v1::WorkKind;
use tokio::time::{Instant, sleep, timeout};
use tonic::service::Routes;

use self::preview::Preview;
use self::report::{Board, Report};
use self::stage::Stage;
use crate::leader::Facts;
use crate::mirror::Mirror;
use crate::provider::Provider;

/// After this, a provider that has not answered is itself something to report.
const PROVIDER_PATIENCE: Duration = Duration::from_secs(15);
const LEAST_PAUSE: Duration = Duration::from_secs(1);
/// A slow round is followed by a longer pause.
const COST_FACTOR: u32 = 3;

pub struct Shadow {
    mirror: Arc<Mirror>,
    preview: Preview,
    stage: Arc<Stage>,
    board: Arc<Board>,
}

impl Shadow {
    pub fn new(
        mirror: Arc<Mirror>,
        providers: Vec<Arc<Provider>>,
        client: Client,
        facts: Facts,
        registry: &mut Registry,
    ) -> Self {
        let board = Arc::new(Board::default());
        registry.register_collector(Box::new(board.clone()));
        Self { mirror, preview: Preview::new(providers, client, facts), stage: Arc::new(Stage::new()), board }
    }

    pub fn routes(&self) -> Routes {
        stage::routes(self.stage.clone())
    }

    pub async fn run(mut self, interval: Duration) -> Infallible {
        tracing::info!("in shadow mode: taking no Lease and changing nothing");
        let _ = timeout(PROVIDER_PATIENCE, self.preview.attached()).await;
        loop {
            self.mirror.wait_until(|freshness| freshness.is_live()).await;
            let began = Instant::now();
            let pause = match self.round().await {
                Some(report) => {
                    self.board.publish(report);
                    interval.max(began.elapsed() * COST_FACTOR)
                }
                None => {
                    tracing::warn!("no scheduler answered, so there is no new report");
                    LEAST_PAUSE
                }
            };
            sleep(pause.max(LEAST_PAUSE)).await;
        }
    }

    async fn round(&mut self) -> Option<Report> {
        let mut cluster = self.mirror.read().cluster.clone();
        let obstacles = self.preview.take_over(&mut cluster).await;
        let launches = self.stage.ask(WorkKind::Provision, scenes::without_booting_nodes(&cluster)).await?;
        let eventually = scenes::without_pacing(&cluster);
        let next = self.stage.ask(WorkKind::Disrupt, cluster).await?;
        let eventually = self.stage.ask(WorkKind::Disrupt, eventually).await?;
        Some(Report::new(obstacles, &launches, &next, &eventually))
    }
}
