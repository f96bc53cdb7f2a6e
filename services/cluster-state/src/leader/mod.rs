//! What the holder of the Lease does, from the start of its term to the end.

mod brake;
pub mod buffers;
mod classes;
mod closures;
mod commit;
mod draft;
mod facts;
mod findings;
mod handover;
mod health;
mod nominations;
mod overlays;
mod pools;
mod triggers;
mod work;

use std::sync::{Arc, Weak};

pub use closures::{close, closed_offerings};
pub use commit::commit;
pub use draft::{ClaimDraft, Ledger};
use futures::{FutureExt, TryFutureExt};
use k8s_openapi::api::core::v1::{Node, ObjectReference, Pod};
use kube::Client;
use tenon_compat::FeatureGates;
use tenon_k8s::client::KubeArgs;
use tenon_k8s::crds::{NodeClaim, NodePool};
use tenon_model::{Key, Kind, NodeClassRef};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
pub use work::lease;

use self::brake::Purchases;
pub use self::facts::Facts;
use self::findings::Findings;
use self::health::Health;
use self::nominations::Nominations;
use self::work::Board;
use crate::actors::{Actors, Next, Turn};
use crate::args::Settings;
use crate::disruption;
use crate::distrust::{self, Distrust};
use crate::error::{Error, Result};
use crate::evacuation::{self, Evacuation};
use crate::events::{Recorder, Subject};
use crate::lease::Term;
use crate::lifecycle::{self, Steering, Timeline};
use crate::metrics::Metrics;
use crate::mirror::{Mirror, State, Store};
use crate::provider::Provider;
use crate::records::{self, History, Reasons};
use crate::role::Role;

/// Each has its own rate limit, so that none waits for another.
pub struct Clients {
    writes: Client,
    steering: Client,
    events: Client,
    endpoint: String,
}

impl Clients {
    pub async fn new(args: &KubeArgs) -> anyhow::Result<Self> {
        Ok(Self {
            writes: args.client().await?,
            steering: args.client().await?,
            events: args.client().await?,
            endpoint: endpoint(args).await?,
        })
    }
}

/// The API server's address.
pub async fn endpoint(args: &KubeArgs) -> anyhow::Result<String> {
    Ok(args.config().await?.cluster_url.to_string().trim_end_matches('/').to_owned())
}

/// What a replica has, whether it leads or not.
pub struct Replica {
    pub mirror: Arc<Mirror>,
    pub providers: Vec<Arc<Provider>>,
    pub settings: Settings,
    pub gates: FeatureGates,
    pub metrics: Metrics,
    pub clients: Clients,
}

pub struct Leader {
    pub term: Arc<Term>,
    pub mirror: Arc<Mirror>,
    pub providers: Vec<Arc<Provider>>,
    pub settings: Settings,
    pub gates: FeatureGates,
    pub metrics: Metrics,
    pub events: Recorder,

    /// Refuses every request once the term is over, as do the stores.
    pub client: Client,
    pub pools: Store<NodePool>,
    pub claims: Store<NodeClaim>,
    pub nodes: Store<Node>,
    pub pods: Store<Pod>,

    pub work: Board,
    pub facts: Facts,
    pub findings: Findings,
    pub health: Health,
    pub purchases: Purchases,
    pub nominations: Nominations,
    pub distrust: Arc<Distrust>,
    pub reasons: Reasons,
    pub steering: Steering,
    pub batches: lifecycle::Batches,
    pub timeline: Timeline,
    pub moves: disruption::Moves,
    pub evacuation: Evacuation,
    pub drift: disruption::Drift,

    pub claim_actors: Arc<Actors>,
    /// For the launches of alike claims.
    pub batch_actors: Arc<Actors>,
    /// For Nodes that are deleted and have no claim.
    pub node_actors: Arc<Actors>,
    pub move_actors: Arc<Actors>,
    /// For pods that wait for their successors.
    pub released_actors: Arc<Actors>,
    pub pool_actors: Arc<Actors>,
    pub class_actors: Arc<Actors>,
    pub overlay_actors: Arc<Actors>,
    pub buffer_actors: Arc<Actors>,
}

/// What a leader that loses its Lease for a moment takes into the very next term.
#[derive(Clone, Default)]
pub struct Legacy {
    epoch: u64,
    distrust: Arc<Distrust>,
    history: Arc<History>,
}

impl Replica {
    /// Leads until the term ends, `contested` resolves or `shutdown`.
    pub async fn lead(
        &self,
        term: Arc<Term>,
        last: Legacy,
        contested: impl Future<Output = ()>,
        role: &watch::Sender<Role>,
        shutdown: &CancellationToken,
    ) -> Legacy {
        tracing::info!(epoch = term.epoch, "leading");
        self.metrics.leader.set(1);
        let unbroken = Some(last).filter(|last| last.epoch + 1 == term.epoch);
        let legacy = Legacy { epoch: term.epoch, ..unbroken.unwrap_or_default() };
        let leader = Leader::new(self, term.clone(), legacy.clone());
        let is_leaving = tokio::select! {
            () = shutdown.cancelled() => true,
            () = contested => true,
            () = term.ended.cancelled() => false,
            () = term.keep() => false,
            () = leader.run(role) => false,
        };
        records::close(&leader).await;
        if is_leaving && term.check().is_ok() {
            term.ended.cancel();
            handover::lift_marks(&self.clients.steering, &self.mirror).await;
        }
        term.resign().await;
        role.send_replace(Role::Follower);
        let own = [Kind::Closure, Kind::Backoff, Kind::Refusal, Kind::Brake, Kind::Headroom, Kind::OtherOwner];
        own.into_iter().for_each(|kind| self.mirror.clear(kind));
        self.metrics.leader.set(0);
        tracing::info!(epoch = term.epoch, "no longer leading");
        legacy
    }
}

impl Leader {
    fn new(replica: &Replica, term: Arc<Term>, legacy: Legacy) -> Arc<Self> {
        let Replica { mirror, clients, .. } = replica;
        let client = fenced(&clients.writes, &term);
        Arc::new_cyclic(|this| Self {
            mirror: mirror.clone(),
            providers: replica.providers.clone(),
            settings: replica.settings,
            gates: replica.gates.clone(),
            metrics: replica.metrics.clone(),
            events: Recorder::start(&fenced(&clients.events, &term), legacy.history),
            pools: Store::new(&client, mirror),
            claims: Store::new(&client, mirror),
            nodes: Store::new(&client, mirror),
            pods: Store::new(&client, mirror),
            work: Board::new(&replica.settings),
            facts: Facts::new(&clients.endpoint),
            findings: Findings::default(),
            health: Health::default(),
            purchases: Purchases::default(),
            nominations: Nominations::default(),
            distrust: legacy.distrust,
            reasons: Reasons::default(),
            steering: Steering::new(&fenced(&clients.steering, &term), mirror),
            batches: lifecycle::Batches::default(),
            timeline: Timeline::default(),
            moves: disruption::Moves::default(),
            evacuation: Evacuation::default(),
            drift: disruption::Drift::default(),
            claim_actors: actors(this, &term, "NodeClaim", lifecycle::step),
            batch_actors: actors(this, &term, "batch", lifecycle::step_batch),
            node_actors: actors(this, &term, "Node", lifecycle::step_without_claim),
            move_actors: actors(this, &term, "disruption", disruption::step),
            released_actors: actors(this, &term, "released pod", evacuation::surge::step),
            pool_actors: actors(this, &term, "NodePool", pools::step),
            class_actors: actors(this, &term, "node class", classes::step),
            overlay_actors: actors(this, &term, "NodeOverlay", overlays::step),
            buffer_actors: actors(this, &term, "CapacityBuffer", buffers::step),
            client,
            term,
        })
    }

    /// Returns only if one of its tasks has died, which ends the term.
    async fn run(self: &Arc<Self>, role: &watch::Sender<Role>) {
        // Our watches may lag behind the last writes of the leader before.
        tokio::join!(self.claims.sync(), self.nodes.sync());
        self.mirror.update(|state| self.distrust.resume(state));
        let _subscription = triggers::subscribe(self);
        let _counting = self.metrics.observe(&self.mirror);
        let mut tasks = JoinSet::new();
        tasks.spawn(records::keep(self.clone()));
        tasks.spawn(distrust::watch(self.clone()));
        tasks.spawn(lifecycle::steer(self.clone()));
        tasks.spawn(lifecycle::reread_booting_nodes(self.clone()));
        tasks.spawn(evacuation::evacuate(self.clone()));
        tasks.spawn(brake::follow(self.clone()));
        for provider in &self.providers {
            let (this, provider) = (self.clone(), provider.clone());
            tasks.spawn(async move {
                provider.attached().await;
                triggers::wake_all(&this);
                tokio::join!(lifecycle::collect(&this, &provider), lifecycle::listen(&this, &provider));
            });
        }
        role.send_replace(Role::Leader(self.clone()));
        if let Some(Err(error)) = tasks.join_next().await {
            tracing::error!(%error, "a task of the leader died");
        }
    }

    /// `None` for the objects of a provider that is not ours, or that has not answered yet: those are left alone.
    pub fn provider_for(&self, class: &NodeClassRef) -> Option<&Arc<Provider>> {
        self.providers.iter().find(|provider| provider.kind_of(class).is_some())
    }
}

fn actors<F>(
    leader: &Weak<Leader>,
    term: &Term,
    what: &'static str,
    step: fn(Arc<Leader>, Key, Turn) -> F,
) -> Arc<Actors>
where
    F: Future<Output = Result<Next>> + Send + 'static,
{
    let leader = leader.clone();
    Actors::new(what, term.ended.clone(), move |key, turn| match leader.upgrade() {
        Some(leader) => {
            let stepped = step(leader.clone(), key.clone(), turn);
            stepped.inspect_err(move |error| report(&leader, what, &key, error, turn)).boxed()
        }
        None => std::future::ready(Ok(Next::WhenWoken)).boxed(),
    })
}

/// Tells of a step that is refused or keeps failing, on the object that it is for.
fn report(leader: &Leader, what: &str, key: &Key, error: &Error, turn: Turn) {
    let is_lasting = error.is_refusal() || (turn.failures >= 2 && !matches!(error, Error::Stale(_)));
    if let Some(subject) = is_lasting.then(|| subject(&leader.mirror.read(), what, key)).flatten() {
        leader.events.warning(&subject, "ReconcileFailed", &format!("Tenon keeps trying: {error}"));
    }
}

fn subject(state: &State, what: &str, key: &Key) -> Option<ObjectReference> {
    let cluster = &state.cluster;
    match what {
        "NodeClaim" => Some(state.claim(key)?.reference()),
        "Node" => Some(state.node(key)?.reference()),
        "disruption" => Some(state.members_of(key).next()?.reference()),
        "released pod" => Some(Subject::reference(&cluster.pods.get(key)?.reference())),
        "NodePool" => Some(cluster.pools.get(key)?.reference()),
        "node class" => Some(cluster.pools.values().find(|pool| pool.spec.node_class.key() == *key)?.reference()),
        _ => None,
    }
}

fn fenced(client: &Client, term: &Arc<Term>) -> Client {
    let (inner, term) = (client.clone(), term.clone());
    let service = tower::service_fn(move |request| {
        let (inner, allowed) = (inner.clone(), term.check());
        async move {
            allowed?;
            Ok::<_, tower::BoxError>(inner.send(request).await?)
        }
    });
    Client::new(service, client.default_namespace())
}
