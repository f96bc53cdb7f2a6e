//! A replica stands for election whenever it may, and leads whenever it wins.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tenon_core::{Core, Settings, State};
use tenon_model::timeouts::HANDOVER;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::executor::{Calls, Clients, Executor, Reports};
use crate::lease::Term;
use crate::metrics::Metrics;
use crate::mirror::Mirror;
use crate::provider::{Facts, Provider};
use crate::records::{self, Events, History, Reasons};
use crate::role::Role;
use crate::shadow::Shadow;
use crate::standby::Standby;
use crate::takeover::{POLL, Takeover};

/// How long the end of the history may hold up the next leader.
const LAST_RECORDS: Duration = Duration::from_millis(500);

pub struct Replica {
    pub mirror: Arc<Mirror>,
    pub providers: Vec<Arc<Provider>>,
    pub facts: Arc<Facts>,
    pub settings: Settings,
    pub metrics: Metrics,
    pub clients: Clients,
    pub role: watch::Sender<Role>,
    pub shutdown: CancellationToken,
}

impl Replica {
    pub async fn run(self, takeover: Takeover, mut shadow: Shadow) {
        let mut last = (0, Arc::<History>::default());
        let permit = async || Ok(matches!(takeover.standby().await?, None | Some(Standby::Waiting(_))));
        loop {
            let elected = async {
                self.mirror.wait_until(|freshness| freshness.is_synced()).await;
                tokio::select! {
                    term = takeover.elector.acquire(permit) => term,
                    never = wait(&takeover, &mut shadow, &self.metrics, &self.role) => match never {},
                }
            };
            let term = self.shutdown.run_until_cancelled(elected).await;
            announce(&self.metrics, None);
            self.role.send_replace(Role::Follower);
            let Some(term) = term else { return };
            // A leader that loses its Lease for a moment takes the unwritten history into the very next term.
            last = (term.epoch, if last.0 + 1 == term.epoch { last.1 } else { Arc::default() });
            self.lead(&term, &last.1, takeover.contested()).await;
        }
    }

    /// Leads until the term ends, `contested` resolves or the service is told to stop.
    async fn lead(&self, term: &Arc<Term>, history: &Arc<History>, contested: impl Future<Output = ()>) {
        tracing::info!(epoch = term.epoch, "leading");
        self.metrics.leader.set(1);
        let (metrics, reasons) = (self.metrics.clone(), Arc::<Reasons>::default());
        let calls = Calls {
            term: term.clone(),
            clients: self.clients.fenced(term),
            mirror: self.mirror.clone(),
            providers: self.providers.clone(),
            facts: self.facts.clone(),
            metrics: metrics.clone(),
        };
        let (shelf, mut tasks) = (calls.shelf(), JoinSet::new());
        let keeping = records::keep(calls.shelf(), self.mirror.clone(), history.clone(), reasons.clone());
        let catalogs = records::keep_catalogs(calls.shelf(), self.mirror.clone(), self.providers.clone());
        let reports =
            Reports { events: Events::start(&calls.clients.events), metrics, history: history.clone(), reasons };
        let mut executor = Executor::new(self.settings, calls, reports);
        let acting = async {
            executor.run(Core::is_leading).await?;
            let _counting = self.metrics.observe(&self.mirror);
            tasks.spawn(keeping);
            tasks.spawn(catalogs);
            for provider in self.providers.clone() {
                let inbox = executor.inbox.clone();
                tasks.spawn(async move { provider.listen(|notice| inbox.notify(provider.id, notice)).await });
            }
            self.role.send_replace(Role::Leader(executor.inbox.clone()));
            tokio::select! {
                ended = executor.run(|_| false) => ended,
                Some(ended) = tasks.join_next() => ended,
            }
        };
        let is_leaving = tokio::select! {
            () = self.shutdown.cancelled() => true,
            () = contested => true,
            () = term.ended.cancelled() => false,
            () = term.keep() => false,
            Err(error) = acting => {
                tracing::error!(%error, "a task of the leader died");
                false
            }
        };
        tasks.shutdown().await;
        let _ = timeout(LAST_RECORDS, history.flush(&shelf)).await;
        if is_leaving && term.check().is_ok() {
            term.ended.cancel();
            if !timeout(HANDOVER, executor.hand_over(&self.clients)).await.is_ok_and(|it| it.is_ok()) {
                tracing::warn!("stopping with marks left on nodes or pods");
            }
        }
        drop(executor);
        term.resign().await;
        self.role.send_replace(Role::Follower);
        self.mirror.update(State::end_term);
        self.metrics.leader.set(0);
        tracing::info!(epoch = term.epoch, "no longer leading");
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
            let stands_by = cause.borrow().is_some();
            if stands_by && let Err(error) = takeover.clean_up().await {
                tracing::warn!(%error, "cannot lift what an earlier leader has left");
            }
            sleep(POLL).await;
        }
    };
    let report = async {
        // The sender outlives both waits.
        while changes.wait_for(Option::is_some).await.is_ok() {
            tokio::select! {
                never = shadow.run(|stage| drop(role.send_replace(Role::Standby(stage)))) => match never {},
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
