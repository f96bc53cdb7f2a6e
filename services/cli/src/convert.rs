//! `tenon convert`: `v1beta1` pools and node classes as `v1`.

use std::path::PathBuf;

use anyhow::Context;
use clap::builder::PossibleValuesParser;

use crate::manifest::kinds::NODE_CLASSES;
use crate::manifest::{self, Document, Notes, schema, upgrade};
use crate::{BadInput, text};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file, a folder or -, holding YAML or JSON
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1.., required = true)]
    files: Vec<PathBuf>,

    /// The kind of node class meant by a reference that has only a name, where that class is not in the input
    #[arg(long, value_name = "KIND", value_parser = PossibleValuesParser::new(NODE_CLASSES.map(|class| class.kind)))]
    node_class_kind: Option<String>,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let mut notes = Notes::default();
    let documents = convert(args, &mut notes).map_err(BadInput::new)?;
    let mut options = serde_saphyr::SerializerOptions::default();
    // Long lines stay whole, so that user data reads as it was written.
    options.folded_wrap_chars = usize::MAX;
    let mut output = String::new();
    for document in documents {
        output += "---\n";
        output += &serde_saphyr::to_string_with_options(&document.value, options.clone())?;
    }
    notes.tell();
    text::print(&output)
}

fn convert(args: &Args, notes: &mut Notes) -> anyhow::Result<Vec<Document>> {
    let mut documents = manifest::read(&args.files, None, notes)?;
    upgrade::pools(&mut documents, args.node_class_kind.as_deref(), notes)?;
    upgrade::node_classes(&mut documents, notes)?;
    for document in &documents {
        schema::ensure_known_fields(document).with_context(|| document.label())?;
    }
    Ok(documents)
}
