//! One report after another.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::registry::Registry;
use tenon_proto::cluster::v1::WorkKind;
use tokio::time::{Instant, sleep, timeout};

use super::obstacle::Summary;
use super::preview::Preview;
use super::report::{Board, Report};
use super::scenes;
use super::stage::Stage;
use crate::mirror::Mirror;

/// After this, a provider that has not answered is itself something to report.
const PROVIDER_PATIENCE: Duration = Duration::from_secs(15);
const LEAST_PAUSE: Duration = Duration::from_secs(1);
/// A slow round is followed by a longer pause.
const COST_FACTOR: u32 = 3;

pub struct Shadow {
    mirror: Arc<Mirror>,
    preview: Preview,
    interval: Duration,
    board: Arc<Board>,
    summary: Summary,
}

impl Shadow {
    pub fn new(mirror: Arc<Mirror>, preview: Preview, interval: Duration, registry: &mut Registry) -> Self {
        let board = Arc::new(Board::default());
        registry.register_collector(Box::new(board.clone()));
        Self { mirror, preview, interval, board, summary: Summary::default() }
    }

    /// Reports until it is dropped. `opened` gets what schedulers are to talk to meanwhile.
    pub async fn run(&mut self, opened: impl FnOnce(Arc<Stage>)) -> Infallible {
        let stage = Arc::new(Stage::new());
        let _closing = (stage.closed.clone().drop_guard(), Withdrawal(self.board.clone()));
        opened(stage.clone());
        let _ = timeout(PROVIDER_PATIENCE, self.preview.attached()).await;
        loop {
            self.mirror.wait_until(|freshness| freshness.is_live()).await;
            while !stage.is_followed() {
                sleep(LEAST_PAUSE / 10).await;
            }
            let began = Instant::now();
            let pause = match self.round(&stage).await {
                Some(report) => {
                    self.board.publish(report);
                    self.interval.max(began.elapsed() * COST_FACTOR)
                }
                None => {
                    tracing::warn!("no scheduler answered, so there is no new report");
                    LEAST_PAUSE
                }
            };
            sleep(pause.max(LEAST_PAUSE)).await;
        }
    }

    async fn round(&mut self, stage: &Stage) -> Option<Report> {
        let mut cluster = self.mirror.read().cluster.clone();
        let obstacles = self.preview.take_over(&mut cluster).await;
        self.summary.log(&obstacles);
        let launches = stage.ask(WorkKind::Provision, scenes::without_booting_nodes(&cluster)).await?;
        let eventually = scenes::without_pacing(&cluster);
        let next = stage.ask(WorkKind::Disrupt, cluster).await?;
        let eventually = stage.ask(WorkKind::Disrupt, eventually).await?;
        Some(Report::new(obstacles, &launches, &next, &eventually))
    }
}

/// Takes the last report off the metrics page.
struct Withdrawal(Arc<Board>);

impl Drop for Withdrawal {
    fn drop(&mut self) {
        self.0.clear();
    }
}
