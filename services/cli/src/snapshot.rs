//! `tenon snapshot`: a cluster's objects, narrowed to what a plan reads, as a file that `tenon plan` replays.

use std::path::{Path, PathBuf};

use anyhow::Context;
use jiff::Timestamp;
use serde_json::json;
use tenon_catalog::Saved;

use crate::input::catalog::{Classes, Source};
use crate::input::live;
use crate::manifest::snapshot::FORMAT;
use crate::manifest::{Document, Notes, fields};
use crate::{BadInput, text};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The cluster to save [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Where to save it, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,

    #[command(flatten)]
    source: Source,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let taken = Timestamp::now();
    let mut notes = Notes::default();
    let mut documents = live::read(&live::client(args.kubeconfig).await?, |_| true, None, &mut notes).await?;
    let classes = Classes::take(&mut documents).map_err(BadInput::new)?;
    documents.iter_mut().for_each(|document| fields::narrow(document, &mut notes));
    let catalogs = args.source.real_catalogs(&classes, &mut notes).await?;
    for class in classes.used().filter(|class| !catalogs.contains_key(class)) {
        notes.add(format!("no catalogue for {class} is saved, since Tenon does not run here; see --from-cloud"));
    }
    documents.extend(catalogs.into_iter().map(|(class, catalog)| Document {
        source: Saved::KIND.into(),
        value: json!(Saved::new(class, (*catalog).clone())),
    }));
    notes.tell();
    // An object to a line keeps the file small and lets grep and diff work on it.
    let items: Vec<_> = documents.iter().map(|document| format!("\n{}", document.value)).collect();
    let (version, kind, items) = (FORMAT.api_version(), FORMAT.kind, items.join(","));
    let file =
        format!("{{\"apiVersion\":\"{version}\",\"kind\":\"{kind}\",\"takenAt\":\"{taken}\",\"items\":[{items}\n]}}\n");
    if args.output == Path::new("-") {
        return text::print(&file);
    }
    std::fs::write(&args.output, file).with_context(|| format!("writing {}", args.output.display()))?;
    text::tell(&format!("Saved {} to {}", text::count(documents.len(), "object"), args.output.display()));
    Ok(())
}
