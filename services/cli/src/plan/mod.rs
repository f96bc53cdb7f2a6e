//! `tenon plan`: what Tenon would do with the given objects.
//!
//! The engine expects a cluster in which the API server and the controllers have done their work. The modules here do
//! that work for objects that come from files.

mod admission;
mod budgets;
mod features;
mod inventory;
mod nodes;
mod pools;
mod report;
mod solve;
mod table;
mod volumes;
mod workloads;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use jiff::Timestamp;
use tenon_compat::{FeatureGates, Gate};
use tenon_engine::Options;

use self::report::Report;
use crate::manifest::{self, Document, Notes, kustomize, schema, upgrade};
use crate::text::Format;
use crate::{BadInput, catalog, snapshot, text};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file, a folder or -, holding YAML or JSON: manifests, dumps or a snapshot
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1.., required_unless_present = "kubeconfig")]
    files: Vec<PathBuf>,

    /// The catalogue, in the format of Karpenter's KWOK provider [default: that provider's 144 types]
    #[arg(long, value_name = "FILE")]
    instance_types: Option<PathBuf>,

    /// Plan for this cluster as if the files were applied to it; nothing is changed
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// As the services take them. Static pools, NodeOverlays and CapacityBuffers count unless they are turned off here
    #[arg(long, env = "FEATURE_GATES", value_name = "NAME=BOOL,...", default_value = "", hide_default_value = true)]
    feature_gates: FeatureGates,

    /// How to print the plan
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let catalog = Arc::new(catalog::load(args.instance_types.as_deref())?);
    let mut notes = Notes::default();
    let (taken, from_files) = read_files(&args, &mut notes).map_err(BadInput::new)?;
    let mut documents = match args.kubeconfig {
        Some(kubeconfig) => snapshot::read_cluster(Some(kubeconfig)).await?,
        None => Vec::new(),
    };
    documents.extend(from_files);

    let memories: Vec<_> = documents.extract_if(.., |document| snapshot::memory(document).is_some()).collect();
    let mut cluster = inventory::cluster(documents, &catalog, &mut notes).map_err(BadInput::new)?;
    let (gates, now) = (&args.feature_gates, taken.unwrap_or_else(Timestamp::now));
    for document in &memories {
        if let Some(Err(error)) = snapshot::memory(document).map(|text| tenon_core::recall(text, &mut cluster, now)) {
            notes.add(format!("{}: it was ignored, because its content is damaged: {error}", document.label()));
        }
    }
    features::apply_gates(&mut cluster, gates, &mut notes);
    let catalogs = pools::connect(&mut cluster, &catalog, &mut notes);
    let unhealthy = features::repair(&mut cluster, gates, now, &mut notes);
    let options = Options { spot_to_spot: gates.is_on(Gate::SpotToSpotConsolidation), ..Options::default() };
    let solution = solve::solve(&cluster, catalogs, unhealthy, now, options);
    let report = Report::new(&cluster, &catalog, &solution, &mut notes);
    notes.tell();
    text::print(&match args.output {
        Format::Table => table::render(&report),
        Format::Json => serde_json::to_string_pretty(&report)? + "\n",
    })
}

/// The objects in today's versions, and the time of the snapshot if there is one among them.
fn read_files(args: &Args, notes: &mut Notes) -> anyhow::Result<(Option<Timestamp>, Vec<Document>)> {
    let mut documents = manifest::read(&args.files, args.instance_types.as_deref(), notes)?;
    upgrade::pools(&mut documents, None, notes)?;
    let (mut taken, mut objects) = (None, Vec::new());
    for mut document in documents {
        if snapshot::is_snapshot(&document) {
            let (time, items) = snapshot::open(&mut document).with_context(|| document.label())?;
            taken = taken.max(Some(time));
            objects.extend(items);
        } else {
            let checked = schema::ensure_known_fields(&document).and_then(|()| kustomize::ensure_whole(&document));
            checked.with_context(|| document.label())?;
            objects.push(document);
        }
    }
    Ok((taken, objects))
}
