//! The cluster that `plan` and `simulate` start from, read from files, a snapshot or an API server.
//!
//! The engine expects a cluster in which the API server and the controllers have done their work. The modules here do
//! that work for objects that come from files.

mod admission;
mod budgets;
pub(crate) mod catalog;
mod features;
mod inventory;
pub(crate) mod live;
mod nodes;
mod pools;
mod rollouts;
mod volumes;
mod workloads;

use std::path::PathBuf;

use anyhow::Context;
use jiff::Timestamp;
use tenon_compat::{FeatureGates, Gate};
use tenon_engine::{Input, Options};
use tenon_k8s::compact::SchedulerConfig;
use tenon_model::{Catalogs, Cluster, Key};

use self::catalog::{Classes, Source};
pub(crate) use self::inventory::{Declarations, Declared};
pub(crate) use self::nodes::true_since;
use crate::BadInput;
use crate::manifest::{self, Document, Notes, kustomize, schema, snapshot, upgrade};

#[derive(clap::Args)]
#[group(id = "input")]
pub(crate) struct Args {
    /// A file, a folder or -, holding YAML or JSON: manifests, dumps or a snapshot
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1.., required_unless_present = "kubeconfig")]
    pub(crate) files: Vec<PathBuf>,

    /// Start from this cluster, as if the files were applied to it; nothing is changed
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,

    #[command(flatten)]
    pub(crate) settings: Settings,

    #[command(flatten)]
    pub(crate) source: Source,
}

/// The services' flags that bear on a plan.
#[derive(Default, clap::Args)]
pub(crate) struct Settings {
    /// As the services take them. Static pools, NodeOverlays and CapacityBuffers count unless they are turned off here
    #[arg(long, env = "FEATURE_GATES", value_name = "NAME=BOOL,...", default_value = "", hide_default_value = true)]
    feature_gates: FeatureGates,

    /// kube-scheduler's default topology spread, as cluster-state takes it
    #[arg(long, env = "SCHEDULER_CONFIG", value_name = "YAML", default_value = "", hide_default_value = true)]
    scheduler_config: SchedulerConfig,
}

/// Objects in today's versions, and the time of the snapshot if there was one among them.
#[derive(Clone, Default)]
pub(crate) struct Objects {
    pub(crate) documents: Vec<Document>,
    taken: Option<Timestamp>,
}

pub(crate) struct Loaded {
    pub(crate) cluster: Cluster,
    /// Without NodeOverlays.
    pub(crate) catalogs: Catalogs,
    pub(crate) declarations: Declarations,
    /// The claims that are repaired.
    pub(crate) unhealthy: Vec<Key>,
    pub(crate) now: Timestamp,
    pub(crate) options: Options,
}

impl Objects {
    pub(crate) async fn read(
        files: &[PathBuf],
        kubeconfig: Option<&PathBuf>,
        source: &Source,
        notes: &mut Notes,
    ) -> anyhow::Result<Self> {
        let mut objects = Self::of_files(files, source, notes).map_err(BadInput::new)?;
        if let Some(kubeconfig) = kubeconfig {
            let client = live::client(Some(kubeconfig.clone())).await?;
            objects.documents.splice(..0, live::read(&client, |_| true, None, notes).await?);
        }
        Ok(objects)
    }

    pub(crate) fn of_cluster(documents: Vec<Document>) -> Self {
        Self { documents, taken: None }
    }

    fn of_files(files: &[PathBuf], source: &Source, notes: &mut Notes) -> anyhow::Result<Self> {
        let mut documents = manifest::read(files, source.instance_types.as_deref(), notes)?;
        upgrade::pools(&mut documents, None, notes)?;
        let mut objects = Self::default();
        for mut document in documents {
            if snapshot::is_snapshot(&document) {
                let (time, items) = snapshot::open(&mut document).with_context(|| document.label())?;
                objects.taken = objects.taken.max(Some(time));
                objects.documents.extend(items);
            } else {
                let checked = schema::ensure_known_fields(&document).and_then(|()| kustomize::ensure_whole(&document));
                checked.with_context(|| document.label())?;
                objects.documents.push(document);
            }
        }
        Ok(objects)
    }

    pub(crate) async fn load(self, source: &Source, settings: &Settings, notes: &mut Notes) -> anyhow::Result<Loaded> {
        let (gates, spread) = (&settings.feature_gates, &settings.scheduler_config.default_spread);
        let Self { mut documents, taken } = self;
        let catalogs = source.catalogs(&Classes::take(&mut documents).map_err(BadInput::new)?, notes).await?;
        let memories: Vec<_> = documents.extract_if(.., |document| live::memory(document).is_some()).collect();
        let (mut cluster, declarations) =
            inventory::cluster(documents, &catalogs, spread, notes).map_err(BadInput::new)?;
        let now = taken.unwrap_or_else(Timestamp::now);
        for document in &memories {
            if let Some(Err(error)) = live::memory(document).map(|text| tenon_core::recall(text, &mut cluster, now)) {
                notes.add(format!("{}: it was ignored, because its content is damaged: {error}", document.label()));
            }
        }
        features::apply_gates(&mut cluster, gates, notes);
        pools::connect(&mut cluster, &catalogs, notes);
        let unhealthy = features::repair(&mut cluster, gates, now, notes);
        let options = Options { spot_to_spot: gates.is_on(Gate::SpotToSpotConsolidation), ..Options::default() };
        Ok(Loaded { cluster, catalogs, declarations, unhealthy, now, options })
    }
}

impl Loaded {
    pub(crate) fn input<'a>(&'a self, catalogs: &'a Catalogs) -> Input<'a> {
        Input { cluster: &self.cluster, catalogs, now: self.now, seed: 0, options: self.options }
    }

    /// A pool of a real cloud is never planned with invented types.
    pub(crate) fn ensure_catalogs(&self) -> Result<(), BadInput> {
        let mut usable = self.cluster.pools.values().filter(|pool| pool.invalid.is_none());
        usable.find(|pool| !self.catalogs.contains_key(&pool.spec.node_class)).map_or(Ok(()), |pool| {
            let (pool, class, how) = (&pool.name, &pool.spec.node_class, Source::HOW);
            Err(BadInput(anyhow::anyhow!(
                "NodePool {pool}: there is no catalogue of instance types for {class}. {how}"
            )))
        })
    }
}
